/* A launch of the shared lowering, as a CUDA kernel and its argument. */
#ifndef TERN_GPU_CUDA_LAUNCH_H
#define TERN_GPU_CUDA_LAUNCH_H

#include "gpu/cuda/memory.h"
#include "gpu/cuda/module.h"

typedef struct tern_cuda_launch {
    tern_cuda_kernel kernel;
    int step;
    tern_cuda_arguments arguments; /* With no groups, the kernel is left out. */
} tern_cuda_launch;

/* `rough_sums` permits FP16 partial sums, on the GPUs where those double the rate. */
tern_cuda_launch tern_cuda_translate(const tern_cuda_gpu *gpu, const tern_cuda_memory *memory,
                                     const tern_gpu_program *program, const tern_gpu_launch *launch, bool rough_sums);

CUresult tern_cuda_start(const tern_cuda_device *device, const tern_cuda_module *module,
                         const tern_cuda_launch *launch);

#endif
