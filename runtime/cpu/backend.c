/* The CPU back end. Loading makes a task of each step, with its method and packed weights. A run calls the tasks in
 * order, and each shares its own work among the threads. */
#include "cpu/backend.h"

#include "base/clock.h"
#include "cpu/dense/panels.h"
#include "cpu/processor.h"
#include "cpu/threads/worker.h"
#include "graph/passes/passes.h"
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <xnnpack.h>

enum { ALIGNMENT = 64, LARGE_PAGE = 2 << 20 };

#define ENTRY(NAME, name) &tern_cpu_##name,
static const tern_cpu_primitive *const primitives[] = {TERN_PRIMITIVES(ENTRY)};
#undef ENTRY

typedef struct cpu_runner {
    tern_runner base;
    tern_settings settings;
    tern_cpu_options options;
    tern_worker worker;
    bool in_background; /* Whether the worker has the current run. */
    double *step_ms;    /* Where the current run records the time of each step, or NULL. */

    tern_cpu_task *tasks;
    int task_count;
    char *memory;          /* One allocation: | arena | constants | inputs | weights that tern packs | */
    char *next_packed;     /* While loading: where the next task's packed weights go. */
    char **addresses;      /* Of every buffer. */
    char **port_addresses; /* The ports' own memory, for when they are not bound. */
} cpu_runner;

static const tern_cpu_primitive *method_for(const tern_step *step, bool xnnpack_only) {
    const tern_cpu_primitive *primitive = primitives[step->op];
    return primitive->choose ? primitive->choose(step, xnnpack_only) : primitive;
}

static tern_needs needs(const tern_step *step, const tern_target *target) {
    return method_for(step, tern_cpu_options_of(target)->xnnpack_only)->needs(step, target);
}

/* The passes that only the CPU's copy of the graph gets. */
static void specialise(tern_graph *graph, const tern_target *target) {
    enum { CACHE_BYTES = 1 << 20 };
    if (!target->quantized_type) {
        tern_unmark_int8_gemms(graph);
    }
    tern_untranspose_tiles(graph);
    tern_band_depthwise(graph, CACHE_BYTES);
}

static tern_cpu_options options_for(const tern_settings *settings) {
    return (tern_cpu_options){tern_best_kernels(), tern_best_low_precision_kernels(), settings->xnnpack_only};
}

static tern_target target_for(tern_job *job, const tern_settings *settings, const tern_runner *runner) {
    tern_cpu_options *options = TERN_NEW(job, tern_cpu_options, 1);
    *options = options_for(settings);
    bool has_halves = options->low_precision_kernels->multiply_halves && !settings->xnnpack_only;
    bool has_int8 = options->low_precision_kernels->gemm_int8 && !settings->xnnpack_only;
    (void)runner;
    return (tern_target){.device = {.kind = TERN_DEVICE_CPU},
                         .alignment = ALIGNMENT,
                         .threads = settings->threads,
                         .precision = has_halves ? settings->precision : TERN_PRECISION_FP32,
                         .quantized_type = has_int8 ? TERN_QUANTIZED_TYPE : TERN_TYPE_UNKNOWN,
                         .outputs_in_arena = true,
                         .specialise = settings->xnnpack_only ? NULL : specialise,
                         .step_bytes = sizeof(tern_cpu_task),
                         .details = options,
                         .needs = needs};
}

static float *locate(const cpu_runner *cpu, int buffer, int64_t offset) {
    return buffer == TERN_NO_BUFFER ? NULL : (float *)(cpu->addresses[buffer] + offset);
}

static void run_frame(void *context) {
    cpu_runner *cpu = context;
    uint64_t callers_mode = tern_cpu_flush_denormals();
    for (int i = 0; i < cpu->task_count; i++) {
        tern_cpu_task *task = &cpu->tasks[i];
        double start = cpu->step_ms ? tern_clock_ms() : 0;
        for (int j = 0; j < TERN_MAX_INPUTS; j++) {
            task->in[j] = locate(cpu, task->step.inputs[j].buffer, task->in_offsets[j]);
        }
        for (int j = 0; j < TERN_MAX_OUTPUTS; j++) {
            task->out[j] = locate(cpu, task->step.outputs[j].buffer, task->out_offsets[j]);
        }
        task->scratch = locate(cpu, task->step.scratch, 0);
        task->method->run(task);
        if (cpu->step_ms) {
            cpu->step_ms[i] = tern_clock_ms() - start;
        }
    }
    tern_cpu_set_float_mode(callers_mode);
}

static void close_cpu(tern_runner *runner) {
    cpu_runner *cpu = (cpu_runner *)runner;
    tern_worker_stop(&cpu->worker);
    for (int i = 0; i < cpu->task_count; i++) {
        if (cpu->tasks[i].layer && cpu->tasks[i].step.weights_owner < 0) {
            xnn_delete_operator(cpu->tasks[i].layer);
        }
    }
    free(cpu->tasks);
    free(cpu->memory);
    free(cpu->addresses);
    free(cpu);
}

/* XNNPACK tries to start only once in a process, and gives no reason for a failure, so errno has to tell. */
static tern_status start_xnnpack(tern_error *error) {
    errno = 0;
    if (xnn_initialize(NULL) == xnn_status_success) {
        return TERN_OK;
    }
    if (errno == ENOMEM) {
        return tern_fail(error, TERN_RESTART_PROCESS, "memory ran out while XNNPACK started; restart the process");
    }
    return tern_fail(
        error, TERN_BACKEND_UNAVAILABLE,
        "XNNPACK cannot identify this processor; it needs to read /proc/cpuinfo and /sys/devices/system/cpu");
}

static tern_status open_cpu(const tern_settings *settings, tern_runner **runner, tern_error *error) {
    TERN_TRY(start_xnnpack(error));
    cpu_runner *cpu = calloc(1, sizeof *cpu);
    if (!cpu) {
        return tern_fail(error, TERN_OUT_OF_MEMORY, "could not allocate the CPU back end");
    }
    cpu->settings = *settings;
    cpu->options = options_for(settings);
    tern_append(cpu->base.device_name, sizeof cpu->base.device_name, "XNNPACK and %s%s", cpu->options.kernels->name,
                cpu->options.low_precision_kernels->name);
    tern_status status = TERN_OK;
    if (settings->threads > 1 || settings->background) {
        status = tern_worker_start(&cpu->worker, settings, run_frame, cpu, error);
    }
    cpu->base.survives_fork = !cpu->worker.started;
    if (status == TERN_OK) {
        *runner = &cpu->base;
    } else {
        close_cpu(&cpu->base);
    }
    return status;
}

static size_t aligned(size_t bytes) {
    return (size_t)tern_round_up((int64_t)bytes, ALIGNMENT);
}

/* A step needs no room here if it shares another's weights, or if XNNPACK packs them. */
static size_t own_packed_bytes(const cpu_runner *cpu, const tern_step *step) {
    if (step->weights_owner >= 0 || method_for(step, cpu->settings.xnnpack_only)->xnnpack) {
        return 0;
    }
    return aligned(step->needs.packed_bytes);
}

/* Allocates all memory, writes the constants, and gives each buffer its address. */
static tern_status reserve_memory(cpu_runner *cpu, const tern_plan *plan, tern_error *error) {
    size_t inputs_start = plan->arena_bytes + plan->constant_bytes;
    size_t bytes = inputs_start + ALIGNMENT;
    for (int i = 0; i < plan->port_count; i++) {
        if (plan->buffers[i].region == TERN_REGION_INPUT) {
            bytes += aligned(plan->buffers[i].bytes);
        }
    }
    bytes = aligned(bytes);
    size_t packed_start = bytes;
    for (int i = 0; i < plan->step_count; i++) {
        bytes += own_packed_bytes(cpu, &plan->steps[i]);
    }
    cpu->tasks = calloc((size_t)plan->step_count + 1, sizeof *cpu->tasks);
    cpu->addresses = calloc((size_t)plan->buffer_count + (size_t)plan->port_count, sizeof *cpu->addresses);
    if (!cpu->tasks || !cpu->addresses || posix_memalign((void **)&cpu->memory, ALIGNMENT, bytes) != 0) {
        return tern_fail(error, TERN_OUT_OF_MEMORY, "could not allocate %zu bytes for tensors", bytes);
    }
    size_t to_page_boundary = -(uintptr_t)cpu->memory % LARGE_PAGE;
    char *first_page = cpu->memory + to_page_boundary;
    /* Only a hint. Large pages fault less at load, and miss the TLB less in a run. */
    if (first_page < cpu->memory + bytes) {
        madvise(first_page, (size_t)(cpu->memory + bytes - first_page), MADV_HUGEPAGE);
    }
    memset(cpu->memory, 0, packed_start); /* Touches every page now, so that no run has to. */
    cpu->next_packed = cpu->memory + packed_start;
    tern_plan_write_constants(plan, cpu->memory + plan->arena_bytes);

    cpu->port_addresses = cpu->addresses + plan->buffer_count;
    for (int i = 0; i < plan->buffer_count; i++) {
        const tern_plan_buffer *buffer = &plan->buffers[i];
        size_t start = 0;
        if (buffer->region == TERN_REGION_INPUT) {
            start = inputs_start;
        } else if (!tern_is_in_arena(plan, i)) {
            start = plan->arena_bytes; /* It is a constant. */
        }
        cpu->addresses[i] = cpu->memory + start + buffer->offset;
        if (buffer->region == TERN_REGION_INPUT) {
            inputs_start += aligned(buffer->bytes);
        }
        if (i < plan->port_count) {
            cpu->port_addresses[i] = cpu->addresses[i];
        }
    }
    return TERN_OK;
}

/* Removes the offset from an operand's view, and returns it in bytes. */
static int64_t take_offset(tern_operand *operand) {
    int64_t offset = operand->view.offset * (int64_t)tern_type_size(operand->type);
    operand->view.offset = 0;
    return offset;
}

static tern_status add_task(cpu_runner *cpu, const tern_step *step, float *staging, tern_error *error) {
    tern_cpu_task *task = &cpu->tasks[cpu->task_count];
    cpu->task_count++;
    *task = (tern_cpu_task){.step = *step,
                            .method = method_for(step, cpu->settings.xnnpack_only),
                            .kernels = cpu->options.kernels,
                            .options = &cpu->options,
                            .pool = cpu->worker.pool,
                            .threads = cpu->settings.threads};
    for (int i = 0; i < TERN_MAX_INPUTS; i++) {
        task->in_offsets[i] = take_offset(&task->step.inputs[i]);
    }
    for (int i = 0; i < TERN_MAX_OUTPUTS; i++) {
        task->out_offsets[i] = take_offset(&task->step.outputs[i]);
    }
    if (step->weights_owner >= 0) {
        task->layer = cpu->tasks[step->weights_owner].layer;
        task->packed = cpu->tasks[step->weights_owner].packed;
    } else if (task->method->prepare) {
        task->packed = memset(cpu->next_packed, 0, own_packed_bytes(cpu, step));
        cpu->next_packed += own_packed_bytes(cpu, step);
        TERN_TRY(task->method->prepare(task, staging, error));
        if (step->inputs[TERN_WEIGHTS].constant) {
            tern_file_forget(step->inputs[TERN_WEIGHTS].constant->mapped);
        }
    }
    /* The name and the constants point into the model, which the task may outlive. */
    task->step.name = NULL;
    for (int i = 0; i < TERN_MAX_INPUTS; i++) {
        task->step.inputs[i].constant = NULL;
    }
    return TERN_OK;
}

static tern_status prepare(tern_runner *runner, const tern_verified_plan *verified, tern_error *error) {
    cpu_runner *cpu = (cpu_runner *)runner;
    const tern_plan *plan = tern_verified(verified);
    TERN_TRY(reserve_memory(cpu, plan, error));

    size_t staging_bytes = 0; /* Weights go from the file to their packed form through one layer-sized buffer. */
    for (const tern_step *step = plan->steps; step < plan->steps + plan->step_count; step++) {
        size_t bytes = tern_operand_bytes(&step->inputs[TERN_WEIGHTS]) + tern_operand_bytes(&step->inputs[TERN_BIAS]);
        if (!step->needs.packed_bytes || !tern_op_is_dense(step->op)) {
            continue;
        }
        if (!method_for(step, cpu->settings.xnnpack_only)->xnnpack) {
            bytes = 2 * sizeof(float) * TERN_PANEL * (size_t)tern_cpu_layer_of(step).depth;
        }
        if (bytes > staging_bytes) {
            staging_bytes = bytes;
        }
    }
    float *staging = malloc(staging_bytes + XNN_EXTRA_BYTES);
    tern_status status =
        staging ? TERN_OK
                : tern_fail(error, TERN_OUT_OF_MEMORY, "could not allocate %zu bytes to pack weights", staging_bytes);
    for (int i = 0; i < plan->step_count && status == TERN_OK; i++) {
        status = add_task(cpu, &plan->steps[i], staging, error);
    }
    free(staging);
    return status;
}

static void *host_memory(tern_runner *runner, int port) {
    return ((cpu_runner *)runner)->addresses[port];
}

static tern_status bind_port(tern_runner *runner, int port, const tern_buffer *buffer, tern_error *error) {
    cpu_runner *cpu = (cpu_runner *)runner;
    if (buffer && (buffer->kind != TERN_BUFFER_ADDRESS || !buffer->address)) {
        return tern_fail(error, TERN_INVALID_ARGUMENT,
                         "must be an address, and not NULL, since the engine is on the CPU");
    }
    cpu->addresses[port] = buffer ? (char *)buffer->address + buffer->offset : cpu->port_addresses[port];
    return TERN_OK;
}

static tern_status import_frame(tern_runner *runner, tern_frame_import *import, tern_error *error) {
    (void)runner;
    if (import->memory.device.kind == TERN_DEVICE_CPU) {
        return TERN_OK;
    }
    return tern_fail(error, TERN_INVALID_ARGUMENT, "is on %s, but the engine is on cpu:0",
                     tern_device_text(import->memory.device).text);
}

static void use_frame(tern_runner *runner, int port, const tern_frame_import *import) {
    bind_port(runner, port, import ? &import->memory : NULL, NULL);
}

static tern_status read_arena(tern_runner *runner, size_t offset, size_t size, void *to, tern_error *error) {
    (void)error;
    memcpy(to, ((cpu_runner *)runner)->memory + offset, size);
    return TERN_OK;
}

static tern_status submit(tern_runner *runner, const tern_submission *submission, tern_error *error) {
    cpu_runner *cpu = (cpu_runner *)runner;
    (void)error;
    cpu->step_ms = submission->step_ms;
    /* A caller that would only wait can lead the pool itself, unless the engine has cores of its own. */
    cpu->in_background = cpu->worker.started && (!submission->caller_waits || cpu->settings.pinned);
    if (cpu->in_background) {
        tern_worker_submit(&cpu->worker);
    } else {
        run_frame(cpu);
    }
    return TERN_OK;
}

static tern_status wait_for_run(tern_runner *runner, uint64_t timeout_ns, tern_error *error) {
    cpu_runner *cpu = (cpu_runner *)runner;
    if (!cpu->in_background || tern_worker_wait(&cpu->worker, timeout_ns)) {
        return TERN_OK;
    }
    return tern_fail(error, TERN_STILL_RUNNING, "the run has not finished yet");
}

const tern_backend tern_cpu_backend = {.target = target_for,
                                       .open = open_cpu,
                                       .prepare = prepare,
                                       .close = close_cpu,
                                       .host_memory = host_memory,
                                       .bind = bind_port,
                                       .import_frame = import_frame,
                                       .use_frame = use_frame,
                                       .read_arena = read_arena,
                                       .submit = submit,
                                       .wait = wait_for_run};
