/* Spoils one of the CPU's kernels, as PLANTED_FAULT says, to show that the self-test can fail. */
#include "arch/kernels.h"
#include "base/clock.h"
#include <stdlib.h>
#include <string.h>

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker's names. */
const tern_kernels *__real_tern_best_kernels(void), *__wrap_tern_best_kernels(void);

static void mix_wrongly(const tern_taps *taps) {
    __real_tern_best_kernels()->mix(taps);
    taps->result[0] += 1e-3F;
}

/* Each result is close enough, but they do not repeat. */
static void fold_unsteadily(tern_fold_kind kind, float *results, tern_block from, tern_extent extent, bool by_row) {
    __real_tern_best_kernels()->fold(kind, results, from, extent, by_row);
    results[0] *= 1 + 1e-6F * (float)(random() % 10);
}

/* By the clock, so that a slow machine leaks as much as a fast one. */
static void fold_and_leak(tern_fold_kind kind, float *results, tern_block from, tern_extent extent, bool by_row) {
    static void *volatile leaked;
    static _Atomic double due_ms;
    __real_tern_best_kernels()->fold(kind, results, from, extent, by_row);
    if (tern_clock_ms() < due_ms) {
        return;
    }
    due_ms = tern_clock_ms() + 50;
    leaked = memset(malloc(1 << 20), 1, 1 << 20);
    (void)leaked;
}

const tern_kernels *__wrap_tern_best_kernels(void) {
    static tern_kernels spoiled;
    const char *fault = getenv("PLANTED_FAULT");
    spoiled = *__real_tern_best_kernels();
    if (fault && strcmp(fault, "wrong") == 0) {
        spoiled.mix = mix_wrongly;
    }
    if (fault && strcmp(fault, "unsteady") == 0) {
        spoiled.fold = fold_unsteadily;
    }
    if (fault && strcmp(fault, "leaky") == 0) {
        spoiled.fold = fold_and_leak;
    }
    return &spoiled;
}
/* NOLINTEND(bugprone-reserved-identifier) */
