/* The map functions, on one element. */
#ifndef TERN_KERNELS_FUNCTIONS_CUH
#define TERN_KERNELS_FUNCTIONS_CUH

#include "activations.cuh"

#define LN_2 0.693147180559945309

/* Scaling in two steps reaches infinity and zero. */
DEVICE float times_two_to(float x, int n) {
    return x * real((unsigned)(n / 2 + 127) << 23) * real((unsigned)(n - n / 2 + 127) << 23);
}

DEVICE float exponential(float x) {
    float limited = bounded(x, -110, 110), n = nearest_whole(limited * 1.44269504F);
    float rest = fused(n, 1.90465430e-9F, fused(n, -0.693147182F, limited)); /* ln 2, in two parts. */
    return is_nan(x) ? x : times_two_to(rough_exp(rest), (int)n);
}

/* log((1 + s) / (1 - s)), for |s| up to 1/3, less its first term of 2 s. */
DEVICE float log_ratio_tail(float s) {
    float q = s * s;
    return s * q *
           fused(fused(fused(fused(fused(2.F / 13, q, 2.F / 11), q, 2.F / 9), q, 2.F / 7), q, 2.F / 5), q, 2.F / 3);
}

/* Splits a positive, finite number into a mantissa near 1 and its power of two. */
DEVICE float split_exponent(float x, int *exponent) {
    int lift = x < 0x1p-100F ? 32 : 0;
    unsigned lifted = bits(lift ? x * 0x1p32F : x);
    int twos = (int)(lifted - bits(0.70710678F)) >> 23;
    *exponent = twos - lift;
    return real(lifted - ((unsigned)twos << 23));
}

DEVICE float logarithm(float x) {
    if (!(x > 0 && x < UNBOUNDED)) return x == 0 ? -UNBOUNDED : x > 0 ? x : NOT_A_NUMBER;
    int exponent;
    float mantissa = split_exponent(x, &exponent), s = (mantissa - 1) / (mantissa + 1);
    return fused((float)exponent, (float)LN_2, fused(2, s, log_ratio_tail(s)));
}

/* exp(y log x) magnifies the rounding of its argument, so the large terms of that are FP64. */
DEVICE float positive_power(float x, float y) {
    if (x == 0 || !is_finite(x) || !is_finite(y)) return (x > 1) == (y > 0) ? UNBOUNDED : 0;
    int exponent;
    float f = split_exponent(x, &exponent) - 1, s = f / (2 + f), s_rest = fused(-s, f, fused(-2, s, f)) / (2 + f);
    double product = y * (exponent * LN_2 + 2.0 * s + fused(2, s_rest, log_ratio_tail(s)));
    float high = (float)__builtin_fmin(__builtin_fmax(product, -200), 200);
    return exponential(high) * (1 + (magnitude(high) < 200 ? (float)(product - high) : 0));
}

DEVICE float power(float x, float y) {
    if (x == 1 || y == 0) return 1;
    bool whole = floor_of(y) == y, odd = whole && floor_of(y * 0.5F) != y * 0.5F;
    if (is_nan(x) || is_nan(y) || (x < 0 && is_finite(x) && !whole)) return NOT_A_NUMBER;
    float size = x == -1 ? 1 : positive_power(magnitude(x), y);
    return odd ? __builtin_copysignf(size, x) : size;
}

/* The sine of x plus some quarter turns. Pi / 2 is in three parts. */
DEVICE float sine(float x, int quarters) {
    if (!is_finite(x)) return NOT_A_NUMBER;
    float n = nearest_whole(x * 0.636619772F);
    float r = fused(n, 1.7151245e-15F, fused(n, 4.37113883e-8F, fused(n, -1.57079637F, x))), q = r * r;
    int turn = (int)(n - 4 * floor_of(n * 0.25F)) + quarters;
    float y = turn & 1 ? fused(fused(fused(fused(1.F / 40320, q, -1.F / 720), q, 1.F / 24), q, -0.5F), q, 1)
                       : r * fused(fused(fused(fused(1.F / 362880, q, -1.F / 5040), q, 1.F / 120), q, -1.F / 6), q, 1);
    return bounded(turn & 2 ? -y : y, -1, 1);
}

/* Halving the angle twice brings it within reach of a short series. */
DEVICE float arc_tangent(float x) {
    float t = clamped(x, -1e18F, 1e18F), series = 0;
    for (int i = 0; i < 2; i++) t /= 1 + __builtin_sqrtf(fused(t, t, 1));
#pragma unroll
    for (int odd = 15; odd > 0; odd -= 2) series = fused(-t * t, series, 1.F / (float)odd);
    return 4 * t * series;
}

/* Exact: long division on the mantissas, eight bits at a time. */
DEVICE float truncated_modulo(float x, float y) {
    unsigned a = bits(magnitude(x)), b = bits(magnitude(y)), one = 1U << 23;
    if (!is_finite(x) || is_nan(y) || b < one) return NOT_A_NUMBER;
    if (a < b) return x;
    unsigned divisor = b % one + one, rest = (a % one + one) % divisor;
#pragma nounroll
    for (int shift = (int)(a / one - b / one); shift > 0; shift -= 8) rest = (rest << smaller(shift, 8)) % divisor;
    return __builtin_copysignf((float)rest * 0x1p-23F * real(b / one * one), x);
}

DEVICE float error_function(float x) {
    float q = x * x;
    if (q < 0.0625F) return x * 1.12837917F * fused(fused(fused(-1.F / 42, q, 0.1F), q, -1.F / 3), q, 1);
    return __builtin_copysignf(1 - erf_complement(magnitude(x)), x);
}

DEVICE unsigned on_reals(int function, float a, float b, float c) {
    float t;
    switch (function) {
    case TERN_FN_DIV: return bits(a / b);
    case TERN_FN_MIN: return bits(lesser(a, b));
    case TERN_FN_MAX: return bits(greater(a, b));
    case TERN_FN_POW: return bits(power(a, b));
    case TERN_FN_MOD:
    case TERN_FN_FMOD:
        t = truncated_modulo(a, b);
        return bits(function == TERN_FN_MOD && t != 0 && (a < 0) != (b < 0) ? t + b : t);
    case TERN_FN_ABS: return bits(magnitude(a));
    case TERN_FN_FLOOR: return bits(floor_of(a));
    case TERN_FN_CEIL: return bits(__builtin_ceilf(a));
    case TERN_FN_ROUND: return bits(nearest_whole(a));
    case TERN_FN_SQRT: return bits(__builtin_sqrtf(a));
    case TERN_FN_EXP: return bits(exponential(a));
    case TERN_FN_LOG: return bits(logarithm(a));
    case TERN_FN_SIN:
    case TERN_FN_COS: return bits(sine(a, function == TERN_FN_COS));
    case TERN_FN_ATAN: return bits(arc_tangent(a));
    case TERN_FN_ERF: return bits(error_function(a));
    case TERN_FN_SOFTPLUS:
        t = rough_exp(-magnitude(a));
        t /= t + 2;
        return bits(at_least(a, 0) + fused(2, t, log_ratio_tail(t)));
    case TERN_FN_LESS: return a < b;
    case TERN_FN_LESS_EQUAL: return a <= b;
    case TERN_FN_EQUAL: return a == b;
    case TERN_FN_TO_INTEGER: return is_nan(a) ? 0 : a >= 0x1p31F ? ~SIGN_BIT : (unsigned)(int)at_least(a, -0x1p31F);
    default: return bits(activate_one(function, a, b, c));
    }
}

DEVICE unsigned integer_power(unsigned x, unsigned y) {
    unsigned result = 1;
#pragma nounroll
    for (; y; y /= 2, x *= x) result *= y % 2 ? x : 1;
    return result;
}

/* Division is on the magnitudes, so that the least integer over -1 wraps. */
DEVICE unsigned integer_division(int function, int a, int b) {
    if (b == 0) return 0;
    unsigned x = a < 0 ? -(unsigned)a : (unsigned)a, y = b < 0 ? -(unsigned)b : (unsigned)b;
    if (function == TERN_FN_DIV) return (a ^ b) < 0 ? -(x / y) : x / y;
    unsigned rest = a < 0 ? -(x % y) : x % y;
    return function == TERN_FN_MOD && rest && (a ^ b) < 0 ? rest + (unsigned)b : rest;
}

DEVICE unsigned on_integers(int function, unsigned x, unsigned y, unsigned z) {
    int a = (int)x, b = (int)y;
    switch (function) {
    case TERN_FN_ADD: return x + y;
    case TERN_FN_SUB: return x - y;
    case TERN_FN_MUL: return x * y;
    case TERN_FN_DIV:
    case TERN_FN_MOD:
    case TERN_FN_FMOD: return integer_division(function, a, b);
    case TERN_FN_MIN: return (unsigned)smaller(a, b);
    case TERN_FN_MAX: return (unsigned)larger(a, b);
    case TERN_FN_POW: return b >= 0 || a == 1 || a == -1 ? integer_power(x, y) : 0;
    case TERN_FN_ABS: return a < 0 ? -x : x;
    case TERN_FN_CLAMP: return (unsigned)within(a, b, (int)z);
    case TERN_FN_LESS: return a < b;
    case TERN_FN_LESS_EQUAL: return a <= b;
    case TERN_FN_EQUAL: return a == b;
    case TERN_FN_AND: return x & y;
    case TERN_FN_OR: return x | y;
    case TERN_FN_XOR: return x ^ y;
    case TERN_FN_SHIFT_LEFT: return y < 32 ? x << y : 0;
    case TERN_FN_SHIFT_RIGHT: return y < 32 ? (unsigned)(a >> y) : 0;
    default: return bits((float)a); /* TERN_FN_TO_REAL. */
    }
}

#endif
