/* The autotuner's measurements. It fills a step's operands with noise, runs a trusted variant for the expected result,
 * checks each candidate against that, and times those that agree. */
#include "gpu/cuda/autotune.h"

#include <math.h>
#include <string.h>

static void require(const tern_cuda_tuner *t, CUresult result) {
    tern_cuda_require(t->job, &t->schedule->shared->device.cu, result, "tuning the kernels");
}

static void finish_work(const tern_cuda_tuner *t) {
    require(t, tern_cuda_wait(&t->schedule->shared->device, TERN_WAIT_FOREVER));
}

void tern_cuda_begin_tuning(tern_cuda_tuner *t) {
    int64_t weight_bytes = 0;
    int64_t table_bytes = 0;
    for (const tern_step *step = t->plan->steps; step < t->plan->steps + t->plan->step_count; step++) {
        weight_bytes = tern_max(weight_bytes, (int64_t)step->needs.packed_bytes);
        table_bytes = tern_max(table_bytes, tern_round_up((int64_t)step->needs.table_bytes, TERN_GPU_ALIGNMENT));
    }
    tern_cuda_shared *shared = t->schedule->shared;
    int64_t bytes = weight_bytes + table_bytes + (int64_t)t->plan->state_bytes;
    tern_cuda_allocate(t->job, &shared->device, bytes, "tuning", &shared->trial_memory);
    t->trial = (tern_gpu_trial){.job = t->job, .plan = t->plan};
    t->trial_weights = shared->trial_memory;
    t->addresses = (tern_cuda_addresses){.packs = t->constants,
                                         .tables = t->trial_weights + (CUdeviceptr)weight_bytes,
                                         .state = t->trial_weights + (CUdeviceptr)(weight_bytes + table_bytes),
                                         .arena = shared->arena,
                                         .ports = t->schedule->ports};
}

/* ---- Agreement ---- */

static CUdeviceptr buffer_address(const tern_cuda_tuner *t, int buffer) {
    tern_gpu_binding place = tern_gpu_place(t->plan, t->program, buffer);
    return tern_cuda_own_address(&t->addresses, &place);
}

CUdeviceptr tern_cuda_operand_address(const tern_cuda_tuner *t, const tern_operand *operand) {
    int64_t bytes = operand->view.offset * (int64_t)tern_type_size(operand->type);
    return buffer_address(t, operand->buffer) + (CUdeviceptr)bytes;
}

static void upload_span(void *tuner, tern_gpu_span span, const void *values) {
    const tern_cuda_tuner *t = tuner;
    CUdeviceptr address = buffer_address(t, span.buffer) + (CUdeviceptr)span.offset;
    tern_cuda_upload(t->job, &t->schedule->shared->device, address, values, span.bytes);
}

static void download(tern_cuda_tuner *t, tern_gpu_room *room) {
    const tern_cuda_device *d = &t->schedule->shared->device;
    tern_gpu_span span = tern_gpu_span_of(t->trial.step.outputs);
    CUdeviceptr address = buffer_address(t, span.buffer) + (CUdeviceptr)span.offset;
    finish_work(t); /* A copy to ordinary memory would wait with no limit. */
    tern_gpu_grow_room(t->job, room, span.bytes);
    require(t, d->cu.cuMemcpyDtoHAsync_v2(room->data, address, (size_t)span.bytes, d->stream));
    finish_work(t);
}

/* Gives the address of each of a candidate's packs. Its own lie one after another in the trial memory. */
static const CUdeviceptr *place_packs(const tern_cuda_tuner *t, const tern_gpu_program *program) {
    CUdeviceptr *addresses = TERN_NEW(t->job, CUdeviceptr, program->pack_count);
    memcpy(addresses, t->constants, (size_t)program->constant_count * sizeof *addresses);
    CUdeviceptr next = t->trial_weights;
    for (int i = program->constant_count; i < program->pack_count; i++) {
        addresses[i] = next;
        next += (CUdeviceptr)tern_round_up(program->packs[i].bytes, TERN_GPU_ALIGNMENT);
    }
    if (next > t->addresses.tables || t->addresses.tables + (CUdeviceptr)program->tables.bytes > t->addresses.state) {
        tern_stop(t->job, TERN_INTERNAL_ERROR, "node '%.200s' would overrun the memory for tuning", t->trial.step.name);
    }
    return addresses;
}

tern_cuda_candidate tern_cuda_candidate_for(tern_cuda_tuner *t, int variant, bool has_own_weights) {
    const tern_cuda_device *device = &t->schedule->shared->device;
    const tern_gpu_program *program =
        tern_gpu_lower_step(t->job, t->plan, t->program, t->index, &t->trial.step, variant);
    tern_cuda_addresses addresses = t->addresses;
    addresses.packs = place_packs(t, program);
    tern_cuda_candidate c = {program, TERN_NEW(t->job, tern_cuda_task, program->launch_count), program->launch_count};
    for (int i = 0; i < c.task_count; i++) {
        c.tasks[i].launch = tern_cuda_translate(&addresses, &program->launches[i]);
    }
    for (int i = program->constant_count; i < program->pack_count && has_own_weights; i++) {
        tern_cuda_upload_pack(t->job, device, &program->packs[i], addresses.packs[i], &t->staging);
    }
    tern_cuda_upload_pack(t->job, device, &program->tables, addresses.tables, &t->staging);
    return c;
}

void tern_cuda_begin_comparison(tern_cuda_tuner *t, int index, tern_epilogue epilogue, int trusted_variant) {
    tern_cuda_forget_candidates(t->schedule);
    t->candidate_count = 0;
    t->index = index;
    tern_gpu_select_trial(&t->trial, index, epilogue);
    tern_cuda_candidate c = tern_cuda_candidate_for(t, trusted_variant, true);
    tern_gpu_seed_operands(&t->trial, upload_span, t);
    require(t, tern_cuda_start_tasks(t->schedule, c.tasks, c.task_count));
    download(t, &t->expected);
}

static CUresult start_candidate(const tern_cuda_tuner *t, int which) {
    const tern_cuda_schedule *s = t->schedule;
    if (s->shared->candidate_graphs[which]) {
        return s->shared->device.cu.cuGraphLaunch(s->shared->candidate_graphs[which], s->shared->device.stream);
    }
    return tern_cuda_start_tasks(s, t->candidates[which].tasks, t->candidates[which].task_count);
}

tern_cuda_outcome tern_cuda_try(tern_cuda_tuner *t, tern_cuda_candidate c) {
    int which = t->candidate_count;
    t->candidates[which] = c;
    /* cuDNN loads a kernel when it first runs, which it cannot do while a graph is recorded. */
    CUresult started = CUDA_SUCCESS;
    if (c.tasks->layer.convolution) {
        started = tern_cuda_start_tasks(t->schedule, c.tasks, c.task_count);
    }
    if (started == CUDA_SUCCESS) {
        tern_cuda_record_tasks(t->schedule, c.tasks, c.task_count, &t->schedule->shared->candidate_graphs[which]);
        tern_gpu_seed_operands(&t->trial, upload_span, t);
        started = start_candidate(t, which);
    }
    download(t, &t->actual);
    if (started != CUDA_SUCCESS) {
        return TERN_DOES_NOT_START;
    }
    if (!tern_gpu_results_agree(&t->trial, t->settings->precision, t->expected.data, t->actual.data)) {
        return TERN_DISAGREES;
    }
    t->candidate_count++;
    return TERN_AGREES;
}

/* ---- Timing ---- */

/* Runs each candidate once, starting with a different one in each round. Returns the time of all. */
static double run_round(tern_cuda_tuner *t, int round, float *best_ms) {
    const tern_cuda_schedule *s = t->schedule;
    int count = t->candidate_count;
    require(t, s->shared->device.cu.cuEventRecord(s->stamps[0], s->shared->device.stream));
    for (int i = 0; i < count; i++) {
        require(t, start_candidate(t, (round + i) % count));
        require(t, s->shared->device.cu.cuEventRecord(s->stamps[i + 1], s->shared->device.stream));
    }
    finish_work(t);
    double total = 0;
    for (int i = 0; i < count; i++) {
        float ms;
        int candidate = (round + i) % count;
        float *best = &best_ms[candidate];
        require(t, s->shared->device.cu.cuEventElapsedTime(&ms, s->stamps[i], s->stamps[i + 1]));
        *best = fminf(*best, ms);
        total += ms;
    }
    t->busy_ms += total;
    return total;
}

/* Each candidate has run once already, so its code and the data are in the caches. A Jetson's clock takes longer to
 * rise, so the first layer that is timed goes on until it has, and so does any whose rounds still speed up. A
 * candidate's time is its least. */
int tern_cuda_fastest(tern_cuda_tuner *t) {
    enum { WARM_UP_MS = 200, MOST_WARM_UP_ROUNDS = 2000, ENOUGH_MS = 5, LEAST_ROUNDS = 2, MOST_ROUNDS = 12 };
    if (t->candidate_count == 1) {
        return 0;
    }
    float best_ms[TERN_MOST_CANDIDATES];
    for (int i = 0; i < TERN_MOST_CANDIDATES; i++) {
        best_ms[i] = INFINITY;
    }
    for (int round = 0; round < MOST_WARM_UP_ROUNDS && t->busy_ms < WARM_UP_MS; round++) {
        run_round(t, round, best_ms);
    }
    t->busy_ms = WARM_UP_MS;
    double total = 0;
    double previous = 0;
    for (int round = 0; round < MOST_ROUNDS; round++) {
        double ms = run_round(t, round, best_ms);
        total += ms;
        bool has_run_enough = round + 1 >= LEAST_ROUNDS && total >= ENOUGH_MS;
        bool has_stopped_speeding_up = ms > 0.9 * previous;
        if (has_run_enough && has_stopped_speeding_up) {
            break;
        }
        previous = ms;
    }
    int fastest = 0;
    for (int i = 1; i < t->candidate_count; i++) {
        if (best_ms[i] < best_ms[fastest]) {
            fastest = i;
        }
    }
    return fastest;
}
