/* Everything that one run does on the device, and what it does it with. */
#ifndef TERN_GPU_CUDA_FRAME_H
#define TERN_GPU_CUDA_FRAME_H

#include "gpu/cuda/cudnn.h"
#include "gpu/cuda/launch.h"

/* A launch, after a convolution by cuDNN if `layer` has one. */
typedef struct tern_cuda_task {
    tern_cudnn_layer layer;
    tern_cuda_launch launch;
} tern_cuda_task;

/* Zero holds nothing. */
typedef struct tern_cuda_frame {
    tern_cuda_device device;
    tern_cuda_module module;
    tern_cuda_memory memory;
    tern_cudnn cudnn;
    tern_cuda_task *tasks; /* With a spare at the end. */
    int task_count, step_count;
    CUevent *stamps;   /* One before the first step, and one after each. */
    CUgraphExec graph; /* NULL if the driver could not record one. */
} tern_cuda_frame;

/* Makes the tasks, on tern's own kernels, and the stamps. */
void tern_cuda_build_frame(tern_job *job, const tern_plan *plan, const tern_gpu_program *program,
                           tern_cuda_frame *frame);

/* Puts tasks on the stream, one call at a time. */
CUresult tern_cuda_start_tasks(const tern_cuda_frame *frame, const tern_cuda_task *tasks, int count);

/* Replaces the graph with one of these tasks, if the driver can record that. */
void tern_cuda_record_tasks(tern_cuda_frame *frame, const tern_cuda_task *tasks, int count);

/* The same for all tasks, once they are final. */
void tern_cuda_record_frame(tern_job *job, tern_cuda_frame *frame);

/* Puts the tasks on the stream: as the graph, or if `timed`, between the stamps. */
CUresult tern_cuda_start_frame(const tern_cuda_frame *frame, bool timed);
CUresult tern_cuda_read_stamps(const tern_cuda_frame *frame, double *step_ms);

/* Frees the host's part, and if the context has been entered, the driver's. The device stays open. */
void tern_cuda_free_frame(tern_cuda_frame *frame);

#endif
