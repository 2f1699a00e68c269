/* Hands convolutions over to cuDNN where it wins, and remembers the choices in the cache. */
#ifndef TERN_GPU_CUDA_TUNING_H
#define TERN_GPU_CUDA_TUNING_H

#include "gpu/cuda/frame.h"
#include "plan/backend.h"

/* Changes the frame's tasks, and returns a few words on what came of it. The workspace stays within `spare_bytes`.
 * Without a usable cuDNN the tasks stay as they are; if it is forced, that stops the job. */
const char *tern_cuda_tune(tern_job *job, const tern_plan *plan, const tern_settings *settings, size_t spare_bytes,
                           tern_cuda_frame *frame);

#endif
