/* Stands between tern and the real Vulkan driver. It turns on the validation layer, with synchronisation checks, and
 * can make the device look poorer or fail. Set it up before creating an engine. */
#ifndef TERN_TESTS_VULKAN_SPY_H
#define TERN_TESTS_VULKAN_SPY_H

#include <stdbool.h>
#include <stdint.h>

typedef struct vulkan_spy {
    /* Reports only what Vulkan guarantees, and fails the test if tern uses more. These two go lower still, unless 0. */
    bool least_limits;
    uint32_t range, group_count;
    bool discrete;
    /* Mapped memory is a copy, which only flushing and invalidating bring into step. */
    bool incoherent;

    bool no_device, hung, lost, drops_barriers;
    int failing_allocation; /* Counting from 1. */

    int messages, submissions, allocations, dispatches, matrix_pipelines;
    bool offers_matrices;
    uint64_t cache_bytes_given;
} vulkan_spy;

extern vulkan_spy spy;

#endif
