/* Loading the kernels, so that none can be found missing later. */
#ifndef TERN_GPU_CUDA_MODULE_H
#define TERN_GPU_CUDA_MODULE_H

#include "base/cache.h"
#include "gpu/cuda/device.h"
#include "gpu/cuda/kernels/arguments.h"

typedef enum tern_cuda_kernel {
#define TERN_ENUMERATE(name) TERN_CUDA_##name,
    TERN_CUDA_KERNELS(TERN_ENUMERATE)
#undef TERN_ENUMERATE
        TERN_CUDA_KERNEL_COUNT
} tern_cuda_kernel;

typedef struct tern_cuda_module {
    CUmodule handle;
    CUfunction functions[TERN_CUDA_KERNEL_COUNT];
    char origin[64]; /* Which image it is, for reports. */
    uint64_t key;    /* Of the GPU, the driver and the kernels, for the cache. */
} tern_cuda_module;

/* Takes the first image that suits the GPU, loads, and has every kernel within the GPU's limits. `cache` may be NULL.
 */
void tern_cuda_load_module(tern_job *job, const tern_cuda_device *device, tern_cache *cache, tern_cuda_module *module);
void tern_cuda_unload_module(const tern_cuda_device *device, tern_cuda_module *module);

const char *tern_cuda_kernel_name(tern_cuda_kernel kernel);

#endif
