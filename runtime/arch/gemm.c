/* Weighted sums that need no packed weights: the taps of a window, bilinear sampling, resampling by tables, and a
 * register-tiled GEMM on plain matrices. */
#include "arch/vector.h"

#include <math.h>
#include <string.h>

/* How taps are combined. Mixing has one weight for each tap, and filtering one for each element of each tap. */
enum { MIX_SUM, MIX_MAXIMUM, FILTER };

enum { VECTORS_AT_ONCE = 4 };

/* Combines the taps for `width` vectors, from element `at` on. Each vector has `lanes` values. */
SPECIALISED void combine_vectors(int how, const tern_taps *taps, int64_t at, int width, int64_t lanes) {
    vec totals[VECTORS_AT_ONCE];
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
    const int64_t wide = (int64_t)VECTORS_AT_ONCE * VEC_LANES;
    int64_t at = 0;
    for (; at + wide <= taps->length; at += wide) {
        combine_vectors(how, taps, at, VECTORS_AT_ONCE, VEC_LANES);
    }
    for (; at + VEC_LANES <= taps->length; at += VEC_LANES) {
        combine_vectors(how, taps, at, 1, VEC_LANES);
    }
    if (at < taps->length) {
        combine_vectors(how, taps, at, 1, (taps->length - at) % VEC_LANES);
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

SPECIALISED void blend_corners(float *to, const float *const *corners, const vec *weights, int64_t at, int64_t lanes) {
    vec sum = vec_read(corners[0] + at, lanes) * weights[0];
    UNROLLED_FOR (int i = 1; i < 4; i++) {
        sum = vec_fma(vec_read(corners[i] + at, lanes), weights[i], sum);
    }
    vec_write(to + at, sum, lanes);
}

/* The two pixels on either side of a coordinate, along one axis. One that is outside the image gets a weight of 0
 * and the other's offset, so that it is safe to read. */
typedef struct neighbours {
    int64_t offsets[2];
    float weights[2];
} neighbours;

SPECIALISED neighbours neighbours_of(float at, int64_t size, int64_t stride) {
    int64_t first = (int64_t)at - (at < 0 ? 1 : 0); /* This is floor(at), since at > -1. */
    float fraction = at - (float)first;
    return (neighbours){.offsets = {tern_max(first, 0) * stride, tern_min(first + 1, size - 1) * stride},
                        .weights = {first < 0 ? 0 : 1 - fraction, first + 1 < size ? fraction : 0}};
}

void FOR_ISA(tern_sample)(const tern_samples *samples) {
    const int64_t length = samples->length;
    float *to = samples->result;
    for (int i = 0; i < samples->count; i++, to += samples->result_stride) {
        float y = samples->rows[i];
        float x = samples->columns[i];
        /* A sample is 0 if none of its four pixels is inside the image, or if a coordinate is NaN. */
        if (!(y > -1 && y < (float)samples->size.rows && x > -1 && x < (float)samples->size.columns)) {
            memset(to, 0, (size_t)length * sizeof *to);
            continue;
        }
        neighbours down = neighbours_of(y, samples->size.rows, samples->image.row_stride);
        neighbours across = neighbours_of(x, samples->size.columns, samples->image.column_stride);
        const float *corners[4];
        vec weights[4];
        UNROLLED_FOR (int j = 0; j < 4; j++) {
            corners[j] = samples->image.data + down.offsets[j / 2] + across.offsets[j % 2];
            weights[j] = vec_splat(samples->weights[i] * down.weights[j / 2] * across.weights[j % 2]);
        }
        int64_t at = 0;
        for (; at + VEC_LANES <= length; at += VEC_LANES) {
            blend_corners(to, corners, weights, at, VEC_LANES);
        }
        if (at < length) {
            blend_corners(to, corners, weights, at, (length - at) % VEC_LANES);
        }
    }
}

/* Resamples one vector of columns, in every row. */
SPECIALISED void resample_columns(tern_block to, tern_block from, int64_t rows, const int32_t *indices,
                                  const float *weights, int64_t taps, int64_t lanes) {
    for (; rows--; to.data += to.row_stride) {
        vec sum = vec_splat(0);
        for (int64_t tap = 0; tap < taps; tap++) {
            const float *source = from.data + *indices * from.row_stride;
            sum = vec_fma(vec_read(source, lanes), vec_splat(*weights), sum);
            indices++;
            weights++;
        }
        vec_write(to.data, sum, lanes);
    }
}

void FOR_ISA(tern_resample)(tern_block to, tern_block from, tern_extent extent, const int32_t *indices,
                            const float *weights, int64_t taps) {
    for (int64_t left = extent.columns; left > 0; left -= VEC_LANES, to.data += VEC_LANES, from.data += VEC_LANES) {
        /* Linear interpolation on whole vectors is the usual case, so it gets code of its own. */
        if (taps == 2 && left >= VEC_LANES) {
            resample_columns(to, from, extent.rows, indices, weights, 2, VEC_LANES);
        } else {
            resample_columns(to, from, extent.rows, indices, weights, taps, tern_min(left, VEC_LANES));
        }
    }
}

enum { TILE_ROWS = 6 };

/* Computes a tile that is `width` vectors wide, each of `lanes` values. Rows past the end repeat the last one, so
 * that the loops need no bounds. */
SPECIALISED void multiply_tile(tern_block result, tern_block left, tern_block right, int64_t rows, int64_t depth,
                               int width, int64_t lanes) {
    vec sums[TILE_ROWS][2] = {0};
    const float *left_rows[TILE_ROWS];
    for (int row = 0; row < TILE_ROWS; row++) {
        left_rows[row] = left.data + tern_min(row, rows - 1) * left.row_stride;
    }
    for (int64_t k = 0; k < depth; k++) {
        UNROLLED_FOR (int row = 0; row < TILE_ROWS; row++) {
            for (int64_t i = 0; i < width; i++) {
                vec a = vec_splat(left_rows[row][k * left.column_stride]);
                vec b = vec_read(right.data + k * right.row_stride + i * VEC_LANES, lanes);
                sums[row][i] = vec_fma(a, b, sums[row][i]);
            }
        }
    }
    UNROLLED_FOR (int row = 0; row < TILE_ROWS; row++) {
        for (int64_t i = 0; i < width; i++) {
            vec_write(result.data + tern_min(row, rows - 1) * result.row_stride + i * VEC_LANES, sums[row][i], lanes);
        }
    }
}

void FOR_ISA(tern_multiply)(tern_block result, tern_block left, tern_block right, tern_extent extent, int64_t depth) {
    for (int64_t column = 0, width; column < extent.columns; column += width) {
        const int64_t remaining = extent.columns - column;
        width = remaining >= 2L * VEC_LANES ? 2L * VEC_LANES : tern_min(VEC_LANES, remaining);
        for (int64_t row = 0; row < extent.rows; row += TILE_ROWS) {
            tern_block to = result;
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

enum { DOTS_AT_ONCE = 4 };

SPECIALISED void add_to_dots(vec *sums, const float *left, const float *const *right, int64_t at, int64_t lanes) {
    vec a = vec_read(left + at, lanes);
    UNROLLED_FOR (int i = 0; i < DOTS_AT_ONCE; i++) {
        sums[i] = vec_fma(a, vec_read(right[i] + at, lanes), sums[i]);
    }
}

/* A few rows of `right` at a time stay in the first-level cache for every row of `left`. */
void FOR_ISA(tern_dots)(tern_block result, tern_block left, tern_block right, tern_extent extent, int64_t depth) {
    for (int64_t column = 0; column < extent.columns; column += DOTS_AT_ONCE) {
        int64_t columns[DOTS_AT_ONCE]; /* Those past the end repeat the last. */
        const float *right_rows[DOTS_AT_ONCE];
        UNROLLED_FOR (int i = 0; i < DOTS_AT_ONCE; i++) {
            columns[i] = tern_min(column + i, extent.columns - 1);
            right_rows[i] = right.data + columns[i] * right.row_stride;
        }
        for (int64_t row = 0; row < extent.rows; row++) {
            const float *left_row = left.data + row * left.row_stride;
            vec sums[DOTS_AT_ONCE] = {0};
            int64_t at = 0;
            for (; at + VEC_LANES <= depth; at += VEC_LANES) {
                add_to_dots(sums, left_row, right_rows, at, VEC_LANES);
            }
            if (at < depth) {
                add_to_dots(sums, left_row, right_rows, at, (depth - at) % VEC_LANES);
            }
            UNROLLED_FOR (int i = 0; i < DOTS_AT_ONCE; i++) {
                result.data[row * result.row_stride + columns[i]] = vec_total(sums[i]);
            }
        }
    }
}
