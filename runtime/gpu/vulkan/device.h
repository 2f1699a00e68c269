/* One engine's hold on a Vulkan device, and on one of its compute queues. Engines that share weights must share the
 * device, since a buffer belongs to one. */
#ifndef TERN_GPU_VULKAN_DEVICE_H
#define TERN_GPU_VULKAN_DEVICE_H

#include "gpu/program.h"
#include "gpu/vulkan/api.h"
#include "plan/backend.h"

typedef struct tern_vulkan_device {
    tern_vulkan_api vk;
    int index; /* Among the loader's devices. */
    VkPhysicalDevice physical;
    VkPhysicalDeviceProperties properties;
    VkDeviceSize largest_allocation;
    tern_gpu_limits limits;
    bool has_priorities, has_half_extension, has_matrix_extensions, has_int8_extensions, priority_refused;
    bool has_subgroup_extension, imports_host_memory, imports_dma_bufs, has_foreign_queues;

    VkDevice handle;
    uint32_t queue_family, queue_count, timestamp_bits;
    struct tern_vulkan_sharing *sharing;

    /* The rest is this engine's own. */
    struct tern_vulkan_queue *queue;
    VkCommandPool commands;
    VkFence fence;
    bool busy; /* Whether submitted work may still be running. */
    bool hung; /* Whether it has been waited for long enough. */
} tern_vulkan_device;

/* Opens a device, or shares that of `sibling` if it is not NULL. Close a zeroed device afterwards, even if this fails.
 */
tern_status tern_vulkan_open(tern_vulkan_device *device, const tern_settings *settings,
                             const tern_vulkan_device *sibling, tern_error *error);

/* Its command buffers go with it, and the device itself with its last engine. What a busy one still uses is left to the
 * driver at exit. */
void tern_vulkan_close(tern_vulkan_device *device);

/* Begins recording, and first allocates `*commands` if it is NULL. */
VkResult tern_vulkan_new_commands(const tern_vulkan_device *device, VkCommandBuffer *commands);

/* Does nothing if it is NULL. */
void tern_vulkan_free_commands(const tern_vulkan_device *device, VkCommandBuffer commands);

/* Submits commands with no fence. Later work on the queue follows them. */
VkResult tern_vulkan_enqueue(const tern_vulkan_device *device, VkCommandBuffer commands);
void tern_vulkan_drain_queue(const tern_vulkan_device *device);

/* Submits each part by itself. Waiting is for all of them. */
VkResult tern_vulkan_submit(tern_vulkan_device *device, const VkCommandBuffer *parts, int count);
VkResult tern_vulkan_wait(tern_vulkan_device *device, uint64_t timeout_ns);

/* Waits until the work ends, or until it is time to take the device for hung. */
VkResult tern_vulkan_finish(tern_vulkan_device *device);

/* Makes everything written so far, by kernels or copies, visible to kernels, copies and the host. */
void tern_vulkan_barrier(const tern_vulkan_device *device, VkCommandBuffer commands, bool kernels_only);

#endif
