/* Copying a strided matrix (a tern_block), by vectors or by 4x4 transposes where its strides allow; and reducing one
 * along either axis, by blocked summation. */
#include "arch/vector.h"

#include <math.h>

VEC_FUNCTION(unchanged, a)

/* The part of a block that starts at a given row and column. */
static tern_block block_from(tern_block block, int64_t row, int64_t column) {
    block.data += row * block.row_stride + column * block.column_stride;
    return block;
}

static tern_block transposed(tern_block block) {
    return (tern_block){block.data, block.column_stride, block.row_stride};
}

static void copy_singly(tern_block to, tern_block from, tern_extent extent) {
    if (extent.columns < extent.rows) { /* The longer loop goes inside. */
        to = transposed(to);
        from = transposed(from);
        extent = (tern_extent){extent.columns, extent.rows};
    }
    for (int64_t row = 0; row < extent.rows; row++) {
        for (int64_t column = 0; column < extent.columns; column++) {
            *block_from(to, row, column).data = *block_from(from, row, column).data;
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
        vec_each(unchanged, 1, to, &from, extent);
    } else if (to.column_stride == 1 && from.row_stride == 1) {
        /* This is a transpose: whole 4x4 squares first, and then the right and bottom edges. */
        int64_t rows = extent.rows & ~3;
        int64_t columns = extent.columns & ~3;
        for (int64_t row = 0; row < rows; row += 4) {
            for (int64_t column = 0; column < columns; column += 4) {
                vec_transpose_4x4(block_from(to, row, column).data, to.row_stride, block_from(from, row, column).data,
                                  from.column_stride);
            }
        }
        if (columns < extent.columns) {
            copy_singly(block_from(to, 0, columns), block_from(from, 0, columns),
                        (tern_extent){rows, extent.columns - columns});
        }
        if (rows < extent.rows) {
            copy_singly(block_from(to, rows, 0), block_from(from, rows, 0),
                        (tern_extent){extent.rows - rows, extent.columns});
        }
    } else {
        copy_singly(to, from, extent);
    }
}

SPECIALISED vec identity(tern_fold_kind kind) {
    if (kind == TERN_FOLD_MAX) {
        return vec_splat(-INFINITY);
    }
    if (kind == TERN_FOLD_MIN) {
        return vec_splat(INFINITY);
    }
    return vec_splat(kind == TERN_FOLD_PRODUCT ? 1.0F : 0.0F);
}

SPECIALISED vec join_totals(tern_fold_kind kind, vec a, vec b) {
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

SPECIALISED vec accumulate(tern_fold_kind kind, vec total, vec x) {
    return kind == TERN_FOLD_SQUARES ? vec_fma(x, x, total) : join_totals(kind, total, x);
}

/* Reduces `count` vectors, lane by lane. Independent chains hide the latency of each operation, and a subtotal for
 * each batch keeps a long sum accurate. */
SPECIALISED vec fold_vectors(tern_fold_kind kind, const float *from, int64_t stride, int64_t count, int64_t lanes) {
    enum { CHAINS = 4, BATCH = 256 };
    vec total = identity(kind);
    for (int64_t i = 0; i < count;) {
        vec chains[CHAINS] = {identity(kind), identity(kind), identity(kind), identity(kind)};
        int64_t end = tern_min(i + BATCH, count);
        for (; i + CHAINS <= end; i += CHAINS) {
            for (int j = 0; j < CHAINS; j++) {
                chains[j] = accumulate(kind, chains[j], vec_read(from + (i + j) * stride, lanes));
            }
        }
        for (; i < end; i++) {
            chains[0] = accumulate(kind, chains[0], vec_read(from + i * stride, lanes));
        }
        vec subtotal =
            join_totals(kind, join_totals(kind, chains[0], chains[1]), join_totals(kind, chains[2], chains[3]));
        total = join_totals(kind, total, subtotal);
    }
    return total;
}

SPECIALISED void fold(tern_fold_kind kind, float *results, tern_block from, tern_extent extent, bool by_row) {
    /* Down the columns, each lane is a result. */
    for (int64_t column = 0; column < extent.columns && !by_row; column += VEC_LANES) {
        int64_t lanes = tern_min(VEC_LANES, extent.columns - column);
        vec_write(results + column, fold_vectors(kind, from.data + column, from.row_stride, extent.rows, lanes), lanes);
    }
    /* Along a row, the lanes are reduced in their turn, and then the values that did not fill a vector. */
    for (int64_t row = 0; row < extent.rows && by_row; row++) {
        const float *values = from.data + row * from.row_stride;
        int64_t whole_vectors = extent.columns / VEC_LANES;
        vec lanes = fold_vectors(kind, values, VEC_LANES, whole_vectors, VEC_LANES);
        vec total = identity(kind);
        for (int lane = 0; lane < VEC_LANES && whole_vectors; lane++) {
            total = join_totals(kind, total, vec_splat(lanes[lane]));
        }
        for (int64_t i = whole_vectors * VEC_LANES; i < extent.columns; i++) {
            total = accumulate(kind, total, vec_splat(values[i]));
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
