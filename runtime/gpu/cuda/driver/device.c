/* Finds and opens the GPU, enters and leaves its context, and wraps the driver's waits, allocations and events. */
#include "gpu/cuda/driver/device.h"

#include "base/clock.h"

enum { PATIENCE_MS = 30000 };
static const char opening[] = "opening the device";

static int attribute(tern_job *job, const tern_cuda_device *d, CUdevice_attribute which) {
    int value;
    tern_cuda_require(job, &d->cu, d->cu.cuDeviceGetAttribute(&value, which, d->handle), opening);
    return value;
}

void tern_cuda_find(tern_job *job, tern_cuda_device *d) {
    const tern_cuda_api *cu = &d->cu;
    tern_cuda_gpu *gpu = &d->gpu;
    tern_cuda_open_api(job, &d->cu);
    tern_cuda_require(job, cu, cu->cuInit(0), "starting CUDA");
    tern_cuda_require(job, cu, cu->cuDriverGetVersion(&gpu->driver), opening);
    tern_cuda_require(job, cu, cu->cuDeviceGet(&d->handle, 0), opening);
    tern_cuda_require(job, cu, cu->cuDeviceGetName(gpu->name, sizeof gpu->name - 1, d->handle), opening);
    gpu->sm = 10 * attribute(job, d, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
    gpu->sm += attribute(job, d, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
    gpu->multiprocessors = attribute(job, d, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
    gpu->integrated = attribute(job, d, CU_DEVICE_ATTRIBUTE_INTEGRATED);
    gpu->most_groups = attribute(job, d, CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X);
    gpu->most_registers = attribute(job, d, CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK);
    gpu->most_shared_bytes = attribute(job, d, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK);
}

void tern_cuda_open(tern_job *job, tern_cuda_device *d, tern_priority priority) {
    const tern_cuda_api *cu = &d->cu;
    CUcontext context;
    tern_cuda_require(job, cu, cu->cuDevicePrimaryCtxRetain(&context, d->handle), opening);
    d->context = context;
    tern_cuda_require(job, cu, tern_cuda_enter(d), opening);

    /* Other streams have the lowest priority by default, so there is none below normal. */
    int least;
    int greatest;
    CUstream stream;
    tern_cuda_require(job, cu, cu->cuCtxGetStreamPriorityRange(&least, &greatest), opening);
    tern_cuda_require(job, cu,
                      cu->cuStreamCreateWithPriority(&stream, CU_STREAM_NON_BLOCKING,
                                                     priority == TERN_PRIORITY_HIGH ? greatest : least),
                      opening);
    d->stream = stream;
}

/* Nothing more can be done about a failure to release, here or in the other files. */
void tern_cuda_close(tern_cuda_device *d) {
    if (d->stream && d->entered) {
        d->cu.cuStreamDestroy_v2(d->stream);
    }
    tern_cuda_leave(d);
    if (!d->context) {
        return;
    }
    if (d->cu.cuDevicePrimaryCtxRelease_v2) {
        d->cu.cuDevicePrimaryCtxRelease_v2(d->handle);
    } else {
        d->cu.cuDevicePrimaryCtxRelease(d->handle);
    }
}

/* While another thread captures a graph in global mode, a thread may query and allocate only in relaxed mode. */
CUresult tern_cuda_enter(tern_cuda_device *d) {
    if (d->entered) {
        return CUDA_SUCCESS;
    }
    TERN_CUDA_TRY(d->cu.cuCtxPushCurrent_v2(d->context));
    d->entered = true;
    d->callers_mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    d->cu.cuThreadExchangeStreamCaptureMode(&d->callers_mode); /* It fails only for a mode that does not exist. */
    return CUDA_SUCCESS;
}

CUresult tern_cuda_leave(tern_cuda_device *d) {
    CUcontext popped;
    if (!d->entered) {
        return CUDA_SUCCESS;
    }
    CUstreamCaptureMode mode = d->callers_mode;
    d->cu.cuThreadExchangeStreamCaptureMode(&mode);
    TERN_CUDA_TRY(d->cu.cuCtxPopCurrent_v2(&popped));
    d->entered = false;
    return CUDA_SUCCESS;
}

/* The driver's own waits have no time limit, so this polls. Each nap is 1/64 of the time so far. */
CUresult tern_cuda_wait(const tern_cuda_device *d, uint64_t timeout_ns) {
    bool has_limit = timeout_ns != TERN_WAIT_FOREVER;
    double start = tern_clock_ms();
    double limit = has_limit ? (double)timeout_ns / 1e6 : PATIENCE_MS;
    for (double waited = 0;; waited = tern_clock_ms() - start) {
        CUresult result = d->cu.cuStreamQuery(d->stream);
        if (result != CUDA_ERROR_NOT_READY) {
            return result;
        }
        if (waited >= limit) {
            return has_limit ? result : CUDA_ERROR_TIMEOUT;
        }
        int64_t nap_ns = tern_clamp((int64_t)(waited * 1e6 / 64), 1000, 1000000);
        nanosleep(&(struct timespec){.tv_nsec = nap_ns}, NULL);
    }
}

void tern_cuda_allocate(tern_job *job, const tern_cuda_device *d, int64_t size, const char *purpose,
                        CUdeviceptr *address) {
    const char *doing = tern_format(job, "reserving %lld bytes for %s", (long long)size, purpose); /* This may stop. */
    CUdeviceptr made;
    tern_cuda_require(job, &d->cu, d->cu.cuMemAlloc_v2(&made, (size_t)tern_max(size, 1)), doing);
    *address = made;
}

void tern_cuda_free(const tern_cuda_device *d, CUdeviceptr *address) {
    if (*address) {
        d->cu.cuMemFree_v2(*address);
    }
    *address = 0;
}

void tern_cuda_create_event(tern_job *job, const tern_cuda_device *d, unsigned flags, CUevent *event) {
    CUevent made;
    tern_cuda_require(job, &d->cu, d->cu.cuEventCreate(&made, flags), "creating an event");
    *event = made;
}

void tern_cuda_destroy_event(const tern_cuda_device *d, CUevent event) {
    if (event) {
        d->cu.cuEventDestroy_v2(event);
    }
}

void tern_cuda_upload(tern_job *job, const tern_cuda_device *d, CUdeviceptr to, const void *from, int64_t size) {
    CUresult result = size ? d->cu.cuMemcpyHtoDAsync_v2(to, from, (size_t)size, d->stream) : CUDA_SUCCESS;
    if (result == CUDA_SUCCESS) {
        result = tern_cuda_wait(d, TERN_WAIT_FOREVER);
    }
    tern_cuda_require(job, &d->cu, result, "uploading the weights");
}
