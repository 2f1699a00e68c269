#include "arch/kernels.h"

extern const tern_kernels tern_kernels_avx2;

const tern_kernels *tern_best_kernels(void) {
    __builtin_cpu_init();
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") ? &tern_kernels_avx2
                                                                           : &tern_kernels_baseline;
}
