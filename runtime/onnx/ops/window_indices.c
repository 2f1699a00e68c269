/* MaxPool's indices, MaxUnpool and Col2Im. The first and the last build an im2col table of the position that each tap
 * of each window reads, and gather or scatter through it. */
#include "onnx/import/operator.h"

#include <float.h>
#include <math.h>

/* The windows over an image [N, C, ...]. */
typedef struct window_grid {
    tern_shape image;
    tern_window windows[TERN_MAX_RANK]; /* For each spatial axis of the image; only a window's first axis is used. */
    int64_t counts[TERN_MAX_RANK];      /* How many windows fit along each spatial axis. */
} window_grid;

static int64_t plane_size(const window_grid *grid) {
    return tern_shape_product(&grid->image, 2, grid->image.rank);
}

/* Returns the im2col table, as [taps, windows]: the position within a plane that each tap reads, or the plane's size if
 * it reads padding. */
static tern_value *tap_positions(tern_graph *g, const window_grid *grid, bool column_major) {
    int axes = grid->image.rank - 2;
    tern_value *outside = tern_integer(g, plane_size(grid));
    tern_value *positions = tern_integer(g, 0);
    for (int axis = 2; axis < grid->image.rank; axis++) {
        const tern_window *window = &grid->windows[axis];
        tern_value *taps =
            tern_with(g, TERN_FN_MUL, tern_iota(g, window->kernel[0], axis - 2, 2 * axes), window->dilation[0]);
        tern_value *starts =
            tern_with(g, TERN_FN_MUL, tern_iota(g, grid->counts[axis], axes + axis - 2, 2 * axes), window->stride[0]);
        tern_value *coordinate = tern_add(g, tern_with(g, TERN_FN_SUB, taps, window->pad_begin[0]), starts);
        tern_value *inside =
            tern_binary(g, TERN_FN_EQUAL, coordinate, tern_clip(g, coordinate, 0, (double)grid->image.dims[axis] - 1));
        int64_t stride = column_major ? tern_shape_product(&grid->image, 2, axis)
                                      : tern_shape_product(&grid->image, axis + 1, grid->image.rank);
        tern_value *term = tern_where(g, inside, tern_mul(g, coordinate, tern_integer(g, stride)), outside);
        positions = tern_binary(g, TERN_FN_MIN, tern_add(g, positions, term), outside);
    }
    return tern_merge_axes(g, tern_merge_axes(g, positions, axes, 2 * axes), 0, axes);
}

tern_value *tern_onnx_max_positions(const onnx_call *c, const tern_value *result) {
    tern_graph *g = c->graph;
    tern_onnx_refuse_counts(c);
    window_grid grid = {.image = c->in[0]->shape};
    for (int axis = 2; axis < grid.image.rank; axis++) {
        grid.windows[axis] = tern_onnx_window_along(c, &grid.image, axis, 0, false);
        grid.counts[axis] = tern_dim(result, axis);
    }
    /* One more element of -inf after each plane stands for the padding. Pixels are raised to -FLT_MAX, so that even one
     * of -inf beats it. */
    tern_value *planes = tern_merge_axes(g, tern_merge_axes(g, c->in[0], 2, grid.image.rank), 0, 2);
    planes = tern_with(g, TERN_FN_MAX, tern_cast(g, planes, TERN_FLOAT32), -FLT_MAX);
    planes = tern_onnx_pad_with(c, planes, (tern_pad_params){.after = {0, 1}}, -INFINITY);
    tern_value *positions = tap_positions(g, &grid, false);
    tern_value *best_tap =
        tern_pick(g, tern_reduce(g, tern_take(g, planes, positions, 1), TERN_REDUCE_ARG_MAX, 1), 1, 0);
    if (tern_onnx_int(c, "storage_order", 0)) {
        positions = tap_positions(g, &grid, true);
    }
    tern_value *within_plane = TERN_EMIT(g, TERN_OP_GATHER, &(tern_params){.gather = {0}}, positions, best_tap);
    tern_value *plane_starts = tern_mul(g, tern_iota(g, tern_dim(planes, 0), 0, 2), tern_integer(g, plane_size(&grid)));
    return tern_reshape(g, tern_add(g, plane_starts, within_plane), result->shape);
}

/* Scatters along the last axis of a tensor of zeros with the given shape. */
static tern_value *scatter_into(tern_graph *g, tern_shape shape, tern_value *positions, tern_value *updates,
                                tern_reduction kind) {
    tern_value *zeros = tern_broadcast(g, tern_scalar(g, updates->type, 0), shape);
    return TERN_EMIT(g, TERN_OP_SCATTER, (&(tern_params){.scatter = {shape.rank - 1, kind}}), zeros, positions,
                     updates);
}

/* Col2Im adds each element into the pixel that im2col would have read it from. Those that fall on padding are out of
 * range, and so are skipped. */
static tern_value *columns_to_image(onnx_call *c) {
    tern_graph *g = c->graph;
    tern_value *x = c->in[0];
    tern_shape size = tern_onnx_shape(c, tern_onnx_list(c, NULL, 1));
    tern_shape block = tern_onnx_shape(c, tern_onnx_list(c, NULL, 2));
    if (tern_rank(x) != 3 || size.rank < 1 || size.rank > TERN_MAX_RANK / 2 || block.rank != size.rank ||
        !tern_shape_fits(&size)) {
        tern_refuse(c->job, "the input (%s) must have 3 axes, and the image and the block from 1 to %d",
                    TERN_SHAPE_OF(x), TERN_MAX_RANK / 2);
    }
    window_grid grid = {.image = {.rank = size.rank + 2, .dims = {tern_dim(x, 0)}}};
    for (int axis = 2; axis < grid.image.rank; axis++) {
        grid.image.dims[axis] = size.dims[axis - 2];
    }
    for (int axis = 2; axis < grid.image.rank; axis++) {
        tern_window *window = &grid.windows[axis];
        *window = tern_onnx_window_along(c, &grid.image, axis, (int)block.dims[axis - 2], false);
        int64_t room =
            grid.image.dims[axis] + window->pad_begin[0] + window->pad_end[0] - tern_window_extent(window, 0);
        grid.counts[axis] = room < 0 ? 0 : room / window->stride[0] + 1;
    }
    tern_value *positions = tap_positions(g, &grid, false);
    if (tern_dim(x, 1) % tern_dim(positions, 0) || tern_dim(x, 2) != tern_dim(positions, 1)) {
        tern_refuse(c->job, "the input (%s) does not fit %lld blocks of %lld", TERN_SHAPE_OF(x),
                    (long long)tern_dim(positions, 1), (long long)tern_dim(positions, 0));
    }
    grid.image.dims[1] = tern_dim(x, 1) / tern_dim(positions, 0);
    x = tern_reshape(g, x, TERN_SHAPE(grid.image.dims[0], grid.image.dims[1], tern_elements(positions)));
    tern_value *planes =
        scatter_into(g, TERN_SHAPE(grid.image.dims[0], grid.image.dims[1], plane_size(&grid)),
                     tern_broadcast(g, tern_merge_axes(g, positions, 0, 2), x->shape), x, TERN_REDUCE_SUM);
    return tern_reshape(g, tern_wrap(g, planes), grid.image);
}

static tern_value *max_unpool(onnx_call *c) {
    tern_graph *g = c->graph;
    tern_value *x = c->in[0];
    tern_shape shape = x->shape;
    for (int axis = tern_onnx_check_axis(c, 2, shape.rank); axis < shape.rank; axis++) {
        tern_window window = tern_onnx_window_along(c, &x->shape, axis, 0, false);
        shape.dims[axis] =
            (shape.dims[axis] - 1) * window.stride[0] + window.kernel[0] - window.pad_begin[0] - window.pad_end[0];
    }
    /* With another shape, ONNX's tests and ONNX Runtime read the indices differently. */
    tern_shape given = c->in[2] ? tern_onnx_shape(c, tern_onnx_list(c, NULL, 2)) : shape;
    if (!tern_shape_equal(&given, &shape) || !tern_shape_fits(&shape)) {
        tern_refuse(c->job,
                    "the output cannot be %s, where the windows give %s; leave out output_shape, or pool with windows "
                    "that tile the map exactly",
                    tern_shape_text(&given).text, tern_shape_text(&shape).text);
    }
    tern_value *all =
        scatter_into(g, TERN_SHAPE(tern_shape_elements(&shape)), tern_merge_axes(g, c->in[1], 0, tern_rank(c->in[1])),
                     tern_merge_axes(g, x, 0, shape.rank), TERN_REDUCE_NONE);
    return tern_reshape(g, all, shape);
}

const onnx_operator tern_onnx_window_indices[] = {
    {"Col2Im", 3, columns_to_image, 0, "At most four spatial axes"},
    {"MaxUnpool", 2, max_unpool, 0, "An output_shape must be the one that the windows give"},
    {0},
};
