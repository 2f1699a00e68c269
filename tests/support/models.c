#include "support/models.h"

#include "base/table.h"
#include "vision/frames.h"
#include <string.h>

static void add_output(tern_graph *g, tern_value *value) {
    tern_graph_output(g, "y", value);
}

#define OUTPUT(op, params, ...) add_output(g, TERN_EMIT(g, TERN_OP_##op, params, __VA_ARGS__))
#define P(...) (&(tern_params){__VA_ARGS__})

void every_primitive(tern_graph *g, const void *source, const tern_engine_options *options) {
    (void)source, (void)options;
    tern_value *x = real_input(g, S(1, CHANNELS, SIDE, SIDE));
    tern_value *indices = tern_cast(g, x, TERN_INT32);
    tern_value *weights = counting(g, S(8, CHANNELS, 3, 3));
    tern_value *row = tern_merge_axes(g, x, 0, 4);
    tern_value *boxes = tern_split_axis(g, tern_slice(g, row, 0, 0, 20, 1), 0, S(4, 5));
    tern_window window = {{3, 3}, {1, 1}, {1, 1}, {1, 1}, {1, 1}};
    tern_window strided = {{3, 3}, {2, 2}, {1, 1}, {1, 1}, {1, 1}};
    add_output(g, tern_unary(g, TERN_FN_SILU, convolve(g, convolve(g, x, 16, 3), CHANNELS, 1)));
    OUTPUT(CONV, P(.dense = {.window = window, .groups = CHANNELS}), x, counting(g, S(CHANNELS, 1, 3, 3)));
    OUTPUT(CONV_TRANSPOSE, P(.dense = {.window = strided, .groups = 1}), x, weights);
    OUTPUT(DEFORM_CONV, P(.dense = {.window = window, .groups = 1, .offset_groups = 1}), x, weights, NULL, NULL, x);
    add_output(g, tern_matmul(g, tern_matmul(g, x, counting(g, S(SIDE, SIDE))), x));
    OUTPUT(POOL, P(.pool = {.window = window}), x);
    add_output(g, tern_reduce(g, x, TERN_REDUCE_MEAN, 1));
    OUTPUT(SOFTMAX, P(.softmax = {1, 0}), x);
    OUTPUT(NORMALIZE, P(.normalize = {3, 1, 1}), x);
    OUTPUT(SCAN, P(.scan = {2, TERN_REDUCE_SUM}), x);
    OUTPUT(PAD, P(.pad = {TERN_PAD_REFLECT, {0, 0, 1, 1}, {0}}), x);
    OUTPUT(GATHER, P(.gather = {2}), x, indices);
    OUTPUT(SCATTER, P(.scatter = {2, TERN_REDUCE_SUM}), x, indices, x);
    OUTPUT(RESIZE, NULL, x, INTEGERS(S(1, 1), 0), REALS(S(1, 1), 1), INTEGERS(S(1, 1), 0), REALS(S(1, 1), 1));
    OUTPUT(GRID_SAMPLE, P(.grid_sample = {TERN_LINEAR, TERN_PAD_EDGE, 0}), x, tern_slice(g, x, 3, 0, 2, 1));
    OUTPUT(ROI_ALIGN, P(.roi_align = {2, 2, 2, 1, 1, 0}), x, tern_slice(g, boxes, 1, 0, 4, 1),
           INTEGERS(S(4), 0, 0, 0, 0));
    OUTPUT(DEFORM_PSROI_POOL, P(.psroi = {2, CHANNELS, 1, 2, 2, 1, 0}), x, boxes);
    OUTPUT(TOPK, P(.topk = {0, 300, 1}), row);
    OUTPUT(NMS, P(.nms = {5}), tern_slice(g, x, 3, 0, 4, 1), tern_pick(g, x, 3, 5), REALS(S(1), 0.5), REALS(S(1), 0));
    add_output(g, tern_compact(g, tern_merge_axes(g, indices, 0, 4), tern_elements(x)));
    OUTPUT(SEPARABLE_CONV, P(.dense = {.window = window, .groups = 1}), tern_slice(g, x, 1, 0, 16, 1),
           counting(g, S(8, 16, 1, 1)), NULL, NULL, counting(g, S(10, 16)));
    OUTPUT(ATTENTION, P(.attention = {.scale = 1}), x, x, x);
    OUTPUT(ROTATE, P(.rotate = {3}), tern_slice(g, x, 3, 0, 2, 1), REALS(S(1, 1, 1, 1), 0), REALS(S(1, 1, 1, 1), 1));
    static const uint8_t bytes[2 * 16] = {0x12, 0xf0};
    tern_value *levels = tern_graph_constant(g, TERN_UINT8, tern_array_dense(TERN_UINT8, bytes, &S(2, 16)));
    OUTPUT(BLOCK_MATMUL, P(.dense = {.block_size = 32, .may_round_input = 1}),
           tern_unsqueeze(g, tern_slice(g, row, 0, 0, 32, 1), 0), levels, NULL, NULL, REALS(S(2, 1), 1, 2));
    OUTPUT(LOOKUP, P(.dense = {.block_size = 32}), tern_slice(g, tern_merge_axes(g, indices, 0, 4), 0, 0, 3, 1), levels,
           NULL, NULL, REALS(S(2, 1), 1, 2));
    OUTPUT(UPDATE, P(.update = {2}), x, tern_slice(g, indices, 2, 0, 1, 1), tern_slice(g, x, 2, 1, 1, 1));
    OUTPUT(DECODE_BOXES, NULL, tern_slice(g, x, 1, 0, 4, 1), counting(g, S(SIDE)), counting(g, S(4, 5, SIDE)));
    OUTPUT(RECUR, P(.recur = {TERN_CELL_RNN, 0}), tern_slice(g, x, 1, 0, 2, 1), counting(g, S(2, 1, SIDE, SIDE)),
           counting(g, S(2, 1, SIDE)), tern_slice(g, x, 1, 2, 2, 1));
    tern_params frame = {.image = tern_image_params_for(
                             g->job, &(tern_frame_layout){.format = TERN_PIXELS_NV12, .width = 96, .height = 64},
                             &(tern_preparation){0}, (int[]){3, 64, 64})};
    OUTPUT(IMAGE, &frame, tern_merge_axes(g, indices, 0, 4), INTEGERS(S(1), 0));
    tern_graph_finish(g);
}

/* Small whole numbers, so that sums are exact in any order. */
static const float *fill(float *values, int64_t count, int seed) {
    for (int i = 0; i < count; i++) {
        values[i] = (float)((i * 7 + seed) % 5 - 2);
    }
    return values;
}

static void add_layer(message *graph, const char *op, const char *inputs, const char *output, tern_shape weights) {
    float values[4 * 4 * 3 * 3];
    onnx_weight(graph, strchr(inputs, ' ') + 1, TERN_FLOAT32, weights, fill(values, tern_shape_elements(&weights), 0));
    onnx_add_node(graph, op, inputs, output);
}

message small_network(void) {
    message graph = {0};
    onnx_input(&graph, "x", TERN_FLOAT32, S(1, 4, 4, 4));
    onnx_add_node(&graph, "Abs", "x", "a");
    add_layer(&graph, "Conv", "a w1", "b", S(4, 4, 3, 3));
    onnx_add_node(&graph, "Relu", "b", "c");
    add_layer(&graph, "MatMul", "c w2", "y", S(2, 3));
    onnx_output(&graph, "y");
    return onnx_file(&graph);
}

message open_network(void) {
    message graph = {0};
    onnx_input(&graph, "x", TERN_FLOAT32, S(TERN_OPEN, 3, TERN_OPEN, TERN_OPEN));
    onnx_input(&graph, "count", TERN_FLOAT32, S(1));
    add_layer(&graph, "Conv", "x w1", "a", S(4, 3, 3, 3));
    onnx_add_node(&graph, "Relu", "a", "b");
    add_layer(&graph, "Conv", "b w2", "c", S(4, 4, 3, 3));
    add_layer(&graph, "Conv", "c w3", "d", S(2, 4, 1, 1));
    onnx_add_node(&graph, "Add", "d count", "y");
    onnx_weight(&graph, "one", TERN_FLOAT32, S(1), &(float){1});
    onnx_add_node(&graph, "Add", "count one", "next");
    onnx_output(&graph, "y");
    return onnx_file(&graph);
}

tern_status write_pattern(tern_engine *engine, int seed, tern_error *error) {
    float x[CHANNELS * SIDE * SIDE];
    const tern_tensor_info *input = tern_engine_input(engine, 0);
    return tern_engine_write(engine, 0, fill(x, tern_shape_elements(&input->shape), seed), input->bytes, error);
}

tern_status hash_output(const tern_engine *engine, uint64_t *hash, tern_error *error) {
    float y[CHANNELS * SIDE * SIDE];
    TERN_TRY(tern_engine_read(engine, 0, y, sizeof y, error));
    *hash = tern_hash(TERN_HASH_START, y, tern_engine_output(engine, 0)->bytes);
    return TERN_OK;
}

tern_status run_pattern(tern_engine *engine, int seed, uint64_t *hash, tern_error *error) {
    TERN_TRY(write_pattern(engine, seed, error));
    TERN_TRY(tern_engine_run(engine, error));
    return hash_output(engine, hash, error);
}
