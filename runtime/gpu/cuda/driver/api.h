/* The driver's functions, found at run time, and what its results mean. */
#ifndef TERN_GPU_CUDA_DRIVER_API_H
#define TERN_GPU_CUDA_DRIVER_API_H

#include "base/job.h"
#include "gpu/cuda/driver/types.h"

typedef struct tern_cuda_api {
#define TERN_FIELD(name, parameters) CUresult(*name) parameters; /* NOLINT(bugprone-macro-parentheses) */
    TERN_CUDA_FUNCTIONS(TERN_FIELD)
    TERN_CUDA_LATER_FUNCTIONS(TERN_FIELD) /* These may be NULL. */
#undef TERN_FIELD
} tern_cuda_api;

/* Stops the job if there is no driver. There is nothing to close. */
void tern_cuda_open_api(tern_job *job, tern_cuda_api *cu);

/* In static storage. */
const char *tern_cuda_result_text(const tern_cuda_api *cu, CUresult result);

/* Whether the context is dead, and with it all CUDA work in this process. */
bool tern_cuda_is_fatal(CUresult result);

/* While loading, a failure makes the back end unavailable, so that `auto` moves on. */
void tern_cuda_require(tern_job *job, const tern_cuda_api *cu, CUresult result, const char *doing);

#define TERN_CUDA_TRY(call)          \
    do {                             \
        CUresult outcome = (call);   \
        if (outcome != CUDA_SUCCESS) \
            return outcome;          \
    } while (0)

#endif
