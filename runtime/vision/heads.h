/* Heads, written with the ordinary primitives. */
#ifndef TERN_VISION_HEADS_H
#define TERN_VISION_HEADS_H

#include "vision/description.h"
#include "vision/frames.h"
#include "vision/size_inputs.h"
#include "vision/tables.h"

enum { TERN_DETECTION_FIELDS = 8, TERN_KEY_POINT_FIELDS = 3, TERN_ROTATED_BOX_FIELDS = 5 };

/* What Ultralytics writes into a file. Each may be NULL. */
typedef struct tern_head_metadata {
    const char *task;
    const char *head;
    const char *description;
    const char *key_point_shape;
    const char *size;
} tern_head_metadata;

/* An imported model that takes pictures, and all that is known of it. */
typedef struct tern_head_source {
    tern_graph *graph;
    const tern_head *head;      /* As the caller asks. */
    tern_value *const *outputs; /* The model's. */
    const char *const *names;
    int output_count;
    int64_t batch, height, width; /* Of the model's input. */
    tern_type input_type;
    const tern_frames *frames; /* Those that its picture comes from; or NULL. */
    tern_size_inputs sizes;
    tern_head_metadata metadata;
    const tern_description *description;
    bool has_own_outputs; /* If not, the metadata and the description tell only how to prepare a picture. */

    /* From tern_identify_head(). */
    tern_tracer *tracer;
    bool is_ultralytics; /* Whether the metadata names one of its tasks that has a head. */
    tern_head_info info;
    tern_fields fields; /* If the head reads tables of boxes. */
} tern_head_source;

/* Finds the family, the fields and the usual preparation, or refuses the model. It also serves a model with no head. */
void tern_identify_head(tern_head_source *source);

/* Adds the head's outputs to the graph, and completes `source->info`. */
void tern_add_head(tern_head_source *source);

#endif
