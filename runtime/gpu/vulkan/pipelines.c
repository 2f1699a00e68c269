/* Builds a compute pipeline for each launch. A launch's parameters become specialisation
 * constants, so the driver compiles each kernel for one layer's shapes. Launches with equal parameters share a
 * pipeline. */
#include "gpu/vulkan/pipelines.h"

#include "base/table.h"
#include "gpu/vulkan/shaders.h"
#include <stdlib.h>

static const char doing[] = "building the kernels";

static tern_status create_layouts(const tern_vulkan_device *d, tern_vulkan_pipelines *p, tern_error *error) {
    VkDescriptorSetLayoutBinding slots[TERN_GPU_SLOTS];
    for (uint32_t i = 0; i < TERN_GPU_SLOTS; i++) {
        slots[i] =
            (VkDescriptorSetLayoutBinding){i, VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, 1, VK_SHADER_STAGE_COMPUTE_BIT, NULL};
    }
    VkDescriptorSetLayoutCreateInfo set = {.sType = VK_STRUCTURE_TYPE_DESCRIPTOR_SET_LAYOUT_CREATE_INFO,
                                           .bindingCount = (uint32_t)d->limits.slots,
                                           .pBindings = slots};
    TERN_VULKAN_CREATE(p->slots, d->vk.CreateDescriptorSetLayout(d->handle, &set, NULL, &p->slots), doing);
    VkPipelineLayoutCreateInfo layout = {
        .sType = VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
        .setLayoutCount = 1,
        .pSetLayouts = &p->slots,
        .pushConstantRangeCount = 1,
        .pPushConstantRanges = &(VkPushConstantRange){VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof(tern_gpu_arguments)}};
    TERN_VULKAN_CREATE(p->layout, d->vk.CreatePipelineLayout(d->handle, &layout, NULL, &p->layout), doing);
    return TERN_OK;
}

static void require(tern_job *job, VkResult result) {
    if (result != VK_SUCCESS) {
        tern_stop(job, TERN_BACKEND_UNAVAILABLE, "%s while %s", tern_vulkan_result_text(result), doing);
    }
}

/* Finds a SPIR-V module, counting from 1, among those that lie end to end. Their sizes are not stored, so this walks
 * through the instructions until it meets the magic number that starts the next module. */
static tern_bytes find_module(tern_bytes all, int number) {
    enum { HEADER_WORDS = 5, WORD_COUNT_SHIFT = 16 };
    const uint32_t *words = (const uint32_t *)all.data;
    const uint32_t *end_of_all = words + all.size / sizeof *words;
    const uint32_t magic_number = words[0];
    const uint32_t *begin = words;
    const uint32_t *end = words;
    for (int i = 0; i < number; i++) {
        begin = end;
        end += HEADER_WORDS;
        while (end < end_of_all && *end != magic_number) {
            end += *end >> WORD_COUNT_SHIFT;
        }
    }
    return (tern_bytes){(const uint8_t *)begin, (size_t)(end - begin) * sizeof *begin};
}

static bool needs_full_subgroups(tern_gpu_kernel kernel) {
    return kernel == TERN_KERNEL_gemm_matrix || kernel == TERN_KERNEL_reduce_subgroups ||
           kernel == TERN_KERNEL_normalize_subgroups;
}

static void compile(tern_job *job, const tern_vulkan_device *d, tern_bytes modules, tern_vulkan_pipelines *p,
                    const tern_gpu_launch *launch, VkPipeline *pipeline) {
    VkShaderModule *module = &p->modules[launch->kernel];
    VkShaderModule made;
    if (!*module) {
        const uint8_t *numbers = tern_vulkan_module_numbers[launch->kernel];
        int storage = d->limits.half ? TERN_STORAGE_HALVES : TERN_STORAGE_WORDS;
        if (d->limits.int8 && numbers[TERN_STORAGE_INT8]) {
            storage = TERN_STORAGE_INT8;
        }
        tern_bytes spirv = find_module(modules, numbers[storage]);
        VkShaderModuleCreateInfo source = {.sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO,
                                           .codeSize = spirv.size,
                                           .pCode = (const uint32_t *)spirv.data};
        require(job, d->vk.CreateShaderModule(d->handle, &source, NULL, &made));
        *module = made;
    }

    uint32_t words = (uint32_t)launch->parameter_bytes / sizeof(int32_t);
    VkSpecializationMapEntry *entries = TERN_NEW(job, VkSpecializationMapEntry, words);
    for (uint32_t i = 0; i < words; i++) {
        entries[i] = (VkSpecializationMapEntry){i, i * sizeof(int32_t), sizeof(int32_t)};
    }
    VkSpecializationInfo constants = {words, entries, (size_t)launch->parameter_bytes, launch->parameters};
    VkComputePipelineCreateInfo info = {.sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
                                        .layout = p->layout,
                                        .stage = {.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                                                  .stage = VK_SHADER_STAGE_COMPUTE_BIT,
                                                  .module = *module,
                                                  .pName = "main",
                                                  .pSpecializationInfo = &constants}};
    if (needs_full_subgroups(launch->kernel)) {
        info.stage.flags = VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT;
    }
    require(job, d->vk.CreateComputePipelines(d->handle, p->cache, 1, &info, NULL, pipeline));
}

typedef struct compilation {
    const tern_vulkan_device *device;
    const tern_gpu_program *program;
    const tern_settings *settings;
    tern_vulkan_pipelines *pipelines;
} compilation;

/* The key covers the driver, since some are careless about checking that a pipeline cache is theirs. It covers the
 * SPIR-V too, since no driver drops the kernels of another release of tern. */
uint64_t tern_vulkan_cache_key(const tern_vulkan_device *device) {
    const VkPhysicalDeviceProperties *properties = &device->properties;
    uint32_t identity[] = {properties->vendorID, properties->deviceID, properties->driverVersion};
    uint64_t key =
        tern_hash(tern_hash(TERN_HASH_START, identity, sizeof identity), properties->pipelineCacheUUID, VK_UUID_SIZE);
    return tern_hash_packed(key, &tern_vulkan_modules);
}

/* Every Vulkan object goes straight into `pipelines`, so stopping the job loses none. */
static void compile_all(tern_job *job, void *context) {
    const compilation *c = context;
    const tern_vulkan_device *d = c->device;
    tern_vulkan_pipelines *p = c->pipelines;
    tern_cache *saved = c->settings->cache;
    uint64_t key = saved ? tern_vulkan_cache_key(d) : 0;
    tern_bytes known = saved ? tern_cache_find(saved, key) : (tern_bytes){0};
    VkPipelineCacheCreateInfo cache = {.sType = VK_STRUCTURE_TYPE_PIPELINE_CACHE_CREATE_INFO,
                                       .initialDataSize = known.size,
                                       .pInitialData = known.data};
    if (saved && d->vk.CreatePipelineCache(d->handle, &cache, NULL, &p->cache) != VK_SUCCESS) {
        p->cache = VK_NULL_HANDLE;
    }

    tern_bytes modules = tern_unpack(job, &tern_vulkan_modules);
    tern_table built[TERN_GPU_KERNEL_COUNT] = {0};
    for (int i = 0; i < p->launch_count; i++) {
        const tern_gpu_launch *launch = &c->program->launches[i];
        struct tern_vulkan_launch *own = &p->launches[i];
        const struct tern_vulkan_launch *first =
            tern_table_add(job, &built[launch->kernel], launch->parameters, (size_t)launch->parameter_bytes, own);
        own->borrowed = first != own;
        own->pipeline = first->pipeline;
        tern_report_progress(c->settings, "compiling kernels", i, p->launch_count);
        if (!own->borrowed) {
            compile(job, d, modules, p, launch, &own->pipeline);
        }
    }

    size_t size;
    if (!p->cache || d->vk.GetPipelineCacheData(d->handle, p->cache, &size, NULL) != VK_SUCCESS || size == known.size) {
        return;
    }
    uint8_t *data = TERN_NEW(job, uint8_t, (int64_t)size);
    if (d->vk.GetPipelineCacheData(d->handle, p->cache, &size, data) == VK_SUCCESS) {
        tern_cache_store(saved, key, (tern_bytes){data, size});
    }
}

tern_status tern_vulkan_create_pipelines(const tern_vulkan_device *device, const tern_gpu_program *program,
                                         const tern_settings *settings, tern_vulkan_pipelines *pipelines,
                                         tern_error *error) {
    pipelines->launches = calloc((size_t)program->launch_count + 1, sizeof *pipelines->launches);
    if (!pipelines->launches) {
        return tern_fail(error, TERN_OUT_OF_MEMORY, "could not allocate %d launches", program->launch_count);
    }
    pipelines->launch_count = program->launch_count;
    TERN_TRY(create_layouts(device, pipelines, error));
    tern_pool pool = {0};
    tern_status status = tern_attempt(&pool, compile_all, &(compilation){device, program, settings, pipelines}, error);
    tern_pool_free(&pool);
    return status;
}

void tern_vulkan_destroy_pipelines(const tern_vulkan_device *device, tern_vulkan_pipelines *pipelines) {
    const tern_vulkan_api *vk = &device->vk;
    if (!pipelines->launches) {
        return;
    }
    for (int i = 0; i < pipelines->launch_count; i++) {
        if (!pipelines->launches[i].borrowed) {
            vk->DestroyPipeline(device->handle, pipelines->launches[i].pipeline, NULL);
        }
    }
    for (int kernel = 0; kernel < TERN_GPU_KERNEL_COUNT; kernel++) {
        vk->DestroyShaderModule(device->handle, pipelines->modules[kernel], NULL);
    }
    vk->DestroyPipelineCache(device->handle, pipelines->cache, NULL);
    vk->DestroyPipelineLayout(device->handle, pipelines->layout, NULL);
    vk->DestroyDescriptorSetLayout(device->handle, pipelines->slots, NULL);
}
