/* NVIDIA's types and constants, so that building needs no toolkit. */
#ifndef TERN_GPU_CUDA_DRIVER_TYPES_H
#define TERN_GPU_CUDA_DRIVER_TYPES_H

#include "gpu/cuda/driver/symbols.h"
#include <stddef.h>

typedef int CUdevice;
typedef unsigned long long CUdeviceptr;
typedef unsigned CUresult, CUdevice_attribute, CUfunction_attribute, CUpointer_attribute, CUstreamCaptureMode,
    CUjit_option, CUjitInputType;
typedef struct CUctx_st *CUcontext;
typedef struct CUmod_st *CUmodule;
typedef struct CUfunc_st *CUfunction;
typedef struct CUlinkState_st *CUlinkState;
typedef struct CUstream_st *CUstream;
typedef struct CUevent_st *CUevent;
typedef struct CUgraph_st *CUgraph;
typedef struct CUgraphNode_st *CUgraphNode;
typedef struct CUgraphExec_st *CUgraphExec;

/* The first version of CUDA_KERNEL_NODE_PARAMS. */
typedef struct tern_cuda_kernel_node {
    CUfunction function;
    unsigned grid[3], block[3], shared_bytes;
    void **parameters, **extra;
} tern_cuda_kernel_node;

typedef unsigned cudnnStatus_t, cudnnDataType_t, cudnnTensorFormat_t, cudnnConvolutionMode_t, cudnnMathType_t,
    cudnnConvolutionFwdAlgo_t;
typedef struct cudnnContext *cudnnHandle_t;
typedef struct cudnnTensorStruct *cudnnTensorDescriptor_t;
typedef struct cudnnFilterStruct *cudnnFilterDescriptor_t;
typedef struct cudnnConvolutionStruct *cudnnConvolutionDescriptor_t;

#define TERN_ENUMERATE(name, value) name = (value),
enum { TERN_CUDA_CONSTANTS(TERN_ENUMERATE) };
enum { TERN_CUDNN_CONSTANTS(TERN_ENUMERATE) };
#undef TERN_ENUMERATE

#endif
