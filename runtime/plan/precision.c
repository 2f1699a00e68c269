/* Which tensors are stored in less than FP32. 8-bit levels are for the quantised tensors that convolutions and matrix
 * products read, and halves.c says where FP16 is. */
#include "graph/quantization.h"
#include "plan/halves.h"
#include "plan/layout.h"

#include <string.h>

static bool is_named_precise(const tern_graph *graph, const tern_node *node) {
    for (int i = 0; i < graph->precise_node_count; i++) {
        if (strcmp(graph->precise_nodes[i], node->name) == 0) {
            return true;
        }
    }
    return node->outputs[0]->is_precise;
}

/* By value: the outputs, and whatever the caller's nodes read or write. */
static bool *find_pinned(const tern_graph *graph) {
    bool *pinned = TERN_NEW(graph->job, bool, graph->value_count);
    for (int i = 0; i < graph->output_count; i++) {
        pinned[graph->outputs[i].value->id] = true;
    }
    for (int i = graph->node_count - 1; i >= 0; i--) {
        const tern_node *node = graph->nodes[i];
        if (!is_named_precise(graph, node)) {
            continue;
        }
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

static void choose_int8_tensors(const tern_graph *graph, tern_type quantized_type, tern_type *types) {
    const bool *pinned = find_pinned(graph);
    bool *is_wanted = TERN_NEW(graph->job, bool, graph->value_count);
    for (int i = 0; i < graph->node_count; i++) {
        tern_note_encoding(graph->nodes[i]);
    }
    for (int i = graph->node_count - 1; i >= 0; i--) {
        const tern_node *node = graph->nodes[i];
        const tern_value *output = node->outputs[0];
        bool is_int8 = output->encoding.scale != 0 && is_wanted[output->id] && !pinned[output->id];
        if (is_int8) {
            types[output->id] = quantized_type;
        }
        bool is_product = tern_op_is_dense(node->op) && node->params.dense.is_quantized_gemm;
        for (int j = 0; j < node->input_count && (is_int8 || is_product); j++) {
            if (node->inputs[j]) {
                is_wanted[node->inputs[j]->id] = true;
            }
        }
    }
}

tern_type *tern_choose_types(const tern_graph *graph, const tern_target *target) {
    tern_type *types = TERN_NEW(graph->job, tern_type, graph->value_count);
    if (target->precision == TERN_PRECISION_FP16) {
        tern_choose_halves(graph, find_pinned(graph), types);
    }
    if (target->quantized_type) {
        choose_int8_tensors(graph, target->quantized_type, types);
    }
    return types;
}
