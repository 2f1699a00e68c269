/* Turns a launch's bindings into device addresses, and puts it on the stream or in a graph. */
#include "gpu/cuda/launch.h"

#include <string.h>

static int64_t element_bytes(tern_element type) {
    if (type == TERN_ELEMENT_I8) {
        return 1;
    }
    return type == TERN_ELEMENT_F16 ? 2 : 4;
}

static tern_cuda_slot slot_of(const tern_cuda_addresses *addresses, const tern_gpu_binding *binding) {
    CUdeviceptr offset = (CUdeviceptr)binding->offset;
    switch (binding->space) {
    case TERN_SPACE_WEIGHTS:
        return (tern_cuda_slot){.address = addresses->packs[binding->pack] + offset};
    case TERN_SPACE_STATE:
        return (tern_cuda_slot){.address = addresses->state + offset};
    case TERN_SPACE_ARENA:
        return (tern_cuda_slot){.address = addresses->arena + offset};
    default:
        return tern_cuda_port_slot(addresses->ports, binding);
    }
}

CUdeviceptr tern_cuda_own_address(const tern_cuda_addresses *addresses, const tern_gpu_binding *binding) {
    return tern_cuda_slot_address(addresses->ports, slot_of(addresses, binding));
}

tern_cuda_launch tern_cuda_translate(const tern_cuda_addresses *addresses, const tern_gpu_launch *launch) {
    tern_cuda_launch result = {.kernel = launch->kernel,
                               .step = launch->step,
                               .shared_bytes = launch->shared_bytes,
                               .waits_for = launch->waits_for,
                               .arguments = {.tables = addresses->tables + (CUdeviceptr)launch->tables_at,
                                             .groups = launch->arguments.groups,
                                             .first = launch->arguments.first}};
    memcpy(&result.parameters, launch->parameters, (size_t)launch->parameter_bytes);
    for (int slot = 0; slot < TERN_GPU_SLOTS; slot++) {
        if (!launch->bindings[slot].size) {
            continue;
        }
        tern_element type = result.parameters.operands[slot].type;
        int64_t base_bytes = launch->arguments.bases[slot] * element_bytes(type);
        result.arguments.slots[slot] = slot_of(addresses, &launch->bindings[slot]);
        result.arguments.slots[slot].address += (CUdeviceptr)base_bytes;
        if (launch->bindings[slot].space == TERN_SPACE_ARENA) {
            result.arena_slots |= 1U << slot;
        }
    }
    return result;
}

CUresult tern_cuda_start(const tern_cuda_device *device, const tern_cuda_kernels *kernels,
                         const tern_cuda_launch *launch) {
    if (!launch->arguments.groups) {
        return CUDA_SUCCESS;
    }
    void *arguments[] = {(void *)&launch->arguments, (void *)&launch->parameters};
    return device->cu.cuLaunchKernel(kernels->functions[launch->kernel], (unsigned)launch->arguments.groups, 1, 1,
                                     TERN_GPU_THREADS, 1, 1, (unsigned)launch->shared_bytes, device->stream, arguments,
                                     NULL);
}

CUresult tern_cuda_add_node(const tern_cuda_device *device, const tern_cuda_kernels *kernels,
                            const tern_cuda_launch *launch, CUgraph graph, const CUgraphNode *dependencies, int count,
                            CUgraphNode *node) {
    void *arguments[] = {(void *)&launch->arguments, (void *)&launch->parameters};
    tern_cuda_kernel_node call = {.function = kernels->functions[launch->kernel],
                                  .grid = {(unsigned)launch->arguments.groups, 1, 1},
                                  .block = {TERN_GPU_THREADS, 1, 1},
                                  .shared_bytes = (unsigned)launch->shared_bytes,
                                  .parameters = arguments};
    return device->cu.cuGraphAddKernelNode(node, graph, count ? dependencies : NULL, (size_t)count, &call);
}
