/* Packs what only an int8 GEMM needs: weights for 4-way dot products, and the constants that dequantise its sums.
 * filters.c explains the pictures' f and k. */
#include "gpu/gemm/gemm.h"

#include "graph/quantization.h"
#include <string.h>

enum { BYTES_IN_WORD = 4, CHUNK_WORDS = 4 };

/* A dot product takes a word of four int8 weights, so each word holds four elements of one filter's depth. Each group
 * is a row-major matrix of words, whose rows are padded with zeros to whole quads:
 *
 *     row 0: f0[k0 k1 k2 k3] f1[k0 k1 k2 k3] f2[k0 k1 k2 k3] ...
 *     row 1: f0[k4 k5 k6 k7] f1[k4 k5 k6 k7] f2[k4 k5 k6 k7] ...
 */
void tern_gpu_pack_int8_words(gpu_lowering *l, gpu_filters *filters, const gpu_gemm *p, const tern_array *weights) {
    const int64_t *dims = weights->view.shape.dims;
    int64_t channels = dims[1];
    int64_t kernel_height = dims[2];
    int64_t kernel_width = dims[3];
    int64_t row_words = tern_round_up(gpu_columns(p), 4);
    int64_t tap_bytes = channels * row_words;
    int64_t group_bytes = gpu_depth(p) * row_words;

    /* The weights' own axes, with the filters split into groups and the channels into words. */
    tern_view packed = {
        TERN_SHAPE(gpu_groups(p), gpu_columns(p), channels / BYTES_IN_WORD, BYTES_IN_WORD, kernel_height, kernel_width),
        {group_bytes, BYTES_IN_WORD, BYTES_IN_WORD * row_words, 1, kernel_width * tap_bytes, tap_bytes},
        0};
    tern_array quantized = tern_quantized_weights(weights);
    tern_view_reshape(&quantized.view, &packed.shape, &quantized.view); /* Splitting axes cannot fail. */
    filters->tensor = tern_gpu_begin_packing(l, TERN_INT32);
    filters->matrix = (tern_view){TERN_SHAPE(gpu_groups(p), gpu_depth(p) / BYTES_IN_WORD, row_words),
                                  {group_bytes / BYTES_IN_WORD, row_words, 1},
                                  0};
    tern_gpu_pack_array(l, &filters->tensor, quantized, TERN_INT8, packed, gpu_groups(p) * group_bytes);
}

static void list_scales(const tern_array *weights, void *memory) {
    float *scales = memory;
    for (int64_t i = 0; i < weights->view.shape.dims[0]; i++) {
        scales[i] = tern_filter_scale(weights, i);
    }
}

/* The sum of each filter's int8 weights, with which a kernel takes the input's zero point out of a dot product. */
static void list_totals(const tern_array *weights, void *memory) {
    int8_t filter_weights[TERN_MOST_INT8_TERMS] = {0};
    int32_t *totals = memory;
    tern_array all = tern_quantized_weights(weights);
    int64_t count = all.view.shape.dims[0];
    int64_t depth = tern_shape_elements(&all.view.shape) / count;
    tern_view_reshape(&all.view, &TERN_SHAPE(count, depth), &all.view); /* Copying is quicker along one long axis. */
    for (int64_t i = 0; i < count; i++) {
        tern_array filter = tern_array_slice(&all, 0, i, 1, 1);
        tern_array dense = tern_array_dense(TERN_INT8, filter_weights, &filter.view.shape);
        tern_array_copy(&dense, &filter);
        for (int64_t k = 0; k < depth; k++) {
            totals[i] += filter_weights[k];
        }
    }
}

/* Packs a word for each filter, a group at a time. Returns the word at which the list starts. */
static int pack_list(gpu_lowering *l, gpu_tensor *run, const gpu_gemm *p, const tern_array *weights,
                     void (*list)(const tern_array *weights, void *memory)) {
    int64_t columns = gpu_columns(p);
    int64_t start = gpu_elements(run) * (int64_t)tern_type_size(run->type) / (int64_t)sizeof(int32_t);
    for (int64_t group = 0; group < gpu_groups(p); group++) {
        tern_gpu_pack_transformed(l, run, tern_array_slice(weights, 0, group * columns, columns, 1),
                                  columns * (int64_t)sizeof(int32_t), list);
    }
    return (int)start;
}

/* Each group's share of a list is padded to whole quads, like its bias:
 *
 *     | FP32 scale of each filter | int32 total of each filter | 16 bytes of the input's zero point |
 *
 * The last is the chunk that a kernel loads for a tap in the padding, since in int8 it stands for 0. */
void tern_gpu_pack_dequantization(gpu_lowering *l, gpu_filters *filters, const gpu_gemm *p, const tern_array *weights) {
    filters->bias.group_stride = (int)tern_round_up(gpu_columns(p), 4);
    filters->bias.scales_at = pack_list(l, &filters->tensor, p, weights, list_scales);
    filters->bias.totals_at = pack_list(l, &filters->tensor, p, weights, list_totals);

    int32_t *padding = l->program ? TERN_NEW(l->job, int32_t, CHUNK_WORDS) : NULL;
    if (padding) {
        memset(padding, (int)p->image.encoding.zero + INT8_MIN, CHUNK_WORDS * sizeof *padding);
    }
    tern_array words = tern_array_dense(TERN_INT32, padding, &TERN_SHAPE(CHUNK_WORDS));
    filters->padding_at = (int)tern_gpu_pack_array(l, &filters->tensor, words, TERN_INT32, words.view, CHUNK_WORDS);
}
