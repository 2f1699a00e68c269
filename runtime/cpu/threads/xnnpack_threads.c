/* pthreadpool's parallel loops, on tern's pool. Each nest of loops is flattened into one range of tiles. */
#include "cpu/threads/xnnpack_threads.h"

#include "base/shape.h"

/* A nest of loops, of which the innermost may go in tiles. Its body takes the thread if it wants that, then a position
 * on each axis, then the size of the tile on each tiled axis. */
typedef struct loop_nest {
    size_t sizes[6];
    size_t tiles[2]; /* The size of a tile on each tiled axis. */
    int rank;
    int tiled_axes; /* How many of the innermost axes go in tiles. */
    bool takes_thread;
    void (*body)(void);
    void *context;
} loop_nest;

pthreadpool_t tern_cpu_pool_for_xnnpack(tern_thread_pool *pool) {
    return (pthreadpool_t)pool;
}

size_t pthreadpool_get_threads_count(pthreadpool_t threadpool) {
    return (size_t)tern_thread_pool_size((tern_thread_pool *)threadpool);
}

/* A tile's size along an axis, which is 1 if the axis is not tiled. */
static int64_t tile_on(const loop_nest *nest, int axis) {
    int first_tiled = nest->rank - nest->tiled_axes;
    return axis < first_tiled ? 1 : (int64_t)nest->tiles[axis - first_tiled];
}

static tern_shape grid_of(const loop_nest *nest) {
    tern_shape grid = {.rank = nest->rank};
    for (int axis = 0; axis < nest->rank; axis++) {
        grid.dims[axis] = tern_divide_up((int64_t)nest->sizes[axis], tile_on(nest, axis));
    }
    return grid;
}

/* Calls the body with `count` arguments. All are size_t, so each of pthreadpool's kinds of body has the type of one of
 * these. */
static void call_body(const loop_nest *nest, const size_t *a, int count) {
    void *context = nest->context;
    switch (count) {
    case 1:
        ((pthreadpool_task_1d_t)nest->body)(context, a[0]);
        break;
    case 2:
        ((pthreadpool_task_2d_t)nest->body)(context, a[0], a[1]);
        break;
    case 3:
        ((pthreadpool_task_3d_t)nest->body)(context, a[0], a[1], a[2]);
        break;
    case 4:
        ((pthreadpool_task_4d_t)nest->body)(context, a[0], a[1], a[2], a[3]);
        break;
    case 5:
        ((pthreadpool_task_5d_t)nest->body)(context, a[0], a[1], a[2], a[3], a[4]);
        break;
    case 6:
        ((pthreadpool_task_6d_t)nest->body)(context, a[0], a[1], a[2], a[3], a[4], a[5]);
        break;
    case 7:
        ((pthreadpool_task_5d_tile_2d_t)nest->body)(context, a[0], a[1], a[2], a[3], a[4], a[5], a[6]);
        break;
    default:
        ((pthreadpool_task_6d_tile_2d_t)nest->body)(context, a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7]);
    }
}

static void do_tiles(const void *context, int64_t begin, int64_t end, int thread) {
    const loop_nest *nest = context;
    tern_shape grid = grid_of(nest);
    for (tern_index tile = tern_index_at(&grid, begin); begin < end; begin++, tern_index_next(&tile, &grid)) {
        size_t arguments[8] = {(size_t)thread};
        int count = nest->takes_thread ? 1 : 0; /* Otherwise the first position overwrites the thread. */
        for (int axis = 0; axis < nest->rank; axis++) {
            arguments[count++] = (size_t)(tile.at[axis] * tile_on(nest, axis));
        }
        for (int axis = nest->rank - nest->tiled_axes; axis < nest->rank; axis++) {
            int64_t remaining = (int64_t)nest->sizes[axis] - tile.at[axis] * tile_on(nest, axis);
            arguments[count++] = (size_t)tern_min(remaining, tile_on(nest, axis));
        }
        call_body(nest, arguments, count);
    }
}

static void run_nest(pthreadpool_t pool, const loop_nest *nest) {
    tern_shape grid = grid_of(nest);
    if (tern_shape_elements(&grid)) {
        tern_thread_pool_run((tern_thread_pool *)pool, do_tiles, nest, tern_shape_elements(&grid));
    }
}

/* Defines pthreadpool_parallelize_<kind>(), from its loop_nest's fields and its parameters. The flags are ignored: they
 * ask for denormals to be flushed, as they are in every run. */
#define UNPACK(...) __VA_ARGS__
#define LOOP(kind, fields, ...)                                                                              \
    void pthreadpool_parallelize_##kind(pthreadpool_t pool, pthreadpool_task_##kind##_t task, void *context, \
                                        __VA_ARGS__, uint32_t flags) {                                       \
        (void)flags;                                                                                         \
        run_nest(pool, &(loop_nest){UNPACK fields, .body = (void (*)(void))task, .context = context});       \
    }

/* clang-format off */
/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */
LOOP(1d, (.sizes = {i}, .rank = 1), size_t i)
LOOP(1d_with_thread, (.sizes = {i}, .rank = 1, .takes_thread = true), size_t i)
LOOP(1d_tile_1d, (.sizes = {i}, .rank = 1, .tiles = {tile_i}, .tiled_axes = 1), size_t i, size_t tile_i)
LOOP(2d, (.sizes = {i, j}, .rank = 2), size_t i, size_t j)
LOOP(2d_with_thread, (.sizes = {i, j}, .rank = 2, .takes_thread = true), size_t i, size_t j)
LOOP(2d_tile_1d, (.sizes = {i, j}, .rank = 2, .tiles = {tile_j}, .tiled_axes = 1), size_t i, size_t j, size_t tile_j)
LOOP(2d_tile_2d, (.sizes = {i, j}, .rank = 2, .tiles = {tile_i, tile_j}, .tiled_axes = 2),
     size_t i, size_t j, size_t tile_i, size_t tile_j)
LOOP(3d, (.sizes = {i, j, k}, .rank = 3), size_t i, size_t j, size_t k)
LOOP(3d_tile_1d, (.sizes = {i, j, k}, .rank = 3, .tiles = {tile_k}, .tiled_axes = 1),
     size_t i, size_t j, size_t k, size_t tile_k)
LOOP(3d_tile_1d_with_thread, (.sizes = {i, j, k}, .rank = 3, .tiles = {tile_k}, .tiled_axes = 1, .takes_thread = true),
     size_t i, size_t j, size_t k, size_t tile_k)
LOOP(3d_tile_2d, (.sizes = {i, j, k}, .rank = 3, .tiles = {tile_j, tile_k}, .tiled_axes = 2),
     size_t i, size_t j, size_t k, size_t tile_j, size_t tile_k)
LOOP(4d, (.sizes = {i, j, k, l}, .rank = 4), size_t i, size_t j, size_t k, size_t l)
LOOP(4d_tile_2d, (.sizes = {i, j, k, l}, .rank = 4, .tiles = {tile_k, tile_l}, .tiled_axes = 2),
     size_t i, size_t j, size_t k, size_t l, size_t tile_k, size_t tile_l)
LOOP(5d, (.sizes = {i, j, k, l, m}, .rank = 5), size_t i, size_t j, size_t k, size_t l, size_t m)
LOOP(5d_tile_2d, (.sizes = {i, j, k, l, m}, .rank = 5, .tiles = {tile_l, tile_m}, .tiled_axes = 2),
     size_t i, size_t j, size_t k, size_t l, size_t m, size_t tile_l, size_t tile_m)
LOOP(6d_tile_2d, (.sizes = {i, j, k, l, m, n}, .rank = 6, .tiles = {tile_m, tile_n}, .tiled_axes = 2),
     size_t i, size_t j, size_t k, size_t l, size_t m, size_t n, size_t tile_m, size_t tile_n)
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
/* clang-format on */
