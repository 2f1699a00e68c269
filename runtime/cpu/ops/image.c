/* image: prepares a camera frame as a model's input, with arch/image.c. Threads share the result's rows. */
#include "cpu/task.h"

#include <string.h>

/* The second input is the byte at which the frame starts, and may go on with a window. */
enum { FRAMES, PLACEMENT };

/* A thread has three rows as wide as the frame: two of the source, and their blend. It also has one sampled row as
 * wide as the result, and two tables that give each sample's column and fraction. */
static size_t scratch_words(const tern_image_params *params) {
    enum { PLANES = 3, FRAME_ROWS = 3, TABLES = 2, CACHE_LINE_WORDS = 16 };
    int64_t frame_words = tern_image_pitch(params) * FRAME_ROWS * PLANES;
    int64_t result_words = (int64_t)params->result_size[1] * (PLANES + TABLES);
    return (size_t)tern_round_up(frame_words + result_words, CACHE_LINE_WORDS);
}

static tern_needs needs(const tern_step *step, const tern_target *target) {
    return (tern_needs){.kernel = "vector",
                        .inputs = {TERN_LAYOUT_DENSE, TERN_LAYOUT_DENSE},
                        .outputs = {TERN_LAYOUT_PIXELS},
                        .scratch_bytes = scratch_words(&step->params.image) * sizeof(float) * (size_t)target->threads};
}

static void make_rows(const tern_cpu_task *task, const void *frame, int64_t begin, int64_t end, int thread) {
    tern_image_params params = task->step.params.image;
    if (in_dims(task, PLACEMENT)[0] > 1) {
        memcpy(&params.window, task->in[PLACEMENT] + 1, sizeof params.window);
    }
    tern_block pixels = {task->out[0], out_view(task, 0)->strides[2], tern_view_pixel_stride(out_view(task, 0))};
    task->kernels->image(&params, frame, pixels, (float *)task->scratch + scratch_words(&params) * (size_t)thread,
                         begin, end);
}

static void run(const tern_cpu_task *task) {
    const tern_image_params *params = &task->step.params.image;
    int64_t all_bytes = in_dims(task, FRAMES)[0] * (int64_t)sizeof(int32_t);
    int64_t start = tern_clamp(*tern_cpu_integers(task->in[PLACEMENT]), 0, all_bytes - params->bytes);
    tern_cpu_parallel(task, make_rows, (const uint8_t *)task->in[FRAMES] + start, params->result_size[0],
                      6L * params->size[1]);
}

const tern_cpu_primitive tern_cpu_image = {.needs = needs, .run = run};
