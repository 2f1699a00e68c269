/* Marks the dense layers that must not take a shortcut which rounds, by a backward dataflow analysis.
 *
 * Winograd's method spreads rounding errors over a tile, and FP32 on tensor cores keeps 16 bits of each factor. So a
 * sum that should be exactly 0 or 9 comes out a little off. This is harmless in a learned layer that feeds another. It
 * matters if the filter was made by hand, or if the result is "sensitive": it reaches a function, such as a
 * comparison, that turns a small error into a large one. */
#include "graph/passes/match.h"

/* Whether a filter has only a few distinct weights. One that was made by hand, to count or to blur, does; a learned
 * one does not. */
static bool has_few_values(const tern_array *weights, int filter_axis, int64_t filter) {
    enum { FEW = 10 };
    double seen[FEW];
    int count = 0;
    tern_array own = tern_array_slice(weights, filter_axis, filter, 1, 1);
    TERN_EACH_INDEX (index, &own.view.shape) {
        double weight = tern_array_real(&own, index.at);
        int i = 0;
        while (i < count && seen[i] != weight) {
            i++;
        }
        if (i == FEW) {
            return false;
        }
        if (i == count) {
            seen[count++] = weight;
        }
    }
    return true;
}

static bool is_made_by_hand(const tern_node *layer) {
    enum { MOST_WEIGHTS = 1 << 20 };
    const tern_value *weights = layer->inputs[TERN_WEIGHTS];
    int filter_axis = layer->op == TERN_OP_MATMUL ? 1 : 0;
    if (tern_elements(weights) > MOST_WEIGHTS) {
        return false;
    }
    for (int64_t filter = 0; filter < tern_dim(weights, filter_axis); filter++) {
        if (!has_few_values(weights->constant, filter_axis, filter)) {
            return false;
        }
    }
    return true;
}

/* Whether a small change in an argument can make the result jump. */
static bool magnifies_errors(tern_function function, int argument) {
    switch (function) {
    case TERN_FN_DIV:
        return argument == 1;
    case TERN_FN_LESS:
    case TERN_FN_LESS_EQUAL:
    case TERN_FN_EQUAL:
    case TERN_FN_FLOOR:
    case TERN_FN_CEIL:
    case TERN_FN_MOD:
    case TERN_FN_FMOD:
    case TERN_FN_LOG:
    case TERN_FN_SQRT:
    case TERN_FN_POW:
    case TERN_FN_SIN:
    case TERN_FN_COS:
    case TERN_FN_TO_INTEGER:
        return true;
    default:
        return false;
    }
}

/* Whether an input's errors reach the result, without being averaged or smoothed away. */
static bool passes_errors_on(const tern_node *node) {
    tern_function function = tern_function_of(node);
    if (function == TERN_FN_EXP || function == TERN_FN_ROUND || function == TERN_FN_QUANTIZE) {
        return false;
    }
    if (node->op == TERN_OP_REDUCE && node->params.reduce.kind == TERN_REDUCE_MEAN) {
        return node->params.reduce.axis == TERN_CHANNEL_AXIS; /* Over the channels, a pixel's errors stay its own. */
    }
    return !tern_op_is_dense(node->op) && node->op != TERN_OP_SOFTMAX && node->op != TERN_OP_NORMALIZE &&
           tern_is_real(node->outputs[0]);
}

/* Whether a node is a select as in ELU, where x < 0 chooses between x and a curve that meets it at 0. A small error
 * may flip that comparison, but hardly changes the result. */
static bool joins_two_curves(const tern_node *node) {
    const tern_node *test = tern_function_of(node) == TERN_FN_SELECT ? node->inputs[0]->producer : NULL;
    for (int side = 0; side < 2 && test && tern_function_of(test) == TERN_FN_LESS; side++) {
        const tern_value *x = test->inputs[side];
        double threshold;
        if (tern_is_scalar(test->inputs[1 - side], &threshold) && threshold == 0 && test->outputs[0]->uses == 1 &&
            (node->inputs[1] == x || node->inputs[2] == x)) {
            return true;
        }
    }
    return false;
}

/* Whether a back end has such a shortcut for the node: it has constant weights, and is not depthwise. */
static bool may_take_shortcut(const tern_node *node) {
    if (!tern_op_is_dense(node->op) || node->op == TERN_OP_BLOCK_MATMUL || !node->inputs[TERN_WEIGHTS]->constant) {
        return false;
    }
    const tern_value *weights = node->inputs[TERN_WEIGHTS];
    if (node->op == TERN_OP_MATMUL) {
        return tern_rank(weights) == 2;
    }
    return !tern_is_depthwise(&node->params.dense, &weights->shape);
}

void tern_mark_exact_layers(tern_graph *graph) {
    /* Both are by value id. A comparison is harmless if it only joins two curves. */
    bool *is_sensitive = TERN_NEW(graph->job, bool, graph->value_count);
    bool *is_harmless = TERN_NEW(graph->job, bool, graph->value_count);
    for (int i = graph->node_count - 1; i >= 0; i--) {
        tern_node *node = graph->nodes[i];
        int result = node->outputs[0]->id;
        if (may_take_shortcut(node)) {
            node->params.dense.exact |= is_sensitive[result] || node->outputs[0]->is_precise || is_made_by_hand(node);
        }
        if (joins_two_curves(node)) {
            is_harmless[node->inputs[0]->id] = true;
        }
        for (int j = 0; j < node->input_count && !is_harmless[result]; j++) {
            if (!node->inputs[j]) {
                continue;
            }
            is_sensitive[node->inputs[j]->id] |=
                magnifies_errors(tern_function_of(node), j) || (is_sensitive[result] && passes_errors_on(node));
        }
    }
}
