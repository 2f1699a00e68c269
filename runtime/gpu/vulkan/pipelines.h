/* A compiled pipeline for each launch. */
#ifndef TERN_GPU_VULKAN_PIPELINES_H
#define TERN_GPU_VULKAN_PIPELINES_H

#include "gpu/vulkan/buffer.h"

/* A zeroed one is empty, and may be destroyed. */
typedef struct tern_vulkan_pipelines {
    VkDescriptorSetLayout slots;
    VkPipelineLayout layout;
    VkPipelineCache cache;
    VkShaderModule modules[TERN_GPU_KERNEL_COUNT];
    struct tern_vulkan_launch {
        VkPipeline pipeline;
        bool borrowed; /* Whether an earlier launch owns the pipeline. */
    } *launches;
    int launch_count;
} tern_vulkan_pipelines;

/* The key of what is cached about this device and these kernels. */
uint64_t tern_vulkan_cache_key(const tern_vulkan_device *device);

/* Reads and updates the settings' cache. Destroy the pipelines afterwards, even if this fails. */
tern_status tern_vulkan_create_pipelines(const tern_vulkan_device *device, const tern_gpu_program *program,
                                         const tern_settings *settings, tern_vulkan_pipelines *pipelines,
                                         tern_error *error);

/* The owner frees `launches`, which it may do without this if the device is hung. */
void tern_vulkan_destroy_pipelines(const tern_vulkan_device *device, tern_vulkan_pipelines *pipelines);

#endif
