/* The SPIR-V that the build embeds. */
#ifndef TERN_GPU_VULKAN_SHADERS_H
#define TERN_GPU_VULKAN_SHADERS_H

#include "base/packed.h"
#include "gpu/program.h"

/* All of the modules, one after another. */
extern const tern_packed tern_vulkan_modules;

/* The smallest elements that a module may load and store: 32, 16 or 8 bits. */
enum { TERN_STORAGE_WORDS, TERN_STORAGE_HALVES, TERN_STORAGE_INT8, TERN_STORAGE_COUNT };

/* By kernel, then by storage. They count from 1, and 0 is one that this build does not have. */
extern const uint8_t tern_vulkan_module_numbers[TERN_GPU_KERNEL_COUNT][TERN_STORAGE_COUNT];

#endif
