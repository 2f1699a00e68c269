/* The parts of attention that the standard operators share with ONNX Runtime's. Queries, keys and values are
 * [batch, heads, tokens, size]. */
#ifndef TERN_ONNX_OPS_ATTENTION_H
#define TERN_ONNX_OPS_ATTENTION_H

#include "onnx/import/operator.h"

/* From [batch, tokens, heads * size] to [batch, heads, tokens, size], and back. */
tern_value *tern_onnx_split_heads(const onnx_call *c, tern_value *x, int64_t heads);
tern_value *tern_onnx_join_heads(tern_graph *g, tern_value *x);

/* Splits an input into as many heads as an attribute says, unless it has 4 axes already. */
tern_value *tern_onnx_in_heads(const onnx_call *c, tern_value *x, const char *attribute);

/* Emits attention, under the node's `softcap`. `in` has the primitive's operands, of which the mask and the ends need
 * only broadcast to their shapes. */
tern_value *tern_onnx_attend(const onnx_call *c, const tern_attention_params *params, tern_value *const *in);

/* Rotary position embedding, of as many pairs of each head as the tables have. They are [batch, 1, tokens, pairs]. */
tern_value *tern_onnx_rotate(tern_graph *g, tern_value *x, tern_value *cosines, tern_value *sines, bool interleaved);

/* Integers that must be from 0 to `last`. Others are refused, or if they are not known at load, fail the run. */
tern_value *tern_onnx_checked_position(const onnx_call *c, tern_value *position, int64_t last);

/* A decoder makes the positions itself, so one past a table's end must fail the run, and not be clamped. In any other
 * graph this gives the indices as they are. */
tern_value *tern_onnx_checked_if_decoding(tern_graph *g, tern_value *indices, const tern_value *table, int axis);

#endif
