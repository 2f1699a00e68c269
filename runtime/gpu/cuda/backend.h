/* The CUDA back end. docs/cuda.md describes it. */
#ifndef TERN_GPU_CUDA_BACKEND_H
#define TERN_GPU_CUDA_BACKEND_H

#include "plan/backend.h"

extern const tern_backend tern_cuda_backend;

/* The first GPU's compute capability, as in 87; or 0 unless it is integrated. It makes no context. */
int tern_cuda_integrated_sm(void);

#endif
