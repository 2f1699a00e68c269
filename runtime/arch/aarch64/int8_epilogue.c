/* Epilogues and maps on 8-bit levels. A tensor that has just been quantised takes only 256 values, so any function of
 * it is a table, which sixteen registers hold. */
#include "arch/aarch64/epilogue.h"
#include "arch/aarch64/requantize.h"
#include <math.h>

enum { QUARTER = 64, PANEL_VECTORS = TERN_PANEL / VEC_LANES };

/* One instruction looks in at most a quarter of a table. */
typedef struct quarters {
    int8x16x4_t lowest, low, high, highest;
} quarters;

SPECIALISED quarters load_table(const tern_level_table *table) {
    const int8_t *all = table->results;
    return (quarters){vld1q_s8_x4(all), vld1q_s8_x4(all + QUARTER), vld1q_s8_x4(all + 2L * QUARTER),
                      vld1q_s8_x4(all + 3L * QUARTER)};
}

/* Each look-up changes only the lanes whose index is below 64. The levels from 0 to 63 are their own indices. */
SPECIALISED int8x16_t look_up(const quarters *table, int8x16_t levels) {
    const uint8x16_t bits = (uint8x16_t)levels;
    int8x16_t results = vqtbl4q_s8(table->high, bits);
    results = vqtbx4q_s8(results, table->highest, bits ^ QUARTER);
    results = vqtbx4q_s8(results, table->lowest, bits ^ 2 * QUARTER);
    return vqtbx4q_s8(results, table->low, bits ^ 3 * QUARTER);
}

/* A GEMM's results come a panel at a time, which needs no loop along the row. */
SPECIALISED void look_up_panel(tern_rows to, tern_rows from, int64_t rows, const quarters *table) {
    ROLLED_FOR (; rows > 0; rows--, to.data += to.stride, from.data += from.stride) {
        vst1q_s8((int8_t *)to.data, look_up(table, vld1q_s8((const int8_t *)from.data)));
    }
}

tern_look_up_kernel tern_look_up_levels;

void tern_look_up_levels(const tern_rows *to, const tern_rows *from, tern_extent extent,
                         const tern_level_table *table) {
    const quarters in_registers = load_table(table);
    const int64_t whole = extent.columns / TERN_PANEL * TERN_PANEL;
    if (extent.columns == TERN_PANEL) {
        look_up_panel(*to, *from, extent.rows, &in_registers);
        return;
    }
    for (int64_t row = 0; row < extent.rows; row++) {
        const int8_t *levels = (const int8_t *)from->data + row * from->stride;
        int8_t *results = (int8_t *)to->data + row * to->stride;
        ROLLED_FOR (int64_t at = 0; at < whole; at += TERN_PANEL) {
            vst1q_s8(results + at, look_up(&in_registers, vld1q_s8(levels + at)));
        }
        ROLLED_FOR (int64_t at = whole; at < extent.columns; at++) {
            results[at] = table->results[levels[at] - INT8_MIN];
        }
    }
}

/* Requantises one panel of columns into the result, as the epilogue's first requantisation does. */
static void quantize_sums(const tern_layer_output *out, int64_t column, const float *sums, int64_t sums_stride,
                          int8_t *to, int64_t rows) {
    const tern_requantization *how = &out->epilogue->first;
    if (!out->scales) {
        __builtin_unreachable(); /* Sums in int32 always have them. */
    }
    const tern_requantizer r = {.scales = out->scales, .bias = out->bias, .inverse = how->inverse};
    const octet_scaling left = scaling_at(&r, column);
    const octet_scaling right = scaling_at(&r, column + OCTET);
    const int16x8_t zero = vdupq_n_s16((int16_t)tern_inner_zero(how));
    const int64_t stride = out->result.stride;
    const int32_t *own = (const int32_t *)sums + column;
    ROLLED_FOR (int64_t row = 0; row < rows; row++, own += sums_stride, to += stride) {
        int16x8_t first = scale_to_int16(&left, vld1q_s32(own), vld1q_s32(own + VEC_LANES));
        int16x8_t second = scale_to_int16(&right, vld1q_s32(own + OCTET), vld1q_s32(own + OCTET + VEC_LANES));
        vst1q_s8(to, vqmovn_high_s16(vqmovn_s16(vqaddq_s16(first, zero)), vqaddq_s16(second, zero)));
    }
}

SPECIALISED void dequantize(vec *to, int8x16_t levels, int16_t zero, float scale) {
    const int16x8_t octets[] = {vsubq_s16(vmovl_s8(vget_low_s8(levels)), vdupq_n_s16(zero)),
                                vsubq_s16(vmovl_high_s8(levels), vdupq_n_s16(zero))};
    UNROLLED_FOR (int64_t i = 0; i < 2; i++) {
        to[2 * i] = vcvtq_f32_s32(vmovl_s16(vget_low_s16(octets[i]))) * scale;
        to[2 * i + 1] = vcvtq_f32_s32(vmovl_high_s16(octets[i])) * scale;
    }
}

/* Quantising keeps the order of values, so a clamp before it is a clamp of the levels. */
static tern_level last_level_of(const tern_layer_output *out, float x) {
    const tern_requantization *last = &out->epilogue->last;
    return (tern_level)(out->result.storage.zero + fminf(fmaxf(nearbyintf(x * last->inverse), last->low), last->high));
}

/* Adds the residual to levels that are already in the result's place, and does the last requantisation. */
static void add_residual(const tern_layer_output *out, int8_t *to, int64_t first, tern_extent extent) {
    const tern_epilogue *e = out->epilogue;
    const tern_requantization own = e->residual_last ? e->middle : e->first;
    const bool clamps = !e->residual_last && e->activation == TERN_FN_CLAMP;
    const tern_requantizer last = {.inverse = e->last.inverse,
                                   .zero = (tern_level)out->result.storage.zero,
                                   .low = last_level_of(out, clamps ? e->arguments[0] : -INFINITY),
                                   .high = last_level_of(out, clamps ? e->arguments[1] : INFINITY)};
    const tern_rows residual = out->residual;
    const int64_t stride = out->result.stride;
    const int8_t highest = (int8_t)(tern_inner_zero(&own) + own.high);
    for (int64_t row = 0; row < extent.rows; row++, to += stride) {
        const int8_t *addends = (const int8_t *)residual.data + (first + row) * residual.stride;
        ROLLED_FOR (int64_t at = 0; at < extent.columns; at += TERN_PANEL) {
            vec x[PANEL_VECTORS];
            vec addend[PANEL_VECTORS];
            int32x4_t levels[PANEL_VECTORS];
            dequantize(x, vminq_s8(vld1q_s8(to + at), vdupq_n_s8(highest)), (int16_t)tern_inner_zero(&own), own.scale);
            dequantize(addend, vld1q_s8(addends + at), (int16_t)residual.storage.zero, residual.storage.scale);
            UNROLLED_FOR (int i = 0; i < PANEL_VECTORS; i++) {
                levels[i] = vcvtnq_s32_f32((x[i] + addend[i]) * last.inverse);
            }
            const int16x8_t first_octet = vqmovn_high_s32(vqmovn_s32(levels[0]), levels[1]);
            const int16x8_t second_octet = vqmovn_high_s32(vqmovn_s32(levels[2]), levels[3]);
            vst1q_s8(to + at, clamp_levels(&last, saturate_to_int8(&last, first_octet, second_octet)));
        }
    }
}

tern_finish_kernel tern_finish_levels;

/* Each stage needs most of the registers, so they are passes over the result, which stays in the cache. */
void tern_finish_levels(const tern_layer_output *out, const float *sums, int64_t sums_stride, int64_t first,
                        int64_t rows) {
    const tern_extent extent = {rows, finish_partial_panel(out, sums, sums_stride, first, rows)};
    const tern_rows levels = {.data = out->result.data + first * out->result.stride, .stride = out->result.stride};
    for (int64_t column = 0; sums && column < extent.columns; column += TERN_PANEL) {
        quantize_sums(out, column, sums, sums_stride, (int8_t *)levels.data + column, rows);
    }
    if (out->activation) {
        tern_look_up_levels(&levels, &levels, extent, out->activation);
    }
    if (out->residual.data) {
        add_residual(out, (int8_t *)levels.data, first, extent);
    }
}
