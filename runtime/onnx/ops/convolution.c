/* Every kind of convolution, in terms of the primitives, which take images and constant weights. */
#include "onnx/import/operator.h"

#include "base/model_limits.h"

/* XNNPACK overruns an output that is two or more short of the stride, so such an output is cut from a larger one. */
static tern_value *emit_transposed(tern_graph *g, tern_params params, tern_value *x, tern_value *weights) {
    tern_window *window = &params.dense.window;
    tern_value *result = TERN_EMIT(g, TERN_OP_CONV_TRANSPOSE, &params, x, weights);
    for (int axis = 0; axis < 2; axis++) {
        int64_t size = tern_dim(result, 2 + axis);
        int64_t lack = window->stride[axis] - 1 - size;
        if (size == 0 || lack <= 0 || window->stride[axis] > window->kernel[axis]) {
            continue;
        }
        window->pad_end[axis] -= (int)lack;
        return tern_slice(g, emit_transposed(g, params, x, weights), 2 + axis, 0, size, 1);
    }
    return result;
}

/* Output padding of a whole stride or more is out of every tap's reach. */
static tern_value *transposed_by_constants(const onnx_call *c, tern_value *x, tern_value *weights, tern_params params) {
    tern_pad_params beyond = {0};
    for (int axis = 0; axis < 2; axis++) {
        int *pad_end = &params.dense.window.pad_end[axis];
        if (*pad_end <= -params.dense.window.stride[axis]) {
            beyond.after[2 + axis] = -*pad_end;
        }
        *pad_end += beyond.after[2 + axis];
    }
    return tern_onnx_pad_with(c, emit_transposed(c->graph, params, x, weights), beyond, 0);
}

/* ---- One axis at a time ---- */

/* Negative amounts crop. */
static tern_value *pad_axis(const onnx_call *c, tern_value *x, int axis, int64_t before, int64_t after) {
    tern_pad_params pad = {0};
    pad.before[axis] = tern_onnx_narrow(c, tern_max(before, 0), "the padding");
    pad.after[axis] = tern_onnx_narrow(c, tern_max(after, 0), "the padding");
    int64_t length = tern_max(tern_dim(x, axis) + before + after, 0);
    return tern_slice(c->graph, tern_onnx_pad_with(c, x, pad, 0), axis, tern_max(-before, 0), length, 1);
}

static void check_taps(const onnx_call *c, const tern_window *w, int side, int64_t weights) {
    if (w->kernel[side] != weights) {
        tern_refuse(c->job, "kernel_shape must agree with the weights");
    }
    if (w->kernel[side] > TERN_MAX_DECOMPOSED_TAPS || w->stride[side] > TERN_MAX_DECOMPOSED_TAPS) {
        tern_refuse(c->job, "a kernel or a stride is past the limit of %d for computed weights and volumes",
                    TERN_MAX_DECOMPOSED_TAPS);
    }
}

/* For each tap along one side of a window, what it meets along an axis. */
static tern_value **taps_along(const onnx_call *c, tern_value *x, int axis, const tern_window *w, int side) {
    x = pad_axis(c, x, axis, w->pad_begin[side], w->pad_end[side]);
    int64_t room = tern_dim(x, axis) - tern_window_extent(w, side);
    tern_value **taps = TERN_NEW(c->job, tern_value *, w->kernel[side]);
    for (int64_t i = 0; i < w->kernel[side]; i++) {
        taps[i] = tern_slice(c->graph, x, axis, i * w->dilation[side], room < 0 ? 0 : room / w->stride[side] + 1,
                             w->stride[side]);
    }
    return taps;
}

/* ---- Weights that are computed ---- */

static tern_value *by_product(const onnx_call *c, tern_value *x, tern_value *weights, const tern_dense_params *params) {
    tern_graph *g = c->graph;
    int64_t groups = params->groups;
    int64_t filters = tern_dim(weights, 0);
    if (groups < 1 || filters % groups || tern_dim(x, 1) != groups * tern_dim(weights, 1)) {
        tern_refuse(c->job, "the weights (%s) in %d groups do not fit the input (%s)", TERN_SHAPE_OF(weights),
                    params->groups, TERN_SHAPE_OF(x));
    }
    for (int side = 0; side < 2; side++) {
        check_taps(c, &params->window, side, tern_dim(weights, 2 + side));
        tern_value **taps = taps_along(c, x, 2 + side, &params->window, side);
        for (int i = 0; i < params->window.kernel[side]; i++) {
            taps[i] = tern_unsqueeze(g, taps[i], 2);
        }
        x = tern_merge_axes(g, tern_concat(g, taps, params->window.kernel[side], 2), 1, 3);
    }
    const int64_t *dims = x->shape.dims;
    tern_value *left = tern_reshape(g, weights, TERN_SHAPE(1, groups, filters / groups, dims[1] / groups));
    tern_value *right = tern_reshape(g, x, TERN_SHAPE(dims[0], groups, dims[1] / groups, dims[2] * dims[3]));
    return tern_reshape(g, tern_matmul(g, left, right), TERN_SHAPE(dims[0], filters, dims[2], dims[3]));
}

/* With zeros between the pixels, it is an ordinary convolution by the mirrored weights. */
static tern_value *transposed_by_gemm(const onnx_call *c, tern_value *x, tern_value *weights,
                                      tern_dense_params params) {
    tern_graph *g = c->graph;
    tern_window *w = &params.window;
    for (int side = 0, axis = 2; side < 2; side++, axis++) {
        int gap = w->stride[side] - 1;
        int reach = (int)tern_window_extent(w, side) - 1;
        x = tern_merge_axes(g, pad_axis(c, tern_unsqueeze(g, x, axis + 1), axis + 1, 0, gap), axis, axis + 2);
        weights = tern_reverse(g, weights, axis);
        w->pad_begin[side] = tern_onnx_narrow(c, (int64_t)reach - w->pad_begin[side], "the padding");
        w->pad_end[side] = tern_onnx_narrow(c, (int64_t)reach - w->pad_end[side] - gap, "the padding");
        w->stride[side] = 1;
    }
    return by_product(c, x, weights, &params);
}

tern_value *tern_onnx_convolve(const onnx_call *c, tern_value *x, tern_value *weights, tern_params params,
                               bool transposed) {
    if (!weights->constant) {
        return transposed ? transposed_by_gemm(c, x, weights, params.dense) : by_product(c, x, weights, &params.dense);
    }
    return transposed ? transposed_by_constants(c, x, weights, params)
                      : TERN_EMIT(c->graph, TERN_OP_CONV, &params, x, weights);
}

/* ---- Volumes ----
 * The slices of a volume are a batch of images. Each tap along the depth is a convolution of some of them. */

typedef struct volume {
    const onnx_call *call;
    tern_value *slices; /* [N, D, C, H, W] */
    tern_value *weights;
    tern_params params;
    tern_window depth;
    bool transposed;
} volume;

/* `sum` may be NULL. It and the result are images. */
static tern_value *add_tap(const volume *v, tern_value *sum, tern_value *slices, int64_t tap) {
    tern_graph *g = v->call->graph;
    tern_value *term = tern_onnx_convolve(v->call, tern_merge_axes(g, slices, 0, 2), tern_pick(g, v->weights, 2, tap),
                                          v->params, v->transposed);
    return sum ? tern_add(g, term, sum) : term;
}

static tern_value *convolve_slices(const volume *v) {
    tern_value **taps = taps_along(v->call, v->slices, 1, &v->depth, 0);
    tern_value *sum = NULL;
    for (int i = 0; i < v->depth.kernel[0]; i++) {
        sum = add_tap(v, sum, taps[i], i);
    }
    return tern_split_axis(v->call->graph, sum, 0, TERN_SHAPE(tern_dim(v->slices, 0), tern_dim(taps[0], 1)));
}

/* The outputs that are `phase` past a multiple of the stride all meet the same taps. A phase may have none. */
static tern_value *spread_slices(const volume *v) {
    tern_graph *g = v->call->graph;
    const tern_window *w = &v->depth;
    int64_t batch = tern_dim(v->slices, 0);
    int64_t size = tern_dim(v->slices, 1);
    int64_t stride = w->stride[0];
    int64_t length = tern_max((size - 1) * stride + tern_window_extent(w, 0) - w->pad_begin[0] - w->pad_end[0], 0);
    int64_t steps = tern_divide_up(length, stride);
    tern_value **phases = TERN_NEW(g->job, tern_value *, stride);
    int64_t phase = 0;
    for (int64_t tap = 0; tap < w->kernel[0]; tap++) {
        int64_t landing = tap * w->dilation[0] - w->pad_begin[0];
        phase = (landing % stride + stride) % stride;
        int64_t delay = (landing - phase) / stride;
        phases[phase] = add_tap(v, phases[phase], pad_axis(v->call, v->slices, 1, delay, steps - size - delay), tap);
    }
    tern_value *nothing = tern_broadcast(g, tern_scalar(g, phases[phase]->type, 0), phases[phase]->shape);
    for (phase = 0; phase < stride; phase++) {
        phases[phase] = tern_split_axis(g, phases[phase] ? phases[phase] : nothing, 0, TERN_SHAPE(batch, steps, 1));
    }
    return tern_slice(g, tern_merge_axes(g, tern_concat(g, phases, (int)stride, 2), 1, 3), 1, 0, length, 1);
}

tern_value *tern_onnx_convolve_volume(const onnx_call *c, tern_value *weights, int groups, bool transposed) {
    tern_onnx_refuse_counts(c);
    volume v = {.call = c,
                .slices = tern_swap_axes(c->graph, c->in[0], 1, 2),
                .weights = weights,
                .params = {.dense = {.window = tern_onnx_window(c, weights, transposed), .groups = groups}},
                .depth = tern_onnx_window_along(c, &c->in[0]->shape, 2, (int)tern_dim(weights, 2), transposed),
                .transposed = transposed};
    check_taps(c, &v.depth, 0, tern_dim(weights, 2));
    return tern_swap_axes(c->graph, transposed ? spread_slices(&v) : convolve_slices(&v), 1, 2);
}
