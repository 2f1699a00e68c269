/* The CUDA back end. docs/cuda.md describes it. */
#ifndef TERN_GPU_CUDA_BACKEND_H
#define TERN_GPU_CUDA_BACKEND_H

#include "plan/backend.h"

extern const tern_backend tern_cuda_backend;

#endif
