/* The common depthwise convolution, in small blocks of pixels. A line of blocks gets its activation while it is cached.
 */
#include "cpu/dense.h"
#include "cpu/pixels.h"

#include <string.h>

bool tern_cpu_prefers_depthwise_3x3(const tern_step *step) {
    const tern_window *w = &step->params.dense.window;
    const int64_t *weights = step->inputs[TERN_WEIGHTS].view.shape.dims;
    return step->op == TERN_OP_CONV && weights[1] == 1 && weights[0] == step->params.dense.groups &&
           weights[0] >= TERN_LEAST_CHANNELS && weights[2] == 3 && weights[3] == 3 && w->dilation[0] == 1 &&
           w->dilation[1] == 1 && w->stride[0] == 1 && w->stride[1] == 1 && !step->inputs[TERN_RESIDUAL].type;
}

/* Scratch memory has a pixel of zeros for the padding, and one for each thread's outputs that fall outside. */
static tern_needs needs(const tern_step *step, const tern_target *target) {
    tern_needs result = tern_cpu_depthwise.needs(step, target);
    result.kernel = "depthwise 3x3";
    result.scratch_bytes = (size_t)(step->params.dense.groups * (1L + target->threads)) * sizeof(float);
    return result;
}

static tern_status prepare(tern_cpu_task *task, float *staging, tern_error *error) {
    return tern_cpu_depthwise.prepare(task, staging, error);
}

static void activate(const tern_cpu_task *task, int64_t n, int64_t y) {
    const tern_epilogue *epilogue = &task->step.params.dense.epilogue;
    const int64_t *dims = out_dims(task);
    const int64_t stride = tern_view_pixel_stride(out_view(task, 0));
    tern_block line = {task->out[0] + (n * dims[2] + y) * dims[3] * stride, stride, 1};
    tern_extent extent = {tern_min(TERN_BLOCK_ROWS, dims[2] - y) * dims[3], dims[1]};
    if (stride == dims[1]) extent = (tern_extent){1, extent.rows * extent.columns};
    float *arguments = (float *)epilogue->arguments;
    task->kernels->on_reals(epilogue->activation, line, (tern_block[]){line, {arguments, 0, 0}, {arguments + 1, 0, 0}},
                            extent);
}

static void do_lines(const tern_cpu_task *task, const void *context, int64_t begin, int64_t end, int thread) {
    const tern_window *w = &task->step.params.dense.window;
    const tern_epilogue *epilogue = &task->step.params.dense.epilogue;
    const int64_t *dims = out_dims(task);
    const int64_t lines = tern_divide_up(dims[2], TERN_BLOCK_ROWS);
    bool clamps = epilogue->activation == TERN_FN_CLAMP;
    tern_depthwise_block block = {.weights = task->packed,
                                  .channels = dims[1],
                                  .low = clamps ? epilogue->arguments[0] : -INFINITY,
                                  .high = clamps ? epilogue->arguments[1] : INFINITY};
    float *zeros = task->scratch;
    float *discarded = zeros + (1 + thread) * dims[1];
    (void)context;
    for (; begin < end; begin++) {
        int64_t n = begin / lines, y = begin % lines * TERN_BLOCK_ROWS;
        for (int64_t x = 0; x < dims[3]; x += TERN_BLOCK_COLUMNS) {
            tern_cpu_list_pixels(block.inputs, task->in[TERN_IN], in_view(task, TERN_IN), n, y - w->pad_begin[0],
                                 x - w->pad_begin[1], (tern_extent){TERN_BLOCK_ROWS + 2, TERN_BLOCK_COLUMNS + 2},
                                 zeros);
            tern_cpu_list_pixels(block.outputs, task->out[0], out_view(task, 0), n, y, x,
                                 (tern_extent){TERN_BLOCK_ROWS, TERN_BLOCK_COLUMNS}, discarded);
            task->kernels->depthwise(&block);
        }
        if (!clamps && epilogue->activation != TERN_FN_MOVE) activate(task, n, y);
    }
}

static void run(const tern_cpu_task *task) {
    const int64_t *dims = out_dims(task);
    memset(task->scratch, 0, (size_t)dims[1] * sizeof(float));
    tern_cpu_parallel(task, do_lines, NULL, dims[0] * tern_divide_up(dims[2], TERN_BLOCK_ROWS), 4 * dims[1] * dims[3]);
}

const tern_cpu_primitive tern_cpu_depthwise_3x3 = {.needs = needs, .prepare = prepare, .run = run};
