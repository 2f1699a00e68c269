/* Many runs of a small model: memory stays flat, and the bits stay the same. */
#include "support/libraries.h"
#include "support/models.h"
#include "support/vulkan_spy.h"
#include <criterion/logging.h>
#include <sanitizer/allocator_interface.h>
#include <stdlib.h>
#include <unistd.h>

enum { PATTERNS = 3, WARM_UP = 30, RUNS = 100000, GPU_RUNS = 500, PATIENCE_MS = 5000 };

/* Inputs take turns, so a result that depended on the run before would show. */
static int count_changes(tern_engine *engine, int runs, const uint64_t *expected) {
    int changes = 0;
    uint64_t hash;
    for (int run = 0; run < runs; run++) {
        changes += run_pattern(engine, run % PATTERNS, &hash, NULL) != TERN_OK || hash != expected[run % PATTERNS];
    }
    return changes;
}

static long heap_bytes(void) {
    return (long)__sanitizer_get_current_allocated_bytes();
}

/* A driver's thread frees a submission some time after it signals the fence. A leak outlasts the wait. */
static long heap_bytes_once_within(long limit) {
    long bytes = heap_bytes();
    for (int waited = 0; bytes > limit && waited < PATIENCE_MS; waited++) {
        usleep(1000);
        bytes = heap_bytes();
    }
    return bytes;
}

static void expect_steady(tern_engine_options options, int runs) {
    message file = small_network();
    tern_model *model;
    tern_engine *engine;
    tern_error error = {0};
    uint64_t hashes[PATTERNS];
    cr_assert_eq(tern_model_load_memory(file.bytes, file.size, &model, &error), TERN_OK, "%s", error.message);
    cr_assert_eq(tern_engine_create(model, &options, &engine, &error), TERN_OK, "%s", error.message);
    for (int i = 0; i < PATTERNS; i++) {
        cr_assert_eq(run_pattern(engine, i, &hashes[i], &error), TERN_OK);
    }
    cr_assert(hashes[0] != hashes[1] && hashes[1] != hashes[2]);
    int changes = count_changes(engine, WARM_UP, hashes);

    /* A driver may keep something once, but a leak would be a byte or more for each run. */
    long before = heap_bytes();
    long allowed = spy.instances ? runs - 1 : 0;
    changes += count_changes(engine, runs, hashes);
    long growth = heap_bytes_once_within(before + allowed) - before;
    cr_log_info("%d runs on %s: %d changed, and the heap grew by %ld bytes", runs, options.backend, changes, growth);
    cr_assert(changes == 0 && growth <= allowed, "%d changes, %ld bytes", changes, growth);
    tern_engine_destroy(engine);
    tern_model_destroy(model);
}

/* The simulator and software drivers are slow. */
static int gpu_runs(void) {
    return getenv("TERN_TEST_LONG") ? RUNS : GPU_RUNS;
}

Test(soak, cpu) {
    expect_steady((tern_engine_options){.backend = "cpu", .threads = 1}, RUNS);
}

Test(soak, cuda) {
    simulate("tx2", NULL);
    expect_steady((tern_engine_options){.backend = "cuda", .memory_limit = 1 << 20}, gpu_runs());
}

Test(soak, vulkan) {
    spy.hasty = true;
    expect_steady((tern_engine_options){.backend = "vulkan"}, gpu_runs());
}
