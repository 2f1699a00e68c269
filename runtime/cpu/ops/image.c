/* Prepares a camera frame. Threads share the rows of the result. */
#include "cpu/task.h"

#include <string.h>

/* Three planes each of two source rows, their blend, and a sampled row; and the columns and shares of that. */
static size_t scratch_words(const tern_image_params *params) {
    return (size_t)tern_round_up(9 * tern_image_pitch(params) + 5L * params->result_size[1], 16);
}

static tern_needs needs(const tern_step *step, const tern_target *target) {
    return (tern_needs){.kernel = "vector",
                        .inputs = {TERN_LAYOUT_DENSE, TERN_LAYOUT_DENSE},
                        .outputs = {TERN_LAYOUT_PIXELS},
                        .scratch_bytes = scratch_words(&step->params.image) * sizeof(float) * (size_t)target->threads};
}

static void prepare_rows(const tern_cpu_task *task, const void *frame, int64_t begin, int64_t end, int thread) {
    tern_image_params params = task->step.params.image;
    if (in_dims(task, 1)[0] > 1) {
        memcpy(&params.window, task->in[1] + 1, sizeof params.window);
    }
    tern_block pixels = {task->out[0], out_view(task, 0)->strides[2], tern_view_pixel_stride(out_view(task, 0))};
    task->kernels->image(&params, frame, pixels, (float *)task->scratch + scratch_words(&params) * (size_t)thread,
                         begin, end);
}

static void run(const tern_cpu_task *task) {
    const tern_image_params *params = &task->step.params.image;
    int64_t start = tern_clamp(*tern_cpu_integers(task->in[1]), 0, 4 * in_dims(task, 0)[0] - params->bytes);
    tern_cpu_parallel(task, prepare_rows, (const uint8_t *)task->in[0] + start, params->result_size[0],
                      6L * params->size[1]);
}

const tern_cpu_primitive tern_cpu_image = {.needs = needs, .run = run};
