/* Packing for products of 8-bit levels. */
#include "gpu/gemm/gemm.h"

#include "graph/quantization.h"
#include <string.h>

enum { BYTES_IN_WORD = 4, CHUNK_WORDS = 4 };

void tern_gpu_pack_int8_words(gpu_lowering *l, gpu_filters *filters, const gpu_gemm *p, const tern_array *weights) {
    const int64_t *dims = weights->view.shape.dims;
    int64_t pitch = tern_round_up(gpu_columns(p), 4);
    int64_t tap = dims[1] * pitch;
    int64_t group = gpu_depth(p) * pitch;
    tern_view packed = {
        TERN_SHAPE(gpu_groups(p), gpu_columns(p), dims[1] / BYTES_IN_WORD, BYTES_IN_WORD, dims[2], dims[3]),
        {group, BYTES_IN_WORD, BYTES_IN_WORD * pitch, 1, dims[3] * tap, tap},
        0};
    tern_array levels = tern_quantized_weights(weights);
    tern_view_reshape(&levels.view, &packed.shape, &levels.view); /* Splitting axes cannot fail. */
    filters->tensor = tern_gpu_begin_packing(l, TERN_INT32);
    filters->matrix = (tern_view){
        TERN_SHAPE(gpu_groups(p), gpu_depth(p) / BYTES_IN_WORD, pitch), {group / BYTES_IN_WORD, pitch, 1}, 0};
    tern_gpu_pack(l, &filters->tensor, levels, TERN_INT8, packed, gpu_groups(p) * group);
}

static void list_scales(const tern_array *weights, void *memory) {
    float *scales = memory;
    for (int64_t i = 0; i < weights->view.shape.dims[0]; i++) {
        scales[i] = tern_filter_scale(weights, i);
    }
}

static void list_totals(const tern_array *weights, void *memory) {
    int8_t levels[TERN_MOST_INT8_TERMS] = {0};
    int32_t *totals = memory;
    tern_array all = tern_quantized_weights(weights);
    int64_t count = all.view.shape.dims[0];
    int64_t depth = tern_shape_elements(&all.view.shape) / count;
    tern_view_reshape(&all.view, &TERN_SHAPE(count, depth), &all.view); /* Long lines are quick. */
    for (int64_t i = 0; i < count; i++) {
        tern_array filter = tern_array_slice(&all, 0, i, 1, 1);
        tern_array dense = tern_array_dense(TERN_INT8, levels, &filter.view.shape);
        tern_array_copy(&dense, &filter);
        for (int64_t k = 0; k < depth; k++) {
            totals[i] += levels[k];
        }
    }
}

/* Returns the word at which the list starts. */
static int pack_list(gpu_lowering *l, gpu_tensor *run, const gpu_gemm *p, const tern_array *weights,
                     void (*list)(const tern_array *weights, void *memory)) {
    int64_t columns = gpu_columns(p);
    int64_t start = (l->weights_end - run->start) / (int64_t)sizeof(int32_t);
    for (int64_t group = 0; group < gpu_groups(p); group++) {
        tern_gpu_pack_transformed(l, run, tern_array_slice(weights, 0, group * columns, columns, 1),
                                  columns * (int64_t)sizeof(int32_t), list);
    }
    return (int)start;
}

void tern_gpu_pack_dequantization(gpu_lowering *l, gpu_filters *filters, const gpu_gemm *p, const tern_array *weights) {
    filters->bias.group_stride = (int)tern_round_up(gpu_columns(p), 4);
    filters->bias.scales_at = pack_list(l, &filters->tensor, p, weights, list_scales);
    filters->bias.totals_at = pack_list(l, &filters->tensor, p, weights, list_totals);

    int32_t *padding = l->program ? TERN_NEW(l->job, int32_t, CHUNK_WORDS) : NULL;
    if (padding) {
        memset(padding, (int)p->image.encoding.zero + INT8_MIN, CHUNK_WORDS * sizeof *padding);
    }
    tern_array words = tern_array_dense(TERN_INT32, padding, &TERN_SHAPE(CHUNK_WORDS));
    filters->padding_at = (int)tern_gpu_pack(l, &filters->tensor, words, TERN_INT32, words.view, CHUNK_WORDS);
}
