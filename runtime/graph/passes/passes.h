/* The graph passes, which rewrite a finished graph. Each keeps the outputs' values, up to floating-point rounding,
 * and leaves no dead nodes. */
#ifndef TERN_GRAPH_PASSES_H
#define TERN_GRAPH_PASSES_H

#include "graph/graph.h"

/* Runs the passes below, in their order. */
void tern_optimize(tern_graph *graph);

/* Removes the nodes that no output needs. It also counts the uses of every value, which the other passes rely on. */
void tern_drop_dead_nodes(tern_graph *graph);

/* Adds a warning for doubles, and one for denormal constants. */
void tern_warn_of_lost_precision(tern_graph *graph);

/* Adds a TERN_PORT_FAILED_GUARD to the graph, if a run must check any of its integers; see tern_guard. */
void tern_guard_integers(tern_graph *graph);

/* Computes equal nodes once, and removes views that change nothing. */
void tern_merge_duplicates(tern_graph *graph);

/* Removes Quantize/Dequantize pairs that are redundant or only quantise the gate of an activation, and moves the
 * rest before concats, views and pools, so that the inputs of those can be int8. */
void tern_gather_quantizers(tern_graph *graph);

/* Finds SiLU, Mish, GELU and hard-swish that an exporter has decomposed into simpler functions. */
void tern_recognise_activations(tern_graph *graph);

/* Finds layer and RMS normalisation that an exporter has decomposed into means and arithmetic. */
void tern_recognise_norms(tern_graph *graph);

/* Sets `exact` for the convolutions that count, or that feed a comparison, a divisor or a cast. */
void tern_mark_exact_layers(tern_graph *graph);

/* Finds attention that an exporter has decomposed into two matmuls and a softmax. */
void tern_recognise_attention(tern_graph *graph);

/* Has attention read grouped keys and values as they are, where an exporter has repeated them for every head. */
void tern_share_heads(tern_graph *graph);

/* Keeps every node from reading the rows of a cache that are not in use. */
void tern_confine_to_caches(tern_graph *graph);

/* Finds rotary position embedding that an exporter has decomposed into slices and arithmetic. */
void tern_recognise_rotations(tern_graph *graph);

/* Finds DFL box decoding, as in YOLOv8's head, and replaces it with decode_boxes. */
void tern_recognise_boxes(tern_graph *graph);

/* Moves zero padding into the convolution that follows it. */
void tern_fold_pads(tern_graph *graph);

/* Moves a scale or shift for each channel, such as batch norm, into the dense layer or the norm before it. */
void tern_fold_affine(tern_graph *graph);

/* Sets `is_quantized_gemm`. The passes that would rearrange the weights of such a layer then leave it alone. */
void tern_mark_int8_gemms(tern_graph *graph);
bool tern_has_int8_gemms(const tern_graph *graph);

/* Moves an activation or a residual sum ahead of the reshapes that separate it from a dense layer. */
void tern_hoist_maps(tern_graph *graph);

/* Moves a residual sum, a gate, an activation and requantisations into the convolution or matmul before them. */
void tern_fuse_epilogues(tern_graph *graph);

/* Moves a space-to-depth into the convolution that follows it. */
void tern_fold_focus(tern_graph *graph);

/* Moves a channel shuffle into the convolution that follows it, if that reads every channel. Where only a slice
 * of a shuffle is read, it slices first, so that less is copied. */
void tern_fold_shuffles(tern_graph *graph);

/* Moves a gate on the channels, as in squeeze-and-excite, into the 1x1 convolution that follows it. */
void tern_fuse_gates(tern_graph *graph);

/* Joins convolutions, or matmuls, that share their input. */
void tern_merge_siblings(tern_graph *graph);

/* Rotates queries and keys at once, where they are neighbours in one projection. */
void tern_join_rotations(tern_graph *graph);

/* Updates the keys and values of an unrolled policy from step to step, instead of copying their prefix again. */
void tern_reuse_prefixes(tern_graph *graph);

/* Replaces neighbouring slices of one tensor in a concat with a single slice, or with the tensor itself. */
void tern_join_slices(tern_graph *graph);

/* Turns a gather from an embedding that is tied to a matmul's weights into a lookup. */
void tern_tie_tables(tern_graph *graph);

/* Joins maps into longer programs, and turns their one-element constants into immediates. */
void tern_fuse_maps(tern_graph *graph);

/* ---- Passes that tern_optimize() does not run, since each suits only some back ends ---- */

/* Clears `is_quantized_gemm`, for a back end that has no 8-bit arithmetic. */
void tern_unmark_int8_gemms(tern_graph *graph);

/* Moves a depthwise layer into the 1x1 convolution that follows it, where `is_worthwhile` accepts the first's window
 * and the second's output shape. */
typedef bool tern_separable_test(const tern_window *window, const tern_shape *result, const void *context);
void tern_fuse_depthwise(tern_graph *graph, tern_separable_test *is_worthwhile, const void *context);

/* For a GPU. Moves a nearest upsampling into the 1x1 convolution that reads it, through a concat or as a residual. */
void tern_fold_upsampling(tern_graph *graph);

/* For a GPU. Joins the max-pools of an SPP or SPPF block, on feature maps of at most `most_pixels`. */
void tern_chain_pools(tern_graph *graph, int most_pixels);

/* For a CPU. Turns a transposed convolution whose stride is its window into a 1x1 layer and a copy. */
void tern_untranspose_tiles(tern_graph *graph);

/* For a CPU. Cuts the layers around a depthwise one into bands of rows, where its input is at least twice
 * `cache_bytes`. */
void tern_band_depthwise(tern_graph *graph, int64_t cache_bytes);

#endif
