/* Propagates row counts (see `count` in tern_value). A count follows its rows through every op that treats rows
 * alike and apart. Any other use would read the junk past the count, and is refused. */
#include "graph/rules.h"

/* What may become of a counted axis, if not an axis of the output. */
enum {
    MIXES_ROWS = -1, /* The op combines or reorders the rows, so it is refused. */
    PICKS_ROWS = -2  /* A gather reads only the rows that its indices name, so the count ends there. */
};

/* same_value() gives up once it has spent this budget. A value or an element costs 1, and a node costs more, which also
 * bounds the depth of the recursion. */
enum { COMPARISON_BUDGET = 4096, COST_OF_NODE = 16 };

/* A view keeps a count only if it takes the counted axis whole and in order. */
static int through_view(const tern_selection *view, const tern_value *input) {
    int axis = input->count_axis;
    for (int result = 0; result < view->shape.rank; result++) {
        if (view->source[result] == axis && view->step[result] == 1 &&
            view->shape.dims[result] == tern_dim(input, axis)) {
            return result;
        }
    }
    return MIXES_ROWS;
}

/* A matmul keeps a count on any axis but the one that it sums over. Constant weights may have fewer axes than the
 * result. */
static int through_gemm(const tern_node *node, int position) {
    const tern_value *input = node->inputs[position];
    int summed = tern_rank(input) - (position == TERN_WEIGHTS ? 2 : 1);
    if (input->count_axis == summed) {
        return MIXES_ROWS;
    }
    return input->count_axis + tern_rank(node->outputs[0]) - tern_rank(input);
}

/* The output axis that the counted axis of an input becomes; or MIXES_ROWS, or PICKS_ROWS. */
static int output_count_axis(const tern_node *node, int position) {
    const tern_value *input = node->inputs[position];
    const tern_params *params = &node->params;
    int axis = input->count_axis;
    int along = tern_op_axis(node->op, params);
    switch (node->op) {
    case TERN_OP_VIEW:
        return through_view(&params->view, input);
    case TERN_OP_RESHAPE:
        return tern_shape_kept_axis(&input->shape, axis, &params->reshape);
    case TERN_OP_MAP:
        return tern_dim(input, axis) == tern_dim(node->outputs[0], axis) ? axis : MIXES_ROWS;
    case TERN_OP_GATHER:
        return position == 0 && (axis == along || tern_dim(input, axis) != tern_dim(node->outputs[0], axis))
                   ? PICKS_ROWS
                   : axis;
    case TERN_OP_SCATTER:
        return position == 0 ? axis : MIXES_ROWS;
    case TERN_OP_GRID_SAMPLE:
        if (axis == 0) {
            return 0;
        }
        /* The rows and columns of the grid [N, H', W', 2] become those of the result [N, C, H', W']. */
        return position == 1 && axis < 3 ? axis + 1 : MIXES_ROWS;
    case TERN_OP_PAD:
        return position > 0 || params->pad.before[axis] || params->pad.after[axis] ? MIXES_ROWS : axis;
    case TERN_OP_MATMUL:
    case TERN_OP_BLOCK_MATMUL:
        return through_gemm(node, position);
    case TERN_OP_ROI_ALIGN:
    case TERN_OP_DEFORM_PSROI_POOL:
        return position > 0 && axis == 0 ? 0 : MIXES_ROWS;
    case TERN_OP_RECUR:
    case TERN_OP_UPDATE:
    case TERN_OP_LOOKUP:
    case TERN_OP_ROTATE:
    case TERN_OP_NMS:
    case TERN_OP_COMPACT:
        return MIXES_ROWS;
    case TERN_OP_COPY:
        return axis;
    case TERN_OP_CONV:
    case TERN_OP_CONV_TRANSPOSE:
    case TERN_OP_DEFORM_CONV:
    case TERN_OP_POOL:
    case TERN_OP_RESIZE:
    case TERN_OP_SEPARABLE_CONV:
    case TERN_OP_ATTENTION:
    case TERN_OP_DECODE_BOXES:
    case TERN_OP_IMAGE:
        return axis == 0 ? axis : MIXES_ROWS;
    case TERN_OP_REDUCE:
    case TERN_OP_SOFTMAX:
    case TERN_OP_NORMALIZE:
    case TERN_OP_SCAN:
    case TERN_OP_TOPK:
    case TERN_OP_CONCAT:
        return axis != along ? axis : MIXES_ROWS;
    }
    return MIXES_ROWS;
}

static bool same_constant(const tern_value *a, const tern_value *b, int *budget) {
    if (a->constant->data == b->constant->data && a->constant->scales == b->constant->scales &&
        tern_view_equal(&a->constant->view, &b->constant->view)) {
        return true;
    }
    TERN_EACH_INDEX (index, &a->shape) {
        *budget -= 1;
        if (*budget < 0 || tern_array_real(a->constant, index.at) != tern_array_real(b->constant, index.at)) {
            return false;
        }
    }
    return true;
}

/* Whether two values are computed alike. Exporters repeat a mask or a slice for each tensor that it applies to. */
static bool same_value(const tern_value *a, const tern_value *b, int *budget) {
    if (a == b) {
        return true;
    }
    if (!a || !b) {
        return false;
    }
    *budget -= 1;
    if (*budget < 0 || !tern_shape_equal(&a->shape, &b->shape)) {
        return false;
    }
    if (a->constant && b->constant) {
        return same_constant(a, b, budget);
    }
    const tern_node *a_node = a->producer;
    const tern_node *b_node = b->producer;
    if (!a_node || !b_node || a_node->op != b_node->op || a_node->input_count != b_node->input_count) {
        return false;
    }
    for (int i = 0; i < a_node->output_count; i++) {
        if ((a_node->outputs[i] == a) != (b_node->outputs[i] == b)) {
            return false;
        }
    }
    *budget -= COST_OF_NODE;
    for (int i = 0; i < a_node->input_count; i++) {
        if (!same_value(a_node->inputs[i], b_node->inputs[i], budget)) {
            return false;
        }
    }
    return tern_params_equal(a_node->op, &a_node->params, &b_node->params);
}

void tern_follow_counts(tern_graph *graph, tern_node *node) {
    tern_value *first = node->outputs[0];
    for (int i = 0; i < node->input_count; i++) {
        const tern_value *input = node->inputs[i];
        if (!input || !input->count) {
            continue;
        }
        int axis = output_count_axis(node, i);
        int budget = COMPARISON_BUDGET;
        if (axis == PICKS_ROWS) {
            continue;
        }
        /* If an earlier input has given the output a count, this input must have the same one. */
        bool conflicts = axis != MIXES_ROWS && first->count &&
                         (first->count_axis != axis || !same_value(first->count, input->count, &budget));
        if (axis == MIXES_ROWS || conflicts) {
            tern_refuse(
                graph->job,
                "axis %d of an input (at most %s) has a size that depends on the data, as after NMS or NonZero, "
                "and this use does not treat its rows alike; end the model before this node by naming its "
                "inputs as the outputs, and do the rest in your program",
                input->count_axis, TERN_SHAPE_OF(input));
        }
        for (int j = 0; j < node->output_count && !node->outputs[j]->count; j++) {
            node->outputs[j]->count = input->count;
            node->outputs[j]->count_axis = axis;
        }
    }
}
