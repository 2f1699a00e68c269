/* Loads cuDNN with dlopen(), and wraps its descriptors and its forward convolution. */
#include "gpu/cuda/cudnn.h"

#include "base/library.h"
#include <dlfcn.h>
#include <stdio.h>

/* The main library is a shim, which aborts the process if it cannot load a part. So those are loaded first. */
static const struct release {
    int major;
    const char *parts[7];
} releases[] = {
    {9, {"", "_graph", "_ops", "_cnn", "_heuristic", "_engines_precompiled", "_engines_runtime_compiled"}},
    {8, {"", "_ops_infer", "_cnn_infer"}},
};

static void *open_named(const char *stem, const char *part, int major) {
    char name[64];
    snprintf(name, sizeof name, "%s%s.so.%d", stem, part, major);
    return tern_library_open(name);
}

static tern_status open_release(const struct release *release, void *shim, const tern_cuda_gpu *gpu, tern_cudnn *cudnn,
                                tern_error *error) {
#define SYMBOL(name, parameters) {#name, offsetof(tern_cudnn, name)},
    static const tern_symbol symbols[] = { TERN_CUDNN_FUNCTIONS(SYMBOL) TERN_CUDNN_QUERIES(SYMBOL) };
    int major = release->major;
    for (int i = 1; i < TERN_COUNT(release->parts) && release->parts[i]; i++) {
        if (!open_named("libcudnn", release->parts[i], major)) {
            return tern_fail(error, TERN_BACKEND_UNAVAILABLE, "cuDNN %d is not whole (%s)", major, dlerror());
        }
    }
    const char *missing = tern_library_bind(shim, symbols, TERN_COUNT(symbols), cudnn);
    if (missing) {
        return tern_fail(error, TERN_BACKEND_UNAVAILABLE, "cuDNN %d has no %s", major, missing);
    }

    int cuda = (int)(cudnn->cudnnGetCudartVersion() / 1000);
    int version = (int)cudnn->cudnnGetVersion();
    if (cuda > gpu->driver / 1000) {
        return tern_fail(error, TERN_BACKEND_UNAVAILABLE, "cuDNN %d is for CUDA %d, which is newer than the driver",
                         major, cuda);
    }
    /* Version 9 loads this only when a layer wants it, and aborts likewise. */
    if (major >= 9 && !open_named("libcublas", "Lt", cuda)) {
        return tern_fail(error, TERN_BACKEND_UNAVAILABLE, "cuDNN %d needs cuBLAS (%s)", major, dlerror());
    }
    int major_unit = major == 8 ? 1000 : 10000; /* 8.2.1 is 8201, but 9.2.1 is 90201. */
    int minor = version % major_unit / 100;
    int patch = version % 100;
    tern_append(cudnn->version, sizeof cudnn->version, "cuDNN %d.%d.%d", major, minor, patch);
    return TERN_OK;
}

tern_status tern_cudnn_find(const tern_cuda_gpu *gpu, tern_cudnn *cudnn, tern_error *error) {
    tern_status status = tern_fail(error, TERN_BACKEND_UNAVAILABLE, "there is no libcudnn.so.9 or libcudnn.so.8");
    for (int i = 0; i < TERN_COUNT(releases) && status != TERN_OK; i++) {
        void *shim = open_named("libcudnn", "", releases[i].major);
        if (shim) {
            status = open_release(&releases[i], shim, gpu, cudnn, error);
        }
    }
    return status;
}

tern_status tern_cudnn_start(const tern_cuda_device *device, tern_cudnn *cudnn, tern_error *error) {
    cudnnHandle_t handle;
    cudnnStatus_t status = cudnn->cudnnCreate(&handle);
    if (status == CUDNN_STATUS_SUCCESS) {
        cudnn->handle = handle;
        status = cudnn->cudnnSetStream(handle, device->stream);
    }
    if (status == CUDNN_STATUS_SUCCESS) {
        return TERN_OK;
    }
    return tern_fail(error, TERN_BACKEND_UNAVAILABLE, "%s could not start (status %u)", cudnn->version, status);
}

void tern_cudnn_stop(tern_cudnn *cudnn) {
    if (cudnn->handle) {
        cudnn->cudnnDestroy(cudnn->handle);
    }
    cudnn->handle = NULL;
}

/* Creates a descriptor, or returns false from the caller. A failed call may leave anything in the handle, so that is
 * cleared. */
#define CREATE_OR_RETURN(kind, handle)                                                 \
    do {                                                                               \
        if (cudnn->cudnnCreate##kind##Descriptor(&(handle)) != CUDNN_STATUS_SUCCESS) { \
            (handle) = NULL;                                                           \
            return false;                                                              \
        }                                                                              \
    } while (0)

static bool describe_tensor(const tern_cudnn *cudnn, cudnnDataType_t type, const int *dims,
                            cudnnTensorDescriptor_t *tensor) {
    int channels = dims[1];
    int height = dims[2];
    int width = dims[3];
    int strides[] = {height * width * channels, 1, width * channels, channels};
    CREATE_OR_RETURN(Tensor, *tensor);
    return cudnn->cudnnSetTensorNdDescriptor(*tensor, type, 4, dims, strides) == CUDNN_STATUS_SUCCESS;
}

/* Sums are always FP32. Without FMA_MATH, Ampere would round FP32 factors to TF32's ten bits. */
bool tern_cudnn_describe(const tern_cudnn *cudnn, const tern_cudnn_shape *s, tern_cudnn_layer *layer) {
    cudnnDataType_t type = s->half ? CUDNN_DATA_HALF : CUDNN_DATA_FLOAT;
    const tern_window *w = &s->window;
    if (!describe_tensor(cudnn, type, s->input, &layer->input) ||
        !describe_tensor(cudnn, type, s->output, &layer->output)) {
        return false;
    }
    int filters = s->output[1];
    int channels_per_group = s->input[1] / s->groups;
    CREATE_OR_RETURN(Filter, layer->filter);
    if (cudnn->cudnnSetFilter4dDescriptor(layer->filter, type, CUDNN_TENSOR_NHWC, filters, channels_per_group,
                                          w->kernel[0], w->kernel[1]) != CUDNN_STATUS_SUCCESS) {
        return false;
    }
    CREATE_OR_RETURN(Convolution, layer->convolution);
    cudnnStatus_t status = cudnn->cudnnSetConvolution2dDescriptor(
        layer->convolution, w->pad_begin[0], w->pad_begin[1], w->stride[0], w->stride[1], w->dilation[0],
        w->dilation[1], CUDNN_CROSS_CORRELATION, CUDNN_DATA_FLOAT);
    if (status == CUDNN_STATUS_SUCCESS) {
        status = cudnn->cudnnSetConvolutionGroupCount(layer->convolution, s->groups);
    }
    if (status == CUDNN_STATUS_SUCCESS) {
        status =
            cudnn->cudnnSetConvolutionMathType(layer->convolution, s->half ? CUDNN_TENSOR_OP_MATH : CUDNN_FMA_MATH);
    }
    return status == CUDNN_STATUS_SUCCESS;
}

void tern_cudnn_forget(const tern_cudnn *cudnn, tern_cudnn_layer *layer) {
    if (layer->input) {
        cudnn->cudnnDestroyTensorDescriptor(layer->input);
    }
    if (layer->output) {
        cudnn->cudnnDestroyTensorDescriptor(layer->output);
    }
    if (layer->filter) {
        cudnn->cudnnDestroyFilterDescriptor(layer->filter);
    }
    if (layer->convolution) {
        cudnn->cudnnDestroyConvolutionDescriptor(layer->convolution);
    }
    *layer = (tern_cudnn_layer){0};
}

size_t tern_cudnn_workspace(const tern_cudnn *cudnn, const tern_cudnn_layer *layer) {
    size_t size;
    cudnnStatus_t status = cudnn->cudnnGetConvolutionForwardWorkspaceSize(
        cudnn->handle, layer->input, layer->filter, layer->convolution, layer->output, layer->algorithm, &size);
    return status == CUDNN_STATUS_SUCCESS ? size : SIZE_MAX;
}

static void *as_pointer(CUdeviceptr address) {
    return (void *)(uintptr_t)address; /* NOLINT(performance-no-int-to-ptr) */
}

bool tern_cudnn_run(const tern_cudnn *cudnn, const tern_cudnn_layer *layer) {
    return !cudnn->cudnnConvolutionForward(cudnn->handle, &(float){1}, layer->input, as_pointer(layer->x),
                                           layer->filter, as_pointer(layer->weights), layer->convolution,
                                           layer->algorithm, as_pointer(layer->workspace), layer->workspace_size,
                                           &(float){0}, layer->output, as_pointer(layer->y));
}
