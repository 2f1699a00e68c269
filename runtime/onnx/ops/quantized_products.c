/* Quantised convolutions and matrix multiplications. As in quantized.c, they compute on reals.
 *
 * ConvInteger and MatMulInteger give int32 sums, which FP32 holds exactly only up to 2^24. So they are split along the
 * depth (split-K), and the partial sums are added as integers. */
#include "onnx/ops/quantized.h"

#include "graph/quantization.h"

#include <math.h>
#include <stdlib.h>

/* A list of scales or zero points runs along a convolution's input channels, or along the rows of a matrix. */
static tern_value *dequantize_input(const onnx_call *c, tern_value *x, tern_value *scales, tern_value *zeros) {
    return tern_onnx_dequantize_operand(c, x, (onnx_encoding){scales, zeros, c->variant == ONNX_CONV_PRODUCT ? 1 : -2});
}

/* A list of scales or zero points runs along a convolution's filters, or along the columns of a matrix. */
static tern_value *dequantize_weights(const onnx_call *c, tern_value *weights, tern_value *scales, tern_value *zeros) {
    return tern_onnx_dequantize_operand(c, weights,
                                        (onnx_encoding){scales, zeros, c->variant == ONNX_CONV_PRODUCT ? 0 : -1});
}

static const double LARGEST_EXACT_SUM = 1 << 24;

/* For each filter of some constant weights, the sum of its weights and that of their magnitudes. */
typedef struct filter_totals {
    float *sums;
    double largest_magnitude;
} filter_totals;

/* The filters are along the first axis. */
static filter_totals total_filters(tern_graph *g, const tern_array *weights) {
    const int64_t filters = weights->view.shape.dims[0];
    const int64_t depth = tern_shape_product(&weights->view.shape, 1, weights->view.shape.rank);
    filter_totals totals = {.sums = TERN_NEW(g->job, float, filters)};
    float *line = TERN_NEW(g->job, float, depth);
    tern_spend(g, (double)filters * (double)depth);
    for (int64_t filter = 0; filter < filters; filter++) {
        tern_array own = tern_array_slice(weights, 0, filter, 1, 1);
        tern_array dense = tern_array_dense(TERN_FLOAT32, line, &own.view.shape);
        tern_array_copy(&dense, &own);
        int64_t sum = 0;
        int64_t magnitude = 0;
        for (int64_t i = 0; i < depth; i++) {
            const int level = fabsf(line[i]) <= TERN_MAX_QUANTIZED ? (int)line[i] : (int)LARGEST_EXACT_SUM;
            sum += level;
            magnitude += abs(level);
        }
        totals.sums[filter] = (float)sum;
        totals.largest_magnitude = fmax(totals.largest_magnitude, (double)magnitude);
    }
    return totals;
}

static filter_totals total_columns(tern_graph *g, const tern_value *matrix) {
    const tern_array by_column = tern_array_permute(matrix->constant, (tern_order){{1, 0}});
    return total_filters(g, &by_column);
}

static tern_value *sums_as_integers(tern_graph *g, filter_totals totals, int64_t filters) {
    tern_array sums = tern_array_dense(TERN_FLOAT32, totals.sums, &TERN_SHAPE(filters));
    return tern_cast(g, tern_graph_constant(g, TERN_FLOAT32, sums), TERN_INT32);
}

static tern_params conv_params(const onnx_call *c, const tern_value *filters) {
    tern_params params = {
        .dense = {.window = tern_onnx_window(c, filters, false), .groups = tern_onnx_int(c, "group", 1)}};
    const tern_window *window = &params.dense.window;
    for (int axis = 0; axis < 2; axis++) {
        if (window->kernel[axis] != tern_dim(filters, 2 + axis) || window->pad_begin[axis] < 0 ||
            window->pad_end[axis] < 0) {
            tern_refuse(c->job, "kernel_shape must agree with the weights (%s), and pads not be negative",
                        TERN_SHAPE_OF(filters));
        }
    }
    params.dense.exact = true; /* Winograd's sums are not. */
    return params;
}

static tern_value *convolve_to_integers(const onnx_call *c, tern_value *x, tern_value *filters, tern_params params) {
    tern_value *sums = tern_onnx_convolve(c, x, filters, params, false);
    return tern_cast(c->graph, tern_unary(c->graph, TERN_FN_ROUND, sums), TERN_INT32);
}

/* Convolves one row of the kernel at a time, and adds the rows as integers. */
static tern_value *exact_conv(const onnx_call *c, tern_value *x, tern_value *weights) {
    tern_graph *g = c->graph;
    weights = tern_onnx_as_image(c, weights);
    tern_params params = conv_params(c, weights);
    tern_window *window = &params.dense.window;
    tern_pad_params pad = {.before = {[2] = window->pad_begin[0]}, .after = {[2] = window->pad_end[0]}};
    x = tern_onnx_pad_with(c, tern_onnx_as_image(c, x), pad, 0);
    int64_t height = tern_max(tern_dim(x, 2) - tern_window_extent(window, 0) + 1, 0);
    window->kernel[0] = 1;
    window->pad_begin[0] = 0;
    window->pad_end[0] = 0;
    tern_value *total = NULL;
    for (int64_t row = 0; row < tern_dim(weights, 2); row++) {
        tern_value *input_rows = tern_slice(g, x, 2, row * window->dilation[0], height, 1);
        tern_value *kernel_row = tern_slice(g, weights, 2, row, 1, 1);
        tern_value *sums = convolve_to_integers(c, input_rows, kernel_row, params);
        total = total ? tern_add(g, total, sums) : sums;
    }
    return tern_onnx_from_image(c, total);
}

/* Returns the greatest depth over which FP32 sums these weights exactly, whatever 8-bit inputs they multiply. Constant
 * weights usually allow more than the worst case does. */
static int64_t exact_depth(tern_graph *g, tern_value *weights) {
    int64_t depth = tern_dim(weights, (int)tern_max(tern_rank(weights) - 2, 0));
    int64_t worst_case_depth = (int64_t)(LARGEST_EXACT_SUM / TERN_MAX_QUANTIZED / TERN_MAX_QUANTIZED);
    for (; depth > worst_case_depth && weights->constant && tern_rank(weights) == 2; depth /= 2) {
        if (total_columns(g, tern_slice(g, weights, 0, 0, depth, 1)).largest_magnitude * TERN_MAX_QUANTIZED <=
            LARGEST_EXACT_SUM) {
            return depth;
        }
    }
    return worst_case_depth;
}

/* Split-K: each range of the depth is short enough to be exact in FP32, and the partial sums are added as integers. */
static tern_value *exact_matmul(tern_graph *g, tern_value *x, tern_value *weights) {
    enum { DEPTH_ALIGNMENT = 16 };
    if (tern_rank(x) == 0 || tern_rank(weights) == 0) {
        return tern_matmul(g, x, weights);
    }
    int x_axis = tern_rank(x) - 1;
    int weights_axis = (int)tern_max(tern_rank(weights) - 2, 0);
    int64_t depth = tern_dim(weights, weights_axis);
    tern_value *total = NULL;
    int64_t done = 0;
    while (!total || done < depth) {
        tern_value *rest = tern_slice(g, weights, weights_axis, done, depth - done, 1);
        int64_t length = tern_min(exact_depth(g, rest), depth - done);
        /* Operands whose depths differ go to tern_matmul whole, so that it refuses their true shapes. */
        bool is_whole = length == depth || tern_dim(x, x_axis) != depth;
        tern_value *sums;
        if (is_whole) {
            sums = tern_matmul(g, x, weights);
        } else {
            if (length < depth - done) {
                length -= length % DEPTH_ALIGNMENT;
            }
            tern_value *x_range = tern_slice(g, x, x_axis, done, length, 1);
            tern_value *weights_range = tern_slice(g, rest, weights_axis, 0, length, 1);
            sums = tern_matmul(g, x_range, weights_range);
        }
        sums = tern_cast(g, sums, TERN_INT32);
        total = total ? tern_add(g, total, sums) : sums;
        done += length;
    }
    return total;
}

/* An int8 GEMM needs a constant zero point. So this multiplies with the middle of the type's range as the zero point,
 * and then corrects for the true one:
 *
 *     (x - zero) W = (x - middle) W - (zero - middle) * column sums of W */
static tern_value *middle_of_range(const onnx_call *c) {
    return tern_scalar(c->graph, c->in[0]->type, c->in[0]->type == TERN_UINT8 ? -INT8_MIN : 0);
}

static tern_value *zero_from_middle(const onnx_call *c) {
    tern_graph *g = c->graph;
    tern_value *zero = tern_reshape(g, tern_cast(g, c->in[2], TERN_INT32), (tern_shape){0});
    return tern_sub(g, zero, tern_cast(g, middle_of_range(c), TERN_INT32));
}

static tern_value *matmul_with_dynamic_zero(const onnx_call *c, tern_value *weights) {
    tern_graph *g = c->graph;
    tern_value *sums = exact_matmul(g, dequantize_input(c, c->in[0], tern_real(g, 1), middle_of_range(c)), weights);
    filter_totals totals = total_columns(g, weights);
    tern_value *column_sums =
        totals.largest_magnitude <= LARGEST_EXACT_SUM
            ? sums_as_integers(g, totals, tern_dim(weights, 1))
            : tern_pick(g, tern_reduce(g, tern_cast(g, weights, TERN_INT32), TERN_REDUCE_SUM, 0), 0, 0);
    return tern_sub(g, sums, tern_mul(g, zero_from_middle(c), column_sums));
}

/* Puts `filler` before and after `x` along an axis. It is a concat, since that keeps their encoding, and `x` can be
 * written straight into it. */
static tern_value *bordered(tern_graph *g, tern_value *x, tern_value *filler, int axis, int before, int after) {
    tern_value *parts[3];
    int count = 0;
    tern_shape border = x->shape;
    if (before > 0) {
        border.dims[axis] = before;
        parts[count++] = tern_broadcast(g, filler, border);
    }
    parts[count++] = x;
    if (after > 0) {
        border.dims[axis] = after;
        parts[count++] = tern_broadcast(g, filler, border);
    }
    return count > 1 ? tern_concat(g, parts, count, axis) : x;
}

/* The same for a convolution, whose padding must then hold the true zero point. Returns NULL if its sums could pass
 * what FP32 holds exactly. */
static tern_value *conv_with_dynamic_zero(const onnx_call *c, tern_value *weights) {
    tern_graph *g = c->graph;
    tern_value *filters = tern_onnx_as_image(c, weights);
    tern_params params = conv_params(c, filters);
    const filter_totals totals = total_filters(g, filters->constant);
    if (totals.largest_magnitude * -INT8_MIN > LARGEST_EXACT_SUM) {
        return NULL;
    }
    tern_value *x = tern_onnx_as_image(c, dequantize_input(c, c->in[0], tern_real(g, 1), middle_of_range(c)));
    tern_value *shift = zero_from_middle(c);
    tern_value *filler = tern_quantize(g, tern_cast(g, shift, TERN_FLOAT32), x->encoding);
    tern_window *window = &params.dense.window;
    for (int axis = 1; axis >= 0; axis--) {
        x = bordered(g, x, filler, 2 + axis, window->pad_begin[axis], window->pad_end[axis]);
        window->pad_begin[axis] = 0;
        window->pad_end[axis] = 0;
    }
    tern_value *sums = convolve_to_integers(c, x, filters, params);
    tern_value *filter_sums = tern_along(g, sums_as_integers(g, totals, tern_dim(filters, 0)), 1, tern_rank(sums));
    return tern_onnx_from_image(c, tern_sub(g, sums, tern_mul(g, shift, filter_sums)));
}

/* ConvInteger and MatMulInteger. Their inputs are x, the weights, and the zero point of each. */
tern_value *tern_onnx_integer_product(onnx_call *c) {
    tern_graph *g = c->graph;
    tern_value *one = tern_real(g, 1);
    tern_value *weights = dequantize_weights(c, c->in[1], one, c->in[3]);
    bool is_dynamic = c->in[2] && !c->in[2]->constant && tern_elements(c->in[2]) == 1;
    if (c->variant == ONNX_MATRIX_PRODUCT && is_dynamic && weights->constant && tern_rank(weights) == 2) {
        return matmul_with_dynamic_zero(c, weights);
    }
    const bool has_bytes = c->in[0]->type == TERN_UINT8 || c->in[0]->type == TERN_INT8;
    if (c->variant == ONNX_CONV_PRODUCT && is_dynamic && has_bytes && weights->constant && !c->in[0]->constant) {
        tern_value *sums = conv_with_dynamic_zero(c, weights);
        if (sums) {
            return sums;
        }
    }
    tern_value *x = dequantize_input(c, c->in[0], one, c->in[2]);
    return c->variant == ONNX_CONV_PRODUCT ? exact_conv(c, x, weights) : exact_matmul(g, x, weights);
}

/* QLinearConv and QLinearMatMul. The bias is int32, and its scale is the input's times the weights'. */
tern_value *tern_onnx_qlinear_product(onnx_call *c) {
    enum { X, X_SCALE, X_ZERO, W, W_SCALE, W_ZERO, Y_SCALE, Y_ZERO, BIAS };
    tern_value **in = c->in;
    onnx_call real = *c;
    real.in = (tern_value *[ONNX_SLOTS]){dequantize_input(c, in[X], in[X_SCALE], in[X_ZERO]),
                                         dequantize_weights(c, in[W], in[W_SCALE], in[W_ZERO])};
    if (in[BIAS]) {
        real.in[2] = dequantize_weights(c, in[BIAS], tern_mul(c->graph, in[X_SCALE], in[W_SCALE]), NULL);
    }
    tern_value *y =
        c->variant == ONNX_CONV_PRODUCT ? tern_onnx_conv(&real) : tern_matmul(c->graph, real.in[0], real.in[1]);
    onnx_encoding output = {in[Y_SCALE], in[Y_ZERO], c->variant == ONNX_CONV_PRODUCT ? 1 : -2};
    return tern_onnx_encode(c, y, output, in[Y_ZERO]->type);
}
