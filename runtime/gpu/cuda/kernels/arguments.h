/* The kernels' names, and the one argument that each takes. Both the host and the kernels compile this. */
#ifndef TERN_GPU_CUDA_KERNELS_ARGUMENTS_H
#define TERN_GPU_CUDA_KERNELS_ARGUMENTS_H

/* Those of the shared lowering, with gemm in a version for each tile; then two that serve cuDNN. */
/* clang-format off */
#define TERN_CUDA_KERNELS(X) \
    X(compact) X(copy) X(deform_sample) X(depthwise) X(gather) X(gemm_finish) X(grid_sample) X(map) X(merge) X(nms) \
    X(normalize) X(pad) X(pick) X(pool) X(psroi_pool) X(reduce) X(resize) X(roi_align) X(scan) X(scatter) X(sort) \
    X(frame) \
    X(gemm_1) X(gemm_2) X(gemm_4) X(gemm_8) X(gemm_8_wide) X(gemm_4_half2) X(gemm_8_half2) X(gemm_8_wide_half2) \
    X(epilogue) X(noise)
/* clang-format on */

typedef struct tern_cuda_slot {
    unsigned long long address; /* Of the element that offsets count from. */
    /* Inputs and outputs move when a caller binds them. For those, `address` is an offset from the address that this
     * points to, so that a recorded graph need not change. Otherwise it is 0. */
    unsigned long long port;
} tern_cuda_slot;

/* For n below 2^31, n / d is (n * multiplier / 2^32 + n) >> shift. A GPU has no instruction that divides. */
typedef struct tern_cuda_divisor {
    unsigned multiplier, shift;
} tern_cuda_divisor;

typedef struct tern_cuda_arguments {
    tern_cuda_slot slots[4];
    int groups, first;
    int rank; /* The walk's later SIZES are all 1. */
    tern_cuda_divisor by_sizes[8], by_channels, by_kernel_width;

#define PARAMETER(name, value) int name;
#define PARAMETER_2(name, value) int name[2];
#define PARAMETER_4(name, value) int name[4];
#define PARAMETER_8(name, value) int name[8];
#include "parameters.inc"
#undef PARAMETER
#undef PARAMETER_2
#undef PARAMETER_4
#undef PARAMETER_8
} tern_cuda_arguments;

#endif
