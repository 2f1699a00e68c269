/* Builders for views, reshapes and concats, which rearrange elements without computing. Each transpose, slice or
 * broadcast is one tern_selection. */
#include "graph/build.h"

/* Emits a view, unless it would change nothing. */
static tern_value *select_from(tern_graph *graph, tern_value *value, const tern_selection *selection) {
    tern_view all = tern_view_dense(&value->shape);
    tern_view selected = tern_view_select(&all, selection);
    if (!value->count && tern_view_equal(&all, &selected)) {
        return value;
    }
    return TERN_EMIT(graph, TERN_OP_VIEW, &(tern_params){.view = *selection}, value);
}

static void require_rank(tern_graph *graph, int rank) {
    if (rank > TERN_MAX_RANK) {
        tern_refuse(graph->job, "a tensor would have %d axes; the limit is %d", rank, TERN_MAX_RANK);
    }
}

tern_value *tern_retype(tern_graph *graph, tern_value *value, tern_type type) {
    tern_value *result = TERN_EMIT(graph, TERN_OP_VIEW, &(tern_params){.view = tern_select_all(&value->shape)}, value);
    result->type = type;
    return result;
}

tern_value *tern_reshape(tern_graph *graph, tern_value *value, tern_shape shape) {
    if (tern_shape_equal(&value->shape, &shape)) {
        return value;
    }
    return TERN_EMIT(graph, TERN_OP_RESHAPE, &(tern_params){.reshape = shape}, value);
}

/* Reshapes axes `begin` to `end - 1` into `new_axes`. */
static tern_value *replace_axes(tern_graph *graph, tern_value *value, int begin, int end, tern_shape new_axes) {
    require_rank(graph, tern_rank(value) - (end - begin) + new_axes.rank);
    tern_shape shape = value->shape;
    shape.rank = begin;
    for (int axis = 0; axis < new_axes.rank; axis++) {
        shape.dims[shape.rank++] = new_axes.dims[axis];
    }
    for (int axis = end; axis < tern_rank(value); axis++) {
        shape.dims[shape.rank++] = tern_dim(value, axis);
    }
    return tern_reshape(graph, value, shape);
}

tern_value *tern_merge_axes(tern_graph *graph, tern_value *value, int begin, int end) {
    return replace_axes(graph, value, begin, end, TERN_SHAPE(tern_shape_product(&value->shape, begin, end)));
}

tern_value *tern_split_axis(tern_graph *graph, tern_value *value, int axis, tern_shape parts) {
    return replace_axes(graph, value, axis, axis + 1, parts);
}

tern_value *tern_transpose(tern_graph *graph, tern_value *value, tern_order order) {
    tern_selection selection = tern_select_all(&value->shape);
    for (int axis = 0; axis < tern_rank(value); axis++) {
        selection.source[axis] = order.axes[axis];
        selection.shape.dims[axis] = tern_dim(value, order.axes[axis]);
    }
    return select_from(graph, value, &selection);
}

tern_value *tern_swap_axes(tern_graph *graph, tern_value *value, int a, int b) {
    tern_order order = TERN_ROW_MAJOR;
    order.axes[a] = b;
    order.axes[b] = a;
    return tern_transpose(graph, value, order);
}

tern_value *tern_unsqueeze(tern_graph *graph, tern_value *value, int axis) {
    require_rank(graph, tern_rank(value) + 1);
    tern_selection selection = tern_select_all(&value->shape);
    selection.shape.rank++;
    for (int i = tern_rank(value); i >= axis; i--) {
        bool is_new = i == axis;
        selection.source[i] = is_new ? -1 : i - 1;
        selection.shape.dims[i] = is_new ? 1 : tern_dim(value, i - 1);
    }
    return select_from(graph, value, &selection);
}

tern_value *tern_pick(tern_graph *graph, tern_value *value, int axis, int64_t position) {
    tern_selection selection = tern_select_all(&value->shape);
    selection.start[axis] = position;
    selection.shape.rank--;
    for (int i = axis; i < selection.shape.rank; i++) {
        selection.source[i] = i + 1;
        selection.shape.dims[i] = tern_dim(value, i + 1);
    }
    return select_from(graph, value, &selection);
}

tern_value *tern_slice(tern_graph *graph, tern_value *value, int axis, int64_t start, int64_t length, int64_t step) {
    tern_selection selection = tern_select_all(&value->shape);
    selection.start[axis] = length > 0 ? start : 0;
    selection.step[axis] = length > 1 ? step : 1;
    selection.shape.dims[axis] = length;
    return select_from(graph, value, &selection);
}

tern_value *tern_reverse(tern_graph *graph, tern_value *value, int axis) {
    return tern_slice(graph, value, axis, tern_dim(value, axis) - 1, tern_dim(value, axis), -1);
}

tern_value *tern_broadcast(tern_graph *graph, tern_value *value, tern_shape shape) {
    if (tern_shape_equal(&value->shape, &shape)) {
        return value;
    }
    tern_selection selection = tern_select_all(&shape);
    int added = shape.rank - tern_rank(value);
    bool fits = added >= 0;
    for (int axis = 0; axis < shape.rank && fits; axis++) {
        bool keeps = axis >= added && tern_dim(value, axis - added) == shape.dims[axis];
        selection.source[axis] = keeps ? axis - added : -1;
        fits = keeps || axis < added || tern_dim(value, axis - added) == 1;
    }
    if (!fits) {
        tern_refuse(graph->job, "%s does not broadcast to %s", TERN_SHAPE_OF(value), tern_shape_text(&shape).text);
    }
    return select_from(graph, value, &selection);
}

tern_value *tern_raise_rank(tern_graph *graph, tern_value *value, int rank) {
    require_rank(graph, rank);
    int added = rank - tern_rank(value);
    if (added <= 0) {
        return value;
    }
    tern_shape shape = {.rank = rank};
    for (int axis = 0; axis < rank; axis++) {
        shape.dims[axis] = axis < added ? 1 : tern_dim(value, axis - added);
    }
    return tern_broadcast(graph, value, shape);
}

tern_value *tern_along(tern_graph *graph, tern_value *list, int axis, int rank) {
    list = tern_reshape(graph, list, TERN_SHAPE(tern_elements(list)));
    return tern_swap_axes(graph, tern_raise_rank(graph, list, rank), axis, rank - 1);
}

tern_value *tern_concat(tern_graph *graph, tern_value *const *values, int count, int axis) {
    tern_value **pieces = TERN_NEW(graph->job, tern_value *, count);
    int kept = 0;
    for (int i = 0; i < count; i++) {
        if (tern_rank(values[i]) <= axis || tern_dim(values[i], axis) > 0) {
            pieces[kept++] = values[i];
        }
    }
    if (kept <= 1) {
        return kept ? pieces[0] : values[0];
    }
    return tern_graph_add(graph, TERN_OP_CONCAT, &(tern_params){.concat = {axis}}, pieces, kept)->outputs[0];
}

tern_value *tern_recount(tern_graph *graph, tern_value *value, tern_value *count, int axis) {
    if (!count && !value->count) {
        return value;
    }
    tern_value *result = tern_retype(graph, value, value->type);
    double rows;
    result->count = NULL;
    if (count && tern_is_scalar(count, &rows)) {
        return tern_slice(graph, result, axis, 0, (int64_t)rows, 1);
    }
    /* A counted axis of size 1 could not be told from other such axes, or from a broadcast, so it is widened to 2. */
    if (count && tern_dim(result, axis) == 1) {
        tern_shape roomier = result->shape;
        roomier.dims[axis] = 2;
        result = tern_broadcast(graph, result, roomier);
    }
    if (count) {
        count->capacity = tern_dim(result, axis);
    }
    result->count = count;
    result->count_axis = axis;
    return result;
}
