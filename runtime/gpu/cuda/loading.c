/* Lowers a plan, autotunes it, uploads its weights and tables, and records its graph. How a layer's weights are packed
 * depends on what tuning chooses for it, so the constants go to the store before tuning, and the weights after. */
#include "gpu/cuda/loading.h"

#include "gpu/cuda/tuning.h"

static void reserve_memory(tern_job *job, const tern_loading *loading, tern_cuda_schedule *s) {
    const tern_plan *plan = tern_verified(loading->plan);
    const tern_cuda_schedule *owner = (const tern_cuda_schedule *)loading->ports_owner;
    tern_cuda_shared *shared = s->shared;
    if (!shared->state && plan->state_bytes > 0) {
        tern_cuda_allocate(job, &shared->device, (int64_t)plan->state_bytes, "the state", &shared->state);
    }
    s->ports = owner ? owner->ports : &s->own_ports;
    s->port_bytes = loading->port_bytes;
    if (!owner) {
        tern_cuda_reserve_memory(job, &shared->device, plan, s->ports);
    }
    tern_cuda_create_stamps(job, plan, s);
}

/* The tuned variants pack alike, so the list of packs changes only if a step has left them. */
static bool changes_packing(const tern_plan *plan, const int *variants) {
    for (int i = 0; i < plan->step_count; i++) {
        if (variants[i] < 0) {
            return true;
        }
    }
    return false;
}

/* The packs of the program as tuning left it. They may take more than was planned, but not more than is spare. */
static tern_pack *list_packs_again(tern_job *job, const tern_loading *loading, const tern_gpu_program *program,
                                   size_t spare_bytes) {
    const tern_store *store = loading->lease->store;
    tern_pack *packs = tern_gpu_store_packs(&(tern_digester){.job = job}, program);
    size_t planned = tern_store_missing_bytes(job, store, loading->packs, loading->pack_count);
    size_t needed = tern_store_missing_bytes(job, store, packs, program->pack_count);
    if (needed > planned && needed - planned > spare_bytes) {
        tern_stop(job, TERN_OUT_OF_MEMORY,
                  "the weights of layers that left the tuned kernels need %zu bytes more than the memory limit leaves; "
                  "raise the limit, or set cudnn to off",
                  needed - planned - spare_bytes);
    }
    return packs;
}

void tern_cuda_load_plan(tern_job *job, tern_loading *loading, tern_cuda_schedule *s) {
    const tern_plan *plan = tern_verified(loading->plan);
    tern_cuda_shared *shared = s->shared;
    const tern_cuda_device *device = &shared->device;
    reserve_memory(job, loading, s);

    const tern_gpu_program *untuned = tern_gpu_lower(job, loading->plan, NULL);
    const int constant_count = untuned->constant_count;
    CUdeviceptr *constants = TERN_NEW(job, CUdeviceptr, constant_count);
    tern_cuda_store_packs(job, device, loading->lease, untuned->packs, loading->packs, constant_count, constants);

    tern_cuda_tuner tuner = {job, plan, untuned, loading->settings, s, .constants = constants};
    tern_cuda_choices choices = {.algorithms = TERN_NEW(job, int, plan->step_count)};
    tern_cuda_begin_tuning(&tuner);
    const char *kernels = tern_cuda_tune_kernels(&tuner, &choices);
    const char *cudnn = tern_cuda_tune_cudnn(&tuner, loading->spare_bytes, &choices);
    tern_cuda_end_tuning(s);

    const tern_gpu_program *program = tern_gpu_lower(job, loading->plan, choices.variants);
    tern_pack *packs = loading->packs;
    if (changes_packing(plan, choices.variants)) {
        packs = list_packs_again(job, loading, program, loading->spare_bytes - s->workspace_size);
    }
    CUdeviceptr *pack_addresses = TERN_NEW(job, CUdeviceptr, program->pack_count);
    tern_cuda_store_packs(job, device, loading->lease, program->packs, packs, program->pack_count, pack_addresses);
    if (program->tables.bytes > 0) {
        tern_cuda_allocate(job, device, program->tables.bytes, "the tables", &s->tables);
        tern_cuda_upload_pack(job, device, &program->tables, s->tables, &tuner.staging);
    }

    tern_cuda_addresses addresses = {pack_addresses, s->tables, shared->state, shared->arena, s->ports};
    tern_cuda_list_tasks(job, plan, program, &addresses, s);
    tern_cuda_attach_cudnn(&tuner, &choices, program, pack_addresses);
    tern_cuda_require(job, &device->cu, tern_cuda_record_run(s), "recording the graph");

    for (int i = 0; i < plan->step_count; i++) {
        loading->step_kernels[i] = choices.variants[i] == TERN_VARIANT_LIBRARY ? "cudnn" : program->steps[i].kernel;
    }
    loading->workspace_bytes = s->workspace_size;
    loading->fallback_count = choices.fallback_count;
    tern_append(loading->details, sizeof loading->details, "; %s; %s; %s", kernels, cudnn,
                s->graph ? "one graph" : "plain launches");
}
