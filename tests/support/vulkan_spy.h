/* Stands between tern and the real Vulkan driver. It turns on the validation layer, with synchronisation checks, and
 * can make the device look poorer or fail. Set it up before creating an engine. */
#ifndef TERN_TESTS_VULKAN_SPY_H
#define TERN_TESTS_VULKAN_SPY_H

#include "support/faults.h"
#include <stdint.h>

typedef struct vulkan_spy {
    /* Reports only what Vulkan guarantees, and fails the test if tern uses more. These two go lower still, unless 0. */
    bool least_limits;
    uint32_t range, group_count;
    bool discrete;
    bool mobile; /* The vendor is Arm. */
    /* Mapped memory is a copy, which only flushing and invalidating bring into step. */
    bool incoherent;
    bool hasty; /* The layer does not check shaders or synchronisation. */

    bool no_device, hung, lost, drops_barriers, drops_work, refuses_priorities;
    int idle_pipeline;      /* What is recorded just after so many have been made does nothing; or 0. */
    int failing_allocation; /* Counting from 1. */
    fault fault;            /* Among all calls that have a result. */

    int instances; /* That exist now. The validation layer reports any other object that outlives its own. */
    int messages, submissions, allocations, dispatches, pipelines, matrix_pipelines;
    bool offers_matrices;
    uint64_t cache_bytes_given;
} vulkan_spy;

extern vulkan_spy spy;

#endif
