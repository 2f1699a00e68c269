/* Copying a block, and reducing it along either axis. */
#include "arch/vector.h"

#include <math.h>

VEC_FUNCTION(same, a)

static tern_block corner(tern_block block, int64_t row, int64_t column) {
    block.data += row * block.row_stride + column * block.column_stride;
    return block;
}

static tern_block flipped(tern_block block) {
    return (tern_block){block.data, block.column_stride, block.row_stride};
}

static void copy_singly(tern_block to, tern_block from, tern_extent extent) {
    if (extent.columns < extent.rows) { /* The longer loop goes inside. */
        to = flipped(to);
        from = flipped(from);
        extent = (tern_extent){extent.columns, extent.rows};
    }
    for (int64_t row = 0; row < extent.rows; row++) {
        for (int64_t column = 0; column < extent.columns; column++) {
            *corner(to, row, column).data = *corner(from, row, column).data;
        }
    }
}

/* The last vector of a row overlaps the one before, rather than being short. */
static void copy_rows(tern_block to, tern_block from, tern_extent extent, int64_t vectors) {
    for (int64_t last = extent.columns - VEC_LANES; extent.rows--;
         to.data += to.row_stride, from.data += from.row_stride) {
        ROLLED_FOR (int64_t i = 0; i < vectors - 1; i++) {
            vec_store(to.data + i * VEC_LANES, vec_load(from.data + i * VEC_LANES));
        }
        vec_store(to.data + last, vec_load(from.data + last));
    }
}

void FOR_ISA(tern_copy)(tern_block to, tern_block from, tern_extent extent) {
    if (to.column_stride == 1 && from.column_stride == 1 && extent.columns >= VEC_LANES) {
        copy_rows(to, from, extent, tern_divide_up(extent.columns, VEC_LANES));
    } else if (to.column_stride == 1 && (from.column_stride == 0 || from.column_stride == 1)) {
        vec_each(same, 1, to, &from, extent);
    } else if (to.column_stride == 1 && from.row_stride == 1) {
        int64_t rows = extent.rows & ~3;
        int64_t columns = extent.columns & ~3;
        for (int64_t row = 0; row < rows; row += 4) {
            for (int64_t column = 0; column < columns; column += 4) {
                vec_transpose_4x4(corner(to, row, column).data, to.row_stride, corner(from, row, column).data,
                                  from.column_stride);
            }
        }
        if (columns < extent.columns) {
            copy_singly(corner(to, 0, columns), corner(from, 0, columns),
                        (tern_extent){rows, extent.columns - columns});
        }
        if (rows < extent.rows) {
            copy_singly(corner(to, rows, 0), corner(from, rows, 0), (tern_extent){extent.rows - rows, extent.columns});
        }
    } else {
        copy_singly(to, from, extent);
    }
}

SPECIALISED vec identity(tern_fold_kind kind) {
    return vec_splat(kind == TERN_FOLD_MAX       ? -INFINITY
                     : kind == TERN_FOLD_MIN     ? INFINITY
                     : kind == TERN_FOLD_PRODUCT ? 1.0F
                                                 : 0.0F);
}

SPECIALISED vec join(tern_fold_kind kind, vec a, vec b) {
    if (kind == TERN_FOLD_MAX) {
        return vec_max(a, b);
    }
    if (kind == TERN_FOLD_MIN) {
        return vec_min(a, b);
    }
    if (kind == TERN_FOLD_PRODUCT) {
        return a * b;
    }
    return a + b;
}

SPECIALISED vec include(tern_fold_kind kind, vec total, vec x) {
    return kind == TERN_FOLD_SQUARES ? vec_fma(x, x, total) : join(kind, total, x);
}

/* Subtotals hide the latency of each step, and keep long sums accurate. */
SPECIALISED vec fold_vectors(tern_fold_kind kind, const float *from, int64_t stride, int64_t count, int64_t lanes) {
    enum { CHAINS = 4, BATCH = 256 };
    vec total = identity(kind);
    for (int64_t i = 0; i < count;) {
        vec chains[CHAINS] = {identity(kind), identity(kind), identity(kind), identity(kind)};
        int64_t end = tern_min(i + BATCH, count);
        for (; i + CHAINS <= end; i += CHAINS) {
            for (int j = 0; j < CHAINS; j++) {
                chains[j] = include(kind, chains[j], vec_read(from + (i + j) * stride, lanes));
            }
        }
        for (; i < end; i++) {
            chains[0] = include(kind, chains[0], vec_read(from + i * stride, lanes));
        }
        total = join(kind, total, join(kind, join(kind, chains[0], chains[1]), join(kind, chains[2], chains[3])));
    }
    return total;
}

SPECIALISED void fold(tern_fold_kind kind, float *results, tern_block from, tern_extent extent, bool by_row) {
    for (int64_t column = 0; column < extent.columns && !by_row; column += VEC_LANES) {
        int64_t lanes = tern_min(VEC_LANES, extent.columns - column);
        vec_write(results + column, fold_vectors(kind, from.data + column, from.row_stride, extent.rows, lanes), lanes);
    }
    for (int64_t row = 0; row < extent.rows && by_row; row++) {
        const float *values = from.data + row * from.row_stride;
        int64_t whole = extent.columns / VEC_LANES;
        vec lanes = fold_vectors(kind, values, VEC_LANES, whole, VEC_LANES);
        vec total = identity(kind);
        for (int lane = 0; lane < VEC_LANES && whole; lane++) {
            total = join(kind, total, vec_splat(lanes[lane]));
        }
        for (int64_t i = whole * VEC_LANES; i < extent.columns; i++) {
            total = include(kind, total, vec_splat(values[i]));
        }
        results[row] = total[0];
    }
}

void FOR_ISA(tern_fold)(tern_fold_kind kind, float *results, tern_block from, tern_extent extent, bool by_row) {
    switch (kind) {
    case TERN_FOLD_SUM:
        fold(TERN_FOLD_SUM, results, from, extent, by_row);
        break;
    case TERN_FOLD_SQUARES:
        fold(TERN_FOLD_SQUARES, results, from, extent, by_row);
        break;
    case TERN_FOLD_PRODUCT:
        fold(TERN_FOLD_PRODUCT, results, from, extent, by_row);
        break;
    case TERN_FOLD_MAX:
        fold(TERN_FOLD_MAX, results, from, extent, by_row);
        break;
    case TERN_FOLD_MIN:
        fold(TERN_FOLD_MIN, results, from, extent, by_row);
        break;
    }
}
