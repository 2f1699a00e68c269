/* Each pass alone. That they keep the results is tested with the back ends, on random networks. */
#include "graph/passes/passes.h"
#include "support/graphs.h"
#include <math.h>

static tern_value *image(tern_graph *g) {
    return real_input(g, S(1, 2, 4, 4));
}

GRAPH_TEST(folding, keeps_all_64_bits) {
    tern_value *sum = tern_add(g, tern_integer(g, INT64_MAX - 5), tern_integer(g, 3));
    cr_assert_eq(tern_array_integer(sum->constant, NULL), INT64_MAX - 2);
    cr_assert_eq(g->node_count, 0);
}

GRAPH_TEST(folding, leaves_weights_where_they_are) {
    tern_value *weights = constant_of(g, TERN_INT8, S(2, 3), LIST(1, 2, 3, 4, 5, 6));
    tern_value *scaled = tern_scale_constant(g, weights, REALS(S(2), 10, 100), INTEGERS(S(2), 1, 0), 0);
    tern_value *moved = tern_scale_constant(g, tern_swap_axes(g, tern_reshape(g, scaled, S(2, 1, 3)), 0, 2),
                                            REALS(S(2), 2, 3), NULL, 2);
    cr_assert_eq(moved->constant->data, weights->constant->data);
    EXPECT_VALUES(moved, 0, 1200, 20, 1500, 40, 1800);
    EXPECT_VALUES(tern_slice(g, scaled, 0, 1, 1, 1), 400, 500, 600);
    EXPECT_VALUES(tern_merge_axes(g, scaled, 0, 2), 0, 10, 20, 400, 500, 600);
    EXPECT_VALUES(tern_scale_constant(g, scaled, REALS(S(3), 1, 2, 0), NULL, 1), 0, 20, 0, 400, 1000, 0);
}

GRAPH_TEST(folding, makes_empty_results_constant) {
    tern_value *nothing = tern_unary(g, TERN_FN_EXP, tern_slice(g, image(g), 1, 0, 0, 1));
    EXPECT_VALUES(tern_reduce(g, tern_merge_axes(g, nothing, 0, 4), TERN_REDUCE_SUM, 0), 0);
    cr_assert_eq(g->node_count, 0);
}

GRAPH_TEST(passes, drop_dead_nodes) {
    tern_value *x = image(g);
    tern_value *used = tern_unary(g, TERN_FN_EXP, x);
    tern_unary(g, TERN_FN_LOG, tern_unary(g, TERN_FN_ABS, used));
    after(g, tern_drop_dead_nodes, tern_add(g, used, used));
    cr_assert_eq(g->node_count, 2);
    cr_assert_eq(used->uses, 2);
}

GRAPH_TEST(passes, merge_duplicates) {
    tern_value *x = image(g);
    tern_value *first = tern_with(g, TERN_FN_MUL, x, 2);
    tern_value *second = tern_with(g, TERN_FN_MUL, tern_retype(g, x, TERN_FLOAT16), 2);
    tern_node *node =
        after(g, tern_merge_duplicates, tern_apply(g, TERN_FN_CLAMP, first, second, tern_with(g, TERN_FN_MUL, x, 3)));
    cr_assert_eq(node->inputs[0], node->inputs[1]);
    cr_assert_neq(node->inputs[0], node->inputs[2]);
    cr_assert_eq(g->node_count, 3);
}

static void expect_activation(tern_graph *g, tern_value *x, tern_value *spelled, tern_function function) {
    tern_node *node = after(g, tern_recognise_activations, spelled);
    cr_assert_str_eq(tern_function_name(node->params.map.code[0].function), tern_function_name(function));
    cr_assert(function == TERN_FN_MUL || (node->input_count == 1 && node->inputs[0] == x));
}

static tern_value *erf_gate(tern_graph *g, tern_value *x, double divisor) {
    return tern_with(g, TERN_FN_ADD, tern_unary(g, TERN_FN_ERF, tern_with(g, TERN_FN_DIV, x, divisor)), 1);
}

GRAPH_TEST(passes, recognise_activations) {
    tern_value *x = image(g);
    tern_value *ramp = tern_clip(g, tern_with(g, TERN_FN_ADD, x, 3), 0, 6);
    expect_activation(g, x, tern_mul(g, tern_unary(g, TERN_FN_SIGMOID, x), x), TERN_FN_SILU);
    expect_activation(g, x, tern_mul(g, x, tern_unary(g, TERN_FN_TANH, tern_unary(g, TERN_FN_SOFTPLUS, x))),
                      TERN_FN_MISH);
    expect_activation(g, x, tern_with(g, TERN_FN_MUL, tern_mul(g, x, erf_gate(g, x, M_SQRT2)), 0.5), TERN_FN_GELU);
    expect_activation(g, x, tern_mul(g, tern_with(g, TERN_FN_MUL, x, 0.5), erf_gate(g, x, M_SQRT2)), TERN_FN_GELU);
    expect_activation(g, x, tern_with(g, TERN_FN_DIV, tern_mul(g, x, ramp), 6), TERN_FN_HARD_SWISH);
    tern_value *hard_sigmoid =
        tern_clip(g, tern_with(g, TERN_FN_ADD, tern_with(g, TERN_FN_MUL, x, 1 / 6.0), 0.5), 0, 1);
    expect_activation(g, x, tern_mul(g, x, hard_sigmoid), TERN_FN_HARD_SWISH);
}

GRAPH_TEST(passes, recognise_no_near_misses) {
    tern_value *x = image(g);
    expect_activation(g, x, tern_mul(g, x, tern_unary(g, TERN_FN_SIGMOID, image(g))), TERN_FN_MUL);
    expect_activation(g, x, tern_mul(g, x, tern_unary(g, TERN_FN_SIGMOID, tern_with(g, TERN_FN_MUL, x, 1.702))),
                      TERN_FN_MUL);
    expect_activation(g, x, tern_mul(g, x, erf_gate(g, x, M_SQRT2)), TERN_FN_MUL);
    expect_activation(g, x, tern_mul(g, tern_with(g, TERN_FN_MUL, x, 0.5), erf_gate(g, x, 1.5)), TERN_FN_MUL);
    expect_activation(
        g, x, tern_mul(g, x, tern_clip(g, tern_with(g, TERN_FN_ADD, tern_with(g, TERN_FN_MUL, x, 0.2), 0.5), 0, 1)),
        TERN_FN_MUL);
}

static tern_value *deviation(tern_graph *g, tern_value *x, int axis) {
    return tern_unary(g, TERN_FN_SQRT,
                      tern_with(g, TERN_FN_ADD, tern_reduce(g, tern_mul(g, x, x), TERN_REDUCE_MEAN, axis), 0.25));
}

GRAPH_TEST(passes, recognise_norms) {
    tern_value *x = image(g);
    tern_value *centred = tern_sub(g, x, tern_reduce(g, x, TERN_REDUCE_MEAN, 1));
    tern_value *across_other_axis = tern_mul(g, centred, tern_div(g, tern_real(g, 1), deviation(g, centred, 3)));
    tern_graph_output(g, "rms", across_other_axis);
    tern_node *layer = after(g, tern_recognise_norms, tern_div(g, centred, deviation(g, centred, 1)));
    tern_node *rms = across_other_axis->producer;
    cr_assert(layer->op == TERN_OP_NORMALIZE && layer->inputs[0] == x && layer->params.normalize.centred);
    cr_assert(layer->params.normalize.axis == 1 && layer->params.normalize.epsilon == 0.25);
    cr_assert(rms->op == TERN_OP_NORMALIZE && rms->inputs[0] == centred && !rms->params.normalize.centred);
}

GRAPH_TEST(passes, fold_pads) {
    tern_params pad = {.pad = {TERN_PAD_CONSTANT, {0, 0, 1, 0}, {0, 0, 0, 2}}};
    tern_value *x = image(g);
    tern_node *conv = after(g, tern_fold_pads, convolve(g, TERN_EMIT(g, TERN_OP_PAD, &pad, x, REALS(S(1), 0)), 1, 3));
    cr_assert(conv->inputs[TERN_IN] == x && conv->params.dense.window.pad_begin[0] == 2 &&
              conv->params.dense.window.pad_end[1] == 3);
    cr_assert_neq(after(g, tern_fold_pads, convolve(g, TERN_EMIT(g, TERN_OP_PAD, &pad, x, REALS(S(1), 1)), 1, 3))
                      ->inputs[TERN_IN],
                  x);
}

GRAPH_TEST(passes, fold_affine) {
    tern_value *y = convolve(g, image(g), 2, 1);
    const void *data = y->producer->inputs[TERN_WEIGHTS]->constant->data;
    y = tern_mul(g, tern_add(g, y, REALS(S(2, 1, 1), 1, 2)), REALS(S(2, 1, 1), 10, 100));
    tern_node *conv = after(g, tern_fold_affine, tern_with(g, TERN_FN_SUB, tern_with(g, TERN_FN_DIV, y, 2), 1));
    cr_assert_eq(g->node_count, 1);
    cr_assert_eq(conv->inputs[TERN_WEIGHTS]->constant->data, data);
    EXPECT_VALUES(conv->inputs[TERN_WEIGHTS], 0, 1.25, 25, 37.5);
    EXPECT_VALUES(conv->inputs[TERN_BIAS], 4, 99);
}

GRAPH_TEST(passes, fold_affine_leaves_what_it_must) {
    tern_value *x = image(g);
    tern_value *shared = convolve(g, x, 4, 1);
    tern_graph_output(g, "shared", shared);
    cr_assert_eq(after(g, tern_fold_affine, tern_with(g, TERN_FN_MUL, shared, 2))->op, TERN_OP_MAP);
    cr_assert_eq(after(g, tern_fold_affine, tern_mul(g, convolve(g, x, 4, 1), counting(g, S(4))))->op, TERN_OP_MAP);
    cr_assert_eq(after(g, tern_fold_affine, tern_sub(g, tern_real(g, 1), convolve(g, x, 4, 1)))->op, TERN_OP_MAP);
    cr_assert_eq(after(g, tern_fold_affine, tern_with(g, TERN_FN_DIV, convolve(g, x, 4, 1), 0))->op, TERN_OP_MAP);
}

GRAPH_TEST(passes, fuse_epilogues) {
    tern_value *x = image(g);
    tern_node *before = after(g, tern_fuse_epilogues, tern_clip(g, tern_add(g, convolve(g, x, 2, 1), x), 0, 6));
    tern_node *last = after(g, tern_fuse_epilogues, tern_add(g, x, tern_unary(g, TERN_FN_SILU, convolve(g, x, 2, 3))));
    const tern_epilogue *clamped = &before->params.dense.epilogue;
    const tern_epilogue *gated = &last->params.dense.epilogue;
    cr_assert_eq(g->node_count, 2);
    cr_assert(before->inputs[TERN_RESIDUAL] == x && clamped->activation == TERN_FN_CLAMP &&
              clamped->arguments[1] == 6 && !clamped->residual_last);
    cr_assert(last->inputs[TERN_RESIDUAL] == x && gated->activation == TERN_FN_SILU && gated->residual_last);
    tern_value *twice = tern_unary(g, TERN_FN_TANH, tern_unary(g, TERN_FN_SILU, convolve(g, x, 2, 1)));
    cr_assert_eq(after(g, tern_fuse_epilogues, twice)->op, TERN_OP_MAP);
}

GRAPH_TEST(passes, fuse_maps) {
    tern_value *scaled = tern_with(g, TERN_FN_MUL, image(g), 3);
    tern_node *node =
        after(g, tern_fuse_maps, tern_add(g, tern_unary(g, TERN_FN_EXP, scaled), tern_unary(g, TERN_FN_ABS, scaled)));
    cr_assert(g->node_count == 1 && node->input_count == 1 && node->params.map.length == 4);
    cr_assert(node->params.map.code[0].sources[1] == TERN_SOURCE_IMMEDIATE &&
              node->params.map.code[0].immediates[1].real == 3);
}

GRAPH_TEST(passes, fuse_maps_splits_at_the_limits) {
    tern_value *chain = image(g);
    for (int i = 0; i < TERN_MAP_INSTRUCTIONS + 1; i++) {
        chain = tern_unary(g, TERN_FN_TANH, chain);
    }
    after(g, tern_fuse_maps, chain);
    cr_assert_eq(g->node_count, 2);
    tern_value *sum = image(g);
    for (int i = 0; i < TERN_MAP_INPUTS; i++) {
        sum = tern_add(g, sum, image(g));
    }
    after(g, tern_fuse_maps, sum);
    cr_assert_eq(g->node_count, 4);
}

static tern_value *selected_rows(tern_graph *g, tern_value *data, tern_value *scores) {
    return tern_take(g, data, tern_compact(g, tern_with(g, TERN_FN_LESS, scores, 0), 100), 0);
}

GRAPH_TEST(counts, follow_their_rows) {
    tern_value *data = real_input(g, S(5, 4));
    tern_value *scores = real_input(g, S(5));
    tern_value *pieces[] = {selected_rows(g, data, scores),
                            tern_reduce(g, selected_rows(g, data, scores), TERN_REDUCE_MAX, 1)};
    tern_value *result = tern_split_axis(g, tern_swap_axes(g, tern_concat(g, pieces, 2, 1), 0, 1), 0, S(1, 5));
    cr_assert_eq(result->count, pieces[0]->count);
    cr_assert_eq(result->count_axis, 2);
}

FAILING_GRAPH_TEST(counts, cannot_be_summed_over, TERN_MODEL_REFUSED, "depends on the data") {
    tern_reduce(g, selected_rows(g, real_input(g, S(5, 4)), real_input(g, S(5))), TERN_REDUCE_SUM, 0);
}

FAILING_GRAPH_TEST(counts, cannot_be_mixed, TERN_MODEL_REFUSED, "depends on the data") {
    tern_value *data = real_input(g, S(5, 4));
    tern_add(g, selected_rows(g, data, real_input(g, S(5))), selected_rows(g, data, real_input(g, S(5))));
}
