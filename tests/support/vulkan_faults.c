#include "support/vulkan_faults.h"

#include "support/vulkan_spy.h"
#include <string.h>

/* clang-format off */
#define CREATOR(X, name, object) \
    X(name, (VkDevice a, const Vk##object##CreateInfo *b, const VkAllocationCallbacks *c, Vk##object *d), (a, b, c, d), d)

/* X(name, parameters, arguments, output): a driver that fails may leave anything in the output, if there is one. */
#define FALLIBLE(X) \
    X(CreateInstance, (const VkInstanceCreateInfo *a, const VkAllocationCallbacks *b, VkInstance *c), (a, b, c), c) \
    X(EnumeratePhysicalDevices, (VkInstance a, uint32_t *b, VkPhysicalDevice *c), (a, b, c), NULL) \
    X(EnumerateDeviceExtensionProperties, (VkPhysicalDevice a, const char *b, uint32_t *c, VkExtensionProperties *d), \
      (a, b, c, d), NULL) \
    X(GetPhysicalDeviceCooperativeMatrixPropertiesKHR, \
      (VkPhysicalDevice a, uint32_t *b, VkCooperativeMatrixPropertiesKHR *c), (a, b, c), NULL) \
    X(CreateDevice, (VkPhysicalDevice a, const VkDeviceCreateInfo *b, const VkAllocationCallbacks *c, VkDevice *d), \
      (a, b, c, d), d) \
    X(AllocateMemory, (VkDevice a, const VkMemoryAllocateInfo *b, const VkAllocationCallbacks *c, VkDeviceMemory *d), \
      (a, b, c, d), d) \
    X(BindBufferMemory, (VkDevice a, VkBuffer b, VkDeviceMemory c, VkDeviceSize d), (a, b, c, d), NULL) \
    X(MapMemory, (VkDevice a, VkDeviceMemory b, VkDeviceSize c, VkDeviceSize d, VkMemoryMapFlags e, void **f), \
      (a, b, c, d, e, f), f) \
    X(FlushMappedMemoryRanges, (VkDevice a, uint32_t b, const VkMappedMemoryRange *c), (a, b, c), NULL) \
    X(InvalidateMappedMemoryRanges, (VkDevice a, uint32_t b, const VkMappedMemoryRange *c), (a, b, c), NULL) \
    X(GetPipelineCacheData, (VkDevice a, VkPipelineCache b, size_t *c, void *d), (a, b, c, d), c) \
    X(CreateComputePipelines, (VkDevice a, VkPipelineCache b, uint32_t c, const VkComputePipelineCreateInfo *d, \
                               const VkAllocationCallbacks *e, VkPipeline *f), (a, b, c, d, e, f), NULL) \
    X(AllocateDescriptorSets, (VkDevice a, const VkDescriptorSetAllocateInfo *b, VkDescriptorSet *c), (a, b, c), NULL) \
    X(AllocateCommandBuffers, (VkDevice a, const VkCommandBufferAllocateInfo *b, VkCommandBuffer *c), (a, b, c), NULL) \
    X(BeginCommandBuffer, (VkCommandBuffer a, const VkCommandBufferBeginInfo *b), (a, b), NULL) \
    X(EndCommandBuffer, (VkCommandBuffer a), (a), NULL) \
    X(GetQueryPoolResults, (VkDevice a, VkQueryPool b, uint32_t c, uint32_t d, size_t e, void *f, VkDeviceSize g, \
                            VkQueryResultFlags h), (a, b, c, d, e, f, g, h), f) \
    X(ResetFences, (VkDevice a, uint32_t b, const VkFence *c), (a, b, c), NULL) \
    X(WaitForFences, (VkDevice a, uint32_t b, const VkFence *c, VkBool32 d, uint64_t e), (a, b, c, d, e), NULL) \
    X(QueueSubmit, (VkQueue a, uint32_t b, const VkSubmitInfo *c, VkFence d), (a, b, c, d), NULL) \
    CREATOR(X, CreateBuffer, Buffer) CREATOR(X, CreateShaderModule, ShaderModule) CREATOR(X, CreateFence, Fence) \
    CREATOR(X, CreateDescriptorSetLayout, DescriptorSetLayout) CREATOR(X, CreatePipelineLayout, PipelineLayout) \
    CREATOR(X, CreatePipelineCache, PipelineCache) CREATOR(X, CreateDescriptorPool, DescriptorPool) \
    CREATOR(X, CreateCommandPool, CommandPool) CREATOR(X, CreateQueryPool, QueryPool)
/* clang-format on */

static VkResult fail(void *output) {
    if (output) {
        memset(output, 0x5a, sizeof(uint64_t));
    }
    return VK_ERROR_OUT_OF_HOST_MEMORY;
}

/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define DEFINE(name, parameters, arguments, output)                                      \
    static PFN_vk##name next_##name;                                                     \
    static VkResult fallible_##name parameters {                                         \
        return must_fail(&spy.fault, "vk" #name) ? fail(output) : next_##name arguments; \
    }
/* NOLINTEND(bugprone-macro-parentheses) */
FALLIBLE(DEFINE)

PFN_vkVoidFunction fallible_vulkan_call(const char *wanted, PFN_vkVoidFunction function) {
#define MATCH(name, parameters, arguments, output)                  \
    if (function && strcmp(wanted, "vk" #name) == 0) {              \
        next_##name = (PFN_vk##name)function;                       \
        return (PFN_vkVoidFunction)(PFN_vk##name){fallible_##name}; \
    }
    FALLIBLE(MATCH)
    return function;
}
