/* The int8 GEMM microkernel for cores with I8MM, as in Thor. One SMMLA multiplies two rows by two filters, over a
 * *pair* of depth steps, which is twice the work of an SDOT:
 *
 *     [row 0: k0 .. k7 | row 1: k0 .. k7]  x  [f0: k0 .. k7 | f1: k0 .. k7]  ->  [r0 f0, r0 f1, r1 f0, r1 f1]
 *
 * So the weights have each pair of steps together. A run's last step, if it is left over, is packed as usual. */
#include "arch/aarch64/requantize.h"

#ifdef TERN_HAS_I8MM /* A compiler may be older than the instruction. */

enum { ROW_PAIRS = TERN_TILE_ROWS / 2, FILTER_PAIRS = TERN_PANEL / 2, PANEL_VECTORS = TERN_PANEL / VEC_LANES };
enum { STEP_BYTES = 4, VECTOR_BYTES = 16, VECTOR_STEPS = VECTOR_BYTES / STEP_BYTES };

typedef struct tile {
    int32x4_t sums[ROW_PAIRS][FILTER_PAIRS];
    const char *left[TERN_TILE_ROWS];
    const int8_t *weights;
    const float *ahead; /* What to prefetch next. */
} tile;

#define EACH_ROW_PAIR EACH_BELOW(pair, pairs, ROW_PAIRS)

SPECIALISED int8x16_t low_halves(int8x16_t a, int8x16_t b) {
    return (int8x16_t)vzip1q_s64((int64x2_t)a, (int64x2_t)b);
}

SPECIALISED int8x16_t high_halves(int8x16_t a, int8x16_t b) {
    return (int8x16_t)vzip2q_s64((int64x2_t)a, (int64x2_t)b);
}

/* Adds the products with four filters, from filter pair `first` on. */
SPECIALISED void add_products(tile *t, int pairs, const int8x16_t *left, int64_t first, int8x16_t a, int8x16_t b) {
    EACH_ROW_PAIR {
        int32x4_t *sums = &t->sums[pair][first];
        /* This is in assembly so that neither compiler moves a later load above it, or copies the sums. */
        __asm__ volatile("smmla %0.4s, %2.16b, %3.16b\n\tsmmla %1.4s, %2.16b, %4.16b"
                         : "+&w"(sums[0]), "+&w"(sums[1])
                         : "w"(left[pair]), "w"(a), "w"(b)
                         : "memory");
    }
}

SPECIALISED void add_two_steps(tile *t, int pairs, const int8x16_t *left) {
    UNROLLED_FOR (int64_t i = 0; i < FILTER_PAIRS; i += 2) {
        add_products(t, pairs, left, i, vld1q_s8(t->weights + i * VECTOR_BYTES),
                     vld1q_s8(t->weights + (i + 1) * VECTOR_BYTES));
    }
    t->weights += (int64_t)FILTER_PAIRS * VECTOR_BYTES;
}

/* The step meets zeros in place of its partner. */
SPECIALISED void add_one_step(tile *t, int pairs, int64_t at) {
    int8x16_t left[ROW_PAIRS];
    EACH_ROW_PAIR {
        vec upper = vec_start_quad((const float *)(t->left[2 * pair] + at));
        vec lower = vec_start_quad((const float *)(t->left[2 * pair + 1] + at));
        left[pair] = low_halves((int8x16_t)upper, (int8x16_t)lower);
    }
    UNROLLED_FOR (int64_t i = 0; i < PANEL_VECTORS; i++, t->weights += VECTOR_BYTES) {
        int32x4_t filters = (int32x4_t)vld1q_s8(t->weights);
        add_products(t, pairs, left, 2 * i, (int8x16_t)vzip1q_s32(filters, vdupq_n_s32(0)),
                     (int8x16_t)vzip2q_s32(filters, vdupq_n_s32(0)));
    }
}

SPECIALISED void add_run(const tern_panel_gemm *gemm, tile *t, int pairs, int64_t at) {
    const int64_t distance = gemm->prefetch_distance;
    const uint64_t steps = (uint64_t)gemm->runs.length;
    int8x16_t first[ROW_PAIRS];
    int8x16_t second[ROW_PAIRS];
    for (uint64_t vectors = steps / VECTOR_STEPS; vectors; vectors--, at += VECTOR_BYTES, t->ahead += 2 * distance) {
        __builtin_prefetch(t->ahead, 0, 2);
        __builtin_prefetch(t->ahead + distance, 0, 2);
        EACH_ROW_PAIR {
            int8x16_t upper = vld1q_s8((const int8_t *)t->left[2 * pair] + at);
            int8x16_t lower = vld1q_s8((const int8_t *)t->left[2 * pair + 1] + at);
            first[pair] = low_halves(upper, lower);
            second[pair] = high_halves(upper, lower);
            vec_settle((vec)first[pair], (vec)second[pair]);
        }
        add_two_steps(t, pairs, first);
        add_two_steps(t, pairs, second);
    }
    if (steps & 2) {
        EACH_ROW_PAIR {
            first[pair] = vcombine_s8(vld1_s8((const int8_t *)t->left[2 * pair] + at),
                                      vld1_s8((const int8_t *)t->left[2 * pair + 1] + at));
        }
        add_two_steps(t, pairs, first);
        at += 2L * STEP_BYTES;
    }
    if (steps & 1) {
        add_one_step(t, pairs, at);
    }
}

/* A pair's second row repeats the first, if it is past the end. */
SPECIALISED void multiply_tile(const tern_panel_gemm *gemm, int64_t first, int rows, const float **ahead) {
    const int pairs = (rows + 1) / 2;
    tile t = {.weights = (const int8_t *)gemm->panel, .ahead = *ahead};
    EACH_BELOW(row, 2L * pairs, TERN_TILE_ROWS) {
        t.left[row] = tern_row_start(gemm, first + tern_min(row, rows - 1));
    }
    UNROLLED_FOR (int64_t i = 0; i < FILTER_PAIRS; i++) {
        int32x2_t starts = vld1_s32((const int32_t *)gemm->start + 2 * i);
        EACH_ROW_PAIR t.sums[pair][i] = vcombine_s32(starts, starts);
    }
    for (int64_t outer = 0; outer < gemm->runs.counts[0]; outer++) {
        for (int64_t inner = 0; inner < gemm->runs.counts[1]; inner++) {
            add_run(gemm, &t, pairs, outer * gemm->runs.strides[0] + inner * gemm->runs.strides[1]);
        }
    }
    *ahead = t.ahead;

    vec by_row[TERN_TILE_ROWS][PANEL_VECTORS];
    EACH_ROW_PAIR UNROLLED_FOR (int64_t i = 0; i < PANEL_VECTORS; i++) {
        const int32x4_t *four_filters = &t.sums[pair][2 * i];
        by_row[2 * pair][i] = (vec)low_halves((int8x16_t)four_filters[0], (int8x16_t)four_filters[1]);
        by_row[2 * pair + 1][i] = (vec)high_halves((int8x16_t)four_filters[0], (int8x16_t)four_filters[1]);
    }
    if (gemm->requantizer) {
        requantize_tile(gemm, by_row, first, rows);
        return;
    }
    const int64_t stride = gemm->result_stride;
    float *to = (float *)gemm->result + first * stride;
    EACH_BELOW(row, rows, TERN_TILE_ROWS) {
        UNROLLED_FOR (int64_t i = 0; i < PANEL_VECTORS; i++) {
            vec_store(to + row * stride + i * VEC_LANES, by_row[row][i]);
        }
    }
}

tern_panel_kernel tern_gemm_int8_matrices;

void tern_gemm_int8_matrices(const tern_panel_gemm *gemm) {
    const float *ahead = gemm->ahead;
    int64_t done = 0;
    for (; done + TERN_TILE_ROWS <= gemm->rows; done += TERN_TILE_ROWS) {
        multiply_tile(gemm, done, TERN_TILE_ROWS, &ahead);
    }
    for (; done + 2 <= gemm->rows; done += 2) {
        multiply_tile(gemm, done, 2, &ahead);
    }
    if (done < gemm->rows) {
        multiply_tile(gemm, done, 1, &ahead);
    }
}

#endif
