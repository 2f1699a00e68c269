/* The instructions that each lane does alone, on registers. */
#include "machine.h"

#include <math.h>
#include <string.h>

typedef int8_t s8;
typedef uint8_t u8;
typedef int16_t s16;
typedef uint16_t u16;
typedef int32_t s32;
typedef uint32_t u32;
typedef int64_t s64;
typedef uint64_t u64;
typedef float f16, f32; /* FP16 is computed in FP32. So a fused multiply-add rounds twice, where a GPU rounds once. */
typedef double f64;
typedef bool pred;

#define NARROW_ACCESS(T)                                                        \
    static inline T get_##T(const u32 *r, int lane) {                           \
        return (T)r[lane];                                                      \
    }                                                                           \
    static inline __attribute__((unused)) void put_##T(u32 *r, int lane, T x) { \
        r[lane] = (u32)x;                                                       \
    }
NARROW_ACCESS(s8)
NARROW_ACCESS(u8)
NARROW_ACCESS(s16)
NARROW_ACCESS(u16)
NARROW_ACCESS(s32)
NARROW_ACCESS(u32)

static inline u64 get_u64(const u32 *r, int lane) {
    return r[lane] | (u64)r[LANES + lane] << 32;
}
static inline void put_u64(u32 *r, int lane, u64 x) {
    r[lane] = (u32)x;
    r[LANES + lane] = (u32)(x >> 32);
}

#define ACCESS_AS(T, BITS)                                 \
    static inline T get_##T(const u32 *r, int lane) {      \
        return __builtin_bit_cast(T, get_##BITS(r, lane)); \
    }                                                      \
    static inline void put_##T(u32 *r, int lane, T x) {    \
        put_##BITS(r, lane, __builtin_bit_cast(BITS, x));  \
    }
ACCESS_AS(s64, u64)
ACCESS_AS(f64, u64)
ACCESS_AS(f32, u32)

static inline pred get_pred(const u32 *r, int lane) {
    return r[lane] != 0;
}
static inline void put_pred(u32 *r, int lane, pred x) {
    r[lane] = x ? ~0U : 0;
}

static inline void put_f16(u32 *r, int lane, f16 x) {
    __fp16 half = (__fp16)x;
    r[lane] = *(const u16 *)&half;
}

/* As poor as a GPU's approximations may be: the last bit is dropped, and the smallest numbers are flushed. */
static inline f32 flushed(f32 x) {
    return fabsf(x) < 0x1p-126F ? 0 * x : x;
}
static inline f32 roughened(f32 x) {
    return __builtin_bit_cast(f32, __builtin_bit_cast(u32, flushed(x)) & ~1U);
}

static inline f64 saturated(f64 x, f64 low, f64 high) {
    if (x != x) {
        return 0;
    }
    f64 raised = x < low ? low : x;
    return raised > high ? high : raised;
}
static inline f32 least(f32 a, f32 b) {
    return a < b || b != b ? a : b;
}
static inline f32 most(f32 a, f32 b) {
    return a > b || b != b ? a : b;
}

/* To nearest, with ties to even. A NaN becomes the canonical one. */
static inline u32 to_bf16(f32 x) {
    u32 bits = __builtin_bit_cast(u32, x);
    u32 half_way = 0x7fff + (bits >> 16 & 1);
    return x != x ? 0x7fff : (bits + half_way) >> 16;
}
static inline f32 low_bf16(u32 pair) {
    return __builtin_bit_cast(f32, pair << 16);
}
static inline f32 high_bf16(u32 pair) {
    return __builtin_bit_cast(f32, pair & 0xffff0000U);
}
#define ON_BF16_PAIRS(function, a, b) \
    (to_bf16(function(low_bf16(a), low_bf16(b))) | to_bf16(function(high_bf16(a), high_bf16(b))) << 16)

/* `size` bits from bit `first`, with zeros or the sign above them. */
static inline u64 unsigned_field(u64 x, u32 first, u32 size) {
    return size ? x << (64 - first - size) >> (64 - size) : 0;
}
static inline s64 signed_field(s64 x, u32 first, u32 size) {
    return size ? x << (64 - first - size) >> (64 - size) : 0;
}

static inline u32 permuted_bytes(u32 low, u32 high, u32 selectors) {
    u32 result = 0;
    for (int i = 0; i < 4; i++, selectors >>= 4) {
        s8 byte = (s8)((low | (u64)high << 32) >> 8 * (selectors & 7));
        result |= (u32)(u8)(selectors & 8 ? byte >> 7 : byte) << 8 * i;
    }
    return result;
}

static inline s32 dot_product(u32 a, u32 b) {
    s32 sum = 0;
    for (int shift = 0; shift < 32; shift += 8) {
        sum += (s8)(a >> shift) * (s8)(b >> shift);
    }
    return sum;
}

/* X(name, kind, the result's type, the types of a, b and c, expression). The decoder reads b32 as u32, and so on. */
/* clang-format off */
#define FOR_EVERY_NUMBER(X, T) \
    X(mov_##T, move, T, T, T, T, a) \
    X(selp_##T, arithmetic, T, T, T, pred, c ? a : b) \
    X(add_##T, arithmetic, T, T, T, T, a + b) \
    X(sub_##T, arithmetic, T, T, T, T, a - b) \
    X(neg_##T, arithmetic, T, T, T, T, -a) \
    X(setp_eq_##T, arithmetic, pred, T, T, T, a == b) \
    X(setp_ne_##T, arithmetic, pred, T, T, T, a < b || a > b) \
    X(setp_lt_##T, arithmetic, pred, T, T, T, a < b) \
    X(setp_le_##T, arithmetic, pred, T, T, T, a <= b) \
    X(setp_gt_##T, arithmetic, pred, T, T, T, a > b) \
    X(setp_ge_##T, arithmetic, pred, T, T, T, a >= b)

/* Idle lanes hold junk, so no division may trap. */
#define FOR_INTEGERS(X, T, BITS) FOR_EVERY_NUMBER(X, T) \
    X(mul_lo_##T, arithmetic, T, T, T, T, a * b) \
    X(mad_lo_##T, arithmetic, T, T, T, T, a * b + c) \
    X(div_##T, arithmetic, T, T, T, T, b == 0 ? (T)-1 : (s64)b == -1 ? -a : a / b) \
    X(rem_##T, arithmetic, T, T, T, T, b == 0 ? (T)-1 : (s64)b == -1 ? 0 : a % b) \
    X(min_##T, arithmetic, T, T, T, T, a < b ? a : b) \
    X(max_##T, arithmetic, T, T, T, T, a > b ? a : b) \
    X(shr_##T, arithmetic, T, T, u32, u32, b < (BITS) ? a >> b : a >> ((BITS) - 1) >> 1)

#define FOR_BITS(X, T) \
    X(and_##T, arithmetic, T, T, T, T, a & b) \
    X(or_##T, arithmetic, T, T, T, T, a | b) \
    X(xor_##T, arithmetic, T, T, T, T, a ^ b)

#define FOR_WIDTH(X, BITS) FOR_INTEGERS(X, s##BITS, BITS) FOR_INTEGERS(X, u##BITS, BITS) FOR_BITS(X, u##BITS) \
    X(abs_s##BITS, arithmetic, s##BITS, s##BITS, u32, u32, a < 0 ? -a : a) \
    X(not_u##BITS, arithmetic, u##BITS, u##BITS, u32, u32, ~a) \
    X(shl_u##BITS, arithmetic, u##BITS, u##BITS, u32, u32, b < (BITS) ? a << b : 0)

#define FOR_WIDENING(X, T, WIDE, BITS) \
    X(mul_wide_##T, arithmetic, WIDE, T, T, T, (WIDE)a * b) \
    X(mad_wide_##T, arithmetic, WIDE, T, T, WIDE, (WIDE)a * b + c) \
    X(mul_hi_##T, arithmetic, T, T, T, T, (WIDE)a * b >> (BITS))

#define FROM_INTEGER(X, T) \
    X(cvt_s16_##T, arithmetic, s16, T, T, T, a) X(cvt_u16_##T, arithmetic, u16, T, T, T, a) \
    X(cvt_s32_##T, arithmetic, s32, T, T, T, a) X(cvt_u32_##T, arithmetic, u32, T, T, T, a) \
    X(cvt_s64_##T, arithmetic, s64, T, T, T, a) X(cvt_u64_##T, arithmetic, u64, T, T, T, a) \
    X(cvt_f32_##T, arithmetic, f32, T, T, T, a) X(cvt_f64_##T, arithmetic, f64, T, T, T, a)

#define FOR_REALS(X, T) FOR_EVERY_NUMBER(X, T) \
    X(mul_##T, arithmetic, T, T, T, T, a * b) \
    X(div_##T, arithmetic, T, T, T, T, a / b) \
    X(rcp_##T, arithmetic, T, T, T, T, 1 / a) \
    X(setp_equ_##T, arithmetic, pred, T, T, T, !(a < b || a > b)) \
    X(setp_neu_##T, arithmetic, pred, T, T, T, a != b) \
    X(setp_ltu_##T, arithmetic, pred, T, T, T, !(a >= b)) \
    X(setp_leu_##T, arithmetic, pred, T, T, T, !(a > b)) \
    X(setp_gtu_##T, arithmetic, pred, T, T, T, !(a <= b)) \
    X(setp_geu_##T, arithmetic, pred, T, T, T, !(a < b)) \
    X(setp_nan_##T, arithmetic, pred, T, T, T, a != a || b != b) \
    X(setp_num_##T, arithmetic, pred, T, T, T, a == a && b == b)

#define LANEWISE_OPERATIONS(X) \
    FOR_WIDTH(X, 16) FOR_WIDTH(X, 32) FOR_WIDTH(X, 64) FOR_BITS(X, pred) FOR_REALS(X, f32) FOR_REALS(X, f64) \
    FOR_WIDENING(X, s16, s32, 16) FOR_WIDENING(X, u16, u32, 16) \
    FOR_WIDENING(X, s32, s64, 32) FOR_WIDENING(X, u32, u64, 32) \
    FROM_INTEGER(X, s8) FROM_INTEGER(X, u8) FROM_INTEGER(X, s16) FROM_INTEGER(X, u16) \
    FROM_INTEGER(X, s32) FROM_INTEGER(X, u32) FROM_INTEGER(X, s64) FROM_INTEGER(X, u64) \
    X(mov_pred, move, pred, pred, pred, pred, a) \
    X(not_pred, arithmetic, pred, pred, pred, pred, !a) \
    X(pack_u32, move, u32, u16, u16, u16, a | (u32)b << 16) \
    X(pack_u64, move, u64, u32, u32, u32, a | (u64)b << 32) \
    X(cvta_shared_u64, move, u64, u64, u32, u32, a) \
    X(cvta_to_shared_u64, move, u64, u64, u32, u32, a) \
    X(clz_u32, arithmetic, u32, u32, u32, u32, a ? __builtin_clz(a) : 32) \
    X(clz_u64, arithmetic, u32, u64, u32, u32, a ? __builtin_clzll(a) : 64) \
    X(popc_u32, arithmetic, u32, u32, u32, u32, __builtin_popcount(a)) \
    X(brev_u32, arithmetic, u32, u32, u32, u32, __builtin_bitreverse32(a)) \
    X(bfe_u32, arithmetic, u32, u32, u8, u8, unsigned_field(a, b, c)) \
    X(bfe_u64, arithmetic, u64, u64, u8, u8, unsigned_field(a, b, c)) \
    X(bfe_s32, arithmetic, s32, s32, u8, u8, signed_field(a, b, c)) \
    X(bfe_s64, arithmetic, s64, s64, u8, u8, signed_field(a, b, c)) \
    X(prmt_u32, arithmetic, u32, u32, u32, u32, permuted_bytes(a, b, c)) \
    X(shf_l_wrap_u32, arithmetic, u32, u32, u32, u32, (a | (u64)b << 32) << (c & 31) >> 32) \
    X(shf_r_wrap_u32, arithmetic, u32, u32, u32, u32, (a | (u64)b << 32) >> (c & 31)) \
    X(fma_f32, fma, f32, f32, f32, f32, __builtin_fmaf(a, b, c)) \
    X(abs_f32, arithmetic, f32, f32, f32, f32, fabsf(a)) \
    X(min_f32, arithmetic, f32, f32, f32, f32, least(a, b)) \
    X(max_f32, arithmetic, f32, f32, f32, f32, most(a, b)) \
    X(min_f64, arithmetic, f64, f64, f64, f64, fmin(a, b)) \
    X(max_f64, arithmetic, f64, f64, f64, f64, fmax(a, b)) \
    X(copysign_f32, arithmetic, f32, f32, f32, f32, copysignf(b, a)) \
    X(sqrt_f32, arithmetic, f32, f32, f32, f32, sqrtf(a)) \
    X(ex2_approx_ftz_f32, arithmetic, f32, f32, f32, f32, roughened(exp2f(a))) \
    X(rcp_approx_ftz_f32, arithmetic, f32, f32, f32, f32, roughened(1 / flushed(a))) \
    X(cvt_rni_f32_f32, arithmetic, f32, f32, f32, f32, rintf(a)) \
    X(cvt_rzi_f32_f32, arithmetic, f32, f32, f32, f32, truncf(a)) \
    X(cvt_rmi_f32_f32, arithmetic, f32, f32, f32, f32, floorf(a)) \
    X(cvt_rpi_f32_f32, arithmetic, f32, f32, f32, f32, ceilf(a)) \
    X(cvt_rzi_s32_f32, arithmetic, s32, f32, f32, f32, saturated(a, INT32_MIN, INT32_MAX)) \
    X(cvt_rzi_u32_f32, arithmetic, u32, f32, f32, f32, saturated(a, 0, UINT32_MAX)) \
    X(cvt_f64_f32, arithmetic, f64, f32, f32, f32, a) \
    X(cvt_f32_f64, arithmetic, f32, f64, f32, f32, a) \
    X(cvt_f16_f32, arithmetic, f16, f32, f32, f32, a)

#define AMPERE_OPERATIONS(X) \
    X(cvt_bf16x2_f32, arithmetic, u32, f32, f32, f32, to_bf16(a) << 16 | to_bf16(b)) \
    X(min_bf16x2, arithmetic, u32, u32, u32, u32, ON_BF16_PAIRS(least, a, b)) \
    X(max_bf16x2, arithmetic, u32, u32, u32, u32, ON_BF16_PAIRS(most, a, b)) \
    X(min_NaN_f32, arithmetic, f32, f32, f32, f32, a != a || b != b ? NAN : least(a, b)) \
    X(max_NaN_f32, arithmetic, f32, f32, f32, f32, a != a || b != b ? NAN : most(a, b))

/* X(name, kind, expression), on both halves of each register. An FP16 register's high half is junk. */
#define HALF_OPERATIONS(X) \
    X(add_f16, arithmetic, a + b) X(add_f16x2, arithmetic, a + b) X(sub_f16x2, arithmetic, a - b) \
    X(mul_f16x2, fma, a * b) X(fma_f16x2, fma, a * b + c)
/* clang-format on */

/* A result may share its row with an argument, but lanes never meet, so the loop is safe to vectorise. */
#define DEFINE_LANEWISE(name, kind, R, A, B, C, expression)               \
    static void run_##name(warp *w, const instruction *in) {              \
        u32 *result = operand(w, in, 0);                                  \
        const u32 *as = operand(w, in, 1);                                \
        const u32 *bs = operand(w, in, 2);                                \
        const u32 *cs = operand(w, in, 3);                                \
        _Pragma("clang loop vectorize(assume_safety)") EACH_LANE (lane) { \
            A a = get_##A(as, lane);                                      \
            B b = get_##B(bs, lane);                                      \
            C c = get_##C(cs, lane);                                      \
            (void)b, (void)c;                                             \
            put_##R(result, lane, (R)(expression));                       \
        }                                                                 \
    }
LANEWISE_OPERATIONS(DEFINE_LANEWISE) /* NOLINT: each expression is right for some of its types only. */
AMPERE_OPERATIONS(DEFINE_LANEWISE)   /* NOLINT: likewise. */

DEFINE_LANEWISE(dp4a, fma, u32, u32, u32, u32, c + (u32)dot_product(a, b))

#define DEFINE_HALF(name, kind, expression)                          \
    static void run_##name(warp *w, const instruction *in) {         \
        halves *result = (halves *)operand(w, in, 0);                \
        halves *as = (halves *)operand(w, in, 1);                    \
        halves *bs = (halves *)operand(w, in, 2);                    \
        halves *cs = (halves *)operand(w, in, 3);                    \
        for (size_t i = 0; i < sizeof(row) / sizeof(halves); i++) {  \
            floats a = __builtin_convertvector(as[i], floats);       \
            floats b = __builtin_convertvector(bs[i], floats);       \
            floats c = __builtin_convertvector(cs[i], floats);       \
            (void)c;                                                 \
            result[i] = __builtin_convertvector(expression, halves); \
        }                                                            \
    }
HALF_OPERATIONS(DEFINE_HALF)

static void widen_half(warp *w, const instruction *in) {
    u16 packed[LANES];
    const u32 *source = operand(w, in, 1);
    floats *result = (floats *)operand(w, in, 0);
    EACH_LANE (lane) {
        packed[lane] = (u16)source[lane];
    }
    for (size_t i = 0; i < sizeof(row) / sizeof(floats); i++) {
        result[i] = __builtin_convertvector(((const halves *)packed)[i], floats);
    }
}

static void narrow_two(warp *w, const instruction *in) {
    row high;
    row low;
    EACH_LANE (lane) {
        put_f16(high, lane, get_f32(operand(w, in, 1), lane));
        put_f16(low, lane, get_f32(operand(w, in, 2), lane));
    }
    EACH_LANE (lane) {
        operand(w, in, 0)[lane] = high[lane] << 16 | low[lane];
    }
}

static void unpack_u32(warp *w, const instruction *in) {
    row whole;
    u32 *low = operand(w, in, 0);
    u32 *high = operand(w, in, 1);
    memcpy(whole, operand(w, in, 2), sizeof whole);
    EACH_LANE (lane) {
        low[lane] = whole[lane] & 0xffff;
    }
    EACH_LANE (lane) {
        high[lane] = whole[lane] >> 16;
    }
}

static void unpack_u64(warp *w, const instruction *in) {
    row whole[2];
    memcpy(whole, operand(w, in, 2), sizeof whole);
    for (int i = 0; i < 2; i++) {
        memcpy(operand(w, in, i), whole[i], sizeof(row));
    }
}

static void insert_bits(warp *w, const instruction *in) {
    EACH_LANE (lane) {
        u32 first = operand(w, in, 3)[lane] & 31;
        u32 size = operand(w, in, 4)[lane] & 63;
        u32 field = (u32)(((1ULL << size) - 1) << first);
        operand(w, in, 0)[lane] = (operand(w, in, 1)[lane] << first & field) | (operand(w, in, 2)[lane] & ~field);
    }
}

#define LANEWISE_ROW(mnemonic, its_kind, ...) \
    {.name = #mnemonic, .run = run_##mnemonic, .kind = PTX_##its_kind, .results = 1},
#define AMPERE_ROW(mnemonic, its_kind, ...) \
    {.name = #mnemonic, .run = run_##mnemonic, .kind = PTX_##its_kind, .results = 1, .sm = 80, .version = 70},
#define HALF_ROW(mnemonic, its_kind, ...) \
    {.name = #mnemonic, .run = run_##mnemonic, .kind = PTX_##its_kind, .results = 1, .sm = 53, .version = 42},

const operation arithmetic_operations[] = {
    {.name = "cvt_f32_f16", .run = widen_half, .kind = PTX_arithmetic, .results = 1},
    {.name = "cvt_f16x2_f32", .run = narrow_two, .kind = PTX_arithmetic, .results = 1, .sm = 80, .version = 70},
    {.name = "dp4a_s32_s32", .run = run_dp4a, .kind = PTX_fma, .results = 1, .sm = 61, .version = 50},
    {.name = "unpack_u32", .run = unpack_u32, .kind = PTX_move, .results = 2},
    {.name = "unpack_u64", .run = unpack_u64, .kind = PTX_move, .results = 2},
    {.name = "bfi_u32", .run = insert_bits, .kind = PTX_arithmetic, .results = 1},
    LANEWISE_OPERATIONS(LANEWISE_ROW) AMPERE_OPERATIONS(AMPERE_ROW) HALF_OPERATIONS(HALF_ROW){0}};
