/* The parallel loop over output pixels; and max and average pools of any window, computed a pixel at a time. */
#include "cpu/ops/pixels.h"

#include "cpu/dense/dense.h"

static void do_pixels(const tern_cpu_task *task, const void *context, int64_t begin, int64_t end, int thread) {
    tern_pixel_work *work = *(tern_pixel_work *const *)context;
    const int64_t *dims = out_dims(task);
    const int64_t stride = tern_view_pixel_stride(out_view(task, 0));
    tern_shape pixels = TERN_SHAPE(dims[0], dims[2], dims[3]);
    tern_taps taps;
    (void)thread;
    for (tern_index pixel = tern_index_at(&pixels, begin); begin < end; begin++, tern_index_next(&pixel, &pixels)) {
        tern_start_taps(&taps, task->out[0] + begin * stride, dims[1]);
        work(task, &taps, pixel.at[0], pixel.at[1], pixel.at[2]);
        tern_flush_taps(task->kernels->mix, &taps);
    }
}

void tern_cpu_each_pixel(const tern_cpu_task *task, tern_pixel_work *work, int64_t taps) {
    const int64_t *dims = out_dims(task);
    enum { TAP_OVERHEAD = 8 }; /* Listing a tap counts as much work as so many channels. */
    int64_t cost = (dims[1] + TAP_OVERHEAD) * tern_min(taps, TERN_CPU_SMALL_WORK);
    tern_cpu_parallel(task, do_pixels, &work, dims[0] * dims[2] * dims[3], cost);
}

tern_needs tern_cpu_pixel_needs(const tern_step *step, const tern_target *target) {
    (void)step, (void)target;
    return (tern_needs){.kernel = "vector", .inputs = {TERN_LAYOUT_PIXELS}, .outputs = {TERN_LAYOUT_PIXELS}};
}

/* How many taps of a window fall before `limit`, when its first is at `origin`. */
static int64_t taps_before(const tern_window *window, int axis, int64_t origin, int64_t limit) {
    int64_t distance = tern_max(limit - origin, 0);
    return tern_min(window->dilation[axis] == 1 ? distance : tern_divide_up(distance, window->dilation[axis]),
                    window->kernel[axis]);
}

static int64_t origin_of(const tern_window *window, int axis, int64_t output) {
    return output * window->stride[axis] - window->pad_begin[axis];
}

/* One kind of average counts only the taps inside the image. The other counts those in the padding too. */
static int64_t divisor_along(const tern_cpu_task *task, int axis, int64_t output) {
    const tern_pool_params *params = &task->step.params.pool;
    const tern_window *window = &params->window;
    const int64_t size = in_dims(task, 0)[2 + axis];
    const int64_t origin = origin_of(window, axis, output);
    if (params->kind == TERN_POOL_MAX) {
        return 1;
    }
    if (params->kind == TERN_POOL_AVERAGE) {
        return tern_max(taps_before(window, axis, origin, size) - taps_before(window, axis, origin, 0), 1);
    }
    return tern_max(taps_before(window, axis, origin, size + window->pad_end[axis]), 1);
}

float tern_cpu_pool_weight(const tern_cpu_task *task, int axis, int64_t output) {
    return 1 / (float)divisor_along(task, axis, output);
}

static void pool_pixel(const tern_cpu_task *task, tern_taps *taps, int64_t n, int64_t y, int64_t x) {
    const tern_window *window = &task->step.params.pool.window;
    int64_t origin[2];
    int64_t first[2];
    int64_t end[2];
    for (int axis = 0; axis < 2; axis++) {
        origin[axis] = origin_of(window, axis, axis == 0 ? y : x);
        first[axis] = taps_before(window, axis, origin[axis], 0);
        end[axis] = taps_before(window, axis, origin[axis], in_dims(task, 0)[2 + axis]);
    }
    taps->maximum = task->step.params.pool.kind == TERN_POOL_MAX;
    float weight = 1 / (float)(divisor_along(task, 0, y) * divisor_along(task, 1, x));
    for (int64_t i = first[0]; i < end[0]; i++) {
        for (int64_t j = first[1]; j < end[1]; j++) {
            int64_t row = origin[0] + i * window->dilation[0];
            int64_t column = origin[1] + j * window->dilation[1];
            tern_add_tap(task, taps, tern_cpu_at(task, 0, n, 0, row, column), weight);
        }
    }
}

static void run_pool(const tern_cpu_task *task) {
    const int *kernel = task->step.params.pool.window.kernel;
    tern_cpu_each_pixel(task, pool_pixel, (int64_t)kernel[0] * kernel[1]);
}

static const tern_cpu_primitive *choose_pool(const tern_step *step, bool xnnpack_only) {
    static const tern_cpu_primitive by_taps = {.needs = tern_cpu_pixel_needs, .run = run_pool};
    if (tern_cpu_suits_planes(step)) {
        return &tern_cpu_planes;
    }
    return !xnnpack_only && tern_cpu_suits_blocks(step) ? &tern_cpu_blocks : &by_taps;
}

const tern_cpu_primitive tern_cpu_pool = {.choose = choose_pool};
