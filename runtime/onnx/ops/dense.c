/* The ONNX operators for convolution and matrix multiplication. This file reads their attributes and adds their biases;
 * convolution.c, einsum.c and matrices.c hold the longer decompositions. */
#include "onnx/import/operator.h"

tern_value *tern_onnx_add_bias(const onnx_call *c, tern_value *value, tern_value *bias) {
    if (!bias || tern_elements(bias) == 0) {
        return value;
    }
    if (tern_elements(bias) != tern_dim(value, 1)) {
        tern_refuse(c->job, "the bias (%s) does not fit %lld channels", TERN_SHAPE_OF(bias),
                    (long long)tern_dim(value, 1));
    }
    return tern_add(c->graph, value, tern_along(c->graph, bias, 1, tern_rank(value)));
}

/* ONNX puts a transposed layer's input channels first; the primitive takes the layout of an ordinary convolution. */
static tern_value *filters_first(const onnx_call *c, tern_value *weights, int groups) {
    if (groups == 1) {
        return tern_swap_axes(c->graph, weights, 0, 1);
    }
    if (groups < 1 || tern_dim(weights, 0) % groups) {
        tern_refuse(c->job, "%d groups do not divide the weights (%s)", groups, TERN_SHAPE_OF(weights));
    }
    weights = tern_split_axis(c->graph, weights, 0, TERN_SHAPE(groups, tern_dim(weights, 0) / groups));
    return tern_merge_axes(c->graph, tern_swap_axes(c->graph, weights, 1, 2), 0, 2);
}

static tern_value *any_convolution(const onnx_call *c, bool transposed) {
    int groups = tern_onnx_int(c, "group", 1);
    bool is_volume = tern_rank(c->in[0]) == 5 && tern_rank(c->in[1]) == 5;
    tern_value *weights = is_volume ? c->in[1] : tern_onnx_as_image(c, c->in[1]);
    if (transposed) {
        weights = filters_first(c, weights, groups);
    }
    if (is_volume) {
        return tern_onnx_add_bias(c, tern_onnx_convolve_volume(c, weights, groups, transposed), c->in[2]);
    }
    tern_value *x = tern_onnx_as_image(c, c->in[0]);
    tern_params params = {.dense = {.window = tern_onnx_window(c, weights, transposed), .groups = groups}};
    tern_value *y = tern_onnx_convolve(c, x, weights, params, transposed);
    return tern_onnx_from_image(c, tern_onnx_add_bias(c, y, c->in[2]));
}

tern_value *tern_onnx_conv(onnx_call *c) {
    return any_convolution(c, false);
}

static tern_value *conv_transpose(onnx_call *c) {
    return any_convolution(c, true);
}

static tern_value *deform_conv(onnx_call *c) {
    enum { INPUT, WEIGHTS, OFFSETS, BIAS, MASK };
    if (tern_rank(c->in[INPUT]) != 4 || tern_rank(c->in[WEIGHTS]) != 4) {
        tern_refuse(c->job, "the input and weights must have 4 axes");
    }
    tern_params params = {.dense = {.window = tern_onnx_window(c, c->in[WEIGHTS], false),
                                    .groups = tern_onnx_int(c, "group", 1),
                                    .offset_groups = tern_onnx_int(c, "offset_group", 1)}};
    tern_value *result = TERN_EMIT(c->graph, TERN_OP_DEFORM_CONV, &params, c->in[INPUT], c->in[WEIGHTS], NULL, NULL,
                                   c->in[OFFSETS], c->in[MASK]);
    return tern_onnx_add_bias(c, result, c->in[BIAS]);
}

static tern_value *matmul(onnx_call *c) {
    return tern_matmul(c->graph, c->in[0], c->in[1]);
}

static tern_value *times(tern_graph *g, tern_value *value, float factor) {
    return factor == 1 ? value : tern_with(g, TERN_FN_MUL, value, factor);
}

static tern_value *gemm(onnx_call *c) {
    tern_graph *g = c->graph;
    if (tern_rank(c->in[0]) != 2 || tern_rank(c->in[1]) != 2) {
        tern_refuse(c->job, "the operands must be matrices, not %s and %s", TERN_SHAPE_OF(c->in[0]),
                    TERN_SHAPE_OF(c->in[1]));
    }
    /* Swapping axis 0 with itself leaves a matrix as it is. */
    tern_value *a = tern_swap_axes(g, c->in[0], 0, tern_onnx_int(c, "transA", 0) ? 1 : 0);
    tern_value *b = tern_swap_axes(g, c->in[1], 0, tern_onnx_int(c, "transB", 0) ? 1 : 0);
    tern_value *product = times(g, tern_matmul(g, a, b), tern_onnx_real(c, "alpha", 1));
    float beta = tern_onnx_real(c, "beta", 1);
    return c->in[2] && beta != 0 ? tern_add(g, product, times(g, c->in[2], beta)) : product;
}

static const char conv_limits[] =
    "Up to three spatial axes. Weights that are computed go through a matrix product, which takes more memory";

const onnx_operator tern_onnx_dense[] = {
    {"Conv", 2, tern_onnx_conv, 0, conv_limits},
    {"ConvTranspose", 2, conv_transpose, 0, conv_limits},
    {"DeformConv", 3, deform_conv, 0, "Constant weights, and two spatial axes"},
    {"Det", 1, tern_onnx_determinant, 0, "Matrices of at most 16x16"},
    {"Einsum", ONNX_ALL_INPUTS, tern_onnx_einsum, 0, "No letter twice in one term. Products are floating-point only"},
    {"Gemm", 2, gemm, 0, "Floating-point only"},
    {"MatMul", 2, matmul, 0, "Floating-point only"},
    {0},
};
