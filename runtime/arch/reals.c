/* The pointwise functions of `map`, on floats. */
#include "arch/transcendental.h"

SPECIALISED vec vec_floor(vec x) {
    vec nearest = vec_round(x);
    return vec_select(nearest > x, nearest - 1, nearest);
}

/* Truncates towards 0. Values out of range become INT32_MIN or INT32_MAX, and NaN becomes 0. */
SPECIALISED ivec to_int32_saturating(vec x) {
    ivec too_large = x >= 0x1p31F;
    ivec is_convertible = ~too_large & (x >= -INFINITY);
    vec safe = between((vec)((ivec)x & is_convertible), -0x1p31F, INFINITY);
    return __builtin_convertvector(safe, ivec) | (too_large & INT32_MAX);
}

/* Networks use these on few values, so the C library computes them a lane at a time. */
static vec by_lane(tern_function function, vec a, vec b) {
    for (int lane = 0; lane < VEC_LANES; lane++) {
        float x = a[lane];
        float y = b[lane];
        switch (function) {
        case TERN_FN_SIN:
            a[lane] = sinf(x);
            break;
        case TERN_FN_COS:
            a[lane] = cosf(x);
            break;
        case TERN_FN_ATAN:
            a[lane] = atanf(x);
            break;
        case TERN_FN_POW:
            a[lane] = powf(x, y);
            break;
        default:
            a[lane] = fmodf(x, y);
            break;
        }
    }
    return a;
}

/* The remainder with the divisor's sign, as in Python. */
SPECIALISED vec floored_modulo(vec a, vec b) {
    vec remainder = by_lane(TERN_FN_FMOD, a, b);
    return vec_select((remainder != 0) & ((a < 0) ^ (b < 0)), remainder + b, remainder);
}

/* X(NAME, arguments, expression) */
#define REAL_FUNCTIONS(X)                                                              \
    ACTIVATIONS(X)                                                                     \
    X(ADD, 2, a + b)                                                                   \
    X(SUB, 2, a - b)                                                                   \
    X(MUL, 2, (a) * (b))                                                               \
    X(DIV, 2, a / b)                                                                   \
    X(MIN, 2, vec_min(a, b))                                                           \
    X(MAX, 2, vec_max(a, b))                                                           \
    X(POW, 2, by_lane(TERN_FN_POW, a, b))                                              \
    X(MOD, 2, floored_modulo(a, b))                                                    \
    X(FMOD, 2, by_lane(TERN_FN_FMOD, a, b))                                            \
    X(ABS, 1, vec_abs(a))                                                              \
    X(FLOOR, 1, vec_floor(a))                                                          \
    X(CEIL, 1, -vec_floor(-a))                                                         \
    X(ROUND, 1, vec_round(a))                                                          \
    X(QUANTIZE, 3, vec_clamp(vec_round(a / b), -c, (float)TERN_MAX_QUANTIZED - c) * b) \
    X(SQRT, 1, vec_sqrt(a))                                                            \
    X(EXP, 1, vec_exp(a))                                                              \
    X(LOG, 1, vec_log(a))                                                              \
    X(SIN, 1, by_lane(TERN_FN_SIN, a, a))                                              \
    X(COS, 1, by_lane(TERN_FN_COS, a, a))                                              \
    X(ATAN, 1, by_lane(TERN_FN_ATAN, a, a))                                            \
    X(ERF, 1, vec_erf(a))                                                              \
    X(SOFTPLUS, 1, vec_softplus(a))                                                    \
    X(LESS, 2, -(a < b))                                                               \
    X(LESS_EQUAL, 2, -(a <= b))                                                        \
    X(EQUAL, 2, -(a == b))                                                             \
    X(SELECT, 3, vec_select((ivec)a != 0, b, c))                                       \
    X(TO_INTEGER, 1, to_int32_saturating(a))

#define DEFINE(NAME, arity, expression) VEC_FUNCTION(real_##NAME, expression)
REAL_FUNCTIONS(DEFINE)

#define CASE(NAME, arity, expression)                            \
    case TERN_FN_##NAME:                                         \
        vec_each(real_##NAME, arity, result, arguments, extent); \
        break;

void FOR_ISA(tern_on_reals)(tern_function function, tern_block result, const tern_block *arguments,
                            tern_extent extent) {
    switch (function) {
        REAL_FUNCTIONS(CASE)
    default:
        break; /* The graph allows no others on reals. */
    }
}
