/* Where FP16 may stand in for FP32. */
#ifndef TERN_PLAN_HALVES_H
#define TERN_PLAN_HALVES_H

#include "graph/graph.h"

/* Both arrays are indexed by a value's id. It sets `types` to FP16 for the results that may be stored so, none of them
 * pinned, and to FP32 for the constant weights that may not. */
void tern_choose_halves(const tern_graph *graph, const bool *is_pinned, tern_type *types);

/* Whether a layer is depthwise, and has a filter whose weights are large. Batch norm makes them so where their terms
 * nearly cancel, so FP16 can store that layer's tensors, but must not sum its terms. */
bool tern_has_steep_weights(const tern_node *layer);

#endif
