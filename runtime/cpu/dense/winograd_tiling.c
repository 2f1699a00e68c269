/* Chooses among Winograd's schemes, and im2col, by a cost model that counts multiplications. Also lays out the
 * scratch memory. */
#include "cpu/dense/winograd_tiling.h"

#include "cpu/dense/gemm.h"

/* The table of schemes: the one for FP16, and then those of arch/kernels.h. */
#define INDEX(name, ...) INDEX_OF_##name,
enum { TERN_WINOGRAD_SCHEMES(INDEX) };

#define ROW(name, side, stride, points, weight_points) \
    {"winograd " #side "x" #side, TERN_FLOAT32, INDEX_OF_##name, side, stride, points, weight_points},
static const tern_cpu_scheme schemes[] = {{"fp16 winograd 2x2", TERN_FLOAT16, 0, 2, 1, 4, 4},
                                          TERN_WINOGRAD_SCHEMES(ROW)};

/* A layer keeps its weights transformed only if they take no more floats than these. */
enum { MOST_TRANSFORMED = 1100000, TRANSFORMED_PER_TILE = 48000 };

/* Otherwise a run transforms so many channels at a time, and takes larger bands so as to do that less often. */
enum { CHUNK = 64, BAND_TILES = 24, BAND_TILES_WHEN_CHUNKED = 54 };

/* The sums of more panels than this would crowd the inputs out of the cache. */
enum { WIDEST = 2 };

/* What else a layer does with one value, measured in multiplications. */
enum { INPUT_TRANSFORM_COST = 10, OUTPUT_TRANSFORM_COST = 8, WEIGHT_TRANSFORM_COST = 4, IM2COL_COST = 1 };

static int64_t square(int64_t x) {
    return x * x;
}

/* Rounds up to an odd number of cache lines, so that matrices this far padded_stride fall in different sets. */
static int64_t padded_stride(int64_t floats) {
    return tern_round_up(floats, 2L * TERN_PANEL) + TERN_PANEL;
}

/* Joins small groups, if a whole number of them fills a panel exactly. */
static void join_groups(tern_cpu_tiling *t) {
    tern_cpu_layer *layer = &t->layer;
    int64_t fitting = TERN_PANEL / layer->filters;
    /* In FP16 no tile is checked, so the zeros between groups would carry a NaN from one to the others. */
    bool may_join = t->scheme->type != TERN_FLOAT16;
    bool fills_panels = fitting * layer->filters == TERN_PANEL && layer->groups % fitting == 0;
    t->joined = may_join && fills_panels ? fitting : 1;
    layer->groups /= t->joined;
    layer->panels /= t->joined;
    layer->filters *= t->joined;
    layer->channels *= t->joined;
}

static void lay_out_scratch(tern_cpu_tiling *t) {
    const tern_cpu_scheme *s = t->scheme;
    t->input_stride = padded_stride(t->band_tiles * t->row_floats);
    t->sum_stride = padded_stride(t->band_tiles * t->widest * TERN_PANEL);
    t->sums_at = square(s->points) * t->input_stride;
    t->weights_at = t->sums_at + square(s->points) * t->sum_stride;
    t->strip_at = t->weights_at + (t->chunk ? t->widest * square(s->weight_points) * t->weight_stride : 0);
    t->zeros_at = t->strip_at + square(s->side) * tern_min(t->band_tiles, t->across) * t->widest * TERN_PANEL;
    t->direct_flags_at = t->zeros_at + t->row_floats;
    t->scratch_floats = t->direct_flags_at + tern_divide_up(t->band_tiles, sizeof(float));
}

static tern_cpu_tiling tile_with(const tern_step *step, const tern_cpu_scheme *s, const tern_kernels *kernels) {
    const int64_t *dims = step->outputs[0].view.shape.dims;
    const bool is_fp16 = s->type == TERN_FLOAT16;
    tern_cpu_tiling t = {.layer = tern_cpu_layer_of(step),
                         .scheme = s,
                         .down = tern_divide_up(dims[2], s->side),
                         .across = tern_divide_up(dims[3], s->side)};
    join_groups(&t);
    int64_t channels = t.layer.channels;
    int64_t transformed = square(s->weight_points) * channels * t.layer.panels * TERN_PANEL;
    t.widest = tern_min(is_fp16 ? WIDEST : tern_min(kernels->panels, WIDEST), t.layer.panels / t.layer.groups);
    t.tiles = dims[0] * t.down * t.across;
    /* Transformed weights in FP16 are smaller than plain ones in FP32, so they are always kept. */
    if (!is_fp16 && t.joined == 1 && transformed > tern_min(MOST_TRANSFORMED, TRANSFORMED_PER_TILE * t.tiles)) {
        t.chunk = tern_min(channels, CHUNK);
    }
    t.band_tiles = tern_cpu_even_band(t.tiles, t.chunk || is_fp16 ? BAND_TILES_WHEN_CHUNKED : BAND_TILES);
    t.band_work = t.band_tiles * square(s->points) * channels * TERN_PANEL;
    t.row_floats = tern_divide_up(channels * tern_stored_size(s->type), sizeof(float));
    t.weight_stride = padded_stride((t.chunk ? t.chunk : t.row_floats) * TERN_PANEL);
    t.panel_size = t.chunk ? t.layer.depth * TERN_PANEL : square(s->weight_points) * t.weight_stride;
    lay_out_scratch(&t);
    return t;
}

/* Estimates a run's work, in multiplications: that on each point of each tile, and a pass over the weights for each
 * band. */
static double cost_of(const tern_cpu_tiling *t) {
    double channels = (double)t->layer.channels;
    double filters = (double)t->layer.panels * TERN_PANEL;
    double per_point = channels * filters + INPUT_TRANSFORM_COST * channels * (double)t->layer.groups +
                       OUTPUT_TRANSFORM_COST * filters;
    double passes = (double)tern_divide_up(t->tiles, t->band_tiles) * (t->chunk ? WEIGHT_TRANSFORM_COST : 1);
    return (double)(t->tiles * square(t->scheme->points)) * per_point +
           passes * (double)square(t->scheme->weight_points) * channels * filters;
}

tern_cpu_tiling tern_cpu_best_tiling(const tern_step *step, const tern_kernels *kernels) {
    const tern_window *w = &step->params.dense.window;
    tern_cpu_layer layer = tern_cpu_layer_of(step);
    tern_cpu_tiling best = {.band_tiles = 1};
    /* The cost to beat is im2col's. */
    double least = (double)layer.rows * (double)layer.depth * (double)(layer.panels * TERN_PANEL + IM2COL_COST);
    for (const tern_cpu_scheme *s = schemes; s < schemes + TERN_COUNT(schemes); s++) {
        bool fits = !step->params.dense.exact && s->type == tern_cpu_factor_type(step);
        for (int axis = 0; axis < 2; axis++) {
            fits = fits && w->kernel[axis] == 3 && w->dilation[axis] == 1 && w->stride[axis] == s->stride;
        }
        if (!fits) {
            continue;
        }
        tern_cpu_tiling t = tile_with(step, s, kernels);
        if (t.layer.channels >= TERN_LEAST_CHANNELS && cost_of(&t) < least) {
            best = t;
            least = cost_of(&t);
        }
    }
    return best;
}
