/* Vulkan's table of rules for choosing dense kernels; see tern_gpu_kernel_rules. */
#ifndef TERN_GPU_VULKAN_KERNEL_RULES_H
#define TERN_GPU_VULKAN_KERNEL_RULES_H

#include "gpu/gemm/gemm.h"

extern const tern_gpu_kernel_rules tern_vulkan_kernel_rules;

/* The limits of a small integrated GPU, by precision, for planning without a device. */
extern const tern_gpu_limits tern_vulkan_small_limits[2];

#endif
