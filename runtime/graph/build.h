/* Shorthand for building graphs: each function emits the nodes for one tensor operation, or folds them, and returns
 * the result. Axes are already within range and not negative. */
#ifndef TERN_GRAPH_BUILD_H
#define TERN_GRAPH_BUILD_H

#include "graph/graph.h"

/* ---- Constants ---- */

/* A scalar of the given type. */
tern_value *tern_scalar(tern_graph *graph, tern_type type, double number);
static inline tern_value *tern_real(tern_graph *graph, double number) {
    return tern_scalar(graph, TERN_FLOAT32, number);
}
tern_value *tern_integer(tern_graph *graph, int64_t number);

/* Copies a list. */
tern_value *tern_integers(tern_graph *graph, const int64_t *numbers, int count);

/* 0, 1, 2... along one axis of a tensor whose other axes have size 1. */
tern_value *tern_iota(tern_graph *graph, int64_t count, int axis, int rank);

/* Whether a value is a constant with one element, which is then left in `number`. */
bool tern_is_scalar(const tern_value *value, double *number);

/* A constant's elements in row-major order. */
float *tern_constant_reals(tern_graph *graph, const tern_value *value);

/* (constant - zeros) * scales, left pending so that the constant is not copied. The two are constant lists along
 * `axis`, or have one element. `zeros` may be NULL. */
tern_value *tern_scale_constant(tern_graph *graph, tern_value *constant, tern_value *scales, tern_value *zeros,
                                int axis);

/* ---- Pointwise, with NumPy's broadcasting ---- */

/* Arguments that the function does not take are NULL. */
tern_value *tern_apply(tern_graph *graph, tern_function function, tern_value *a, tern_value *b, tern_value *c);

static inline tern_value *tern_unary(tern_graph *graph, tern_function function, tern_value *a) {
    return tern_apply(graph, function, a, NULL, NULL);
}
static inline tern_value *tern_binary(tern_graph *graph, tern_function function, tern_value *a, tern_value *b) {
    return tern_apply(graph, function, a, b, NULL);
}
static inline tern_value *tern_add(tern_graph *graph, tern_value *a, tern_value *b) {
    return tern_binary(graph, TERN_FN_ADD, a, b);
}
static inline tern_value *tern_sub(tern_graph *graph, tern_value *a, tern_value *b) {
    return tern_binary(graph, TERN_FN_SUB, a, b);
}
static inline tern_value *tern_mul(tern_graph *graph, tern_value *a, tern_value *b) {
    return tern_binary(graph, TERN_FN_MUL, a, b);
}
static inline tern_value *tern_div(tern_graph *graph, tern_value *a, tern_value *b) {
    return tern_binary(graph, TERN_FN_DIV, a, b);
}
static inline tern_value *tern_less(tern_graph *graph, tern_value *a, tern_value *b) {
    return tern_binary(graph, TERN_FN_LESS, a, b);
}
static inline tern_value *tern_where(tern_graph *graph, tern_value *condition, tern_value *a, tern_value *b) {
    return tern_apply(graph, TERN_FN_SELECT, condition, a, b);
}

/* Applies a binary function to `a` and a scalar of the same type. */
tern_value *tern_with(tern_graph *graph, tern_function function, tern_value *a, double number);
tern_value *tern_clip(tern_graph *graph, tern_value *a, double low, double high);

/* Converts as ONNX's Cast does, except that a run keeps all reals in FP32. */
tern_value *tern_cast(tern_graph *graph, tern_value *value, tern_type type);

/* The same, for the result of integer arithmetic that was done in reals. A run fails if that may have been rounded. */
tern_value *tern_cast_exactly(tern_graph *graph, tern_value *value, tern_type type);

/* Brings the result of integer arithmetic back into the range of its type. If that has 64 bits, it is marked so that a
 * run checks that it fits 32. */
tern_value *tern_wrap(tern_graph *graph, tern_value *value);

/* ---- Rearranging ---- */

/* The same elements under another type of the same kind. */
tern_value *tern_retype(tern_graph *graph, tern_value *value, tern_type type);

tern_value *tern_reshape(tern_graph *graph, tern_value *value, tern_shape shape);

/* Reshapes axes `begin` to `end - 1` into one. */
tern_value *tern_merge_axes(tern_graph *graph, tern_value *value, int begin, int end);

/* Reshapes one axis into several. */
tern_value *tern_split_axis(tern_graph *graph, tern_value *value, int axis, tern_shape parts);

tern_value *tern_transpose(tern_graph *graph, tern_value *value, tern_order order);
tern_value *tern_swap_axes(tern_graph *graph, tern_value *value, int a, int b);
tern_value *tern_unsqueeze(tern_graph *graph, tern_value *value, int axis);

/* Takes one position of an axis, and removes the axis. */
tern_value *tern_pick(tern_graph *graph, tern_value *value, int axis, int64_t position);

tern_value *tern_slice(tern_graph *graph, tern_value *value, int axis, int64_t start, int64_t length, int64_t step);
tern_value *tern_reverse(tern_graph *graph, tern_value *value, int axis);

/* Adds leading axes of size 1. */
tern_value *tern_raise_rank(tern_graph *graph, tern_value *value, int rank);
tern_value *tern_broadcast(tern_graph *graph, tern_value *value, tern_shape shape);

/* Lays a list, or a single element, along one axis of a tensor whose other axes have size 1. */
tern_value *tern_along(tern_graph *graph, tern_value *list, int axis, int rank);

tern_value *tern_concat(tern_graph *graph, tern_value *const *values, int count, int axis);

/* Takes whole slices of `data` along `axis`, which the axes of `indices` replace. */
tern_value *tern_take(tern_graph *graph, tern_value *data, tern_value *indices, int axis);

/* ---- Rows and matrices ---- */

tern_value *tern_reduce(tern_graph *graph, tern_value *value, tern_reduction kind, int axis);

/* The best `k` along an axis, in order, and their positions. */
typedef struct tern_best {
    tern_value *values;
    tern_value *positions;
} tern_best;
tern_best tern_topk(tern_graph *graph, tern_value *value, int axis, int64_t k, bool largest);

/* NumPy's matmul, on reals. */
tern_value *tern_matmul(tern_graph *graph, tern_value *a, tern_value *b);

/* ---- Attention ---- */

/* Writes `rows` into `count` targets, which is one or two, and replaces those with the results. `positions` need only
 * broadcast to the rows. */
void tern_update(tern_graph *graph, tern_value **targets, tern_value *const *rows, int count, tern_value *positions,
                 int axis);

/* A matmul of [batch, heads, rows, columns], in which several heads of `a` may share each head of `b`. */
tern_value *tern_grouped_matmul(tern_graph *graph, tern_value *a, tern_value *b);

/* Brings scores smoothly within plus or minus `cap`, unless that is 0. */
tern_value *tern_cap_scores(tern_graph *graph, tern_value *scores, float cap);

/* Emits the two matmuls and the softmax that the attention primitive stands for. `in` has its operands. */
tern_value *tern_attention_in_parts(tern_graph *graph, const tern_attention_params *params, tern_value *const *in,
                                    float cap);

/* ---- Sizes that depend on the data ---- */

/* The same elements with another count, or with none if `count` is NULL. A constant count is applied at once. */
tern_value *tern_recount(tern_graph *graph, tern_value *value, tern_value *count, int axis);

/* Overwrites the rows past the count, and drops it. */
tern_value *tern_fill_unused_rows(tern_graph *graph, tern_value *value, double filler);

/* The counted positions where a list is not 0. If more than `capacity` are found, the overflow flag is raised. */
tern_value *tern_compact(tern_graph *graph, tern_value *mask, int64_t capacity);

/* Indices of the counted rows of `data`, with negative ones counted from the last. A run fails if it needs a row that
 * is past the count. */
tern_value *tern_checked_rows(tern_graph *graph, tern_value *indices, const tern_value *data);

/* The most that a one-element integer can be, if it follows from counts and constants; otherwise TERN_UNBOUNDED. */
#define TERN_UNBOUNDED INT64_MAX
int64_t tern_upper_bound(const tern_value *value);

/* The true length of an axis, as a list of one. */
tern_value *tern_length(tern_graph *graph, const tern_value *value, int axis);

/* A concat whose pieces may be counted along its own axis. */
tern_value *tern_join_rows(tern_graph *graph, tern_value *const *values, int count, int axis);

/* Makes a run report that rows were dropped whenever `flag` is not 0. */
void tern_note_overflow(tern_graph *graph, tern_value *flag);

#endif
