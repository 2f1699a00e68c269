/* FP16 kernels for Armv8.2: converting a picture, depthwise convolution, as an instance of depthwise.h, and the
 * transforms of Winograd's method. kernels.h gives their layouts. */
#include "arch/aarch64/half.h"

/* ---- Pictures ---- */

float tern_narrow_pixels(void *to, tern_block from, tern_extent extent);

float tern_narrow_pixels(void *to, tern_block from, tern_extent extent) {
    enum { COLOURS = 3 };
    const bool is_planar = extent.columns == COLOURS && from.row_stride == 1;
    const bool is_interleaved = from.row_stride == extent.columns && (from.column_stride == 1 || extent.columns == 1);
    float16_t *next = to;
    halves peak = halves_splat(0);
    int64_t pixel = 0;
    for (; is_planar && pixel + HALF_LANES <= extent.rows; pixel += HALF_LANES, next += (int64_t)COLOURS * HALF_LANES) {
        float16x8x3_t colours;
        UNROLLED_FOR (int64_t i = 0; i < COLOURS; i++) {
            const float *plane = from.data + i * from.column_stride + pixel;
            colours.val[i] = halves_of(vec_load(plane), vec_load(plane + VEC_LANES));
            peak = vmaxq_f16(peak, vabsq_f16(colours.val[i]));
        }
        vst3q_f16(next, colours);
    }
    for (; is_interleaved && pixel + HALF_LANES <= extent.rows; pixel += HALF_LANES) {
        ROLLED_FOR (int64_t i = 0; i < extent.columns; i++, next += HALF_LANES) {
            const float *own = from.data + pixel * from.row_stride + i * HALF_LANES;
            halves x = halves_of(vec_load(own), vec_load(own + VEC_LANES));
            peak = vmaxq_f16(peak, vabsq_f16(x));
            halves_store(next, x);
        }
    }
    ROLLED_FOR (; pixel < extent.rows; pixel++) {
        ROLLED_FOR (int64_t i = 0; i < extent.columns; i++, next++) {
            *next = (float16_t)from.data[pixel * from.row_stride + i * from.column_stride];
            peak = vmaxq_f16(peak, vabsq_f16(vld1q_dup_f16(next)));
        }
    }
    return vmaxvq_f32(vec_max(halves_low(peak), halves_high(peak)));
}

/* ---- Depthwise ---- */

typedef halves numbers;
typedef float16_t number;

#include "arch/depthwise.h"

SPECIALISED numbers load_weights(const number *from) {
    return halves_load(from);
}

SPECIALISED numbers load_input(variant v, const char *from) {
    (void)v;
    return halves_load(from);
}

SPECIALISED numbers add_tap(variant v, numbers sum, numbers input, numbers weight) {
    (void)v;
    return vfmaq_f16(sum, input, weight);
}

SPECIALISED void store_sums(const tern_depthwise_blocks *blocks, variant v, bounds limits, numbers *sums, int64_t at) {
    (void)v;
    if (blocks->gives_halves) {
        EACH_OUTPUT halves_store((float16_t *)blocks->outputs[i] + at, halves_clamp(sums[i], limits.low, limits.high));
    } else {
        EACH_OUTPUT halves_store_as_floats((float *)blocks->outputs[i] + at, sums[i]);
    }
}

tern_depthwise_kernel tern_depthwise_of_halves;

void tern_depthwise_of_halves(const tern_depthwise_blocks *restrict blocks) {
    filter_type(blocks, TERN_FLOAT16, false);
}

/* ---- Winograd F(2, 3), from the points 0, +-1 and infinity ----
 * A transformed input is a sum of four pixels, so the pixels
 * are divided by 4 to keep it from overflowing. To make up for that, the weights are doubled along each axis. */

enum { TAPS = 3, POINTS = 4, SIDE = 2 };

SPECIALISED void transform_weights(vec *to, const vec *g) {
    to[0] = 2 * g[0];
    to[1] = g[0] + g[2] + g[1];
    to[2] = g[0] + g[2] - g[1];
    to[3] = 2 * g[2];
}

SPECIALISED void transform_input(halves *to, const halves *d) {
    to[0] = d[0] - d[2];
    to[1] = d[1] + d[2];
    to[2] = d[2] - d[1];
    to[3] = d[3] - d[1];
}

SPECIALISED void transform_output(vec *to, const vec *m) {
    to[0] = m[0] + m[1] + m[2];
    to[1] = m[1] - m[2] + m[3];
}

static void transform_all_weights(float *to, int64_t point_stride, tern_plain_weights from, int64_t channels) {
    for (int64_t at = 0; at < channels * TERN_PANEL; at += VEC_LANES) {
        const int64_t channel = at / TERN_PANEL;
        const int64_t filter = at % TERN_PANEL;
        const float *taps = from.data + channel * from.channel_stride + filter;
        vec transposed[POINTS][TAPS];
        vec line[TAPS];
        vec result[POINTS];
        for (int64_t row = 0; row < TAPS; row++) {
            for (int64_t i = 0; i < TAPS; i++) {
                line[i] = vec_load(taps + (row * TAPS + i) * from.tap_stride);
            }
            transform_weights(result, line);
            for (int64_t i = 0; i < POINTS; i++) {
                transposed[i][row] = result[i];
            }
        }
        for (int64_t column = 0; column < POINTS; column++) {
            transform_weights(result, transposed[column]);
            for (int64_t i = 0; i < POINTS; i++) {
                vec_store_halves((float16_t *)(to + (i * POINTS + column) * point_stride) + at, result[i]);
            }
        }
    }
}

/* The last vector overlaps the one before, rather than being short. */
static float transform_input_tile(float *to, int64_t point_stride, const char *const *restrict pixels,
                                  int64_t channels) {
    for (int64_t done = 0; done < channels; done += HALF_LANES) {
        int64_t at = tern_min(done, channels - HALF_LANES) * (int64_t)sizeof(float16_t);
        halves transposed[POINTS][POINTS];
        halves line[POINTS];
        halves result[POINTS];
        UNROLLED_FOR (int64_t column = 0; column < POINTS; column++) {
            UNROLLED_FOR (int64_t i = 0; i < POINTS; i++) {
                line[i] = halves_load(pixels[i * POINTS + column] + at) * halves_splat(0.25F);
            }
            transform_input(result, line);
            UNROLLED_FOR (int64_t i = 0; i < POINTS; i++) {
                transposed[i][column] = result[i];
            }
        }
        UNROLLED_FOR (int64_t row = 0; row < POINTS; row++) {
            transform_input(result, transposed[row]);
            UNROLLED_FOR (int64_t i = 0; i < POINTS; i++) {
                halves_store((char *)(to + (row * POINTS + i) * point_stride) + at, result[i]);
            }
        }
    }
    return 0;
}

static void transform_output_tiles(float *to, int64_t row_stride, const float *from, int64_t point_stride,
                                   int64_t pitch, int64_t tiles) {
    for (; tiles--; to += SIDE * pitch, from += pitch) {
        UNROLLED_FOR (int64_t at = 0; at < TERN_PANEL; at += VEC_LANES) {
            vec transposed[SIDE][POINTS];
            vec line[POINTS];
            vec result[SIDE];
            UNROLLED_FOR (int64_t row = 0; row < POINTS; row++) {
                UNROLLED_FOR (int64_t i = 0; i < POINTS; i++) {
                    line[i] = vec_load(from + (row * POINTS + i) * point_stride + at);
                }
                transform_output(result, line);
                UNROLLED_FOR (int64_t i = 0; i < SIDE; i++) {
                    transposed[i][row] = result[i];
                }
            }
            UNROLLED_FOR (int64_t column = 0; column < SIDE; column++) {
                transform_output(result, transposed[column]);
                UNROLLED_FOR (int64_t i = 0; i < SIDE; i++) {
                    vec_store(to + i * row_stride + column * pitch + at, result[i]);
                }
            }
        }
    }
}

const tern_winograd_kernels tern_winograd_of_halves = {transform_all_weights, transform_input_tile,
                                                       transform_output_tiles, NULL};

/* ---- The input of F(4, 3). ../winograd.c has the same in FP32, and the scheme's other transforms ---- */

enum { FOUR_POINTS = 6, FAR_POINT = 3 };

SPECIALISED halves add_scaled(halves sum, float factor, halves x) {
    return vfmaq_f16(sum, x, halves_splat(factor));
}

/* FP16 does not hold NEAR, and a rounded coefficient would give every tile the same error, which adds up from layer to
 * layer. With a gain of TERN_HALF_INPUT_GAIN it holds them all. The weights make up for that. */
SPECIALISED void four_input(halves *to, const halves *d) {
    const float gain = TERN_HALF_INPUT_GAIN;
    const float near = gain * NEAR * NEAR;
    const float far = gain * FAR * FAR;
    const halves third = d[3] * halves_splat(gain);
    const halves fourth = d[4] * halves_splat(gain);
    to[0] = add_scaled(add_scaled(fourth, -near - far, d[2]), gain, d[0]);
    to[5] = add_scaled(add_scaled(d[1] * halves_splat(gain), -near - far, d[3]), gain, d[5]);

    const halves near_even = add_scaled(fourth, -far, d[2]);
    const halves near_odd = add_scaled(d[3], -FAR * FAR, d[1]) * halves_splat(gain * NEAR);
    to[1] = near_even + near_odd;
    to[2] = near_even - near_odd;

    const halves far_even = add_scaled(fourth, -near, d[2]);
    const halves far_odd = add_scaled(third, -near, d[1]) * halves_splat(FAR);
    to[3] = far_even + far_odd;
    to[4] = far_even - far_odd;
}

/* Five points between them hold every pixel that could spoil another window, so the energy is estimated from those. */
SPECIALISED bool measures_energy(int64_t row, int64_t column) {
    bool is_outer_row = row == 0 || row == FOUR_POINTS - 1;
    bool is_outer_column = column == 0 || column == FOUR_POINTS - 1;
    return (row == FAR_POINT && (column == FAR_POINT || is_outer_column)) || (column == FAR_POINT && is_outer_row);
}

float tern_four_input_of_halves(float *to, int64_t point_stride, const char *const *pixels, int64_t channels) {
    const float gain_on_noise = 7.05F; /* The energy of those five points, over that of the pixels. */
    vec energy = vec_splat(0);
    for (int64_t done = 0; done < channels; done += HALF_LANES) {
        const int64_t at = tern_min(done, channels - HALF_LANES) * (int64_t)sizeof(float16_t);
        halves transposed[FOUR_POINTS][FOUR_POINTS];
        halves line[FOUR_POINTS];
        halves result[FOUR_POINTS];
        READ_AFRESH(pixels);
        UNROLLED_FOR (int64_t row = 0; row < FOUR_POINTS; row++) {
            UNROLLED_FOR (int64_t i = 0; i < FOUR_POINTS; i++) {
                line[i] = halves_load(pixels[row * FOUR_POINTS + i] + at);
            }
            four_input(result, line);
            UNROLLED_FOR (int64_t i = 0; i < FOUR_POINTS; i++) {
                transposed[i][row] = result[i];
            }
        }
        UNROLLED_FOR (int64_t column = 0; column < FOUR_POINTS; column++) {
            four_input(result, transposed[column]);
            char *point = (char *)(to + column * point_stride) + at;
            READ_AFRESH(point);
            UNROLLED_FOR (int64_t row = 0; row < FOUR_POINTS; row++) {
                halves_store(point + row * FOUR_POINTS * point_stride * (int64_t)sizeof(float), result[row]);
                if (measures_energy(row, column)) {
                    energy = vec_fma(halves_low(result[row]), halves_low(result[row]), energy);
                    energy = vec_fma(halves_high(result[row]), halves_high(result[row]), energy);
                }
            }
        }
    }
    return vec_total(energy) / gain_on_noise;
}
