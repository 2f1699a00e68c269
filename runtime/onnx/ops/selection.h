/* The pieces of non-maximum suppression (NMS) that ONNX's operator shares with TensorRT's plugins. */
#ifndef TERN_ONNX_OPS_SELECTION_H
#define TERN_ONNX_OPS_SELECTION_H

#include "onnx/import/operator.h"

/* Returns two of each box's four numbers. `which` is 0 for its first corner or its centre, and 1 for its second corner
 * or its size. */
tern_value *tern_onnx_box_half(tern_graph *g, tern_value *boxes, int which);

/* Converts boxes from centres and sizes to pairs of corners. */
tern_value *tern_onnx_corners(tern_graph *g, tern_value *centres, tern_value *sizes);

/* Greedy NMS within each class. Boxes are [B, 1 or C, N, 4] and scores [B, C, N]. Returns the primitive's outputs: the
 * indices of up to `limit` kept boxes for each image and class, with -1 in unused slots, and their scores. */
tern_value *const *tern_onnx_suppress(tern_graph *g, tern_value *boxes, tern_value *scores, tern_value *iou_threshold,
                                      tern_value *score_threshold, int64_t limit);

#endif
