/* Decides whether a dense layer suits the patch kernels, and launches one for it. */
#include "gpu/cuda/patch/patch.h"

#include <stdlib.h>

_Static_assert(sizeof(tern_patch_parameters) <= sizeof(tern_gpu_parameters), "a launch has room for them");

enum { ROW, COLUMN };
enum { CELL_BYTES = 4, CHUNK_BYTES = 16 };

/* ---- Which layers suit ---- */

static bool is_picture(const gpu_gemm *gemm) {
    int64_t taps = (int64_t)gemm->window.kernel[ROW] * gemm->window.kernel[COLUMN];
    return gemm->is_convolution && gpu_dims(&gemm->image)[GEMM_CHANNEL] < 4 && gpu_groups(gemm) == 1 &&
           !gpu_present(&gemm->residual) && 4 * taps <= PATCH_MOST_PICTURE_DEPTH;
}

static bool requantizes(const tern_epilogue *epilogue) {
    return epilogue->first.scale != 0 || epilogue->middle.scale != 0 || epilogue->last.scale != 0;
}

/* Fills in the layer's arithmetic. Fails if no image that is loaded has it. */
static bool choose_math(const gpu_lowering *l, patch_layer *layer) {
    const gpu_gemm *gemm = &layer->gemm;
    if (gemm->image.type == TERN_INT8) {
        layer->math = TERN_MATH_INT8;
        layer->image = TERN_MATH_INT8;
        return gemm->is_quantized_gemm;
    }
    layer->math = gemm->image.type == TERN_FLOAT16 && !layer->is_picture ? TERN_MATH_MMA : TERN_MATH_SPLIT;
    bool is_fp32_matmul = layer->math == TERN_MATH_SPLIT && !gemm->is_convolution;
    layer->image = is_fp32_matmul && l->limits->splits_matmuls ? TERN_MATH_SPLIT : l->limits->best_math;
    if (layer->image == TERN_MATH_FP32 || tern_gpu_has_int8_operand(gemm) || requantizes(&gemm->epilogue)) {
        return false;
    }
    if (layer->math == TERN_MATH_MMA) {
        return l->weight_type == TERN_FLOAT16;
    }
    /* A split factor has 16 bits, so a layer that must be exact keeps to FP32 itself. */
    return !gemm->exact && (layer->is_picture || layer->image == TERN_MATH_SPLIT);
}

static bool has_readable_operands(const patch_layer *layer) {
    const gpu_gemm *gemm = &layer->gemm;
    if (layer->is_picture) {
        return gemm->image.type != TERN_FLOAT16 || gpu_dims(&gemm->image)[GEMM_CHANNEL] == 3;
    }
    if (!tern_gpu_has_aligned_channels(gemm, gemm->image.type)) {
        return false;
    }
    if (!gpu_present(&gemm->residual)) {
        return true;
    }
    bool is_fp32_stream = layer->math == TERN_MATH_MMA && gemm->residual.type == TERN_FLOAT32;
    return (gemm->residual.type == gemm->image.type || is_fp32_stream) &&
           tern_gpu_has_runs(&gemm->residual, GEMM_CHANNEL, 4);
}

/* A patch pays only while its windows use most of it. */
static bool has_compact_window(const tern_window *window) {
    enum { MOST_DILATION = 4 };
    for (int axis = 0; axis < 2; axis++) {
        if (abs(window->dilation[axis]) > MOST_DILATION && window->kernel[axis] > 1) {
            return false;
        }
    }
    return true;
}

/* ---- A layer's simplest form ---- */

/* A window of one tap that strides along an axis just reads every so many pixels. */
static void fold_stride(gpu_gemm *gemm, int axis) {
    tern_window *window = &gemm->window;
    if (window->kernel[axis] != 1 || window->pad_begin[axis] != 0) {
        return;
    }
    tern_view *image = &gemm->image.view;
    image->shape.dims[GEMM_ROW + axis] = tern_divide_up(image->shape.dims[GEMM_ROW + axis], window->stride[axis]);
    image->strides[GEMM_ROW + axis] *= window->stride[axis];
    window->stride[axis] = 1;
}

/* Makes an outer axis part of the columns, if that is so in memory. */
static bool join_to_columns(tern_view *view, int axis) {
    int64_t *dims = view->shape.dims;
    if (dims[GEMM_COLUMN] == 1) {
        view->strides[GEMM_COLUMN] = view->strides[axis];
    } else if (dims[axis] > 1 && view->strides[axis] != dims[GEMM_COLUMN] * view->strides[GEMM_COLUMN]) {
        return false;
    }
    dims[GEMM_COLUMN] *= dims[axis];
    dims[axis] = 1;
    return true;
}

/* Whether each result reads just the pixel that is in its place. */
static bool is_pointwise(const gpu_gemm *gemm) {
    for (int axis = 0; axis < 2; axis++) {
        if (gemm->window.kernel[axis] != 1 || gemm->window.pad_begin[axis] != 0 ||
            gpu_dims(&gemm->image)[GEMM_ROW + axis] != gpu_dims(&gemm->result)[GEMM_ROW + axis]) {
            return false;
        }
    }
    return true;
}

/* A pointwise layer has no use for rectangles, so its pixels become one long row, which tiles divide more evenly. */
static void flatten(gpu_gemm *gemm) {
    static const int outer_axes[] = {GEMM_ROW, GEMM_IMAGE};
    for (int i = 0; i < TERN_COUNT(outer_axes); i++) {
        gpu_gemm joined = *gemm;
        int axis = outer_axes[i];
        if (!join_to_columns(&joined.image.view, axis) || !join_to_columns(&joined.result.view, axis) ||
            (gpu_present(&joined.residual) && !join_to_columns(&joined.residual.view, axis))) {
            return;
        }
        *gemm = joined;
    }
}

static bool describe_layer(const gpu_lowering *l, const gpu_gemm *gemm, patch_layer *layer) {
    *layer = (patch_layer){.gemm = *gemm, .is_picture = is_picture(gemm)};
    int64_t taps = (int64_t)gemm->window.kernel[ROW] * gemm->window.kernel[COLUMN];
    bool has_room_for_taps = layer->is_picture || taps <= TERN_MOST_PATCH_TAPS;
    if (gpu_present(&gemm->taps) || gpu_depth(gemm) == 0 || !has_room_for_taps || !has_compact_window(&gemm->window) ||
        !choose_math(l, layer) || !has_readable_operands(layer)) {
        return false;
    }
    fold_stride(&layer->gemm, ROW);
    fold_stride(&layer->gemm, COLUMN);
    if (is_pointwise(&layer->gemm) && gemm->residual_shift == 0) {
        flatten(&layer->gemm);
        layer->is_run = !layer->is_picture && gpu_dims(&layer->gemm.result)[GEMM_ROW] == 1;
    }

    tern_type packed_type = layer->image == TERN_MATH_INT8 ? TERN_INT8 : TERN_FLOAT16;
    layer->has_octets = layer->image != TERN_MATH_SPLIT && !patch_is_narrow(layer) &&
                        gemm->result.type == packed_type && tern_gpu_has_runs(&gemm->result, GEMM_CHANNEL, 8);
    int64_t step_depth = patch_step_bytes(layer) / (int64_t)tern_type_size(patch_factor_type(layer));
    int64_t channels = gpu_dims(&gemm->image)[GEMM_CHANNEL];
    if (layer->is_picture) {
        int64_t depth = taps * (layer->math == TERN_MATH_INT8 ? CELL_BYTES : channels);
        layer->channel_steps = (int)tern_divide_up(depth, step_depth);
        layer->taps = 1;
    } else {
        layer->channel_steps = (int)tern_divide_up(channels, step_depth);
        layer->taps = (int)taps;
    }
    return true;
}

/* ---- Where the taps are ---- */

/* How far a tap is from the window's first pixel in the patch, which under a negative dilation is the last tap's. */
static int tap_distance(const tern_window *window, int axis, int tap) {
    int first_tap = window->dilation[axis] < 0 ? window->kernel[axis] - 1 : 0;
    return (tap - first_tap) * window->dilation[axis];
}

/* Where a tap is in a stage, from the window's first pixel. */
static int tap_offset(const patch_tiling *t, const tern_window *window, int tap) {
    int taps_along[] = {tap / window->kernel[COLUMN], tap % window->kernel[COLUMN]};
    int offset = 0;
    for (int axis = 0; axis < 2; axis++) {
        int distance = tap_distance(window, axis, taps_along[axis]);
        int phase = distance % window->stride[axis];
        offset += (phase * t->phase_size[axis] + distance / window->stride[axis]) * t->pitches[axis];
    }
    return offset;
}

static void list_tap_moves(tern_patch_parameters *k, const patch_layer *layer, const patch_tiling *t) {
    const tern_window *window = &layer->gemm.window;
    k->first_tap_at = tap_offset(t, window, 0);
    for (int tap = 0; tap < layer->taps; tap++) {
        bool is_last = tap == layer->taps - 1;
        int next = is_last ? k->first_tap_at + patch_step_bytes(layer) : tap_offset(t, window, tap + 1);
        k->tap_moves[tap] = next - tap_offset(t, window, tap);
    }
}

/* Where a first layer's slab has one of the depth's cells, in bytes from the window's first. */
static int32_t cell_offset(const patch_layer *layer, const patch_tiling *t, int cell) {
    const tern_window *window = &layer->gemm.window;
    int taps = window->kernel[ROW] * window->kernel[COLUMN];
    int planes = layer->math == TERN_MATH_INT8 ? 1 : (int)gpu_dims(&layer->gemm.image)[GEMM_CHANNEL];
    if (cell >= planes * taps) {
        return TERN_NO_CELL;
    }
    int plane_in_slab = cell / taps % t->slab_channels;
    int y = tap_distance(window, ROW, cell % taps / window->kernel[COLUMN]);
    int x = tap_distance(window, COLUMN, cell % window->kernel[COLUMN]);
    return ((plane_in_slab * t->patch_size[ROW] + y) * t->patch_size[COLUMN] + x) * CELL_BYTES;
}

/* In each step, lane % 4 has every fourth cell. */
static int add_cell_table(gpu_lowering *l, const patch_layer *layer, const patch_tiling *t) {
    int step_cells = patch_step_bytes(layer) / CELL_BYTES;
    int lane_cells = step_cells / 4;
    int count = layer->channel_steps * step_cells;
    int32_t *table = l->program ? TERN_NEW(l->job, int32_t, count) : NULL; /* In a dry run only its size matters. */
    for (int i = 0; i < count && table; i++) {
        int step = i / step_cells;
        int lane = i % step_cells / lane_cells;
        table[i] = cell_offset(layer, t, step * step_cells + lane + 4 * (i % lane_cells));
    }
    return tern_gpu_add_table(l, table, count);
}

/* ---- The launch ---- */

static void set_strides(tern_gpu_operand *operand, const gpu_tensor *tensor) {
    if (!gpu_present(tensor)) {
        return;
    }
    const int64_t *strides = tensor->view.strides;
    operand->strides[TERN_AXIS_GROUP] = (int)strides[GEMM_GROUP];
    operand->strides[TERN_AXIS_IMAGE] = (int)strides[GEMM_IMAGE];
    operand->strides[TERN_AXIS_TILE_ROW] = (int)strides[GEMM_ROW];
    operand->strides[TERN_AXIS_TILE_COLUMN] = (int)strides[GEMM_COLUMN];
    tern_gpu_set_quads(operand, &tensor->view, GEMM_CHANNEL);
}

/* Whichever is larger of the weights and the image should come from DRAM only once. */
static void index_tiles(tern_index_space *space, const gpu_gemm *gemm, const patch_tiling *t) {
    bool shares_weights = gpu_depth(gemm) * gpu_columns(gemm) > gpu_elements(&gemm->image) / gpu_groups(gemm);
    int64_t sizes[TERN_PATCH_AXES] = {[TERN_AXIS_INNER_FILTERS] = shares_weights ? 1 : t->filter_tiles,
                                      [TERN_AXIS_TILE_COLUMN] = t->tile_counts[COLUMN],
                                      [TERN_AXIS_TILE_ROW] = t->tile_counts[ROW],
                                      [TERN_AXIS_IMAGE] = gpu_dims(&gemm->result)[GEMM_IMAGE],
                                      [TERN_AXIS_OUTER_FILTERS] = shares_weights ? t->filter_tiles : 1,
                                      [TERN_AXIS_GROUP] = gpu_groups(gemm),
                                      [TERN_AXIS_SLICE] = t->slices};
    space->rank = TERN_PATCH_AXES;
    space->items = (int)(t->tiles * t->slices);
    for (int axis = 0; axis < TERN_PATCH_AXES; axis++) {
        space->sizes[axis] = tern_gpu_divisor(sizes[axis]);
    }
}

static void set_geometry(tern_patch_parameters *k, const patch_layer *layer, const patch_tiling *t) {
    const gpu_gemm *gemm = &layer->gemm;
    k->channels = (int)gpu_dims(&gemm->image)[GEMM_CHANNEL];
    k->filters = (int)gpu_columns(gemm);
    k->tile_height = t->tile_size[ROW];
    k->tile_width = tern_gpu_divisor(t->tile_size[COLUMN]);
    k->filter_warp_bits = t->filter_warp_bits;
    k->depth_warp_bits = t->depth_warp_bits;
    k->has_octets = layer->has_octets;
    for (int axis = 0; axis < 2; axis++) {
        k->image_size[axis] = (int)gpu_dims(&gemm->image)[GEMM_ROW + axis];
        k->result_size[axis] = (int)gpu_dims(&gemm->result)[GEMM_ROW + axis];
        /* The first tap is the window's first pixel, except under a transposed layer's negative dilation. */
        k->first_corner[axis] = -gemm->window.pad_begin[axis] - tap_distance(&gemm->window, axis, 0);
        k->stride[axis] = tern_gpu_divisor(gemm->window.stride[axis]);
        k->phase_size[axis] = t->phase_size[axis];
        k->pitches[axis] = t->pitches[axis];
    }
    k->patch_width = tern_gpu_divisor(t->patch_size[COLUMN]);
    k->patch_pixels = t->patch_size[ROW] * t->patch_size[COLUMN];
    k->is_run = layer->is_run;
    k->filter_blocks = (int)tern_divide_up(k->filters, TERN_WARP_FILTERS);
    k->slab_chunk_bits = __builtin_ctz((unsigned)(patch_slab_pixel_bytes(layer, t) / CHUNK_BYTES));
    k->pixel_table_at = t->pixel_table_at;
    k->channel_steps = layer->channel_steps;
    k->slice_steps = t->slice_steps;
    k->slab_steps = t->slab_steps;
    k->slab_channels = t->slab_channels;
    k->stages_at = t->stages_at;
    k->stage_bytes = t->stage_bytes;
    k->taps = layer->taps;
}

/* `most_sums` is the room that split-K's partial sums need. */
static void launch(gpu_lowering *l, const patch_layer *layer, gpu_filters *filters, const patch_tiling *t,
                   int64_t most_sums) {
    const gpu_gemm *gemm = &layer->gemm;
    tern_patch_parameters *k = TERN_GPU_BEGIN_AS(l, t->kernel, tern_patch_parameters);
    tern_gpu_read(l, &k->image, &gemm->image);
    tern_gpu_read(l, &k->weights, &filters->tensor);
    tern_gpu_read(l, &k->residual, &gemm->residual);
    tern_gpu_write(l, &k->result, &gemm->result);
    set_strides(&k->image, &gemm->image);
    set_strides(&k->residual, &gemm->residual);
    set_strides(&k->result, &gemm->result);
    index_tiles(&k->space, gemm, t);
    set_geometry(k, layer, t);
    k->bias = filters->bias;
    k->epilogue = gemm->epilogue;
    k->residual_shift = gemm->residual_shift;
    k->padding_at = filters->padding_at;
    if (layer->is_picture) {
        k->cells_at = add_cell_table(l, layer, t);
    } else {
        list_tap_moves(k, layer, t);
    }
    if (t->slices > 1) {
        gpu_tensor sums = tern_gpu_scratch(l, TERN_FLOAT32, tern_view_dense(&TERN_SHAPE(most_sums)));
        tern_gpu_write(l, &k->partial_sums, &sums);
        tern_gpu_add_counters(l, filters);
        k->counters_at = filters->counters_at;
    }
    l->launch.shared_bytes = t->shared_bytes;
    tern_gpu_launch_groups(l, t->tiles * t->slices);
}

bool tern_cuda_takes_patch_layer(gpu_lowering *l, const gpu_gemm *gemm, const tern_array *weights,
                                 const gpu_tensor *bias) {
    patch_layer layer;
    if (!l->limits->has_patch_kernels || !describe_layer(l, gemm, &layer)) {
        return false;
    }
    patch_tiling tilings[TERN_MOST_VARIANTS];
    int count = tern_cuda_rank_patch_tilings(l->limits, &layer, tilings);
    if (count == 0) {
        return false;
    }
    if (layer.is_picture) {
        count = 1; /* Its table follows its tile, and a step's variants must share their tables. */
    }
    /* Scratch memory is planned before the variant is known, so it must suit them all. */
    int64_t most_sums = 0;
    for (int i = 0; i < count; i++) {
        int64_t group_sums = (int64_t)TERN_PATCH_WARPS * tilings[i].fragments * TERN_FRAGMENT_ROWS * TERN_WARP_FILTERS;
        most_sums = tern_max(most_sums, tilings[i].tiles * tilings[i].slices * group_sums);
    }
    l->variant_count = (int)tern_max(l->variant_count, count);
    gpu_filters filters = tern_cuda_pack_patch_filters(l, &layer, weights, bias);
    launch(l, &layer, &filters, &tilings[l->variant < count ? l->variant : 0], most_sums);
    return true;
}
