/* All that tern uses of the CUDA driver and cuDNN, as lists. A test checks them against NVIDIA's headers and libraries.
 * Names are spelled as they are exported, since dlsym() does not see the headers' renaming. */
#ifndef TERN_GPU_CUDA_DRIVER_SYMBOLS_H
#define TERN_GPU_CUDA_DRIVER_SYMBOLS_H

/* clang-format off */

/* Every driver from CUDA 10.2 on has these. */
#define TERN_CUDA_FUNCTIONS(X) \
    X(cuInit, (unsigned flags)) \
    X(cuDriverGetVersion, (int *version)) \
    X(cuGetErrorName, (CUresult result, const char **name)) \
    X(cuDeviceGet, (CUdevice *device, int ordinal)) \
    X(cuDeviceGetName, (char *name, int size, CUdevice device)) \
    X(cuDeviceGetAttribute, (int *value, CUdevice_attribute attribute, CUdevice device)) \
    X(cuDevicePrimaryCtxRetain, (CUcontext *context, CUdevice device)) \
    X(cuDevicePrimaryCtxRelease, (CUdevice device)) \
    X(cuCtxPushCurrent_v2, (CUcontext context)) \
    X(cuCtxPopCurrent_v2, (CUcontext *context)) \
    X(cuCtxGetStreamPriorityRange, (int *least, int *greatest)) \
    X(cuLinkCreate_v2, (unsigned count, CUjit_option *options, void **values, CUlinkState *link)) \
    X(cuLinkAddData_v2, (CUlinkState link, CUjitInputType type, void *data, size_t size, const char *name, \
                         unsigned count, CUjit_option *options, void **values)) \
    X(cuLinkComplete, (CUlinkState link, void **cubin, size_t *size)) \
    X(cuLinkDestroy, (CUlinkState link)) \
    X(cuModuleLoadDataEx, (CUmodule *module, const void *image, unsigned count, CUjit_option *options, \
                           void **values)) \
    X(cuModuleUnload, (CUmodule module)) \
    X(cuModuleGetFunction, (CUfunction *function, CUmodule module, const char *name)) \
    X(cuFuncGetAttribute, (int *value, CUfunction_attribute attribute, CUfunction function)) \
    X(cuFuncSetAttribute, (CUfunction function, CUfunction_attribute attribute, int value)) \
    X(cuLaunchKernel, (CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x, \
                       unsigned block_y, unsigned block_z, unsigned shared_bytes, CUstream stream, \
                       void **parameters, void **extra)) \
    X(cuStreamCreateWithPriority, (CUstream *stream, unsigned flags, int priority)) \
    X(cuStreamDestroy_v2, (CUstream stream)) \
    X(cuStreamQuery, (CUstream stream)) \
    X(cuStreamWaitEvent, (CUstream stream, CUevent event, unsigned flags)) \
    X(cuThreadExchangeStreamCaptureMode, (CUstreamCaptureMode *mode)) \
    X(cuStreamBeginCapture_v2, (CUstream stream, CUstreamCaptureMode mode)) \
    X(cuStreamEndCapture, (CUstream stream, CUgraph *graph)) \
    X(cuGraphCreate, (CUgraph *graph, unsigned flags)) \
    X(cuGraphAddKernelNode, (CUgraphNode *node, CUgraph graph, const CUgraphNode *dependencies, size_t count, \
                             const tern_cuda_kernel_node *call)) \
    X(cuGraphInstantiate, (CUgraphExec *instance, CUgraph graph, CUgraphNode *faulty, char *log, size_t log_size)) \
    X(cuGraphLaunch, (CUgraphExec instance, CUstream stream)) \
    X(cuGraphExecDestroy, (CUgraphExec instance)) \
    X(cuGraphDestroy, (CUgraph graph)) \
    X(cuEventCreate, (CUevent *event, unsigned flags)) \
    X(cuEventRecord, (CUevent event, CUstream stream)) \
    X(cuEventElapsedTime, (float *ms, CUevent start, CUevent end)) \
    X(cuEventDestroy_v2, (CUevent event)) \
    X(cuMemAlloc_v2, (CUdeviceptr *address, size_t size)) \
    X(cuMemFree_v2, (CUdeviceptr address)) \
    X(cuMemHostAlloc, (void **address, size_t size, unsigned flags)) \
    X(cuMemHostGetDevicePointer_v2, (CUdeviceptr *mapped, void *address, unsigned flags)) \
    X(cuMemFreeHost, (void *address)) \
    X(cuMemGetAddressRange_v2, (CUdeviceptr *start, size_t *size, CUdeviceptr address)) \
    X(cuPointerGetAttributes, (unsigned count, CUpointer_attribute *attributes, void **values, CUdeviceptr address)) \
    X(cuMemcpyHtoDAsync_v2, (CUdeviceptr to, const void *from, size_t size, CUstream stream)) \
    X(cuMemcpyDtoHAsync_v2, (void *to, CUdeviceptr from, size_t size, CUstream stream))

/* From CUDA 11.1. */
#define TERN_CUDA_LATER_FUNCTIONS(X) \
    X(cuDevicePrimaryCtxRelease_v2, (CUdevice device)) \
    X(cuGraphUpload, (CUgraphExec instance, CUstream stream))

#define TERN_CUDA_CONSTANTS(X) \
    X(CUDA_SUCCESS, 0) X(CUDA_ERROR_INVALID_VALUE, 1) X(CUDA_ERROR_OUT_OF_MEMORY, 2) \
    X(CUDA_ERROR_NOT_INITIALIZED, 3) X(CUDA_ERROR_STUB_LIBRARY, 34) X(CUDA_ERROR_NO_DEVICE, 100) \
    X(CUDA_ERROR_INVALID_DEVICE, 101) X(CUDA_ERROR_INVALID_IMAGE, 200) X(CUDA_ERROR_INVALID_CONTEXT, 201) \
    X(CUDA_ERROR_NO_BINARY_FOR_GPU, 209) X(CUDA_ERROR_ECC_UNCORRECTABLE, 214) X(CUDA_ERROR_INVALID_PTX, 218) \
    X(CUDA_ERROR_JIT_COMPILER_NOT_FOUND, 221) X(CUDA_ERROR_UNSUPPORTED_PTX_VERSION, 222) \
    X(CUDA_ERROR_JIT_COMPILATION_DISABLED, 223) X(CUDA_ERROR_INVALID_HANDLE, 400) X(CUDA_ERROR_NOT_FOUND, 500) \
    X(CUDA_ERROR_NOT_READY, 600) X(CUDA_ERROR_ILLEGAL_ADDRESS, 700) X(CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES, 701) \
    X(CUDA_ERROR_LAUNCH_TIMEOUT, 702) X(CUDA_ERROR_ASSERT, 710) X(CUDA_ERROR_HARDWARE_STACK_ERROR, 714) \
    X(CUDA_ERROR_LAUNCH_FAILED, 719) X(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, 900) \
    X(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, 901) X(CUDA_ERROR_TIMEOUT, 909) X(CUDA_ERROR_UNKNOWN, 999) \
    X(CUDA_ERROR_CONTAINED, 226) X(CUDA_ERROR_TENSOR_MEMORY_LEAK, 721) X(CUDA_ERROR_MPS_CLIENT_TERMINATED, 810) \
    X(CUDA_ERROR_EXTERNAL_DEVICE, 911) \
    X(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X, 5) X(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK, 8) \
    X(CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK, 12) X(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 16) \
    X(CU_DEVICE_ATTRIBUTE_INTEGRATED, 18) X(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 75) \
    X(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 76) \
    X(CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, 0) X(CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, 1) \
    X(CU_FUNC_ATTRIBUTE_NUM_REGS, 4) X(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 8) \
    X(CU_POINTER_ATTRIBUTE_CONTEXT, 1) X(CU_POINTER_ATTRIBUTE_MEMORY_TYPE, 2) \
    X(CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, 9) X(CU_MEMORYTYPE_HOST, 1) X(CU_MEMORYTYPE_DEVICE, 2) \
    X(CU_POINTER_ATTRIBUTE_DEVICE_POINTER, 3) X(CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, 11) \
    X(CU_POINTER_ATTRIBUTE_RANGE_SIZE, 12) X(CU_STREAM_CAPTURE_MODE_RELAXED, 2) \
    X(CU_STREAM_NON_BLOCKING, 1) X(CU_STREAM_CAPTURE_MODE_THREAD_LOCAL, 1) X(CU_EVENT_DISABLE_TIMING, 2) \
    X(CU_JIT_INPUT_PTX, 1) X(CU_MEMHOSTALLOC_DEVICEMAP, 2) X(CU_JIT_ERROR_LOG_BUFFER, 5) \
    X(CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES, 6)

/* In cuDNN 8.2 and all later. */
#define TERN_CUDNN_FUNCTIONS(X) \
    X(cudnnCreate, (cudnnHandle_t *handle)) \
    X(cudnnDestroy, (cudnnHandle_t handle)) \
    X(cudnnSetStream, (cudnnHandle_t handle, CUstream stream)) \
    X(cudnnCreateTensorDescriptor, (cudnnTensorDescriptor_t *tensor)) \
    X(cudnnDestroyTensorDescriptor, (cudnnTensorDescriptor_t tensor)) \
    X(cudnnSetTensorNdDescriptor, (cudnnTensorDescriptor_t tensor, cudnnDataType_t type, int rank, const int *dims, \
                                   const int *strides)) \
    X(cudnnCreateFilterDescriptor, (cudnnFilterDescriptor_t *filter)) \
    X(cudnnDestroyFilterDescriptor, (cudnnFilterDescriptor_t filter)) \
    X(cudnnSetFilter4dDescriptor, (cudnnFilterDescriptor_t filter, cudnnDataType_t type, cudnnTensorFormat_t format, \
                                   int filters, int channels, int height, int width)) \
    X(cudnnCreateConvolutionDescriptor, (cudnnConvolutionDescriptor_t *convolution)) \
    X(cudnnDestroyConvolutionDescriptor, (cudnnConvolutionDescriptor_t convolution)) \
    X(cudnnSetConvolution2dDescriptor, (cudnnConvolutionDescriptor_t convolution, int pad_y, int pad_x, int stride_y, \
                                        int stride_x, int dilation_y, int dilation_x, cudnnConvolutionMode_t mode, \
                                        cudnnDataType_t sums)) \
    X(cudnnSetConvolutionGroupCount, (cudnnConvolutionDescriptor_t convolution, int groups)) \
    X(cudnnSetConvolutionMathType, (cudnnConvolutionDescriptor_t convolution, cudnnMathType_t math)) \
    X(cudnnGetConvolutionForwardWorkspaceSize, (cudnnHandle_t handle, cudnnTensorDescriptor_t input, \
                                                cudnnFilterDescriptor_t filter, \
                                                cudnnConvolutionDescriptor_t convolution, \
                                                cudnnTensorDescriptor_t output, cudnnConvolutionFwdAlgo_t algorithm, \
                                                size_t *size)) \
    X(cudnnConvolutionForward, (cudnnHandle_t handle, const void *alpha, cudnnTensorDescriptor_t input, const void *x, \
                                cudnnFilterDescriptor_t filter, const void *weights, \
                                cudnnConvolutionDescriptor_t convolution, cudnnConvolutionFwdAlgo_t algorithm, \
                                void *workspace, size_t workspace_size, const void *beta, \
                                cudnnTensorDescriptor_t output, void *y))

/* These return a size_t. */
#define TERN_CUDNN_QUERIES(X) X(cudnnGetVersion, (void)) X(cudnnGetCudartVersion, (void))

/* The other statuses have different numbers in 8 and 9. */
#define TERN_CUDNN_CONSTANTS(X) \
    X(CUDNN_STATUS_SUCCESS, 0) X(CUDNN_DATA_FLOAT, 0) X(CUDNN_DATA_HALF, 2) X(CUDNN_TENSOR_NHWC, 1) \
    X(CUDNN_CROSS_CORRELATION, 1) X(CUDNN_TENSOR_OP_MATH, 1) X(CUDNN_FMA_MATH, 3) \
    X(CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM, 0) X(CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM, 1) \
    X(CUDNN_CONVOLUTION_FWD_ALGO_WINOGRAD, 6) X(CUDNN_CONVOLUTION_FWD_ALGO_WINOGRAD_NONFUSED, 7)

/* clang-format on */

#endif
