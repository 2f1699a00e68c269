#include "gpu/cuda/tuning.h"

#include "base/table.h"
#include "gpu/cuda/contest.h"
#include <string.h>

enum { MOST_WORKSPACE = 32 << 20, MOST_REMEMBERED = 2048, UNDECIDED = -100 };

typedef struct choice {
    uint64_t key;
    int64_t verdict;
} choice;

typedef struct candidate {
    const tern_step *step;
    tern_cuda_task *tasks;
    tern_cudnn_shape shape;
    uint64_t key; /* Equal for layers that behave alike. */
} candidate;

typedef struct tuning {
    tern_job *job;
    tern_cuda_frame *frame;
    bool forced;
    candidate *candidates;
    choice *choices; /* The oldest first. */
    int candidate_count, choice_count;
} tuning;

static int64_t filter_bytes(const tern_step *step) {
    return tern_shape_elements(&step->inputs[TERN_WEIGHTS].view.shape) * (int64_t)tern_type_size(step->outputs->type);
}

/* cuDNN's tensor-core kernels fault on odd addresses. */
static bool suits_cudnn(const tern_operand *operand, tern_cuda_slot slot, int *dims, int *pixel_stride) {
    for (int axis = 0; axis < 4; axis++) dims[axis] = (int)operand->view.shape.dims[axis];
    *pixel_stride = (int)tern_view_pixel_stride(&operand->view);
    return *pixel_stride > 0 && slot.address % 16 == 0 &&
           (*pixel_stride == dims[1] || *pixel_stride * tern_type_size(operand->type) % 16 == 0);
}

static bool is_candidate(candidate *c, int task_count) {
    const tern_step *step = c->step;
    const tern_operand *input = &step->inputs[TERN_IN], *residual = &step->inputs[TERN_RESIDUAL];
    const tern_cuda_slot *last = c->tasks[task_count - 1].launch.arguments.slots;
    int halves = c->tasks->launch.arguments.HALVES;
    bool one_type = input->type == step->outputs->type && (halves & 1) == (halves >> 1 & 1); /* With the weights. */
    if (step->op != TERN_OP_CONV || c->tasks->launch.kernel == TERN_CUDA_depthwise ||
        task_count != step->needs.dispatches || !one_type)
        return false;
    tern_cudnn_shape *s = &c->shape;
    *s =
        (tern_cudnn_shape){input->type == TERN_FLOAT16, step->params.dense.groups, .window = step->params.dense.window};
    bool suits = suits_cudnn(input, c->tasks->launch.arguments.slots[0], s->input, &s->input_pixel_stride) &&
                 suits_cudnn(step->outputs, last[3], s->output, &s->output_pixel_stride);
    for (int axis = 0; axis < 2; axis++) { /* Uneven pads will do if even ones give the same size. */
        int64_t room = s->input[2 + axis] + 2L * s->window.pad_begin[axis] - tern_window_extent(&s->window, axis);
        suits = suits && room >= 0 && room / s->window.stride[axis] + 1 == s->output[2 + axis];
    }
    int epilogue[] = {step->params.dense.epilogue.activation, residual->type, step->inputs[TERN_BIAS].type};
    c->key = tern_hash(tern_hash(TERN_HASH_START, s, sizeof *s), epilogue, sizeof epilogue);
    return suits;
}

/* cuDNN cannot follow a port when it is bound, and a contest overwrites its operands. */
static bool works_in_arena(const tern_plan *plan, const tern_step *step) {
    int buffers[] = {step->inputs[TERN_IN].buffer, step->inputs[TERN_RESIDUAL].buffer, step->outputs->buffer};
    for (int i = 0; i < TERN_COUNT(buffers); i++)
        if (buffers[i] != TERN_NO_BUFFER && !tern_is_in_arena(plan, buffers[i])) return false;
    return true;
}

/* cuDNN's filters take the place of tern's own, so steps that share those are left alone. */
static void list_candidates(tuning *t, const tern_plan *plan) {
    bool *shares = TERN_NEW(t->job, bool, plan->step_count);
    for (int i = 0; i < plan->step_count; i++)
        if (plan->steps[i].twin >= 0) shares[i] = shares[plan->steps[i].twin] = true;
    tern_cuda_task *tasks = t->frame->tasks;
    for (int first = 0, end = 0; first < t->frame->task_count; first = end) {
        int step = tasks[first].launch.step;
        while (end < t->frame->task_count && tasks[end].launch.step == step) end++;
        candidate c = {.step = &plan->steps[step], .tasks = &tasks[first]};
        if (!shares[step] && works_in_arena(plan, c.step) && is_candidate(&c, end - first))
            TERN_PUSH(t->job, t->candidates, t->candidate_count) = c;
    }
}

static int verdict_on(const tuning *t, const candidate *c) {
    for (int i = t->choice_count - 1; i >= 0; i--)
        if (t->choices[i].key == c->key) return (int)t->choices[i].verdict;
    return UNDECIDED;
}

/* The step's last launch has all the parameters of its epilogue. */
static tern_cuda_launch epilogue_of(const candidate *c) {
    tern_cuda_launch launch = c->tasks[c->step->needs.dispatches - 1].launch;
    tern_cuda_arguments *a = &launch.arguments;
    bool has_work = a->HAS_BIAS || a->ACTIVATION != TERN_FN_MOVE || a->slots[2].address;
    launch.kernel = TERN_CUDA_epilogue;
    a->groups =
        has_work ? (int)tern_divide_up(tern_divide_up(a->WIDTH, 4) * a->GROUPS * a->COUNT, TERN_GPU_THREADS) : 0;
    return launch;
}

typedef struct room {
    void *filters, *expected, *actual; /* On the host. */
    CUdeviceptr trial_filters;
} room;

/* The frame's spare task holds the rival, so that its descriptors are freed if the job stops. */
static void try_candidate(tuning *t, const candidate *c, const room *r) {
    tern_cuda_frame *f = t->frame;
    const tern_operand *weights = &c->step->inputs[TERN_WEIGHTS];
    const tern_cuda_slot *own = c->tasks->launch.arguments.slots;
    tern_cuda_task *rival = &f->tasks[f->task_count];
    rival->launch = epilogue_of(c);
    rival->layer = (tern_cudnn_layer){
        .x = own[0].address, .weights = r->trial_filters, .y = rival->launch.arguments.slots[3].address};
    tern_cuda_contest contest = {f, c->step, c->tasks, c->step->needs.dispatches, rival, r->expected, r->actual};

    tern_array source = tern_array_permute(weights->constant, TERN_CHANNELS_LAST),
               filters = tern_array_dense(c->step->outputs->type, r->filters, &source.view.shape);
    tern_array_copy(&filters, &source);
    tern_cuda_upload(t->job, &f->device, r->trial_filters, r->filters, filter_bytes(c->step));
    bool described = tern_cudnn_describe(&f->cudnn, &c->shape, &rival->layer);
    if (described && verdict_on(t, c) == UNDECIDED) {
        choice made = {c->key, tern_cuda_hold_contest(t->job, &contest, t->forced)};
        /* That may be for want of memory, so it is asked again next time. */
        if (made.verdict != TERN_CUDNN_DECLINES) TERN_PUSH(t->job, t->choices, t->choice_count) = made;
    }
    if (described && verdict_on(t, c) >= 0 && tern_cuda_rival_runs(t->job, &contest, verdict_on(t, c))) {
        rival->layer.weights = own[1].address;
        tern_cuda_upload(t->job, &f->device, rival->layer.weights, r->filters, filter_bytes(c->step));
        for (int i = 1; i < contest.own_count; i++) c->tasks[i].launch.arguments.groups = 0;
        *c->tasks = *rival;
        rival->layer = (tern_cudnn_layer){0};
    }
    tern_cudnn_forget(&f->cudnn, &rival->layer);
}

static bool may_win(const tuning *t, const candidate *c) {
    return verdict_on(t, c) >= 0 || verdict_on(t, c) == UNDECIDED;
}

/* If the cache says that no layer gains, cuDNN is never started, and costs no memory. */
static tern_status try_candidates(tuning *t, size_t workspace_size, tern_error *error) {
    tern_cuda_frame *f = t->frame;
    int64_t filters = 0, outputs = 0;
    for (int i = 0; i < t->candidate_count; i++) {
        const candidate *c = &t->candidates[i];
        if (may_win(t, c)) filters = tern_max(filters, filter_bytes(c->step));
        if (verdict_on(t, c) == UNDECIDED) outputs = tern_max(outputs, tern_cuda_span(c->step->outputs));
    }
    if (!filters) return TERN_OK;
    CUdeviceptr trial;
    if (f->device.cu.cuMemAlloc_v2(&trial, workspace_size + (size_t)filters) != CUDA_SUCCESS)
        return tern_fail(error, TERN_BACKEND_UNAVAILABLE, "there is no memory to try %s in", f->cudnn.version);
    f->cudnn.workspace = trial;
    f->cudnn.workspace_size = workspace_size;
    TERN_TRY(tern_cudnn_start(&f->device, &f->cudnn, error));
    room r = {tern_allocate(t->job, filters, 1), TERN_NEW(t->job, float, outputs), TERN_NEW(t->job, float, outputs),
              trial + workspace_size};
    for (int i = 0; i < t->candidate_count; i++)
        if (may_win(t, &t->candidates[i])) try_candidate(t, &t->candidates[i], &r);
    return TERN_OK;
}

/* Keeps no more than the winners need. Returns how many those are. */
static int shrink_workspace(const tuning *t) {
    tern_cudnn *cudnn = &t->frame->cudnn;
    size_t needed = 0;
    int winners = 0;
    for (int i = 0; i < t->candidate_count; i++) {
        const candidate *c = &t->candidates[i];
        if (!c->tasks->layer.convolution) continue;
        size_t size = tern_cudnn_workspace(cudnn, &c->tasks->layer);
        if (size > needed) needed = size < cudnn->workspace_size ? size : cudnn->workspace_size;
        winners++;
    }
    tern_cuda_record_tasks(t->frame, NULL, 0);
    if (!winners) tern_cudnn_stop(&t->frame->device, cudnn);
    tern_cuda_free(&t->frame->device, &cudnn->workspace);
    if (needed) tern_cuda_allocate(t->job, &t->frame->device, (int64_t)needed, "cuDNN", &cudnn->workspace);
    cudnn->workspace_size = needed;
    return winners;
}

static tern_status choose(tuning *t, tern_cache *cache, size_t workspace_size, tern_error *error) {
    tern_cuda_frame *f = t->frame;
    TERN_TRY(tern_cudnn_find(&f->device.gpu, &f->cudnn, error));
    uint64_t key = tern_hash(f->module.key + workspace_size + t->forced, f->cudnn.version, sizeof f->cudnn.version);
    tern_bytes known = cache ? tern_cache_find(cache, key) : (tern_bytes){0};
    for (size_t at = 0; at + sizeof(choice) <= known.size; at += sizeof(choice))
        memcpy(&TERN_PUSH(t->job, t->choices, t->choice_count), known.data + at, sizeof(choice));
    int remembered = t->choice_count;
    TERN_TRY(try_candidates(t, workspace_size, error));
    int kept = (int)tern_min(t->choice_count, MOST_REMEMBERED);
    if (cache && t->choice_count > remembered)
        tern_cache_store(cache, key,
                         (tern_bytes){(uint8_t *)&t->choices[t->choice_count - kept], kept * sizeof(choice)});
    return TERN_OK;
}

const char *tern_cuda_tune(tern_job *job, const tern_plan *plan, const tern_settings *settings, size_t spare_bytes,
                           tern_cuda_frame *frame) {
    if (settings->cudnn == TERN_CUDNN_OFF) return "cuDNN is off";
    tuning t = {.job = job, .frame = frame, .forced = settings->cudnn == TERN_CUDNN_FORCE};
    list_candidates(&t, plan);
    if (!t.candidate_count && !t.forced) return "no layer suits cuDNN";

    tern_error problem;
    size_t workspace_size = (spare_bytes < MOST_WORKSPACE ? spare_bytes : MOST_WORKSPACE) & -TERN_GPU_ALIGNMENT;
    tern_status status = choose(&t, settings->cache, workspace_size, &problem);
    int winners = shrink_workspace(&t), wrong = 0;
    if (status != TERN_OK && t.forced)
        tern_stop(job, status, "cuDNN is forced, but %s; install it, or set cudnn to auto", problem.message);
    if (status != TERN_OK) return tern_format(job, "%s", problem.message);
    for (int i = 0; i < t.candidate_count; i++) wrong += verdict_on(&t, &t.candidates[i]) == TERN_CUDNN_DISAGREES;
    return tern_format(job, "%s runs %d of the %d layers that suit it%s", frame->cudnn.version, winners,
                       t.candidate_count, wrong ? tern_format(job, ", and gave wrong numbers for %d", wrong) : "");
}
