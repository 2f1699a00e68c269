/* What tern's own dense layers share. Their filters are packed in panels, and their rows or pixels are done in bands:
 * a band is gathered into a thread's scratch memory once, and then multiplied by each span of panels. */
#ifndef TERN_CPU_DENSE_PANELS_H
#define TERN_CPU_DENSE_PANELS_H

#include "cpu/task.h"

/* For a convolution or a matrix product with constant weights. */
typedef struct tern_cpu_layer {
    int64_t rows; /* Or pixels, of the output. */
    int64_t groups;
    int64_t filters; /* In each group, like the next two. */
    int64_t channels, depth;
    int64_t panels; /* In all groups. */
} tern_cpu_layer;

tern_cpu_layer tern_cpu_layer_of(const tern_step *step);

/* Neighbouring panels of one group, which are multiplied at once. */
typedef struct tern_cpu_span {
    int64_t group, panel, panels, filter, filters;
} tern_cpu_span;

/* A group's panels are shared evenly among spans of at most `widest`. */
int64_t tern_cpu_span_count(const tern_cpu_layer *layer, int64_t widest);
tern_cpu_span tern_cpu_span_at(const tern_cpu_layer *layer, int64_t widest, int64_t index);

/* The packed form is these lists, with a value for each filter of each panel, and then `panel_size` floats for each
 * panel. Only products of levels use the last two. */
enum { TERN_CPU_BIASES, TERN_CPU_SCALES, TERN_CPU_STARTS, TERN_CPU_LISTS };

tern_needs tern_cpu_panel_needs(const tern_step *step, const tern_target *target, const tern_cpu_layer *layer,
                                const char *kernel, int64_t panel_size, int64_t scratch_per_thread);

static inline float *tern_cpu_list(const tern_cpu_task *task, const tern_cpu_layer *layer, int list, int64_t panel) {
    return task->packed + (list * layer->panels + panel) * TERN_PANEL;
}

static inline float *tern_cpu_panel(const tern_cpu_task *task, const tern_cpu_layer *layer, int64_t panel_size,
                                    int64_t panel) {
    return tern_cpu_list(task, layer, TERN_CPU_LISTS, 0) + panel * panel_size;
}

/* Stores the panel's bias in its place, and its part of `weights` at `to`, as [channel][tap][TERN_PANEL]. `staging` has
 * room for as many. */
void tern_cpu_read_panel(const tern_cpu_task *task, const tern_cpu_layer *layer, const tern_array *weights,
                         int64_t panel, float *to, float *staging);

/* Where the whole layer goes in this run, and then one of its spans. */
tern_layer_output tern_cpu_layer_output(const tern_cpu_task *task);
tern_layer_output tern_cpu_span_output(const tern_layer_output *whole, const tern_cpu_span *span);

/* Whether this processor's kernels can do all of the epilogue for sums of levels. If so, it fills `r`. */
bool tern_cpu_find_requantizer(const tern_cpu_task *task, const tern_layer_output *output, tern_requantizer *r);

typedef struct tern_cpu_bands {
    int64_t count, spans;
    int64_t cost; /* Of one span for one band, in products. */
    void (*gather)(const tern_cpu_task *task, const void *context, int64_t band, float *scratch);
    void (*multiply)(const tern_cpu_task *task, const void *context, int64_t band, int64_t span, float *scratch);
    const void *context;
} tern_cpu_bands;

void tern_cpu_each_band(const tern_cpu_task *task, const tern_cpu_bands *bands);

static const float tern_cpu_zeros[TERN_MOST_PANELS * TERN_PANEL];

/* The size of bands that share `rows` evenly, with about `most` at most. */
static inline int64_t tern_cpu_even_band(int64_t rows, int64_t most) {
    return tern_min(tern_round_up(tern_divide_up(rows, tern_divide_up(rows, most)), TERN_TILE_ROWS), rows);
}

/* The prefetch_distance at which a product of `rows` rows fetches one whole panel ahead, or as much as it can. */
static inline int64_t tern_cpu_prefetch_distance(int64_t rows) {
    return tern_min(TERN_PANEL, tern_divide_up(2L * TERN_TILE_ROWS * TERN_PANEL, rows));
}

#endif
