/* Lowers the quantised operators to Quantize/Dequantize (QDQ) form: each dequantises its operands, computes on reals
 * and quantises the result. The reals carry their int8 encoding (graph/quantization.h), so the planner can still store
 * them in 8 bits. Constant weights are not copied; their scales stay pending. */
#include "onnx/ops/quantized.h"

#include "graph/quantization.h"

#include <math.h>
#include <string.h>

/* Shapes a list of scales or zero points to broadcast against `x`. */
static tern_value *broadcastable(const onnx_call *c, tern_value *list, const tern_value *x, int axis) {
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

/* Returns the zero points, or NULL if all are known to be 0, so that no arithmetic is emitted for them. */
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

/* Returns the graph's encoding for int8 or uint8 with one constant scale and zero point; otherwise one whose scale is
 * 0. The graph counts the zero point from the lowest value of the type. */
static tern_encoding fixed_encoding(onnx_encoding e, tern_type type) {
    double scale;
    double zero = 0;
    bool is_8_bit = type == TERN_UINT8 || type == TERN_INT8;
    bool is_per_tensor = is_8_bit && tern_is_scalar(e.scales, &scale) && (!e.zeros || tern_is_scalar(e.zeros, &zero));
    bool is_fixed = is_per_tensor && scale > 0 && isnormal((float)scale);
    if (!is_fixed) {
        return (tern_encoding){0};
    }
    return (tern_encoding){(float)scale, (float)(zero - (double)tern_type_lowest(type))};
}

/* Returns the int8 or uint8 tensor for reals that are already quantised. It remembers those reals, and a later
 * Dequantize takes them directly, so the nodes made here are usually dead. */
static tern_value *integers_of(tern_graph *g, tern_value *reals, tern_encoding e, tern_type type) {
    tern_value *multiples = tern_unary(g, TERN_FN_ROUND, tern_with(g, TERN_FN_DIV, reals, e.scale));
    tern_value *shifted = tern_with(g, TERN_FN_ADD, multiples, e.zero + (double)tern_type_lowest(type));
    tern_value *integers = tern_unary(g, TERN_FN_TO_INTEGER, shifted);
    integers->type = type;
    if (tern_same_encoding(reals->encoding, e)) {
        integers->dequantised = reals;
    }
    return integers;
}

tern_value *tern_onnx_encode(const onnx_call *c, tern_value *x, onnx_encoding e, tern_type type) {
    tern_graph *g = c->graph;
    if (tern_type_is_real(type)) {
        tern_refuse(c->job, "cannot quantise to %s", tern_type_name(type));
    }
    tern_encoding fixed = fixed_encoding(e, type);
    if (fixed.scale != 0 && !x->constant) {
        return integers_of(g, tern_quantize(g, tern_cast(g, x, TERN_FLOAT32), fixed), fixed, type);
    }
    tern_value *zeros = unless_zero(g, e.zeros);
    tern_value *rounded =
        tern_unary(g, TERN_FN_ROUND, tern_div(g, tern_cast(g, x, TERN_FLOAT32), broadcastable(c, e.scales, x, e.axis)));
    if (zeros) {
        rounded = tern_add(g, rounded, broadcastable(c, zeros, x, e.axis));
    }
    rounded = tern_clip(g, rounded, (double)tern_type_lowest(type), (double)tern_type_highest(type));
    return tern_retype(g, tern_unary(g, TERN_FN_TO_INTEGER, rounded), type);
}

/* Whether scales or zero points are absent, or are a constant scalar or list, as tern_scale_constant needs. */
static bool is_constant_list(const tern_value *list) {
    return !list || (list->constant && (tern_rank(list) <= 1 || tern_elements(list) == 1));
}

tern_value *tern_onnx_dequantize_operand(const onnx_call *c, tern_value *x, onnx_encoding e) {
    tern_graph *g = c->graph;
    tern_encoding fixed = fixed_encoding(e, x->type);
    if (x->dequantised && tern_same_encoding(x->dequantised->encoding, fixed)) {
        return x->dequantised;
    }
    tern_value *scales = broadcastable(c, e.scales, x, e.axis);
    tern_value *zeros = unless_zero(g, e.zeros);
    if (zeros) {
        zeros = broadcastable(c, zeros, x, e.axis);
    }
    if (x->constant && !x->count && is_constant_list(e.scales) && is_constant_list(e.zeros)) {
        int axis = e.axis < 0 ? e.axis + tern_rank(x) : e.axis;
        return tern_scale_constant(g, x, scales, zeros, axis);
    }
    x = tern_cast(g, x, TERN_FLOAT32);
    x = tern_mul(g, zeros ? tern_sub(g, x, zeros) : x, scales);
    return fixed.scale != 0 ? tern_quantize(g, x, fixed) : x;
}

/* For blocked quantisation: refuses scales or zero points unless there is one for each block of `size` elements. */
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
        double centred = tern_array_real(levels, index.at) - zero;
        *next++ = (float)(centred * tern_array_real(scales, block.at));
    }
    return tern_graph_constant(c->graph, TERN_FLOAT32, tern_array_dense(TERN_FLOAT32, reals, shape));
}

/* Repeats each block's scale or zero point for every element of the block. */
static tern_value *expand_blocks(const onnx_call *c, tern_value *blocks, int size) {
    tern_graph *g = c->graph;
    int axis = tern_onnx_axis(c, 1);
    check_blocks(c, blocks, size);
    tern_value *block = tern_with(g, TERN_FN_DIV, tern_iota(g, tern_dim(c->in[0], axis), 0, 1), size);
    return tern_take(g, tern_cast(g, blocks, TERN_FLOAT32), block, axis);
}

/* Reads the scales, zero points and axis of a QuantizeLinear or DequantizeLinear node. */
static onnx_encoding read_encoding(const onnx_call *c) {
    onnx_encoding e = {c->in[1], c->in[2], tern_onnx_int(c, "axis", 1)};
    if (!tern_is_real(e.scales) || (e.zeros && tern_elements(e.zeros) != tern_elements(e.scales))) {
        tern_refuse(c->job, "the scales must be floating-point, with as many zero points");
    }
    int block_size = tern_onnx_int(c, "block_size", 0);
    tern_value **lists[] = {&e.scales, &e.zeros};
    for (int i = 0; i < TERN_COUNT(lists); i++) {
        tern_value **list = lists[i];
        if (*list) {
            *list = block_size ? expand_blocks(c, *list, block_size) : tern_along(c->graph, *list, 0, 1);
        }
    }
    return e;
}

/* The inputs of QuantizeLinear and DequantizeLinear. */
enum { DATA, SCALES, ZEROS };

tern_value *tern_onnx_quantize(onnx_call *c) {
    onnx_encoding e = read_encoding(c);
    tern_type type = c->in[ZEROS] ? c->in[ZEROS]->type : tern_onnx_type(c, "output_dtype", TERN_UINT8);
    return tern_onnx_encode(c, c->in[DATA], e, type);
}

tern_value *tern_onnx_dequantize(onnx_call *c) {
    tern_value **in = c->in;
    int block_size = tern_onnx_int(c, "block_size", 0);
    bool has_constant_data = in[DATA]->constant && !in[DATA]->count;
    bool has_constant_encoding = in[SCALES]->constant && (!in[ZEROS] || in[ZEROS]->constant);
    if (block_size && has_constant_data && has_constant_encoding) {
        for (int i = SCALES; i <= ZEROS && in[i]; i++) {
            check_blocks(c, in[i], block_size);
        }
        const tern_array *zeros = in[ZEROS] ? in[ZEROS]->constant : NULL;
        tern_value *reals = tern_onnx_decode_blocks(c, in[DATA]->constant, in[SCALES]->constant, zeros,
                                                    tern_onnx_axis(c, 1), block_size);
        return tern_retype(c->graph, reals, tern_onnx_type(c, "output_dtype", in[SCALES]->type));
    }
    tern_value *reals = tern_onnx_dequantize_operand(c, in[DATA], read_encoding(c));
    return tern_cast(c->graph, reals, tern_onnx_type(c, "output_dtype", in[SCALES]->type));
}

/* The least or the greatest element. An image's rows are reduced first, which suits any layout and needs no copy. */
static tern_value *extreme_of(tern_graph *g, tern_value *x, tern_reduction kind) {
    enum { IMAGE_RANK = 4, ROW_AXIS = 2 };
    if (tern_rank(x) == IMAGE_RANK) {
        x = tern_reduce(g, x, kind, ROW_AXIS);
    }
    return tern_pick(g, tern_reduce(g, tern_merge_axes(g, x, 0, tern_rank(x)), kind, 0), 0, 0);
}

/* DynamicQuantizeLinear: spreads 0 to 255 over the input's range, which is widened to hold 0. The second and third
 * outputs are the scale and the zero point. */
tern_value *tern_onnx_quantize_to_fit(onnx_call *c) {
    tern_graph *g = c->graph;
    tern_value *x = tern_cast(g, c->in[0], TERN_FLOAT32);
    tern_value *low = tern_with(g, TERN_FN_MIN, extreme_of(g, x, TERN_REDUCE_MIN), 0);
    tern_value *high = tern_with(g, TERN_FN_MAX, extreme_of(g, x, TERN_REDUCE_MAX), 0);
    tern_value *scale = tern_with(g, TERN_FN_DIV, tern_sub(g, high, low), UINT8_MAX);
    c->out[1] = tern_where(g, tern_with(g, TERN_FN_EQUAL, scale, 0), tern_real(g, 1), scale);
    c->out[2] =
        tern_onnx_encode(c, tern_with(g, TERN_FN_MUL, low, -1), (onnx_encoding){.scales = c->out[1]}, TERN_UINT8);

    /* The levels are counted from the middle of their range, which is how an 8-bit product takes them. */
    const tern_encoding centred = {.scale = 1, .zero = -INT8_MIN};
    tern_value *shift = tern_with(g, TERN_FN_SUB, tern_cast(g, c->out[2], TERN_FLOAT32), centred.zero);
    tern_value *levels = tern_add(g, tern_unary(g, TERN_FN_ROUND, tern_div(g, x, c->out[1])), shift);
    return integers_of(g, tern_quantize(g, levels, centred), centred, TERN_UINT8);
}

/* ---- Operators that only move quantised elements ---- */

tern_value *tern_onnx_lower_quantized_movement(onnx_call *c, const onnx_operator *op) {
    static const char *const movers[] = {"Flatten", "MaxPool", "Reshape",   "Resize",   "Slice",
                                         "Split",   "Squeeze", "Transpose", "Unsqueeze"};
    tern_value *integers = c->in[0];
    bool only_moves = false;
    for (int i = 0; i < TERN_COUNT(movers) && integers && integers->dequantised; i++) {
        only_moves = only_moves || strcmp(op->name, movers[i]) == 0;
    }
    /* Resize's cropping brings in extrapolation_value, which is a quantised integer and would be wrong among reals. */
    const char *coordinates = tern_onnx_node_text(c->node, "coordinate_transformation_mode", "");
    only_moves = only_moves && strcmp(coordinates, "tf_crop_and_resize") != 0;
    if (!only_moves || strcmp(tern_onnx_node_text(c->node, "mode", "nearest"), "nearest") != 0) {
        return op->lower(c);
    }
    tern_encoding e = integers->dequantised->encoding;
    c->in[0] = integers->dequantised;
    c->out[0] = op->lower(c);
    for (int i = 0; i < c->node->output_count; i++) {
        if (c->out[i] && tern_is_real(c->out[i])) {
            c->out[i] = integers_of(c->graph, tern_quantize(c->graph, c->out[i], e), e, integers->type);
        }
    }
    return c->out[0];
}

const onnx_operator tern_onnx_quantized[] = {
    {"ConvInteger", 2, tern_onnx_integer_product, ONNX_CONV_PRODUCT,
     "One or two spatial axes. Sums are FP32, so exact up to 2^24"},
    {"DequantizeLinear", 2, tern_onnx_dequantize, 0, NULL},
    {"DynamicQuantizeLinear", 1, tern_onnx_quantize_to_fit, 0, NULL},
    {"MatMulInteger", 2, tern_onnx_integer_product, ONNX_MATRIX_PRODUCT, NULL},
    {"QLinearConv", 8, tern_onnx_qlinear_product, ONNX_CONV_PRODUCT, NULL},
    {"QLinearMatMul", 8, tern_onnx_qlinear_product, ONNX_MATRIX_PRODUCT, NULL},
    {"QuantizeLinear", 2, tern_onnx_quantize, 0, NULL},
    {0},
};
