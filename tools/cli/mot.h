/* MOTChallenge's text, which has a box on each line: frame, id, left, top, width, height, score, and perhaps more. */
#ifndef TERN_CLI_MOT_H
#define TERN_CLI_MOT_H

#include "tern/track.h"

typedef struct mot_box {
    int64_t frame;
    int64_t line; /* Of the file, from 1. */
    tern_detection detection;
} mot_box;

/* Reads a file, or with "-" standard input, and sorts its boxes by frame. Quits at a bad line. */
mot_box *read_mot(const char *path, size_t *count);

void print_mot_track(int64_t frame, const tern_track *track);

#endif
