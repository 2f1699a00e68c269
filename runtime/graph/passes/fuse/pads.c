/* Folds a Pad into the convolution after it: zeros around the input's pixels become part of the layer's own padding. */
#include "graph/passes/match.h"

static bool pads_pixels_with_zeros(const tern_node *node) {
    if (!node || node->op != TERN_OP_PAD) {
        return false;
    }
    const tern_pad_params *pad = &node->params.pad;
    double value;
    bool pads_only_pixels = pad->before[TERN_BATCH_AXIS] == 0 && pad->before[TERN_CHANNEL_AXIS] == 0 &&
                            pad->after[TERN_BATCH_AXIS] == 0 && pad->after[TERN_CHANNEL_AXIS] == 0;
    return pad->mode == TERN_PAD_CONSTANT && tern_is_scalar(node->inputs[1], &value) && value == 0 && pads_only_pixels;
}

void tern_fold_pads(tern_graph *graph) {
    for (int i = 0; i < graph->node_count; i++) {
        tern_node *conv = graph->nodes[i];
        const tern_node *pad = conv->inputs[TERN_IN]->producer;
        if (conv->op != TERN_OP_CONV || !pads_pixels_with_zeros(pad)) {
            continue;
        }
        for (int axis = 0; axis < 2; axis++) {
            conv->params.dense.window.pad_begin[axis] += pad->params.pad.before[TERN_HEIGHT_AXIS + axis];
            conv->params.dense.window.pad_end[axis] += pad->params.pad.after[TERN_HEIGHT_AXIS + axis];
        }
        conv->inputs[TERN_IN] = pad->inputs[0];
    }
    tern_drop_dead_nodes(graph);
}
