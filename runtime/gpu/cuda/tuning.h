/* Choosing what runs each layer: first among tern's own kernels, and then between the winner and cuDNN. The cache
 * remembers the choices. Each function returns a few words on what came of it, for the engine's details. */
#ifndef TERN_GPU_CUDA_TUNING_H
#define TERN_GPU_CUDA_TUNING_H

#include "gpu/cuda/autotune.h"

typedef struct tern_cuda_choices {
    int *variants;      /* For each step. */
    int fallback_count; /* Of steps that are on the plain kernel because a tuned one failed. */
    int *algorithms;    /* cuDNN's, where the variant is TERN_VARIANT_LIBRARY. */
} tern_cuda_choices;

/* Sets `variants` and `fallback_count`. */
const char *tern_cuda_tune_kernels(tern_cuda_tuner *tuner, tern_cuda_choices *choices);

/* cuDNN's workspace stays within `spare_bytes`. Without a usable cuDNN the choices stay as they are; if it is forced,
 * that stops the job. */
const char *tern_cuda_tune_cudnn(tern_cuda_tuner *tuner, size_t spare_bytes, tern_cuda_choices *choices);

/* Gives the schedule's tasks the layers that were chosen for cuDNN. `program` is the plan lowered with those choices,
 * and `packs` has the address of each of its packs. */
void tern_cuda_attach_cudnn(const tern_cuda_tuner *tuner, const tern_cuda_choices *choices,
                            const tern_gpu_program *program, const CUdeviceptr *packs);

#endif
