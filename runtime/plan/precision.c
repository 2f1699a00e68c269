/* Which tensors are stored in less than FP32.
 *
 * FP16 is for those that only feed convolutions and matrix products, through whatever lies between. So everything from
 * the last such layer to the outputs stays FP32, and so do coordinates, masked scores, what becomes an integer, the
 * product of two unbounded values, recurrent layers, and layers with a large bias. 8-bit levels are for the quantised
 * tensors that such layers read. */
#include "graph/levels.h"
#include "plan/layout.h"

#include <math.h>
#include <string.h>

/* Coordinates and masks need the digits or the range, and kernels take taps only in FP32. */
static bool is_always_precise(tern_op op, int input) {
    if (op == TERN_OP_ATTENTION) return input == TERN_SCORE_MASK;
    if (op == TERN_OP_DEFORM_CONV) return input == TERN_OFFSETS;
    if (op == TERN_OP_SEPARABLE_CONV) return input == TERN_TAPS;
    return op == TERN_OP_NMS || op == TERN_OP_DECODE_BOXES ||
           (input > 0 && (op == TERN_OP_GRID_SAMPLE || op == TERN_OP_ROI_ALIGN || op == TERN_OP_DEFORM_PSROI_POOL));
}

/* Masks add scores far below FP16's least value, and quantised layers have sums above its largest. */
static bool needs_range(const tern_node *node) {
    const tern_program *program = &node->params.map;
    for (int i = 0; node->op == TERN_OP_MAP && i < program->length; i++)
        if (program->code[i].function == TERN_FN_TO_INTEGER) return true;
    return node->op == TERN_OP_SOFTMAX;
}

/* Totals soon pass FP16's largest value. */
static bool accumulates(const tern_node *node) {
    bool combines = node->op == TERN_OP_REDUCE || node->op == TERN_OP_SCAN || node->op == TERN_OP_SCATTER;
    return combines && node->params.reduce.kind <= TERN_REDUCE_PRODUCT;
}

/* From this size on, FP16 has no fractions. */
static bool has_large_values(const tern_value *x) {
    enum { LARGE = 1024 };
    if (!x || !x->constant) return false;
    TERN_EACH_INDEX (index, &x->shape)
        if (fabs(tern_array_real(x->constant, index.at)) >= LARGE) return true;
    return false;
}

/* A large bias is there to cancel large sums, as when a batch norm was folded in. A recurrence reads its own results.
 */
static bool needs_digits(const tern_node *node) {
    if (!tern_op_is_dense(node->op)) return node->op == TERN_OP_RECUR;
    tern_value *const *in = node->inputs;
    const tern_value *taps = node->op == TERN_OP_SEPARABLE_CONV ? in[TERN_TAPS] : NULL;
    if (node->op == TERN_OP_CONV && tern_dim(in[TERN_WEIGHTS], 1) == 1) taps = in[TERN_WEIGHTS];
    return has_large_values(in[TERN_BIAS]) || has_large_values(taps);
}

/* ---- Ranges ---- */

typedef enum range { UNKNOWN_RANGE, BOUNDED, VAST } range;

static bool gives_bounded(tern_function function, float low, float high) {
    return function == TERN_FN_SIGMOID || function == TERN_FN_TANH || function == TERN_FN_SIN ||
           function == TERN_FN_COS || function == TERN_FN_ERF || function == TERN_FN_QUANTIZE ||
           (function == TERN_FN_CLAMP && isfinite(low) && isfinite(high));
}

static range range_of_instruction(const tern_instruction *instruction, const range *arguments) {
    tern_function function = instruction->function;
    bool has_fixed_limits =
        instruction->sources[1] == TERN_SOURCE_IMMEDIATE && instruction->sources[2] == TERN_SOURCE_IMMEDIATE;
    if (gives_bounded(function, has_fixed_limits ? instruction->immediates[1].real : NAN,
                      instruction->immediates[2].real))
        return BOUNDED;
    int unbounded = 0;
    bool is_vast = false;
    for (int i = 0; i < tern_function_arguments(function); i++) {
        unbounded += arguments[i] != BOUNDED;
        is_vast = is_vast || arguments[i] == VAST;
    }
    if (unbounded == 0) return function == TERN_FN_DIV ? UNKNOWN_RANGE : BOUNDED;
    if (function == TERN_FN_LOG) return UNKNOWN_RANGE;
    bool grows = function == TERN_FN_POW || function == TERN_FN_EXP || (function == TERN_FN_MUL && unbounded == 2);
    return grows || is_vast ? VAST : UNKNOWN_RANGE;
}

static range range_of_input(const range *ranges, const tern_value *value) {
    return !value || value->constant ? BOUNDED : ranges[value->id];
}

static range range_of_map(const tern_node *node, const range *ranges) {
    range sources[TERN_SOURCE_IMMEDIATE + 1] = {[TERN_SOURCE_IMMEDIATE] = BOUNDED};
    range result = UNKNOWN_RANGE;
    for (int i = 0; i < node->input_count; i++)
        sources[TERN_SOURCE_INPUT + i] = range_of_input(ranges, node->inputs[i]);
    for (int i = 0; i < node->params.map.length; i++) {
        const tern_instruction *instruction = &node->params.map.code[i];
        range arguments[3];
        for (int j = 0; j < 3; j++) arguments[j] = sources[instruction->sources[j]];
        result = sources[instruction->target] = range_of_instruction(instruction, arguments);
    }
    return result;
}

static range range_of_dense(const tern_node *node, const range *ranges) {
    const tern_epilogue *e = &node->params.dense.epilogue;
    if (gives_bounded(e->activation, e->arguments[0], e->arguments[1]) && !e->residual_last) return BOUNDED;
    bool multiplies_two = range_of_input(ranges, node->inputs[TERN_IN]) != BOUNDED &&
                          range_of_input(ranges, node->inputs[TERN_WEIGHTS]) != BOUNDED;
    return multiplies_two || range_of_input(ranges, node->inputs[TERN_RESIDUAL]) == VAST ? VAST : UNKNOWN_RANGE;
}

static range range_of(const tern_node *node, const range *ranges) {
    if (node->op == TERN_OP_MAP) return range_of_map(node, ranges);
    if (tern_op_is_dense(node->op)) return range_of_dense(node, ranges);
    if (node->op == TERN_OP_SOFTMAX || node->op == TERN_OP_NORMALIZE) return BOUNDED;
    range widest = accumulates(node) ? UNKNOWN_RANGE : BOUNDED;
    for (int i = 0; i < node->input_count; i++) {
        range own = range_of_input(ranges, node->inputs[i]);
        if (own == VAST || (own == UNKNOWN_RANGE && widest == BOUNDED)) widest = own;
    }
    return widest;
}

/* ---- Types ---- */

static bool is_named_precise(const tern_graph *graph, const tern_node *node) {
    for (int i = 0; i < graph->precise_node_count; i++)
        if (strcmp(graph->precise_nodes[i], node->name) == 0) return true;
    return node->outputs[0]->is_precise;
}

/* By value: the outputs, and whatever the caller's nodes read or write. */
static bool *find_pinned(const tern_graph *graph) {
    bool *pinned = TERN_NEW(graph->job, bool, graph->value_count);
    for (int i = 0; i < graph->output_count; i++) pinned[graph->outputs[i].value->id] = true;
    for (int i = graph->node_count - 1; i >= 0; i--) {
        const tern_node *node = graph->nodes[i];
        if (!is_named_precise(graph, node)) continue;
        pinned[node->outputs[0]->id] = true;
        for (int j = 0; j < node->input_count; j++) {
            for (const tern_value *x = node->inputs[j]; x;) {
                pinned[x->id] = true;
                bool is_view = x->producer && (x->producer->op == TERN_OP_VIEW || x->producer->op == TERN_OP_RESHAPE);
                x = is_view ? x->producer->inputs[0] : NULL;
            }
        }
    }
    return pinned;
}

static void choose_halves(const tern_graph *graph, tern_type *types) {
    bool *precise = find_pinned(graph);
    range *ranges = TERN_NEW(graph->job, range, graph->value_count);
    for (int i = 0; i < graph->node_count; i++)
        ranges[graph->nodes[i]->outputs[0]->id] = range_of(graph->nodes[i], ranges);
    for (int i = graph->node_count - 1; i >= 0; i--) {
        const tern_node *node = graph->nodes[i];
        const tern_value *output = node->outputs[0];
        bool is_delicate = needs_digits(node);
        bool may_be_half = tern_is_real(output) && !precise[output->id] && !is_delicate && !accumulates(node) &&
                           node->output_count == 1;
        if (may_be_half && ranges[output->id] != VAST) types[output->id] = TERN_FLOAT16;
        for (int j = 0; j < node->input_count; j++) {
            bool is_factor = (tern_op_is_dense(node->op) && j != TERN_RESIDUAL) || node->op == TERN_OP_ATTENTION;
            if (node->inputs[j] &&
                (is_always_precise(node->op, j) || needs_range(node) || is_delicate || !(is_factor || may_be_half)))
                precise[node->inputs[j]->id] = true;
        }
    }
}

static void choose_levels(const tern_graph *graph, tern_type level_type, tern_type *types) {
    const bool *pinned = find_pinned(graph);
    bool *is_wanted = TERN_NEW(graph->job, bool, graph->value_count);
    for (int i = 0; i < graph->node_count; i++) tern_note_encoding(graph->nodes[i]);
    for (int i = graph->node_count - 1; i >= 0; i--) {
        const tern_node *node = graph->nodes[i];
        const tern_value *output = node->outputs[0];
        bool is_levels = output->encoding.scale != 0 && is_wanted[output->id] && !pinned[output->id];
        if (is_levels) types[output->id] = level_type;
        bool is_product = tern_op_is_dense(node->op) && node->params.dense.on_levels;
        for (int j = 0; j < node->input_count && (is_levels || is_product); j++)
            if (node->inputs[j]) is_wanted[node->inputs[j]->id] = true;
    }
}

tern_type *tern_choose_types(const tern_graph *graph, const tern_target *target) {
    tern_type *types = TERN_NEW(graph->job, tern_type, graph->value_count);
    if (target->precision == TERN_PRECISION_FP16) choose_halves(graph, types);
    if (target->level_type) choose_levels(graph, target->level_type, types);
    return types;
}
