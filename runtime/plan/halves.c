/* Which tensors are stored in FP16: those whose range it holds (see ranges.c), and whose readers can do with its three
 * digits.
 *
 * This is a backward data-flow analysis. What readers need flows back from the outputs, through whatever is cheap to
 * keep in FP32. It ends at the operands that convolutions, GEMMs and attention multiply. Their long sums average
 * rounding errors away, and they are where FP16 gains. */
#include "plan/halves.h"

#include "plan/ranges.h"

#include <math.h>

/* What a value's readers need of its precision. Each includes those before it. */
typedef enum need {
    /* FP16 will do, if it has the range. */
    NEEDS_LITTLE,
    /* A residual stream, which a transformer lets grow without limit since only norms read it. */
    NEEDS_RANGE,
    /* An output, a coordinate, or an argument whose small errors a function magnifies. */
    NEEDS_DIGITS,
    /* An angle, whose error counts however large it is. This even reaches through a GEMM, if its sums are short. */
    NEEDS_PHASE
} need;

/* From this size on, FP16 has no fractions. A constant so large is there to cancel as large a value. */
#define LARGE_CONSTANT 1024.0

typedef struct analysis {
    tern_ranges ranges;
    /* These are indexed by a value's id. */
    need *needs;
    bool *is_gemm_operand; /* Whether a dense layer multiplies it, as its input or its weights. */
    const bool *is_pinned;
    tern_type *types; /* The result. */
} analysis;

static need greater(need a, need b) {
    return a > b ? a : b;
}

static void require(analysis *a, const tern_value *value, need wanted) {
    if (value) {
        a->needs[value->id] = greater(a->needs[value->id], wanted);
    }
}

static double constant_peak(const analysis *a, const tern_value *value) {
    return value && value->constant ? a->ranges.values[value->id].peak : 0;
}

/* ---- Maps ---- */

/* What a function needs of one argument, whatever is needed of its result. */
static need need_of_argument(tern_function function, int argument) {
    switch (function) {
    case TERN_FN_SIN:
    case TERN_FN_COS:
    case TERN_FN_MOD:
    case TERN_FN_FMOD:
        return NEEDS_PHASE;
    case TERN_FN_DIV:
        return argument == 1 ? NEEDS_DIGITS : NEEDS_LITTLE;
    case TERN_FN_SQRT:
    case TERN_FN_LOG:
    case TERN_FN_POW:
    case TERN_FN_FLOOR:
    case TERN_FN_CEIL:
    case TERN_FN_TO_INTEGER:
        return NEEDS_DIGITS;
    default:
        return NEEDS_LITTLE;
    }
}

static bool adds_large_constant(const analysis *a, const tern_node *node, const tern_instruction *instruction) {
    if (instruction->on_integers || (instruction->function != TERN_FN_ADD && instruction->function != TERN_FN_SUB)) {
        return false;
    }
    for (int i = 0; i < 2; i++) {
        int source = instruction->sources[i];
        double size = 0;
        if (source == TERN_SOURCE_IMMEDIATE) {
            size = fabsf(instruction->immediates[i].real);
        } else if (source >= TERN_SOURCE_INPUT) {
            size = constant_peak(a, node->inputs[source - TERN_SOURCE_INPUT]);
        }
        if (size >= LARGE_CONSTANT) {
            return true;
        }
    }
    return false;
}

/* Goes backwards through a map's program, with a need for each register and input. */
static void pass_through_map(analysis *a, const tern_node *node, need of_result) {
    const tern_program *program = &node->params.map;
    need of_source[TERN_SOURCE_IMMEDIATE + 1] = {0};
    of_source[program->code[program->length - 1].target] = of_result;
    for (int i = program->length - 1; i >= 0; i--) {
        const tern_instruction *instruction = &program->code[i];
        need passed = of_source[instruction->target];
        of_source[instruction->target] = NEEDS_LITTLE; /* Before this, the register held something else. */
        if (adds_large_constant(a, node, instruction)) {
            passed = greater(passed, NEEDS_DIGITS);
        }
        for (int j = 0; j < tern_function_arguments(instruction->function); j++) {
            need *of_argument = &of_source[instruction->sources[j]];
            *of_argument = greater(*of_argument, greater(passed, need_of_argument(instruction->function, j)));
        }
    }
    for (int i = 0; i < node->input_count; i++) {
        require(a, node->inputs[i], of_source[TERN_SOURCE_INPUT + i]);
    }
}

/* ---- Dense layers ---- */

/* How many products are summed for each element of the result: a GEMM's K. */
static int64_t terms_of_sum(const tern_node *node) {
    const tern_value *weights = node->inputs[TERN_WEIGHTS];
    if (tern_op_is_matmul(node->op)) {
        return tern_dim(node->inputs[TERN_IN], tern_rank(node->inputs[TERN_IN]) - 1);
    }
    return tern_elements(weights) / tern_max(tern_dim(weights, 0), 1);
}

/* Whether the layer's own constants are wrong for FP16. A large bias cancels large sums, as when a batch norm was
 * folded in; large depthwise weights do likewise. */
static bool has_extreme_constants(const analysis *a, const tern_node *node) {
    const double least_normal_weights = 0x1p-11; /* With a smaller peak, most of them are subnormal. */
    const tern_weight_range *weights = &a->ranges.weights[node->inputs[TERN_WEIGHTS]->id];
    bool reads_one_channel = node->op == TERN_OP_CONV && tern_dim(node->inputs[TERN_WEIGHTS], 1) == 1;
    double depthwise_peak = reads_one_channel ? weights->peak : 0;
    if (node->op == TERN_OP_SEPARABLE_CONV) {
        depthwise_peak = constant_peak(a, node->inputs[TERN_TAPS]);
    }
    bool are_tiny = weights->peak > 0 && weights->peak < least_normal_weights;
    bool are_unbounded = weights->peak > 1 && !tern_half_holds((tern_range){weights->peak, true});
    bool cancels_large_sums = fmax(depthwise_peak, constant_peak(a, node->inputs[TERN_BIAS])) >= LARGE_CONSTANT;
    return are_tiny || are_unbounded || cancels_large_sums;
}

/* A short sum averages no error away. It is a transform of coordinates, or positions times frequencies. */
static bool is_too_short_for(const tern_node *node, need of_result) {
    enum { TERMS_OF_COORDINATES = 4, TERMS_OF_ANGLES = 64 };
    int64_t terms = terms_of_sum(node);
    return (of_result == NEEDS_PHASE && terms <= TERMS_OF_ANGLES) ||
           (of_result == NEEDS_DIGITS && terms <= TERMS_OF_COORDINATES);
}

static void keep_layer_precise(analysis *a, const tern_node *node, need of_operands) {
    const tern_value *weights = node->inputs[TERN_WEIGHTS];
    require(a, node->outputs[0], NEEDS_DIGITS);
    require(a, node->inputs[TERN_IN], of_operands);
    require(a, weights, of_operands);
    if (weights->constant) {
        a->types[weights->id] = TERN_FLOAT32;
    }
}

static void pass_through_dense(analysis *a, const tern_node *node) {
    const int result = node->outputs[0]->id;
    bool is_pinned = a->is_pinned[node->inputs[TERN_WEIGHTS]->id] && a->is_pinned[result];
    if (is_pinned || has_extreme_constants(a, node)) {
        keep_layer_precise(a, node, NEEDS_DIGITS);
    } else if (is_too_short_for(node, a->needs[result])) {
        keep_layer_precise(a, node, a->needs[result]);
    }
    a->is_gemm_operand[node->inputs[TERN_IN]->id] = true;
    a->is_gemm_operand[node->inputs[TERN_WEIGHTS]->id] = true;
    require(a, node->inputs[TERN_RESIDUAL], a->needs[result]);
    if (node->op == TERN_OP_DEFORM_CONV) {
        require(a, node->inputs[TERN_OFFSETS], NEEDS_DIGITS);
    } else if (node->op == TERN_OP_SEPARABLE_CONV) {
        require(a, node->inputs[TERN_TAPS], NEEDS_DIGITS); /* Kernels take these only in FP32. */
    }
}

/* ---- The other primitives ---- */

/* Whether a value comes from adding two tensors, in a map or in a dense layer's epilogue. */
static bool is_residual_sum(const tern_value *value) {
    const tern_node *node = value->producer;
    while (node && (node->op == TERN_OP_VIEW || node->op == TERN_OP_RESHAPE)) {
        node = node->inputs[0]->producer;
    }
    if (node && node->op == TERN_OP_MAP) {
        const tern_program *program = &node->params.map;
        int tensors = 0;
        for (int i = 0; i < node->input_count; i++) {
            if (!node->inputs[i]->constant) {
                tensors++;
            }
        }
        return tensors > 1 && program->code[program->length - 1].function == TERN_FN_ADD;
    }
    return node && tern_op_is_dense(node->op) && node->inputs[TERN_RESIDUAL] &&
           !node->params.dense.epilogue.residual_multiplies;
}

/* Whether kernels keep a running sum or product, or a recurrent state, in the node's result. */
static bool reads_own_result(const tern_node *node) {
    bool combines = node->op == TERN_OP_REDUCE || node->op == TERN_OP_SCAN || node->op == TERN_OP_SCATTER;
    return node->op == TERN_OP_RECUR || (combines && node->params.reduce.kind <= TERN_REDUCE_PRODUCT);
}

static need need_of_input(const tern_node *node, int position, need of_result) {
    switch (node->op) {
    case TERN_OP_ATTENTION:
        return position == TERN_SCORE_MASK ? NEEDS_DIGITS : NEEDS_LITTLE;
    case TERN_OP_NORMALIZE:
        return is_residual_sum(node->inputs[0]) ? NEEDS_RANGE : of_result;
    case TERN_OP_SOFTMAX:
    case TERN_OP_NMS:
    case TERN_OP_DECODE_BOXES:
        return NEEDS_DIGITS;
    case TERN_OP_GRID_SAMPLE:
    case TERN_OP_ROI_ALIGN:
    case TERN_OP_DEFORM_PSROI_POOL:
        return position > 0 ? NEEDS_DIGITS : of_result;
    default:
        return of_result;
    }
}

/* Settles what is needed of a node's result, once all of its readers have been visited. */
static void settle_result(analysis *a, const tern_node *node) {
    const tern_value *result = node->outputs[0];
    tern_range range = a->ranges.values[result->id];
    need *own = &a->needs[result->id];
    /* A value that a GEMM reads, or whose size is known, is no residual stream that may grow unseen. */
    bool is_known_to_fit = range.is_bound && tern_half_holds(range);
    if (*own == NEEDS_RANGE && (a->is_gemm_operand[result->id] || is_known_to_fit)) {
        *own = NEEDS_LITTLE;
    }
    bool has_twin = node->op == TERN_OP_UPDATE && node->output_count > 1; /* The two are stored alike. */
    if (has_twin) {
        *own = greater(*own, a->needs[node->outputs[1]->id]);
    }
    if (!tern_is_real(result) || (node->output_count > 1 && !has_twin) || reads_own_result(node)) {
        *own = greater(*own, NEEDS_DIGITS);
    }
}

/* Hands what is needed of a node's result on to its inputs. */
static void pass_back(analysis *a, const tern_node *node) {
    const int result = node->outputs[0]->id;
    if (tern_op_is_dense(node->op)) {
        pass_through_dense(a, node);
        return;
    }
    if (node->op == TERN_OP_MAP) {
        pass_through_map(a, node, a->needs[result]);
        return;
    }
    bool is_view = node->op == TERN_OP_VIEW || node->op == TERN_OP_RESHAPE;
    for (int i = 0; i < node->input_count; i++) {
        require(a, node->inputs[i], need_of_input(node, i, a->needs[result]));
        if (node->inputs[i] && is_view && a->is_gemm_operand[result]) {
            a->is_gemm_operand[node->inputs[i]->id] = true;
        }
    }
}

void tern_choose_halves(const tern_graph *graph, const bool *is_pinned, tern_type *types) {
    analysis a = {.ranges = tern_find_ranges(graph),
                  .needs = TERN_NEW(graph->job, need, graph->value_count),
                  .is_gemm_operand = TERN_NEW(graph->job, bool, graph->value_count),
                  .is_pinned = is_pinned,
                  .types = types};
    for (int id = 0; id < graph->value_count; id++) {
        a.needs[id] = is_pinned[id] ? NEEDS_DIGITS : NEEDS_LITTLE;
    }
    for (int i = graph->node_count - 1; i >= 0; i--) {
        const tern_node *node = graph->nodes[i];
        const int result = node->outputs[0]->id;
        settle_result(&a, node);
        pass_back(&a, node);
        bool is_half = a.needs[result] == NEEDS_LITTLE && tern_half_holds(a.ranges.values[result]);
        for (int j = 0; j < node->output_count && is_half; j++) {
            types[node->outputs[j]->id] = TERN_FLOAT16;
        }
    }
}

bool tern_has_steep_weights(const tern_node *layer) {
    const double most_gain = 8; /* A filter that keeps the size of noise has about 3. */
    const tern_value *weights = layer->inputs[TERN_WEIGHTS];
    if (layer->op != TERN_OP_CONV || !weights->constant || !tern_is_depthwise(&layer->params.dense, &weights->shape)) {
        return false;
    }
    for (int64_t filter = 0; filter < tern_dim(weights, 0); filter++) {
        const tern_array own = tern_array_slice(weights->constant, 0, filter, 1, 1);
        double gain = 0;
        TERN_EACH_INDEX (index, &own.view.shape) {
            gain += fabs(tern_array_real(&own, index.at));
        }
        if (gain > most_gain) {
            return true;
        }
    }
    return false;
}
