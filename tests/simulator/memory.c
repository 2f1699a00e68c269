/* Device memory, pinned memory and copies. */
#include "driver.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* A device's addresses are never accessible to the host, which keeps their bytes elsewhere. */
typedef struct allocation {
    struct allocation *next;
    ptx_region region;
    unsigned type;
    int ordinal;
} allocation;

static allocation *allocations;
static size_t used;

static allocation **find(CUdeviceptr address) {
    allocation **a = &allocations;
    while (*a && address - (*a)->region.start >= (*a)->region.size) {
        a = &(*a)->next;
    }
    return a;
}

static bool is_within(CUdeviceptr address, size_t size, unsigned type) {
    const allocation *a = *find(address);
    return a && a->type == type && !a->ordinal && address + size <= a->region.start + a->region.size;
}

static bool is_pinned(const void *address, size_t size) {
    return is_within((uintptr_t)address, size, CU_MEMORYTYPE_HOST);
}

bool is_device_memory(CUdeviceptr address, size_t size) {
    return is_within(address, size, CU_MEMORYTYPE_DEVICE);
}

/* The host could read its ordinary memory, but a Jetson's GPU cannot. */
const ptx_region *find_region(uint64_t address) {
    const allocation *a = *find(address);
    return a && !a->ordinal ? &a->region : NULL;
}

void *bytes_at(CUdeviceptr address) {
    const ptx_region *region = find_region(address);
    RULE(region, "%#llx is not this device's memory", address);
    return region->bytes + (address - region->start);
}

void clear_stamps(void) {
    for (const allocation *a = allocations; a; a = a->next) {
        madvise(a->region.stamps, a->region.size, MADV_DONTNEED);
    }
}

/* A spare page keeps one allocation from running into the next. */
static size_t with_spare_page(size_t size) {
    return size + (size_t)sysconf(_SC_PAGESIZE);
}

static void *map(size_t size, int protection) {
    void *mapping = mmap(NULL, with_spare_page(size), protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    RULE(mapping != MAP_FAILED, "the host has no memory");
    return mapping;
}

/* New memory holds NaNs, so reading what nothing wrote shows. */
static CUresult allocate(size_t size, unsigned type, CUdeviceptr *start) {
    RULE(size > 0, "an allocation of no bytes");
    if (used + size > (size_t)(simulator.memory_mib ? simulator.memory_mib : 4096) << 20) {
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    char *bytes = memset(map(size, PROT_READ | PROT_WRITE), 0xff, size);
    *start = (uintptr_t)(type == CU_MEMORYTYPE_DEVICE ? map(size, PROT_NONE) : bytes);
    allocation *a = new_object(sizeof *a);
    *a = (allocation){
        allocations, {*start, size, bytes, map(size, PROT_READ | PROT_WRITE)}, type, simulator.foreign_memory};
    allocations = a;
    used += size;
    return CUDA_SUCCESS;
}

static void release(CUdeviceptr start, unsigned type) {
    finish_all_streams();
    allocation **link = find(start);
    allocation *a = *link;
    RULE(a && a->region.start == start && a->type == type, "%#llx was freed, but is no such allocation", start);
    *link = a->next;
    used -= a->region.size;
    size_t mapped = with_spare_page(a->region.size);
    if (type == CU_MEMORYTYPE_DEVICE) {
        munmap((void *)(uintptr_t)start, mapped); /* NOLINT(performance-no-int-to-ptr) */
    }
    munmap(a->region.bytes, mapped);
    munmap(a->region.stamps, mapped);
    free_object(a);
}

CUresult cuMemAlloc_v2(CUdeviceptr *address, size_t size) {
    CALL(NOT_CAPTURING);
    return allocate(size, CU_MEMORYTYPE_DEVICE, address);
}

CUresult cuMemHostAlloc(void **address, size_t size, unsigned flags) {
    CALL(NOT_CAPTURING);
    RULE(flags == 0 || flags == CU_MEMHOSTALLOC_DEVICEMAP, "those flags are not simulated");
    return allocate(size, CU_MEMORYTYPE_HOST, (CUdeviceptr *)address);
}

CUresult cuMemHostGetDevicePointer_v2(CUdeviceptr *mapped, void *address, unsigned flags) {
    CALL(IN_CONTEXT);
    RULE(!flags && is_pinned(address, 1), "only pinned memory can be mapped");
    *mapped = (uintptr_t)address;
    return CUDA_SUCCESS;
}

CUresult cuMemFree_v2(CUdeviceptr address) {
    RELEASING_CALL(NOT_CAPTURING);
    release(address, CU_MEMORYTYPE_DEVICE);
    return failure;
}

CUresult cuMemFreeHost(void *address) {
    RELEASING_CALL(NOT_CAPTURING);
    release((uintptr_t)address, CU_MEMORYTYPE_HOST);
    return failure;
}

CUresult cuMemGetAddressRange_v2(CUdeviceptr *start, size_t *size, CUdeviceptr address) {
    CALL(IN_CONTEXT);
    const allocation *a = *find(address);
    if (!a) {
        return CUDA_ERROR_NOT_FOUND;
    }
    uint64_t segment_bytes = simulator.segment_bytes ? (uint64_t)simulator.segment_bytes : a->region.size;
    uint64_t segment = (address - a->region.start) / segment_bytes;
    *start = a->region.start + segment * segment_bytes;
    *size = segment_bytes;
    return (int)segment + 1 == simulator.unmapped_segment ? CUDA_ERROR_NOT_FOUND : CUDA_SUCCESS;
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute *attributes, void **values, CUdeviceptr address) {
    CALL(ANYWHERE);
    const allocation *a = *find(address);
    for (unsigned i = 0; i < count; i++) {
        switch (attributes[i]) {
        case CU_POINTER_ATTRIBUTE_CONTEXT:
            *(CUcontext *)values[i] = a ? primary_context() : NULL;
            break;
        case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
            *(unsigned *)values[i] = a ? a->type : 0;
            break;
        case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
            *(int *)values[i] = a ? a->ordinal : -2;
            break;
        case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
            *(CUdeviceptr *)values[i] = a ? address : 0;
            break;
        case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
            *(CUdeviceptr *)values[i] = a ? a->region.start : 0;
            break;
        case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
            *(size_t *)values[i] = a ? a->region.size : 0;
            break;
        default:
            misuse("pointer attribute %u is not simulated", attributes[i]);
        }
    }
    return CUDA_SUCCESS;
}

typedef struct copy {
    void *to;
    const void *from;
    size_t size;
} copy;

static void run_copy(const void *data) {
    const copy *c = data;
    memcpy(c->to, c->from, c->size);
}

static CUresult start_copy(CUdeviceptr device, copy c, CUstream stream) {
    RULE(c.size && is_device_memory(device, c.size), "a copy of %zu bytes is not within device memory", c.size);
    simulator.copies++;
    enqueue(stream, run_copy, &c, sizeof c, 0);
    return CUDA_SUCCESS;
}

CUresult cuMemcpyHtoDAsync_v2(CUdeviceptr to, const void *from, size_t size, CUstream stream) {
    CALL(IN_CONTEXT);
    CUresult result = start_copy(to, (copy){bytes_at(to), from, size}, stream);
    if (!is_pinned(from, size)) {
        finish_stream(stream); /* Ordinary memory is read by now. */
    }
    return result;
}

CUresult cuMemcpyDtoHAsync_v2(void *to, CUdeviceptr from, size_t size, CUstream stream) {
    CALL(IN_CONTEXT);
    CUresult result = start_copy(from, (copy){to, bytes_at(from), size}, stream);
    if (!is_pinned(to, size)) {
        finish_stream(stream); /* And written by now. */
    }
    return result;
}
