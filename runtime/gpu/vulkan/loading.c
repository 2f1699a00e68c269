/* Makes a plan ready to run on Vulkan: lowers it, uploads the weights that the store lacks, autotunes, and records
 * command buffers. */
#include "gpu/tuner.h"
#include "gpu/vulkan/runner.h"

#include <stdlib.h>

/* The state of preparing one plan. Whatever it creates goes straight into the runner, the store or the executable, so
 * stopping the job loses nothing. */
typedef struct preparation {
    tern_job *job;
    tern_vulkan_runner *runner;
    tern_loading *loading;
} preparation;

static void create_buffer(const preparation *p, size_t bytes, tern_vulkan_use use, const char *purpose,
                          tern_vulkan_buffer *buffer) {
    tern_error error;
    tern_require(p->job, tern_vulkan_create_buffer(&p->runner->device, (int64_t)bytes, use, purpose, buffer, &error),
                 &error);
}

static void *allocate(const preparation *p, size_t bytes) {
    void *memory = calloc(1, bytes);
    if (!memory) {
        tern_stop(p->job, TERN_OUT_OF_MEMORY, "could not allocate the Vulkan back end");
    }
    return memory;
}

static void create_ports(const preparation *p, const tern_plan *plan, tern_vulkan_ports *ports) {
    if (!p->runner->shares_memory) {
        create_buffer(p, plan->input_bytes, TERN_VULKAN_DEVICE_ONLY, "the inputs", &ports->device_inputs);
        create_buffer(p, plan->output_bytes, TERN_VULKAN_DEVICE_ONLY, "the outputs", &ports->device_outputs);
    }
    create_buffer(p, plan->input_bytes, TERN_VULKAN_HOST_WRITES, "the inputs", &ports->host_inputs);
    create_buffer(p, plan->output_bytes, TERN_VULKAN_HOST_READS, "the outputs", &ports->host_outputs);
    ports->addresses = allocate(p, ((size_t)plan->port_count + 1) * sizeof *ports->addresses);
    for (int i = 0; i < plan->port_count; i++) {
        bool is_input = plan->buffers[i].region == TERN_REGION_INPUT;
        const tern_vulkan_buffer *host = is_input ? &ports->host_inputs : &ports->host_outputs;
        ports->addresses[i] = host->mapped + plan->buffers[i].offset;
    }
}

static void store_weights(const preparation *p, const tern_loading *loading, const tern_gpu_program *program) {
    tern_vulkan_runner *r = p->runner;
    tern_weight_block *block = tern_store_place(p->job, loading->lease, loading->packs, loading->pack_count);
    if (!block) {
        return;
    }
    block->memory = allocate(p, sizeof(tern_vulkan_buffer));
    create_buffer(p, block->bytes, TERN_VULKAN_DEVICE_ONLY, "the weights", block->memory);
    tern_error error;
    tern_require(p->job, tern_vulkan_upload(&r->device, program, loading->packs, block->memory, &r->staging, &error),
                 &error);
    tern_vulkan_destroy_buffer(&r->device, &r->staging);
}

/* A layer that has fallen back may pack its weights differently. Returns the loading, with the packs as they are now.
 */
static tern_loading store_weights_again(const preparation *p, const tern_gpu_program *program) {
    tern_loading loading = *p->loading;
    loading.packs = tern_gpu_store_packs(&(tern_digester){.job = p->job}, program);
    loading.pack_count = program->pack_count;
    size_t needed = tern_store_missing_bytes(p->job, loading.lease->store, loading.packs, loading.pack_count);
    if (needed > loading.spare_bytes) {
        tern_stop(p->job, TERN_OUT_OF_MEMORY,
                  "the weights of layers that left the tuned kernels need %zu bytes more than the memory limit leaves",
                  needed - loading.spare_bytes);
    }
    store_weights(p, &loading, program);
    return loading;
}

static void load_plan(tern_job *job, void *context) {
    preparation *p = context;
    tern_vulkan_runner *r = p->runner;
    tern_loading *loading = p->loading;
    const tern_plan *plan = tern_verified(loading->plan);
    const tern_vulkan_executable *owner = (const tern_vulkan_executable *)loading->ports_owner;
    p->job = job;
    tern_vulkan_executable *executable = tern_add_executable(job, &r->base, loading, sizeof *executable);
    executable->ports = owner ? owner->ports : &executable->own_ports;
    executable->port_bytes = loading->port_bytes;

    const tern_gpu_program *program = tern_gpu_lower(job, loading->plan, NULL);
    store_weights(p, loading, program);
    if (!r->state.handle && plan->state_bytes > 0) {
        create_buffer(p, plan->state_bytes, TERN_VULKAN_DEVICE_ONLY, "the state", &r->state);
    }
    if (!owner) {
        create_ports(p, plan, executable->ports);
    }
    const int *variants = tern_vulkan_tune(job, r, loading, program);
    if (variants) {
        program = tern_gpu_lower(job, loading->plan, variants);
        loading->fallback_count = tern_gpu_count_fallbacks(plan, variants);
    }
    tern_loading tuned = *loading;
    if (loading->fallback_count > 0) {
        tuned = store_weights_again(p, program);
        tern_append(loading->details, sizeof loading->details,
                    "; tuned kernels failed their check in %d layers, which run on the plain kernel",
                    loading->fallback_count);
    }
    tern_error error;
    tern_require(job, tern_vulkan_build(r, &tuned, program, &r->state, &executable->program, &error), &error);
    for (int i = 0; i < plan->step_count; i++) {
        loading->step_kernels[i] = program->steps[i].kernel;
    }
}

static tern_status require_sound_device(const tern_vulkan_runner *r, tern_error *error) {
    if (r->failure == VK_SUCCESS) {
        return TERN_OK;
    }
    return tern_fail(error, TERN_RECREATE_ENGINE, "%s on %s; destroy this engine and create another",
                     tern_vulkan_result_text(r->failure), r->base.device_name);
}

tern_status tern_vulkan_prepare(tern_runner *runner, tern_loading *loading, tern_error *error) {
    tern_vulkan_runner *r = (tern_vulkan_runner *)runner;
    TERN_TRY(require_sound_device(r, error));
    tern_pool pool = {0};
    tern_status status = tern_attempt(&pool, load_plan, &(preparation){.runner = r, .loading = loading}, error);
    tern_pool_free(&pool);
    if (r->device.busy) {
        tern_vulkan_finish(&r->device); /* A wait has failed. */
    }
    for (int i = 0; i < TERN_MOST_VARIANTS; i++) {
        tern_vulkan_destroy(&r->device, &r->candidates[i]);
    }
    if (r->device.busy) {
        r->failure = VK_TIMEOUT;
    } else {
        tern_vulkan_destroy_buffer(&r->device, &r->staging);
        tern_vulkan_destroy_buffer(&r->device, &r->trial_state);
        tern_vulkan_destroy_buffer(&r->device, &r->check_memory);
    }
    return status;
}

static tern_vulkan_program *program_of(tern_executable *executable) {
    return &((tern_vulkan_executable *)executable)->program;
}

/* Recording can fail, so every program is recorded for the new arena before any gives up its old commands. */
tern_status tern_vulkan_resize_arena(tern_runner *runner, size_t bytes, tern_error *error) {
    tern_vulkan_runner *r = (tern_vulkan_runner *)runner;
    TERN_TRY(require_sound_device(r, error));
    tern_vulkan_buffer arena = {0};
    tern_vulkan_use use = r->reads_arena ? TERN_VULKAN_HOST_READS : TERN_VULKAN_DEVICE_ONLY;
    tern_status status = tern_vulkan_create_buffer(&r->device, (int64_t)bytes, use, "the arena", &arena, error);
    for (tern_executable *each = runner->executables; each && status == TERN_OK; each = each->next) {
        status = tern_vulkan_record(r, program_of(each), &arena, &program_of(each)->moved, error);
    }
    for (tern_executable *each = runner->executables; each; each = each->next) {
        tern_vulkan_program *program = program_of(each);
        if (status == TERN_OK) {
            tern_vulkan_destroy_commands(&r->device, &program->commands);
            program->commands = program->moved;
            program->moved = (tern_vulkan_commands){0};
        } else {
            tern_vulkan_destroy_commands(&r->device, &program->moved);
        }
    }
    if (status == TERN_OK) {
        tern_vulkan_destroy_buffer(&r->device, &r->arena);
        r->arena = arena;
    } else {
        tern_vulkan_destroy_buffer(&r->device, &arena);
    }
    return status;
}

/* Destroying what a hung device still uses could block or crash, so that is left to the driver at exit. */
void tern_vulkan_unload(tern_runner *runner, tern_executable *base) {
    tern_vulkan_runner *r = (tern_vulkan_runner *)runner;
    tern_vulkan_executable *executable = (tern_vulkan_executable *)base;
    tern_vulkan_ports *ports = &executable->own_ports;
    if (r->device.busy) {
        tern_vulkan_finish(&r->device);
    }
    runner->is_hung = r->device.busy;
    tern_vulkan_free_imports(&r->device, ports);
    tern_vulkan_destroy(&r->device, &executable->program);
    if (!runner->is_hung) {
        tern_vulkan_destroy_buffer(&r->device, &ports->host_inputs);
        tern_vulkan_destroy_buffer(&r->device, &ports->host_outputs);
        tern_vulkan_destroy_buffer(&r->device, &ports->device_inputs);
        tern_vulkan_destroy_buffer(&r->device, &ports->device_outputs);
    }
    free(ports->addresses);
    tern_remove_executable(runner, base);
}

void tern_vulkan_free_weights(void *runner, tern_weight_block *block) {
    if (block->memory && !block->is_abandoned) {
        tern_vulkan_destroy_buffer(&((tern_vulkan_runner *)runner)->device, block->memory);
    }
    free(block->memory);
}
