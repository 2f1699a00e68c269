/* Stands in for the Vulkan loader, and prints which pipelines another runtime builds and dispatches.
 * TERN_REAL_LOADER is the path of the real one. The runtime must use one device, from one thread. */
#define VK_NO_PROTOTYPES
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <vulkan/vulkan_core.h>

static PFN_vkGetDeviceProcAddr real_find_in_device;
static PFN_vkCreateComputePipelines real_create;
static PFN_vkCmdBindPipeline real_bind;
static PFN_vkCmdDispatch real_dispatch;
static VkPipeline bound;

/* The driver's report on the shader comes just before this line. */
static VkResult create(VkDevice device, VkPipelineCache cache, uint32_t count, const VkComputePipelineCreateInfo *infos,
                       const VkAllocationCallbacks *allocator, VkPipeline *pipelines) {
    VkResult result = real_create(device, cache, count, infos, allocator, pipelines);
    fflush(NULL);
    fprintf(stderr, "\n@pipeline %p\n", (void *)pipelines[0]);
    return result;
}

static void bind(VkCommandBuffer commands, VkPipelineBindPoint point, VkPipeline pipeline) {
    bound = pipeline;
    real_bind(commands, point, pipeline);
}

static void dispatch(VkCommandBuffer commands, uint32_t x, uint32_t y, uint32_t z) {
    fprintf(stderr, "\n@dispatch %p %u\n", (void *)bound, x * y * z);
    real_dispatch(commands, x, y, z);
}

static PFN_vkVoidFunction find_in_device(VkDevice device, const char *name);

static PFN_vkVoidFunction intercept(const char *name, PFN_vkVoidFunction real) {
    if (strcmp(name, "vkGetDeviceProcAddr") == 0) {
        real_find_in_device = (PFN_vkGetDeviceProcAddr)real;
        return (PFN_vkVoidFunction)find_in_device;
    }
    if (strcmp(name, "vkCreateComputePipelines") == 0) {
        real_create = (PFN_vkCreateComputePipelines)real;
        return (PFN_vkVoidFunction)create;
    }
    if (strcmp(name, "vkCmdBindPipeline") == 0) {
        real_bind = (PFN_vkCmdBindPipeline)real;
        return (PFN_vkVoidFunction)bind;
    }
    if (strcmp(name, "vkCmdDispatch") == 0) {
        real_dispatch = (PFN_vkCmdDispatch)real;
        return (PFN_vkVoidFunction)dispatch;
    }
    return real;
}

static PFN_vkVoidFunction find_in_device(VkDevice device, const char *name) {
    return intercept(name, real_find_in_device(device, name));
}

__attribute__((visibility("default"))) PFN_vkVoidFunction
find_in_instance(VkInstance instance, const char *name) __asm__("vkGetInstanceProcAddr");

PFN_vkVoidFunction find_in_instance(VkInstance instance, const char *name) {
    void *loader = dlopen(getenv("TERN_REAL_LOADER"), RTLD_NOW | RTLD_LOCAL);
    PFN_vkGetInstanceProcAddr find = loader ? (PFN_vkGetInstanceProcAddr)dlsym(loader, "vkGetInstanceProcAddr") : NULL;
    return find ? intercept(name, find(instance, name)) : NULL;
}
