/* An engine whose first input is fed from picture files, or from raw frames on standard input. */
#ifndef TERN_CLI_CAMERA_H
#define TERN_CLI_CAMERA_H

#include "framing.h"
#include "picture.h"

/* The stages of a run that are timed apart: preparing the frame, the network, and the head. */
enum { STAGE_FRAME, STAGE_NETWORK, STAGE_HEAD, STAGE_COUNT };

typedef struct camera {
    loaded l;
    tern_frame_layout layout; /* A smaller picture lies in its corner. */
    const tern_preparation *usual;
    picture still;  /* Its pixels are NULL for a stream. */
    int64_t frames; /* Run so far; or with pictures, the place of this one among them. */
    int unread;     /* Pictures that were skipped, since they could not be read. */
    bool has_run;
    double read_ms;               /* To decode the first picture. */
    double stage_ms[STAGE_COUNT]; /* For the first frame. */
    double run_ms;                /* Of all frames together. */
} camera;

/* `usual` is as for load_for_frames(). A model is refused if any other input has no value. */
camera open_camera(const arguments *args, const tern_preparation *usual);

/* Reads standard input, which must hold exactly one frame, into the engine's buffer. */
void read_one_frame(const loaded *l);

/* Runs each frame, and calls `report` after it. The next frame is read during a run. */
void run_frames(camera *c, const arguments *args, void (*report)(const camera *c, const arguments *args));

/* Prints a picture's name above its results, if there are several pictures and the output is not JSON. */
void print_picture_name(const camera *c, const arguments *args);

/* Prints the last members of a JSON object about a class, and its closing brace. */
void print_json_ending(const camera *c, const arguments *args, const char *label);

/* Prints what ran and how long it took, on standard error if the output is JSON. Quits if any picture was skipped. */
void close_camera(const camera *c, const arguments *args);

#endif
