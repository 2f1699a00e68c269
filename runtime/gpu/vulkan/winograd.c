/* Winograd's F(2x2, 3x3) and F(4x4, 3x3) in FP16. A mobile GPU has too few registers to fuse the three stages, so each
 * is a launch, and they meet in scratch memory:
 *
 *     winograd_input      image                                            -> points [point][tile][channel]
 *     winograd_product    points x weights [point][channel][filter]        -> sums   [point][tile][filter]
 *     winograd_output     sums                                             -> result
 *
 * One pack holds the transformed weights; for 4x4 tiles the plain ones, with which doubtful pixels are redone; and the
 * bias. */
#include "gpu/vulkan/winograd.h"

#include <math.h>

enum { SMALL_SIDE = 2, LARGE_SIDE = 4, TAPS_ACROSS = 3, MOST_POINTS_ACROSS = LARGE_SIDE + TAPS_ACROSS - 1 };
enum { OCTET = 8, FP16_BYTES = 2 };

typedef struct tiling {
    int side; /* The outputs along one axis of a tile. */
    int64_t points;
    int64_t channels;
    int64_t filters;
    tern_shape grid;      /* Of tiles: [images, rows, columns]. */
    int64_t padded_tiles; /* The product's threads take whole blocks of tiles. Nothing reads the sums of the padding. */
} tiling;

static tiling tiling_of(const gpu_gemm *gemm, int side) {
    const int64_t *dims = gpu_dims(&gemm->result);
    const int64_t points_across = side + TAPS_ACROSS - 1;
    tiling t = {.side = side,
                .points = points_across * points_across,
                .channels = gpu_dims(&gemm->image)[GEMM_CHANNEL],
                .filters = gpu_columns(gemm),
                .grid = TERN_SHAPE(dims[GEMM_IMAGE], tern_divide_up(dims[GEMM_ROW], side),
                                   tern_divide_up(dims[GEMM_COLUMN], side))};
    t.padded_tiles = tern_round_up(tern_shape_elements(&t.grid), TERN_WINOGRAD_THREAD_TILES);
    return t;
}

/* ---- Whether to use it ---- */

static bool suits_layer(const gpu_lowering *l, const gpu_gemm *gemm) {
    enum { LEAST_CHANNELS = 16, MOST_CHANNELS = 1024 }; /* Deeper FP16 totals would lose too many digits. */
    const tern_window *window = &gemm->window;
    for (int axis = 0; axis < 2; axis++) {
        if (window->kernel[axis] != TAPS_ACROSS || window->stride[axis] != 1 || window->dilation[axis] != 1) {
            return false;
        }
    }
    const int64_t channels = gpu_dims(&gemm->image)[GEMM_CHANNEL];
    const bool is_ordinary = !gpu_present(&gemm->taps) && gpu_groups(gemm) == 1 && gemm->residual_shift == 0;
    const bool can_bind_last_launch = l->limits->slots > TERN_GPU_LEAST_SLOTS; /* It has five operands. */
    return is_ordinary && can_bind_last_launch && channels >= LEAST_CHANNELS && channels <= MOST_CHANNELS;
}

/* A roofline: a launch takes as long as its multiplications or its traffic, whichever is longer. Costs are counted in
 * multiplications. A mobile GPU does some 250 to 500 billion a second, and moves 25 to 50 GB. */
static double launch_cost(double multiplications, double halves_moved) {
    const double multiplications_per_byte = 10;
    return fmax(multiplications, halves_moved * FP16_BYTES * multiplications_per_byte);
}

static double direct_cost(const gpu_gemm *gemm) {
    const double weights = (double)gpu_depth(gemm) * (double)gpu_columns(gemm);
    const double tensors = (double)(gpu_elements(&gemm->image) + gpu_elements(&gemm->result));
    return launch_cost((double)gpu_rows(gemm) * weights, weights + tensors);
}

/* The transforms wait for memory. The cost is infinite if the weights or the scratch memory would be too large. */
static double winograd_cost(const gpu_lowering *l, const gpu_gemm *gemm, const tiling *t) {
    enum { MOST_WEIGHT_BYTES = 9 << 20, MOST_SCRATCH_BYTES = 32 << 20 };
    const double weights = (double)(t->points * t->channels * t->filters);
    const double scratch = (double)(t->points * t->padded_tiles) * (double)(t->channels + t->filters);
    const double tensors = (double)(gpu_elements(&gemm->image) + gpu_elements(&gemm->result));
    if (weights * FP16_BYTES > (double)tern_min(MOST_WEIGHT_BYTES, l->limits->range / 2) ||
        scratch * FP16_BYTES > (double)tern_min(MOST_SCRATCH_BYTES, l->limits->range)) {
        return INFINITY;
    }
    return launch_cost(0, tensors + scratch) + launch_cost((double)t->padded_tiles * weights, weights + scratch);
}

/* ---- The weights ---- */

/* Fills in the matrix G, which has a row for each point: its powers, over the product of its distances from the other
 * finite points. The last point is infinity. The shaders' B^T and A^T go with these. */
static void fill_weight_matrix(int side, double matrix[][TAPS_ACROSS]) {
    const double near = side == SMALL_SIDE ? 1 : TERN_WINOGRAD_NEAR_EIGHTHS / 8.0;
    const double far = TERN_WINOGRAD_FAR_EIGHTHS / 8.0;
    const double points[] = {0, near, -near, far, -far};
    const int finite_count = side + 1;
    const double gain = side == SMALL_SIDE ? 2 : 1; /* The input's transform halves a small tile. */
    for (int i = 0; i < finite_count; i++) {
        double distances = 1;
        for (int other = 0; other < finite_count; other++) {
            distances *= other == i ? 1 : points[i] - points[other];
        }
        matrix[i][0] = gain / distances;
        matrix[i][1] = gain * points[i] / distances;
        matrix[i][2] = gain * points[i] * points[i] / distances;
    }
    matrix[finite_count][0] = 0;
    matrix[finite_count][1] = 0;
    matrix[finite_count][2] = gain;
}

static double dot_taps(const double *a, const double *b) {
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2];
}

/* Computes G g G^T for each 3x3 filter g. */
static void transform_weights(int side, const tern_array *weights, void *memory) {
    const int64_t filters = weights->view.shape.dims[0];
    const int64_t channels = weights->view.shape.dims[1];
    const int points_across = side + TAPS_ACROSS - 1;
    double matrix[MOST_POINTS_ACROSS][TAPS_ACROSS];
    fill_weight_matrix(side, matrix);
    for (int64_t plane = 0; plane < channels * filters; plane++) {
        const int64_t channel = plane / filters;
        const int64_t filter = plane % filters;
        double columns[MOST_POINTS_ACROSS][TAPS_ACROSS]; /* Those of g G^T. */
        for (int64_t row = 0; row < TAPS_ACROSS; row++) {
            double taps[TAPS_ACROSS];
            for (int column = 0; column < TAPS_ACROSS; column++) {
                taps[column] = tern_array_real(weights, (int64_t[]){filter, channel, row, column});
            }
            for (int x = 0; x < points_across; x++) {
                columns[x][row] = dot_taps(matrix[x], taps);
            }
        }
        for (int point = 0; point < points_across * points_across; point++) {
            const double value = dot_taps(matrix[point / points_across], columns[point % points_across]);
            tern_store_real(TERN_FLOAT16, memory, point * channels * filters + plane, value);
        }
    }
}

static void transform_for_small_tiles(const tern_array *weights, void *memory) {
    transform_weights(SMALL_SIDE, weights, memory);
}

static void transform_for_large_tiles(const tern_array *weights, void *memory) {
    transform_weights(LARGE_SIDE, weights, memory);
}

static int64_t transformed_weight_count(const tiling *t) {
    return t->points * t->channels * t->filters;
}

static gpu_filters pack_filters(gpu_lowering *l, const tiling *t, const tern_array *weights, const gpu_tensor *bias) {
    gpu_filters filters = {.packed = true, .tensor = tern_gpu_begin_packing(l, TERN_FLOAT16)};
    tern_gpu_pack_transformed(l, &filters.tensor, *weights, transformed_weight_count(t) * FP16_BYTES,
                              t->side == SMALL_SIDE ? transform_for_small_tiles : transform_for_large_tiles);
    if (t->side == LARGE_SIDE) {
        const tern_array by_tap = tern_array_permute(weights, (tern_order){{2, 3, 1, 0}});
        const tern_shape *shape = &by_tap.view.shape;
        tern_gpu_pack_array(l, &filters.tensor, by_tap, TERN_FLOAT16, tern_view_dense(shape),
                            tern_shape_elements(shape));
    }
    tern_gpu_pack_bias(l, &filters, &filters.tensor, bias, 1);
    return filters;
}

/* ---- The launches ---- */

static tern_pixel_layout pixels_of(const gpu_tensor *tensor) {
    const int64_t *dims = gpu_dims(tensor);
    const int64_t *strides = tensor->view.strides;
    return (tern_pixel_layout){.size = {(int)dims[GEMM_ROW], (int)dims[GEMM_COLUMN]},
                               .strides = {(int)strides[GEMM_ROW], (int)strides[GEMM_COLUMN]}};
}

static tern_winograd_tiling shader_tiling(const gpu_gemm *gemm, const tiling *t) {
    return (tern_winograd_tiling){.side = t->side,
                                  .pad = {gemm->window.pad_begin[0], gemm->window.pad_begin[1]},
                                  .pixels = pixels_of(&gemm->image)};
}

/* A transform has a thread for each run of channels in each tile: [images, rows, columns, runs]. */
static tern_shape transform_shape(const tiling *t, int64_t runs) {
    return TERN_SHAPE(t->grid.dims[0], t->grid.dims[1], t->grid.dims[2], runs);
}

/* Moves an image or a result with a transform's threads. They find its pixels themselves. */
static void index_pixels(gpu_lowering *l, tern_gpu_operand *operand, const tern_shape *shape, int64_t run_channels) {
    tern_view *view = tern_gpu_view(l, operand);
    tern_gpu_set_quads(operand, view, GEMM_CHANNEL);
    *view = (tern_view){*shape, {view->strides[GEMM_IMAGE], 0, 0, run_channels * view->strides[GEMM_CHANNEL]}, 0};
}

/* The same for the points or the sums. Their line leads from one point to the next. */
static void index_scratch(gpu_lowering *l, tern_gpu_operand *operand, const tern_shape *shape, int64_t run_channels) {
    tern_view *view = tern_gpu_view(l, operand);
    operand->line_stride = (int)view->strides[0];
    *view = tern_view_dense(shape);
    for (int axis = 0; axis < shape->rank; axis++) {
        view->strides[axis] *= run_channels;
    }
}

static void launch_input(gpu_lowering *l, const gpu_gemm *gemm, const tiling *t, const gpu_tensor *points) {
    enum { PAIR = 2 };
    const tern_shape shape = transform_shape(t, t->channels / PAIR);
    tern_winograd_input_parameters *k = TERN_GPU_BEGIN(l, winograd_input);
    tern_gpu_read(l, &k->image, &gemm->image);
    tern_gpu_write(l, &k->points, points);
    index_pixels(l, &k->image, &shape, PAIR);
    index_scratch(l, &k->points, &shape, PAIR);
    tern_gpu_index(l, &k->space, &shape, TERN_ROW_MAJOR, TERN_ITEM_ELEMENT);
    k->tiling = shader_tiling(gemm, t);
    tern_gpu_launch_threads(l, k->space.items);
}

/* Neighbouring threads take a *span* of up to eight octets of filters, and then the next block of tiles. So a subgroup
 * shares its loads of both factors. */
static void launch_product(gpu_lowering *l, const tiling *t, const gpu_tensor *points, const gpu_filters *filters,
                           const gpu_tensor *sums) {
    enum { MOST_SPAN_OCTETS = 8, BLOCK_TILES = TERN_WINOGRAD_THREAD_TILES };
    const int64_t octets = t->filters / OCTET;
    int64_t span_octets = MOST_SPAN_OCTETS;
    while (octets % span_octets != 0) {
        span_octets--;
    }
    const int64_t span = span_octets * OCTET;
    const tern_shape shape = TERN_SHAPE(t->points, octets / span_octets, t->padded_tiles / BLOCK_TILES, span_octets);

    tern_winograd_product_parameters *k = TERN_GPU_BEGIN(l, winograd_product);
    tern_gpu_read(l, &k->image, points);
    tern_gpu_read(l, &k->weights, &filters->tensor);
    tern_gpu_write(l, &k->sums, sums);
    *tern_gpu_view(l, &k->image) = (tern_view){shape, {points->view.strides[0], 0, BLOCK_TILES * t->channels, 0}, 0};
    *tern_gpu_view(l, &k->weights) = (tern_view){shape, {t->channels * t->filters, span, 0, OCTET}, 0};
    *tern_gpu_view(l, &k->sums) = (tern_view){shape, {sums->view.strides[0], span, BLOCK_TILES * t->filters, OCTET}, 0};
    tern_gpu_index(l, &k->space, &shape, TERN_ROW_MAJOR, TERN_ITEM_ELEMENT);
    k->image.line_stride = (int)t->channels;
    k->weights.line_stride = (int)t->filters;
    k->sums.line_stride = (int)t->filters;
    k->channels = (int)t->channels;
    k->block_octets = t->channels / OCTET % 2 == 0 ? 2 : 1;
    tern_gpu_launch_threads(l, k->space.items);
}

static void launch_output(gpu_lowering *l, const gpu_gemm *gemm, const tiling *t, const gpu_filters *filters,
                          const gpu_tensor *sums) {
    enum { QUAD = 4 };
    const tern_shape shape = transform_shape(t, t->filters / QUAD);
    tern_winograd_output_parameters *k = TERN_GPU_BEGIN(l, winograd_output);
    tern_gpu_read(l, &k->sums, sums);
    tern_gpu_read(l, &k->image, &gemm->image);
    tern_gpu_read(l, &k->weights, &filters->tensor);
    tern_gpu_read(l, &k->residual, &gemm->residual);
    tern_gpu_write(l, &k->result, &gemm->result);
    index_scratch(l, &k->sums, &shape, QUAD);
    index_pixels(l, &k->image, &shape, 0);
    index_pixels(l, &k->result, &shape, QUAD);
    if (gpu_present(&gemm->residual)) {
        index_pixels(l, &k->residual, &shape, QUAD);
        k->residual_pixels = pixels_of(&gemm->residual);
    }
    *tern_gpu_view(l, &k->weights) = (tern_view){shape, {0, 0, 0, QUAD}, 0};
    tern_gpu_index(l, &k->space, &shape, TERN_ROW_MAJOR, TERN_ITEM_ELEMENT);
    k->weights.vector_size = QUAD;
    k->weights.line_stride = (int)t->filters;
    k->tiling = shader_tiling(gemm, t);
    k->result_pixels = pixels_of(&gemm->result);
    k->bias = filters->bias;
    k->epilogue = gemm->epilogue;
    k->channels = (int)t->channels;
    k->plain_weights_at = (int)transformed_weight_count(t);
    tern_gpu_launch_threads(l, k->space.items);
}

static gpu_tensor take_scratch(gpu_lowering *l, const tiling *t, int64_t channels) {
    return tern_gpu_scratch(l, TERN_FLOAT16, tern_view_dense(&TERN_SHAPE(t->points, t->padded_tiles, channels)));
}

bool tern_vulkan_run_winograd(gpu_lowering *l, const gpu_gemm *gemm, const tern_array *weights,
                              const gpu_tensor *bias) {
    if (!suits_layer(l, gemm)) {
        return false;
    }
    const tiling small = tiling_of(gemm, SMALL_SIDE);
    const tiling large = tiling_of(gemm, LARGE_SIDE);
    const tiling *t = winograd_cost(l, gemm, &large) < winograd_cost(l, gemm, &small) ? &large : &small;
    if (winograd_cost(l, gemm, t) >= direct_cost(gemm)) {
        return false;
    }
    const gpu_filters filters = pack_filters(l, t, weights, bias);
    const gpu_tensor points = take_scratch(l, t, t->channels);
    const gpu_tensor sums = take_scratch(l, t, t->filters);
    l->kernel = t == &large ? "winograd_4x4" : "winograd_2x2";
    l->variant_count = 1;
    launch_input(l, gemm, t, &points);
    launch_product(l, t, &points, &filters, &sums);
    launch_output(l, gemm, t, &filters, &sums);
    return true;
}
