/* Sums of products: weighted taps, bilinear samples, and matrices. */
#include "arch/vector.h"

#include <math.h>
#include <string.h>

enum { MIX_SUM, MIX_MAXIMUM, FILTER };

/* Works on `width` vectors, of which the last has `lanes` values. */
SPECIALISED void combine_span(int how, const tern_taps *taps, int64_t at, int width, int64_t lanes) {
    vec totals[4];
    for (int64_t i = 0; i < width; i++) {
        totals[i] = taps->accumulate ? vec_read(taps->result + at + i * VEC_LANES, lanes)
                                     : vec_splat(how == MIX_MAXIMUM ? -INFINITY : 0);
    }
    for (int tap = 0; tap < taps->count; tap++) {
        for (int64_t i = 0; i < width; i++) {
            vec x = vec_read(taps->sources[tap] + at + i * VEC_LANES, lanes);
            vec weight = how == FILTER ? vec_read(taps->filters[tap] + at + i * VEC_LANES, lanes)
                                       : vec_splat(taps->weights[tap]);
            totals[i] = how == MIX_MAXIMUM ? vec_max(totals[i], x * weight) : vec_fma(x, weight, totals[i]);
        }
    }
    for (int64_t i = 0; i < width; i++) {
        vec_write(taps->result + at + i * VEC_LANES, totals[i], lanes);
    }
}

SPECIALISED void combine(int how, const tern_taps *taps) {
    const int64_t wide = 4L * VEC_LANES;
    int64_t at = 0;
    for (; at + wide <= taps->length; at += wide) {
        combine_span(how, taps, at, 4, VEC_LANES);
    }
    for (; at + VEC_LANES <= taps->length; at += VEC_LANES) {
        combine_span(how, taps, at, 1, VEC_LANES);
    }
    if (at < taps->length) {
        combine_span(how, taps, at, 1, (taps->length - at) % VEC_LANES);
    }
}

void FOR_ISA(tern_mix)(const tern_taps *taps) {
    if (taps->maximum) {
        combine(MIX_MAXIMUM, taps);
    } else {
        combine(MIX_SUM, taps);
    }
}

void FOR_ISA(tern_filter)(const tern_taps *taps) {
    combine(FILTER, taps);
}

SPECIALISED void blend_at(float *to, const float *const *corners, const vec *weights, int64_t at, int64_t lanes) {
    vec sum = vec_read(corners[0] + at, lanes) * weights[0];
    UNROLLED_FOR (int i = 1; i < 4; i++) {
        sum = vec_fma(vec_read(corners[i] + at, lanes), weights[i], sum);
    }
    vec_write(to + at, sum, lanes);
}

/* Along one axis: two neighbours and their shares. One that is outside has no share, and the other's place. */
typedef struct neighbours {
    int64_t offsets[2];
    float shares[2];
} neighbours;

SPECIALISED neighbours around(float at, int64_t size, int64_t stride) {
    int64_t first = (int64_t)at - (at < 0);
    float past = at - (float)first;
    return (neighbours){{tern_max(first, 0) * stride, tern_min(first + 1, size - 1) * stride},
                        {first < 0 ? 0 : 1 - past, first + 1 < size ? past : 0}};
}

void FOR_ISA(tern_sample)(const tern_samples *s) {
    const int64_t length = s->length;
    float *to = s->result;
    for (int i = 0; i < s->count; i++, to += s->result_stride) {
        float y = s->rows[i];
        float x = s->columns[i];
        if (!(y > -1 && y < (float)s->size.rows && x > -1 && x < (float)s->size.columns)) {
            memset(to, 0, (size_t)length * sizeof *to);
            continue;
        }
        neighbours down = around(y, s->size.rows, s->image.row_stride);
        neighbours across = around(x, s->size.columns, s->image.column_stride);
        const float *corners[4];
        vec weights[4];
        UNROLLED_FOR (int j = 0; j < 4; j++) {
            corners[j] = s->image.data + down.offsets[j / 2] + across.offsets[j % 2];
            weights[j] = vec_splat(s->weights[i] * down.shares[j / 2] * across.shares[j % 2]);
        }
        int64_t at = 0;
        for (; at + VEC_LANES <= length; at += VEC_LANES) {
            blend_at(to, corners, weights, at, VEC_LANES);
        }
        if (at < length) {
            blend_at(to, corners, weights, at, (length - at) % VEC_LANES);
        }
    }
}

SPECIALISED void resample_columns(tern_block to, tern_block from, int64_t rows, const int32_t *indices,
                                  const float *weights, int64_t taps, int64_t lanes) {
    for (; rows--; to.data += to.row_stride) {
        vec sum = vec_splat(0);
        for (int64_t tap = 0; tap < taps; tap++) {
            sum = vec_fma(vec_read(from.data + *indices++ * from.row_stride, lanes), vec_splat(*weights++), sum);
        }
        vec_write(to.data, sum, lanes);
    }
}

void FOR_ISA(tern_resample)(tern_block to, tern_block from, tern_extent extent, const int32_t *indices,
                            const float *weights, int64_t taps) {
    for (int64_t left = extent.columns; left > 0; left -= VEC_LANES, to.data += VEC_LANES, from.data += VEC_LANES) {
        if (taps == 2 && left >= VEC_LANES) {
            resample_columns(to, from, extent.rows, indices, weights, 2, VEC_LANES);
        } else {
            resample_columns(to, from, extent.rows, indices, weights, taps, tern_min(left, VEC_LANES));
        }
    }
}

enum { TILE_ROWS = 6 };

/* A tile of `width` vectors, of which the last has `lanes` values. Rows past the end repeat the last one. */
SPECIALISED void multiply_tile(tern_block product, tern_block left, tern_block right, int64_t rows, int64_t depth,
                               int width, int64_t lanes) {
    vec sums[TILE_ROWS][2] = {0};
    const float *factors[TILE_ROWS];
    for (int row = 0; row < TILE_ROWS; row++) {
        factors[row] = left.data + tern_min(row, rows - 1) * left.row_stride;
    }
    for (int64_t k = 0; k < depth; k++) {
        UNROLLED_FOR (int row = 0; row < TILE_ROWS; row++) {
            for (int64_t i = 0; i < width; i++) {
                sums[row][i] =
                    vec_fma(vec_splat(factors[row][k * left.column_stride]),
                            vec_read(right.data + k * right.row_stride + i * VEC_LANES, lanes), sums[row][i]);
            }
        }
    }
    UNROLLED_FOR (int row = 0; row < TILE_ROWS; row++) {
        for (int64_t i = 0; i < width; i++) {
            vec_write(product.data + tern_min(row, rows - 1) * product.row_stride + i * VEC_LANES, sums[row][i], lanes);
        }
    }
}

void FOR_ISA(tern_multiply)(tern_block product, tern_block left, tern_block right, tern_extent extent, int64_t depth) {
    for (int64_t column = 0, width; column < extent.columns; column += width) {
        width =
            extent.columns - column >= 2L * VEC_LANES ? 2L * VEC_LANES : tern_min(VEC_LANES, extent.columns - column);
        for (int64_t row = 0; row < extent.rows; row += TILE_ROWS) {
            tern_block to = product;
            tern_block a = left;
            tern_block b = right;
            to.data += row * to.row_stride + column;
            a.data += row * a.row_stride;
            b.data += column;
            if (width > VEC_LANES) {
                multiply_tile(to, a, b, extent.rows - row, depth, 2, VEC_LANES);
            } else {
                multiply_tile(to, a, b, extent.rows - row, depth, 1, width);
            }
        }
    }
}
