/* Packs weights in the order in which the lanes of a patch kernel take them, so that a warp reads a step with two
 * loads.
 *
 *     weights   [group][block of 32 filters][step][plane][quad of filters: 2][lane: 32][mma: 2][chunk: 2][4 bytes]
 *
 * A step is 32 bytes of the depth, in two chunks. For one `mma`, lane n holds word n % 4 of each chunk of column
 * n / 4. kernels/warp_tile.cuh says which filter a column is. FP32 has a plane of heads and one of tails; see
 * kernels/steps.cuh. Whatever is past the last filter or channel is 0. */
#include "gpu/cuda/patch/patch.h"

#include "graph/quantization.h"
#include <math.h>
#include <string.h>

enum { WORD_BYTES = 4, CHUNK_BYTES = 16, QUAD_BYTES = TERN_PLANE_BYTES / 2, MOST_BUFFERED = PATCH_MOST_PICTURE_DEPTH };

typedef struct packing {
    tern_type type; /* TERN_FLOAT16, TERN_INT8 or TERN_FLOAT32. */
    bool has_octets;
    bool is_picture;
} packing;

static int64_t step_depth_of(const packing *how) {
    return how->type == TERN_INT8 ? 32 : 16;
}

static int64_t step_bytes_of(const packing *how) {
    return how->type == TERN_FLOAT32 ? 2 * TERN_PLANE_BYTES : TERN_PLANE_BYTES;
}

/* The byte of a plane at which a filter of the block has the first word of its first chunk. */
static int filter_start(const packing *how, int filter) {
    int quad = how->has_octets ? filter / 4 % 2 : filter / 16;
    int lane_in_row = how->has_octets ? filter / 8 : filter / 4 % 4; /* Of the lane that gets its sums. */
    int mma = filter / 2 % 2;
    int column = 2 * lane_in_row + filter % 2;
    return quad * QUAD_BYTES + column * 4 * CHUNK_BYTES + mma * 2 * WORD_BYTES;
}

/* How far on from there it has one of its eight words. */
static int word_offset(int word) {
    return word % 4 * CHUNK_BYTES + word / 4 * WORD_BYTES;
}

/* ---- FP32 as two BF16 ---- */

static uint16_t nearest_bf16(float x) {
    uint32_t bits;
    memcpy(&bits, &x, sizeof bits);
    uint32_t half_way = 0x7fff + (bits >> 16 & 1);
    return isnan(x) ? 0x7fff : (uint16_t)((bits + half_way) >> 16);
}

static float from_bf16(uint16_t half) {
    uint32_t bits = (uint32_t)half << 16;
    float x;
    memcpy(&x, &bits, sizeof x);
    return x;
}

/* A word holds elements that are four apart, since that is how `ldmatrix` deals out FP32. As there, a head is finite.
 */
static void put_split_step(char *filter, const float *step) {
    const float largest_bf16 = 0x1.fep127F;
    for (int k = 0; k < 16; k++) {
        uint16_t head = nearest_bf16(fmaxf(fminf(step[k], largest_bf16), -largest_bf16));
        uint16_t tail = nearest_bf16(step[k] - from_bf16(head));
        int word = k / 8 * 4 + k % 4;
        char *place = filter + word_offset(word) + k / 4 % 2 * sizeof head;
        memcpy(place, &head, sizeof head);
        memcpy(place + TERN_PLANE_BYTES, &tail, sizeof tail);
    }
}

static void put_step(const packing *how, char *filter, const void *step) {
    if (how->type == TERN_FLOAT32) {
        put_split_step(filter, step);
        return;
    }
    for (int word = 0; word < 8; word++) {
        memcpy(filter + word_offset(word), (const char *)step + (ptrdiff_t)word * WORD_BYTES, WORD_BYTES);
    }
}

/* ---- Going through the depth ----
 * Each function packs one filter, which is [1, channels, kH, kW], through a buffer in which each step is adjacent. */

typedef union buffer {
    float aligned;
    char bytes[MOST_BUFFERED * sizeof(float)];
} buffer;

/* The depth runs through the steps of the channels and, within each, the taps. */
static void pack_by_steps(const packing *how, const tern_array *filter, char *first_step) {
    const int64_t *dims = filter->view.shape.dims;
    int64_t taps = dims[2] * dims[3];
    int64_t step_depth = step_depth_of(how);
    int64_t element_bytes = (int64_t)tern_type_size(how->type);
    int64_t most_channels = MOST_BUFFERED / taps / step_depth * step_depth;
    buffer room;
    for (int64_t first = 0; first < dims[1]; first += most_channels) {
        int64_t channels = tern_min(most_channels, dims[1] - first);
        int64_t pitch = tern_round_up(channels, step_depth);
        tern_array part = tern_array_slice(filter, 1, first, channels, 1);
        tern_array source = tern_array_permute(&part, TERN_CHANNELS_LAST);
        tern_array buffered = {
            .type = how->type, .data = room.bytes, .view = {source.view.shape, {0, dims[3] * pitch, pitch, 1}, 0}};
        memset(room.bytes, 0, (size_t)(taps * pitch * element_bytes));
        tern_array_copy(&buffered, &source);
        for (int64_t channel = 0; channel < pitch; channel += step_depth) {
            for (int64_t tap = 0; tap < taps; tap++) {
                int64_t step = (first + channel) / step_depth * taps + tap;
                put_step(how, first_step + step * step_bytes_of(how),
                         room.bytes + (tap * pitch + channel) * element_bytes);
            }
        }
    }
}

/* A first layer's depth is in the order of its cells. In FP32 that is the filter's own. In int8 it runs through the
 * taps, each of which has room for four channels. */
static void pack_by_cells(const packing *how, const tern_array *filter, int64_t steps, char *first_step) {
    const int64_t *dims = filter->view.shape.dims;
    buffer room;
    memset(room.bytes, 0, sizeof room.bytes);
    tern_array buffered = tern_array_dense(how->type, room.bytes, &filter->view.shape);
    if (how->type == TERN_INT8) {
        buffered.view = (tern_view){filter->view.shape, {0, 1, dims[3] * WORD_BYTES, WORD_BYTES}, 0};
    }
    tern_array_copy(&buffered, filter);
    int64_t buffered_step_bytes = step_depth_of(how) * (int64_t)tern_type_size(how->type);
    for (int64_t step = 0; step < steps; step++) {
        put_step(how, first_step + step * step_bytes_of(how), room.bytes + step * buffered_step_bytes);
    }
}

static int64_t count_steps(const packing *how, const tern_shape *weights) {
    int64_t channels = weights->dims[1];
    int64_t taps = weights->dims[2] * weights->dims[3];
    if (!how->is_picture) {
        return tern_divide_up(channels, step_depth_of(how)) * taps;
    }
    return tern_divide_up(taps * (how->type == TERN_INT8 ? WORD_BYTES : channels), step_depth_of(how));
}

static void pack_group(const packing *how, const tern_array *weights, char *memory) {
    int64_t steps = count_steps(how, &weights->view.shape);
    for (int64_t i = 0; i < weights->view.shape.dims[0]; i++) {
        tern_array filter = tern_array_slice(weights, 0, i, 1, 1);
        char *block = memory + i / TERN_WARP_FILTERS * steps * step_bytes_of(how);
        char *first_step = block + filter_start(how, (int)(i % TERN_WARP_FILTERS));
        if (how->is_picture) {
            pack_by_cells(how, &filter, steps, first_step);
        } else {
            pack_by_steps(how, &filter, first_step);
        }
    }
}

/* An upload's transform takes no argument, and the store tells packs apart by its address. So each packing has one. */
/* clang-format off */
#define PACKINGS(X) \
    X(FLOAT16, false, false) X(FLOAT16, true, false) \
    X(INT8, false, false) X(INT8, true, false) X(INT8, false, true) X(INT8, true, true) \
    X(FLOAT32, false, false) X(FLOAT32, false, true) X(FLOAT32, true, true)
/* clang-format on */

#define DEFINE_TRANSFORM(type, has_octets, is_picture)                                               \
    static void pack_##type##_##has_octets##_##is_picture(const tern_array *weights, void *memory) { \
        pack_group(&(packing){TERN_##type, has_octets, is_picture}, weights, memory);                \
    }
PACKINGS(DEFINE_TRANSFORM)

#define TRANSFORM_ROW(type, has_octets, is_picture) \
    {{TERN_##type, has_octets, is_picture}, pack_##type##_##has_octets##_##is_picture},
static const struct transform {
    packing how;
    void (*pack)(const tern_array *weights, void *memory);
} transforms[] = {PACKINGS(TRANSFORM_ROW)};

static const struct transform *transform_for(const patch_layer *layer) {
    const struct transform *t = transforms;
    while (t->how.type != patch_factor_type(layer) || t->how.has_octets != layer->has_octets ||
           t->how.is_picture != layer->is_picture) {
        t++;
    }
    return t;
}

gpu_filters tern_cuda_pack_patch_filters(gpu_lowering *l, const patch_layer *layer, const tern_array *weights,
                                         const gpu_tensor *bias) {
    const gpu_gemm *gemm = &layer->gemm;
    const struct transform *transform = transform_for(layer);
    gpu_filters filters = {
        .math = layer->math, .packed = true, .tensor = tern_gpu_begin_packing(l, transform->how.type)};
    tern_array source = layer->math == TERN_MATH_INT8 ? tern_quantized_weights(weights) : *weights;
    int64_t columns = gpu_columns(gemm);
    int64_t steps = (int64_t)layer->channel_steps * layer->taps;
    int64_t group_bytes = tern_divide_up(columns, TERN_WARP_FILTERS) * steps * patch_weight_bytes(layer);
    for (int64_t group = 0; group < gpu_groups(gemm); group++) {
        tern_array of_group = tern_array_slice(&source, 0, group * columns, columns, 1);
        tern_gpu_pack_transformed(l, &filters.tensor, of_group, group_bytes, transform->pack);
    }
    tern_gpu_pack_bias(l, &filters, &filters.tensor, bias, gpu_groups(gemm));
    if (layer->math == TERN_MATH_INT8) {
        tern_gpu_pack_dequantization(l, &filters, gemm, weights);
    }
    return filters;
}
