/* Lowers convolutions to the `conv` and `conv_transpose` primitives, which take only 2D images and constant weights.
 * Weights that are computed at run time go through im2col and a GEMM. A 3D convolution is a sum of 2D ones, one for
 * each tap along the depth; if it is transposed, by polyphase decomposition. */
#include "onnx/import/operator.h"

#include "base/model_limits.h"

/* XNNPACK overruns an output whose size is two or more below the stride. So in that case a larger output is computed,
 * and then sliced. */
static tern_value *emit_transposed(tern_graph *g, tern_params params, tern_value *x, tern_value *weights) {
    tern_window *window = &params.dense.window;
    tern_value *result = TERN_EMIT(g, TERN_OP_CONV_TRANSPOSE, &params, x, weights);
    for (int axis = 0; axis < 2; axis++) {
        int64_t size = tern_dim(result, 2 + axis);
        int64_t shortfall = window->stride[axis] - 1 - size;
        if (size == 0 || shortfall <= 0 || window->stride[axis] > window->kernel[axis]) {
            continue;
        }
        window->pad_end[axis] -= (int)shortfall;
        return tern_slice(g, emit_transposed(g, params, x, weights), 2 + axis, 0, size, 1);
    }
    return result;
}

/* A negative pad_end is output padding. No tap reaches a whole stride or more of it, so that much is added afterwards,
 * as zeros. */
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

/* Pads one axis with zeros. Negative amounts crop. */
static tern_value *pad_axis(const onnx_call *c, tern_value *x, int axis, int64_t before, int64_t after) {
    tern_pad_params pad = {0};
    pad.before[axis] = tern_onnx_to_int32(c, tern_max(before, 0), "the padding");
    pad.after[axis] = tern_onnx_to_int32(c, tern_max(after, 0), "the padding");
    int64_t length = tern_max(tern_dim(x, axis) + before + after, 0);
    return tern_slice(c->graph, tern_onnx_pad_with(c, x, pad, 0), axis, tern_max(-before, 0), length, 1);
}

/* Each tap becomes nodes of the graph, so their number is limited. */
static void check_taps(const onnx_call *c, const tern_window *w, int window_axis, int64_t weights_size) {
    if (w->kernel[window_axis] != weights_size) {
        tern_refuse(c->job, "kernel_shape must agree with the weights");
    }
    if (w->kernel[window_axis] > TERN_MAX_DECOMPOSED_TAPS || w->stride[window_axis] > TERN_MAX_DECOMPOSED_TAPS) {
        tern_refuse(c->job, "a kernel or a stride is past the limit of %d for computed weights and volumes",
                    TERN_MAX_DECOMPOSED_TAPS);
    }
}

/* im2col along one axis: returns, for each tap of the window, the strided slice of `x` that the tap multiplies. */
static tern_value **taps_along(const onnx_call *c, tern_value *x, int axis, const tern_window *w, int window_axis) {
    x = pad_axis(c, x, axis, w->pad_begin[window_axis], w->pad_end[window_axis]);
    int64_t room = tern_dim(x, axis) - tern_window_extent(w, window_axis);
    tern_value **taps = TERN_NEW(c->job, tern_value *, w->kernel[window_axis]);
    for (int64_t i = 0; i < w->kernel[window_axis]; i++) {
        int64_t outputs = room < 0 ? 0 : room / w->stride[window_axis] + 1;
        taps[i] = tern_slice(c->graph, x, axis, i * w->dilation[window_axis], outputs, w->stride[window_axis]);
    }
    return taps;
}

/* ---- Weights that are computed ---- */

/* im2col moves the taps into the channels, for the rows and then for the columns. One batched GEMM follows:
 *     [1, groups, filters / groups, depth] x [N, groups, depth, output pixels]
 * where the depth is channels / groups * kernel height * kernel width. */
static tern_value *conv_by_im2col(const onnx_call *c, tern_value *x, tern_value *weights,
                                  const tern_dense_params *params) {
    tern_graph *g = c->graph;
    int64_t groups = params->groups;
    int64_t filters = tern_dim(weights, 0);
    if (groups < 1 || filters % groups || tern_dim(x, 1) != groups * tern_dim(weights, 1)) {
        tern_refuse(c->job, "the weights (%s) in %d groups do not fit the input (%s)", TERN_SHAPE_OF(weights),
                    params->groups, TERN_SHAPE_OF(x));
    }
    for (int window_axis = 0; window_axis < 2; window_axis++) {
        check_taps(c, &params->window, window_axis, tern_dim(weights, 2 + window_axis));
        tern_value **taps = taps_along(c, x, 2 + window_axis, &params->window, window_axis);
        for (int i = 0; i < params->window.kernel[window_axis]; i++) {
            taps[i] = tern_unsqueeze(g, taps[i], 2);
        }
        x = tern_merge_axes(g, tern_concat(g, taps, params->window.kernel[window_axis], 2), 1, 3);
    }
    const int64_t *dims = x->shape.dims;
    tern_value *filter_matrix = tern_reshape(g, weights, TERN_SHAPE(1, groups, filters / groups, dims[1] / groups));
    tern_value *column_matrix = tern_reshape(g, x, TERN_SHAPE(dims[0], groups, dims[1] / groups, dims[2] * dims[3]));
    return tern_reshape(g, tern_matmul(g, filter_matrix, column_matrix),
                        TERN_SHAPE(dims[0], filters, dims[2], dims[3]));
}

/* Zero insertion: with stride - 1 zeros after each pixel, a transposed convolution is an ordinary one by the mirrored
 * weights. */
static tern_value *transposed_by_im2col(const onnx_call *c, tern_value *x, tern_value *weights,
                                        tern_dense_params params) {
    tern_graph *g = c->graph;
    tern_window *w = &params.window;
    for (int window_axis = 0; window_axis < 2; window_axis++) {
        int axis = 2 + window_axis;
        int gap = w->stride[window_axis] - 1;
        int reach = (int)tern_window_extent(w, window_axis) - 1;
        tern_value *spaced = pad_axis(c, tern_unsqueeze(g, x, axis + 1), axis + 1, 0, gap);
        x = tern_merge_axes(g, spaced, axis, axis + 2);
        weights = tern_reverse(g, weights, axis);
        w->pad_begin[window_axis] = tern_onnx_to_int32(c, (int64_t)reach - w->pad_begin[window_axis], "the padding");
        w->pad_end[window_axis] = tern_onnx_to_int32(c, (int64_t)reach - w->pad_end[window_axis] - gap, "the padding");
        w->stride[window_axis] = 1;
    }
    return conv_by_im2col(c, x, weights, &params);
}

tern_value *tern_onnx_convolve(const onnx_call *c, tern_value *x, tern_value *weights, tern_params params,
                               bool transposed) {
    if (!weights->constant) {
        return transposed ? transposed_by_im2col(c, x, weights, params.dense)
                          : conv_by_im2col(c, x, weights, &params.dense);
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
    tern_params params; /* For the height and width. */
    tern_window depth;  /* The window along the depth, in its first axis. */
    bool transposed;
} volume;

/* Adds the 2D convolution of `slices` by one depth tap to `sum`, which may be NULL. The sum and the result are images,
 * [N * D, C, H, W]. */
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

/* Polyphase decomposition. The output slices that are `phase` past a multiple of the stride all meet the same taps, so
 * each phase is summed alone, and the phases are then interleaved. A phase that no tap reaches is zeros. */
static tern_value *convolve_slices_transposed(const volume *v) {
    tern_graph *g = v->call->graph;
    const tern_window *w = &v->depth;
    int64_t batch = tern_dim(v->slices, 0);
    int64_t size = tern_dim(v->slices, 1);
    int64_t stride = w->stride[0];
    int64_t length = tern_max((size - 1) * stride + tern_window_extent(w, 0) - w->pad_begin[0] - w->pad_end[0], 0);
    int64_t phase_length = tern_divide_up(length, stride);
    tern_value **phases = TERN_NEW(g->job, tern_value *, stride);
    int64_t phase = 0;
    for (int64_t tap = 0; tap < w->kernel[0]; tap++) {
        int64_t first_output = tap * w->dilation[0] - w->pad_begin[0];
        phase = (first_output % stride + stride) % stride;
        int64_t delay = (first_output - phase) / stride;
        tern_value *delayed = pad_axis(v->call, v->slices, 1, delay, phase_length - size - delay);
        phases[phase] = add_tap(v, phases[phase], delayed, tap);
    }
    /* `phase` is still that of the last tap, so it has a sum to take the shape from. */
    tern_value *zeros = tern_broadcast(g, tern_scalar(g, phases[phase]->type, 0), phases[phase]->shape);
    for (phase = 0; phase < stride; phase++) {
        phases[phase] =
            tern_split_axis(g, phases[phase] ? phases[phase] : zeros, 0, TERN_SHAPE(batch, phase_length, 1));
    }
    tern_value *interleaved = tern_merge_axes(g, tern_concat(g, phases, (int)stride, 2), 1, 3);
    return tern_slice(g, interleaved, 1, 0, length, 1);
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
    return tern_swap_axes(c->graph, transposed ? convolve_slices_transposed(&v) : convolve_slices(&v), 1, 2);
}
