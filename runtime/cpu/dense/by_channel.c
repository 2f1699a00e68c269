/* A 3x3 convolution as a plain GEMM on the weights that Winograd's method keeps, which are [channel][tap][TERN_PANEL].
 * It serves a plan whose image is too small for that method, beside one whose image is not; see cpu/reuse.c. Each
 * window is written out in the same order, by explicit im2col, which costs little when there are few of them. */
#include "cpu/dense/dense.h"
#include "cpu/dense/gemm.h"
#include "cpu/dense/winograd_tiling.h"

enum { SIDE = 3 };

/* Writes one tap of every channel. `from` is NULL in the padding. */
static void spread_tap(float *to, const float *from, int64_t channels) {
    for (int64_t channel = 0; channel < channels; channel++) {
        to[channel * TERN_WINOGRAD_TAPS] = from ? from[channel] : 0;
    }
}

static void write_windows(const tern_cpu_task *task, int64_t first, int64_t count, float *rows) {
    const tern_window *window = &task->step.params.dense.window;
    const tern_view *image = in_view(task, TERN_IN);
    const int64_t channels = image->shape.dims[1];
    const tern_shape pixels = TERN_SHAPE(out_dims(task)[0], out_dims(task)[2], out_dims(task)[3]);
    for (int64_t row = 0; row < count; row++) {
        tern_index pixel = tern_index_at(&pixels, first + row);
        for (int tap = 0; tap < TERN_WINOGRAD_TAPS; tap++) {
            int64_t y = pixel.at[1] * window->stride[0] - window->pad_begin[0] + tap / SIDE;
            int64_t x = pixel.at[2] * window->stride[1] - window->pad_begin[1] + tap % SIDE;
            bool is_inside = y >= 0 && y < image->shape.dims[2] && x >= 0 && x < image->shape.dims[3];
            const int64_t at[] = {pixel.at[0], 0, y, x};
            const float *from = is_inside ? task->in[TERN_IN] + tern_view_offset(image, at) : NULL;
            spread_tap(rows + row * channels * TERN_WINOGRAD_TAPS + tap, from, channels);
        }
    }
}

static tern_needs needs(const tern_step *step, const tern_target *target) {
    tern_needs result = tern_cpu_gemm_needs(step, target, "panels by channel", write_windows);
    result.packing = tern_cpu_packing_by_channel(step);
    return result;
}

static tern_status prepare(tern_cpu_task *task, float *staging, tern_error *error) {
    const tern_cpu_layer layer = tern_cpu_layer_of(&task->step);
    (void)error;
    for (int64_t panel = 0; panel < layer.panels; panel++) {
        float *to = tern_cpu_panel(task, &layer, layer.depth * TERN_PANEL, panel);
        tern_cpu_read_panel(task, &layer, task->step.inputs[TERN_WEIGHTS].constant, panel, to, staging);
    }
    return TERN_OK;
}

static void run(const tern_cpu_task *task) {
    tern_cpu_run_gemm(task, write_windows);
}

const tern_cpu_primitive tern_cpu_gemm_by_channel = {.needs = needs, .prepare = prepare, .run = run};
