/* A model's first convolution, whose picture is FP32 and whose result is FP16.
 *
 * FP16 multiplies twice as fast, but nothing is known of an input: a depth map in millimetres would overflow, or lose
 * its small differences. So each run converts the picture and measures it. One of the usual size and contrast goes to
 * the FP16 product, and any other to the FP32 one. The layer is small, and is packed for both:
 *
 *     packed    | the largest input that suits FP16 | FP32 panels | FP16 panels |
 *     scratch   | each thread's peak | the picture in FP16 | the product's own | */
#include "cpu/dense/dense.h"
#include "cpu/dense/gemm.h"
#include "cpu/dense/winograd_tiling.h"

#include <math.h>

enum { MOST_CHANNELS = 4, LINE_BYTES = 64 };

bool tern_cpu_is_first_layer(const tern_step *step) {
    const tern_dense_params *params = &step->params.dense;
    const tern_operand *input = &step->inputs[TERN_IN];
    return input->type == TERN_FLOAT32 && step->outputs->type == TERN_FLOAT16 &&
           input->view.shape.dims[1] <= MOST_CHANNELS && params->groups == 1 && !params->exact &&
           !tern_window_is_pointwise(&params->window);
}

/* The layer as a plain GEMM whose factors have this type. */
static tern_step as_gemm(const tern_step *step, const tern_target *target, tern_type type) {
    tern_step gemm = *step;
    gemm.method = TERN_CPU_IM2COL;
    if (type == TERN_FLOAT16) {
        gemm.inputs[TERN_IN].type = type;
        gemm.inputs[TERN_IN].view = tern_view_ordered(&step->inputs[TERN_IN].view.shape, TERN_CHANNELS_LAST);
    }
    gemm.needs = tern_cpu_gemm.needs(&gemm, target);
    return gemm;
}

static size_t peaks_bytes(int threads) {
    return (size_t)tern_round_up(threads * (int64_t)sizeof(float), LINE_BYTES);
}

static size_t picture_bytes(const tern_step *step) {
    int64_t elements = tern_shape_elements(&step->inputs[TERN_IN].view.shape);
    return (size_t)tern_round_up(elements * tern_stored_size(TERN_FLOAT16), LINE_BYTES);
}

static tern_needs needs(const tern_step *step, const tern_target *target) {
    const tern_needs halves = as_gemm(step, target, TERN_FLOAT16).needs;
    tern_needs result = as_gemm(step, target, TERN_FLOAT32).needs;
    result.kernel = "fp16 first layer";
    result.packing.layout = "first layer";
    result.packed_bytes += LINE_BYTES + halves.packed_bytes;
    result.scratch_bytes = (size_t)tern_max((int64_t)result.scratch_bytes, (int64_t)halves.scratch_bytes);
    result.scratch_bytes += peaks_bytes(target->threads) + picture_bytes(step);
    return result;
}

static tern_cpu_task gemm_task(const tern_cpu_task *task, tern_type type) {
    const tern_target target = {.threads = task->threads, .details = task->options};
    tern_cpu_task gemm = *task;
    gemm.step = as_gemm(&task->step, &target, TERN_FLOAT32);
    gemm.packed += LINE_BYTES / sizeof(float);
    if (type == TERN_FLOAT16) {
        gemm.packed += gemm.step.needs.packed_bytes / sizeof(float);
        gemm.step = as_gemm(&task->step, &target, TERN_FLOAT16);
    }
    return gemm;
}

/* Up to this, no partial sum can overflow. It is 0 if the weights lie among FP16's subnormal numbers. */
static float largest_safe_input(const tern_array *weights) {
    const double usual_input = 512;
    const double largest_sum = 32768;
    const double least_weight = 0x1p-11;
    double gain = 0;
    double largest_weight = 0;
    for (int64_t filter = 0; filter < weights->view.shape.dims[0]; filter++) {
        tern_array own = tern_array_slice(weights, 0, filter, 1, 1);
        double total = 0;
        TERN_EACH_INDEX (index, &own.view.shape) {
            double magnitude = fabs(tern_array_real(&own, index.at));
            total += magnitude;
            largest_weight = fmax(largest_weight, magnitude);
        }
        gain = fmax(gain, total);
    }
    bool fits = largest_weight >= least_weight && largest_weight <= largest_sum;
    return fits ? (float)fmin(usual_input, largest_sum / gain) : 0;
}

static tern_status prepare(tern_cpu_task *task, float *staging, tern_error *error) {
    tern_cpu_task floats = gemm_task(task, TERN_FLOAT32);
    tern_cpu_task halves = gemm_task(task, TERN_FLOAT16);
    task->packed[0] = largest_safe_input(task->step.inputs[TERN_WEIGHTS].constant);
    TERN_TRY(tern_cpu_prepare_gemm(&floats, staging, error));
    return tern_cpu_prepare_gemm(&halves, staging, error);
}

static char *picture_of(const tern_cpu_task *task) {
    return (char *)task->scratch + peaks_bytes(task->threads);
}

static void convert_lines(const tern_cpu_task *task, const void *context, int64_t begin, int64_t end, int thread) {
    const tern_view *view = in_view(task, TERN_IN);
    const int64_t *dims = view->shape.dims;
    const int64_t line_bytes = dims[3] * dims[1] * tern_stored_size(TERN_FLOAT16);
    float *peak = (float *)task->scratch + thread;
    (void)context;
    for (int64_t line = begin; line < end; line++) {
        const int64_t image = line / dims[2];
        const int64_t row = line % dims[2];
        float *from = task->in[TERN_IN] + image * view->strides[0] + row * view->strides[2];
        float own = task->options->low_precision_kernels->narrow_pixels(
            picture_of(task) + line * line_bytes, (tern_block){from, view->strides[3], view->strides[1]},
            (tern_extent){dims[3], dims[1]});
        *peak = isnan(own) ? INFINITY : fmaxf(*peak, own);
    }
}

/* Returns the picture's largest magnitude. */
static float convert_picture(const tern_cpu_task *task) {
    const int64_t *dims = in_dims(task, TERN_IN);
    float *peaks = task->scratch;
    for (int thread = 0; thread < task->threads; thread++) {
        peaks[thread] = 0;
    }
    tern_cpu_parallel(task, convert_lines, NULL, dims[0] * dims[2], dims[1] * dims[3]);
    float peak = 0;
    for (int thread = 0; thread < task->threads; thread++) {
        peak = fmaxf(peak, peaks[thread]);
    }
    return peak;
}

/* FP16 sums are rounded at the size of a picture's brightness. If that dwarfs its contrast, and the weights or the bias
 * cancel it, little would be left. This judges by a sample of the pixels, along a diagonal that wraps round. */
static bool has_contrast(const tern_cpu_task *task, int64_t image) {
    enum { SAMPLES = 256, SWEEPS = 17, MOST_BRIGHTNESS_PER_CONTRAST = 8 };
    const tern_view *view = in_view(task, TERN_IN);
    const int64_t *dims = view->shape.dims;
    double squared_means = 0;
    double variances = 0;
    for (int64_t channel = 0; channel < dims[1]; channel++) {
        const float *plane = task->in[TERN_IN] + image * view->strides[0] + channel * view->strides[1];
        double sum = 0;
        double squares = 0;
        for (int64_t i = 0; i < SAMPLES; i++) {
            const int64_t y = i * dims[2] / SAMPLES;
            const int64_t x = i * SWEEPS % SAMPLES * dims[3] / SAMPLES;
            const double value = plane[y * view->strides[2] + x * view->strides[3]];
            sum += value;
            squares += value * value;
        }
        const double mean = sum / SAMPLES;
        squared_means += mean * mean;
        variances += squares / SAMPLES - mean * mean;
    }
    return sqrt(squared_means) <= MOST_BRIGHTNESS_PER_CONTRAST * sqrt(variances);
}

static void run(const tern_cpu_task *task) {
    const float least_peak = 0x1p-6F;
    const float peak = convert_picture(task);
    bool suits_halves = peak >= least_peak && peak <= task->packed[0];
    for (int64_t image = 0; image < in_dims(task, TERN_IN)[0]; image++) {
        suits_halves = suits_halves && has_contrast(task, image);
    }
    tern_cpu_task gemm = gemm_task(task, suits_halves ? TERN_FLOAT16 : TERN_FLOAT32);
    gemm.scratch = picture_of(task) + picture_bytes(&task->step);
    if (suits_halves) {
        gemm.in[TERN_IN] = (float *)picture_of(task);
    }
    tern_cpu_run_gemm(&gemm, NULL);
}

const tern_cpu_primitive tern_cpu_first_layer = {.needs = needs, .prepare = prepare, .run = run};
