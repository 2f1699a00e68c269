/* deform_conv, a band of pixels at a time: sample every tap into scratch memory, then multiply as a 1x1 convolution. */
#include "cpu/dense.h"
#include "cpu/pixels.h"

enum { BAND_BYTES_PER_THREAD = 256 * 1024, BAND_UNIT = 30 /* A whole number of XNNPACK's 5- and 6-row tiles. */ };

static int64_t sampled_per_pixel(const tern_step *step) {
    return tern_shape_product(&step->inputs[TERN_WEIGHTS].view.shape, 1, 4) * step->params.dense.groups;
}

static int64_t pixel_count(const tern_step *step) {
    const int64_t *dims = step->outputs[0].view.shape.dims;
    return dims[0] * dims[2] * dims[3];
}

/* Bands are all alike, so that one operator serves. The last overlaps the one before, by as little as it can. */
static int64_t band_pixels(const tern_step *step, int threads) {
    int64_t fitting =
        tern_max(BAND_BYTES_PER_THREAD / (int64_t)sizeof(float) / sampled_per_pixel(step) / BAND_UNIT, 1) * BAND_UNIT *
        threads;
    return tern_divide_up(pixel_count(step), tern_divide_up(pixel_count(step), fitting));
}

static tern_needs needs(const tern_step *step, const tern_target *target) {
    int groups = step->params.dense.groups;
    tern_needs result =
        tern_cpu_packed_needs("vector+xnnpack", TERN_LAYOUT_PIXELS, groups,
                              step->outputs[0].view.shape.dims[1] / groups, sampled_per_pixel(step) / groups);
    result.overread = 0;
    result.scratch_bytes =
        (size_t)(band_pixels(step, target->threads) * sampled_per_pixel(step)) * sizeof(float) + XNN_EXTRA_BYTES;
    return result;
}

static tern_status prepare(tern_cpu_task *task, float *staging, tern_error *error) {
    const float *weights = tern_cpu_stage(task, TERN_WEIGHTS, TERN_CHANNELS_LAST, &staging),
                *bias = tern_cpu_stage(task, TERN_BIAS, TERN_ROW_MAJOR, &staging);
    tern_cpu_bounds bounds = tern_cpu_fused_clamp(&task->step);
    int64_t groups = task->step.params.dense.groups, depth = sampled_per_pixel(&task->step);
    enum xnn_status status = xnn_create_convolution2d_nhwc_f32(
        0, 0, 0, 0, 1, 1, 1, 1, 1, 1, groups, depth / groups, out_dims(task)[1] / groups, depth,
        tern_view_pixel_stride(out_view(task, 0)), weights, bias, bounds.low, bounds.high, 0, NULL, NULL, &task->layer);
    TERN_TRY(tern_cpu_check(task, status, error));
    size_t workspace, alignment;
    status = xnn_reshape_convolution2d_nhwc_f32(task->layer, 1, 1, band_pixels(&task->step, task->threads), &workspace,
                                                &alignment, NULL, NULL, tern_cpu_layer_pool(task));
    return tern_cpu_check(task, status, error);
}

/* Samples `length` channels that share both their offsets and their filters, at every tap. */
static void sample_run(const tern_cpu_task *task, const int64_t *pixel, int64_t channel, int64_t length,
                       int64_t first_tap, float *to) {
    const tern_window *window = &task->step.params.dense.window;
    int64_t n = pixel[0], y = pixel[1], x = pixel[2], tap = first_tap;
    tern_taps taps;
    for (int64_t u = 0; u < window->kernel[0]; u++) {
        for (int64_t v = 0; v < window->kernel[1]; v++, tap++, to += in_dims(task, TERN_WEIGHTS)[1]) {
            float row = (float)(y * window->stride[0] - window->pad_begin[0] + u * window->dilation[0]) +
                        *tern_cpu_at(task, TERN_OFFSETS, n, 2 * tap, y, x);
            float column = (float)(x * window->stride[1] - window->pad_begin[1] + v * window->dilation[1]) +
                           *tern_cpu_at(task, TERN_OFFSETS, n, 2 * tap + 1, y, x);
            tern_start_taps(&taps, to, length);
            tern_add_bilinear(task, &taps, n, channel, row, column,
                              task->in[TERN_MASK] ? *tern_cpu_at(task, TERN_MASK, n, tap, y, x) : 1);
            task->kernels->mix(&taps);
        }
    }
}

/* A pixel's samples are laid out as the weights are: group, tap, channel. */
static void sample_pixels(const tern_cpu_task *task, const void *context, int64_t begin, int64_t end, int thread) {
    const int64_t *weights = in_dims(task, TERN_WEIGHTS), *dims = out_dims(task), channels = in_dims(task, TERN_IN)[1];
    int64_t taps = weights[2] * weights[3], per_group = weights[1],
            per_offsets = channels / task->step.params.dense.offset_groups;
    tern_shape pixels = TERN_SHAPE(dims[0], dims[2], dims[3]);
    (void)thread;
    for (tern_index pixel = tern_index_at(&pixels, *(const int64_t *)context + begin); begin < end;
         begin++, tern_index_next(&pixel, &pixels)) {
        float *samples = (float *)task->scratch + begin * channels * taps;
        for (int64_t channel = 0, length; channel < channels; channel += length) {
            int64_t within = channel % per_group;
            length = tern_min(per_group - within, per_offsets - channel % per_offsets);
            sample_run(task, pixel.at, channel, length, channel / per_offsets * taps,
                       samples + (channel - within) * taps + within);
        }
    }
}

static void run(const tern_cpu_task *task) {
    int64_t pixels = pixel_count(&task->step), band = band_pixels(&task->step, task->threads);
    for (int64_t done = 0; done < pixels; done += band) {
        int64_t first = tern_min(done, pixels - band);
        tern_cpu_parallel(task, sample_pixels, &first, band, sampled_per_pixel(&task->step));
        xnn_setup_convolution2d_nhwc_f32(task->layer, NULL, task->scratch,
                                         task->out[0] + first * tern_view_pixel_stride(out_view(task, 0)));
        xnn_run_operator(task->layer, tern_cpu_layer_pool(task));
    }
    tern_cpu_finish(task, true);
}

const tern_cpu_primitive tern_cpu_deform_conv = {needs, prepare, run};
