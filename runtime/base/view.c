/* Arithmetic on strided views, as in NumPy: transposing, slicing, broadcasting and, where the strides allow,
 * reshaping change only a view's shape, strides and offset, and never move an element. */
#include "base/view.h"

#include <stdlib.h>

tern_selection tern_select_all(const tern_shape *shape) {
    tern_selection selection = {.shape = *shape};
    for (int axis = 0; axis < TERN_MAX_RANK; axis++) {
        selection.source[axis] = axis;
        selection.step[axis] = 1;
    }
    return selection;
}

tern_view tern_view_ordered(const tern_shape *shape, tern_order order) {
    tern_view view = {.shape = *shape};
    int64_t stride = 1;
    for (int i = shape->rank - 1; i >= 0; i--) {
        view.strides[order.axes[i]] = stride;
        stride *= shape->dims[order.axes[i]];
    }
    return view;
}

tern_view tern_view_dense(const tern_shape *shape) {
    return tern_view_ordered(shape, TERN_ROW_MAJOR);
}

tern_view tern_view_select(const tern_view *view, const tern_selection *selection) {
    tern_view result = {.shape = selection->shape, .offset = tern_view_offset(view, selection->start)};
    for (int axis = 0; axis < result.shape.rank; axis++) {
        if (selection->source[axis] >= 0) {
            result.strides[axis] = view->strides[selection->source[axis]] * selection->step[axis];
        }
    }
    return result;
}

tern_view tern_view_permute(const tern_view *view, tern_order order) {
    tern_view result = *view;
    for (int axis = 0; axis < view->shape.rank; axis++) {
        result.shape.dims[axis] = view->shape.dims[order.axes[axis]];
        result.strides[axis] = view->strides[order.axes[axis]];
    }
    return result;
}

tern_view tern_view_slice(const tern_view *view, int axis, int64_t start, int64_t length) {
    tern_view result = *view;
    result.offset += start * view->strides[axis];
    result.shape.dims[axis] = length;
    return result;
}

tern_view tern_view_broadcast(const tern_view *view, const tern_shape *shape) {
    tern_view result = *view;
    for (int axis = 0; axis < shape->rank; axis++) {
        if (view->shape.dims[axis] == 1) {
            result.strides[axis] = 0;
        }
    }
    result.shape = *shape;
    return result;
}

/* Works from the innermost axis outwards, holding a run of `run` elements that are `stride` apart. Old axes are
 * merged into the run until the next new axis divides it, and that axis is then split off. An old axis can be merged
 * only if it continues the run's spacing. */
bool tern_view_reshape(const tern_view *view, const tern_shape *shape, tern_view *result) {
    tern_view reshaped = {.shape = *shape, .offset = view->offset};
    int64_t run = 1;
    int64_t stride = 1;
    int old_axis = view->shape.rank - 1;
    bool is_empty = tern_shape_elements(shape) == 0; /* Then any strides will do. */
    for (int axis = shape->rank - 1; axis >= 0 && !is_empty; axis--) {
        for (; run % shape->dims[axis] != 0; old_axis--) {
            if (view->shape.dims[old_axis] == 1) {
                continue;
            }
            if (run == 1) {
                stride = view->strides[old_axis];
            }
            if (view->strides[old_axis] != run * stride) {
                return false;
            }
            run *= view->shape.dims[old_axis];
        }
        reshaped.strides[axis] = stride;
        stride *= shape->dims[axis];
        run /= shape->dims[axis];
    }
    *result = reshaped;
    return true;
}

/* A stable insertion sort of the axes, by descending magnitude of stride. An axis of size 1, or a broadcast one,
 * takes the key of the axis before it. */
tern_order tern_view_order(const tern_view *view) {
    tern_order order = TERN_ROW_MAJOR;
    int64_t keys[TERN_MAX_RANK];
    int64_t key = INT64_MAX;
    for (int axis = 0; axis < view->shape.rank; axis++) {
        if (view->shape.dims[axis] > 1 && view->strides[axis] != 0) {
            key = llabs(view->strides[axis]);
        }
        keys[axis] = key;
        int place = axis;
        for (; place > 0 && keys[order.axes[place - 1]] < key; place--) {
            order.axes[place] = order.axes[place - 1];
        }
        order.axes[place] = axis;
    }
    return order;
}

bool tern_view_equal(const tern_view *a, const tern_view *b) {
    if (a->offset != b->offset || !tern_shape_equal(&a->shape, &b->shape)) {
        return false;
    }
    for (int axis = 0; axis < a->shape.rank; axis++) {
        if (a->shape.dims[axis] > 1 && a->strides[axis] != b->strides[axis]) {
            return false;
        }
    }
    return true;
}

int tern_view_innermost(const tern_view *view) {
    int innermost = -1;
    for (int axis = 0; axis < view->shape.rank; axis++) {
        bool moves_in_memory = view->shape.dims[axis] > 1 && view->strides[axis] != 0;
        if (moves_in_memory && (innermost < 0 || llabs(view->strides[axis]) < llabs(view->strides[innermost]))) {
            innermost = axis;
        }
    }
    return innermost;
}

bool tern_view_is_dense(const tern_view *view, tern_order order) {
    tern_view dense = tern_view_ordered(&view->shape, order);
    dense.offset = view->offset;
    return tern_view_equal(view, &dense);
}

int64_t tern_view_row_stride(const tern_view *view) {
    int last = view->shape.rank - 1;
    int64_t rows = tern_shape_product(&view->shape, 0, last);
    int64_t columns = last < 0 ? 1 : view->shape.dims[last];
    tern_view matrix;
    if (!tern_view_reshape(view, &TERN_SHAPE(rows, columns), &matrix)) {
        return 0;
    }
    if (columns > 1 && matrix.strides[1] != 1) {
        return 0;
    }
    if (rows == 1) {
        return columns;
    }
    return matrix.strides[0] >= columns ? matrix.strides[0] : 0;
}

int64_t tern_view_pixel_stride(const tern_view *view) {
    tern_view pixels = tern_view_permute(view, TERN_CHANNELS_LAST);
    return tern_view_row_stride(&pixels);
}

void tern_view_span(const tern_view *view, int64_t *begin, int64_t *end) {
    *begin = view->offset;
    *end = view->offset + 1;
    for (int axis = 0; axis < view->shape.rank; axis++) {
        int64_t reach = (view->shape.dims[axis] - 1) * view->strides[axis];
        if (view->strides[axis] < 0) {
            *begin += reach;
        } else {
            *end += reach;
        }
    }
}

/* Copies the size and stride of axis `from` over those of axis `to`, in every view. */
static void move_axis(tern_view *views, int count, int from, int to) {
    for (int i = 0; i < count; i++) {
        views[i].shape.dims[to] = views[i].shape.dims[from];
        views[i].strides[to] = views[i].strides[from];
    }
}

/* Coalesces axes: drops those of size 1, and merges each into the one outside it if the two are contiguous in every
 * view. */
void tern_views_simplify(tern_view *views, int count) {
    tern_order order = tern_view_order(&views[0]);
    for (int i = 0; i < count; i++) {
        views[i] = tern_view_permute(&views[i], order);
    }

    int rank = 0;
    for (int axis = 0; axis < views[0].shape.rank; axis++) {
        int64_t size = views[0].shape.dims[axis];
        if (size == 1) {
            continue;
        }
        bool merges = rank > 0;
        for (int i = 0; i < count && merges; i++) {
            merges = views[i].strides[rank - 1] == size * views[i].strides[axis];
        }
        if (merges) {
            rank--;
            size *= views[0].shape.dims[rank];
        }
        move_axis(views, count, axis, rank);
        for (int i = 0; i < count; i++) {
            views[i].shape.dims[rank] = size;
        }
        rank++;
    }
    /* Leading axes of size 1 make the rank up to two. */
    for (; rank < 2; rank++) {
        move_axis(views, count, 0, 1);
        for (int i = 0; i < count; i++) {
            views[i].shape.dims[0] = 1;
            views[i].strides[0] = 1;
        }
    }
    for (int i = 0; i < count; i++) {
        views[i].shape.rank = rank;
    }
}
