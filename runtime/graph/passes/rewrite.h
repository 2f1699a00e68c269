/* A driver and helpers for the passes that replace a node with new ones, which they make with graph/build.h. */
#ifndef TERN_GRAPH_PASSES_REWRITE_H
#define TERN_GRAPH_PASSES_REWRITE_H

#include "graph/passes/match.h"

/* Gives a value that equals the node's only output, or NULL to leave the node as it is. A rule changes no node that
 * exists. It sees the replacements of earlier nodes, but their new values have no `uses` yet. */
typedef tern_value *tern_rule(tern_graph *graph, const tern_node *node, void *context);

/* Offers each node to the rule, in order. Nodes on constants, which were too costly to fold, are left alone. */
void tern_rewrite(tern_graph *graph, tern_rule *rule, void *context);

/* Returns an array, by value id, of the only node that reads each value; NULL if there are several, or it is an
 * output. */
const tern_node **tern_sole_readers(const tern_graph *graph);

/* The node that makes a value, if it is of this kind and nothing else reads the value; or NULL. */
static inline const tern_node *tern_sole_producer(const tern_value *value, tern_op op) {
    return value->producer && value->producer->op == op && value->uses == 1 ? value->producer : NULL;
}

static inline bool tern_is_rearrangement(const tern_node *node) {
    return node && (node->op == TERN_OP_VIEW || node->op == TERN_OP_RESHAPE);
}

/* Whether `value` is `source` itself, or comes from it by views and reshapes that strides can express. If so, `view`
 * says where its elements would lie if the source were dense. */
bool tern_find_view_in(const tern_value *source, const tern_value *value, tern_view *view);

/* The value that this is a view or a reshape of, through any number of those; or the value itself. */
tern_value *tern_source_of(tern_value *value);

/* Does to `result` the views and reshapes that were done to `source` to give `value`. */
tern_value *tern_rearrange_alike(tern_graph *graph, const tern_value *value, const tern_value *source,
                                 tern_value *result);

/* Whether a node, which may be NULL, is a contiguous slice along `axis` that leaves the other axes whole. */
bool tern_slices_only(const tern_node *node, int axis);

/* Whether a node is a convolution with one group, a 1x1 window, no stride and no padding. */
bool tern_is_pointwise_conv(const tern_node *node);

/* A constant of zeros, to be filled in through `array`. Rearranged weights do not count as folding. */
tern_value *tern_new_weights(tern_graph *graph, tern_shape shape, tern_array *array);

/* Emits a copy of a dense node with other parameters, input and weights. It keeps the bias and the residual. */
tern_value *tern_dense_like(tern_graph *graph, const tern_node *node, const tern_params *params, tern_value *x,
                            tern_value *weights);

#endif
