/* Small arithmetic. There is no C library on the device. */
#ifndef TERN_KERNELS_NUMBERS_CUH
#define TERN_KERNELS_NUMBERS_CUH

#define UNBOUNDED __builtin_inff()
#define NOT_A_NUMBER __builtin_nanf("")
#define SIGN_BIT 0x80000000U

DEVICE unsigned bits(float x) { return __builtin_bit_cast(unsigned, x); }
DEVICE float real(unsigned x) { return __builtin_bit_cast(float, x); }
DEVICE float real_parameter(int x) { return real((unsigned)x); }

DEVICE int smaller(int a, int b) { return a < b ? a : b; }
DEVICE int larger(int a, int b) { return a > b ? a : b; }
DEVICE int within(int x, int low, int high) { return smaller(larger(x, low), high); }

DEVICE float magnitude(float x) { return __builtin_fabsf(x); }
DEVICE float floor_of(float x) { return __builtin_floorf(x); }
DEVICE float nearest_whole(float x) { return __builtin_rintf(x); }
DEVICE float fused(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
DEVICE bool is_nan(float x) { return __builtin_isnan(x); }
DEVICE bool is_finite(float x) { return magnitude(x) < UNBOUNDED; }

/* The first three pass over a NaN, and the other two keep it. */
DEVICE float at_least(float x, float low) { return __builtin_fmaxf(x, low); }
DEVICE float at_most(float x, float high) { return __builtin_fminf(x, high); }
DEVICE float bounded(float x, float low, float high) { return at_most(at_least(x, low), high); }
DEVICE float greater(float a, float b) { return a > b || is_nan(a) ? a : b; }
DEVICE float lesser(float a, float b) { return a < b || is_nan(a) ? a : b; }

DEVICE float rough_exp(float x) { return rough_exp2(x * 1.44269504F); }

/* sum + a * b */
DEVICE float4 add_products(float4 sum, float4 a, float4 b) {
    return (float4){fused(a.x, b.x, sum.x), fused(a.y, b.y, sum.y), fused(a.z, b.z, sum.z), fused(a.w, b.w, sum.w)};
}

/* An expression of `lane`, for each of four. */
#define EACH_LANE(result, expression) \
    _Pragma("unroll") for (int lane = 0; lane < 4; lane++)(result)[lane] = (expression)

#endif
