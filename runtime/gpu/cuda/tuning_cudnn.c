/* Autotunes convolutions between cuDNN's algorithms and tern's own kernel, and hands over those that cuDNN wins. */
#include "base/table.h"
#include "base/tuning_results.h"
#include "gpu/cuda/tuning.h"
#include "gpu/tuner.h"

enum { MOST_WORKSPACE = 32 << 20 };

/* A tuning result is one of cuDNN's algorithms, or one of these reasons why the layer stays with tern's kernel. */
enum { SLOWER = -1, DISAGREES = -2, DECLINES = -3 };

/* The key under which the results say which cuDNN they are about. */
enum { VERSION_KEY };

/* The algorithms that are tried. The others need planar tensors, or a workspace many times the size of the input.
 * WINOGRAD_NONFUSED has tiles of 4x4, over which it would spread a NaN or a huge value. */
static const int algorithms[] = {CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM,
                                 CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM, CUDNN_CONVOLUTION_FWD_ALGO_WINOGRAD};
enum { FIRST_WINOGRAD = 2 };
_Static_assert(TERN_COUNT(algorithms) < TERN_MOST_CANDIDATES, "the tuner has room for these and tern's own kernel");

typedef struct tuning {
    tern_cuda_tuner *tuner;
    tern_cuda_choices *choices;
    tern_cudnn *cudnn;
    bool forced;
    bool was_started; /* By an earlier plan, which still needs it. */
    tern_tuning_results results;
    const uint64_t *keys; /* By step. */
    int *layers;          /* The steps that suit cuDNN. */
    int layer_count;
} tuning;

/* ---- Which layers suit it ---- */

/* With channels-last filters, cuDNN wants tensors with no gaps. Its tensor-core kernels fault on odd addresses. It
 * cannot follow a port when that is bound. */
static bool suits_operand(const tern_cuda_tuner *t, const tern_operand *operand) {
    tern_type filter_type = t->settings->precision == TERN_PRECISION_FP16 ? TERN_FLOAT16 : TERN_FLOAT32;
    return operand->type == filter_type && tern_is_in_arena(t->plan, operand->buffer) &&
           tern_view_is_dense(&operand->view, TERN_CHANNELS_LAST) && tern_cuda_operand_address(t, operand) % 16 == 0;
}

static tern_cudnn_shape shape_of(const tern_step *step) {
    const tern_dense_params *params = &step->params.dense;
    tern_cudnn_shape shape = {
        .half = step->outputs->type == TERN_FLOAT16, .groups = params->groups, .window = params->window};
    for (int axis = 0; axis < 4; axis++) {
        shape.input[axis] = (int)step->inputs[TERN_IN].view.shape.dims[axis];
        shape.output[axis] = (int)step->outputs->view.shape.dims[axis];
    }
    return shape;
}

static bool suits_step(const tern_cuda_tuner *t, int index) {
    const tern_step *step = &t->plan->steps[index];
    if (step->op != TERN_OP_CONV || step->params.dense.residual_shift || t->program->steps[index].is_cut) {
        return false;
    }
    const tern_operand *residual = &step->inputs[TERN_RESIDUAL];
    if (residual->buffer != TERN_NO_BUFFER &&
        tern_cuda_operand_address(t, residual) == tern_cuda_operand_address(t, step->outputs)) {
        return false; /* cuDNN would write its sums over the residual, before the epilogue had read it. */
    }
    tern_cudnn_shape s = shape_of(step);
    bool depthwise = tern_is_depthwise(&step->params.dense, &step->inputs[TERN_WEIGHTS].view.shape);
    bool suits = !depthwise && suits_operand(t, &step->inputs[TERN_IN]) && suits_operand(t, step->outputs);
    for (int axis = 0; axis < 2; axis++) { /* cuDNN pads both ends alike, which will do if it gives the same size. */
        int64_t room = s.input[2 + axis] + 2L * s.window.pad_begin[axis] - tern_window_extent(&s.window, axis);
        suits = suits && room >= 0 && room / s.window.stride[axis] + 1 == s.output[2 + axis];
    }
    return suits;
}

static void list_layers(tuning *u) {
    for (int i = 0; i < u->tuner->plan->step_count; i++) {
        if (suits_step(u->tuner, i)) {
            TERN_PUSH(u->tuner->job, u->layers, u->layer_count) = i;
        }
    }
}

/* ---- Trying them ---- */

/* The caller must pass the layer to tern_cudnn_forget(), even if this fails. */
static bool describe(const tern_cuda_tuner *t, int index, CUdeviceptr filters, tern_cudnn_layer *layer) {
    const tern_step *step = &t->plan->steps[index];
    tern_cudnn_shape shape = shape_of(step);
    layer->x = tern_cuda_operand_address(t, &step->inputs[TERN_IN]);
    layer->y = tern_cuda_operand_address(t, step->outputs);
    layer->weights = filters;
    layer->workspace = t->schedule->workspace;
    layer->workspace_size = t->schedule->workspace_size;
    return tern_cudnn_describe(&t->schedule->shared->cudnn, &shape, layer);
}

/* The task's launch is the epilogue, which is left out if it has nothing to do. */
static void attach_layer(tern_cuda_task *task, tern_cudnn_layer layer) {
    const tern_gemm_finish_parameters *k = &task->launch.parameters.gemm_finish;
    bool adds_anything = k->bias.present || k->residual.type != TERN_ABSENT;
    bool activates = tern_has_activation(&k->epilogue);
    bool requantises = k->epilogue.last.scale != 0;
    if (!adds_anything && !activates && !requantises) {
        task->launch.arguments.groups = 0;
    }
    task->layer = layer;
}

/* Returns the layer's tuning result. */
static int tune_layer(const tuning *u, int index) {
    tern_cuda_tuner *t = u->tuner;
    tern_cudnn_layer *layer = &t->schedule->shared->candidate_layer;
    int own = u->choices->variants[index];
    int results[TERN_MOST_CANDIDATES]; /* By candidate: the tuning result if that one is fastest. */
    int failure = DECLINES;
    /* It is cuDNN's sums that are judged, so any activation gives way to one that hides no error. */
    tern_epilogue epilogue = t->plan->steps[index].params.dense.epilogue;
    if (tern_has_activation(&epilogue)) {
        epilogue.activation = TERN_FN_LEAKY_RELU;
        epilogue.arguments[0] = 0.5F;
    }
    tern_cuda_begin_comparison(t, index, epilogue, own);
    if (!u->forced && tern_cuda_try(t, tern_cuda_candidate_for(t, own, false)) == TERN_AGREES) {
        results[0] = SLOWER;
    }
    int own_count = t->candidate_count;
    bool needs_filters = true;
    if (!describe(t, index, t->trial_weights, layer)) {
        return DECLINES;
    }
    for (int i = 0; i < TERN_COUNT(algorithms); i++) {
        layer->algorithm = (cudnnConvolutionFwdAlgo_t)algorithms[i];
        if (i >= FIRST_WINOGRAD && t->trial.step.params.dense.exact) {
            break;
        }
        if (tern_cudnn_workspace(u->cudnn, layer) > u->tuner->schedule->workspace_size) {
            continue;
        }
        tern_cuda_candidate candidate = tern_cuda_candidate_for(t, TERN_VARIANT_LIBRARY, needs_filters);
        needs_filters = false;
        attach_layer(candidate.tasks, *layer);
        results[t->candidate_count] = algorithms[i];
        if (tern_cuda_try(t, candidate) == TERN_DISAGREES) {
            failure = DISAGREES;
        }
    }
    if (t->candidate_count == own_count) {
        return failure;
    }
    return results[tern_cuda_fastest(t)];
}

static int choice_for(const tuning *u, int index) {
    return tern_tuning_result_for(&u->results, u->keys[index]);
}

static bool may_win_any(const tuning *u) {
    for (int i = 0; i < u->layer_count; i++) {
        if (choice_for(u, u->layers[i]) >= 0 || choice_for(u, u->layers[i]) == TERN_UNDECIDED) {
            return true;
        }
    }
    return false;
}

/* Loads cuDNN, and drops any tuning results that were for another version of it. */
static tern_status start_cudnn(tuning *u, size_t workspace_size, tern_error *error) {
    tern_cuda_device *device = &u->tuner->schedule->shared->device;
    if (!u->was_started) {
        TERN_TRY(tern_cudnn_find(&device->gpu, u->cudnn, error));
    }
    int version = (int)u->cudnn->cudnnGetVersion();
    if (tern_tuning_result_for(&u->results, VERSION_KEY) != version) {
        u->results.count = 0;
        tern_tuning_results_add(&u->results, VERSION_KEY, version);
    }
    if (!u->layer_count) {
        return TERN_OK;
    }
    CUdeviceptr workspace = 0;
    if (workspace_size && device->cu.cuMemAlloc_v2(&workspace, workspace_size) != CUDA_SUCCESS) {
        return tern_fail(error, TERN_BACKEND_UNAVAILABLE, "there is no memory to try %s in", u->cudnn->version);
    }
    u->tuner->schedule->workspace = workspace;
    u->tuner->schedule->workspace_size = workspace_size;
    return u->was_started ? TERN_OK : tern_cudnn_start(device, u->cudnn, error);
}

/* Returns the workspace that the layer needs, or SIZE_MAX if it stays with tern's kernel. */
static size_t choose_for(tuning *u, int index) {
    tern_cuda_tuner *t = u->tuner;
    tern_cudnn_layer *layer = &t->schedule->shared->candidate_layer;
    if (choice_for(u, index) == TERN_UNDECIDED) {
        tern_report_progress(t->settings, "trying cuDNN", index, t->plan->step_count);
        tern_tuning_results_add(&u->results, u->keys[index], tune_layer(u, index));
    }
    tern_cuda_forget_candidates(t->schedule);
    int algorithm = choice_for(u, index);
    if (algorithm < 0 || !describe(t, index, t->trial_weights, layer)) {
        return SIZE_MAX;
    }
    layer->algorithm = (cudnnConvolutionFwdAlgo_t)algorithm;
    size_t needed = tern_cudnn_workspace(u->cudnn, layer);
    if (needed > u->tuner->schedule->workspace_size) {
        return SIZE_MAX;
    }
    u->choices->variants[index] = TERN_VARIANT_LIBRARY;
    u->choices->algorithms[index] = algorithm;
    return needed;
}

/* Keeps no more workspace than the winners need. Returns how many those are. */
static int choose_layers(tuning *u) {
    const tern_cuda_device *device = &u->tuner->schedule->shared->device;
    size_t most = 0;
    int winners = 0;
    for (int i = 0; i < u->layer_count; i++) {
        size_t needed = choose_for(u, u->layers[i]);
        if (needed == SIZE_MAX) {
            continue;
        }
        most = needed > most ? needed : most;
        winners++;
    }
    tern_cuda_forget_candidates(u->tuner->schedule);
    tern_tuning_results_store(&u->results);
    tern_cuda_free(device, &u->tuner->schedule->workspace);
    if (most) {
        tern_cuda_allocate(u->tuner->job, device, (int64_t)most, "cuDNN", &u->tuner->schedule->workspace);
    }
    u->tuner->schedule->workspace_size = most;
    return winners;
}

const char *tern_cuda_tune_cudnn(tern_cuda_tuner *t, size_t spare_bytes, tern_cuda_choices *choices) {
    if (t->settings->cudnn == TERN_CUDNN_OFF) {
        return "cuDNN is off";
    }
    tuning u = {.tuner = t,
                .choices = choices,
                .cudnn = &t->schedule->shared->cudnn,
                .forced = t->settings->cudnn == TERN_CUDNN_FORCE};
    u.was_started = u.cudnn->handle != NULL;
    list_layers(&u);
    if (!u.layer_count && !u.forced) {
        return "no layer suits cuDNN";
    }

    /* Merely loading cuDNN takes up to 280 MB, so the cache is asked first. */
    size_t allowed_bytes = spare_bytes < MOST_WORKSPACE ? spare_bytes : MOST_WORKSPACE;
    size_t workspace_size = allowed_bytes / TERN_GPU_ALIGNMENT * TERN_GPU_ALIGNMENT;
    uint64_t terms[] = {workspace_size, u.forced, t->settings->precision, TERN_COUNT(algorithms)};
    u.results = tern_tuning_results_read(t->job, t->settings->cache,
                                         tern_hash(t->schedule->shared->kernels.key, terms, sizeof terms));
    u.keys = tern_gpu_step_keys(t->job, t->plan, t->program);
    if (!may_win_any(&u) && !u.forced) {
        return "cuDNN is not loaded, since the cache says that no layer gains";
    }

    tern_error problem;
    tern_status status = start_cudnn(&u, workspace_size, &problem);
    int winners = status == TERN_OK ? choose_layers(&u) : 0;
    int wrong = 0;
    if (!winners) {
        tern_cuda_free(&t->schedule->shared->device, &t->schedule->workspace);
        t->schedule->workspace_size = 0;
    }
    if (!winners && !u.was_started) {
        tern_cudnn_stop(u.cudnn);
    }
    if (status != TERN_OK && u.forced) {
        tern_stop(t->job, status, "cuDNN is forced, but %s; install it, or set cudnn to auto", problem.message);
    }
    if (status != TERN_OK) {
        return tern_format(t->job, "%s", problem.message);
    }
    for (int i = 0; i < u.layer_count; i++) {
        if (choice_for(&u, u.layers[i]) == DISAGREES) {
            wrong++;
        }
    }
    return tern_format(t->job, "%s runs %d of the %d layers that suit it%s", u.cudnn->version, winners, u.layer_count,
                       wrong ? tern_format(t->job, ", and gave wrong numbers for %d", wrong) : "");
}

void tern_cuda_attach_cudnn(const tern_cuda_tuner *t, const tern_cuda_choices *choices, const tern_gpu_program *program,
                            const CUdeviceptr *packs) {
    const tern_cuda_schedule *s = t->schedule;
    for (tern_cuda_task *task = s->tasks; task < s->tasks + s->task_count; task++) {
        int index = task->launch.step;
        if (choices->variants[index] != TERN_VARIANT_LIBRARY) {
            continue;
        }
        if (!describe(t, index, packs[program->steps[index].first_pack], &task->layer)) {
            tern_stop(t->job, TERN_BACKEND_UNAVAILABLE, "%s could not describe a layer; set cudnn to off",
                      s->shared->cudnn.version);
        }
        task->layer.algorithm = (cudnnConvolutionFwdAlgo_t)choices->algorithms[index];
        attach_layer(task, task->layer);
    }
}
