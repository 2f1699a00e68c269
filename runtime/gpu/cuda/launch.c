/* Turns a launch's bindings into device addresses, and puts it on the stream or in a graph. */
#include "gpu/cuda/launch.h"

#include <string.h>

static int64_t element_bytes(tern_element type) {
    if (type == TERN_ELEMENT_I8) {
        return 1;
    }
    return type == TERN_ELEMENT_F16 ? 2 : 4;
}

tern_cuda_launch tern_cuda_translate(const tern_cuda_memory *memory, const tern_gpu_program *program,
                                     const tern_gpu_launch *launch) {
    tern_cuda_launch result = {.kernel = launch->kernel,
                               .step = launch->step,
                               .waits_for = launch->waits_for,
                               .arguments = {.groups = launch->arguments.groups, .first = launch->arguments.first}};
    memcpy(&result.parameters, launch->parameters, (size_t)launch->parameter_bytes);
    for (int slot = 0; slot < TERN_GPU_SLOTS; slot++) {
        if (!launch->bindings[slot].size) {
            continue;
        }
        tern_element type = result.parameters.operands[slot].type;
        int64_t base_bytes = launch->arguments.bases[slot] * element_bytes(type);
        result.arguments.slots[slot] = tern_cuda_slot_of(memory, program, &launch->bindings[slot], base_bytes);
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
                                     TERN_GPU_THREADS, 1, 1, 0, device->stream, arguments, NULL);
}

CUresult tern_cuda_add_node(const tern_cuda_device *device, const tern_cuda_kernels *kernels,
                            const tern_cuda_launch *launch, CUgraph graph, const CUgraphNode *dependencies, int count,
                            CUgraphNode *node) {
    void *arguments[] = {(void *)&launch->arguments, (void *)&launch->parameters};
    tern_cuda_kernel_node call = {.function = kernels->functions[launch->kernel],
                                  .grid = {(unsigned)launch->arguments.groups, 1, 1},
                                  .block = {TERN_GPU_THREADS, 1, 1},
                                  .parameters = arguments};
    return device->cu.cuGraphAddKernelNode(node, graph, count ? dependencies : NULL, (size_t)count, &call);
}
