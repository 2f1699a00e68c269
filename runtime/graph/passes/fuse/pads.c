/* Zeros around the pixels of a convolution's input become part of its own padding. */
#include "graph/passes/match.h"

static bool pads_pixels_with_zeros(const tern_node *node) {
    if (!node || node->op != TERN_OP_PAD) {
        return false;
    }
    const tern_pad_params *pad = &node->params.pad;
    double value;
    return pad->mode == TERN_PAD_CONSTANT && tern_is_scalar(node->inputs[1], &value) && value == 0 &&
           !(pad->before[0] || pad->before[1] || pad->after[0] || pad->after[1]);
}

void tern_fold_pads(tern_graph *graph) {
    for (int i = 0; i < graph->node_count; i++) {
        tern_node *conv = graph->nodes[i];
        const tern_node *pad = conv->inputs[TERN_IN]->producer;
        if (conv->op != TERN_OP_CONV || !pads_pixels_with_zeros(pad)) {
            continue;
        }
        for (int axis = 0; axis < 2; axis++) {
            conv->params.dense.window.pad_begin[axis] += pad->params.pad.before[2 + axis];
            conv->params.dense.window.pad_end[axis] += pad->params.pad.after[2 + axis];
        }
        conv->inputs[TERN_IN] = pad->inputs[0];
    }
    tern_drop_dead_nodes(graph);
}
