/* The few vector operations that C's operators lack, for Armv8.0. */
#ifndef TERN_ARCH_AARCH64_VECTOR_H
#define TERN_ARCH_AARCH64_VECTOR_H

#include <arm_neon.h>
#include <stdint.h>

#define VEC_NAME "NEON"
#define VEC_LANES 4
#define VEC_TILE_ROWS 6 /* That is 24 registers of sums, 6 of the left operand and 2 of weights. */
#define VEC_TILE_PANELS 1
#define VEC_HAS_HALVES
typedef float32x4_t vec;

static inline vec vec_splat(float x) {
    return vdupq_n_f32(x);
}
static inline vec vec_load(const float *from) {
    return vld1q_f32(from);
}
static inline void vec_store(float *to, vec x) {
    vst1q_f32(to, x);
}
static inline vec vec_sqrt(vec x) {
    return vsqrtq_f32(x);
}
static inline vec vec_fma(vec a, vec b, vec c) {
    return vfmaq_f32(c, a, b);
}
static inline float vec_total(vec x) {
    return vaddvq_f32(x);
}
static inline vec vec_round(vec x) {
    return vrndnq_f32(x);
}
static inline vec vec_min(vec a, vec b) {
    return vminq_f32(a, b);
}
static inline vec vec_max(vec a, vec b) {
    return vmaxq_f32(a, b);
}
static inline vec vec_clamp(vec x, vec low, vec high) {
    return vminq_f32(vmaxq_f32(x, low), high);
}

static inline vec vec_load_halves(const void *from) {
    return vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(from)));
}
static inline void vec_store_halves(void *to, vec x) {
    vst1_u16(to, vreinterpret_u16_f16(vcvt_f16_f32(x)));
}

/* A table look-up puts each int8 in the top byte of a lane, and a fixed-point conversion shifts it down with its
 * sign. */
static inline vec vec_load_int8(const void *from) {
    const uint8x16_t places = {255, 255, 255, 0, 255, 255, 255, 1, 255, 255, 255, 2, 255, 255, 255, 3};
    int8x16_t bytes;
    __asm__("ldr %s0, %1" : "=w"(bytes) : "m"(*(const int8_t (*)[4])from));
    return vcvtq_n_f32_s32(vreinterpretq_s32_s8(vqtbl1q_s8(bytes, places)), 24);
}

typedef vec vec_quad;
static inline vec_quad vec_load_quad(const float *from) {
    return vld1q_f32(from);
}
static inline vec_quad vec_start_quad(const float *from) {
    return vld1q_dup_f32(from);
}

/* Gives sum + a * b[lane], in assembly. From an intrinsic, gcc would first copy the lane into a register of its own,
 * and a GEMM's tile leaves none free. The lane must be a literal, and the switch folds away once this is inlined. */
#define FMA_BY_LANE(lane)                                                           \
    case lane:                                                                      \
        __asm__("fmla %0.4s, %1.4s, %2.s[" #lane "]" : "+w"(sum) : "w"(a), "w"(b)); \
        break;
static inline __attribute__((always_inline)) vec vec_fma_by_lane(vec sum, vec a, vec_quad b, int lane) {
    switch (lane) {
        FMA_BY_LANE(0) /* NOLINT(bugprone-branch-clone): it cannot see that their assembly differs. */
        FMA_BY_LANE(1)
        FMA_BY_LANE(2)
    default:
        FMA_BY_LANE(3)
    }
    return sum;
}
#undef FMA_BY_LANE

/* Keeps the compiler from moving a later load above the computation of a and b, where no register is free for it. */
static inline void vec_settle(vec a, vec b) {
    __asm__ volatile("" ::"w"(a), "w"(b) : "memory");
}

/* It is in assembly because clang would add the offset in an instruction of its own. */
static inline void vec_prefetch(const void *base, int64_t bytes) {
    __asm__ volatile("prfm pldl2keep, [%0, %1]" ::"r"(base), "r"(bytes));
}

static inline vec vec_load_some(const float *from, int64_t count) {
    return (vec){from[0], count > 1 ? from[1] : 0, count > 2 ? from[2] : 0, 0};
}

static inline void vec_store_some(float *to, vec x, int64_t count) {
    if (count & 2) {
        vst1_f32(to, vget_low_f32(x));
        x = vextq_f32(x, x, 2);
        to += 2;
    }
    if (count & 1) {
        vst1q_lane_f32(to, x, 0);
    }
}

static inline void vec_transpose_4x4(float *to, int64_t to_stride, const float *from, int64_t from_stride) {
    float32x4x2_t even = vzipq_f32(vec_load(from), vec_load(from + 2 * from_stride));
    float32x4x2_t odd = vzipq_f32(vec_load(from + from_stride), vec_load(from + 3 * from_stride));
    for (int64_t half = 0; half < 2; half++) {
        vec_store(to + 2 * half * to_stride, vzip1q_f32(even.val[half], odd.val[half]));
        vec_store(to + (2 * half + 1) * to_stride, vzip2q_f32(even.val[half], odd.val[half]));
    }
}

#endif
