/* Products of FP32 rows and panels. */
#include "arch/vector.h"

SPECIALISED vec add_step(vec sum, vec weights, vec_quad factors, int lane) {
    return vec_fma(weights, vec_splat(factors[lane]), sum);
}
SPECIALISED vec add_sums(vec a, vec b) {
    return a + b;
}

#define SUMS_ARE_REAL
#define MULTIPLY_PANELS FOR_ISA(tern_multiply_panel)
#include "arch/tiles.h"
