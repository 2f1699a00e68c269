/* The implicit GEMM that convolutions and matmul share. "Implicit" means that im2col is never written out: each row
 * of the left matrix is the window of one output pixel, which the kernel reads straight from the image.
 *
 *     left    [rows = images x output pixels] x [depth = taps x channels]
 *     right   [depth] x [columns = filters]
 *     result  [rows] x [columns]                        once for each group of channels */
#ifndef TERN_GPU_GEMM_GEMM_H
#define TERN_GPU_GEMM_GEMM_H

#include "gpu/lowering.h"

/* The axes of a GEMM's tensors. */
enum { GEMM_GROUP, GEMM_IMAGE, GEMM_CHANNEL, GEMM_ROW, GEMM_COLUMN };

/* The right-hand side and the bias, in the form that one kind of kernel wants. */
typedef struct gpu_filters {
    tern_gpu_math math;
    bool packed, winograd;
    gpu_tensor tensor;      /* What to bind for the GEMM. */
    tern_view matrix;       /* [groups, depth, columns], within that. */
    gpu_tensor bias_tensor; /* What to bind for the bias: the same if the weights are packed. */
    tern_bias bias;
    int padding_at;           /* In words, within `tensor`. */
    int taps_at, counters_at; /* In words, within the step's tables. */
    bool has_counters;
} gpu_filters;

typedef struct gpu_gemm {
    gpu_tensor image, residual, result; /* Each is [groups, N, channels, H, W]. */
    tern_window window;                 /* A transposed layer's phases have negative dilations, or empty kernels. */
    gpu_filters filters;
    tern_epilogue epilogue;
    /* In a separable layer, the window is a depthwise one with these taps and this activation. */
    gpu_tensor taps;
    tern_epilogue inner;
    int residual_shift;
    bool is_convolution;           /* Rather than a matmul, whose weights may be computed. */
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

/* Chooses the kind of kernel for a GEMM that lacks only its filters, and packs them for that. */
gpu_filters tern_gpu_pack_filters(gpu_lowering *l, const gpu_gemm *p, const tern_array *weights,
                                  const gpu_tensor *bias);

/* The same for a right-hand side that is computed, so only the bias is packed. */
gpu_filters tern_gpu_computed_filters(gpu_lowering *l, const gpu_gemm *p, const gpu_tensor *right, tern_view matrix,
                                      const gpu_tensor *bias);

/* As the plain kernels want them: for each element of the depth, a row of columns that is padded to whole quads. */
gpu_filters tern_gpu_pack_by_depth(gpu_lowering *l, const tern_array *weights, const gpu_tensor *bias, int groups,
                                   tern_type type);

/* Adds the bias, if there is one, to a run of packed constants. */
void tern_gpu_pack_bias(gpu_lowering *l, gpu_filters *filters, gpu_tensor *run, const gpu_tensor *bias, int64_t groups);

/* Adds split-K's counters to the step's tables. */
void tern_gpu_add_counters(gpu_lowering *l, gpu_filters *filters);

/* ---- int8_filters.c ---- */

/* Packs the weights for `gemm_dot4`: for each four elements of the depth, a row of words that is padded to whole
 * quads. */
void tern_gpu_pack_int8_words(gpu_lowering *l, gpu_filters *filters, const gpu_gemm *p, const tern_array *weights);

/* Adds what dequantises the int32 sums, and the int8 value that padding reads as. */
void tern_gpu_pack_dequantization(gpu_lowering *l, gpu_filters *filters, const gpu_gemm *p, const tern_array *weights);

/* ---- tiles.c ---- */

/* How a GEMM is shared out among thread groups. */
typedef struct gpu_tiling {
    tern_gpu_kernel kernel;
    int rows;    /* Of a tile. */
    int columns; /* Of a tile. */
    tern_gemm_tile tile;
    int64_t part_depth;     /* Under split-K, the depth that one group sums. */
    int64_t parts;          /* The number of splits, which is 1 without split-K. */
    int64_t padded_results; /* The most that any variant's tiles cover. */
} gpu_tiling;

/* Up to this many tiles can add up their split-K sums in the launch that computes them, with a counter for each. */
enum { GPU_COUNTERS = 512 };

int64_t tern_gpu_count_tiles(const gpu_gemm *gemm, int64_t tile_rows, int64_t tile_columns);

/* Tiles of the plain kernel. The caller settles their split-K. */
gpu_tiling tern_gpu_plain_tiles(tern_gemm_tile tile);

/* Sets the tiling's split-K: as many splits as are wanted, but none shallower than `least_depth`. A very deep sum is
 * split even if that is not wanted. */
void tern_gpu_split_k(gpu_tiling *tiling, const gpu_gemm *gemm, int64_t wanted_splits, int64_t least_depth);

/* The same, with as many splits as keep the device busy. */
void tern_gpu_split_k_until_busy(gpu_tiling *tiling, const tern_gpu_limits *limits, const gpu_gemm *gemm);

/* Whether the image, the residual or the result is stored as int8. */
bool tern_gpu_has_int8_operand(const gpu_gemm *gemm);

/* Whether both factors are int8, and the image's channels can be loaded four to a word. */
bool tern_gpu_can_multiply_in_int8(const gpu_gemm *gemm);

/* Whether the image's channels come in aligned runs of 16 bytes, of the type that the kernel multiplies. */
bool tern_gpu_has_aligned_channels(const gpu_gemm *gemm, tern_type type);

/* ---- direct.c ---- */

/* Whether the depth is short enough for a direct kernel. */
bool tern_gpu_can_go_direct(const gpu_gemm *gemm);

/* The sums that each thread of a direct kernel holds. The order of summation does not depend on these. */
typedef struct gpu_direct_tile {
    int thread_rows;
    int thread_quads;        /* Of four columns each. */
    bool is_one_thread_wide; /* Whether a single thread must hold all the columns of a tile. */
} gpu_direct_tile;

/* The caller fills in the kernel. */
gpu_tiling tern_gpu_direct_tiling(const tern_gpu_limits *limits, const gpu_gemm *gemm, gpu_direct_tile wanted);

/* ---- What each back end supplies ---- */

/* A back end's rules for choosing among its own dense kernels. They look at shapes and limits, never at a device. */
struct tern_gpu_kernel_rules {
    /* The most filters of a 1x1 layer that may take over the depthwise layer before it. */
    int (*most_separable_filters)(const tern_gpu_limits *limits);

    /* Lowers a piece with a kernel of the back end's own, if it has one that suits. Otherwise it launches nothing, and
     * fails. It is asked only for tuned variants, and may be NULL. */
    bool (*takes_piece)(gpu_lowering *l, const gpu_piece *piece);

    /* The same for a GEMM with constant weights, which it packs in its own way. */
    bool (*takes_layer)(gpu_lowering *l, const gpu_gemm *gemm, const tern_array *weights, const gpu_tensor *bias);

    /* The arithmetic of a GEMM, which decides how its weights are packed. `right_type` is what the right-hand side
     * is, or may be packed as. */
    tern_gpu_math (*choose_math)(const gpu_lowering *l, const gpu_gemm *gemm, tern_type right_type);

    /* The kernel and tile for the lowering's variant, once the weights are packed. It also sets `variant_count`. */
    gpu_tiling (*choose_tiling)(gpu_lowering *l, const gpu_gemm *gemm);

    /* Whether a separable layer can be one launch. */
    bool (*fuses_taps)(const gpu_lowering *l, const gpu_gemm *gemm);

    /* The kernel that computes a depthwise layer of 3, 5 or 7 columns in strips of pixels. */
    tern_gpu_kernel (*depthwise_strip_kernel)(const tern_window *window);

    /* The kernel for attention on tensor cores, with heads of a depth. Asked only for TERN_MATH_MMA. */
    tern_gpu_kernel (*attention_kernel)(const tern_gpu_limits *limits, int64_t depth);

    /* Whether a kernel for first layers will take the GEMM, with weights in FP32. NULL if there is no such kernel. */
    bool (*is_first_layer)(const gpu_lowering *l, const gpu_gemm *gemm);

    /* Whether a tuned kernel will use split-K, and so needs counters. Asked only from TERN_MATH_FP32 on. */
    bool (*uses_split_k)(const gpu_lowering *l, const gpu_gemm *gemm);

    /* Whether Winograd's method suits the GEMM and is likely to be faster. Asked only for TERN_MATH_HALF2. */
    bool (*prefers_winograd)(const gpu_lowering *l, const gpu_gemm *gemm);
};

static inline tern_gpu_math tern_gpu_choose_math(const gpu_lowering *l, const gpu_gemm *gemm, tern_type right_type) {
    return l->limits->rules->choose_math(l, gemm, right_type);
}

static inline gpu_tiling tern_gpu_choose_tiling(gpu_lowering *l, const gpu_gemm *gemm) {
    return l->limits->rules->choose_tiling(l, gemm);
}

static inline bool tern_gpu_fuses_taps(const gpu_lowering *l, const gpu_gemm *gemm) {
    return gpu_is_tuned(l) && tern_gpu_has_runs(&gemm->taps, 1, 4) && l->limits->rules->fuses_taps(l, gemm);
}

static inline bool tern_gpu_is_first_layer(const gpu_lowering *l, const gpu_gemm *gemm) {
    return l->limits->rules->is_first_layer && l->limits->rules->is_first_layer(l, gemm);
}

static inline bool tern_gpu_uses_split_k(const gpu_lowering *l, const gpu_gemm *gemm) {
    return l->limits->rules->uses_split_k(l, gemm);
}

static inline bool tern_gpu_prefers_winograd(const gpu_lowering *l, const gpu_gemm *gemm) {
    return l->limits->rules->prefers_winograd(l, gemm);
}

/* ---- ops/dense.c ---- */

/* The GEMM of a matmul, or of a batch of so many, which lacks only its filters. */
gpu_gemm tern_gpu_gemm_of_rows(const gpu_piece *p, int64_t groups);

/* A matmul's constant [K, N], as the weights of a 1x1 convolution. */
tern_array tern_gpu_matrix_as_filters(const tern_array *matrix);

/* ---- ops/depthwise.c ---- */

/* Takes its window, epilogue and operands from the piece, but for the weights, which are rows of channels. */
void tern_gpu_run_depthwise(gpu_lowering *l, const gpu_piece *p, const gpu_filters *filters);

/* ---- winograd.c ---- */

void tern_gpu_pack_winograd(gpu_lowering *l, gpu_tensor *run, const tern_array *weights);
void tern_gpu_run_winograd(gpu_lowering *l, const gpu_gemm *p);

/* ---- gemm.c ---- */

/* Binds the image, weights, residual and result as the launch's operands, with an item for each pixel of the result. */
tern_pixel_layout tern_gpu_index_gemm(gpu_lowering *l, const gpu_gemm *p, tern_index_space *space);

void tern_gpu_run_gemm(gpu_lowering *l, const gpu_gemm *p);

/* Packs the filters of a GEMM that lacks only those, and runs it. */
void tern_gpu_run_layer(gpu_lowering *l, gpu_gemm *p, const tern_array *weights, const gpu_tensor *bias);

#endif
