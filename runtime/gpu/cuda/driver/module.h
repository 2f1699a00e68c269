/* Loading the kernels, so that none can be found missing later. */
#ifndef TERN_GPU_CUDA_DRIVER_MODULE_H
#define TERN_GPU_CUDA_DRIVER_MODULE_H

#include "gpu/cuda/driver/device.h"
#include "gpu/program.h"
#include "plan/backend.h"

typedef struct tern_cuda_module {
    CUmodule handle;
    char origin[64]; /* Which image it is, for reports. */
} tern_cuda_module;

/* A zeroed one is empty, and may be unloaded. */
typedef struct tern_cuda_kernels {
    tern_cuda_module base, gemms, split, int8;
    CUfunction functions[TERN_GPU_KERNEL_COUNT];
    uint64_t key; /* Of the GPU, the driver and the images, for the cache. */
} tern_cuda_kernels;

/* What a GPU multiplies with in a precision. Any but TERN_MATH_FP32 takes an image of GEMMs. */
tern_gpu_math tern_cuda_best_math(int sm, tern_precision precision);

/* Whether a GPU's images have the kernels of patch_gemm.cuh. */
static inline bool tern_cuda_has_patch_kernels(int sm) {
    return sm >= 80;
}

/* Each of these takes the first image that suits the GPU, loads, and has every kernel within the GPU's limits.
 * Without the base image the job stops. Without another, this returns what is wrong, and otherwise NULL. */
void tern_cuda_load_base(tern_job *job, const tern_cuda_device *device, const tern_settings *settings,
                         tern_cuda_kernels *kernels);
const char *tern_cuda_load_gemms(tern_job *job, const tern_cuda_device *device, const tern_settings *settings,
                                 tern_cuda_kernels *kernels);

/* In FP16, a gated product or a residual stream may have to stay FP32. The image for FP32 then keeps the matmuls that
 * read it on tensor cores. */
static inline bool tern_cuda_wants_split(const tern_settings *settings, int sm) {
    return settings->has_matmuls && settings->precision == TERN_PRECISION_FP16 &&
           settings->tuning != TERN_TUNING_PLAIN && tern_cuda_has_patch_kernels(sm);
}
const char *tern_cuda_load_split(tern_job *job, const tern_cuda_device *device, const tern_settings *settings,
                                 tern_cuda_kernels *kernels);

/* Whether a GPU has tensor cores for int8. Its int8 image replaces some of the base image's kernels. */
static inline bool tern_cuda_has_int8(int sm) {
    return sm >= 72;
}
const char *tern_cuda_load_int8(tern_job *job, const tern_cuda_device *device, const tern_settings *settings,
                                tern_cuda_kernels *kernels);

void tern_cuda_unload_kernels(const tern_cuda_device *device, tern_cuda_kernels *kernels);

#endif
