/* Cuts a crop for each of a detector's best boxes out of the frame, on the device. */
#ifndef TERN_VISION_CROPS_H
#define TERN_VISION_CROPS_H

#include "vision/frames.h"

/* The boxes that get a crop. Each image has `most` slots, which the best boxes fill from the first on. */
typedef struct tern_crop_slots {
    tern_value *positions; /* [images, most]: among the detections; or -1 where a slot is empty. */
    tern_value *is_filled; /* [images, most] */
    tern_value *boxes;     /* [images, most, 4] */
} tern_crop_slots;

/* `detections` is a head's first output. */
tern_crop_slots tern_choose_crops(tern_graph *graph, tern_value *detections, const tern_second_stage *stage);

/* Prepares one image's crops for a model whose input is [channels, height, width], as `size` says. Returns a list with
 * a [1, channels, height, width] for each slot. */
tern_value **tern_cut_crops(tern_graph *graph, const tern_crop_slots *slots, const tern_frames *frames, int row,
                            const tern_preparation *preparation, const int *size);

#endif
