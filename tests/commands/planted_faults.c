/* Spoils one of the CPU's kernels, as PLANTED_FAULT says, to show that the self-test can fail. */
#include "arch/kernels.h"
#include <stdlib.h>
#include <string.h>

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker's names. */
const tern_kernels *__real_tern_best_kernels(void), *__wrap_tern_best_kernels(void);

static void mix_wrongly(const tern_taps *taps) {
    __real_tern_best_kernels()->mix(taps);
    taps->result[0] += 1e-3F;
}

/* Right at first, as a unit is until it warms up. */
static void fold_unsteadily(tern_fold_kind kind, float *results, tern_block from, tern_extent extent, bool by_row) {
    static _Atomic int calls;
    __real_tern_best_kernels()->fold(kind, results, from, extent, by_row);
    if (++calls > 3000) results[0] *= 1.00001F;
}

static void fold_and_leak(tern_fold_kind kind, float *results, tern_block from, tern_extent extent, bool by_row) {
    static void *volatile leaked;
    __real_tern_best_kernels()->fold(kind, results, from, extent, by_row);
    leaked = memset(malloc(2048), 1, 2048);
    (void)leaked;
}

const tern_kernels *__wrap_tern_best_kernels(void) {
    static tern_kernels spoiled;
    const char *fault = getenv("PLANTED_FAULT");
    spoiled = *__real_tern_best_kernels();
    if (fault && strcmp(fault, "wrong") == 0) spoiled.mix = mix_wrongly;
    if (fault && strcmp(fault, "unsteady") == 0) spoiled.fold = fold_unsteadily;
    if (fault && strcmp(fault, "leaky") == 0) spoiled.fold = fold_and_leak;
    return &spoiled;
}
/* NOLINTEND(bugprone-reserved-identifier) */
