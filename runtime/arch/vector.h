/* What the kernels are written in: the architecture's `vec`, C's operators on it, and a few helpers.
 *
 * An architecture's header gives VEC_NAME, VEC_LANES and: splat, load and store (unaligned), load_some and store_some
 * (1 to VEC_LANES - 1 values), sqrt, fma, round (ties to even), min and max (NaN if either is), clamp (NaN if x is),
 * transpose_4x4, and load_levels. Where tensors may be FP16 it defines VEC_HAS_HALVES, and gives load_halves and
 * store_halves. It also gives VEC_TILE_ROWS and VEC_TILE_PANELS, the sums that fit the registers, and `vec_quad`: four
 * neighbouring factors, in whatever form it can multiply by fastest. load_quad reads all, start_quad the first. */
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

tern_apply_kernel FOR_ISA(tern_on_reals), FOR_ISA(tern_on_integers);
tern_copy_kernel FOR_ISA(tern_copy);
tern_fold_kernel FOR_ISA(tern_fold);
tern_taps_kernel FOR_ISA(tern_mix), FOR_ISA(tern_filter);
tern_multiply_kernel FOR_ISA(tern_multiply);
tern_image_kernel FOR_ISA(tern_image);
tern_panel_kernel FOR_ISA(tern_multiply_panel);
tern_finish_kernel FOR_ISA(tern_finish);
tern_widen_kernel FOR_ISA(tern_widen);
tern_narrow_kernel FOR_ISA(tern_narrow);
tern_depthwise_kernel FOR_ISA(tern_depthwise);
tern_sample_kernel FOR_ISA(tern_sample);
tern_resample_kernel FOR_ISA(tern_resample);
extern const tern_winograd_kernels FOR_ISA(tern_winograd)[];

/* For loops that take their operation as an argument, and must be specialised for it. Instrumenting every copy of them,
 * or unrolled loops, would take a sanitizer minutes. */
#if defined(TERN_SANITIZED) || !defined(__OPTIMIZE__)
#define SPECIALISED static inline
#else
#define SPECIALISED static inline __attribute__((always_inline))
#endif

/* Loops whose bounds are constant once they are specialised; and short loops that unrolling would only slow. Given a
 * count, clang unrolls before it knows the bounds, and then leaves a loop. */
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

/* Keeps clang from hoisting loads through a pointer out of a loop, where they would need more registers than there are.
 */
#define READ_AFRESH(pointer) __asm__ volatile("" : "+r"(pointer))

/* Casts between these and `vec` keep the bits. A comparison gives -1 or 0 in each lane. */
typedef int32_t ivec __attribute__((vector_size(sizeof(vec))));
typedef uint32_t uvec __attribute__((vector_size(sizeof(vec))));

static inline vec vec_select(ivec mask, vec yes, vec no) {
    return (vec)((mask & (ivec)yes) | (~mask & (ivec)no));
}
static inline vec vec_abs(vec x) {
    return (vec)((ivec)x & INT32_MAX);
}
static inline vec vec_with_sign_of(vec size, vec x) {
    return (vec)((ivec)size | ((ivec)x & INT32_MIN));
}

/* `count` is from 1 to VEC_LANES. */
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

SPECIALISED void vec_each_in(vec_function *function, int arity, float *to, const float *const *from,
                             const bool *repeats, int64_t at, int64_t count) {
    vec x[3] = {0};
    for (int i = 0; i < arity; i++) {
        x[i] = repeats[i] ? vec_splat(*from[i]) : vec_read(from[i] + at, count);
    }
    vec_write(to + at, function(x[0], x[1], x[2]), count);
}

/* Applies a function to every element of a block. */
SPECIALISED void vec_each(vec_function *function, int arity, tern_block result, const tern_block *arguments,
                          tern_extent extent) {
    for (int64_t row = 0; row < extent.rows; row++) {
        float *to = result.data + row * result.row_stride;
        const float *from[3] = {0};
        bool repeats[3] = {0};
        for (int i = 0; i < arity; i++) {
            from[i] = arguments[i].data + row * arguments[i].row_stride;
            repeats[i] = arguments[i].column_stride == 0;
        }
        int64_t at = 0;
        for (; at + VEC_LANES <= extent.columns; at += VEC_LANES) {
            vec_each_in(function, arity, to, from, repeats, at, VEC_LANES);
        }
        if (at < extent.columns) {
            vec_each_in(function, arity, to, from, repeats, at, (extent.columns - at) % VEC_LANES);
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
