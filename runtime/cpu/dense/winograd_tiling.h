/* How Winograd's method cuts a 3x3 convolution. The output is cut into square tiles, and a band is some of those, in
 * one group. Each point of a transformed tile is one matrix product over the group's channels. */
#ifndef TERN_CPU_DENSE_WINOGRAD_TILING_H
#define TERN_CPU_DENSE_WINOGRAD_TILING_H

#include "cpu/dense/panels.h"

typedef struct tern_cpu_scheme {
    const char *name;
    tern_type type;
    int index; /* Among the FP32 kernels. */
    int64_t side, stride, points, weight_points;
} tern_cpu_scheme;

typedef struct tern_cpu_tiling {
    /* Groups that are too small for a panel are joined, with zeros for the weights between them. The layer's depth is
     * still that of one filter in the model. */
    tern_cpu_layer layer;
    int64_t joined;
    const tern_cpu_scheme *scheme;
    int64_t down, across, tiles, band_tiles;
    int64_t band_work; /* Multiplications, for one panel. */
    /* Transformed weights are four or seven times as large. Where that is much, or there are few tiles to use them, a
     * run transforms them itself, `chunk` channels at a time. Otherwise `chunk` is 0. */
    int64_t chunk;
    int64_t row_floats, panel_size; /* The room for one point of a tile, and for a panel. */
    int64_t widest;                 /* The most panels in a span. */
    /* Scratch memory holds these in turn. The steps are between points, and keep them off each other's cache sets. */
    int64_t input_step, sum_step, weight_step;
    int64_t sums, weights, strip, zeros, verdicts, end;
} tern_cpu_tiling;

/* Its scheme is NULL if a plain product is cheaper. */
tern_cpu_tiling tern_cpu_best_tiling(const tern_step *step, const tern_kernels *kernels);

#endif
