/* Int8 kernels that use Armv8.2's SDOT: the GEMM microkernel, as an instance of tiles.h, and 3x3 depthwise
 * convolution. Both can requantise their sums as they store them. */
#include "arch/aarch64/requantize.h"

/* ---- GEMM ---- */

/* With the intrinsic, gcc would copy each sum as its type changes, and then spill. */
#ifdef __clang__
#define DOT_BY_LANE(lane) sum = (vec)vdotq_laneq_s32((int32x4_t)sum, (int8x16_t)weights, (int8x16_t)factors, lane)
#else
#define DOT_BY_LANE(lane) __asm__("sdot %0.4s, %1.16b, %2.4b[" #lane "]" : "+w"(sum) : "w"(weights), "w"(factors))
#endif

/* The lane must be a literal. The switch folds away once this is inlined. */
SPECIALISED vec multiply_add(vec sum, vec weights, vec_quad factors, int lane) {
    switch (lane) {
    case 0:
        DOT_BY_LANE(0);
        break;
    case 1:
        DOT_BY_LANE(1);
        break;
    case 2:
        DOT_BY_LANE(2);
        break;
    default:
        DOT_BY_LANE(3);
    }
    return sum;
}

SPECIALISED vec add_sums(vec a, vec b) {
    return (vec)((uvec)a + (uvec)b);
}

#define REQUANTIZE requantize_tile
#define MICROKERNEL tern_gemm_int8
#include "arch/tiles.h"

/* ---- 4-bit weights ---- */

SPECIALISED vec integer_sums(vec sum) {
    return vcvtq_f32_s32((int32x4_t)sum);
}

#define ROUNDED_KERNEL tern_multiply_rounded
#include "arch/rounded_tiles.h"

/* ---- Depthwise ----
 * Four rows of the input, a to d, are interleaved so that one dot product takes a whole column of the window:
 *
 *     a0 a1 .. a7
 *     b0 b1 .. b7   ->   [a0 b0 c0 d0] [a1 b1 c1 d1] .. [a7 b7 c7 d7]      a word for each of eight channels
 *     c0 c1 .. c7
 *     d0 d1 .. d7
 *
 * At a stride of 1 both rows of a block use the same four: the upper with taps [w0 w1 w2 0], and the lower with [0
 * w0 w1 w2]. At a stride of 2 the lower row interleaves its own four, and both use the first form. */

enum { SIDE = 3, ROWS = TERN_BLOCK_ROWS, COLUMNS = TERN_BLOCK_COLUMNS };

typedef int32x4_t block_sums[COLUMNS][ROWS][2];

/* Interleaves the bytes of two rows. It is in assembly because clang makes three instructions of the intrinsics. */
SPECIALISED int16x8_t pair_up(int8x8_t first, int8x8_t second) {
    int16x8_t pairs;
    __asm__("zip1 %0.16b, %1.16b, %2.16b" : "=w"(pairs) : "w"(first), "w"(second));
    return pairs;
}

SPECIALISED void interleave(int8x16_t *to, const int8x8_t *rows) {
    int16x8_t upper = pair_up(rows[0], rows[1]);
    int16x8_t lower = pair_up(rows[2], rows[3]);
    to[0] = (int8x16_t)vzip1q_s16(upper, lower);
    to[1] = (int8x16_t)vzip2q_s16(upper, lower);
}

/* Adds one column of a block's inputs to every output whose window holds it. */
SPECIALISED void add_column(const tern_depthwise_blocks *b, int stride, block_sums sums, int8x16_t (*taps)[2],
                            int64_t column, int64_t at) {
    const int height = stride + SIDE;
    const int width = (COLUMNS - 1) * stride + SIDE;
    int8x8_t rows[2 + QUAD];
    int8x16_t quads[2];
    UNROLLED_FOR (int64_t row = 0; row < TERN_COUNT(rows); row++) {
        /* Rows past the block repeat its last one. They are unused, or meet a tap of 0. */
        const int64_t input_row = row < height ? row : height - 1;
        const int8_t *pixel = (const int8_t *)b->inputs[input_row * width + column];
        rows[row] = vld1_s8(pixel + at);
    }
    UNROLLED_FOR (int64_t y = 0; y < ROWS; y++) {
        interleave(quads, stride == 1 ? rows : rows + 2 * y);
        UNROLLED_FOR (int64_t x = 0; x < COLUMNS; x++) {
            int64_t tap = column - x * stride;
            if (tap < 0 || tap >= SIDE) {
                continue;
            }
            if (stride == 1) {
                tap += y * SIDE;
            }
            UNROLLED_FOR (int i = 0; i < 2; i++) {
                sums[x][y][i] = vdotq_s32(sums[x][y][i], quads[i], taps[tap][i]);
            }
        }
    }
}

SPECIALISED void store_block(const tern_depthwise_blocks *b, block_sums sums, int64_t channel, int64_t at) {
    if (!b->requantizer) {
        UNROLLED_FOR (int i = 0; i < ROWS * COLUMNS; i++) {
            vst1q_s32((int32_t *)b->outputs[i] + at, sums[i % COLUMNS][i / COLUMNS][0]);
            vst1q_s32((int32_t *)b->outputs[i] + at + VEC_LANES, sums[i % COLUMNS][i / COLUMNS][1]);
        }
        return;
    }
    const tern_requantizer r = *b->requantizer;
    const octet_scaling scaling = scaling_at(&r, channel);
    int8x16_t levels[COLUMNS];
    UNROLLED_FOR (int x = 0; x < COLUMNS; x++) {
        levels[x] = saturate_to_int8(&r, scale_to_int16(&scaling, sums[x][0][0], sums[x][0][1]),
                                     scale_to_int16(&scaling, sums[x][1][0], sums[x][1][1]));
    }
    clamp_if_needed(&r, levels, COLUMNS);
    UNROLLED_FOR (int x = 0; x < COLUMNS; x++) {
        vst1_s8((int8_t *)b->outputs[x] + at, vget_low_s8(levels[x]));
        vst1_s8((int8_t *)b->outputs[COLUMNS + x] + at, vget_high_s8(levels[x]));
    }
}

/* The last eight channels overlap those before, rather than being short. */
SPECIALISED void filter_blocks(const tern_depthwise_blocks *b, int stride) {
    for (int64_t done = 0; done < b->channels; done += OCTET) {
        const int64_t channel = tern_min(done, b->channels - OCTET);
        const int32_t *weights = (const int32_t *)b->weights + channel;
        int8x16_t taps[ROWS * SIDE][2];
        UNROLLED_FOR (int row = 0; row < ROWS * SIDE; row++, weights += b->channels) {
            UNROLLED_FOR (int64_t i = 0; i < 2; i++) {
                taps[row][i] = (int8x16_t)vld1q_s32(weights + i * VEC_LANES);
            }
        }
        const int32x4_t starts[] = {vld1q_s32(weights), vld1q_s32(weights + VEC_LANES)};
        for (int64_t block = 0; block < b->count; block++) {
            block_sums sums;
            READ_AFRESH(b);
            UNROLLED_FOR (int output = 0; output < COLUMNS * ROWS; output++) {
                UNROLLED_FOR (int i = 0; i < 2; i++) {
                    sums[output / ROWS][output % ROWS][i] = starts[i];
                }
            }
            UNROLLED_FOR (int column = 0; column < (COLUMNS - 1) * stride + SIDE; column++) {
                add_column(b, stride, sums, taps, column, block * b->input_step + channel);
            }
            store_block(b, sums, channel, block * b->output_step + channel);
        }
    }
}

tern_depthwise_kernel tern_depthwise_int8;

void tern_depthwise_int8(const tern_depthwise_blocks *restrict blocks) {
    if (blocks->stride == 1) {
        filter_blocks(blocks, 1);
    } else {
        filter_blocks(blocks, 2);
    }
}
