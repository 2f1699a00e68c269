/* The CUDA back end's entry points. Opening loads the kernels. Preparing a plan records a CUDA graph; see
 * loading.c. A run then launches that graph. */
#include "gpu/cuda/backend.h"

#include "gpu/cuda/kernel_rules.h"
#include "gpu/cuda/loading.h"
#include <stdlib.h>

enum { GROUPS_PER_MULTIPROCESSOR = 8 };

typedef struct cuda_runner {
    tern_runner base;
    tern_cuda_shared shared;
    tern_cuda_schedule *current;
    tern_gpu_limits limits;
    tern_settings settings;
    /* The arguments of the job that is under way. */
    tern_loading *loading;
    size_t wanted_arena_bytes;
    CUevent handover; /* Between the caller's stream and the engine's. */
    double *step_ms;
    CUresult failure; /* Once set, nothing more is submitted. */
} cuda_runner;

static tern_gpu_limits limits_for(const tern_settings *settings, int sm, int multiprocessors, tern_gpu_math best_math) {
    bool half = settings->precision == TERN_PRECISION_FP16;
    return (tern_gpu_limits){.rules = &tern_cuda_kernel_rules,
                             .range = INT32_MAX,
                             .slots = TERN_GPU_SLOTS,
                             .busy_groups = GROUPS_PER_MULTIPROCESSOR * multiprocessors,
                             .half = half,
                             .adds_in_place = true,
                             .multiprocessors = multiprocessors,
                             .plain_only = settings->tuning == TERN_TUNING_PLAIN,
                             .has_patch_kernels = tern_cuda_has_patch_kernels(sm),
                             .best_math = best_math};
}

static bool wants_int8(const tern_settings *settings, int sm) {
    return settings->has_int8 && settings->tuning != TERN_TUNING_PLAIN && tern_cuda_has_int8(sm);
}

/* To plan without a device. Unless the profile says, it has as many as a Nano, a TX2, a Xavier NX or an Orin Nano. */
static int planned_multiprocessors(const tern_settings *settings) {
    if (settings->hardware.multiprocessors > 0) {
        return settings->hardware.multiprocessors;
    }
    switch (settings->hardware.sm) {
    case 53:
        return 1;
    case 62:
        return 2;
    case 72:
        return 6;
    default:
        return 8;
    }
}

static tern_target target_for(tern_job *job, const tern_settings *settings, const tern_runner *runner) {
    tern_gpu_limits *limits = TERN_NEW(job, tern_gpu_limits, 1);
    if (runner) {
        *limits = ((const cuda_runner *)runner)->limits;
    } else {
        *limits = limits_for(settings, settings->hardware.sm, planned_multiprocessors(settings),
                             tern_cuda_best_math(settings->hardware.sm, settings->precision));
        limits->splits_matmuls = tern_cuda_wants_split(settings, settings->hardware.sm);
        limits->int8 = wants_int8(settings, settings->hardware.sm);
    }
    return tern_gpu_target((tern_device){TERN_DEVICE_CUDA, 0}, limits);
}

/* Enters the context in order to free something, and waits for the work that is under way. Freeing waits for the GPU
 * too, so a hung one is not entered, and what it still uses is left to the driver at exit. */
static void enter_to_free(cuda_runner *r) {
    tern_cuda_device *device = &r->shared.device;
    r->base.is_hung = r->base.is_hung || r->failure == CUDA_ERROR_TIMEOUT;
    if (r->base.is_hung || !device->stream || tern_cuda_enter(device) != CUDA_SUCCESS) {
        return;
    }
    if (tern_cuda_wait(device, TERN_WAIT_FOREVER) == CUDA_ERROR_TIMEOUT) {
        r->failure = CUDA_ERROR_TIMEOUT;
        r->base.is_hung = true;
        tern_cuda_leave(device);
    }
}

static bool any_uses_cudnn(const cuda_runner *r) {
    for (const tern_executable *executable = r->base.executables; executable; executable = executable->next) {
        if (tern_cuda_uses_cudnn((const tern_cuda_schedule *)executable)) {
            return true;
        }
    }
    return false;
}

static void unload(tern_runner *runner, tern_executable *executable) {
    cuda_runner *r = (cuda_runner *)runner;
    tern_cuda_device *device = &r->shared.device;
    enter_to_free(r);
    tern_cuda_free_schedule((tern_cuda_schedule *)executable);
    tern_remove_executable(runner, executable);
    if (device->entered && !any_uses_cudnn(r)) {
        tern_cudnn_stop(&r->shared.cudnn);
    }
    tern_cuda_leave(device);
}

static void free_weights(void *runner, tern_weight_block *block) {
    cuda_runner *r = runner;
    tern_cuda_device *device = &r->shared.device;
    if (block->is_abandoned) {
        return;
    }
    enter_to_free(r);
    if (device->entered) {
        tern_cuda_free(device, &(CUdeviceptr){block->device_address});
    }
    tern_cuda_leave(device);
}

static void close_cuda(tern_runner *runner) {
    cuda_runner *r = (cuda_runner *)runner;
    tern_cuda_device *device = &r->shared.device;
    enter_to_free(r);
    if (r->base.is_hung) {
        device->context = NULL;
    }
    if (device->entered) {
        tern_cuda_destroy_event(device, r->handover);
        tern_cuda_unload_kernels(device, &r->shared.kernels);
        tern_cuda_free(device, &r->shared.arena);
        tern_cuda_free(device, &r->shared.state);
    }
    tern_cuda_close(device);
    free(r);
}

static CUresult poll(const tern_cuda_device *device) {
    return device->stream && device->entered ? tern_cuda_wait(device, 0) : CUDA_SUCCESS;
}

/* cuDNN's errors do not tell a dead context from a lesser fault, so this asks the stream. */
static CUresult true_cause(const tern_cuda_device *device, CUresult result) {
    CUresult state = poll(device);
    return tern_cuda_is_fatal(state) ? state : result;
}

static void require_live_context(tern_job *job, void *context) {
    const tern_cuda_device *device = context;
    tern_cuda_require(job, &device->cu, true_cause(device, CUDA_SUCCESS), "loading the model");
}

static void leave_context(tern_job *job, void *context) {
    tern_cuda_device *device = context;
    tern_cuda_require(job, &device->cu, tern_cuda_leave(device), "leaving the context");
}

/* Runs a part of loading, and leaves the context however that ends. */
static tern_status attempt(cuda_runner *r, void (*work)(tern_job *job, void *runner), tern_error *error) {
    tern_pool pool = {0};
    tern_cuda_device *device = &r->shared.device;
    tern_status status = tern_attempt(&pool, work, r, error);
    if (status == TERN_RESTART_PROCESS && poll(device) == CUDA_ERROR_NOT_READY) {
        r->failure = CUDA_ERROR_TIMEOUT; /* So closing does not wait again. */
    }
    if (status == TERN_BACKEND_UNAVAILABLE && tern_attempt(&pool, require_live_context, device, error) != TERN_OK) {
        status = TERN_RESTART_PROCESS;
    }
    if (status == TERN_OK) {
        status = tern_attempt(&pool, leave_context, device, error);
    } else {
        tern_cuda_leave(device);
    }
    tern_pool_free(&pool);
    return status;
}

static void find_device(tern_job *job, void *device) {
    tern_cuda_find(job, device);
}

int tern_cuda_integrated_sm(void) {
    tern_pool pool = {0};
    tern_cuda_device device = {0};
    bool found = tern_attempt(&pool, find_device, &device, NULL) == TERN_OK;
    tern_pool_free(&pool);
    return found && device.gpu.integrated ? device.gpu.sm : 0;
}

/* Returns what the engine's precision is multiplied with. */
static tern_gpu_math load_gemm_kernels(tern_job *job, cuda_runner *r) {
    tern_cuda_shared *s = &r->shared;
    tern_gpu_math math = tern_cuda_best_math(s->device.gpu.sm, r->settings.precision);
    if (r->settings.tuning == TERN_TUNING_PLAIN || math == TERN_MATH_FP32) {
        return TERN_MATH_FP32;
    }
    const char *problem = tern_cuda_load_gemms(job, &s->device, &r->settings, &s->kernels);
    r->base.lacks_kernels |= problem != NULL;
    if (problem) {
        tern_append(r->base.details, sizeof r->base.details, "; %s, since its kernels did not load (%.250s)",
                    math == TERN_MATH_SPLIT ? "FP32 uses no tensor cores" : "FP16 is multiplied as FP32", problem);
    } else {
        tern_append(r->base.details, sizeof r->base.details, ", and for %s from the %s",
                    math == TERN_MATH_HALF2 ? "half2" : "tensor cores", s->kernels.gemms.origin);
    }
    return problem ? TERN_MATH_FP32 : math;
}

static bool load_split_kernels(tern_job *job, cuda_runner *r) {
    tern_cuda_shared *s = &r->shared;
    if (!tern_cuda_wants_split(&r->settings, s->device.gpu.sm)) {
        return false;
    }
    const char *problem = tern_cuda_load_split(job, &s->device, &r->settings, &s->kernels);
    r->base.lacks_kernels |= problem != NULL;
    if (problem) {
        tern_append(r->base.details, sizeof r->base.details,
                    "; FP32 matmuls use no tensor cores, since their kernels did not load (%.150s)", problem);
    }
    return !problem;
}

static bool load_int8_kernels(tern_job *job, cuda_runner *r) {
    tern_cuda_shared *s = &r->shared;
    if (!wants_int8(&r->settings, s->device.gpu.sm)) {
        return false;
    }
    const char *problem = tern_cuda_load_int8(job, &s->device, &r->settings, &s->kernels);
    r->base.lacks_kernels |= problem != NULL;
    if (problem) {
        tern_append(r->base.details, sizeof r->base.details,
                    "; 8-bit layers compute in floats, since their kernels did not load (%.200s)", problem);
    } else {
        tern_append(r->base.details, sizeof r->base.details, ", and for 8 bits from the %s", s->kernels.int8.origin);
    }
    return !problem;
}

static void open_device(tern_job *job, void *runner) {
    cuda_runner *r = runner;
    tern_cuda_device *device = &r->shared.device;
    const tern_cuda_gpu *gpu = &device->gpu;
    tern_cuda_find(job, device);
    tern_cuda_open(job, device, r->settings.priority);
    tern_cuda_load_base(job, device, &r->settings, &r->shared.kernels);
    tern_cuda_create_event(job, device, CU_EVENT_DISABLE_TIMING, &r->handover);
    tern_append(r->base.device_name, sizeof r->base.device_name, "%s", gpu->name);
    tern_append(r->base.details, sizeof r->base.details, "sm_%d, driver of CUDA %d.%d; kernels from the %s", gpu->sm,
                gpu->driver / 1000, gpu->driver % 1000 / 10, r->shared.kernels.base.origin);
    r->limits = limits_for(&r->settings, gpu->sm, gpu->multiprocessors, load_gemm_kernels(job, r));
    r->limits.splits_matmuls = load_split_kernels(job, r);
    r->limits.int8 = load_int8_kernels(job, r);
}

static tern_status open_cuda(const tern_settings *settings, const tern_runner *sibling, tern_runner **runner,
                             tern_error *error) {
    (void)sibling; /* Every engine is in the primary context, so each can read what another allocates. */
    cuda_runner *r = calloc(1, sizeof *r);
    if (!r) {
        return tern_fail(error, TERN_OUT_OF_MEMORY, "could not allocate the CUDA back end");
    }
    r->settings = *settings;
    tern_status status = attempt(r, open_device, error);
    if (status == TERN_OK) {
        *runner = &r->base;
    } else {
        close_cuda(&r->base);
    }
    return status;
}

/* Leaves the context, and ends the engine if anything failed. */
static tern_status conclude(cuda_runner *r, CUresult result, tern_error *error) {
    if (result == CUDA_ERROR_UNKNOWN) {
        result = true_cause(&r->shared.device, result);
    }
    CUresult left = tern_cuda_leave(&r->shared.device);
    r->failure = result ? result : left;
    if (!r->failure) {
        return TERN_OK;
    }
    bool fatal = tern_cuda_is_fatal(r->failure);
    return tern_fail(error, fatal ? TERN_RESTART_PROCESS : TERN_RECREATE_ENGINE, "%s during a run on %s; %s",
                     tern_cuda_result_text(&r->shared.device.cu, r->failure), r->base.device_name,
                     fatal ? "restart the process to use CUDA again" : "destroy this engine and create another");
}

static CUresult enter(cuda_runner *r) {
    return r->failure ? r->failure : tern_cuda_enter(&r->shared.device);
}

static void load_plan(tern_job *job, void *runner) {
    cuda_runner *r = runner;
    tern_cuda_require(job, &r->shared.device.cu, tern_cuda_enter(&r->shared.device), "entering the context");
    tern_cuda_schedule *schedule = tern_add_executable(job, &r->base, r->loading, sizeof *schedule);
    schedule->shared = &r->shared;
    tern_cuda_load_plan(job, r->loading, schedule);
}

static tern_status prepare(tern_runner *runner, tern_loading *loading, tern_error *error) {
    cuda_runner *r = (cuda_runner *)runner;
    r->loading = loading;
    return r->failure ? conclude(r, r->failure, error) : attempt(r, load_plan, error);
}

/* A graph holds addresses, so each is recorded again. Only the allocation can fail and leave the engine usable. */
static void move_arena(tern_job *job, void *runner) {
    cuda_runner *r = runner;
    tern_cuda_device *device = &r->shared.device;
    CUdeviceptr old_arena = r->shared.arena;
    tern_cuda_require(job, &device->cu, tern_cuda_enter(device), "entering the context");
    tern_cuda_allocate(job, device, (int64_t)r->wanted_arena_bytes, "the arena", &r->shared.arena);
    for (tern_executable *executable = r->base.executables; executable && !r->failure; executable = executable->next) {
        tern_cuda_move_tasks((tern_cuda_schedule *)executable, old_arena, r->shared.arena);
        r->failure = tern_cuda_record_run((tern_cuda_schedule *)executable);
    }
    if (r->failure != CUDA_ERROR_TIMEOUT) {
        tern_cuda_free(device, &old_arena);
    }
}

static tern_status resize_arena(tern_runner *runner, size_t bytes, tern_error *error) {
    cuda_runner *r = (cuda_runner *)runner;
    r->wanted_arena_bytes = bytes;
    if (!r->failure) {
        TERN_TRY(attempt(r, move_arena, error));
    }
    return conclude(r, r->failure, error);
}

static void use(tern_runner *runner, tern_executable *executable) {
    ((cuda_runner *)runner)->current = (tern_cuda_schedule *)executable;
}

static void *host_memory(tern_runner *runner, int port) {
    return tern_cuda_host_memory(((cuda_runner *)runner)->current->ports, port);
}

static tern_status check_buffer(cuda_runner *r, const tern_buffer *buffer, int64_t size, tern_error *error) {
    CUresult entered = enter(r);
    tern_status status = buffer && !entered ? tern_cuda_check_buffer(&r->shared.device, buffer, size, error) : TERN_OK;
    tern_error problem;
    if (conclude(r, entered, &problem) != TERN_OK) {
        return tern_fail(error, problem.status, "cannot be bound: %s", problem.message);
    }
    return status;
}

static tern_status bind(tern_runner *runner, int port, const tern_buffer *buffer, tern_error *error) {
    cuda_runner *r = (cuda_runner *)runner;
    TERN_TRY(check_buffer(r, buffer, r->current->ports->port_list[port].size, error));
    tern_cuda_bind(r->current->ports, port, buffer);
    return TERN_OK;
}

/* Kernels read whole words, so the port starts at the one that holds the frame's first byte. */
static tern_status import_frame(tern_runner *runner, tern_frame_import *import, tern_error *error) {
    tern_buffer *memory = &import->memory;
    if (memory->kind == TERN_BUFFER_HANDLE) {
        return tern_fail(error, TERN_INVALID_ARGUMENT,
                         "is a dma-buf, but CUDA takes an address; map it through EGL, or copy each frame into a "
                         "buffer that the engine lends");
    }
    if (!tern_same_device(memory->device, (tern_device){TERN_DEVICE_CUDA, 0})) {
        return tern_fail(error, TERN_INVALID_ARGUMENT,
                         "is on %s, but the engine is on cuda:0; give a CUDA address, or copy each frame into a buffer "
                         "that the engine lends",
                         tern_device_text(memory->device).text);
    }
    import->start = (int32_t)(((uintptr_t)memory->address + memory->offset) % sizeof(int32_t));
    memory->offset -= (size_t)import->start;
    return check_buffer((cuda_runner *)runner, memory,
                        tern_round_up(import->start + (int64_t)import->bytes, sizeof(int32_t)), error);
}

static void use_frame(tern_runner *runner, int port, const tern_frame_import *import) {
    tern_cuda_memory *memory = ((cuda_runner *)runner)->current->ports;
    if (import) {
        tern_cuda_bind(memory, port, &import->memory);
    } else {
        tern_cuda_lend(memory, port);
    }
}

static void release_frame(tern_runner *runner, const tern_frame_import *import) {
    (void)runner, (void)import; /* Kernels read the caller's memory where it is, and nothing is held for it. */
}

static tern_status read_arena(tern_runner *runner, size_t offset, size_t size, void *to, tern_error *error) {
    cuda_runner *r = (cuda_runner *)runner;
    const tern_cuda_device *d = &r->shared.device;
    CUresult result = enter(r);
    if (!result) {
        result = d->cu.cuMemcpyDtoHAsync_v2(to, r->shared.arena + offset, size, d->stream);
    }
    return conclude(r, result ? result : tern_cuda_wait(d, TERN_WAIT_FOREVER), error);
}

/* Makes the stream `to` wait for all that `from` has been given so far. */
static CUresult hand_over(const cuda_runner *r, CUstream from, CUstream to) {
    TERN_CUDA_TRY(r->shared.device.cu.cuEventRecord(r->handover, from));
    return r->shared.device.cu.cuStreamWaitEvent(to, r->handover, 0);
}

static CUresult start_run(cuda_runner *r, const tern_stream *callers) {
    const tern_cuda_schedule *s = r->current;
    const tern_cuda_device *device = &r->shared.device;
    TERN_CUDA_TRY(enter(r));
    if (callers) {
        TERN_CUDA_TRY(hand_over(r, callers->handle, device->stream));
    }
    TERN_CUDA_TRY(tern_cuda_send_inputs(device, s->ports, s->port_bytes));
    TERN_CUDA_TRY(tern_cuda_start_run(s, r->step_ms != NULL));
    if (callers) {
        TERN_CUDA_TRY(hand_over(r, device->stream, callers->handle));
    }
    return tern_cuda_fetch_outputs(device, s->ports, s->port_bytes);
}

static tern_status submit(tern_runner *runner, const tern_submission *submission, tern_error *error) {
    cuda_runner *r = (cuda_runner *)runner;
    r->step_ms = submission->step_ms;
    return conclude(r, start_run(r, submission->stream), error);
}

static tern_status wait_for_run(tern_runner *runner, uint64_t timeout_ns, tern_error *error) {
    cuda_runner *r = (cuda_runner *)runner;
    CUresult result = enter(r);
    if (!result) {
        result = tern_cuda_wait(&r->shared.device, timeout_ns);
    }
    if (result == CUDA_ERROR_NOT_READY) {
        TERN_TRY(conclude(r, CUDA_SUCCESS, error));
        return tern_fail(error, TERN_STILL_RUNNING, "the run has not finished yet");
    }
    if (!result) {
        tern_cuda_collect_outputs(r->current->ports, r->current->port_bytes);
    }
    if (!result && r->step_ms) {
        result = tern_cuda_read_stamps(r->current, r->step_ms);
    }
    return conclude(r, result, error);
}

const tern_backend tern_cuda_backend = {.target = target_for,
                                        .list_packs = tern_gpu_list_packs,
                                        .open = open_cuda,
                                        .close = close_cuda,
                                        .resize_arena = resize_arena,
                                        .prepare = prepare,
                                        .unload = unload,
                                        .free_weights = free_weights,
                                        .use = use,
                                        .host_memory = host_memory,
                                        .bind = bind,
                                        .import_frame = import_frame,
                                        .use_frame = use_frame,
                                        .release_frame = release_frame,
                                        .read_arena = read_arena,
                                        .submit = submit,
                                        .wait = wait_for_run};
