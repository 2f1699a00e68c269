/* cuDNN 8 or 9, found at run time, and its convolutions. No failure here stops a job: tern has its own kernels. */
#ifndef TERN_GPU_CUDA_CUDNN_H
#define TERN_GPU_CUDA_CUDNN_H

#include "gpu/cuda/driver/device.h"
#include "graph/primitive.h"

typedef struct tern_cudnn {
#define TERN_FIELD(name, parameters) cudnnStatus_t(*name) parameters; /* NOLINT(bugprone-macro-parentheses) */
#define TERN_QUERY(name, parameters) size_t (*name)(void);            /* NOLINT(bugprone-macro-parentheses) */
    TERN_CUDNN_FUNCTIONS(TERN_FIELD)
    TERN_CUDNN_QUERIES(TERN_QUERY)
#undef TERN_FIELD
#undef TERN_QUERY
    char version[32]; /* As in "cuDNN 8.2.1". */
    cudnnHandle_t handle;
} tern_cudnn;

/* Loads the newest whole cuDNN that the driver can run. Otherwise fails, and says why. There is nothing to close. */
tern_status tern_cudnn_find(const tern_cuda_gpu *gpu, tern_cudnn *cudnn, tern_error *error);

/* Makes the handle, which can cost hundreds of megabytes. Stop it even if this fails. */
tern_status tern_cudnn_start(const tern_cuda_device *device, tern_cudnn *cudnn, tern_error *error);
void tern_cudnn_stop(tern_cudnn *cudnn);

/* A convolution between dense channels-last tensors, with channels-last filters and even pads. */
typedef struct tern_cudnn_shape {
    int half, groups;
    int input[4], output[4]; /* N, C, H, W. */
    tern_window window;
} tern_cudnn_shape;

/* A zeroed layer stands for none. */
typedef struct tern_cudnn_layer {
    cudnnTensorDescriptor_t input, output;
    cudnnFilterDescriptor_t filter;
    cudnnConvolutionDescriptor_t convolution;
    cudnnConvolutionFwdAlgo_t algorithm;
    CUdeviceptr x, weights, y;
    CUdeviceptr workspace;
    size_t workspace_size;
} tern_cudnn_layer;

/* Makes the descriptors. Forget the layer even if this fails. */
bool tern_cudnn_describe(const tern_cudnn *cudnn, const tern_cudnn_shape *shape, tern_cudnn_layer *layer);
void tern_cudnn_forget(const tern_cudnn *cudnn, tern_cudnn_layer *layer);

/* The bytes that the layer's algorithm needs, or SIZE_MAX if that does not apply. */
size_t tern_cudnn_workspace(const tern_cudnn *cudnn, const tern_cudnn_layer *layer);

/* Puts the convolution on the stream, and says whether cuDNN took it. */
bool tern_cudnn_run(const tern_cudnn *cudnn, const tern_cudnn_layer *layer);

#endif
