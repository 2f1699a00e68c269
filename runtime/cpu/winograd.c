/* 3x3 convolutions by Winograd's method. The output is cut into square tiles, and a band is some of those. Each point
 * of a transformed tile is one matrix product over the channels. */
#include "cpu/dense.h"
#include "cpu/panels.h"
#include "cpu/pixels.h"
#include <string.h>

static const struct scheme {
    const char *name;
    int64_t side, stride, points, weight_points;
} schemes[] = {
#define ROW(name, side, stride, points, weight_points) \
    {"winograd " #side "x" #side, side, stride, points, weight_points},
    TERN_WINOGRAD_SCHEMES(ROW)};

/* A layer keeps its weights transformed only if they take no more floats than these. */
enum { MOST_TRANSFORMED = 1100000, TRANSFORMED_PER_TILE = 48000 };

/* Otherwise a run transforms so many channels at a time, and takes larger bands so as to do that less often. */
enum { CHUNK = 64, BAND_TILES = 24, BAND_TILES_WHEN_CHUNKED = 54 };

/* The sums of more panels than this would crowd the inputs out of the cache. */
enum { WIDEST = 2 };

/* What else a layer does with one value, measured in multiplications. */
enum { INPUT_TRANSFORM_COST = 10, OUTPUT_TRANSFORM_COST = 8, WEIGHT_TRANSFORM_COST = 4, PATCH_COST = 1 };

typedef struct tiling {
    tern_cpu_layer layer;
    const struct scheme *scheme;
    int64_t down, across, tiles, band_tiles;
    int64_t band_work; /* Multiplications, for one panel. */
    /* Transformed weights are four or seven times as large. Where that is much, or there are few tiles to use them, a
     * run transforms them itself, `chunk` channels at a time. Otherwise `chunk` is 0. */
    int64_t chunk;
    int64_t panel_size;
    int64_t widest; /* The most panels in a span. */
    /* Scratch memory holds these in turn. The steps are between points, and keep them off each other's cache sets. */
    int64_t input_step, sum_step, weight_step;
    int64_t sums, weights, strip, zeros, end;
    tern_layer_output output; /* During a run. */
} tiling;

static int64_t square(int64_t x) { return x * x; }

static int64_t apart(int64_t floats) { return tern_round_up(floats, 2L * TERN_PANEL) + TERN_PANEL; }

static tiling tile_with(const tern_step *step, const struct scheme *s, int64_t widest) {
    const int64_t *dims = step->outputs[0].view.shape.dims;
    tiling t = {.layer = tern_cpu_layer_of(step),
                .scheme = s,
                .widest = widest,
                .down = tern_divide_up(dims[2], s->side),
                .across = tern_divide_up(dims[3], s->side)};
    int64_t channels = t.layer.channels;
    int64_t transformed = square(s->weight_points) * channels * t.layer.panels * TERN_PANEL;
    t.tiles = dims[0] * t.down * t.across;
    if (transformed > tern_min(MOST_TRANSFORMED, TRANSFORMED_PER_TILE * t.tiles)) t.chunk = tern_min(channels, CHUNK);
    t.band_tiles = tern_cpu_even_band(t.tiles, t.chunk ? BAND_TILES_WHEN_CHUNKED : BAND_TILES);
    t.band_work = t.band_tiles * square(s->points) * channels * TERN_PANEL;
    t.panel_size = t.chunk ? t.layer.depth * TERN_PANEL : square(s->weight_points) * apart(channels * TERN_PANEL);

    t.input_step = apart(t.band_tiles * channels);
    t.sum_step = apart(t.band_tiles * widest * TERN_PANEL);
    t.weight_step = apart((t.chunk ? t.chunk : channels) * TERN_PANEL);
    t.sums = square(s->points) * t.input_step;
    t.weights = t.sums + square(s->points) * t.sum_step;
    t.strip = t.weights + (t.chunk ? widest * square(s->weight_points) * t.weight_step : 0);
    t.zeros = t.strip + square(s->side) * tern_min(t.band_tiles, t.across) * widest * TERN_PANEL;
    t.end = t.zeros + channels;
    return t;
}

/* In multiplications. */
static double cost_of(const tiling *t) {
    double channels = (double)t->layer.channels;
    double filters = (double)t->layer.panels * TERN_PANEL;
    double per_point = channels * filters + INPUT_TRANSFORM_COST * channels + OUTPUT_TRANSFORM_COST * filters;
    double passes = (double)tern_divide_up(t->tiles, t->band_tiles) * (t->chunk ? WEIGHT_TRANSFORM_COST : 1);
    return (double)(t->tiles * square(t->scheme->points)) * per_point +
           passes * (double)square(t->scheme->weight_points) * channels * filters;
}

/* Its scheme is NULL if a plain product is cheaper. */
static tiling best_tiling(const tern_step *step, const tern_kernels *kernels) {
    const tern_window *w = &step->params.dense.window;
    tern_cpu_layer layer = tern_cpu_layer_of(step);
    tiling best = {.band_tiles = 1};
    double least = (double)layer.rows * (double)layer.depth * (double)(layer.panels * TERN_PANEL + PATCH_COST);
    if (step->params.dense.exact || layer.groups > 1 || layer.channels < TERN_LEAST_CHANNELS) return best;
    for (const struct scheme *s = schemes; s < schemes + TERN_COUNT(schemes); s++) {
        bool fits = true;
        for (int axis = 0; axis < 2; axis++)
            fits = fits && w->kernel[axis] == 3 && w->dilation[axis] == 1 && w->stride[axis] == s->stride;
        if (!fits) continue;
        tiling t = tile_with(step, s, tern_min(tern_min(kernels->panels, WIDEST), layer.panels));
        if (cost_of(&t) < least) {
            best = t;
            least = cost_of(&t);
        }
    }
    return best;
}

bool tern_cpu_prefers_winograd(const tern_step *step) { return best_tiling(step, &tern_kernels_baseline).scheme; }

static tern_needs needs(const tern_step *step, const tern_target *target) {
    tiling t = best_tiling(step, tern_cpu_options_of(target)->kernels);
    return tern_cpu_panel_needs(step, target, t.scheme->name, t.panel_size, t.end);
}

static const tern_winograd_kernels *transforms(const tern_cpu_task *task, const tiling *t) {
    return &task->kernels->winograd[t->scheme - schemes];
}

static tern_status prepare(tern_cpu_task *task, float *staging, tern_error *error) {
    tiling t = best_tiling(&task->step, task->kernels);
    float *plain = staging + t.layer.depth * TERN_PANEL;
    (void)error;
    for (int64_t panel = 0; panel < t.layer.panels; panel++) {
        float *to = tern_cpu_panel(task, &t.layer, t.panel_size, panel);
        tern_cpu_read_panel(task, task->step.inputs[TERN_WEIGHTS].constant, panel, t.chunk ? to : plain, staging);
        if (!t.chunk) transforms(task, &t)->weights(to, t.weight_step, plain, t.layer.channels);
    }
    return TERN_OK;
}

static int64_t tiles_in(const tiling *t, int64_t band) {
    return tern_min(t->band_tiles, t->tiles - band * t->band_tiles);
}

static void gather(const tern_cpu_task *task, const void *context, int64_t band, float *scratch) {
    const tiling *t = context;
    const struct scheme *s = t->scheme;
    const int *pads = task->step.params.dense.window.pad_begin;
    const int64_t *dims = in_dims(task, TERN_IN);
    float *zeros = memset(scratch + t->zeros, 0, (size_t)t->layer.channels * sizeof(float));
    tern_shape grid = TERN_SHAPE(dims[0], t->down, t->across);
    tern_index tile = tern_index_at(&grid, band * t->band_tiles);
    for (int64_t i = 0; i < tiles_in(t, band); i++, tern_index_next(&tile, &grid)) {
        float *pixels[TERN_WINOGRAD_MOST_POINTS * TERN_WINOGRAD_MOST_POINTS];
        tern_cpu_list_pixels(pixels, task->in[TERN_IN], in_view(task, TERN_IN), tile.at[0],
                             tile.at[1] * s->side * s->stride - pads[0], tile.at[2] * s->side * s->stride - pads[1],
                             (tern_extent){s->points, s->points}, zeros);
        tern_kernels_for(task->kernels, t->layer.channels)
            ->winograd[s - schemes]
            .input(scratch + i * t->layer.channels, t->input_step, (const float **)pixels, t->layer.channels);
    }
}

/* For the channels from `first` on. */
static void multiply_points(const tern_cpu_task *task, const tiling *t, float *scratch, const float *weights,
                            int64_t first, tern_panel_product p) {
    const struct scheme *s = t->scheme;
    p.left = (const char *)(scratch + first);
    p.result = scratch + t->sums;
    for (int64_t i = 0; i < s->points; i++) {
        for (int64_t j = 0; j < s->points; j++, p.left += t->input_step * sizeof(float), p.result += t->sum_step) {
            p.addend = first ? p.result : NULL;
            int64_t last = s->weight_points - 1; /* Any further points share the last one's weights. */
            p.panel = weights + (tern_min(i, last) * s->weight_points + tern_min(j, last)) * t->weight_step;
            p.ahead = t->chunk ? p.ahead : p.panel + t->weight_step;
            task->kernels->multiply_panel(&p);
            if (t->chunk) p.ahead += tern_divide_up(9 * p.runs.length * TERN_PANEL, square(s->points));
        }
    }
}

/* Each run of tiles along a row goes through the strip, so that the epilogue sees long lines. */
static void finish(const tern_cpu_task *task, const tiling *t, int64_t band, const tern_cpu_span *span,
                   float *scratch) {
    const int64_t *dims = out_dims(task), side = t->scheme->side;
    const int64_t width = span->panels * TERN_PANEL;
    tern_layer_output output = tern_cpu_span_output(&t->output, span);
    for (int64_t done = 0, run; done < tiles_in(t, band); done += run) {
        int64_t tile = band * t->band_tiles + done;
        int64_t line = tile / t->across;
        int64_t x = tile % t->across * side;
        int64_t n = line / t->down;
        int64_t y = line % t->down * side;
        run = tern_min(tiles_in(t, band) - done, t->across - tile % t->across);
        int64_t pitch = run * side * width;
        for (int64_t at = 0; at < width; at += TERN_PANEL)
            transforms(task, t)->output(scratch + t->strip + at, pitch, scratch + t->sums + done * width + at,
                                        t->sum_step, width, run);
        for (int64_t i = 0; i < tern_min(side, dims[2] - y); i++)
            task->kernels->finish(&output, scratch + t->strip + i * pitch, width, (n * dims[2] + y + i) * dims[3] + x,
                                  tern_min(run * side, dims[3] - x));
    }
}

static void multiply(const tern_cpu_task *task, const void *context, int64_t band, int64_t index, float *scratch) {
    const tiling *t = context;
    const int64_t channels = t->layer.channels;
    tern_cpu_span span = tern_cpu_span_at(&t->layer, t->widest, index);
    const float *packed = tern_cpu_panel(task, &t->layer, t->panel_size, span.panel);
    tern_panel_product p = {.start = tern_cpu_zeros,
                            .result_stride = span.panels * TERN_PANEL,
                            .addend_stride = span.panels * TERN_PANEL,
                            .stride = channels * (int64_t)sizeof(float),
                            .rows = tiles_in(t, band),
                            .runs = {.counts = {1, 1}, .length = channels},
                            .panels = span.panels,
                            .panel_stride =
                                t->chunk ? square(t->scheme->weight_points) * t->weight_step : t->panel_size,
                            .ahead_stride = t->panel_size};
    p.pace = tern_cpu_pace(t->chunk ? 4 * p.rows : p.rows);
    if (!t->chunk) multiply_points(task, t, scratch, packed, 0, p);
    for (int64_t first = 0; t->chunk && first < channels; first += p.runs.length) {
        p.runs.length = tern_min(t->chunk, channels - first);
        p.ahead = packed + (first + p.runs.length) * 9 * TERN_PANEL;
        for (int64_t i = 0; i < span.panels; i++)
            transforms(task, t)->weights(scratch + t->weights + i * p.panel_stride, t->weight_step,
                                         packed + i * t->panel_size + first * 9 * TERN_PANEL, p.runs.length);
        multiply_points(task, t, scratch, scratch + t->weights, first, p);
    }
    finish(task, t, band, &span, scratch);
}

static void run(const tern_cpu_task *task) {
    tiling t = best_tiling(&task->step, task->kernels);
    t.output = tern_cpu_layer_output(task);
    tern_cpu_each_band(task,
                       &(tern_cpu_bands){tern_divide_up(t.tiles, t.band_tiles), tern_cpu_span_count(&t.layer, t.widest),
                                         t.band_work * t.widest, gather, multiply, &t});
}

const tern_cpu_primitive tern_cpu_winograd = {.needs = needs, .prepare = prepare, .run = run};
