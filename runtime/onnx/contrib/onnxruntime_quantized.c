/* The operators that ONNX Runtime's quantiser writes in its QOperator format. Each is decomposed into
 * Quantize/Dequantize (QDQ) form: it dequantises its operands, computes on reals, and quantises the result. */
#include "onnx/ops/quantized.h"

#include <string.h>

/* A quantised operand takes three inputs: its data, its scale and its zero point. */
enum { OPERAND_SLOTS = 3 };

/* Dequantises input `at`, whose scale and zero point are the next two inputs. */
static tern_value *dequantize_at(const onnx_call *c, int at) {
    return tern_onnx_dequantize_operand(c, tern_onnx_required(c, at),
                                        (onnx_encoding){tern_onnx_required(c, at + 1), c->in[at + 2], 1});
}

/* Quantises `x` by the scale in input `at` and the zero point after it, which gives the type if it is present. */
static tern_value *quantize_at(const onnx_call *c, tern_value *x, int at, tern_type default_type) {
    tern_value *zeros = c->in[at + 1];
    return tern_onnx_encode(c, x, (onnx_encoding){tern_onnx_required(c, at), zeros, 1},
                            zeros ? zeros->type : default_type);
}

/* Runs QLinearAdd as Add, QLinearSigmoid as Sigmoid, and so on. The variant is the number of operands. */
static tern_value *qlinear_operator(onnx_call *c) {
    tern_graph *g = c->graph;
    tern_value *reals[2] = {dequantize_at(c, 0)};
    if (c->variant == 2) {
        reals[1] = dequantize_at(c, OPERAND_SLOTS);
    }
    bool is_channels_last = tern_onnx_int(c, "channels_last", 0);
    for (int axis = tern_rank(reals[0]) - 1; axis > 1 && is_channels_last; axis--) {
        reals[0] = tern_swap_axes(g, reals[0], axis - 1, axis);
    }
    tern_value *y = tern_onnx_run_as(c, c->node->op_type + strlen("QLinear"), reals, c->variant);
    for (int axis = 2; axis < tern_rank(y) && is_channels_last; axis++) {
        y = tern_swap_axes(g, y, axis - 1, axis);
    }
    return quantize_at(c, y, OPERAND_SLOTS * c->variant, c->in[0]->type);
}

static tern_value *qlinear_concat(onnx_call *c) {
    enum { FIRST = 2 }; /* The result's scale and zero point come before the operands. */
    int count = (c->node->input_count - FIRST) / OPERAND_SLOTS;
    tern_value **reals = TERN_NEW(c->job, tern_value *, count);
    for (int i = 0; i < count; i++) {
        reals[i] = dequantize_at(c, FIRST + OPERAND_SLOTS * i);
    }
    return quantize_at(c, tern_onnx_run_as(c, "Concat", reals, count), 0, c->in[FIRST]->type);
}

static tern_value *qlinear_where(onnx_call *c) {
    enum { YES = 1, NO = 4, RESULT = 7 };
    tern_value *yes = dequantize_at(c, YES);
    tern_value *no = dequantize_at(c, NO);
    return quantize_at(c, tern_where(c->graph, c->in[0], yes, no), RESULT, c->in[YES]->type);
}

/* The result stays real if there is no scale for it. */
static tern_value *qgemm(onnx_call *c) {
    enum { X, X_SCALE, X_ZERO, W, W_SCALE, W_ZERO, BIAS, Y_SCALE };
    tern_graph *g = c->graph;
    tern_value **in = c->in;
    onnx_encoding weights = {tern_onnx_required(c, W_SCALE), in[W_ZERO], tern_onnx_int(c, "transB", 0) ? 0 : 1};
    tern_value *reals[] = {dequantize_at(c, X), tern_onnx_dequantize_operand(c, tern_onnx_required(c, W), weights),
                           NULL};
    if (in[BIAS]) {
        tern_value *scales =
            tern_mul(g, in[X_SCALE], tern_with(g, TERN_FN_MUL, in[W_SCALE], tern_onnx_real(c, "alpha", 1)));
        reals[2] = tern_mul(g, tern_cast(g, in[BIAS], TERN_FLOAT32), scales);
    }
    tern_value *y = tern_onnx_run_as(c, "Gemm", reals, TERN_COUNT(reals));
    return in[Y_SCALE] ? quantize_at(c, y, Y_SCALE, in[X]->type) : y;
}

/* Runs MatMulInteger on its four inputs, and dequantises the sums. `bias` may be NULL. */
static tern_value *scaled_integer_matmul(const onnx_call *c, tern_value *const *integer_inputs, tern_value *x_scale,
                                         tern_value *weight_scale, tern_value *bias) {
    tern_graph *g = c->graph;
    tern_value *sums = tern_onnx_run_as(c, "MatMulInteger", integer_inputs, 4);
    tern_value *y = tern_mul(g, tern_cast(g, sums, TERN_FLOAT32), tern_mul(g, x_scale, weight_scale));
    return bias ? tern_add(g, y, bias) : y;
}

static tern_value *matmul_integer_to_float(onnx_call *c) {
    enum { X, W, X_SCALE, W_SCALE, X_ZERO, W_ZERO, BIAS };
    tern_value **in = c->in;
    return scaled_integer_matmul(c, (tern_value *[]){in[X], in[W], in[X_ZERO], in[W_ZERO]}, in[X_SCALE], in[W_SCALE],
                                 in[BIAS]);
}

static tern_value *dynamic_quantize_matmul(onnx_call *c) {
    enum { X, W, W_SCALE, W_ZERO, BIAS };
    tern_value **in = c->in;
    tern_value *quantized = tern_onnx_quantize_to_fit(c);
    tern_value *x_scale = c->out[1];
    tern_value *x_zero = c->out[2];
    return scaled_integer_matmul(c, (tern_value *[]){quantized, in[W], x_zero, in[W_ZERO]}, x_scale, in[W_SCALE],
                                 in[BIAS]);
}

const onnx_operator tern_onnx_operator_form[] = {
    {"DequantizeLinear", 2, tern_onnx_dequantize, 0, NULL},
    {"DynamicQuantizeLSTM", 3, tern_onnx_quantized_lstm, 0, "It rounds as ONNX Runtime does, but computes in floats"},
    {"DynamicQuantizeMatMul", 3, dynamic_quantize_matmul, 0, NULL},
    {"MatMulIntegerToFloat", 4, matmul_integer_to_float, 0, NULL},
    {"QGemm", 2, qgemm, 0, NULL},
    {"QLinearAdd", 2, qlinear_operator, 2, NULL},
    {"QLinearAveragePool", 2, qlinear_operator, 1, NULL},
    {"QLinearConcat", 5, qlinear_concat, 0, NULL},
    {"QLinearGlobalAveragePool", 2, qlinear_operator, 1, NULL},
    {"QLinearLeakyRelu", 2, qlinear_operator, 1, NULL},
    {"QLinearMul", 2, qlinear_operator, 2, NULL},
    {"QLinearSigmoid", 2, qlinear_operator, 1, NULL},
    {"QLinearSoftmax", 2, qlinear_operator, 1, NULL},
    {"QLinearWhere", 3, qlinear_where, 0, NULL},
    {"QuantizeLinear", 2, tern_onnx_quantize, 0, NULL},
    {0},
};
