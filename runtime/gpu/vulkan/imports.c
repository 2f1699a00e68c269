/* Imports the caller's frames as external memory, from a dma-buf or from host pages. A recorded run cannot change its
 * bindings, so the device copies the chosen frame into the inputs first. The CPU never touches it. */
#include "gpu/vulkan/runner.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

static const char remedy[] = "copy each frame into a buffer that the engine lends";

/* Creates a buffer for external memory, and removes from `*types` the memory types that it cannot use. */
static VkResult create_buffer(const tern_vulkan_device *d, VkExternalMemoryHandleTypeFlags kind,
                              tern_vulkan_buffer *buffer, uint32_t *types) {
    VkExternalMemoryBufferCreateInfo external = {.sType = VK_STRUCTURE_TYPE_EXTERNAL_MEMORY_BUFFER_CREATE_INFO,
                                                 .handleTypes = kind};
    VkBufferCreateInfo info = {.sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
                               .pNext = &external,
                               .size = buffer->size,
                               .usage = VK_BUFFER_USAGE_TRANSFER_SRC_BIT};
    VkBuffer handle;
    VkResult result = d->vk.CreateBuffer(d->handle, &info, NULL, &handle);
    if (result != VK_SUCCESS) {
        return result;
    }
    buffer->handle = handle;
    VkMemoryRequirements needs;
    d->vk.GetBufferMemoryRequirements(d->handle, handle, &needs);
    *types &= needs.memoryTypeBits;
    return *types ? VK_SUCCESS : VK_ERROR_INVALID_EXTERNAL_HANDLE;
}

static VkResult allocate(const tern_vulkan_device *d, const void *source, uint32_t types, tern_vulkan_buffer *buffer) {
    VkMemoryAllocateInfo info = {VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, source, buffer->size,
                                 (uint32_t)__builtin_ctz(types)};
    VkDeviceMemory memory;
    VkResult result = d->vk.AllocateMemory(d->handle, &info, NULL, &memory);
    if (result == VK_SUCCESS) {
        buffer->memory = memory;
    }
    return result;
}

static VkDeviceSize memory_needed_by(const tern_vulkan_device *d, const tern_vulkan_buffer *buffer) {
    VkMemoryRequirements needs;
    d->vk.GetBufferMemoryRequirements(d->handle, buffer->handle, &needs);
    return needs.size;
}

/* The buffer ends where the frame does, and not with the dma-buf. VideoCore's driver wants room past a buffer's end,
 * since that GPU reads ahead. */
static VkResult import_dma_buf(const tern_vulkan_device *d, const tern_frame_import *frame,
                               tern_vulkan_buffer *buffer) {
    const VkExternalMemoryHandleTypeFlagBits kind = VK_EXTERNAL_MEMORY_HANDLE_TYPE_DMA_BUF_BIT_EXT;
    VkMemoryFdPropertiesKHR properties = {.sType = VK_STRUCTURE_TYPE_MEMORY_FD_PROPERTIES_KHR};
    buffer->size = frame->memory.offset + frame->bytes;
    VkResult result = d->vk.GetMemoryFdPropertiesKHR(d->handle, kind, (int)frame->memory.handle, &properties);
    if (result == VK_SUCCESS) {
        result = create_buffer(d, kind, buffer, &properties.memoryTypeBits);
    }
    if (result != VK_SUCCESS) {
        return result;
    }
    buffer->size = memory_needed_by(d, buffer);
    if ((off_t)buffer->size > lseek((int)frame->memory.handle, 0, SEEK_END)) {
        return VK_ERROR_INVALID_EXTERNAL_HANDLE;
    }
    VkImportMemoryFdInfoKHR source = {VK_STRUCTURE_TYPE_IMPORT_MEMORY_FD_INFO_KHR, NULL, kind,
                                      fcntl((int)frame->memory.handle, F_DUPFD_CLOEXEC, 0)};
    if (source.fd < 0) {
        return VK_ERROR_OUT_OF_HOST_MEMORY;
    }
    result = allocate(d, &source, properties.memoryTypeBits, buffer);
    if (result != VK_SUCCESS) {
        close(source.fd); /* Otherwise the driver owns it. */
    }
    return result;
}

/* The caller never flushes its memory, so only coherent memory types will do. */
static uint32_t coherent_types(const tern_vulkan_device *d) {
    VkPhysicalDeviceMemoryProperties kinds;
    d->vk.GetPhysicalDeviceMemoryProperties(d->physical, &kinds);
    uint32_t types = 0;
    for (uint32_t i = 0; i < kinds.memoryTypeCount; i++) {
        if (kinds.memoryTypes[i].propertyFlags & VK_MEMORY_PROPERTY_HOST_COHERENT_BIT) {
            types |= 1U << i;
        }
    }
    return types;
}

/* Drivers take whole pages. Sets `*offset` to where the frame starts in them. */
static VkResult import_pages(const tern_vulkan_device *d, const tern_frame_import *frame, tern_vulkan_buffer *buffer,
                             VkDeviceSize *offset) {
    const VkExternalMemoryHandleTypeFlagBits kind = VK_EXTERNAL_MEMORY_HANDLE_TYPE_HOST_ALLOCATION_BIT_EXT;
    VkPhysicalDeviceExternalMemoryHostPropertiesEXT host = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_EXTERNAL_MEMORY_HOST_PROPERTIES_EXT};
    d->vk.GetPhysicalDeviceProperties2(
        d->physical,
        &(VkPhysicalDeviceProperties2){.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2, .pNext = &host});
    VkDeviceSize page = (VkDeviceSize)sysconf(_SC_PAGESIZE);
    if (host.minImportedHostPointerAlignment > page) {
        return VK_ERROR_INVALID_EXTERNAL_HANDLE;
    }
    char *start = (char *)frame->memory.address + frame->memory.offset;
    *offset = (uintptr_t)start % page;
    buffer->size = (VkDeviceSize)tern_round_up((int64_t)(*offset + frame->bytes), (int64_t)page);
    VkImportMemoryHostPointerInfoEXT source = {VK_STRUCTURE_TYPE_IMPORT_MEMORY_HOST_POINTER_INFO_EXT, NULL, kind,
                                               start - *offset};
    VkMemoryHostPointerPropertiesEXT properties = {.sType = VK_STRUCTURE_TYPE_MEMORY_HOST_POINTER_PROPERTIES_EXT};
    VkResult result = d->vk.GetMemoryHostPointerPropertiesEXT(d->handle, kind, source.pHostPointer, &properties);
    uint32_t types = properties.memoryTypeBits & coherent_types(d);
    if (result == VK_SUCCESS) {
        result = create_buffer(d, kind, buffer, &types);
    }
    return result == VK_SUCCESS ? allocate(d, &source, types, buffer) : result;
}

/* Records a queue family ownership transfer, since a dma-buf belongs to another device between runs. */
static void hand_over(const tern_vulkan_device *d, const tern_vulkan_import *import, uint32_t from, uint32_t to) {
    VkBufferMemoryBarrier barrier = {.sType = VK_STRUCTURE_TYPE_BUFFER_MEMORY_BARRIER,
                                     .dstAccessMask = VK_ACCESS_TRANSFER_READ_BIT,
                                     .srcQueueFamilyIndex = from,
                                     .dstQueueFamilyIndex = to,
                                     .buffer = import->buffer.handle,
                                     .size = VK_WHOLE_SIZE};
    d->vk.CmdPipelineBarrier(import->copy, VK_PIPELINE_STAGE_TRANSFER_BIT, VK_PIPELINE_STAGE_TRANSFER_BIT, 0, 0, NULL,
                             1, &barrier, 0, NULL);
}

static VkResult record_copy(const tern_vulkan_runner *r, const tern_frame_import *frame, VkDeviceSize offset,
                            tern_vulkan_import *import) {
    const tern_vulkan_device *d = &r->device;
    bool is_foreign = frame->memory.kind == TERN_BUFFER_HANDLE;
    const tern_vulkan_ports *ports = r->current->ports;
    ptrdiff_t port_offset = ports->addresses[frame->port] - ports->host_inputs.mapped;
    VkBufferCopy region = {
        .srcOffset = offset, .dstOffset = (VkDeviceSize)(port_offset + frame->spare_start), .size = frame->bytes};
    /* A camera is "foreign". Without that extension, the nearest thing is another user of this GPU. */
    const uint32_t owner = d->has_foreign_queues ? VK_QUEUE_FAMILY_FOREIGN_EXT : VK_QUEUE_FAMILY_EXTERNAL;
    VkResult result = tern_vulkan_new_commands(d, &import->copy);
    if (result != VK_SUCCESS) {
        return result;
    }
    tern_vulkan_barrier(d, import->copy, false);
    if (is_foreign) {
        hand_over(d, import, owner, d->queue_family);
    }
    d->vk.CmdCopyBuffer(import->copy, import->buffer.handle, ports->host_inputs.handle, 1, &region);
    if (is_foreign) {
        hand_over(d, import, d->queue_family, owner);
    }
    return d->vk.EndCommandBuffer(import->copy);
}

static void destroy_import(const tern_vulkan_device *d, tern_vulkan_import *import) {
    if (!d->busy) {
        tern_vulkan_free_commands(d, import->copy);
        tern_vulkan_destroy_buffer(d, &import->buffer);
    }
    free(import);
}

tern_status tern_vulkan_import_frame(tern_runner *runner, tern_frame_import *frame, tern_error *error) {
    tern_vulkan_runner *r = (tern_vulkan_runner *)runner;
    const tern_vulkan_device *d = &r->device;
    bool is_dma_buf = frame->memory.kind == TERN_BUFFER_HANDLE;
    if (!is_dma_buf && frame->memory.device.kind != TERN_DEVICE_CPU) {
        return tern_fail(error, TERN_INVALID_ARGUMENT,
                         "is an address on %s, but a Vulkan engine takes host memory or a dma-buf",
                         tern_device_text(frame->memory.device).text);
    }
    if (!(is_dma_buf ? d->imports_dma_bufs : d->imports_host_memory)) {
        return tern_fail(error, TERN_INVALID_ARGUMENT, "is %s, which %s cannot import; %s",
                         is_dma_buf ? "a dma-buf" : "host memory", runner->device_name, remedy);
    }
    tern_vulkan_import *import = calloc(1, sizeof *import);
    if (!import) {
        return tern_fail(error, TERN_OUT_OF_MEMORY, "could not be imported, for want of memory");
    }
    VkDeviceSize offset = frame->memory.offset;
    VkResult result =
        is_dma_buf ? import_dma_buf(d, frame, &import->buffer) : import_pages(d, frame, &import->buffer, &offset);
    if (result == VK_SUCCESS) {
        result = d->vk.BindBufferMemory(d->handle, import->buffer.handle, import->buffer.memory, 0);
    }
    if (result == VK_SUCCESS) {
        result = record_copy(r, frame, offset, import);
    }
    if (result != VK_SUCCESS) {
        destroy_import(d, import);
        bool lacks_memory = result == VK_ERROR_OUT_OF_HOST_MEMORY || result == VK_ERROR_OUT_OF_DEVICE_MEMORY;
        return tern_fail(error, lacks_memory ? TERN_OUT_OF_MEMORY : TERN_INVALID_ARGUMENT,
                         "could not be imported, since %s; %s", tern_vulkan_result_text(result), remedy);
    }
    import->port = frame->port;
    import->next = r->current->ports->imports;
    r->current->ports->imports = import;
    frame->state = import;
    frame->start = frame->spare_start;
    return TERN_OK;
}

void tern_vulkan_use_frame(tern_runner *runner, int port, const tern_frame_import *frame) {
    tern_vulkan_ports *ports = ((tern_vulkan_runner *)runner)->current->ports;
    for (tern_vulkan_import *import = ports->imports; import; import = import->next) {
        if (import->port == port) {
            import->is_chosen = frame && frame->state == import;
        }
    }
}

VkResult tern_vulkan_fetch_frames(const tern_vulkan_runner *r) {
    const tern_vulkan_import *import = r->current->ports->imports;
    VkResult result = VK_SUCCESS;
    for (; import && result == VK_SUCCESS; import = import->next) {
        bool is_in_batch = r->current->port_bytes[import->port] > 0;
        if (import->is_chosen && is_in_batch) {
            result = tern_vulkan_enqueue(&r->device, import->copy);
        }
    }
    return result;
}

/* A copy has no fence of its own, so one may still be running if the run after it was refused. */
static void await_copies(const tern_vulkan_device *device) {
    if (!device->busy) {
        tern_vulkan_drain_queue(device);
    }
}

void tern_vulkan_release_frame(tern_runner *runner, const tern_frame_import *frame) {
    tern_vulkan_runner *r = (tern_vulkan_runner *)runner;
    tern_vulkan_import **link = &r->current->ports->imports;
    while (*link != frame->state) {
        link = &(*link)->next;
    }
    *link = (*link)->next;
    if (r->failure != VK_SUCCESS) {
        await_copies(&r->device);
    }
    destroy_import(&r->device, frame->state);
}

void tern_vulkan_free_imports(const tern_vulkan_device *device, tern_vulkan_ports *ports) {
    if (ports->imports) {
        await_copies(device);
    }
    while (ports->imports) {
        tern_vulkan_import *import = ports->imports;
        ports->imports = import->next;
        destroy_import(device, import);
    }
}
