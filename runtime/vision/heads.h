/* Heads, written with the ordinary primitives. */
#ifndef TERN_VISION_HEADS_H
#define TERN_VISION_HEADS_H

#include "vision/frames.h"

enum { TERN_DETECTION_FIELDS = 8, TERN_KEY_POINT_FIELDS = 3, TERN_ROTATED_BOX_FIELDS = 5 };

/* What Ultralytics writes into a file. Each may be NULL. */
typedef struct tern_head_metadata {
    const char *task, *head, *description, *key_point_shape;
} tern_head_metadata;

typedef struct tern_head_source {
    tern_graph *graph;
    const tern_head *head;
    tern_value *const *outputs; /* The model's. */
    const char *const *names;
    int output_count;
    int64_t batch, height, width; /* Of the model's input. */
    const tern_frames *frames;    /* That feed it; or NULL. */
    tern_head_metadata metadata;

    /* From tern_identify_head(). */
    tern_head_info info;
    int64_t extra_fields; /* At the end of a box's row: a mask's coefficients, key points or an angle. */
} tern_head_source;

/* Finds the family and the task, or refuses the model. */
void tern_identify_head(tern_head_source *source);

/* Adds the head's outputs to the graph, and describes it there. */
void tern_add_head(const tern_head_source *source);

/* As `tern detect` spells it. */
const char *tern_head_name(tern_head_family family);

#endif
