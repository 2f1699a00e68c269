/* Detection heads, written with the ordinary primitives. */
#ifndef TERN_VISION_HEADS_H
#define TERN_VISION_HEADS_H

#include "graph/build.h"
#include "tern/vision.h"

enum { TERN_DETECTION_FIELDS = 8 };

typedef struct tern_head_source {
    tern_graph *graph;
    const tern_head *head;
    tern_value *const *outputs; /* The model's. */
    const char *const *names;
    int output_count;
    int64_t batch, height, width;  /* Of the model's input. */
    const tern_image_params *rows; /* How each row of that is made from a frame; or NULL. */
} tern_head_source;

/* Returns the tensor "detections". A head that does not fit refuses the model. */
tern_value *tern_add_head(const tern_head_source *source);

/* As `tern detect` spells it. */
const char *tern_head_name(tern_head_family family);

#endif
