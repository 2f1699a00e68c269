/* What ONNX Runtime's quantiser writes in its operator form. Each decodes its operands, computes on reals, and encodes
 * the result, as the other form spells out. */
#include "onnx/ops/quantized.h"

#include <string.h>

/* The operand at `at`, which its scale and zero point follow. */
static tern_value *decode_at(const onnx_call *c, int at) {
    return tern_onnx_dequantize_operand(c, tern_onnx_required(c, at),
                                        (onnx_encoding){tern_onnx_required(c, at + 1), c->in[at + 2], 1});
}

static tern_value *encode_at(const onnx_call *c, tern_value *x, int at, tern_type absent) {
    tern_value *zeros = c->in[at + 1];
    return tern_onnx_encode(c, x, (onnx_encoding){tern_onnx_required(c, at), zeros, 1}, zeros ? zeros->type : absent);
}

/* QLinearAdd is Add on so many operands, and likewise. */
static tern_value *is_quantized_gemm(onnx_call *c) {
    enum { OPERAND_SLOTS = 3 };
    tern_graph *g = c->graph;
    tern_value *reals[2] = {decode_at(c, 0)};
    if (c->variant == 2) {
        reals[1] = decode_at(c, OPERAND_SLOTS);
    }
    bool is_channels_last = tern_onnx_int(c, "channels_last", 0);
    for (int axis = tern_rank(reals[0]) - 1; axis > 1 && is_channels_last; axis--) {
        reals[0] = tern_swap_axes(g, reals[0], axis - 1, axis);
    }
    tern_value *y = tern_onnx_run_as(c, c->node->op_type + strlen("QLinear"), reals, c->variant);
    for (int axis = 2; axis < tern_rank(y) && is_channels_last; axis++) {
        y = tern_swap_axes(g, y, axis - 1, axis);
    }
    return encode_at(c, y, OPERAND_SLOTS * c->variant, c->in[0]->type);
}

static tern_value *concat_levels(onnx_call *c) {
    enum { FIRST = 2, OPERAND_SLOTS = 3 };
    int count = (c->node->input_count - FIRST) / OPERAND_SLOTS;
    tern_value **reals = TERN_NEW(c->job, tern_value *, count);
    for (int i = 0; i < count; i++) {
        reals[i] = decode_at(c, FIRST + OPERAND_SLOTS * i);
    }
    return encode_at(c, tern_onnx_run_as(c, "Concat", reals, count), 0, c->in[FIRST]->type);
}

static tern_value *where_levels(onnx_call *c) {
    enum { YES = 1, NO = 4, RESULT = 7 };
    return encode_at(c, tern_where(c->graph, c->in[0], decode_at(c, YES), decode_at(c, NO)), RESULT, c->in[YES]->type);
}

static tern_value *gemm_dot4(onnx_call *c) {
    enum { X, X_SCALE, X_ZERO, W, W_SCALE, W_ZERO, BIAS, Y_SCALE };
    tern_graph *g = c->graph;
    tern_value **in = c->in;
    onnx_encoding weights = {tern_onnx_required(c, W_SCALE), in[W_ZERO], tern_onnx_int(c, "transB", 0) ? 0 : 1};
    tern_value *reals[] = {decode_at(c, X), tern_onnx_dequantize_operand(c, tern_onnx_required(c, W), weights), NULL};
    if (in[BIAS]) {
        tern_value *scales =
            tern_mul(g, in[X_SCALE], tern_with(g, TERN_FN_MUL, in[W_SCALE], tern_onnx_real(c, "alpha", 1)));
        reals[2] = tern_mul(g, tern_cast(g, in[BIAS], TERN_FLOAT32), scales);
    }
    tern_value *y = tern_onnx_run_as(c, "Gemm", reals, TERN_COUNT(reals));
    return in[Y_SCALE] ? encode_at(c, y, Y_SCALE, in[X]->type) : y;
}

static tern_value *scaled_product(const onnx_call *c, tern_value *const *integer_inputs, tern_value *x_scale,
                                  tern_value *weight_scale, tern_value *bias) {
    tern_graph *g = c->graph;
    tern_value *sums = tern_onnx_run_as(c, "MatMulInteger", integer_inputs, 4);
    tern_value *y = tern_mul(g, tern_cast(g, sums, TERN_FLOAT32), tern_mul(g, x_scale, weight_scale));
    return bias ? tern_add(g, y, bias) : y;
}

static tern_value *product_to_float(onnx_call *c) {
    enum { X, W, X_SCALE, W_SCALE, X_ZERO, W_ZERO, BIAS };
    tern_value **in = c->in;
    return scaled_product(c, (tern_value *[]){in[X], in[W], in[X_ZERO], in[W_ZERO]}, in[X_SCALE], in[W_SCALE],
                          in[BIAS]);
}

static tern_value *quantize_and_multiply(onnx_call *c) {
    enum { X, W, W_SCALE, W_ZERO, BIAS };
    tern_value **in = c->in;
    tern_value *levels = tern_onnx_quantize_to_fit(c);
    return scaled_product(c, (tern_value *[]){levels, in[W], c->out[2], in[W_ZERO]}, c->out[1], in[W_SCALE], in[BIAS]);
}

const onnx_operator tern_onnx_operator_form[] = {
    {"DequantizeLinear", 2, tern_onnx_dequantize, 0, NULL},
    {"DynamicQuantizeMatMul", 3, quantize_and_multiply, 0, NULL},
    {"MatMulIntegerToFloat", 4, product_to_float, 0, NULL},
    {"QGemm", 2, gemm_dot4, 0, NULL},
    {"QLinearAdd", 2, is_quantized_gemm, 2, NULL},
    {"QLinearAveragePool", 2, is_quantized_gemm, 1, NULL},
    {"QLinearConcat", 5, concat_levels, 0, NULL},
    {"QLinearGlobalAveragePool", 2, is_quantized_gemm, 1, NULL},
    {"QLinearLeakyRelu", 2, is_quantized_gemm, 1, NULL},
    {"QLinearMul", 2, is_quantized_gemm, 2, NULL},
    {"QLinearSigmoid", 2, is_quantized_gemm, 1, NULL},
    {"QLinearSoftmax", 2, is_quantized_gemm, 1, NULL},
    {"QLinearWhere", 3, where_levels, 0, NULL},
    {"QuantizeLinear", 2, tern_onnx_quantize, 0, NULL},
    {0},
};
