/* Records a program's launches in command buffers. The plain recording sorts them by wave, with a barrier between
 * waves. The timed one keeps the plan's order, with a barrier before every launch and a timestamp between steps. */
#include "gpu/vulkan/runner.h"

#include "plan/describe.h"
#include <stdlib.h>

static const char doing[] = "recording a run";

/* A part is one submission. A mobile GPU's watchdog may allow only half a second, and the slowest do about 5 GFLOP in a
 * second. The others allow two seconds or more. */
static double most_flops_in_a_part(const tern_vulkan_device *device) {
    return device->limits.has_few_registers ? 1e9 : 4e9;
}

/* ---- Descriptor sets ---- */

static const tern_vulkan_buffer *kernels_inputs(const tern_vulkan_ports *ports) {
    return ports->device_inputs.handle ? &ports->device_inputs : &ports->host_inputs;
}

static const tern_vulkan_buffer *kernels_outputs(const tern_vulkan_ports *ports) {
    return ports->device_outputs.handle ? &ports->device_outputs : &ports->host_outputs;
}

/* What to record. */
typedef struct script {
    const tern_vulkan_device *device;
    const tern_vulkan_program *program;
    const tern_vulkan_buffer *arena;
    VkDescriptorSet *sets;              /* By launch. */
    const tern_vulkan_dispatch **order; /* In which to record them. */
    int dispatch_count;
    bool timed;
} script;

/* Vulkan wants even an unused slot bound, so it gets the first few bytes of the inputs. Such a slot is only ever
 * declared for reading, and no kernel writes the inputs, so it makes no hazard. */
static VkDescriptorBufferInfo range_of(const script *s, const tern_vulkan_dispatch *dispatch, uint32_t slot) {
    enum { FEW_BYTES = 16 };
    VkDescriptorBufferInfo range = dispatch->ranges[slot];
    if (range.range == 0) {
        return (VkDescriptorBufferInfo){kernels_inputs(s->program->ports)->handle, 0, FEW_BYTES};
    }
    if (!range.buffer) {
        range.buffer = s->arena->handle;
    }
    return range;
}

static tern_status create_descriptor_sets(const script *s, VkDescriptorPool *pool, tern_error *error) {
    const tern_vulkan_device *d = s->device;
    const tern_vulkan_pipelines *pipelines = &s->program->pipelines;
    uint32_t most_sets = (uint32_t)pipelines->launch_count + 1;
    VkDescriptorPoolCreateInfo pool_info = {
        .sType = VK_STRUCTURE_TYPE_DESCRIPTOR_POOL_CREATE_INFO,
        .maxSets = most_sets,
        .poolSizeCount = 1,
        .pPoolSizes = &(VkDescriptorPoolSize){VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, most_sets * TERN_GPU_SLOTS}};
    TERN_VULKAN_CREATE(*pool, d->vk.CreateDescriptorPool(d->handle, &pool_info, NULL, pool), doing);
    VkDescriptorSetAllocateInfo set_info = {.sType = VK_STRUCTURE_TYPE_DESCRIPTOR_SET_ALLOCATE_INFO,
                                            .descriptorPool = *pool,
                                            .descriptorSetCount = 1,
                                            .pSetLayouts = &pipelines->slots};
    for (int i = 0; i < pipelines->launch_count; i++) {
        TERN_VULKAN_TRY(d->vk.AllocateDescriptorSets(d->handle, &set_info, &s->sets[i]), doing);
        for (uint32_t slot = 0; slot < (uint32_t)d->limits.slots; slot++) {
            VkDescriptorBufferInfo range = range_of(s, &s->program->dispatches[i], slot);
            VkWriteDescriptorSet write = {.sType = VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET,
                                          .dstSet = s->sets[i],
                                          .dstBinding = slot,
                                          .descriptorCount = 1,
                                          .descriptorType = VK_DESCRIPTOR_TYPE_STORAGE_BUFFER,
                                          .pBufferInfo = &range};
            d->vk.UpdateDescriptorSets(d->handle, 1, &write, 0, NULL);
        }
    }
    return TERN_OK;
}

/* ---- Command buffers ---- */

static void record_launch(const script *s, VkCommandBuffer commands, const tern_vulkan_dispatch *dispatch) {
    const tern_vulkan_api *vk = &s->device->vk;
    const tern_vulkan_pipelines *pipelines = &s->program->pipelines;
    ptrdiff_t index = dispatch - s->program->dispatches;
    int64_t groups = dispatch->arguments.groups;
    /* A dispatch may be only so wide, so more groups than that are folded into rows. */
    int64_t rows = tern_divide_up(groups, s->device->properties.limits.maxComputeWorkGroupCount[0]);
    vk->CmdBindPipeline(commands, VK_PIPELINE_BIND_POINT_COMPUTE, pipelines->launches[index].pipeline);
    vk->CmdBindDescriptorSets(commands, VK_PIPELINE_BIND_POINT_COMPUTE, pipelines->layout, 0, 1, &s->sets[index], 0,
                              NULL);
    vk->CmdPushConstants(commands, pipelines->layout, VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof dispatch->arguments,
                         &dispatch->arguments);
    vk->CmdDispatch(commands, (uint32_t)tern_divide_up(groups, rows), (uint32_t)rows, 1);
}

static void record_copy(const tern_vulkan_device *device, VkCommandBuffer commands, const tern_vulkan_buffer *to,
                        const tern_vulkan_buffer *from) {
    tern_vulkan_barrier(device, commands, false);
    if (to == from) {
        return;
    }
    device->vk.CmdCopyBuffer(commands, from->handle, to->handle, 1, &(VkBufferCopy){.size = from->size});
    tern_vulkan_barrier(device, commands, false);
}

static tern_status begin_part(const tern_vulkan_device *device, tern_vulkan_recording *recording,
                              VkCommandBuffer *commands, tern_error *error) {
    if (*commands) {
        TERN_VULKAN_TRY(device->vk.EndCommandBuffer(*commands), doing);
    }
    VkCommandBuffer *part = &recording->parts[recording->part_count];
    recording->part_count++;
    TERN_VULKAN_TRY(tern_vulkan_new_commands(device, part), doing);
    *commands = *part;
    return TERN_OK;
}

/* Launches of one wave keep their order. */
static int by_wave(const void *a, const void *b) {
    const tern_vulkan_dispatch *x = *(const tern_vulkan_dispatch *const *)a;
    const tern_vulkan_dispatch *y = *(const tern_vulkan_dispatch *const *)b;
    return x->wave != y->wave ? x->wave - y->wave : (int)(x - y);
}

static tern_status record(const script *s, tern_vulkan_recording *recording, tern_error *error) {
    const tern_vulkan_device *device = s->device;
    const tern_vulkan_program *program = s->program;
    const tern_vulkan_api *vk = &device->vk;
    VkCommandBuffer commands = VK_NULL_HANDLE;
    double flops = 0;
    recording->parts = calloc((size_t)program->pipelines.launch_count + 1, sizeof(VkCommandBuffer));
    if (!recording->parts) {
        return tern_fail(error, TERN_OUT_OF_MEMORY, "could not allocate a list of commands");
    }
    TERN_TRY(begin_part(device, recording, &commands, error));
    if (s->timed) {
        vk->CmdResetQueryPool(commands, program->timestamps, 0, (uint32_t)program->step_count + 1);
    }
    record_copy(device, commands, kernels_inputs(program->ports), &program->ports->host_inputs);
    for (int i = 0; i < s->dispatch_count; i++) {
        const tern_vulkan_dispatch *dispatch = s->order[i];
        if (flops > 0 && flops + dispatch->flops > most_flops_in_a_part(device)) {
            TERN_TRY(begin_part(device, recording, &commands, error));
            flops = 0;
        }
        flops += dispatch->flops;
        bool starts_wave = i > 0 && dispatch->wave > s->order[i - 1]->wave;
        if (s->timed || starts_wave) {
            tern_vulkan_barrier(device, commands, true);
        }
        if (s->timed && (i == 0 || dispatch->step != s->order[i - 1]->step)) {
            vk->CmdWriteTimestamp(commands, VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, program->timestamps,
                                  (uint32_t)dispatch->step);
        }
        record_launch(s, commands, dispatch);
    }
    if (s->timed) {
        vk->CmdWriteTimestamp(commands, VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, program->timestamps,
                              (uint32_t)program->step_count);
    }
    record_copy(device, commands, &program->ports->host_outputs, kernels_outputs(program->ports));
    TERN_VULKAN_TRY(vk->EndCommandBuffer(commands), doing);
    return TERN_OK;
}

static tern_status record_both(script *s, tern_vulkan_commands *commands, tern_error *error) {
    size_t count = (size_t)s->dispatch_count;
    if (!s->sets || !s->order) {
        return tern_fail(error, TERN_OUT_OF_MEMORY, "could not allocate %zu launches", count);
    }
    TERN_TRY(create_descriptor_sets(s, &commands->descriptors, error));
    for (int i = 0; i < s->dispatch_count; i++) {
        s->order[i] = &s->program->dispatches[i];
    }
    s->timed = true;
    if (s->program->timestamps) {
        TERN_TRY(record(s, &commands->timed, error));
    }
    s->timed = false;
    qsort(s->order, count, sizeof(tern_vulkan_dispatch *), by_wave);
    return record(s, &commands->plain, error);
}

tern_status tern_vulkan_record(const tern_vulkan_runner *r, const tern_vulkan_program *program,
                               const tern_vulkan_buffer *arena, tern_vulkan_commands *commands, tern_error *error) {
    size_t room = (size_t)program->pipelines.launch_count + 1;
    script s = {.device = &r->device,
                .program = program,
                .arena = arena,
                .dispatch_count = program->pipelines.launch_count,
                .sets = calloc(room, sizeof(VkDescriptorSet)),
                .order = calloc(room, sizeof(tern_vulkan_dispatch *))};
    tern_status status = record_both(&s, commands, error);
    free(s.sets);
    free(s.order);
    return status;
}

/* ---- Programs ---- */

static VkDescriptorBufferInfo locate(const tern_loading *loading, const tern_vulkan_ports *ports,
                                     const tern_vulkan_buffer *state, const tern_gpu_binding *binding) {
    VkDescriptorBufferInfo range = {.offset = (VkDeviceSize)binding->offset, .range = (VkDeviceSize)binding->size};
    if (binding->size == 0 || binding->space == TERN_SPACE_ARENA) {
        return range;
    }
    if (binding->space == TERN_SPACE_WEIGHTS) {
        const tern_pack *pack = &loading->packs[binding->pack];
        range.buffer = ((const tern_vulkan_buffer *)pack->block->memory)->handle;
        range.offset += pack->entry->offset;
    } else if (binding->space == TERN_SPACE_STATE) {
        range.buffer = state->handle;
    } else {
        range.buffer = (binding->space == TERN_SPACE_INPUTS ? kernels_inputs(ports) : kernels_outputs(ports))->handle;
    }
    return range;
}

static tern_status create_timestamps(const tern_vulkan_device *d, tern_vulkan_program *program, tern_error *error) {
    if (!d->timestamp_bits) {
        return TERN_OK;
    }
    VkQueryPoolCreateInfo info = {.sType = VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO,
                                  .queryType = VK_QUERY_TYPE_TIMESTAMP,
                                  .queryCount = (uint32_t)program->step_count + 1};
    TERN_VULKAN_CREATE(program->timestamps, d->vk.CreateQueryPool(d->handle, &info, NULL, &program->timestamps),
                       "creating the timestamps");
    return TERN_OK;
}

tern_status tern_vulkan_build(const tern_vulkan_runner *r, const tern_loading *loading, const tern_gpu_program *lowered,
                              const tern_vulkan_buffer *state, tern_vulkan_program *program, tern_error *error) {
    const tern_plan *plan = tern_verified(loading->plan);
    program->ports = ((const tern_vulkan_executable *)loading->executable)->ports;
    program->step_count = plan->step_count;
    program->ticks = calloc((size_t)plan->step_count + 1, sizeof *program->ticks);
    program->dispatches = calloc((size_t)lowered->launch_count + 1, sizeof *program->dispatches);
    if (!program->ticks || !program->dispatches) {
        return tern_fail(error, TERN_OUT_OF_MEMORY, "could not allocate %d launches", lowered->launch_count);
    }
    for (int i = 0; i < lowered->launch_count; i++) {
        const tern_gpu_launch *launch = &lowered->launches[i];
        const tern_step *step = &plan->steps[launch->step];
        tern_vulkan_dispatch *dispatch = &program->dispatches[i];
        *dispatch = (tern_vulkan_dispatch){.arguments = launch->arguments, .step = launch->step, .wave = launch->wave};
        dispatch->flops = (double)tern_step_flops(step) / (double)tern_max(step->needs.dispatches, 1);
        for (int slot = 0; slot < TERN_GPU_SLOTS; slot++) {
            dispatch->ranges[slot] = locate(loading, program->ports, state, &launch->bindings[slot]);
        }
    }
    TERN_TRY(create_timestamps(&r->device, program, error));
    TERN_TRY(tern_vulkan_create_pipelines(&r->device, lowered, loading->settings, &program->pipelines, error));
    return tern_vulkan_record(r, program, &r->arena, &program->commands, error);
}

static void destroy_recording(const tern_vulkan_device *device, const tern_vulkan_recording *recording) {
    for (int i = 0; i < recording->part_count && !device->busy; i++) {
        tern_vulkan_free_commands(device, recording->parts[i]);
    }
    free(recording->parts);
}

void tern_vulkan_destroy_commands(const tern_vulkan_device *device, tern_vulkan_commands *commands) {
    destroy_recording(device, &commands->plain);
    destroy_recording(device, &commands->timed);
    if (commands->descriptors && !device->busy) {
        device->vk.DestroyDescriptorPool(device->handle, commands->descriptors, NULL);
    }
    *commands = (tern_vulkan_commands){0};
}

void tern_vulkan_destroy(const tern_vulkan_device *device, tern_vulkan_program *program) {
    tern_vulkan_destroy_commands(device, &program->commands);
    if (!device->busy) {
        tern_vulkan_destroy_pipelines(device, &program->pipelines);
    }
    if (program->timestamps && !device->busy) {
        device->vk.DestroyQueryPool(device->handle, program->timestamps, NULL);
    }
    free(program->pipelines.launches);
    free(program->dispatches);
    free(program->ticks);
    *program = (tern_vulkan_program){0};
}

VkResult tern_vulkan_read_timestamps(const tern_vulkan_device *d, const tern_vulkan_program *program, double *step_ms) {
    uint64_t *ticks = program->ticks;
    uint32_t count = (uint32_t)program->step_count + 1;
    VkResult result = d->vk.GetQueryPoolResults(d->handle, program->timestamps, 0, count, count * sizeof *ticks, ticks,
                                                sizeof *ticks, VK_QUERY_RESULT_64_BIT | VK_QUERY_RESULT_WAIT_BIT);
    for (int i = 0; i < program->step_count; i++) {
        uint64_t valid_bits = UINT64_MAX >> (64 - d->timestamp_bits); /* The counter may wrap round. */
        uint64_t elapsed = (ticks[i + 1] - ticks[i]) & valid_bits;
        step_ms[i] = (double)elapsed * d->properties.limits.timestampPeriod / 1e6;
    }
    return result;
}
