/* Propagates encodings forward. A quantizer or a dense layer's last requantisation gives its output an encoding, and
 * ops that only move elements pass it on. */
#include "graph/quantization.h"

#include "graph/build.h"
#include <math.h>

tern_value *tern_quantize(tern_graph *g, tern_value *x, tern_encoding encoding) {
    return tern_apply(g, TERN_FN_QUANTIZE, x, tern_real(g, encoding.scale), tern_real(g, encoding.zero));
}

/* An argument of a map's instruction, if it is one number; otherwise NaN. */
static float fixed_argument(const tern_node *node, const tern_instruction *instruction, int argument) {
    int source = instruction->sources[argument];
    double number;
    if (source == TERN_SOURCE_IMMEDIATE) {
        return instruction->immediates[argument].real;
    }
    bool is_fixed = source >= TERN_SOURCE_INPUT && tern_is_scalar(node->inputs[source - TERN_SOURCE_INPUT], &number);
    return is_fixed ? (float)number : NAN;
}

/* A map has an encoding if it ends by quantising, with a constant scale and zero point that are valid. */
static tern_encoding encoding_of_map(const tern_node *node) {
    const tern_instruction *last = &node->params.map.code[node->params.map.length - 1];
    if (last->function != TERN_FN_QUANTIZE) {
        return (tern_encoding){0};
    }
    tern_encoding encoding = {fixed_argument(node, last, 1), fixed_argument(node, last, 2)};
    bool has_valid_scale = encoding.scale > 0 && isnormal(encoding.scale) && isnormal(1 / encoding.scale);
    bool has_valid_zero =
        encoding.zero >= 0 && encoding.zero <= TERN_MAX_QUANTIZED && encoding.zero == floorf(encoding.zero);
    return has_valid_scale && has_valid_zero ? encoding : (tern_encoding){0};
}

bool tern_is_quantizer(const tern_node *node) {
    return node && node->op == TERN_OP_MAP && node->params.map.length == 1 && encoding_of_map(node).scale != 0;
}

/* Whether a pool is a maximum whose every window has some input under it. One that lay wholly in the padding would
 * give -infinity. */
static bool picks_an_input(const tern_pool_params *pool) {
    bool picks = pool->kind == TERN_POOL_MAX;
    for (int axis = 0; axis < 2; axis++) {
        picks = picks && pool->window.dilation[axis] == 1 &&
                tern_max(pool->window.pad_begin[axis], pool->window.pad_end[axis]) < pool->window.kernel[axis];
    }
    return picks;
}

/* Whether a resize's table has one weight of 1 for each output, as for nearest-neighbour sampling. */
static bool has_single_taps(const tern_value *weights) {
    if (tern_dim(weights, 1) != 1) {
        return false;
    }
    TERN_EACH_INDEX (index, &weights->shape) {
        if (tern_array_real(weights->constant, index.at) != 1) {
            return false;
        }
    }
    return true;
}

bool tern_only_moves_elements(const tern_node *node) {
    if (node->op == TERN_OP_POOL) {
        return picks_an_input(&node->params.pool);
    }
    if (node->op == TERN_OP_RESIZE) {
        return has_single_taps(node->inputs[TERN_RESIZE_ROW_WEIGHTS]) &&
               has_single_taps(node->inputs[TERN_RESIZE_COLUMN_WEIGHTS]);
    }
    return node->op == TERN_OP_VIEW || node->op == TERN_OP_RESHAPE || node->op == TERN_OP_CONCAT;
}

static tern_encoding encoding_of(const tern_node *node) {
    if (node->op == TERN_OP_MAP) {
        return encoding_of_map(node);
    }
    if (tern_op_is_dense(node->op)) {
        return (tern_encoding){node->params.dense.epilogue.last.scale, node->params.dense.epilogue.last.zero};
    }
    tern_encoding first = node->inputs[0]->encoding;
    if (first.scale == 0 || !tern_only_moves_elements(node)) {
        return (tern_encoding){0};
    }
    for (int i = 1; i < node->input_count && node->op == TERN_OP_CONCAT; i++) {
        if (!tern_same_encoding(node->inputs[i]->encoding, first)) {
            return (tern_encoding){0};
        }
    }
    return first;
}

void tern_note_encoding(const tern_node *node) {
    node->outputs[0]->encoding = encoding_of(node);
}

tern_requantization tern_requantization_to(tern_encoding encoding) {
    return (tern_requantization){.scale = encoding.scale,
                                 .inverse = 1 / encoding.scale,
                                 .low = -encoding.zero,
                                 .high = TERN_MAX_QUANTIZED - encoding.zero,
                                 .zero = encoding.zero};
}

tern_array tern_quantized_weights(const tern_array *weights) {
    tern_array integers = *weights;
    integers.scales = NULL;
    return integers;
}

float tern_filter_scale(const tern_array *weights, int64_t filter) {
    return weights->scales[weights->scale_axis < 0 ? 0 : filter * weights->scale_stride];
}
