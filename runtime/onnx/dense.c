/* Convolutions and matrix products. */
#include "onnx/operator.h"

tern_value *tern_onnx_add_bias(const onnx_call *c, tern_value *value, tern_value *bias) {
    if (!bias || tern_elements(bias) == 0) return value;
    if (tern_elements(bias) != tern_dim(value, 1))
        tern_refuse(c->job, "the bias (%s) does not fit %lld channels", TERN_SHAPE_OF(bias),
                    (long long)tern_dim(value, 1));
    return tern_add(c->graph, value, tern_along(c->graph, bias, 1, tern_rank(value)));
}

tern_value *tern_onnx_conv(onnx_call *c) {
    tern_value *x = tern_onnx_as_image(c, c->in[0]);
    tern_value *weights = tern_onnx_as_image(c, c->in[1]);
    tern_params params = {
        .dense = {.window = tern_onnx_window(c, weights, false), .groups = tern_onnx_int(c, "group", 1)}};
    return tern_onnx_from_image(
        c, tern_onnx_add_bias(c, TERN_EMIT(c->graph, TERN_OP_CONV, &params, x, weights), c->in[2]));
}

/* XNNPACK overruns an output that is two or more short of the stride, so such an output is cut from a larger one. */
static tern_value *emit_transposed(tern_graph *g, tern_params params, tern_value *x, tern_value *weights) {
    tern_window *window = &params.dense.window;
    tern_value *result = TERN_EMIT(g, TERN_OP_CONV_TRANSPOSE, &params, x, weights);
    for (int axis = 0; axis < 2; axis++) {
        int64_t size = tern_dim(result, 2 + axis);
        int64_t lack = window->stride[axis] - 1 - size;
        if (size == 0 || lack <= 0 || window->stride[axis] > window->kernel[axis]) continue;
        window->pad_end[axis] -= (int)lack;
        return tern_slice(g, emit_transposed(g, params, x, weights), 2 + axis, 0, size, 1);
    }
    return result;
}

static tern_value *conv_transpose(onnx_call *c) {
    tern_graph *g = c->graph;
    tern_value *x = tern_onnx_as_image(c, c->in[0]);
    tern_value *weights = tern_onnx_as_image(c, c->in[1]);
    int groups = tern_onnx_int(c, "group", 1);
    if (groups < 1 || tern_dim(weights, 0) % groups)
        tern_refuse(c->job, "%d groups do not divide the weights (%s)", groups, TERN_SHAPE_OF(weights));
    tern_params params = {.dense = {.window = tern_onnx_window(c, weights, true), .groups = groups}};

    /* ONNX puts the input channels first; the primitive takes the layout of an ordinary convolution. */
    if (groups == 1) {
        weights = tern_swap_axes(g, weights, 0, 1);
    } else {
        weights = tern_split_axis(g, weights, 0, TERN_SHAPE(groups, tern_dim(weights, 0) / groups));
        weights = tern_merge_axes(g, tern_swap_axes(g, weights, 1, 2), 0, 2);
    }
    /* Output padding of a whole stride or more is out of every tap's reach. */
    tern_pad_params beyond = {0};
    for (int axis = 0; axis < 2; axis++) {
        int *pad_end = &params.dense.window.pad_end[axis];
        if (*pad_end <= -params.dense.window.stride[axis]) beyond.after[2 + axis] = -*pad_end;
        *pad_end += beyond.after[2 + axis];
    }
    tern_value *result = tern_onnx_pad_with(c, emit_transposed(g, params, x, weights), beyond, 0);
    return tern_onnx_from_image(c, tern_onnx_add_bias(c, result, c->in[2]));
}

static tern_value *deform_conv(onnx_call *c) {
    if (tern_rank(c->in[0]) != 4 || tern_rank(c->in[1]) != 4)
        tern_refuse(c->job, "the input and weights must have 4 axes");
    tern_params params = {.dense = {.window = tern_onnx_window(c, c->in[1], false),
                                    .groups = tern_onnx_int(c, "group", 1),
                                    .offset_groups = tern_onnx_int(c, "offset_group", 1)}};
    tern_value *result =
        TERN_EMIT(c->graph, TERN_OP_DEFORM_CONV, &params, c->in[0], c->in[1], NULL, NULL, c->in[2], c->in[4]);
    return tern_onnx_add_bias(c, result, c->in[3]);
}

static tern_value *matmul(onnx_call *c) { return tern_matmul(c->graph, c->in[0], c->in[1]); }

static tern_value *times(tern_graph *g, tern_value *value, float factor) {
    return factor == 1 ? value : tern_with(g, TERN_FN_MUL, value, factor);
}

static tern_value *gemm(onnx_call *c) {
    tern_graph *g = c->graph;
    if (tern_rank(c->in[0]) != 2 || tern_rank(c->in[1]) != 2)
        tern_refuse(c->job, "the operands must be matrices, not %s and %s", TERN_SHAPE_OF(c->in[0]),
                    TERN_SHAPE_OF(c->in[1]));
    tern_value *a = tern_swap_axes(g, c->in[0], 0, tern_onnx_int(c, "transA", 0) != 0);
    tern_value *b = tern_swap_axes(g, c->in[1], 0, tern_onnx_int(c, "transB", 0) != 0);
    tern_value *product = times(g, tern_matmul(g, a, b), tern_onnx_real(c, "alpha", 1));
    float beta = tern_onnx_real(c, "beta", 1);
    return c->in[2] && beta != 0 ? tern_add(g, product, times(g, c->in[2], beta)) : product;
}

static const char conv_limits[] = "Constant weights, and one or two spatial axes";

const onnx_operator tern_onnx_dense[] = {
    {"Conv", 2, tern_onnx_conv, 0, conv_limits},
    {"ConvTranspose", 2, conv_transpose, 0, conv_limits},
    {"DeformConv", 3, deform_conv, 0, "Constant weights, and two spatial axes"},
    {"Einsum", ONNX_ALL_INPUTS, tern_onnx_einsum, 0, "No letter twice in one term. Products are floating-point only"},
    {"Gemm", 2, gemm, 0, "Floating-point only"},
    {"MatMul", 2, matmul, 0, "Floating-point only"},
    {0},
};
