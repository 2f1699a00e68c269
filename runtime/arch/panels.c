/* Products with a panel of packed weights, and the epilogue that turns their sums into a layer's output. */
#include "arch/transcendental.h"

enum { WIDTH = TERN_PANEL / VEC_LANES, QUAD = 4 };

/* One step of the depth. Two vectors of weights are live at a time, which is all that the registers have room for. */
SPECIALISED void add_products(vec (*sums)[WIDTH], int rows, const vec_quad *left, int lane, const float *weights) {
    UNROLLED_FOR (int64_t i = 0; i < WIDTH; i += 2) {
        vec first = vec_load(weights + i * VEC_LANES);
        vec second = vec_load(weights + (i + 1) * VEC_LANES);
        UNROLLED_FOR (int row = 0; row < rows; row++) {
            vec factor = vec_splat(left[row][lane]);
            sums[row][i] = vec_fma(first, factor, sums[row][i]);
            sums[row][i + 1] = vec_fma(second, factor, sums[row][i + 1]);
            vec_settle(sums[row][i], sums[row][i + 1]);
        }
    }
}

#define EACH_SUM(rows)                                  \
    UNROLLED_FOR (int64_t row = 0; row < (rows); row++) \
        UNROLLED_FOR (int64_t i = 0; i < WIDTH; i++)

/* Returns how far it has fetched ahead. */
SPECIALISED const float *multiply_tile(const tern_panel_product *p, int64_t first, int rows, const float *ahead) {
    const int64_t pace = p->pace;
    /* With few rows, each has several sums, so that no addition waits for the one before. */
    const int room = VEC_TILE_ROWS / rows;
    const int sets = room >= 4 ? 4 : room >= 2 ? 2 : 1;
    const float *left[VEC_TILE_ROWS], *weights = p->panel;
    vec sums[VEC_TILE_ROWS][WIDTH];
    vec_quad factors[VEC_TILE_ROWS];
    EACH_SUM ((int64_t)rows *sets) sums[row][i] = row < rows ? vec_load(p->start + i * VEC_LANES) : vec_splat(0);
    UNROLLED_FOR (int row = 0; row < rows; row++) {
        left[row] = p->left + (first + row) * p->stride;
        __asm__("" : "+r"(left[row])); /* Or clang would work each out from the one before, at every step. */
    }

    for (uint64_t quads = (uint64_t)p->depth / QUAD; quads; quads--, ahead += 2 * pace) {
        __builtin_prefetch(ahead, 0, 2);
        __builtin_prefetch(ahead + pace, 0, 2);
        UNROLLED_FOR (int row = 0; row < rows; row++) {
            factors[row] = vec_load_quad(left[row]);
            left[row] += QUAD;
        }
        UNROLLED_FOR (int lane = 0; lane < QUAD; lane++, weights += TERN_PANEL)
            add_products(sums + (int64_t)(lane % sets) * rows, rows, factors, lane, weights);
    }
    for (uint64_t rest = (uint64_t)p->depth % QUAD; rest; rest--, weights += TERN_PANEL) {
        UNROLLED_FOR (int row = 0; row < rows; row++) factors[row] = vec_start_quad(left[row]++);
        add_products(sums, rows, factors, 0, weights);
    }

    EACH_SUM ((int64_t)rows *(sets - 1)) sums[row % rows][i] += sums[rows + row][i];
    if (p->addend) {
        const float *addend = p->addend + first * p->addend_stride;
        EACH_SUM (rows) sums[row][i] += vec_load(addend + row * p->addend_stride + i * VEC_LANES);
    }
    if (p->bounds)
        EACH_SUM (rows) sums[row][i] = between(sums[row][i], p->bounds[0], p->bounds[1]);
    int64_t stride = p->result_stride;
    float *to = p->result + first * stride;
    EACH_SUM (rows) vec_store(to + row * stride + i * VEC_LANES, sums[row][i]);
    return ahead;
}

/* The last two tiles share their rows evenly, since a short tile is slow. */
static int64_t rows_of_next_tile(int64_t remaining) {
    if (remaining >= 2L * VEC_TILE_ROWS) return VEC_TILE_ROWS;
    return remaining > VEC_TILE_ROWS ? (remaining + 1) / 2 : remaining;
}

/* Each number of rows gets code of its own, which keeps its sums in registers. */
#define TILE_OF(count) \
    case count: ahead = multiply_tile(p, done, count, ahead); break;

void FOR_ISA(tern_multiply_panel)(const tern_panel_product *p) {
    const float *ahead = p->ahead;
    for (int64_t done = 0, rows; done < p->rows; done += rows) {
        rows = rows_of_next_tile(p->rows - done);
        switch (rows) {
            TILE_OF(1)
            TILE_OF(2)
#if VEC_TILE_ROWS > 3
            TILE_OF(3)
            TILE_OF(4)
            TILE_OF(5)
#endif
        default: ahead = multiply_tile(p, done, VEC_TILE_ROWS, ahead);
        }
    }
}

typedef enum residual_use { NONE, FIRST, LAST } residual_use;

SPECIALISED void finish_rows(vec_function *activation, residual_use use, bool whole, const tern_panel_output *out,
                             const float *sums, int64_t first, int64_t rows) {
    const vec b = vec_splat(out->epilogue->arguments[0]);
    const vec c = vec_splat(out->epilogue->arguments[1]);
    const int64_t columns = out->columns;
    const int64_t stride = out->stride;
    const int64_t residual_stride = out->residual_stride;
    float *to = out->result + first * stride;
    const float *residual = use ? out->residual + first * residual_stride : sums;
    vec bias[WIDTH];
    UNROLLED_FOR (int64_t i = 0; i < WIDTH; i++) bias[i] = vec_load(out->bias + i * VEC_LANES);
    for (; rows--; sums += TERN_PANEL, to += stride, residual += use ? residual_stride : 0) {
        UNROLLED_FOR (int64_t at = 0; at < TERN_PANEL; at += VEC_LANES) {
            if (!whole && at >= columns) break;
            int64_t lanes = whole ? VEC_LANES : tern_min(VEC_LANES, columns - at);
            vec x = vec_load(sums + at) + bias[at / VEC_LANES];
            if (use == FIRST) x += vec_read(residual + at, lanes);
            x = activation(x, b, c);
            if (use == LAST) x += vec_read(residual + at, lanes);
            vec_write(to + at, x, lanes);
        }
    }
}

SPECIALISED void finish(vec_function *activation, const tern_panel_output *out, const float *sums, int64_t first,
                        int64_t rows) {
    residual_use use = !out->residual ? NONE : out->epilogue->residual_last ? LAST : FIRST;
    if (out->columns < TERN_PANEL)
        finish_rows(activation, use, false, out, sums, first, rows);
    else if (use == NONE)
        finish_rows(activation, NONE, true, out, sums, first, rows);
    else
        finish_rows(activation, use, true, out, sums, first, rows);
}

#define DEFINE(NAME, arity, expression) VEC_FUNCTION(activate_##NAME, expression)
ACTIVATIONS(DEFINE)

#define CASE(NAME, arity, expression) \
    case TERN_FN_##NAME: finish(activate_##NAME, out, sums, first, rows); break;

void FOR_ISA(tern_finish_panel)(const tern_panel_output *out, const float *sums, int64_t first, int64_t rows) {
    switch (out->epilogue->activation) {
        ACTIVATIONS(CASE)
    default: break; /* No others are fused. */
    }
}
