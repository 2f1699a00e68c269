/* Range analysis: an abstract interpretation of the graph, in which each value is just its peak magnitude.
 *
 * Ranges flow forwards. They are bounds for as long as they follow from constants and from functions that saturate, and
 * estimates from there on. A true bound through many layers would grow without limit, so an estimate does not compound:
 * a trained layer is taken to keep ordinary values ordinary, unless its own weights say otherwise. */
#include "plan/ranges.h"

#include "graph/blocks.h"
#include <math.h>

#define HALF_LARGEST 65504.0

/* An estimate may be off, so these keep well inside FP16's range at both ends. */
#define ORDINARY_PEAK 256.0        /* What inputs and trained layers are taken to reach. */
#define UNBOUNDED_ESTIMATE 16384.0 /* From here on, FP16 might overflow. */
#define TINY_PEAK (1.0 / 256)      /* Under this, many elements would be subnormal. */

static const tern_range ordinary = {ORDINARY_PEAK, false};
static const tern_range unbounded = {INFINITY, false};

static tern_range bound(double peak) {
    return (tern_range){peak, true};
}

static bool is_unbounded(tern_range x) {
    return x.is_bound ? !(x.peak <= HALF_LARGEST) : !(x.peak < UNBOUNDED_ESTIMATE);
}

bool tern_half_holds(tern_range range) {
    return !is_unbounded(range) && (range.peak >= TINY_PEAK || range.peak == 0);
}

/* The range of a value that may come from `a` or from `b`. */
static tern_range either(tern_range a, tern_range b) {
    return (tern_range){fmax(a.peak, b.peak), a.is_bound && b.is_bound};
}

/* Only bounds add up, since two estimates seldom peak together. */
static tern_range sum_of(tern_range a, tern_range b) {
    return a.is_bound && b.is_bound ? bound(a.peak + b.peak) : either(a, b);
}

static tern_range product_of(tern_range a, tern_range b) {
    return (tern_range){a.peak * b.peak, a.is_bound && b.is_bound};
}

/* ---- Constants ---- */

static tern_range range_of_number(double number) {
    return bound(isfinite(number) ? fabs(number) : 0);
}

static tern_range range_of_constant(const tern_array *array) {
    tern_shape distinct = array->view.shape;
    for (int axis = 0; axis < distinct.rank; axis++) {
        bool has_own_scales = array->scales && array->scale_axis == axis;
        if (array->view.strides[axis] == 0 && !has_own_scales) {
            distinct.dims[axis] = tern_min(distinct.dims[axis], 1);
        }
    }
    tern_range range = bound(0);
    TERN_EACH_INDEX (index, &distinct) {
        range = either(range, range_of_number(tern_array_real(array, index.at)));
    }
    return range;
}

/* The weights are read a row of their first axis at a time. A convolution's filters are those rows, but a matrix's are
 * the columns, so the squares are summed both ways. */
static tern_weight_range range_of_weights(tern_job *job, const tern_array *weights, bool is_matrix) {
    tern_array first_row = tern_array_slice(weights, 0, 0, 1, 1);
    const int64_t length = tern_shape_elements(&first_row.view.shape);
    float *numbers = TERN_NEW(job, float, length);
    float *column_squares = TERN_NEW(job, float, length);
    tern_array row = tern_array_dense(TERN_FLOAT32, numbers, &first_row.view.shape);
    float peak = 0;
    float largest_squares = 0;
    for (int64_t position = 0; position < weights->view.shape.dims[0]; position++) {
        tern_array source = tern_array_slice(weights, 0, position, 1, 1);
        tern_array_copy(&row, &source);
        float row_squares = 0;
        for (int64_t i = 0; i < length; i++) {
            float magnitude = fabsf(numbers[i]);
            peak = magnitude > peak ? magnitude : peak;
            column_squares[i] += magnitude * magnitude;
            row_squares += magnitude * magnitude;
        }
        largest_squares = is_matrix ? 0 : fmaxf(largest_squares, row_squares);
    }
    for (int64_t i = 0; i < length && is_matrix; i++) {
        largest_squares = fmaxf(largest_squares, column_squares[i]);
    }
    return (tern_weight_range){.is_known = true, .peak = peak, .gain = sqrtf(largest_squares)};
}

/* The same for 4-bit weights, as bounds that follow from their scales alone. */
static tern_weight_range range_of_blocks(const tern_node *node) {
    const tern_array *scales = node->inputs[TERN_BLOCK_SCALES]->constant;
    const double farthest_level = node->inputs[TERN_BLOCK_ZEROS] ? TERN_HIGHEST_LEVEL : TERN_MIDDLE_LEVEL;
    double peak = 0;
    double largest_squares = 0;
    for (int64_t filter = 0; filter < scales->view.shape.dims[0]; filter++) {
        double squares = 0;
        for (int64_t block = 0; block < scales->view.shape.dims[1]; block++) {
            double largest = farthest_level * fabs(tern_array_real(scales, (int64_t[]){filter, block}));
            peak = fmax(peak, largest);
            squares += largest * largest * node->params.dense.block_size;
        }
        largest_squares = fmax(largest_squares, squares);
    }
    return (tern_weight_range){.is_known = true, .peak = peak, .gain = sqrt(largest_squares)};
}

static bool has_blocks(const tern_node *node) {
    return (node->op == TERN_OP_BLOCK_MATMUL || node->op == TERN_OP_LOOKUP) && node->params.dense.block_size != 0;
}

/* ---- Functions ---- */

/* Two fixed limits of a moderate size bound the result. Otherwise it is taken to have the input's range, or a positive
 * lower limit's. The arguments are as for range_of_function(). */
static tern_range range_of_clamp(const tern_range *x, const double *fixed) {
    enum { INPUT, LOW, HIGH };
    tern_range limits = either(x[LOW], x[HIGH]);
    if (isfinite(fixed[LOW]) && isfinite(fixed[HIGH]) && !is_unbounded(limits)) {
        return limits;
    }
    bool low_may_be_positive = isnan(fixed[LOW]) || fixed[LOW] > 0;
    bool high_may_be_negative = isnan(fixed[HIGH]) || fixed[HIGH] < 0;
    tern_range raised = either(x[INPUT], low_may_be_positive ? x[LOW] : bound(0));
    return either(raised, high_may_be_negative ? x[HIGH] : bound(0));
}

/* `x` has the arguments' ranges. `fixed` has each one's value where that is one known number, and NaN elsewhere. */
static tern_range range_of_function(tern_function function, const tern_range *x, const double *fixed) {
    const double largest_safe_exponent = 10;
    switch (function) {
    case TERN_FN_SIGMOID:
    case TERN_FN_TANH:
    case TERN_FN_SIN:
    case TERN_FN_COS:
    case TERN_FN_ERF:
    case TERN_FN_LESS:
    case TERN_FN_LESS_EQUAL:
    case TERN_FN_EQUAL:
        return bound(1);
    case TERN_FN_ATAN:
        return bound(M_PI_2);
    case TERN_FN_LOG:
        return bound(-log(0x1p-149)); /* Of the least subnormal float. */
    case TERN_FN_ADD:
    case TERN_FN_SUB:
        return sum_of(x[0], x[1]);
    case TERN_FN_MUL:
        return product_of(x[0], x[1]);
    case TERN_FN_DIV:
        if (!isnan(fixed[0])) {
            return unbounded; /* A reciprocal. */
        }
        /* Otherwise a computed divisor is nearly always a norm or a total. */
        return isnan(fixed[1]) ? either(x[0], ordinary) : product_of(x[0], bound(1 / fabs(fixed[1])));
    case TERN_FN_MIN:
    case TERN_FN_MAX:
        return either(x[0], x[1]);
    case TERN_FN_SELECT:
        return either(x[1], x[2]);
    case TERN_FN_CLAMP:
        return range_of_clamp(x, fixed);
    case TERN_FN_MOD:
    case TERN_FN_FMOD:
        return x[1];
    case TERN_FN_SQRT:
        return (tern_range){sqrt(x[0].peak), x[0].is_bound};
    case TERN_FN_EXP:
        return x[0].peak <= largest_safe_exponent ? (tern_range){exp(x[0].peak), x[0].is_bound} : unbounded;
    case TERN_FN_POW:
        return fixed[1] >= 0 ? (tern_range){pow(x[0].peak, fixed[1]), x[0].is_bound} : unbounded;
    case TERN_FN_LEAKY_RELU:
        return either(x[0], product_of(x[0], x[1]));
    case TERN_FN_SOFTPLUS:
    case TERN_FN_FLOOR:
    case TERN_FN_CEIL:
    case TERN_FN_ROUND:
        return sum_of(x[0], bound(1));
    case TERN_FN_QUANTIZE:
        return product_of(x[1], bound(TERN_MAX_QUANTIZED));
    case TERN_FN_AND:
        return x[0].peak <= 1 && x[1].peak <= 1 ? either(x[0], x[1]) : unbounded;
    case TERN_FN_OR:
    case TERN_FN_XOR:
        return sum_of(x[0], x[1]);
    case TERN_FN_SHIFT_LEFT:
        return unbounded;
    default:
        return x[0];
    }
}

/* Runs a map's program on ranges in place of numbers. */
static tern_range range_of_map(const tern_ranges *ranges, const tern_node *node) {
    tern_range sources[TERN_SOURCE_IMMEDIATE] = {0};
    double numbers[TERN_SOURCE_IMMEDIATE];
    for (int source = 0; source < TERN_SOURCE_IMMEDIATE; source++) {
        numbers[source] = NAN;
    }
    for (int i = 0; i < node->input_count; i++) {
        const tern_value *input = node->inputs[i];
        sources[TERN_SOURCE_INPUT + i] = ranges->values[input->id];
        if (input->constant && tern_elements(input) == 1) {
            numbers[TERN_SOURCE_INPUT + i] = tern_array_real(input->constant, (tern_index){0}.at);
        }
    }
    tern_range result = ordinary;
    for (int i = 0; i < node->params.map.length; i++) {
        const tern_instruction *instruction = &node->params.map.code[i];
        tern_range arguments[3] = {0};
        double fixed[3] = {NAN, NAN, NAN};
        for (int j = 0; j < tern_function_arguments(instruction->function); j++) {
            int source = instruction->sources[j];
            tern_word word = instruction->immediates[j];
            double immediate = instruction->on_integers ? (double)word.integer : (double)word.real;
            fixed[j] = source == TERN_SOURCE_IMMEDIATE ? immediate : numbers[source];
            arguments[j] = source == TERN_SOURCE_IMMEDIATE ? range_of_number(immediate) : sources[source];
        }
        result = range_of_function(instruction->function, arguments, fixed);
        sources[instruction->target] = result;
    }
    return result;
}

/* ---- Layers ---- */

static tern_range range_of_input(const tern_ranges *ranges, const tern_node *node, int position) {
    const tern_value *input = position < node->input_count ? node->inputs[position] : NULL;
    return input ? ranges->values[input->id] : bound(0);
}

/* The Euclidean norm of a normalised line, which bounds its elements too. */
static tern_range length_of_normalised(const tern_ranges *ranges, const tern_node *node) {
    double root = sqrt((double)tern_dim(node->inputs[0], node->params.normalize.axis));
    bool has_scale = node->input_count > TERN_NORM_SCALE && node->inputs[TERN_NORM_SCALE];
    double scale = has_scale ? range_of_input(ranges, node, TERN_NORM_SCALE).peak : 1;
    return bound(root * (scale + range_of_input(ranges, node, TERN_NORM_SHIFT).peak));
}

static bool multiplies_normalised_rows(const tern_node *node) {
    const tern_node *norm = node->inputs[TERN_IN]->producer;
    return tern_op_is_matmul(node->op) && norm && norm->op == TERN_OP_NORMALIZE &&
           norm->params.normalize.axis == tern_rank(norm->inputs[0]) - 1;
}

/* Of a dense layer's dot products, before its bias and epilogue. */
static tern_range range_of_sums(const tern_ranges *ranges, const tern_node *node) {
    tern_range input = range_of_input(ranges, node, TERN_IN);
    const tern_weight_range *weights = &ranges->weights[node->inputs[TERN_WEIGHTS]->id];
    if (weights->is_known && multiplies_normalised_rows(node)) {
        return product_of(input, bound(weights->gain)); /* By the Cauchy-Schwarz inequality. */
    }
    /* What is known to be large, such as a depth in millimetres or an exponential, carries through one layer. */
    double most_input = input.is_bound || isinf(input.peak) ? INT32_MAX : ORDINARY_PEAK;
    double estimate = fmin(input.peak, most_input) * weights->gain;
    if (!weights->is_known) {
        estimate = input.peak * range_of_input(ranges, node, TERN_WEIGHTS).peak;
    }
    bool is_extreme = !(estimate < UNBOUNDED_ESTIMATE) || estimate < TINY_PEAK;
    return is_extreme ? (tern_range){estimate, false} : ordinary;
}

static tern_range range_of_dense(const tern_ranges *ranges, const tern_node *node) {
    const tern_epilogue *epilogue = &node->params.dense.epilogue;
    tern_range residual = range_of_input(ranges, node, TERN_RESIDUAL);
    tern_range result = sum_of(range_of_sums(ranges, node), range_of_input(ranges, node, TERN_BIAS));
    if (!epilogue->residual_last) {
        result = sum_of(result, residual);
    }
    const double fixed[] = {NAN, epilogue->arguments[0], epilogue->arguments[1]};
    const tern_range arguments[] = {result, range_of_number(fixed[1]), range_of_number(fixed[2])};
    result = range_of_function(epilogue->activation, arguments, fixed);
    if (epilogue->residual_last) {
        result = epilogue->residual_multiplies ? product_of(result, residual) : sum_of(result, residual);
    }
    bool is_quantized = epilogue->last.scale != 0;
    return is_quantized ? bound((double)epilogue->last.scale * TERN_MAX_QUANTIZED) : result;
}

static tern_range range_of_reduction(tern_reduction kind, tern_range each, int64_t count) {
    switch (kind) {
    case TERN_REDUCE_SUM:
        return product_of(each, bound((double)count));
    case TERN_REDUCE_PRODUCT:
        return each.peak <= 1 ? each : unbounded;
    case TERN_REDUCE_ARG_MAX:
    case TERN_REDUCE_ARG_MIN:
        return bound((double)count);
    default:
        return each;
    }
}

/* The range of a node's first output. */
static tern_range range_of_node(const tern_ranges *ranges, const tern_node *node) {
    if (tern_op_is_dense(node->op)) {
        return range_of_dense(ranges, node);
    }
    tern_range range = range_of_input(ranges, node, 0);
    int axis = tern_op_axis(node->op, &node->params);
    switch (node->op) {
    case TERN_OP_MAP:
        return range_of_map(ranges, node);
    case TERN_OP_NORMALIZE:
        return length_of_normalised(ranges, node);
    case TERN_OP_SOFTMAX:
        return node->params.softmax.logarithm ? either(range, ordinary) : bound(1);
    case TERN_OP_ATTENTION:
        return range_of_input(ranges, node, TERN_VALUES);
    case TERN_OP_LOOKUP:
        if (has_blocks(node)) {
            return bound(ranges->weights[node->inputs[TERN_WEIGHTS]->id].peak);
        }
        return range_of_input(ranges, node, TERN_WEIGHTS);
    case TERN_OP_ROTATE:
        return product_of(range,
                          sum_of(range_of_input(ranges, node, TERN_COSINES), range_of_input(ranges, node, TERN_SINES)));
    case TERN_OP_REDUCE:
    case TERN_OP_SCAN:
        return range_of_reduction(node->params.reduce.kind, range, tern_dim(node->inputs[0], axis));
    case TERN_OP_SCATTER:
        range = either(range, range_of_input(ranges, node, 2));
        return range_of_reduction(node->params.scatter.kind, range, tern_dim(node->inputs[1], axis));
    case TERN_OP_UPDATE:
        range = either(range, range_of_input(ranges, node, TERN_NEW_ROWS));
        range = either(range, range_of_input(ranges, node, TERN_SECOND_TARGET));
        return either(range, range_of_input(ranges, node, TERN_SECOND_ROWS));
    case TERN_OP_PAD:
    case TERN_OP_CONCAT:
        for (int i = 1; i < node->input_count; i++) {
            range = either(range, range_of_input(ranges, node, i));
        }
        return range;
    case TERN_OP_NMS:
    case TERN_OP_COMPACT:
        return bound((double)tern_elements(node->inputs[0]));
    case TERN_OP_IMAGE:
    case TERN_OP_RECUR:
    case TERN_OP_DECODE_BOXES:
        return ordinary;
    default:
        return range;
    }
}

/* The range of a constant or of an input of the graph. An integer that the caller gives may be anything that its type
 * holds, such as a time or a depth in millimetres. */
static tern_range range_of_source(const tern_value *value) {
    const int64_t largest_list = 1 << 20; /* A larger constant is a learned table, and not one of rotations. */
    if (value->constant && (tern_elements(value) <= largest_list || !tern_is_real(value))) {
        return range_of_constant(value->constant);
    }
    if (value->cache) {
        return bound(0); /* It holds only what updates have put there, and those have their own ranges. */
    }
    if (tern_is_real(value)) {
        return ordinary;
    }
    return bound(fmax(-(double)tern_type_lowest(value->type), (double)tern_type_highest(value->type)));
}

/* Finds the ranges of the constants and graph inputs that a node reads, each only once. */
static void note_sources(const tern_graph *graph, const tern_node *node, tern_ranges *ranges, bool *is_noted) {
    for (int i = 0; i < node->input_count; i++) {
        const tern_value *input = node->inputs[i];
        if (!input || input->producer || (has_blocks(node) && i >= TERN_BLOCK_SCALES)) {
            continue;
        }
        if (has_blocks(node) && i == TERN_WEIGHTS) {
            ranges->weights[input->id] = range_of_blocks(node);
            continue;
        }
        bool is_matrix = node->op == TERN_OP_MATMUL;
        bool are_weights = i == TERN_WEIGHTS && tern_op_is_dense(node->op) && input->constant &&
                           (!is_matrix || tern_rank(input) == 2) && tern_elements(input) > 0;
        if (are_weights && !ranges->weights[input->id].is_known) {
            ranges->weights[input->id] = range_of_weights(graph->job, input->constant, is_matrix);
        } else if (!are_weights && !is_noted[input->id]) {
            ranges->values[input->id] = range_of_source(input);
            is_noted[input->id] = true;
        }
    }
}

tern_ranges tern_find_ranges(const tern_graph *graph) {
    tern_ranges ranges = {TERN_NEW(graph->job, tern_range, graph->value_count),
                          TERN_NEW(graph->job, tern_weight_range, graph->value_count)};
    bool *is_noted = TERN_NEW(graph->job, bool, graph->value_count);
    for (int i = 0; i < graph->node_count; i++) {
        const tern_node *node = graph->nodes[i];
        note_sources(graph, node, &ranges, is_noted);
        ranges.values[node->outputs[0]->id] = range_of_node(&ranges, node);
        for (int j = 1; j < node->output_count; j++) { /* But for an update's, these are positions, counts or scores. */
            tern_range of_choices = either(ordinary, bound((double)tern_elements(node->inputs[0])));
            ranges.values[node->outputs[j]->id] =
                node->op == TERN_OP_UPDATE ? ranges.values[node->outputs[0]->id] : of_choices;
        }
    }
    return ranges;
}
