#include "arch/kernels.h"

#include <sys/auxv.h>

/* Linux's bits, which older headers lack. */
enum { HAS_HALF_ARITHMETIC = 1 << 10, HAS_DOT_PRODUCTS = 1 << 20 };

tern_panel_kernel tern_gemm_int8, tern_multiply_halves;
tern_depthwise_kernel tern_depthwise_int8, tern_depthwise_of_halves;
extern const tern_winograd_kernels tern_winograd_of_halves;

#define LEVELS .gemm_int8 = tern_gemm_int8, .int8_panels = 1, .requantizes = true, .depthwise_int8 = tern_depthwise_int8
#define HALVES                                                                                                  \
    .multiply_halves = tern_multiply_halves, .half_panels = 2, .depthwise_of_halves = tern_depthwise_of_halves, \
    .winograd_of_halves = &tern_winograd_of_halves

const tern_kernels *tern_best_kernels(void) {
    return &tern_kernels_baseline;
}

/* Without dot products, exact sums of levels are no faster than floats. Xavier's cores have only FP16. */
const tern_low_precision_kernels *tern_best_low_precision_kernels(void) {
    static const tern_low_precision_kernels choices[2][2] = {
        {{.name = ""}, {.name = " with FP16", HALVES}},
        {{.name = " with dot products", LEVELS}, {.name = " with dot products and FP16", LEVELS, HALVES}}};
    unsigned long features = getauxval(AT_HWCAP);
    return &choices[(features & HAS_DOT_PRODUCTS) != 0][(features & HAS_HALF_ARITHMETIC) != 0];
}
