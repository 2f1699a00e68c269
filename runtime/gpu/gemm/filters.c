/* Packing a dense layer's weights and bias. */
#include "gpu/gemm/gemm.h"

#include "graph/quantization.h"

enum {
    PACKED_BY_DEPTH = 1,
    PACKED_BY_DEPTH_IN_HALVES,
    PACKED_BY_FILTER,
    PACKED_BY_FILTER_IN_HALVES,
    PACKED_IN_PAIRS,
    PACKED_FOR_WINOGRAD,
    PACKED_IN_INT8_WORDS,
    WITH_TAPS_OF_CHUNKS = 16,
    OF_INT8 = 32
};
enum { HALF_BYTES = 2, HALF_STEP = TERN_STEP_BYTES / HALF_BYTES, CHUNKS_IN_A_STEP = 4 };

static void pack_bias(gpu_lowering *l, gpu_filters *filters, gpu_tensor *run, const gpu_tensor *bias, int64_t groups) {
    if (!gpu_present(bias)) {
        return;
    }
    int64_t columns = gpu_elements(bias) / groups;
    for (int64_t group = 0; group < groups; group++) {
        int64_t at = tern_gpu_pack(l, run, tern_array_slice(&bias->contents, 0, group * columns, columns, 1),
                                   TERN_FLOAT32, tern_view_dense(&TERN_SHAPE(columns)), columns);
        if (group == 0) {
            filters->bias = (tern_bias){.present = true, .at = (int)at, .group_stride = (int)tern_round_up(columns, 4)};
        }
    }
    filters->bias_tensor = *run;
}

gpu_filters tern_gpu_pack_by_depth(gpu_lowering *l, const tern_array *weights, const gpu_tensor *bias, int groups,
                                   tern_type type) {
    const int64_t *dims = weights->view.shape.dims;
    int64_t columns = dims[0] / groups;
    int64_t pitch = tern_round_up(columns, 4);
    int64_t depth = dims[1] * dims[2] * dims[3];
    int64_t size = tern_round_up(depth * pitch, 8);
    gpu_filters filters = {.packed = true,
                           .tensor = tern_gpu_begin_packing(l, type),
                           .matrix = {TERN_SHAPE(groups, depth, pitch), {size, pitch, 1}, 0}};
    /* Columns go last, so that writing runs along memory, and the rest keep the file's order, so that reading does. */
    tern_view packed = {
        TERN_SHAPE(dims[1], dims[2], dims[3], columns), {pitch, dims[3] * dims[1] * pitch, dims[1] * pitch, 1}, 0};
    for (int group = 0; group < groups && depth; group++) {
        tern_array own = tern_array_slice(weights, 0, group * columns, columns, 1);
        tern_gpu_pack(l, &filters.tensor, tern_array_permute(&own, (tern_order){{1, 2, 3, 0}}), filters.tensor.type,
                      packed, size);
    }
    pack_bias(l, &filters, &filters.tensor, bias, groups);
    if (gpu_elements(&filters.tensor) == 0) {
        filters.tensor.type = TERN_TYPE_UNKNOWN;
    }
    l->packing = type == TERN_FLOAT16 ? PACKED_BY_DEPTH_IN_HALVES : PACKED_BY_DEPTH;
    return filters;
}

/* Each filter's depth is adjacent, and padded with zeros to a multiple of `unit`. */
static void pack_by_filter(gpu_lowering *l, gpu_filters *filters, const tern_array *weights, int64_t groups,
                           int64_t unit) {
    tern_array source = tern_array_permute(weights, TERN_CHANNELS_LAST);
    tern_view packed = tern_view_dense(&source.view.shape);
    int64_t count = packed.shape.dims[0];
    int64_t depth = packed.strides[0];
    int64_t pitch = tern_round_up(depth, unit);
    packed.strides[0] = pitch;
    filters->matrix = (tern_view){TERN_SHAPE(groups, depth, count / groups), {count / groups * pitch, 1, pitch}, 0};
    tern_gpu_pack(l, &filters->tensor, source, filters->tensor.type, packed, count * pitch);
    l->packing = filters->tensor.type == TERN_FLOAT16 ? PACKED_BY_FILTER_IN_HALVES : PACKED_BY_FILTER;
}

/* `filters` is channels-last. Each two of them alternate, element by element. */
static void interleave_pairs(const tern_array *filters, void *memory) {
    int64_t count = filters->view.shape.dims[0];
    for (int member = 0; member < 2; member++) {
        tern_array own = tern_array_slice(filters, 0, member, (count + 1 - member) / 2, 2);
        tern_array to = tern_array_dense(TERN_FLOAT16, memory, &own.view.shape);
        to.view.strides[0] = tern_round_up(to.view.strides[0], HALF_STEP);
        for (int axis = 0; axis < to.view.shape.rank; axis++) {
            to.view.strides[axis] *= 2;
        }
        to.view.offset = member;
        tern_array_copy(&to, &own);
    }
}

/* The matrix has the strides of the first filter of each pair. */
static void pack_in_pairs(gpu_lowering *l, gpu_filters *filters, const gpu_gemm *p, const tern_array *weights) {
    tern_array source = tern_array_permute(weights, TERN_CHANNELS_LAST);
    int64_t columns = gpu_columns(p);
    int64_t pitch = tern_round_up(gpu_depth(p), HALF_STEP);
    int64_t size = tern_round_up(columns, 2) * pitch;
    filters->matrix = (tern_view){TERN_SHAPE(gpu_groups(p), gpu_depth(p), columns), {size, 2, pitch}, 0};
    for (int64_t group = 0; group < gpu_groups(p); group++) {
        tern_gpu_pack_transformed(l, &filters->tensor, tern_array_slice(&source, 0, group * columns, columns, 1),
                                  size * HALF_BYTES, interleave_pairs);
    }
    l->packing = PACKED_IN_PAIRS;
}

static tern_tap tap_at(const gpu_gemm *p, int64_t k) {
    if (k >= gpu_depth(p)) {
        return (tern_tap){0, 1U << TERN_PAST_DEPTH_BIT};
    }
    const int64_t *strides = p->image.view.strides;
    const int64_t channels = gpu_dims(&p->image)[GEMM_CHANNEL];
    const tern_window *window = &p->window;
    int64_t row = k / channels / window->kernel[1];
    int64_t column = k / channels % window->kernel[1];
    int64_t offset = row * window->dilation[0] * strides[GEMM_ROW] +
                     column * window->dilation[1] * strides[GEMM_COLUMN] + k % channels * strides[GEMM_CHANNEL];
    return (tern_tap){(int)(offset * (int64_t)tern_type_size(p->image.type)),
                      1U << row | 1U << (window->kernel[0] + column)};
}

/* The kernel looks a step ahead, so the table has one to spare. */
static void pack_taps(gpu_lowering *l, gpu_filters *filters, const gpu_gemm *p, int64_t step) {
    bool is_aligned = tern_gpu_has_aligned_channels(p, filters->tensor.type);
    int64_t apart = is_aligned ? step / CHUNKS_IN_A_STEP : 1;
    int64_t count = (tern_round_up(gpu_depth(p), step) + step) / apart;
    tern_tap *taps = l->program && !l->weights_exist ? TERN_NEW(l->job, tern_tap, count) : NULL;
    for (int64_t i = 0; i < count && taps; i++) {
        taps[i] = tap_at(p, i * apart);
    }
    if (is_aligned) {
        l->packing |= WITH_TAPS_OF_CHUNKS;
    }
    tern_array words = tern_array_dense(TERN_INT32, taps, &TERN_SHAPE(2 * count));
    filters->taps_at = (int)tern_gpu_pack(l, &filters->tensor, words, TERN_INT32, words.view, 2 * count);
}

static void pack_counters(gpu_lowering *l, gpu_filters *filters) {
    static const int32_t zeros[GPU_COUNTERS];
    tern_array words = tern_array_dense(TERN_INT32, zeros, &TERN_SHAPE(GPU_COUNTERS));
    filters->counters_at = (int)tern_gpu_pack(l, &filters->tensor, words, TERN_INT32, words.view, GPU_COUNTERS);
}

static gpu_filters pack_int8(gpu_lowering *l, const gpu_gemm *p, tern_gpu_math math, const tern_array *weights,
                             const gpu_tensor *bias) {
    gpu_filters filters = {.math = math, .packed = true};
    if (math == TERN_MATH_DOT_PRODUCTS) {
        tern_gpu_pack_int8_words(l, &filters, p, weights);
        l->packing = PACKED_IN_INT8_WORDS;
    } else {
        tern_array levels = tern_quantized_weights(weights);
        filters.tensor = tern_gpu_begin_packing(l, TERN_INT8);
        pack_by_filter(l, &filters, &levels, gpu_groups(p), TERN_STEP_BYTES);
        pack_taps(l, &filters, p, TERN_STEP_BYTES);
        if (tern_gpu_uses_split_k(l, p)) {
            pack_counters(l, &filters);
        }
    }
    pack_bias(l, &filters, &filters.tensor, bias, gpu_groups(p));
    tern_gpu_pack_dequantization(l, &filters, p, weights);
    l->packing |= OF_INT8;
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
        return tern_gpu_pack_by_depth(l, weights, bias, (int)gpu_groups(p),
                                      tern_gpu_is_first_layer(l, p) ? TERN_FLOAT32 : l->weight_type);
    }

    tern_type type = math == TERN_MATH_FP32 ? TERN_FLOAT32 : l->weight_type;
    gpu_filters filters = {.math = math,
                           .packed = true,
                           .winograd = math == TERN_MATH_HALF2 && tern_gpu_prefers_winograd(l, p),
                           .tensor = tern_gpu_begin_packing(l, type)};
    if (filters.winograd) {
        tern_gpu_pack_winograd(l, &filters.tensor, weights);
        l->packing = PACKED_FOR_WINOGRAD;
    } else {
        int64_t step = TERN_STEP_BYTES / (int64_t)tern_type_size(type);
        if (math == TERN_MATH_HALF2) {
            pack_in_pairs(l, &filters, p, weights);
        } else {
            pack_by_filter(l, &filters, weights, gpu_groups(p), for_library ? 1 : step);
        }
        if (!for_library && !gpu_present(&p->taps)) {
            pack_taps(l, &filters, p, step);
        }
        if (!for_library && tern_gpu_uses_split_k(l, p)) {
            pack_counters(l, &filters);
        }
    }
    pack_bias(l, &filters, &filters.tensor, bias, gpu_groups(p));
    return filters;
}

gpu_filters tern_gpu_computed_filters(gpu_lowering *l, const gpu_gemm *p, const gpu_tensor *right, tern_view matrix,
                                      const gpu_tensor *bias) {
    gpu_filters filters = {.math = tern_gpu_choose_math(l, p, right->type), .tensor = *right, .matrix = matrix};
    if (filters.math == TERN_MATH_HALF2) {
        filters.math = TERN_MATH_FP32; /* It takes only interleaved weights. */
    }
    gpu_tensor run = tern_gpu_begin_packing(l, TERN_FLOAT32);
    pack_bias(l, &filters, &run, bias, 1);
    filters.bias.group_stride = 0; /* Every matrix of the batch has the same. */
    return filters;
}
