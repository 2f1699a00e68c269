#include "gpu/vulkan/backend.h"

#include "gpu/vulkan/pipelines.h"
#include <stdlib.h>

typedef struct vulkan_runner {
    tern_runner base;
    tern_vulkan_device device;
    tern_settings settings;
    tern_vulkan_buffer spaces[TERN_SPACE_COUNT], staging;
    /* What the host writes and reads. A GPU that shares the host's memory uses these in place of two of the spaces. */
    tern_vulkan_buffer host_inputs, host_outputs;
    bool shares_memory;
    char **port_addresses;
    tern_vulkan_pipelines pipelines;

    VkCommandBuffer frame, timed_frame;
    VkQueryPool timestamps; /* One before the first step, and one after each. */
    uint64_t *ticks;
    int step_count;
    double *step_ms;
    VkResult failure; /* Once set, nothing more is submitted. */
} vulkan_runner;

static tern_target target_for(tern_job *job, const tern_settings *settings, const tern_runner *runner) {
    (void)job;
    const tern_vulkan_device *device = runner ? &((const vulkan_runner *)runner)->device : NULL;
    return tern_gpu_target((tern_device){TERN_DEVICE_VULKAN, device ? device->index : 0},
                           device ? &device->limits : &tern_gpu_least_limits[settings->precision]);
}

static void release_objects(vulkan_runner *r) {
    tern_vulkan_device *device = &r->device;
    if (r->timestamps) device->vk.DestroyQueryPool(device->handle, r->timestamps, NULL);
    tern_vulkan_destroy_pipelines(device, &r->pipelines);
    for (int space = 0; space < (r->shares_memory ? TERN_SPACE_INPUTS : TERN_SPACE_COUNT); space++)
        tern_vulkan_destroy_buffer(device, &r->spaces[space]);
    tern_vulkan_destroy_buffer(device, &r->staging);
    tern_vulkan_destroy_buffer(device, &r->host_inputs);
    tern_vulkan_destroy_buffer(device, &r->host_outputs);
    tern_vulkan_close(device);
}

/* Destroying what a hung device still uses could block or crash, so that is left to the driver at exit. */
static void close_vulkan(tern_runner *runner) {
    vulkan_runner *r = (vulkan_runner *)runner;
    if (r->device.busy) tern_vulkan_finish(&r->device);
    if (!r->device.busy) release_objects(r);
    free(r->pipelines.launches);
    free(r->port_addresses);
    free(r->ticks);
    free(r);
}

static tern_status open_vulkan(const tern_settings *settings, tern_runner **runner, tern_error *error) {
    vulkan_runner *r = calloc(1, sizeof *r);
    if (!r) return tern_fail(error, TERN_OUT_OF_MEMORY, "could not allocate the Vulkan back end");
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
    r->shares_memory = properties->deviceType != VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU;
    r->settings = *settings;
    *runner = &r->base;
    return TERN_OK;
}

static tern_status reserve_memory(vulkan_runner *r, const tern_plan *plan, const tern_gpu_program *program,
                                  tern_error *error) {
    static const char *const purposes[] = {"the weights", "the arena", "the inputs", "the outputs"};
    const int64_t *sizes = program->sizes;
    for (int space = 0; space < (r->shares_memory ? TERN_SPACE_INPUTS : TERN_SPACE_COUNT); space++)
        TERN_TRY(tern_vulkan_create_buffer(&r->device, sizes[space], TERN_VULKAN_DEVICE_ONLY, purposes[space],
                                           &r->spaces[space], error));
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
    if (!r->ticks || !r->port_addresses)
        return tern_fail(error, TERN_OUT_OF_MEMORY, "could not allocate the Vulkan back end");
    for (int i = 0; i < plan->port_count; i++)
        r->port_addresses[i] =
            (plan->buffers[i].region == TERN_REGION_INPUT ? r->host_inputs : r->host_outputs).mapped +
            program->port_offsets[i];
    return TERN_OK;
}

static void record_launch(const vulkan_runner *r, VkCommandBuffer commands, const tern_gpu_launch *launch,
                          const struct tern_vulkan_launch *compiled) {
    const tern_vulkan_api *vk = &r->device.vk;
    int64_t groups = launch->arguments.groups;
    int64_t rows = tern_divide_up(groups, r->device.properties.limits.maxComputeWorkGroupCount[0]);
    vk->CmdBindPipeline(commands, VK_PIPELINE_BIND_POINT_COMPUTE, compiled->pipeline);
    vk->CmdBindDescriptorSets(commands, VK_PIPELINE_BIND_POINT_COMPUTE, r->pipelines.layout, 0, 1, &compiled->set, 0,
                              NULL);
    vk->CmdPushConstants(commands, r->pipelines.layout, VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof launch->arguments,
                         &launch->arguments);
    vk->CmdDispatch(commands, (uint32_t)tern_divide_up(groups, rows), (uint32_t)rows, 1);
}

static void record_copy(const vulkan_runner *r, VkCommandBuffer commands, const tern_vulkan_buffer *to,
                        const tern_vulkan_buffer *from) {
    tern_vulkan_barrier(&r->device, commands, false);
    if (r->shares_memory) return;
    r->device.vk.CmdCopyBuffer(commands, from->handle, to->handle, 1, &(VkBufferCopy){.size = from->size});
    tern_vulkan_barrier(&r->device, commands, false);
}

/* A timed frame lets no steps overlap. */
static tern_status record_frame(const vulkan_runner *r, const tern_gpu_program *program, bool timed,
                                VkCommandBuffer *frame, tern_error *error) {
    const tern_vulkan_api *vk = &r->device.vk;
    TERN_VULKAN_TRY(tern_vulkan_new_commands(&r->device, frame), "recording the frame");
    if (timed) vk->CmdResetQueryPool(*frame, r->timestamps, 0, (uint32_t)r->step_count + 1);
    record_copy(r, *frame, &r->spaces[TERN_SPACE_INPUTS], &r->host_inputs);
    for (int i = 0; i < program->launch_count; i++) {
        const tern_gpu_launch *launch = &program->launches[i];
        bool stamped = timed && (i == 0 || launch->step != launch[-1].step);
        if (launch->after_barrier || stamped) tern_vulkan_barrier(&r->device, *frame, true);
        if (stamped)
            vk->CmdWriteTimestamp(*frame, VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, r->timestamps, (uint32_t)launch->step);
        record_launch(r, *frame, launch, &r->pipelines.launches[i]);
    }
    if (timed)
        vk->CmdWriteTimestamp(*frame, VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, r->timestamps, (uint32_t)r->step_count);
    record_copy(r, *frame, &r->host_outputs, &r->spaces[TERN_SPACE_OUTPUTS]);
    TERN_VULKAN_TRY(vk->EndCommandBuffer(*frame), "recording the frame");
    return TERN_OK;
}

static tern_status load_program(vulkan_runner *r, const tern_plan *plan, const tern_gpu_program *program,
                                tern_error *error) {
    TERN_TRY(reserve_memory(r, plan, program, error));
    TERN_TRY(tern_vulkan_upload(&r->device, program, &r->spaces[TERN_SPACE_WEIGHTS], &r->staging, error));
    TERN_TRY(tern_vulkan_create_pipelines(&r->device, program, r->spaces, &r->settings, &r->pipelines, error));
    TERN_TRY(record_frame(r, program, false, &r->frame, error));
    if (!r->device.timestamp_bits) return TERN_OK;
    VkQueryPoolCreateInfo info = {.sType = VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO,
                                  .queryType = VK_QUERY_TYPE_TIMESTAMP,
                                  .queryCount = (uint32_t)r->step_count + 1};
    TERN_VULKAN_CREATE(r->timestamps, r->device.vk.CreateQueryPool(r->device.handle, &info, NULL, &r->timestamps),
                       "recording the frame");
    return record_frame(r, program, true, &r->timed_frame, error);
}

typedef struct lowering {
    const tern_verified_plan *plan;
    const tern_gpu_program *program;
} lowering;

static void lower(tern_job *job, void *context) {
    ((lowering *)context)->program = tern_gpu_lower(job, ((lowering *)context)->plan, NULL);
}

static tern_status prepare(tern_runner *runner, const tern_verified_plan *plan, tern_error *error) {
    tern_pool pool = {0};
    lowering lowered = {plan, NULL};
    tern_status status = tern_attempt(&pool, lower, &lowered, error);
    if (status == TERN_OK) status = load_program((vulkan_runner *)runner, tern_verified(plan), lowered.program, error);
    tern_pool_free(&pool);
    return status;
}

static void *host_memory(tern_runner *runner, int port) { return ((vulkan_runner *)runner)->port_addresses[port]; }

static tern_status bind(tern_runner *runner, int port, const tern_buffer *buffer, tern_error *error) {
    (void)runner, (void)port;
    if (!buffer) return TERN_OK;
    return tern_fail(error, TERN_INVALID_ARGUMENT,
                     "is not of this engine's own Vulkan device; write and read the tensor instead");
}

static tern_status check_run(vulkan_runner *r, VkResult result, tern_error *error) {
    r->failure = result;
    if (result == VK_SUCCESS) return TERN_OK;
    return tern_fail(error, TERN_RECREATE_ENGINE, "%s during a run on %s; destroy this engine and create another",
                     tern_vulkan_result_text(result), r->base.device_name);
}

static tern_status submit(tern_runner *runner, const tern_submission *submission, tern_error *error) {
    vulkan_runner *r = (vulkan_runner *)runner;
    double *step_ms = submission->step_ms;
    if (step_ms && !r->timed_frame)
        return tern_fail(error, TERN_BACKEND_UNAVAILABLE, "%s has no timestamps to profile with", r->base.device_name);
    r->step_ms = step_ms;
    TERN_TRY(check_run(r, r->failure ? r->failure : tern_vulkan_flush(&r->device, &r->host_inputs), error));
    return check_run(r, tern_vulkan_submit(&r->device, step_ms ? r->timed_frame : r->frame), error);
}

static VkResult read_timestamps(const vulkan_runner *r) {
    const tern_vulkan_device *d = &r->device;
    uint32_t count = (uint32_t)r->step_count + 1;
    VkResult result = d->vk.GetQueryPoolResults(d->handle, r->timestamps, 0, count, count * sizeof *r->ticks, r->ticks,
                                                sizeof *r->ticks, VK_QUERY_RESULT_64_BIT | VK_QUERY_RESULT_WAIT_BIT);
    for (int i = 0; i < r->step_count; i++)
        r->step_ms[i] = (double)((r->ticks[i + 1] - r->ticks[i]) & UINT64_MAX >> (64 - d->timestamp_bits)) *
                        d->properties.limits.timestampPeriod / 1e6;
    return result;
}

static tern_status wait_for_run(tern_runner *runner, uint64_t timeout_ns, tern_error *error) {
    vulkan_runner *r = (vulkan_runner *)runner;
    bool has_limit = timeout_ns != TERN_WAIT_FOREVER;
    VkResult result = has_limit ? tern_vulkan_wait(&r->device, timeout_ns) : tern_vulkan_finish(&r->device);
    if (result == VK_TIMEOUT && has_limit) return tern_fail(error, TERN_STILL_RUNNING, "the run has not finished yet");
    if (result == VK_SUCCESS) result = tern_vulkan_invalidate(&r->device, &r->host_outputs);
    if (result == VK_SUCCESS && r->step_ms) result = read_timestamps(r);
    return check_run(r, result, error);
}

const tern_backend tern_vulkan_backend = {.target = target_for,
                                          .open = open_vulkan,
                                          .prepare = prepare,
                                          .close = close_vulkan,
                                          .host_memory = host_memory,
                                          .bind = bind,
                                          .submit = submit,
                                          .wait = wait_for_run};
