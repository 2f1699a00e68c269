/* The SPIR-V that the build embeds. */
#ifndef TERN_GPU_VULKAN_SHADERS_H
#define TERN_GPU_VULKAN_SHADERS_H

#include "base/packed.h"
#include "gpu/program.h"

/* By kernel, then by whether it may use FP16 buffers. Zero if this build does not have it. */
extern const tern_packed tern_vulkan_shaders[TERN_GPU_KERNEL_COUNT][2];

#endif
