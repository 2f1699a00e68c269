/* The reference against values worked out by hand. Every graph here is constant, so the reference folds it. */
#include "support/graphs.h"

#include <math.h>

#define P(...) (&(tern_params){__VA_ARGS__})
#define WINDOW(kernel, stride, dilation, before, after)                               \
    {                                                                                 \
        {kernel, kernel}, {stride, stride}, {dilation, dilation}, {before, before}, { \
            after, after                                                              \
        }                                                                             \
    }

GRAPH_TEST(reference, conv) {
    tern_value *x = counting(g, S(1, 1, 3, 3));
    tern_value *w = REALS(S(1, 1, 2, 2), 1, 2, 3, 4);
    EXPECT_VALUES(TERN_EMIT(g, TERN_OP_CONV, P(.dense = {.window = WINDOW(2, 1, 1, 0, 0), .groups = 1}), x, w), 27, 37,
                  57, 67);
    EXPECT_VALUES(TERN_EMIT(g, TERN_OP_CONV, P(.dense = {.window = WINDOW(2, 2, 1, 1, 0), .groups = 1}), x, w), 0, 11,
                  30, 67);
    EXPECT_VALUES(TERN_EMIT(g, TERN_OP_CONV, P(.dense = {.window = WINDOW(2, 1, 2, 0, 0), .groups = 1}), x, w), 54);
    EXPECT_VALUES(TERN_EMIT(g, TERN_OP_CONV, P(.dense = {.window = WINDOW(1, 1, 1, 0, 0), .groups = 2}),
                            REALS(S(1, 4, 1, 1), 1, 2, 3, 4), REALS(S(2, 2, 1, 1), 1, 10, 100, 1000)),
                  21, 4300);
}

GRAPH_TEST(reference, epilogue_order) {
    tern_value *a = REALS(S(1, 1), 2);
    tern_value *b = REALS(S(1, 2), 1, -4);
    tern_value *bias = REALS(S(2), 1, 1);
    tern_value *residual = REALS(S(1, 2), -5, 5);
    EXPECT_VALUES(TERN_EMIT(g, TERN_OP_MATMUL,
                            P(.dense = {.epilogue = {.activation = TERN_FN_CLAMP, .arguments = {0, 6}}}), a, b, bias,
                            residual),
                  0, 0);
    EXPECT_VALUES(
        TERN_EMIT(g, TERN_OP_MATMUL,
                  P(.dense = {.epilogue = {.activation = TERN_FN_CLAMP, .arguments = {0, 6}, .residual_last = 1}}), a,
                  b, bias, residual),
        -2, 5);
}

GRAPH_TEST(reference, conv_transpose) {
    tern_params params = {.dense = {.window = {{1, 3}, {1, 2}, {1, 1}, {0, 0}, {0, 0}}, .groups = 1}};
    tern_value *x = REALS(S(1, 1, 1, 2), 1, 10);
    tern_value *w = REALS(S(1, 1, 1, 3), 1, 2, 3);
    EXPECT_VALUES(TERN_EMIT(g, TERN_OP_CONV_TRANSPOSE, &params, x, w), 1, 2, 13, 20, 30);
    params.dense.window.pad_begin[1] = 1;
    params.dense.window.pad_end[1] = -1;
    EXPECT_VALUES(TERN_EMIT(g, TERN_OP_CONV_TRANSPOSE, &params, x, w), 2, 13, 20, 30, 0);
}

GRAPH_TEST(reference, deform_conv) {
    tern_params params = {.dense = {.window = WINDOW(1, 1, 1, 0, 0), .groups = 1, .offset_groups = 1}};
    tern_value *offsets = REALS(S(1, 2, 2, 2), 0.5, 0, 0.5, -2, 0, -0.25, 0, 0);
    tern_value *mask = REALS(S(1, 1, 2, 2), 1, 2, 1, 1);
    EXPECT_VALUES(TERN_EMIT(g, TERN_OP_DEFORM_CONV, &params, REALS(S(1, 1, 2, 2), 1, 2, 3, 4), REALS(S(1, 1, 1, 1), 10),
                            NULL, NULL, offsets, mask),
                  20, 35, 15, 0);
}

GRAPH_TEST(reference, matmul) {
    EXPECT_VALUES(tern_matmul(g, counting(g, S(2, 3)), counting(g, S(3, 2))), 10, 13, 28, 40);
    EXPECT_VALUES(tern_matmul(g, counting(g, S(2, 1, 2)), counting(g, S(2, 2, 1))), 1, 13);
    EXPECT_VALUES(tern_matmul(g, counting(g, S(2, 0)), counting(g, S(0, 1))), 0, 0);
}

GRAPH_TEST(reference, functions_of_one_real) {
    static const struct {
        tern_function function;
        double of_minus_one, of_two;
    } worked[] = {{TERN_FN_ABS, 1, 2},
                  {TERN_FN_SQRT, NAN, 1.4142136},
                  {TERN_FN_EXP, 0.3678794, 7.3890561},
                  {TERN_FN_LOG, NAN, 0.6931472},
                  {TERN_FN_SIN, -0.8414710, 0.9092974},
                  {TERN_FN_COS, 0.5403023, -0.4161468},
                  {TERN_FN_ATAN, -0.7853982, 1.1071487},
                  {TERN_FN_ERF, -0.8427008, 0.9953223},
                  {TERN_FN_TANH, -0.7615942, 0.9640276},
                  {TERN_FN_SIGMOID, 0.2689414, 0.8807971},
                  {TERN_FN_SOFTPLUS, 0.3132617, 2.1269280},
                  {TERN_FN_SILU, -0.2689414, 1.7615942},
                  {TERN_FN_MISH, -0.3034015, 1.9439590},
                  {TERN_FN_GELU, -0.1586553, 1.9544997},
                  {TERN_FN_GELU_TANH, -0.1588080, 1.9545977},
                  {TERN_FN_HARD_SWISH, -1 / 3.0, 5 / 3.0}};
    for (int i = 0; i < TERN_COUNT(worked); i++) {
        EXPECT_VALUES(tern_unary(g, worked[i].function, REALS(S(2), -1, 2)), worked[i].of_minus_one, worked[i].of_two);
    }
    tern_value *halves = REALS(S(4), -1.5, -0.5, 0.5, 2.5);
    EXPECT_VALUES(tern_unary(g, TERN_FN_ROUND, halves), -2, 0, 0, 2);
    EXPECT_VALUES(tern_unary(g, TERN_FN_FLOOR, halves), -2, -1, 0, 2);
    EXPECT_VALUES(tern_unary(g, TERN_FN_CEIL, halves), -1, 0, 1, 3);
    EXPECT_VALUES(tern_unary(g, TERN_FN_TO_INTEGER, halves), -1, 0, 0, 2);
    EXPECT_VALUES(tern_with(g, TERN_FN_LEAKY_RELU, halves, 0.1), -0.15, -0.05, 0.5, 2.5);
    EXPECT_VALUES(tern_clip(g, halves, -1, 1), -1, -0.5, 0.5, 1);
}

GRAPH_TEST(reference, functions_of_two) {
    static const struct {
        tern_function function;
        double on_reals[2], on_integers[2]; /* Of (-7, 2) and (7, -7). */
    } worked[] = {{TERN_FN_ADD, {-5, 0}, {-5, 0}},
                  {TERN_FN_SUB, {-9, 14}, {-9, 14}},
                  {TERN_FN_MUL, {-14, -49}, {-14, -49}},
                  {TERN_FN_DIV, {-3.5, -1}, {-3, -1}},
                  {TERN_FN_MIN, {-7, -7}, {-7, -7}},
                  {TERN_FN_MAX, {2, 7}, {2, 7}},
                  {TERN_FN_POW, {49, 1 / 823543.0}, {49, 0}},
                  {TERN_FN_MOD, {1, 0}, {1, 0}},
                  {TERN_FN_FMOD, {-1, 0}, {-1, 0}},
                  {TERN_FN_LESS, {1, 0}, {1, 0}},
                  {TERN_FN_LESS_EQUAL, {1, 0}, {1, 0}},
                  {TERN_FN_EQUAL, {0, 0}, {0, 0}},
                  {TERN_FN_AND, {0}, {0, 1}},
                  {TERN_FN_OR, {0}, {-5, -1}},
                  {TERN_FN_XOR, {0}, {-5, -2}},
                  {TERN_FN_SHIFT_LEFT, {0}, {-28, 0}},
                  {TERN_FN_SHIFT_RIGHT, {0}, {-2, 0}}};
    for (int i = 0; i < TERN_COUNT(worked); i++) {
        expect_values(tern_binary(g, worked[i].function, INTEGERS(S(2), -7, 7), INTEGERS(S(2), 2, -7)),
                      worked[i].on_integers, 2, i);
        if (tern_function_accepts(worked[i].function, false)) {
            expect_values(tern_binary(g, worked[i].function, REALS(S(2), -7, 7), REALS(S(2), 2, -7)),
                          worked[i].on_reals, 2, i);
        }
    }
    EXPECT_VALUES(tern_where(g, INTEGERS(S(2, 1), 0, 3), REALS(S(2), 1, 2), tern_real(g, 9)), 9, 9, 1, 2);
}

GRAPH_TEST(reference, pool) {
    tern_value *x = counting(g, S(1, 1, 3, 3));
    EXPECT_VALUES(TERN_EMIT(g, TERN_OP_POOL, P(.pool = {TERN_POOL_MAX, WINDOW(2, 2, 1, 0, 0), 0, 0}), x), 4);
    EXPECT_VALUES(TERN_EMIT(g, TERN_OP_POOL, P(.pool = {TERN_POOL_MAX, WINDOW(2, 2, 1, 0, 0), 1, 0}), x), 4, 5, 7, 8);
    EXPECT_VALUES(TERN_EMIT(g, TERN_OP_POOL, P(.pool = {TERN_POOL_AVERAGE, WINDOW(2, 2, 1, 0, 1), 0, 0}), x), 2, 3.5,
                  6.5, 8);
    EXPECT_VALUES(TERN_EMIT(g, TERN_OP_POOL, P(.pool = {TERN_POOL_AVERAGE_WITH_PADS, WINDOW(2, 2, 1, 0, 1), 0, 0}), x),
                  2, 1.75, 3.25, 2);
    EXPECT_VALUES(TERN_EMIT(g, TERN_OP_POOL, P(.pool = {TERN_POOL_AVERAGE_WITH_PADS, WINDOW(2, 2, 1, 0, 0), 1, 0}), x),
                  2, 3.5, 6.5, 8);
}

GRAPH_TEST(reference, rows) {
    tern_value *x = REALS(S(2, 3), 1, 5, 5, -2, 4, -2);
    EXPECT_VALUES(tern_reduce(g, x, TERN_REDUCE_SUM, 0), -1, 9, 3);
    EXPECT_VALUES(tern_reduce(g, x, TERN_REDUCE_PRODUCT, 1), 25, 16);
    EXPECT_VALUES(tern_reduce(g, x, TERN_REDUCE_MAX, 1), 5, 4);
    EXPECT_VALUES(tern_reduce(g, x, TERN_REDUCE_MIN, 1), 1, -2);
    EXPECT_VALUES(tern_reduce(g, x, TERN_REDUCE_MEAN, 0), -0.5, 4.5, 1.5);
    EXPECT_VALUES(tern_reduce(g, x, TERN_REDUCE_ARG_MAX, 1), 1, 1);
    EXPECT_VALUES(tern_reduce(g, x, TERN_REDUCE_ARG_MIN, 1), 0, 0);
    EXPECT_VALUES(TERN_EMIT(g, TERN_OP_SCAN, P(.scan = {1, TERN_REDUCE_SUM}), x), 1, 6, 11, -2, 2, 0);
    tern_node *top = tern_graph_add(g, TERN_OP_TOPK, P(.topk = {1, 2, 1}), &x, 1);
    EXPECT_VALUES(top->outputs[0], 5, 5, 4, -2);
    EXPECT_VALUES(top->outputs[1], 1, 2, 1, 0);
    EXPECT_VALUES(TERN_EMIT(g, TERN_OP_SOFTMAX, P(.softmax = {0, 0}), REALS(S(2), 0, log(3))), 0.25, 0.75);
    EXPECT_VALUES(TERN_EMIT(g, TERN_OP_SOFTMAX, P(.softmax = {0, 1}), REALS(S(2), 1000, 1000)), -M_LN2, -M_LN2);
    EXPECT_VALUES(TERN_EMIT(g, TERN_OP_NORMALIZE, P(.normalize = {0, 1, 7}), REALS(S(2), 1, 7)), -0.75, 0.75);
    EXPECT_VALUES(TERN_EMIT(g, TERN_OP_NORMALIZE, P(.normalize = {0, 0, 0}), REALS(S(2), 1, 7)), 0.2, 1.4);
}

GRAPH_TEST(reference, movement) {
    tern_value *x = REALS(S(3), 1, 2, 3);
    EXPECT_VALUES(TERN_EMIT(g, TERN_OP_COPY, NULL, tern_swap_axes(g, counting(g, S(2, 3)), 0, 1)), 0, 3, 1, 4, 2, 5);
    EXPECT_VALUES(TERN_EMIT(g, TERN_OP_PAD, P(.pad = {TERN_PAD_CONSTANT, {2}, {1}}), x, REALS(S(1), 9)), 9, 9, 1, 2, 3,
                  9);
    EXPECT_VALUES(TERN_EMIT(g, TERN_OP_PAD, P(.pad = {TERN_PAD_EDGE, {2}, {1}}), x), 1, 1, 1, 2, 3, 3);
    EXPECT_VALUES(TERN_EMIT(g, TERN_OP_PAD, P(.pad = {TERN_PAD_REFLECT, {3}, {1}}), x), 2, 3, 2, 1, 2, 3, 2);
    EXPECT_VALUES(TERN_EMIT(g, TERN_OP_PAD, P(.pad = {TERN_PAD_WRAP, {2}, {1}}), x), 2, 3, 1, 2, 3, 1);
    tern_value *indices = INTEGERS(S(4), 2, -3, 7, 0);
    tern_value *updates = REALS(S(4), 10, 20, 30, 40);
    EXPECT_VALUES(TERN_EMIT(g, TERN_OP_GATHER, P(.gather = {0}), x, indices), 3, 1, 3, 1);
    EXPECT_VALUES(TERN_EMIT(g, TERN_OP_SCATTER, P(.scatter = {0, TERN_REDUCE_NONE}), x, indices, updates), 40, 2, 10);
    EXPECT_VALUES(TERN_EMIT(g, TERN_OP_SCATTER, P(.scatter = {0, TERN_REDUCE_SUM}), x, indices, updates), 61, 2, 13);
}

GRAPH_TEST(reference, resize) {
    EXPECT_VALUES(TERN_EMIT(g, TERN_OP_RESIZE, NULL, REALS(S(1, 1, 2, 2), 1, 2, 3, 4), INTEGERS(S(1, 2), 0, 1),
                            REALS(S(1, 2), 0.75, 0.25), INTEGERS(S(3, 1), 1, 1, 0), REALS(S(3, 1), 1, 2, 1)),
                  2.5, 5, 1.5);
}

GRAPH_TEST(reference, grid_sample) {
    tern_value *x = REALS(S(1, 1, 2, 2), 1, 2, 3, 4);
    tern_value *grid = REALS(S(1, 1, 3, 2), 0, 0, 1, -0.5, 2, -0.5);
    EXPECT_VALUES(TERN_EMIT(g, TERN_OP_GRID_SAMPLE, P(.grid_sample = {TERN_LINEAR, TERN_PAD_CONSTANT, 0}), x, grid),
                  2.5, 1, 0);
    EXPECT_VALUES(TERN_EMIT(g, TERN_OP_GRID_SAMPLE, P(.grid_sample = {TERN_LINEAR, TERN_PAD_EDGE, 0}), x, grid), 2.5, 2,
                  2);
    EXPECT_VALUES(TERN_EMIT(g, TERN_OP_GRID_SAMPLE, P(.grid_sample = {TERN_LINEAR, TERN_PAD_REFLECT, 1}), x, grid), 2.5,
                  2.5, 2);
    EXPECT_VALUES(TERN_EMIT(g, TERN_OP_GRID_SAMPLE, P(.grid_sample = {TERN_NEAREST, TERN_PAD_CONSTANT, 1}), x, grid), 1,
                  2, 0);
    /* Half way between pixels, the two nearest each weigh 19/32. */
    EXPECT_VALUES(TERN_EMIT(g, TERN_OP_GRID_SAMPLE, P(.grid_sample = {TERN_CUBIC, TERN_PAD_CONSTANT, 0}), x,
                            REALS(S(1, 1, 1, 2), 0, 0)),
                  10 * 19 * 19 / 1024.0);
}

GRAPH_TEST(reference, roi_align) {
    tern_value *x = counting(g, S(1, 1, 4, 4));
    tern_value *box = REALS(S(1, 4), 1, 1, 3, 3);
    tern_value *image = INTEGERS(S(1), 0);
    EXPECT_VALUES(TERN_EMIT(g, TERN_OP_ROI_ALIGN, P(.roi_align = {2, 2, 2, 1, 1, 0}), x, box, image), 5, 6, 9, 10);
    EXPECT_VALUES(TERN_EMIT(g, TERN_OP_ROI_ALIGN, P(.roi_align = {1, 1, 0, 1, 0, 0}), x, box, image), 10);
    EXPECT_VALUES(TERN_EMIT(g, TERN_OP_ROI_ALIGN, P(.roi_align = {1, 1, 0, 1, 0, 1}), x, box, image), 15 / 4.0);
}

/* These values are those of DCNv2's own CPU kernel. */
GRAPH_TEST(reference, deform_psroi_pool) {
    tern_params params = {.psroi = {2, 1, 1, 2, 2, 1, 0.1F}};
    tern_value *x = counting(g, S(1, 1, 4, 4));
    EXPECT_VALUES(TERN_EMIT(g, TERN_OP_DEFORM_PSROI_POOL, &params, x,
                            REALS(S(3, 5), 0, 0, 0, 3, 3, 0, 0.5, 0.5, 2.5, 2.5, 0, 2, 2, 0, 0)),
                  1.25, 3, 8.25, 10, 4.375, 5.875, 10.375, 11.875, 7.5625, 7.6125, 7.7625, 7.8125);
    tern_value *shifts = tern_broadcast(g, REALS(S(2, 2, 1, 1), 5, 0, 2.5, -2.5), S(2, 2, 2, 2));
    EXPECT_VALUES(
        TERN_EMIT(g, TERN_OP_DEFORM_PSROI_POOL, &params, x, REALS(S(2, 5), 0, 0, 0, 3, 3, 0, 0, 0, 3, 3), shifts), 3, 4,
        10, 11, 1, 2.75, 5, 6.75);
}

/* The second box overlaps the first by 2/3, and the third has its corners the other way round. */
GRAPH_TEST(reference, nms) {
    tern_value *inputs[] = {REALS(S(1, 1, 4, 4), 0, 0, 2, 5, 0, 1, 2, 6, 9, 9, 7, 7, 20, 20, 21, 21),
                            REALS(S(1, 1, 4), 0.8, 0.9, 0.7, 0.5), REALS(S(1), 0.6), REALS(S(1), 0.5)};
    tern_node *node = tern_graph_add(g, TERN_OP_NMS, P(.nms = {4}), inputs, 4);
    EXPECT_VALUES(node->outputs[0], 1, 2, -1, -1);
    EXPECT_VALUES(node->outputs[1], 0.9, 0.7, -INFINITY, -INFINITY);
    inputs[TERN_NMS_OVERLAP] = REALS(S(1), 0.7);
    EXPECT_VALUES(tern_graph_add(g, TERN_OP_NMS, P(.nms = {2}), inputs, 4)->outputs[0], 1, 0);
}

GRAPH_TEST(reference, compact) {
    tern_value *mask = INTEGERS(S(5), 0, 7, 0, 1, 1);
    tern_node *roomy = tern_graph_add(g, TERN_OP_COMPACT, P(.compact = {4}), &mask, 1);
    tern_node *tight = tern_graph_add(g, TERN_OP_COMPACT, P(.compact = {2}), &mask, 1);
    EXPECT_VALUES(tern_concat(g, roomy->outputs, 3, 0), 1, 3, 4, 0, 3, 0);
    EXPECT_VALUES(tern_concat(g, tight->outputs, 3, 0), 1, 3, 2, 1);
}
