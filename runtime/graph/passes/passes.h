/* Rewrites of a finished graph. Each keeps the outputs' values, up to rounding, and leaves no dead nodes. */
#ifndef TERN_GRAPH_PASSES_H
#define TERN_GRAPH_PASSES_H

#include "graph/graph.h"

/* All of the passes below, in their order. */
void tern_optimize(tern_graph *graph);

/* Also counts the uses of every value, which the other passes rely on. */
void tern_drop_dead_nodes(tern_graph *graph);

/* Adds a warning for doubles, and one for denormal constants. */
void tern_warn_of_narrowing(tern_graph *graph);

/* Adds the graph's `misfit_port`, if any of the model's 64-bit integers might not fit 32 bits. */
void tern_guard_integers(tern_graph *graph);

/* Computes equal nodes once, and removes views that change nothing. */
void tern_merge_duplicates(tern_graph *graph);

/* Finds SiLU, Mish, GELU and hard-swish that are spelled out in simpler functions. */
void tern_recognise_activations(tern_graph *graph);

/* Finds layer and RMS normalisation that is spelled out with means. */
void tern_recognise_norms(tern_graph *graph);

/* Sets `exact` for the convolutions that count, or that feed a comparison, a divisor or a cast. */
void tern_mark_exact_layers(tern_graph *graph);

/* Moves zero padding into the convolution that follows it. */
void tern_fold_pads(tern_graph *graph);

/* Moves a scale or shift for each channel, such as batch norm, into the weights and bias before it. */
void tern_fold_affine(tern_graph *graph);

/* Moves a residual sum and an activation into the convolution or matrix product before them. */
void tern_fuse_epilogues(tern_graph *graph);

/* Joins maps into longer programs, and turns their one-element constants into immediates. */
void tern_fuse_maps(tern_graph *graph);

/* Not among those, since it suits only a CPU. Cuts the layers around a depthwise one into bands of rows, where its
 * input is at least twice `cache_bytes`. */
void tern_band_depthwise(tern_graph *graph, int64_t cache_bytes);

#endif
