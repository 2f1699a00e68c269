/* Helpers for the passes that match patterns. They run before maps are fused, when each has one instruction. */
#ifndef TERN_GRAPH_PASSES_MATCH_H
#define TERN_GRAPH_PASSES_MATCH_H

#include "graph/build.h"
#include "graph/passes/passes.h"

/* The axes of an image [N, C, H, W]. */
enum { TERN_BATCH_AXIS, TERN_CHANNEL_AXIS, TERN_HEIGHT_AXIS, TERN_WIDTH_AXIS };

/* The function on reals that a node applies to its inputs, or TERN_FN_MOVE if it is anything else. */
static inline tern_function tern_function_of(const tern_node *node) {
    if (!node || node->op != TERN_OP_MAP || node->params.map.length != 1 || node->params.map.code[0].on_integers) {
        return TERN_FN_MOVE;
    }
    return node->params.map.code[0].function;
}

/* Whether a dense layer's epilogue can apply the function. */
bool tern_is_activation(tern_function function);

/* The node that computes `value` with this function, or NULL. */
static inline tern_node *tern_match(const tern_value *value, tern_function function) {
    return tern_function_of(value->producer) == function ? value->producer : NULL;
}

/* The dense node that computes an input of `consumer`, if the two could be one node; otherwise NULL. */
static inline tern_node *tern_match_dense(const tern_node *consumer, int input) {
    const tern_value *value = consumer->inputs[input];
    bool can_fuse = value->producer && tern_op_is_dense(value->producer->op) && value->uses == 1 &&
                    tern_shape_equal(&value->shape, &consumer->outputs[0]->shape);
    return can_fuse ? value->producer : NULL;
}

/* Makes `consumer` compute its output as `producer` does, which leaves `producer` dead. */
static inline void tern_absorb(tern_node *consumer, const tern_node *producer) {
    tern_value *output = consumer->outputs[0];
    *consumer = *producer;
    consumer->outputs[0] = output;
}

#endif
