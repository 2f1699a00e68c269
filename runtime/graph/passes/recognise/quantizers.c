/* A quantised file rounds after nearly every operator. These passes leave as few roundings as give the same values, and
 * put them where an epilogue can take them. */
#include "graph/passes/rewrite.h"
#include "graph/quantization.h"

#include <math.h>

static tern_value *drop_repeat(tern_graph *g, const tern_node *node, void *context) {
    (void)g, (void)context;
    tern_note_encoding(node);
    bool repeats = tern_is_quantizer(node) && tern_same_encoding(node->inputs[0]->encoding, node->outputs[0]->encoding);
    return repeats ? node->inputs[0] : NULL;
}

static double dequantize_one(tern_encoding e, int level) {
    return (double)((float)level - e.zero) * e.scale;
}

/* Whether rounding a gate, which is from 0 to 1, is fine enough to do without, and would clamp next to nothing. */
static bool covers_gate(const tern_node *gate, tern_encoding rounded) {
    const int slack = 2;
    const float coarsest = 1.01F / 127; /* Symmetric quantisers spend half of their levels on negative gates. */
    if (rounded.scale > coarsest) {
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
    return low >= dequantize_one(rounded, -slack) && high <= dequantize_one(rounded, TERN_MAX_QUANTIZED + slack);
}

/* Whether a value is `x` after a few maps of their first input. */
static bool follows_from(const tern_value *value, const tern_value *x) {
    enum { LONGEST_CHAIN = 3 };
    for (int i = 0; i < LONGEST_CHAIN && value != x && tern_function_of(value->producer) != TERN_FN_MOVE; i++) {
        value = value->producer->inputs[0];
    }
    return value == x;
}

/* SiLU and hard-swish multiply x by a gate, and quantisers round that gate too. Where the product is rounded next, the
 * gate need not be, and the whole is one activation again. */
static tern_value *unround_gate(tern_graph *g, const tern_node *node, void *readers) {
    if (tern_function_of(node) != TERN_FN_MUL) {
        return NULL;
    }
    if (!tern_is_quantizer(((const tern_node **)readers)[node->outputs[0]->id])) {
        return NULL;
    }
    for (int side = 0; side < 2; side++) {
        const tern_value *rounded = node->inputs[side];
        if (!tern_is_quantizer(rounded->producer) || rounded->uses > 1) {
            continue;
        }
        tern_value *gate = rounded->producer->inputs[0];
        if (gate->producer && follows_from(gate, node->inputs[1 - side]) &&
            covers_gate(gate->producer, rounded->encoding)) {
            return tern_mul(g, node->inputs[1 - side], gate);
        }
    }
    return NULL;
}

/* Rounding commutes with moving elements, so it goes as near as it can to where they are computed. */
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

static tern_value *move_ahead(tern_graph *g, const tern_node *node, void *context) {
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
    tern_rewrite(graph, drop_repeat, NULL);
    tern_merge_duplicates(graph);
    tern_rewrite(graph, unround_gate, tern_sole_readers(graph));
    tern_join_slices(graph);
    tern_merge_duplicates(graph);
    tern_rewrite(graph, move_ahead, NULL);
    tern_merge_duplicates(graph);
}

/* ---- Weights ---- */

/* The weights as signed bytes with no zero points, or NULL if they do not fit those. */
static tern_value *as_signed_bytes(tern_graph *g, tern_value *weights) {
    const tern_array *from = weights->constant;
    if (from->type == TERN_INT8 && !from->zeros) {
        return weights;
    }
    int8_t *bytes = TERN_NEW(g->job, int8_t, tern_elements(weights));
    int8_t *next = bytes;
    TERN_EACH_INDEX (index, &weights->shape) {
        int64_t which = from->scale_axis < 0 ? 0 : index.at[from->scale_axis] * from->scale_stride;
        double level = (double)tern_array_integer(from, index.at) - (from->zeros ? from->zeros[which] : 0);
        if (level < INT8_MIN || level > INT8_MAX) {
            return NULL;
        }
        *next++ = (int8_t)level;
    }
    tern_array to = tern_array_dense(TERN_INT8, bytes, &weights->shape);
    to.scales = from->scales;
    to.scale_axis = from->scale_axis;
    to.scale_stride = from->scale_stride;
    return tern_graph_constant(g, weights->type, to);
}

void tern_mark_int8_gemms(tern_graph *graph) {
    tern_value **converted = TERN_NEW(graph->job, tern_value *, graph->value_count);
    for (int i = 0; i < graph->node_count; i++) {
        tern_node *node = graph->nodes[i];
        tern_note_encoding(node);
        if (node->op != TERN_OP_CONV && node->op != TERN_OP_MATMUL) {
            continue;
        }
        tern_value *weights = node->inputs[TERN_WEIGHTS];
        const tern_array *array = weights->constant;
        int filter_axis = node->op == TERN_OP_MATMUL;
        if (node->inputs[TERN_IN]->encoding.scale == 0 || !array || !array->scales || tern_type_is_real(array->type) ||
            (filter_axis && tern_rank(weights) != 2) || (array->scale_axis >= 0 && array->scale_axis != filter_axis) ||
            tern_elements(weights) / tern_dim(weights, filter_axis) > TERN_MOST_INT8_TERMS) {
            continue;
        }
        if (!converted[weights->id]) {
            converted[weights->id] = as_signed_bytes(graph, weights);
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
