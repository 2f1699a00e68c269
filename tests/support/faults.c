#include "support/faults.h"

#include <errno.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/mman.h>

fault system_fault;
_Atomic int threads_and_mappings;

bool must_fail(fault *f, const char *function) {
    if (!f->failing_call) {
        return false;
    }
    if (++f->calls == f->failing_call) {
        f->failed = function;
    }
    return f->calls == f->failing_call || (f->lasts && f->failed);
}

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker's names. */
#define WRAP(type, name, parameters)                         \
    type __real_##name parameters, __wrap_##name parameters; \
    type __wrap_##name parameters

#define FAILS(name) (must_fail(&system_fault, #name) && (errno = ENOMEM))

typedef void *address;

WRAP(address, malloc, (size_t size)) {
    return FAILS(malloc) ? NULL : __real_malloc(size);
}
WRAP(address, calloc, (size_t count, size_t size)) {
    return FAILS(calloc) ? NULL : __real_calloc(count, size);
}
WRAP(address, realloc, (void *old, size_t size)) {
    return FAILS(realloc) ? NULL : __real_realloc(old, size);
}

WRAP(address, aligned_alloc, (size_t alignment, size_t size)) {
    return FAILS(aligned_alloc) ? NULL : __real_aligned_alloc(alignment, size);
}

WRAP(int, posix_memalign, (void **memory, size_t alignment, size_t size)) {
    return FAILS(posix_memalign) ? ENOMEM : __real_posix_memalign(memory, alignment, size);
}

WRAP(int, asprintf, (char **text, const char *format, ...)) {
    va_list arguments;
    va_start(arguments, format);
    int length = FAILS(asprintf) ? -1 : vasprintf(text, format, arguments);
    va_end(arguments);
    return length;
}

WRAP(address, mmap, (void *at, size_t size, int protection, int flags, int file, off_t offset)) {
    void *mapping = FAILS(mmap) ? MAP_FAILED : __real_mmap(at, size, protection, flags, file, offset);
    threads_and_mappings += mapping != MAP_FAILED;
    return mapping;
}

WRAP(int, munmap, (void *mapping, size_t size)) {
    threads_and_mappings--;
    return __real_munmap(mapping, size);
}

WRAP(int, pthread_create,
     (pthread_t * thread, const pthread_attr_t *attributes, void *(*work)(void *), void *context)) {
    int failure = FAILS(pthread_create) ? EAGAIN : __real_pthread_create(thread, attributes, work, context);
    threads_and_mappings += !failure;
    return failure;
}

WRAP(int, pthread_join, (pthread_t thread, void **result)) {
    threads_and_mappings--;
    return __real_pthread_join(thread, result);
}

void *unfailing_calloc(size_t count, size_t size) {
    return __real_calloc(count, size);
}
/* NOLINTEND(bugprone-reserved-identifier) */
