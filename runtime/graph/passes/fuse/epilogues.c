/* A dense layer takes over the sum, activation or rounding that is its only reader, and then runs in that node's place.
 */
#include "graph/passes/match.h"
#include "graph/quantization.h"

#include <math.h>

bool tern_is_activation(tern_function function) {
    switch (function) {
    case TERN_FN_CLAMP:
    case TERN_FN_LEAKY_RELU:
    case TERN_FN_SIGMOID:
    case TERN_FN_TANH:
    case TERN_FN_SILU:
    case TERN_FN_MISH:
    case TERN_FN_GELU:
    case TERN_FN_HARD_SWISH:
        return true;
    default:
        return false;
    }
}

/* Before more joins an epilogue, its last rounding must move to the place that it then has. Fails if there is none. */
static bool make_room(const tern_node *dense, tern_epilogue *e) {
    if (e->last.scale == 0) {
        return true;
    }
    if (dense->inputs[TERN_RESIDUAL]) {
        return false;
    }
    tern_rounding *place = e->activation == TERN_FN_MOVE ? &e->first : &e->middle;
    if (place->scale != 0) {
        return false;
    }
    *place = e->last;
    e->last = (tern_rounding){0};
    return true;
}

static void fuse_activation(tern_node *node) {
    tern_node *dense = tern_match_dense(node, 0);
    if (!dense || dense->params.dense.epilogue.activation != TERN_FN_MOVE) {
        return;
    }
    tern_epilogue epilogue = dense->params.dense.epilogue;
    if (!make_room(dense, &epilogue)) {
        return;
    }
    epilogue.activation = tern_function_of(node);
    epilogue.residual_last = false;
    for (int i = 1; i < node->input_count; i++) {
        double number;
        if (!tern_is_scalar(node->inputs[i], &number)) {
            return;
        }
        epilogue.arguments[i - 1] = (float)number;
    }
    dense->params.dense.epilogue = epilogue;
    tern_absorb(node, dense);
}

static bool fuse_residual(tern_node *node, int side) {
    tern_node *dense = tern_match_dense(node, side);
    tern_value *residual = node->inputs[1 - side];
    if (!dense || dense->inputs[TERN_RESIDUAL] || !tern_shape_equal(&residual->shape, &node->outputs[0]->shape)) {
        return false;
    }
    tern_epilogue *epilogue = &dense->params.dense.epilogue;
    if (!make_room(dense, epilogue)) {
        return false;
    }
    dense->inputs[TERN_RESIDUAL] = residual;
    epilogue->residual_last = epilogue->activation != TERN_FN_MOVE;
    tern_absorb(node, dense);
    return true;
}

/* Of two roundings in a row, the first takes an earlier place in the epilogue if that has one. If not, it may leave
 * only its limits provided that it is the finer, since the result then moves by one level at most. */
static void fuse_rounding(tern_node *node) {
    tern_node *dense = tern_match_dense(node, 0);
    if (!dense) {
        return;
    }
    tern_epilogue *epilogue = &dense->params.dense.epilogue;
    tern_rounding earlier = epilogue->last;
    tern_rounding next = tern_rounding_to(node->outputs[0]->encoding);
    bool has_room = !dense->inputs[TERN_RESIDUAL] && epilogue->activation == TERN_FN_MOVE && epilogue->first.scale == 0;
    if (has_room && earlier.scale != next.scale) {
        epilogue->first = earlier;
    } else if (earlier.scale > next.scale) {
        return;
    } else if (earlier.scale != 0) {
        next.low = fmaxf(next.low, nearbyintf(earlier.low * earlier.scale / next.scale));
        next.high = fminf(next.high, nearbyintf(earlier.high * earlier.scale / next.scale));
    }
    epilogue->last = next;
    tern_absorb(node, dense);
}

void tern_fuse_epilogues(tern_graph *graph) {
    for (int i = 0; i < graph->node_count; i++) {
        tern_node *node = graph->nodes[i];
        if (tern_is_quantizer(node)) {
            fuse_rounding(node);
        } else if (tern_is_activation(tern_function_of(node))) {
            fuse_activation(node);
        } else if (tern_function_of(node) == TERN_FN_ADD) {
            /* The fused node runs where the sum was, so moving the later one keeps tensors alive the least. */
            int later = node->inputs[1]->id > node->inputs[0]->id;
            if (!fuse_residual(node, later)) {
                fuse_residual(node, 1 - later);
            }
        }
    }
    tern_drop_dead_nodes(graph);
}
