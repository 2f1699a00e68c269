/* Requantising int32 sums to int8, eight columns (an octet) at a time. */
#ifndef TERN_ARCH_AARCH64_REQUANTIZE_H
#define TERN_ARCH_AARCH64_REQUANTIZE_H

#include "arch/vector.h"

enum { OCTET = 2 * VEC_LANES };

/* The scales and biases of eight columns, already divided by the result's scale. */
typedef struct octet_scaling {
    vec scales[2];
    vec bias[2];
} octet_scaling;

SPECIALISED octet_scaling scaling_at(const tern_requantizer *r, int64_t column) {
    octet_scaling scaling;
    UNROLLED_FOR (int64_t i = 0; i < 2; i++) {
        scaling.scales[i] = vec_load(r->scales + column + i * VEC_LANES) * r->inverse;
        scaling.bias[i] = vec_load(r->bias + column + i * VEC_LANES) * r->inverse;
    }
    return scaling;
}

SPECIALISED int16x8_t scale_to_int16(const octet_scaling *scaling, int32x4_t first, int32x4_t second) {
    first = vcvtnq_s32_f32(vec_fma(vcvtq_f32_s32(first), scaling->scales[0], scaling->bias[0]));
    second = vcvtnq_s32_f32(vec_fma(vcvtq_f32_s32(second), scaling->scales[1], scaling->bias[1]));
    return vqmovn_high_s32(vqmovn_s32(first), second);
}

/* Adds the zero point to two octets, and saturates them to int8. */
SPECIALISED int8x16_t saturate_to_int8(const tern_requantizer *r, int16x8_t first, int16x8_t second) {
    int16x8_t zero = vdupq_n_s16(r->zero);
    return vqmovn_high_s16(vqmovn_s16(vqaddq_s16(first, zero)), vqaddq_s16(second, zero));
}

SPECIALISED int8x16_t clamp_levels(const tern_requantizer *r, int8x16_t levels) {
    return vminq_s8(vmaxq_s8(levels, vdupq_n_s8(r->low)), vdupq_n_s8(r->high));
}

/* A quantiser usually fits the range to a ReLU, and then saturating is all the clamp there is. */
SPECIALISED void clamp_if_needed(const tern_requantizer *r, int8x16_t *levels, int count) {
    if (r->low == INT8_MIN && r->high == INT8_MAX) {
        return;
    }
    __asm__ volatile(""); /* The compiler must not turn this branch into selects. */
    UNROLLED_FOR (int i = 0; i < count; i++) {
        levels[i] = clamp_levels(r, levels[i]);
    }
}

SPECIALISED void requantize_tile(const tern_panel_gemm *gemm, vec (*sums)[TERN_PANEL / VEC_LANES], int64_t first,
                                 int rows) {
    const tern_requantizer r = *gemm->requantizer;
    const int64_t stride = gemm->result_stride;
    int8_t *to = (int8_t *)gemm->result + first * stride;
    int16x8_t scaled[VEC_TILE_ROWS][2];
    UNROLLED_FOR (int64_t i = 0; i < 2; i++) {
        octet_scaling scaling = scaling_at(&r, i * OCTET);
        UNROLLED_FOR (int row = 0; row < rows; row++) {
            scaled[row][i] = scale_to_int16(&scaling, (int32x4_t)sums[row][2 * i], (int32x4_t)sums[row][2 * i + 1]);
        }
    }
    int8x16_t levels[VEC_TILE_ROWS];
    UNROLLED_FOR (int row = 0; row < rows; row++) {
        levels[row] = saturate_to_int8(&r, scaled[row][0], scaled[row][1]);
    }
    clamp_if_needed(&r, levels, rows);
    UNROLLED_FOR (int64_t row = 0; row < rows; row++) {
        vst1q_s8(to + row * stride, levels[row]);
    }
}

#endif
