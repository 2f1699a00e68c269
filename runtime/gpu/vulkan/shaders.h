/* The SPIR-V that the build embeds. */
#ifndef TERN_GPU_VULKAN_SHADERS_H
#define TERN_GPU_VULKAN_SHADERS_H

#include "gpu/program.h"

typedef struct tern_spirv {
    const uint32_t *words;
    size_t size; /* 0 if this build does not have it. */
} tern_spirv;

/* By kernel, then by whether it may use FP16 buffers. */
extern const tern_spirv tern_vulkan_shaders[TERN_GPU_KERNEL_COUNT][2];

#endif
