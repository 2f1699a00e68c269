/* Creates buffers in the memory type that best suits their use, and uploads the weights through a staging buffer. */
#include "gpu/vulkan/buffer.h"

/* Ranks a memory type for a use. Higher is better, and 0 is unusable. */
static int merit(VkMemoryPropertyFlags flags, tern_vulkan_use use) {
    enum { UNUSABLE = 0, USABLE = 1, SMALL_GAIN = 1, LARGE_GAIN = 2 };
    const VkMemoryPropertyFlags known = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT | VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT |
                                        VK_MEMORY_PROPERTY_HOST_COHERENT_BIT | VK_MEMORY_PROPERTY_HOST_CACHED_BIT;
    bool local = flags & VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT;
    bool visible = flags & VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT;
    bool coherent = flags & VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
    bool cached = flags & VK_MEMORY_PROPERTY_HOST_CACHED_BIT;
    if (flags & ~known) {
        return UNUSABLE;
    }
    int score = USABLE;
    if (use == TERN_VULKAN_DEVICE_ONLY) {
        if (local) {
            score += LARGE_GAIN;
        }
        if (!visible) {
            score += SMALL_GAIN;
        }
        return score;
    }
    if (!visible) {
        return UNUSABLE;
    }
    if (use == TERN_VULKAN_HOST_READS && cached) { /* Reading uncached memory is very slow, but writing it is not. */
        score += LARGE_GAIN;
    }
    if (coherent) {
        score += SMALL_GAIN;
    }
    return score;
}

tern_status tern_vulkan_create_buffer(const tern_vulkan_device *device, int64_t size, tern_vulkan_use use,
                                      const char *purpose, tern_vulkan_buffer *buffer, tern_error *error) {
    const tern_vulkan_api *vk = &device->vk;
    char doing[128] = "";
    buffer->size = (VkDeviceSize)tern_round_up(tern_max(size, 1), TERN_GPU_ALIGNMENT);
    tern_append(doing, sizeof doing, "reserving %llu bytes for %s", (unsigned long long)buffer->size, purpose);
    if (buffer->size > device->largest_allocation) {
        return tern_fail(error, TERN_BACKEND_UNAVAILABLE, "%s would pass the device's limit of %llu in one allocation",
                         doing, (unsigned long long)device->largest_allocation);
    }
    VkBufferCreateInfo info = {.sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
                               .size = buffer->size,
                               .usage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_TRANSFER_SRC_BIT |
                                        VK_BUFFER_USAGE_TRANSFER_DST_BIT};
    TERN_VULKAN_CREATE(buffer->handle, vk->CreateBuffer(device->handle, &info, NULL, &buffer->handle), doing);

    VkMemoryRequirements needs;
    VkPhysicalDeviceMemoryProperties kinds;
    vk->GetBufferMemoryRequirements(device->handle, buffer->handle, &needs);
    vk->GetPhysicalDeviceMemoryProperties(device->physical, &kinds);
    VkMemoryAllocateInfo allocation = {.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, .allocationSize = needs.size};
    int best = 0;
    for (uint32_t i = 0; i < kinds.memoryTypeCount; i++) {
        const VkMemoryType *type = &kinds.memoryTypes[i];
        bool is_allowed = (needs.memoryTypeBits >> i) & 1;
        bool is_large_enough = kinds.memoryHeaps[type->heapIndex].size >= needs.size;
        if (!is_allowed || !is_large_enough || merit(type->propertyFlags, use) <= best) {
            continue;
        }
        best = merit(type->propertyFlags, use);
        allocation.memoryTypeIndex = i;
        buffer->coherent = type->propertyFlags & VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
    }
    TERN_VULKAN_CREATE(buffer->memory,
                       best ? vk->AllocateMemory(device->handle, &allocation, NULL, &buffer->memory)
                            : VK_ERROR_OUT_OF_DEVICE_MEMORY,
                       doing);
    TERN_VULKAN_TRY(vk->BindBufferMemory(device->handle, buffer->handle, buffer->memory, 0), doing);
    if (use != TERN_VULKAN_DEVICE_ONLY) {
        TERN_VULKAN_TRY(vk->MapMemory(device->handle, buffer->memory, 0, VK_WHOLE_SIZE, 0, (void **)&buffer->mapped),
                        doing);
    }
    return TERN_OK;
}

void tern_vulkan_destroy_buffer(const tern_vulkan_device *device, tern_vulkan_buffer *buffer) {
    if (buffer->handle) {
        device->vk.DestroyBuffer(device->handle, buffer->handle, NULL);
    }
    if (buffer->memory) {
        device->vk.FreeMemory(device->handle, buffer->memory, NULL);
    }
    *buffer = (tern_vulkan_buffer){0};
}

static VkResult synchronise(const tern_vulkan_device *device, const tern_vulkan_buffer *buffer,
                            PFN_vkFlushMappedMemoryRanges call) {
    VkMappedMemoryRange whole = {
        .sType = VK_STRUCTURE_TYPE_MAPPED_MEMORY_RANGE, .memory = buffer->memory, .size = VK_WHOLE_SIZE};
    return buffer->coherent ? VK_SUCCESS : call(device->handle, 1, &whole);
}

VkResult tern_vulkan_flush(const tern_vulkan_device *device, const tern_vulkan_buffer *buffer) {
    return synchronise(device, buffer, device->vk.FlushMappedMemoryRanges);
}

VkResult tern_vulkan_invalidate(const tern_vulkan_device *device, const tern_vulkan_buffer *buffer) {
    return synchronise(device, buffer, device->vk.InvalidateMappedMemoryRanges);
}

static tern_status copy_and_wait(tern_vulkan_device *device, VkCommandBuffer *commands,
                                 const tern_vulkan_buffer *staging, const tern_vulkan_buffer *weights,
                                 VkBufferCopy region, tern_error *error) {
    const char *doing = "uploading the weights";
    TERN_VULKAN_TRY(tern_vulkan_flush(device, staging), doing);
    TERN_VULKAN_TRY(tern_vulkan_new_commands(device, commands), doing);
    device->vk.CmdCopyBuffer(*commands, staging->handle, weights->handle, 1, &region);
    tern_vulkan_barrier(device, *commands, false);
    TERN_VULKAN_TRY(device->vk.EndCommandBuffer(*commands), doing);
    TERN_VULKAN_TRY(tern_vulkan_submit(device, commands, 1), doing);
    VkResult result = tern_vulkan_finish(device);
    if (result != VK_SUCCESS) {
        return tern_fail(error, TERN_BACKEND_UNAVAILABLE, "%s while %s", tern_vulkan_result_text(result), doing);
    }
    return TERN_OK;
}

tern_status tern_vulkan_upload(tern_vulkan_device *device, const tern_gpu_program *program, const tern_pack *packs,
                               const tern_vulkan_buffer *weights, tern_vulkan_buffer *staging, tern_error *error) {
    enum { USUAL_STAGING_BYTES = 4 << 20 };
    int64_t room = tern_min(USUAL_STAGING_BYTES, (int64_t)weights->size);
    for (int i = 0; i < program->pack_count; i++) {
        room = tern_max(room, packs[i].is_new ? (int64_t)packs[i].bytes : 0);
    }
    TERN_TRY(tern_vulkan_create_buffer(device, room, TERN_VULKAN_HOST_WRITES, "staging", staging, error));

    /* The new packs lie end to end in the list's order. Each round lays out as many as fit, and copies them. */
    VkCommandBuffer commands = VK_NULL_HANDLE;
    VkBufferCopy region = {0};
    tern_status status = TERN_OK;
    for (int next = 0; next < program->pack_count && status == TERN_OK;) {
        region.dstOffset += region.size;
        region.size = 0;
        for (; next < program->pack_count; next++) {
            if (!packs[next].is_new) {
                continue;
            }
            if (region.size + packs[next].bytes > (VkDeviceSize)room) {
                break;
            }
            tern_gpu_write_pack(&program->packs[next], staging->mapped + region.size);
            region.size += packs[next].bytes;
        }
        if (region.size > 0) {
            status = copy_and_wait(device, &commands, staging, weights, region, error);
        }
    }
    if (!device->busy) {
        tern_vulkan_free_commands(device, commands);
    }
    return status;
}
