/* Pooling and sampling: a thread for each four channels of each output pixel. */
#include "gpu/lowering.h"

enum { SEPARABLE_FROM = 256 }; /* Taps. */

static void pixel_needs(const tern_step *step, tern_needs *needs) {
    needs->inputs[0] = needs->outputs[0] = TERN_LAYOUT_PIXELS;
    for (int i = 1; i <= TERN_RESIZE_COLUMN_WEIGHTS && step->op == TERN_OP_RESIZE; i++)
        needs->inputs[i] = TERN_LAYOUT_PREPACKED;
}

static void pool(gpu_lowering *l, tern_pool_kind kind, const tern_window *window, const gpu_tensor *result,
                 const gpu_tensor *image) {
    tern_gpu_begin(l, TERN_KERNEL_pool, image, NULL, NULL, result, 0);
    tern_gpu_set(l, P_KIND, kind);
    tern_gpu_set_image(l, &image->view, window);
    tern_gpu_set_pair(l, P_PAD_END, window->pad_end);
    tern_gpu_expect_turns(l, (window->kernel[1] + 1L) * window->kernel[0]);
    tern_gpu_launch_threads(l, tern_gpu_walk_pixels(l, NULL, NULL, true));
}

static tern_window one_axis_of(tern_window window, int kept) {
    window.kernel[!kept] = window.stride[!kept] = window.dilation[!kept] = 1;
    window.pad_begin[!kept] = window.pad_end[!kept] = 0;
    return window;
}

/* A large window is pooled along rows, then along columns. */
static void lower_pool(gpu_lowering *l, const gpu_piece *p) {
    const tern_pool_params *params = &p->params.pool;
    if ((int64_t)params->window.kernel[0] * params->window.kernel[1] < SEPARABLE_FROM) {
        pool(l, params->kind, &params->window, p->out, p->in);
        return;
    }
    tern_shape shape = p->in->view.shape;
    shape.dims[3] = gpu_dims(p->out)[3];
    gpu_tensor narrowed = tern_gpu_scratch(l, TERN_FLOAT32, tern_view_ordered(&shape, TERN_CHANNELS_LAST));
    tern_window across = one_axis_of(params->window, 1), down = one_axis_of(params->window, 0);
    pool(l, params->kind, &across, &narrowed, p->in);
    pool(l, params->kind, &down, p->out, &narrowed);
}

static void lower_resize(gpu_lowering *l, const gpu_piece *p) {
    gpu_tensor tables = tern_gpu_begin_packing(l, TERN_INT32);
    int64_t places[4], row_taps = gpu_dims(&p->in[TERN_RESIZE_ROWS])[1],
                       column_taps = gpu_dims(&p->in[TERN_RESIZE_COLUMNS])[1];
    for (int i = 0; i < 4; i++) {
        const gpu_tensor *table = &p->in[TERN_RESIZE_ROWS + i];
        places[i] = tern_gpu_pack(l, &tables, table->contents, tern_device_type(table->type),
                                  tern_view_dense(&table->view.shape), gpu_elements(table));
    }
    tern_gpu_begin(l, TERN_KERNEL_resize, p->in, &tables, NULL, p->out, 0);
    for (int i = 0; i < 4; i++) tern_gpu_set(l, P_PLACES + i, places[i]);
    tern_gpu_set_image(l, &p->in->view,
                       &(tern_window){.kernel = {(int)row_taps, (int)column_taps}, .pad_begin = {(int)p->first_row}});
    tern_gpu_expect_turns(l, (column_taps + 1) * row_taps);
    tern_gpu_launch_threads(l, tern_gpu_walk_pixels(l, NULL, NULL, true));
}

static void lower_grid_sample(gpu_lowering *l, const gpu_piece *p) {
    const tern_grid_sample_params *params = &p->params.grid_sample;
    const int64_t *grid = p->in[1].view.strides;
    tern_gpu_begin(l, TERN_KERNEL_grid_sample, &p->in[0], &p->in[1], NULL, p->out, 0);
    tern_gpu_set_image(l, &p->in->view, NULL);
    tern_gpu_set(l, P_KIND, params->interpolation);
    tern_gpu_set_pair(l, P_SWITCHES, (int[]){(int)params->border, params->align_corners});
    tern_gpu_set(l, P_ALONG + 1, grid[3]);
    tern_gpu_launch_threads(
        l, tern_gpu_walk_pixels(l, &(tern_view){.strides = {grid[0], 0, grid[1], grid[2]}}, NULL, true));
}

/* For the two kernels whose first axis is boxes, and whose bins have up to `samples`. Returns the threads. */
static int64_t begin_regions(gpu_lowering *l, const gpu_piece *p, tern_gpu_kernel kernel, int64_t samples) {
    const tern_view *images = &p->in[0].view;
    int lanes = 1;
    while (lanes < TERN_GPU_THREADS && samples * 6 > (int64_t)lanes * TERN_GPU_MOST_TURNS * 2) lanes *= 2;
    tern_gpu_begin(l, kernel, &p->in[0], &p->in[1], &p->in[2], p->out, 0);
    tern_gpu_set_image(l, images, NULL);
    int64_t items =
        tern_gpu_walk_pixels(l, &(tern_view){.strides = {p->in[1].view.strides[0]}},
                             &(tern_view){.strides = {p->in[2].view.strides[0]}}, kernel == TERN_KERNEL_roi_align);
    tern_gpu_set(l, P_STRIDES0 + 3, 0); /* A box names its image. */
    tern_gpu_set(l, P_IMAGES, images->shape.dims[0]);
    tern_gpu_set(l, P_IMAGE_GAP, images->strides[0]);
    tern_gpu_set_along(l, 1);
    tern_gpu_set(l, P_LANES, lanes);
    return items * lanes;
}

static void lower_roi_align(gpu_lowering *l, const gpu_piece *p) {
    const tern_roi_align_params *params = &p->params.roi_align;
    int64_t samples = 1;
    for (int axis = 2; axis < 4; axis++)
        samples *= params->samples ? params->samples : tern_min(gpu_dims(p->in)[axis] + 16, TERN_MAX_BIN_SAMPLES);
    int64_t threads = begin_regions(l, p, TERN_KERNEL_roi_align, samples);
    tern_gpu_set(l, P_KIND, params->maximum ? TERN_REDUCE_MAX : TERN_REDUCE_SUM);
    tern_gpu_set_pair(l, P_SWITCHES, (int[]){params->samples, params->half_pixel});
    tern_gpu_set_real(l, P_REALS, params->scale);
    tern_gpu_launch_threads(l, threads);
}

static void lower_psroi(gpu_lowering *l, const gpu_piece *p) {
    const tern_psroi_params *params = &p->params.psroi;
    const gpu_tensor *shifts = &p->in[2];
    int64_t threads = begin_regions(l, p, TERN_KERNEL_psroi_pool, (int64_t)params->samples * params->samples);
    tern_gpu_set(l, P_QUADS, 0);
    tern_gpu_set_pair(l, P_SWITCHES, (int[]){params->samples, params->groups});
    tern_gpu_set(l, P_SWITCHES + 2, params->parts);
    tern_gpu_set(l, P_CHANNELS, params->channels / (gpu_present(shifts) ? gpu_dims(shifts)[1] / 2 : 1));
    for (int axis = 1; axis < 4; axis++) tern_gpu_set(l, P_GROUP_STRIDES + axis - 1, shifts->view.strides[axis]);
    tern_gpu_set_real(l, P_REALS, params->scale);
    tern_gpu_set_real(l, P_REALS + 1, params->shift_scale);
    tern_gpu_launch_threads(l, threads);
}

const tern_gpu_primitive tern_gpu_pool = {lower_pool, pixel_needs};
const tern_gpu_primitive tern_gpu_resize = {lower_resize, pixel_needs};
const tern_gpu_primitive tern_gpu_grid_sample = {lower_grid_sample, pixel_needs};
const tern_gpu_primitive tern_gpu_roi_align = {lower_roi_align, pixel_needs};
const tern_gpu_primitive tern_gpu_deform_psroi_pool = {lower_psroi, pixel_needs};
