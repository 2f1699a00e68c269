/* Loads the CUDA driver with dlopen(), and turns its results into tern's errors. */
#include "gpu/cuda/driver/api.h"

#include "base/library.h"
#include <dlfcn.h>

void tern_cuda_open_api(tern_job *job, tern_cuda_api *cu) {
#define SYMBOL(name, parameters) {#name, offsetof(tern_cuda_api, name)},
    static const tern_symbol required[] = { TERN_CUDA_FUNCTIONS(SYMBOL) };
    static const tern_symbol later[] = { TERN_CUDA_LATER_FUNCTIONS(SYMBOL) };
    void *library = tern_library_open("libcuda.so.1");
    if (!library) {
        tern_stop(job, TERN_BACKEND_UNAVAILABLE, "there is no NVIDIA driver (%s)", dlerror());
    }
    const char *missing = tern_library_bind(library, required, TERN_COUNT(required), cu);
    if (missing) {
        tern_stop(job, TERN_BACKEND_UNAVAILABLE, "the NVIDIA driver has no %s; it must be of CUDA 10.2 or later",
                  missing);
    }
    tern_library_bind(library, later, TERN_COUNT(later), cu);
}

const char *tern_cuda_result_text(const tern_cuda_api *cu, CUresult result) {
    const char *name;
    switch (result) {
    case CUDA_ERROR_OUT_OF_MEMORY:
        return "the device ran out of memory";
    case CUDA_ERROR_STUB_LIBRARY:
        return "libcuda.so.1 was found to be the toolkit's stub, not a driver";
    case CUDA_ERROR_NO_DEVICE:
        return "the driver found no GPU";
    case CUDA_ERROR_LAUNCH_TIMEOUT:
        return "the GPU's watchdog stopped a kernel";
    case CUDA_ERROR_TIMEOUT:
        return "the device stopped responding";
    default:
        return cu->cuGetErrorName(result, &name) == CUDA_SUCCESS ? name : "an unknown CUDA error came";
    }
}

bool tern_cuda_is_fatal(CUresult result) {
    switch (result) {
    case CUDA_ERROR_ECC_UNCORRECTABLE:
    case CUDA_ERROR_CONTAINED:
    case CUDA_ERROR_ILLEGAL_ADDRESS:
    case CUDA_ERROR_LAUNCH_TIMEOUT:
    case CUDA_ERROR_ASSERT:
    case CUDA_ERROR_TENSOR_MEMORY_LEAK:
    case CUDA_ERROR_MPS_CLIENT_TERMINATED:
    case CUDA_ERROR_TIMEOUT:
    case CUDA_ERROR_EXTERNAL_DEVICE:
        return true;
    default:
        return result >= CUDA_ERROR_HARDWARE_STACK_ERROR && result <= CUDA_ERROR_LAUNCH_FAILED;
    }
}

void tern_cuda_require(tern_job *job, const tern_cuda_api *cu, CUresult result, const char *doing) {
    if (result == CUDA_SUCCESS) {
        return;
    }
    bool fatal = tern_cuda_is_fatal(result);
    tern_stop(job, fatal ? TERN_RESTART_PROCESS : TERN_BACKEND_UNAVAILABLE, "%s while %s%s",
              tern_cuda_result_text(cu, result), doing, fatal ? "; restart the process to use CUDA again" : "");
}
