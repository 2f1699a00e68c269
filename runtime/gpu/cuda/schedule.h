/* A plan's tasks, the CUDA graph that they are recorded in, and the device, kernels and memory that they use. */
#ifndef TERN_GPU_CUDA_SCHEDULE_H
#define TERN_GPU_CUDA_SCHEDULE_H

#include "gpu/cuda/cudnn.h"
#include "gpu/cuda/launch.h"

/* A launch, after a convolution by cuDNN if `layer` has one. */
typedef struct tern_cuda_task {
    tern_cudnn_layer layer;
    tern_cuda_launch launch;
} tern_cuda_task;

enum { TERN_MOST_CANDIDATES = 5 };

/* What all of an engine's plans share. */
typedef struct tern_cuda_shared {
    tern_cuda_device device;
    tern_cuda_kernels kernels;
    tern_cudnn cudnn;
    CUdeviceptr arena, state;

    /* What the autotuner holds. It is here so that it is released if the job stops. */
    CUgraphExec candidate_graphs[TERN_MOST_CANDIDATES];
    tern_cudnn_layer candidate_layer;
    CUdeviceptr trial_memory;
} tern_cuda_shared;

/* The back end's executable. Once `shared` is set, it may be freed. */
typedef struct tern_cuda_schedule {
    tern_executable base;
    tern_cuda_shared *shared;
    tern_cuda_memory *ports; /* `own_ports`, or another schedule's. */
    tern_cuda_memory own_ports;
    const size_t *port_bytes;
    CUdeviceptr tables;
    CUdeviceptr workspace; /* cuDNN's. */
    size_t workspace_size;
    tern_cuda_task *tasks;
    int task_count;
    int step_count;
    CUevent *stamps;   /* One before the first step, and one after each; and enough for a round of candidates. */
    CUgraphExec graph; /* NULL if the driver could not record one. */
} tern_cuda_schedule;

void tern_cuda_create_stamps(tern_job *job, const tern_plan *plan, tern_cuda_schedule *schedule);

/* Makes a task of each launch. */
void tern_cuda_list_tasks(tern_job *job, const tern_plan *plan, const tern_gpu_program *program,
                          const tern_cuda_addresses *addresses, tern_cuda_schedule *schedule);

bool tern_cuda_uses_cudnn(const tern_cuda_schedule *schedule);

/* Follows the arena from one address to another. The run must then be recorded again. */
void tern_cuda_move_tasks(tern_cuda_schedule *schedule, CUdeviceptr from, CUdeviceptr to);

/* Puts tasks on the stream, one call at a time. */
CUresult tern_cuda_start_tasks(const tern_cuda_schedule *schedule, const tern_cuda_task *tasks, int count);

/* Replaces a graph with one of these tasks; or with NULL, if there are none or the driver cannot record them. */
void tern_cuda_record_tasks(const tern_cuda_schedule *schedule, const tern_cuda_task *tasks, int count,
                            CUgraphExec *graph);

/* Records the graph of a whole run, once the tasks are final, in place of any earlier one. */
CUresult tern_cuda_record_run(tern_cuda_schedule *schedule);

/* Puts the tasks on the stream: as the graph, or if `timed`, between the stamps. */
CUresult tern_cuda_start_run(const tern_cuda_schedule *schedule, bool timed);
CUresult tern_cuda_read_stamps(const tern_cuda_schedule *schedule, double *step_ms);

/* Releases the autotuner's graphs and its cuDNN layer. */
void tern_cuda_forget_candidates(tern_cuda_schedule *schedule);

/* The same, and its memory. */
void tern_cuda_end_tuning(tern_cuda_schedule *schedule);

/* Frees the host's part, and if the context has been entered, the driver's. What it shares stays. */
void tern_cuda_free_schedule(tern_cuda_schedule *schedule);

#endif
