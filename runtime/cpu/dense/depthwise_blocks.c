/* Depthwise layers of 3x3 or 5x5, and the usual max-pools, by register blocking over an indirection buffer.
 *
 * The kernel computes a block of 2x4 output pixels at a time. Their windows overlap, so it loads each input pixel once
 * for the whole block. It gets a pointer to each pixel, and those outside the image point into a line of padding, so
 * the kernel knows nothing of edges. For a 3x3 window at a stride of 1:
 *
 *      i i i i i i
 *      i o o o o i       The block's 8 outputs (o) read 24 inputs (i and o), and not 72.
 *      i o o o o i
 *      i i i i i i
 *
 * Under a dilation, the pixels of a block are as far apart as the taps, so that they still share their inputs. Blocks
 * then interleave. With a dilation of 2, where each letter is one block:
 *
 *      line 0   A B A B A B A B E F E F ...      Lines 0 and 2 are pair 0, and lines 1 and 3 are pair 1.
 *      line 1   C D C D C D C D G H G H ...      Pair 2 starts at line 4.
 *      line 2   A B A B A B A B E F E F ...      A and E are in phase 0 of their pair, and B and F in phase 1.
 *      line 3   C D C D C D C D G H G H ...
 *
 * Threads share the pairs of lines. If the kernel cannot apply the epilogue, it writes a pair's sums to scratch memory,
 * and the epilogue follows while they are still in the cache. ops/taps.h draws the packed weights. */
#include "cpu/dense/dense.h"
#include "cpu/dense/panels.h"
#include "cpu/ops/taps.h"
#include "graph/quantization.h"

#include <math.h>
#include <string.h>

/* The axes of an image, and those of a window. */
enum { BATCH, CHANNELS, HEIGHT, WIDTH };
enum { DOWN, ACROSS };

static const tern_window *window_of(const tern_step *step) {
    return step->op == TERN_OP_POOL ? &step->params.pool.window : &step->params.dense.window;
}

/* Whether there is a kernel for this step, if its window is a square of this side and stride. */
static bool has_kernel(const tern_step *step, int side, int stride) {
    const int64_t *weights = step->inputs[TERN_WEIGHTS].view.shape.dims;
    if (step->op == TERN_OP_POOL) {
        if (step->params.pool.kind != TERN_POOL_MAX) {
            return false;
        }
        if (stride == 1) {
            return side == 3 || side == 5;
        }
        return stride == 2 && (side == 2 || side == 3);
    }
    bool is_depthwise = step->op == TERN_OP_CONV && weights[1] == 1 && weights[0] == step->params.dense.groups;
    return is_depthwise && (side == 3 || side == 5) && stride <= 2;
}

bool tern_cpu_suits_blocks(const tern_step *step) {
    const tern_window *w = window_of(step);
    int side = w->kernel[DOWN];
    int stride = w->stride[DOWN];
    if (!has_kernel(step, side, stride)) {
        return false;
    }
    for (int axis = DOWN; axis <= ACROSS; axis++) {
        bool is_square = w->kernel[axis] == side && w->stride[axis] == stride;
        bool is_strided_and_dilated = stride != 1 && w->dilation[axis] != 1;
        bool is_pool_with_wide_padding =
            step->op != TERN_OP_CONV && tern_max(w->pad_begin[axis], w->pad_end[axis]) >= side;
        if (!is_square || is_strided_and_dilated || is_pool_with_wide_padding) {
            return false;
        }
    }
    return step->outputs->view.shape.dims[CHANNELS] >= TERN_LEAST_CHANNELS;
}

/* ---- Scratch memory ----
 *
 *     | line of padding | thread 0: spare pixel, sums of the upper line, sums of the lower line | thread 1: ...
 *
 * The spare pixel takes those outputs of a block that fall outside the image. A pixel is tern_cpu_tap_pitch() floats.
 * The padding is a whole line, since the kernel moves all of its pointers along from one block to the next. */

static int64_t padding_floats(const tern_step *step) {
    const tern_view *input = &step->inputs[TERN_IN].view;
    int64_t input_pixel = tern_max(tern_view_pixel_stride(input), input->shape.dims[CHANNELS]);
    int64_t input_line = input->shape.dims[WIDTH] * input_pixel;
    int64_t output_line = step->outputs->view.shape.dims[WIDTH] * tern_cpu_tap_pitch(step);
    return tern_round_up(tern_max(input_line, output_line), TERN_PANEL);
}

static int64_t floats_per_thread(const tern_step *step) {
    int64_t pixels = 1 + TERN_BLOCK_ROWS * step->outputs->view.shape.dims[WIDTH];
    return pixels * tern_cpu_tap_pitch(step);
}

static const char *kernel_name(tern_type type) {
    if (type == TERN_FLOAT32) {
        return "blocks";
    }
    return type == TERN_FLOAT16 ? "fp16 blocks" : "8-bit blocks";
}

static tern_needs needs(const tern_step *step, const tern_target *target) {
    tern_type type = tern_cpu_tap_type(step, tern_cpu_options_of(target));
    int64_t scratch_floats = padding_floats(step) + target->threads * floats_per_thread(step);
    return (tern_needs){
        .kernel = kernel_name(type),
        .inputs = {TERN_LAYOUT_PIXELS, TERN_LAYOUT_PREPACKED, TERN_LAYOUT_PREPACKED, TERN_LAYOUT_PIXELS},
        .outputs = {TERN_LAYOUT_PIXELS},
        .low_precision = TERN_ALL_LOW_PRECISION,
        .scratch_bytes = (size_t)scratch_floats * sizeof(float),
        .packed_bytes = tern_cpu_tap_bytes(step),
        .packing = {"taps", {step->op, type}}};
}

/* ---- Running ---- */

/* What all threads share in one run. */
typedef struct layer {
    tern_depthwise_kernel *kernel;
    const tern_window *window;
    tern_rows input;
    tern_epilogue epilogue;
    tern_layer_output output;
    bool is_fused; /* Whether the kernel applies the epilogue, and so writes straight to the output. */
    int64_t pairs_per_image;
    tern_depthwise_blocks blocks; /* The kernel's arguments. Each thread adds the pointers to its own copy. */
} layer;

/* The two output lines that one row of blocks covers. */
typedef struct line_pair {
    int64_t image;
    int64_t y; /* Of the upper line. */
    /* Where the kernel writes each line: the output, or scratch memory. A line below the image has no data. */
    tern_rows lines[TERN_BLOCK_ROWS];
    float *spare_pixel;
} line_pair;

static bool is_max_pool(const layer *l) {
    return l->blocks.weights == NULL;
}

/* Fills the indirection buffer for the block whose first output is in column `x`. */
static void list_inputs(const tern_cpu_task *task, const layer *l, const line_pair *pair, int64_t x,
                        tern_depthwise_blocks *blocks) {
    const tern_window *w = l->window;
    const int64_t *dims = in_dims(task, TERN_IN);
    const int rows = (TERN_BLOCK_ROWS - 1) * blocks->stride + blocks->side;
    const int columns = (TERN_BLOCK_COLUMNS - 1) * blocks->stride + blocks->side;
    const char *padding = task->scratch;
    const char **next = blocks->inputs;
    for (int64_t row = 0; row < rows; row++) {
        int64_t y = pair->y * blocks->stride - w->pad_begin[DOWN] + row * w->dilation[DOWN];
        const char *line = padding;
        if (y >= 0 && y < dims[HEIGHT]) {
            int64_t first_pixel = (pair->image * dims[HEIGHT] + y) * dims[WIDTH];
            line = l->input.data + first_pixel * l->input.stride;
        }
        int64_t column = x * blocks->stride - w->pad_begin[ACROSS];
        for (int64_t i = 0; i < columns; i++) {
            bool is_inside = (uint64_t)column < (uint64_t)dims[WIDTH]; /* A negative column wraps round, and fails. */
            *next++ = is_inside ? line + column * l->input.stride : padding;
            column += w->dilation[ACROSS];
        }
    }
}

static void list_outputs(const tern_cpu_task *task, const layer *l, const line_pair *pair, int64_t x,
                         tern_depthwise_blocks *blocks) {
    const tern_window *w = l->window;
    for (int64_t row = 0; row < TERN_BLOCK_ROWS; row++) {
        tern_rows line = pair->lines[row];
        int64_t column = x;
        for (int64_t i = 0; i < TERN_BLOCK_COLUMNS; i++) {
            bool is_inside = line.data && column < out_dims(task)[WIDTH];
            blocks->outputs[row * TERN_BLOCK_COLUMNS + i] =
                is_inside ? line.data + column * line.stride : (char *)pair->spare_pixel;
            column += w->dilation[ACROSS];
        }
    }
}

/* How many blocks of one phase, from output column `x` on, the kernel can do in one call. It only moves the first
 * block's pointers along, so all must be clear of both edges. A block at an edge gets a call of its own. */
static int64_t blocks_in_call(const tern_cpu_task *task, const layer *l, int64_t x) {
    const tern_window *w = l->window;
    int64_t dilation = w->dilation[ACROSS];
    int64_t inputs_across = (TERN_BLOCK_COLUMNS - 1) * w->stride[ACROSS] + w->kernel[ACROSS];

    /* The columns that the first block touches. */
    int64_t first_input = x * w->stride[ACROSS] - w->pad_begin[ACROSS];
    int64_t last_input = first_input + (inputs_across - 1) * dilation;
    int64_t last_output = x + (TERN_BLOCK_COLUMNS - 1) * dilation;

    /* By how many output columns it could move to the right, and stay inside both images. */
    int64_t input_room = (in_dims(task, TERN_IN)[WIDTH] - 1 - last_input) / w->stride[ACROSS];
    int64_t output_room = out_dims(task)[WIDTH] - 1 - last_output;
    int64_t room = tern_min(input_room, output_room);
    if (first_input < 0 || room < 0) {
        return 1;
    }
    return 1 + room / (TERN_BLOCK_COLUMNS * dilation);
}

/* Runs the kernel along a pair of lines, one phase after another. */
static void filter_pair(const tern_cpu_task *task, const layer *l, const line_pair *pair,
                        tern_depthwise_blocks *blocks) {
    int64_t dilation = l->window->dilation[ACROSS];
    int64_t width = out_dims(task)[WIDTH];
    int64_t block_width = TERN_BLOCK_COLUMNS * dilation;
    blocks->output_step = block_width * pair->lines[0].stride / tern_stored_size(pair->lines[0].storage.type);
    for (int64_t phase = 0; phase < tern_min(dilation, width); phase++) {
        for (int64_t x = phase; x < width; x += blocks->count * block_width) {
            /* A missing lower line goes to the spare pixel, which has no room for a second block. */
            blocks->count = pair->lines[1].data ? blocks_in_call(task, l, x) : 1;
            list_inputs(task, l, pair, x, blocks);
            list_outputs(task, l, pair, x, blocks);
            l->kernel(blocks);
        }
    }
}

/* Applies the epilogue to one line of sums, and stores it in the output from `first_pixel` on. */
static void finish_line(const tern_cpu_task *task, const layer *l, tern_block sums, int64_t first_pixel) {
    tern_storage from = l->input.storage;
    int64_t width = out_dims(task)[WIDTH];
    /* A max-pool has no weights to fold the input's scale and zero point into, so its maxima are dequantised here. */
    if (is_max_pool(l) && from.type == TERN_QUANTIZED_TYPE) {
        tern_block all = {sums.data, 0, 1};
        tern_extent extent = {1, width * sums.row_stride};
        task->kernels->on_reals(TERN_FN_SUB, all, (tern_block[]){all, {&from.zero, 0, 0}}, extent);
        task->kernels->on_reals(TERN_FN_MUL, all, (tern_block[]){all, {&from.scale, 0, 0}}, extent);
    }
    l->output.finish(&l->output, sums.data, sums.row_stride, first_pixel, width);
}

/* Each 2 * dilation lines hold `dilation` pairs: the upper lines come first, and then the lower ones. */
static int64_t upper_line_of(int64_t pair, int64_t dilation) {
    int64_t lower_lines_before = pair / dilation * dilation;
    return pair + lower_lines_before;
}

/* A pair counts if its upper line is inside the image. */
static int64_t count_pairs(int64_t height, int64_t dilation) {
    int64_t period = TERN_BLOCK_ROWS * dilation;
    return height / period * dilation + tern_min(height % period, dilation);
}

static void do_pairs(const tern_cpu_task *task, const void *context, int64_t begin, int64_t end, int thread) {
    const layer *l = context;
    const int64_t *dims = out_dims(task);
    const int64_t dilation = l->window->dilation[DOWN];
    const int64_t pitch = tern_cpu_tap_pitch(&task->step);
    float *scratch = (float *)task->scratch + padding_floats(&task->step) + thread * floats_per_thread(&task->step);
    tern_depthwise_blocks blocks = l->blocks;
    for (int64_t item = begin; item < end; item++) {
        line_pair pair = {.image = item / l->pairs_per_image,
                          .y = upper_line_of(item % l->pairs_per_image, dilation),
                          .spare_pixel = scratch};
        int64_t first_pixel = (pair.image * dims[HEIGHT] + pair.y) * dims[WIDTH];
        int64_t pixels_between_lines = dilation * dims[WIDTH];
        for (int64_t i = 0; i < TERN_BLOCK_ROWS && pair.y + i * dilation < dims[HEIGHT]; i++) {
            if (l->is_fused) {
                pair.lines[i] = l->output.result;
                pair.lines[i].data += (first_pixel + i * pixels_between_lines) * pair.lines[i].stride;
            } else {
                float *sums = scratch + (1 + i * dims[WIDTH]) * pitch;
                pair.lines[i] = (tern_rows){(char *)sums, pitch * (int64_t)sizeof(float), {.type = TERN_FLOAT32}};
            }
        }
        filter_pair(task, l, &pair, &blocks);
        if (l->is_fused) {
            continue;
        }
        for (int64_t i = 0; i < TERN_BLOCK_ROWS && pair.lines[i].data; i++) {
            tern_block sums = {(float *)pair.lines[i].data, pitch, 1};
            finish_line(task, l, sums, first_pixel + i * pixels_between_lines);
        }
    }
}

/* Fills the line of padding, in the input's type: with a real zero for a convolution, and with the lowest value for a
 * max-pool. */
static void fill_padding(const tern_cpu_task *task, const layer *l) {
    const uint32_t fp32_minus_infinity = 0xff800000U;
    const uint32_t two_fp16_minus_infinities = 0xfc00fc00U;
    const uint32_t each_byte = 0x01010101U;
    tern_type type = l->input.storage.type;
    uint32_t word = 0;
    if (type == TERN_QUANTIZED_TYPE) {
        int byte = is_max_pool(l) ? (int)tern_type_lowest(type) : (int)l->input.storage.zero;
        word = each_byte * (uint8_t)byte;
    } else if (is_max_pool(l)) {
        word = type == TERN_FLOAT32 ? fp32_minus_infinity : two_fp16_minus_infinities;
    }
    int64_t words = tern_divide_up(in_dims(task, TERN_IN)[WIDTH] * l->input.stride, sizeof word);
    uint32_t *line = task->scratch;
    for (int64_t i = 0; i < words; i++) {
        line[i] = word;
    }
}

static tern_depthwise_kernel *kernel_for(const tern_cpu_task *task, tern_type type) {
    const tern_low_precision_kernels *low_precision = task->options->low_precision_kernels;
    if (type == TERN_FLOAT32) {
        return tern_kernels_for(task->kernels, out_dims(task)[CHANNELS])->depthwise;
    }
    return type == TERN_FLOAT16 ? low_precision->depthwise_of_halves : low_precision->depthwise_int8;
}

/* Whether a kernel that computes in this type of float can do the whole epilogue. After the bias, it can only clamp. */
static bool can_fuse_epilogue(const layer *l, tern_type type) {
    const tern_epilogue *e = &l->epilogue;
    bool converts = l->input.storage.type != type || l->output.result.storage.type != type;
    bool quantizes = e->first.scale != 0 || e->last.scale != 0;
    bool at_most_clamps = !tern_has_activation(e) || e->activation == TERN_FN_CLAMP;
    return !converts && !l->output.residual.data && !quantizes && at_most_clamps;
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
               .pairs_per_image = count_pairs(dims[HEIGHT], w->dilation[DOWN])};

    /* A pool has no epilogue of its own, but needs one to quantise an int8 result. */
    if (step->op == TERN_OP_CONV) {
        l.epilogue = step->params.dense.epilogue;
    }
    if (step->op == TERN_OP_POOL && step->outputs->type == TERN_QUANTIZED_TYPE) {
        l.epilogue.last = tern_requantization_to(result);
    }
    l.output.epilogue = &l.epilogue;
    l.output.bias = tern_cpu_tap_list(task, TERN_CPU_TAP_BIAS);
    if (type == TERN_QUANTIZED_TYPE) {
        l.output.scales = tern_cpu_tap_list(task, TERN_CPU_TAP_SCALES);
    }
    l.output.columns = dims[CHANNELS];
    tern_level_table activation;
    tern_cpu_choose_finish(task, type, &l.output, &activation);

    tern_requantizer requantizer;
    bool requantizes = tern_cpu_find_requantizer(task, &l.output, &requantizer);
    l.is_fused = type == TERN_QUANTIZED_TYPE ? requantizes : can_fuse_epilogue(&l, type);
    bool clamps = l.is_fused && l.epilogue.activation == TERN_FN_CLAMP;
    int64_t pixels_between_blocks = (int64_t)TERN_BLOCK_COLUMNS * w->stride[ACROSS] * w->dilation[ACROSS];
    l.blocks =
        (tern_depthwise_blocks){.input_step = pixels_between_blocks * tern_view_pixel_stride(in_view(task, TERN_IN)),
                                .type = step->inputs->type,
                                .side = w->kernel[DOWN],
                                .stride = w->stride[DOWN],
                                .weights = step->op == TERN_OP_CONV ? task->packed : NULL,
                                .channels = dims[CHANNELS],
                                .low = clamps ? l.epilogue.arguments[0] : -INFINITY,
                                .high = clamps ? l.epilogue.arguments[1] : INFINITY,
                                .gives_halves = type == TERN_FLOAT16 && l.is_fused,
                                .requantizer = requantizes ? &requantizer : NULL};
    fill_padding(task, &l);
    int64_t cost_per_pair = 4 * dims[CHANNELS] * dims[WIDTH]; /* It writes two lines, and reads at least as many. */
    tern_cpu_parallel(task, do_pairs, &l, dims[BATCH] * l.pairs_per_image, cost_per_pair);
}

const tern_cpu_primitive tern_cpu_blocks = {.needs = needs, .prepare = tern_cpu_pack_taps, .run = run};
