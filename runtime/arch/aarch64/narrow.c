/* Products of levels and of FP16, for Armv8.2. */
#include "arch/vector.h"

/* The lane must be spelled as a constant. */
SPECIALISED vec add_step(vec sum, vec weights, vec_quad factors, int lane) {
    int32x4_t total = (int32x4_t)sum;
    int8x16_t a = (int8x16_t)weights, b = (int8x16_t)factors;
    switch (lane) {
    case 0: return (vec)vdotq_laneq_s32(total, a, b, 0);
    case 1: return (vec)vdotq_laneq_s32(total, a, b, 1);
    case 2: return (vec)vdotq_laneq_s32(total, a, b, 2);
    default: return (vec)vdotq_laneq_s32(total, a, b, 3);
    }
}

SPECIALISED vec add_sums(vec a, vec b) { return (vec)((uvec)a + (uvec)b); }

#define MULTIPLY_PANELS tern_multiply_levels
#include "arch/tiles.h"

/* ---- FP16 ----
 * Partial sums are FP16, and join totals in FP32 after so many terms, which bounds their error. */

enum { HALF_LANES = 8, HALVES_IN_A_PANEL = TERN_PANEL / HALF_LANES, PARTIAL_TERMS = 64 };

typedef struct half_tile {
    float16x8_t partial[TERN_TILE_ROWS][2 * HALVES_IN_A_PANEL];
    const float16_t *weights[2];
} half_tile;

#define EACH_PARTIAL(rows, panels)                      \
    UNROLLED_FOR (int64_t row = 0; row < (rows); row++) \
        UNROLLED_FOR (int64_t i = 0; i < (int64_t)(panels)*HALVES_IN_A_PANEL; i++)

SPECIALISED void add_half_products(half_tile *t, int rows, int panels, const float16x8_t *factors, int lane) {
    UNROLLED_FOR (int64_t panel = 0; panel < panels; panel++) {
        float16x8_t first = vld1q_f16(t->weights[panel]);
        float16x8_t second = vld1q_f16(t->weights[panel] + HALF_LANES);
        t->weights[panel] += TERN_PANEL;
        UNROLLED_FOR (int row = 0; row < rows; row++) {
            float16x8_t *sums = &t->partial[row][2 * panel];
            float16x8_t factor = vdupq_n_f16(factors[row][lane]);
            sums[0] = vfmaq_f16(sums[0], first, factor);
            sums[1] = vfmaq_f16(sums[1], second, factor);
            vec_settle((vec)sums[0], (vec)sums[1]);
        }
    }
}

/* The first partial sums start the totals. */
SPECIALISED void join_partials(half_tile *t, int rows, int panels, float *totals, int64_t stride, bool is_first) {
    EACH_PARTIAL(rows, panels) {
        float *at = totals + row * stride + i * HALF_LANES;
        vec low = vcvt_f32_f16(vget_low_f16(t->partial[row][i]));
        vec high = vcvt_high_f32_f16(t->partial[row][i]);
        vec_store(at, is_first ? low : low + vec_load(at));
        vec_store(at + VEC_LANES, is_first ? high : high + vec_load(at + VEC_LANES));
        t->partial[row][i] = vdupq_n_f16(0);
    }
}

SPECIALISED void add_half_terms(half_tile *t, int rows, int panels, const char *const *left, int64_t at,
                                int64_t terms) {
    float16x8_t factors[TERN_TILE_ROWS];
    for (; terms >= HALF_LANES; terms -= HALF_LANES, at += sizeof *factors) {
        UNROLLED_FOR (int row = 0; row < rows; row++) factors[row] = vld1q_f16((const float16_t *)(left[row] + at));
        UNROLLED_FOR (int lane = 0; lane < HALF_LANES; lane++) add_half_products(t, rows, panels, factors, lane);
    }
    for (; terms > 0; terms--, at += sizeof(float16_t)) {
        UNROLLED_FOR (int row = 0; row < rows; row++) factors[row] = vld1q_dup_f16((const float16_t *)(left[row] + at));
        add_half_products(t, rows, panels, factors, 0);
    }
}

/* Rows past the end repeat the last, and their sums land in the room that the caller leaves. */
SPECIALISED void multiply_half_tile(const tern_panel_product *p, int64_t first, int rows, int panels) {
    half_tile t;
    const char *left[TERN_TILE_ROWS];
    float *totals = p->result + first * p->result_stride;
    UNROLLED_FOR (int row = 0; row < rows; row++) left[row] = row_start(p, tern_min(first + row, p->rows - 1));
    UNROLLED_FOR (int panel = 0; panel < panels; panel++)
        t.weights[panel] = (const float16_t *)(p->panel + panel * p->panel_stride);
    EACH_PARTIAL(rows, panels) t.partial[row][i] = vdupq_n_f16(0);
    int64_t left_to_do = p->runs.counts[0] * p->runs.counts[1] * p->runs.length;
    int64_t run = 0, done = 0;
    for (bool is_first = true; left_to_do > 0; is_first = false) {
        for (int64_t room = tern_min(PARTIAL_TERMS, left_to_do), terms; room > 0; room -= terms, left_to_do -= terms) {
            int64_t at = run / p->runs.counts[1] * p->runs.strides[0] + run % p->runs.counts[1] * p->runs.strides[1];
            terms = tern_min(room, p->runs.length - done);
            add_half_terms(&t, rows, panels, left, at + done * (int64_t)sizeof(float16_t), terms);
            done += terms;
            run += done == p->runs.length;
            if (done == p->runs.length) done = 0;
        }
        if (is_first)
            join_partials(&t, rows, panels, totals, p->result_stride, true);
        else
            join_partials(&t, rows, panels, totals, p->result_stride, false);
    }
}

tern_panel_kernel tern_multiply_halves;

/* The sums start from zero, and there must be room for whole tiles of them. */
void tern_multiply_halves(const tern_panel_product *p) {
    enum { FEW_ROWS = 2 };
    for (int64_t done = 0; done < p->rows; done += TERN_TILE_ROWS) {
        if (p->panels == 1)
            multiply_half_tile(p, done, TERN_TILE_ROWS, 1);
        else if (p->rows - done > FEW_ROWS)
            multiply_half_tile(p, done, TERN_TILE_ROWS, 2);
        else
            multiply_half_tile(p, done, FEW_ROWS, 2);
    }
}
