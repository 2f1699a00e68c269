/* An engine whose first input is fed from a picture file, or from raw frames on standard input. */
#ifndef TERN_CLI_CAMERA_H
#define TERN_CLI_CAMERA_H

#include "loaded.h"
#include "picture.h"

typedef struct camera {
    loaded l;
    picture still;      /* Its pixels are NULL for a stream. */
    int64_t frames;     /* Run so far. */
    double read_ms;     /* To decode the picture. */
    double stage_ms[3]; /* Of the first frame: preparing it, the network, the head. */
    double run_ms;      /* Of all frames together. */
} camera;

/* The preparation is `usual`, but for what the arguments change. Other inputs have their files' values, or zeros. */
camera open_camera(const arguments *args, tern_preparation usual);

/* As load(), but with --frame the first input is fed from frames, and with --head there is one. */
loaded load_as_asked(const arguments *args, bool needs_files);

/* From standard input. */
void read_one_frame(const loaded *l);

/* Runs each frame, and calls `report` after it. The next frame is read during a run. */
void run_frames(camera *c, const arguments *args, void (*report)(const camera *c, const arguments *args));

/* On standard error if the output is JSON. */
void print_times(const camera *c, const arguments *args);

#endif
