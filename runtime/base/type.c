#include "base/type.h"

#include "base/util.h"
#include <math.h>
#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "ONNX data is read in place");

static const struct type_facts {
    const char *name;
    size_t size;
    bool real;
    int64_t lowest, highest;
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

static float from_half(uint32_t half) {
    uint32_t magnitude = half & 0x7fffU;
    word wide = {.bits = magnitude << 13};
    if (magnitude >= 0x7c00U) {
        wide.bits |= 0x7f800000U;
    } else if (magnitude >= 0x400U) {
        wide.bits += (127U - 15U) << 23;
    } else {
        wide.real = (float)magnitude * 0x1p-24F;
    }
    return half & 0x8000U ? -wide.real : wide.real;
}

/* Drops low bits, rounding ties to even. */
static uint32_t round_off(uint32_t bits, int dropped) {
    return (bits + (1U << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped;
}

static uint32_t to_half(float value) {
    uint32_t sign = signbit(value) ? 0x8000U : 0;
    word magnitude = {.real = fabsf(value)};
    if (isnan(value)) {
        return 0x7e00U;
    }
    if (magnitude.real >= 65520.0F) {
        return sign | 0x7c00U;
    }
    if (magnitude.real < 0x1p-14F) {
        return sign | (uint32_t)rintf(magnitude.real * 0x1p24F);
    }
    return sign | round_off(magnitude.bits - ((127U - 15U) << 23), 13);
}

/* Sizes are spelled out so that each copy compiles to one move. */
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
        return (word){.bits = (uint32_t)load_bits(2, data, index) << 16}.real;
    case TERN_FLOAT64:
        return (double_word){.bits = load_bits(8, data, index)}.real;
    default:
        return (double)tern_load_integer(type, data, index);
    }
}

/* Converting a real that no integer holds is undefined. */
static int64_t saturate(double value) {
    if (isnan(value)) {
        return 0;
    }
    return value >= 0x1p63 ? INT64_MAX : value <= -0x1p63 ? INT64_MIN : (int64_t)value;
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
        store_bits(2, data, index, isnan(value) ? 0x7fc0U : round_off(single.bits, 16));
        break;
    case TERN_FLOAT64:
        store_bits(8, data, index, (double_word){.real = value}.bits);
        break;
    default:
        tern_store_integer(type, data, index, saturate(value));
        break;
    }
}
