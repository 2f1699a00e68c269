/* Depthwise layers and Winograd's transforms, in FP16. */
#include "arch/aarch64/half.h"

/* ---- Depthwise ---- */

typedef halves numbers;
typedef float16_t number;

#include "arch/depthwise.h"

SPECIALISED numbers load_weights(const number *from) {
    return halves_load(from);
}

SPECIALISED numbers load_input(form f, const char *from) {
    return (void)f, halves_load(from);
}

SPECIALISED numbers add_tap(form f, numbers sum, numbers input, numbers weight) {
    return (void)f, vfmaq_f16(sum, input, weight);
}

SPECIALISED void store_sums(const tern_depthwise_blocks *b, form f, numbers *sums, int64_t at) {
    (void)f;
    if (b->gives_halves) {
        halves low = halves_splat(b->low);
        halves high = halves_splat(b->high);
        EACH_OUTPUT halves_store((float16_t *)b->outputs[i] + at, halves_clamp(sums[i], low, high));
    } else {
        EACH_OUTPUT halves_store_as_floats((float *)b->outputs[i] + at, sums[i]);
    }
}

tern_depthwise_kernel tern_depthwise_of_halves;

void tern_depthwise_of_halves(const tern_depthwise_blocks *restrict blocks) {
    filter_type(blocks, TERN_FLOAT16, false);
}

/* ---- Two outputs, from the points 0, +-1 and infinity. Larger tiles would round too much. A point is a sum of four
 * pixels, so they are divided by 4 lest it overflow, and the weights are doubled along each axis. ---- */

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

static void two_all_weights(float *to, int64_t step, const float *from, int64_t channels) {
    for (int64_t at = 0; at < channels * TERN_PANEL; at += VEC_LANES) {
        const float *taps = from + at / TERN_PANEL * TAPS * TAPS * TERN_PANEL + at % TERN_PANEL;
        vec half_done[POINTS][TAPS];
        vec line[TAPS];
        vec result[POINTS];
        for (int64_t row = 0; row < TAPS; row++) {
            for (int64_t i = 0; i < TAPS; i++) {
                line[i] = vec_load(taps + (row * TAPS + i) * TERN_PANEL);
            }
            transform_weights(result, line);
            for (int64_t i = 0; i < POINTS; i++) {
                half_done[i][row] = result[i];
            }
        }
        for (int64_t column = 0; column < POINTS; column++) {
            transform_weights(result, half_done[column]);
            for (int64_t i = 0; i < POINTS; i++) {
                vec_store_halves((float16_t *)(to + (i * POINTS + column) * step) + at, result[i]);
            }
        }
    }
}

/* The last vector overlaps the one before, rather than being short. */
static float two_all_input(float *to, int64_t step, const char *const *restrict pixels, int64_t channels) {
    for (int64_t done = 0; done < channels; done += HALF_LANES) {
        int64_t at = tern_min(done, channels - HALF_LANES) * (int64_t)sizeof(float16_t);
        halves half_done[POINTS][POINTS];
        halves line[POINTS];
        halves result[POINTS];
        UNROLLED_FOR (int64_t column = 0; column < POINTS; column++) {
            UNROLLED_FOR (int64_t i = 0; i < POINTS; i++) {
                line[i] = halves_load(pixels[i * POINTS + column] + at) * halves_splat(0.25F);
            }
            transform_input(result, line);
            UNROLLED_FOR (int64_t i = 0; i < POINTS; i++) {
                half_done[i][column] = result[i];
            }
        }
        UNROLLED_FOR (int64_t row = 0; row < POINTS; row++) {
            transform_input(result, half_done[row]);
            UNROLLED_FOR (int64_t i = 0; i < POINTS; i++) {
                halves_store((char *)(to + (row * POINTS + i) * step) + at, result[i]);
            }
        }
    }
    return 0;
}

static void two_all_output(float *to, int64_t row_stride, const float *from, int64_t step, int64_t pitch,
                           int64_t tiles) {
    for (; tiles--; to += SIDE * pitch, from += pitch) {
        UNROLLED_FOR (int64_t at = 0; at < TERN_PANEL; at += VEC_LANES) {
            vec half_done[SIDE][POINTS];
            vec line[POINTS];
            vec result[SIDE];
            UNROLLED_FOR (int64_t row = 0; row < POINTS; row++) {
                UNROLLED_FOR (int64_t i = 0; i < POINTS; i++) {
                    line[i] = vec_load(from + (row * POINTS + i) * step + at);
                }
                transform_output(result, line);
                UNROLLED_FOR (int64_t i = 0; i < SIDE; i++) {
                    half_done[i][row] = result[i];
                }
            }
            UNROLLED_FOR (int64_t column = 0; column < SIDE; column++) {
                transform_output(result, half_done[column]);
                UNROLLED_FOR (int64_t i = 0; i < SIDE; i++) {
                    vec_store(to + i * row_stride + column * pitch + at, result[i]);
                }
            }
        }
    }
}

const tern_winograd_kernels tern_winograd_of_halves = {two_all_weights, two_all_input, two_all_output, NULL};
