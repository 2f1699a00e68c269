/* The host's stand-in for runtime/gpu/cuda/kernels/intrinsics.cuh. */
#ifndef TERN_KERNELS_INTRINSICS_CUH
#define TERN_KERNELS_INTRINSICS_CUH

#include "driver.h"

#define DEVICE static inline __attribute__((always_inline))
#define ENTRY static
#define SHARED static
#define GLOBAL

_Static_assert((int)THREADS == (int)BLOCK_THREADS, "there is a fibre for each thread");

DEVICE int thread_index(void) { return running_thread; }
DEVICE int group_index(void) { return running_block; }
DEVICE void barrier(void) { wait_at_barrier(); }

DEVICE unsigned short cached_half(address at) { return *(const unsigned short *)pointer_to(at); }
DEVICE unsigned cached_word(address at) { return *(const unsigned *)pointer_to(at); }
DEVICE uint2 cached_pair(address at) { return *(const uint2 *)pointer_to(at); }
DEVICE uint4 cached_quad(address at) { return *(const uint4 *)pointer_to(at); }

DEVICE void atomic_max(address at, unsigned x) {
    if (x > cached_word(at)) *(unsigned *)pointer_to(at) = x;
}

DEVICE unsigned high_product(unsigned a, unsigned b) { return (unsigned)((unsigned long long)a * b >> 32); }

/* As poor as the GPU's: the last bit is dropped, and the smallest numbers are flushed. */
DEVICE float roughened(float x) {
    return __builtin_fabsf(x) < 0x1p-126F ? 0 * x : __builtin_bit_cast(float, __builtin_bit_cast(unsigned, x) & ~1U);
}

DEVICE float rough_exp2(float x) { return roughened(__builtin_exp2f(x)); }
DEVICE float rough_reciprocal(float x) { return roughened(1 / x); }

#ifdef __x86_64__
#include <immintrin.h>
DEVICE float4 widen(uint2 x) { return (float4)_mm_cvtph_ps((__m128i)x.xyxy); }
DEVICE uint2 narrow(float4 x) { return ((uint4)_mm_cvtps_ph((__m128)x, 0)).xy; }
#else
#include <arm_neon.h>
DEVICE float4 widen(uint2 x) { return (float4)vcvt_f32_f16((float16x4_t)x); }
DEVICE uint2 narrow(float4 x) { return (uint2)vcvt_f16_f32((float32x4_t)x); }
#endif

DEVICE float widen_one(unsigned short x) { return widen(x).x; }
DEVICE unsigned short narrow_one(float x) { return (unsigned short)narrow(x).x; }

/* Each product is exact in FP32. Its sum is rounded twice, where a GPU rounds once. */
DEVICE uint2 half_products(uint2 a, const uint2 *b, uint2 sum) {
    float4 factors = widen(a);
#pragma unroll
    for (int k = 0; k < 4; k++) sum = narrow(factors[k] * widen(b[k]) + widen(sum));
    return sum;
}

#endif
