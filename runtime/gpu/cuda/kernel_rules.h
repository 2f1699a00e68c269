/* CUDA's table of rules for choosing dense kernels; see tern_gpu_kernel_rules. */
#ifndef TERN_GPU_CUDA_KERNEL_RULES_H
#define TERN_GPU_CUDA_KERNEL_RULES_H

#include "gpu/gemm/gemm.h"

extern const tern_gpu_kernel_rules tern_cuda_kernel_rules;

#endif
