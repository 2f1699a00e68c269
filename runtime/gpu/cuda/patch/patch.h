/* The host's side of the patch kernels, which kernels/patch_gemm.cuh and kernels/picture_gemm.cuh explain. */
#ifndef TERN_GPU_CUDA_PATCH_PATCH_H
#define TERN_GPU_CUDA_PATCH_PATCH_H

#include "gpu/cuda/kernels/patch_parameters.h"
#include "gpu/gemm/gemm.h"

/* A layer that suits the patch kernels. */
typedef struct patch_layer {
    gpu_gemm gemm;       /* With its window and its images in their simplest form. */
    tern_gpu_math math;  /* TERN_MATH_MMA, TERN_MATH_SPLIT or TERN_MATH_INT8. */
    tern_gpu_math image; /* That of the image whose kernels run it. An FP16 one splits a first layer's FP32. */
    bool is_picture;     /* Whether it is a first layer. */
    bool has_octets;     /* As in tern_patch_parameters. */
    bool is_run;         /* Likewise. */
    int channel_steps;   /* Likewise. A first layer counts its whole depth here, and has one tap. */
    int taps;
} patch_layer;

/* Whether a kernel with one quad of filters for each lane can take the layer. */
static inline bool patch_is_narrow(const patch_layer *layer) {
    return gpu_columns(&layer->gemm) <= TERN_WARP_FILTERS / 2;
}

static inline tern_type patch_factor_type(const patch_layer *layer) {
    return layer->math == TERN_MATH_SPLIT ? TERN_FLOAT32 : layer->gemm.image.type;
}

/* The bytes of a step, in one pixel of the image and in one warp's weights. */
static inline int patch_step_bytes(const patch_layer *layer) {
    return layer->math == TERN_MATH_SPLIT ? 64 : 32;
}

static inline int patch_weight_bytes(const patch_layer *layer) {
    return layer->math == TERN_MATH_SPLIT ? 2 * TERN_PLANE_BYTES : TERN_PLANE_BYTES;
}

/* ---- tiling.c ---- */

/* The fields that tern_patch_parameters has too mean the same. */
typedef struct patch_tiling {
    tern_gpu_kernel kernel;
    int fragments;
    int quads;
    int filter_warp_bits;
    int depth_warp_bits;
    int tile_size[2];
    int slice_steps;
    int slab_steps;

    /* The rest follows from those. */
    int patch_size[2];
    int phase_size[2];
    int pitches[2];
    int slab_channels;
    int pixel_table_at;
    int stages_at;
    int stage_bytes;
    int shared_bytes;
    int64_t tile_counts[2];
    int64_t filter_tiles;
    int64_t tiles; /* Of all images and groups. */
    int slices;
    double cycles; /* An estimate. */
} patch_tiling;

static inline int patch_slab_pixel_bytes(const patch_layer *layer, const patch_tiling *t) {
    return (t->slab_steps << t->depth_warp_bits) * patch_step_bytes(layer);
}

/* Fills `best` with up to TERN_MOST_VARIANTS tilings, the likeliest to be fast first, and returns how many. They all
 * have the same split of the depth. There are none if no patch fits shared memory. */
int tern_cuda_rank_patch_tilings(const tern_gpu_limits *limits, const patch_layer *layer, patch_tiling *best);

/* ---- packing.c ---- */

/* The deepest window that a first layer may have, in elements. */
enum { PATCH_MOST_PICTURE_DEPTH = 4096 };

gpu_filters tern_cuda_pack_patch_filters(gpu_lowering *l, const patch_layer *layer, const tern_array *weights,
                                         const gpu_tensor *bias);

/* ---- layer.c ---- */

/* For tern_gpu_kernel_rules. */
bool tern_cuda_takes_patch_layer(gpu_lowering *l, const gpu_gemm *gemm, const tern_array *weights,
                                 const gpu_tensor *bias);

#endif
