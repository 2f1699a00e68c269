/* Epilogue fusion. A dense layer takes over the residual sum, activation or quantizer that is its only reader, and
 * then runs in that node's place. tern_epilogue has three slots for a requantisation, and the latest is always in
 * `last`:
 *
 *     sum + bias -> first -> + residual -> activation -> last
 *     sum + bias -> first -> activation -> middle -> + residual -> last        With `residual_last`. */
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
    case TERN_FN_GELU_TANH:
    case TERN_FN_HARD_SWISH:
        return true;
    default:
        return false;
    }
}

/* Before another operation joins an epilogue, the requantisation in `last` must move to the slot ahead of that
 * operation. Returns false if there is no such slot, or it is taken. */
static bool vacate_last_slot(const tern_node *dense, tern_epilogue *epilogue) {
    if (epilogue->last.scale == 0) {
        return true;
    }
    if (dense->inputs[TERN_RESIDUAL]) {
        return false;
    }
    tern_requantization *slot = !tern_has_activation(epilogue) ? &epilogue->first : &epilogue->middle;
    if (slot->scale != 0) {
        return false;
    }
    *slot = epilogue->last;
    epilogue->last = (tern_requantization){0};
    return true;
}

static void fuse_activation(tern_node *node) {
    tern_node *dense = tern_match_dense(node, 0);
    if (!dense || tern_has_activation(&dense->params.dense.epilogue) || dense->params.dense.epilogue.residual_last) {
        return;
    }
    tern_epilogue epilogue = dense->params.dense.epilogue;
    if (!vacate_last_slot(dense, &epilogue)) {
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
    if (!vacate_last_slot(dense, epilogue)) {
        return false;
    }
    dense->inputs[TERN_RESIDUAL] = residual;
    epilogue->residual_last = tern_has_activation(epilogue);
    tern_absorb(node, dense);
    return true;
}

/* In a gated linear unit, two matmuls of one input are multiplied. The one on `side` takes the other as its residual.
 */
static bool fuse_gate(tern_node *node, int side) {
    tern_node *dense = tern_match_dense(node, side);
    tern_value *gate = node->inputs[1 - side];
    if (!dense || !tern_op_is_matmul(dense->op) || dense->inputs[TERN_RESIDUAL] ||
        dense->params.dense.is_quantized_gemm || dense->params.dense.epilogue.last.scale != 0 ||
        !tern_shape_equal(&gate->shape, &node->outputs[0]->shape)) {
        return false;
    }
    if (!gate->producer || gate->producer->op != dense->op ||
        gate->producer->inputs[TERN_IN] != dense->inputs[TERN_IN]) {
        return false;
    }
    dense->inputs[TERN_RESIDUAL] = gate;
    dense->params.dense.epilogue.residual_last = true;
    dense->params.dense.epilogue.residual_multiplies = true;
    tern_absorb(node, dense);
    return true;
}

/* Makes a quantizer the last requantisation of the dense layer before it. If there is one already, that moves to
 * `first` if it can. Otherwise the two merge, provided that the earlier has no larger a scale: only its clamp is
 * kept, which changes the quantised result by 1 at most. */
static void fuse_quantizer(tern_node *node) {
    tern_node *dense = tern_match_dense(node, 0);
    if (!dense) {
        return;
    }
    tern_epilogue *epilogue = &dense->params.dense.epilogue;
    tern_requantization earlier = epilogue->last;
    tern_requantization next = tern_requantization_to(node->outputs[0]->encoding);
    bool has_room = !dense->inputs[TERN_RESIDUAL] && !tern_has_activation(epilogue) && epilogue->first.scale == 0;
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
            fuse_quantizer(node);
        } else if (tern_is_activation(tern_function_of(node))) {
            fuse_activation(node);
        } else if (tern_function_of(node) == TERN_FN_ADD) {
            /* The fused node runs where the sum was, so fusing the later operand lengthens lifetimes the least. */
            int later = node->inputs[1]->id > node->inputs[0]->id ? 1 : 0;
            if (!fuse_residual(node, later)) {
                fuse_residual(node, 1 - later);
            }
        } else if (tern_function_of(node) == TERN_FN_MUL && !fuse_gate(node, 1)) {
            fuse_gate(node, 0);
        }
    }
    tern_drop_dead_nodes(graph);
}
