/* What the patch kernels are given; see patch_gemm.cuh and picture_gemm.cuh. Both the host and the kernels compile
 * this, and the rules of shaders/parameters.h hold. */
#ifndef TERN_GPU_CUDA_KERNELS_PATCH_PARAMETERS_H
#define TERN_GPU_CUDA_KERNELS_PATCH_PARAMETERS_H

#include "parameters.h"

/* A warp's tile is some *fragments* of 16 pixels, by 32 filters. A *step* is the depth of one `mma`: 16 elements, or
 * 32 in int8. A step's weights for a warp are one *plane*, or for FP32 two. */
enum { TERN_FRAGMENT_ROWS = 16, TERN_WARP_FILTERS = 32, TERN_PLANE_BYTES = 1024, TERN_PATCH_WARPS = 4 };
enum { TERN_MOST_PATCH_TAPS = 49 };

/* Every GPU from sm_80 on can give a group 99 KiB. Two groups of this size fit one of Orin's multiprocessors. */
enum { TERN_MOST_DYNAMIC_SHARED_BYTES = 80 << 10 };

/* The axes of the index space, which has an item for each thread group. Tiles of filters vary either fastest, so that
 * groups which run together share their pixels, or after the pixels, so that they share their weights. The other
 * axis of filters then has a size of 1. */
enum {
    TERN_AXIS_INNER_FILTERS,
    TERN_AXIS_TILE_COLUMN,
    TERN_AXIS_TILE_ROW,
    TERN_AXIS_IMAGE,
    TERN_AXIS_OUTER_FILTERS,
    TERN_AXIS_GROUP,
    TERN_AXIS_SLICE,
    TERN_PATCH_AXES
};

/* An operand's strides along the axes of tile columns and rows are those of single pixels. */
typedef struct tern_patch_parameters {
    tern_in image;
    tern_in weights;
    tern_in_place residual;
    tern_out result;
    tern_out partial_sums;
    tern_index_space space;
    tern_bias bias;
    tern_epilogue epilogue;
    int residual_shift; /* As in tern_dense_params. */
    int channels;       /* In each group of a grouped convolution. */
    int filters;        /* Likewise. */
    int filter_blocks;  /* How many warps it takes to cover those. */
    int image_size[2];
    int result_size[2];

    /* A thread group's tile of results. */
    int tile_height;
    tern_divisor tile_width;
    int filter_warp_bits; /* 2^filter_warp_bits warps have the same pixels, and other filters. */
    int depth_warp_bits;  /* If this is 1, the first two warps have one half of the depth, and the others the rest. */
    int has_octets;       /* Whether a lane's two quads of filters are adjacent, or else 16 apart. */

    /* The patch of the image that the tile's windows cover. */
    int first_corner[2];    /* Where the first tile's patch starts, which may be in the padding. */
    tern_divisor stride[2]; /* The window's. */
    tern_divisor patch_width;
    int patch_pixels;
    int is_run;        /* Whether it is just the tile's own pixels, all in one row of the image. */
    int phase_size[2]; /* How many of its rows, and columns, have each remainder by the stride. */
    int pitches[2];    /* The bytes of shared memory from one row to the next, and from one column to the next. */

    /* The depth. A slab is as many channels of the patch as shared memory holds at once. */
    int channel_steps;   /* The steps that one tap's channels take. */
    int slice_steps;     /* How many of those a warp has, which under split-K is fewer. */
    int slab_steps;      /* And of those, in each slab. */
    int slab_chunk_bits; /* A pixel of it has 2^slab_chunk_bits chunks. */
    int slab_channels;   /* Of a first layer. */
    int pixel_table_at;  /* The byte of shared memory at which the table of the patch's pixels starts. */
    int stages_at;       /* And the slabs. */
    int stage_bytes;
    int padding_at;  /* The word of int8 weights at which they have 16 bytes of the image's zero point. */
    int counters_at; /* The word of the launch's tables at which split-K's counters start. */
    int cells_at;    /* The word at which picture_gemm's offsets do. */
    int taps;
    int first_tap_at;                    /* In bytes of shared memory, from a window's first pixel. */
    int tap_moves[TERN_MOST_PATCH_TAPS]; /* From each tap to the next, and from the last to the next step's first. */
} tern_patch_parameters;

/* A thread of picture_gemm starts so many loads before it waits for any. */
enum { TERN_STAGED_LOADS_AT_ONCE = 12 };

/* picture_gemm's offsets give this for an element that is past the depth. */
enum { TERN_NO_CELL = -1 };

#endif
