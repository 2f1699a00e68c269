/* conv and conv_transpose, on XNNPACK's operators. */
#include "cpu/dense.h"

static bool is_pointwise(const tern_window *window) {
    bool pointwise = true;
    for (int axis = 0; axis < 2; axis++)
        pointwise = pointwise && window->kernel[axis] == 1 && window->stride[axis] == 1 && !window->pad_begin[axis] &&
                    !window->pad_end[axis];
    return pointwise;
}

/* XNNPACK keeps a pointer for each tap of each output pixel, unless neighbours can share them. */
static size_t table_bytes(const tern_step *step) {
    const tern_window *window = &step->params.dense.window;
    const int64_t *weights = step->inputs[TERN_WEIGHTS].view.shape.dims, *output = step->outputs[0].view.shape.dims;
    int64_t pointers = output[2] * output[3] * weights[2] * weights[3];
    bool dilated = window->dilation[0] > 1 || window->dilation[1] > 1;
    if (is_pointwise(window)) return 0;
    if (step->op == TERN_OP_CONV_TRANSPOSE && !dilated && window->stride[0] <= weights[2] &&
        window->stride[1] <= weights[3])
        pointers /= (int64_t)window->stride[0] * window->stride[1];
    if (step->op == TERN_OP_CONV && weights[1] == 1 && weights[0] == step->params.dense.groups &&
        window->dilation[1] == 1)
        pointers = pointers / weights[3] * tern_min(window->stride[1], weights[3]);
    return (size_t)pointers * sizeof(void *);
}

static tern_needs needs(const tern_step *step, const tern_target *target) {
    if (tern_cpu_prefers_depthwise(step)) return tern_cpu_depthwise.needs(step, target);
    const tern_shape *weights = &step->inputs[TERN_WEIGHTS].view.shape;
    int groups = step->params.dense.groups;
    tern_needs result = tern_cpu_packed_needs("xnnpack", TERN_LAYOUT_PIXELS, groups, weights->dims[0] / groups,
                                              tern_shape_product(weights, 1, 4));
    result.table_bytes = table_bytes(step);
    return result;
}

static tern_status prepare(tern_cpu_task *task, float *staging, tern_error *error) {
    if (tern_cpu_prefers_depthwise(&task->step)) return tern_cpu_depthwise.prepare(task, staging, error);
    const tern_dense_params *params = &task->step.params.dense;
    const tern_window *w = &params->window;
    const int64_t *input = in_dims(task, TERN_IN), *filter = in_dims(task, TERN_WEIGHTS);
    const float *weights = tern_cpu_stage(task, TERN_WEIGHTS, TERN_CHANNELS_LAST, &staging),
                *bias = tern_cpu_stage(task, TERN_BIAS, TERN_ROW_MAJOR, &staging);
    tern_cpu_bounds bounds = tern_cpu_fused_clamp(&task->step);
    bool transposed = task->step.op == TERN_OP_CONV_TRANSPOSE;
    enum xnn_status status = (transposed ? xnn_create_deconvolution2d_nhwc_f32 : xnn_create_convolution2d_nhwc_f32)(
        w->pad_begin[0], tern_max(w->pad_end[1], 0), tern_max(w->pad_end[0], 0), w->pad_begin[1], w->kernel[0],
        w->kernel[1], w->stride[0], w->stride[1], w->dilation[0], w->dilation[1], params->groups, filter[1],
        filter[0] / params->groups, tern_view_pixel_stride(in_view(task, TERN_IN)),
        tern_view_pixel_stride(out_view(task, 0)), weights, bias, bounds.low, bounds.high, 0, NULL, NULL, &task->layer);
    TERN_TRY(tern_cpu_check(task, status, error));

    size_t workspace = 0, alignment;
    status = transposed ? xnn_reshape_deconvolution2d_nhwc_f32(task->layer, input[0], input[2], input[3],
                                                               tern_max(-w->pad_end[0], 0), tern_max(-w->pad_end[1], 0),
                                                               NULL, NULL, tern_cpu_layer_pool(task))
                        : xnn_reshape_convolution2d_nhwc_f32(task->layer, input[0], input[2], input[3], &workspace,
                                                             &alignment, NULL, NULL, tern_cpu_layer_pool(task));
    /* Only the multi-pass depthwise kernels, which are not built, would want a workspace. */
    return tern_cpu_check(task, workspace ? xnn_status_unsupported_parameter : status, error);
}

/* Setting up only stores pointers, so neither call can fail once the layer is prepared. */
static void run(const tern_cpu_task *task) {
    if (!task->layer) {
        tern_cpu_depthwise.run(task);
        return;
    }
    if (task->step.op == TERN_OP_CONV_TRANSPOSE)
        xnn_setup_deconvolution2d_nhwc_f32(task->layer, task->in[TERN_IN], task->out[0]);
    else
        xnn_setup_convolution2d_nhwc_f32(task->layer, NULL, task->in[TERN_IN], task->out[0]);
    xnn_run_operator(task->layer, tern_cpu_layer_pool(task));
    tern_cpu_finish(task, true);
}

const tern_cpu_primitive tern_cpu_conv = {needs, prepare, run};
const tern_cpu_primitive tern_cpu_conv_transpose = {needs, prepare, run};
