/* Max, average and Lp pooling. The `pool` primitive takes 2D windows, so more spatial axes are pooled separably, one at
 * a time. Global pools are reductions. */
#include "onnx/import/operator.h"

/* A kind of pool that LpPool needs and the primitive lacks. */
enum { POOL_SUM = -1 };

/* Sums each window, as its mean times its size. That needs whole windows, so ceil_mode is replaced by enough padding
 * for the last window, which may overhang. */
static tern_value *sum_windows(const onnx_call *c, tern_value *x, tern_window window, bool ceil_mode) {
    for (int axis = 0; axis < 2 && ceil_mode; axis++) {
        int64_t given = window.pad_end[axis];
        int64_t for_overhang = tern_min(given + window.stride[axis], tern_window_extent(&window, axis)) - 1;
        window.pad_end[axis] = (int)tern_max(given, for_overhang);
    }
    tern_params params = {.pool = {.kind = TERN_POOL_AVERAGE_WITH_PADS, .window = window}};
    return tern_with(c->graph, TERN_FN_MUL, TERN_EMIT(c->graph, TERN_OP_POOL, &params, x),
                     (double)window.kernel[0] * window.kernel[1]);
}

static tern_value *pool_image(const onnx_call *c, tern_value *x, tern_window window, int kind) {
    bool ceil_mode = tern_onnx_int(c, "ceil_mode", 0);
    if (kind == POOL_SUM) {
        return sum_windows(c, x, window, ceil_mode);
    }
    return TERN_EMIT(c->graph, TERN_OP_POOL,
                     (&(tern_params){.pool = {.kind = kind, .window = window, .ceil_mode = ceil_mode}}), x);
}

/* A volume is pooled one axis at a time, with the axes after it as the channels. */
static tern_value *pool_any(const onnx_call *c, tern_value *x, int kind) {
    tern_graph *g = c->graph;
    if (tern_rank(x) <= 4) {
        return tern_onnx_from_image(c, pool_image(c, tern_onnx_as_image(c, x), tern_onnx_window(c, NULL, false), kind));
    }
    for (int axis = 2; axis < tern_rank(x); axis++) {
        tern_shape shape = x->shape;
        int64_t outer = tern_shape_product(&shape, 0, axis);
        int64_t inner = tern_shape_product(&shape, axis + 1, shape.rank);
        x = tern_reshape(g, x, TERN_SHAPE(outer, shape.dims[axis], inner, 1));
        x = pool_image(c, tern_swap_axes(g, x, 1, 2), tern_onnx_window_along(c, &shape, axis, 0, false), kind);
        shape.dims[axis] = tern_dim(x, 2);
        x = tern_reshape(g, tern_swap_axes(g, x, 1, 2), shape);
    }
    return x;
}

static tern_value *pool(onnx_call *c) {
    int kind = c->variant;
    if (kind == TERN_POOL_AVERAGE && tern_onnx_int(c, "count_include_pad", 0)) {
        kind = TERN_POOL_AVERAGE_WITH_PADS;
    }
    /* Quantised models pool 8-bit integers, which FP32 holds exactly. */
    tern_value *result = pool_any(c, tern_cast(c->graph, c->in[0], TERN_FLOAT32), kind);
    if (kind == TERN_POOL_MAX && tern_onnx_wants(c, 1)) {
        c->out[1] = tern_onnx_max_positions(c, result);
    }
    return tern_cast(c->graph, result, c->in[0]->type);
}

/* Reduces all the spatial axes, and keeps them with a size of 1. */
static tern_value *reduce_pixels(const onnx_call *c, tern_value *x, tern_reduction kind) {
    tern_shape shape = x->shape;
    tern_onnx_check_axis(c, 1, shape.rank);
    tern_value *pixels = tern_merge_axes(c->graph, x, 2, shape.rank);
    for (int axis = 2; axis < shape.rank; axis++) {
        shape.dims[axis] = 1;
    }
    return tern_reshape(c->graph, tern_reduce(c->graph, pixels, kind, 2), shape);
}

static tern_value *global_pool(onnx_call *c) {
    return reduce_pixels(c, c->in[0], c->variant);
}

enum { WINDOWED, GLOBAL };

static tern_value *lp_pool(onnx_call *c) {
    tern_graph *g = c->graph;
    int p = tern_onnx_int(c, "p", 2);
    if (p < 1 || !tern_is_real(c->in[0])) {
        tern_refuse(c->job, "p must be positive, and the input floating-point");
    }
    tern_value *powers = tern_with(g, TERN_FN_POW, tern_unary(g, TERN_FN_ABS, c->in[0]), p);
    tern_value *sums = c->variant == GLOBAL ? reduce_pixels(c, powers, TERN_REDUCE_SUM) : pool_any(c, powers, POOL_SUM);
    return tern_with(g, TERN_FN_POW, sums, 1.0 / p);
}

const onnx_operator tern_onnx_pooling[] = {
    {"AveragePool", 1, pool, TERN_POOL_AVERAGE, NULL},
    {"GlobalAveragePool", 1, global_pool, TERN_REDUCE_MEAN, NULL},
    {"GlobalLpPool", 1, lp_pool, GLOBAL, NULL},
    {"GlobalMaxPool", 1, global_pool, TERN_REDUCE_MAX, NULL},
    {"LpPool", 1, lp_pool, WINDOWED, NULL},
    {"MaxPool", 1, pool, TERN_POOL_MAX, "With indices, at most four spatial axes"},
    {0},
};
