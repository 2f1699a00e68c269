/* The Vulkan functions that tern calls, found at run time. */
#ifndef TERN_GPU_VULKAN_API_H
#define TERN_GPU_VULKAN_API_H

#include "base/error.h"

#define VK_NO_PROTOTYPES
#include <vulkan/vulkan_core.h>

/* clang-format off */
#define TERN_VULKAN_FUNCTIONS(X) \
    X(DestroyInstance) X(EnumeratePhysicalDevices) X(EnumerateDeviceExtensionProperties) \
    X(GetPhysicalDeviceProperties) X(GetPhysicalDeviceProperties2) X(GetPhysicalDeviceFeatures2) \
    X(GetPhysicalDeviceMemoryProperties) X(GetPhysicalDeviceQueueFamilyProperties) X(CreateDevice) X(DestroyDevice) \
    X(GetDeviceQueue) X(CreateBuffer) X(DestroyBuffer) X(GetBufferMemoryRequirements) X(AllocateMemory) \
    X(FreeMemory) X(BindBufferMemory) X(MapMemory) X(FlushMappedMemoryRanges) X(InvalidateMappedMemoryRanges) \
    X(CreateShaderModule) X(DestroyShaderModule) X(CreateDescriptorSetLayout) X(DestroyDescriptorSetLayout) \
    X(CreatePipelineLayout) X(DestroyPipelineLayout) X(CreatePipelineCache) X(DestroyPipelineCache) \
    X(GetPipelineCacheData) X(CreateComputePipelines) X(DestroyPipeline) X(CreateDescriptorPool) \
    X(DestroyDescriptorPool) X(AllocateDescriptorSets) X(UpdateDescriptorSets) X(CreateCommandPool) \
    X(DestroyCommandPool) X(AllocateCommandBuffers) X(BeginCommandBuffer) X(EndCommandBuffer) X(CmdBindPipeline) \
    X(CmdBindDescriptorSets) X(CmdPushConstants) X(CmdDispatch) X(CmdPipelineBarrier) X(CmdCopyBuffer) \
    X(CreateQueryPool) X(DestroyQueryPool) X(CmdResetQueryPool) X(CmdWriteTimestamp) X(GetQueryPoolResults) \
    X(CreateFence) X(DestroyFence) X(ResetFences) X(WaitForFences) X(QueueSubmit) X(QueueWaitIdle) \
    X(FreeCommandBuffers)
/* clang-format on */

typedef struct tern_vulkan_api {
    void *library;
    VkInstance instance;
#define TERN_FIELD(name) PFN_vk##name name;
    TERN_VULKAN_FUNCTIONS(TERN_FIELD)
    /* These may be NULL. */
    TERN_FIELD(GetPhysicalDeviceCooperativeMatrixPropertiesKHR)
    TERN_FIELD(GetMemoryFdPropertiesKHR)
    TERN_FIELD(GetMemoryHostPointerPropertiesEXT)
#undef TERN_FIELD
} tern_vulkan_api;

/* Opens the loader and creates an instance. Close a zeroed `vk` afterwards, even if this fails. */
tern_status tern_vulkan_open_api(tern_vulkan_api *vk, tern_error *error);
void tern_vulkan_close_api(tern_vulkan_api *vk);

const char *tern_vulkan_result_text(VkResult result);

/* While loading, any failure makes the back end unavailable, so that `auto` moves on. */
#define TERN_VULKAN_TRY(call, doing)                                                                                   \
    do {                                                                                                               \
        VkResult outcome = (call);                                                                                     \
        if (outcome < VK_SUCCESS)                                                                                      \
            return tern_fail(error, TERN_BACKEND_UNAVAILABLE, "%s while %s", tern_vulkan_result_text(outcome), doing); \
    } while (0)

/* The same for a call that creates `handle`, which a driver may leave as anything when it fails. */
#define TERN_VULKAN_CREATE(handle, call, doing) \
    do {                                        \
        VkResult created = (call);              \
        if (created < VK_SUCCESS)               \
            (handle) = VK_NULL_HANDLE;          \
        TERN_VULKAN_TRY(created, doing);        \
    } while (0)

#endif
