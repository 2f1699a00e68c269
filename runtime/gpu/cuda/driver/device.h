/* The first CUDA GPU: its primary context, and one stream. */
#ifndef TERN_GPU_CUDA_DRIVER_DEVICE_H
#define TERN_GPU_CUDA_DRIVER_DEVICE_H

#include "gpu/cuda/driver/api.h"

typedef struct tern_cuda_gpu {
    char name[100];
    int sm;     /* The compute capability, as in 87 for 8.7. */
    int driver; /* The driver's CUDA version, as in 12060 for 12.6. */
    int multiprocessors;
    int integrated;        /* Whether it shares the CPU's memory. */
    int most_groups;       /* In a launch. */
    int most_registers;    /* For each thread group. */
    int most_shared_bytes; /* Likewise. */
} tern_cuda_gpu;

typedef struct tern_cuda_device {
    tern_cuda_api cu;
    tern_cuda_gpu gpu;
    CUdevice handle;
    CUcontext context;
    CUstream stream;
    bool entered;
    CUstreamCaptureMode callers_mode; /* While it is entered. */
} tern_cuda_device;

/* Finds the driver and the GPU. This holds nothing, and makes no context. */
void tern_cuda_find(tern_job *job, tern_cuda_device *device);

/* Then takes the context, enters it, and makes the stream. Close the device even if this stops the job. */
void tern_cuda_open(tern_job *job, tern_cuda_device *device, tern_priority priority);

/* Call this from within the context, if that can be entered. */
void tern_cuda_close(tern_cuda_device *device);

/* Every other call needs the context. It is pushed and popped, so the caller's own stays as it was. */
CUresult tern_cuda_enter(tern_cuda_device *device);
CUresult tern_cuda_leave(tern_cuda_device *device);

/* Waits for the stream, and gives CUDA_ERROR_NOT_READY if the time runs out. TERN_WAIT_FOREVER has a limit too, past
 * which the device counts as hung: CUDA_ERROR_TIMEOUT. */
CUresult tern_cuda_wait(const tern_cuda_device *device, uint64_t timeout_ns);

/* These leave the handle as 0 unless they succeed, and 0 may be freed. */
void tern_cuda_allocate(tern_job *job, const tern_cuda_device *device, int64_t size, const char *purpose,
                        CUdeviceptr *address);
void tern_cuda_free(const tern_cuda_device *device, CUdeviceptr *address);
void tern_cuda_create_event(tern_job *job, const tern_cuda_device *device, unsigned flags, CUevent *event);
void tern_cuda_destroy_event(const tern_cuda_device *device, CUevent event);

/* From any host memory. It waits for the copy. */
void tern_cuda_upload(tern_job *job, const tern_cuda_device *device, CUdeviceptr to, const void *from, int64_t size);

#endif
