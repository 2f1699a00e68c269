/* What the parts of the simulator share. */
#ifndef TERN_TESTS_SIMULATOR_DRIVER_H
#define TERN_TESTS_SIMULATOR_DRIVER_H

#include "base/util.h"
#include "ptx/ptx.h"
#include "simulator.h"
#include <stdbool.h>

#define DECLARE(name, parameters) CUresult name parameters;
TERN_CUDA_FUNCTIONS(DECLARE)
TERN_CUDA_LATER_FUNCTIONS(DECLARE)
#undef DECLARE

typedef struct personality {
    const char *name;
    int sm, multiprocessors, registers, driver, newest_ptx;
    int shared_kib; /* The most that a kernel may ask for. */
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
    if (failure)           \
    return failure

void *new_object(size_t size);
void free_object(void *object);

CUcontext primary_context(void);

extern _Thread_local int captures_on_this_thread;

/* ---- Memory ---- */

bool is_device_memory(CUdeviceptr address, size_t size);

/* What a kernel may touch: the memory of this device, and pinned memory. */
const ptx_region *find_region(uint64_t address);
void clear_stamps(void);

/* Where the host keeps the bytes at a device's address. */
void *bytes_at(CUdeviceptr address);

/* ---- Work ---- */

/* Copies `data`, and calls `run` with the copy when the stream is next waited for. Time passes by `ms`. */
void enqueue(CUstream stream, void (*run)(const void *data), const void *data, size_t size, double ms);

/* The same for a node of a graph. */
CUgraphNode add_node(CUgraph graph, const CUgraphNode *dependencies, size_t count, void (*run)(const void *data),
                     const void *data, size_t size);

void pass_time(double ms);
bool is_capturing(CUstream stream);
void invalidate_capture(CUstream stream);
void finish_stream(CUstream stream);
void finish_all_streams(void);

/* Executes a kernel now. A made-up time passes. */
void run_kernel(ptx_kernel *kernel, int blocks, int dynamic_shared_bytes, const void *parameters);

/* Marks the start of a graph among the counts of the launches. */
void log_graph(void);

/* Notes there which of a graph's earlier nodes a new one waits for, by their numbers. */
void log_node(int number, const int *dependencies, size_t count);

#endif
