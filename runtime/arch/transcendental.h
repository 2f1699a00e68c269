/* Transcendental functions on vectors, to about three units in the last place, or 3e-7 absolute for erf. */
#ifndef TERN_ARCH_TRANSCENDENTAL_H
#define TERN_ARCH_TRANSCENDENTAL_H

#include "arch/vector.h"
#include <math.h>

/* Evaluates a polynomial by Horner's rule. The coefficient of the highest power comes first. */
#define POLYNOMIAL(x, ...) polynomial(x, (const float[]){__VA_ARGS__}, TERN_COUNT(((const float[]){__VA_ARGS__})))

SPECIALISED vec polynomial(vec x, const float *coefficients, int count) {
    vec sum = vec_splat(coefficients[0]);
    UNROLLED_FOR (int i = 1; i < count; i++) {
        sum = vec_fma(sum, x, vec_splat(coefficients[i]));
    }
    return sum;
}

SPECIALISED vec between(vec x, float low, float high) {
    return vec_clamp(x, vec_splat(low), vec_splat(high));
}

/* exp(x) for x from -87 to 88, by Cody-Waite range reduction: x = n ln 2 + r, so exp(x) is 2^n times a Taylor series
 * in r. */
SPECIALISED vec exp_in_range(vec x) {
    const float magic = 0x1.8p23F + 127; /* Adding it leaves n + 127, the biased exponent, in the low bits. */
    vec biased_n = vec_fma(x, vec_splat((float)M_LOG2E), vec_splat(magic));
    vec n = biased_n - magic;
    vec reduced = vec_fma(n, vec_splat(-0x1.62ep-1F), x); /* ln 2 is split so that this part is exact. */
    reduced = vec_fma(n, vec_splat((float)(0x1.62ep-1 - M_LN2)), reduced);
    return POLYNOMIAL(reduced, 1 / 720.0F, 1 / 120.0F, 1 / 24.0F, 1 / 6.0F, 0.5F, 1, 1) * (vec)((uvec)biased_n << 23);
}

/* exp(x) for any x, as exp(x / 2) squared. The squaring overflows to infinity, or underflows to 0, where it should. */
SPECIALISED vec vec_exp(vec x) {
    vec root = exp_in_range(between(x * 0.5F, -80, 80));
    return root * root;
}

/* log((1 + s) / (1 - s)), for |s| up to 1/3. */
SPECIALISED vec log_ratio(vec s) {
    return s * POLYNOMIAL(s * s, 2 / 13.0F, 2 / 11.0F, 2 / 9.0F, 2 / 7.0F, 2 / 5.0F, 2 / 3.0F, 2);
}

/* With x = m * 2^e and m from sqrt(1/2) to sqrt(2), log(x) = e ln 2 + log(m).
 * Inference runs with denormals flushed to zero, so a denormal x is read as the integer that its bits are, which is
 * x * 2^149. */
SPECIALISED vec vec_log(vec x) {
    ivec is_denormal = (uvec)x < (uvec)vec_splat(0x1p-126F);
    x = vec_select(is_denormal, __builtin_convertvector((ivec)x, vec), x);
    ivec exponent = (ivec)((uvec)x - (uvec)vec_splat((float)M_SQRT1_2)) >> 23;
    vec mantissa = (vec)((uvec)x - ((uvec)exponent << 23));
    exponent -= is_denormal & 149;
    vec result = vec_fma(__builtin_convertvector(exponent, vec), vec_splat((float)M_LN2),
                         log_ratio((mantissa - 1) / (mantissa + 1)));
    vec special = vec_select(x == 0, vec_splat(-INFINITY), vec_select(x < 0, vec_splat(NAN), x));
    return vec_select((x > 0) & (x < INFINITY), result, special);
}

/* 1 + exp(-x), which is the denominator of a sigmoid. */
SPECIALISED vec one_plus_exp_of_minus(vec x) {
    return 1 + exp_in_range(between(-x, -87, 88));
}

/* Near 0, where 1 - 2 / (1 + exp(2x)) would cancel, this uses a Taylor series. So does vec_erf. */
SPECIALISED vec vec_tanh(vec x) {
    vec magnitude = vec_abs(x);
    vec near_zero = magnitude * POLYNOMIAL(x * x, 62 / 2835.0F, -17 / 315.0F, 2 / 15.0F, -1 / 3.0F, 1);
    return vec_with_sign_of(vec_select(magnitude < 0.3F, near_zero, 1 - 2 / one_plus_exp_of_minus(-2 * magnitude)), x);
}

/* log(1 + exp(x)), as max(x, 0) + log(1 + exp(-|x|)), which cannot overflow. */
SPECIALISED vec vec_softplus(vec x) {
    vec tail = vec_exp(-vec_abs(x));
    return between(x, 0, INFINITY) + log_ratio(tail / (tail + 2));
}

/* Mish is x tanh(log(1 + e)), where e = exp(x). The tanh equals n / (n + 2), where n = e (e + 2). */
SPECIALISED vec vec_mish(vec x) {
    vec e = exp_in_range(between(x, -87, 20));
    vec n = e * (e + 2);
    return x * (n / (n + 2));
}

/* 1 - erf(magnitude), by formula 7.1.26 of Abramowitz and Stegun. */
SPECIALISED vec erf_complement(vec magnitude) {
    vec t = 1 / vec_fma(magnitude, vec_splat(0.3275911F), vec_splat(1));
    return t * POLYNOMIAL(t, 1.061405429F, -1.453152027F, 1.421413741F, -0.284496736F, 0.254829592F) *
           exp_in_range(between(-magnitude * magnitude, -87, 0));
}

SPECIALISED vec vec_erf(vec x) {
    vec magnitude = vec_abs(x);
    vec near_zero = magnitude * (float)M_2_SQRTPI * POLYNOMIAL(x * x, -1 / 42.0F, 1 / 10.0F, -1 / 3.0F, 1);
    return vec_with_sign_of(vec_select(magnitude < 0.25F, near_zero, 1 - erf_complement(magnitude)), x);
}

SPECIALISED vec vec_gelu(vec x) {
    vec tail = 0.5F * erf_complement(vec_abs(x) * (float)M_SQRT1_2);
    return x * vec_select(x < 0, tail, 1 - tail);
}

/* (1 + tanh(y)) / 2 is the sigmoid of 2y. */
SPECIALISED vec vec_gelu_tanh(vec x) {
    return x / one_plus_exp_of_minus(x * POLYNOMIAL(x * x, 1.5957691F * 0.044715F, 1.5957691F));
}

/* The functions that an epilogue may have: X(NAME, arguments, expression) */
#define ACTIVATIONS(X)                                \
    X(MOVE, 1, a)                                     \
    X(TANH, 1, vec_tanh(a))                           \
    X(SIGMOID, 1, 1 / one_plus_exp_of_minus(a))       \
    X(CLAMP, 3, vec_clamp(a, b, c))                   \
    X(LEAKY_RELU, 2, vec_select(a < 0, (a) * (b), a)) \
    X(SILU, 1, a / one_plus_exp_of_minus(a))          \
    X(MISH, 1, vec_mish(a))                           \
    X(GELU, 1, vec_gelu(a))                           \
    X(GELU_TANH, 1, vec_gelu_tanh(a))                 \
    X(HARD_SWISH, 1, (a) * between(a * (1 / 6.0F) + 0.5F, 0, 1))

#endif
