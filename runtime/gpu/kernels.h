/* The names of all GPU kernels. This includes nothing, so the CUDA kernels can use it too. */
#ifndef TERN_GPU_KERNELS_H
#define TERN_GPU_KERNELS_H

/* clang-format off */

/* Each is a file in shaders/, and every GPU back end has it. */
#define TERN_PORTABLE_KERNELS(X) \
    X(compact) X(copy) X(deform_sample) X(depthwise) X(frame) X(gather) X(gemm) X(gemm_finish) X(grid_sample) X(map) \
    X(merge) X(nms) X(normalize) X(pad) X(pick) X(pool) X(psroi_pool) X(reduce) X(resize) X(roi_align) X(scan) \
    X(scatter) X(sort)

/* CUDA's tuned products: X(name, rows of its tile, columns, whether it gathers).
 * One that gathers takes operands of any strides, and in FP32 of any type. The others need aligned channels. */
#define TERN_TILES(X, math) \
    X(gemm_##math##_128x64, 128, 64, false) \
    X(gemm_##math##_64x64, 64, 64, false) \
    X(gemm_##math##_128x32, 128, 32, false) \
    X(gemm_##math##_256x16, 256, 16, false) \
    X(gemm_##math##_64x64_gather, 64, 64, true) \
    X(gemm_##math##_128x32_gather, 128, 32, true)

#define TERN_FP32_KERNELS(X) TERN_TILES(X, fp32) X(gemm_fp32_256x16_gather, 256, 16, true)
#define TERN_HALF2_KERNELS(X) TERN_TILES(X, half2)
#define TERN_MMA_KERNELS(X) TERN_TILES(X, mma) X(gemm_mma_128x128, 128, 128, false)

/* In the order of the images that hold them: Vulkan's matrix kernel, then CUDA's base image and its two kinds of FP16
 * image. `gemm_few_rows` is `gemm` with its smallest tile, since CUDA fixes tiles when it is built. */
#define TERN_GPU_KERNELS(X, TILED) \
    X(gemm_matrix) \
    TERN_PORTABLE_KERNELS(X) X(gemm_few_rows) TERN_FP32_KERNELS(TILED) \
    X(winograd_half2) TERN_HALF2_KERNELS(TILED) \
    TERN_MMA_KERNELS(TILED)

/* clang-format on */

/* The tiles that CUDA has of `gemm`. */
enum { TERN_PLAIN_COLUMN_THREADS = 16, TERN_PLAIN_THREAD_ROWS = 8, TERN_FEW_ROWS = 8 };

/* A tuned product takes the depth in steps of so many bytes. */
enum { TERN_STEP_BYTES = 64 };

/* A tuned product has a table of taps, one for each element of the depth. A tap has the bit of its row of the window,
 * and after the rows' bits that of its column. A pixel has the bits of the rows and columns that its window has outside
 * the image. So one AND says whether the tap is in the padding. Every pixel has the bit of the entries past the depth.
 */
typedef struct tern_tap {
    int byte_offset; /* From the corner of a window. */
    unsigned bits;
} tern_tap;

enum { TERN_PAST_DEPTH_BIT = 31 };

#endif
