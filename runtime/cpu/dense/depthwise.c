/* Depthwise convolutions that are transposed, or whose kernels are large. */
#include "cpu/dense/dense.h"
#include "cpu/ops/pixels.h"

enum { XNNPACK_DEPTHWISE_TAPS = 25 };

bool tern_cpu_prefers_depthwise(const tern_step *step) {
    const int64_t *weights = step->inputs[TERN_WEIGHTS].view.shape.dims;
    return weights[1] == 1 && weights[0] == step->params.dense.groups &&
           (step->op == TERN_OP_CONV_TRANSPOSE || weights[2] * weights[3] > XNNPACK_DEPTHWISE_TAPS);
}

/* The packed form is a row of channels for each tap, then one for the bias. */
static tern_needs needs(const tern_step *step, const tern_target *target) {
    const tern_shape *weights = &step->inputs[TERN_WEIGHTS].view.shape;
    tern_needs result = tern_cpu_pixel_needs(step, target);
    result.inputs[TERN_WEIGHTS] = result.inputs[TERN_BIAS] = TERN_LAYOUT_PREPACKED;
    result.packed_bytes = (size_t)(tern_shape_elements(weights) + weights->dims[0]) * sizeof(float);
    return result;
}

static tern_status prepare(tern_cpu_task *task, float *staging, tern_error *error) {
    (void)error;
    staging = task->packed;
    tern_cpu_stage(task, TERN_WEIGHTS, (tern_order){{1, 2, 3, 0}}, &staging);
    tern_cpu_stage(task, TERN_BIAS, TERN_ROW_MAJOR, &staging);
    return TERN_OK;
}

/* The taps along one axis that reach an output: `first`, and every `skip`th after it. */
typedef struct reach {
    int64_t first, skip;
    int64_t source, source_step; /* Where those read, which may be outside the input. */
} reach;

static reach reach_of(const tern_cpu_task *task, int axis, int64_t output) {
    const tern_window *window = &task->step.params.dense.window;
    int stride = window->stride[axis];
    int dilation = window->dilation[axis];
    if (task->step.op == TERN_OP_CONV) {
        return (reach){0, 1, output * stride - window->pad_begin[axis], dilation};
    }
    int64_t spread = output + window->pad_begin[axis];
    if (dilation == 1) {
        return (reach){spread % stride, stride, spread / stride, -1};
    }
    reach r = {.skip = 1};
    while (r.first < window->kernel[axis] && (spread - r.first * dilation) % stride != 0) {
        r.first++;
    }
    while (r.skip < window->kernel[axis] && r.skip * dilation % stride != 0) {
        r.skip++;
    }
    r.source = (spread - r.first * dilation) / stride;
    r.source_step = -r.skip * dilation / stride;
    return r;
}

static void filter_pixel(const tern_cpu_task *task, tern_taps *taps, int64_t n, int64_t y, int64_t x) {
    const int *kernel = task->step.params.dense.window.kernel;
    reach rows = reach_of(task, 0, y);
    reach columns = reach_of(task, 1, x);
    tern_add_tap(task, taps, task->packed + taps->length * kernel[0] * kernel[1], 1);
    tern_flush_taps(task->kernels->mix, taps);
    for (int64_t u = rows.first, row = rows.source; u < kernel[0]; u += rows.skip, row += rows.source_step) {
        for (int64_t v = columns.first, column = columns.source; v < kernel[1];
             v += columns.skip, column += columns.source_step) {
            if (!tern_cpu_inside(task, row, column)) {
                continue;
            }
            taps->sources[taps->count] = tern_cpu_at(task, TERN_IN, n, 0, row, column);
            taps->filters[taps->count] = task->packed + (u * kernel[1] + v) * taps->length;
            if (++taps->count == TERN_MAX_TAPS) {
                tern_flush_taps(task->kernels->filter, taps);
            }
        }
    }
    tern_flush_taps(task->kernels->filter, taps);
}

static void run(const tern_cpu_task *task) {
    tern_cpu_each_pixel(task, filter_pixel, tern_shape_product(&in_view(task, TERN_WEIGHTS)->shape, 2, 4));
    tern_cpu_finish(task, false);
}

const tern_cpu_primitive tern_cpu_depthwise = {.needs = needs, .prepare = prepare, .run = run};
