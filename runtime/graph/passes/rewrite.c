/* The rewrite driver: one sweep in topological order, which rebuilds the list of nodes as a rule replaces some of
 * them. The helpers that rules share follow it. */
#include "graph/passes/rewrite.h"

static bool has_constant_input(const tern_node *node) {
    return node->op != TERN_OP_MAP && node->op != TERN_OP_CONCAT && node->inputs[0]->constant;
}

/* Makes the replacement's node produce the old value, so that its readers need not change. A replacement that
 * existed before the rule ran keeps its own node, and the old value becomes a view of it. */
static void hand_over(tern_graph *graph, tern_value *old, tern_value *replacement, int first_new_id) {
    if (replacement->id < first_new_id) {
        replacement = tern_retype(graph, replacement, old->type);
    }
    old->producer = replacement->producer;
    old->producer->outputs[0] = old;
}

void tern_rewrite(tern_graph *graph, tern_rule *rule, void *context) {
    tern_node **nodes = graph->nodes;
    int count = graph->node_count;
    graph->nodes = NULL;
    graph->node_count = 0;
    for (int i = 0; i < count; i++) {
        tern_node *node = nodes[i];
        int first_new_id = graph->value_count;
        graph->origin = node->name;
        tern_value *replacement = has_constant_input(node) ? NULL : rule(graph, node, context);
        if (replacement && !replacement->constant) {
            hand_over(graph, node->outputs[0], replacement, first_new_id);
        } else {
            TERN_PUSH(graph->job, graph->nodes, graph->node_count) = node;
        }
    }
    tern_drop_dead_nodes(graph);
}

const tern_node **tern_sole_readers(const tern_graph *graph) {
    const tern_node **readers = TERN_NEW(graph->job, const tern_node *, graph->value_count);
    for (int i = 0; i < graph->node_count; i++) {
        const tern_node *node = graph->nodes[i];
        for (int j = 0; j < node->input_count; j++) {
            if (node->inputs[j] && node->inputs[j]->uses == 1) {
                readers[node->inputs[j]->id] = node;
            }
        }
    }
    return readers;
}

/* This bounds the work for each value, in a graph that is one long chain of views. */
enum { LONGEST_CHAIN = 16 };

static bool find_view(const tern_value *source, const tern_value *value, tern_view *view, int most_nodes) {
    if (value == source) {
        *view = tern_view_dense(&source->shape);
        return true;
    }
    const tern_node *node = value->producer;
    tern_view inner;
    if (most_nodes == 0 || !tern_is_rearrangement(node) ||
        !find_view(source, node->inputs[0], &inner, most_nodes - 1)) {
        return false;
    }
    if (node->op == TERN_OP_RESHAPE) {
        return tern_view_reshape(&inner, &value->shape, view);
    }
    *view = tern_view_select(&inner, &node->params.view);
    return true;
}

bool tern_find_view_in(const tern_value *source, const tern_value *value, tern_view *view) {
    return find_view(source, value, view, LONGEST_CHAIN);
}

tern_value *tern_source_of(tern_value *value) {
    for (int i = 0; i < LONGEST_CHAIN && tern_is_rearrangement(value->producer); i++) {
        value = value->producer->inputs[0];
    }
    return value;
}

tern_value *tern_rearrange_alike(tern_graph *graph, const tern_value *value, const tern_value *source,
                                 tern_value *result) {
    if (value == source) {
        return result;
    }
    const tern_node *node = value->producer;
    return TERN_EMIT(graph, node->op, &node->params, tern_rearrange_alike(graph, node->inputs[0], source, result));
}

bool tern_slices_only(const tern_node *node, int axis) {
    if (!node || node->op != TERN_OP_VIEW || node->outputs[0]->type != node->inputs[0]->type) {
        return false;
    }
    const tern_selection *view = &node->params.view;
    bool fits = view->shape.rank == tern_rank(node->inputs[0]);
    for (int i = 0; i < view->shape.rank && fits; i++) {
        fits = view->source[i] == i && view->step[i] == 1 &&
               (i == axis || view->shape.dims[i] == tern_dim(node->inputs[0], i));
    }
    return fits;
}

bool tern_is_pointwise_conv(const tern_node *node) {
    return node && node->op == TERN_OP_CONV && node->params.dense.groups == 1 &&
           tern_window_is_pointwise(&node->params.dense.window);
}

tern_value *tern_new_weights(tern_graph *graph, tern_shape shape, tern_array *array) {
    *array = tern_array_dense(TERN_FLOAT32, TERN_NEW(graph->job, float, tern_shape_elements(&shape)), &shape);
    return tern_graph_constant(graph, TERN_FLOAT32, *array);
}

tern_value *tern_dense_like(tern_graph *graph, const tern_node *node, const tern_params *params, tern_value *x,
                            tern_value *weights) {
    return TERN_EMIT(graph, node->op, params, x, weights, node->inputs[TERN_BIAS], node->inputs[TERN_RESIDUAL]);
}
