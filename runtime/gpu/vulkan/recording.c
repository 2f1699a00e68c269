/* Records a program's launches in command buffers. The plain recording sorts them by wave, with a barrier between
 * waves. The timed one keeps the plan's order, with a barrier before every launch and a timestamp between steps. */
#include "gpu/vulkan/runner.h"

#include "plan/describe.h"
#include <stdlib.h>

static const char doing[] = "recording a run";

/* A part is one submission. The slowest GPUs do this much in well under a second, and watchdogs allow two or more. */
static const double MOST_FLOPS_IN_A_PART = 4e9;

static void record_launch(const tern_vulkan_runner *r, VkCommandBuffer commands, const tern_gpu_launch *launch,
                          VkPipelineLayout layout, const struct tern_vulkan_launch *compiled) {
    const tern_vulkan_api *vk = &r->device.vk;
    int64_t groups = launch->arguments.groups;
    /* A dispatch may be only so wide, so more groups than that are folded into rows. */
    int64_t rows = tern_divide_up(groups, r->device.properties.limits.maxComputeWorkGroupCount[0]);
    vk->CmdBindPipeline(commands, VK_PIPELINE_BIND_POINT_COMPUTE, compiled->pipeline);
    vk->CmdBindDescriptorSets(commands, VK_PIPELINE_BIND_POINT_COMPUTE, layout, 0, 1, &compiled->set, 0, NULL);
    vk->CmdPushConstants(commands, layout, VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof launch->arguments,
                         &launch->arguments);
    vk->CmdDispatch(commands, (uint32_t)tern_divide_up(groups, rows), (uint32_t)rows, 1);
}

static void record_copy(const tern_vulkan_runner *r, VkCommandBuffer commands, const tern_vulkan_buffer *to,
                        const tern_vulkan_buffer *from) {
    tern_vulkan_barrier(&r->device, commands, false);
    if (r->shares_memory) {
        return;
    }
    r->device.vk.CmdCopyBuffer(commands, from->handle, to->handle, 1, &(VkBufferCopy){.size = from->size});
    tern_vulkan_barrier(&r->device, commands, false);
}

static tern_status begin_part(const tern_vulkan_runner *r, tern_vulkan_recording *recording, VkCommandBuffer *commands,
                              tern_error *error) {
    if (*commands) {
        TERN_VULKAN_TRY(r->device.vk.EndCommandBuffer(*commands), doing);
    }
    *commands = VK_NULL_HANDLE;
    TERN_VULKAN_TRY(tern_vulkan_new_commands(&r->device, commands), doing);
    recording->parts[recording->part_count++] = *commands;
    return TERN_OK;
}

/* Launches of one wave keep their order. */
static int by_wave(const void *a, const void *b) {
    const tern_gpu_launch *x = *(const tern_gpu_launch *const *)a;
    const tern_gpu_launch *y = *(const tern_gpu_launch *const *)b;
    return x->wave != y->wave ? x->wave - y->wave : (int)(x - y);
}

/* What to record. */
typedef struct script {
    const tern_plan *plan;
    const tern_gpu_program *program;
    const tern_vulkan_pipelines *pipelines;
    const tern_gpu_launch **order;
    bool timed;
} script;

static tern_status record(const tern_vulkan_runner *r, const script *s, tern_vulkan_recording *recording,
                          tern_error *error) {
    const tern_vulkan_api *vk = &r->device.vk;
    VkCommandBuffer commands = VK_NULL_HANDLE;
    double flops = 0;
    recording->parts = calloc((size_t)s->program->launch_count + 1, sizeof(VkCommandBuffer));
    if (!recording->parts) {
        return tern_fail(error, TERN_OUT_OF_MEMORY, "could not allocate a list of commands");
    }
    TERN_TRY(begin_part(r, recording, &commands, error));
    if (s->timed) {
        vk->CmdResetQueryPool(commands, r->timestamps, 0, (uint32_t)r->step_count + 1);
    }
    record_copy(r, commands, &r->spaces[TERN_SPACE_INPUTS], &r->host_inputs);
    for (int i = 0; i < s->program->launch_count; i++) {
        const tern_gpu_launch *launch = s->order[i];
        const tern_step *step = &s->plan->steps[launch->step];
        double own_flops = (double)tern_step_flops(step) / (double)tern_max(step->needs.dispatches, 1);
        if (flops > 0 && flops + own_flops > MOST_FLOPS_IN_A_PART) {
            TERN_TRY(begin_part(r, recording, &commands, error));
            flops = 0;
        }
        flops += own_flops;
        bool starts_wave = i > 0 && launch->wave > s->order[i - 1]->wave;
        if (s->timed || starts_wave) {
            tern_vulkan_barrier(&r->device, commands, true);
        }
        if (s->timed && (i == 0 || launch->step != s->order[i - 1]->step)) {
            vk->CmdWriteTimestamp(commands, VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, r->timestamps,
                                  (uint32_t)launch->step);
        }
        record_launch(r, commands, launch, s->pipelines->layout,
                      &s->pipelines->launches[launch - s->program->launches]);
    }
    if (s->timed) {
        vk->CmdWriteTimestamp(commands, VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, r->timestamps, (uint32_t)r->step_count);
    }
    record_copy(r, commands, &r->host_outputs, &r->spaces[TERN_SPACE_OUTPUTS]);
    TERN_VULKAN_TRY(vk->EndCommandBuffer(commands), doing);
    return TERN_OK;
}

tern_status tern_vulkan_build(tern_vulkan_runner *r, const tern_plan *plan, const tern_gpu_program *program,
                              tern_vulkan_executable *executable, tern_error *error) {
    TERN_TRY(tern_vulkan_create_pipelines(&r->device, program, r->spaces, &r->settings, &executable->pipelines, error));
    size_t count = (size_t)program->launch_count;
    script s = {plan, program, &executable->pipelines, calloc(count + 1, sizeof(tern_gpu_launch *)), true};
    if (!s.order) {
        return tern_fail(error, TERN_OUT_OF_MEMORY, "could not allocate %zu launches", count);
    }
    for (size_t i = 0; i < count; i++) {
        s.order[i] = &program->launches[i];
    }
    tern_status status = r->timestamps ? record(r, &s, &executable->timed, error) : TERN_OK;
    s.timed = false;
    qsort(s.order, count, sizeof(tern_gpu_launch *), by_wave);
    if (status == TERN_OK) {
        status = record(r, &s, &executable->plain, error);
    }
    free(s.order);
    return status;
}

void tern_vulkan_destroy(const tern_vulkan_device *device, tern_vulkan_executable *executable) {
    if (!device->busy) {
        tern_vulkan_destroy_pipelines(device, &executable->pipelines);
    }
    free(executable->pipelines.launches);
    free(executable->plain.parts);
    free(executable->timed.parts);
    *executable = (tern_vulkan_executable){0};
}

VkResult tern_vulkan_read_timestamps(const tern_vulkan_runner *r, double *step_ms) {
    const tern_vulkan_device *d = &r->device;
    uint32_t count = (uint32_t)r->step_count + 1;
    VkResult result = d->vk.GetQueryPoolResults(d->handle, r->timestamps, 0, count, count * sizeof *r->ticks, r->ticks,
                                                sizeof *r->ticks, VK_QUERY_RESULT_64_BIT | VK_QUERY_RESULT_WAIT_BIT);
    for (int i = 0; i < r->step_count; i++) {
        uint64_t valid_bits = UINT64_MAX >> (64 - d->timestamp_bits); /* The counter may wrap round. */
        uint64_t ticks = (r->ticks[i + 1] - r->ticks[i]) & valid_bits;
        step_ms[i] = (double)ticks * d->properties.limits.timestampPeriod / 1e6;
    }
    return result;
}
