/* Folds a scale or a shift for each channel into the layer before it, as in batch-norm folding. After a dense layer,
 * a scale multiplies the weights and the bias, and a shift joins the bias. A norm takes them as operands. */
#include "graph/passes/match.h"

#include <math.h>

/* A constant that varies only along `axis`, as a list of `count` finite numbers; otherwise NULL. */
static tern_value *per_channel(tern_graph *graph, tern_value *value, int axis, int64_t count, bool invert) {
    if (!value->constant || tern_elements(value) != tern_dim(value, axis)) {
        return NULL;
    }
    tern_value *list = tern_broadcast(graph, tern_along(graph, value, 0, 1), TERN_SHAPE(count));
    if (invert) {
        list = tern_div(graph, tern_real(graph, 1), list);
    }
    for (int64_t i = 0; i < count; i++) {
        if (!isfinite(tern_array_real(list->constant, &i))) {
            return NULL;
        }
    }
    return list;
}

/* Folds a map into the dense layer that makes its input `side`, if its other input is a constant for each channel.
 * Returns whether it did. */
static bool fold_into_dense(tern_graph *graph, tern_node *node, int side) {
    tern_function function = tern_function_of(node);
    bool scales = function == TERN_FN_MUL || (function == TERN_FN_DIV && side == 0);
    bool shifts = function == TERN_FN_ADD || (function == TERN_FN_SUB && side == 0);
    tern_node *dense = scales || shifts ? tern_match_dense(node, side) : NULL;
    if (!dense || dense->inputs[TERN_RESIDUAL] || tern_has_activation(&dense->params.dense.epilogue)) {
        return false;
    }

    tern_value **weights = &dense->inputs[TERN_WEIGHTS];
    tern_value **bias = &dense->inputs[TERN_BIAS];
    bool is_matmul = tern_op_is_matmul(dense->op);
    int axis = is_matmul ? tern_rank(node->outputs[0]) - 1 : TERN_CHANNEL_AXIS;
    tern_value *list =
        per_channel(graph, node->inputs[1 - side], axis, tern_dim(node->outputs[0], axis), function == TERN_FN_DIV);
    if (!list || (scales && (!(*weights)->constant || dense->op == TERN_OP_BLOCK_MATMUL))) {
        return false;
    }

    if (scales) {
        int filter_axis = is_matmul ? tern_rank(*weights) - 1 : 0;
        *weights = tern_scale_constant(graph, *weights, list, NULL, filter_axis);
        if (*bias) {
            *bias = tern_mul(graph, *bias, list);
        }
    } else {
        *bias = tern_binary(graph, function, *bias ? *bias : tern_real(graph, 0), list);
    }
    tern_absorb(node, dense);
    return true;
}

/* The same for a norm, which can take one scale, and then one shift. */
static bool fold_into_norm(tern_graph *graph, tern_node *node, int side) {
    tern_function function = tern_function_of(node);
    if (function != TERN_FN_MUL && function != TERN_FN_ADD) {
        return false;
    }
    const tern_value *x = node->inputs[side];
    tern_node *norm = x->producer;
    int slot = function == TERN_FN_MUL ? TERN_NORM_SCALE : TERN_NORM_SHIFT;
    if (!norm || norm->op != TERN_OP_NORMALIZE || norm->input_count > slot || x->uses > 1 ||
        !tern_shape_equal(&x->shape, &node->outputs[0]->shape)) {
        return false;
    }
    int axis = norm->params.normalize.axis;
    tern_value *factor = node->inputs[1 - side];
    tern_value *list = tern_elements(factor) > 1 ? per_channel(graph, factor, axis, tern_dim(x, axis), false) : NULL;
    if (!list) {
        return false;
    }
    while (norm->input_count < slot) {
        norm->inputs[norm->input_count++] = NULL;
    }
    norm->inputs[norm->input_count++] = list;
    tern_absorb(node, norm);
    return true;
}

void tern_fold_affine(tern_graph *graph) {
    for (int i = 0; i < graph->node_count; i++) {
        for (int side = 0; side < 2; side++) {
            if (fold_into_dense(graph, graph->nodes[i], side) || fold_into_norm(graph, graph->nodes[i], side)) {
                break;
            }
        }
    }
    tern_drop_dead_nodes(graph);
}
