/* Follows objects from frame to frame, and gives each an id and a velocity.
 *
 * A tracker takes boxes from any detector, and needs no engine. The rules at the top of tern.h hold here too: a tracker
 * serves one thread at a time, and a failed call changes nothing. Only tern_tracker_create() allocates. */
#ifndef TERN_TRACK_H
#define TERN_TRACK_H

#include "tern/vision.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct tern_tracker tern_tracker;

#define TERN_MAX_TRACKS 4096
#define TERN_MAX_EMBEDDING 65536

/* Weaker boxes than this keep no track going, so it suits tern_engine_set_thresholds(). */
#define TERN_WEAKEST_TRACKED_SCORE 0.1F

typedef struct tern_tracker_options {
    /* The most objects that it follows at once, and the most boxes in a frame. 0 is 512. It takes about 4 bytes for
     * each pair of those. */
    int capacity;
    int embedding_size; /* The numbers in an embedding, or 0 if frames bring none. */
    /* What a box must score to start a track. One that scores less can only keep a track going. 0 is 0.4. */
    float strong_score;
    /* How long an object may go unseen and keep its id. 0 is 1. If frames are further apart, it lasts until the next.
     */
    float memory_seconds;
    bool class_agnostic; /* Whether an object may change its class. */
} tern_tracker_options;

/* On failure *tracker is NULL. `options` may be NULL. */
tern_status tern_tracker_create(const tern_tracker_options *options, tern_tracker **tracker, tern_error *error);

/* NULL is allowed. */
void tern_tracker_destroy(tern_tracker *tracker);

/* Forgets every object and the time, as after a cut in a video. No id is given out twice. NULL is allowed. */
void tern_tracker_reset(tern_tracker *tracker);

/* Changes that option between frames. Here 0 is 0. */
tern_status tern_tracker_set_strong_score(tern_tracker *tracker, float score, tern_error *error);

/* What a camera saw at one moment. None of it needs to outlive the call. */
typedef struct tern_sighting {
    /* When the frame was taken, from any start. It must be later than the last. Frames may come at any intervals. */
    double seconds;
    const tern_detection *detections; /* A box with no area is passed over. */
    int count;
    /* What each box looks like, as a re-identifier says. The list may be NULL, and so may any of its members. */
    const float *const *embeddings;
    /* How the camera's own motion has moved the scene since the last frame, as six numbers: a point (x, y) of that
     * frame is now at (m[0] x + m[1] y + m[2], m[3] x + m[4] y + m[5]). NULL if it has not moved, or nobody knows. */
    const float *camera_motion;
} tern_sighting;

/* Matches a frame's boxes with the tracks. Every number must be finite, and every coordinate within a million. */
tern_status tern_tracker_update(tern_tracker *tracker, const tern_sighting *sighting, tern_error *error);

/* An object that has been seen in two frames running, or in the tracker's first. */
typedef struct tern_track {
    int64_t id;        /* From 1. */
    float box[4];      /* Left, top, right, bottom: smoothed, or predicted if it was not seen. */
    float velocity[2]; /* Of its centre along x and y, in pixels a second, less any camera motion that was given. */
    float score;       /* Of its latest box. */
    int class_index;
    int detection; /* Which of the last frame's boxes it is; or -1 if it was not seen, and may be hidden or gone. */
    double seconds_unseen;
    double seconds_old;
} tern_track;

/* The tracks after the last update, in the order of their ids. The tracker owns them, until it is next updated, reset
 * or destroyed. */
const tern_track *tern_tracker_tracks(const tern_tracker *tracker, int *count);

/* Whether the last update lacked room, and so forgot an unseen object early. */
bool tern_tracker_overflowed(const tern_tracker *tracker);

#ifdef __cplusplus
}
#endif

#endif
