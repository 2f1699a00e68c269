/* Packs a dense layer's weights and bias in the layout that its GEMM kernel reads.
 *
 * In the pictures, f is a filter, which is a column of the GEMM, and k is an element of the depth. The depth is in
 * im2col order: it runs through the window's taps and, within each tap, through the input's channels.
 *
 * One binding holds all that a layer packs, in this order. Each part starts at a multiple of 16 bytes.
 *
 *     | weights | bias | int8: scales, totals, padding |
 *
 * CUDA's tuned kernels also have a table of taps, and counters for split-K. Those go in the plan's own tables, since
 * the taps depend on the image's strides, and a run writes the counters. */
#include "gpu/gemm/gemm.h"

#include "graph/quantization.h"

/* A tuned kernel takes the depth TERN_STEP_BYTES at a time. Such a depth step is four chunks of 16 bytes. */
enum { FP16_BYTES = 2, FP16_DEPTH_STEP = TERN_STEP_BYTES / FP16_BYTES, CHUNKS_IN_DEPTH_STEP = 4 };

/* The bias is always FP32, and each group's is padded to whole quads. */
void tern_gpu_pack_bias(gpu_lowering *l, gpu_filters *filters, gpu_tensor *run, const gpu_tensor *bias,
                        int64_t groups) {
    if (!gpu_present(bias)) {
        return;
    }
    int64_t columns = gpu_elements(bias) / groups;
    for (int64_t group = 0; group < groups; group++) {
        int64_t at = tern_gpu_pack_array(l, run, tern_array_slice(&bias->contents, 0, group * columns, columns, 1),
                                         TERN_FLOAT32, tern_view_dense(&TERN_SHAPE(columns)), columns);
        if (group == 0) {
            filters->bias = (tern_bias){.present = true, .at = (int)at, .group_stride = (int)tern_round_up(columns, 4)};
        }
    }
    filters->bias_tensor = *run;
}

/* For the plain kernels, a row-major [depth, columns] matrix for each group. Rows are padded with zeros to whole
 * quads, so that one load gives four filters. With six filters:
 *
 *     k0: f0 f1 f2 f3 | f4 f5 0 0
 *     k1: f0 f1 f2 f3 | f4 f5 0 0
 *     ...
 */
gpu_filters tern_gpu_pack_by_depth(gpu_lowering *l, const tern_array *weights, const gpu_tensor *bias, int groups,
                                   tern_type type) {
    const int64_t *dims = weights->view.shape.dims;
    int64_t columns = dims[0] / groups;
    int64_t channels = dims[1];
    int64_t kernel_height = dims[2];
    int64_t kernel_width = dims[3];
    int64_t depth = channels * kernel_height * kernel_width;
    int64_t pitch = tern_round_up(columns, 4);
    int64_t group_size = tern_round_up(depth * pitch, 8);
    gpu_filters filters = {.packed = true,
                           .tensor = tern_gpu_begin_packing(l, type),
                           .matrix = {TERN_SHAPE(groups, depth, pitch), {group_size, pitch, 1}, 0}};

    /* The copy goes through the axes in this order. Columns are last, so that it writes along memory, and the rest keep
     * the file's order, so that it reads along memory too. */
    int64_t tap_stride = channels * pitch;
    tern_view packed = {TERN_SHAPE(channels, kernel_height, kernel_width, columns),
                        {pitch, kernel_width * tap_stride, tap_stride, 1},
                        0};
    for (int group = 0; group < groups && depth > 0; group++) {
        tern_array of_group = tern_array_slice(weights, 0, group * columns, columns, 1);
        tern_array columns_last = tern_array_permute(&of_group, (tern_order){{1, 2, 3, 0}});
        tern_gpu_pack_array(l, &filters.tensor, columns_last, filters.tensor.type, packed, group_size);
    }
    tern_gpu_pack_bias(l, &filters, &filters.tensor, bias, groups);
    if (gpu_elements(&filters.tensor) == 0) {
        filters.tensor.type = TERN_TYPE_UNKNOWN;
    }
    return filters;
}

/* For most of CUDA's tuned kernels, and for cuDNN: the transpose, in which each filter's depth is adjacent. It is
 * padded with zeros to a multiple of `unit`.
 *
 *     f0: k0 k1 k2 ... 0 0
 *     f1: k0 k1 k2 ... 0 0
 *     ...
 */
static void pack_by_filter(gpu_lowering *l, gpu_filters *filters, const tern_array *weights, int64_t groups,
                           int64_t unit) {
    tern_array source = tern_array_permute(weights, TERN_CHANNELS_LAST);
    tern_view packed = tern_view_dense(&source.view.shape);
    int64_t count = packed.shape.dims[0];
    int64_t depth = packed.strides[0];
    int64_t pitch = tern_round_up(depth, unit);
    packed.strides[0] = pitch;
    int64_t columns = count / groups;
    filters->matrix = (tern_view){TERN_SHAPE(groups, depth, columns), {columns * pitch, 1, pitch}, 0};
    tern_gpu_pack_array(l, &filters->tensor, source, filters->tensor.type, packed, count * pitch);
}

/* Writes the even filters into the even elements, and then the odd into the odd. `filters` is channels-last. */
static void interleave_pairs(const tern_array *filters, void *memory) {
    int64_t count = filters->view.shape.dims[0];
    for (int member = 0; member < 2; member++) {
        tern_array own = tern_array_slice(filters, 0, member, (count + 1 - member) / 2, 2);
        tern_array to = tern_array_dense(TERN_FLOAT16, memory, &own.view.shape);
        to.view.strides[0] = tern_round_up(to.view.strides[0], FP16_DEPTH_STEP);
        for (int axis = 0; axis < to.view.shape.rank; axis++) {
            to.view.strides[axis] *= 2;
        }
        to.view.offset = member;
        tern_array_copy(&to, &own);
    }
}

/* For the `half2` kernels, which compute two filters with each instruction. Each two filters alternate, so that one
 * word holds the weights of both. The depth is padded with zeros to whole depth steps, and the filters to whole pairs.
 *
 *     pair 0: k0[f0 f1] k1[f0 f1] k2[f0 f1] ... [0 0]
 *     pair 1: k0[f2 f3] k1[f2 f3] k2[f2 f3] ... [0 0]
 *
 * `matrix` has the strides that lead to the first filter of each pair. */
static void pack_in_pairs(gpu_lowering *l, gpu_filters *filters, const gpu_gemm *p, const tern_array *weights) {
    tern_array source = tern_array_permute(weights, TERN_CHANNELS_LAST);
    int64_t columns = gpu_columns(p);
    int64_t pitch = tern_round_up(gpu_depth(p), FP16_DEPTH_STEP);
    int64_t size = tern_round_up(columns, 2) * pitch;
    filters->matrix = (tern_view){TERN_SHAPE(gpu_groups(p), gpu_depth(p), columns), {size, 2, pitch}, 0};
    for (int64_t group = 0; group < gpu_groups(p); group++) {
        tern_gpu_pack_transformed(l, &filters->tensor, tern_array_slice(&source, 0, group * columns, columns, 1),
                                  size * FP16_BYTES, interleave_pairs);
    }
}

/* Says where element `k` of the depth lies in a window. See tern_tap in gpu/kernels.h. */
static tern_tap tap_at(const gpu_gemm *p, int64_t k) {
    if (k >= gpu_depth(p)) {
        return (tern_tap){0, 1U << TERN_PAST_DEPTH_BIT};
    }
    const int64_t *strides = p->image.view.strides;
    const int64_t channels = gpu_dims(&p->image)[GEMM_CHANNEL];
    const tern_window *window = &p->window;
    int64_t tap = k / channels;
    int64_t channel = k % channels;
    int64_t row = tap / window->kernel[1];
    int64_t column = tap % window->kernel[1];
    int64_t offset = row * window->dilation[0] * strides[GEMM_ROW] +
                     column * window->dilation[1] * strides[GEMM_COLUMN] + channel * strides[GEMM_CHANNEL];
    unsigned row_bit = 1U << row;
    unsigned column_bit = 1U << (window->kernel[0] + column);
    return (tern_tap){(int)(offset * (int64_t)tern_type_size(p->image.type)), row_bit | column_bit};
}

/* Adds the table with which a tuned kernel does im2col as it loads, without dividing. There is an entry for each
 * element of the depth or, if the channels are aligned, for each chunk:
 *
 *     | byte offset, bits | byte offset, bits | ... | 0, past the depth | ...
 *
 * The kernel loads one depth step ahead, so the table has one to spare. */
static void add_taps(gpu_lowering *l, gpu_filters *filters, const gpu_gemm *p, int64_t depth_step) {
    enum { WORDS_IN_TAP = 2 };
    bool is_aligned = tern_gpu_has_aligned_channels(p, filters->tensor.type);
    int64_t depth_per_entry = is_aligned ? depth_step / CHUNKS_IN_DEPTH_STEP : 1;
    int64_t count = (tern_round_up(gpu_depth(p), depth_step) + depth_step) / depth_per_entry;
    tern_tap *taps = l->program ? TERN_NEW(l->job, tern_tap, count) : NULL; /* In a dry run only its size matters. */
    for (int64_t i = 0; i < count && taps; i++) {
        taps[i] = tap_at(p, i * depth_per_entry);
    }
    filters->taps_at = tern_gpu_add_table(l, taps, WORDS_IN_TAP * count);
}

/* Split-K has a counter for each tile, by which the last thread group to finish knows that it must add up the sums. */
void tern_gpu_add_counters(gpu_lowering *l, gpu_filters *filters) {
    static const int32_t zeros[GPU_COUNTERS];
    filters->counters_at = tern_gpu_add_table(l, zeros, GPU_COUNTERS);
    filters->has_counters = true;
}

static gpu_filters pack_int8(gpu_lowering *l, const gpu_gemm *p, tern_gpu_math math, const tern_array *weights,
                             const gpu_tensor *bias) {
    gpu_filters filters = {.math = math, .packed = true};
    if (math == TERN_MATH_DOT_PRODUCTS) {
        tern_gpu_pack_int8_words(l, &filters, p, weights);
    } else {
        tern_array quantized = tern_quantized_weights(weights);
        filters.tensor = tern_gpu_begin_packing(l, TERN_INT8);
        pack_by_filter(l, &filters, &quantized, gpu_groups(p), TERN_STEP_BYTES);
        add_taps(l, &filters, p, TERN_STEP_BYTES);
        if (tern_gpu_uses_split_k(l, p)) {
            tern_gpu_add_counters(l, &filters);
        }
    }
    tern_gpu_pack_bias(l, &filters, &filters.tensor, bias, gpu_groups(p));
    tern_gpu_pack_dequantization(l, &filters, p, weights);
    return filters;
}

gpu_filters tern_gpu_pack_filters(gpu_lowering *l, const gpu_gemm *p, const tern_array *weights,
                                  const gpu_tensor *bias) {
    tern_gpu_math math = tern_gpu_choose_math(l, p, l->weight_type);
    if (math == TERN_MATH_DOT_PRODUCTS || math == TERN_MATH_INT8) {
        return pack_int8(l, p, math, weights, bias);
    }
    bool for_library = l->variant == TERN_VARIANT_LIBRARY;
    if (math == TERN_MATH_PLAIN && !for_library) {
        tern_type plain_type = tern_gpu_is_first_layer(l, p) ? TERN_FLOAT32 : l->weight_type;
        return tern_gpu_pack_by_depth(l, weights, bias, (int)gpu_groups(p), plain_type);
    }

    tern_type type = math == TERN_MATH_FP32 ? TERN_FLOAT32 : l->weight_type;
    gpu_filters filters = {.math = math,
                           .packed = true,
                           .winograd = math == TERN_MATH_HALF2 && tern_gpu_prefers_winograd(l, p),
                           .tensor = tern_gpu_begin_packing(l, type)};
    if (filters.winograd) {
        tern_gpu_pack_winograd(l, &filters.tensor, weights);
    } else {
        int64_t depth_step = TERN_STEP_BYTES / (int64_t)tern_type_size(type);
        if (math == TERN_MATH_HALF2) {
            pack_in_pairs(l, &filters, p, weights);
        } else {
            pack_by_filter(l, &filters, weights, gpu_groups(p), for_library ? 1 : depth_step);
        }
        if (!for_library && !gpu_present(&p->taps)) {
            add_taps(l, &filters, p, depth_step);
        }
        if (!for_library && tern_gpu_uses_split_k(l, p)) {
            tern_gpu_add_counters(l, &filters);
        }
    }
    tern_gpu_pack_bias(l, &filters, &filters.tensor, bias, gpu_groups(p));
    return filters;
}

gpu_filters tern_gpu_computed_filters(gpu_lowering *l, const gpu_gemm *p, const gpu_tensor *right, tern_view matrix,
                                      const gpu_tensor *bias) {
    gpu_filters filters = {.math = tern_gpu_choose_math(l, p, right->type), .tensor = *right, .matrix = matrix};
    if (filters.math == TERN_MATH_HALF2) {
        filters.math = TERN_MATH_FP32; /* The `half2` kernels take only weights that are packed in pairs. */
    }
    gpu_tensor run = tern_gpu_begin_packing(l, TERN_FLOAT32);
    tern_gpu_pack_bias(l, &filters, &run, bias, 1);
    filters.bias.group_stride = 0; /* Every matrix of the batch has the same bias. */
    return filters;
}
