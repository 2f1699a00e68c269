/* Constant folding. It runs as each node is added, since later shapes may depend on the result. */
#include "graph/rules.h"

enum { LONGEST_TRACE = 256 };    /* How many inputs of nodes tern_trace_element() may pass. */
enum { LARGE_TENSOR = 1 << 18 }; /* A result with more elements than this may be left to the device. */

static tern_array allocate_as(tern_graph *graph, const tern_value *value, tern_type type) {
    return tern_array_dense(type, tern_constant_memory(graph, tern_elements(value), type), &value->shape);
}

static tern_array allocate_like(tern_graph *graph, const tern_value *value) {
    return allocate_as(graph, value, tern_folding_type(value->type));
}

/* Allocates a result in FP64 if it is real and any input is a double. This goes by the inputs because a map's result
 * is given its true type only after it is folded. */
static tern_array allocate_result(tern_graph *graph, const tern_node *node, const tern_value *result) {
    for (int i = 0; i < node->input_count; i++) {
        if (node->inputs[i] && node->inputs[i]->type == TERN_FLOAT64 && tern_is_real(result)) {
            return allocate_as(graph, result, TERN_FLOAT64);
        }
    }
    return allocate_like(graph, result);
}

/* Copies a constant into dense memory, which applies any pending scales. */
static tern_array materialise(tern_graph *graph, const tern_value *value) {
    tern_array dense = allocate_like(graph, value);
    tern_array_copy(&dense, value->constant);
    return dense;
}

/* Views and reshapes share their input's data where they can, so that weights stay in the file. */
static tern_array fold_view(tern_graph *graph, const tern_value *input, const tern_selection *selection) {
    tern_array array = *input->constant;
    if (array.scales && array.scale_axis >= 0) {
        /* Pending scales stay pending only if their axis is taken from its start, with a stride of 1. */
        int kept = -1;
        for (int axis = 0; axis < selection->shape.rank; axis++) {
            if (selection->source[axis] == array.scale_axis && selection->step[axis] == 1) {
                kept = axis;
            }
        }
        if (kept >= 0 && selection->start[array.scale_axis] == 0) {
            array.scale_axis = kept;
        } else {
            array = materialise(graph, input);
        }
    }
    array.view = tern_view_select(&array.view, selection);
    return array;
}

static tern_array fold_reshape(tern_graph *graph, const tern_value *input, const tern_shape *shape) {
    tern_array array = *input->constant;
    bool scaled_by_axis = array.scales && array.scale_axis >= 0;
    if (scaled_by_axis) {
        array.scale_axis = tern_shape_kept_axis(&input->shape, array.scale_axis, shape);
    }
    if ((scaled_by_axis && array.scale_axis < 0) || !tern_view_reshape(&input->constant->view, shape, &array.view)) {
        array = materialise(graph, input);
        array.view = tern_view_dense(shape);
    }
    return array;
}

static tern_array fold_concat(tern_graph *graph, const tern_node *node) {
    tern_array whole = allocate_like(graph, node->outputs[0]);
    tern_array piece = whole;
    int axis = node->params.concat.axis;
    int64_t start = 0;
    for (int i = 0; i < node->input_count; i++) {
        piece.view = tern_view_slice(&whole.view, axis, start, tern_dim(node->inputs[i], axis));
        tern_array_copy(&piece, node->inputs[i]->constant);
        start += tern_dim(node->inputs[i], axis);
    }
    return whole;
}

const tern_value *tern_trace_element(const tern_value *value, tern_index *index) {
    int budget = LONGEST_TRACE;
    while (value->capacity == 0) {
        const tern_node *node = value->producer;
        bool only_rearranges = node && node->op >= TERN_OP_VIEW;
        if (!only_rearranges) {
            break;
        }
        budget -= node->input_count;
        if (budget < 0) {
            break;
        }
        int piece = 0;
        if (node->op == TERN_OP_CONCAT) {
            int axis = node->params.concat.axis;
            while (index->at[axis] >= tern_dim(node->inputs[piece], axis)) {
                index->at[axis] -= tern_dim(node->inputs[piece], axis);
                piece++;
            }
        } else {
            /* Where each element of the value lies in the input, were that dense. A reshape moves none of them. */
            tern_view in_input = tern_view_dense(node->op == TERN_OP_VIEW ? &node->inputs[0]->shape : &value->shape);
            if (node->op == TERN_OP_VIEW) {
                in_input = tern_view_select(&in_input, &node->params.view);
            }
            *index = tern_index_at(&node->inputs[0]->shape, tern_view_offset(&in_input, index->at));
        }
        value = node->inputs[piece];
    }
    return value;
}

/* Folds a short view of integers that picks only constant elements from a tensor that is not constant. A Shape with
 * a count in it is such a tensor: its other dimensions are known, once they are sliced out. */
static bool fold_dimensions(tern_graph *graph, const tern_node *node) {
    tern_value *output = node->outputs[0];
    if (node->op != TERN_OP_VIEW || tern_is_real(output) || tern_elements(output) > TERN_MAX_RANK) {
        return false;
    }
    tern_array *result = TERN_NEW(graph->job, tern_array, 1);
    *result = allocate_like(graph, output);
    tern_view dense = tern_view_dense(&node->inputs[0]->shape);
    tern_view selected = tern_view_select(&dense, &node->params.view);
    TERN_EACH_INDEX (index, &output->shape) {
        tern_index from = tern_index_at(&dense.shape, tern_view_offset(&selected, index.at));
        const tern_value *source = tern_trace_element(node->inputs[0], &from);
        if (!source->constant) {
            return false;
        }
        tern_array_move(result, index.at, source->constant, from.at);
    }
    output->constant = result;
    return true;
}

static bool is_unknown(const tern_value *input) {
    return input && !input->constant;
}

/* How many elements an array has, without the repeats of a broadcast. */
static int64_t distinct_elements(const tern_array *array) {
    int64_t count = 1;
    for (int axis = 0; axis < array->view.shape.rank; axis++) {
        if (array->view.strides[axis]) {
            count *= array->view.shape.dims[axis];
        }
    }
    return count;
}

/* Whether a map makes a large result from small constants, such as an attention mask, which is left to the device.
 * One-dimensional results always fold, since the passes rely on that. */
static bool is_large_broadcast(const tern_node *node) {
    bool large =
        node->op == TERN_OP_MAP && tern_rank(node->outputs[0]) > 1 && tern_elements(node->outputs[0]) > LARGE_TENSOR;
    for (int i = 0; i < node->input_count && large; i++) {
        large = distinct_elements(node->inputs[i]->constant) <= LARGE_TENSOR;
    }
    return large;
}

/* Whether a dense layer, or attention, costs more than the budget has left, as one on a learned input may. It is left
 * to the device. */
static bool is_costly_layer(const tern_graph *graph, const tern_node *node) {
    bool is_layer = tern_op_is_dense(node->op) || node->op == TERN_OP_ATTENTION;
    return is_layer && tern_folding_cost(node) > (double)graph->folding_steps;
}

/* Whether a large tensor that is cheap to compute in a run, such as a grid of pixels, would take over half of what
 * is left of the budget. It is left to the device too. Views, and reshapes that need no copy, cost nothing. */
static bool is_costly_tensor(const tern_graph *graph, const tern_node *node) {
    const tern_value *result = node->outputs[0];
    if (tern_rank(result) < 2 || tern_elements(result) <= LARGE_TENSOR || node->op == TERN_OP_VIEW) {
        return false;
    }
    if (node->op == TERN_OP_RESHAPE &&
        tern_view_reshape(&node->inputs[0]->constant->view, &result->shape, &(tern_view){0})) {
        return false;
    }
    bool is_cheap_to_run = node->op == TERN_OP_MAP || node->op == TERN_OP_CONCAT || node->op == TERN_OP_RESHAPE ||
                           node->op == TERN_OP_PAD || node->op == TERN_OP_GATHER;
    double steps = tern_folding_cost(node) + (double)tern_elements(result) * TERN_STEPS_TO_STORE;
    return is_cheap_to_run && steps > (double)graph->folding_steps / 2;
}

bool tern_fold(tern_graph *graph, tern_node *node) {
    bool all_empty = true;
    for (int i = 0; i < node->output_count; i++) {
        all_empty = all_empty && tern_elements(node->outputs[i]) == 0;
    }
    if (all_empty) {
        return true;
    }
    for (int i = 0; i < node->input_count; i++) {
        if (is_unknown(node->inputs[i])) {
            return fold_dimensions(graph, node);
        }
    }
    if (is_large_broadcast(node) || is_costly_layer(graph, node) || is_costly_tensor(graph, node)) {
        return false;
    }

    tern_array *results = TERN_NEW(graph->job, tern_array, node->output_count);
    if (node->op == TERN_OP_VIEW) {
        *results = fold_view(graph, node->inputs[0], &node->params.view);
    } else if (node->op == TERN_OP_RESHAPE) {
        *results = fold_reshape(graph, node->inputs[0], &node->params.reshape);
    } else if (node->op == TERN_OP_CONCAT) {
        *results = fold_concat(graph, node);
    } else {
        tern_spend(graph, tern_folding_cost(node));
        const tern_array *inputs[TERN_MAX_INPUTS] = {0};
        for (int i = 0; i < node->input_count; i++) {
            inputs[i] = node->inputs[i] ? node->inputs[i]->constant : NULL;
        }
        for (int i = 0; i < node->output_count; i++) {
            results[i] = allocate_result(graph, node, node->outputs[i]);
        }
        graph->evaluate(node->op, &node->params, inputs, results);
    }
    for (int i = 0; i < node->output_count; i++) {
        node->outputs[i]->constant = &results[i];
    }
    return true;
}
