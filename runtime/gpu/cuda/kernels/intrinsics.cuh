/* All that the kernels need of the GPU, within PTX 6.3 for sm_53. The simulator has a stand-in for this file. */
#ifndef TERN_KERNELS_INTRINSICS_CUH
#define TERN_KERNELS_INTRINSICS_CUH

#include <__clang_cuda_builtin_vars.h>

#define DEVICE static inline __attribute__((device, always_inline))
#define ENTRY extern "C" __attribute__((global, launch_bounds(THREADS, 3))) /* Left to choose, ptxas spills. */
#define SHARED __attribute__((shared))
#define GLOBAL __attribute__((address_space(1)))

DEVICE int thread_index(void) { return threadIdx.x; }
DEVICE int group_index(void) { return blockIdx.x; }
DEVICE void barrier(void) { __syncthreads(); }

/* For memory that no other thread of the launch writes. Before Volta, only these loads use the first-level cache. */
DEVICE unsigned short cached_half(address at) { return __nvvm_ldg_us((const unsigned short *)at); }
DEVICE unsigned cached_word(address at) { return __nvvm_ldg_ui((const unsigned *)at); }
DEVICE uint2 cached_pair(address at) { return __nvvm_ldg_ui2((const uint2 *)at); }
DEVICE uint4 cached_quad(address at) { return __nvvm_ldg_ui4((const uint4 *)at); }

DEVICE void atomic_max(address at, unsigned x) { asm volatile("red.global.max.u32 [%0], %1;" ::"l"(at), "r"(x)); }
DEVICE unsigned high_product(unsigned a, unsigned b) { return __nvvm_mulhi_ui(a, b); }

/* Both are within two units in the last place, and flush the smallest numbers to zero. */
DEVICE float rough_exp2(float x) { return __nvvm_ex2_approx_ftz_f(x); }
DEVICE float rough_reciprocal(float x) {
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

/* Four FP16 numbers travel as two words. */
DEVICE float4 widen(uint2 x) {
    float a, b, c, d;
    asm("{.reg .f16 a, b, c, d; mov.b32 {a, b}, %4; mov.b32 {c, d}, %5;"
        "cvt.f32.f16 %0, a; cvt.f32.f16 %1, b; cvt.f32.f16 %2, c; cvt.f32.f16 %3, d;}"
        : "=f"(a), "=f"(b), "=f"(c), "=f"(d)
        : "r"(x.x), "r"(x.y));
    return (float4){a, b, c, d};
}

DEVICE float widen_one(unsigned short x) {
    float result;
    asm("cvt.f32.f16 %0, %1;" : "=f"(result) : "h"(x));
    return result;
}

DEVICE unsigned short narrow_one(float x) {
    unsigned short result;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(result) : "f"(x));
    return result;
}

DEVICE unsigned half2_fma(unsigned a, unsigned b, unsigned c) {
    asm("fma.rn.f16x2 %0, %1, %2, %0;" : "+r"(c) : "r"(a), "r"(b));
    return c;
}

/* sum + a[0] * b[0] + ... + a[3] * b[3], in FP16, where each b[k] is four numbers. ptxas folds the moves away. */
DEVICE uint2 half_products(uint2 a, const uint2 *b, uint2 sum) {
#pragma unroll
    for (int word = 0; word < 2; word++) {
        unsigned low, high;
        asm("{.reg .f16 l, h; mov.b32 {l, h}, %2; mov.b32 %0, {l, l}; mov.b32 %1, {h, h};}"
            : "=r"(low), "=r"(high)
            : "r"(a[word]));
        sum.x = half2_fma(high, b[2 * word + 1].x, half2_fma(low, b[2 * word].x, sum.x));
        sum.y = half2_fma(high, b[2 * word + 1].y, half2_fma(low, b[2 * word].y, sum.y));
    }
    return sum;
}

#endif
