/* The CPU back end's entry points. Loading makes a task of each step; see loading.c. A run calls the tasks in order,
 * and each shares its own work among the threads. */
#include "cpu/backend.h"

#include "base/clock.h"
#include "cpu/dense/winograd_tiling.h"
#include "cpu/processor.h"
#include "cpu/runner.h"
#include "graph/passes/passes.h"
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <xnnpack.h>

#define ENTRY(NAME, name) TERN_IF_BUILT(NAME, &tern_cpu_##name),
static const tern_cpu_primitive *const primitives[] = {TERN_PRIMITIVES(ENTRY)};
#undef ENTRY

const tern_cpu_primitive *tern_cpu_method_for(const tern_step *step, const tern_cpu_options *options) {
    const tern_cpu_primitive *primitive = primitives[step->op];
    return primitive->choose ? primitive->choose(step, options->xnnpack_only) : primitive;
}

static tern_needs needs(const tern_step *step, const tern_target *target) {
    const tern_cpu_options *options = tern_cpu_options_of(target);
    tern_needs result = tern_cpu_method_for(step, options)->needs(step, target);
    if (tern_cpu_is_contested(step, options)) {
        result.overread = XNN_EXTRA_BYTES; /* Operands are placed before the winner is known. */
    }
    return result;
}

static int choose_method(const tern_step *step, const tern_target *target) {
    if (tern_cpu_is_contested(step, tern_cpu_options_of(target)) && tern_cpu_xnnpack_wins(step, target)) {
        return TERN_CPU_BY_XNNPACK;
    }
    return target->store ? tern_cpu_method_for_reuse(step, target) : TERN_CPU_CHEAPEST;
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
    return (tern_cpu_options){tern_best_kernels(), tern_best_low_precision_kernels(), settings->xnnpack_only,
                              settings->is_in_order, NULL};
}

static tern_target target_for(tern_job *job, const tern_settings *settings, const tern_runner *runner) {
    tern_cpu_options *options = TERN_NEW(job, tern_cpu_options, 1);
    *options = options_for(settings);
    tern_type quantized_type = TERN_QUANTIZED_TYPE;
    if (!runner && settings->hardware.cpu_features != 0) {
        tern_cpu_describe_kernels(job, settings->hardware.cpu_features, options);
        quantized_type = TERN_INT8;
    }
    bool has_halves = options->low_precision_kernels->multiply_halves && !settings->xnnpack_only;
    bool has_int8 = options->low_precision_kernels->gemm_int8 && !settings->xnnpack_only;
    options->timing = runner ? tern_cpu_begin_timing(job, settings) : NULL;
    return (tern_target){.device = {.kind = TERN_DEVICE_CPU},
                         .alignment = TERN_CPU_ALIGNMENT,
                         .threads = settings->threads,
                         .precision = has_halves ? settings->precision : TERN_PRECISION_FP32,
                         .quantized_type = has_int8 ? quantized_type : TERN_TYPE_UNKNOWN,
                         .outputs_in_arena = true,
                         .specialise = settings->xnnpack_only ? NULL : specialise,
                         .step_bytes = sizeof(tern_cpu_task),
                         .details = options,
                         .needs = needs,
                         .choose_method = settings->xnnpack_only ? NULL : choose_method};
}

static float *locate(const tern_cpu_runner *cpu, int buffer, int64_t offset) {
    if (buffer == TERN_NO_BUFFER) {
        return NULL;
    }
    const tern_cpu_place *place = &cpu->current->places[buffer];
    return (float *)(*place->region + place->offset + offset);
}

static void locate_operands(const tern_cpu_runner *cpu, tern_cpu_task *task) {
    for (int j = 0; j < TERN_MAX_INPUTS; j++) {
        task->in[j] = locate(cpu, task->step.inputs[j].buffer, task->in_offsets[j]);
    }
    for (int j = 0; j < TERN_MAX_OUTPUTS; j++) {
        task->out[j] = locate(cpu, task->step.outputs[j].buffer, task->out_offsets[j]);
    }
    task->scratch = locate(cpu, task->step.scratch, 0);
}

/* A crop's first step cuts it from the frame, and learns there whether a box has filled its slot. */
static bool is_wanted(tern_cpu_runner *cpu, const tern_cpu_task *task) {
    const tern_step *step = &task->step;
    if (step->crop != 0 && step->op == TERN_OP_IMAGE) {
        const float *placement = locate(cpu, step->inputs[1].buffer, task->in_offsets[1]);
        cpu->wants_crop[step->crop] = tern_cpu_integers(placement)[TERN_IS_WANTED_WORD] != 0;
    }
    return step->crop == 0 || cpu->wants_crop[step->crop];
}

/* Each step's time runs from the end of the one before, so that together they leave no gaps. */
static void run_frame(void *context) {
    tern_cpu_runner *cpu = context;
    uint64_t callers_mode = tern_cpu_flush_denormals();
    double start = cpu->step_ms ? tern_clock_ms() : 0;
    for (int i = 0; i < cpu->current->task_count; i++) {
        tern_cpu_task *task = &cpu->current->tasks[i];
        if (is_wanted(cpu, task)) {
            locate_operands(cpu, task);
            task->method->run(task);
        }
        if (cpu->step_ms) {
            double end = tern_clock_ms();
            cpu->step_ms[i] = end - start;
            start = end;
        }
    }
    tern_cpu_set_float_mode(callers_mode);
}

static void close_cpu(tern_runner *runner) {
    tern_cpu_runner *cpu = (tern_cpu_runner *)runner;
    tern_worker_stop(&cpu->worker);
    free(cpu->arena);
    free(cpu->state);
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

static tern_status open_cpu(const tern_settings *settings, const tern_runner *sibling, tern_runner **runner,
                            tern_error *error) {
    (void)sibling;
    TERN_TRY(start_xnnpack(error));
    tern_cpu_runner *cpu = calloc(1, sizeof *cpu);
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

/* Points the outputs that are not bound at their places in the arena. */
static void use(tern_runner *runner, tern_executable *executable) {
    tern_cpu_runner *cpu = (tern_cpu_runner *)runner;
    cpu->current = (tern_cpu_executable *)executable;
    for (int i = 0; i < cpu->current->output_count; i++) {
        const struct tern_cpu_output *output = &cpu->current->outputs[i];
        tern_cpu_port *port = &cpu->current->ports[output->port];
        port->arena_offset = output->arena_offset;
        if (!port->is_bound) {
            port->address = cpu->arena + output->arena_offset;
        }
    }
}

static tern_status resize_arena(tern_runner *runner, size_t bytes, tern_error *error) {
    tern_cpu_runner *cpu = (tern_cpu_runner *)runner;
    char *arena = tern_cpu_allocate(bytes);
    if (!arena) {
        return tern_fail(error, TERN_OUT_OF_MEMORY, "could not allocate %zu bytes for tensors", bytes);
    }
    size_t kept = bytes < cpu->arena_bytes ? bytes : cpu->arena_bytes;
    if (kept > 0) {
        memcpy(arena, cpu->arena, kept); /* The last run's outputs are among these. */
    }
    free(cpu->arena);
    memset(arena + kept, 0, bytes - kept); /* Touches every page now, so that no run has to. */
    cpu->arena = arena;
    cpu->arena_bytes = bytes;
    if (cpu->current) {
        use(runner, &cpu->current->base);
    }
    return TERN_OK;
}

static void free_weights(void *runner, tern_weight_block *block) {
    (void)runner;
    free(block->memory);
}

static void *host_memory(tern_runner *runner, int port) {
    return ((tern_cpu_runner *)runner)->current->ports[port].address;
}

static tern_status bind_port(tern_runner *runner, int index, const tern_buffer *buffer, tern_error *error) {
    tern_cpu_runner *cpu = (tern_cpu_runner *)runner;
    if (buffer && (buffer->kind != TERN_BUFFER_ADDRESS || !buffer->address)) {
        return tern_fail(error, TERN_INVALID_ARGUMENT,
                         "must be an address, and not NULL, since the engine is on the CPU");
    }
    tern_cpu_port *port = &cpu->current->ports[index];
    char *own_memory = port->input_memory ? port->input_memory : cpu->arena + port->arena_offset;
    port->address = buffer ? (char *)buffer->address + buffer->offset : own_memory;
    port->is_bound = buffer != NULL;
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

static void release_frame(tern_runner *runner, const tern_frame_import *import) {
    (void)runner, (void)import; /* The CPU reads the caller's memory where it is, and holds nothing for it. */
}

static tern_status read_arena(tern_runner *runner, size_t offset, size_t size, void *to, tern_error *error) {
    (void)error;
    memcpy(to, ((tern_cpu_runner *)runner)->arena + offset, size);
    return TERN_OK;
}

static tern_status submit(tern_runner *runner, const tern_submission *submission, tern_error *error) {
    tern_cpu_runner *cpu = (tern_cpu_runner *)runner;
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
    tern_cpu_runner *cpu = (tern_cpu_runner *)runner;
    if (!cpu->in_background || tern_worker_wait(&cpu->worker, timeout_ns)) {
        return TERN_OK;
    }
    return tern_fail(error, TERN_STILL_RUNNING, "the run has not finished yet");
}

const tern_backend tern_cpu_backend = {.target = target_for,
                                       .list_packs = tern_cpu_list_packs,
                                       .open = open_cpu,
                                       .close = close_cpu,
                                       .resize_arena = resize_arena,
                                       .prepare = tern_cpu_prepare,
                                       .unload = tern_cpu_unload,
                                       .free_weights = free_weights,
                                       .use = use,
                                       .host_memory = host_memory,
                                       .bind = bind_port,
                                       .import_frame = import_frame,
                                       .use_frame = use_frame,
                                       .release_frame = release_frame,
                                       .read_arena = read_arena,
                                       .submit = submit,
                                       .wait = wait_for_run};
