// The map functions, on one element: a small maths library, by range reduction and polynomials. GLSL leaves many
// edge cases undefined, may flush subnormal numbers, and need not fuse a multiply-add. So the edge cases are handled
// here, and nothing relies on subnormals or on fusing.
#include "activations.glsl"

#define LN_2 0.693147180559945F
// The same in two parts (Cody and Waite's reduction), so that the first times a small whole number is exact.
#define LN_2_HIGH 0.693115234375F
#define LN_2_LOW 3.19461849453e-5F
#define LEAST_NORMAL 0x800000U // The bits of the least normal number, and so also a mantissa's implicit 1.
CONSTANT MANTISSA_BITS = 23;
CONSTANT EXPONENT_BIAS = 127;

uint magnitude_bits(float x) {
    return BITS(x) & ~SIGN_BIT;
}

// Keeps the top 12 bits of the significand, so that the product of two such numbers is exact.
float leading_bits(float x) {
    return REAL(BITS(x) & 0xfffff000U);
}

// exp(rest) * 2^n. The power of two is applied in two halves, so that the result can reach infinity and zero.
float scaled_exp(float rest, int n) {
    precise float part = exp(rest) * REAL(uint(n / 2 + EXPONENT_BIAS) << MANTISSA_BITS);
    precise float whole = part * REAL(uint(n - n / 2 + EXPONENT_BIAS) << MANTISSA_BITS);
    return whole;
}

float exponential(float x) {
    if (is_nan(x)) {
        return x;
    }
    precise float bounded = clamp(x, -110.0F, 110.0F);
    precise float n = roundEven(bounded * (1.0F / LN_2));
    precise float rest = bounded - n * LN_2_HIGH - n * LN_2_LOW;
    return scaled_exp(rest, int(n));
}

// log((1 + s) / (1 - s)), for |s| up to 1/3, less its first term of 2 s.
float log_ratio_tail(float s) {
    float q = s * s;
    return s * q * fma(fma(fma(fma(fma(2.0F / 13, q, 2.0F / 11), q, 2.0F / 9), q, 2.0F / 7), q, 2.0F / 5), q, 2.0F / 3);
}

// A positive, finite number as a mantissa near 1 and a power of two.
struct Split {
    float mantissa;
    int exponent;
};

Split split(float x) {
    bool subnormal = BITS(x) < LEAST_NORMAL; // Its bits, as a whole number, are then x * 2^149.
    uint normal = subnormal ? BITS(float(BITS(x))) : BITS(x);
    int twos = int(normal - BITS(0.70710678F)) >> MANTISSA_BITS;
    Split parts;
    parts.mantissa = REAL(normal - (uint(twos) << MANTISSA_BITS));
    parts.exponent = subnormal ? twos - 149 : twos;
    return parts;
}

float logarithm(float x) {
    if (magnitude_bits(x) == 0U) {
        return -INFINITY;
    }
    if (is_nan(x) || BITS(x) >= SIGN_BIT) {
        return NAN;
    }
    if (!is_finite(x)) {
        return x;
    }
    Split parts = split(x);
    float s = (parts.mantissa - 1.0F) / (parts.mantissa + 1.0F);
    return fma(float(parts.exponent), LN_2, fma(2.0F, s, log_ratio_tail(s)));
}

// exp(y log x) magnifies the rounding of its argument, so the large terms of that are kept exact.
float positive_power(float x, float y) {
    float estimate = y * logarithm(x);
    if (!is_finite(estimate) || abs(estimate) > 100.0F) {
        return exponential(estimate);
    }
    Split parts = split(x);
    precise float f = parts.mantissa - 1.0F;
    precise float f_high = leading_bits(f);
    precise float s = f / (2.0F + f);
    precise float s_high = leading_bits(s);
    precise float s_low = (f - 2.0F * s_high - s_high * f_high - s_high * (f - f_high)) / (2.0F + f);
    precise float y_high = leading_bits(y);
    precise float twos = y_high * float(parts.exponent);
    precise float n = roundEven(estimate * (1.0F / LN_2));
    precise float whole = floor(twos) - n;
    precise float large = (whole * LN_2_HIGH + 2.0F * s_high * y_high) + whole * LN_2_LOW + (twos - floor(twos)) * LN_2;
    precise float rest =
        large + (y - y_high) * (float(parts.exponent) * LN_2 + 2.0F * s_high) + y * (2.0F * s_low + log_ratio_tail(s));
    return scaled_exp(rest, int(n));
}

// x^n for n below 32, by repeated squaring. Multiplying is exact whenever the result can be, so a whole number's
// power may safely become an integer.
float small_power(float x, int n) {
    precise float product = 1.0F;
    UNROLLED_FOR (bit, 5) {
        if (((n >> bit) & 1) != 0) {
            product *= x;
        }
        x *= x;
    }
    return product;
}

// pow(), with C's edge cases.
float power(float x, float y) {
    if (BITS(x) == BITS(1.0F) || magnitude_bits(y) == 0U) {
        return 1.0F;
    }
    if (is_nan(x) || is_nan(y)) {
        return NAN;
    }
    bool whole = floor(y) == y;
    bool odd = whole && is_finite(y) && floor(y * 0.5F) != y * 0.5F;
    if (whole && y >= 1.0F && y <= 24.0F) {
        return small_power(x, int(y));
    }
    if (x < 0.0F && is_finite(x) && !whole) {
        return NAN;
    }
    float size = abs(x) == 1.0F ? 1.0F : positive_power(REAL(magnitude_bits(x)), y);
    return odd ? copy_sign(size, x) : size;
}

// The fraction of a turn in `size` radians, in 64 bits, for a size from 0.5 up. This is Payne and Hanek's reduction:
// only those bits of 1 / (2 pi) are multiplied that can affect the fraction.
uvec2 fraction_of_turn(float size) {
    uvec4 window = uvec4(0U, 0x28be60dbU, 0x9391054aU, 0x7f09d5f4U);
    uvec4 later = uvec4(0x7d4d3770U, 0x36d8a566U, 0x4f10e410U, 0x7f9458eaU);
    uint mantissa = (BITS(size) & (LEAST_NORMAL - 1U)) | LEAST_NORMAL;
    int shift = int(BITS(size) >> MANTISSA_BITS) - (EXPONENT_BIAS + MANTISSA_BITS) + 32;
    UNROLLED_FOR (word, 4) {
        if (word < shift >> 5) {
            window = rotated(window, later[word]);
        }
    }
    // This shifts all 128 bits left. It shifts right twice, since a shift by 32 is undefined.
    window = (window << uint(shift & 31)) | (rotated(window, 0U) >> 1U >> uint(31 - (shift & 31)));
    uint carried = high_product(mantissa, window.z);
    uint low = mantissa * window.y + carried;
    return uvec2(mantissa * window.x + high_product(mantissa, window.y) + uint(low < carried), low);
}

// The sine of x plus `quarters` quarter turns: 0 for the sine, or 1 for the cosine. It reduces the angle to within
// about pi / 4 of a quarter turn, and sums a Taylor series.
float sine(float x, uint quarters) {
    if (!is_finite(x)) {
        return NAN;
    }
    uint flips = quarters == 0U && BITS(x) >= SIGN_BIT ? 2U : 0U;
    float r = abs(x);
    if (r > 0.78F) {
        uvec2 turn = fraction_of_turn(r);
        uint nearest = (turn.x + 0x20000000U) >> 30;
        quarters += nearest;
        r = (float(int(turn.x - (nearest << 30))) + float(turn.y) * 2.32830644e-10F) * 1.46291808e-9F; // 2 pi / 2^32.
    }
    float q = r * r;
    float odd = r * fma(fma(fma(fma(1.0F / 362880, q, -1.0F / 5040), q, 1.0F / 120), q, -1.0F / 6), q, 1.0F);
    float even = fma(fma(fma(fma(1.0F / 40320, q, -1.0F / 720), q, 1.0F / 24), q, -0.5F), q, 1.0F);
    float y = (quarters & 1U) == 0U ? odd : even;
    return ((quarters + flips) & 2U) == 0U ? y : -y;
}

// Halving the angle twice brings it within reach of a short series.
float arc_tangent(float x) {
    if (is_nan(x)) {
        return x;
    }
    float t = clamp(x, -1e18F, 1e18F);
    float series = 0.0F;
    UNROLLED_FOR (i, 2) {
        t /= 1.0F + sqrt(fma(t, t, 1.0F));
    }
    UNROLLED_FOR (term, 8) {
        series = fma(-t * t, series, 1.0F / float(15 - 2 * term));
    }
    return 4.0F * t * series;
}

// fmod(), exactly: long division on the mantissas, eight bits at a time.
float truncated_modulo(float x, float y) {
    uint a = magnitude_bits(x);
    uint b = magnitude_bits(y);
    if (!is_finite(x) || is_nan(y) || b < LEAST_NORMAL) {
        return NAN;
    }
    if (a < b) {
        return x;
    }
    uint divisor = b % LEAST_NORMAL + LEAST_NORMAL;
    uint rest = (a % LEAST_NORMAL + LEAST_NORMAL) % divisor;
    for (int shift = int(a >> MANTISSA_BITS) - int(b >> MANTISSA_BITS); shift > 0; shift -= 8) {
        rest = (rest << uint(min(shift, 8))) % divisor;
    }
    precise float fraction = float(rest) * (1.0F / float(LEAST_NORMAL));
    return copy_sign(fraction * REAL(b & 0x7f800000U), x);
}

// TERN_FN_MOD takes the divisor's sign, and TERN_FN_FMOD the dividend's.
float modulo(int function, float a, float b) {
    float rest = truncated_modulo(a, b);
    return function == TERN_FN_MOD && rest != 0.0F && (a < 0.0F) != (b < 0.0F) ? rest + b : rest;
}

float error_function(float x) {
    float q = x * x;
    float series = fma(fma(fma(-1.0F / 42, q, 0.1F), q, -1.0F / 3), q, 1.0F);
    if (is_nan(x) || q < 0.0625F) {
        return x * 1.12837917F * series;
    }
    return copy_sign(1.0F - erf_complement(abs(x)), x);
}

// max(x, 0) + log(1 + e), where e = exp(-|x|). With s = e / (e + 2), 1 + e is (1 + s) / (1 - s).
float softplus(float x) {
    float e = finite_exp(-abs(x));
    float s = e / (e + 2.0F);
    return is_nan(x) ? x : max(x, 0.0F) + fma(2.0F, s, log_ratio_tail(s));
}

uint saturated_integer(float x) {
    if (is_nan(x)) {
        return 0U;
    }
    return x >= 2147483648.0F ? ~SIGN_BIT : uint(int(max(x, -2147483648.0F)));
}

// Applies a function to reals, and gives the bits of its result. map.comp does moves, selects, sums, differences and
// products itself.
uint on_reals(int function, float a, float b, float c) {
    bool ordered = !is_nan(a) && !is_nan(b);
    switch (function) {
    case TERN_FN_DIV:
        return BITS(divide(a, b));
    case TERN_FN_MIN:
        return BITS(min_or_nan(a, b));
    case TERN_FN_MAX:
        return BITS(max_or_nan(a, b));
    case TERN_FN_POW:
        return BITS(power(a, b));
    case TERN_FN_MOD:
    case TERN_FN_FMOD:
        return BITS(modulo(function, a, b));
    case TERN_FN_ABS:
        return magnitude_bits(a);
    case TERN_FN_FLOOR:
        return BITS(floor(a));
    case TERN_FN_CEIL:
        return BITS(ceil(a));
    case TERN_FN_ROUND:
        return BITS(roundEven(a));
    case TERN_FN_QUANTIZE:
        return BITS(clamped(roundEven(divide(a, b)), -c, float(TERN_MAX_QUANTIZED) - c) * b);
    case TERN_FN_SQRT:
        return BITS(a < 0.0F ? NAN : sqrt(a));
    case TERN_FN_EXP:
        return BITS(exponential(a));
    case TERN_FN_LOG:
        return BITS(logarithm(a));
    case TERN_FN_SIN:
    case TERN_FN_COS:
        return BITS(sine(a, uint(function == TERN_FN_COS)));
    case TERN_FN_ATAN:
        return BITS(arc_tangent(a));
    case TERN_FN_ERF:
        return BITS(error_function(a));
    case TERN_FN_SOFTPLUS:
        return BITS(softplus(a));
    case TERN_FN_LESS:
        return uint(ordered && a < b);
    case TERN_FN_LESS_EQUAL:
        return uint(ordered && a <= b);
    case TERN_FN_EQUAL:
        return uint(ordered && a == b);
    case TERN_FN_TO_INTEGER:
        return saturated_integer(a);
    default:
        return BITS(activate(function, a, b, c));
    }
}

uint integer_magnitude(int a) {
    return a < 0 ? 0U - uint(a) : uint(a);
}

uint integer_power(int a, int b) {
    if (b < 0 && a != 1 && a != -1) {
        return 0U;
    }
    uint product = 1U;
    uint square = uint(a);
    for (uint bits = uint(b); bits != 0U; bits >>= 1) {
        if ((bits & 1U) != 0U) {
            product *= square;
        }
        square *= square;
    }
    return product;
}

// Division is on the magnitudes, since GLSL leaves it undefined for negative numbers.
uint integer_division(int function, int a, int b) {
    if (b == 0) {
        return 0U;
    }
    uint whole = integer_magnitude(a) / integer_magnitude(b);
    uint rest = integer_magnitude(a) - whole * integer_magnitude(b);
    bool signs_differ = (a ^ b) < 0;
    if (function == TERN_FN_DIV) {
        return signs_differ ? 0U - whole : whole;
    }
    if (a < 0) {
        rest = 0U - rest;
    }
    return function == TERN_FN_MOD && rest != 0U && signs_differ ? rest + uint(b) : rest;
}

uint on_integers(int function, uint x, uint y, uint z) {
    int a = int(x);
    int b = int(y);
    switch (function) {
    case TERN_FN_ADD:
        return x + y;
    case TERN_FN_SUB:
        return x - y;
    case TERN_FN_MUL:
        return x * y;
    case TERN_FN_DIV:
    case TERN_FN_MOD:
    case TERN_FN_FMOD:
        return integer_division(function, a, b);
    case TERN_FN_MIN:
        return uint(min(a, b));
    case TERN_FN_MAX:
        return uint(max(a, b));
    case TERN_FN_POW:
        return integer_power(a, b);
    case TERN_FN_ABS:
        return integer_magnitude(a);
    case TERN_FN_CLAMP:
        return uint(min(max(a, b), int(z)));
    case TERN_FN_LESS:
        return uint(a < b);
    case TERN_FN_LESS_EQUAL:
        return uint(a <= b);
    case TERN_FN_EQUAL:
        return uint(a == b);
    case TERN_FN_AND:
        return x & y;
    case TERN_FN_OR:
        return x | y;
    case TERN_FN_XOR:
        return x ^ y;
    case TERN_FN_SHIFT_LEFT:
        return y < 32U ? x << y : 0U;
    case TERN_FN_SHIFT_RIGHT:
        return y < 32U ? uint(a >> b) : 0U;
    default:
        return BITS(float(a)); // TERN_FN_TO_REAL.
    }
}
