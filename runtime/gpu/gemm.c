#include "gpu/gemm.h"

enum { GROUP, BATCH, CHANNEL, ROW, COLUMN };
enum { WHOLE, PARTIAL };
enum { MOST_DEPTH = 8192, LEAST_SPLIT_DEPTH = 128, MOST_SPLITS = 16, SLAB = 32, MATRIX_TILE = 64 };

void tern_gpu_pack_bias(gpu_lowering *l, gpu_filters *filters, gpu_tensor *run, const gpu_tensor *bias, int groups) {
    if (!gpu_present(bias)) return;
    int64_t columns = gpu_elements(bias) / groups;
    for (int group = 0; group < groups; group++) {
        int64_t place = tern_gpu_pack(l, run, tern_array_slice(&bias->contents, 0, group * columns, columns, 1),
                                      TERN_FLOAT32, tern_view_dense(&TERN_SHAPE(columns)), columns);
        if (group == 0) filters->bias_place = place;
    }
    filters->bias = *run;
}

gpu_filters tern_gpu_pack_filters(gpu_lowering *l, const tern_array *weights, const gpu_tensor *bias, int groups) {
    const int64_t *dims = weights->view.shape.dims;
    int64_t columns = dims[0] / groups, pitch = tern_round_up(columns, 4), depth = dims[1] * dims[2] * dims[3],
            size = tern_round_up(depth * pitch, 8);
    gpu_filters filters = {.packed = true,
                           .tensor = tern_gpu_begin_packing(l, l->limits->half ? TERN_FLOAT16 : TERN_FLOAT32),
                           .matrix = {TERN_SHAPE(groups, depth, pitch), {size, pitch, 1}, 0}};
    /* Columns go last, so that writing runs along memory, and the rest keep the file's order, so that reading does. */
    tern_view packed = {
        TERN_SHAPE(dims[1], dims[2], dims[3], columns), {pitch, dims[3] * dims[1] * pitch, dims[1] * pitch, 1}, 0};
    for (int group = 0; group < groups && depth; group++) {
        tern_array own = tern_array_slice(weights, 0, group * columns, columns, 1);
        tern_gpu_pack(l, &filters.tensor, tern_array_permute(&own, (tern_order){{1, 2, 3, 0}}), filters.tensor.type,
                      packed, size);
    }
    tern_gpu_pack_bias(l, &filters, &filters.tensor, bias, groups);
    if (gpu_elements(&filters.tensor) == 0) filters.tensor.type = TERN_TYPE_UNKNOWN;
    return filters;
}

void tern_gpu_set_epilogue(gpu_lowering *l, const tern_epilogue *epilogue, const gpu_filters *filters) {
    tern_gpu_set(l, P_HAS_BIAS, gpu_present(&filters->bias));
    tern_gpu_set(l, P_PLACES, filters->bias_place);
    tern_gpu_set(l, P_ACTIVATION, epilogue->activation);
    tern_gpu_set(l, P_RESIDUAL_LAST, epilogue->residual_last);
    for (int i = 0; i < 2; i++) tern_gpu_set_real(l, P_REALS + i, epilogue->arguments[i]);
}

typedef struct tiling {
    int64_t rows, columns, depth, groups;
    bool on_matrix_units;
    int column_threads, thread_rows;
    int64_t tiles, part, parts;
} tiling;

static void count_tiles(tiling *t) {
    int64_t rows = t->on_matrix_units ? MATRIX_TILE : TERN_GPU_THREADS / t->column_threads * t->thread_rows;
    t->tiles = t->groups * tern_divide_up(t->rows, rows) *
               tern_divide_up(t->columns, t->on_matrix_units ? MATRIX_TILE : 4 * t->column_threads);
}

/* Tiles are 64x64 with 32 sums in each thread. They narrow for few columns, and shorten for few rows. If there are
 * still too few to fill the device, the depth is split. */
static tiling choose_tiling(const tern_gpu_limits *limits, const gpu_product *p) {
    const int64_t *dims = gpu_dims(&p->result);
    tiling t = {.rows = dims[BATCH] * dims[ROW] * dims[COLUMN],
                .columns = dims[CHANNEL],
                .depth = p->filters.matrix.shape.dims[1],
                .groups = dims[GROUP]};
    t.on_matrix_units = limits->matrix.rows && t.rows >= 16 && t.columns >= 16 && t.depth >= 16;
    t.column_threads = t.columns <= 16 ? 4 : t.columns <= 32 || (t.columns < 128 && (t.columns - 1) % 64 < 32) ? 8 : 16;
    t.thread_rows = t.column_threads == 4 ? 4 : 8;
    while (t.thread_rows > 1 && t.rows <= TERN_GPU_THREADS / t.column_threads * t.thread_rows / 2) t.thread_rows /= 2;
    count_tiles(&t);
    int64_t wanted =
        p->may_split ? tern_clamp(tern_min(limits->busy_groups / t.tiles, t.depth / LEAST_SPLIT_DEPTH), 1, MOST_SPLITS)
                     : 1;
    t.part = tern_clamp(tern_round_up(tern_divide_up(t.depth, wanted), SLAB), SLAB, MOST_DEPTH);
    t.parts = tern_max(tern_divide_up(t.depth, t.part), 1);
    return t;
}

static tern_view pixels_of(const tern_view *view, const tern_shape *pixels) {
    return (tern_view){*pixels, {view->strides[BATCH], view->strides[ROW], view->strides[COLUMN]}, 0};
}

/* What both halves of a product need: the rows, and where each one's result goes. */
static void set_rows(gpu_lowering *l, const gpu_product *p, const tiling *t, bool pointwise) {
    const int64_t *dims = gpu_dims(&p->result);
    tern_shape pixels = TERN_SHAPE(dims[BATCH], dims[ROW], dims[COLUMN]);
    const tern_view *views[] = {&p->image.view, &p->filters.matrix, &p->residual.view, &p->result.view};
    tern_view walked[] = {
        pixels_of(views[0], &pixels), {.shape = pixels}, pixels_of(views[2], &pixels), pixels_of(views[3], &pixels)};
    for (int axis = 0; axis < 2; axis++) walked[0].strides[1 + axis] *= pointwise ? p->window.stride[axis] : 0;
    tern_gpu_walk(l, walked);
    for (int slot = 0; slot < TERN_GPU_SLOTS; slot++) {
        if (t->groups > 1) tern_gpu_set(l, P_GROUP_STRIDES + slot, views[slot]->strides[GROUP]);
        if (views[slot]->shape.rank) tern_gpu_set_across(l, slot, views[slot], CHANNEL);
    }
    tern_gpu_set(l, P_WIDTH, t->columns);
    tern_gpu_set(l, P_LIMIT,
                 p->filters.packed ? tern_round_up(t->columns, 4) : 0); /* From one group's bias to the next. */
    tern_gpu_set(l, P_GROUPS, t->groups);
    tern_gpu_set(l, P_PARTS, t->parts);
}

/* Whether every output reads just one pixel, and that inside the image. */
static bool is_pointwise(const gpu_product *p) {
    bool pointwise = true;
    for (int axis = 0; axis < 2; axis++)
        pointwise = pointwise && p->window.kernel[axis] == 1 && p->window.pad_begin[axis] == 0 &&
                    (gpu_dims(&p->result)[ROW + axis] - 1) * p->window.stride[axis] < gpu_dims(&p->image)[ROW + axis];
    return pointwise;
}

static void set_tiles(gpu_lowering *l, const tiling *t) {
    tern_gpu_set(l, P_DEPTH, t->depth);
    tern_gpu_set(l, P_PART, t->part);
    tern_gpu_set(l, P_COLUMN_THREADS, t->column_threads);
    tern_gpu_set(l, P_THREAD_ROWS, t->thread_rows);
    if (!t->on_matrix_units) return;
    tern_gpu_set(l, P_SUBGROUPS, l->limits->matrix.subgroups);
    tern_gpu_set(l, P_MATRIX_ROWS, l->limits->matrix.rows);
    tern_gpu_set(l, P_MATRIX_COLUMNS, l->limits->matrix.columns);
    tern_gpu_set(l, P_MATRIX_DEPTH, l->limits->matrix.depth);
}

void tern_gpu_run_product(gpu_lowering *l, const gpu_product *p) {
    tiling t = choose_tiling(l->limits, p);
    const gpu_filters *filters = &p->filters;
    /* A bias that is not packed with the weights would be a fifth buffer. */
    bool in_halves = t.parts > 1 || (gpu_present(&filters->bias) && !filters->packed);
    int64_t quads = t.groups * t.rows * tern_divide_up(t.columns, 4);
    gpu_tensor sums =
        in_halves ? tern_gpu_scratch(l, TERN_FLOAT32, tern_view_dense(&TERN_SHAPE(t.parts * quads * 4))) : p->result;

    tern_gpu_begin(l, t.on_matrix_units ? TERN_KERNEL_gemm_matrix : TERN_KERNEL_gemm, &p->image, &filters->tensor,
                   in_halves ? NULL : &p->residual, &sums, 0);
    tern_view image = tern_view_permute(&p->image.view, (tern_order){{BATCH, CHANNEL, ROW, COLUMN, GROUP}});
    set_rows(l, p, &t, is_pointwise(p));
    set_tiles(l, &t);
    tern_gpu_set_image(l, &image, &p->window);
    tern_gpu_set(l, P_KERNEL + 1, tern_max(p->window.kernel[1], 1)); /* It is a divisor. */
    tern_gpu_set(l, P_POINTWISE, is_pointwise(p));
    tern_gpu_set(l, P_CHANNELS, gpu_dims(&p->image)[CHANNEL]);
    tern_gpu_set(l, P_ALONG + 1, filters->matrix.strides[1]);
    tern_gpu_set(l, P_STAGE, in_halves ? PARTIAL : WHOLE);
    if (!in_halves) tern_gpu_set_epilogue(l, &p->epilogue, filters);
    tern_gpu_launch_groups(l, t.tiles * t.parts);
    if (!in_halves) return;

    tern_gpu_begin(l, TERN_KERNEL_gemm_finish, &sums, &filters->bias, &p->residual, &p->result, 0);
    set_rows(l, p, &t, false);
    tern_gpu_set_epilogue(l, &p->epilogue, filters);
    tern_gpu_expect_turns(l, t.parts);
    tern_gpu_launch_threads(l, quads);
    l->finishing_count++;
}
