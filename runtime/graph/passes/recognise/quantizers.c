/* Simplifies Quantize/Dequantize (QDQ) pairs, and finds the layers that can run as int8 GEMMs.
 *
 * A quantised model has such a pair, here one "quantizer" node, after nearly every operator. These passes remove the
 * redundant ones, and move the rest to where a dense layer's epilogue can take them. */
#include "graph/passes/rewrite.h"
#include "graph/quantization.h"

#include <math.h>

/* Removes a quantizer whose input already has the same encoding. */
static tern_value *drop_redundant_quantizer(tern_graph *g, const tern_node *node, void *context) {
    (void)g;
    (void)context;
    tern_note_encoding(node);
    bool is_redundant =
        tern_is_quantizer(node) && tern_same_encoding(node->inputs[0]->encoding, node->outputs[0]->encoding);
    return is_redundant ? node->inputs[0] : NULL;
}

static double dequantize_one(tern_encoding encoding, int integer) {
    return (double)((float)integer - encoding.zero) * encoding.scale;
}

/* Whether the quantizer on a gate, which is from 0 to 1, can be left out: its scale must be fine, and its range must
 * cover the gate's, so that it would clamp next to nothing. */
static bool covers_gate(const tern_node *gate, tern_encoding quantized) {
    const int slack = 2;                /* How many multiples of the scale it may clamp at each end. */
    const float coarsest = 1.01F / 127; /* Symmetric quantisers spend half of their range on negative gates. */
    if (quantized.scale > coarsest) {
        return false;
    }
    tern_encoding x = gate->inputs[0]->encoding;
    double low = 0;
    double high = 1;
    if (tern_function_of(gate) == TERN_FN_SIGMOID && x.scale != 0) {
        low = 1 / (1 + exp(-dequantize_one(x, 0)));
        high = 1 / (1 + exp(-dequantize_one(x, TERN_MAX_QUANTIZED)));
    } else if (tern_function_of(gate) != TERN_FN_SIGMOID) {
        bool is_ramp = tern_function_of(gate) == TERN_FN_CLAMP && tern_is_scalar(gate->inputs[1], &low) &&
                       tern_is_scalar(gate->inputs[2], &high);
        if (!is_ramp) {
            return false;
        }
    }
    return low >= dequantize_one(quantized, -slack) && high <= dequantize_one(quantized, TERN_MAX_QUANTIZED + slack);
}

/* Whether a value is `x` after a few maps of their first input. */
static bool follows_from(const tern_value *value, const tern_value *x) {
    enum { LONGEST_CHAIN = 3 };
    for (int i = 0; i < LONGEST_CHAIN && value != x && tern_function_of(value->producer) != TERN_FN_MOVE; i++) {
        value = value->producer->inputs[0];
    }
    return value == x;
}

/* SiLU and hard-swish multiply x by a gate, and quantisation tools quantise that gate too. Where the result is
 * quantised next, the gate need not be, and the whole can be recognised as one activation again. */
static tern_value *drop_gate_quantizer(tern_graph *g, const tern_node *node, void *context) {
    if (tern_function_of(node) != TERN_FN_MUL) {
        return NULL;
    }
    const tern_node **readers = context;
    if (!tern_is_quantizer(readers[node->outputs[0]->id])) {
        return NULL;
    }
    for (int side = 0; side < 2; side++) {
        const tern_value *quantized = node->inputs[side];
        if (!tern_is_quantizer(quantized->producer) || quantized->uses > 1) {
            continue;
        }
        tern_value *gate = quantized->producer->inputs[0];
        if (gate->producer && follows_from(gate, node->inputs[1 - side]) &&
            covers_gate(gate->producer, quantized->encoding)) {
            return tern_mul(g, node->inputs[1 - side], gate);
        }
    }
    return NULL;
}

/* Returns `x` quantised. Quantising commutes with moving elements, so the quantizer goes as near as it can to where
 * they are computed, through at most `depth` nodes. It stops at a view that drops elements, and at a pool whose
 * input has other readers. */
static tern_value *quantize_early(tern_graph *g, tern_value *x, tern_encoding encoding, int depth) {
    const tern_node *node = x->producer;
    if (tern_same_encoding(x->encoding, encoding)) {
        return x;
    }
    bool commutes = depth > 0 && node && x->uses == 1 && tern_only_moves_elements(node) &&
                    (node->op != TERN_OP_VIEW || tern_elements(node->inputs[0]) <= tern_elements(x)) &&
                    (node->op != TERN_OP_POOL || node->inputs[0]->uses == 1);
    if (!commutes) {
        return tern_quantize(g, x, encoding);
    }
    tern_value **inputs = TERN_NEW(g->job, tern_value *, node->input_count);
    for (int i = 0; i < node->input_count; i++) {
        bool is_moved = i == 0 || node->op == TERN_OP_CONCAT;
        inputs[i] = is_moved ? quantize_early(g, node->inputs[i], encoding, depth - 1) : node->inputs[i];
    }
    g->origin = node->name;
    return tern_graph_add(g, node->op, &node->params, inputs, node->input_count)->outputs[0];
}

static tern_value *hoist_quantizer(tern_graph *g, const tern_node *node, void *context) {
    enum { LONGEST_CHAIN = 6 };
    (void)context;
    const tern_node *before = tern_is_quantizer(node) ? node->inputs[0]->producer : NULL;
    if (!before || node->inputs[0]->uses > 1 || !tern_only_moves_elements(before)) {
        return NULL;
    }
    return quantize_early(g, node->inputs[0], node->outputs[0]->encoding, LONGEST_CHAIN);
}

void tern_gather_quantizers(tern_graph *graph) {
    bool has_any = false;
    for (int i = 0; i < graph->node_count; i++) {
        has_any = has_any || tern_is_quantizer(graph->nodes[i]);
    }
    if (!has_any) {
        return;
    }
    tern_rewrite(graph, drop_redundant_quantizer, NULL);
    tern_merge_duplicates(graph);
    tern_rewrite(graph, drop_gate_quantizer, tern_sole_readers(graph));
    tern_join_slices(graph);
    tern_merge_duplicates(graph);
    tern_rewrite(graph, hoist_quantizer, NULL);
    tern_merge_duplicates(graph);
}

/* ---- int8 GEMMs ---- */

/* Returns the weights as int8 with their zero points subtracted, or NULL if they then do not fit. */
static tern_value *as_symmetric_int8(tern_graph *g, tern_value *weights) {
    const tern_array *from = weights->constant;
    if (from->type == TERN_INT8 && !from->zeros) {
        return weights;
    }
    int8_t *bytes = TERN_NEW(g->job, int8_t, tern_elements(weights));
    int8_t *next = bytes;
    TERN_EACH_INDEX (index, &weights->shape) {
        int64_t scale_index = from->scale_axis < 0 ? 0 : index.at[from->scale_axis] * from->scale_stride;
        double integer = (double)tern_array_integer(from, index.at) - (from->zeros ? from->zeros[scale_index] : 0);
        if (integer < INT8_MIN || integer > INT8_MAX) {
            return NULL;
        }
        *next++ = (int8_t)integer;
    }
    tern_array to = tern_array_dense(TERN_INT8, bytes, &weights->shape);
    to.scales = from->scales;
    to.scale_axis = from->scale_axis;
    to.scale_stride = from->scale_stride;
    return tern_graph_constant(g, weights->type, to);
}

/* Whether a conv or a matmul has a quantised input, and constant integer weights with at most one scale to a filter. */
static bool suits_int8_gemm(const tern_node *node) {
    const tern_value *weights = node->inputs[TERN_WEIGHTS];
    const tern_array *array = weights->constant;
    if (node->inputs[TERN_IN]->encoding.scale == 0 || !array || !array->scales || tern_type_is_real(array->type)) {
        return false;
    }
    bool is_matmul = node->op == TERN_OP_MATMUL;
    if (is_matmul && tern_rank(weights) != 2) {
        return false;
    }
    int filter_axis = is_matmul ? 1 : 0;
    if (array->scale_axis >= 0 && array->scale_axis != filter_axis) {
        return false;
    }
    int64_t terms_per_sum = tern_elements(weights) / tern_dim(weights, filter_axis);
    return terms_per_sum <= TERN_MOST_INT8_TERMS;
}

void tern_mark_int8_gemms(tern_graph *graph) {
    /* By value id, so that layers which share their weights still do afterwards. */
    tern_value **converted = TERN_NEW(graph->job, tern_value *, graph->value_count);
    for (int i = 0; i < graph->node_count; i++) {
        tern_node *node = graph->nodes[i];
        tern_note_encoding(node);
        if (node->op != TERN_OP_CONV && node->op != TERN_OP_MATMUL) {
            continue;
        }
        if (!suits_int8_gemm(node)) {
            continue;
        }
        tern_value *weights = node->inputs[TERN_WEIGHTS];
        if (!converted[weights->id]) {
            converted[weights->id] = as_symmetric_int8(graph, weights);
        }
        if (!converted[weights->id]) {
            continue;
        }
        node->inputs[TERN_WEIGHTS] = converted[weights->id];
        node->params.dense.is_quantized_gemm = true;
    }
    tern_drop_dead_nodes(graph);
}

bool tern_has_int8_gemms(const tern_graph *graph) {
    for (int i = 0; i < graph->node_count; i++) {
        if (tern_op_is_dense(graph->nodes[i]->op) && graph->nodes[i]->params.dense.is_quantized_gemm) {
            return true;
        }
    }
    return false;
}

void tern_unmark_int8_gemms(tern_graph *graph) {
    for (int i = 0; i < graph->node_count; i++) {
        if (tern_op_is_dense(graph->nodes[i]->op)) {
            graph->nodes[i]->params.dense.is_quantized_gemm = false;
        }
    }
}
