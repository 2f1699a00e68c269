/* Gathers and scatters: operators that move elements to or from positions that a tensor names. The ND forms flatten
 * their index tuples into row-major positions, so that the primitives need only one axis. */
#include "graph/passes/rewrite.h"
#include "onnx/import/operator.h"
#include "onnx/ops/attention.h"

/* Along a counted axis, a clamped index would give a row that was rejected, so it is checked instead. Indices that are
 * counted themselves are what NMS, NonZero or TopK chose among those very rows, and checking them would only add
 * launches. */
static tern_value *checked_if_counted(tern_graph *g, tern_value *indices, const tern_value *data, int axis) {
    bool is_counted = data->count && data->count_axis == axis;
    return is_counted && !indices->count && !tern_is_real(indices) ? tern_checked_rows(g, indices, data) : indices;
}

tern_value *tern_onnx_checked_if_decoding(tern_graph *g, tern_value *indices, const tern_value *table, int axis) {
    const bool are_tokens = g->cache_end && tern_source_of(indices) == g->checked_tokens;
    if (!g->cache_end || are_tokens || indices->constant || tern_is_real(indices) || tern_dim(table, axis) == 0) {
        return indices;
    }
    const double rows = (double)tern_dim(table, axis);
    tern_value *checked = tern_apply(g, TERN_FN_CLAMP, indices, tern_scalar(g, indices->type, -rows),
                                     tern_scalar(g, indices->type, rows - 1));
    checked->guard = TERN_GUARD_POSITION;
    return checked;
}

static tern_value *gather(onnx_call *c) {
    int axis = tern_onnx_axis(c, 0);
    tern_value *indices = tern_onnx_checked_if_decoding(c->graph, c->in[1], c->in[0], axis);
    return tern_take(c->graph, c->in[0], checked_if_counted(c->graph, indices, c->in[0], axis), axis);
}

/* Makes negative indices count from the end of an axis of `data`. */
static tern_value *resolve_negative(tern_graph *g, tern_value *indices, const tern_value *data, int axis) {
    tern_value *size = data->count && data->count_axis == axis ? tern_pick(g, data->count, 0, 0)
                                                               : tern_integer(g, tern_dim(data, axis));
    return tern_where(g, tern_with(g, TERN_FN_LESS, indices, 0), tern_add(g, indices, size), indices);
}

/* Along any other axis, GatherElements takes as many rows of the data as the indices have. If that axis is counted, the
 * last of them is checked. The result is the same indices, but it depends on the check, which keeps that in the graph.
 */
static tern_value *checked_across(tern_graph *g, tern_value *indices, const tern_value *data) {
    int64_t rows = tern_dim(indices, data->count_axis);
    bool follows_a_count = indices->count && indices->count_axis == data->count_axis;
    if (rows == 0 || follows_a_count) {
        return indices;
    }
    tern_value *last_row = tern_checked_rows(g, tern_integer(g, rows - 1), data);
    return tern_where(g, tern_with(g, TERN_FN_LESS, last_row, 0), tern_scalar(g, indices->type, 0), indices);
}

static tern_value *gather_elements(onnx_call *c) {
    int axis = tern_onnx_axis(c, 0);
    tern_value *indices = checked_if_counted(c->graph, c->in[1], c->in[0], axis);
    if (c->in[0]->count) {
        indices = resolve_negative(c->graph, indices, c->in[0], axis);
    }
    if (c->in[0]->count && c->in[0]->count_axis != axis && tern_rank(indices) == tern_rank(c->in[0])) {
        indices = checked_across(c->graph, indices, c->in[0]);
    }
    return TERN_EMIT(c->graph, TERN_OP_GATHER, &(tern_params){.gather = {axis}}, c->in[0], indices);
}

/* Turns index tuples, which address the axes of the data from `first` on, into row-major positions within those axes.
 * Stores the length of a tuple. If `clamps`, an index out of range is clamped, as a gather needs; otherwise the whole
 * position is put out of range, so that a scatter skips it. */
static tern_value *flatten_tuples(const onnx_call *c, int first, bool clamps, int *length) {
    tern_graph *g = c->graph;
    tern_value *data = c->in[0];
    tern_value *tuples = c->in[1];
    tern_value *position = NULL;
    tern_value *valid = NULL;
    int last = tern_rank(tuples) - 1;
    if (first < 0 || last < first || tern_dim(tuples, last) < 1 || tern_dim(tuples, last) > tern_rank(data) - first) {
        tern_refuse(c->job, "indices %s do not fit data %s", TERN_SHAPE_OF(tuples), TERN_SHAPE_OF(data));
    }
    *length = (int)tern_dim(tuples, last);
    if (*length == 1 && !data->count) {
        return tern_pick(g, tuples, last, 0);
    }
    for (int i = 0; i < *length; i++) {
        double size = (double)tern_dim(data, first + i);
        tern_value *given = tern_pick(g, tuples, last, i);
        if (clamps) {
            given = checked_if_counted(g, given, data, first + i);
        }
        given = resolve_negative(g, given, data, first + i);
        tern_value *index = tern_clip(g, given, 0, size - 1);
        tern_value *inside = tern_binary(g, TERN_FN_EQUAL, given, index);
        position = position ? tern_add(g, tern_with(g, TERN_FN_MUL, position, size), index) : index;
        valid = valid ? tern_binary(g, TERN_FN_AND, valid, inside) : inside;
    }
    return clamps ? position : tern_where(g, valid, position, tern_integer(g, TERN_MAX_ELEMENTS));
}

/* Repeats positions over the axes of `data` that follow their own. */
static tern_value *broadcast_positions(tern_graph *g, tern_value *positions, const tern_value *data) {
    tern_shape shape = data->shape;
    int axis = tern_rank(positions) - 1;
    shape.dims[axis] = tern_dim(positions, axis);
    while (tern_rank(positions) < shape.rank) {
        positions = tern_unsqueeze(g, positions, tern_rank(positions));
    }
    return tern_broadcast(g, positions, shape);
}

static tern_value *gather_nd(onnx_call *c) {
    tern_graph *g = c->graph;
    int batch_rank = tern_onnx_int(c, "batch_dims", 0);
    int tuple_length;
    tern_value *positions = flatten_tuples(c, batch_rank, true, &tuple_length);
    tern_value *data = c->in[0];
    if (data->count && data->count_axis >= batch_rank && data->count_axis < batch_rank + tuple_length) {
        data = tern_recount(g, data, NULL, 0);
    }
    data = tern_merge_axes(g, data, batch_rank, batch_rank + tuple_length);
    tern_value *list = broadcast_positions(g, tern_merge_axes(g, positions, batch_rank, tern_rank(positions)), data);
    tern_shape index_shape = {.rank = tern_rank(positions) - batch_rank};
    for (int axis = 0; axis < index_shape.rank; axis++) {
        index_shape.dims[axis] = tern_dim(positions, batch_rank + axis);
    }
    tern_value *gathered = TERN_EMIT(g, TERN_OP_GATHER, &(tern_params){.gather = {batch_rank}}, data, list);
    return tern_split_axis(g, gathered, batch_rank, index_shape);
}

static tern_value *emit_scatter(const onnx_call *c, tern_value *data, tern_value *indices, tern_value *updates,
                                int axis) {
    static const tern_reduction kinds[] = {TERN_REDUCE_NONE, TERN_REDUCE_SUM, TERN_REDUCE_PRODUCT, TERN_REDUCE_MAX,
                                           TERN_REDUCE_MIN};
    tern_params params = {.scatter = {axis, kinds[tern_onnx_choice(c, "reduction", "none add mul max min")]}};
    if (tern_elements(indices) == 0) {
        return data;
    }
    if (params.scatter.kind == TERN_REDUCE_NONE && !indices->count && tern_source_of(data)->cache) {
        tern_update(c->graph, &data, &updates, 1, indices, axis); /* A static cache, whose positions never repeat. */
        return data;
    }
    bool takes_extreme = params.scatter.kind == TERN_REDUCE_MAX || params.scatter.kind == TERN_REDUCE_MIN;
    if (data->type == TERN_UINT32 && takes_extreme) {
        tern_refuse(c->job, "tern cannot scatter the maximum or minimum of uint32; cast it to int32 first");
    }
    if (indices->count) { /* Unused rows point out of range, and so are skipped. */
        int count_axis = indices->count_axis;
        int64_t rows = tern_dim(indices, count_axis);
        if (count_axis != axis && tern_rank(data) == tern_rank(indices)) {
            rows = tern_min(rows, tern_dim(data, count_axis));
        }
        if (!tern_shape_equal(&indices->shape, &updates->shape)) {
            tern_refuse(c->job, "the updates (%s) must be shaped as the indices (%s)", TERN_SHAPE_OF(updates),
                        TERN_SHAPE_OF(indices));
        }
        indices =
            tern_slice(c->graph, tern_fill_unused_rows(c->graph, indices, TERN_MAX_ELEMENTS), count_axis, 0, rows, 1);
        updates = tern_slice(c->graph, tern_recount(c->graph, updates, NULL, 0), count_axis, 0, rows, 1);
    }
    tern_value *result = TERN_EMIT(c->graph, TERN_OP_SCATTER, &params, data, indices, updates);
    return params.scatter.kind == TERN_REDUCE_NONE ? result : tern_wrap(c->graph, result);
}

static tern_value *scatter_elements(onnx_call *c) {
    int axis = tern_onnx_axis(c, 0);
    tern_value *indices = c->in[0]->count ? resolve_negative(c->graph, c->in[1], c->in[0], axis) : c->in[1];
    return emit_scatter(c, c->in[0], indices, c->in[2], axis);
}

static tern_value *scatter_nd(onnx_call *c) {
    tern_graph *g = c->graph;
    int tuple_length;
    tern_value *positions = flatten_tuples(c, 0, false, &tuple_length);
    tern_value *data = tern_merge_axes(g, c->in[0], 0, tuple_length);
    tern_value *list = broadcast_positions(g, tern_merge_axes(g, positions, 0, tern_rank(positions)), data);
    return tern_reshape(g, emit_scatter(c, data, list, tern_reshape(g, c->in[2], list->shape), 0), c->in[0]->shape);
}

static tern_value *one_hot(onnx_call *c) {
    tern_graph *g = c->graph;
    double depth;
    if (!tern_is_scalar(tern_onnx_fixed(c, 1), &depth) || !(depth >= 1 && depth <= TERN_MAX_ELEMENTS) ||
        tern_elements(c->in[2]) != 2) {
        tern_refuse(c->job, "the depth must be one positive number, and there must be two values");
    }
    int rank = tern_rank(c->in[0]) + 1;
    int axis = tern_onnx_check_axis(c, tern_onnx_int(c, "axis", -1), rank);
    tern_value *classes = tern_iota(g, (int64_t)depth, axis, rank);
    tern_value *values = tern_along(g, c->in[2], 0, 1);
    tern_value *indices =
        resolve_negative(g, tern_unsqueeze(g, tern_cast(g, c->in[0], TERN_INT64), axis), classes, axis);
    return tern_where(g, tern_binary(g, TERN_FN_EQUAL, indices, classes), tern_pick(g, values, 0, 1),
                      tern_pick(g, values, 0, 0));
}

static tern_value *reverse_sequence(onnx_call *c) {
    tern_graph *g = c->graph;
    tern_value *x = c->in[0];
    tern_onnx_refuse_counts(c);
    int rank = tern_rank(x);
    int time_axis = tern_onnx_check_axis(c, tern_onnx_int(c, "time_axis", 0), rank);
    int batch_axis = tern_onnx_check_axis(c, tern_onnx_int(c, "batch_axis", 1), rank);
    if (time_axis == batch_axis || tern_elements(c->in[1]) != tern_dim(x, batch_axis)) {
        tern_refuse(c->job, "time and the batch must be two axes of %s, with a length for each row of the batch",
                    TERN_SHAPE_OF(x));
    }
    tern_value *times = tern_iota(g, tern_dim(x, time_axis), time_axis, rank);
    tern_value *lengths = tern_along(g, c->in[1], batch_axis, rank);
    tern_value *mirrored = tern_sub(g, tern_with(g, TERN_FN_SUB, lengths, 1), times);
    tern_value *sources = tern_where(g, tern_less(g, times, lengths), mirrored, times);
    return TERN_EMIT(g, TERN_OP_GATHER, &(tern_params){.gather = {time_axis}}, x, tern_broadcast(g, sources, x->shape));
}

#define GATHER_LIMITS                                                                                                  \
    "At run time, an index out of range is clamped. A fixed list of them fails the run if it needs a row that NMS or " \
    "NonZero did not give"

const onnx_operator tern_onnx_indexing[] = {
    {"Gather", 2, gather, 0, GATHER_LIMITS},
    {"GatherElements", 2, gather_elements, 0, GATHER_LIMITS},
    {"GatherND", 2, gather_nd, 0, GATHER_LIMITS},
    {"OneHot", 3, one_hot, 0, NULL},
    {"ReverseSequence", 2, reverse_sequence, 0, NULL},
    {"Scatter", 3, scatter_elements, 0, "An index out of range is skipped"},
    {"ScatterElements", 3, scatter_elements, 0, "An index out of range is skipped"},
    {"ScatterND", 3, scatter_nd, 0, "An index out of range is skipped"},
    {0},
};
