/* Chooses among Winograd's schemes, and im2col, by a cost model that counts multiplications. Also lays out the
 * scratch memory. */
#include "cpu/dense/winograd_tiling.h"

#include "cpu/dense/gemm.h"
#include <math.h>

/* The table of schemes: that of 2x2 tiles, and then those of arch/kernels.h. */
#define INDEX(name, ...) INDEX_OF_##name,
#define HALF_INDEX(name, ...) HALF_INDEX_OF_##name,
enum { TERN_WINOGRAD_SCHEMES(INDEX) };
enum { TERN_HALF_WINOGRAD_SCHEMES(HALF_INDEX) };

#define ROW(name, side, stride, points, weight_points) \
    {"winograd " #side "x" #side, TERN_FLOAT32, INDEX_OF_##name, side, stride, points, weight_points},
#define HALF_ROW(name, side, stride, points, weight_points) \
    {"fp16 winograd " #side "x" #side, TERN_FLOAT16, HALF_INDEX_OF_##name, side, stride, points, weight_points},
static const tern_cpu_scheme schemes[] = {{"fp16 winograd 2x2", TERN_FLOAT16, 0, 2, 1, 4, 4},
                                          TERN_HALF_WINOGRAD_SCHEMES(HALF_ROW) TERN_WINOGRAD_SCHEMES(ROW)};

/* A layer keeps its weights transformed only if they take no more floats than these. */
enum { MOST_TRANSFORMED = 1100000, TRANSFORMED_PER_TILE = 48000 };

/* Otherwise a run transforms so many channels at a time, and takes larger bands so as to do that less often. */
enum { CHUNK = 64, BAND_TILES = 24, BAND_TILES_WHEN_CHUNKED = 54 };

/* The sums of more panels than this would crowd the inputs out of the cache. */
enum { WIDEST = 2 };

/* What else a layer does with one value, measured in multiplications. */
enum { INPUT_TRANSFORM_COST = 10, OUTPUT_TRANSFORM_COST = 8, WEIGHT_TRANSFORM_COST = 4, IM2COL_COST = 1 };

/* Transformed weights that few tiles use come from memory in each run. Weights in im2col's order lie in nine streams.
 */
enum { STREAMED_WEIGHT_COST = 16, SCATTERED_TRANSFORM_COST = 5, EXPLICIT_IM2COL_COST = 24 };

/* How a layer keeps its weights. */
typedef enum weight_form { TRANSFORMED, BY_CHANNEL, BY_TAP, FORM_COUNT } weight_form;

static int64_t square(int64_t x) {
    return x * x;
}

/* Rounds up to an odd number of cache lines, so that matrices this far apart fall in different sets. */
static int64_t padded_stride(int64_t floats) {
    return tern_round_up(floats, 2L * TERN_PANEL) + TERN_PANEL;
}

/* Joins small groups, if a whole number of them fills a panel exactly. */
static void join_groups(tern_cpu_tiling *t) {
    tern_cpu_layer *layer = &t->layer;
    int64_t fitting = TERN_PANEL / layer->filters;
    /* In FP16 a small tile is not checked, so the zeros between groups would carry a NaN from one to the others. */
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

static int64_t transformed_floats(const tern_cpu_tiling *t) {
    return square(t->scheme->weight_points) * t->layer.channels * t->layer.panels * TERN_PANEL;
}

/* In FP16, weights are always kept transformed. For 2x2 tiles they are smaller than plain ones in FP32. */
static bool can_keep_plain_weights(const tern_cpu_tiling *t) {
    return t->scheme->type != TERN_FLOAT16 && t->joined == 1;
}

static bool prefers_plain_weights(const tern_cpu_tiling *t) {
    return can_keep_plain_weights(t) &&
           transformed_floats(t) > tern_min(MOST_TRANSFORMED, TRANSFORMED_PER_TILE * t->tiles);
}

/* A large tile in FP16 needs pairs of channels, and enough tiles to repay its larger weights. */
static bool suits_its_type(const tern_cpu_tiling *t) {
    enum { MOST_HALVES = 2400000, HALVES_PER_TILE = 150000 };
    bool is_large_fp16 = t->scheme->type == TERN_FLOAT16 && t->scheme->side > 2;
    return !is_large_fp16 ||
           (t->layer.channels % 2 == 0 && transformed_floats(t) <= tern_min(MOST_HALVES, HALVES_PER_TILE * t->tiles));
}

/* Counts the tiles. finish_tiling() does the rest, once the form of the weights is chosen. */
static tern_cpu_tiling begin_tiling(const tern_step *step, const tern_cpu_scheme *s) {
    const int64_t *dims = step->outputs[0].view.shape.dims;
    tern_cpu_tiling t = {.layer = tern_cpu_layer_of(step),
                         .scheme = s,
                         .down = tern_divide_up(dims[2], s->side),
                         .across = tern_divide_up(dims[3], s->side)};
    join_groups(&t);
    t.tiles = dims[0] * t.down * t.across;
    return t;
}

static tern_cpu_tiling finish_tiling(tern_cpu_tiling t, const tern_kernels *kernels, weight_form form) {
    const tern_cpu_scheme *s = t.scheme;
    const bool is_fp16 = s->type == TERN_FLOAT16;
    const int64_t channels = t.layer.channels;
    t.widest = tern_min(is_fp16 ? WIDEST : tern_min(kernels->panels, WIDEST), t.layer.panels / t.layer.groups);
    t.chunk = form == TRANSFORMED ? 0 : tern_min(channels, CHUNK);
    t.reads_im2col_panels = form == BY_TAP;
    t.channel_stride = form == BY_TAP ? TERN_PANEL : TERN_WINOGRAD_TAPS * TERN_PANEL;
    t.tap_stride = form == BY_TAP ? channels * TERN_PANEL : TERN_PANEL;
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
    double transforms = INPUT_TRANSFORM_COST * channels * (double)t->layer.groups + OUTPUT_TRANSFORM_COST * filters;
    if (t->scheme->type == TERN_FLOAT16 && t->scheme->side > 2) {
        transforms *= 1.5; /* Most of these are done in FP32, while a multiplication costs half as much. */
    }
    double per_point = channels * filters + transforms;
    double per_weight = prefers_plain_weights(t) ? STREAMED_WEIGHT_COST : 1;
    if (t->chunk) {
        per_weight = t->reads_im2col_panels ? SCATTERED_TRANSFORM_COST : WEIGHT_TRANSFORM_COST;
    }
    double passes = (double)tern_divide_up(t->tiles, t->band_tiles) * per_weight;
    return (double)(t->tiles * square(t->scheme->points)) * per_point +
           passes * (double)square(t->scheme->weight_points) * channels * filters;
}

static double cost_of_im2col(const tern_step *step) {
    tern_cpu_layer layer = tern_cpu_layer_of(step);
    return (double)layer.rows * (double)layer.depth * (double)(layer.panels * TERN_PANEL + IM2COL_COST);
}

static bool fits_window(const tern_step *step, const tern_cpu_scheme *s) {
    const tern_window *w = &step->params.dense.window;
    bool fits = !step->params.dense.exact && s->type == tern_cpu_factor_type(step);
    for (int axis = 0; axis < 2; axis++) {
        fits = fits && w->kernel[axis] == 3 && w->dilation[axis] == 1 && w->stride[axis] == s->stride;
    }
    return fits;
}

/* Stands for im2col. */
static const tern_cpu_tiling no_tiling = {.band_tiles = 1};

static tern_cpu_tiling cheapest_tiling(const tern_step *step, const tern_kernels *kernels) {
    tern_cpu_tiling best = no_tiling;
    double least = cost_of_im2col(step);
    for (const tern_cpu_scheme *s = schemes; s < schemes + TERN_COUNT(schemes); s++) {
        if (!fits_window(step, s)) {
            continue;
        }
        tern_cpu_tiling t = begin_tiling(step, s);
        t = finish_tiling(t, kernels, prefers_plain_weights(&t) ? BY_CHANNEL : TRANSFORMED);
        if (t.layer.channels >= TERN_LEAST_CHANNELS && suits_its_type(&t) && cost_of(&t) < least) {
            best = t;
            least = cost_of(&t);
        }
    }
    return best;
}

/* For a method from TERN_CPU_FIRST_WINOGRAD on. The scheme is NULL if that does not suit the layer. */
static tern_cpu_tiling tiling_for(const tern_step *step, const tern_kernels *kernels, int method) {
    const tern_cpu_scheme *s = &schemes[(method - TERN_CPU_FIRST_WINOGRAD) / FORM_COUNT];
    weight_form form = (weight_form)((method - TERN_CPU_FIRST_WINOGRAD) % FORM_COUNT);
    if (!fits_window(step, s)) {
        return no_tiling;
    }
    tern_cpu_tiling t = begin_tiling(step, s);
    bool suits = t.layer.channels >= TERN_LEAST_CHANNELS && suits_its_type(&t) &&
                 (form == TRANSFORMED || can_keep_plain_weights(&t));
    return suits ? finish_tiling(t, kernels, form) : no_tiling;
}

static bool may_be_by_channel(const tern_step *step, const tern_kernels *kernels) {
    for (int scheme = 0; scheme < TERN_COUNT(schemes); scheme++) {
        if (tiling_for(step, kernels, TERN_CPU_FIRST_WINOGRAD + scheme * FORM_COUNT + BY_CHANNEL).scheme) {
            return true;
        }
    }
    return false;
}

int tern_cpu_method_count(void) {
    return TERN_CPU_FIRST_WINOGRAD + TERN_COUNT(schemes) * FORM_COUNT;
}

double tern_cpu_method_cost(const tern_step *step, const tern_kernels *kernels, int method) {
    if (method == TERN_CPU_IM2COL) {
        return cost_of_im2col(step);
    }
    if (method == TERN_CPU_GEMM_BY_CHANNEL) {
        tern_cpu_layer layer = tern_cpu_layer_of(step);
        double windows = (double)(layer.rows * layer.groups) * (double)layer.depth * EXPLICIT_IM2COL_COST;
        return may_be_by_channel(step, kernels) ? cost_of_im2col(step) + windows : INFINITY;
    }
    tern_cpu_tiling t = tiling_for(step, kernels, method);
    return t.scheme ? cost_of(&t) : INFINITY;
}

tern_cpu_tiling tern_cpu_tiling_of(const tern_step *step, const tern_kernels *kernels) {
    if (step->method == TERN_CPU_CHEAPEST) {
        return cheapest_tiling(step, kernels);
    }
    return step->method < TERN_CPU_FIRST_WINOGRAD ? no_tiling : tiling_for(step, kernels, step->method);
}
