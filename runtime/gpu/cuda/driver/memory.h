/* A plan's inputs and outputs: their memory on the device, and the pinned memory through which they pass. */
#ifndef TERN_GPU_CUDA_DRIVER_MEMORY_H
#define TERN_GPU_CUDA_DRIVER_MEMORY_H

#include "gpu/cuda/driver/device.h"
#include "gpu/cuda/kernels/arguments.h"
#include "gpu/program.h"

typedef struct tern_cuda_port {
    int64_t offset, size; /* Within `ports`, `pinned` and `cached`. */
    bool is_input, bound;
} tern_cuda_port;

/* A zeroed one is empty, and may be freed. */
typedef struct tern_cuda_memory {
    CUdeviceptr ports;  /* A table of each port's address, then the inputs, then the outputs. */
    char *pinned;       /* The same, on the host. */
    CUdeviceptr mapped; /* Where the device sees that. */
    char *cached;       /* The same again, for the outputs, where the CPU does not cache pinned memory; or NULL. */
    int64_t inputs_at, outputs_at;
    tern_cuda_port *port_list;
    int port_count;
    bool table_changed;
} tern_cuda_memory;

void tern_cuda_reserve_memory(tern_job *job, const tern_cuda_device *device, const tern_plan *plan,
                              tern_cuda_memory *memory);

/* Frees the host's part, and if the context has been entered, the driver's. */
void tern_cuda_free_memory(const tern_cuda_device *device, tern_cuda_memory *memory);

/* How a kernel finds the start of a binding in the inputs or the outputs. */
tern_cuda_slot tern_cuda_port_slot(const tern_cuda_memory *memory, const tern_gpu_binding *binding);

/* The address that such a slot stands for now. */
CUdeviceptr tern_cuda_slot_address(const tern_cuda_memory *memory, tern_cuda_slot slot);

void *tern_cuda_host_memory(const tern_cuda_memory *memory, int port);

/* Asks the driver what the buffer really is. The message follows "the buffer for 'x'". */
tern_status tern_cuda_check_buffer(const tern_cuda_device *device, const tern_buffer *buffer, int64_t size,
                                   tern_error *error);

/* Takes NULL or a buffer that has been checked. */
void tern_cuda_bind(tern_cuda_memory *memory, int port, const tern_buffer *buffer);

/* Binds a port to its own pinned memory. Kernels read a frame once, so they do that where the camera put it. */
void tern_cuda_lend(tern_cuda_memory *memory, int port);

/* These put copies on the stream, for the ports that are not bound. `used` has the bytes to copy of each. */
CUresult tern_cuda_send_inputs(const tern_cuda_device *device, tern_cuda_memory *memory, const size_t *used);
CUresult tern_cuda_fetch_outputs(const tern_cuda_device *device, const tern_cuda_memory *memory, const size_t *used);

/* Copies the outputs to `cached`, if there is one. The stream must be done. */
void tern_cuda_collect_outputs(const tern_cuda_memory *memory, const size_t *used);

#endif
