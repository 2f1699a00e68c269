/* A strict stand-in for NVIDIA's driver and cuDNN, which executes PTX on the host. It is for tests only.
 *
 * Whatever a real driver would refuse, or might get wrong without a word, aborts the process with the reason. */
#ifndef TERN_TESTS_SIMULATOR_H
#define TERN_TESTS_SIMULATOR_H

#include "gpu/cuda/driver/types.h"

/* X(name): each is 0 by default. Set them in TERN_SIMULATOR, as in "no_compiler=1,memory_mib=16". */
#define SIMULATOR_SETTINGS(X)                                                                           \
    X(failing_call)    /* The number of the call that fails, counting from `calls`. */                  \
    X(failure)         /* What it gives, in place of "out of memory". */                                \
    X(memory_mib)      /* In place of 4096. */                                                          \
    X(driver)          /* The version, in place of the board's. */                                      \
    X(sm)              /* Likewise. */                                                                  \
    X(multiprocessors) /* Likewise. */                                                                  \
    X(l1_kib)          /* The sizes of the caches that traffic is counted behind. */                    \
    X(l2_kib)                                                                                           \
    X(l1_cycles) /* The latencies that cycles are counted with. */                                      \
    X(l2_cycles)                                                                                        \
    X(dram_cycles)                                                                                      \
    X(in_order)          /* A graph's nodes run in the order in which they were added. */               \
    X(newest_ptx)        /* In place of the board's, as in 65. */                                       \
    X(registers)         /* That each thread needs, in place of 128. */                                 \
    X(no_compiler)       /* The JIT library is missing. */                                              \
    X(rejects_cubins)    /* Even the right ones, unless it compiled them. */                            \
    X(takes_real_cubins) /* It cannot launch their kernels. */                                          \
    X(no_graphs)         /* No graph can be recorded. */                                                \
    X(hung)              /* Nothing finishes. */                                                        \
    X(foreign_memory)    /* New allocations are on this other device. */                                \
    X(faulty_mma)        /* Tensor cores give sums that are a little off. */                            \
    X(odd_timing)        /* Of two products, the one with more instructions takes less time. */         \
    X(cold_launches)     /* So many launches are slow, as while a clock rises. */                       \
    X(foreign_capture)   /* Another thread is capturing a graph in global mode. */                      \
    X(segment_bytes)     /* Allocations are reservations, mapped in segments of this size. */           \
    X(unmapped_segment)  /* The number of one that is not mapped, counting from 1. */                   \
    X(discrete)          /* The GPU has memory of its own. */                                           \
    X(cudnn_declines)    /* It has no algorithm for any layer. */                                       \
    X(cudnn_slow)        /* Slower than tern's kernel everywhere. Otherwise that is only so for 1x1. */ \
    X(cudnn_wrong) /* 1 for a small error, 2 for a pixel unwritten, 3 for a wild element, 4 for nothing in a graph. */

/* Exported as `simulator`. */
typedef struct simulator_state {
#define FIELD(name) int name;
    SIMULATOR_SETTINGS(FIELD)
#undef FIELD
    const char *failed; /* The function that `failing_call` turned out to be. */
    CUresult dead;      /* After a fatal failure, every later call in the context gives it. */
    int calls;          /* Of the driver and cuDNN. */
    int objects;        /* That exist now: contexts, memory, streams and all the rest. */
    int allocations;    /* Objects ever made. */
    int launches, graph_launches, copies, compilations;
    int timings; /* Of the time between two events. */
    int convolutions, cudnn_loads, cudnn_starts;
    int context_depth; /* Pushes less pops, over all threads. */
    int priority;      /* Of the last stream. */
} simulator_state;

/* A cubin that a test makes up, or that the simulated compiler gives: this, its GPU as in 87, then PTX. */
#define SIMULATED_CUBIN "simulated cubin for sm_"

#endif
