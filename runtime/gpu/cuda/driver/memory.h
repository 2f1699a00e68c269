/* An engine's memory on the device, and the pinned memory through which its inputs and outputs pass. */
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
    CUdeviceptr weights, arena;
    CUdeviceptr ports;  /* A table of each port's address, then the inputs, then the outputs. */
    char *pinned;       /* The same, on the host. */
    CUdeviceptr mapped; /* Where the device sees that. */
    char *cached;       /* The same again, for the outputs, where the CPU does not cache pinned memory; or NULL. */
    tern_cuda_port *port_list;
    int port_count;
    bool table_changed;
} tern_cuda_memory;

void tern_cuda_reserve_memory(tern_job *job, const tern_cuda_device *device, const tern_plan *plan,
                              const tern_gpu_program *program, tern_cuda_memory *memory);

/* Packs a constant in `staging`, which must have room for it, and uploads it. */
void tern_cuda_upload_constant(tern_job *job, const tern_cuda_device *device, const tern_cuda_memory *memory,
                               const tern_gpu_upload *upload, void *staging);

/* Uploads the constants that start from byte `begin` of the weights, and before `end`. */
void tern_cuda_upload_range(tern_job *job, const tern_cuda_device *device, const tern_cuda_memory *memory,
                            const tern_gpu_program *program, int64_t begin, int64_t end);

/* Frees the host's part, and if the context has been entered, the driver's. */
void tern_cuda_free_memory(const tern_cuda_device *device, tern_cuda_memory *memory);

/* How a kernel finds the address that is `bytes` past the start of a binding. */
tern_cuda_slot tern_cuda_slot_of(const tern_cuda_memory *memory, const tern_gpu_program *program,
                                 const tern_gpu_binding *binding, int64_t bytes);

/* Where a binding starts while no caller has bound memory. */
CUdeviceptr tern_cuda_own_address(const tern_cuda_memory *memory, const tern_gpu_program *program,
                                  const tern_gpu_binding *binding);

void *tern_cuda_host_memory(const tern_cuda_memory *memory, int port);

/* Asks the driver what the buffer really is. The message follows "the buffer for 'x'". */
tern_status tern_cuda_check_buffer(const tern_cuda_device *device, const tern_buffer *buffer, int64_t size,
                                   tern_error *error);

/* Takes NULL or a buffer that has been checked. */
void tern_cuda_bind(tern_cuda_memory *memory, int port, const tern_buffer *buffer);

/* Binds a port to its own pinned memory. Kernels read a frame once, so they do that where the camera put it. */
void tern_cuda_lend(tern_cuda_memory *memory, int port);

/* These put copies on the stream, for the ports that are not bound. */
CUresult tern_cuda_send_inputs(const tern_cuda_device *device, tern_cuda_memory *memory);
CUresult tern_cuda_fetch_outputs(const tern_cuda_device *device, const tern_cuda_memory *memory);

/* Copies the outputs to `cached`, if there is one. The stream must be done. */
void tern_cuda_collect_outputs(const tern_cuda_memory *memory);

#endif
