/* Depthwise layers of 3x3 or 5x5, and the usual max-pools, in small blocks of pixels. Under a dilation, the pixels of a
 * block are as far apart as the taps, so they still share their inputs. Two lines get their epilogue while they are
 * cached. */
#include "cpu/dense/dense.h"
#include "cpu/dense/panels.h"
#include "cpu/ops/taps.h"
#include "graph/quantization.h"

#include <math.h>
#include <string.h>

static const tern_window *window_of(const tern_step *step) {
    return step->op == TERN_OP_POOL ? &step->params.pool.window : &step->params.dense.window;
}

static bool has_kernel(const tern_step *step, int side, int stride) {
    const int64_t *weights = step->inputs[TERN_WEIGHTS].view.shape.dims;
    if (step->op == TERN_OP_POOL) {
        return step->params.pool.kind == TERN_POOL_MAX &&
               (stride == 1 ? side == 3 || side == 5 : stride == 2 && (side == 2 || side == 3));
    }
    return step->op == TERN_OP_CONV && weights[1] == 1 && weights[0] == step->params.dense.groups &&
           (side == 3 || side == 5) && stride <= 2;
}

bool tern_cpu_suits_blocks(const tern_step *step) {
    const tern_window *w = window_of(step);
    int side = w->kernel[0];
    int stride = w->stride[0];
    bool suits = has_kernel(step, side, stride);
    for (int axis = 0; axis < 2; axis++) {
        suits = suits && w->kernel[axis] == side && w->stride[axis] == stride &&
                (stride == 1 || w->dilation[axis] == 1) &&
                (step->op == TERN_OP_CONV || tern_max(w->pad_begin[axis], w->pad_end[axis]) < side);
    }
    return suits && step->outputs->view.shape.dims[1] >= TERN_LEAST_CHANNELS;
}

/* Scratch memory has a line of padding; and for each thread, two lines of sums and a pixel for those that fall outside.
 */
static int64_t line_floats(const tern_step *step) {
    const tern_view *input = &step->inputs[TERN_IN].view;
    int64_t input_floats = input->shape.dims[3] * tern_max(tern_view_pixel_stride(input), input->shape.dims[1]);
    return tern_round_up(tern_max(input_floats, step->outputs->view.shape.dims[3] * tern_cpu_tap_pitch(step)),
                         TERN_PANEL);
}

static tern_needs needs(const tern_step *step, const tern_target *target) {
    tern_type type = tern_cpu_tap_type(step, tern_cpu_options_of(target));
    int64_t sums = TERN_BLOCK_ROWS * step->outputs->view.shape.dims[3] * tern_cpu_tap_pitch(step);
    return (tern_needs){
        .kernel = type == TERN_FLOAT32   ? "blocks"
                  : type == TERN_FLOAT16 ? "fp16 blocks"
                                         : "8-bit blocks",
        .inputs = {TERN_LAYOUT_PIXELS, TERN_LAYOUT_PREPACKED, TERN_LAYOUT_PREPACKED, TERN_LAYOUT_PIXELS},
        .outputs = {TERN_LAYOUT_PIXELS},
        .narrow = TERN_ALL_LOW_PRECISION,
        .scratch_bytes =
            (size_t)(line_floats(step) + target->threads * (sums + tern_cpu_tap_pitch(step))) * sizeof(float),
        .packed_bytes = tern_cpu_tap_bytes(step)};
}

typedef struct layer {
    tern_depthwise_kernel *kernel;
    const tern_window *window;
    tern_rows input;
    tern_epilogue epilogue;
    tern_layer_output output;
    bool is_direct; /* Whether the kernel writes the finished results itself. */
    int64_t pairs;  /* Of lines, in each image. */
    tern_depthwise_blocks blocks;
} layer;

/* Where the results of a line of the output go first. Lines past the end go nowhere. */
typedef struct lines {
    int64_t image, y;
    tern_rows sums[TERN_BLOCK_ROWS];
    float *nowhere;
} lines;

static void list_pixels(const tern_cpu_task *task, const layer *l, const lines *to, int64_t x,
                        tern_depthwise_blocks *b) {
    const tern_window *w = l->window;
    const int64_t *dims = in_dims(task, TERN_IN);
    const int rows = (TERN_BLOCK_ROWS - 1) * b->stride + b->side;
    const int columns = (TERN_BLOCK_COLUMNS - 1) * b->stride + b->side;
    const char *padding = task->scratch;
    const char **next = b->inputs;
    for (int64_t row = 0; row < rows; row++) {
        int64_t y = to->y * b->stride - w->pad_begin[0] + row * w->dilation[0];
        const char *line =
            y >= 0 && y < dims[2] ? l->input.data + (to->image * dims[2] + y) * dims[3] * l->input.stride : padding;
        for (int64_t i = 0, column = x * b->stride - w->pad_begin[1]; i < columns; i++, column += w->dilation[1]) {
            *next++ = (uint64_t)column < (uint64_t)dims[3] ? line + column * l->input.stride : padding;
        }
    }
    for (int64_t row = 0; row < TERN_BLOCK_ROWS; row++) {
        tern_rows sums = to->sums[row];
        for (int64_t i = 0, column = x; i < TERN_BLOCK_COLUMNS; i++, column += w->dilation[1]) {
            b->outputs[row * TERN_BLOCK_COLUMNS + i] =
                sums.data && column < out_dims(task)[3] ? sums.data + column * sums.stride : (char *)to->nowhere;
        }
    }
}

/* How many blocks from column `x` on are clear of both edges, and so can share one list of pixels. At least 1. */
static int64_t count_alike(const tern_cpu_task *task, const layer *l, int64_t x) {
    const tern_window *w = l->window;
    int64_t spacing = w->dilation[1];
    int64_t left = x * w->stride[1] - w->pad_begin[1];
    int64_t right = left + ((TERN_BLOCK_COLUMNS - 1) * w->stride[1] + w->kernel[1] - 1) * spacing;
    int64_t room = tern_min((in_dims(task, TERN_IN)[3] - 1 - right) / w->stride[1],
                            out_dims(task)[3] - 1 - x - (TERN_BLOCK_COLUMNS - 1) * spacing);
    return left < 0 || room < 0 ? 1 : 1 + room / (TERN_BLOCK_COLUMNS * spacing);
}

static void filter_lines(const tern_cpu_task *task, const layer *l, const lines *to, tern_depthwise_blocks *b) {
    int64_t spacing = l->window->dilation[1];
    int64_t width = out_dims(task)[3];
    b->output_step = TERN_BLOCK_COLUMNS * spacing * to->sums[0].stride / tern_stored_size(to->sums[0].storage.type);
    for (int64_t phase = 0; phase < tern_min(spacing, width); phase++) {
        for (int64_t x = phase; x < width; x += b->count * TERN_BLOCK_COLUMNS * spacing) {
            b->count = to->sums[1].data ? count_alike(task, l, x) : 1;
            list_pixels(task, l, to, x, b);
            l->kernel(b);
        }
    }
}

/* The maxima of levels are still levels. */
static void finish_line(const tern_cpu_task *task, const layer *l, tern_block sums, int64_t first) {
    tern_storage from = l->input.storage;
    int64_t width = out_dims(task)[3];
    if (!l->blocks.weights && from.type == TERN_QUANTIZED_TYPE) {
        tern_block all = {sums.data, 0, 1};
        tern_extent extent = {1, width * sums.row_stride};
        task->kernels->on_reals(TERN_FN_SUB, all, (tern_block[]){all, {&from.zero, 0, 0}}, extent);
        task->kernels->on_reals(TERN_FN_MUL, all, (tern_block[]){all, {&from.scale, 0, 0}}, extent);
    }
    task->kernels->finish(&l->output, sums.data, sums.row_stride, first, width);
}

static void do_pairs(const tern_cpu_task *task, const void *context, int64_t begin, int64_t end, int thread) {
    const layer *l = context;
    const int64_t *dims = out_dims(task);
    const int64_t spacing = l->window->dilation[0];
    const int64_t pitch = tern_cpu_tap_pitch(&task->step);
    float *own = (float *)task->scratch + line_floats(&task->step) + thread * (TERN_BLOCK_ROWS * dims[3] + 1) * pitch;
    tern_depthwise_blocks b = l->blocks;
    for (; begin < end; begin++) {
        int64_t pair = begin % l->pairs;
        lines to = {.image = begin / l->pairs, .y = pair + pair / spacing * spacing, .nowhere = own};
        int64_t first = (to.image * dims[2] + to.y) * dims[3];
        for (int64_t i = 0; i < TERN_BLOCK_ROWS && to.y + i * spacing < dims[2]; i++) {
            to.sums[i] = l->output.result;
            to.sums[i].data += (first + i * spacing * dims[3]) * to.sums[i].stride;
            if (!l->is_direct) {
                to.sums[i] = (tern_rows){
                    (char *)(own + (1 + i * dims[3]) * pitch), pitch * (int64_t)sizeof(float), {.type = TERN_FLOAT32}};
            }
        }
        filter_lines(task, l, &to, &b);
        for (int64_t i = 0; i < TERN_BLOCK_ROWS && to.sums[i].data && !l->is_direct; i++) {
            finish_line(task, l, (tern_block){(float *)to.sums[i].data, pitch, 1}, first + i * spacing * dims[3]);
        }
    }
}

static void fill_padding(const tern_cpu_task *task, const layer *l) {
    const uint32_t lowest_float = 0xff800000U;
    const uint32_t lowest_halves = 0xfc00fc00U;
    const uint32_t each_byte = 0x01010101U;
    tern_type type = l->input.storage.type;
    uint32_t word = 0;
    if (!l->blocks.weights) {
        word = type == TERN_FLOAT32 ? lowest_float : lowest_halves;
    }
    if (type == TERN_QUANTIZED_TYPE) {
        word = each_byte * (uint8_t)(l->blocks.weights ? (int)l->input.storage.zero : (int)tern_type_lowest(type));
    }
    int64_t words = tern_divide_up(in_dims(task, TERN_IN)[3] * l->input.stride, sizeof word);
    for (int64_t i = 0; i < words; i++) {
        ((uint32_t *)task->scratch)[i] = word;
    }
}

static tern_depthwise_kernel *kernel_for(const tern_cpu_task *task, tern_type type) {
    const tern_low_precision_kernels *narrow = task->options->low_precision_kernels;
    if (type == TERN_FLOAT32) {
        return tern_kernels_for(task->kernels, out_dims(task)[1])->depthwise;
    }
    return type == TERN_FLOAT16 ? narrow->depthwise_of_halves : narrow->depthwise_int8;
}

/* Whether a kernel that computes in this type of float can do the whole epilogue. */
static bool only_clamps(const layer *l, tern_type type) {
    const tern_epilogue *e = &l->epilogue;
    return l->input.storage.type == type && l->output.result.storage.type == type && !l->output.residual.data &&
           e->first.scale == 0 && e->last.scale == 0 &&
           (e->activation == TERN_FN_MOVE || e->activation == TERN_FN_CLAMP);
}

static void run(const tern_cpu_task *task) {
    const tern_step *step = &task->step;
    const int64_t *dims = out_dims(task);
    const tern_window *w = window_of(step);
    const tern_encoding result = step->outputs->encoding;
    const tern_type type = tern_cpu_tap_type(step, task->options);
    layer l = {.kernel = kernel_for(task, type),
               .window = w,
               .input = tern_cpu_rows(task, step->inputs, task->in[TERN_IN]),
               .output = tern_cpu_layer_output(task),
               .pairs = dims[2] / (2L * w->dilation[0]) * w->dilation[0] +
                        tern_min(dims[2] % (2L * w->dilation[0]), w->dilation[0])};
    if (step->op == TERN_OP_CONV) {
        l.epilogue = step->params.dense.epilogue;
    }
    if (step->op == TERN_OP_POOL && step->outputs->type == TERN_QUANTIZED_TYPE) {
        l.epilogue.last = tern_rounding_to(result);
    }
    l.output.epilogue = &l.epilogue;
    l.output.bias = tern_cpu_tap_list(task, TERN_CPU_TAP_BIAS);
    if (type == TERN_QUANTIZED_TYPE) {
        l.output.scales = tern_cpu_tap_list(task, TERN_CPU_TAP_SCALES);
    }
    l.output.columns = dims[1];
    tern_requantizer requantizer;
    bool requantizes = tern_cpu_find_requantizer(task, &l.output, &requantizer);
    l.is_direct = type == TERN_QUANTIZED_TYPE ? requantizes : only_clamps(&l, type);
    bool clamps = l.is_direct && l.epilogue.activation == TERN_FN_CLAMP;
    l.blocks = (tern_depthwise_blocks){.input_step = (int64_t)TERN_BLOCK_COLUMNS * w->stride[1] * w->dilation[1] *
                                                     tern_view_pixel_stride(in_view(task, TERN_IN)),
                                       .type = step->inputs->type,
                                       .side = w->kernel[0],
                                       .stride = w->stride[0],
                                       .weights = step->op == TERN_OP_CONV ? task->packed : NULL,
                                       .channels = dims[1],
                                       .low = clamps ? l.epilogue.arguments[0] : -INFINITY,
                                       .high = clamps ? l.epilogue.arguments[1] : INFINITY,
                                       .gives_halves = type == TERN_FLOAT16 && l.is_direct,
                                       .requantizer = requantizes ? &requantizer : NULL};
    fill_padding(task, &l);
    tern_cpu_parallel(task, do_pairs, &l, dims[0] * l.pairs, 4 * dims[1] * dims[3]);
}

const tern_cpu_primitive tern_cpu_blocks = {.needs = needs, .prepare = tern_cpu_pack_taps, .run = run};
