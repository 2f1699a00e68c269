/* conv and conv_transpose, on XNNPACK's operators, which use indirect convolution. */
#include "cpu/dense/dense.h"
#include "cpu/threads/xnnpack_threads.h"
#include <xnnpack.h>

/* Estimates XNNPACK's indirection buffer: a pointer for each tap of each output pixel, but fewer in two cases. */
static size_t table_bytes(const tern_step *step) {
    const tern_window *window = &step->params.dense.window;
    const int64_t *weights = step->inputs[TERN_WEIGHTS].view.shape.dims;
    const int64_t *output = step->outputs[0].view.shape.dims;
    int64_t pointers = output[2] * output[3] * weights[2] * weights[3];
    bool dilated = window->dilation[0] > 1 || window->dilation[1] > 1;
    if (tern_window_is_pointwise(window)) {
        return 0;
    }
    /* A strided transposed layer becomes sub-convolutions, in which each output has only the taps that reach it. */
    if (step->op == TERN_OP_CONV_TRANSPOSE && !dilated && window->stride[0] <= weights[2] &&
        window->stride[1] <= weights[3]) {
        pointers /= (int64_t)window->stride[0] * window->stride[1];
    }
    /* In a depthwise layer, neighbouring windows share the pointers of the columns where they overlap. */
    bool is_depthwise = step->op == TERN_OP_CONV && weights[1] == 1 && weights[0] == step->params.dense.groups;
    if (is_depthwise && window->dilation[1] == 1) {
        pointers = pointers / weights[3] * tern_min(window->stride[1], weights[3]);
    }
    return (size_t)pointers * sizeof(void *);
}

static tern_needs needs(const tern_step *step, const tern_target *target) {
    enum { PANEL = 16 }; /* XNNPACK packs filters in panels, whose width is near this on every processor. */
    const tern_shape *weights = &step->inputs[TERN_WEIGHTS].view.shape;
    int64_t groups = step->params.dense.groups;
    int64_t filters = weights->dims[0] / groups;
    int64_t padded_filters =
        groups > 1 && filters == 1 ? tern_round_up(groups, PANEL) : groups * tern_round_up(filters, PANEL);
    (void)target;
    return (tern_needs){.kernel = "xnnpack",
                        .inputs = {TERN_LAYOUT_PIXELS, TERN_LAYOUT_PREPACKED, TERN_LAYOUT_PREPACKED},
                        .outputs = {TERN_LAYOUT_PIXELS},
                        .overread = XNN_EXTRA_BYTES,
                        .packed_bytes =
                            (size_t)(padded_filters * (tern_shape_product(weights, 1, 4) + 1)) * sizeof(float),
                        .table_bytes = table_bytes(step)};
}

static tern_status check(const tern_cpu_task *task, enum xnn_status status, tern_error *error) {
    if (status == xnn_status_success && task->layer) {
        return TERN_OK;
    }
    /* When its last allocation fails, XNNPACK reports success but gives no operator. */
    if (status == xnn_status_out_of_memory || status == xnn_status_success) {
        return tern_fail(error, TERN_OUT_OF_MEMORY, "out of memory while packing node '%s'", task->step.name);
    }
    return tern_fail(error, TERN_INTERNAL_ERROR, "XNNPACK rejected node '%s' with status %d", task->step.name,
                     (int)status);
}

/* The threads for this layer, or NULL if it is too small to share. */
static pthreadpool_t pool_for(const tern_cpu_task *task) {
    int64_t multiplications =
        tern_shape_elements(&out_view(task, 0)->shape) * tern_shape_product(&in_view(task, TERN_WEIGHTS)->shape, 1, 4);
    return tern_cpu_pool_for_xnnpack(multiplications < 4L * TERN_CPU_SMALL_WORK ? NULL : task->pool);
}

static tern_status prepare(tern_cpu_task *task, float *staging, tern_error *error) {
    const tern_dense_params *params = &task->step.params.dense;
    const tern_window *w = &params->window;
    const int64_t *input = in_dims(task, TERN_IN);
    const int64_t *filter = in_dims(task, TERN_WEIGHTS);
    const float *weights = tern_cpu_stage(task, TERN_WEIGHTS, TERN_CHANNELS_LAST, &staging);
    const float *bias = tern_cpu_stage(task, TERN_BIAS, TERN_ROW_MAJOR, &staging);
    tern_cpu_bounds bounds = tern_cpu_fused_clamp(&task->step);
    bool transposed = task->step.op == TERN_OP_CONV_TRANSPOSE;
    enum xnn_status status = (transposed ? xnn_create_deconvolution2d_nhwc_f32 : xnn_create_convolution2d_nhwc_f32)(
        w->pad_begin[0], tern_max(w->pad_end[1], 0), tern_max(w->pad_end[0], 0), w->pad_begin[1], w->kernel[0],
        w->kernel[1], w->stride[0], w->stride[1], w->dilation[0], w->dilation[1], params->groups, filter[1],
        filter[0] / params->groups, tern_view_pixel_stride(in_view(task, TERN_IN)),
        tern_view_pixel_stride(out_view(task, 0)), weights, bias, bounds.low, bounds.high, 0, NULL, NULL, &task->layer);
    TERN_TRY(check(task, status, error));

    size_t workspace = 0;
    size_t alignment;
    status = transposed ? xnn_reshape_deconvolution2d_nhwc_f32(task->layer, input[0], input[2], input[3],
                                                               tern_max(-w->pad_end[0], 0), tern_max(-w->pad_end[1], 0),
                                                               NULL, NULL, pool_for(task))
                        : xnn_reshape_convolution2d_nhwc_f32(task->layer, input[0], input[2], input[3], &workspace,
                                                             &alignment, NULL, NULL, pool_for(task));
    /* Only the multi-pass depthwise kernels, which are not built, would want a workspace. */
    return check(task, workspace ? xnn_status_unsupported_parameter : status, error);
}

/* Setting up only stores pointers, so neither call can fail once the layer is prepared. */
static void run(const tern_cpu_task *task) {
    if (task->step.op == TERN_OP_CONV_TRANSPOSE) {
        xnn_setup_deconvolution2d_nhwc_f32(task->layer, task->in[TERN_IN], task->out[0]);
    } else {
        xnn_setup_convolution2d_nhwc_f32(task->layer, NULL, task->in[TERN_IN], task->out[0]);
    }
    xnn_run_operator(task->layer, pool_for(task));
    tern_cpu_finish(task, true);
}

const tern_cpu_primitive tern_cpu_xnnpack = {.needs = needs, .prepare = prepare, .run = run, .xnnpack = true};
