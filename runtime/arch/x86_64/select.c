/* Chooses the kernels for this x86-64 processor at run time, by CPUID. */
#include "arch/kernels.h"

extern const tern_kernels tern_kernels_avx2, tern_kernels_avx512;
tern_panel_kernel tern_gemm_int8;

static bool has_avx512(void) {
    __builtin_cpu_init();
    return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
           __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl");
}

const tern_kernels *tern_best_kernels(void) {
    if (has_avx512()) {
        return &tern_kernels_avx512;
    }
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") ? &tern_kernels_avx2
                                                                           : &tern_kernels_baseline;
}

/* Without VNNI, an exact int8 GEMM is no faster than an FP32 one. */
const tern_low_precision_kernels *tern_best_low_precision_kernels(void) {
    static const tern_low_precision_kernels none = {.name = ""};
    static const tern_low_precision_kernels vnni = {
        .name = " with VNNI", .gemm_int8 = tern_gemm_int8, .int8_panels = 4};
    return has_avx512() && __builtin_cpu_supports("avx512vnni") ? &vnni : &none;
}
