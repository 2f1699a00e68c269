/* What tern's own dense layers share: packed weights, and a cache-blocked loop over the GEMM.
 *
 * The GEMM is output[rows][filters] = input[rows][depth] x weights[depth][filters]. A convolution has a row for each
 * output pixel, and its depth is taps * channels. The output is cut both ways:
 *
 *                |      span 0       |      span 1       |    A panel is TERN_PANEL (16) filters.
 *                | panel 0 | panel 1 | panel 2 | panel 3 |    A span is the panels of one microkernel call.
 *       ---------+---------+---------+---------+---------+    A band is as many rows as stay in the cache.
 *        band 0  |      item 0       |      item 1       |
 *       ---------+-------------------+-------------------+    Threads share the items. A thread gathers a band's
 *        band 1  |      item 2       |      item 3       |    input once, and multiplies it by span after span.
 *       ---------+-------------------+-------------------+
 *
 * The packed weights are three lists with a word for each filter, and then the panels:
 *
 *       biases   [f0 .. f15] [f16 .. f31] ...
 *       scales   [f0 .. f15] [f16 .. f31] ...        For int8: from an integer sum to a real number.
 *       starts   [f0 .. f15] [f16 .. f31] ...        For int8: each sum's first value, for the input's zero point.
 *       panel 0  k0[f0 .. f15]  k1[f0 .. f15]  ...   k counts along the depth, so the microkernel reads in order.
 *       panel 1  k0[f16 .. f31] k1[f16 .. f31] ...
 *
 * Each group of a convolution starts a new panel, and its last panel is padded with zeros. A panel takes `panel_size`
 * floats. The one above is FP32; gemm.c and winograd_tiling.h draw the others. */
#ifndef TERN_CPU_DENSE_PANELS_H
#define TERN_CPU_DENSE_PANELS_H

#include "cpu/task.h"

/* The GEMM's dimensions, for a convolution or a matmul with constant weights. */
typedef struct tern_cpu_layer {
    int64_t rows; /* Of the output. A convolution has one for each pixel. */
    int64_t groups;
    int64_t filters;  /* In each group. */
    int64_t channels; /* Of the input, in each group. */
    int64_t depth;    /* The weights of one filter: taps * channels. */
    int64_t panels;   /* In all groups together. */
} tern_cpu_layer;

tern_cpu_layer tern_cpu_layer_of(const tern_step *step);

/* Neighbouring panels of one group, which the microkernel multiplies at once. */
typedef struct tern_cpu_span {
    int64_t group;
    int64_t panel; /* The first, among those of all groups. */
    int64_t panels;
    int64_t filter;  /* The first, among those of all groups. */
    int64_t filters; /* Not counting the padding. */
} tern_cpu_span;

/* A group's panels are shared evenly among spans of at most `widest` panels. Spans are numbered across all groups. */
int64_t tern_cpu_span_count(const tern_cpu_layer *layer, int64_t widest);
tern_cpu_span tern_cpu_span_at(const tern_cpu_layer *layer, int64_t widest, int64_t index);

/* The lists at the start of the packed weights. */
enum { TERN_CPU_BIASES, TERN_CPU_SCALES, TERN_CPU_STARTS, TERN_CPU_LISTS };

/* `panel_size` and `scratch_per_thread` are in floats. */
tern_needs tern_cpu_panel_needs(const tern_step *step, const tern_target *target, const tern_cpu_layer *layer,
                                const char *kernel, int64_t panel_size, int64_t scratch_per_thread);

/* One panel's entries in one of the lists. */
static inline float *tern_cpu_list(const tern_cpu_task *task, const tern_cpu_layer *layer, int list, int64_t panel) {
    return task->packed + (list * layer->panels + panel) * TERN_PANEL;
}

static inline float *tern_cpu_panel(const tern_cpu_task *task, const tern_cpu_layer *layer, int64_t panel_size,
                                    int64_t panel) {
    return tern_cpu_list(task, layer, TERN_CPU_LISTS, 0) + panel * panel_size;
}

/* Stores a panel's biases in their list, and writes its share of `weights` at `to`, as FP32 in the order
 * [channel][tap][TERN_PANEL]. `staging` must have as much room as `to`. */
void tern_cpu_read_panel(const tern_cpu_task *task, const tern_cpu_layer *layer, const tern_array *weights,
                         int64_t panel, float *to, float *staging);

/* The epilogue and the destination of the whole layer in this run, and the columns of those that one span fills. */
tern_layer_output tern_cpu_layer_output(const tern_cpu_task *task);
tern_layer_output tern_cpu_span_output(const tern_layer_output *whole, const tern_cpu_span *span);

/* Gives the output a faster `finish`, if there is one for a layer that multiplies in this type. The output may then
 * point to `table`, which can be NULL in FP16. */
void tern_cpu_choose_finish(const tern_cpu_task *task, tern_type factors, tern_layer_output *output,
                            tern_level_table *table);

/* Whether this processor's int8 kernels can apply the whole epilogue as they requantise. If so, this fills `r`. */
bool tern_cpu_find_requantizer(const tern_cpu_task *task, const tern_layer_output *output, tern_requantizer *r);

/* The loop over every band and every span. */
typedef struct tern_cpu_bands {
    int64_t count;
    int64_t spans; /* For each band. */
    int64_t cost;  /* Of one span for one band, in multiplications. */
    /* Puts a band's input in the thread's scratch memory. It is NULL if the input is read where it lies. */
    void (*gather)(const tern_cpu_task *task, const void *context, int64_t band, float *scratch);
    void (*multiply)(const tern_cpu_task *task, const void *context, int64_t band, int64_t span, float *scratch);
    const void *context;
} tern_cpu_bands;

void tern_cpu_each_band(const tern_cpu_task *task, const tern_cpu_bands *bands);

/* The start of sums that have no bias. */
static const float tern_cpu_zeros[TERN_MOST_PANELS * TERN_PANEL];

/* The rows in a band, when bands of about `most` rows share `rows` evenly, in whole tiles of the microkernel. */
static inline int64_t tern_cpu_even_band(int64_t rows, int64_t most) {
    int64_t bands = tern_divide_up(rows, most);
    int64_t band_rows = tern_round_up(tern_divide_up(rows, bands), TERN_TILE_ROWS);
    return tern_min(band_rows, rows);
}

/* The microkernel prefetches as it multiplies. It takes its rows in tiles of TERN_TILE_ROWS, and each tile moves the
 * prefetch pointer on by `prefetch_distance` floats for every two depth steps. So one call covers
 *
 *     rows / TERN_TILE_ROWS * depth * prefetch_distance / 2   floats,
 *
 * which is one float for each row and depth step when the distance is TERN_CPU_UNIT_PREFETCH. */
enum { TERN_CPU_DEPTH_PER_PREFETCH = 2, TERN_CPU_UNIT_PREFETCH = TERN_CPU_DEPTH_PER_PREFETCH * TERN_TILE_ROWS };

/* The prefetch distance at which a call with `rows` rows covers one panel, which is depth * TERN_PANEL floats. With few
 * rows it covers less, since a distance above one cache line would skip lines. */
static inline int64_t tern_cpu_prefetch_distance(int64_t rows) {
    enum { CACHE_LINE_FLOATS = 16 };
    return tern_min(CACHE_LINE_FLOATS, tern_divide_up((int64_t)TERN_CPU_UNIT_PREFETCH * TERN_PANEL, rows));
}

#endif
