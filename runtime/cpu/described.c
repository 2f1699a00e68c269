/* The kernels of an Arm processor that a profile describes, so that any PC can plan for it. Planning asks only how wide
 * the kernels are, and which of them exist. arch/aarch64/select.c makes the same choices on the board. */
#include "cpu/runner.h"

#include <stdlib.h>

static void never_multiplies(const tern_panel_gemm *gemm) {
    (void)gemm;
    abort();
}

static void never_filters(const tern_depthwise_blocks *blocks) {
    (void)blocks;
    abort();
}

static void never_multiplies_rounded(tern_block sums, const tern_block_panel *panel, const tern_rounded_chunk *rows,
                                     int64_t row_count) {
    (void)sums, (void)panel, (void)rows, (void)row_count;
    abort();
}

void tern_cpu_describe_kernels(tern_job *job, unsigned features, tern_cpu_options *options) {
    static const tern_block_kernels blocks = {.multiply_rounded = NULL};
    static const tern_kernels neon = {.name = "NEON", .lanes = 4, .panels = 1, .blocks = &blocks};
    tern_low_precision_kernels *low_precision = TERN_NEW(job, tern_low_precision_kernels, 1);
    if (features & TERN_CPU_DOT_PRODUCTS) {
        low_precision->gemm_int8 = never_multiplies;
        low_precision->int8_panels = 1;
        low_precision->depthwise_int8 = never_filters;
        low_precision->multiply_rounded = never_multiplies_rounded;
    }
    if (features & TERN_CPU_FP16) {
        low_precision->multiply_halves = never_multiplies;
        low_precision->half_panels = 2;
    }
    options->kernels = &neon;
    options->low_precision_kernels = low_precision;
}
