/* Vectors of eight FP16 numbers, for Armv8.2, and conversions between them and pairs of FP32 vectors. */
#ifndef TERN_ARCH_AARCH64_HALF_H
#define TERN_ARCH_AARCH64_HALF_H

#include "arch/vector.h"

typedef float16x8_t halves;

enum { HALF_LANES = 8 };

static inline halves halves_splat(float x) {
    return vdupq_n_f16((float16_t)x);
}
static inline halves halves_load(const void *from) {
    return vld1q_f16(from);
}
static inline void halves_store(void *to, halves x) {
    vst1q_f16(to, x);
}
static inline halves halves_clamp(halves x, halves low, halves high) {
    return vminq_f16(vmaxq_f16(x, low), high);
}

/* As vec_fma_by_lane(). This form takes `b` only from the lower sixteen registers, which is what "x" asks for. */
#define FMA_BY_LANE(lane)                                                           \
    case lane:                                                                      \
        __asm__("fmla %0.8h, %1.8h, %2.h[" #lane "]" : "+w"(sum) : "w"(a), "x"(b)); \
        break;
static inline __attribute__((always_inline)) halves halves_fma_by_lane(halves sum, halves a, halves b, int lane) {
    switch (lane) {
        FMA_BY_LANE(0) /* NOLINT(bugprone-branch-clone): it cannot see that their assembly differs. */
        FMA_BY_LANE(1)
        FMA_BY_LANE(2)
        FMA_BY_LANE(3)
        FMA_BY_LANE(4)
        FMA_BY_LANE(5)
        FMA_BY_LANE(6)
    default:
        FMA_BY_LANE(7)
    }
    return sum;
}
#undef FMA_BY_LANE

static inline vec halves_low(halves x) {
    return vcvt_f32_f16(vget_low_f16(x));
}
static inline vec halves_high(halves x) {
    return vcvt_high_f32_f16(x);
}
static inline halves halves_of(vec low, vec high) {
    return vcvt_high_f16_f32(vcvt_f16_f32(low), high);
}

static inline void halves_store_as_floats(float *to, halves x) {
    vec_store(to, halves_low(x));
    vec_store(to + VEC_LANES, halves_high(x));
}

#endif
