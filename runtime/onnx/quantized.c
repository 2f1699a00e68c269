/* Quantised models compute in float: values are rounded as quantising would, and weights are dequantised as they are
 * packed. */
#include "onnx/operator.h"

/* Scales, and zero points or NULL: one of each, lists along `axis`, or tensors that broadcast. */
typedef struct encoding {
    tern_value *scales, *zeros;
    int axis;
} encoding;

/* Shapes a list of scales or zero points to broadcast against `x`. */
static tern_value *aligned(const onnx_call *c, tern_value *list, const tern_value *x, int axis) {
    list = tern_cast(c->graph, list, TERN_FLOAT32);
    if (tern_elements(list) == 1) return tern_reshape(c->graph, list, (tern_shape){0});
    if (tern_rank(list) > 1) return list;
    axis = tern_onnx_check_axis(c, axis, tern_rank(x));
    if (tern_elements(list) != tern_dim(x, axis))
        tern_refuse(c->job, "scales or zero points %s do not fit axis %d of %s", TERN_SHAPE_OF(list), axis,
                    TERN_SHAPE_OF(x));
    return tern_along(c->graph, list, axis, tern_rank(x));
}

/* NULL if all are zero. */
static tern_value *unless_zero(tern_graph *g, tern_value *zeros) {
    if (!zeros || !zeros->constant) return zeros;
    tern_spend(g, (double)tern_elements(zeros));
    TERN_EACH_INDEX (index, &zeros->shape)
        if (tern_array_real(zeros->constant, index.at) != 0) return zeros;
    return NULL;
}

static tern_value *encode(const onnx_call *c, tern_value *x, encoding e, tern_type type) {
    tern_graph *g = c->graph;
    if (tern_type_is_real(type)) tern_refuse(c->job, "cannot quantise to %s", tern_type_name(type));
    tern_value *zeros = unless_zero(g, e.zeros);
    tern_value *level =
        tern_unary(g, TERN_FN_ROUND, tern_div(g, tern_cast(g, x, TERN_FLOAT32), aligned(c, e.scales, x, e.axis)));
    if (zeros) level = tern_add(g, level, aligned(c, zeros, x, e.axis));
    level = tern_clip(g, level, (double)tern_type_lowest(type), (double)tern_type_highest(type));
    return tern_retype(g, tern_unary(g, TERN_FN_TO_INTEGER, level), type);
}

static bool is_constant_list(const tern_value *list) {
    return !list || (list->constant && (tern_rank(list) <= 1 || tern_elements(list) == 1));
}

static tern_value *decode(const onnx_call *c, tern_value *x, encoding e) {
    tern_graph *g = c->graph;
    tern_value *scales = aligned(c, e.scales, x, e.axis);
    tern_value *zeros = unless_zero(g, e.zeros);
    if (zeros) zeros = aligned(c, zeros, x, e.axis);
    if (x->constant && !x->count && is_constant_list(e.scales) && is_constant_list(e.zeros))
        return tern_scale_constant(g, x, scales, zeros, e.axis < 0 ? e.axis + tern_rank(x) : e.axis);
    x = tern_cast(g, x, TERN_FLOAT32);
    return tern_mul(g, zeros ? tern_sub(g, x, zeros) : x, scales);
}

/* Repeats each block's value over the block. */
static tern_value *unblock(const onnx_call *c, tern_value *blocks, int size) {
    tern_graph *g = c->graph;
    int axis = tern_onnx_axis(c, 1);
    tern_shape shape = c->in[0]->shape;
    shape.dims[axis] = size > 0 ? tern_divide_up(shape.dims[axis], size) : TERN_OPEN;
    if (!tern_shape_equal(&blocks->shape, &shape))
        tern_refuse(c->job, "blocks of %d need scales and zero points of %s, not %s", size,
                    tern_shape_text(&shape).text, TERN_SHAPE_OF(blocks));
    tern_value *block = tern_with(g, TERN_FN_DIV, tern_iota(g, tern_dim(c->in[0], axis), 0, 1), size);
    return tern_take(g, tern_cast(g, blocks, TERN_FLOAT32), block, axis);
}

/* That of QuantizeLinear or DequantizeLinear. */
static encoding read_encoding(const onnx_call *c) {
    encoding e = {c->in[1], c->in[2], tern_onnx_int(c, "axis", 1)};
    if (!tern_is_real(e.scales) || (e.zeros && tern_elements(e.zeros) != tern_elements(e.scales)))
        tern_refuse(c->job, "the scales must be floating-point, with as many zero points");
    int block_size = tern_onnx_int(c, "block_size", 0);
    for (int i = 0; i < 2; i++) {
        tern_value **list = i ? &e.zeros : &e.scales;
        if (*list) *list = block_size ? unblock(c, *list, block_size) : tern_along(c->graph, *list, 0, 1);
    }
    return e;
}

static tern_value *quantize(onnx_call *c) {
    return encode(c, c->in[0], read_encoding(c),
                  c->in[2] ? c->in[2]->type : tern_onnx_type(c, "output_dtype", TERN_UINT8));
}

static tern_value *dequantize(onnx_call *c) {
    return tern_cast(c->graph, decode(c, c->in[0], read_encoding(c)),
                     tern_onnx_type(c, "output_dtype", c->in[1]->type));
}

/* Spreads 0 to 255 over the input's range, which is widened to hold 0. */
static tern_value *quantize_to_fit(onnx_call *c) {
    tern_graph *g = c->graph;
    tern_value *all = tern_merge_axes(g, tern_cast(g, c->in[0], TERN_FLOAT32), 0, tern_rank(c->in[0]));
    tern_value *low = tern_with(g, TERN_FN_MIN, tern_pick(g, tern_reduce(g, all, TERN_REDUCE_MIN, 0), 0, 0), 0);
    tern_value *high = tern_with(g, TERN_FN_MAX, tern_pick(g, tern_reduce(g, all, TERN_REDUCE_MAX, 0), 0, 0), 0);
    tern_value *step = tern_with(g, TERN_FN_DIV, tern_sub(g, high, low), UINT8_MAX);
    c->out[1] = tern_where(g, tern_with(g, TERN_FN_EQUAL, step, 0), tern_real(g, 1), step);
    c->out[2] = encode(c, tern_with(g, TERN_FN_MUL, low, -1), (encoding){.scales = c->out[1]}, TERN_UINT8);
    return encode(c, c->in[0], (encoding){c->out[1], c->out[2], 0}, TERN_UINT8);
}

enum { CONV, MATMUL };

/* Lists run along the filters of a convolution, or along the rows and then the columns of a matrix product. */
static tern_value *left_factor(const onnx_call *c, tern_value *x, tern_value *scales, tern_value *zeros) {
    return decode(c, x, (encoding){scales, zeros, c->variant == CONV ? 1 : -2});
}

static tern_value *right_factor(const onnx_call *c, tern_value *weights, tern_value *scales, tern_value *zeros) {
    return decode(c, weights, (encoding){scales, zeros, c->variant == CONV ? 0 : -1});
}

/* One row of the kernel at a time, since back ends have quicker ways for square kernels that do not sum exactly. */
static tern_value *exact_conv(const onnx_call *c, tern_value *x, tern_value *weights) {
    tern_graph *g = c->graph;
    weights = tern_onnx_as_image(c, weights);
    tern_params params = {
        .dense = {.window = tern_onnx_window(c, weights, false), .groups = tern_onnx_int(c, "group", 1)}};
    tern_window *window = &params.dense.window;
    if (window->kernel[0] != tern_dim(weights, 2) || window->pad_begin[0] < 0 || window->pad_end[0] < 0)
        tern_refuse(c->job, "kernel_shape must agree with the weights (%s), and pads not be negative",
                    TERN_SHAPE_OF(weights));
    tern_pad_params pad = {.before = {[2] = window->pad_begin[0]}, .after = {[2] = window->pad_end[0]}};
    x = tern_onnx_pad_with(c, tern_onnx_as_image(c, x), pad, 0);
    int64_t height = tern_max(tern_dim(x, 2) - tern_window_extent(window, 0) + 1, 0);
    window->kernel[0] = 1;
    window->pad_begin[0] = window->pad_end[0] = 0;
    tern_value *total = NULL;
    for (int64_t row = 0; row < tern_dim(weights, 2); row++) {
        tern_value *sums =
            TERN_EMIT(g, TERN_OP_CONV, &params, tern_slice(g, x, 2, row * window->dilation[0], height, 1),
                      tern_slice(g, weights, 2, row, 1, 1));
        sums = tern_cast(g, tern_unary(g, TERN_FN_ROUND, sums), TERN_INT32);
        total = total ? tern_add(g, total, sums) : sums;
    }
    return tern_onnx_from_image(c, total);
}

static tern_value *integer_product(onnx_call *c) {
    tern_graph *g = c->graph;
    tern_value *one = tern_real(g, 1);
    tern_value *x = left_factor(c, c->in[0], one, c->in[2]);
    tern_value *weights = right_factor(c, c->in[1], one, c->in[3]);
    return c->variant == CONV ? exact_conv(c, x, weights) : tern_cast(g, tern_matmul(g, x, weights), TERN_INT32);
}

static tern_value *quantized_product(onnx_call *c) {
    enum { X, X_SCALE, X_ZERO, W, W_SCALE, W_ZERO, Y_SCALE, Y_ZERO, BIAS };
    tern_value **in = c->in;
    onnx_call real = *c;
    real.in = (tern_value *[ONNX_SLOTS]){left_factor(c, in[X], in[X_SCALE], in[X_ZERO]),
                                         right_factor(c, in[W], in[W_SCALE], in[W_ZERO])};
    if (in[BIAS]) real.in[2] = right_factor(c, in[BIAS], tern_mul(c->graph, in[X_SCALE], in[W_SCALE]), NULL);
    tern_value *product = c->variant == CONV ? tern_onnx_conv(&real) : tern_matmul(c->graph, real.in[0], real.in[1]);
    return encode(c, product, (encoding){in[Y_SCALE], in[Y_ZERO], c->variant == CONV ? 1 : -2}, in[Y_ZERO]->type);
}

const onnx_operator tern_onnx_quantized[] = {
    {"ConvInteger", 2, integer_product, CONV,
     "Constant weights, and one or two spatial axes. Sums are FP32, so exact up to 2^24"},
    {"DequantizeLinear", 2, dequantize, 0, NULL},
    {"DynamicQuantizeLinear", 1, quantize_to_fit, 0, NULL},
    {"MatMulInteger", 2, integer_product, MATMUL, "Sums are FP32, so exact up to 2^24"},
    {"QLinearConv", 8, quantized_product, CONV, "Constant weights, and one or two spatial axes"},
    {"QLinearMatMul", 8, quantized_product, MATMUL, NULL},
    {"QuantizeLinear", 2, quantize, 0, NULL},
    {0},
};
