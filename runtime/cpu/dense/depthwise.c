/* Depthwise convolutions that are transposed, or whose windows are large, as a direct convolution: each output pixel
 * gathers its taps, with vectors along the channels. */
#include "cpu/dense/dense.h"
#include "cpu/ops/pixels.h"

/* The largest window that XNNPACK has a depthwise kernel for. */
enum { XNNPACK_DEPTHWISE_TAPS = 25 };

bool tern_cpu_prefers_depthwise(const tern_step *step) {
    const int64_t *weights = step->inputs[TERN_WEIGHTS].view.shape.dims;
    return weights[1] == 1 && weights[0] == step->params.dense.groups &&
           (step->op == TERN_OP_CONV_TRANSPOSE || weights[2] * weights[3] > XNNPACK_DEPTHWISE_TAPS);
}

/* The packed weights are a row of channels for each tap, and then one for the bias:
 *
 *     tap0[c0 c1 ...]  tap1[c0 c1 ...]  ...  bias[c0 c1 ...] */
static tern_needs needs(const tern_step *step, const tern_target *target) {
    const tern_shape *weights = &step->inputs[TERN_WEIGHTS].view.shape;
    tern_needs result = tern_cpu_pixel_needs(step, target);
    result.inputs[TERN_WEIGHTS] = TERN_LAYOUT_PREPACKED;
    result.inputs[TERN_BIAS] = TERN_LAYOUT_PREPACKED;
    result.packed_bytes = (size_t)(tern_shape_elements(weights) + weights->dims[0]) * sizeof(float);
    result.packing = (tern_packing){.layout = "rows of channels"};
    return result;
}

static tern_status prepare(tern_cpu_task *task, float *staging, tern_error *error) {
    (void)error;
    staging = task->packed; /* The staged form is already the packed one. */
    tern_cpu_stage(task, TERN_WEIGHTS, (tern_order){{1, 2, 3, 0}}, &staging);
    tern_cpu_stage(task, TERN_BIAS, TERN_ROW_MAJOR, &staging);
    return TERN_OK;
}

/* The taps along one axis that axis_taps an output: `first`, and every `skip`th after it. */
typedef struct axis_taps {
    int64_t first;
    int64_t skip;
    int64_t source;      /* The input that the first reads, which may be outside the image. */
    int64_t source_skip; /* From there to the input of the next. */
} axis_taps;

/* In a transposed layer, tap k takes input i to the output i * stride + k * dilation - padding. So an output is reached
 * only by the taps for which i is a whole number, and later taps read earlier inputs. */
static axis_taps taps_along(const tern_cpu_task *task, int axis, int64_t output) {
    const tern_window *window = &task->step.params.dense.window;
    int stride = window->stride[axis];
    int dilation = window->dilation[axis];
    if (task->step.op == TERN_OP_CONV) {
        return (axis_taps){
            .first = 0, .skip = 1, .source = output * stride - window->pad_begin[axis], .source_skip = dilation};
    }
    int64_t padded_output = output + window->pad_begin[axis];
    if (dilation == 1) {
        return (axis_taps){
            .first = padded_output % stride, .skip = stride, .source = padded_output / stride, .source_skip = -1};
    }
    axis_taps r = {.skip = 1};
    while (r.first < window->kernel[axis] && (padded_output - r.first * dilation) % stride != 0) {
        r.first++;
    }
    while (r.skip < window->kernel[axis] && r.skip * dilation % stride != 0) {
        r.skip++;
    }
    r.source = (padded_output - r.first * dilation) / stride;
    r.source_skip = -r.skip * dilation / stride;
    return r;
}

static void filter_pixel(const tern_cpu_task *task, tern_taps *taps, int64_t n, int64_t y, int64_t x) {
    const int *kernel = task->step.params.dense.window.kernel;
    axis_taps rows = taps_along(task, 0, y);
    axis_taps columns = taps_along(task, 1, x);
    const float *bias = task->packed + taps->length * kernel[0] * kernel[1];
    tern_add_tap(task, taps, bias, 1);
    tern_flush_taps(task->kernels->mix, taps);
    for (int64_t u = rows.first, row = rows.source; u < kernel[0]; u += rows.skip, row += rows.source_skip) {
        for (int64_t v = columns.first, column = columns.source; v < kernel[1];
             v += columns.skip, column += columns.source_skip) {
            if (!tern_cpu_inside(task, row, column)) {
                continue;
            }
            taps->sources[taps->count] = tern_cpu_at(task, TERN_IN, n, 0, row, column);
            taps->filters[taps->count] = task->packed + (u * kernel[1] + v) * taps->length;
            taps->count++;
            if (taps->count == TERN_MAX_TAPS) {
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
