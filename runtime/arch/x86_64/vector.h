/* The few vector operations that C's operators lack, for AVX-512, AVX2 with FMA, or else SSE2. */
#ifndef TERN_ARCH_X86_64_VECTOR_H
#define TERN_ARCH_X86_64_VECTOR_H

#include "arch/kernels.h"
#include <immintrin.h>
#include <stdint.h>

extern const tern_kernels tern_kernels_avx2, tern_kernels_avx512;

#if defined(__AVX512F__)
#define VEC_NAME "AVX-512"
#define VEC_LANES 16
#define VEC_TILE_ROWS 6
#define VEC_TILE_PANELS 4
#define VEC_CALL(name) _mm512_##name##_ps
#define VEC_ON_INTEGERS(name) _mm512_##name
typedef __m512 vec;
typedef __m512i vec_bits;
#elif defined(__AVX2__)
#define VEC_NAME "AVX2"
#define VEC_LANES 8
#define VEC_TILE_ROWS 6
#define VEC_TILE_PANELS 1
#define VEC_CALL(name) _mm256_##name##_ps
#define VEC_ON_INTEGERS(name) _mm256_##name
typedef __m256 vec;
typedef __m256i vec_bits;
#else
#define VEC_NAME "SSE2"
#define VEC_LANES 4
#define VEC_TILE_ROWS 3
#define VEC_TILE_PANELS 1
#define VEC_CALL(name) _mm_##name##_ps
typedef __m128 vec;
#endif

static inline vec vec_splat(float x) {
    return VEC_CALL(set1)(x);
}
static inline vec vec_load(const float *from) {
    return VEC_CALL(loadu)(from);
}
static inline void vec_store(float *to, vec x) {
    VEC_CALL(storeu)(to, x);
}
static inline vec vec_sqrt(vec x) {
    return VEC_CALL(sqrt)(x);
}

/* x86 can broadcast straight from memory, so a quad is only a pointer. In an int8 GEMM each "float" is four bytes,
 * which may start at any address. */
typedef float unaligned_float __attribute__((aligned(1)));
typedef const unaligned_float *vec_quad;
static inline vec_quad vec_load_quad(const float *from) {
    return from;
}
static inline vec_quad vec_start_quad(const float *from) {
    return from;
}

/* Keeps the compiler from loading so far ahead that it runs out of registers. */
static inline void vec_settle(vec a, vec b) {
    __asm__ volatile("" ::"v"(a), "v"(b) : "memory");
}

/* MINPS and MAXPS give their second operand if either is NaN, so this order keeps a NaN in x. */
static inline vec vec_clamp(vec x, vec low, vec high) {
    return VEC_CALL(min)(high, VEC_CALL(max)(low, x));
}

#if defined(__AVX512F__)
static inline vec vec_fma(vec a, vec b, vec c) {
    return _mm512_fmadd_ps(a, b, c);
}
static inline vec vec_round(vec x) {
    return _mm512_roundscale_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
}
static inline vec vec_either_nan(vec a, vec b) {
    return (vec)_mm512_movm_epi32(_mm512_cmp_ps_mask(a, b, _CMP_UNORD_Q));
}
static inline __mmask16 vec_mask_of_first(int64_t count) {
    return (__mmask16)((1U << count) - 1);
}
static inline vec vec_load_some(const float *from, int64_t count) {
    return _mm512_maskz_loadu_ps(vec_mask_of_first(count), from);
}
static inline void vec_store_some(float *to, vec x, int64_t count) {
    _mm512_mask_storeu_ps(to, vec_mask_of_first(count), x);
}

static inline vec vec_load_int8(const void *from) {
    return _mm512_cvtepi32_ps(_mm512_cvtepu8_epi32(_mm_loadu_si128((const __m128i_u *)from)));
}
#elif defined(__AVX2__)
static inline vec vec_load_int8(const void *from) {
    return _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(_mm_loadu_si64(from)));
}
static inline vec vec_fma(vec a, vec b, vec c) {
    return _mm256_fmadd_ps(a, b, c);
}
static inline vec vec_round(vec x) {
    return _mm256_round_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
}
static inline vec vec_either_nan(vec a, vec b) {
    return _mm256_cmp_ps(a, b, _CMP_UNORD_Q);
}

static inline __m256i vec_mask_of_first(int64_t count) {
    return _mm256_cmpgt_epi32(_mm256_set1_epi32((int)count), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}

static inline vec vec_load_some(const float *from, int64_t count) {
    return _mm256_maskload_ps(from, vec_mask_of_first(count));
}

/* Masked stores are very slow on some processors. */
static inline void vec_store_some(float *to, vec x, int64_t count) {
    __m128 part = _mm256_castps256_ps128(x);
    if (count & 4) {
        _mm_storeu_ps(to, part);
        part = _mm256_extractf128_ps(x, 1);
        to += 4;
    }
    if (count & 2) {
        _mm_storeu_si64(to, _mm_castps_si128(part));
        part = _mm_movehl_ps(part, part);
        to += 2;
    }
    if (count & 1) {
        _mm_store_ss(to, part);
    }
}
#else
static inline vec vec_load_int8(const void *from) {
    const uint8_t *bytes = from;
    return (vec){bytes[0], bytes[1], bytes[2], bytes[3]};
}

static inline vec vec_fma(vec a, vec b, vec c) {
    return a * b + c;
}
static inline vec vec_either_nan(vec a, vec b) {
    return _mm_cmpunord_ps(a, b);
}

/* Adding 2^23 pushes the fraction out of the mantissa. Larger numbers have none. */
static inline vec vec_round(vec x) {
    vec sign = _mm_and_ps(x, vec_splat(-0.0F));
    vec magnitude = _mm_xor_ps(x, sign);
    vec magic = _mm_and_ps(_mm_cmplt_ps(magnitude, vec_splat(0x1p23F)), vec_splat(0x1p23F));
    return _mm_or_ps(magnitude + magic - magic, sign);
}

static inline vec vec_load_some(const float *from, int64_t count) {
    return (vec){from[0], count > 1 ? from[1] : 0, count > 2 ? from[2] : 0, 0};
}

static inline void vec_store_some(float *to, vec x, int64_t count) {
    for (int lane = 0; lane < count; lane++) {
        to[lane] = x[lane];
    }
}
#endif

#if defined(__AVX2__)
#define VEC_HAS_BYTE_PAIRS
/* PMADDUBSW multiplies unsigned bytes by signed ones, and adds neighbouring products into 16 bits. */
static inline vec vec_add_byte_pairs(vec sums, vec unsigned_bytes, vec signed_bytes) {
    return (vec)VEC_ON_INTEGERS(add_epi16)(
        (vec_bits)sums, VEC_ON_INTEGERS(maddubs_epi16)((vec_bits)unsigned_bytes, (vec_bits)signed_bytes));
}

/* Adds neighbouring 16-bit sums into 32 bits. */
static inline vec vec_join_pairs(vec sums) {
    return (vec)VEC_ON_INTEGERS(madd_epi16)((vec_bits)sums, VEC_ON_INTEGERS(set1_epi16)(1));
}
#endif

static inline float vec_total(vec x) {
#if defined(__AVX512F__)
    return _mm512_reduce_add_ps(x);
#else
#if defined(__AVX2__)
    __m128 four = _mm256_castps256_ps128(x) + _mm256_extractf128_ps(x, 1);
#else
    __m128 four = x;
#endif
    __m128 two = four + _mm_movehl_ps(four, four);
    return two[0] + two[1];
#endif
}

/* MINPS and MAXPS drop a NaN in their first operand. ORing in a lane of all ones, which is a NaN, restores it. */
static inline vec vec_min(vec a, vec b) {
    return VEC_CALL(or)(VEC_CALL(min)(a, b), vec_either_nan(a, b));
}
static inline vec vec_max(vec a, vec b) {
    return VEC_CALL(or)(VEC_CALL(max)(a, b), vec_either_nan(a, b));
}

static inline void vec_transpose_4x4(float *to, int64_t to_stride, const float *from, int64_t from_stride) {
    __m128 rows[4];
    for (int i = 0; i < 4; i++) {
        rows[i] = _mm_loadu_ps(from + i * from_stride);
    }
    _MM_TRANSPOSE4_PS(rows[0], rows[1], rows[2], rows[3]);
    for (int i = 0; i < 4; i++) {
        _mm_storeu_ps(to + i * to_stride, rows[i]);
    }
}

static inline void vec_prefetch(const void *base, int64_t bytes) {
    __builtin_prefetch((const char *)base + bytes, 0, 2);
}

#endif
