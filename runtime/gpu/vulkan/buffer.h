/* Buffers, each with an allocation of its own. */
#ifndef TERN_GPU_VULKAN_BUFFER_H
#define TERN_GPU_VULKAN_BUFFER_H

#include "gpu/vulkan/device.h"

typedef enum tern_vulkan_use {
    TERN_VULKAN_DEVICE_ONLY,
    TERN_VULKAN_HOST_WRITES,
    TERN_VULKAN_HOST_READS
} tern_vulkan_use;

/* A zeroed buffer does not exist, and may be destroyed. */
typedef struct tern_vulkan_buffer {
    VkBuffer handle;
    VkDeviceMemory memory;
    VkDeviceSize size;
    char *mapped; /* Unless it is only for the device. */
    bool coherent;
} tern_vulkan_buffer;

/* `purpose` names it in messages. Destroy it afterwards, even if this fails. */
tern_status tern_vulkan_create_buffer(const tern_vulkan_device *device, int64_t size, tern_vulkan_use use,
                                      const char *purpose, tern_vulkan_buffer *buffer, tern_error *error);
void tern_vulkan_destroy_buffer(const tern_vulkan_device *device, tern_vulkan_buffer *buffer);

/* Flush after the host writes, and invalidate before it reads. */
VkResult tern_vulkan_flush(const tern_vulkan_device *device, const tern_vulkan_buffer *buffer);
VkResult tern_vulkan_invalidate(const tern_vulkan_device *device, const tern_vulkan_buffer *buffer);

/* Uploads the packs that are new, all of which are in `weights`, through a staging buffer about as large as one layer.
 * `packs` has the store's places for the program's. Destroy `staging` afterwards, even if this fails. */
tern_status tern_vulkan_upload(tern_vulkan_device *device, const tern_gpu_program *program, const tern_pack *packs,
                               const tern_vulkan_buffer *weights, tern_vulkan_buffer *staging, tern_error *error);

#endif
