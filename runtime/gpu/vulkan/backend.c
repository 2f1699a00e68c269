/* The Vulkan back end's entry points. Preparing a plan records command buffers; see loading.c. A run then submits
 * those. */
#include "gpu/vulkan/backend.h"

#include "gpu/vulkan/kernel_rules.h"
#include "gpu/vulkan/runner.h"
#include <stdlib.h>
#include <string.h>

/* What the profile omits is the least that Vulkan guarantees, with FP16 storage. */
static tern_gpu_limits described_limits(const tern_settings *settings) {
    const tern_hardware *hardware = &settings->hardware;
    tern_gpu_limits limits = tern_vulkan_small_limits[settings->precision];
    limits.range = tern_max(limits.range, hardware->vulkan_range);
    if (hardware->has_vulkan_features) {
        limits.half = limits.half && (hardware->vulkan_features & TERN_VULKAN_FP16_STORAGE);
        limits.multiplies_halves = limits.half && (hardware->vulkan_features & TERN_VULKAN_FP16_ARITHMETIC);
        limits.int8 = settings->has_int8 && settings->tuning != TERN_TUNING_PLAIN &&
                      (hardware->vulkan_features & TERN_VULKAN_DOT_PRODUCTS);
        limits.shuffles = (hardware->vulkan_features & TERN_VULKAN_SHUFFLES) != 0;
        limits.has_few_registers = (hardware->vulkan_features & TERN_VULKAN_MOBILE) != 0;
    }
    return limits;
}

static tern_target target_for(tern_job *job, const tern_settings *settings, const tern_runner *runner) {
    tern_gpu_limits *limits = TERN_NEW(job, tern_gpu_limits, 1);
    const tern_vulkan_device *device = runner ? &((const tern_vulkan_runner *)runner)->device : NULL;
    *limits = device ? device->limits : described_limits(settings);
    limits->plain_only = settings->tuning == TERN_TUNING_PLAIN;
    return tern_gpu_target((tern_device){TERN_DEVICE_VULKAN, device ? device->index : 0}, limits);
}

static void close_vulkan(tern_runner *runner) {
    tern_vulkan_runner *r = (tern_vulkan_runner *)runner;
    if (!r->device.busy) {
        tern_vulkan_destroy_buffer(&r->device, &r->arena);
        tern_vulkan_destroy_buffer(&r->device, &r->state);
    }
    tern_vulkan_close(&r->device);
    free(r);
}

static tern_status open_vulkan(const tern_settings *settings, const tern_runner *sibling, tern_runner **runner,
                               tern_error *error) {
    tern_vulkan_runner *r = calloc(1, sizeof *r);
    if (!r) {
        return tern_fail(error, TERN_OUT_OF_MEMORY, "could not allocate the Vulkan back end");
    }
    const tern_vulkan_device *shared_device = sibling ? &((const tern_vulkan_runner *)sibling)->device : NULL;
    tern_status status = tern_vulkan_open(&r->device, settings, shared_device, error);
    if (status != TERN_OK) {
        close_vulkan(&r->base);
        return status;
    }
    const VkPhysicalDeviceProperties *properties = &r->device.properties;
    const tern_gpu_limits *limits = &r->device.limits;
    r->base.software_gpu = properties->deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU;
    tern_append(r->base.device_name, sizeof r->base.device_name, "%.100s%s", properties->deviceName,
                r->base.software_gpu ? ", a software driver" : "");
    tern_append(r->base.details, sizeof r->base.details, "Vulkan %u.%u.%u, driver version 0x%x%s",
                VK_API_VERSION_MAJOR(properties->apiVersion), VK_API_VERSION_MINOR(properties->apiVersion),
                VK_API_VERSION_PATCH(properties->apiVersion), properties->driverVersion,
                limits->matrix.rows ? "; cooperative matrices" : "");
    if (limits->multiplies_halves) {
        tern_append(r->base.details, sizeof r->base.details, "; FP16 arithmetic");
    }
    if (limits->int8) {
        tern_append(r->base.details, sizeof r->base.details, "; integer dot products");
    }
    if (limits->shuffles) {
        tern_append(r->base.details, sizeof r->base.details, "; subgroup shuffles");
    }
    if (r->device.priority_refused) {
        tern_append(r->base.details, sizeof r->base.details,
                    "; the driver did not permit that priority, so it is normal");
    }
    r->shares_memory = properties->deviceType != VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU;
    r->reads_arena = settings->reads_arena;
    *runner = &r->base;
    return TERN_OK;
}

static void use(tern_runner *runner, tern_executable *executable) {
    ((tern_vulkan_runner *)runner)->current = (tern_vulkan_executable *)executable;
}

static void *host_memory(tern_runner *runner, int port) {
    return ((tern_vulkan_runner *)runner)->current->ports->addresses[port];
}

static tern_status bind(tern_runner *runner, int port, const tern_buffer *buffer, tern_error *error) {
    (void)runner;
    (void)port;
    if (!buffer) {
        return TERN_OK;
    }
    return tern_fail(error, TERN_INVALID_ARGUMENT,
                     "is not of this engine's own Vulkan device; write and read the tensor instead");
}

/* Records a failure, after which the engine submits nothing more. */
static tern_status check_run(tern_vulkan_runner *r, VkResult result, tern_error *error) {
    r->failure = result;
    if (result == VK_SUCCESS) {
        return TERN_OK;
    }
    return tern_fail(error, TERN_RECREATE_ENGINE, "%s during a run on %s; destroy this engine and create another",
                     tern_vulkan_result_text(result), r->base.device_name);
}

static tern_status read_arena(tern_runner *runner, size_t offset, size_t size, void *to, tern_error *error) {
    tern_vulkan_runner *r = (tern_vulkan_runner *)runner;
    const tern_vulkan_buffer *arena = &r->arena;
    TERN_TRY(check_run(r, r->failure ? r->failure : tern_vulkan_invalidate(&r->device, arena), error));
    memcpy(to, arena->mapped + offset, size);
    return TERN_OK;
}

static tern_status submit(tern_runner *runner, const tern_submission *submission, tern_error *error) {
    tern_vulkan_runner *r = (tern_vulkan_runner *)runner;
    double *step_ms = submission->step_ms;
    const tern_vulkan_program *program = &r->current->program;
    if (step_ms && !program->timestamps) {
        return tern_fail(error, TERN_BACKEND_UNAVAILABLE, "%s has no timestamps to profile with", r->base.device_name);
    }
    r->step_ms = step_ms;
    TERN_TRY(
        check_run(r, r->failure ? r->failure : tern_vulkan_flush(&r->device, &r->current->ports->host_inputs), error));
    TERN_TRY(check_run(r, tern_vulkan_fetch_frames(r), error));
    const tern_vulkan_recording *recording = step_ms ? &program->commands.timed : &program->commands.plain;
    return check_run(r, tern_vulkan_submit(&r->device, recording->parts, recording->part_count), error);
}

static tern_status wait_for_run(tern_runner *runner, uint64_t timeout_ns, tern_error *error) {
    tern_vulkan_runner *r = (tern_vulkan_runner *)runner;
    bool has_limit = timeout_ns != TERN_WAIT_FOREVER;
    VkResult result = has_limit ? tern_vulkan_wait(&r->device, timeout_ns) : tern_vulkan_finish(&r->device);
    if (result == VK_TIMEOUT && has_limit) {
        return tern_fail(error, TERN_STILL_RUNNING, "the run has not finished yet");
    }
    if (result == VK_SUCCESS) {
        result = tern_vulkan_invalidate(&r->device, &r->current->ports->host_outputs);
    }
    if (result == VK_SUCCESS && r->step_ms) {
        result = tern_vulkan_read_timestamps(&r->device, &r->current->program, r->step_ms);
    }
    return check_run(r, result, error);
}

const tern_backend tern_vulkan_backend = {.target = target_for,
                                          .list_packs = tern_gpu_list_packs,
                                          .open = open_vulkan,
                                          .close = close_vulkan,
                                          .resize_arena = tern_vulkan_resize_arena,
                                          .prepare = tern_vulkan_prepare,
                                          .unload = tern_vulkan_unload,
                                          .free_weights = tern_vulkan_free_weights,
                                          .use = use,
                                          .host_memory = host_memory,
                                          .bind = bind,
                                          .import_frame = tern_vulkan_import_frame,
                                          .use_frame = tern_vulkan_use_frame,
                                          .release_frame = tern_vulkan_release_frame,
                                          .read_arena = read_arena,
                                          .submit = submit,
                                          .wait = wait_for_run};
