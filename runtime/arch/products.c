/* Sums of products: weighted taps, and matrices. */
#include "arch/vector.h"

#include <math.h>

enum { MIX_SUM, MIX_MAXIMUM, FILTER };

/* Works on `width` vectors, of which the last has `lanes` values. */
SPECIALISED void combine_span(int how, const tern_taps *taps, int64_t at, int width, int64_t lanes) {
    vec totals[4];
    for (int64_t i = 0; i < width; i++)
        totals[i] = taps->accumulate ? vec_read(taps->result + at + i * VEC_LANES, lanes)
                                     : vec_splat(how == MIX_MAXIMUM ? -INFINITY : 0);
    for (int tap = 0; tap < taps->count; tap++) {
        for (int64_t i = 0; i < width; i++) {
            vec x = vec_read(taps->sources[tap] + at + i * VEC_LANES, lanes);
            vec weight = how == FILTER ? vec_read(taps->filters[tap] + at + i * VEC_LANES, lanes)
                                       : vec_splat(taps->weights[tap]);
            totals[i] = how == MIX_MAXIMUM ? vec_max(totals[i], x * weight) : vec_fma(x, weight, totals[i]);
        }
    }
    for (int64_t i = 0; i < width; i++) vec_write(taps->result + at + i * VEC_LANES, totals[i], lanes);
}

SPECIALISED void combine(int how, const tern_taps *taps) {
    const int64_t wide = 4L * VEC_LANES;
    int64_t at = 0;
    for (; at + wide <= taps->length; at += wide) combine_span(how, taps, at, 4, VEC_LANES);
    for (; at + VEC_LANES <= taps->length; at += VEC_LANES) combine_span(how, taps, at, 1, VEC_LANES);
    if (at < taps->length) combine_span(how, taps, at, 1, (taps->length - at) % VEC_LANES);
}

void FOR_ISA(tern_mix)(const tern_taps *taps) {
    if (taps->maximum)
        combine(MIX_MAXIMUM, taps);
    else
        combine(MIX_SUM, taps);
}

void FOR_ISA(tern_filter)(const tern_taps *taps) { combine(FILTER, taps); }

enum { TILE_ROWS = 6 };

/* A tile of `width` vectors, of which the last has `lanes` values. Rows past the end repeat the last one. */
SPECIALISED void multiply_tile(tern_block product, tern_block left, tern_block right, int64_t rows, int64_t depth,
                               int width, int64_t lanes) {
    vec sums[TILE_ROWS][2] = {0};
    const float *factors[TILE_ROWS];
    for (int row = 0; row < TILE_ROWS; row++) factors[row] = left.data + tern_min(row, rows - 1) * left.row_stride;
    for (int64_t k = 0; k < depth; k++) {
#pragma GCC unroll 6
        for (int row = 0; row < TILE_ROWS; row++)
            for (int64_t i = 0; i < width; i++)
                sums[row][i] =
                    vec_fma(vec_splat(factors[row][k * left.column_stride]),
                            vec_read(right.data + k * right.row_stride + i * VEC_LANES, lanes), sums[row][i]);
    }
#pragma GCC unroll 6
    for (int row = 0; row < TILE_ROWS; row++)
        for (int64_t i = 0; i < width; i++)
            vec_write(product.data + tern_min(row, rows - 1) * product.row_stride + i * VEC_LANES, sums[row][i], lanes);
}

void FOR_ISA(tern_multiply)(tern_block product, tern_block left, tern_block right, tern_extent extent, int64_t depth) {
    for (int64_t column = 0, width; column < extent.columns; column += width) {
        width =
            extent.columns - column >= 2L * VEC_LANES ? 2L * VEC_LANES : tern_min(VEC_LANES, extent.columns - column);
        for (int64_t row = 0; row < extent.rows; row += TILE_ROWS) {
            tern_block to = product, a = left, b = right;
            to.data += row * to.row_stride + column;
            a.data += row * a.row_stride;
            b.data += column;
            if (width > VEC_LANES)
                multiply_tile(to, a, b, extent.rows - row, depth, 2, VEC_LANES);
            else
                multiply_tile(to, a, b, extent.rows - row, depth, 1, width);
        }
    }
}
