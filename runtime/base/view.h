/* Strided views: where each element of a tensor lies in a run of memory. Everything counts elements, not bytes. */
#ifndef TERN_BASE_VIEW_H
#define TERN_BASE_VIEW_H

#include "base/shape.h"

typedef struct tern_view {
    tern_shape shape;
    int64_t strides[TERN_MAX_RANK]; /* May be zero or negative. */
    int64_t offset;
} tern_view;

/* Axes from the outermost in memory to the innermost. */
typedef struct tern_order {
    int axes[TERN_MAX_RANK];
} tern_order;

#define TERN_ROW_MAJOR ((tern_order){{0, 1, 2, 3, 4, 5, 6, 7}})
#define TERN_CHANNELS_LAST ((tern_order){{0, 2, 3, 1, 4, 5, 6, 7}})

/* Any mix of transposing, slicing, broadcasting, and adding or removing axes. */
typedef struct tern_selection {
    tern_shape shape;
    int source[TERN_MAX_RANK];    /* For each new axis, the old one that it runs along, or -1 to repeat. */
    int64_t step[TERN_MAX_RANK];  /* For each new axis, how far it moves along its source. */
    int64_t start[TERN_MAX_RANK]; /* For each old axis, the index of the first element. */
} tern_selection;

/* The selection that changes nothing. */
tern_selection tern_select_all(const tern_shape *shape);

tern_view tern_view_dense(const tern_shape *shape);
tern_view tern_view_ordered(const tern_shape *shape, tern_order order);
tern_view tern_view_select(const tern_view *view, const tern_selection *selection);
tern_view tern_view_permute(const tern_view *view, tern_order order);
tern_view tern_view_slice(const tern_view *view, int axis, int64_t start, int64_t length);

/* Repeats axes of size 1 to fill `shape`, which has the same rank. */
tern_view tern_view_broadcast(const tern_view *view, const tern_shape *shape);

/* Fails if no strides give the same elements in the new shape. */
bool tern_view_reshape(const tern_view *view, const tern_shape *shape, tern_view *result);

/* The order of a view's axes in memory. An axis of size 1, or a broadcast one, goes just inside the axis before it. */
tern_order tern_view_order(const tern_view *view);

/* Whether both name the same elements in the same places. */
bool tern_view_equal(const tern_view *a, const tern_view *b);

/* The axis along which neighbours are closest in memory, or -1 if there is only one place. */
int tern_view_innermost(const tern_view *view);

/* Whether the elements are in this order with no gaps. */
bool tern_view_is_dense(const tern_view *view, tern_order order);

/* The distance between rows, if the last axis is contiguous and the rows are evenly spaced; otherwise 0. */
int64_t tern_view_row_stride(const tern_view *view);

/* The same for the pixels of an image [N, C, H, W] whose channels are contiguous. */
int64_t tern_view_pixel_stride(const tern_view *view);

/* The lowest offset, and one past the highest, of a view that is not empty. */
void tern_view_span(const tern_view *view, int64_t *begin, int64_t *end);

/* Rewrites views of one shape with the fewest axes, at least two, in the memory order of the first. */
void tern_views_simplify(tern_view *views, int count);

static inline int64_t tern_view_offset(const tern_view *view, const int64_t *at) {
    int64_t offset = view->offset;
    for (int axis = 0; axis < view->shape.rank; axis++) {
        offset += at[axis] * view->strides[axis];
    }
    return offset;
}

#endif
