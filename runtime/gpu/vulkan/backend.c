/* The Vulkan back end's entry points. Preparing lowers the plan, uploads the weights, autotunes, and records command
 * buffers. A run then submits those. */
#include "gpu/vulkan/backend.h"

#include "gpu/vulkan/kernel_rules.h"
#include "gpu/vulkan/runner.h"
#include <stdlib.h>
#include <string.h>

static tern_target target_for(tern_job *job, const tern_settings *settings, const tern_runner *runner) {
    tern_gpu_limits *limits = TERN_NEW(job, tern_gpu_limits, 1);
    const tern_vulkan_device *device = runner ? &((const tern_vulkan_runner *)runner)->device : NULL;
    *limits = device ? device->limits : tern_vulkan_small_limits[settings->precision];
    limits->plain_only = settings->tuning == TERN_TUNING_PLAIN;
    return tern_gpu_target((tern_device){TERN_DEVICE_VULKAN, device ? device->index : 0}, limits);
}

/* The spaces that have buffers of their own. Where memory is shared, the inputs and outputs are the host's buffers. */
static int own_space_count(const tern_vulkan_runner *r) {
    return r->shares_memory ? TERN_SPACE_INPUTS : TERN_SPACE_COUNT;
}

static void release_objects(tern_vulkan_runner *r) {
    tern_vulkan_device *device = &r->device;
    if (r->timestamps) {
        device->vk.DestroyQueryPool(device->handle, r->timestamps, NULL);
    }
    for (int space = 0; space < own_space_count(r); space++) {
        tern_vulkan_destroy_buffer(device, &r->spaces[space]);
    }
    tern_vulkan_destroy_buffer(device, &r->staging);
    tern_vulkan_destroy_buffer(device, &r->host_inputs);
    tern_vulkan_destroy_buffer(device, &r->host_outputs);
    tern_vulkan_close(device);
}

/* Destroying what a hung device still uses could block or crash, so that is left to the driver at exit. */
static void close_vulkan(tern_runner *runner) {
    tern_vulkan_runner *r = (tern_vulkan_runner *)runner;
    if (r->device.busy) {
        tern_vulkan_finish(&r->device);
    }
    tern_vulkan_destroy(&r->device, &r->executable);
    for (int i = 0; i < TERN_MOST_VARIANTS; i++) {
        tern_vulkan_destroy(&r->device, &r->candidates[i]);
    }
    tern_vulkan_free_imports(r);
    if (!r->device.busy) {
        release_objects(r);
    }
    free(r->base.step_kernels);
    free(r->port_addresses);
    free(r->ticks);
    free(r);
}

static tern_status open_vulkan(const tern_settings *settings, tern_runner **runner, tern_error *error) {
    tern_vulkan_runner *r = calloc(1, sizeof *r);
    if (!r) {
        return tern_fail(error, TERN_OUT_OF_MEMORY, "could not allocate the Vulkan back end");
    }
    tern_status status = tern_vulkan_open(&r->device, settings, error);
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
    if (limits->int8) {
        tern_append(r->base.details, sizeof r->base.details, "; integer dot products");
    }
    if (r->device.priority_refused) {
        tern_append(r->base.details, sizeof r->base.details,
                    "; the driver did not permit that priority, so it is normal");
    }
    r->shares_memory = properties->deviceType != VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU;
    r->settings = *settings;
    *runner = &r->base;
    return TERN_OK;
}

static tern_status reserve_memory(tern_vulkan_runner *r, const tern_plan *plan, const tern_gpu_program *program,
                                  tern_error *error) {
    static const char *const purposes[] = {"the weights", "the arena", "the inputs", "the outputs"};
    const int64_t *sizes = program->sizes;
    for (int space = 0; space < own_space_count(r); space++) {
        bool is_read = space == TERN_SPACE_ARENA && r->settings.reads_arena;
        TERN_TRY(tern_vulkan_create_buffer(&r->device, sizes[space],
                                           is_read ? TERN_VULKAN_HOST_READS : TERN_VULKAN_DEVICE_ONLY, purposes[space],
                                           &r->spaces[space], error));
    }
    TERN_TRY(tern_vulkan_create_buffer(&r->device, sizes[TERN_SPACE_INPUTS], TERN_VULKAN_HOST_WRITES, "the inputs",
                                       &r->host_inputs, error));
    TERN_TRY(tern_vulkan_create_buffer(&r->device, sizes[TERN_SPACE_OUTPUTS], TERN_VULKAN_HOST_READS, "the outputs",
                                       &r->host_outputs, error));
    if (r->shares_memory) {
        r->spaces[TERN_SPACE_INPUTS] = r->host_inputs;
        r->spaces[TERN_SPACE_OUTPUTS] = r->host_outputs;
    }
    r->step_count = plan->step_count;
    r->ticks = calloc((size_t)plan->step_count + 1, sizeof *r->ticks);
    r->port_addresses = calloc((size_t)plan->port_count, sizeof *r->port_addresses);
    if (!r->ticks || !r->port_addresses) {
        return tern_fail(error, TERN_OUT_OF_MEMORY, "could not allocate the Vulkan back end");
    }
    for (int i = 0; i < plan->port_count; i++) {
        bool is_input = plan->buffers[i].region == TERN_REGION_INPUT;
        const tern_vulkan_buffer *host = is_input ? &r->host_inputs : &r->host_outputs;
        r->port_addresses[i] = host->mapped + program->port_offsets[i];
    }
    return TERN_OK;
}

static tern_status create_timestamps(tern_vulkan_runner *r, tern_error *error) {
    if (!r->device.timestamp_bits) {
        return TERN_OK;
    }
    VkQueryPoolCreateInfo info = {.sType = VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO,
                                  .queryType = VK_QUERY_TYPE_TIMESTAMP,
                                  .queryCount = (uint32_t)r->step_count + 1};
    TERN_VULKAN_CREATE(r->timestamps, r->device.vk.CreateQueryPool(r->device.handle, &info, NULL, &r->timestamps),
                       "creating the timestamps");
    return TERN_OK;
}

typedef struct loading {
    tern_vulkan_runner *runner;
    const tern_verified_plan *plan;
} loading;

static void load_plan(tern_job *job, void *context) {
    const loading *l = context;
    tern_vulkan_runner *r = l->runner;
    const tern_plan *plan = tern_verified(l->plan);
    const tern_gpu_program *program = tern_gpu_lower(job, l->plan, NULL);
    tern_error error;
    tern_require(job, reserve_memory(r, plan, program, &error), &error);
    tern_require(job, tern_vulkan_upload(&r->device, program, &r->spaces[TERN_SPACE_WEIGHTS], &r->staging, &error),
                 &error);
    tern_require(job, create_timestamps(r, &error), &error);
    const int *variants = tern_vulkan_tune(job, r, l->plan, program);
    if (variants) {
        program = tern_gpu_lower(job, l->plan, variants);
    }
    tern_require(job, tern_vulkan_build(r, plan, program, &r->executable, &error), &error);

    r->base.step_kernels = calloc((size_t)plan->step_count + 1, sizeof *r->base.step_kernels);
    if (!r->base.step_kernels) {
        tern_stop(job, TERN_OUT_OF_MEMORY, "could not allocate the Vulkan back end");
    }
    for (int i = 0; i < plan->step_count; i++) {
        r->base.step_kernels[i] = program->steps[i].kernel;
    }
}

static tern_status prepare(tern_runner *runner, const tern_verified_plan *plan, tern_error *error) {
    tern_pool pool = {0};
    tern_status status = tern_attempt(&pool, load_plan, &(loading){(tern_vulkan_runner *)runner, plan}, error);
    tern_pool_free(&pool);
    return status;
}

static void *host_memory(tern_runner *runner, int port) {
    return ((tern_vulkan_runner *)runner)->port_addresses[port];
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
    const tern_vulkan_buffer *arena = &r->spaces[TERN_SPACE_ARENA];
    TERN_TRY(check_run(r, r->failure ? r->failure : tern_vulkan_invalidate(&r->device, arena), error));
    memcpy(to, arena->mapped + offset, size);
    return TERN_OK;
}

static tern_status submit(tern_runner *runner, const tern_submission *submission, tern_error *error) {
    tern_vulkan_runner *r = (tern_vulkan_runner *)runner;
    double *step_ms = submission->step_ms;
    if (step_ms && !r->timestamps) {
        return tern_fail(error, TERN_BACKEND_UNAVAILABLE, "%s has no timestamps to profile with", r->base.device_name);
    }
    r->step_ms = step_ms;
    TERN_TRY(check_run(r, r->failure ? r->failure : tern_vulkan_flush(&r->device, &r->host_inputs), error));
    TERN_TRY(check_run(r, tern_vulkan_fetch_frames(r), error));
    const tern_vulkan_recording *recording = step_ms ? &r->executable.timed : &r->executable.plain;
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
        result = tern_vulkan_invalidate(&r->device, &r->host_outputs);
    }
    if (result == VK_SUCCESS && r->step_ms) {
        result = tern_vulkan_read_timestamps(r, r->step_ms);
    }
    return check_run(r, result, error);
}

const tern_backend tern_vulkan_backend = {.target = target_for,
                                          .open = open_vulkan,
                                          .prepare = prepare,
                                          .close = close_vulkan,
                                          .host_memory = host_memory,
                                          .bind = bind,
                                          .import_frame = tern_vulkan_import_frame,
                                          .use_frame = tern_vulkan_use_frame,
                                          .read_arena = read_arena,
                                          .submit = submit,
                                          .wait = wait_for_run};
