/* Device memory, pinned memory and copies. */
#include "driver.h"

#include <sanitizer/asan_interface.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* Each has a page before and after it that is never accessible. */
typedef struct allocation {
    struct allocation *next;
    char *start;
    size_t size;
    unsigned type;
    int ordinal;
} allocation;

static allocation *allocations;
static size_t used;

static size_t page(void) { return (size_t)sysconf(_SC_PAGESIZE); }
static size_t extent(const allocation *a) { return (size_t)tern_round_up((int64_t)a->size, (int64_t)page()); }

static allocation **find(const void *address) {
    allocation **a = &allocations;
    while (*a && (uintptr_t)address - (uintptr_t)(*a)->start >= (*a)->size) a = &(*a)->next;
    return a;
}

static bool is_within(const void *address, size_t size, unsigned type) {
    const allocation *a = *find(address);
    return a && a->type == type && !a->ordinal && (const char *)address + size <= a->start + a->size;
}

bool is_device_memory(CUdeviceptr address, size_t size) {
    return is_within(pointer_to(address), size, CU_MEMORYTYPE_DEVICE);
}

bool is_pinned_memory(CUdeviceptr address) { return is_within(pointer_to(address), 1, CU_MEMORYTYPE_HOST); }

void expose_memory(bool exposed) {
    for (const allocation *a = allocations; a; a = a->next)
        if (a->type == CU_MEMORYTYPE_DEVICE)
            mprotect(a->start, extent(a), exposed ? PROT_READ | PROT_WRITE : PROT_NONE);
}

/* New memory holds NaNs, so reading what nothing wrote shows. */
static CUresult allocate(size_t size, unsigned type, char **start) {
    RULE(size > 0, "an allocation of no bytes");
    if (used + size > (size_t)(simulator.memory_mib ? simulator.memory_mib : 4096) << 20)
        return CUDA_ERROR_OUT_OF_MEMORY;
    allocation *a = new_object(sizeof *a);
    *a = (allocation){allocations, NULL, size, type, simulator.foreign_memory};
    char *mapping = mmap(NULL, extent(a) + 2 * page(), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    RULE(mapping != MAP_FAILED, "the host has no memory");
    *start = a->start = mapping + page();
    mprotect(a->start, extent(a), PROT_READ | PROT_WRITE);
    memset(a->start, 0xff, extent(a));
    ASAN_POISON_MEMORY_REGION(a->start + size, extent(a) - size);
    if (type == CU_MEMORYTYPE_DEVICE) mprotect(a->start, extent(a), PROT_NONE);
    allocations = a;
    used += size;
    return CUDA_SUCCESS;
}

static void release(const void *start, unsigned type) {
    finish_all_streams();
    allocation **link = find(start), *a = *link;
    RULE(a && a->start == start && a->type == type, "%p was freed, but is no such allocation", start);
    *link = a->next;
    used -= a->size;
    ASAN_UNPOISON_MEMORY_REGION(a->start, extent(a));
    munmap(a->start - page(), extent(a) + 2 * page());
    free_object(a);
}

CUresult cuMemAlloc_v2(CUdeviceptr *address, size_t size) {
    CALL(NOT_CAPTURING);
    return allocate(size, CU_MEMORYTYPE_DEVICE, (char **)address);
}

CUresult cuMemHostAlloc(void **address, size_t size, unsigned flags) {
    CALL(NOT_CAPTURING);
    RULE(flags == 0 || flags == CU_MEMHOSTALLOC_DEVICEMAP, "those flags are not simulated");
    return allocate(size, CU_MEMORYTYPE_HOST, (char **)address);
}

CUresult cuMemHostGetDevicePointer_v2(CUdeviceptr *mapped, void *address, unsigned flags) {
    CALL(IN_CONTEXT);
    RULE(!flags && is_within(address, 1, CU_MEMORYTYPE_HOST), "only pinned memory can be mapped");
    *mapped = (uintptr_t)address;
    return CUDA_SUCCESS;
}

CUresult cuMemFree_v2(CUdeviceptr address) {
    RELEASING_CALL(NOT_CAPTURING);
    release(pointer_to(address), CU_MEMORYTYPE_DEVICE);
    return failure;
}

CUresult cuMemFreeHost(void *address) {
    RELEASING_CALL(NOT_CAPTURING);
    release(address, CU_MEMORYTYPE_HOST);
    return failure;
}

CUresult cuMemGetAddressRange_v2(CUdeviceptr *start, size_t *size, CUdeviceptr address) {
    CALL(IN_CONTEXT);
    const allocation *a = *find(pointer_to(address));
    if (!a) return CUDA_ERROR_NOT_FOUND;
    *start = (uintptr_t)a->start;
    *size = a->size;
    return CUDA_SUCCESS;
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute *attributes, void **values, CUdeviceptr address) {
    CALL(ANYWHERE);
    const allocation *a = *find(pointer_to(address));
    for (unsigned i = 0; i < count; i++) {
        switch (attributes[i]) {
        case CU_POINTER_ATTRIBUTE_CONTEXT: *(CUcontext *)values[i] = a ? primary_context() : NULL; break;
        case CU_POINTER_ATTRIBUTE_MEMORY_TYPE: *(unsigned *)values[i] = a ? a->type : 0; break;
        case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL: *(int *)values[i] = a ? a->ordinal : -2; break;
        default: misuse("pointer attribute %u is not simulated", attributes[i]);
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
    CUresult result = start_copy(to, (copy){pointer_to(to), from, size}, stream);
    if (!is_within(from, size, CU_MEMORYTYPE_HOST)) finish_stream(stream); /* Ordinary memory is read by now. */
    return result;
}

CUresult cuMemcpyDtoHAsync_v2(void *to, CUdeviceptr from, size_t size, CUstream stream) {
    CALL(IN_CONTEXT);
    CUresult result = start_copy(from, (copy){to, pointer_to(from), size}, stream);
    if (!is_within(to, size, CU_MEMORYTYPE_HOST)) finish_stream(stream); /* And written by now. */
    return result;
}
