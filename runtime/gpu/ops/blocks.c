/* Lowers block_matmul and lookup, whose weights stay packed as graph/blocks.h lays them out.
 *
 * A few rows are each multiplied as the weights are unpacked. For more, a band of filters is widened into scratch
 * memory, and the usual GEMM then multiplies that, on tensor cores if it can. */
#include "graph/blocks.h"
#include "gpu/gemm/gemm.h"

enum { FEW_ROWS = 4, MOST_BAND_BYTES = 8 << 20 };

typedef struct packed_blocks {
    gpu_tensor tensor;
    tern_block_layout layout;
} packed_blocks;

static packed_blocks pack_blocks(gpu_lowering *l, const gpu_piece *p) {
    const gpu_tensor *levels = &p->in[TERN_WEIGHTS];
    const gpu_tensor *zeros = &p->in[TERN_BLOCK_ZEROS];
    const int block_size = p->params.dense.block_size;
    const tern_block_sizes sizes = tern_sizes_of_blocks(&levels->view.shape, block_size, gpu_present(zeros));
    packed_blocks packed = {tern_gpu_begin_packing(l, TERN_FLOAT32),
                            {.filters = (int)gpu_dims(levels)[0],
                             .words = (int)sizes.words,
                             .blocks = (int)sizes.blocks,
                             .block_shift = __builtin_ctz((unsigned)block_size / TERN_WORD_LEVELS)}};
    tern_gpu_pack_transformed(l, &packed.tensor, levels->contents, sizes.level_bytes, tern_pack_block_levels);
    packed.layout.scales_at = (int)gpu_elements(&packed.tensor);
    tern_gpu_pack_transformed(l, &packed.tensor, p->in[TERN_BLOCK_SCALES].contents, sizes.scale_bytes,
                              tern_pack_block_scales);
    if (gpu_present(zeros)) {
        packed.layout.zeros_at = (int)gpu_elements(&packed.tensor);
        tern_gpu_pack_transformed(l, &packed.tensor, zeros->contents, sizes.zero_bytes, tern_pack_block_zeros);
    }
    return packed;
}

/* `result` is [rows, depth]. Its rows are the filters that `indices` names, or if that is NULL those from `first` on.
 */
static void widen(gpu_lowering *l, const packed_blocks *packed, const gpu_tensor *indices, int64_t first,
                  const gpu_tensor *result) {
    const int64_t rows = gpu_dims(result)[0];
    const int64_t *strides = result->view.strides;
    const tern_shape words = TERN_SHAPE(rows, packed->layout.words);
    tern_widen_blocks_parameters *k = TERN_GPU_BEGIN(l, widen_blocks);
    tern_gpu_read(l, &k->indices, indices);
    tern_gpu_read(l, &k->weights, &packed->tensor);
    tern_gpu_write(l, &k->result, result);
    *tern_gpu_view(l, &k->indices) = (tern_view){words, {indices ? indices->view.strides[0] : 0, 0}, 0};
    *tern_gpu_view(l, &k->result) = (tern_view){words, {strides[0], TERN_WORD_LEVELS * strides[1]}, 0};
    tern_gpu_index(l, &k->space, &words, TERN_ROW_MAJOR, TERN_ITEM_ELEMENT);
    tern_gpu_set_quads(&k->result, &result->view, 1);
    k->packing = packed->layout;
    l->launch.arguments.first = (int32_t)first;
    tern_gpu_launch_threads(l, k->space.items);
}

static void multiply_by_rows(gpu_lowering *l, const gpu_gemm *gemm, const packed_blocks *packed,
                             const tern_bias *bias) {
    tern_gemm_blocks_parameters *k = TERN_GPU_BEGIN(l, gemm_blocks);
    tern_gpu_read(l, &k->image, &gemm->image);
    tern_gpu_read(l, &k->weights, &packed->tensor);
    tern_gpu_read(l, &k->residual, &gemm->residual);
    tern_gpu_write(l, &k->result, &gemm->result);
    tern_gpu_set_lines(l, GEMM_COLUMN);
    tern_gpu_operand *in_quads[] = {&k->image, &k->residual, &k->result};
    for (int i = 0; i < TERN_COUNT(in_quads); i++) {
        tern_gpu_set_quads(in_quads[i], tern_gpu_view(l, in_quads[i]), GEMM_CHANNEL);
    }
    k->packing = packed->layout;
    k->rows = tern_gpu_divisor(gpu_rows(gemm));
    k->bias = *bias;
    k->epilogue = gemm->epilogue;
    tern_gpu_expect_iterations(l, packed->layout.words / (TERN_GPU_THREADS / 4));
    tern_gpu_launch_groups(l, gpu_rows(gemm) * tern_divide_up(gpu_columns(gemm), TERN_BLOCK_PANEL));
}

static gpu_tensor columns_of(gpu_tensor tensor, int64_t first, int64_t count) {
    return gpu_present(&tensor) ? gpu_slice(tensor, GEMM_CHANNEL, first, count) : tensor;
}

static void multiply_in_bands(gpu_lowering *l, const gpu_gemm *whole, const packed_blocks *packed,
                              const gpu_tensor *bias) {
    const int64_t depth = gpu_depth(whole);
    const int64_t columns = gpu_columns(whole);
    const tern_type type = whole->image.type == TERN_FLOAT16 ? l->weight_type : TERN_FLOAT32;
    const int64_t fitting = tern_min(MOST_BAND_BYTES, l->limits->range) / (depth * (int64_t)tern_type_size(type));
    const int64_t band = tern_min(columns, tern_max(fitting / TERN_BLOCK_PANEL, 1) * TERN_BLOCK_PANEL);
    const gpu_tensor room = tern_gpu_scratch(l, type, tern_view_dense(&TERN_SHAPE(band, depth)));
    const int64_t room_end = l->scratch_used;
    int64_t scratch_end = room_end;
    for (int64_t first = 0; first < columns; first += band) {
        int64_t count = tern_min(band, columns - first);
        gpu_tensor weights = gpu_slice(room, 0, 0, count);
        widen(l, packed, NULL, first, &weights);
        l->kernel = NULL; /* Reports should name the GEMM that follows. */

        gpu_gemm gemm = *whole;
        gemm.residual = columns_of(whole->residual, first, count);
        gemm.result = columns_of(whole->result, first, count);
        gpu_tensor own_bias = *bias;
        if (gpu_present(bias)) {
            own_bias = gpu_slice(*bias, 0, first, count);
            own_bias.contents = tern_array_slice(&bias->contents, 0, first, count, 1);
        }
        tern_view matrix = {TERN_SHAPE(1, depth, count), {0, 1, depth}, 0};
        gemm.filters = tern_gpu_computed_filters(l, &gemm, &weights, matrix, &own_bias);
        l->scratch_used = room_end; /* Every band uses the same room for split-K's sums. */
        tern_gpu_run_gemm(l, &gemm);
        scratch_end = tern_max(scratch_end, l->scratch_used);
    }
    l->scratch_used = scratch_end;
    l->staged_bytes = depth * columns * (int64_t)tern_type_size(type);
}

static void lower_block_matmul(gpu_lowering *l, const gpu_piece *p) {
    gpu_gemm gemm = tern_gpu_gemm_of_rows(p, 1);
    packed_blocks packed = pack_blocks(l, p);
    gpu_filters with_bias = {0}; /* Both ways pack it, so that a plan for one token shares a pack with one for many. */
    tern_gpu_pack_bias(l, &with_bias, &packed.tensor, &p->in[TERN_BIAS], 1);
    bool has_quads = gemm.image.type == TERN_FLOAT32 || tern_gpu_has_runs(&gemm.image, GEMM_CHANNEL, 4);
    if (gpu_rows(&gemm) <= FEW_ROWS && has_quads) {
        multiply_by_rows(l, &gemm, &packed, &with_bias.bias);
    } else {
        multiply_in_bands(l, &gemm, &packed, &p->in[TERN_BIAS]);
    }
}

/* The table lies as it does for a product of one row, which is how a decoder's head runs. */
static void look_up_reals(gpu_lowering *l, const gpu_piece *p) {
    const int64_t depth = gpu_dims(&p->in[TERN_WEIGHTS])[0];
    const int64_t columns = gpu_dims(&p->in[TERN_WEIGHTS])[1];
    tern_array weights = tern_gpu_matrix_as_filters(&p->in[TERN_WEIGHTS].contents);
    gpu_filters filters = tern_gpu_pack_by_depth(l, &weights, NULL, 1, l->weight_type);
    tern_view table = {TERN_SHAPE(columns, depth), {1, filters.matrix.strides[1]}, 0};
    tern_view indices = {p->out->view.shape, {p->in->view.strides[0], 0}, p->in->view.offset};
    gpu_piece gather = {.op = TERN_OP_GATHER,
                        .in = {gpu_viewed(filters.tensor, table), gpu_viewed(p->in[TERN_IN], indices)},
                        .out = {p->out[0]}};
    tern_gpu_gather.lower(l, &gather);
}

static void lower_lookup(gpu_lowering *l, const gpu_piece *p) {
    if (p->params.dense.block_size == 0) {
        look_up_reals(l, p);
        return;
    }
    packed_blocks packed = pack_blocks(l, p);
    widen(l, &packed, &p->in[TERN_IN], 0, p->out);
}

static void prepack_weights(tern_needs *needs) {
    needs->inputs[TERN_WEIGHTS] = needs->inputs[TERN_BIAS] = TERN_LAYOUT_PREPACKED;
    needs->inputs[TERN_BLOCK_SCALES] = needs->inputs[TERN_BLOCK_ZEROS] = TERN_LAYOUT_PREPACKED;
}

static void block_matmul_needs(const tern_step *step, tern_needs *needs) {
    (void)step;
    prepack_weights(needs);
    needs->inputs[TERN_IN] = needs->inputs[TERN_RESIDUAL] = needs->outputs[0] = TERN_LAYOUT_ROWS;
}

static void lookup_needs(const tern_step *step, tern_needs *needs) {
    prepack_weights(needs);
    needs->constant_bytes_read = tern_operand_bytes(step->outputs);
}

const tern_gpu_primitive tern_gpu_block_matmul = {lower_block_matmul, block_matmul_needs};
const tern_gpu_primitive tern_gpu_lookup = {lower_lookup, lookup_needs};
