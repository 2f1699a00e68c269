/* A tracker's insides, shared by its matching and its bookkeeping. */
#ifndef TERN_TRACK_TRACKER_H
#define TERN_TRACK_TRACKER_H

#include "tern/track.h"
#include "track/assignment.h"
#include "track/motion.h"

/* An object that is being followed. */
typedef struct tern_tracked_object {
    tern_track shown; /* Its id is 0 while it is tentative, which is until a second frame confirms it. */
    tern_motion motion;
    double first_seen, last_seen;
    bool was_just_seen; /* In the frame before this one. */
    bool has_appearance;
    float *appearance; /* A running mean of its embeddings, of length 1. */
} tern_tracked_object;

struct tern_tracker {
    tern_pool pool;
    tern_tracker_options options; /* With the defaults filled in. */

    /* The oldest come first. Each of the spare ones after them also owns the memory for an appearance. */
    tern_tracked_object *objects;
    int object_count;
    tern_track *tracks;
    int track_count;

    bool has_started;
    double seconds;  /* Of the last frame. */
    double interval; /* Between the last two; or infinite. */
    int64_t last_id;
    bool overflowed;

    /* These serve one update. The first two are by box. */
    bool *is_taken;
    float *embedding_lengths; /* 0 where there is none. */
    tern_assignment assignment;
    int *row_objects, *column_boxes;
};

/* Sets each object's `shown.detection`, and marks those boxes as taken. It needs their predictions in `shown.box`. */
void tern_match_boxes(tern_tracker *tracker, const tern_sighting *sighting);

#endif
