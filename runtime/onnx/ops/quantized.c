/* Quantised models become real ones whose values are known to lie on levels; see graph/quantization.h. Weights stay as
 * they are, with their scales pending. */
#include "onnx/ops/quantized.h"

#include "graph/quantization.h"

#include <math.h>
#include <string.h>

/* Shapes a list of scales or zero points to broadcast against `x`. */
static tern_value *aligned(const onnx_call *c, tern_value *list, const tern_value *x, int axis) {
    list = tern_cast(c->graph, list, TERN_FLOAT32);
    if (tern_elements(list) == 1) {
        return tern_reshape(c->graph, list, (tern_shape){0});
    }
    if (tern_rank(list) > 1) {
        return list;
    }
    axis = tern_onnx_check_axis(c, axis, tern_rank(x));
    if (tern_elements(list) != tern_dim(x, axis)) {
        tern_refuse(c->job, "scales or zero points %s do not fit axis %d of %s", TERN_SHAPE_OF(list), axis,
                    TERN_SHAPE_OF(x));
    }
    return tern_along(c->graph, list, axis, tern_rank(x));
}

/* NULL if all are zero. */
static tern_value *unless_zero(tern_graph *g, tern_value *zeros) {
    if (!zeros || !zeros->constant) {
        return zeros;
    }
    tern_spend(g, (double)tern_elements(zeros));
    TERN_EACH_INDEX (index, &zeros->shape) {
        if (tern_array_real(zeros->constant, index.at) != 0) {
            return zeros;
        }
    }
    return NULL;
}

/* The encoding of 8-bit levels with one fixed scale and zero point. Otherwise its scale is 0. */
static tern_encoding fixed_encoding(onnx_encoding e, tern_type type) {
    double scale;
    double zero = 0;
    bool is_fixed = (type == TERN_UINT8 || type == TERN_INT8) && tern_is_scalar(e.scales, &scale) &&
                    (!e.zeros || tern_is_scalar(e.zeros, &zero)) && scale > 0 && isnormal((float)scale);
    return is_fixed ? (tern_encoding){(float)scale, (float)(zero - (double)tern_type_lowest(type))}
                    : (tern_encoding){0};
}

/* Whatever decodes them gets the reals instead, so these are usually dead. */
static tern_value *levels_of(tern_graph *g, tern_value *reals, tern_encoding e, tern_type type) {
    tern_value *steps = tern_unary(g, TERN_FN_ROUND, tern_with(g, TERN_FN_DIV, reals, e.scale));
    tern_value *level = tern_with(g, TERN_FN_ADD, steps, e.zero + (double)tern_type_lowest(type));
    tern_value *levels = tern_unary(g, TERN_FN_TO_INTEGER, level);
    levels->type = type;
    if (tern_same_encoding(reals->encoding, e)) {
        levels->dequantised = reals;
    }
    return levels;
}

tern_value *tern_onnx_encode(const onnx_call *c, tern_value *x, onnx_encoding e, tern_type type) {
    tern_graph *g = c->graph;
    if (tern_type_is_real(type)) {
        tern_refuse(c->job, "cannot quantise to %s", tern_type_name(type));
    }
    tern_encoding fixed = fixed_encoding(e, type);
    if (fixed.scale != 0 && !x->constant) {
        return levels_of(g, tern_quantize(g, tern_cast(g, x, TERN_FLOAT32), fixed), fixed, type);
    }
    tern_value *zeros = unless_zero(g, e.zeros);
    tern_value *level =
        tern_unary(g, TERN_FN_ROUND, tern_div(g, tern_cast(g, x, TERN_FLOAT32), aligned(c, e.scales, x, e.axis)));
    if (zeros) {
        level = tern_add(g, level, aligned(c, zeros, x, e.axis));
    }
    level = tern_clip(g, level, (double)tern_type_lowest(type), (double)tern_type_highest(type));
    return tern_retype(g, tern_unary(g, TERN_FN_TO_INTEGER, level), type);
}

static bool is_constant_list(const tern_value *list) {
    return !list || (list->constant && (tern_rank(list) <= 1 || tern_elements(list) == 1));
}

tern_value *tern_onnx_dequantize_operand(const onnx_call *c, tern_value *x, onnx_encoding e) {
    tern_graph *g = c->graph;
    tern_encoding fixed = fixed_encoding(e, x->type);
    if (x->dequantised && tern_same_encoding(x->dequantised->encoding, fixed)) {
        return x->dequantised;
    }
    tern_value *scales = aligned(c, e.scales, x, e.axis);
    tern_value *zeros = unless_zero(g, e.zeros);
    if (zeros) {
        zeros = aligned(c, zeros, x, e.axis);
    }
    if (x->constant && !x->count && is_constant_list(e.scales) && is_constant_list(e.zeros)) {
        return tern_scale_constant(g, x, scales, zeros, e.axis < 0 ? e.axis + tern_rank(x) : e.axis);
    }
    x = tern_cast(g, x, TERN_FLOAT32);
    x = tern_mul(g, zeros ? tern_sub(g, x, zeros) : x, scales);
    return fixed.scale != 0 ? tern_quantize(g, x, fixed) : x;
}

static void check_blocks(const onnx_call *c, const tern_value *blocks, int size) {
    int axis = tern_onnx_axis(c, 1);
    tern_shape shape = c->in[0]->shape;
    shape.dims[axis] = size > 0 ? tern_divide_up(shape.dims[axis], size) : TERN_OPEN;
    if (!tern_shape_equal(&blocks->shape, &shape)) {
        tern_refuse(c->job, "blocks of %d need scales and zero points of %s, not %s", size,
                    tern_shape_text(&shape).text, TERN_SHAPE_OF(blocks));
    }
}

tern_value *tern_onnx_decode_blocks(const onnx_call *c, const tern_array *levels, const tern_array *scales,
                                    const tern_array *zeros, int axis, int64_t size) {
    const tern_shape *shape = &levels->view.shape;
    tern_spend(c->graph, (double)tern_shape_elements(shape));
    float *reals = TERN_NEW(c->job, float, tern_shape_elements(shape));
    float *next = reals;
    TERN_EACH_INDEX (index, shape) {
        tern_index block = index;
        block.at[axis] /= size;
        double zero = zeros ? tern_array_real(zeros, block.at) : 0;
        *next++ = (float)((tern_array_real(levels, index.at) - zero) * tern_array_real(scales, block.at));
    }
    return tern_graph_constant(c->graph, TERN_FLOAT32, tern_array_dense(TERN_FLOAT32, reals, shape));
}

/* Repeats each block's value over the block. */
static tern_value *unblock(const onnx_call *c, tern_value *blocks, int size) {
    tern_graph *g = c->graph;
    int axis = tern_onnx_axis(c, 1);
    check_blocks(c, blocks, size);
    tern_value *block = tern_with(g, TERN_FN_DIV, tern_iota(g, tern_dim(c->in[0], axis), 0, 1), size);
    return tern_take(g, tern_cast(g, blocks, TERN_FLOAT32), block, axis);
}

/* That of QuantizeLinear or DequantizeLinear. */
static onnx_encoding read_encoding(const onnx_call *c) {
    onnx_encoding e = {c->in[1], c->in[2], tern_onnx_int(c, "axis", 1)};
    if (!tern_is_real(e.scales) || (e.zeros && tern_elements(e.zeros) != tern_elements(e.scales))) {
        tern_refuse(c->job, "the scales must be floating-point, with as many zero points");
    }
    int block_size = tern_onnx_int(c, "block_size", 0);
    for (int i = 0; i < 2; i++) {
        tern_value **list = i ? &e.zeros : &e.scales;
        if (*list) {
            *list = block_size ? unblock(c, *list, block_size) : tern_along(c->graph, *list, 0, 1);
        }
    }
    return e;
}

tern_value *tern_onnx_quantize(onnx_call *c) {
    return tern_onnx_encode(c, c->in[0], read_encoding(c),
                            c->in[2] ? c->in[2]->type : tern_onnx_type(c, "output_dtype", TERN_UINT8));
}

tern_value *tern_onnx_dequantize(onnx_call *c) {
    tern_value **in = c->in;
    int block_size = tern_onnx_int(c, "block_size", 0);
    if (block_size && in[0]->constant && !in[0]->count && in[1]->constant && (!in[2] || in[2]->constant)) {
        for (int i = 1; i <= 2 && in[i]; i++) {
            check_blocks(c, in[i], block_size);
        }
        tern_value *reals = tern_onnx_decode_blocks(c, in[0]->constant, in[1]->constant, in[2] ? in[2]->constant : NULL,
                                                    tern_onnx_axis(c, 1), block_size);
        return tern_retype(c->graph, reals, tern_onnx_type(c, "output_dtype", in[1]->type));
    }
    return tern_cast(c->graph, tern_onnx_dequantize_operand(c, c->in[0], read_encoding(c)),
                     tern_onnx_type(c, "output_dtype", c->in[1]->type));
}

/* Spreads 0 to 255 over the input's range, which is widened to hold 0. */
tern_value *tern_onnx_quantize_to_fit(onnx_call *c) {
    tern_graph *g = c->graph;
    tern_value *all = tern_merge_axes(g, tern_cast(g, c->in[0], TERN_FLOAT32), 0, tern_rank(c->in[0]));
    tern_value *low = tern_with(g, TERN_FN_MIN, tern_pick(g, tern_reduce(g, all, TERN_REDUCE_MIN, 0), 0, 0), 0);
    tern_value *high = tern_with(g, TERN_FN_MAX, tern_pick(g, tern_reduce(g, all, TERN_REDUCE_MAX, 0), 0, 0), 0);
    tern_value *step = tern_with(g, TERN_FN_DIV, tern_sub(g, high, low), UINT8_MAX);
    c->out[1] = tern_where(g, tern_with(g, TERN_FN_EQUAL, step, 0), tern_real(g, 1), step);
    c->out[2] =
        tern_onnx_encode(c, tern_with(g, TERN_FN_MUL, low, -1), (onnx_encoding){.scales = c->out[1]}, TERN_UINT8);
    return tern_onnx_encode(c, c->in[0], (onnx_encoding){c->out[1], c->out[2], 0}, TERN_UINT8);
}

enum { CONV, MATMUL };

/* Lists run along the filters of a convolution, or along the rows and then the columns of a matrix product. */
static tern_value *left_factor(const onnx_call *c, tern_value *x, tern_value *scales, tern_value *zeros) {
    return tern_onnx_dequantize_operand(c, x, (onnx_encoding){scales, zeros, c->variant == CONV ? 1 : -2});
}

static tern_value *right_factor(const onnx_call *c, tern_value *weights, tern_value *scales, tern_value *zeros) {
    return tern_onnx_dequantize_operand(c, weights, (onnx_encoding){scales, zeros, c->variant == CONV ? 0 : -1});
}

/* One row of the kernel at a time, since back ends have quicker ways for square kernels that do not sum exactly. */
static tern_value *exact_conv(const onnx_call *c, tern_value *x, tern_value *weights) {
    tern_graph *g = c->graph;
    weights = tern_onnx_as_image(c, weights);
    tern_params params = {
        .dense = {.window = tern_onnx_window(c, weights, false), .groups = tern_onnx_int(c, "group", 1)}};
    tern_window *window = &params.dense.window;
    if (window->kernel[0] != tern_dim(weights, 2) || window->pad_begin[0] < 0 || window->pad_end[0] < 0) {
        tern_refuse(c->job, "kernel_shape must agree with the weights (%s), and pads not be negative",
                    TERN_SHAPE_OF(weights));
    }
    tern_pad_params pad = {.before = {[2] = window->pad_begin[0]}, .after = {[2] = window->pad_end[0]}};
    x = tern_onnx_pad_with(c, tern_onnx_as_image(c, x), pad, 0);
    int64_t height = tern_max(tern_dim(x, 2) - tern_window_extent(window, 0) + 1, 0);
    window->kernel[0] = 1;
    window->pad_begin[0] = window->pad_end[0] = 0;
    tern_value *total = NULL;
    for (int64_t row = 0; row < tern_dim(weights, 2); row++) {
        tern_value *sums = tern_onnx_convolve(c, tern_slice(g, x, 2, row * window->dilation[0], height, 1),
                                              tern_slice(g, weights, 2, row, 1, 1), params, false);
        sums = tern_cast(g, tern_unary(g, TERN_FN_ROUND, sums), TERN_INT32);
        total = total ? tern_add(g, total, sums) : sums;
    }
    return tern_onnx_from_image(c, total);
}

/* The most terms whose sums FP32 holds exactly, whatever the levels on the left. */
static int64_t exact_terms(tern_graph *g, const tern_value *weights) {
    const double exact = 1 << 24;
    int64_t depth = tern_dim(weights, (int)tern_max(tern_rank(weights) - 2, 0));
    int64_t always = (int64_t)(exact / TERN_MAX_QUANTIZED / TERN_MAX_QUANTIZED);
    if (depth <= always || !weights->constant || tern_rank(weights) != 2) {
        return always;
    }
    tern_spend(g, (double)tern_elements(weights));
    double *sizes = TERN_NEW(g->job, double, tern_dim(weights, 1));
    TERN_EACH_INDEX (index, &weights->shape) {
        sizes[index.at[1]] += fabs(tern_array_real(weights->constant, index.at));
        if (sizes[index.at[1]] * TERN_MAX_QUANTIZED > exact) {
            return index.at[0];
        }
    }
    return depth;
}

/* In parts that are each exact in FP32, and are added up as integers. */
static tern_value *exact_matmul(tern_graph *g, tern_value *x, tern_value *weights) {
    if (tern_rank(x) == 0 || tern_rank(weights) == 0) {
        return tern_matmul(g, x, weights);
    }
    int axis = (int)tern_max(tern_rank(weights) - 2, 0);
    int64_t depth = tern_dim(weights, axis);
    tern_value *total = NULL;
    for (int64_t done = 0, length; !total || done < depth; done += length) {
        tern_value *rest = tern_slice(g, weights, axis, done, depth - done, 1);
        length = tern_min(exact_terms(g, rest), depth - done);
        bool is_whole = length == depth || tern_dim(x, tern_rank(x) - 1) != depth;
        if (!is_whole && length < depth - done) {
            length -= length % 16;
        }
        tern_value *sums = is_whole ? tern_matmul(g, x, weights)
                                    : tern_matmul(g, tern_slice(g, x, tern_rank(x) - 1, done, length, 1),
                                                  tern_slice(g, rest, axis, 0, length, 1));
        sums = tern_cast(g, sums, TERN_INT32);
        total = total ? tern_add(g, total, sums) : sums;
    }
    return total;
}

/* A zero point that is known only at run time comes off afterwards, so that the product is still of fixed levels. */
static tern_value *dynamic_matmul(const onnx_call *c, tern_value *weights) {
    tern_graph *g = c->graph;
    tern_value *middle = tern_scalar(g, c->in[0]->type, c->in[0]->type == TERN_UINT8 ? -INT8_MIN : 0);
    tern_value *sums = exact_matmul(g, left_factor(c, c->in[0], tern_real(g, 1), middle), weights);
    tern_value *totals = tern_pick(g, tern_reduce(g, tern_cast(g, weights, TERN_INT32), TERN_REDUCE_SUM, 0), 0, 0);
    tern_value *zero = tern_reshape(g, tern_cast(g, c->in[2], TERN_INT32), (tern_shape){0});
    return tern_sub(g, sums, tern_mul(g, tern_sub(g, zero, tern_cast(g, middle, TERN_INT32)), totals));
}

static tern_value *integer_product(onnx_call *c) {
    tern_graph *g = c->graph;
    tern_value *one = tern_real(g, 1);
    tern_value *weights = right_factor(c, c->in[1], one, c->in[3]);
    bool is_dynamic = c->in[2] && !c->in[2]->constant && tern_elements(c->in[2]) == 1;
    if (c->variant == MATMUL && is_dynamic && weights->constant && tern_rank(weights) == 2) {
        return dynamic_matmul(c, weights);
    }
    tern_value *x = left_factor(c, c->in[0], one, c->in[2]);
    return c->variant == CONV ? exact_conv(c, x, weights) : exact_matmul(g, x, weights);
}

static tern_value *quantized_product(onnx_call *c) {
    enum { X, X_SCALE, X_ZERO, W, W_SCALE, W_ZERO, Y_SCALE, Y_ZERO, BIAS };
    tern_value **in = c->in;
    onnx_call real = *c;
    real.in = (tern_value *[ONNX_SLOTS]){left_factor(c, in[X], in[X_SCALE], in[X_ZERO]),
                                         right_factor(c, in[W], in[W_SCALE], in[W_ZERO])};
    if (in[BIAS]) {
        real.in[2] = right_factor(c, in[BIAS], tern_mul(c->graph, in[X_SCALE], in[W_SCALE]), NULL);
    }
    tern_value *product = c->variant == CONV ? tern_onnx_conv(&real) : tern_matmul(c->graph, real.in[0], real.in[1]);
    return tern_onnx_encode(c, product, (onnx_encoding){in[Y_SCALE], in[Y_ZERO], c->variant == CONV ? 1 : -2},
                            in[Y_ZERO]->type);
}

/* ---- Operators that move levels about ---- */

tern_value *tern_onnx_lower_quantized_movement(onnx_call *c, const onnx_operator *op) {
    static const char *const movers[] = {"Flatten", "MaxPool", "Reshape",   "Resize",   "Slice",
                                         "Split",   "Squeeze", "Transpose", "Unsqueeze"};
    tern_value *levels = c->in[0];
    bool moves = false;
    for (int i = 0; i < TERN_COUNT(movers) && levels && levels->dequantised; i++) {
        moves = moves || strcmp(op->name, movers[i]) == 0;
    }
    /* Cropping brings in a filler, which is a level and not a real. */
    const char *coordinates = tern_onnx_node_text(c->node, "coordinate_transformation_mode", "");
    moves = moves && strcmp(coordinates, "tf_crop_and_resize") != 0;
    if (!moves || strcmp(tern_onnx_node_text(c->node, "mode", "nearest"), "nearest") != 0) {
        return op->lower(c);
    }
    tern_encoding e = levels->dequantised->encoding;
    c->in[0] = levels->dequantised;
    c->out[0] = op->lower(c);
    for (int i = 0; i < c->node->output_count; i++) {
        if (c->out[i] && tern_is_real(c->out[i])) {
            c->out[i] = levels_of(c->graph, tern_quantize(c->graph, c->out[i], e), e, levels->type);
        }
    }
    return c->out[0];
}

const onnx_operator tern_onnx_quantized[] = {
    {"ConvInteger", 2, integer_product, CONV, "One or two spatial axes. Sums are FP32, so exact up to 2^24"},
    {"DequantizeLinear", 2, tern_onnx_dequantize, 0, NULL},
    {"DynamicQuantizeLinear", 1, tern_onnx_quantize_to_fit, 0, NULL},
    {"MatMulInteger", 2, integer_product, MATMUL, NULL},
    {"QLinearConv", 8, quantized_product, CONV, NULL},
    {"QLinearMatMul", 8, quantized_product, MATMUL, NULL},
    {"QuantizeLinear", 2, tern_onnx_quantize, 0, NULL},
    {0},
};
