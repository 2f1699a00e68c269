/* The names of all GPU kernels, as X macros: each list calls its argument once for each kernel. The same lists make the
 * enum tern_gpu_kernel, the table of names, and the CUDA kernels themselves. This includes nothing, so CUDA can use it.
 */
#ifndef TERN_GPU_KERNELS_H
#define TERN_GPU_KERNELS_H

/* clang-format off */

/* Each is a file in shaders/, and every GPU back end has it. */
#define TERN_PORTABLE_KERNELS(X) \
    X(attention) X(attention_direct) X(compact) X(copy) X(decode_boxes) X(deform_sample) X(depthwise) X(frame) \
    X(gather) X(gemm) X(gemm_finish) X(grid_sample) X(map) X(merge) X(nms) X(normalize) X(pad) X(pick) \
    X(pool) X(pool_chain) X(psroi_pool) X(recur) X(reduce) X(resize) X(roi_align) X(rotate) X(scan) \
    X(scatter) X(sort) X(update) X(update_pair) X(gemm_blocks) X(widen_blocks)

/* Vulkan fixes their sizes as it builds each pipeline. */
#define TERN_VULKAN_KERNELS(X) \
    X(winograd_input) X(winograd_product) X(winograd_output) X(reduce_subgroups) X(normalize_subgroups) \
    X(gemm_matrix) X(gemm_halves) X(gemm_separable) X(gemm_direct) X(depthwise_strips)

/* CUDA has the last two of those in a few sizes. */
#define TERN_SIZED_KERNELS(X) \
    X(gemm_few_rows) X(gemm_first_layer) \
    X(depthwise_3x3) X(depthwise_3x3_strided) X(depthwise_5x5) X(depthwise_5x5_strided) X(depthwise_7x7)

/* CUDA's streaming kernels, for the commonest cases of steps that wait for memory. The first two take int8 too. */
#define TERN_INT8_STREAMING_KERNELS(X) X(map_chain) X(pool_3x3)
#define TERN_STREAMING_KERNELS(X) \
    TERN_INT8_STREAMING_KERNELS(X) X(gemm_vector) X(normalize_rows) X(reduce_rows) X(sum_columns)

/* CUDA's tuned GEMMs: X(name, rows of its tile, columns, its tern_gemm_loader). `math` is pasted into the name, so
 * TERN_TILES(X, mma) lists gemm_mma_128x64, gemm_mma_64x64 and so on. */
#define TERN_TILES(X, math) \
    X(gemm_##math##_128x64, 128, 64, TERN_LOADER_ALIGNED) \
    X(gemm_##math##_64x64, 64, 64, TERN_LOADER_ALIGNED) \
    X(gemm_##math##_128x32, 128, 32, TERN_LOADER_ALIGNED) \
    X(gemm_##math##_64x64_gather, 64, 64, TERN_LOADER_GATHERED) \
    X(gemm_##math##_128x32_gather, 128, 32, TERN_LOADER_GATHERED) \
    X(gemm_##math##_64x32_separable, 64, 32, TERN_LOADER_SEPARABLE) \
    X(gemm_##math##_64x64_separable, 64, 64, TERN_LOADER_SEPARABLE) \
    X(gemm_##math##_32x128_separable, 32, 128, TERN_LOADER_SEPARABLE)

#define TERN_FP32_TILES(X) \
    TERN_TILES(X, fp32) X(gemm_fp32_256x16, 256, 16, TERN_LOADER_ALIGNED) \
    X(gemm_fp32_256x16_gather, 256, 16, TERN_LOADER_GATHERED)
/* Feature maps of 7, 14, 28 and 56 pixels a side fill the tiles of 56 and 112 rows. */
#define TERN_HALF2_TILES(X) \
    TERN_TILES(X, half2) X(gemm_half2_256x16, 256, 16, TERN_LOADER_ALIGNED) \
    X(gemm_half2_112x64, 112, 64, TERN_LOADER_ALIGNED) X(gemm_half2_56x128, 56, 128, TERN_LOADER_ALIGNED)
#define TERN_MMA_TILES(X) TERN_TILES(X, mma)
#define TERN_INT8_TILES(X) \
    X(gemm_int8_128x64, 128, 64, TERN_LOADER_ALIGNED) \
    X(gemm_int8_64x64, 64, 64, TERN_LOADER_ALIGNED) \
    X(gemm_int8_128x32, 128, 32, TERN_LOADER_ALIGNED) \
    X(gemm_int8_64x64_gather, 64, 64, TERN_LOADER_GATHERED) \
    X(gemm_int8_128x32_gather, 128, 32, TERN_LOADER_GATHERED)

/* Xavier has two more of each. Later GPUs give nearly all such layers to the patch kernels. */
#define TERN_VOLTA_TILES(X, math) \
    X(gemm_##math##_128x128, 128, 128, TERN_LOADER_ALIGNED) X(gemm_##math##_256x16, 256, 16, TERN_LOADER_ALIGNED)

/* The patch kernels of Orin and later GPUs: X(name, the fragments of 16 pixels that each warp has, the quads of filters
 * that each lane has). A name ends with the size of a warp's tile. PICTURE lists those for first layers. */
#define TERN_PATCH_KERNELS(X, PICTURE, math) \
    X(gemm_##math##_patch_32x32, 2, 2) X(gemm_##math##_patch_64x32, 4, 2) X(gemm_##math##_patch_80x32, 5, 2) \
    X(gemm_##math##_patch_112x32, 7, 2) X(gemm_##math##_patch_96x16, 6, 1) \
    PICTURE(gemm_##math##_picture_64x32, 4, 2) PICTURE(gemm_##math##_picture_96x16, 6, 1)
#define TERN_ALL_PATCH_KERNELS(X) \
    TERN_PATCH_KERNELS(X, X, mma) TERN_PATCH_KERNELS(X, X, split) TERN_PATCH_KERNELS(X, X, int8)

/* So many of a patch kernel's thread groups fit the registers of a multiprocessor. */
#define TERN_RESIDENT_PATCH_GROUPS(fragments, quads) (2 + ((fragments) * (quads) <= 8 ? 1 : 0) + ((fragments) * (quads) <= 4 ? 1 : 0))

/* Those that are built a second time, to take int8 operands too. */
#define TERN_INT8_CAPABLE_KERNELS(X) \
    X(copy) X(depthwise) X(gemm) X(gemm_finish) X(map) X(pool) X(pool_chain) X(resize) TERN_SIZED_KERNELS(X) \
    TERN_INT8_STREAMING_KERNELS(X)

/* What CUDA's base image holds, its two kinds of FP16 image, and what its 8-bit images add to those. */
#define TERN_BASE_KERNELS(X, TILED) \
    TERN_PORTABLE_KERNELS(X) TERN_SIZED_KERNELS(X) TERN_STREAMING_KERNELS(X) TERN_FP32_TILES(TILED)
#define TERN_HALF2_KERNELS(X, TILED) X(winograd_half2) TERN_HALF2_TILES(TILED)
#define TERN_MMA_KERNELS(X, TILED) X(attention_mma) TERN_MMA_TILES(TILED)
#define TERN_AMPERE_KERNELS(X, TILED) X(attention_mma_64) TERN_MMA_KERNELS(X, TILED)
#define TERN_INT8_KERNELS(X, TILED) X(gemm_dot4) TERN_INT8_TILES(TILED)

#define TERN_GPU_KERNELS(X, TILED) \
    TERN_VULKAN_KERNELS(X) TERN_BASE_KERNELS(X, TILED) TERN_HALF2_KERNELS(X, TILED) TERN_AMPERE_KERNELS(X, TILED) \
    TERN_INT8_KERNELS(X, TILED) TERN_VOLTA_TILES(TILED, mma) TERN_VOLTA_TILES(TILED, int8) \
    TERN_ALL_PATCH_KERNELS(TILED)

/* clang-format on */

/* How a tuned GEMM loads its left operand. */
typedef enum tern_gemm_loader {
    TERN_LOADER_ALIGNED,  /* In whole chunks of channels. */
    TERN_LOADER_GATHERED, /* From any strides, and in FP32 from any type. The right operand may be computed. */
    TERN_LOADER_SEPARABLE /* Through a depthwise window or a gate, from whole chunks. */
} tern_gemm_loader;

/* The sizes that CUDA has of `gemm`, of `gemm_direct` for a first layer, and of `gemm_dot4`. */
enum { TERN_PLAIN_COLUMN_THREADS = 16, TERN_PLAIN_THREAD_ROWS = 8 };
enum { TERN_FIRST_LAYER_ROWS = 4, TERN_FIRST_LAYER_QUADS = 4 };
enum { TERN_INT8_DIRECT_ROWS = 4, TERN_INT8_DIRECT_QUADS = 1 };

/* A tuned GEMM takes the depth in slabs of so many bytes. */
enum { TERN_STEP_BYTES = 64 };

/* A tuned GEMM has a table of taps, one for each element of the depth, or with an aligned loader, for each chunk. A
 * tap has the bit of its row of the window, and after the rows' bits that of its column. A pixel has the bits of the
 * rows and columns that its window has outside the image. So one AND says whether the tap is in the padding. Every
 * pixel has the bit of the entries past the depth.
 */
typedef struct tern_tap {
    int byte_offset; /* From the corner of a window. */
    unsigned bits;
} tern_tap;

enum { TERN_PAST_DEPTH_BIT = 31 };

#endif
