/* The implicit matrix product that convolutions and matmul share. */
#ifndef TERN_GPU_GEMM_GEMM_H
#define TERN_GPU_GEMM_GEMM_H

#include "gpu/lowering.h"

/* The axes of a product's tensors. */
enum { GEMM_GROUP, GEMM_IMAGE, GEMM_CHANNEL, GEMM_ROW, GEMM_COLUMN };

/* The right-hand side and the bias, in the form that one kind of kernel wants. */
typedef struct gpu_filters {
    tern_gpu_math math;
    bool packed, winograd;
    gpu_tensor tensor;      /* What to bind for the product. */
    tern_view matrix;       /* [groups, depth, columns], within that. */
    gpu_tensor bias_tensor; /* What to bind for the bias: the same if the weights are packed. */
    tern_bias bias;
    int taps_at, counters_at, padding_at; /* In words; or 0 if there are none. */
} gpu_filters;

typedef struct gpu_gemm {
    gpu_tensor image, residual, result; /* Each is [groups, N, channels, H, W]. */
    tern_window window;                 /* Its dilation may be negative, and its kernel empty. */
    gpu_filters filters;
    tern_epilogue epilogue;
    /* In a separable layer, the window is a depthwise one with these taps and this activation. */
    gpu_tensor taps;
    tern_epilogue inner;
    int residual_shift;
    bool is_convolution;           /* Rather than a matrix product, whose weights may be computed. */
    bool exact, is_quantized_gemm; /* As in tern_dense_params. */
    bool may_split;                /* Whether to use scratch memory just to keep the device busy. */
} gpu_gemm;

static inline int64_t gpu_rows(const gpu_gemm *p) {
    const int64_t *dims = gpu_dims(&p->result);
    return dims[GEMM_IMAGE] * dims[GEMM_ROW] * dims[GEMM_COLUMN];
}

static inline int64_t gpu_columns(const gpu_gemm *p) {
    return gpu_dims(&p->result)[GEMM_CHANNEL];
}
static inline int64_t gpu_groups(const gpu_gemm *p) {
    return gpu_dims(&p->result)[GEMM_GROUP];
}

static inline int64_t gpu_depth(const gpu_gemm *p) {
    int64_t taps = gpu_present(&p->taps) ? 1 : (int64_t)p->window.kernel[0] * p->window.kernel[1];
    return gpu_dims(&p->image)[GEMM_CHANNEL] * taps;
}

/* ---- filters.c ----
 * Weights are [groups * columns, channels, kH, kW]. The depth runs through the taps and, within each, the channels. */

/* Chooses the kind of kernel for a product that lacks only its filters, and packs them for that. */
gpu_filters tern_gpu_pack_filters(gpu_lowering *l, const gpu_gemm *p, const tern_array *weights,
                                  const gpu_tensor *bias);

/* The same for a right-hand side that is computed, so only the bias is packed. */
gpu_filters tern_gpu_computed_filters(gpu_lowering *l, const gpu_gemm *p, const gpu_tensor *right, tern_view matrix,
                                      const gpu_tensor *bias);

/* As the plain kernels want them: for each element of the depth, a row of columns that is padded to whole quads. */
gpu_filters tern_gpu_pack_by_depth(gpu_lowering *l, const tern_array *weights, const gpu_tensor *bias, int groups,
                                   tern_type type);

/* ---- int8_filters.c ---- */

/* Packs the weights for `gemm_dot4`: for each four elements of the depth, a row of words that is padded to whole
 * quads. */
void tern_gpu_pack_int8_words(gpu_lowering *l, gpu_filters *filters, const gpu_gemm *p, const tern_array *weights);

/* Adds what turns sums of levels into reals, and the padding. */
void tern_gpu_pack_dequantization(gpu_lowering *l, gpu_filters *filters, const gpu_gemm *p, const tern_array *weights);

/* ---- tiles.c ---- */

/* How a product is shared out among thread groups. */
typedef struct gpu_tiling {
    tern_gpu_kernel kernel;
    int rows, columns; /* Of a tile. */
    tern_gemm_tile tile;
    int64_t part_depth, parts;
    int64_t padded_results; /* The most that any variant's tiles cover. */
} gpu_tiling;

/* So many tiles can join the parts of their sums in the launch that computes them. */
enum { GPU_COUNTERS = 512 };

/* Whether a tuned kernel would sum a product in parts. */
bool tern_gpu_uses_split_k(const gpu_lowering *l, const gpu_gemm *p);

/* Whether CUDA's kernel for first layers will take a product. */
bool tern_gpu_is_first_layer(const gpu_lowering *l, const gpu_gemm *p);

/* Whether the image's channels come in aligned runs of 16 bytes, of the type that the kernel multiplies. */
bool tern_gpu_has_aligned_channels(const gpu_gemm *p, tern_type type);

/* Whether a separable layer can be one launch. */
bool tern_gpu_fuses_taps(const gpu_lowering *l, const gpu_gemm *p);

/* `right_type` is what the right-hand side is, or may be packed as. */
tern_gpu_math tern_gpu_choose_math(const gpu_lowering *l, const gpu_gemm *p, tern_type right_type);

/* For the lowering's variant. It also notes how many there are. */
gpu_tiling tern_gpu_choose_tiling(gpu_lowering *l, const gpu_gemm *p);

/* Whether Winograd's method suits a product that would use `half2`, and is likely to be faster. */
bool tern_gpu_prefers_winograd(const gpu_lowering *l, const gpu_gemm *p);

/* ---- direct.c ---- */

/* Whether the direct kernel can take a product. */
bool tern_gpu_can_go_direct(const gpu_gemm *p);

/* With up to so many rows and quads of sums in each thread. How a sum is split depends on neither. */
gpu_tiling tern_gpu_direct_tiling(const tern_gpu_limits *limits, const gpu_gemm *p, int thread_rows, int thread_quads);

/* ---- depthwise.c ---- */

/* Takes its window, epilogue and operands from the piece, but for the weights, which are rows of channels. */
void tern_gpu_run_depthwise(gpu_lowering *l, const gpu_piece *p, const gpu_filters *filters);

/* ---- winograd.c ---- */

void tern_gpu_pack_winograd(gpu_lowering *l, gpu_tensor *run, const tern_array *weights);
void tern_gpu_run_winograd(gpu_lowering *l, const gpu_gemm *p);

/* ---- gemm.c ---- */

/* Binds the image, weights, residual and result as the launch's operands, with an item for each pixel of the result. */
tern_pixel_layout tern_gpu_index_gemm(gpu_lowering *l, const gpu_gemm *p, tern_index_space *space);

void tern_gpu_run_gemm(gpu_lowering *l, const gpu_gemm *p);

#endif
