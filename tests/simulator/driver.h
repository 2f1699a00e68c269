/* What the parts of the simulator share. */
#ifndef TERN_TESTS_SIMULATOR_DRIVER_H
#define TERN_TESTS_SIMULATOR_DRIVER_H

#include "base/util.h"
#include "gpu/cuda/kernels/arguments.h"
#include "simulator.h"
#include <stdbool.h>

#define DECLARE(name, parameters) CUresult name parameters;
TERN_CUDA_FUNCTIONS(DECLARE)
TERN_CUDA_LATER_FUNCTIONS(DECLARE)
#undef DECLARE

typedef struct personality {
    const char *name;
    int sm, multiprocessors, registers, driver, newest_ptx;
} personality;

extern const personality board;
extern simulator_state simulator;

#define SETTING(name) (simulator.name ? simulator.name : board.name)

_Noreturn void misuse(const char *format, ...) TERN_PRINTF(1);
#define RULE(holds, ...) ((holds) ? (void)0 : misuse(__VA_ARGS__))

/* ---- Calls ---- */

enum { ANYWHERE, IN_CONTEXT, NOT_CAPTURING };

/* Takes the one lock and checks where the call is made. Returns the failure that it is to give. */
CUresult begin_call(const char *name, int where);
void end_call(const CUresult *failure);

/* For calls that release something, which they do even when they report a failure. */
#define RELEASING_CALL(where) const CUresult failure __attribute__((cleanup(end_call))) = begin_call(__func__, where)
#define CALL(where)        \
    RELEASING_CALL(where); \
    if (failure) return failure

void *new_object(size_t size);
void free_object(void *object);

CUcontext primary_context(void);

extern _Thread_local int captures_on_this_thread;

/* ---- Memory ---- */

bool is_device_memory(CUdeviceptr address, size_t size);
bool is_pinned_memory(CUdeviceptr address);

/* The host faults on device memory, but for while work runs. */
void expose_memory(bool exposed);

/* NOLINTNEXTLINE(performance-no-int-to-ptr) */
static inline void *pointer_to(CUdeviceptr address) { return (void *)(uintptr_t)address; }

/* ---- Work ---- */

/* Copies `data`, and calls `run` with the copy when the stream is next waited for. Time passes by `ms`. */
void enqueue(CUstream stream, void (*run)(const void *data), const void *data, size_t size, double ms);
bool is_capturing(CUstream stream);
void invalidate_capture(CUstream stream);
void finish_stream(CUstream stream);
void finish_all_streams(void);

typedef void kernel_entry(tern_cuda_arguments arguments);
typedef struct host_kernel {
    const char *name;
    kernel_entry *entry;
} host_kernel;

/* Ends with an empty row. */
extern const host_kernel host_kernels[];

enum { BLOCK_THREADS = 128 };

/* Runs each block in turn, with a fibre for each thread. */
void run_grid(const host_kernel *chosen, const tern_cuda_arguments *given, int blocks);
void wait_at_barrier(void);
extern int running_thread __attribute__((visibility("hidden"))), running_block __attribute__((visibility("hidden")));

#endif
