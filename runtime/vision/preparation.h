/* How a model's pictures are to be prepared, as far as anything shows. */
#ifndef TERN_VISION_PREPARATION_H
#define TERN_VISION_PREPARATION_H

#include "vision/heads.h"

/* A preparation that a training framework is known for. */
typedef struct tern_preset {
    const char *name; /* NULL after the last. */
    tern_preparation preparation;
} tern_preset;

extern const tern_preset tern_presets[];

/* Whether the layers that make the boxes are RT-DETR's, D-FINE's or DEIM's. */
bool tern_is_rtdetr(const tern_head_source *source);

/* For a model whose head is known. Sets the preparation and its basis in `source->info`, for 8-bit frames. */
void tern_find_preparation(tern_head_source *source);

/* The one that was found, for frames of any format. */
tern_preparation tern_preparation_in(const tern_head_source *source, tern_pixel_format format, tern_type type);

#endif
