/* Launching a product, whose filters have been packed. */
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
    *tern_gpu_view(l, weights) = (tern_view){0};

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

static tern_gemm_parameters *begin_gemm(gpu_lowering *l, const gpu_gemm *p, const gpu_tiling *t) {
    const tern_view *matrix = &p->filters.matrix;
    tern_gemm_parameters *k = TERN_GPU_BEGIN_AS(l, t->kernel, tern_gemm_parameters);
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

    k->column_tiles = tern_gpu_divisor(tern_divide_up(k->columns, t->columns));
    k->row_tiles = tern_gpu_divisor(tern_divide_up(k->rows, t->rows));
    k->groups = tern_gpu_divisor(gpu_groups(p));
    k->part_depth = (int)t->part_depth;
    k->tile = t->tile;
    return k;
}

static void launch_gemm(gpu_lowering *l, const tern_gemm_parameters *k, int64_t parts) {
    tern_gpu_launch_groups(l, parts * k->groups.value * k->row_tiles.value * k->column_tiles.value);
}

/* `sums` holds `parts` tensors like `part`, which are `part_stride` apart. */
static void finish_gemm(gpu_lowering *l, const gpu_gemm *p, const gpu_tensor *sums, const tern_view *part,
                        int64_t parts, int64_t part_stride) {
    tern_gemm_finish_parameters *k = TERN_GPU_BEGIN(l, gemm_finish);
    tern_gpu_read(l, &k->sums, sums);
    tern_gpu_read(l, &k->weights, &p->filters.bias_tensor);
    tern_gpu_read(l, &k->residual, &p->residual);
    tern_gpu_write(l, &k->result, &p->result);
    *tern_gpu_view(l, &k->sums) = *part;
    tern_gpu_index(l, &k->space, &p->result.view.shape, CHANNELS_INNERMOST, TERN_ITEM_QUAD);
    k->sums.line_stride = (int)part_stride;
    k->bias = p->filters.bias;
    k->epilogue = p->epilogue;
    k->parts = (int)parts;
    k->residual_shift = p->residual_shift;
    tern_gpu_expect_iterations(l, parts);
    tern_gpu_launch_threads(l, k->space.items);
}

/* The product writes bare sums to scratch memory, and a second launch adds them up and applies the epilogue. */
static void run_in_two_launches(gpu_lowering *l, const gpu_gemm *p, const gpu_tiling *t) {
    tern_view part = tern_view_ordered(&p->result.view.shape, CHANNELS_INNERMOST);
    int64_t part_stride = tern_round_up(gpu_elements(&p->result), 8);
    gpu_tensor sums = tern_gpu_scratch(l, TERN_FLOAT32, tern_view_dense(&TERN_SHAPE(t->parts * part_stride)));

    gpu_gemm bare = {.image = p->image,
                     .result = gpu_viewed(sums, part),
                     .window = p->window,
                     .filters = p->filters,
                     .taps = p->taps,
                     .inner = p->inner};
    bare.filters.bias = (tern_bias){0};
    tern_gemm_parameters *k = begin_gemm(l, &bare, t);
    tern_gpu_write(l, &k->result, &sums); /* The binding spans every part. */
    k->part_stride = (int)part_stride;
    launch_gemm(l, k, t->parts);

    finish_gemm(l, p, &sums, &part, t->parts, part_stride);
    l->finishing_count++;
}

/* The last part of each tile to end adds up all of them. */
static void run_in_parts(gpu_lowering *l, const gpu_gemm *p, const gpu_tiling *t) {
    gpu_tensor sums = tern_gpu_scratch(l, TERN_FLOAT32, tern_view_dense(&TERN_SHAPE(t->parts * t->padded_results)));
    tern_gemm_parameters *k = begin_gemm(l, p, t);
    tern_gpu_write(l, &k->partial_sums, &sums);
    l->launch.bindings[TERN_WEIGHTS].written = true; /* They hold the counters. */
    k->counters_at = p->filters.counters_at;
    k->parts = (int)t->parts;
    launch_gemm(l, k, t->parts);
}

void tern_gpu_run_gemm(gpu_lowering *l, const gpu_gemm *p) {
    enum { SMALLEST_TILE = 64 * 32 };
    const gpu_filters *filters = &p->filters;
    if (l->variant == TERN_VARIANT_LIBRARY) {
        finish_gemm(l, p, &p->result, &p->result.view, 1, 0);
        return;
    }
    if (filters->winograd) {
        tern_gpu_run_winograd(l, p);
        return;
    }
    gpu_tiling t = tern_gpu_choose_tiling(l, p);
    bool can_join = filters->counters_at && t.padded_results <= (int64_t)GPU_COUNTERS * SMALLEST_TILE;
    if (filters->math == TERN_MATH_INT8 && !can_join) { /* Its sums must not pass through FP32. */
        t.part_depth = gpu_depth(p);
        t.parts = 1;
    }
    if (t.parts > 1 && can_join) {
        run_in_parts(l, p, &t);
    } else if (t.parts > 1 || (filters->bias.present && !filters->packed)) { /* Such a bias has no binding. */
        run_in_two_launches(l, p, &t);
    } else {
        launch_gemm(l, begin_gemm(l, p, &t), 1);
    }
}
