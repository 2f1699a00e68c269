/* Launches an implicit GEMM, whose filters have been packed. A row is an output pixel and a column is a filter, and the
 * kernel does im2col as it loads.
 *
 * A GEMM with too few tiles to fill the device, or too long a depth, uses split-K: each thread group sums a slice of
 * the depth. Those partial sums are added up by the same launch if it has counters, and otherwise by `gemm_finish`. */
#include "gpu/gemm/gemm.h"

/* From [groups, N, channels, H, W], the order in which threads go through it. */
#define CHANNELS_INNERMOST ((tern_order){{GEMM_GROUP, GEMM_IMAGE, GEMM_ROW, GEMM_COLUMN, GEMM_CHANNEL}})

tern_pixel_layout tern_gpu_index_gemm(gpu_lowering *l, const gpu_gemm *p, tern_index_space *space) {
    tern_gpu_operand *image = &l->parameters.operands[0];
    tern_gpu_operand *weights = image + 1;
    tern_gpu_operand *residual = image + 2;
    tern_gpu_operand *result = image + 3;
    tern_gpu_read(l, image, &p->image);
    tern_gpu_read(l, weights, &p->filters.tensor);
    tern_gpu_read(l, residual, &p->residual);
    tern_gpu_write(l, result, &p->result);
    *tern_gpu_view(l, weights) = (tern_view){0}; /* The weights are the same for every pixel. */

    /* The kernel places each window itself, so the index space must not move the image along its rows or columns. */
    tern_pixel_layout pixels;
    for (int axis = 0; axis < 2; axis++) {
        pixels.size[axis] = (int)gpu_dims(&p->image)[GEMM_ROW + axis];
        pixels.strides[axis] = (int)p->image.view.strides[GEMM_ROW + axis];
        tern_gpu_view(l, image)->strides[GEMM_ROW + axis] = 0;
    }
    tern_shape shape = p->result.view.shape;
    shape.dims[GEMM_CHANNEL] = 1;
    tern_gpu_index(l, space, &shape, (tern_order){{GEMM_CHANNEL, GEMM_GROUP, GEMM_IMAGE, GEMM_ROW, GEMM_COLUMN}},
                   TERN_ITEM_ELEMENT);
    space->rank--; /* The outermost axis is that one channel. */
    tern_gpu_set_quads(image, &p->image.view, GEMM_CHANNEL);
    tern_gpu_set_quads(result, &p->result.view, GEMM_CHANNEL);
    if (gpu_present(&p->residual)) {
        tern_gpu_set_quads(residual, &p->residual.view, GEMM_CHANNEL);
    }
    return pixels;
}

/* Whether every output reads just one pixel, and that inside the image. */
static bool is_pointwise(const gpu_gemm *p) {
    bool pointwise = true;
    for (int axis = 0; axis < 2; axis++) {
        int64_t last = (gpu_dims(&p->result)[GEMM_ROW + axis] - 1) * p->window.stride[axis];
        pointwise = pointwise && p->window.kernel[axis] == 1 && p->window.pad_begin[axis] == 0 &&
                    last < gpu_dims(&p->image)[GEMM_ROW + axis];
    }
    return pointwise;
}

/* Starts the launch and fills in its parameters, which the caller may still change. */
static tern_gemm_parameters *begin_gemm(gpu_lowering *l, const gpu_gemm *p, const gpu_tiling *tiling) {
    const tern_view *matrix = &p->filters.matrix;
    tern_gemm_parameters *k = TERN_GPU_BEGIN_AS(l, tiling->kernel, tern_gemm_parameters);
    k->pixels = tern_gpu_index_gemm(l, p, &k->space);
    k->window = p->window;
    k->bias = p->filters.bias;
    k->epilogue = p->epilogue;
    k->residual_shift = p->residual_shift;
    if (gpu_present(&p->taps)) {
        tern_gpu_read(l, &k->taps, &p->taps);
        tern_gpu_set_quads(&k->taps, &p->taps.view, 1);
        k->inner = p->inner;
        k->taps_have_bias = gpu_dims(&p->taps)[0] > (int64_t)p->window.kernel[0] * p->window.kernel[1];
    }
    k->rows = (int)gpu_rows(p);
    k->columns = (int)gpu_columns(p);
    k->depth = (int)gpu_depth(p);
    k->channels = tern_gpu_divisor(gpu_dims(&p->image)[GEMM_CHANNEL]);
    k->kernel_width = tern_gpu_divisor(p->window.kernel[1]);
    k->pointwise = is_pointwise(p) && !gpu_present(&p->taps);

    tern_gpu_set_quads(&k->weights, matrix, 2);
    k->weights.line_stride = (int)matrix->strides[1];
    k->weights_group_stride = gpu_groups(p) > 1 ? (int)matrix->strides[0] : 0;
    k->packed_weights = p->filters.packed && p->filters.math != TERN_MATH_PLAIN;
    k->taps_at = p->filters.taps_at;
    k->padding_at = p->filters.padding_at;

    k->column_tiles = tern_gpu_divisor(tern_divide_up(k->columns, tiling->columns));
    k->row_tiles = tern_gpu_divisor(tern_divide_up(k->rows, tiling->rows));
    k->groups = tern_gpu_divisor(gpu_groups(p));
    k->part_depth = (int)tiling->part_depth;
    k->tile = tiling->tile;
    return k;
}

static void launch_gemm(gpu_lowering *l, const tern_gemm_parameters *k, int64_t splits) {
    tern_gpu_launch_groups(l, splits * k->groups.value * k->row_tiles.value * k->column_tiles.value);
}

/* Adds up partial sums, and applies the bias and the epilogue. `sums` holds `splits` tensors like `one_split`, which
 * are `split_stride` apart. */
static void launch_reduction(gpu_lowering *l, const gpu_gemm *p, const gpu_tensor *sums, const tern_view *one_split,
                             int64_t splits, int64_t split_stride) {
    tern_gemm_finish_parameters *k = TERN_GPU_BEGIN(l, gemm_finish);
    tern_gpu_read(l, &k->sums, sums);
    tern_gpu_read(l, &k->weights, &p->filters.bias_tensor);
    tern_gpu_read(l, &k->residual, &p->residual);
    tern_gpu_write(l, &k->result, &p->result);
    *tern_gpu_view(l, &k->sums) = *one_split;
    tern_gpu_index(l, &k->space, &p->result.view.shape, CHANNELS_INNERMOST, TERN_ITEM_QUAD);
    k->sums.line_stride = (int)split_stride;
    k->bias = p->filters.bias;
    k->epilogue = p->epilogue;
    k->parts = (int)splits;
    k->residual_shift = p->residual_shift;
    tern_gpu_expect_iterations(l, splits);
    tern_gpu_launch_threads(l, k->space.items);
}

/* The GEMM writes bare sums to scratch memory, and a second launch adds them up and applies the epilogue. */
static void run_in_two_launches(gpu_lowering *l, const gpu_gemm *p, const gpu_tiling *tiling) {
    tern_view one_split = tern_view_ordered(&p->result.view.shape, CHANNELS_INNERMOST);
    int64_t split_stride = tern_round_up(gpu_elements(&p->result), 8);
    gpu_tensor sums = tern_gpu_scratch(l, TERN_FLOAT32, tern_view_dense(&TERN_SHAPE(tiling->parts * split_stride)));

    gpu_gemm bare = {.image = p->image,
                     .result = gpu_viewed(sums, one_split),
                     .window = p->window,
                     .filters = p->filters,
                     .taps = p->taps,
                     .inner = p->inner};
    bare.filters.bias = (tern_bias){0};
    tern_gemm_parameters *k = begin_gemm(l, &bare, tiling);
    tern_gpu_write(l, &k->result, &sums); /* The binding spans the sums of every split. */
    k->part_stride = (int)split_stride;
    launch_gemm(l, k, tiling->parts);

    launch_reduction(l, p, &sums, &one_split, tiling->parts, split_stride);
    l->finishing_count++;
}

/* Of the thread groups that share a tile, the last to finish adds up everyone's partial sums. */
static void run_split_k_in_one_launch(gpu_lowering *l, const gpu_gemm *p, const gpu_tiling *tiling) {
    gpu_tensor sums =
        tern_gpu_scratch(l, TERN_FLOAT32, tern_view_dense(&TERN_SHAPE(tiling->parts * tiling->padded_results)));
    tern_gemm_parameters *k = begin_gemm(l, p, tiling);
    tern_gpu_write(l, &k->partial_sums, &sums);
    k->counters_at = p->filters.counters_at;
    k->parts = (int)tiling->parts;
    launch_gemm(l, k, tiling->parts);
}

void tern_gpu_run_gemm(gpu_lowering *l, const gpu_gemm *p) {
    enum { SMALLEST_TILE = 64 * 32 };
    const gpu_filters *filters = &p->filters;
    if (l->variant == TERN_VARIANT_LIBRARY) {
        /* cuDNN has left its sums in the result, so only the epilogue remains. */
        launch_reduction(l, p, &p->result, &p->result.view, 1, 0);
        return;
    }
    if (filters->winograd) {
        tern_gpu_run_winograd(l, p);
        return;
    }
    gpu_tiling tiling = tern_gpu_choose_tiling(l, p);
    bool can_reduce_itself = filters->has_counters && tiling.padded_results <= (int64_t)GPU_COUNTERS * SMALLEST_TILE;
    if (filters->math == TERN_MATH_INT8 && !can_reduce_itself) {
        /* A second launch takes partial sums as FP32, which would round int32 ones. So the depth is not split. */
        tiling.part_depth = gpu_depth(p);
        tiling.parts = 1;
    }
    /* With a computed right operand, the GEMM's weights are that operand, and it has no binding for the bias. */
    bool bias_is_unbound = filters->bias.present && !filters->packed;
    if (tiling.parts > 1 && can_reduce_itself) {
        run_split_k_in_one_launch(l, p, &tiling);
    } else if (tiling.parts > 1 || bias_is_unbound) {
        run_in_two_launches(l, p, &tiling);
    } else {
        launch_gemm(l, begin_gemm(l, p, &tiling), 1);
    }
}

void tern_gpu_run_layer(gpu_lowering *l, gpu_gemm *p, const tern_array *weights, const gpu_tensor *bias) {
    const tern_gpu_kernel_rules *rules = l->limits->rules;
    if (gpu_is_tuned(l) && rules->takes_layer && rules->takes_layer(l, p, weights, bias)) {
        return;
    }
    p->filters = tern_gpu_pack_filters(l, p, weights, bias);
    tern_gpu_run_gemm(l, p);
}
