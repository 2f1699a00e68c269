/* 3x3 convolutions by Winograd's minimal filtering, F(m x m, 3x3): transform the input's tiles, do a GEMM for each
 * point, and transform the sums back. winograd_tiling.h has the pictures.
 *
 * Each output of a tile is a sum over all of the tile's pixels, whose terms from outside its own window cancel only to
 * within rounding. So a tile of over 2x2 is checked as it is transformed, and redone as a direct convolution if it has
 * a NaN or an infinity, or a window whose pixels are all zero or tiny beside the rest. */
#include "cpu/dense/dense.h"
#include "cpu/dense/gemm.h"
#include "cpu/dense/winograd_tiling.h"

#include <math.h>
#include <string.h>

enum { TAPS = TERN_WINOGRAD_TAPS };

/* The axes of the grid of tiles. */
enum { TILE_IMAGE, TILE_ROW, TILE_COLUMN };

typedef tern_cpu_tiling tiling;

/* What all threads share in one run. */
typedef struct layer_run {
    tiling tiling;
    int64_t spans; /* In each group. */
    tern_layer_output output;
} layer_run;

bool tern_cpu_prefers_winograd(const tern_step *step) {
    return tern_cpu_tiling_of(step, &tern_kernels_baseline).scheme != NULL;
}

static bool is_fp16(const tiling *t) {
    return t->scheme->type == TERN_FLOAT16;
}

static tern_needs needs(const tern_step *step, const tern_target *target) {
    tiling t = tern_cpu_tiling_of(step, tern_cpu_options_of(target)->kernels);
    tern_needs result = tern_cpu_panel_needs(step, target, &t.layer, t.scheme->name, t.panel_size, t.scratch_floats);
    if (t.reads_im2col_panels) {
        result.packing = tern_cpu_gemm.needs(step, target).packing;
    } else if (t.chunk) {
        result.packing = tern_cpu_packing_by_channel(step);
    } else {
        result.packing = (tern_packing){t.scheme->name, {t.scheme->type, t.layer.groups, t.joined}};
    }
    if (is_fp16(&t)) {
        result.low_precision |= 1 << TERN_IN;
    }
    return result;
}

/* The transforms whose vectors suit `width` channels or filters. */
static const tern_winograd_kernels *transforms(const tern_cpu_task *task, const tiling *t, int64_t width) {
    if (is_fp16(t)) {
        const tern_low_precision_kernels *kernels = task->options->low_precision_kernels;
        return t->scheme->side == 2 ? kernels->winograd_of_halves
                                    : &kernels->large_winograd_of_halves[t->scheme->index];
    }
    return &tern_kernels_for(task->kernels, width)->winograd[t->scheme->index];
}

static tern_plain_weights plain_weights(const tiling *t, const float *data) {
    return (tern_plain_weights){data, t->channel_stride, t->tap_stride};
}

/* Transforms one panel's weights from [channel][tap][TERN_PANEL]. A panel of joined groups is block-diagonal, since
 * each filter has weights only for its own group's channels. For two groups:
 *
 *                            f0 .. f7   f8 .. f15
 *     channels of group 0    weights    zeros
 *     channels of group 1    zeros      weights     */
static void transform_panel(const tern_cpu_task *task, const tiling *t, float *to, const float *plain) {
    const int64_t group_channels = t->layer.channels / t->joined;
    const int64_t group_filters = TERN_PANEL / t->joined;
    const int64_t channel_floats = TERN_PANEL * tern_stored_size(t->scheme->type) / (int64_t)sizeof(float);
    const tern_winograd_kernels *kernels = transforms(task, t, TERN_PANEL);
    if (t->joined == 1) {
        kernels->weights(to, t->weight_stride, plain_weights(t, plain), group_channels);
        return;
    }
    for (int64_t channel = 0; channel < t->layer.channels; channel++) {
        const float *from = plain + channel % group_channels * TAPS * TERN_PANEL;
        int64_t first_filter = channel / group_channels * group_filters;
        float masked[TAPS * TERN_PANEL] = {0};
        for (int64_t at = first_filter; at < TERN_COUNT(masked); at += TERN_PANEL) {
            memcpy(masked + at, from + at, (size_t)group_filters * sizeof(float));
        }
        kernels->weights(to + channel * channel_floats, t->weight_stride, plain_weights(t, masked), 1);
    }
}

static tern_status prepare(tern_cpu_task *task, float *staging, tern_error *error) {
    tiling t = tern_cpu_tiling_of(&task->step, task->kernels);
    float *plain = staging + t.layer.depth * TERN_PANEL;
    if (t.reads_im2col_panels) {
        return tern_cpu_prepare_gemm(task, staging, error);
    }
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

/* Bands are numbered with the group varying fastest. */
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
    const int64_t top = tile->at[TILE_ROW] * s->side * s->stride - pads[0];
    const int64_t left = tile->at[TILE_COLUMN] * s->side * s->stride - pads[1];
    const int64_t height = view->shape.dims[2];
    const int64_t width = view->shape.dims[3];
    const int64_t down = view->strides[2] * size;
    const int64_t across = view->strides[3] * size;
    const int64_t corner = tile->at[TILE_IMAGE] * view->strides[0] * size + top * down + left * across;
    bool is_all_inside = top >= 0 && left >= 0 && top + points <= height && left + points <= width;
    for (int64_t y = 0; y < points; y++) {
        int64_t at = corner + y * down;
        for (int64_t x = 0; x < points; x++) {
            /* A negative position wraps round, and fails its test. */
            bool is_inside =
                is_all_inside || ((uint64_t)(top + y) < (uint64_t)height && (uint64_t)(left + x) < (uint64_t)width);
            *list++ = is_inside ? data + at : zeros;
            at += across;
        }
    }
}

/* The input, from the first channel of the band's group. */
static const char *group_input(const tern_cpu_task *task, const tiling *t, int64_t band) {
    int64_t first_channel = band % t->layer.groups * t->layer.channels;
    return (const char *)task->in[TERN_IN] + first_channel * tern_stored_size(t->scheme->type);
}

static tern_shape tile_grid(const tern_cpu_task *task, const tiling *t) {
    return TERN_SHAPE(out_dims(task)[0], t->down, t->across);
}

/* For each tile of the band that a thread holds, whether it must be done directly. */
static bool *direct_flags(const tiling *t, float *scratch) {
    return (bool *)(scratch + t->direct_flags_at);
}

/* Moves a finite FP16 number's bits to their FP32 places, and corrects the exponent's bias. A subnormal may give 0. */
static float magnitude_of_half(uint16_t half) {
    const uint32_t bits = (half & 0x7fffU) << 13;
    float x;
    memcpy(&x, &bits, sizeof x);
    return x * 0x1p112F;
}

/* Whether the squares of some four neighbouring channels sum to more than `floor`. Four are tested together, since
 * after a ReLU a branch on any one would be unpredictable. */
static bool has_square_above(const tiling *t, const char *pixel, float floor) {
    const int64_t channels = t->layer.channels;
    for (int64_t done = 0; done < channels; done += 4) {
        const int64_t first = tern_min(done, channels - 4);
        float widened[4];
        const float *x = is_fp16(t) ? widened : (const float *)pixel + first;
        for (int i = 0; i < 4 && is_fp16(t); i++) {
            widened[i] = magnitude_of_half(((const uint16_t *)pixel)[first + i]);
        }
        if (x[0] * x[0] + x[1] * x[1] + x[2] * x[2] + x[3] * x[3] > floor) {
            return true;
        }
    }
    return false;
}

/* The position in a tile, along one axis, that is nearest to `wanted` and not in the padding. */
static int64_t within_input(const tern_cpu_task *task, const tern_cpu_scheme *s, const tern_index *tile, int axis,
                            int64_t wanted) {
    int64_t start = tile->at[TILE_ROW + axis] * s->side * s->stride - task->step.params.dense.window.pad_begin[axis];
    int64_t last = in_view(task, TERN_IN)->shape.dims[2 + axis] - 1 - start;
    int64_t position = tern_min(tern_max(wanted, -start), last);
    return tern_min(tern_max(position, 0), s->points - 1);
}

/* Whether no window of a tile is tiny beside the tile as a whole. `energy` is the sum of the tile's squares.
 *
 * Every window holds one of four pixels, so only those are probed. Each needs a value that is more than about a
 * hundredth of the tile's root mean square, or in FP16 a sixth. With 8 points, the probes are at:
 *
 *     0 1 2 3 4 5 6 7
 *     . . P . . P . .      along each axis, and any three neighbours include one. */
static bool is_safe_to_transform(const tern_cpu_task *task, const tiling *t, const tern_index *tile,
                                 const char *const *pixels, float energy) {
    const float least_fraction = is_fp16(t) ? 0.1F : 1e-4F;
    if (energy == 0) {
        return true;
    }
    if (!isfinite(energy)) {
        return false;
    }
    const tern_cpu_scheme *s = t->scheme;
    const float floor = least_fraction * energy / (float)(s->points * s->points * t->layer.channels);
    const int64_t probes[] = {2, s->points - 3};
    for (int i = 0; i < 2; i++) {
        int64_t row = within_input(task, s, tile, 0, probes[i]);
        for (int j = 0; j < 2; j++) {
            int64_t column = within_input(task, s, tile, 1, probes[j]);
            if (!has_square_above(t, pixels[row * s->points + column], floor)) {
                return false;
            }
        }
    }
    return true;
}

/* Transforms a band's input tiles into scratch memory, and flags those that must be redone directly. */
static void transform_band(const tern_cpu_task *task, const void *context, int64_t band, float *scratch) {
    const tiling *t = &((const layer_run *)context)->tiling;
    const int64_t channels = t->layer.channels;
    const int64_t count = tiles_in(t, band);
    const char *data = group_input(task, t, band);
    const char *zeros = memset(scratch + t->zeros_at, 0, (size_t)t->row_floats * sizeof(float));
    const tern_winograd_kernels *kernels = transforms(task, t, channels);
    tern_shape grid = tile_grid(task, t);
    tern_index tile = tern_index_at(&grid, first_tile(t, band));
    for (int64_t i = 0; i < count; i++) {
        const char *pixels[TERN_WINOGRAD_MOST_POINTS * TERN_WINOGRAD_MOST_POINTS];
        list_pixels(task, t->scheme, &tile, data, zeros, pixels);
        float energy = kernels->input(scratch + i * t->row_floats, t->input_stride, pixels, channels);
        direct_flags(t, scratch)[i] = kernels->direct && !is_safe_to_transform(task, t, &tile, pixels, energy);
        tern_index_next(&tile, &grid);
    }
}

/* Where a point's equal share of a chunk of plain weights starts. In im2col's order, each tap has a run of its own. */
static int64_t share_of_chunk(const tiling *t, int64_t point, int64_t channels) {
    int64_t tap_floats = channels * TERN_PANEL;
    int64_t start = point * tern_divide_up(TAPS * tap_floats, t->scheme->points * t->scheme->points);
    return t->reads_im2col_panels ? start / tap_floats * t->tap_stride + start % tap_floats : start;
}

/* Does the GEMM of each point, over the channels from `first_channel` on. A later chunk adds to the earlier sums. */
static void multiply_points(const tern_cpu_task *task, const tiling *t, float *scratch, const float *weights,
                            int64_t first_channel, tern_panel_gemm call) {
    const tern_cpu_scheme *s = t->scheme;
    tern_panel_kernel *microkernel =
        is_fp16(t) ? task->options->low_precision_kernels->multiply_halves : task->kernels->multiply_panel;
    float *sums = scratch + t->sums_at;
    const float *next_chunk = call.ahead;
    call.left = (const char *)(scratch + first_channel);
    for (int64_t i = 0; i < s->points; i++) {
        for (int64_t j = 0; j < s->points; j++) {
            call.result = sums;
            call.addend = first_channel > 0 ? sums : NULL;
            int64_t last = s->weight_points - 1; /* Any further points share the last one's weights. */
            int64_t weight_point = tern_min(i, last) * s->weight_points + tern_min(j, last);
            call.panel = weights + weight_point * t->weight_stride;
            /* It prefetches the next point's weights, or else its share of the next chunk's. */
            call.ahead = t->chunk ? next_chunk + share_of_chunk(t, i * s->points + j, call.runs.length)
                                  : call.panel + t->weight_stride;
            microkernel(&call);
            call.left += t->input_stride * sizeof(float);
            sums += t->sum_stride;
        }
    }
}

/* Overwrites a span's results for one of the band's tiles with those of a direct convolution. */
static void redo_directly(const tern_cpu_task *task, const tiling *t, int64_t band, int64_t index,
                          const tern_cpu_span *span, const float *scratch, tern_block result) {
    tern_shape grid = tile_grid(task, t);
    tern_index tile = tern_index_at(&grid, first_tile(t, band) + index);
    const char *pixels[TERN_WINOGRAD_MOST_POINTS * TERN_WINOGRAD_MOST_POINTS];
    list_pixels(task, t->scheme, &tile, group_input(task, t, band), (const char *)(scratch + t->zeros_at), pixels);
    for (int64_t panel = 0; panel < span->panels; panel++) {
        tern_direct_tile direct = {
            .pixels = pixels,
            .channels = t->layer.channels,
            .weights = plain_weights(t, tern_cpu_panel(task, &t->layer, t->panel_size, span->panel + panel)),
            .weight_step = t->chunk ? 0 : t->weight_stride,
            .groups = t->joined,
            .result = result.data + panel * TERN_PANEL,
            .row_stride = result.row_stride,
            .pixel_stride = result.column_stride};
        transforms(task, t, TERN_PANEL)->direct(&direct);
    }
}

/* In FP16 a large tile's points may overflow, though its results would not. Every point reaches its top or bottom line.
 */
static bool has_overflowed(const tern_cpu_task *task, const tiling *t, float *strip, int64_t pitch) {
    const int64_t side = t->scheme->side;
    if (!is_fp16(t) || side == 2) {
        return false;
    }
    /* At a stride of 2, each line has points of its own. */
    const int64_t lines = t->scheme->stride == 1 ? 2 : side;
    float totals[TERN_WINOGRAD_MOST_POINTS];
    tern_block some = {strip, (side - 1) / (lines - 1) * pitch, 1};
    task->kernels->fold(TERN_FOLD_SUM, totals, some, (tern_extent){lines, pitch}, true);
    float total = 0;
    for (int64_t line = 0; line < lines; line++) {
        total += totals[line];
    }
    return !isfinite(total);
}

/* Transforms a span's sums back to pixels, and applies the epilogue. The tiles of the band that lie side by side go
 * through the strip together, so that the epilogue sees long lines:
 *
 *     <------ strip_pitch ------>
 *     | tile 0 | tile 1 | tile 2 |     `side` lines, of pixels that have `width` floats each. */
static void finish_span(const tern_cpu_task *task, const layer_run *r, int64_t band, const tern_cpu_span *span,
                        float *scratch) {
    const tiling *t = &r->tiling;
    const int64_t *dims = out_dims(task);
    const int64_t side = t->scheme->side;
    const int64_t width = span->panels * TERN_PANEL;
    tern_layer_output output = tern_cpu_span_output(&r->output, span);
    for (int64_t done = 0, strip_tiles; done < tiles_in(t, band); done += strip_tiles) {
        int64_t tile = first_tile(t, band) + done;
        int64_t tile_row = tile / t->across; /* Among those of all images. */
        int64_t tile_column = tile % t->across;
        int64_t x = tile_column * side;
        int64_t image = tile_row / t->down;
        int64_t y = tile_row % t->down * side;
        strip_tiles = tern_min(tiles_in(t, band) - done, t->across - tile_column);
        int64_t strip_pitch = strip_tiles * side * width;
        for (int64_t filter = 0; filter < width; filter += TERN_PANEL) {
            const tern_winograd_kernels *kernels = transforms(task, t, TERN_PANEL);
            const float *sums = scratch + t->sums_at + done * width + filter;
            kernels->output(scratch + t->strip_at + filter, strip_pitch, sums, t->sum_stride, width, strip_tiles);
        }
        const bool is_spoilt = has_overflowed(task, t, scratch + t->strip_at, strip_pitch);
        for (int64_t i = 0; i < strip_tiles; i++) {
            if (is_spoilt || direct_flags(t, scratch)[done + i]) {
                tern_block result = {scratch + t->strip_at + i * side * width, strip_pitch, width};
                redo_directly(task, t, band, done + i, span, scratch, result);
            }
        }
        /* The last tiles may overhang the image, below and to the right. */
        for (int64_t line = 0; line < tern_min(side, dims[2] - y); line++) {
            int64_t first_pixel = (image * dims[2] + y + line) * dims[3] + x;
            int64_t pixels = tern_min(strip_tiles * side, dims[3] - x);
            output.finish(&output, scratch + t->strip_at + line * strip_pitch, width, first_pixel, pixels);
        }
    }
}

static void multiply_span(const tern_cpu_task *task, const void *context, int64_t band, int64_t index, float *scratch) {
    enum { TRANSFORM_GROWTH = 4 }; /* Transformed weights are at least so many times as large as plain ones. */
    const layer_run *r = context;
    const tiling *t = &r->tiling;
    const int64_t channels = t->layer.channels;
    const int64_t weight_points = t->scheme->weight_points;
    const int64_t group = band % t->layer.groups;
    tern_cpu_span span = tern_cpu_span_at(&t->layer, t->widest, group * r->spans + index);
    const float *packed = tern_cpu_panel(task, &t->layer, t->panel_size, span.panel);
    tern_panel_gemm call = {.start = tern_cpu_zeros,
                            .result_stride = span.panels * TERN_PANEL,
                            .addend_stride = span.panels * TERN_PANEL,
                            .stride = t->row_floats * (int64_t)sizeof(float),
                            .rows = tiles_in(t, band),
                            .runs = {.counts = {1, 1}, .length = channels},
                            .panels = span.panels,
                            .panel_stride = t->chunk ? weight_points * weight_points * t->weight_stride : t->panel_size,
                            .ahead_stride = t->panel_size};
    /* With chunks it is the plain weights that are prefetched, so each call has less to cover. */
    call.prefetch_distance = tern_cpu_prefetch_distance(t->chunk ? TRANSFORM_GROWTH * call.rows : call.rows);
    if (!t->chunk) {
        multiply_points(task, t, scratch, packed, 0, call);
    }
    for (int64_t first = 0; t->chunk && first < channels; first += call.runs.length) {
        call.runs.length = tern_min(t->chunk, channels - first);
        call.ahead = packed + (first + call.runs.length) * t->channel_stride;
        for (int64_t panel = 0; panel < span.panels; panel++) {
            const tern_winograd_kernels *kernels = transforms(task, t, TERN_PANEL);
            float *transformed = scratch + t->weights_at + panel * call.panel_stride;
            const float *plain = packed + panel * t->panel_size + first * t->channel_stride;
            kernels->weights(transformed, t->weight_stride, plain_weights(t, plain), call.runs.length);
        }
        multiply_points(task, t, scratch, scratch + t->weights_at, first, call);
    }
    finish_span(task, r, band, &span, scratch);
}

static void run(const tern_cpu_task *task) {
    tiling t = tern_cpu_tiling_of(&task->step, task->kernels);
    layer_run r = {t, tern_cpu_span_count(&t.layer, t.widest) / t.layer.groups, tern_cpu_layer_output(task)};
    tern_cpu_choose_finish(task, t.scheme->type, &r.output, NULL);
    int64_t bands = tern_divide_up(t.tiles, t.band_tiles) * t.layer.groups;
    tern_cpu_bands loop = {.count = bands,
                           .spans = r.spans,
                           .cost = t.band_work * t.widest,
                           .gather = transform_band,
                           .multiply = multiply_span,
                           .context = &r};
    tern_cpu_each_band(task, &loop);
}

const tern_cpu_primitive tern_cpu_winograd = {.needs = needs, .prepare = prepare, .run = run};
