/* Quantisation belongs to values. A quantised tensor is a real one that is known to hold only the 256 numbers of its
 * tern_encoding (fake quantisation), so every pass and back end may treat it as any other. The planner may store it
 * in 8 bits. */
#ifndef TERN_GRAPH_QUANTIZATION_H
#define TERN_GRAPH_QUANTIZATION_H

#include "graph/graph.h"

/* The most terms in a sum of an int8 GEMM, so that the sum and its correction for the zero point fit 32 bits. */
enum { TERN_MOST_INT8_TERMS = 1 << 15 };

static inline bool tern_same_encoding(tern_encoding a, tern_encoding b) {
    return a.scale == b.scale && a.zero == b.zero;
}

/* Emits a "quantizer": one map that stands for a Quantize/Dequantize pair, and so gives reals. */
tern_value *tern_quantize(tern_graph *graph, tern_value *x, tern_encoding encoding);

/* Whether a node, which may be NULL, does nothing but give its first input an encoding. */
bool tern_is_quantizer(const tern_node *node);

/* Whether each element of a node's output is one of its first input's, or for a concat, of any input's. */
bool tern_only_moves_elements(const tern_node *node);

/* Sets the encoding of a node's output, from the node and its inputs. */
void tern_note_encoding(const tern_node *node);

/* The requantisation with which an epilogue gives its result this encoding. */
tern_requantization tern_requantization_to(tern_encoding encoding);

/* For a dense layer that is `is_quantized_gemm`: its weights as int8 with no scales, and the scale of one filter. */
tern_array tern_quantized_weights(const tern_array *weights);
float tern_filter_scale(const tern_array *weights, int64_t filter);

#endif
