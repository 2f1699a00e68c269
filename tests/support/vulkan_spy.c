#include "support/vulkan_spy.h"

#include "support/vulkan_faults.h"
#include <criterion/criterion.h>
#include <dlfcn.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>

vulkan_spy spy;

enum { LEAST_RANGE = 128 << 20, LEAST_GROUP_COUNT = 65535, LEAST_SHARED = 16384, MOST_HANDLES = 64 };
enum { ARM_VENDOR = 0x13b5 };

static PFN_vkGetInstanceProcAddr real_find;
static VkInstance instance;

/* The instances that exist, each with its messenger. */
static struct watched {
    VkInstance instance;
    VkDebugUtilsMessengerEXT messenger;
} watched[4];

static struct watched *find_watched(VkInstance handle) {
    int i = 0;
    while (i < TERN_COUNT(watched) - 1 && watched[i].instance != handle) {
        i++;
    }
    return &watched[i];
}

#define REAL(name) ((PFN_vk##name)real_find(instance, "vk" #name))

static VkBool32 on_message(VkDebugUtilsMessageSeverityFlagBitsEXT severity, VkDebugUtilsMessageTypeFlagsEXT type,
                           const VkDebugUtilsMessengerCallbackDataEXT *data, void *context) {
    (void)severity, (void)type, (void)context;
    spy.messages++;
    if (!spy.drops_barriers) {
        cr_expect_fail("%.900s", data->pMessage);
    }
    return VK_FALSE;
}

static VkResult spy_CreateInstance(const VkInstanceCreateInfo *given, const VkAllocationCallbacks *allocator,
                                   VkInstance *result) {
    VkValidationFeaturesEXT features = {.sType = VK_STRUCTURE_TYPE_VALIDATION_FEATURES_EXT,
                                        .enabledValidationFeatureCount = 1,
                                        .pEnabledValidationFeatures = &(VkValidationFeatureEnableEXT){
                                            VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT}};
    VkValidationFeatureDisableEXT slow[] = {VK_VALIDATION_FEATURE_DISABLE_SHADERS_EXT,
                                            VK_VALIDATION_FEATURE_DISABLE_SHADER_VALIDATION_CACHE_EXT};
    if (spy.hasty) {
        features = (VkValidationFeaturesEXT){.sType = features.sType,
                                             .disabledValidationFeatureCount = TERN_COUNT(slow),
                                             .pDisabledValidationFeatures = slow};
    }
    VkInstanceCreateInfo info = *given;
    info.pNext = &features;
    info.enabledLayerCount = 1;
    info.ppEnabledLayerNames = (const char *[]){"VK_LAYER_KHRONOS_validation"};
    info.enabledExtensionCount = 2;
    info.ppEnabledExtensionNames =
        (const char *[]){VK_EXT_DEBUG_UTILS_EXTENSION_NAME, VK_EXT_VALIDATION_FEATURES_EXTENSION_NAME};
    setenv("VK_LAYER_SYNCVAL_SHADER_ACCESSES_HEURISTIC", "1",
           true); /* Newer layers see no hazard between dispatches without it. */
    instance = VK_NULL_HANDLE;
    VkResult outcome = REAL(CreateInstance)(&info, allocator, result);
    if (outcome != VK_SUCCESS) {
        return outcome;
    }
    instance = *result;
    spy.instances++;
    VkDebugUtilsMessengerCreateInfoEXT wanted = {.sType = VK_STRUCTURE_TYPE_DEBUG_UTILS_MESSENGER_CREATE_INFO_EXT,
                                                 .messageSeverity = VK_DEBUG_UTILS_MESSAGE_SEVERITY_WARNING_BIT_EXT |
                                                                    VK_DEBUG_UTILS_MESSAGE_SEVERITY_ERROR_BIT_EXT,
                                                 .messageType = VK_DEBUG_UTILS_MESSAGE_TYPE_VALIDATION_BIT_EXT |
                                                                VK_DEBUG_UTILS_MESSAGE_TYPE_PERFORMANCE_BIT_EXT,
                                                 .pfnUserCallback = on_message};
    struct watched *entry = find_watched(NULL);
    entry->instance = instance;
    return REAL(CreateDebugUtilsMessengerEXT)(instance, &wanted, NULL, &entry->messenger);
}

/* Unloading a driver would make its globals look like leaks. */
static void keep_libraries_loaded(void) {
    for (const struct link_map *library = _r_debug.r_map; library; library = library->l_next) {
        if (strstr(library->l_name, "vulkan") || strstr(library->l_name, "Vk") || strstr(library->l_name, "vk_")) {
            dlopen(library->l_name, RTLD_LAZY | RTLD_NOLOAD);
        }
    }
}

static void spy_DestroyInstance(VkInstance handle, const VkAllocationCallbacks *allocator) {
    keep_libraries_loaded();
    spy.instances--;
    struct watched *entry = find_watched(handle);
    REAL(DestroyDebugUtilsMessengerEXT)(handle, entry->messenger, NULL);
    REAL(DestroyInstance)(handle, allocator);
    entry->instance = NULL;
    for (int i = 0; i < TERN_COUNT(watched); i++) {
        instance = watched[i].instance ? watched[i].instance : instance;
    }
}

static VkResult spy_EnumeratePhysicalDevices(VkInstance handle, uint32_t *count, VkPhysicalDevice *devices) {
    VkResult outcome = REAL(EnumeratePhysicalDevices)(handle, count, devices);
    if (spy.no_device) {
        *count = 0;
    }
    return outcome;
}

static uint32_t range(void) {
    return spy.range ? spy.range : LEAST_RANGE;
}
static uint32_t group_count(void) {
    return spy.group_count ? spy.group_count : LEAST_GROUP_COUNT;
}

static void spy_GetPhysicalDeviceProperties(VkPhysicalDevice device, VkPhysicalDeviceProperties *properties) {
    REAL(GetPhysicalDeviceProperties)(device, properties);
    if (spy.discrete) {
        properties->deviceType = VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU;
    }
    if (spy.mobile) {
        properties->vendorID = ARM_VENDOR;
    }
    if (!spy.least_limits) {
        return;
    }
    properties->limits.maxStorageBufferRange = range();
    properties->limits.maxComputeWorkGroupCount[0] = group_count();
    properties->limits.maxComputeSharedMemorySize = LEAST_SHARED;
    properties->limits.maxPerStageDescriptorStorageBuffers = 4;
}

/* A card that only emulated its dot products would not be given them. */
static void spy_GetPhysicalDeviceProperties2(VkPhysicalDevice device, VkPhysicalDeviceProperties2 *properties) {
    REAL(GetPhysicalDeviceProperties2)(device, properties);
    VkPhysicalDeviceShaderIntegerDotProductPropertiesKHR *speeds = properties->pNext;
    if (spy.discrete && !spy.least_limits && speeds &&
        speeds->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_INTEGER_DOT_PRODUCT_PROPERTIES_KHR) {
        speeds->integerDotProduct4x8BitPackedSignedAccelerated = true;
    }
}

static VkResult spy_GetPhysicalDeviceCooperativeMatrixPropertiesKHR(VkPhysicalDevice device, uint32_t *count,
                                                                    VkCooperativeMatrixPropertiesKHR *shapes) {
    spy.offers_matrices = true;
    return REAL(GetPhysicalDeviceCooperativeMatrixPropertiesKHR)(device, count, shapes);
}

static void spy_GetPhysicalDeviceMemoryProperties(VkPhysicalDevice device, VkPhysicalDeviceMemoryProperties *kinds) {
    REAL(GetPhysicalDeviceMemoryProperties)(device, kinds);
    for (uint32_t i = 0; i < kinds->memoryTypeCount && spy.incoherent; i++) {
        kinds->memoryTypes[i].propertyFlags &= ~VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
    }
}

static VkResult spy_EnumerateDeviceExtensionProperties(VkPhysicalDevice device, const char *layer, uint32_t *count,
                                                       VkExtensionProperties *all) {
    VkResult outcome = REAL(EnumerateDeviceExtensionProperties)(device, layer, count, all);
    for (uint32_t i = 0; all && spy.least_limits && i < *count; i++) {
        if (strcmp(all[i].extensionName, VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME) == 0) {
            all[i].extensionName[0] = '\0'; /* So that the reductions without shuffles are tested too. */
        }
    }
    if (all && spy.refuses_priorities) {
        *all = (VkExtensionProperties){VK_EXT_GLOBAL_PRIORITY_EXTENSION_NAME, 1};
    }
    return outcome;
}

/* A driver that refuses priorities claims their extension, whether it has it or not. */
static VkResult spy_CreateDevice(VkPhysicalDevice physical, const VkDeviceCreateInfo *given,
                                 const VkAllocationCallbacks *allocator, VkDevice *device) {
    VkDeviceCreateInfo info = *given;
    if (spy.refuses_priorities && info.pQueueCreateInfos->pNext) {
        return VK_ERROR_NOT_PERMITTED_EXT;
    }
    const char *extensions[MOST_HANDLES];
    info.ppEnabledExtensionNames = extensions;
    info.enabledExtensionCount = 0;
    for (uint32_t i = 0; i < given->enabledExtensionCount; i++) {
        const char *name = given->ppEnabledExtensionNames[i];
        if (!spy.refuses_priorities || strcmp(name, VK_EXT_GLOBAL_PRIORITY_EXTENSION_NAME) != 0) {
            extensions[info.enabledExtensionCount++] = name;
        }
    }
    return REAL(CreateDevice)(physical, &info, allocator, device);
}

static struct allocation {
    VkDeviceMemory memory;
    size_t size;
    void *real, *copy;
} allocations[MOST_HANDLES];

static struct allocation *allocation_of(VkDeviceMemory memory) {
    struct allocation *found = allocations;
    while (found->memory != memory) {
        found++;
    }
    return found;
}

static VkResult spy_AllocateMemory(VkDevice device, const VkMemoryAllocateInfo *info,
                                   const VkAllocationCallbacks *allocator, VkDeviceMemory *memory) {
    if (++spy.allocations == spy.failing_allocation) {
        return VK_ERROR_OUT_OF_DEVICE_MEMORY;
    }
    VkResult outcome = REAL(AllocateMemory)(device, info, allocator, memory);
    *allocation_of(VK_NULL_HANDLE) = (struct allocation){.memory = *memory, .size = info->allocationSize};
    return outcome;
}

static void spy_FreeMemory(VkDevice device, VkDeviceMemory memory, const VkAllocationCallbacks *allocator) {
    free(allocation_of(memory)->copy);
    *allocation_of(memory) = (struct allocation){0};
    REAL(FreeMemory)(device, memory, allocator);
}

static VkResult spy_MapMemory(VkDevice device, VkDeviceMemory memory, VkDeviceSize offset, VkDeviceSize size,
                              VkMemoryMapFlags flags, void **data) {
    struct allocation *own = allocation_of(memory);
    VkResult outcome = REAL(MapMemory)(device, memory, offset, size, flags, &own->real);
    *data = spy.incoherent ? (own->copy = unfailing_calloc(1, own->size)) : own->real;
    return outcome;
}

static VkResult spy_FlushMappedMemoryRanges(VkDevice device, uint32_t count, const VkMappedMemoryRange *ranges) {
    const struct allocation *own = allocation_of(ranges->memory);
    if (own->copy) {
        memcpy(own->real, own->copy, own->size);
    }
    return REAL(FlushMappedMemoryRanges)(device, count, ranges);
}

static VkResult spy_InvalidateMappedMemoryRanges(VkDevice device, uint32_t count, const VkMappedMemoryRange *ranges) {
    const struct allocation *own = allocation_of(ranges->memory);
    VkResult outcome = REAL(InvalidateMappedMemoryRanges)(device, count, ranges);
    if (own->copy) {
        memcpy(own->copy, own->real, own->size);
    }
    return outcome;
}

static void spy_UpdateDescriptorSets(VkDevice device, uint32_t count, const VkWriteDescriptorSet *writes,
                                     uint32_t copy_count, const VkCopyDescriptorSet *copies) {
    for (const VkWriteDescriptorSet *write = writes; write < writes + count && spy.least_limits; write++) {
        if (write->dstBinding >= 4 || write->pBufferInfo->range > range() || write->pBufferInfo->offset % 256) {
            cr_assert_fail("binding %u takes %llu bytes", write->dstBinding,
                           (unsigned long long)write->pBufferInfo->range);
        }
    }
    REAL(UpdateDescriptorSets)(device, count, writes, copy_count, copies);
}

static void spy_CmdDispatch(VkCommandBuffer commands, uint32_t x, uint32_t y, uint32_t z) {
    spy.dispatches++;
    if (spy.least_limits && (x > group_count() || y > LEAST_GROUP_COUNT || z > LEAST_GROUP_COUNT)) {
        cr_assert_fail("a grid of %u x %u x %u", x, y, z);
    }
    if (spy.pipelines != spy.idle_pipeline) {
        REAL(CmdDispatch)(commands, x, y, z);
    }
}

static void spy_CmdPipelineBarrier(VkCommandBuffer commands, VkPipelineStageFlags before, VkPipelineStageFlags after,
                                   VkDependencyFlags flags, uint32_t count, const VkMemoryBarrier *barriers,
                                   uint32_t buffer_count, const VkBufferMemoryBarrier *buffers, uint32_t image_count,
                                   const VkImageMemoryBarrier *images) {
    if (!spy.drops_barriers) {
        REAL(CmdPipelineBarrier)(commands, before, after, flags, count, barriers, buffer_count, buffers, image_count,
                                 images);
    }
}

static struct module {
    VkShaderModule handle;
    VkShaderModuleCreateInfo source; /* The code is embedded, so it stays valid. */
} modules[MOST_HANDLES];
static int module_count;

static VkResult spy_CreateShaderModule(VkDevice device, const VkShaderModuleCreateInfo *info,
                                       const VkAllocationCallbacks *allocator, VkShaderModule *module) {
    VkResult outcome = REAL(CreateShaderModule)(device, info, allocator, module);
    modules[module_count++ % MOST_HANDLES] = (struct module){*module, *info};
    return outcome;
}

static int64_t specialised(const VkSpecializationInfo *constants, int64_t id, int64_t otherwise) {
    for (const VkSpecializationMapEntry *entry = constants->pMapEntries;
         entry < constants->pMapEntries + constants->mapEntryCount; entry++) {
        if (entry->constantID == id) {
            return *(const int32_t *)((const char *)constants->pData + entry->offset);
        }
    }
    return otherwise;
}

/* Works through the SPIR-V's constants and types to the shared memory that it uses, and sees what it asks for. */
static void inspect_shader(const VkShaderModuleCreateInfo *source, const VkSpecializationInfo *constants) {
    enum {
        EXECUTION_MODE = 16,
        CAPABILITY,
        INT = 21,
        FLOAT,
        VECTOR,
        ARRAY = 28,
        POINTER = 32,
        CONSTANT = 43,
        SPEC_CONSTANT = 50,
        SPEC_OPERATION = 52,
        VARIABLE = 59,
        DECORATE = 71
    };
    enum {
        SHADER = 1,
        SPEC_ID = 1,
        WORKGROUP = 4,
        LOCAL_SIZE = 17,
        ADD = 128,
        SUBTRACT = 130,
        MULTIPLY = 132,
        DIVIDE = 135,
        HALF_BUFFERS = 4433,
        MATRICES = 6022
    };
    int64_t *value = unfailing_calloc(source->pCode[3], sizeof *value);
    int64_t shared = 0; /* By id: a constant's value, or a type's size. */
    for (const uint32_t *w = source->pCode + 5; w < source->pCode + source->codeSize / 4; w += *w >> 16) {
        switch (*w & 0xffff) {
        case CAPABILITY:
            spy.matrix_pipelines += w[1] == MATRICES;
            cr_assert(!spy.least_limits || w[1] == SHADER || w[1] == HALF_BUFFERS, "capability %u", w[1]);
            break;
        case EXECUTION_MODE:
            cr_assert(w[2] != LOCAL_SIZE || w[3] * w[4] * w[5] <= 128);
            break;
        case DECORATE:
            if (w[2] == SPEC_ID) {
                value[w[1]] = w[3];
            }
            break;
        case INT:
        case FLOAT:
            value[w[1]] = w[2] / 8;
            break;
        case VECTOR:
            value[w[1]] = value[w[2]] * w[3];
            break;
        case ARRAY:
            value[w[1]] = value[w[2]] * value[w[3]];
            break;
        case POINTER:
            value[w[1]] = value[w[3]];
            break;
        case CONSTANT:
            value[w[2]] = (int32_t)w[3];
            break;
        case SPEC_CONSTANT:
            value[w[2]] = specialised(constants, value[w[2]], (int32_t)w[3]);
            break;
        case SPEC_OPERATION:
            if (w[3] == ADD || w[3] == SUBTRACT) {
                value[w[2]] = value[w[4]] + (w[3] == ADD ? 1 : -1) * value[w[5]];
            }
            if (w[3] == MULTIPLY) {
                value[w[2]] = (int32_t)((uint32_t)value[w[4]] * (uint32_t)value[w[5]]);
            }
            if (w[3] == DIVIDE && value[w[5]]) {
                value[w[2]] = value[w[4]] / value[w[5]];
            }
            break;
        case VARIABLE:
            cr_assert(w[3] != WORKGROUP || value[w[1]] > 0, "the size of a shared variable is not known");
            shared += w[3] == WORKGROUP ? value[w[1]] : 0;
            break;
        default:
            break;
        }
    }
    free(value);
    cr_assert(!spy.least_limits || shared <= LEAST_SHARED, "%lld bytes of shared memory", (long long)shared);
}

static VkResult spy_CreateComputePipelines(VkDevice device, VkPipelineCache cache, uint32_t count,
                                           const VkComputePipelineCreateInfo *info,
                                           const VkAllocationCallbacks *allocator, VkPipeline *pipelines) {
    spy.pipelines++;
    int latest = module_count - 1;
    while (modules[latest % MOST_HANDLES].handle != info->stage.module) {
        latest--;
    }
    inspect_shader(&modules[latest % MOST_HANDLES].source, info->stage.pSpecializationInfo);
    return REAL(CreateComputePipelines)(device, cache, count, info, allocator, pipelines);
}

static VkResult spy_CreatePipelineCache(VkDevice device, const VkPipelineCacheCreateInfo *info,
                                        const VkAllocationCallbacks *allocator, VkPipelineCache *cache) {
    spy.cache_bytes_given = info->initialDataSize;
    return REAL(CreatePipelineCache)(device, info, allocator, cache);
}

static VkResult spy_QueueSubmit(VkQueue queue, uint32_t count, const VkSubmitInfo *submissions, VkFence fence) {
    spy.submissions++;
    return REAL(QueueSubmit)(queue, spy.drops_work ? 0 : count, submissions, fence);
}

/* The real work still ends, so that the layer has nothing to report when tern gives up on it. */
static VkResult spy_WaitForFences(VkDevice device, uint32_t count, const VkFence *fences, VkBool32 all,
                                  uint64_t timeout) {
    if (spy.fault.failed && timeout == 0) {
        return VK_TIMEOUT; /* A failed wait leaves the work running. */
    }
    VkResult outcome = REAL(WaitForFences)(device, count, fences, all, spy.hung || spy.lost ? UINT64_MAX : timeout);
    if (spy.hung) {
        return VK_TIMEOUT;
    }
    return spy.lost ? VK_ERROR_DEVICE_LOST : outcome;
}

/* clang-format off */
#define INTERCEPTED(X) \
    X(CreateInstance) X(DestroyInstance) X(EnumeratePhysicalDevices) X(GetPhysicalDeviceProperties) \
    X(GetPhysicalDeviceMemoryProperties) X(GetPhysicalDeviceCooperativeMatrixPropertiesKHR) X(AllocateMemory) \
    X(FreeMemory) X(MapMemory) X(FlushMappedMemoryRanges) X(InvalidateMappedMemoryRanges) X(UpdateDescriptorSets) \
    X(CmdDispatch) X(CmdPipelineBarrier) X(CreateShaderModule) X(CreateComputePipelines) X(CreatePipelineCache) \
    X(QueueSubmit) X(WaitForFences) X(EnumerateDeviceExtensionProperties) X(CreateDevice) \
    X(GetPhysicalDeviceProperties2)
/* clang-format on */

/* An older validation layer would call their structs and shaders invalid. */
static bool layer_knows_matrices(void) {
    VkLayerProperties layers[MOST_HANDLES];
    uint32_t count = MOST_HANDLES;
    ((PFN_vkEnumerateInstanceLayerProperties)real_find(NULL, "vkEnumerateInstanceLayerProperties"))(&count, layers);
    for (uint32_t i = 0; i < count; i++) {
        if (strstr(layers[i].layerName, "validation")) {
            return layers[i].specVersion >= VK_MAKE_API_VERSION(0, 1, 3, 255);
        }
    }
    return false;
}

static PFN_vkVoidFunction intercept(VkInstance handle, const char *wanted) {
    if (strstr(wanted, "CooperativeMatrix") && !layer_knows_matrices()) {
        return NULL;
    }
    PFN_vkVoidFunction real = real_find(handle, wanted);
#define MATCH(name)                              \
    if (real && strcmp(wanted, "vk" #name) == 0) \
        return (PFN_vkVoidFunction)(PFN_vk##name){spy_##name};
    INTERCEPTED(MATCH)
    return real;
}

static PFN_vkVoidFunction find(VkInstance handle, const char *wanted) {
    return fallible_vulkan_call(wanted, intercept(handle, wanted));
}

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker's names. */
void *__real_dlsym(void *library, const char *name), *__wrap_dlsym(void *library, const char *name);

/* The sanitizers call this too, before they have started. */
__attribute__((no_sanitize("address", "undefined"))) void *__wrap_dlsym(void *library, const char *name) {
    void *found = __real_dlsym(library, name);
    if (!found || library == RTLD_NEXT || library == RTLD_DEFAULT || strcmp(name, "vkGetInstanceProcAddr") != 0) {
        return found;
    }
    real_find = (PFN_vkGetInstanceProcAddr)found;
    return (void *)find;
}
/* NOLINTEND(bugprone-reserved-identifier) */
