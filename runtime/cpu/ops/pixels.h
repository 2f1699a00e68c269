/* For primitives that make each output pixel from a few input pixels, vectorised across the channels.
 *
 * A tap is one input pixel and its weight. Taps collect in a list, which is flushed through a kernel when it is full
 * and when the pixel is complete. The kernel takes their weighted sum, or their maximum. */
#ifndef TERN_CPU_OPS_PIXELS_H
#define TERN_CPU_OPS_PIXELS_H

#include "cpu/task.h"
#include <math.h>

/* Adds the taps of the output pixel at (n, y, x). The caller starts the list, and flushes it afterwards. */
typedef void tern_pixel_work(const tern_cpu_task *task, tern_taps *taps, int64_t n, int64_t y, int64_t x);

/* `taps` is about how many each pixel has. */
void tern_cpu_each_pixel(const tern_cpu_task *task, tern_pixel_work *work, int64_t taps);

/* The first input and the output are channels-last. */
tern_needs tern_cpu_pixel_needs(const tern_step *step, const tern_target *target);

/* A pool's weight for each tap is the product of this for its output's row (axis 0) and for its column (axis 1). */
float tern_cpu_pool_weight(const tern_cpu_task *task, int axis, int64_t output);

/* An element of a four-axis input. */
static inline const float *tern_cpu_at(const tern_cpu_task *task, int input, int64_t n, int64_t c, int64_t y,
                                       int64_t x) {
    const int64_t *strides = in_view(task, input)->strides;
    return task->in[input] + n * strides[0] + c * strides[1] + y * strides[2] + x * strides[3];
}

static inline bool tern_cpu_inside(const tern_cpu_task *task, int64_t y, int64_t x) {
    return y >= 0 && y < in_dims(task, 0)[2] && x >= 0 && x < in_dims(task, 0)[3];
}

static inline void tern_start_taps(tern_taps *taps, float *result, int64_t length) {
    taps->result = result;
    taps->length = length;
    taps->maximum = false;
    taps->accumulate = false;
    taps->count = 0;
}

/* Combines the listed taps into the result. The first flush runs even with none, so that the result is always set. */
static inline void tern_flush_taps(tern_taps_kernel *kernel, tern_taps *taps) {
    if (taps->count || !taps->accumulate) {
        kernel(taps);
    }
    taps->accumulate = true;
    taps->count = 0;
}

static inline void tern_add_tap(const tern_cpu_task *task, tern_taps *taps, const float *source, float weight) {
    taps->sources[taps->count] = source;
    taps->weights[taps->count] = weight;
    taps->count++;
    if (taps->count == TERN_MAX_TAPS) {
        tern_flush_taps(task->kernels->mix, taps);
    }
}

/* Bilinear interpolation: adds the four pixels around a point of the first input, which is zero outside. Any
 * coordinates are safe. */
static inline void tern_add_bilinear(const tern_cpu_task *task, tern_taps *taps, int64_t n, int64_t channel, float y,
                                     float x, float weight) {
    if (!(y > -1 && y < (float)in_dims(task, 0)[2] && x > -1 && x < (float)in_dims(task, 0)[3])) {
        return;
    }
    /* These are floors: the cast rounds towards zero, and both coordinates are above -1. */
    int64_t top = (int64_t)y - (y < 0 ? 1 : 0);
    int64_t left = (int64_t)x - (x < 0 ? 1 : 0);
    float down = y - (float)top;
    float across = x - (float)left;
    for (int i = 0; i < 2; i++) {
        for (int j = 0; j < 2; j++) {
            if (tern_cpu_inside(task, top + i, left + j)) {
                tern_add_tap(task, taps, tern_cpu_at(task, 0, n, channel, top + i, left + j),
                             weight * (i ? down : 1 - down) * (j ? across : 1 - across));
            }
        }
    }
}

#endif
