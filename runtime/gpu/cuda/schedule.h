/* A run's tasks, the CUDA graph that they are recorded in, and the device, kernels and memory that they use. */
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

/* A zeroed schedule is empty, and may be freed. */
typedef struct tern_cuda_schedule {
    tern_cuda_device device;
    tern_cuda_kernels kernels;
    tern_cuda_memory memory;
    tern_cudnn cudnn;
    tern_cuda_task *tasks;
    int task_count;
    int step_count;
    CUevent *stamps;   /* One before the first step, and one after each; and enough for a round of candidates. */
    CUgraphExec graph; /* NULL if the driver could not record one. */

    /* What the autotuner holds. It is here so that it is released if the job stops. */
    CUgraphExec candidate_graphs[TERN_MOST_CANDIDATES];
    tern_cudnn_layer candidate_layer;
} tern_cuda_schedule;

void tern_cuda_create_stamps(tern_job *job, const tern_plan *plan, tern_cuda_schedule *schedule);

/* Makes a task of each launch. */
void tern_cuda_list_tasks(tern_job *job, const tern_plan *plan, const tern_gpu_program *program,
                          tern_cuda_schedule *schedule);

/* Puts tasks on the stream, one call at a time. */
CUresult tern_cuda_start_tasks(const tern_cuda_schedule *schedule, const tern_cuda_task *tasks, int count);

/* Replaces a graph with one of these tasks; or with NULL, if there are none or the driver cannot record them. */
void tern_cuda_record_tasks(const tern_cuda_schedule *schedule, const tern_cuda_task *tasks, int count,
                            CUgraphExec *graph);

/* Records the graph of a whole run, once the tasks are final. */
void tern_cuda_record_run(tern_job *job, tern_cuda_schedule *schedule);

/* Puts the tasks on the stream: as the graph, or if `timed`, between the stamps. */
CUresult tern_cuda_start_run(const tern_cuda_schedule *schedule, bool timed);
CUresult tern_cuda_read_stamps(const tern_cuda_schedule *schedule, double *step_ms);

/* Releases the autotuner's graphs and its cuDNN layer. */
void tern_cuda_end_tuning(tern_cuda_schedule *schedule);

/* Frees the host's part, and if the context has been entered, the driver's. The device stays open. */
void tern_cuda_free_schedule(tern_cuda_schedule *schedule);

#endif
