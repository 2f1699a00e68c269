/* The inverses and determinants of small matrices, by Gauss-Jordan elimination with partial pivoting. */
#include "onnx/import/operator.h"

#include "base/model_limits.h"

typedef struct elimination {
    tern_value *rows;        /* [count, side, columns] */
    tern_value *determinant; /* [count, 1, 1] */
} elimination;

/* Partial pivoting: of the rows from k on, swaps the one with the largest magnitude in column k into row k. A swap
 * negates the determinant. */
static void pivot(tern_graph *g, elimination *e, int64_t k) {
    int64_t side = tern_dim(e->rows, 1);
    tern_value *candidates = tern_slice(g, tern_slice(g, e->rows, 2, k, 1, 1), 1, k, side - k, 1);
    tern_value *offset = tern_reduce(g, tern_unary(g, TERN_FN_ABS, candidates), TERN_REDUCE_ARG_MAX, 1);
    tern_value *best = tern_with(g, TERN_FN_ADD, offset, (double)k);
    tern_value *row = tern_iota(g, side, 1, 3);
    tern_value *is_row_k = tern_with(g, TERN_FN_EQUAL, row, (double)k);
    tern_value *is_best_row = tern_binary(g, TERN_FN_EQUAL, row, best);
    tern_value *sources = tern_where(g, is_row_k, best, tern_where(g, is_best_row, tern_integer(g, k), row));
    e->rows = TERN_EMIT(g, TERN_OP_GATHER, &(tern_params){.gather = {1}}, e->rows,
                        tern_broadcast(g, sources, e->rows->shape));
    e->determinant = tern_where(g, tern_with(g, TERN_FN_EQUAL, best, (double)k), e->determinant,
                                tern_with(g, TERN_FN_MUL, e->determinant, -1));
}

/* Reduces each matrix A to the identity. If `inverts`, it reduces [A | I], which leaves the inverse in the right half.
 * A singular matrix has a pivot of 0. Its determinant is then 0, and its inverse is not finite. */
static elimination eliminate(const onnx_call *c, bool inverts) {
    tern_graph *g = c->graph;
    tern_value *x = c->in[0];
    int last = tern_onnx_check_axis(c, -2, tern_rank(x)) + 1;
    int64_t side = tern_dim(x, last);
    if (tern_dim(x, last - 1) != side || side < 1 || side > TERN_MAX_INVERTED || !tern_is_real(x)) {
        tern_refuse(c->job, "the matrices (%s) must be floating-point, square and at most %d wide", TERN_SHAPE_OF(x),
                    TERN_MAX_INVERTED);
    }
    elimination e = {tern_merge_axes(g, x, 0, last - 1), tern_scalar(g, x->type, 1)};
    tern_value *row = tern_iota(g, side, 1, 3);
    tern_value *identity = tern_cast(g, tern_binary(g, TERN_FN_EQUAL, row, tern_iota(g, side, 2, 3)), x->type);
    if (inverts) {
        e.rows = tern_concat(g, (tern_value *[]){e.rows, tern_broadcast(g, identity, e.rows->shape)}, 2, 2);
    }
    for (int64_t k = 0; k < side; k++) {
        if (k < side - 1) {
            pivot(g, &e, k);
        }
        tern_value *column = tern_slice(g, e.rows, 2, k, 1, 1);
        tern_value *divisor = tern_slice(g, column, 1, k, 1, 1);
        e.determinant = tern_mul(g, e.determinant, divisor);
        if (!inverts) {
            divisor = tern_where(g, tern_with(g, TERN_FN_EQUAL, divisor, 0), tern_scalar(g, x->type, 1), divisor);
        }
        tern_value *pivot_row = tern_div(g, tern_slice(g, e.rows, 1, k, 1, 1), divisor);
        e.rows = tern_where(g, tern_with(g, TERN_FN_EQUAL, row, (double)k), pivot_row,
                            tern_sub(g, e.rows, tern_mul(g, column, pivot_row)));
    }
    return e;
}

tern_value *tern_onnx_determinant(onnx_call *c) {
    tern_value *determinant = eliminate(c, false).determinant;
    tern_shape shape = c->in[0]->shape;
    shape.rank -= 2;
    return tern_reshape(c->graph, determinant, shape);
}

tern_value *tern_onnx_inverse(onnx_call *c) {
    tern_value *rows = eliminate(c, true).rows;
    int64_t side = tern_dim(rows, 1);
    return tern_reshape(c->graph, tern_slice(c->graph, rows, 2, side, side, 1), c->in[0]->shape);
}
