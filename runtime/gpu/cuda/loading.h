/* Makes a plan ready to run on CUDA. */
#ifndef TERN_GPU_CUDA_LOADING_H
#define TERN_GPU_CUDA_LOADING_H

#include "gpu/cuda/schedule.h"

/* Fills a schedule that has only `shared`, from within the context. Free the schedule even if this stops the job. */
void tern_cuda_load_plan(tern_job *job, tern_loading *loading, tern_cuda_schedule *schedule);

#endif
