/* The functions that an epilogue may have. They keep a NaN. */
#ifndef TERN_KERNELS_ACTIVATIONS_CUH
#define TERN_KERNELS_ACTIVATIONS_CUH

#include "common.cuh"

DEVICE float sigmoid(float x) { return rough_reciprocal(1 + rough_exp(-x)); }
DEVICE float clamped(float x, float low, float high) { return is_nan(x) ? x : bounded(x, low, high); }

/* 1 - erf(size), by formula 7.1.26 of Abramowitz and Stegun. */
DEVICE float erf_complement(float size) {
    float t = rough_reciprocal(fused(0.3275911F, size, 1));
    float series =
        fused(fused(fused(fused(1.061405429F, t, -1.453152027F), t, 1.421413741F), t, -0.284496736F), t, 0.254829592F);
    return t * series * rough_exp(-size * size);
}

DEVICE float hyperbolic_tangent(float x) {
    float q = x * x;
    if (q < 0.09F) return x * fused(fused(fused(fused(62.F / 2835, q, -17.F / 315), q, 2.F / 15), q, -1.F / 3), q, 1);
    return __builtin_copysignf(1 - 2 * sigmoid(-2 * magnitude(x)), x);
}

DEVICE float activate_one(int function, float x, float b, float c) {
    float e;
    switch (function) {
    case TERN_FN_CLAMP: return clamped(x, b, c);
    case TERN_FN_LEAKY_RELU: return x < 0 ? x * b : x;
    case TERN_FN_SIGMOID: return sigmoid(x);
    case TERN_FN_SILU: return x * sigmoid(x);
    case TERN_FN_HARD_SWISH: return x * bounded(fused(x, 1.F / 6, 0.5F), 0, 1);
    case TERN_FN_MISH: /* tanh(log(1 + e)) is n / (n + 2), where n = e (e + 2). */
        e = rough_exp(at_most(x, 20));
        e *= e + 2;
        return x * (e * rough_reciprocal(e + 2));
    case TERN_FN_GELU: e = 0.5F * erf_complement(magnitude(x) * 0.70710678F); return x * (x < 0 ? e : 1 - e);
    default: return hyperbolic_tangent(x);
    }
}

/* Slot 1 holds the bias at PLACES[0], in FP32 and padded to four. Slot 2: the residual. 3: the result. */
DEVICE void finish(const launch *l, float4 sum, int bias_index, int residual_at, int result_at, int count) {
    const tern_cuda_arguments *p = l->p;
    float4 residual = 0;
    float b = real_parameter(p->REALS[0]), c = real_parameter(p->REALS[1]);
    if (has(l, 2)) residual = read_reals(l, 2, residual_at, count);
    if (p->HAS_BIAS) sum += (float4)cached_quad(word_at(l, 1, p->PLACES[0] + bias_index));
    if (!p->RESIDUAL_LAST) sum += residual;
    if (p->ACTIVATION == TERN_FN_CLAMP) {
        EACH_LANE(sum, clamped(sum[lane], b, c));
    } else if (p->ACTIVATION == TERN_FN_SILU) {
        EACH_LANE(sum, sum[lane] * sigmoid(sum[lane]));
    } else if (p->ACTIVATION != TERN_FN_MOVE) {
#pragma nounroll
        for (int i = 0; i < 4; i++) sum = (float4)turned((uint4)sum, bits(activate_one(p->ACTIVATION, sum.x, b, c)));
    }
    write(l, result_at, (uint4)(p->RESIDUAL_LAST ? sum + residual : sum), count);
}

#endif
