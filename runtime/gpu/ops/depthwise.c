/* Depthwise layers: in strips where the window is a common one, and otherwise a pixel at a time. */
#include "gpu/gemm/gemm.h"

/* A strided window shares no loads between taps that are apart. */
static bool suits_strips(const gpu_lowering *l, const gpu_piece *p, const gpu_filters *filters) {
    enum { MOST_ROWS = 16, MOST_DILATION = 1 << 16 };
    const tern_window *w = &p->params.dense.window;
    return gpu_is_tuned(l) && filters->packed && p->op == TERN_OP_CONV && tern_gpu_has_runs(&p->in[TERN_IN], 1, 4) &&
           (w->kernel[1] == 3 || w->kernel[1] == 5) && w->kernel[0] <= MOST_ROWS &&
           (w->stride[1] == 1 ? w->dilation[1] <= MOST_DILATION : w->stride[1] == 2 && w->dilation[1] == 1);
}

static tern_gpu_kernel strip_kernel(const gpu_lowering *l, const tern_window *w) {
    if (!l->limits->multiprocessors) {
        return TERN_KERNEL_depthwise_strips;
    }
    if (w->kernel[1] == 3) {
        return w->stride[1] == 1 ? TERN_KERNEL_depthwise_3x3 : TERN_KERNEL_depthwise_3x3_strided;
    }
    return w->stride[1] == 1 ? TERN_KERNEL_depthwise_5x5 : TERN_KERNEL_depthwise_5x5_strided;
}

/* The operands keep the strides of pixels, while the columns of the index space become strips. */
static void index_strips(tern_depthwise_parameters *k) {
    int64_t spacing = k->window.dilation[1];
    int64_t span = spacing * TERN_STRIP_PIXELS;
    k->result_width = k->space.sizes[1].value;
    k->spacing = tern_gpu_divisor(spacing);
    k->space.sizes[1] = tern_gpu_divisor(k->result_width / span * spacing + tern_min(k->result_width % span, spacing));
    k->space.items = k->space.items / k->result_width * k->space.sizes[1].value;
}

void tern_gpu_run_depthwise(gpu_lowering *l, const gpu_piece *p, const gpu_filters *filters) {
    const tern_dense_params *params = &p->params.dense;
    bool in_strips = suits_strips(l, p, filters);
    tern_depthwise_parameters *k = TERN_GPU_BEGIN_AS(
        l, in_strips ? strip_kernel(l, &params->window) : TERN_KERNEL_depthwise, tern_depthwise_parameters);
    tern_gpu_read(l, &k->image, &p->in[TERN_IN]);
    tern_gpu_read(l, &k->weights, &filters->tensor);
    tern_gpu_read(l, &k->residual, &p->in[TERN_RESIDUAL]);
    tern_gpu_write(l, &k->result, p->out);
    k->pixels = tern_gpu_index_pixels(l, &k->space, &p->out->view.shape, &k->image, TERN_ITEM_QUAD);
    tern_gpu_set_quads(&k->weights, &filters->matrix, 2);
    k->weights.line_stride = (int)filters->matrix.strides[1];
    k->window = params->window;
    k->bias = filters->bias;
    k->epilogue = params->epilogue;
    k->transposed = p->op == TERN_OP_CONV_TRANSPOSE;
    if (in_strips) {
        index_strips(k);
    }
    l->variant_count = (int)tern_max(l->variant_count, in_strips);
    tern_gpu_expect_iterations(l, (params->window.kernel[1] + 1L) * params->window.kernel[0]);
    tern_gpu_launch_threads(l, k->space.items);
}
