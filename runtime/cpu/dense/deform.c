/* Deformable convolution (DCN, with or without a mask), by explicit im2col. For a band of pixels at a time, every tap
 * is sampled bilinearly into scratch memory, and those rows are the left operand of the GEMM. */
#include "cpu/dense/gemm.h"
#include "cpu/ops/pixels.h"

/* Samples `length` channels that share both their offsets and their filters, at every tap. `pixel` is the output's
 * image, y and x. `first_tap` is where the taps of their offset group start, in the mask and the offsets. */
static void sample_run(const tern_cpu_task *task, const int64_t *pixel, int64_t channel, int64_t length,
                       int64_t first_tap, float *to) {
    const tern_window *window = &task->step.params.dense.window;
    const int64_t *dims = in_dims(task, TERN_IN);
    const int64_t *strides = in_view(task, TERN_IN)->strides;
    int64_t n = pixel[0];
    int64_t y = pixel[1];
    int64_t x = pixel[2];
    int64_t offset_stride = in_view(task, TERN_OFFSETS)->strides[1];
    static const float no_mask = 1;
    const float *offsets = tern_cpu_at(task, TERN_OFFSETS, n, 2 * first_tap, y, x);
    const float *mask = task->in[TERN_MASK] ? tern_cpu_at(task, TERN_MASK, n, first_tap, y, x) : &no_mask;
    int64_t mask_stride = task->in[TERN_MASK] ? in_view(task, TERN_MASK)->strides[1] : 0;
    tern_samples s; /* Too large to clear for each pixel. */
    s.image = (tern_block){(float *)tern_cpu_at(task, TERN_IN, n, channel, 0, 0), strides[2], strides[3]};
    s.size = (tern_extent){dims[2], dims[3]};
    s.result = to;
    s.result_stride = in_dims(task, TERN_WEIGHTS)[1];
    s.length = length;
    s.count = 0;
    for (int64_t u = 0; u < window->kernel[0]; u++) {
        for (int64_t v = 0; v < window->kernel[1]; v++) {
            if (s.count == TERN_MAX_TAPS) {
                task->kernels->sample(&s);
                s.result += s.count * s.result_stride;
                s.count = 0;
            }
            int64_t tap_y = y * window->stride[0] - window->pad_begin[0] + u * window->dilation[0];
            int64_t tap_x = x * window->stride[1] - window->pad_begin[1] + v * window->dilation[1];
            s.rows[s.count] = (float)tap_y + offsets[0];
            s.columns[s.count] = (float)tap_x + offsets[offset_stride];
            s.weights[s.count] = *mask;
            s.count++;
            offsets += 2 * offset_stride;
            mask += mask_stride;
        }
    }
    task->kernels->sample(&s);
}

/* A pixel's samples are laid out as the weights are: group, tap, channel. */
static void sample_pixels(const tern_cpu_task *task, int64_t first, int64_t count, float *samples) {
    const int64_t *weights = in_dims(task, TERN_WEIGHTS);
    const int64_t *dims = out_dims(task);
    const int64_t channels = in_dims(task, TERN_IN)[1];
    int64_t taps = weights[2] * weights[3];
    int64_t group_channels = weights[1];
    int64_t offset_group_channels = channels / task->step.params.dense.offset_groups;
    tern_shape pixels = TERN_SHAPE(dims[0], dims[2], dims[3]);
    tern_index pixel = tern_index_at(&pixels, first);
    for (; count != 0; count--) {
        /* A run of channels ends where its group or its offset group does. */
        for (int64_t channel = 0, length; channel < channels; channel += length) {
            int64_t within_group = channel % group_channels;
            length = tern_min(group_channels - within_group, offset_group_channels - channel % offset_group_channels);
            int64_t first_tap = channel / offset_group_channels * taps;
            float *group_samples = samples + (channel - within_group) * taps;
            sample_run(task, pixel.at, channel, length, first_tap, group_samples + within_group);
        }
        samples += channels * taps;
        tern_index_next(&pixel, &pixels);
    }
}

static tern_needs needs(const tern_step *step, const tern_target *target) {
    return tern_cpu_gemm_needs(step, target, "sampled panels", sample_pixels);
}

static void run(const tern_cpu_task *task) {
    tern_cpu_run_gemm(task, sample_pixels);
}

const tern_cpu_primitive tern_cpu_deform_conv = {.needs = needs, .prepare = tern_cpu_prepare_gemm, .run = run};
