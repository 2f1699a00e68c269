/* QDQ models compute in float: values are rounded as quantising would, and weights are dequantised as they are packed.
 */
#include "onnx/operator.h"

/* The axis that the scales run along, or -1 if there is one for the whole tensor. */
static int scale_axis(const onnx_call *c) {
    if (tern_onnx_int(c, "block_size", 0))
        tern_refuse(c->job, "blocked quantisation is not supported; quantise per tensor or per channel");
    if (!tern_is_real(c->in[1]) || (c->in[2] && tern_elements(c->in[2]) != tern_elements(c->in[1])))
        tern_refuse(c->job, "the scales must be floating-point, with as many zero points");
    if (tern_elements(c->in[1]) == 1) return -1;
    int axis = tern_onnx_axis(c, 1);
    if (tern_elements(c->in[1]) != tern_dim(c->in[0], axis))
        tern_refuse(c->job, "scales %s do not fit axis %d of %s", TERN_SHAPE_OF(c->in[1]), axis,
                    TERN_SHAPE_OF(c->in[0]));
    return axis;
}

static tern_value *aligned(const onnx_call *c, tern_value *list, int axis) {
    list = tern_cast(c->graph, list, TERN_FLOAT32);
    return axis < 0 ? tern_reshape(c->graph, list, (tern_shape){0})
                    : tern_along(c->graph, list, axis, tern_rank(c->in[0]));
}

/* NULL if all are zero. */
static tern_value *zero_points(const onnx_call *c) {
    tern_value *zeros = c->in[2];
    if (!zeros || !zeros->constant) return zeros;
    TERN_EACH_INDEX (index, &zeros->shape)
        if (tern_array_real(zeros->constant, index.at) != 0) return zeros;
    return NULL;
}

static tern_value *quantize(onnx_call *c) {
    tern_graph *g = c->graph;
    int axis = scale_axis(c);
    tern_type type = c->in[2] ? c->in[2]->type : tern_onnx_type(c, "output_dtype", TERN_UINT8);
    if (tern_type_is_real(type)) tern_refuse(c->job, "cannot quantise to %s", tern_type_name(type));
    tern_value *zeros = zero_points(c);
    tern_value *level =
        tern_unary(g, TERN_FN_ROUND, tern_div(g, tern_cast(g, c->in[0], TERN_FLOAT32), aligned(c, c->in[1], axis)));
    if (zeros) level = tern_add(g, level, aligned(c, zeros, axis));
    level = tern_clip(g, level, (double)tern_type_lowest(type), (double)tern_type_highest(type));
    return tern_retype(g, tern_unary(g, TERN_FN_TO_INTEGER, level), type);
}

static tern_value *dequantize(onnx_call *c) {
    tern_graph *g = c->graph;
    int axis = scale_axis(c);
    tern_value *x = c->in[0], *scales = c->in[1], *zeros = zero_points(c);
    if (x->constant && !x->count && scales->constant && (!zeros || zeros->constant)) {
        x = tern_scale_constant(g, x, scales, zeros, axis);
    } else {
        x = tern_cast(g, x, TERN_FLOAT32);
        x = tern_mul(g, zeros ? tern_sub(g, x, aligned(c, zeros, axis)) : x, aligned(c, scales, axis));
    }
    return tern_cast(g, x, tern_onnx_type(c, "output_dtype", scales->type));
}

const onnx_operator tern_onnx_quantized[] = {
    {"DequantizeLinear", 2, dequantize, 0},
    {"QuantizeLinear", 2, quantize, 0},
    {0},
};
