#include "gpu/cuda/frame.h"

#include <stdlib.h>

void tern_cuda_build_frame(tern_job *job, const tern_plan *plan, const tern_gpu_program *program, tern_cuda_frame *f) {
    f->tasks = calloc((size_t)program->launch_count + 1, sizeof *f->tasks);
    f->stamps = calloc((size_t)plan->step_count + 1, sizeof(CUevent));
    if (!f->tasks || !f->stamps)
        tern_stop(job, TERN_OUT_OF_MEMORY, "could not allocate %d launches", program->launch_count);
    f->task_count = program->launch_count;
    f->step_count = plan->step_count;
    for (int i = 0; i < f->task_count; i++) {
        const tern_gpu_launch *launch = &program->launches[i];
        const tern_step *step = &plan->steps[launch->step];
        if (launch->arguments.groups > f->device.gpu.most_groups)
            tern_stop(job, TERN_BACKEND_UNAVAILABLE,
                      "node '%.200s' needs %d blocks, but the GPU allows %d; use smaller inputs", step->name,
                      launch->arguments.groups, f->device.gpu.most_groups);
        f->tasks[i].launch =
            tern_cuda_translate(&f->device.gpu, &f->memory, program, launch, step->outputs[0].type == TERN_FLOAT16);
    }
    for (int i = 0; i <= f->step_count; i++) tern_cuda_create_event(job, &f->device, 0, &f->stamps[i]);
}

CUresult tern_cuda_start_tasks(const tern_cuda_frame *f, const tern_cuda_task *tasks, int count) {
    for (const tern_cuda_task *task = tasks; task < tasks + count; task++) {
        if (task->layer.convolution && !tern_cudnn_run(&f->cudnn, &task->layer)) return CUDA_ERROR_UNKNOWN;
        TERN_CUDA_TRY(tern_cuda_start(&f->device, &f->module, &task->launch));
    }
    return CUDA_SUCCESS;
}

/* In thread-local mode, other threads may go on allocating and waiting for their own streams. */
static CUresult capture(const tern_cuda_frame *f, const tern_cuda_task *tasks, int count, CUgraphExec *instance) {
    const tern_cuda_api *cu = &f->device.cu;
    CUgraph graph;
    TERN_CUDA_TRY(cu->cuStreamBeginCapture_v2(f->device.stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
    CUresult result = tern_cuda_start_tasks(f, tasks, count);
    TERN_CUDA_TRY(cu->cuStreamEndCapture(f->device.stream, &graph));
    if (!result) result = cu->cuGraphInstantiate(instance, graph, NULL, NULL, 0);
    cu->cuGraphDestroy(graph);
    return result;
}

/* A thread that waits for the whole device breaks a capture, so it is worth trying again. */
void tern_cuda_record_tasks(tern_cuda_frame *f, const tern_cuda_task *tasks, int count) {
    enum { ATTEMPTS = 3 };
    CUgraphExec instance;
    if (f->graph) f->device.cu.cuGraphExecDestroy(f->graph);
    f->graph = NULL;
    for (int attempt = 0; attempt < ATTEMPTS && count && !f->graph; attempt++)
        if (capture(f, tasks, count, &instance) == CUDA_SUCCESS) f->graph = instance;
}

void tern_cuda_record_frame(tern_job *job, tern_cuda_frame *f) {
    const tern_cuda_api *cu = &f->device.cu;
    CUresult result = CUDA_SUCCESS;
    tern_cuda_record_tasks(f, f->tasks, f->task_count);
    /* Otherwise the first run would upload it. */
    if (f->graph && cu->cuGraphUpload) result = cu->cuGraphUpload(f->graph, f->device.stream);
    /* Without a graph, nothing has shown that cuDNN takes its layers as they finally are. */
    for (int i = 0; i < f->task_count && !f->graph && !result; i++)
        if (f->tasks[i].layer.convolution) result = tern_cuda_start_tasks(f, &f->tasks[i], 1);
    tern_cuda_require(job, cu, result ? result : tern_cuda_wait(&f->device, TERN_WAIT_FOREVER), "recording the frame");
}

CUresult tern_cuda_start_frame(const tern_cuda_frame *f, bool timed) {
    const tern_cuda_device *d = &f->device;
    if (!timed)
        return f->graph ? d->cu.cuGraphLaunch(f->graph, d->stream) : tern_cuda_start_tasks(f, f->tasks, f->task_count);
    for (int step = 0, i = 0; step <= f->step_count; step++) {
        TERN_CUDA_TRY(d->cu.cuEventRecord(f->stamps[step], d->stream));
        for (; i < f->task_count && f->tasks[i].launch.step == step; i++)
            TERN_CUDA_TRY(tern_cuda_start_tasks(f, &f->tasks[i], 1));
    }
    return CUDA_SUCCESS;
}

CUresult tern_cuda_read_stamps(const tern_cuda_frame *f, double *step_ms) {
    for (int i = 0; i < f->step_count; i++) {
        float ms;
        TERN_CUDA_TRY(f->device.cu.cuEventElapsedTime(&ms, f->stamps[i], f->stamps[i + 1]));
        step_ms[i] = ms;
    }
    return CUDA_SUCCESS;
}

void tern_cuda_free_frame(tern_cuda_frame *f) {
    const tern_cuda_device *d = &f->device;
    for (int i = 0; f->tasks && i <= f->task_count; i++) tern_cudnn_forget(&f->cudnn, &f->tasks[i].layer);
    if (d->entered) {
        if (f->graph) d->cu.cuGraphExecDestroy(f->graph);
        for (int i = 0; f->stamps && i <= f->step_count; i++) tern_cuda_destroy_event(d, f->stamps[i]);
        tern_cudnn_stop(d, &f->cudnn);
        tern_cuda_unload_module(d, &f->module);
    }
    tern_cuda_free_memory(d, &f->memory);
    free(f->tasks);
    free(f->stamps);
}
