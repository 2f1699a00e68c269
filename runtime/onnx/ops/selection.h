/* What ONNX's NMS shares with the plugins'. */
#ifndef TERN_ONNX_OPS_SELECTION_H
#define TERN_ONNX_OPS_SELECTION_H

#include "onnx/import/operator.h"

/* Half of each box: its first corner or centre, or its second corner or size. */
tern_value *tern_onnx_box_half(tern_graph *g, tern_value *boxes, int which);
tern_value *tern_onnx_corners(tern_graph *g, tern_value *centres, tern_value *sizes);

/* Boxes are [B, 1 or C, N, 4] and scores [B, C, N]. Gives the outputs of the primitive. */
tern_value *const *tern_onnx_suppress(tern_graph *g, tern_value *boxes, tern_value *scores, tern_value *overlap,
                                      tern_value *floor, int64_t limit);

#endif
