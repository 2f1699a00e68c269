/* Lowers the dense primitives. All but depthwise layers become the implicit GEMM of gpu/gemm/gemm.h:
 *
 *   conv             one GEMM, batched over its groups
 *   separable_conv   one GEMM whose loader applies the depthwise window; or a depthwise launch and then a 1x1 GEMM
 *   conv_transpose   a GEMM for each phase of the stride (polyphase decomposition)
 *   deform_conv      deformable im2col into scratch memory and then a GEMM, for a band of rows at a time
 *   matmul           a 1x1 convolution over an image that is one pixel high
 */
#include "gpu/gemm/gemm.h"

enum { MOST_DEPTHWISE_TAPS = 4096, MOST_SAMPLE_BYTES = 16 << 20 };

/* [N, C, H, W] as [groups, N, C / groups, H, W]. */
static gpu_tensor grouped(gpu_tensor tensor, int groups) {
    if (!gpu_present(&tensor)) {
        return tensor;
    }
    const int64_t *dims = gpu_dims(&tensor);
    const int64_t *strides = tensor.view.strides;
    const int64_t channels = dims[1] / groups;
    return gpu_viewed(tensor, (tern_view){TERN_SHAPE(groups, dims[0], channels, dims[2], dims[3]),
                                          {channels * strides[1], strides[0], strides[1], strides[2], strides[3]},
                                          tensor.view.offset});
}

/* A convolution's GEMM, which lacks only its filters. */
static gpu_gemm gemm_of(const gpu_piece *p) {
    const tern_dense_params *params = &p->params.dense;
    return (gpu_gemm){.image = grouped(p->in[TERN_IN], params->groups),
                      .residual = grouped(p->in[TERN_RESIDUAL], params->groups),
                      .result = grouped(p->out[0], params->groups),
                      .window = params->window,
                      .epilogue = params->epilogue,
                      .residual_shift = params->residual_shift,
                      .is_convolution = true,
                      .exact = params->exact,
                      .is_quantized_gemm = params->is_quantized_gemm,
                      .may_split = !p->is_part};
}

/* The depthwise kernel has one filter to each channel. Other depthwise layers are grouped GEMMs. */
static bool suits_depthwise_kernel(const gpu_piece *p) {
    const tern_shape *weights = &p->in[TERN_WEIGHTS].view.shape;
    int64_t filters = weights->dims[0];
    int64_t taps = weights->dims[2] * weights->dims[3];
    return tern_is_depthwise(&p->params.dense, weights) && filters == p->params.dense.groups &&
           taps <= MOST_DEPTHWISE_TAPS;
}

bool tern_gpu_layer_takes_int8(const gpu_piece *p) {
    if (p->op != TERN_OP_CONV && p->op != TERN_OP_MATMUL) {
        return false;
    }
    int channel_axis = p->op == TERN_OP_CONV ? 1 : 0; /* The weights are [M, C, kH, kW] or [K, N]. */
    int64_t channels = gpu_dims(&p->in[TERN_WEIGHTS])[channel_axis];
    if (p->op == TERN_OP_CONV && channels < 4) {
        return true; /* A first layer, or a depthwise one. */
    }
    return p->params.dense.is_quantized_gemm && p->in[TERN_IN].type == TERN_INT8 && channels % 4 == 0;
}

static void lower_depthwise(gpu_lowering *l, const gpu_piece *p) {
    gpu_filters filters = tern_gpu_pack_by_depth(l, &p->in[TERN_WEIGHTS].contents, &p->in[TERN_BIAS], 1, TERN_FLOAT32);
    tern_gpu_run_depthwise(l, p, &filters);
}

static void lower_conv(gpu_lowering *l, const gpu_piece *p) {
    if (suits_depthwise_kernel(p)) {
        lower_depthwise(l, p);
        return;
    }
    gpu_gemm gemm = gemm_of(p);
    tern_gpu_run_layer(l, &gemm, &p->in[TERN_WEIGHTS].contents, &p->in[TERN_BIAS]);
}

/* Runs the depthwise half of a separable layer by itself. Returns its result, which is in scratch memory. */
static gpu_tensor run_depthwise_stage(gpu_lowering *l, const gpu_piece *p) {
    const gpu_tensor *taps = &p->in[TERN_TAPS];
    const tern_window *window = &p->params.dense.window;
    int64_t channels = gpu_dims(taps)[1];
    int64_t tap_count = (int64_t)window->kernel[0] * window->kernel[1];
    tern_shape shape = p->out->view.shape;
    shape.dims[1] = channels;
    gpu_piece depthwise = {.op = TERN_OP_CONV,
                           .params.dense = {.epilogue = p->params.dense.inner, .window = *window},
                           .in = {p->in[TERN_IN]},
                           .out = {tern_gpu_scratch(l, p->in->type, tern_view_ordered(&shape, TERN_CHANNELS_LAST))}};
    gpu_filters filters = {.packed = taps->contents.data != NULL,
                           .tensor = *taps,
                           .matrix = {TERN_SHAPE(1, tap_count, channels), {0, channels, 1}, taps->view.offset},
                           .bias = {.present = gpu_dims(taps)[0] > tap_count, .at = (int)(tap_count * channels)}};
    tern_gpu_run_depthwise(l, &depthwise, &filters);
    l->kernel = NULL; /* Reports should name the GEMM that follows. */
    l->staged_bytes = gpu_elements(depthwise.out) * (int64_t)tern_type_size(p->in->type);
    return depthwise.out[0];
}

static void lower_separable_conv(gpu_lowering *l, const gpu_piece *p) {
    gpu_gemm gemm = gemm_of(p);
    gemm.taps = p->in[TERN_TAPS];
    gemm.inner = p->params.dense.inner;
    if (!tern_gpu_fuses_taps(l, &gemm)) {
        gemm.image = grouped(run_depthwise_stage(l, p), 1);
        gemm.window = TERN_POINTWISE_WINDOW;
        gemm.taps = (gpu_tensor){0};
    }
    tern_gpu_run_layer(l, &gemm, &p->in[TERN_WEIGHTS].contents, &p->in[TERN_BIAS]);
}

static void keep_every_nth(gpu_tensor *tensor, int axis, int64_t first, int64_t n) {
    if (!gpu_present(tensor)) {
        return;
    }
    *tensor = gpu_slice(*tensor, axis, first, tern_divide_up(gpu_dims(tensor)[axis] - first, n));
    tensor->view.strides[axis] *= n;
}

/* Restricts a transposed convolution, along one spatial axis, to the outputs that are `phase` past a multiple of the
 * stride. Output o gets a term from tap t only if (o + pad - t * dilation) is a multiple of the stride, so these all
 * use the same evenly spaced taps. They are therefore an ordinary convolution, with a stride of 1 and a negative
 * dilation, since a later tap reads an earlier input. A phase that no tap reaches has an empty kernel. */
static void take_phase(gpu_gemm *gemm, tern_array *weights, int axis, int phase) {
    tern_window *window = &gemm->window;
    int64_t stride = window->stride[axis];
    int64_t dilation = window->dilation[axis];
    int64_t kernel = window->kernel[axis];
    int64_t padded_phase = phase + window->pad_begin[axis];
    int64_t first_tap = 0;
    while (first_tap < kernel && (padded_phase - first_tap * dilation) % stride != 0) {
        first_tap++;
    }
    int64_t tap_spacing = 1;
    while (tap_spacing < kernel && tap_spacing * dilation % stride != 0) {
        tap_spacing++;
    }
    window->kernel[axis] = (int)tern_divide_up(kernel - first_tap, tap_spacing);
    window->stride[axis] = 1;
    window->dilation[axis] = (int)(-tap_spacing * dilation / stride);
    window->pad_begin[axis] = (int)((first_tap * dilation - padded_phase) / stride);
    *weights = tern_array_slice(weights, 2 + axis, first_tap, window->kernel[axis], tap_spacing);
    keep_every_nth(&gemm->result, GEMM_ROW + axis, phase, stride);
    keep_every_nth(&gemm->residual, GEMM_ROW + axis, phase, stride);
}

static void lower_conv_transpose(gpu_lowering *l, const gpu_piece *p) {
    if (suits_depthwise_kernel(p)) {
        lower_depthwise(l, p);
        return;
    }
    const int *stride = p->params.dense.window.stride;
    tern_shape phases = TERN_SHAPE(tern_min(stride[0], gpu_dims(p->out)[2]), tern_min(stride[1], gpu_dims(p->out)[3]));
    TERN_EACH_INDEX (phase, &phases) {
        gpu_gemm gemm = gemm_of(p);
        tern_array weights = p->in[TERN_WEIGHTS].contents;
        for (int axis = 0; axis < 2; axis++) {
            take_phase(&gemm, &weights, axis, (int)phase.at[axis]);
        }
        gemm.may_split = false; /* The phases fill the device between them. */
        tern_gpu_run_layer(l, &gemm, &weights, &p->in[TERN_BIAS]);
    }
}

/* Some rows of one image. */
static gpu_tensor band_of(gpu_tensor tensor, int64_t image, int64_t first, int64_t rows) {
    return gpu_present(&tensor) ? gpu_slice(gpu_slice(tensor, 0, image, 1), 2, first, rows) : tensor;
}

/* Deformable im2col: samples the input at each tap's offset, for a band of output rows that starts at row `first`.
 * `samples` is [rows, columns, taps, channels]. */
static void sample_band(gpu_lowering *l, const gpu_piece *p, const gpu_tensor *samples, int64_t image, int64_t first) {
    const int64_t *dims = gpu_dims(samples);
    const int64_t rows = dims[0];
    const int64_t columns = dims[1];
    const int64_t taps = dims[2];
    int64_t groups = p->params.dense.offset_groups;
    int64_t group_channels = dims[3] / groups;
    gpu_tensor x = gpu_slice(p->in[TERN_IN], 0, image, 1);
    gpu_tensor offsets = band_of(p->in[TERN_OFFSETS], image, first, rows);
    gpu_tensor mask = band_of(p->in[TERN_MASK], image, first, rows);
    tern_deform_sample_parameters *k = TERN_GPU_BEGIN(l, deform_sample);
    tern_gpu_read(l, &k->image, &x);
    tern_gpu_read(l, &k->offsets, &offsets);
    tern_gpu_read(l, &k->mask, &mask);
    tern_gpu_write(l, &k->result, samples);

    /* Each operand gets strides in this one space. The channels of the offsets are [groups, taps, y and x], and those
     * of the mask are [groups, taps]. */
    enum { CHANNEL = 1, ROW, COLUMN };
    tern_shape shape = TERN_SHAPE(rows, columns, taps, groups, group_channels);
    const int64_t *of_x = x.view.strides;
    const int64_t *of_offsets = offsets.view.strides;
    const int64_t *of_mask = mask.view.strides;
    const int64_t *of_samples = samples->view.strides;
    const int64_t offsets_per_tap = 2 * of_offsets[CHANNEL];
    *tern_gpu_view(l, &k->image) = (tern_view){shape, {0, 0, 0, group_channels * of_x[CHANNEL], of_x[CHANNEL]}, 0};
    *tern_gpu_view(l, &k->offsets) =
        (tern_view){shape, {of_offsets[ROW], of_offsets[COLUMN], offsets_per_tap, taps * offsets_per_tap}, 0};
    *tern_gpu_view(l, &k->mask) =
        (tern_view){shape, {of_mask[ROW], of_mask[COLUMN], of_mask[CHANNEL], taps * of_mask[CHANNEL]}, 0};
    *tern_gpu_view(l, &k->result) =
        (tern_view){shape, {of_samples[0], of_samples[1], of_samples[2], group_channels, 1}, 0};
    tern_gpu_index(l, &k->space, &shape, TERN_ROW_MAJOR, TERN_ITEM_QUAD);
    tern_view x_by_group = grouped(x, (int)groups).view;
    tern_gpu_set_quads(&k->image, &x_by_group, GEMM_CHANNEL);
    k->offsets.line_stride = (int)of_offsets[CHANNEL]; /* From a tap's y to its x. */
    for (int axis = 0; axis < 2; axis++) {
        k->pixels.size[axis] = (int)gpu_dims(&x)[2 + axis];
        k->pixels.strides[axis] = (int)x.view.strides[2 + axis];
    }
    k->window = p->params.dense.window;
    k->kernel_width = tern_gpu_divisor(k->window.kernel[1]);
    l->launch.arguments.first = (int32_t)first;
    tern_gpu_launch_threads(l, k->space.items);
}

/* Each pixel's sampled taps lie side by side. So the samples are an image that is `taps` times as wide as the result,
 * and the GEMM convolves it with a window of 1 x taps, at a stride of `taps`. */
static gpu_gemm band_gemm(const gpu_piece *p, const gpu_tensor *samples, int64_t image, int64_t first) {
    const int64_t *dims = gpu_dims(samples);
    int taps = (int)dims[2];
    int groups = p->params.dense.groups;
    tern_view pixels = tern_view_ordered(&TERN_SHAPE(1, dims[3], dims[0], dims[1] * taps), TERN_CHANNELS_LAST);
    return (gpu_gemm){.image = grouped(gpu_viewed(*samples, pixels), groups),
                      .residual = grouped(band_of(p->in[TERN_RESIDUAL], image, first, dims[0]), groups),
                      .result = grouped(band_of(p->out[0], image, first, dims[0]), groups),
                      .window = {.kernel = {1, taps}, .stride = {1, taps}, .dilation = {1, 1}},
                      .epilogue = p->params.dense.epilogue,
                      .may_split = !p->is_part && dims[0] == gpu_dims(p->out)[2]};
}

/* The samples are `taps` times as large as the input, so only a band of rows is sampled and multiplied at a time. */
static void lower_deform_conv(gpu_lowering *l, const gpu_piece *p) {
    const int64_t *dims = gpu_dims(p->out);
    const int64_t channels = gpu_dims(&p->in[TERN_IN])[1];
    int taps = p->params.dense.window.kernel[0] * p->params.dense.window.kernel[1];
    tern_type type = l->weight_type;
    int64_t row_bytes = dims[3] * taps * channels * (int64_t)tern_type_size(type);
    int64_t band_rows = tern_clamp(tern_min(MOST_SAMPLE_BYTES, l->limits->range) / row_bytes, 1, dims[2]);
    gpu_tensor room = tern_gpu_scratch(l, type, tern_view_dense(&TERN_SHAPE(band_rows, dims[3], taps, channels)));
    gpu_gemm gemm = band_gemm(p, &room, 0, 0);
    gpu_filters filters = tern_gpu_pack_filters(l, &gemm, &p->in[TERN_WEIGHTS].contents, &p->in[TERN_BIAS]);
    int64_t samples_end = l->scratch_used;
    int64_t scratch_end = samples_end;
    for (int64_t image = 0; image < dims[0]; image++) {
        for (int64_t first = 0; first < dims[2]; first += band_rows) {
            gpu_tensor samples = gpu_slice(room, 0, 0, tern_min(band_rows, dims[2] - first));
            sample_band(l, p, &samples, image, first);
            gemm = band_gemm(p, &samples, image, first);
            gemm.filters = filters;
            l->scratch_used = samples_end; /* Every band uses the same room for split-K's sums. */
            tern_gpu_run_gemm(l, &gemm);
            scratch_end = tern_max(scratch_end, l->scratch_used);
        }
    }
    l->scratch_used = scratch_end;
}

/* An input of under four channels is gathered anyway, so it may have any layout. */
static void conv_needs(const tern_step *step, tern_needs *needs) {
    bool few_channels = step->op == TERN_OP_CONV && step->inputs[TERN_IN].view.shape.dims[1] < 4;
    needs->inputs[TERN_IN] = few_channels ? TERN_LAYOUT_ANY : TERN_LAYOUT_PIXELS;
    needs->inputs[TERN_WEIGHTS] = needs->inputs[TERN_BIAS] = TERN_LAYOUT_PREPACKED;
    if (step->op == TERN_OP_SEPARABLE_CONV) {
        needs->inputs[TERN_TAPS] = TERN_LAYOUT_DENSE;
    }
    needs->outputs[0] = TERN_LAYOUT_PIXELS;
}

/* Views a batch of `groups` matrices as a GEMM's images, one pixel high: a row is a pixel, and a column is a channel.
 * The rows must be evenly spaced. */
static gpu_tensor rows_as_image(gpu_tensor tensor, int64_t groups) {
    if (!gpu_present(&tensor)) {
        return tensor;
    }
    int64_t columns = gpu_dims(&tensor)[tensor.view.shape.rank - 1];
    int64_t rows = gpu_elements(&tensor) / columns / groups;
    int64_t pitch = tern_view_row_stride(&tensor.view);
    return gpu_viewed(
        tensor,
        (tern_view){TERN_SHAPE(groups, 1, columns, 1, rows), {rows * pitch, 0, 1, 0, pitch}, tensor.view.offset});
}

gpu_gemm tern_gpu_gemm_of_rows(const gpu_piece *p, int64_t groups) {
    return (gpu_gemm){.image = rows_as_image(p->in[TERN_IN], groups),
                      .residual = rows_as_image(p->in[TERN_RESIDUAL], groups),
                      .result = rows_as_image(p->out[0], groups),
                      .window = TERN_POINTWISE_WINDOW,
                      .epilogue = p->params.dense.epilogue,
                      .exact = p->params.dense.exact,
                      .is_quantized_gemm = p->params.dense.is_quantized_gemm,
                      .may_split = !p->is_part};
}

tern_array tern_gpu_matrix_as_filters(const tern_array *matrix) {
    const int64_t *dims = matrix->view.shape.dims;
    tern_array weights = tern_array_permute(matrix, (tern_order){{1, 0}});
    weights.view.shape = TERN_SHAPE(dims[1], dims[0], 1, 1);
    return weights;
}

static void lower_matmul(gpu_lowering *l, const gpu_piece *p) {
    const gpu_tensor *right = &p->in[TERN_WEIGHTS];
    int rank = right->view.shape.rank;
    int64_t groups = tern_shape_product(&right->view.shape, 0, rank - 2);
    int64_t depth = gpu_dims(right)[rank - 2];
    int64_t columns = gpu_dims(right)[rank - 1];
    gpu_gemm gemm = tern_gpu_gemm_of_rows(p, groups);
    if (right->contents.data && rank == 2) {
        tern_array weights = tern_gpu_matrix_as_filters(&right->contents);
        tern_gpu_run_layer(l, &gemm, &weights, &p->in[TERN_BIAS]);
    } else {
        int64_t pitch = tern_view_row_stride(&right->view);
        tern_view matrix = {TERN_SHAPE(groups, depth, columns), {depth * pitch, pitch, 1}, right->view.offset};
        gemm.filters = tern_gpu_computed_filters(l, &gemm, right, matrix, &p->in[TERN_BIAS]);
        tern_gpu_run_gemm(l, &gemm);
    }
}

static void matmul_needs(const tern_step *step, tern_needs *needs) {
    const tern_operand *right = &step->inputs[TERN_WEIGHTS];
    needs->inputs[TERN_IN] = needs->inputs[TERN_RESIDUAL] = needs->outputs[0] = TERN_LAYOUT_ROWS;
    needs->inputs[TERN_WEIGHTS] =
        right->constant && right->view.shape.rank == 2 ? TERN_LAYOUT_PREPACKED : TERN_LAYOUT_ROWS;
    needs->inputs[TERN_BIAS] = TERN_LAYOUT_PREPACKED;
}

const tern_gpu_primitive tern_gpu_conv = {lower_conv, conv_needs};
const tern_gpu_primitive tern_gpu_conv_transpose = {lower_conv_transpose, conv_needs};
const tern_gpu_primitive tern_gpu_separable_conv = {lower_separable_conv, conv_needs};
const tern_gpu_primitive tern_gpu_deform_conv = {lower_deform_conv, conv_needs};
const tern_gpu_primitive tern_gpu_matmul = {lower_matmul, matmul_needs};
