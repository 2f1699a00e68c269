/* Builders for gathers, reductions, top-k and matmul. */
#include "graph/build.h"
#include "graph/unsigned.h"

/* Whether constant indices are evenly spaced, and so are just a slice. It refuses one that is out of range. */
static bool is_progression(tern_graph *graph, const tern_value *list, int64_t size, int64_t *start, int64_t *stride) {
    bool is_evenly_spaced = true;
    tern_spend(graph, (double)tern_elements(list));
    for (int64_t i = 0; i < tern_dim(list, 0); i++) {
        int64_t index = tern_array_integer(list->constant, &i);
        if (index < -size || index >= size) {
            tern_refuse(graph->job, "index %lld is outside an axis of size %lld", (long long)index, (long long)size);
        }
        if (index < 0) {
            index += size;
        }
        if (i == 0) {
            *start = index;
        }
        if (i == 1) {
            *stride = index - *start;
        }
        is_evenly_spaced = is_evenly_spaced && index == *start + i * *stride;
    }
    return is_evenly_spaced;
}

tern_value *tern_take(tern_graph *graph, tern_value *data, tern_value *indices, int axis) {
    if (tern_is_real(indices)) {
        tern_refuse(graph->job, "the indices must be integers, not %s", tern_type_name(indices->type));
    }
    tern_value *list = tern_merge_axes(graph, indices, 0, tern_rank(indices));
    bool is_counted = data->count && data->count_axis == axis;
    int64_t start = 0;
    int64_t stride = 1;
    if (list->constant && !list->count && !is_counted &&
        is_progression(graph, list, tern_dim(data, axis), &start, &stride)) {
        if (tern_rank(indices) == 0) {
            return tern_pick(graph, data, axis, start);
        }
        return tern_split_axis(graph, tern_slice(graph, data, axis, start, tern_dim(list, 0), stride), axis,
                               indices->shape);
    }
    if (is_counted && indices->guard != TERN_GUARD_ROW) { /* Negative indices count from the last valid row. */
        list = tern_where(graph, tern_with(graph, TERN_FN_LESS, list, 0), tern_add(graph, list, data->count), list);
    }
    tern_shape shape = data->shape;
    shape.dims[axis] = tern_dim(list, 0);
    list = tern_broadcast(graph, tern_along(graph, list, axis, shape.rank), shape);
    tern_value *taken = TERN_EMIT(graph, TERN_OP_GATHER, &(tern_params){.gather = {axis}}, data, list);
    return tern_split_axis(graph, taken, axis, indices->shape);
}

tern_value *tern_reduce(tern_graph *graph, tern_value *value, tern_reduction kind, int axis) {
    if (value->type != TERN_UINT32 || kind == TERN_REDUCE_SUM || kind == TERN_REDUCE_PRODUCT || value->constant) {
        return TERN_EMIT(graph, TERN_OP_REDUCE, (&(tern_params){.reduce = {axis, kind}}), value);
    }
    tern_value *result = tern_reduce(graph, tern_to_signed_order(graph, value), kind, axis);
    return kind == TERN_REDUCE_MAX || kind == TERN_REDUCE_MIN ? tern_from_signed_order(graph, result) : result;
}

tern_best tern_topk(tern_graph *graph, tern_value *value, int axis, int64_t k, bool largest) {
    if (value->type == TERN_UINT32) {
        tern_best best = tern_topk(graph, tern_to_signed_order(graph, value), axis, k, largest);
        return (tern_best){tern_from_signed_order(graph, best.values), best.positions};
    }
    tern_node *node = tern_graph_add(graph, TERN_OP_TOPK, &(tern_params){.topk = {axis, (int)k, largest}}, &value, 1);
    return (tern_best){node->outputs[0], node->outputs[1]};
}

tern_value *tern_matmul(tern_graph *graph, tern_value *a, tern_value *b) {
    if (tern_rank(a) == 0 || tern_rank(b) == 0) {
        tern_refuse(graph->job, "a scalar is not a matrix");
    }
    if (tern_rank(b) == 1) {
        tern_value *column = tern_matmul(graph, a, tern_unsqueeze(graph, b, 1));
        return tern_pick(graph, column, tern_rank(column) - 1, 0);
    }
    if (tern_rank(a) == 1) {
        tern_value *row = tern_matmul(graph, tern_unsqueeze(graph, a, 0), b);
        return tern_pick(graph, row, tern_rank(row) - 2, 0);
    }
    int rank = (int)tern_max(tern_rank(a), tern_rank(b));
    /* Only the second operand can be prepacked, so a constant first one changes sides: A x B = (B' x A')'. */
    if (a->constant && !b->constant && tern_rank(a) == 2) {
        tern_value *flipped =
            tern_matmul(graph, tern_swap_axes(graph, b, rank - 2, rank - 1), tern_swap_axes(graph, a, 0, 1));
        return tern_swap_axes(graph, flipped, rank - 2, rank - 1);
    }
    /* Unless `b` is one constant matrix, the primitive needs the same batch axes on both operands. */
    if (!b->constant || tern_rank(b) != 2) {
        a = tern_raise_rank(graph, a, rank);
        b = tern_raise_rank(graph, b, rank);
        tern_shape a_shape = a->shape;
        tern_shape b_shape = b->shape;
        for (int axis = 0; axis < rank - 2; axis++) {
            if (a_shape.dims[axis] == 1) {
                a_shape.dims[axis] = b_shape.dims[axis];
            }
            if (b_shape.dims[axis] == 1) {
                b_shape.dims[axis] = a_shape.dims[axis];
            }
        }
        a = tern_broadcast(graph, a, a_shape);
        b = tern_broadcast(graph, b, b_shape);
    }
    return TERN_EMIT(graph, TERN_OP_MATMUL, NULL, a, b);
}
