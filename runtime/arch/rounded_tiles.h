/* A template for the product of 4-bit weights and rows that are rounded to 8 bits. A tile of integer sums stays in
 * registers through one chunk, and then joins the real sums:
 *
 *     sum += weights' scale * (row's scale * integer sum - zero point * row's total)
 *
 * The file that includes this defines:
 *
 *     multiply_add()    Adds, in each lane, the products of four bytes of levels and one lane of a vec_quad.
 *     integer_sums()    Converts what that has added up to reals.
 *     ROUNDED_KERNEL    The name of the function to define. */
#include "arch/block_panels.h"

enum { ROUNDED_ROWS = 4 };

SPECIALISED void add_rounded_chunk(tern_block sums, const tern_block_panel *panel, const tern_rounded_chunk *rows,
                                   int row_count, int64_t chunk) {
    const uint32_t low_halves = 0x0f0f0f0f;
    vec integers[ROUNDED_ROWS][FILTER_VECTORS] = {0};
    UNROLLED_FOR (int64_t word = 0; word < CHUNK_WORDS; word++) {
        vec_quad factors[ROUNDED_ROWS];
        UNROLLED_FOR (int row = 0; row < row_count; row++) {
            factors[row] = vec_load_quad((const float *)rows[row * panel->chunks + chunk].integers + word / 2 * 4);
        }
        UNROLLED_FOR (int64_t i = 0; i < FILTER_VECTORS; i++) {
            uvec levels = levels_at(panel, chunk * CHUNK_WORDS + word, i);
            vec even = (vec)(levels & low_halves);
            vec odd = (vec)((levels >> 4) & low_halves);
            UNROLLED_FOR (int row = 0; row < row_count; row++) {
                integers[row][i] = multiply_add(integers[row][i], even, factors[row], (int)(word % 2 * 2));
                integers[row][i] = multiply_add(integers[row][i], odd, factors[row], (int)(word % 2 * 2 + 1));
                vec_settle(integers[row][i], integers[row][i]);
            }
        }
    }
    UNROLLED_FOR (int64_t i = 0; i < FILTER_VECTORS; i++) {
        vec scales = scales_at(panel, chunk, i);
        vec offsets = -zeros_at(panel, chunk, i) * scales;
        UNROLLED_FOR (int row = 0; row < row_count; row++) {
            const tern_rounded_chunk *own = &rows[row * panel->chunks + chunk];
            float *to = sums.data + row * sums.row_stride + i * VEC_LANES;
            vec products = vec_fma(integer_sums(integers[row][i]), scales * own->scale, offsets * own->total);
            vec_store(to, vec_load(to) + products);
        }
    }
}

SPECIALISED void multiply_rounded_tile(tern_block sums, tern_block_panel panel, const tern_rounded_chunk *rows,
                                       int row_count, bool prefetches) {
    UNROLLED_FOR (int row = 0; row < row_count; row++) {
        UNROLLED_FOR (int64_t i = 0; i < FILTER_VECTORS; i++) {
            vec_store(sums.data + row * sums.row_stride + i * VEC_LANES, vec_splat(0));
        }
    }
    for (int64_t chunk = 0; chunk < panel.chunks; chunk++) {
        if (prefetches) {
            prefetch_after(&panel, chunk);
        }
        add_rounded_chunk(sums, &panel, rows, row_count, chunk);
    }
}

tern_rounded_kernel ROUNDED_KERNEL;

void ROUNDED_KERNEL(tern_block sums, const tern_block_panel *panel, const tern_rounded_chunk *rows, int64_t row_count) {
    for (int64_t done = 0; done < row_count;) {
        tern_block own_sums = {sums.data + done * sums.row_stride, sums.row_stride, 1};
        if (row_count - done >= ROUNDED_ROWS) {
            multiply_rounded_tile(own_sums, *panel, rows + done * panel->chunks, ROUNDED_ROWS, done == 0);
            done += ROUNDED_ROWS;
        } else {
            multiply_rounded_tile(own_sums, *panel, rows + done * panel->chunks, 1, done == 0);
            done++;
        }
    }
}
