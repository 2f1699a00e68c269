/* Chooses a Vulkan device, finds which optional features it has, opens it, and submits work to its compute queue. */
#include "gpu/vulkan/device.h"

#include "gpu/vulkan/kernel_rules.h"
#include "gpu/vulkan/shaders.h"
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_LISTED = 64, MATRIX_SHARED_BYTES = 26112, MOST_QUEUES = 4 };

/* A device may have fewer queues than engines, and only one thread at a time may use a queue. */
typedef struct tern_vulkan_queue {
    VkQueue handle;
    pthread_mutex_t lock;
} tern_vulkan_queue;

typedef struct tern_vulkan_sharing {
    tern_vulkan_device opened; /* As it was before any engine had a queue. It never changes. */
    tern_priority priority;
    tern_vulkan_queue queues[MOST_QUEUES];
    atomic_uint engines_so_far;
    atomic_int engine_count;
    atomic_bool is_abandoned; /* Whether an engine was closed while its work had not ended. */
} tern_vulkan_sharing;

/* Higher is better, and 0 is unusable. */
static int merit(const VkPhysicalDeviceProperties *properties) {
    if (properties->apiVersion < VK_API_VERSION_1_1) {
        return 0;
    }
    if (properties->deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU) {
        return 1;
    }
    return properties->deviceType == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU ? 3 : 2;
}

static tern_status choose_device(tern_vulkan_device *d, const tern_settings *settings, tern_error *error) {
    VkPhysicalDevice all[MOST_LISTED];
    uint32_t count = MOST_LISTED;
    TERN_VULKAN_TRY(d->vk.EnumeratePhysicalDevices(d->vk.instance, &count, all), "looking for a GPU");
    for (uint32_t i = 0; i < count; i++) {
        VkPhysicalDeviceProperties properties;
        d->vk.GetPhysicalDeviceProperties(all[i], &properties);
        if (merit(&properties) <= merit(&d->properties)) {
            continue;
        }
        d->index = (int)i;
        d->physical = all[i];
        d->properties = properties;
    }
    if (!d->physical) {
        return tern_fail(error, TERN_BACKEND_UNAVAILABLE, "no device has Vulkan 1.1; install the GPU's driver");
    }
    if (d->properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU && !settings->named) {
        return tern_fail(error, TERN_BACKEND_UNAVAILABLE,
                         "%s is a software driver, which is used only when asked for by name",
                         d->properties.deviceName);
    }
    return TERN_OK;
}

/* A chain of optional features, and the extensions that go with them. */
typedef struct features {
    VkPhysicalDevice16BitStorageFeatures storage;
    VkPhysicalDeviceShaderFloat16Int8Features arithmetic;
    VkPhysicalDeviceVulkanMemoryModelFeatures memory_model;
    VkPhysicalDeviceSubgroupSizeControlFeatures subgroups;
    VkPhysicalDeviceCooperativeMatrixFeaturesKHR matrix;
    VkPhysicalDevice8BitStorageFeatures bytes;
    VkPhysicalDeviceShaderIntegerDotProductFeaturesKHR dot_products;
} features;

static const char *const matrix_extensions[] = {VK_KHR_COOPERATIVE_MATRIX_EXTENSION_NAME,
                                                VK_KHR_VULKAN_MEMORY_MODEL_EXTENSION_NAME};

static const char *const int8_extensions[] = {VK_KHR_8BIT_STORAGE_EXTENSION_NAME,
                                              VK_KHR_SHADER_INTEGER_DOT_PRODUCT_EXTENSION_NAME};

typedef struct wanted_features {
    bool storage; /* Of 16 bits. */
    bool arithmetic;
    bool matrix;
    bool int8;
    bool full_subgroups;
} wanted_features;

/* Puts a feature's struct at the head of a pNext chain, if it is wanted. */
static void *link_if(bool is_wanted, void *feature, void *chain) {
    if (!is_wanted) {
        return chain;
    }
    ((VkBaseOutStructure *)feature)->pNext = chain;
    return feature;
}

/* Returns the head of the chain, which serves both to ask a device and to open it. Features outside it are false. */
static void *chain_features(features *f, wanted_features wanted) {
    *f = (features){.storage = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_16BIT_STORAGE_FEATURES,
                                .storageBuffer16BitAccess = wanted.storage},
                    .arithmetic = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_FLOAT16_INT8_FEATURES,
                                   .shaderFloat16 = wanted.arithmetic},
                    .memory_model = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_MEMORY_MODEL_FEATURES,
                                     .vulkanMemoryModel = wanted.matrix,
                                     .vulkanMemoryModelDeviceScope = wanted.matrix},
                    .subgroups = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_FEATURES,
                                  .computeFullSubgroups = wanted.full_subgroups},
                    .matrix = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_COOPERATIVE_MATRIX_FEATURES_KHR,
                               .cooperativeMatrix = wanted.matrix},
                    .bytes = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_8BIT_STORAGE_FEATURES,
                              .storageBuffer8BitAccess = wanted.int8},
                    .dot_products = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_INTEGER_DOT_PRODUCT_FEATURES_KHR,
                                     .shaderIntegerDotProduct = wanted.int8}};
    void *chain = link_if(wanted.storage, &f->storage, NULL);
    chain = link_if(wanted.arithmetic, &f->arithmetic, chain);
    chain = link_if(wanted.matrix, &f->memory_model, chain);
    chain = link_if(wanted.matrix, &f->matrix, chain);
    chain = link_if(wanted.full_subgroups, &f->subgroups, chain);
    chain = link_if(wanted.int8, &f->bytes, chain);
    return link_if(wanted.int8, &f->dot_products, chain);
}

static void ask_for_features(const tern_vulkan_device *d, features *f, wanted_features wanted) {
    VkPhysicalDeviceFeatures2 all = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2,
                                     .pNext = chain_features(f, wanted)};
    d->vk.GetPhysicalDeviceFeatures2(d->physical, &all);
}

static bool lists(const VkExtensionProperties *all, uint32_t count, const char *name) {
    while (count && strcmp(all[count - 1].extensionName, name) != 0) {
        count--;
    }
    return count > 0;
}

static tern_status read_extensions(tern_vulkan_device *d, tern_error *error) {
    uint32_t count;
    TERN_VULKAN_TRY(d->vk.EnumerateDeviceExtensionProperties(d->physical, NULL, &count, NULL), "opening the device");
    VkExtensionProperties *all = calloc(count + 1, sizeof *all);
    if (!all) {
        return tern_fail(error, TERN_OUT_OF_MEMORY, "could not allocate a list of %u extensions", count);
    }
    VkResult result = d->vk.EnumerateDeviceExtensionProperties(d->physical, NULL, &count, all);
    if (result < VK_SUCCESS) {
        count = 0;
    }
    d->has_priorities = lists(all, count, VK_EXT_GLOBAL_PRIORITY_EXTENSION_NAME);
    d->imports_host_memory = lists(all, count, VK_EXT_EXTERNAL_MEMORY_HOST_EXTENSION_NAME);
    d->imports_dma_bufs = lists(all, count, VK_EXT_EXTERNAL_MEMORY_DMA_BUF_EXTENSION_NAME);
    d->has_foreign_queues = d->imports_dma_bufs && lists(all, count, VK_EXT_QUEUE_FAMILY_FOREIGN_EXTENSION_NAME);
    d->has_half_extension = lists(all, count, VK_KHR_SHADER_FLOAT16_INT8_EXTENSION_NAME);
    d->has_subgroup_extension = lists(all, count, VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME);
    d->has_matrix_extensions = d->has_half_extension;
    for (int i = 0; i < TERN_COUNT(matrix_extensions); i++) {
        d->has_matrix_extensions &= lists(all, count, matrix_extensions[i]);
    }
    d->has_int8_extensions = true;
    for (int i = 0; i < TERN_COUNT(int8_extensions); i++) {
        d->has_int8_extensions &= lists(all, count, int8_extensions[i]);
    }
    free(all);
    TERN_VULKAN_TRY(result, "opening the device");
    return TERN_OK;
}

/* Takes the largest FP16 matrix shape with FP32 sums that tiles the kernel's 64x64x32 evenly among the subgroups. */
static void choose_matrix_shape(tern_vulkan_device *d, uint32_t subgroup_size) {
    VkCooperativeMatrixPropertiesKHR shapes[MOST_LISTED];
    uint32_t count = MOST_LISTED;
    uint32_t best = 0;
    uint32_t subgroups = TERN_GPU_THREADS / subgroup_size;
    for (uint32_t i = 0; i < count; i++) {
        shapes[i] = (VkCooperativeMatrixPropertiesKHR){.sType = VK_STRUCTURE_TYPE_COOPERATIVE_MATRIX_PROPERTIES_KHR};
    }
    if (!subgroups || d->vk.GetPhysicalDeviceCooperativeMatrixPropertiesKHR(d->physical, &count, shapes) < VK_SUCCESS) {
        return;
    }
    for (const VkCooperativeMatrixPropertiesKHR *s = shapes; s < shapes + count; s++) {
        bool typed = s->AType == VK_COMPONENT_TYPE_FLOAT16_KHR && s->BType == s->AType &&
                     s->CType == VK_COMPONENT_TYPE_FLOAT32_KHR && s->ResultType == s->CType &&
                     s->scope == VK_SCOPE_SUBGROUP_KHR;
        uint32_t volume = s->MSize * s->NSize * s->KSize;
        if (!typed || volume <= best) {
            continue;
        }
        bool divides_tile = 64 % s->MSize == 0 && 64 % s->NSize == 0 && 32 % s->KSize == 0;
        uint32_t matrices_in_tile = 64 / s->MSize * (64 / s->NSize);
        if (!divides_tile || matrices_in_tile % subgroups != 0) {
            continue;
        }
        best = volume;
        d->limits.matrix.rows = (int)s->MSize;
        d->limits.matrix.columns = (int)s->NSize;
        d->limits.matrix.depth = (int)s->KSize;
        d->limits.matrix.subgroups = (int)subgroups;
    }
}

enum { ARM = 0x13b5, QUALCOMM = 0x5143, BROADCOM = 0x14e4, IMAGINATION = 0x1010 };

static bool is_mobile(const VkPhysicalDeviceProperties *properties) {
    const uint32_t vendor = properties->vendorID;
    return vendor == ARM || vendor == QUALCOMM || vendor == BROADCOM || vendor == IMAGINATION;
}

/* The kernels also need subgroups that are full, and that divide a group evenly. */
static bool suits_shuffles(const tern_vulkan_device *d, const VkPhysicalDeviceSubgroupProperties *subgroup) {
    features f;
    ask_for_features(d, &f, (wanted_features){.full_subgroups = d->has_subgroup_extension});
    return f.subgroups.computeFullSubgroups && (subgroup->supportedStages & VK_SHADER_STAGE_COMPUTE_BIT) &&
           (subgroup->supportedOperations & VK_SUBGROUP_FEATURE_SHUFFLE_BIT) &&
           subgroup->subgroupSize <= TERN_GPU_THREADS;
}

static void read_limits(tern_vulkan_device *d, tern_precision precision) {
    VkPhysicalDeviceSubgroupProperties subgroup = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_PROPERTIES};
    VkPhysicalDeviceMaintenance3Properties memory = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MAINTENANCE_3_PROPERTIES, .pNext = &subgroup};
    d->vk.GetPhysicalDeviceProperties2(
        d->physical,
        &(VkPhysicalDeviceProperties2){.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2, .pNext = &memory});
    d->largest_allocation = memory.maxMemoryAllocationSize;
    /* Vulkan does not say how many cores a GPU has. These suit a Jetson's 2 to 16 and a card's hundred. */
    d->limits = (tern_gpu_limits){
        .rules = &tern_vulkan_kernel_rules,
        .range = tern_min(d->properties.limits.maxStorageBufferRange, INT32_MAX),
        .slots = (int)tern_min(d->properties.limits.maxPerStageDescriptorStorageBuffers, TERN_GPU_SLOTS),
        .shuffles = suits_shuffles(d, &subgroup),
        .has_few_registers = is_mobile(&d->properties),
        .busy_groups = d->properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU ? 256 : 32};
    if (precision != TERN_PRECISION_FP16) {
        return;
    }

    features f;
    bool matrix = tern_vulkan_module_numbers[TERN_KERNEL_gemm_matrix][TERN_STORAGE_HALVES] &&
                  d->vk.GetPhysicalDeviceCooperativeMatrixPropertiesKHR &&
                  d->properties.limits.maxComputeSharedMemorySize >= MATRIX_SHARED_BYTES && d->has_matrix_extensions;
    ask_for_features(d, &f,
                     (wanted_features){.storage = true,
                                       .arithmetic = d->has_half_extension,
                                       .matrix = matrix,
                                       .full_subgroups = d->has_subgroup_extension});
    d->limits.half = f.storage.storageBuffer16BitAccess;
    /* VideoCore gives each half a whole register, so it would gain nothing, and spill. */
    d->limits.multiplies_halves = d->limits.half && f.arithmetic.shaderFloat16 && d->properties.vendorID != BROADCOM;
    if (d->limits.multiplies_halves && f.memory_model.vulkanMemoryModel &&
        f.memory_model.vulkanMemoryModelDeviceScope && f.subgroups.computeFullSubgroups && f.matrix.cooperativeMatrix) {
        choose_matrix_shape(d, subgroup.subgroupSize);
    }
}

/* A GPU that only emulates dot products is faster in floats. A software driver is there to show that they are right. */
static bool suits_int8(const tern_vulkan_device *d) {
    features f;
    VkPhysicalDeviceShaderIntegerDotProductPropertiesKHR speeds = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_INTEGER_DOT_PRODUCT_PROPERTIES_KHR};
    if (!d->has_int8_extensions) {
        return false;
    }
    d->vk.GetPhysicalDeviceProperties2(
        d->physical,
        &(VkPhysicalDeviceProperties2){.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2, .pNext = &speeds});
    ask_for_features(d, &f, (wanted_features){.storage = true, .int8 = true});
    return f.storage.storageBuffer16BitAccess && f.bytes.storageBuffer8BitAccess &&
           f.dot_products.shaderIntegerDotProduct &&
           (speeds.integerDotProduct4x8BitPackedSignedAccelerated ||
            d->properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU);
}

static tern_status create_device(tern_vulkan_device *d, tern_priority priority, tern_error *error) {
    VkQueueFamilyProperties families[MOST_LISTED];
    uint32_t count = MOST_LISTED;
    uint32_t family = 0;
    d->vk.GetPhysicalDeviceQueueFamilyProperties(d->physical, &count, families);
    while (family < count && !(families[family].queueFlags & VK_QUEUE_COMPUTE_BIT)) {
        family++;
    }
    if (family == count) {
        return tern_fail(error, TERN_BACKEND_UNAVAILABLE, "%s has no compute queue", d->properties.deviceName);
    }
    d->timestamp_bits = families[family].timestampValidBits;

    d->queue_family = family;
    d->queue_count = (uint32_t)tern_min(families[family].queueCount, MOST_QUEUES);

    enum { OTHER_EXTENSIONS = 7 };
    const char *extensions[OTHER_EXTENSIONS + TERN_COUNT(matrix_extensions) + TERN_COUNT(int8_extensions)];
    uint32_t enabled = 0;
    bool prioritised = priority != TERN_PRIORITY_NORMAL && d->has_priorities;
    bool matrix = d->limits.matrix.rows > 0;
    bool int8 = d->limits.int8;
    const wanted_features wanted = {.storage = d->limits.half || int8,
                                    .arithmetic = d->limits.multiplies_halves,
                                    .matrix = matrix,
                                    .int8 = int8,
                                    .full_subgroups = matrix || d->limits.shuffles};
    if (wanted.full_subgroups) {
        extensions[enabled++] = VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME;
    }
    if (prioritised) {
        extensions[enabled++] = VK_EXT_GLOBAL_PRIORITY_EXTENSION_NAME;
    }
    if (d->limits.multiplies_halves) {
        extensions[enabled++] = VK_KHR_SHADER_FLOAT16_INT8_EXTENSION_NAME;
    }
    for (int i = 0; i < TERN_COUNT(matrix_extensions) && matrix; i++) {
        extensions[enabled++] = matrix_extensions[i];
    }
    for (int i = 0; i < TERN_COUNT(int8_extensions) && int8; i++) {
        extensions[enabled++] = int8_extensions[i];
    }
    if (d->imports_host_memory) {
        extensions[enabled++] = VK_EXT_EXTERNAL_MEMORY_HOST_EXTENSION_NAME;
    }
    if (d->imports_dma_bufs) {
        extensions[enabled++] = VK_KHR_EXTERNAL_MEMORY_FD_EXTENSION_NAME;
        extensions[enabled++] = VK_EXT_EXTERNAL_MEMORY_DMA_BUF_EXTENSION_NAME;
    }
    if (d->has_foreign_queues) {
        extensions[enabled++] = VK_EXT_QUEUE_FAMILY_FOREIGN_EXTENSION_NAME;
    }
    VkDeviceQueueGlobalPriorityCreateInfoEXT global = {
        .sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_GLOBAL_PRIORITY_CREATE_INFO_EXT,
        .globalPriority =
            priority == TERN_PRIORITY_HIGH ? VK_QUEUE_GLOBAL_PRIORITY_HIGH_EXT : VK_QUEUE_GLOBAL_PRIORITY_LOW_EXT};
    VkDeviceQueueCreateInfo queue = {.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                     .pNext = prioritised ? &global : NULL,
                                     .queueFamilyIndex = family,
                                     .queueCount = d->queue_count,
                                     .pQueuePriorities = (float[MOST_QUEUES]){1, 1, 1, 1}};
    features f;
    VkDeviceCreateInfo info = {.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                               .pNext = chain_features(&f, wanted),
                               .queueCreateInfoCount = 1,
                               .pQueueCreateInfos = &queue,
                               .enabledExtensionCount = enabled,
                               .ppEnabledExtensionNames = extensions};
    VkResult result = d->vk.CreateDevice(d->physical, &info, NULL, &d->handle);
    d->priority_refused =
        prioritised && (result == VK_ERROR_NOT_PERMITTED_EXT || result == VK_ERROR_INITIALIZATION_FAILED);
    if (d->priority_refused) {
        queue.pNext = NULL;
        result = d->vk.CreateDevice(d->physical, &info, NULL, &d->handle);
    }
    TERN_VULKAN_CREATE(d->handle, result, "opening the device");
    return TERN_OK;
}

static tern_status start_sharing(tern_vulkan_device *d, tern_priority priority, tern_error *error) {
    tern_vulkan_sharing *sharing = calloc(1, sizeof *sharing);
    if (!sharing) {
        return tern_fail(error, TERN_OUT_OF_MEMORY, "could not allocate the Vulkan back end");
    }
    for (uint32_t i = 0; i < d->queue_count; i++) {
        sharing->queues[i].lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
        d->vk.GetDeviceQueue(d->handle, d->queue_family, i, &sharing->queues[i].handle);
    }
    d->sharing = sharing;
    sharing->opened = *d;
    sharing->priority = priority;
    sharing->engine_count = 1;
    return TERN_OK;
}

static tern_status open_first(tern_vulkan_device *d, const tern_settings *settings, tern_error *error) {
    TERN_TRY(tern_vulkan_open_api(&d->vk, error));
    TERN_TRY(choose_device(d, settings, error));
    TERN_TRY(read_extensions(d, error));
    read_limits(d, settings->precision);
    d->limits.int8 = settings->has_int8 && settings->tuning != TERN_TUNING_PLAIN && suits_int8(d);
    TERN_TRY(create_device(d, settings->priority, error));
    return start_sharing(d, settings->priority, error);
}

static tern_status join(tern_vulkan_device *d, const tern_settings *settings, tern_vulkan_sharing *sharing,
                        tern_error *error) {
    if (settings->priority != sharing->priority) {
        return tern_fail(error, TERN_INVALID_ARGUMENT,
                         "engines that share weights on Vulkan share a device, so they need the same gpu_priority");
    }
    *d = sharing->opened;
    d->limits.int8 = d->limits.int8 && settings->has_int8 && settings->tuning != TERN_TUNING_PLAIN;
    atomic_fetch_add(&sharing->engine_count, 1);
    return TERN_OK;
}

/* Engines take the queues in turn. */
static tern_status take_queue(tern_vulkan_device *d, tern_error *error) {
    d->queue = &d->sharing->queues[atomic_fetch_add(&d->sharing->engines_so_far, 1) % d->queue_count];
    VkCommandPoolCreateInfo pool = {.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                                    .flags = VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT,
                                    .queueFamilyIndex = d->queue_family};
    TERN_VULKAN_CREATE(d->commands, d->vk.CreateCommandPool(d->handle, &pool, NULL, &d->commands),
                       "opening the device");
    TERN_VULKAN_CREATE(d->fence,
                       d->vk.CreateFence(d->handle, &(VkFenceCreateInfo){.sType = VK_STRUCTURE_TYPE_FENCE_CREATE_INFO},
                                         NULL, &d->fence),
                       "opening the device");
    return TERN_OK;
}

tern_status tern_vulkan_open(tern_vulkan_device *device, const tern_settings *settings,
                             const tern_vulkan_device *sibling, tern_error *error) {
    TERN_TRY(sibling ? join(device, settings, sibling->sharing, error) : open_first(device, settings, error));
    return take_queue(device, error);
}

void tern_vulkan_close(tern_vulkan_device *device) {
    if (device->busy) {
        device->sharing->is_abandoned = true;
    } else if (device->handle) {
        device->vk.DestroyFence(device->handle, device->fence, NULL);
        device->vk.DestroyCommandPool(device->handle, device->commands, NULL);
    }
    bool is_last = !device->sharing || atomic_fetch_sub(&device->sharing->engine_count, 1) == 1;
    if (!is_last) {
        return;
    }
    bool is_abandoned = device->sharing && device->sharing->is_abandoned;
    free(device->sharing);
    if (is_abandoned) {
        return;
    }
    if (device->handle) {
        device->vk.DestroyDevice(device->handle, NULL);
    }
    tern_vulkan_close_api(&device->vk);
}

void tern_vulkan_free_commands(const tern_vulkan_device *device, VkCommandBuffer commands) {
    if (commands) {
        device->vk.FreeCommandBuffers(device->handle, device->commands, 1, &commands);
    }
}

static VkResult submit_one(const tern_vulkan_device *device, VkCommandBuffer commands, VkFence fence) {
    VkSubmitInfo info = {.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO, .commandBufferCount = 1, .pCommandBuffers = &commands};
    pthread_mutex_lock(&device->queue->lock);
    VkResult result = device->vk.QueueSubmit(device->queue->handle, 1, &info, fence);
    pthread_mutex_unlock(&device->queue->lock);
    return result;
}

VkResult tern_vulkan_enqueue(const tern_vulkan_device *device, VkCommandBuffer commands) {
    return submit_one(device, commands, VK_NULL_HANDLE);
}

void tern_vulkan_drain_queue(const tern_vulkan_device *device) {
    pthread_mutex_lock(&device->queue->lock);
    device->vk.QueueWaitIdle(device->queue->handle);
    pthread_mutex_unlock(&device->queue->lock);
}

VkResult tern_vulkan_new_commands(const tern_vulkan_device *device, VkCommandBuffer *commands) {
    VkCommandBufferAllocateInfo info = {.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
                                        .commandPool = device->commands,
                                        .commandBufferCount = 1};
    if (!*commands) {
        VkResult result = device->vk.AllocateCommandBuffers(device->handle, &info, commands);
        if (result != VK_SUCCESS) {
            return result;
        }
    }
    VkCommandBufferBeginInfo begin = {.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
    return device->vk.BeginCommandBuffer(*commands, &begin);
}

/* The last part's fence covers the earlier ones. If a part is refused there is none, so they are waited for here. */
VkResult tern_vulkan_submit(tern_vulkan_device *device, const VkCommandBuffer *parts, int count) {
    VkResult result = device->vk.ResetFences(device->handle, 1, &device->fence);
    for (int i = 0; i < count && result == VK_SUCCESS; i++) {
        result = submit_one(device, parts[i], i == count - 1 ? device->fence : VK_NULL_HANDLE);
        if (result != VK_SUCCESS && i > 0) {
            tern_vulkan_drain_queue(device);
        }
    }
    device->busy = result == VK_SUCCESS;
    return result;
}

VkResult tern_vulkan_wait(tern_vulkan_device *device, uint64_t timeout_ns) {
    VkResult result = device->vk.WaitForFences(device->handle, 1, &device->fence, VK_TRUE, timeout_ns);
    device->busy = result != VK_SUCCESS && result != VK_ERROR_DEVICE_LOST;
    return result;
}

VkResult tern_vulkan_finish(tern_vulkan_device *device) {
    /* A software driver may rightly take minutes. A device that has hung once is not waited for again. */
    uint64_t seconds = device->properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU ? 3600 : 30;
    if (device->hung) {
        seconds = 0;
    }
    VkResult result = tern_vulkan_wait(device, seconds * 1000000000);
    device->hung = result == VK_TIMEOUT;
    return result;
}

void tern_vulkan_barrier(const tern_vulkan_device *device, VkCommandBuffer commands, bool kernels_only) {
    VkPipelineStageFlags before = VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT;
    VkPipelineStageFlags after = before;
    VkMemoryBarrier barrier = {VK_STRUCTURE_TYPE_MEMORY_BARRIER, NULL, VK_ACCESS_SHADER_WRITE_BIT,
                               VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_SHADER_WRITE_BIT};
    if (!kernels_only) {
        before |= VK_PIPELINE_STAGE_TRANSFER_BIT;
        after |= VK_PIPELINE_STAGE_TRANSFER_BIT | VK_PIPELINE_STAGE_HOST_BIT;
        barrier.srcAccessMask |= VK_ACCESS_TRANSFER_WRITE_BIT;
        barrier.dstAccessMask |= VK_ACCESS_TRANSFER_READ_BIT | VK_ACCESS_TRANSFER_WRITE_BIT | VK_ACCESS_HOST_READ_BIT;
    }
    device->vk.CmdPipelineBarrier(commands, before, after, 0, 1, &barrier, 0, NULL, 0, NULL);
}
