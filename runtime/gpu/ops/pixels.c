/* Lowers pool, resize, grid_sample and the two kinds of RoI pooling. Most take a thread for each four channels of each
 * output pixel. */
#include "gpu/lowering.h"

enum { LEAST_SEPARABLE_TAPS = 256 };

static void pixel_needs(const tern_step *step, tern_needs *needs) {
    needs->inputs[0] = needs->outputs[0] = TERN_LAYOUT_PIXELS;
    if (step->op != TERN_OP_RESIZE) {
        return;
    }
    for (int i = TERN_RESIZE_ROWS; i <= TERN_RESIZE_COLUMN_WEIGHTS; i++) {
        needs->inputs[i] = TERN_LAYOUT_PREPACKED;
    }
}

static void pool(gpu_lowering *l, tern_pool_kind kind, const tern_window *window, const gpu_tensor *result,
                 const gpu_tensor *image) {
    tern_pool_parameters *k = TERN_GPU_BEGIN(l, pool);
    tern_gpu_read(l, &k->image, image);
    tern_gpu_write(l, &k->result, result);
    k->pixels = tern_gpu_index_pixels(l, &k->space, &result->view.shape, &k->image, TERN_ITEM_QUAD);
    k->window = *window;
    k->kind = kind;
    tern_gpu_expect_iterations(l, (window->kernel[1] + 1L) * window->kernel[0]);
    tern_gpu_launch_threads(l, k->space.items);
}

static tern_window one_axis_of(tern_window window, int kept) {
    int other = 1 - kept;
    window.kernel[other] = 1;
    window.stride[other] = 1;
    window.dilation[other] = 1;
    window.pad_begin[other] = 0;
    window.pad_end[other] = 0;
    return window;
}

/* Repeated max-pools, as in YOLO's SPPF, in one launch. Each pool's result follows the last along the channels. */
static void chain_pools(gpu_lowering *l, const gpu_piece *p) {
    const int64_t *dims = gpu_dims(p->in);
    const int64_t *strides = p->out->view.strides;
    tern_pool_chain_parameters *k = TERN_GPU_BEGIN(l, pool_chain);
    tern_gpu_read(l, &k->image, p->in);
    tern_gpu_write(l, &k->result, p->out);
    k->pixels = tern_gpu_index_pixels(l, &k->space, &TERN_SHAPE(dims[0], dims[1], 1, 1), &k->image, TERN_ITEM_QUAD);
    tern_view first = gpu_slice(p->out[0], 1, 0, dims[1]).view;
    tern_gpu_set_quads(&k->result, &first, 1);
    k->result.line_stride = (int)(dims[1] * strides[1]);
    k->result_pixels = (tern_pixel_layout){.strides = {(int)strides[2], (int)strides[3]}};
    k->width = tern_gpu_divisor(dims[3]);
    k->reach = p->params.pool.window.pad_begin[0];
    k->repeats = p->params.pool.repeats;
    tern_gpu_launch_groups(l, k->space.items);
}

/* Pooling is separable, so a large window is pooled along its rows, and then down its columns. */
static void lower_pool(gpu_lowering *l, const gpu_piece *p) {
    const tern_pool_params *params = &p->params.pool;
    if (params->repeats) {
        chain_pools(l, p);
        return;
    }
    if ((int64_t)params->window.kernel[0] * params->window.kernel[1] < LEAST_SEPARABLE_TAPS) {
        pool(l, params->kind, &params->window, p->out, p->in);
        return;
    }
    tern_shape shape = p->in->view.shape;
    shape.dims[3] = gpu_dims(p->out)[3];
    gpu_tensor rows_pooled = tern_gpu_scratch(l, TERN_FLOAT32, tern_view_ordered(&shape, TERN_CHANNELS_LAST));
    tern_window across = one_axis_of(params->window, 1);
    tern_window down = one_axis_of(params->window, 0);
    pool(l, params->kind, &across, &rows_pooled, p->in);
    pool(l, params->kind, &down, p->out, &rows_pooled);
}

static int pack_table(gpu_lowering *l, gpu_tensor *tables, const gpu_tensor *table) {
    return (int)tern_gpu_pack_array(l, tables, table->contents, tern_device_type(table->type),
                                    tern_view_dense(&table->view.shape), gpu_elements(table));
}

static void lower_resize(gpu_lowering *l, const gpu_piece *p) {
    static const int indices[] = {TERN_RESIZE_ROWS, TERN_RESIZE_COLUMNS};
    static const int weights[] = {TERN_RESIZE_ROW_WEIGHTS, TERN_RESIZE_COLUMN_WEIGHTS};
    tern_resize_parameters *k = TERN_GPU_BEGIN(l, resize);
    gpu_tensor tables = tern_gpu_begin_packing(l, TERN_INT32);
    for (int axis = 0; axis < 2; axis++) {
        k->taps[axis] = (int)gpu_dims(&p->in[indices[axis]])[1];
        k->indices_at[axis] = pack_table(l, &tables, &p->in[indices[axis]]);
        k->weights_at[axis] = pack_table(l, &tables, &p->in[weights[axis]]);
    }
    tern_gpu_read(l, &k->image, p->in);
    tern_gpu_read(l, &k->tables, &tables);
    tern_gpu_write(l, &k->result, p->out);
    k->pixels = tern_gpu_index_pixels(l, &k->space, &p->out->view.shape, &k->image, TERN_ITEM_QUAD);
    k->first_row = (int)p->first_row;
    tern_gpu_expect_iterations(l, (k->taps[1] + 1L) * k->taps[0]);
    tern_gpu_launch_threads(l, k->space.items);
}

static void lower_grid_sample(gpu_lowering *l, const gpu_piece *p) {
    const tern_grid_sample_params *params = &p->params.grid_sample;
    const int64_t *grid = p->in[1].view.strides;
    const tern_shape *shape = &p->out->view.shape;
    tern_grid_sample_parameters *k = TERN_GPU_BEGIN(l, grid_sample);
    tern_gpu_read(l, &k->image, &p->in[0]);
    tern_gpu_read(l, &k->grid, &p->in[1]);
    tern_gpu_write(l, &k->result, p->out);
    *tern_gpu_view(l, &k->grid) = (tern_view){*shape, {grid[0], 0, grid[1], grid[2]}, 0};
    k->grid.line_stride = (int)grid[3];
    k->pixels = tern_gpu_index_pixels(l, &k->space, shape, &k->image, TERN_ITEM_QUAD);
    k->interpolation = params->interpolation;
    k->border = params->border;
    k->align_corners = params->align_corners;
    tern_gpu_launch_threads(l, k->space.items);
}

/* Binds the operands of a kernel whose first axis is boxes. Each has its line along its second axis. */
static void bind_regions(gpu_lowering *l, const gpu_piece *p, tern_in *image, tern_in *boxes, tern_in *details,
                         tern_out *result) {
    tern_gpu_read(l, image, &p->in[0]);
    tern_gpu_read(l, boxes, &p->in[1]);
    tern_gpu_read(l, details, &p->in[2]);
    tern_gpu_write(l, result, p->out);
    tern_gpu_set_lines(l, 1);
    *tern_gpu_view(l, boxes) = (tern_view){p->out->view.shape, {p->in[1].view.strides[0]}, 0};
    *tern_gpu_view(l, details) = (tern_view){p->out->view.shape, {p->in[2].view.strides[0]}, 0};
}

static tern_regions regions_of(const gpu_piece *p, int samples, float scale) {
    return (tern_regions){(int)gpu_dims(p->in)[0], (int)p->in->view.strides[0], samples, scale};
}

/* Chooses how many threads share the samples of a bin: just enough that none loops for too long. */
static tern_lines team_for(int64_t samples) {
    enum { ITERATIONS_PER_SAMPLE = 3 };
    tern_lines lines = {.parts = 1};
    while (1 << lines.lane_bits < TERN_GPU_THREADS &&
           samples * ITERATIONS_PER_SAMPLE > (int64_t)TERN_GPU_MOST_ITERATIONS << lines.lane_bits) {
        lines.lane_bits++;
    }
    return lines;
}

enum { BOX_AXIS = 3 }; /* Of the index space. The image does not move along it, since each box names its own. */

static void lower_roi_align(gpu_lowering *l, const gpu_piece *p) {
    const tern_roi_align_params *params = &p->params.roi_align;
    int64_t samples = 1; /* In a bin. If they depend on the box, this allows for one as large as the image. */
    for (int axis = 2; axis < 4; axis++) {
        samples *= params->samples ? params->samples : tern_min(gpu_dims(p->in)[axis] + 16, TERN_MAX_BIN_SAMPLES);
    }
    tern_roi_align_parameters *k = TERN_GPU_BEGIN(l, roi_align);
    bind_regions(l, p, &k->image, &k->boxes, &k->image_indices, &k->result);
    k->pixels = tern_gpu_index_pixels(l, &k->space, &p->out->view.shape, &k->image, TERN_ITEM_QUAD);
    k->image.strides[BOX_AXIS] = 0;
    k->lines = team_for(samples);
    k->regions = regions_of(p, params->samples, params->scale);
    k->half_pixel = params->half_pixel;
    k->maximum = params->maximum;
    tern_gpu_launch_threads(l, (int64_t)k->space.items << k->lines.lane_bits);
}

static void lower_psroi(gpu_lowering *l, const gpu_piece *p) {
    const tern_psroi_params *params = &p->params.psroi;
    const gpu_tensor *shifts = &p->in[2];
    tern_psroi_pool_parameters *k = TERN_GPU_BEGIN(l, psroi_pool);
    bind_regions(l, p, &k->image, &k->boxes, &k->shifts, &k->result);
    k->pixels = tern_gpu_index_pixels(l, &k->space, &p->out->view.shape, &k->image, TERN_ITEM_ELEMENT);
    k->image.vector_size = 1;
    k->lines = team_for((int64_t)params->samples * params->samples);
    k->regions = regions_of(p, params->samples, params->scale);
    k->cells = params->groups;
    k->shift_parts = params->parts;
    for (int axis = 0; axis < 2; axis++) {
        k->shift_strides[axis] = (int)shifts->view.strides[2 + axis];
    }
    int64_t classes = gpu_present(shifts) ? gpu_dims(shifts)[1] / 2 : 1; /* Each has a shift in x and in y. */
    k->class_channels = tern_gpu_divisor(params->channels / classes);
    k->shift_scale = params->shift_scale;
    tern_gpu_launch_threads(l, (int64_t)k->space.items << k->lines.lane_bits);
}

const tern_gpu_primitive tern_gpu_pool = {lower_pool, pixel_needs};
const tern_gpu_primitive tern_gpu_resize = {lower_resize, pixel_needs};
const tern_gpu_primitive tern_gpu_grid_sample = {lower_grid_sample, pixel_needs};
const tern_gpu_primitive tern_gpu_roi_align = {lower_roi_align, pixel_needs};
const tern_gpu_primitive tern_gpu_deform_psroi_pool = {lower_psroi, pixel_needs};
