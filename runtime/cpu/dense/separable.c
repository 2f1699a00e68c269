/* A depthwise-separable convolution, fused. The depthwise layer, or a gate on the channels, is the loader of the 1x1
 * layer's GEMM. It makes a band of rows at a time, so that they stay in the cache. */
#include "cpu/dense/gemm.h"
#include "cpu/ops/pixels.h"

/* A 1x1 window only multiplies each channel by its own factor. */
static void gate_rows(const tern_cpu_task *task, int64_t first, int64_t count, tern_block to) {
    int64_t stride = tern_view_pixel_stride(in_view(task, TERN_IN));
    tern_block factors[] = {{task->in[TERN_IN] + first * stride, stride, 1}, {task->in[TERN_TAPS], 0, 1}};
    task->kernels->on_reals(TERN_FN_MUL, to, factors, (tern_extent){count, in_dims(task, TERN_IN)[1]});
}

/* Applies the depthwise window for one output pixel, which is numbered across all images. */
static void filter_pixel(const tern_cpu_task *task, int64_t pixel, float *to) {
    const tern_window *w = &task->step.params.dense.window;
    const int64_t *dims = out_dims(task);
    int64_t line = pixel / dims[3];
    int64_t top = line % dims[2] * w->stride[0] - w->pad_begin[0];
    int64_t left = pixel % dims[3] * w->stride[1] - w->pad_begin[1];
    const float *filter = task->in[TERN_TAPS];
    tern_taps taps;
    tern_start_taps(&taps, to, in_dims(task, TERN_IN)[1]);
    for (int64_t row = 0; row < w->kernel[0]; row++) {
        for (int64_t column = 0; column < w->kernel[1]; column++, filter += taps.length) {
            int64_t y = top + row * w->dilation[0];
            int64_t x = left + column * w->dilation[1];
            if (!tern_cpu_inside(task, y, x)) {
                continue;
            }
            taps.sources[taps.count] = tern_cpu_at(task, TERN_IN, line / dims[2], 0, y, x);
            taps.filters[taps.count] = filter;
            taps.count++;
            if (taps.count == TERN_MAX_TAPS) {
                tern_flush_taps(task->kernels->filter, &taps);
            }
        }
    }
    tern_flush_taps(task->kernels->filter, &taps);
}

static void make_rows(const tern_cpu_task *task, int64_t first, int64_t count, float *to) {
    const tern_dense_params *params = &task->step.params.dense;
    int64_t channels = in_dims(task, TERN_IN)[1];
    int64_t taps = (int64_t)params->window.kernel[0] * params->window.kernel[1];
    tern_block rows = {to, channels, 1};
    tern_extent extent = {count, channels};
    if (tern_window_is_pointwise(&params->window)) {
        gate_rows(task, first, count, rows);
    } else {
        for (int64_t i = 0; i < count; i++) {
            filter_pixel(task, first + i, to + i * channels);
        }
    }

    /* The depthwise layer's own epilogue: its bias, which follows the taps, its activation, and requantisation. */
    tern_block terms[] = {rows, {task->in[TERN_TAPS] + taps * channels, 0, 1}};
    if (in_dims(task, TERN_TAPS)[0] > taps) {
        task->kernels->on_reals(TERN_FN_ADD, rows, terms, extent);
    }
    tern_epilogue inner = params->inner;
    tern_block arguments[] = {rows, {&inner.arguments[0], 0, 0}, {&inner.arguments[1], 0, 0}};
    if (tern_has_activation(&inner)) {
        task->kernels->on_reals(inner.activation, rows, arguments, extent);
    }
    tern_block encoding[] = {rows, {&inner.last.scale, 0, 0}, {&inner.last.zero, 0, 0}};
    if (inner.last.scale != 0) {
        task->kernels->on_reals(TERN_FN_QUANTIZE, rows, encoding, extent);
    }
}

static tern_needs needs(const tern_step *step, const tern_target *target) {
    tern_needs result = tern_cpu_gemm_needs(step, target, "filtered panels", make_rows);
    result.inputs[TERN_TAPS] = TERN_LAYOUT_DENSE;
    return result;
}

static void run(const tern_cpu_task *task) {
    tern_cpu_run_gemm(task, make_rows);
}

const tern_cpu_primitive tern_cpu_separable_conv = {.needs = needs, .prepare = tern_cpu_prepare_gemm, .run = run};
