/* How Winograd's method cuts a 3x3 convolution into tiles, and where a thread keeps them.
 *
 * The output is cut into square tiles of side x side pixels. Each reads points x points pixels of the input, so
 * neighbouring tiles overlap there. For F(4x4, 3x3), whose side is 4 and which has 6 points along each axis:
 *
 *        input tile                 36 points                  36 sums                output tile
 *       . . . . . .                v v v v v v               m m m m m m
 *       . . . . . .     input      v v v v v v   a GEMM for  m m m m m m    output     o o o o
 *       . . . . . .   transform    v v v v v v   each point  m m m m m m   transform   o o o o
 *       . . . . . .   -------->    v v v v v v   --------->  m m m m m m   -------->   o o o o
 *       . . . . . .                v v v v v v               m m m m m m               o o o o
 *       . . . . . .                v v v v v v               m m m m m m
 *
 * A band is some consecutive tiles of one group. The same point of all of its tiles makes one GEMM:
 *
 *     sums[point][tile][filter] = inputs[point][tile][channel] x weights[point][channel][filter]
 *
 * So a packed panel holds an ordinary panel (see panels.h) for each point, `weight_stride` floats apart:
 *
 *     point 0: c0[f0 .. f15] c1[f0 .. f15] ...   point 1: c0[f0 .. f15] c1[f0 .. f15] ...   ...
 *
 * A layer that transforms its weights during the run (see `chunk`) keeps them as [channel][tap][TERN_PANEL] instead,
 * or reads them as im2col packs them, which is [tap][channel][TERN_PANEL]. */
#ifndef TERN_CPU_DENSE_WINOGRAD_TILING_H
#define TERN_CPU_DENSE_WINOGRAD_TILING_H

#include "cpu/dense/panels.h"

/* One variant of the method. Its sizes are along one axis of a tile. */
typedef struct tern_cpu_scheme {
    const char *name;
    tern_type type;
    int index;             /* Among the kernels for its type. */
    int64_t side;          /* The outputs. */
    int64_t stride;        /* Of the convolution. */
    int64_t points;        /* The inputs, and equally the transformed points. */
    int64_t weight_points; /* Those with weights of their own. The rest share the last one's. */
} tern_cpu_scheme;

/* Sizes, strides and offsets in memory are in floats. */
typedef struct tern_cpu_tiling {
    /* Groups that are too small for a panel are joined, with zeros for the weights between them. The layer's depth is
     * still that of one filter in the model. */
    tern_cpu_layer layer;
    int64_t joined; /* How many of the model's groups make one of the layer's. */
    const tern_cpu_scheme *scheme;

    /* The tiles in one image, in all images, and in a full band. */
    int64_t down;
    int64_t across;
    int64_t tiles;
    int64_t band_tiles;

    int64_t band_work; /* The multiplications for one band and one panel. */
    /* Transformed weights are four or seven times as large. Where that is much, or there are few tiles to use them, a
     * run transforms them itself, `chunk` channels at a time. Otherwise `chunk` is 0. */
    int64_t chunk;
    bool reads_im2col_panels;
    int64_t channel_stride; /* Within a panel of such plain weights. */
    int64_t tap_stride;
    int64_t row_floats; /* The channels of one point of one tile. */
    int64_t panel_size;
    int64_t widest; /* The most panels in a span. */

    /* From one point's matrix to the next. They are padded to keep the matrices off each other's cache sets. */
    int64_t input_stride;
    int64_t sum_stride;
    int64_t weight_stride;

    /* A thread's scratch memory starts with the band's transformed inputs, [point][tile][channel]. These follow. */
    int64_t sums_at;         /* [point][tile][filter], for one span. */
    int64_t weights_at;      /* [panel][point][channel][TERN_PANEL], for one chunk. Empty without chunks. */
    int64_t strip_at;        /* [y][x][filter]: the outputs of tiles that lie side by side, before the epilogue. */
    int64_t zeros_at;        /* One pixel of zeros, for the padding. */
    int64_t direct_flags_at; /* A bool for each tile: whether it must be redone as a direct convolution. */
    int64_t scratch_floats;
} tern_cpu_tiling;

/* The values of tern_step.method for a convolution. After these come three for each scheme, one for each way to keep
 * its weights. */
enum {
    TERN_CPU_BY_XNNPACK = -1,
    TERN_CPU_CHEAPEST,
    TERN_CPU_IM2COL,
    TERN_CPU_GEMM_BY_CHANNEL,
    TERN_CPU_FIRST_WINOGRAD
};

int tern_cpu_method_count(void);

static inline tern_packing tern_cpu_packing_by_channel(const tern_step *step) {
    return (tern_packing){"panels by channel", {step->params.dense.groups}};
}

/* An estimate of a run's work, in multiplications; or infinity if the method does not suit the layer. */
double tern_cpu_method_cost(const tern_step *step, const tern_kernels *kernels, int method);

/* The tiling of the step's method. Its scheme is NULL if that is im2col and a plain GEMM. */
tern_cpu_tiling tern_cpu_tiling_of(const tern_step *step, const tern_kernels *kernels);

#endif
