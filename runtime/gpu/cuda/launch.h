/* A launch of the shared lowering, with the addresses that its bindings have on the device. */
#ifndef TERN_GPU_CUDA_LAUNCH_H
#define TERN_GPU_CUDA_LAUNCH_H

#include "gpu/cuda/driver/memory.h"
#include "gpu/cuda/driver/module.h"

/* Where the memory is that a program's launches bind. */
typedef struct tern_cuda_addresses {
    const CUdeviceptr *packs;
    CUdeviceptr tables, state, arena;
    const tern_cuda_memory *ports;
} tern_cuda_addresses;

/* Where a binding starts while no caller has bound memory. */
CUdeviceptr tern_cuda_own_address(const tern_cuda_addresses *addresses, const tern_gpu_binding *binding);

typedef struct tern_cuda_launch {
    tern_gpu_kernel kernel;
    int step;
    int shared_bytes;              /* As in tern_gpu_launch. */
    uint64_t waits_for;            /* As in tern_gpu_launch. */
    unsigned arena_slots;          /* A bit for each slot that is in the arena, and so moves with it. */
    tern_cuda_arguments arguments; /* With no groups, the kernel is left out. */
    tern_gpu_parameters parameters;
} tern_cuda_launch;

tern_cuda_launch tern_cuda_translate(const tern_cuda_addresses *addresses, const tern_gpu_launch *launch);

CUresult tern_cuda_start(const tern_cuda_device *device, const tern_cuda_kernels *kernels,
                         const tern_cuda_launch *launch);

/* The same as a node of a graph, which copies the arguments. */
CUresult tern_cuda_add_node(const tern_cuda_device *device, const tern_cuda_kernels *kernels,
                            const tern_cuda_launch *launch, CUgraph graph, const CUgraphNode *dependencies, int count,
                            CUgraphNode *node);

#endif
