/* Products of FP16. Partial sums are FP16, and join totals in FP32 after so many terms, which bounds their error. */
#include "arch/aarch64/half.h"

enum { MOST_PANELS = 2, VECTORS_IN_A_PANEL = TERN_PANEL / HALF_LANES, PARTIAL_TERMS = 64 };

typedef struct tile {
    halves partial[TERN_TILE_ROWS][MOST_PANELS * VECTORS_IN_A_PANEL];
    const float16_t *weights[MOST_PANELS];
    const char *left[TERN_TILE_ROWS];
} tile;

typedef struct form {
    int rows, panels;
} form;

typedef float totals[TERN_TILE_ROWS][MOST_PANELS * TERN_PANEL];

#define EACH_ROW UNROLLED_FOR (int64_t row = 0; row < f.rows; row++)
#define EACH_VECTOR UNROLLED_FOR (int64_t i = 0; i < (int64_t)f.panels * VECTORS_IN_A_PANEL; i++)

SPECIALISED void add_products(tile *t, form f, const halves *factors, int lane) {
    UNROLLED_FOR (int64_t panel = 0; panel < f.panels; panel++) {
        halves first = halves_load(t->weights[panel]);
        halves second = halves_load(t->weights[panel] + HALF_LANES);
        t->weights[panel] += TERN_PANEL;
        EACH_ROW {
            halves *sums = &t->partial[row][2 * panel];
            halves factor = vdupq_n_f16(factors[row][lane]);
            sums[0] = vfmaq_f16(sums[0], first, factor);
            sums[1] = vfmaq_f16(sums[1], second, factor);
            vec_settle((vec)sums[0], (vec)sums[1]);
        }
    }
}

SPECIALISED void add_terms(tile *t, form f, int64_t at, uint64_t terms) {
    halves factors[TERN_TILE_ROWS];
    for (uint64_t vectors = terms / HALF_LANES; vectors; vectors--, at += sizeof *factors) {
        EACH_ROW factors[row] = halves_load(t->left[row] + at);
        UNROLLED_FOR (int lane = 0; lane < HALF_LANES; lane++) {
            add_products(t, f, factors, lane);
        }
    }
    for (uint64_t rest = terms % HALF_LANES; rest; rest--, at += sizeof(float16_t)) {
        EACH_ROW factors[row] = vld1q_dup_f16((const float16_t *)(t->left[row] + at));
        add_products(t, f, factors, 0);
    }
}

/* Stores one row of the partial sums as floats, with the totals so far if there are any. */
SPECIALISED void store_totals(const tile *t, form f, int64_t row, float *to, const float *so_far) {
    EACH_VECTOR {
        vec low = halves_low(t->partial[row][i]);
        vec high = halves_high(t->partial[row][i]);
        if (so_far) {
            low += vec_load(so_far + i * HALF_LANES);
            high += vec_load(so_far + i * HALF_LANES + VEC_LANES);
        }
        vec_store(to + i * HALF_LANES, low);
        vec_store(to + i * HALF_LANES + VEC_LANES, high);
    }
}

/* Leaves the last terms in the partial sums. Returns whether there were others, which are then in the totals. */
SPECIALISED bool add_all_terms(const tern_runs *runs, tile *t, form f, totals sums) {
    bool has_totals = false;
    int64_t room = PARTIAL_TERMS;
    int64_t outer = 0;
    int64_t inner = 0;
    int64_t done = 0;
    EACH_ROW EACH_VECTOR t->partial[row][i] = halves_splat(0);
    while (true) {
        int64_t terms = tern_min(room, runs->length - done);
        add_terms(t, f, outer * runs->strides[0] + inner * runs->strides[1] + done * (int64_t)sizeof(float16_t), terms);
        if ((done += terms) == runs->length) {
            done = 0;
            if (++inner == runs->counts[1]) {
                inner = 0;
            }
            if (inner == 0 && ++outer == runs->counts[0]) {
                return has_totals;
            }
        }
        if ((room -= terms) > 0) {
            continue;
        }
        if (has_totals) {
            EACH_ROW store_totals(t, f, row, sums[row], sums[row]);
        } else {
            EACH_ROW store_totals(t, f, row, sums[row], NULL);
        }
        EACH_ROW EACH_VECTOR t->partial[row][i] = halves_splat(0);
        has_totals = true;
        room = PARTIAL_TERMS;
    }
}

SPECIALISED void take_totals(tile *t, form f, totals sums) {
    EACH_ROW EACH_VECTOR {
        const float *so_far = sums[row] + i * HALF_LANES;
        halves x = t->partial[row][i];
        t->partial[row][i] = halves_of(halves_low(x) + vec_load(so_far), halves_high(x) + vec_load(so_far + VEC_LANES));
    }
}

SPECIALISED void finish_as_halves(const tern_panel_gemm *p, tile *t, form f, int64_t first, int64_t rows) {
    EACH_VECTOR {
        halves start = halves_of(vec_load(p->start + i * HALF_LANES), vec_load(p->start + i * HALF_LANES + VEC_LANES));
        EACH_ROW t->partial[row][i] += start;
    }
    EACH_ROW {
        if (!p->addend || row >= rows) {
            continue;
        }
        const float16_t *addend = (const float16_t *)p->addend + (first + row) * p->addend_stride;
        EACH_VECTOR t->partial[row][i] += halves_load(addend + i * HALF_LANES);
    }
    if (p->bounds) {
        halves low = halves_splat(p->bounds[0]);
        halves high = halves_splat(p->bounds[1]);
        EACH_ROW EACH_VECTOR t->partial[row][i] = halves_clamp(t->partial[row][i], low, high);
    }
    const int64_t stride = p->result_stride;
    float16_t *to = (float16_t *)p->result + first * stride;
    EACH_ROW {
        if (row >= rows) {
            continue;
        }
        EACH_VECTOR halves_store(to + row * stride + i * HALF_LANES, t->partial[row][i]);
    }
}

/* Rows past the end repeat the last, and are not stored. */
SPECIALISED void multiply_tile(const tern_panel_gemm *p, int64_t first, form f) {
    tile t;
    const int64_t rows = p->rows - first;
    const int64_t stride = p->result_stride;
    totals sums;
    EACH_ROW t.left[row] = tern_row_start(p, first + tern_min(row, rows - 1));
    UNROLLED_FOR (int panel = 0; panel < f.panels; panel++) {
        t.weights[panel] = (const float16_t *)(p->panel + panel * p->panel_stride);
    }
    bool has_totals = add_all_terms(&p->runs, &t, f, sums);
    if (p->gives_halves) {
        if (has_totals) {
            take_totals(&t, f, sums);
        }
        finish_as_halves(p, &t, f, first, rows);
        return;
    }
    float *to = (float *)p->result + first * stride;
    EACH_ROW {
        if (row >= rows) {
            continue;
        }
        if (has_totals) {
            store_totals(&t, f, row, to + row * stride, sums[row]);
        } else {
            store_totals(&t, f, row, to + row * stride, NULL);
        }
    }
}

tern_panel_kernel tern_multiply_halves;

void tern_multiply_halves(const tern_panel_gemm *p) {
    enum { FEW_ROWS = 2 };
    for (int64_t done = 0; done < p->rows; done += TERN_TILE_ROWS) {
        if (p->panels == 1) {
            multiply_tile(p, done, (form){.rows = TERN_TILE_ROWS, .panels = 1});
        } else if (p->rows - done > FEW_ROWS) {
            multiply_tile(p, done, (form){.rows = TERN_TILE_ROWS, .panels = MOST_PANELS});
        } else {
            multiply_tile(p, done, (form){.rows = FEW_ROWS, .panels = MOST_PANELS});
        }
    }
}
