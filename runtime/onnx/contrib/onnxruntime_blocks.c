/* ONNX Runtime's operators on block-quantised weights: MatMulNBits and GatherBlockQuantized. */
#include "onnx/import/operator.h"

/* Unpacks a constant input to [rows, columns], with a byte for each integer. A packed row has `row_bytes` bytes, and
 * fills each from its low bits. With 4 bits:
 *
 *     byte      0             1
 *     bits      7-4   3-0     7-4   3-0
 *     column  |  1  |  0  | |  3  |  2  | ... */
static tern_array unpack(const onnx_call *c, int input, int bits, int64_t rows, int64_t columns, int64_t row_bytes) {
    const tern_value *packed = tern_onnx_fixed(c, input);
    if (packed->type != TERN_UINT8 || tern_elements(packed) != rows * row_bytes) {
        tern_refuse(c->job, "input '%s' (%s) must be %lld bytes", c->node->inputs[input], TERN_SHAPE_OF(packed),
                    (long long)(rows * row_bytes));
    }
    const tern_array *bytes = tern_reshape(c->graph, (tern_value *)packed, TERN_SHAPE(rows, row_bytes))->constant;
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

tern_value *tern_onnx_matmul_n_bits(onnx_call *c) {
    enum { INPUT, WEIGHTS, GROUPS = ZEROS + 1, BIAS };
    tern_graph *g = c->graph;
    int bits = tern_onnx_int(c, "bits", 4);
    int64_t depth = tern_onnx_int(c, "K", 0);
    int64_t filters = tern_onnx_int(c, "N", 0);
    int64_t block_size = tern_onnx_int(c, "block_size", 0);
    if ((bits != 2 && bits != 4 && bits != 8) || depth < 1 || filters < 1 || block_size < 8 || block_size % 8 ||
        c->in[GROUPS]) {
        tern_refuse(c->job, "it must have 2, 4 or 8 bits, in blocks of a multiple of 8, and no g_idx");
    }
    tern_value *weights = decode_table(c, WEIGHTS, TERN_SHAPE(filters, depth), bits, block_size);
    tern_value *product = tern_matmul(g, c->in[INPUT], tern_swap_axes(g, weights, 0, 1));
    return c->in[BIAS] ? tern_add(g, product, c->in[BIAS]) : product;
}

tern_value *tern_onnx_gather_blocks(onnx_call *c) {
    enum { TABLE, INDICES };
    const tern_value *table = c->in[TABLE];
    int bits = tern_onnx_int(c, "bits", 4);
    int64_t block_size = tern_onnx_int(c, "block_size", 128);
    bool is_by_rows = tern_rank(table) == 2 && tern_onnx_int(c, "gather_axis", 0) == 0 &&
                      tern_onnx_check_axis(c, tern_onnx_int(c, "quantize_axis", 1), 2) == 1;
    if (!is_by_rows || (bits != 4 && bits != 8) || block_size < 8 || block_size % 8) {
        tern_refuse(c->job, "it must take rows from a table of 4 or 8 bits, whose blocks lie along those rows");
    }
    tern_shape shape = TERN_SHAPE(tern_dim(table, 0), tern_dim(table, 1) * 8 / bits);
    tern_value *inputs[] = {decode_table(c, TABLE, shape, bits, block_size), c->in[INDICES]};
    return tern_onnx_run_as(c, "Gather", inputs, TERN_COUNT(inputs));
}
