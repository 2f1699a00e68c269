/* The table of element types, and conversions of single elements. FP16 and bfloat16 are converted in software, rounding
 * to nearest with ties to even. From the highest bit:
 *
 *     FP32      | sign | exponent: 8, bias 127 | mantissa: 23 |
 *     bfloat16  | sign | exponent: 8, bias 127 | mantissa: 7  |     the top half of an FP32
 *     FP16      | sign | exponent: 5, bias 15  | mantissa: 10 | */
#include "base/type.h"

#include "base/util.h"
#include <math.h>
#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "ONNX data is read in place");

static const struct type_facts {
    const char *name;
    size_t size;
    bool real;
    int64_t lowest; /* For integer types only, like `highest`. */
    int64_t highest;
} types[] = {
    [TERN_FLOAT32] = {"float32", 4, true, 0, 0},
    [TERN_FLOAT16] = {"float16", 2, true, 0, 0},
    [TERN_BFLOAT16] = {"bfloat16", 2, true, 0, 0},
    [TERN_FLOAT64] = {"float64", 8, true, 0, 0},
    [TERN_BOOL] = {"bool", 1, false, 0, 1},
    [TERN_INT8] = {"int8", 1, false, INT8_MIN, INT8_MAX},
    [TERN_UINT8] = {"uint8", 1, false, 0, UINT8_MAX},
    [TERN_INT16] = {"int16", 2, false, INT16_MIN, INT16_MAX},
    [TERN_UINT16] = {"uint16", 2, false, 0, UINT16_MAX},
    [TERN_INT32] = {"int32", 4, false, INT32_MIN, INT32_MAX},
    [TERN_UINT32] = {"uint32", 4, false, 0, UINT32_MAX},
    [TERN_INT64] = {"int64", 8, false, INT64_MIN, INT64_MAX},
    [TERN_UINT64] = {"uint64", 8, false, 0, INT64_MAX},
};

/* A type that tern does not know gets row 0, which has no name and a size of 0. */
static const struct type_facts *facts(tern_type type) {
    return &types[(unsigned)type < TERN_COUNT(types) ? type : 0];
}

const char *tern_type_name(tern_type type) {
    return facts(type)->name ? facts(type)->name : "unknown";
}
size_t tern_type_size(tern_type type) {
    return facts(type)->size;
}
bool tern_type_is_real(tern_type type) {
    return facts(type)->real;
}
int64_t tern_type_lowest(tern_type type) {
    return facts(type)->lowest;
}
int64_t tern_type_highest(tern_type type) {
    return facts(type)->highest;
}

typedef union word {
    uint32_t bits;
    float real;
} word;

#define HALF_SIGN 0x8000U
#define HALF_INFINITY 0x7c00U
#define HALF_NAN 0x7e00U
#define HALF_LEAST_NORMAL 0x400U
#define BFLOAT_NAN 0x7fc0U
#define SINGLE_INFINITY 0x7f800000U
#define BIAS_DIFFERENCE ((127U - 15U) << 23) /* Between the exponents of FP32 and FP16, in its place in an FP32. */

/* How many more bits of mantissa an FP32 has. */
enum { HALF_DROPPED_BITS = 13, BFLOAT_DROPPED_BITS = 16 };

static float from_half(uint32_t half) {
    uint32_t magnitude = half & (HALF_SIGN - 1);
    word wide = {.bits = magnitude << HALF_DROPPED_BITS};
    if (magnitude >= HALF_INFINITY) {
        wide.bits |= SINGLE_INFINITY;
    } else if (magnitude >= HALF_LEAST_NORMAL) {
        wide.bits += BIAS_DIFFERENCE;
    } else {
        wide.real = (float)magnitude * 0x1p-24F; /* A subnormal counts units of 2^-24. */
    }
    return half & HALF_SIGN ? -wide.real : wide.real;
}

/* Drops low bits, rounding ties to even. */
static uint32_t shift_rounding_to_even(uint32_t bits, int dropped) {
    uint32_t just_under_half = (1U << (dropped - 1)) - 1;
    uint32_t last_kept_bit = (bits >> dropped) & 1;
    return (bits + just_under_half + last_kept_bit) >> dropped;
}

static uint32_t to_half(float value) {
    uint32_t sign = signbit(value) ? HALF_SIGN : 0;
    word magnitude = {.real = fabsf(value)};
    if (isnan(value)) {
        return HALF_NAN;
    }
    if (magnitude.real >= 65520.0F) { /* Halfway from the largest FP16, 65504, to 2^16. */
        return sign | HALF_INFINITY;
    }
    if (magnitude.real < 0x1p-14F) { /* Subnormal. */
        return sign | (uint32_t)rintf(magnitude.real * 0x1p24F);
    }
    return sign | shift_rounding_to_even(magnitude.bits - BIAS_DIFFERENCE, HALF_DROPPED_BITS);
}

/* Each memcpy() has a constant size, so that it compiles to one move. */
static uint64_t load_bits(size_t size, const void *data, int64_t index) {
    const char *from = (const char *)data + index * (int64_t)size;
    uint64_t bits = 0;
    switch (size) {
    case 1:
        memcpy(&bits, from, 1);
        break;
    case 2:
        memcpy(&bits, from, 2);
        break;
    case 4:
        memcpy(&bits, from, 4);
        break;
    default:
        memcpy(&bits, from, 8);
        break;
    }
    return bits;
}

static void store_bits(size_t size, void *data, int64_t index, uint64_t bits) {
    char *to = (char *)data + index * (int64_t)size;
    switch (size) {
    case 1:
        memcpy(to, &bits, 1);
        break;
    case 2:
        memcpy(to, &bits, 2);
        break;
    case 4:
        memcpy(to, &bits, 4);
        break;
    default:
        memcpy(to, &bits, 8);
        break;
    }
}

int64_t tern_load_integer(tern_type type, const void *data, int64_t index) {
    uint64_t bits = load_bits(tern_type_size(type), data, index);
    switch (type) {
    case TERN_BOOL:
        return bits != 0;
    case TERN_INT8:
        return (int8_t)bits;
    case TERN_INT16:
        return (int16_t)bits;
    case TERN_INT32:
        return (int32_t)bits;
    case TERN_UINT64:
        return bits > INT64_MAX ? INT64_MAX : (int64_t)bits;
    default:
        return (int64_t)bits;
    }
}

void tern_store_integer(tern_type type, void *data, int64_t index, int64_t value) {
    store_bits(tern_type_size(type), data, index, type == TERN_BOOL ? value != 0 : (uint64_t)value);
}

typedef union double_word {
    uint64_t bits;
    double real;
} double_word;

double tern_load_real(tern_type type, const void *data, int64_t index) {
    switch (type) {
    case TERN_FLOAT32:
        return (word){.bits = (uint32_t)load_bits(4, data, index)}.real;
    case TERN_FLOAT16:
        return from_half((uint32_t)load_bits(2, data, index));
    case TERN_BFLOAT16:
        return (word){.bits = (uint32_t)load_bits(2, data, index) << BFLOAT_DROPPED_BITS}.real;
    case TERN_FLOAT64:
        return (double_word){.bits = load_bits(8, data, index)}.real;
    default:
        return (double)tern_load_integer(type, data, index);
    }
}

/* Clamps before converting, since C leaves the conversion undefined for a NaN or a real that is out of range. */
static int64_t saturate(double value) {
    if (isnan(value)) {
        return 0;
    }
    if (value >= 0x1p63) {
        return INT64_MAX;
    }
    return value <= -0x1p63 ? INT64_MIN : (int64_t)value;
}

void tern_store_real(tern_type type, void *data, int64_t index, double value) {
    word single = {.real = (float)value};
    switch (type) {
    case TERN_FLOAT32:
        store_bits(4, data, index, single.bits);
        break;
    case TERN_FLOAT16:
        store_bits(2, data, index, to_half(single.real));
        break;
    case TERN_BFLOAT16:
        store_bits(2, data, index,
                   isnan(value) ? BFLOAT_NAN : shift_rounding_to_even(single.bits, BFLOAT_DROPPED_BITS));
        break;
    case TERN_FLOAT64:
        store_bits(8, data, index, (double_word){.real = value}.bits);
        break;
    default:
        tern_store_integer(type, data, index, saturate(value));
        break;
    }
}
