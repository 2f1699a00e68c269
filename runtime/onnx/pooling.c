#include "onnx/operator.h"

static tern_value *pool(onnx_call *c) {
    tern_params params = {.pool = {.kind = c->variant,
                                   .window = tern_onnx_window(c, NULL, false),
                                   .ceil_mode = tern_onnx_int(c, "ceil_mode", 0) != 0}};
    if (c->variant == TERN_POOL_AVERAGE && tern_onnx_int(c, "count_include_pad", 0))
        params.pool.kind = TERN_POOL_AVERAGE_WITH_PADS;
    /* Quantised models pool 8-bit integers, which FP32 holds exactly. */
    tern_value *x = tern_cast(c->graph, tern_onnx_as_image(c, c->in[0]), TERN_FLOAT32);
    return tern_cast(c->graph, tern_onnx_from_image(c, TERN_EMIT(c->graph, TERN_OP_POOL, &params, x)), c->in[0]->type);
}

static tern_value *global_pool(onnx_call *c) {
    tern_shape shape = c->in[0]->shape;
    tern_onnx_check_axis(c, 1, shape.rank);
    tern_value *pixels = tern_merge_axes(c->graph, c->in[0], 2, shape.rank);
    for (int axis = 2; axis < shape.rank; axis++) shape.dims[axis] = 1;
    return tern_reshape(c->graph, tern_reduce(c->graph, pixels, c->variant, 2), shape);
}

const onnx_operator tern_onnx_pooling[] = {
    {"AveragePool", 1, pool, TERN_POOL_AVERAGE},
    {"GlobalAveragePool", 1, global_pool, TERN_REDUCE_MEAN},
    {"GlobalMaxPool", 1, global_pool, TERN_REDUCE_MAX},
    {"MaxPool", 1, pool, TERN_POOL_MAX},
    {0},
};
