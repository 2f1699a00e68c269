/* Normalisation layers. Layer, RMS, instance and group norms share the `normalize` primitive, which works on one axis.
 * Batch norm is an affine map, which a pass can fold into a convolution. Lp norm and LRN are decomposed. */
#include "onnx/import/operator.h"

static float epsilon(const onnx_call *c) {
    return tern_onnx_real(c, "epsilon", 1e-5F);
}

/* Lays a list along the first input's channels: axis 1, or the only axis of a list. */
static tern_value *per_channel(const onnx_call *c, tern_value *list) {
    int axis = tern_rank(c->in[0]) > 1 ? 1 : 0;
    if (tern_rank(c->in[0]) == 0 || tern_elements(list) != tern_dim(c->in[0], axis)) {
        tern_refuse(c->job, "parameters of shape %s do not fit the channels of %s", TERN_SHAPE_OF(list),
                    TERN_SHAPE_OF(c->in[0]));
    }
    return tern_along(c->graph, list, axis, tern_rank(c->in[0]));
}

static tern_value *scale_and_shift(const onnx_call *c, tern_value *x, tern_value *scale, tern_value *shift) {
    return tern_add(c->graph, tern_mul(c->graph, x, per_channel(c, scale)), per_channel(c, shift));
}

static tern_value *batch_norm(onnx_call *c) {
    enum { INPUT, SCALE, BIAS, MEAN, VARIANCE };
    tern_graph *g = c->graph;
    if (tern_onnx_int(c, "training_mode", 0) || tern_onnx_wants(c, 1)) {
        tern_onnx_refuse_training(c);
    }
    tern_value *deviation = tern_unary(g, TERN_FN_SQRT, tern_with(g, TERN_FN_ADD, c->in[VARIANCE], epsilon(c)));
    tern_value *scale = tern_div(g, c->in[SCALE], deviation);
    tern_value *shift = tern_sub(g, c->in[BIAS], tern_mul(g, c->in[MEAN], scale));
    return scale_and_shift(c, c->in[INPUT], scale, shift);
}

/* Normalises over all axes from `axis` on. */
static tern_value *normalize_from(const onnx_call *c, tern_value *x, int axis, bool centred) {
    tern_params params = {.normalize = {axis, centred, epsilon(c)}};
    tern_value *rows = tern_merge_axes(c->graph, x, axis, tern_rank(x));
    return tern_reshape(c->graph, TERN_EMIT(c->graph, TERN_OP_NORMALIZE, &params, rows), x->shape);
}

static tern_value *instance_norm(onnx_call *c) {
    int first_spatial_axis = tern_onnx_check_axis(c, 2, tern_rank(c->in[0]));
    return scale_and_shift(c, normalize_from(c, c->in[0], first_spatial_axis, true), c->in[1], c->in[2]);
}

static tern_value *group_norm(onnx_call *c) {
    tern_graph *g = c->graph;
    int64_t groups = tern_onnx_int(c, "num_groups", 0);
    int64_t channels = tern_dim(c->in[0], tern_onnx_check_axis(c, 1, tern_rank(c->in[0])));
    if (groups < 1 || channels % groups) {
        tern_refuse(c->job, "%lld groups do not divide %lld channels", (long long)groups, (long long)channels);
    }
    tern_shape split = TERN_SHAPE(groups, channels / groups);
    tern_value *x = tern_merge_axes(g, normalize_from(c, tern_split_axis(g, c->in[0], 1, split), 2, true), 1, 3);
    for (int i = 1; i <= 2; i++) { /* Before opset 21, there is one value for each group. */
        if (tern_elements(c->in[i]) == groups) {
            c->in[i] = tern_broadcast(g, tern_along(g, c->in[i], 0, 2), split);
        }
    }
    return scale_and_shift(c, x, c->in[1], c->in[2]);
}

/* LayerNormalization and RMSNormalization. The variant says whether the mean is subtracted. The optional outputs, the
 * mean and the inverse deviation, are computed apart, since the primitive does not give them. */
static tern_value *layer_norm(onnx_call *c) {
    tern_graph *g = c->graph;
    int axis = tern_onnx_axis(c, -1);
    if (tern_onnx_wants(c, 1) || tern_onnx_wants(c, 2)) {
        tern_shape shape = c->in[0]->shape;
        tern_value *rows = tern_cast(g, tern_merge_axes(g, c->in[0], axis, shape.rank), TERN_FLOAT32);
        tern_value *mean = tern_reduce(g, rows, TERN_REDUCE_MEAN, axis);
        tern_value *centred = tern_sub(g, rows, mean);
        tern_value *variance = tern_reduce(g, tern_mul(g, centred, centred), TERN_REDUCE_MEAN, axis);
        tern_value *deviation = tern_unary(g, TERN_FN_SQRT, tern_with(g, TERN_FN_ADD, variance, epsilon(c)));
        for (int i = axis; i < shape.rank; i++) {
            shape.dims[i] = 1;
        }
        c->out[1] = tern_reshape(g, mean, shape);
        c->out[2] = tern_reshape(g, tern_div(g, tern_real(g, 1), deviation), shape);
    }
    tern_value *scaled = tern_mul(g, normalize_from(c, c->in[0], axis, c->variant), c->in[1]);
    return c->in[2] ? tern_add(g, scaled, c->in[2]) : scaled;
}

static tern_value *lp_norm(onnx_call *c) {
    tern_graph *g = c->graph;
    tern_value *x = c->in[0];
    int p = tern_onnx_int(c, "p", 2);
    if (p != 1 && p != 2) {
        tern_refuse(c->job, "p must be 1 or 2, not %d", p);
    }
    tern_value *norm = tern_reduce(g, p == 1 ? tern_unary(g, TERN_FN_ABS, x) : tern_mul(g, x, x), TERN_REDUCE_SUM,
                                   tern_onnx_axis(c, -1));
    if (p == 2) {
        norm = tern_unary(g, TERN_FN_SQRT, norm);
    }
    return tern_div(g, x, tern_where(g, tern_with(g, TERN_FN_EQUAL, norm, 0), tern_real(g, 1), norm));
}

/* The sum over neighbouring channels is a pooling with the channels as its rows. */
static tern_value *local_response_norm(onnx_call *c) {
    tern_graph *g = c->graph;
    tern_value *x = c->in[0];
    int size = tern_onnx_int(c, "size", 0);
    tern_onnx_check_axis(c, 2, tern_rank(x));
    tern_window window = {.kernel = {size, 1},
                          .stride = {1, 1},
                          .dilation = {1, 1},
                          .pad_begin = {(size - 1) / 2, 0},
                          .pad_end = {size / 2, 0}};
    tern_params params = {.pool = {.kind = TERN_POOL_AVERAGE_WITH_PADS, .window = window}};
    tern_value *squares = tern_merge_axes(g, tern_mul(g, x, x), 2, tern_rank(x));
    squares = tern_swap_axes(g, tern_unsqueeze(g, squares, 3), 1, 2); /* [N, pixels, C, 1] */
    tern_value *mean = tern_reshape(g, tern_swap_axes(g, TERN_EMIT(g, TERN_OP_POOL, &params, squares), 1, 2), x->shape);
    tern_value *base = tern_with(g, TERN_FN_ADD, tern_with(g, TERN_FN_MUL, mean, tern_onnx_real(c, "alpha", 1e-4F)),
                                 tern_onnx_real(c, "bias", 1));
    return tern_div(g, x, tern_with(g, TERN_FN_POW, base, tern_onnx_real(c, "beta", 0.75F)));
}

const onnx_operator tern_onnx_norms[] = {
    {"BatchNormalization", 5, batch_norm, 0, "Not in training mode"},
    {"GroupNormalization", 3, group_norm, 0, NULL},
    {"InstanceNormalization", 3, instance_norm, 0, NULL},
    {"LayerNormalization", 2, layer_norm, true, NULL},
    {"LpNormalization", 1, lp_norm, 0, "p is 1 or 2"},
    {"LRN", 1, local_response_norm, 0, NULL},
    {"RMSNormalization", 2, layer_norm, false, NULL},
    {0},
};
