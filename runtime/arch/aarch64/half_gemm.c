/* The FP16 GEMM microkernel for Armv8.2, register-tiled like tiles.h. It uses blocked summation: partial sums are
 * kept in FP16 for PARTIAL_TERMS depth steps, and then added to totals in FP32, which bounds their rounding error. */
#include "arch/aarch64/half.h"
#include <math.h>

enum { MOST_PANELS = 2, VECTORS_IN_A_PANEL = TERN_PANEL / HALF_LANES, PARTIAL_TERMS = 128 };

/* A sum that is only a little longer, as of a 7x7 window on three colours, is one block. */
enum { MOST_TERMS_IN_ONE_BLOCK = 160 };

typedef struct tile {
    halves partial[TERN_TILE_ROWS][MOST_PANELS * VECTORS_IN_A_PANEL];
    const float16_t *weights[MOST_PANELS];
    const char *left[TERN_TILE_ROWS];
    const float *ahead;  /* What to prefetch next, for the first panel. */
    int64_t ahead_bytes; /* From there to the second panel's. */
    int64_t prefetch_step;
} tile;

typedef struct tile_size {
    int rows;
    int panels;
} tile_size;

/* A bias as the sum of two FP16 numbers. Rounding it to one would give every pixel the same error, which counts where
 * the bias cancels the sums. The sums start from the small part, and the large one is added last. */
typedef struct split_bias {
    halves large[MOST_PANELS * VECTORS_IN_A_PANEL];
    halves small[MOST_PANELS * VECTORS_IN_A_PANEL];
} split_bias;

typedef float totals[TERN_TILE_ROWS][MOST_PANELS * TERN_PANEL];

#define EACH_ROW UNROLLED_FOR (int64_t row = 0; row < size.rows; row++)
#define EACH_VECTOR UNROLLED_FOR (int64_t i = 0; i < (int64_t)size.panels * VECTORS_IN_A_PANEL; i++)

SPECIALISED void add_outer_product(tile *t, tile_size size, const halves *factors, int lane) {
    EACH_BELOW(panel, size.panels, MOST_PANELS) {
        halves first = halves_load(t->weights[panel]);
        halves second = halves_load(t->weights[panel] + HALF_LANES);
        t->weights[panel] += TERN_PANEL;
        EACH_ROW {
            halves *sums = &t->partial[row][2 * panel];
            sums[0] = halves_fma_by_lane(sums[0], first, factors[row], lane);
            sums[1] = halves_fma_by_lane(sums[1], second, factors[row], lane);
            vec_settle((vec)sums[0], (vec)sums[1]);
        }
    }
}

SPECIALISED void keep_addresses(tile *t, tile_size size, int64_t *at) {
    EACH_BELOW(panel, size.panels, MOST_PANELS) KEEP_IN_REGISTER(t->weights[panel]);
    KEEP_IN_REGISTER(*at);
}

/* These fill the first lanes. From the intrinsics, the compilers would also clear the others, and spill to do it.
 */
SPECIALISED halves load_four(const char *base, int64_t at) {
    halves x;
    __asm__ volatile("ldr %d0, [%1, %2]" : "=x"(x) : "r"(base), "r"(at) : "memory");
    return x;
}

SPECIALISED halves load_one(const char *base, int64_t at) {
    halves x;
    __asm__ volatile("ldr %h0, [%1, %2]" : "=x"(x) : "r"(base), "r"(at) : "memory");
    return x;
}

/* Adds `terms` depth steps, which start `at` bytes into each row. */
SPECIALISED void add_terms(tile *t, tile_size size, int64_t at, uint64_t terms) {
    halves factors[TERN_TILE_ROWS];
    const int64_t end_of_vectors = at + (int64_t)(terms / HALF_LANES * sizeof *factors);
    while (at != end_of_vectors) {
        __builtin_prefetch(t->ahead, 0, 2);
        if (size.panels > 1) {
            vec_prefetch(t->ahead, t->ahead_bytes);
        }
        t->ahead += t->prefetch_step;
        EACH_ROW factors[row] = halves_load(t->left[row] + at);
        UNROLLED_FOR (int lane = 0; lane < HALF_LANES; lane++) {
            add_outer_product(t, size, factors, lane);
        }
        at += sizeof *factors;
        keep_addresses(t, size, &at);
    }
    if (terms & HALF_LANES / 2) {
        EACH_ROW factors[row] = load_four(t->left[row], at);
        UNROLLED_FOR (int lane = 0; lane < HALF_LANES / 2; lane++) {
            add_outer_product(t, size, factors, lane);
        }
        at += sizeof *factors / 2;
    }
    for (uint64_t rest = terms % (HALF_LANES / 2); rest; rest--) {
        EACH_ROW factors[row] = load_one(t->left[row], at);
        add_outer_product(t, size, factors, 0);
        at += sizeof(float16_t);
        keep_addresses(t, size, &at);
    }
}

/* Each path that widens the sums must do so as it goes. A compiler that saw them share that work would do it all
 * beforehand, with no registers to hold the results. */
SPECIALISED void widen_here(halves x, vec *low, vec *high) {
    __asm__ volatile("fcvtl %0.4s, %2.4h\n\tfcvtl2 %1.4s, %2.8h" : "=&w"(*low), "=w"(*high) : "w"(x));
}

/* Stores one row of the partial sums as floats, with the totals so far if there are any. */
SPECIALISED void store_totals(const tile *t, tile_size size, int64_t row, float *to, const float *so_far) {
    EACH_VECTOR {
        vec low;
        vec high;
        widen_here(t->partial[row][i], &low, &high);
        if (so_far) {
            low += vec_load(so_far + i * HALF_LANES);
            high += vec_load(so_far + i * HALF_LANES + VEC_LANES);
        }
        vec_store(to + i * HALF_LANES, low);
        vec_store(to + i * HALF_LANES + VEC_LANES, high);
    }
}

/* Adds the whole depth, and leaves the last terms in the partial sums. Returns whether there were earlier ones,
 * which are then in `sums`. */
SPECIALISED bool add_all_terms(const tern_runs *runs, tile *t, tile_size size, totals sums) {
    bool has_totals = false;
    const bool is_one_block = runs->counts[0] * runs->counts[1] * runs->length <= MOST_TERMS_IN_ONE_BLOCK;
    int64_t room =
        is_one_block ? MOST_TERMS_IN_ONE_BLOCK : PARTIAL_TERMS; /* How many more terms the partial sums may take. */
    int64_t outer = 0;                                          /* The current run, down the grid of runs. */
    int64_t inner = 0;                                          /* The same, across it. */
    int64_t done = 0;                                           /* The terms of that run that have been added. */
    while (true) {
        int64_t terms = tern_min(room, runs->length - done);
        add_terms(t, size, outer * runs->strides[0] + inner * runs->strides[1] + done * (int64_t)sizeof(float16_t),
                  terms);
        done += terms;
        if (done == runs->length) {
            done = 0;
            inner++;
            if (inner == runs->counts[1]) {
                inner = 0;
            }
            if (inner == 0) {
                outer++;
                if (outer == runs->counts[0]) {
                    return has_totals;
                }
            }
        }
        room -= terms;
        if (room > 0) {
            continue;
        }
        if (has_totals) {
            EACH_ROW store_totals(t, size, row, sums[row], sums[row]);
        } else {
            EACH_ROW store_totals(t, size, row, sums[row], NULL);
        }
        EACH_ROW EACH_VECTOR t->partial[row][i] = halves_splat(0);
        has_totals = true;
        room = PARTIAL_TERMS;
    }
}

/* Adds the FP32 totals to the partial sums, and rounds the result to FP16. */
SPECIALISED void merge_totals(tile *t, tile_size size, totals sums) {
    EACH_ROW EACH_VECTOR {
        const float *so_far = sums[row] + i * HALF_LANES;
        vec low;
        vec high;
        widen_here(t->partial[row][i], &low, &high);
        t->partial[row][i] = halves_of(low + vec_load(so_far), high + vec_load(so_far + VEC_LANES));
    }
}

/* Applies the bias, the residual and the clamp in FP16, and stores the tile. */
SPECIALISED void finish_as_halves(const tern_panel_gemm *gemm, const split_bias *bias, tile *t, tile_size size,
                                  int64_t first, int64_t rows) {
    EACH_VECTOR EACH_ROW t->partial[row][i] += bias->large[i];
    EACH_ROW {
        if (!gemm->addend || row >= rows) {
            continue;
        }
        const float16_t *addend = (const float16_t *)gemm->addend + (first + row) * gemm->addend_stride;
        EACH_VECTOR t->partial[row][i] += halves_load(addend + i * HALF_LANES);
    }
    if (gemm->bounds) {
        halves low = halves_splat(gemm->bounds[0]);
        halves high = halves_splat(gemm->bounds[1]);
        EACH_ROW EACH_VECTOR t->partial[row][i] = halves_clamp(t->partial[row][i], low, high);
    }
    const int64_t stride = gemm->result_stride;
    float16_t *to = (float16_t *)gemm->result + first * stride;
    EACH_ROW {
        if (row >= rows) {
            continue;
        }
        EACH_VECTOR halves_store(to + row * stride + i * HALF_LANES, t->partial[row][i]);
    }
}

/* Rows past the end repeat the last, and are not stored. */
SPECIALISED void multiply_tile(const tern_panel_gemm *gemm, const split_bias *bias, int64_t first, tile_size size,
                               const float **ahead) {
    tile t;
    t.prefetch_step = 2 * gemm->prefetch_distance; /* A vector of halves is as long as four depth steps of FP32. */
    t.ahead = *ahead;
    t.ahead_bytes = gemm->ahead_stride * (int64_t)sizeof(float);
    const int64_t rows = gemm->rows - first;
    const int64_t stride = gemm->result_stride;
    _Alignas(16) totals sums;
    __asm__ volatile("" ::"r"(sums) : "memory"); /* They stay in memory, since the registers are full. */
    EACH_ROW t.left[row] = tern_row_start(gemm, first + tern_min(row, rows - 1));
    EACH_BELOW(panel, size.panels, MOST_PANELS) {
        t.weights[panel] = (const float16_t *)(gemm->panel + panel * gemm->panel_stride);
    }
    EACH_ROW EACH_VECTOR t.partial[row][i] = bias->small[i];
    bool has_totals = add_all_terms(&gemm->runs, &t, size, sums);
    *ahead = t.ahead;
    if (gemm->gives_halves) {
        if (has_totals) {
            merge_totals(&t, size, sums);
        }
        finish_as_halves(gemm, bias, &t, size, first, rows);
        return;
    }
    float *to = (float *)gemm->result + first * stride;
    EACH_ROW {
        if (row >= rows) {
            continue;
        }
        if (has_totals) {
            store_totals(&t, size, row, to + row * stride, sums[row]);
        } else {
            store_totals(&t, size, row, to + row * stride, NULL);
        }
    }
}

static void split(const tern_panel_gemm *gemm, split_bias *bias) {
    for (int64_t i = 0; i < gemm->panels * VECTORS_IN_A_PANEL; i++) {
        const vec low = vec_load(gemm->start + i * HALF_LANES);
        const vec high = vec_load(gemm->start + i * HALF_LANES + VEC_LANES);
        const halves large = halves_of(low, high);
        const halves small = halves_of(low - halves_low(large), high - halves_high(large));
        const uint16x8_t is_finite = vcaltq_f16(large, halves_splat(INFINITY));
        bias->large[i] = large;
        bias->small[i] = vbslq_f16(is_finite, small, halves_splat(0));
    }
}

tern_panel_kernel tern_multiply_halves;

void tern_multiply_halves(const tern_panel_gemm *gemm) {
    enum { FEW_ROWS = 2, SOME_ROWS = 4 };
    const float *ahead = gemm->ahead;
    split_bias bias = {0};
    if (gemm->gives_halves) {
        split(gemm, &bias);
    }
    for (int64_t done = 0; done < gemm->rows; done += TERN_TILE_ROWS) {
        if (gemm->panels == 1) {
            multiply_tile(gemm, &bias, done, (tile_size){.rows = TERN_TILE_ROWS, .panels = 1}, &ahead);
        } else if (gemm->rows - done > SOME_ROWS) {
            multiply_tile(gemm, &bias, done, (tile_size){.rows = TERN_TILE_ROWS, .panels = MOST_PANELS}, &ahead);
        } else if (gemm->rows - done > FEW_ROWS) {
            multiply_tile(gemm, &bias, done, (tile_size){.rows = SOME_ROWS, .panels = MOST_PANELS}, &ahead);
        } else {
            multiply_tile(gemm, &bias, done, (tile_size){.rows = FEW_ROWS, .panels = MOST_PANELS}, &ahead);
        }
    }
}
