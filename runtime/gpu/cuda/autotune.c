/* The autotuner's measurements. It fills a step's operands with noise, runs a trusted variant for the expected result,
 * checks each candidate against that, and times those that agree. */
#include "gpu/cuda/autotune.h"

#include "graph/quantization.h"
#include <math.h>
#include <stdlib.h>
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
    t->trial_weights = shared->trial_memory;
    t->addresses = (tern_cuda_addresses){.packs = t->constants,
                                         .tables = t->trial_weights + (CUdeviceptr)weight_bytes,
                                         .state = t->trial_weights + (CUdeviceptr)(weight_bytes + table_bytes),
                                         .arena = shared->arena,
                                         .ports = t->schedule->ports};
}

/* ---- Noise ---- */

enum { INT8_ONE = 127 }; /* The int8 value that stands for 1. */

/* Gives at least `count` uniform numbers from -1 to 1. The seed is fixed, so asking for more only extends the list. */
static const char *noise(tern_cuda_tuner *t, tern_type type, int64_t count) {
    int64_t size = (int64_t)tern_type_size(type);
    tern_cuda_room *room = &t->noise[size / 2]; /* There is one for elements of 1, 2 and 4 bytes. */
    if (!tern_cuda_grow_room(t->job, room, count * size)) {
        return room->data;
    }
    unsigned short seed[3] = {1, 2, 3};
    int one = type == TERN_INT8 ? INT8_ONE : 1;
    for (int64_t i = 0; i < room->bytes / size; i++) {
        tern_store_real(type, room->data, i, (2 * erand48(seed) - 1) * one);
    }
    return room->data;
}

/* Requantising would turn a difference in the last bit into a whole int8 unit, so its unit becomes far smaller than
 * any tolerance. It is not removed, because a layer without it may be given another kernel. */
static void refine(tern_requantization *how) {
    const float units_in_one = 0x1p18F;
    const float most_units = 0x1p21F;
    if (how->scale != 0) {
        *how = (tern_requantization){
            .scale = 1 / units_in_one, .inverse = units_in_one, .low = -most_units, .high = most_units};
    }
}

/* A result that is stored as int8 gets a range that holds most sums. */
static void replace_encodings(tern_step *step) {
    const float odd_zero = 121;
    const float result_range = 4;
    tern_epilogue *e = &step->params.dense.epilogue;
    refine(&e->first);
    refine(&e->middle);
    refine(&e->last);
    refine(&step->params.dense.inner.last);
    for (int i = 0; i < TERN_MAX_INPUTS; i++) {
        step->inputs[i].encoding = (tern_encoding){1.0F / INT8_ONE, odd_zero};
    }
    step->outputs->encoding = (tern_encoding){result_range / INT8_ONE, odd_zero};
    if (step->outputs->type == TERN_INT8) {
        e->last = tern_requantization_to(step->outputs->encoding);
    }
}

/* Replaces prepacked weights, and the bias, with noise. The weights are scaled by sqrt(3 / depth), as in LeCun's
 * initialisation, so that the sums are about as large as the inputs. 4-bit weights stay the model's own. */
static void replace_constants(tern_cuda_tuner *t) {
    tern_operand *weights = &t->step.inputs[TERN_WEIGHTS];
    tern_operand *bias = &t->step.inputs[TERN_BIAS];
    if (weights->buffer == TERN_NO_BUFFER && t->step.op != TERN_OP_BLOCK_MATMUL) {
        const tern_shape *shape = &weights->view.shape;
        int64_t count = tern_shape_elements(shape);
        int filter_axis = t->step.op == TERN_OP_MATMUL ? 1 : 0;
        int64_t filters = shape->dims[filter_axis];
        tern_type type = t->step.params.dense.is_quantized_gemm ? TERN_INT8 : TERN_FLOAT32;
        t->scale = sqrtf(3.0F * (float)filters / (float)count) / (float)(type == TERN_INT8 ? INT8_ONE : 1);
        t->weights = tern_array_dense(type, noise(t, type, count), shape);
        t->weights.scales = &t->scale;
        t->weights.scale_axis = -1;
        weights->constant = &t->weights;
    }
    if (bias->type != TERN_TYPE_UNKNOWN) {
        const tern_shape *shape = &bias->view.shape;
        t->bias = tern_array_dense(TERN_FLOAT32, noise(t, TERN_FLOAT32, tern_shape_elements(shape)), shape);
        bias->constant = &t->bias;
    }
}

CUdeviceptr tern_cuda_operand_address(const tern_cuda_tuner *t, const tern_operand *operand) {
    tern_gpu_binding place = tern_gpu_place(t->plan, t->program, operand->buffer);
    int64_t bytes = operand->view.offset * (int64_t)tern_type_size(operand->type);
    return tern_cuda_own_address(&t->addresses, &place) + (CUdeviceptr)bytes;
}

/* From an operand's lowest element to its highest. */
typedef struct span {
    CUdeviceptr address;
    int64_t count, bytes;
} span;

static span span_of(const tern_cuda_tuner *t, const tern_operand *operand) {
    int64_t begin;
    int64_t end;
    int64_t size = (int64_t)tern_type_size(operand->type);
    tern_view_span(&operand->view, &begin, &end);
    CUdeviceptr address = tern_cuda_operand_address(t, operand) + (CUdeviceptr)((begin - operand->view.offset) * size);
    return (span){address, end - begin, (end - begin) * size};
}

/* Each operand starts at its own place in the noise. Constants keep their values. */
static void fill_with_noise(tern_cuda_tuner *t, const tern_operand *operand, int64_t skipped) {
    if (operand->buffer == TERN_NO_BUFFER || t->plan->buffers[operand->buffer].region == TERN_REGION_CONSTANT) {
        return;
    }
    span s = span_of(t, operand);
    const char *from = noise(t, operand->type, skipped + s.count) + skipped * (int64_t)tern_type_size(operand->type);
    tern_cuda_upload(t->job, &t->schedule->shared->device, s.address, from, s.bytes);
}

/* As noise, attention's ends would hide every key. These rise from the middle of the keys to their end, as those of a
 * chunk that follows some cached tokens do. */
static void fill_key_ends(tern_cuda_tuner *t) {
    const tern_operand *ends = &t->step.inputs[TERN_KEY_ENDS];
    if (ends->buffer == TERN_NO_BUFFER || t->plan->buffers[ends->buffer].region == TERN_REGION_CONSTANT) {
        return;
    }
    int64_t keys = t->step.inputs[TERN_KEYS].view.shape.dims[2];
    span s = span_of(t, ends);
    int32_t *numbers = TERN_NEW(t->job, int32_t, s.count);
    for (int64_t i = 0; i < s.count; i++) {
        numbers[i] = (int32_t)(keys - (s.count - 1 - i) * (keys / 2) / s.count);
    }
    tern_cuda_upload(t->job, &t->schedule->shared->device, s.address, (const char *)numbers, s.bytes);
}

/* The output is filled too, so that a part left unwritten shows, as does a write between its pixels. */
static void seed_operands(tern_cuda_tuner *t) {
    enum { SPACING = 101 };
    fill_with_noise(t, t->step.outputs, SPACING);
    for (int i = 0; i < TERN_MAX_INPUTS; i++) {
        fill_with_noise(t, &t->step.inputs[i], (i + 2L) * SPACING);
    }
    if (t->step.op == TERN_OP_ATTENTION) {
        fill_key_ends(t);
    }
}

/* ---- Agreement ---- */

static void download(tern_cuda_tuner *t, tern_cuda_room *room) {
    const tern_cuda_device *d = &t->schedule->shared->device;
    span s = span_of(t, t->step.outputs);
    finish_work(t); /* A copy to ordinary memory would wait with no limit. */
    tern_cuda_grow_room(t->job, room, s.bytes);
    require(t, d->cu.cuMemcpyDtoHAsync_v2(room->data, s.address, (size_t)s.bytes, d->stream));
    finish_work(t);
}

/* Errors are relative to the largest value, or to 1, which is the size of the sums before an activation shrinks them.
 * Another order of FP32 sums is off by some 1e-6, TF32 by some 3e-4, and Winograd's method in FP16 by some 2e-3. */
static bool agrees(const tern_cuda_tuner *t) {
    const double tolerance = t->settings->precision == TERN_PRECISION_FP16 ? 1e-2 : 5e-5;
    tern_type type = t->step.outputs->type;
    double largest = 1;
    double worst = 0;
    for (int64_t i = 0, count = span_of(t, t->step.outputs).count; i < count; i++) {
        double expected = tern_load_real(type, t->expected.data, i);
        double actual = tern_load_real(type, t->actual.data, i);
        if (isfinite(expected) != isfinite(actual)) {
            return false;
        }
        if (!isfinite(expected)) {
            continue; /* A constant operand may hold anything. */
        }
        largest = fmax(largest, fabs(expected));
        worst = fmax(worst, fabs(actual - expected));
    }
    return worst <= (type == TERN_INT8 ? 1 : largest * tolerance);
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
        tern_stop(t->job, TERN_INTERNAL_ERROR, "node '%.200s' would overrun the memory for tuning", t->step.name);
    }
    return addresses;
}

tern_cuda_candidate tern_cuda_candidate_for(tern_cuda_tuner *t, int variant, bool has_own_weights) {
    const tern_cuda_device *device = &t->schedule->shared->device;
    const tern_gpu_program *program = tern_gpu_lower_step(t->job, t->plan, t->program, t->index, &t->step, variant);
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
    t->step = t->plan->steps[index];
    if (tern_op_is_dense(t->step.op)) {
        t->step.params.dense.epilogue = epilogue;
        replace_encodings(&t->step);
        replace_constants(t);
    }
    tern_cuda_candidate c = tern_cuda_candidate_for(t, trusted_variant, true);
    seed_operands(t);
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
        seed_operands(t);
        started = start_candidate(t, which);
    }
    download(t, &t->actual);
    if (started != CUDA_SUCCESS) {
        return TERN_DOES_NOT_START;
    }
    if (!agrees(t)) {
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
