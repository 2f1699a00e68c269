/* resize, as a separable filter whose indices and weights come from tables. A line of the input is resampled across
 * once, kept in a small cache, and mixed into every output line that uses it. A resize that only repeats pixels, as
 * nearest-neighbour does, copies them instead. */
#include "cpu/ops/pixels.h"

#include <string.h>

static tern_needs table_needs(const tern_step *step, const tern_target *target) {
    tern_needs needs = tern_cpu_pixel_needs(step, target);
    for (int i = TERN_RESIZE_ROWS; i <= TERN_RESIZE_COLUMN_WEIGHTS; i++) {
        needs.inputs[i] = TERN_LAYOUT_DENSE;
    }
    return needs;
}

/* ---- Mixing ---- */

/* A thread keeps so many resampled lines, and has one more for transposing. */
enum { KEPT_LINES = 4 };

static int64_t line_floats(const tern_step *step) {
    const int64_t *dims = step->outputs->view.shape.dims;
    return tern_round_up(dims[1] * dims[3], TERN_PANEL);
}

/* A direct-mapped cache of resampled lines: line i goes in slot i % KEPT_LINES. */
typedef struct line_cache {
    float *memory;
    float *spare;
    int64_t numbers[KEPT_LINES]; /* Of the line in each slot, among those of all images; or -1. */
    bool are_planar;             /* Whether lines are [channel][x], to match the output, and not [x][channel]. */
} line_cache;

/* Line `y` of image `n`, at the output's width. It is resampled now unless the cache has it. */
static const float *resampled_line(const tern_cpu_task *task, line_cache *kept, int64_t n, int64_t y) {
    const int64_t channels = out_dims(task)[1];
    const int64_t width = out_dims(task)[3];
    const int64_t number = n * in_dims(task, TERN_IN)[2] + y;
    float *line = kept->memory + number % KEPT_LINES * line_floats(&task->step);
    if (kept->numbers[number % KEPT_LINES] == number) {
        return line;
    }
    kept->numbers[number % KEPT_LINES] = number;
    tern_block from = {(float *)tern_cpu_at(task, TERN_IN, n, 0, y, 0), in_view(task, TERN_IN)->strides[3], 1};
    task->kernels->resample((tern_block){kept->are_planar ? kept->spare : line, channels, 1}, from,
                            (tern_extent){width, channels}, tern_cpu_integers(task->in[TERN_RESIZE_COLUMNS]),
                            task->in[TERN_RESIZE_COLUMN_WEIGHTS], in_dims(task, TERN_RESIZE_COLUMNS)[1]);
    if (kept->are_planar) {
        task->kernels->copy((tern_block){line, width, 1}, (tern_block){kept->spare, 1, channels},
                            (tern_extent){channels, width});
    }
    return line;
}

/* Mixes the taps into runs of the output that are `stride` apart, and follow each other in the kept lines. */
static void mix_runs(const tern_cpu_task *task, tern_taps *taps, float *to, tern_extent runs, int64_t stride) {
    if (stride == runs.columns) {
        runs = (tern_extent){1, runs.rows * runs.columns};
    }
    taps->length = runs.columns;
    for (int64_t run = 0; run < runs.rows; run++) {
        taps->result = to + run * stride;
        task->kernels->mix(taps);
        for (int i = 0; i < taps->count; i++) {
            taps->sources[i] += runs.columns;
        }
    }
    taps->accumulate = true;
    taps->count = 0;
}

/* Makes one line of the output. Its input lines are mixed in batches that can all be in the cache at once. */
static void mix_line(const tern_cpu_task *task, line_cache *kept, int64_t n, int64_t y) {
    const tern_view *result = out_view(task, 0);
    const int64_t count = in_dims(task, TERN_RESIZE_ROWS)[1];
    const int32_t *rows = tern_cpu_integers(task->in[TERN_RESIZE_ROWS]) + y * count;
    enum { CHANNELS = 1, WIDTH = 3 };
    int run_axis = kept->are_planar ? CHANNELS : WIDTH;
    int contiguous_axis = kept->are_planar ? WIDTH : CHANNELS;
    tern_extent runs = {result->shape.dims[run_axis], result->shape.dims[contiguous_axis]};
    float *to = task->out[0] + n * result->strides[0] + y * result->strides[2];
    tern_taps taps;
    tern_start_taps(&taps, to, 0);
    for (int64_t i = 0, first = 0; i < count; i++) {
        taps.sources[taps.count] = resampled_line(task, kept, n, rows[i]);
        taps.weights[taps.count] = task->in[TERN_RESIZE_ROW_WEIGHTS][y * count + i];
        taps.count++;
        bool next_fits_cache = i + 1 < count && taps.count < KEPT_LINES && rows[i + 1] >= rows[i] &&
                               rows[i + 1] < rows[first] + KEPT_LINES;
        if (next_fits_cache) {
            continue;
        }
        mix_runs(task, &taps, to, runs, result->strides[run_axis]);
        first = i + 1;
    }
}

static void mix_lines(const tern_cpu_task *task, const void *context, int64_t begin, int64_t end, int thread) {
    const int64_t floats = line_floats(&task->step);
    line_cache kept = {.memory = (float *)task->scratch + (KEPT_LINES + 1L) * thread * floats,
                       .numbers = {-1, -1, -1, -1},
                       .are_planar = !tern_view_pixel_stride(out_view(task, 0))};
    kept.spare = kept.memory + KEPT_LINES * floats;
    (void)context;
    for (int64_t line = begin; line < end; line++) {
        mix_line(task, &kept, line / out_dims(task)[2], line % out_dims(task)[2]);
    }
}

static void run_mixing(const tern_cpu_task *task) {
    const int64_t *dims = out_dims(task);
    tern_cpu_parallel(task, mix_lines, NULL, dims[0] * dims[2], dims[1] * dims[3]);
}

static tern_needs mixing_needs(const tern_step *step, const tern_target *target) {
    tern_needs needs = table_needs(step, target);
    needs.outputs[0] = TERN_LAYOUT_PIXELS_OR_LINES;
    needs.scratch_bytes = (size_t)((KEPT_LINES + 1L) * target->threads * line_floats(step)) * sizeof(float);
    return needs;
}

/* ---- Repeating ---- */

/* Whether both tables of weights have a single tap of 1, and the type does not change. Such a resize takes any type. */
static bool repeats_pixels(const tern_step *step) {
    bool repeats = step->inputs[TERN_IN].type == step->outputs->type;
    for (int i = TERN_RESIZE_ROW_WEIGHTS; i <= TERN_RESIZE_COLUMN_WEIGHTS; i += 2) {
        const tern_array *weights = step->inputs[i].constant;
        repeats = repeats && weights->view.shape.dims[1] == 1;
        for (int64_t row = 0; row < weights->view.shape.dims[0] && repeats; row++) {
            repeats = tern_array_real(weights, (int64_t[]){row, 0}) == 1;
        }
    }
    return repeats;
}

static void repeat_lines(const tern_cpu_task *task, const void *context, int64_t begin, int64_t end, int thread) {
    const int32_t *rows = tern_cpu_integers(task->in[TERN_RESIZE_ROWS]);
    const int32_t *columns = tern_cpu_integers(task->in[TERN_RESIZE_COLUMNS]);
    const int64_t *dims = out_dims(task);
    const int64_t *source_dims = in_dims(task, TERN_IN);
    tern_rows from = tern_cpu_rows(task, task->step.inputs, task->in[TERN_IN]);
    tern_rows to = tern_cpu_rows(task, task->step.outputs, task->out[0]);
    size_t bytes = (size_t)dims[1] * tern_type_size(to.storage.type);
    (void)context, (void)thread;
    for (int64_t line = begin; line < end; line++) {
        int64_t image = line / dims[2];
        int64_t source_y = rows[line % dims[2]];
        int64_t first = (image * source_dims[2] + source_y) * source_dims[3];
        for (int64_t x = 0; x < dims[3]; x++) { /* NOLINTNEXTLINE(clang-analyzer-core.NonNullParamChecker) */
            memcpy(to.data + (line * dims[3] + x) * to.stride, from.data + (first + columns[x]) * from.stride, bytes);
        }
    }
}

static void run_repeat(const tern_cpu_task *task) {
    const int64_t *dims = out_dims(task);
    tern_cpu_parallel(task, repeat_lines, NULL, dims[0] * dims[2], dims[1] * dims[3]);
}

static tern_needs repeat_needs(const tern_step *step, const tern_target *target) {
    tern_needs needs = table_needs(step, target);
    needs.low_precision = TERN_ALL_LOW_PRECISION;
    return needs;
}

static const tern_cpu_primitive *choose(const tern_step *step, bool xnnpack_only) {
    static const tern_cpu_primitive by_mixing = {.needs = mixing_needs, .run = run_mixing};
    static const tern_cpu_primitive by_copying = {.needs = repeat_needs, .run = run_repeat};
    (void)xnnpack_only;
    return repeats_pixels(step) ? &by_copying : &by_mixing;
}

const tern_cpu_primitive tern_cpu_resize = {.choose = choose};
