/* Loop tiling for pointwise work. After the views' axes are merged, two are chosen as the rows and the columns of a
 * tile, which has at most TERN_TILE_ELEMENTS elements. */
#include "cpu/ops/pointwise_tiles.h"

enum {
    TRANSPOSING_WIDTH = 32, /* The side of a square tile. */
    WORTHWHILE_TILE = 128,  /* With fewer elements, a tile is mostly overhead. */
    FEW_COLUMNS = 3
};

typedef struct tiling {
    tern_tile_work *work;
    const void *context;
    const tern_cpu_tensor *tensors;
    int count;
    tern_view views[TERN_TILED_TENSORS];
    int64_t sizes[TERN_TILED_TENSORS]; /* Of an element, in bytes. */
    int row_axis;
    int column_axis;
    tern_extent tile;
    tern_shape grid; /* The count of tiles along each axis. */
} tiling;

static void do_tiles(const tern_cpu_task *task, const void *context, int64_t begin, int64_t end, int thread) {
    const tiling *t = context;
    const int64_t *dims = t->views[0].shape.dims;
    (void)thread;
    for (tern_index tile = tern_index_at(&t->grid, begin); begin < end; begin++, tern_index_next(&tile, &t->grid)) {
        tern_index first = tile;
        first.at[t->row_axis] *= t->tile.rows;
        first.at[t->column_axis] *= t->tile.columns;
        tern_block blocks[TERN_TILED_TENSORS];
        for (int i = 0; i < t->count; i++) {
            const tern_view *view = &t->views[i];
            char *corner = (char *)t->tensors[i].data + tern_view_offset(view, first.at) * t->sizes[i];
            blocks[i] = (tern_block){(float *)corner, view->strides[t->row_axis], view->strides[t->column_axis]};
        }
        t->work(task, t->context, blocks,
                (tern_extent){tern_min(t->tile.rows, dims[t->row_axis] - first.at[t->row_axis]),
                              tern_min(t->tile.columns, dims[t->column_axis] - first.at[t->column_axis])});
    }
}

void tern_cpu_each_tile(const tern_cpu_task *task, tern_tile_work *work, const void *context,
                        const tern_cpu_tensor *tensors, int count) {
    tiling t = {.work = work, .context = context, .tensors = tensors, .count = count};
    for (int i = 0; i < count; i++) {
        t.views[i] = tensors[i].view;
        t.sizes[i] = (int64_t)(tensors[i].operand ? tern_type_size(tensors[i].operand->type) : sizeof(float));
    }
    tern_views_simplify(t.views, count);
    t.grid = t.views[0].shape;
    const int64_t *dims = t.views[0].shape.dims;
    t.column_axis = t.grid.rank - 1;
    t.row_axis = t.grid.rank - 2;
    t.tile.columns = tern_min(dims[t.column_axis], TERN_TILE_ELEMENTS);

    /* An input that is contiguous along another axis gets squarish tiles, so that both sides use whole cache lines. */
    for (int i = 1; i < count; i++) {
        int innermost = tern_view_innermost(&t.views[i]);
        if (innermost < 0 || innermost == t.column_axis || t.views[i].strides[t.column_axis] == 0) {
            continue;
        }
        t.row_axis = innermost;
        t.tile.columns =
            tern_min(dims[t.column_axis], tern_max(TRANSPOSING_WIDTH, TERN_TILE_ELEMENTS / dims[innermost]));
    }

    /* While a tile would be tiny, look further out for a longer axis to be its rows. */
    for (int axis = t.column_axis - 1; axis >= 0 && dims[t.row_axis] * t.tile.columns < WORTHWHILE_TILE; axis--) {
        if (dims[axis] > dims[t.row_axis]) {
            t.row_axis = axis;
        }
    }

    /* Very short rows cost more than strided ones, so the two axes change places. */
    if (dims[t.column_axis] <= FEW_COLUMNS && dims[t.row_axis] >= TRANSPOSING_WIDTH) {
        t.column_axis = t.row_axis;
        t.row_axis = t.grid.rank - 1;
        t.tile.columns = tern_min(dims[t.column_axis], TERN_TILE_ELEMENTS / dims[t.row_axis]);
    }
    t.tile.rows = tern_min(dims[t.row_axis], TERN_TILE_ELEMENTS / t.tile.columns);

    t.grid.dims[t.row_axis] = tern_divide_up(dims[t.row_axis], t.tile.rows);
    t.grid.dims[t.column_axis] = tern_divide_up(dims[t.column_axis], t.tile.columns);
    tern_cpu_parallel(task, do_tiles, &t, tern_shape_elements(&t.grid), t.tile.rows * t.tile.columns);
}
