// The activations that an epilogue may have, on one element. Each gives a NaN for a NaN.

// copysign(), for a magnitude whose sign bit is clear.
float copy_sign(float magnitude, float x) {
    return REAL(BITS(magnitude) | (BITS(x) & SIGN_BIT));
}

// Unlike clamp(), this keeps a NaN.
float clamped(float x, float low, float high) {
    return is_nan(x) ? x : min(max(x, low), high);
}

float sigmoid(float x) {
    return rough_divide(1.0F, 1.0F + finite_exp(-x));
}

// 1 - erf(magnitude), by formula 7.1.26 of Abramowitz and Stegun.
float erf_complement(float magnitude) {
    float t = rough_divide(1.0F, fma(0.3275911F, min(magnitude, 16.0F), 1.0F));
    float series =
        fma(fma(fma(fma(1.061405429F, t, -1.453152027F), t, 1.421413741F), t, -0.284496736F), t, 0.254829592F);
    return t * series * finite_exp(-magnitude * magnitude);
}

// Near zero the exponentials would cancel, so the Taylor series takes over.
float hyperbolic_tangent(float x) {
    float square = x * x;
    float series =
        fma(fma(fma(fma(62.0F / 2835, square, -17.0F / 315), square, 2.0F / 15), square, -1.0F / 3), square, 1.0F);
    if (is_nan(x) || square < 0.09F) {
        return x * series;
    }
    return copy_sign(1.0F - 2.0F * sigmoid(-2.0F * abs(x)), x);
}

// x tanh(log(1 + e)), where e = exp(x). That tanh is n / (n + 2), where n = e (e + 2).
float mish(float x) {
    float e = finite_exp(min(x, 20.0F));
    float n = e * (e + 2.0F);
    return x * rough_divide(n, n + 2.0F);
}

// x times the normal distribution function. Working from its tail keeps precision where x is negative.
float gelu(float x) {
    float tail = 0.5F * erf_complement(abs(x) * 0.70710678F);
    return x * (x < 0.0F ? tail : 1.0F - tail);
}

// (1 + tanh(y)) / 2 is the sigmoid of 2y.
float gelu_tanh(float x) {
    return x * sigmoid(x * fma(x * x, 1.5957691F * 0.044715F, 1.5957691F));
}

// b and c are the limits of a clamp, or b is the slope of a leaky ReLU.
float activate(int function, float x, float b, float c) {
    switch (function) {
    case TERN_FN_CLAMP:
        return clamped(x, b, c);
    case TERN_FN_LEAKY_RELU:
        return x < 0.0F ? x * b : x;
    case TERN_FN_SIGMOID:
        return sigmoid(x);
    case TERN_FN_SILU:
        return x * sigmoid(x);
    case TERN_FN_HARD_SWISH:
        return x * clamp(fma(x, 1.0F / 6, 0.5F), 0.0F, 1.0F);
    case TERN_FN_MISH:
        return mish(x);
    case TERN_FN_GELU:
        return gelu(x);
    case TERN_FN_GELU_TANH:
        return gelu_tanh(x);
    case TERN_FN_TANH:
        return hyperbolic_tangent(x);
    default:
        return x;
    }
}
