/* ONNX Runtime's operators on block-quantised weights: MatMulNBits and GatherBlockQuantized. 4-bit weights stay as they
 * are, if their blocks suit the primitives. Any others are widened to FP32 at load. */
#include "graph/blocks.h"
#include "onnx/import/operator.h"

/* A constant input, as [rows, row_bytes]. */
static tern_value *rows_of_bytes(const onnx_call *c, int input, int64_t rows, int64_t row_bytes) {
    tern_value *packed = tern_onnx_fixed(c, input);
    if (packed->type != TERN_UINT8 || tern_elements(packed) != rows * row_bytes) {
        tern_refuse(c->job, "input '%s' (%s) must be %lld bytes", c->node->inputs[input], TERN_SHAPE_OF(packed),
                    (long long)(rows * row_bytes));
    }
    return tern_reshape(c->graph, packed, TERN_SHAPE(rows, row_bytes));
}

/* Unpacks a constant input to [rows, columns], with a byte for each integer. A packed row has `row_bytes` bytes, and
 * fills each from its low bits. With 4 bits:
 *
 *     byte      0             1
 *     bits      7-4   3-0     7-4   3-0
 *     column  |  1  |  0  | |  3  |  2  | ... */
static tern_array unpack(const onnx_call *c, int input, int bits, int64_t rows, int64_t columns, int64_t row_bytes) {
    const tern_array *bytes = rows_of_bytes(c, input, rows, row_bytes)->constant;
    tern_spend(c->graph, (double)(rows * columns));
    uint8_t *integers = TERN_NEW(c->job, uint8_t, (rows * columns));
    for (int64_t row = 0; row < rows; row++) {
        for (int64_t i = 0; i < columns; i++) {
            int64_t first_bit = i * bits;
            int64_t byte = tern_array_integer(bytes, (int64_t[]){row, first_bit / 8});
            integers[row * columns + i] = (uint8_t)((byte >> (first_bit % 8)) & ((1 << bits) - 1));
        }
    }
    return tern_array_dense(TERN_UINT8, integers, &TERN_SHAPE(rows, columns));
}

enum { SCALES = 2, ZEROS };

/* Dequantises an input to FP32 at load. Each row has a scale and a zero point for each block along it. */
static tern_value *decode_table(const onnx_call *c, int input, tern_shape shape, int bits, int64_t block_size) {
    tern_graph *g = c->graph;
    const int64_t rows = shape.dims[0];
    const int64_t depth = shape.dims[1];
    tern_shape blocks = TERN_SHAPE(rows, tern_divide_up(depth, block_size));
    tern_array integers = unpack(c, input, bits, rows, depth, blocks.dims[1] * block_size * bits / 8);
    tern_array zeros;
    if (c->in[ZEROS] && !tern_is_real(c->in[ZEROS])) {
        zeros = unpack(c, ZEROS, bits, rows, blocks.dims[1], tern_divide_up(blocks.dims[1] * bits, 8));
    } else if (c->in[ZEROS]) {
        zeros = *tern_reshape(g, tern_onnx_fixed(c, ZEROS), blocks)->constant;
    } else { /* The default zero point is the middle of the range. */
        zeros = *tern_broadcast(g, tern_real(g, 1 << (bits - 1)), blocks)->constant;
    }
    const tern_array *scales = tern_reshape(g, tern_onnx_fixed(c, SCALES), blocks)->constant;
    return tern_onnx_decode_blocks(c, &integers, scales, &zeros, 1, block_size);
}

/* Fills in the weights, the scales and the zero points among a primitive's operands. Fails if the primitives cannot
 * take them. */
static bool keep_blocks(const onnx_call *c, int input, tern_shape shape, int bits, int64_t block_size,
                        tern_value **operands) {
    tern_graph *g = c->graph;
    const int64_t rows = shape.dims[0];
    const int64_t depth = shape.dims[1];
    bool has_real_zeros = c->in[ZEROS] && tern_is_real(c->in[ZEROS]);
    if (!TERN_HAS_DECODERS || bits != 4 || rows == 0 || !tern_can_keep_blocks(depth, block_size) || has_real_zeros) {
        return false;
    }
    tern_shape blocks = TERN_SHAPE(rows, tern_divide_up(depth, block_size));
    tern_value *levels = rows_of_bytes(c, input, rows, blocks.dims[1] * block_size / 2);
    if (levels->constant->type != TERN_UINT8 || levels->constant->view.strides[1] != 1) {
        return false; /* The model computes them. */
    }
    operands[TERN_WEIGHTS] = tern_slice(g, levels, 1, 0, depth / 2, 1);
    operands[TERN_BLOCK_SCALES] = tern_reshape(g, tern_onnx_fixed(c, SCALES), blocks);
    if (c->in[ZEROS]) {
        tern_array zeros = unpack(c, ZEROS, bits, rows, blocks.dims[1], tern_divide_up(blocks.dims[1], 2));
        operands[TERN_BLOCK_ZEROS] = tern_graph_constant(g, TERN_UINT8, zeros);
    }
    return true;
}

static tern_value *multiply_by_blocks(const onnx_call *c, tern_value *x, tern_shape shape, int bits, int block_size) {
    enum { WEIGHTS = 1, ACCURACY_OF_INT8 = 4 };
    tern_graph *g = c->graph;
    tern_value *operands[TERN_MAX_INPUTS] = {x};
    if (tern_rank(x) < 2 || !keep_blocks(c, WEIGHTS, shape, bits, block_size, operands)) {
        return tern_matmul(g, x, tern_swap_axes(g, decode_table(c, WEIGHTS, shape, bits, block_size), 0, 1));
    }
    tern_params params = {.dense = {.block_size = block_size,
                                    .may_round_input = tern_onnx_int(c, "accuracy_level", 0) == ACCURACY_OF_INT8}};
    return tern_graph_add(g, TERN_OP_BLOCK_MATMUL, &params, operands, TERN_MAX_INPUTS)->outputs[0];
}

tern_value *tern_onnx_matmul_n_bits(onnx_call *c) {
    enum { INPUT, GROUPS = ZEROS + 1, BIAS };
    tern_graph *g = c->graph;
    int bits = tern_onnx_int(c, "bits", 4);
    int64_t depth = tern_onnx_int(c, "K", 0);
    int64_t filters = tern_onnx_int(c, "N", 0);
    int block_size = tern_onnx_int(c, "block_size", 0);
    if ((bits != 2 && bits != 4 && bits != 8) || depth < 1 || filters < 1 || block_size < 8 || block_size % 8 ||
        c->in[GROUPS]) {
        tern_refuse(c->job, "it must have 2, 4 or 8 bits, in blocks of a multiple of 8, and no g_idx");
    }
    tern_value *product = multiply_by_blocks(c, c->in[INPUT], TERN_SHAPE(filters, depth), bits, block_size);
    return c->in[BIAS] ? tern_add(g, product, c->in[BIAS]) : product;
}

tern_value *tern_onnx_gather_blocks(onnx_call *c) {
    enum { TABLE, INDICES };
    const tern_value *table = c->in[TABLE];
    int bits = tern_onnx_int(c, "bits", 4);
    int block_size = tern_onnx_int(c, "block_size", 128);
    bool is_by_rows = tern_rank(table) == 2 && tern_onnx_int(c, "gather_axis", 0) == 0 &&
                      tern_onnx_check_axis(c, tern_onnx_int(c, "quantize_axis", 1), 2) == 1;
    if (!is_by_rows || (bits != 4 && bits != 8) || block_size < 8 || block_size % 8) {
        tern_refuse(c->job, "it must take rows from a table of 4 or 8 bits, whose blocks lie along those rows");
    }
    tern_graph *g = c->graph;
    tern_value *indices = c->in[INDICES];
    tern_shape shape = TERN_SHAPE(tern_dim(table, 0), tern_dim(table, 1) * 8 / bits);
    tern_value *operands[TERN_MAX_INPUTS] = {0};
    if (indices->constant || indices->count || !keep_blocks(c, TABLE, shape, bits, block_size, operands)) {
        tern_value *inputs[] = {decode_table(c, TABLE, shape, bits, block_size), indices};
        return tern_onnx_run_as(c, "Gather", inputs, TERN_COUNT(inputs));
    }
    operands[TERN_IN] = tern_merge_axes(g, indices, 0, tern_rank(indices));
    tern_params params = {.dense = {.block_size = block_size}};
    tern_value *rows = tern_graph_add(g, TERN_OP_LOOKUP, &params, operands, TERN_MAX_INPUTS)->outputs[0];
    return tern_split_axis(g, rows, 0, indices->shape);
}
