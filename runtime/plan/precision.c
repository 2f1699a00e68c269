/* Which tensors may be FP16: those that only feed convolutions and matrix products, through whatever lies between.
 * So everything from the last such layer to the outputs stays FP32, and so do coordinates, masked scores
 * and what becomes an integer. */
#include "plan/layout.h"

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

bool *tern_choose_halves(const tern_graph *graph, tern_precision precision) {
    bool *halves = TERN_NEW(graph->job, bool, graph->value_count),
         *precise = TERN_NEW(graph->job, bool, graph->value_count);
    for (int i = 0; i < graph->output_count; i++) precise[graph->outputs[i].value->id] = true;
    for (int i = graph->node_count - 1; i >= 0 && precision == TERN_PRECISION_FP16; i--) {
        const tern_node *node = graph->nodes[i];
        const tern_value *output = node->outputs[0];
        halves[output->id] =
            tern_is_real(output) && !precise[output->id] && !accumulates(node) && node->output_count == 1;
        for (int j = 0; j < node->input_count; j++) {
            bool is_factor = (tern_op_is_dense(node->op) && j != TERN_RESIDUAL) || node->op == TERN_OP_ATTENTION;
            if (node->inputs[j] &&
                (is_always_precise(node->op, j) || needs_range(node) || !(is_factor || halves[output->id])))
                precise[node->inputs[j]->id] = true;
        }
    }
    return halves;
}
