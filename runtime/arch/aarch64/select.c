#include "arch/kernels.h"

#include <sys/auxv.h>

/* Linux's bits, which older headers lack. */
enum { HAS_HALF_ARITHMETIC = 1 << 10, HAS_DOT_PRODUCTS = 1 << 20 };

tern_panel_kernel tern_multiply_levels, tern_multiply_halves;

const tern_kernels *tern_best_kernels(void) { return &tern_kernels_baseline; }

/* Without dot products, exact sums of levels are no faster than floats. Xavier's cores have only FP16. */
const tern_narrow_kernels *tern_best_narrow_kernels(void) {
    static const tern_narrow_kernels choices[2][2] = {
        {{.name = ""}, {" with FP16", NULL, tern_multiply_halves, 0, 2}},
        {{" with dot products", tern_multiply_levels, NULL, 1, 0},
         {" with dot products and FP16", tern_multiply_levels, tern_multiply_halves, 1, 2}}};
    unsigned long features = getauxval(AT_HWCAP);
    return &choices[(features & HAS_DOT_PRODUCTS) != 0][(features & HAS_HALF_ARITHMETIC) != 0];
}
