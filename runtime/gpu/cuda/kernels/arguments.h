/* The first argument of every CUDA kernel, which says where its operands are. Its parameters are the second. Both
 * the host and the kernels compile this. */
#ifndef TERN_GPU_CUDA_KERNELS_ARGUMENTS_H
#define TERN_GPU_CUDA_KERNELS_ARGUMENTS_H

#include "parameters.h"

typedef struct tern_cuda_slot {
    unsigned long long address; /* Of the element that offsets count from. */
    /* Inputs and outputs move when a caller binds them. For those, `address` is an offset from the address that this
     * points to, so that a recorded graph need not change. Otherwise it is 0. */
    unsigned long long port;
} tern_cuda_slot;

typedef struct tern_cuda_arguments {
    tern_cuda_slot slots[TERN_GPU_SLOTS];
    unsigned long long tables; /* The address of its step's own, such as taps and counters. */
    int groups;                /* How many thread groups the launch has. */
    int first;                 /* Where this launch starts, in work that takes several. */
} tern_cuda_arguments;

#endif
