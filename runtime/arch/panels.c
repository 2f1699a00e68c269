/* The FP32 GEMM microkernel, as an instance of tiles.h. */
#include "arch/vector.h"

SPECIALISED vec multiply_add(vec sum, vec weights, vec_quad factors, int lane) {
#if defined(__aarch64__) && !defined(__clang__) /* clang finds that form itself, and then schedules it better. */
    return vec_fma_by_lane(sum, weights, factors, lane);
#else
    return vec_fma(weights, vec_splat(factors[lane]), sum);
#endif
}
SPECIALISED vec add_sums(vec a, vec b) {
    return a + b;
}

#define SUMS_ARE_REAL
#define MICROKERNEL FOR_ISA(tern_multiply_panel)
#include "arch/tiles.h"
