/* A dense layer takes over the sum or activation that is its only reader, and then runs in that node's place. */
#include "graph/passes/match.h"

bool tern_is_activation(tern_function function) {
    switch (function) {
    case TERN_FN_CLAMP:
    case TERN_FN_LEAKY_RELU:
    case TERN_FN_SIGMOID:
    case TERN_FN_TANH:
    case TERN_FN_SILU:
    case TERN_FN_MISH:
    case TERN_FN_GELU:
    case TERN_FN_HARD_SWISH: return true;
    default: return false;
    }
}

static void fuse_activation(tern_node *node) {
    tern_node *dense = tern_match_dense(node, 0);
    if (!dense || dense->params.dense.epilogue.activation != TERN_FN_MOVE) return;
    tern_epilogue epilogue = {.activation = tern_function_of(node)};
    for (int i = 1; i < node->input_count; i++) {
        double number;
        if (!tern_is_scalar(node->inputs[i], &number)) return;
        epilogue.arguments[i - 1] = (float)number;
    }
    dense->params.dense.epilogue = epilogue;
    tern_absorb(node, dense);
}

static bool fuse_residual(tern_node *node, int side) {
    tern_node *dense = tern_match_dense(node, side);
    tern_value *residual = node->inputs[1 - side];
    if (!dense || dense->inputs[TERN_RESIDUAL] || !tern_shape_equal(&residual->shape, &node->outputs[0]->shape))
        return false;
    dense->inputs[TERN_RESIDUAL] = residual;
    dense->params.dense.epilogue.residual_last = dense->params.dense.epilogue.activation != TERN_FN_MOVE;
    tern_absorb(node, dense);
    return true;
}

void tern_fuse_epilogues(tern_graph *graph) {
    for (int i = 0; i < graph->node_count; i++) {
        tern_node *node = graph->nodes[i];
        if (tern_is_activation(tern_function_of(node))) {
            fuse_activation(node);
        } else if (tern_function_of(node) == TERN_FN_ADD) {
            /* The fused node runs where the sum was, so moving the later one keeps tensors alive the least. */
            int later = node->inputs[1]->id > node->inputs[0]->id;
            if (!fuse_residual(node, later)) fuse_residual(node, 1 - later);
        }
    }
    tern_drop_dead_nodes(graph);
}
