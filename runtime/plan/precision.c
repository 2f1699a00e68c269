/* Which tensors are stored in low precision. A backward sweep gives int8 to the quantised tensors that quantised GEMMs
 * read, directly or through other int8 tensors. halves.c chooses those in FP16. */
#include "graph/quantization.h"
#include "plan/halves.h"
#include "plan/layout.h"

#include <string.h>

/* Whether the node is one that the caller asked to keep in FP32, or its result is marked so. */
static bool is_named_precise(const tern_graph *graph, const tern_node *node) {
    for (int i = 0; i < graph->precise_node_count; i++) {
        if (strcmp(graph->precise_nodes[i], node->name) == 0) {
            return true;
        }
    }
    return node->outputs[0]->is_precise;
}

/* The value that a view or a reshape is of; or NULL if `value` is neither. */
static const tern_value *viewed_value(const tern_value *value) {
    const tern_node *node = value->producer;
    bool is_view = node && (node->op == TERN_OP_VIEW || node->op == TERN_OP_RESHAPE);
    return is_view ? node->inputs[0] : NULL;
}

/* For each value, whether it is pinned to full precision: an output, or what a precise node reads or writes. An
 * update in FP16 would be no use where its readers need a copy in FP32. */
static bool *find_pinned(const tern_graph *graph, const tern_target *target) {
    bool *pinned = TERN_NEW(graph->job, bool, graph->value_count);
    for (int i = 0; i < graph->output_count; i++) {
        pinned[graph->outputs[i].value->id] |= !tern_is_cache_port(&graph->outputs[i]);
    }
    for (int i = graph->node_count - 1; i >= 0; i--) {
        const tern_node *node = graph->nodes[i];
        if (node->op == TERN_OP_UPDATE && !target->reads_fp16_anywhere) {
            pinned[node->outputs[0]->id] = true;
        }
        if (!is_named_precise(graph, node)) {
            continue;
        }
        pinned[node->outputs[0]->id] = true;
        for (int j = 0; j < node->input_count; j++) {
            for (const tern_value *input = node->inputs[j]; input; input = viewed_value(input)) {
                pinned[input->id] = true;
            }
        }
    }
    return pinned;
}

static void choose_int8_tensors(const tern_graph *graph, const tern_target *target, tern_type *types) {
    const bool *pinned = find_pinned(graph, target);
    bool *has_int8_reader = TERN_NEW(graph->job, bool, graph->value_count);
    for (int i = 0; i < graph->node_count; i++) {
        tern_note_encoding(graph->nodes[i]);
    }
    for (int i = graph->node_count - 1; i >= 0; i--) {
        const tern_node *node = graph->nodes[i];
        const tern_value *output = node->outputs[0];
        bool is_int8 = output->encoding.scale != 0 && has_int8_reader[output->id] && !pinned[output->id];
        if (is_int8) {
            types[output->id] = target->quantized_type;
        }
        bool is_quantized_gemm = tern_op_is_dense(node->op) && node->params.dense.is_quantized_gemm;
        for (int j = 0; j < node->input_count && (is_int8 || is_quantized_gemm); j++) {
            if (node->inputs[j]) {
                has_int8_reader[node->inputs[j]->id] = true;
            }
        }
    }
}

tern_type *tern_choose_types(const tern_graph *graph, const tern_target *target) {
    tern_type *types = TERN_NEW(graph->job, tern_type, graph->value_count);
    if (target->precision == TERN_PRECISION_FP16) {
        tern_choose_halves(graph, find_pinned(graph, target), types);
    }
    if (target->quantized_type) {
        choose_int8_tensors(graph, target, types);
    }
    return types;
}
