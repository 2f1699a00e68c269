/* The budget for constant folding, and a rough cost model of the reference. A few bytes of a file can describe hours
 * of work on constants, so that work is estimated and charged before it is done. */
#include "graph/rules.h"

enum { STEPS_TO_SAMPLE = 8 }; /* The folding steps of one bilinear sample. */

void tern_spend(tern_graph *graph, double steps) {
    if (steps > (double)graph->folding_steps) {
        tern_refuse(graph->job, "the model is past the limit on constant folding; compute its constants before "
                                "exporting, and save them as initializers");
    }
    graph->folding_steps -= (int64_t)steps;
}

void *tern_constant_memory(tern_graph *graph, int64_t count, tern_type type) {
    tern_spend(graph, (double)count * TERN_STEPS_TO_STORE);
    return tern_allocate(graph->job, count, tern_type_size(type));
}

static double axis_size(const tern_value *value, int axis) {
    return (double)tern_dim(value, axis);
}

static double square(double x) {
    return x * x;
}

/* The folding steps for each element of a node's first output. */
static double cost_per_element(const tern_node *node) {
    const tern_params *params = &node->params;
    tern_value *const *in = node->inputs;
    switch (node->op) {
    case TERN_OP_CONV:
    case TERN_OP_CONV_TRANSPOSE:
    case TERN_OP_DEFORM_CONV:
        return (node->op == TERN_OP_DEFORM_CONV ? 2 * STEPS_TO_SAMPLE : 2) *
               (double)tern_shape_product(&in[TERN_WEIGHTS]->shape, 1, 4);
    case TERN_OP_MATMUL:
    case TERN_OP_BLOCK_MATMUL:
        return 2 * axis_size(in[0], tern_rank(in[0]) - 1);
    case TERN_OP_SEPARABLE_CONV:
        return 2 * (double)tern_elements(in[TERN_TAPS]);
    case TERN_OP_ATTENTION:
        return 2 * axis_size(in[TERN_KEYS], 2) * (1 + axis_size(in[TERN_KEYS], 3));
    case TERN_OP_DECODE_BOXES:
        return 3 * axis_size(in[TERN_BOX_LOGITS], 2);
    case TERN_OP_RECUR:
        return 2 * axis_size(in[TERN_IN], 3);
    case TERN_OP_POOL:
        return 2.0 * params->pool.window.kernel[0] * params->pool.window.kernel[1];
    case TERN_OP_REDUCE:
        return 2 * axis_size(in[0], params->reduce.axis);
    case TERN_OP_TOPK:
        return 4 * axis_size(in[0], params->topk.axis);
    case TERN_OP_RESIZE:
        return 5 * axis_size(in[TERN_RESIZE_ROWS], 1) * axis_size(in[TERN_RESIZE_COLUMNS], 1);
    case TERN_OP_GRID_SAMPLE:
        return STEPS_TO_SAMPLE * (params->grid_sample.interpolation == TERN_CUBIC ? 8 : 1);
    case TERN_OP_ROI_ALIGN: /* With no fixed number of samples the boxes decide, so this assumes the most. */
        return STEPS_TO_SAMPLE * square(params->roi_align.samples ? params->roi_align.samples : TERN_MAX_BIN_SAMPLES);
    case TERN_OP_DEFORM_PSROI_POOL:
        return STEPS_TO_SAMPLE * (1 + square(params->psroi.samples));
    case TERN_OP_CONCAT:
        return 1;
    case TERN_OP_SOFTMAX:
    case TERN_OP_NORMALIZE:
        return 6;
    case TERN_OP_MAP:
    case TERN_OP_SCAN:
    case TERN_OP_COPY:
    case TERN_OP_PAD:
    case TERN_OP_GATHER:
    case TERN_OP_ROTATE:
    case TERN_OP_LOOKUP:
    case TERN_OP_UPDATE:
    case TERN_OP_SCATTER:
    case TERN_OP_NMS:
    case TERN_OP_COMPACT:
    case TERN_OP_IMAGE:
    case TERN_OP_VIEW:
    case TERN_OP_RESHAPE:
        break;
    }
    return node->input_count;
}

double tern_folding_cost(const tern_node *node) {
    tern_value *const *in = node->inputs;
    switch (node->op) {
    case TERN_OP_NMS: /* Each box is sought among all, and then compared with those kept. */
        return (double)tern_elements(in[TERN_NMS_SCORES]) *
               (axis_size(in[TERN_NMS_SCORES], 2) + 8.0 * node->params.nms.limit);
    case TERN_OP_COMPACT:
        return (double)tern_elements(in[0]);
    case TERN_OP_SCATTER:
        return 4 * (double)tern_elements(in[1]);
    default:
        return (double)tern_elements(node->outputs[0]) * cost_per_element(node);
    }
}
