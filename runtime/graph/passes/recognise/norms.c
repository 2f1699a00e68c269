/* Recognises RMS and layer normalisation, by matching backwards from a division: x / sqrt(mean(x * x) + epsilon) is
 * an RMS norm, and if x is y - mean(y), it is a layer norm of y. */
#include "graph/passes/match.h"

static const tern_node *match_mean(const tern_value *value) {
    const tern_node *node = value->producer;
    return node && node->op == TERN_OP_REDUCE && node->params.reduce.kind == TERN_REDUCE_MEAN ? node : NULL;
}

/* Matches sqrt(mean(x * x) + epsilon). */
static bool match_deviation(const tern_value *value, const tern_value *x, tern_normalize_params *params) {
    const tern_node *root = tern_match(value, TERN_FN_SQRT);
    const tern_node *sum = root ? tern_match(root->inputs[0], TERN_FN_ADD) : NULL;
    for (int side = 0; side < 2 && sum; side++) {
        const tern_node *mean = match_mean(sum->inputs[side]);
        const tern_node *square = mean ? tern_match(mean->inputs[0], TERN_FN_MUL) : NULL;
        double epsilon;
        if (square && square->inputs[0] == x && square->inputs[1] == x &&
            tern_is_scalar(sum->inputs[1 - side], &epsilon)) {
            *params = (tern_normalize_params){.axis = mean->params.reduce.axis, .epsilon = (float)epsilon};
            return true;
        }
    }
    return false;
}

/* Matches x / deviation and x * (1 / deviation), and returns x. */
static tern_value *match_scaling(const tern_node *node, tern_normalize_params *params) {
    if (tern_function_of(node) == TERN_FN_DIV && match_deviation(node->inputs[1], node->inputs[0], params)) {
        return node->inputs[0];
    }
    for (int side = 0; side < 2 && tern_function_of(node) == TERN_FN_MUL; side++) {
        const tern_node *inverse = tern_match(node->inputs[1 - side], TERN_FN_DIV);
        double one;
        if (inverse && tern_is_scalar(inverse->inputs[0], &one) && one == 1 &&
            match_deviation(inverse->inputs[1], node->inputs[side], params)) {
            return node->inputs[side];
        }
    }
    return NULL;
}

void tern_recognise_norms(tern_graph *graph) {
    for (int i = 0; i < graph->node_count; i++) {
        tern_node *node = graph->nodes[i];
        tern_normalize_params params;
        tern_value *x = match_scaling(node, &params);
        if (!x) {
            continue;
        }
        const tern_node *difference = tern_match(x, TERN_FN_SUB);
        const tern_node *mean = difference ? match_mean(difference->inputs[1]) : NULL;
        params.centred = mean && mean->inputs[0] == difference->inputs[0] && mean->params.reduce.axis == params.axis;
        node->op = TERN_OP_NORMALIZE;
        node->params.normalize = params;
        node->inputs[0] = params.centred ? difference->inputs[0] : x;
        node->inputs[1] = NULL;
        node->input_count = 1;
    }
    tern_drop_dead_nodes(graph);
}
