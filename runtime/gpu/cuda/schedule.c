/* Records a run as a CUDA graph, and starts it. The graph is built from the launches' hazards if it can be, and
 * otherwise by stream capture. If both fail, each run launches its tasks one by one. */
#include "gpu/cuda/schedule.h"

#include <limits.h>
#include <stdlib.h>

static int stamp_count(const tern_cuda_schedule *s) {
    return (int)tern_max(s->step_count, TERN_MOST_CANDIDATES) + 1;
}

void tern_cuda_create_stamps(tern_job *job, const tern_plan *plan, tern_cuda_schedule *s) {
    s->step_count = plan->step_count;
    s->stamps = calloc((size_t)stamp_count(s), sizeof(CUevent));
    if (!s->stamps) {
        tern_stop(job, TERN_OUT_OF_MEMORY, "could not allocate %d events", stamp_count(s));
    }
    for (int i = 0; i < stamp_count(s); i++) {
        tern_cuda_create_event(job, &s->shared->device, 0, &s->stamps[i]);
    }
}

void tern_cuda_list_tasks(tern_job *job, const tern_plan *plan, const tern_gpu_program *program,
                          const tern_cuda_addresses *addresses, tern_cuda_schedule *s) {
    s->tasks = calloc((size_t)program->launch_count + 1, sizeof *s->tasks);
    if (!s->tasks) {
        tern_stop(job, TERN_OUT_OF_MEMORY, "could not allocate %d launches", program->launch_count);
    }
    s->task_count = program->launch_count;
    for (int i = 0; i < s->task_count; i++) {
        const tern_gpu_launch *launch = &program->launches[i];
        if (launch->arguments.groups > s->shared->device.gpu.most_groups) {
            tern_stop(job, TERN_BACKEND_UNAVAILABLE,
                      "node '%.200s' needs %d blocks, but the GPU allows %d; use smaller inputs",
                      plan->steps[launch->step].name, launch->arguments.groups, s->shared->device.gpu.most_groups);
        }
        s->tasks[i].launch = tern_cuda_translate(addresses, launch);
    }
}

bool tern_cuda_uses_cudnn(const tern_cuda_schedule *s) {
    for (int i = 0; i < s->task_count; i++) {
        if (s->tasks[i].layer.convolution) {
            return true;
        }
    }
    return false;
}

void tern_cuda_move_tasks(tern_cuda_schedule *s, CUdeviceptr from, CUdeviceptr to) {
    CUdeviceptr distance = to - from; /* It may wrap round, and then so does each sum. */
    for (tern_cuda_task *task = s->tasks; task < s->tasks + s->task_count; task++) {
        for (int slot = 0; slot < TERN_GPU_SLOTS; slot++) {
            if ((task->launch.arena_slots >> slot) & 1) {
                task->launch.arguments.slots[slot].address += distance;
            }
        }
        /* cuDNN is given only layers whose tensors are in the arena. */
        task->layer.x += distance;
        task->layer.y += distance;
    }
}

CUresult tern_cuda_start_tasks(const tern_cuda_schedule *s, const tern_cuda_task *tasks, int count) {
    for (const tern_cuda_task *task = tasks; task < tasks + count; task++) {
        if (task->layer.convolution && !tern_cudnn_run(&s->shared->cudnn, &task->layer)) {
            return CUDA_ERROR_UNKNOWN;
        }
        TERN_CUDA_TRY(tern_cuda_start(&s->shared->device, &s->shared->kernels, &task->launch));
    }
    return CUDA_SUCCESS;
}

/* In thread-local mode, other threads may go on allocating and waiting for their own streams. */
static CUresult capture(const tern_cuda_schedule *s, const tern_cuda_task *tasks, int count, CUgraphExec *instance) {
    const tern_cuda_api *cu = &s->shared->device.cu;
    CUgraph graph;
    TERN_CUDA_TRY(cu->cuStreamBeginCapture_v2(s->shared->device.stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
    CUresult result = tern_cuda_start_tasks(s, tasks, count);
    TERN_CUDA_TRY(cu->cuStreamEndCapture(s->shared->device.stream, &graph));
    if (result == CUDA_SUCCESS) {
        result = cu->cuGraphInstantiate(instance, graph, NULL, NULL, 0);
    }
    cu->cuGraphDestroy(graph);
    return result;
}

/* A thread that waits for the whole device breaks a capture, so it is worth trying again. */
void tern_cuda_record_tasks(const tern_cuda_schedule *s, const tern_cuda_task *tasks, int count, CUgraphExec *graph) {
    enum { ATTEMPTS = 3 };
    CUgraphExec instance;
    if (*graph) {
        s->shared->device.cu.cuGraphExecDestroy(*graph);
    }
    *graph = NULL;
    for (int attempt = 0; attempt < ATTEMPTS && count && !*graph; attempt++) {
        if (capture(s, tasks, count, &instance) == CUDA_SUCCESS) {
            *graph = instance;
        }
    }
}

static CUresult add_nodes(const tern_cuda_schedule *s, CUgraph graph, CUgraphNode *nodes) {
    for (int i = 0; i < s->task_count; i++) {
        const tern_cuda_launch *launch = &s->tasks[i].launch;
        CUgraphNode dependencies[CHAR_BIT * sizeof launch->waits_for];
        int count = 0;
        for (int bit = 0; bit < (int)(CHAR_BIT * sizeof launch->waits_for); bit++) {
            if ((launch->waits_for >> bit) & 1) {
                dependencies[count++] = nodes[i - 1 - bit];
            }
        }
        TERN_CUDA_TRY(
            tern_cuda_add_node(&s->shared->device, &s->shared->kernels, launch, graph, dependencies, count, &nodes[i]));
    }
    return CUDA_SUCCESS;
}

/* A graph whose edges are only the hazards, so that independent branches overlap. cuDNN's launches can only be
 * captured, which puts everything in one line. */
static void build_branches(tern_cuda_schedule *s) {
    const tern_cuda_api *cu = &s->shared->device.cu;
    if (s->task_count == 0 || tern_cuda_uses_cudnn(s)) {
        return;
    }
    CUgraph graph;
    CUgraphExec instance;
    CUgraphNode *nodes = calloc((size_t)s->task_count, sizeof(CUgraphNode));
    if (!nodes || cu->cuGraphCreate(&graph, 0) != CUDA_SUCCESS) {
        free(nodes);
        return;
    }
    if (add_nodes(s, graph, nodes) == CUDA_SUCCESS &&
        cu->cuGraphInstantiate(&instance, graph, NULL, NULL, 0) == CUDA_SUCCESS) {
        s->graph = instance;
    }
    cu->cuGraphDestroy(graph);
    free(nodes);
}

CUresult tern_cuda_record_run(tern_cuda_schedule *s) {
    const tern_cuda_api *cu = &s->shared->device.cu;
    CUresult result = CUDA_SUCCESS;
    tern_cuda_record_tasks(s, NULL, 0, &s->graph);

    /* A first run of a cuDNN layer loads its kernel, which it cannot do while a graph is recorded. It also shows that
     * cuDNN takes the layer as it finally is. */
    for (int i = 0; i < s->task_count && result == CUDA_SUCCESS; i++) {
        if (s->tasks[i].layer.convolution) {
            result = tern_cuda_start_tasks(s, &s->tasks[i], 1);
        }
    }
    if (result == CUDA_SUCCESS) {
        build_branches(s);
    }
    if (result == CUDA_SUCCESS && !s->graph) {
        tern_cuda_record_tasks(s, s->tasks, s->task_count, &s->graph);
    }
    /* Uploading the graph now spares the first run from doing so. */
    if (s->graph && cu->cuGraphUpload) {
        result = cu->cuGraphUpload(s->graph, s->shared->device.stream);
    }
    if (result == CUDA_SUCCESS) {
        result = tern_cuda_wait(&s->shared->device, TERN_WAIT_FOREVER);
    }
    return result;
}

CUresult tern_cuda_start_run(const tern_cuda_schedule *s, bool timed) {
    const tern_cuda_device *d = &s->shared->device;
    if (!timed) {
        return s->graph ? d->cu.cuGraphLaunch(s->graph, d->stream) : tern_cuda_start_tasks(s, s->tasks, s->task_count);
    }
    for (int step = 0, i = 0; step <= s->step_count; step++) {
        TERN_CUDA_TRY(d->cu.cuEventRecord(s->stamps[step], d->stream));
        for (; i < s->task_count && s->tasks[i].launch.step == step; i++) {
            TERN_CUDA_TRY(tern_cuda_start_tasks(s, &s->tasks[i], 1));
        }
    }
    return CUDA_SUCCESS;
}

CUresult tern_cuda_read_stamps(const tern_cuda_schedule *s, double *step_ms) {
    for (int i = 0; i < s->step_count; i++) {
        float ms;
        TERN_CUDA_TRY(s->shared->device.cu.cuEventElapsedTime(&ms, s->stamps[i], s->stamps[i + 1]));
        step_ms[i] = ms;
    }
    return CUDA_SUCCESS;
}

void tern_cuda_forget_candidates(tern_cuda_schedule *s) {
    for (int i = 0; i < TERN_MOST_CANDIDATES && s->shared->device.entered; i++) {
        tern_cuda_record_tasks(s, NULL, 0,
                               &s->shared->candidate_graphs[i]); /* Recording no tasks destroys the graph. */
    }
    tern_cudnn_forget(&s->shared->cudnn, &s->shared->candidate_layer);
}

void tern_cuda_end_tuning(tern_cuda_schedule *s) {
    tern_cuda_forget_candidates(s);
    if (s->shared->device.entered) {
        tern_cuda_free(&s->shared->device, &s->shared->trial_memory);
    }
}

void tern_cuda_free_schedule(tern_cuda_schedule *s) {
    const tern_cuda_device *d = &s->shared->device;
    tern_cuda_end_tuning(s);
    for (int i = 0; i < s->task_count; i++) {
        tern_cudnn_forget(&s->shared->cudnn, &s->tasks[i].layer);
    }
    if (d->entered) {
        if (s->graph) {
            d->cu.cuGraphExecDestroy(s->graph);
        }
        for (int i = 0; s->stamps && i < stamp_count(s); i++) {
            tern_cuda_destroy_event(d, s->stamps[i]);
        }
        tern_cuda_free(d, &s->tables);
        tern_cuda_free(d, &s->workspace);
    }
    tern_cuda_free_memory(d, &s->own_ports);
    free(s->tasks);
    free(s->stamps);
}
