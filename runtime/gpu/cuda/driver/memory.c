/* Allocates a plan's ports, checks and binds the caller's buffers, and copies inputs and outputs.
 *
 * The ports, which are the inputs and outputs, have one block on the device and a pinned twin on the host:
 *
 *     | address of port 0, of port 1, ... | inputs | outputs |
 *
 * Kernels reach a port through that table of addresses, so binding a buffer does not change the recorded graph. */
#include "gpu/cuda/driver/memory.h"

#include <stdlib.h>
#include <string.h>

/* On Jetsons before Xavier, the CPU does not cache pinned memory, so reading outputs from it is slow. */
enum { FIRST_COHERENT_SM = 72 };

void tern_cuda_reserve_memory(tern_job *job, const tern_cuda_device *device, const tern_plan *plan,
                              tern_cuda_memory *m) {
    m->inputs_at = tern_round_up(plan->port_count * (int64_t)sizeof(CUdeviceptr), TERN_GPU_ALIGNMENT);
    m->outputs_at = m->inputs_at + (int64_t)plan->input_bytes;
    int64_t size = m->outputs_at + (int64_t)plan->output_bytes;
    tern_cuda_allocate(job, device, size, "the inputs and outputs", &m->ports);
    void *pinned;
    tern_cuda_require(job, &device->cu, device->cu.cuMemHostAlloc(&pinned, (size_t)size, CU_MEMHOSTALLOC_DEVICEMAP),
                      "reserving host memory for the inputs and outputs");
    m->pinned = memset(pinned, 0, (size_t)size);
    tern_cuda_require(job, &device->cu, device->cu.cuMemHostGetDevicePointer_v2(&m->mapped, pinned, 0),
                      "mapping host memory");

    bool uncached = device->gpu.integrated && device->gpu.sm < FIRST_COHERENT_SM;
    m->cached = uncached ? malloc((size_t)size) : NULL;
    m->port_list = calloc((size_t)plan->port_count, sizeof *m->port_list);
    if (!m->port_list || (uncached && !m->cached)) {
        tern_stop(job, TERN_OUT_OF_MEMORY, "could not allocate %lld bytes for the outputs", (long long)size);
    }
    m->port_count = plan->port_count;
    for (int i = 0; i < m->port_count; i++) {
        bool is_input = plan->buffers[i].region == TERN_REGION_INPUT;
        m->port_list[i] = (tern_cuda_port){(is_input ? m->inputs_at : m->outputs_at) + (int64_t)plan->buffers[i].offset,
                                           (int64_t)plan->buffers[i].bytes, is_input, false};
        tern_cuda_bind(m, i, NULL);
        if (plan->buffers[i].lent) {
            tern_cuda_lend(m, i);
        }
    }
    tern_cuda_upload(job, device, m->ports, m->pinned, m->port_count * (int64_t)sizeof(CUdeviceptr));
}

void tern_cuda_free_memory(const tern_cuda_device *device, tern_cuda_memory *m) {
    free(m->cached);
    free(m->port_list);
    if (!device->entered) {
        return;
    }
    tern_cuda_free(device, &m->ports);
    if (m->pinned) {
        device->cu.cuMemFreeHost(m->pinned);
    }
}

tern_cuda_slot tern_cuda_port_slot(const tern_cuda_memory *m, const tern_gpu_binding *binding) {
    int64_t start = (binding->space == TERN_SPACE_INPUTS ? m->inputs_at : m->outputs_at) + binding->offset;
    /* The binding is in the first port that ends after it starts. */
    int port = 0;
    while (m->port_list[port].offset + m->port_list[port].size <= start) {
        port++;
    }
    CUdeviceptr within_port = (CUdeviceptr)(start - m->port_list[port].offset);
    CUdeviceptr table_entry = m->ports + port * sizeof(CUdeviceptr);
    return (tern_cuda_slot){within_port, table_entry};
}

CUdeviceptr tern_cuda_slot_address(const tern_cuda_memory *m, tern_cuda_slot slot) {
    if (!slot.port) {
        return slot.address;
    }
    const CUdeviceptr *table_entry_on_host = (const CUdeviceptr *)(m->pinned + (slot.port - m->ports));
    return slot.address + *table_entry_on_host;
}

void *tern_cuda_host_memory(const tern_cuda_memory *m, int port) {
    bool has_cached_copy = m->cached && !m->port_list[port].is_input;
    char *block = has_cached_copy ? m->cached : m->pinned;
    return block + m->port_list[port].offset;
}

static CUdeviceptr start_of(const tern_buffer *buffer) {
    return (uintptr_t)buffer->address + buffer->offset;
}

/* What the driver knows of an address. Its range is an allocation, or a reservation of virtual memory. */
typedef struct pointer_facts {
    unsigned type;
    int ordinal;
    CUcontext context;
    CUdeviceptr on_device, range_start;
    size_t range_size;
} pointer_facts;

static CUresult ask_about(const tern_cuda_device *device, CUdeviceptr address, pointer_facts *facts) {
    CUpointer_attribute names[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE,      CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                                   CU_POINTER_ATTRIBUTE_CONTEXT,          CU_POINTER_ATTRIBUTE_DEVICE_POINTER,
                                   CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, CU_POINTER_ATTRIBUTE_RANGE_SIZE};
    void *values[] = {&facts->type,      &facts->ordinal,     &facts->context,
                      &facts->on_device, &facts->range_start, &facts->range_size};
    return device->cu.cuPointerGetAttributes(TERN_COUNT(names), names, values, address);
}

/* Lowers `*end` to where the memory from `start` stops being mapped. A reservation may be mapped in several segments.
 */
static CUresult find_mapped_end(const tern_cuda_device *device, CUdeviceptr start, CUdeviceptr *end) {
    for (CUdeviceptr at = start, first; at < *end;) {
        size_t size;
        CUresult result = device->cu.cuMemGetAddressRange_v2(&first, &size, at);
        if (result == CUDA_ERROR_NOT_FOUND) {
            *end = at;
        }
        if (result) {
            return result == CUDA_ERROR_NOT_FOUND ? CUDA_SUCCESS : result;
        }
        at = first + size;
    }
    return CUDA_SUCCESS;
}

static tern_status could_not_check(const tern_cuda_device *device, CUresult result, tern_error *error) {
    return tern_fail(error, tern_cuda_is_fatal(result) ? TERN_RESTART_PROCESS : TERN_INVALID_ARGUMENT,
                     "could not be checked: %s", tern_cuda_result_text(&device->cu, result));
}

tern_status tern_cuda_check_buffer(const tern_cuda_device *device, const tern_buffer *buffer, int64_t size,
                                   tern_error *error) {
    if (buffer->kind != TERN_BUFFER_ADDRESS) {
        return tern_fail(error, TERN_INVALID_ARGUMENT, "is a handle, but CUDA takes an address");
    }
    if (size == 0) {
        return TERN_OK;
    }
    CUdeviceptr start = start_of(buffer);
    CUdeviceptr end = start + (CUdeviceptr)size;
    pointer_facts facts = {0};
    CUresult result = ask_about(device, start, &facts);
    if (result) {
        return could_not_check(device, result, error);
    }

    /* A Jetson's GPU has the same memory as its CPU, so what is mapped for it is its own. */
    bool is_mapped = facts.type == CU_MEMORYTYPE_HOST && facts.on_device == start && device->gpu.integrated;
    if (facts.type != CU_MEMORYTYPE_DEVICE && !is_mapped) {
        return tern_fail(error, TERN_INVALID_ARGUMENT,
                         "is not device memory, so it is on cpu:0, but the engine is on cuda:0; write or read the "
                         "tensor, or take the buffer from cudaMalloc()%s",
                         device->gpu.integrated ? " or from cudaHostAlloc() with cudaHostAllocMapped" : "");
    }
    if (facts.ordinal != 0) {
        return tern_fail(error, TERN_INVALID_ARGUMENT, "is really on cuda:%d, but the engine is on cuda:0",
                         facts.ordinal);
    }
    if (facts.context && facts.context != device->context) { /* Memory from a pool has no context. */
        return tern_fail(error, TERN_INVALID_ARGUMENT,
                         "is in another context on cuda:0, but the engine is in that device's primary context");
    }

    if (end > facts.range_start + facts.range_size) {
        end = facts.range_start + facts.range_size;
    }
    result = is_mapped ? CUDA_SUCCESS : find_mapped_end(device, start, &end);
    if (result) {
        return could_not_check(device, result, error);
    }
    if (end < start + (CUdeviceptr)size) {
        return tern_fail(error, TERN_INVALID_ARGUMENT,
                         "has only %llu bytes before its allocation on cuda:0 ends, but the tensor takes %lld",
                         end - start, (long long)size);
    }
    return TERN_OK;
}

void tern_cuda_bind(tern_cuda_memory *m, int port, const tern_buffer *buffer) {
    CUdeviceptr *table = (CUdeviceptr *)m->pinned;
    table[port] = buffer ? start_of(buffer) : m->ports + (CUdeviceptr)m->port_list[port].offset;
    m->port_list[port].bound = buffer != NULL;
    m->table_changed = true;
}

void tern_cuda_lend(tern_cuda_memory *m, int port) {
    tern_cuda_bind(m, port, &(tern_buffer){.offset = m->mapped + (CUdeviceptr)m->port_list[port].offset});
}

/* Bytes of the ports' block that one copy moves, and the port at which the search for the next such span goes on. */
typedef struct span {
    size_t offset, size;
    int next_port;
} span;

/* Finds the next adjacent inputs or outputs that are not bound, so that one copy serves them all. A port that a small
 * batch leaves mostly unused ends the span. Returns false if there are no more. */
static bool next_unbound_span(const tern_cuda_memory *m, const size_t *used, bool inputs, span *s) {
    enum { MOST_WASTED_BYTES = 16 << 10 };
    for (s->size = 0; s->next_port < m->port_count; s->next_port++) {
        const tern_cuda_port *port = &m->port_list[s->next_port];
        size_t start = (size_t)port->offset;
        bool is_wanted = port->is_input == inputs && !port->bound;
        if (s->size > 0 && (!is_wanted || start - (s->offset + s->size) > MOST_WASTED_BYTES)) {
            break;
        }
        if (s->size == 0) {
            s->offset = start;
        }
        if (is_wanted) {
            s->size = start + used[s->next_port] - s->offset;
        }
    }
    return s->size != 0;
}

CUresult tern_cuda_send_inputs(const tern_cuda_device *d, tern_cuda_memory *m, const size_t *used) {
    if (m->table_changed) {
        TERN_CUDA_TRY(d->cu.cuMemcpyHtoDAsync_v2(m->ports, m->pinned, m->port_count * sizeof(CUdeviceptr), d->stream));
    }
    m->table_changed = false;
    for (span s = {0}; next_unbound_span(m, used, true, &s);) {
        TERN_CUDA_TRY(d->cu.cuMemcpyHtoDAsync_v2(m->ports + s.offset, m->pinned + s.offset, s.size, d->stream));
    }
    return CUDA_SUCCESS;
}

CUresult tern_cuda_fetch_outputs(const tern_cuda_device *d, const tern_cuda_memory *m, const size_t *used) {
    for (span s = {0}; next_unbound_span(m, used, false, &s);) {
        TERN_CUDA_TRY(d->cu.cuMemcpyDtoHAsync_v2(m->pinned + s.offset, m->ports + s.offset, s.size, d->stream));
    }
    return CUDA_SUCCESS;
}

void tern_cuda_collect_outputs(const tern_cuda_memory *m, const size_t *used) {
    for (span s = {0}; m->cached && next_unbound_span(m, used, false, &s);) {
        memcpy(m->cached + s.offset, m->pinned + s.offset, s.size);
    }
}
