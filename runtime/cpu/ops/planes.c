/* Pools and filters on one to three channels, such as a heat map's peaks or a picture's edges. So few channels cannot
 * fill a vector, so the vectors run along a line instead.
 *
 * A thread copies the lines that a band of results reads into a *region*, with their padding. Under a stride, each line
 * is dealt out into that many *phases*, so that every tap of the window is a run of adjacent values. At a stride of 2:
 *
 *     line      a b c d e f g        tap 0 reads a c e, tap 1 reads b d f, and tap 2 reads c e g
 *     region    a c e g | b d f .
 *
 * A pool is separable: it joins the window's lines first, and then its columns. */
#include "cpu/dense/dense.h"
#include "cpu/ops/pixels.h"

enum { MOST_CHANNELS = 3, LEAST_WIDTH = 16, BAND_LINES = 16, MOST_REGION_FLOATS = 1 << 20 };
enum { DOWN, ACROSS };

/* Sizes are in floats. */
typedef struct layout {
    const tern_window *window;
    int64_t channels; /* That one result reads. */
    int64_t filters;  /* The results for each of those groups of channels. */
    int64_t band_lines, region_lines;
    int64_t phase_size, line_size;
    int64_t thread_size; /* The region, then a line of joined lines, a line of results, and one of factors for those. */
} layout;

static layout layout_of(const tern_step *step) {
    const bool is_pool = step->op == TERN_OP_POOL;
    const tern_window *w = is_pool ? &step->params.pool.window : &step->params.dense.window;
    const int64_t *weights = step->inputs[TERN_WEIGHTS].view.shape.dims;
    const int64_t *dims = step->outputs->view.shape.dims;
    layout l = {.window = w,
                .channels = is_pool ? 1 : weights[1],
                .filters = is_pool ? 1 : weights[0] / step->params.dense.groups,
                .band_lines = tern_min(BAND_LINES, dims[2])};
    l.region_lines = (l.band_lines - 1) * w->stride[DOWN] + tern_window_extent(w, DOWN);
    l.phase_size = dims[3] + (tern_window_extent(w, ACROSS) - 1) / w->stride[ACROSS];
    l.line_size = l.phase_size * w->stride[ACROSS];
    double lines = (double)l.channels * (double)l.region_lines + 3;
    bool fits = lines * (double)l.line_size <= MOST_REGION_FLOATS;
    l.thread_size = fits ? tern_round_up((int64_t)lines * l.line_size, TERN_PANEL) : 0;
    return l;
}

bool tern_cpu_suits_planes(const tern_step *step) {
    if (step->op == TERN_OP_CONV_TRANSPOSE || step->inputs[TERN_IN].view.shape.dims[1] > MOST_CHANNELS) {
        return false;
    }
    const layout l = layout_of(step);
    return l.filters <= MOST_CHANNELS && step->outputs->view.shape.dims[3] >= LEAST_WIDTH && l.thread_size > 0;
}

/* A filter's packed weights are as the model has them, and then its biases. */
static tern_needs needs(const tern_step *step, const tern_target *target) {
    tern_needs result = {.kernel = "planes",
                         .scratch_bytes = (size_t)(target->threads * layout_of(step).thread_size) * sizeof(float)};
    if (step->op == TERN_OP_CONV) {
        const tern_shape *weights = &step->inputs[TERN_WEIGHTS].view.shape;
        result.inputs[TERN_WEIGHTS] = TERN_LAYOUT_PREPACKED;
        result.inputs[TERN_BIAS] = TERN_LAYOUT_PREPACKED;
        result.packed_bytes = (size_t)(tern_shape_elements(weights) + weights->dims[0]) * sizeof(float);
        result.packing = (tern_packing){.layout = "plain filters"};
    }
    return result;
}

static tern_status prepare(tern_cpu_task *task, float *staging, tern_error *error) {
    (void)error;
    staging = task->packed; /* The staged form is already the packed one. */
    tern_cpu_stage(task, TERN_WEIGHTS, TERN_ROW_MAJOR, &staging);
    tern_cpu_stage(task, TERN_BIAS, TERN_ROW_MAJOR, &staging);
    return TERN_OK;
}

/* Some lines of the results of one group of channels, and the thread's memory for them. */
typedef struct band {
    const layout *layout;
    int64_t image, group, top, lines;
    float *region, *joined, *results, *factors;
} band;

static bool takes_maximum(const tern_cpu_task *task) {
    return task->step.op == TERN_OP_POOL && task->step.params.pool.kind == TERN_POOL_MAX;
}

static void fill(float *to, int64_t count, float value) {
    for (int64_t i = 0; i < count; i++) {
        to[i] = value;
    }
}

static void copy_line(const tern_cpu_task *task, const band *b, int64_t channel, int64_t y, float *to) {
    const layout *l = b->layout;
    const int64_t *dims = in_dims(task, TERN_IN);
    const int64_t stride = l->window->stride[ACROSS];
    const float padding = takes_maximum(task) ? -INFINITY : 0;
    for (int64_t phase = 0; phase < stride; phase++, to += l->phase_size) {
        /* The phase's values from `begin` to `end - 1` are inside the image. */
        const int64_t first_column = phase - l->window->pad_begin[ACROSS];
        int64_t begin = tern_min(tern_divide_up(tern_max(-first_column, 0), stride), l->phase_size);
        int64_t end = tern_clamp(tern_divide_up(tern_max(dims[3] - first_column, 0), stride), begin, l->phase_size);
        if (y < 0 || y >= dims[2]) {
            end = begin;
        }
        fill(to, begin, padding);
        fill(to + end, l->phase_size - end, padding);
        if (end > begin) {
            float *from = (float *)tern_cpu_at(task, TERN_IN, b->image, channel, y, first_column + begin * stride);
            task->kernels->copy((tern_block){to + begin, 0, 1},
                                (tern_block){from, 0, stride * in_view(task, TERN_IN)->strides[3]},
                                (tern_extent){1, end - begin});
        }
    }
}

static float *region_line(const band *b, int64_t channel, int64_t line) {
    return b->region + (channel * b->layout->region_lines + line) * b->layout->line_size;
}

static void copy_region(const tern_cpu_task *task, const band *b) {
    const layout *l = b->layout;
    const int64_t top = b->top * l->window->stride[DOWN] - l->window->pad_begin[DOWN];
    const int64_t lines = (b->lines - 1) * l->window->stride[DOWN] + tern_window_extent(l->window, DOWN);
    for (int64_t channel = 0; channel < l->channels; channel++) {
        for (int64_t line = 0; line < lines; line++) {
            copy_line(task, b, b->group * l->channels + channel, top + line, region_line(b, channel, line));
        }
    }
}

/* The line of the region that one row of taps reads, for a line of the band. */
static const float *line_for_taps(const band *b, int64_t channel, int64_t line, int64_t row) {
    const tern_window *w = b->layout->window;
    return region_line(b, channel, line * w->stride[DOWN] + row * w->dilation[DOWN]);
}

/* Where one column of taps starts in a line. */
static int64_t start_of_taps(const layout *l, int64_t column) {
    const int64_t x = column * l->window->dilation[ACROSS];
    return x % l->window->stride[ACROSS] * l->phase_size + x / l->window->stride[ACROSS];
}

static void store_line(const tern_cpu_task *task, const band *b, int64_t channel, int64_t line) {
    const tern_view *view = out_view(task, 0);
    float *to = task->out[0] + tern_view_offset(view, (int64_t[]){b->image, channel, b->top + line, 0});
    task->kernels->copy((tern_block){to, 0, view->strides[3]}, (tern_block){b->results, 0, 1},
                        (tern_extent){1, view->shape.dims[3]});
}

static void pool_line(const tern_cpu_task *task, const band *b, int64_t line) {
    const layout *l = b->layout;
    tern_taps taps;
    tern_start_taps(&taps, b->joined, l->line_size);
    taps.maximum = takes_maximum(task);
    const float weight = tern_cpu_pool_weight(task, DOWN, b->top + line);
    for (int64_t row = 0; row < l->window->kernel[DOWN]; row++) {
        tern_add_tap(task, &taps, line_for_taps(b, 0, line, row), weight);
    }
    tern_flush_taps(task->kernels->mix, &taps);

    /* An average's weights vary along the line, near its ends. */
    tern_taps_kernel *join = takes_maximum(task) ? task->kernels->mix : task->kernels->filter;
    tern_start_taps(&taps, b->results, out_dims(task)[3]);
    taps.maximum = takes_maximum(task);
    for (int64_t column = 0; column < l->window->kernel[ACROSS]; column++) {
        taps.sources[taps.count] = b->joined + start_of_taps(l, column);
        taps.weights[taps.count] = 1;
        taps.filters[taps.count] = b->factors;
        taps.count++;
        if (taps.count == TERN_MAX_TAPS) {
            tern_flush_taps(join, &taps);
        }
    }
    tern_flush_taps(join, &taps);
    store_line(task, b, b->group, line);
}

static void filter_line(const tern_cpu_task *task, const band *b, int64_t filter, int64_t line) {
    const layout *l = b->layout;
    const tern_shape *shape = &in_view(task, TERN_WEIGHTS)->shape;
    const float *weight = task->packed + filter * tern_shape_product(shape, 1, 4);
    const float bias = task->packed[tern_shape_elements(shape) + filter];
    tern_taps taps;
    tern_start_taps(&taps, b->results, out_dims(task)[3]);
    for (int64_t channel = 0; channel < l->channels; channel++) {
        for (int64_t row = 0; row < l->window->kernel[DOWN]; row++) {
            for (int64_t column = 0; column < l->window->kernel[ACROSS]; column++, weight++) {
                tern_add_tap(task, &taps, line_for_taps(b, channel, line, row) + start_of_taps(l, column), *weight);
            }
        }
    }
    tern_add_tap(task, &taps, b->factors, bias);
    tern_flush_taps(task->kernels->mix, &taps);
    store_line(task, b, filter, line);
}

static tern_shape grid_of_bands(const tern_cpu_task *task, const layout *l) {
    const int64_t *dims = out_dims(task);
    return TERN_SHAPE(dims[0], dims[1] / l->filters, tern_divide_up(dims[2], l->band_lines));
}

static void do_bands(const tern_cpu_task *task, const void *context, int64_t begin, int64_t end, int thread) {
    const layout *l = context;
    const tern_shape grid = grid_of_bands(task, l);
    const bool is_pool = task->step.op == TERN_OP_POOL;
    band b = {.layout = l, .region = (float *)task->scratch + thread * l->thread_size};
    b.joined = region_line(&b, l->channels, 0);
    b.results = b.joined + l->line_size;
    b.factors = b.results + l->line_size;
    for (int64_t x = 0; x < out_dims(task)[3]; x++) {
        b.factors[x] = is_pool ? tern_cpu_pool_weight(task, ACROSS, x) : 1;
    }
    for (tern_index index = tern_index_at(&grid, begin); begin < end; begin++, tern_index_next(&index, &grid)) {
        b.image = index.at[0];
        b.group = index.at[1];
        b.top = index.at[2] * l->band_lines;
        b.lines = tern_min(l->band_lines, out_dims(task)[2] - b.top);
        copy_region(task, &b);
        for (int64_t line = 0; line < b.lines; line++) {
            for (int64_t i = 0; i < l->filters && !is_pool; i++) {
                filter_line(task, &b, b.group * l->filters + i, line);
            }
            if (is_pool) {
                pool_line(task, &b, line);
            }
        }
    }
}

static void run(const tern_cpu_task *task) {
    const layout l = layout_of(&task->step);
    const tern_shape grid = grid_of_bands(task, &l);
    tern_cpu_parallel(task, do_bands, &l, tern_shape_elements(&grid), l.thread_size * l.window->kernel[ACROSS]);
    if (task->step.op == TERN_OP_CONV) {
        tern_cpu_finish(task, false);
    }
}

const tern_cpu_primitive tern_cpu_planes = {.needs = needs, .prepare = prepare, .run = run};
