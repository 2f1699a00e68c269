/* The portable SIMD layer that the kernels are written in: the architecture's `vec`, C's operators on it, and a few
 * helpers. An architecture's header defines:
 *
 *     VEC_NAME, VEC_LANES
 *     VEC_TILE_ROWS, VEC_TILE_PANELS   The size of a GEMM tile whose sums fit the registers.
 *     vec_splat, vec_sqrt, vec_fma, vec_transpose_4x4
 *     vec_load, vec_store              A whole vector, at any alignment.
 *     vec_load_some, vec_store_some    From 1 to VEC_LANES - 1 values.
 *     vec_load_int8                    Quantised values, converted to floats but not scaled.
 *     vec_total                        The sum of the lanes.
 *     vec_round                        Ties go to even.
 *     vec_min, vec_max                 NaN if either operand is.
 *     vec_clamp                        NaN if x is.
 *     vec_prefetch                     Into the second cache, from so many bytes past an address.
 *     vec_settle                       A barrier to the compiler's scheduling.
 *     vec_quad                         Four adjacent values of a GEMM's left operand, in the form that multiplies
 *                                      fastest. vec_load_quad reads all four, and vec_start_quad only the first.
 *
 * Where tensors may be FP16, it also defines VEC_HAS_HALVES, vec_load_halves and vec_store_halves. Where
 * bytes multiply in pairs, it defines VEC_HAS_BYTE_PAIRS, vec_add_byte_pairs and vec_join_pairs. */
#ifndef TERN_ARCH_VECTOR_H
#define TERN_ARCH_VECTOR_H

#include "arch/kernels.h"

#if defined(__x86_64__)
#include "arch/x86_64/vector.h"
#elif defined(__aarch64__)
#include "arch/aarch64/vector.h"
#else
#error "tern has vector headers for x86-64 and aarch64"
#endif

/* The build sets TERN_ISA, which keeps each compilation's symbols apart. */
#define VEC_JOIN(a, b) a##_##b
#define VEC_EXPAND_AND_JOIN(a, b) VEC_JOIN(a, b)
#define FOR_ISA(name) VEC_EXPAND_AND_JOIN(name, TERN_ISA)

tern_apply_kernel FOR_ISA(tern_on_reals);
tern_apply_kernel FOR_ISA(tern_on_integers);
tern_copy_kernel FOR_ISA(tern_copy);
tern_fold_kernel FOR_ISA(tern_fold);
tern_taps_kernel FOR_ISA(tern_mix);
tern_taps_kernel FOR_ISA(tern_filter);
tern_multiply_kernel FOR_ISA(tern_multiply);
tern_multiply_kernel FOR_ISA(tern_dots);
tern_image_kernel FOR_ISA(tern_image);
tern_panel_kernel FOR_ISA(tern_multiply_panel);
tern_finish_kernel FOR_ISA(tern_finish);
tern_widen_kernel FOR_ISA(tern_widen);
tern_narrow_kernel FOR_ISA(tern_narrow);
tern_depthwise_kernel FOR_ISA(tern_depthwise);
tern_sample_kernel FOR_ISA(tern_sample);
tern_resample_kernel FOR_ISA(tern_resample);
extern const tern_block_kernels FOR_ISA(tern_blocks);
extern const tern_winograd_kernels FOR_ISA(tern_winograd)[];

/* Two of the points of Winograd's F(4, 3), and its commonest transform for a processor that computes in FP16. */
#define NEAR (2 / 3.0F)
#define FAR 1.5F
#define TERN_HALF_INPUT_GAIN 1.125F /* Along each axis, in that transform. */
float tern_four_input_of_halves(float *to, int64_t point_stride, const char *const *pixels, int64_t channels);

/* Marks a function that is inlined so that its constant arguments specialise it, as a template would be. It is not
 * forced under a sanitizer, which would take minutes to instrument every copy and every unrolled loop. */
#if defined(TERN_SANITIZED) || !defined(__OPTIMIZE__)
#define SPECIALISED static inline
#else
#define SPECIALISED static inline __attribute__((always_inline))
#endif

/* UNROLLED_FOR is for loops whose bounds are constant once they are specialised, and ROLLED_FOR for short loops that
 * unrolling would only slow. Clang is asked for full unrolling because, given a count, it unrolls before it knows
 * the bounds and then leaves a loop. */
#if defined(TERN_SANITIZED)
#define UNROLLED_FOR(...) for (__VA_ARGS__)
#define ROLLED_FOR(...) for (__VA_ARGS__)
#elif defined(__clang__)
#define UNROLLED_FOR(...) _Pragma("clang loop unroll(full)") for (__VA_ARGS__)
#define ROLLED_FOR(...) _Pragma("clang loop unroll(disable)") for (__VA_ARGS__)
#else
#define UNROLLED_FOR(...) _Pragma("GCC unroll 16") for (__VA_ARGS__)
#define ROLLED_FOR(...) for (__VA_ARGS__)
#endif

/* Loops over i from 0 to `count` - 1. Since `most` is a constant, clang unrolls even a loop of one pass early enough
 * to keep the sums in registers. */
/* NOLINTBEGIN(bugprone-macro-parentheses): `i` is declared. */
#define EACH_BELOW(i, count, most)                \
    UNROLLED_FOR (int64_t i = 0; i < (most); i++) \
        if (i < (count))
/* NOLINTEND(bugprone-macro-parentheses) */

/* Keeps clang from hoisting loads through a pointer out of a loop, where they would need more registers than there are.
 */
#define READ_AFRESH(pointer) __asm__ volatile("" : "+r"(pointer))

/* Hides how an address or an offset was found. On Arm, clang would otherwise find it afresh from others at each use, in
 * place of keeping it in one of the 31 registers. */
#ifdef __aarch64__
#define KEEP_IN_REGISTER(value) __asm__("" : "+r"(value))
#else
#define KEEP_IN_REGISTER(value) (void)0
#endif

/* Casts between these and `vec` keep the bits. A comparison gives -1 or 0 in each lane. */
typedef int32_t ivec __attribute__((vector_size(sizeof(vec))));
typedef uint32_t uvec __attribute__((vector_size(sizeof(vec))));

static inline vec vec_select(ivec mask, vec yes, vec no) {
    return (vec)((mask & (ivec)yes) | (~mask & (ivec)no));
}
static inline vec vec_abs(vec x) {
    return (vec)((ivec)x & INT32_MAX);
}
/* copysign(), for a magnitude whose sign bit is clear. */
static inline vec vec_with_sign_of(vec magnitude, vec x) {
    return (vec)((ivec)magnitude | ((ivec)x & INT32_MIN));
}

/* vec_read and vec_write move the first `count` lanes, from 1 to VEC_LANES. */
static inline vec vec_read(const float *from, int64_t count) {
    return count == VEC_LANES ? vec_load(from) : vec_load_some(from, count);
}

static inline void vec_write(float *to, vec x, int64_t count) {
    if (count == VEC_LANES) {
        vec_store(to, x);
    } else {
        vec_store_some(to, x, count);
    }
}

typedef vec vec_function(vec a, vec b, vec c);

/* Applies a function to `count` elements of a row, from column `at` on. */
SPECIALISED void vec_apply_at(vec_function *function, int arity, float *to, const float *const *from,
                              const bool *is_broadcast, int64_t at, int64_t count) {
    vec x[3] = {0};
    for (int i = 0; i < arity; i++) {
        x[i] = is_broadcast[i] ? vec_splat(*from[i]) : vec_read(from[i] + at, count);
    }
    vec_write(to + at, function(x[0], x[1], x[2]), count);
}

/* Applies a function to every element of a block. */
SPECIALISED void vec_each(vec_function *function, int arity, tern_block result, const tern_block *arguments,
                          tern_extent extent) {
    for (int64_t row = 0; row < extent.rows; row++) {
        float *to = result.data + row * result.row_stride;
        const float *from[3] = {0};
        bool is_broadcast[3] = {0};
        for (int i = 0; i < arity; i++) {
            from[i] = arguments[i].data + row * arguments[i].row_stride;
            is_broadcast[i] = arguments[i].column_stride == 0;
        }
        int64_t at = 0;
        for (; at + VEC_LANES <= extent.columns; at += VEC_LANES) {
            vec_apply_at(function, arity, to, from, is_broadcast, at, VEC_LANES);
        }
        if (at < extent.columns) {
            /* The modulo changes nothing, but tells the compiler that this is less than a whole vector. */
            vec_apply_at(function, arity, to, from, is_broadcast, at, (extent.columns - at) % VEC_LANES);
        }
    }
}

/* Defines a vec_function as an expression of a, b and c. */
#define VEC_FUNCTION(name, expression)          \
    SPECIALISED vec name(vec a, vec b, vec c) { \
        (void)b, (void)c;                       \
        return (vec)(expression);               \
    }

#endif
