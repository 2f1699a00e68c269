/* One convolution on cuDNN, against the same on tern's own kernel. */
#ifndef TERN_GPU_CUDA_CONTEST_H
#define TERN_GPU_CUDA_CONTEST_H

#include "gpu/cuda/frame.h"

/* What a contest may decide, apart from one of cuDNN's algorithms. */
enum { TERN_CUDNN_SLOWER = -1, TERN_CUDNN_DISAGREES = -2, TERN_CUDNN_DECLINES = -3 };

typedef struct tern_cuda_contest {
    tern_cuda_frame *frame; /* Its graph and stamps are borrowed. */
    const tern_step *step;
    const tern_cuda_task *own; /* The step's tasks. */
    int own_count;
    tern_cuda_task *rival;   /* Described, with its filters uploaded. The contest sets its algorithm. */
    void *expected, *actual; /* Each has room for the span of the step's output. */
} tern_cuda_contest;

/* The elements from the first to the last of an operand. */
int64_t tern_cuda_span(const tern_operand *operand);

/* The fastest algorithm that agrees on seeded data and, unless `forced`, beats tern's kernel. The arena is left with
 * noise in it. */
int tern_cuda_hold_contest(tern_job *job, const tern_cuda_contest *contest, bool forced);

/* Whether the rival runs at all. That also does any loading which cuDNN could not do while a graph is recorded. */
bool tern_cuda_rival_runs(tern_job *job, const tern_cuda_contest *contest, int algorithm);

#endif
