/* 3x3 convolutions by Winograd's method.
 *
 * Each output of a tile is a sum over all of the tile's pixels, whose terms from outside its own window cancel only to
 * within rounding. So a tile is checked as it is transformed, and done directly if it has a NaN or an infinity, or a
 * window whose pixels are all zero or tiny beside the rest. */
#include "cpu/dense/dense.h"
#include "cpu/dense/winograd_tiling.h"

#include <math.h>
#include <string.h>

enum { TAPS = 9 };

typedef tern_cpu_tiling tiling;

typedef struct running {
    tiling tiling;
    int64_t spans; /* In each group. */
    tern_layer_output output;
} running;

bool tern_cpu_prefers_winograd(const tern_step *step) {
    return tern_cpu_best_tiling(step, &tern_kernels_baseline).scheme;
}

static bool is_in_halves(const tiling *t) {
    return t->scheme->type == TERN_FLOAT16;
}

static tern_needs needs(const tern_step *step, const tern_target *target) {
    tiling t = tern_cpu_best_tiling(step, tern_cpu_options_of(target)->kernels);
    tern_needs result = tern_cpu_panel_needs(step, target, &t.layer, t.scheme->name, t.panel_size, t.end);
    if (is_in_halves(&t)) {
        result.narrow |= 1 << TERN_IN;
    }
    return result;
}

/* For so many channels or filters at once. */
static const tern_winograd_kernels *transforms(const tern_cpu_task *task, const tiling *t, int64_t width) {
    if (is_in_halves(t)) {
        return task->options->low_precision_kernels->winograd_of_halves;
    }
    return &tern_kernels_for(task->kernels, width)->winograd[t->scheme->index];
}

/* Of groups that are joined, each filter has weights only for the channels of its own. */
static void transform_panel(const tern_cpu_task *task, const tiling *t, float *to, const float *plain) {
    const int64_t channels = t->layer.channels / t->joined;
    const int64_t filters = TERN_PANEL / t->joined;
    const int64_t channel_floats = TERN_PANEL * tern_stored_size(t->scheme->type) / (int64_t)sizeof(float);
    const tern_winograd_kernels *kernels = transforms(task, t, TERN_PANEL);
    if (t->joined == 1) {
        kernels->weights(to, t->weight_step, plain, channels);
    }
    for (int64_t channel = 0; t->joined > 1 && channel < t->layer.channels; channel++) {
        const float *from = plain + channel % channels * TAPS * TERN_PANEL;
        float own[TAPS * TERN_PANEL] = {0};
        for (int64_t at = channel / channels * filters; at < TERN_COUNT(own); at += TERN_PANEL) {
            memcpy(own + at, from + at, (size_t)filters * sizeof(float));
        }
        kernels->weights(to + channel * channel_floats, t->weight_step, own, 1);
    }
}

static tern_status prepare(tern_cpu_task *task, float *staging, tern_error *error) {
    tiling t = tern_cpu_best_tiling(&task->step, task->kernels);
    float *plain = staging + t.layer.depth * TERN_PANEL;
    (void)error;
    for (int64_t panel = 0; panel < t.layer.panels; panel++) {
        float *to = tern_cpu_panel(task, &t.layer, t.panel_size, panel);
        tern_cpu_read_panel(task, &t.layer, task->step.inputs[TERN_WEIGHTS].constant, panel, t.chunk ? to : plain,
                            staging);
        if (!t.chunk) {
            transform_panel(task, &t, to, plain);
        }
    }
    return TERN_OK;
}

/* A band's number counts groups fastest. */
static int64_t first_tile(const tiling *t, int64_t band) {
    return band / t->layer.groups * t->band_tiles;
}

static int64_t tiles_in(const tiling *t, int64_t band) {
    return tern_min(t->band_tiles, t->tiles - first_tile(t, band));
}

/* Lists a tile's pixels, row by row. Those that the input does not have are `zeros`. */
static void list_pixels(const tern_cpu_task *task, const tern_cpu_scheme *s, const tern_index *tile, const char *data,
                        const char *zeros, const char **list) {
    const tern_view *view = in_view(task, TERN_IN);
    const int *pads = task->step.params.dense.window.pad_begin;
    const int64_t size = tern_stored_size(s->type);
    const int64_t points = s->points;
    const int64_t top = tile->at[1] * s->side * s->stride - pads[0];
    const int64_t left = tile->at[2] * s->side * s->stride - pads[1];
    const int64_t height = view->shape.dims[2];
    const int64_t width = view->shape.dims[3];
    const int64_t down = view->strides[2] * size;
    const int64_t across = view->strides[3] * size;
    const int64_t corner = tile->at[0] * view->strides[0] * size + top * down + left * across;
    bool inside = top >= 0 && left >= 0 && top + points <= height && left + points <= width;
    for (int64_t y = 0; y < points; y++) {
        for (int64_t x = 0, at = corner + y * down; x < points; x++, at += across) {
            *list++ = inside || ((uint64_t)(top + y) < (uint64_t)height && (uint64_t)(left + x) < (uint64_t)width)
                          ? data + at
                          : zeros;
        }
    }
}

static const char *group_input(const tern_cpu_task *task, const tiling *t, int64_t band) {
    int64_t first_channel = band % t->layer.groups * t->layer.channels;
    return (const char *)task->in[TERN_IN] + first_channel * tern_stored_size(t->scheme->type);
}

static tern_shape tile_grid(const tern_cpu_task *task, const tiling *t) {
    return TERN_SHAPE(out_dims(task)[0], t->down, t->across);
}

/* For each tile of the band that a thread holds, whether it must be done directly. */
static bool *verdicts(const tiling *t, float *scratch) {
    return (bool *)(scratch + t->verdicts);
}

/* Four channels are looked at together, since after a ReLU it is a toss-up whether any one is 0. */
static bool has_square_above(const float *pixel, int64_t channels, float floor) {
    for (int64_t done = 0; done < channels; done += 4) {
        const float *x = pixel + tern_min(done, channels - 4);
        if (x[0] * x[0] + x[1] * x[1] + x[2] * x[2] + x[3] * x[3] > floor) {
            return true;
        }
    }
    return false;
}

/* The position in a tile, along one axis, that is nearest to `wanted` and not in the padding. */
static int64_t within_input(const tern_cpu_task *task, const tern_cpu_scheme *s, const tern_index *tile, int axis,
                            int64_t wanted) {
    int64_t start = tile->at[1 + axis] * s->side * s->stride - task->step.params.dense.window.pad_begin[axis];
    int64_t last = in_view(task, TERN_IN)->shape.dims[2 + axis] - 1 - start;
    int64_t position = tern_min(tern_max(wanted, -start), last);
    return tern_min(tern_max(position, 0), s->points - 1);
}

/* Every window of a tile holds one of four pixels, so only those are looked at. Each needs a value that is more than a
 * hundredth of the tile's root mean square. */
static bool suits_transforms(const tern_cpu_task *task, const tiling *t, const tern_index *tile,
                             const char *const *pixels, float energy) {
    const float least_share = 1e-4F;
    if (energy == 0) {
        return true;
    }
    if (!isfinite(energy)) {
        return false;
    }
    const tern_cpu_scheme *s = t->scheme;
    const float floor = least_share * energy / (float)(s->points * s->points * t->layer.channels);
    const int64_t probes[] = {2, s->points - 3};
    for (int i = 0; i < 2; i++) {
        int64_t row = within_input(task, s, tile, 0, probes[i]);
        for (int j = 0; j < 2; j++) {
            int64_t column = within_input(task, s, tile, 1, probes[j]);
            if (!has_square_above((const float *)pixels[row * s->points + column], t->layer.channels, floor)) {
                return false;
            }
        }
    }
    return true;
}

static void gather(const tern_cpu_task *task, const void *context, int64_t band, float *scratch) {
    const tiling *t = &((const running *)context)->tiling;
    const int64_t channels = t->layer.channels;
    const int64_t count = tiles_in(t, band);
    const char *data = group_input(task, t, band);
    const char *zeros = memset(scratch + t->zeros, 0, (size_t)t->row_floats * sizeof(float));
    const tern_winograd_kernels *kernels = transforms(task, t, channels);
    tern_shape grid = tile_grid(task, t);
    tern_index tile = tern_index_at(&grid, first_tile(t, band));
    for (int64_t i = 0; i < count; i++) {
        const char *pixels[TERN_WINOGRAD_MOST_POINTS * TERN_WINOGRAD_MOST_POINTS];
        list_pixels(task, t->scheme, &tile, data, zeros, pixels);
        float energy = kernels->input(scratch + i * t->row_floats, t->input_step, pixels, channels);
        verdicts(t, scratch)[i] = kernels->direct && !suits_transforms(task, t, &tile, pixels, energy);
        tern_index_next(&tile, &grid);
    }
}

/* For the channels from `first` on. */
static void multiply_points(const tern_cpu_task *task, const tiling *t, float *scratch, const float *weights,
                            int64_t first, tern_panel_gemm p) {
    const tern_cpu_scheme *s = t->scheme;
    tern_panel_kernel *kernel =
        is_in_halves(t) ? task->options->low_precision_kernels->multiply_halves : task->kernels->multiply_panel;
    float *sums = scratch + t->sums;
    p.left = (const char *)(scratch + first);
    for (int64_t i = 0; i < s->points; i++) {
        for (int64_t j = 0; j < s->points; j++, p.left += t->input_step * sizeof(float), sums += t->sum_step) {
            p.result = sums;
            p.addend = first ? sums : NULL;
            int64_t last = s->weight_points - 1; /* Any further points share the last one's weights. */
            p.panel = weights + (tern_min(i, last) * s->weight_points + tern_min(j, last)) * t->weight_step;
            p.ahead = t->chunk ? p.ahead : p.panel + t->weight_step;
            kernel(&p);
            if (t->chunk) {
                p.ahead += tern_divide_up(TAPS * p.runs.length * TERN_PANEL, s->points * s->points);
            }
        }
    }
}

/* Overwrites a span's results for one of the band's tiles. */
static void redo_directly(const tern_cpu_task *task, const tiling *t, int64_t band, int64_t index,
                          const tern_cpu_span *span, const float *scratch, tern_block result) {
    tern_shape grid = tile_grid(task, t);
    tern_index tile = tern_index_at(&grid, first_tile(t, band) + index);
    const char *pixels[TERN_WINOGRAD_MOST_POINTS * TERN_WINOGRAD_MOST_POINTS];
    list_pixels(task, t->scheme, &tile, group_input(task, t, band), (const char *)(scratch + t->zeros), pixels);
    for (int64_t panel = 0; panel < span->panels; panel++) {
        tern_direct_tile direct = {.pixels = pixels,
                                   .channels = t->layer.channels,
                                   .weights = tern_cpu_panel(task, &t->layer, t->panel_size, span->panel + panel),
                                   .weight_step = t->chunk ? 0 : t->weight_step,
                                   .groups = t->joined,
                                   .result = result.data + panel * TERN_PANEL,
                                   .row_stride = result.row_stride,
                                   .pixel_stride = result.column_stride};
        transforms(task, t, TERN_PANEL)->direct(&direct);
    }
}

/* Each run of tiles along a row goes through the strip, so that the epilogue sees long lines. */
static void finish(const tern_cpu_task *task, const running *r, int64_t band, const tern_cpu_span *span,
                   float *scratch) {
    const tiling *t = &r->tiling;
    const int64_t *dims = out_dims(task);
    const int64_t side = t->scheme->side;
    const int64_t width = span->panels * TERN_PANEL;
    tern_layer_output output = tern_cpu_span_output(&r->output, span);
    for (int64_t done = 0, run; done < tiles_in(t, band); done += run) {
        int64_t tile = first_tile(t, band) + done;
        int64_t line = tile / t->across;
        int64_t x = tile % t->across * side;
        int64_t n = line / t->down;
        int64_t y = line % t->down * side;
        run = tern_min(tiles_in(t, band) - done, t->across - tile % t->across);
        int64_t pitch = run * side * width;
        for (int64_t at = 0; at < width; at += TERN_PANEL) {
            transforms(task, t, TERN_PANEL)
                ->output(scratch + t->strip + at, pitch, scratch + t->sums + done * width + at, t->sum_step, width,
                         run);
        }
        for (int64_t i = 0; i < run; i++) {
            if (verdicts(t, scratch)[done + i]) {
                tern_block result = {scratch + t->strip + i * side * width, pitch, width};
                redo_directly(task, t, band, done + i, span, scratch, result);
            }
        }
        for (int64_t i = 0; i < tern_min(side, dims[2] - y); i++) {
            task->kernels->finish(&output, scratch + t->strip + i * pitch, width, (n * dims[2] + y + i) * dims[3] + x,
                                  tern_min(run * side, dims[3] - x));
        }
    }
}

static void multiply(const tern_cpu_task *task, const void *context, int64_t band, int64_t index, float *scratch) {
    const running *r = context;
    const tiling *t = &r->tiling;
    const int64_t channels = t->layer.channels;
    const int64_t weight_points = t->scheme->weight_points;
    tern_cpu_span span = tern_cpu_span_at(&t->layer, t->widest, band % t->layer.groups * r->spans + index);
    const float *packed = tern_cpu_panel(task, &t->layer, t->panel_size, span.panel);
    tern_panel_gemm p = {.start = tern_cpu_zeros,
                         .result_stride = span.panels * TERN_PANEL,
                         .addend_stride = span.panels * TERN_PANEL,
                         .stride = t->row_floats * (int64_t)sizeof(float),
                         .rows = tiles_in(t, band),
                         .runs = {.counts = {1, 1}, .length = channels},
                         .panels = span.panels,
                         .panel_stride = t->chunk ? weight_points * weight_points * t->weight_step : t->panel_size,
                         .ahead_stride = t->panel_size};
    p.prefetch_distance = tern_cpu_prefetch_distance(t->chunk ? 4 * p.rows : p.rows);
    if (!t->chunk) {
        multiply_points(task, t, scratch, packed, 0, p);
    }
    for (int64_t first = 0; t->chunk && first < channels; first += p.runs.length) {
        p.runs.length = tern_min(t->chunk, channels - first);
        p.ahead = packed + (first + p.runs.length) * TAPS * TERN_PANEL;
        for (int64_t i = 0; i < span.panels; i++) {
            transforms(task, t, TERN_PANEL)
                ->weights(scratch + t->weights + i * p.panel_stride, t->weight_step,
                          packed + i * t->panel_size + first * TAPS * TERN_PANEL, p.runs.length);
        }
        multiply_points(task, t, scratch, scratch + t->weights, first, p);
    }
    finish(task, r, band, &span, scratch);
}

static void run(const tern_cpu_task *task) {
    tiling t = tern_cpu_best_tiling(&task->step, task->kernels);
    running r = {t, tern_cpu_span_count(&t.layer, t.widest) / t.layer.groups, tern_cpu_layer_output(task)};
    int64_t bands = tern_divide_up(t.tiles, t.band_tiles) * t.layer.groups;
    tern_cpu_each_band(task, &(tern_cpu_bands){bands, r.spans, t.band_work * t.widest, gather, multiply, &r});
}

const tern_cpu_primitive tern_cpu_winograd = {.needs = needs, .prepare = prepare, .run = run};
