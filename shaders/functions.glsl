// The map functions. GLSL leaves many edge cases undefined and allows coarse sines, so those are spelled out.

// In the order of TERN_FUNCTIONS in runtime/graph/kinds.h.
const int FN_MOVE = 0, FN_ADD = 1, FN_SUB = 2, FN_MUL = 3, FN_DIV = 4, FN_MIN = 5, FN_MAX = 6, FN_POW = 7, FN_MOD = 8,
          FN_FMOD = 9, FN_ABS = 10, FN_FLOOR = 11, FN_CEIL = 12, FN_ROUND = 13, FN_SQRT = 14, FN_EXP = 15, FN_LOG = 16,
          FN_SIN = 17, FN_COS = 18, FN_ATAN = 19, FN_ERF = 20, FN_TANH = 21, FN_SIGMOID = 22, FN_SOFTPLUS = 23,
          FN_CLAMP = 24, FN_LEAKY_RELU = 25, FN_SILU = 26, FN_MISH = 27, FN_GELU = 28, FN_HARD_SWISH = 29, FN_LESS = 30,
          FN_LESS_EQUAL = 31, FN_EQUAL = 32, FN_SELECT = 33, FN_AND = 34, FN_OR = 35, FN_XOR = 36, FN_SHIFT_LEFT = 37,
          FN_SHIFT_RIGHT = 38, FN_TO_REAL = 39, FN_TO_INTEGER = 40;

const float PI = 3.14159265358979, LN_2 = 0.693147180559945, HALF_ROOT = 0.707106781186548;

vec4 signed_like(vec4 size, vec4 x) { return REAL(BITS(size) | BITS(x) & 0x80000000u); }
bvec4 are_nan(vec4 x) { return greaterThan(BITS(x) & 0x7fffffffu, uvec4(0x7f800000u)); }

vec4 bounded_exp(vec4 x) { return exp(clamp(x, -87.0, 87.0)); }

// log((1 + s) / (1 - s)), for |s| up to 1/3.
vec4 log_ratio(vec4 s) {
    vec4 q = s * s;
    return s * (2.0 + q * (2.0 / 3 + q * (2.0 / 5 + q * (2.0 / 7 + q * (2.0 / 9 + q * (2.0 / 11 + q * (2.0 / 13)))))));
}

// 1 - erf(size), by formula 7.1.26 of Abramowitz and Stegun.
vec4 erf_complement(vec4 size) {
    vec4 t = 1.0 / (1.0 + 0.3275911 * min(size, 16.0));
    return t * (0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429)))) * bounded_exp(-size * size);
}

// The functions that an epilogue may have. They keep a NaN.
vec4 activate(int function, vec4 x, vec4 b, vec4 c) {
    vec4 y = x, q = x * x, e;
    switch (function) {
    case FN_CLAMP: y = min(max(x, b), c); break;
    case FN_LEAKY_RELU: return mix(x, x * b, lessThan(x, vec4(0)));
    case FN_SIGMOID: y = 1.0 / (1.0 + bounded_exp(-x)); break;
    case FN_SILU: return x / (1.0 + bounded_exp(-x));
    case FN_HARD_SWISH: return x * clamp(x * (1.0 / 6) + 0.5, 0.0, 1.0);
    case FN_MISH: // tanh(log(1 + e)) is n / (n + 2), where n = e (e + 2).
        e = bounded_exp(min(x, 20.0));
        e *= e + 2.0;
        return x * (e / (e + 2.0));
    case FN_GELU:
        e = 0.5 * erf_complement(abs(x) * HALF_ROOT);
        return x * mix(1.0 - e, e, lessThan(x, vec4(0)));
    case FN_TANH:
        e = x * (1.0 + q * (-1.0 / 3 + q * (2.0 / 15 + q * (-17.0 / 315 + q * (62.0 / 2835)))));
        y = mix(signed_like(1.0 - 2.0 / (1.0 + bounded_exp(2.0 * abs(x))), x), e, lessThan(abs(x), vec4(0.3)));
        break;
    default: return x;
    }
    return mix(y, x, are_nan(x));
}

#ifdef ALL_FUNCTIONS

// ln 2 in two parts, so that the first times a small whole number is exact.
const float LN_2_HIGH = 0.693115234375, LN_2_LOW = 3.19461849453e-5;

// exp(rest) * 2^n. Scaling in two steps reaches infinity and zero.
float scaled_exp(float rest, int n) {
    precise float part = exp(rest) * REAL(uint(n / 2 + 127) << 23), whole = part * REAL(uint(n - n / 2 + 127) << 23);
    return whole;
}

float exact_exp(float x) {
    if (is_nan(x)) return x;
    precise float bounded = clamp(x, -110.0, 110.0), n = roundEven(bounded / LN_2), rest = bounded - n * LN_2_HIGH - n * LN_2_LOW;
    return scaled_exp(rest, int(n));
}

// Splits x into a mantissa near 1 and its power of two.
float split_exponent(float x, out int exponent) {
    exponent = int(BITS(x) - BITS(HALF_ROOT)) >> 23;
    return REAL(BITS(x) - (uint(exponent) << 23));
}

float exact_log(float x) {
    if (is_nan(x) || x < 0.0) return NAN;
    if (x == 0.0 || !is_finite(x)) return x == 0.0 ? -INFINITY : x;
    int exponent;
    float mantissa = split_exponent(x, exponent);
    return float(exponent) * LN_2 + log_ratio(vec4((mantissa - 1.0) / (mantissa + 1.0))).x;
}

// The sine of x plus some quarter turns. Pi / 2 is in three parts, so that their products are exact.
float sine(float x, int quarters) {
    if (!is_finite(x)) return NAN;
    precise float n = roundEven(x * (2.0 / PI)), r = x - n * 1.5703125 - n * 4.8375129699707e-4 - n * 7.5497899548919e-8;
    float q = r * r;
    int turn = int(mod(n, 4.0)) + quarters;
    float y = (turn & 1) == 0 ? r * (1.0 + q * (-1.0 / 6 + q * (1.0 / 120 + q * (-1.0 / 5040 + q / 362880))))
                              : 1.0 + q * (-0.5 + q * (1.0 / 24 + q * (-1.0 / 720 + q / 40320)));
    return clamp((turn & 2) == 0 ? y : -y, -1.0, 1.0);
}

// Halving the angle twice brings it within reach of a short series.
float arc_tangent(float x) {
    if (is_nan(x)) return x;
    float t = clamp(x, -1e18, 1e18);
    t /= 1.0 + sqrt(1.0 + t * t);
    t /= 1.0 + sqrt(1.0 + t * t);
    float q = t * t;
    return 4.0 * t * (1.0 - q * (1.0 / 3 - q * (1.0 / 5 - q * (1.0 / 7 - q * (1.0 / 9 - q * (1.0 / 11 - q * (1.0 / 13 - q / 15)))))));
}

// exp(y log x) magnifies the rounding of its argument, so the large terms of that are kept exact.
float positive_power(float x, float y) {
    float estimate = y * exact_log(x);
    if (!is_finite(estimate) || abs(estimate) > 100.0) return exact_exp(estimate);
    int exponent;
    precise float f = split_exponent(x, exponent) - 1.0, s = f / (2.0 + f), s_high = leading_bits(s), f_high = leading_bits(f), q = s * s;
    precise float s_low = (f - 2.0 * s_high - s_high * f_high - s_high * (f - f_high)) / (2.0 + f);
    precise float tail = 2.0 * s_low + s * q * (2.0 / 3 + q * (2.0 / 5 + q * (2.0 / 7 + q * (2.0 / 9 + q * (2.0 / 11)))));
    precise float y_high = leading_bits(y), twos = y_high * float(exponent), n = roundEven(estimate / LN_2), whole = floor(twos) - n;
    precise float rest = (whole * LN_2_HIGH + 2.0 * s_high * y_high) + whole * LN_2_LOW + (twos - floor(twos)) * LN_2 +
                         (y - y_high) * (float(exponent) * LN_2 + 2.0 * s_high) + y * tail;
    return scaled_exp(rest, int(n));
}

float power(float x, float y) {
    if (BITS(x) == BITS(1.0) || BITS(y) << 1 == 0) return 1.0;
    if (is_nan(x) || is_nan(y)) return NAN;
    bool whole = floor(y) == y, odd = whole && is_finite(y) && floor(y * 0.5) != y * 0.5;
    if (x < 0.0 && is_finite(x) && !whole) return NAN;
    float size = abs(x) == 1.0 ? 1.0 : positive_power(abs(x), y);
    return odd ? signed_like(vec4(size), vec4(x)).x : size;
}

// Exact: long division on the mantissas, eight bits at a time.
float truncated_modulo(float x, float y) {
    uint a = BITS(x) & 0x7fffffffu, b = BITS(y) & 0x7fffffffu;
    if (!is_finite(x) || is_nan(y) || b < 0x800000u) return NAN;
    if (a < b) return x;
    uint divisor = b & 0x7fffffu | 0x800000u, rest = (a & 0x7fffffu | 0x800000u) % divisor;
    for (int shift = int(a >> 23) - int(b >> 23); shift > 0; shift -= 8) rest = (rest << min(shift, 8)) % divisor;
    precise float fraction = float(rest) / 8388608.0;
    return signed_like(vec4(fraction * REAL(b & 0x7f800000u)), vec4(x)).x;
}

uint on_real(int function, float a, float b) {
    bool ordered = !is_nan(a) && !is_nan(b);
    float rest;
    switch (function) {
    case FN_DIV: return BITS(divide(a, b));
    case FN_MIN: return BITS(lesser(a, b));
    case FN_MAX: return BITS(greater(a, b));
    case FN_POW: return BITS(power(a, b));
    case FN_MOD:
    case FN_FMOD:
        rest = truncated_modulo(a, b);
        return BITS(function == FN_MOD && rest != 0.0 && (a < 0.0) != (b < 0.0) ? rest + b : rest);
    case FN_SQRT: return BITS(a < 0.0 ? NAN : sqrt(a));
    case FN_EXP: return BITS(exact_exp(a));
    case FN_LOG: return BITS(exact_log(a));
    case FN_SIN:
    case FN_COS: return BITS(sine(a, int(function == FN_COS)));
    case FN_ATAN: return BITS(arc_tangent(a));
    case FN_LESS: return uint(ordered && a < b);
    case FN_LESS_EQUAL: return uint(ordered && a <= b);
    case FN_EQUAL: return uint(ordered && a == b);
    default: return is_nan(a) ? 0u : a >= 2147483648.0 ? 0x7fffffffu : uint(int(max(a, -2147483648.0))); // FN_TO_INTEGER.
    }
}

uvec4 on_reals(int function, vec4 a, vec4 b, vec4 c) {
    vec4 q = a * a, e;
    switch (function) {
    case FN_ADD: return BITS(a + b);
    case FN_SUB: return BITS(a - b);
    case FN_MUL: return BITS(a * b);
    case FN_ABS: return BITS(a) & 0x7fffffffu;
    case FN_FLOOR: return BITS(floor(a));
    case FN_CEIL: return BITS(ceil(a));
    case FN_ROUND: return BITS(roundEven(a));
    case FN_ERF:
        e = a * 1.12837916709551 * (1.0 + q * (-1.0 / 3 + q * (1.0 / 10 - q / 42)));
        return BITS(mix(mix(signed_like(1.0 - erf_complement(abs(a)), a), e, lessThan(abs(a), vec4(0.25))), a, are_nan(a)));
    case FN_SOFTPLUS:
        e = bounded_exp(-abs(a));
        return BITS(mix(max(a, 0.0) + log_ratio(e / (e + 2.0)), a, are_nan(a)));
    }
    if (function == FN_TANH || function == FN_SIGMOID || (function >= FN_CLAMP && function <= FN_HARD_SWISH)) return BITS(activate(function, a, b, c));
    uvec4 result;
    [[unroll]] for (int i = 0; i < 4; i++) result[i] = on_real(function, a[i], b[i]);
    return result;
}

// Division is on the magnitudes, since GLSL leaves it undefined for negative numbers.
uvec4 on_integers(int function, ivec4 a, ivec4 b, ivec4 c) {
    uvec4 x = uvec4(a), y = uvec4(b), divisor = max(uvec4(abs(b)), 1u), result = uvec4(1);
    ivec4 rest = ivec4(uvec4(abs(a)) % divisor) * sign(a);
    switch (function) {
    case FN_ADD: return x + y;
    case FN_SUB: return x - y;
    case FN_MUL: return x * y;
    case FN_DIV: return uvec4(abs(a)) / divisor * uvec4(sign(a) * sign(b));
    case FN_MIN: return uvec4(min(a, b));
    case FN_MAX: return uvec4(max(a, b));
    case FN_POW:
        for (int bit = 0; bit < 32; bit++, x *= x) result *= mix(uvec4(1), x, bvec4(y >> bit & 1u));
        return result * (uvec4(greaterThanEqual(b, ivec4(0))) | uvec4(equal(abs(a), ivec4(1))));
    case FN_MOD: return uvec4(rest + (b & (a ^ b) >> 31) * ivec4(bvec4(rest)));
    case FN_FMOD: return uvec4(rest);
    case FN_ABS: return uvec4(abs(a));
    case FN_CLAMP: return uvec4(min(max(a, b), c));
    case FN_LESS: return uvec4(lessThan(a, b));
    case FN_LESS_EQUAL: return uvec4(lessThanEqual(a, b));
    case FN_EQUAL: return uvec4(equal(a, b));
    case FN_AND: return x & y;
    case FN_OR: return x | y;
    case FN_XOR: return x ^ y;
    case FN_SHIFT_LEFT: return (x << (y & 31u)) * uvec4(lessThan(y, uvec4(32)));
    case FN_SHIFT_RIGHT: return uvec4(a >> (b & 31)) * uvec4(lessThan(y, uvec4(32)));
    default: return BITS(vec4(a)); // FN_TO_REAL.
    }
}

#endif
