#include "gpu/cuda/schedule.h"

#include <stdlib.h>

static int stamp_count(const tern_cuda_schedule *s) { return (int)tern_max(s->step_count, TERN_MOST_CANDIDATES) + 1; }

void tern_cuda_create_stamps(tern_job *job, const tern_plan *plan, tern_cuda_schedule *s) {
    s->step_count = plan->step_count;
    s->stamps = calloc((size_t)stamp_count(s), sizeof(CUevent));
    if (!s->stamps) tern_stop(job, TERN_OUT_OF_MEMORY, "could not allocate %d events", stamp_count(s));
    for (int i = 0; i < stamp_count(s); i++) tern_cuda_create_event(job, &s->device, 0, &s->stamps[i]);
}

void tern_cuda_list_tasks(tern_job *job, const tern_plan *plan, const tern_gpu_program *program,
                          tern_cuda_schedule *s) {
    s->tasks = calloc((size_t)program->launch_count + 1, sizeof *s->tasks);
    if (!s->tasks) tern_stop(job, TERN_OUT_OF_MEMORY, "could not allocate %d launches", program->launch_count);
    s->task_count = program->launch_count;
    for (int i = 0; i < s->task_count; i++) {
        const tern_gpu_launch *launch = &program->launches[i];
        if (launch->arguments.groups > s->device.gpu.most_groups)
            tern_stop(job, TERN_BACKEND_UNAVAILABLE,
                      "node '%.200s' needs %d blocks, but the GPU allows %d; use smaller inputs",
                      plan->steps[launch->step].name, launch->arguments.groups, s->device.gpu.most_groups);
        s->tasks[i].launch = tern_cuda_translate(&s->memory, program, launch);
    }
}

CUresult tern_cuda_start_tasks(const tern_cuda_schedule *s, const tern_cuda_task *tasks, int count) {
    for (const tern_cuda_task *task = tasks; task < tasks + count; task++) {
        if (task->layer.convolution && !tern_cudnn_run(&s->cudnn, &task->layer)) return CUDA_ERROR_UNKNOWN;
        TERN_CUDA_TRY(tern_cuda_start(&s->device, &s->kernels, &task->launch));
    }
    return CUDA_SUCCESS;
}

/* In thread-local mode, other threads may go on allocating and waiting for their own streams. */
static CUresult capture(const tern_cuda_schedule *s, const tern_cuda_task *tasks, int count, CUgraphExec *instance) {
    const tern_cuda_api *cu = &s->device.cu;
    CUgraph graph;
    TERN_CUDA_TRY(cu->cuStreamBeginCapture_v2(s->device.stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
    CUresult result = tern_cuda_start_tasks(s, tasks, count);
    TERN_CUDA_TRY(cu->cuStreamEndCapture(s->device.stream, &graph));
    if (!result) result = cu->cuGraphInstantiate(instance, graph, NULL, NULL, 0);
    cu->cuGraphDestroy(graph);
    return result;
}

/* A thread that waits for the whole device breaks a capture, so it is worth trying again. */
void tern_cuda_record_tasks(const tern_cuda_schedule *s, const tern_cuda_task *tasks, int count, CUgraphExec *graph) {
    enum { ATTEMPTS = 3 };
    CUgraphExec instance;
    if (*graph) s->device.cu.cuGraphExecDestroy(*graph);
    *graph = NULL;
    for (int attempt = 0; attempt < ATTEMPTS && count && !*graph; attempt++)
        if (capture(s, tasks, count, &instance) == CUDA_SUCCESS) *graph = instance;
}

void tern_cuda_record_run(tern_job *job, tern_cuda_schedule *s) {
    const tern_cuda_api *cu = &s->device.cu;
    CUresult result = CUDA_SUCCESS;

    /* A first run of a cuDNN layer loads its kernel, which it cannot do while a graph is recorded. It also shows that
     * cuDNN takes the layer as it finally is. */
    for (int i = 0; i < s->task_count && !result; i++)
        if (s->tasks[i].layer.convolution) result = tern_cuda_start_tasks(s, &s->tasks[i], 1);
    if (!result) tern_cuda_record_tasks(s, s->tasks, s->task_count, &s->graph);
    /* Otherwise the first run would upload it. */
    if (s->graph && cu->cuGraphUpload) result = cu->cuGraphUpload(s->graph, s->device.stream);
    tern_cuda_require(job, cu, result ? result : tern_cuda_wait(&s->device, TERN_WAIT_FOREVER), "recording the graph");
}

CUresult tern_cuda_start_run(const tern_cuda_schedule *s, bool timed) {
    const tern_cuda_device *d = &s->device;
    if (!timed)
        return s->graph ? d->cu.cuGraphLaunch(s->graph, d->stream) : tern_cuda_start_tasks(s, s->tasks, s->task_count);
    for (int step = 0, i = 0; step <= s->step_count; step++) {
        TERN_CUDA_TRY(d->cu.cuEventRecord(s->stamps[step], d->stream));
        for (; i < s->task_count && s->tasks[i].launch.step == step; i++)
            TERN_CUDA_TRY(tern_cuda_start_tasks(s, &s->tasks[i], 1));
    }
    return CUDA_SUCCESS;
}

CUresult tern_cuda_read_stamps(const tern_cuda_schedule *s, double *step_ms) {
    for (int i = 0; i < s->step_count; i++) {
        float ms;
        TERN_CUDA_TRY(s->device.cu.cuEventElapsedTime(&ms, s->stamps[i], s->stamps[i + 1]));
        step_ms[i] = ms;
    }
    return CUDA_SUCCESS;
}

void tern_cuda_end_trials(tern_cuda_schedule *s) {
    for (int i = 0; i < TERN_MOST_CANDIDATES && s->device.entered; i++)
        tern_cuda_record_tasks(s, NULL, 0, &s->trial_graphs[i]);
    tern_cudnn_forget(&s->cudnn, &s->trial_layer);
}

void tern_cuda_free_schedule(tern_cuda_schedule *s) {
    const tern_cuda_device *d = &s->device;
    tern_cuda_end_trials(s);
    for (int i = 0; i < s->task_count; i++) tern_cudnn_forget(&s->cudnn, &s->tasks[i].layer);
    if (d->entered) {
        if (s->graph) d->cu.cuGraphExecDestroy(s->graph);
        for (int i = 0; s->stamps && i < stamp_count(s); i++) tern_cuda_destroy_event(d, s->stamps[i]);
        tern_cudnn_stop(d, &s->cudnn);
        tern_cuda_unload_kernels(d, &s->kernels);
    }
    tern_cuda_free_memory(d, &s->memory);
    free(s->tasks);
    free(s->stamps);
}
