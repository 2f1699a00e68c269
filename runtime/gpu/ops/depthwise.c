/* Depthwise convolutions. Under a common window a thread computes a strip of pixels along a row, and their windows
 * share its loads. Under any other, a thread computes one pixel. */
#include "gpu/gemm/gemm.h"

static bool window_suits_strips(const tern_window *window) {
    enum { MOST_ROWS = 16, MOST_DILATION = 1 << 16 };
    int columns = window->kernel[1];
    bool is_common = columns == 3 || columns == 5 || (columns == 7 && window->stride[1] == 1);
    if (!is_common || window->kernel[0] > MOST_ROWS) {
        return false;
    }
    if (window->stride[1] == 1) {
        return window->dilation[1] <= MOST_DILATION;
    }
    /* Windows that are both strided and dilated would share no loads. */
    return window->stride[1] == 2 && window->dilation[1] == 1;
}

static bool suits_strips(const gpu_lowering *l, const gpu_piece *p, const gpu_filters *filters) {
    return gpu_is_tuned(l) && filters->packed && p->op == TERN_OP_CONV && tern_gpu_has_runs(&p->in[TERN_IN], 1, 4) &&
           window_suits_strips(&p->params.dense.window);
}

/* Makes the columns of the index space count strips, while the operands keep the strides of pixels. A strip's pixels
 * are one dilation apart, so strips interleave. With a dilation of 2 and four pixels to a strip:
 *     pixel  0 1 2 3 4 5 6 7 | 8 9 ...
 *     strip  0 1 0 1 0 1 0 1 | 2 3 ...      A span is one such set of interleaved strips. */
static void index_strips(const tern_gpu_limits *limits, tern_depthwise_parameters *k) {
    /* A mobile GPU can hold a whole strip's inputs only at a stride of 1, and with two halves to a register. */
    const bool would_spill = limits->has_few_registers && (k->window.stride[1] > 1 || !limits->multiplies_halves);
    k->strip_pixels = would_spill ? TERN_STRIP_PIXELS / 2 : TERN_STRIP_PIXELS;
    int64_t spacing = k->window.dilation[1];
    int64_t span = spacing * k->strip_pixels;
    k->result_width = k->space.sizes[1].value;
    k->spacing = tern_gpu_divisor(spacing);
    int64_t strips_in_whole_spans = k->result_width / span * spacing;
    int64_t strips_in_last_span = tern_min(k->result_width % span, spacing);
    k->space.sizes[1] = tern_gpu_divisor(strips_in_whole_spans + strips_in_last_span);
    k->space.items = k->space.items / k->result_width * k->space.sizes[1].value;
}

void tern_gpu_run_depthwise(gpu_lowering *l, const gpu_piece *p, const gpu_filters *filters) {
    const tern_dense_params *params = &p->params.dense;
    bool in_strips = suits_strips(l, p, filters);
    tern_gpu_kernel kernel = TERN_KERNEL_depthwise;
    if (in_strips) {
        kernel = l->limits->rules->depthwise_strip_kernel(&params->window);
    }
    tern_depthwise_parameters *k = TERN_GPU_BEGIN_AS(l, kernel, tern_depthwise_parameters);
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
        index_strips(l->limits, k);
        l->variant_count = (int)tern_max(l->variant_count, 1);
    }
    tern_gpu_expect_iterations(l, (params->window.kernel[1] + 1L) * params->window.kernel[0]);
    tern_gpu_launch_threads(l, k->space.items);
}
