/* Winograd's F(2x2, 3x3), for the GPUs that multiply in `half2`. See cuda/kernels/winograd.cuh. */
#include "gpu/gemm/gemm.h"

/* Multiplies by the matrix G of F(2, 3), which turns three taps of a row or a column into four points. */
static void transform_line(const double *taps, int64_t stride, double *points) {
    double ends = taps[0] + taps[2 * stride];
    points[0] = taps[0];
    points[stride] = (ends + taps[stride]) / 2;
    points[2 * stride] = (ends - taps[stride]) / 2;
    points[3 * stride] = taps[2 * stride];
}

/* The transformed weights lie in the order that a thread group reads them. A block has 32 filters (f), and each 3x3
 * filter has become 16 points (p). Channels and filters are padded with zeros.
 *
 *     block 0, channel 0: p0[f0 .. f31]  p1[f0 .. f31]  ... p15[f0 .. f31]
 *              channel 1: p0[f0 .. f31]  p1[f0 .. f31]  ... p15[f0 .. f31]
 *              ...
 *     block 1, channel 0: p0[f32 .. f63] p1[f32 .. f63] ... p15[f32 .. f63]
 */
static tern_view packed_view(const tern_array *weights) {
    const int64_t *dims = weights->view.shape.dims;
    return tern_view_dense(&TERN_SHAPE(tern_divide_up(dims[0], TERN_WINOGRAD_FILTERS),
                                       tern_round_up(dims[1], TERN_WINOGRAD_STEP), TERN_WINOGRAD_POINTS,
                                       TERN_WINOGRAD_FILTERS));
}

/* Computes G g G^T for each 3x3 filter g: along its rows, and then down the columns of the result. */
static void transform_weights(const tern_array *weights, void *memory) {
    tern_view packed = packed_view(weights);
    tern_shape planes = TERN_SHAPE(weights->view.shape.dims[0], weights->view.shape.dims[1]);
    TERN_EACH_INDEX (plane, &planes) {
        int64_t filter = plane.at[0];
        int64_t channel = plane.at[1];
        double rows[3 * 4];
        double points[TERN_WINOGRAD_POINTS];
        for (int64_t i = 0; i < 3; i++) {
            double taps[3];
            for (int j = 0; j < 3; j++) {
                taps[j] = tern_array_real(weights, (int64_t[]){filter, channel, i, j});
            }
            transform_line(taps, 1, &rows[4 * i]);
        }
        for (int j = 0; j < 4; j++) {
            transform_line(&rows[j], 4, &points[j]);
        }
        for (int point = 0; point < TERN_WINOGRAD_POINTS; point++) {
            int64_t at[] = {filter / TERN_WINOGRAD_FILTERS, channel, point, filter % TERN_WINOGRAD_FILTERS};
            tern_store_real(TERN_FLOAT16, memory, tern_view_offset(&packed, at), points[point]);
        }
    }
}

void tern_gpu_pack_winograd(gpu_lowering *l, gpu_tensor *run, const tern_array *weights) {
    tern_view packed = packed_view(weights);
    int64_t bytes = tern_shape_elements(&packed.shape) * (int64_t)tern_type_size(TERN_FLOAT16);
    tern_gpu_pack_transformed(l, run, *weights, bytes, transform_weights);
}

void tern_gpu_run_winograd(gpu_lowering *l, const gpu_gemm *p) {
    tern_winograd_parameters *k = TERN_GPU_BEGIN_AS(l, TERN_KERNEL_winograd_half2, tern_winograd_parameters);
    k->pixels = tern_gpu_index_gemm(l, p, &k->space);
    k->bias = p->filters.bias;
    k->epilogue = p->epilogue;
    k->channels = (int)gpu_dims(&p->image)[GEMM_CHANNEL];
    k->filters = (int)gpu_columns(p);
    k->filter_blocks = tern_gpu_divisor(tern_divide_up(k->filters, TERN_WINOGRAD_FILTERS));
    /* The operands keep the strides of pixels, while the items become tiles of 2x2 outputs. */
    k->space.items = (int)gpu_dims(&p->result)[GEMM_IMAGE];
    for (int axis = 0; axis < 2; axis++) {
        k->pad[axis] = p->window.pad_begin[axis];
        k->result_size[axis] = (int)gpu_dims(&p->result)[GEMM_ROW + axis];
        tern_divisor *tiles = &k->space.sizes[1 - axis]; /* An index space has its innermost axis first. */
        *tiles = tern_gpu_divisor(tern_divide_up(k->result_size[axis], 2));
        k->space.items *= tiles->value;
    }
    l->variant_count = 1;
    tern_gpu_launch_groups(l, tern_divide_up(k->space.items, TERN_WINOGRAD_TILES) * k->filter_blocks.value);
}
