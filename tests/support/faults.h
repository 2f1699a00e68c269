/* Makes calls fail. The allocator, mmap() and pthread_create() are wrapped for all that links statically: tern,
 * XNNPACK, cpuinfo and the tests. */
#ifndef TERN_TESTS_FAULTS_H
#define TERN_TESTS_FAULTS_H

#include <stdbool.h>
#include <stddef.h>

typedef struct fault {
    int calls;
    int failing_call;   /* Counting from 1. */
    bool lasts;         /* Whether every later call fails too. */
    const char *failed; /* The function that `failing_call` turned out to be. */
} fault;

/* Counts a call. */
bool must_fail(fault *f, const char *function);

extern fault system_fault;

/* Threads that have not been joined, and files that are still mapped. */
extern _Atomic int threads_and_mappings;

/* For a test's own needs. */
void *unfailing_calloc(size_t count, size_t size);

#endif
