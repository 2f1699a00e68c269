/* Each pass that tests/unit/passes.c leaves out, alone, with a graph that it must change and a near miss that it must
 * not.
 */
#include "graph/passes/passes.h"
#include "graph/quantization.h"
#include "support/graphs.h"
#include <math.h>

static const tern_encoding eighths = {.scale = 0.125F, .zero = 128};
static const tern_encoding halves = {.scale = 0.5F, .zero = 128};

static tern_value *features(tern_graph *g) {
    return real_input(g, S(1, 8, 4, 4));
}

static tern_value *window_layer(tern_graph *g, tern_op op, tern_value *x, tern_shape weights, tern_window window) {
    int groups = (int)(tern_dim(x, 1) / weights.dims[1]);
    tern_params params = {.dense = {.window = window, .groups = groups}};
    return TERN_EMIT(g, op, &params, x, counting(g, weights));
}

static tern_window square(int side, int stride, int pad) {
    return (tern_window){{side, side}, {stride, stride}, {1, 1}, {pad, pad}, {pad, pad}};
}

static tern_value *depthwise(tern_graph *g, tern_value *x) {
    return window_layer(g, TERN_OP_CONV, x, S(tern_dim(x, 1), 1, 3, 3), square(3, 1, 1));
}

static tern_value *join(tern_graph *g, tern_value *a, tern_value *b) {
    return tern_concat(g, (tern_value *[]){a, b}, 2, 1);
}

/* ---- Passes that look and mark ---- */

GRAPH_TEST(passes, warn_of_lost_precision) {
    after(g, tern_warn_of_lost_precision, tern_with(g, TERN_FN_MAX, features(g), 1e-37));
    cr_assert_eq(g->warning_count, 0);
    after(g, tern_warn_of_lost_precision, tern_with(g, TERN_FN_MAX, features(g), 1e-40));
    cr_assert_eq(g->warning_count, 1);
}

GRAPH_TEST(passes, guard_integers) {
    tern_value *bytes = tern_cast(g, tern_graph_input(g, "bytes", TERN_UINT8, &S(4)), TERN_INT64);
    after(g, tern_guard_integers, tern_wrap(g, tern_with(g, TERN_FN_MUL, bytes, 1 << 23)));
    cr_assert_eq(g->guarded_count, 0);
    after(g, tern_guard_integers, tern_wrap(g, tern_with(g, TERN_FN_MUL, bytes, 1 << 24)));
    cr_assert_eq(g->outputs[g->output_count - 1].role.kind, TERN_PORT_FAILED_GUARD);
}

GRAPH_TEST(passes, mark_exact_layers) {
    tern_value *smooth = convolve(g, features(g), 8, 3);
    tern_value *compared = convolve(g, features(g), 8, 3);
    after(g, tern_mark_exact_layers, tern_less(g, convolve(g, smooth, 8, 1), compared));
    cr_assert(compared->producer->params.dense.exact);
    cr_assert_not(smooth->producer->params.dense.exact);
}

static tern_node *int8_layer(tern_graph *g, tern_value *x) {
    tern_value *integers = tern_cast(g, tern_reshape(g, tern_iota(g, 64, 0, 1), S(8, 8, 1, 1)), TERN_INT8);
    tern_value *weights = tern_scale_constant(g, integers, REALS(S(1), 0.5), NULL, 0);
    tern_params params = {.dense = {.window = TERN_POINTWISE_WINDOW, .groups = 1}};
    return after(g, tern_mark_int8_gemms, TERN_EMIT(g, TERN_OP_CONV, &params, x, weights));
}

GRAPH_TEST(passes, mark_and_unmark_int8_gemms) {
    int8_layer(g, features(g));
    cr_assert_not(tern_has_int8_gemms(g));
    cr_assert(int8_layer(g, tern_quantize(g, features(g), eighths))->params.dense.is_quantized_gemm);
    cr_assert(tern_has_int8_gemms(g));
    tern_unmark_int8_gemms(g);
    cr_assert_not(tern_has_int8_gemms(g));
}

/* ---- Passes that recognise ---- */

GRAPH_TEST(passes, gather_quantizers) {
    tern_value *once = tern_quantize(g, features(g), eighths);
    tern_value *moved = tern_swap_axes(g, once, 2, 3);
    cr_assert_eq(after(g, tern_gather_quantizers, tern_quantize(g, moved, eighths))->op, TERN_OP_VIEW);
    cr_assert_eq(g->node_count, 2);
    cr_assert(tern_is_quantizer(after(g, tern_gather_quantizers, tern_quantize(g, once, halves))));

    tern_node *concat = after(g, tern_gather_quantizers, tern_quantize(g, join(g, features(g), features(g)), halves));
    cr_assert(concat->op == TERN_OP_CONCAT && tern_is_quantizer(concat->inputs[1]->producer));
}

static tern_function gelu_with_cubic(tern_graph *g, double factor) {
    tern_value *x = features(g);
    tern_value *cube = tern_with(g, TERN_FN_MUL, tern_with(g, TERN_FN_POW, x, 3), factor);
    tern_value *curve = tern_unary(g, TERN_FN_TANH, tern_with(g, TERN_FN_MUL, tern_add(g, x, cube), sqrt(2 / M_PI)));
    tern_value *y = tern_mul(g, tern_with(g, TERN_FN_MUL, x, 0.5), tern_with(g, TERN_FN_ADD, curve, 1));
    return after(g, tern_recognise_activations, y)->params.map.code[0].function;
}

GRAPH_TEST(passes, recognise_gelu_by_tanh) {
    cr_assert_eq(gelu_with_cubic(g, 0.044715), TERN_FN_GELU_TANH);
    cr_assert_eq(gelu_with_cubic(g, 0.045), TERN_FN_MUL);
}

static tern_node *attention_with(tern_graph *g, int softmax_axis, double filler) {
    tern_value *scores = tern_matmul(g, real_input(g, S(2, 5, 8)), real_input(g, S(2, 8, 5)));
    tern_value *is_hidden = tern_graph_input(g, "mask", TERN_BOOL, &S(5));
    scores = tern_where(g, is_hidden, tern_real(g, filler), tern_with(g, TERN_FN_DIV, scores, 4));
    tern_value *weights = TERN_EMIT(g, TERN_OP_SOFTMAX, &(tern_params){.softmax = {.axis = softmax_axis}}, scores);
    return after(g, tern_recognise_attention, tern_matmul(g, weights, real_input(g, S(2, 5, 8))));
}

GRAPH_TEST(passes, recognise_and_decompose_attention) {
    cr_assert_eq(attention_with(g, 1, -INFINITY)->op, TERN_OP_MATMUL);
    cr_assert_eq(attention_with(g, 2, -10)->inputs[0]->producer->params.attention.hidden_score, -10);
    const tern_node *fused = attention_with(g, 2, -INFINITY)->inputs[0]->producer;
    cr_assert(fused->op == TERN_OP_ATTENTION && fused->params.attention.scale == 0.25 && fused->params.attention.hides);
    const tern_node *product = tern_attention_in_parts(g, &fused->params.attention, fused->inputs, 0)->producer;
    cr_assert(product->op == TERN_OP_MATMUL && product->inputs[TERN_IN]->producer->op == TERN_OP_SOFTMAX);
}

static tern_node *boxes_ending_in(tern_graph *g, tern_function function) {
    tern_value *shares =
        TERN_EMIT(g, TERN_OP_SOFTMAX, &(tern_params){.softmax = {.axis = 1}}, real_input(g, S(1, 16, 4, 9)));
    tern_value *distances = tern_reshape(g, convolve(g, shares, 1, 1), S(1, 4, 9));
    tern_value *near = tern_sub(g, counting(g, S(1, 2, 9)), tern_slice(g, distances, 1, 0, 2, 1));
    tern_value *far = tern_slice(g, distances, 1, 2, 2, 1);
    return after(g, tern_recognise_boxes, join(g, near, tern_binary(g, function, far, near)));
}

GRAPH_TEST(passes, recognise_boxes) {
    cr_assert_eq(boxes_ending_in(g, TERN_FN_SUB)->op, TERN_OP_DECODE_BOXES);
    cr_assert_eq(boxes_ending_in(g, TERN_FN_MUL)->op, TERN_OP_CONCAT);
}

/* ---- Passes that fuse ---- */

GRAPH_TEST(passes, fuse_the_gate_of_a_glu_but_no_activation_after_it) {
    tern_value *x = real_input(g, S(4, 8));
    tern_value *gate = tern_unary(g, TERN_FN_SILU, tern_matmul(g, x, counting(g, S(8, 8))));
    tern_value *gated = tern_mul(g, gate, tern_matmul(g, x, counting(g, S(8, 8))));
    cr_assert_eq(after(g, tern_fuse_epilogues, tern_unary(g, TERN_FN_TANH, gated))->op, TERN_OP_MAP);
    cr_assert(gated->producer->inputs[TERN_RESIDUAL] == gate &&
              gated->producer->params.dense.epilogue.residual_multiplies);
}

GRAPH_TEST(passes, hoist_maps) {
    tern_value *rows = tern_merge_axes(g, convolve(g, features(g), 8, 1), 2, 4);
    const tern_node *reshape = after(g, tern_hoist_maps, tern_unary(g, TERN_FN_GELU, rows));
    cr_assert(reshape->op == TERN_OP_RESHAPE && reshape->inputs[0]->producer->op == TERN_OP_MAP);
    tern_value *part = tern_slice(g, convolve(g, features(g), 8, 1), 1, 0, 4, 1);
    cr_assert_eq(after(g, tern_hoist_maps, tern_unary(g, TERN_FN_GELU, part))->op, TERN_OP_MAP);
}

static tern_node *focus_with_last_corner(tern_graph *g, int last_corner) {
    tern_value *picture = real_input(g, S(1, 3, 8, 8));
    tern_value *corners[4];
    for (int i = 0; i < 4; i++) {
        int corner = i == 3 ? last_corner : i;
        corners[i] = tern_slice(g, tern_slice(g, picture, 2, corner % 2, 4, 2), 3, corner / 2, 4, 2);
    }
    return after(g, tern_fold_focus, convolve(g, tern_concat(g, corners, 4, 1), 8, 3));
}

GRAPH_TEST(passes, fold_focus) {
    cr_assert_eq(focus_with_last_corner(g, 3)->params.dense.window.kernel[0], 6);
    cr_assert_eq(focus_with_last_corner(g, 0)->params.dense.window.kernel[0], 3);
}

static tern_value *shuffled(tern_graph *g, tern_value *x) {
    return tern_merge_axes(g, tern_swap_axes(g, tern_split_axis(g, x, 1, S(2, 4)), 1, 2), 1, 3);
}

GRAPH_TEST(passes, fold_shuffles) {
    tern_value *x = features(g);
    cr_assert_eq(after(g, tern_fold_shuffles, convolve(g, shuffled(g, x), 8, 1))->inputs[TERN_IN], x);
    tern_value *half = tern_slice(g, shuffled(g, x), 1, 4, 4, 1);
    cr_assert_neq(after(g, tern_fold_shuffles, convolve(g, half, 8, 1))->inputs[TERN_IN], x);
}

static tern_op gated_by(tern_graph *g, tern_shape gate) {
    return after(g, tern_fuse_gates, convolve(g, tern_mul(g, features(g), real_input(g, gate)), 8, 1))->op;
}

GRAPH_TEST(passes, fuse_gates) {
    cr_assert_eq(gated_by(g, S(1, 8, 1, 1)), TERN_OP_SEPARABLE_CONV);
    cr_assert_eq(gated_by(g, S(1, 1, 4, 4)), TERN_OP_CONV);
}

static bool merges_with_kernel(tern_graph *g, int kernel) {
    tern_value *x = features(g);
    const tern_node *sum = after(g, tern_merge_siblings, tern_add(g, convolve(g, x, 8, 3), convolve(g, x, 8, kernel)));
    return sum->inputs[0]->producer->op == TERN_OP_VIEW &&
           sum->inputs[0]->producer->inputs[0] == sum->inputs[1]->producer->inputs[0];
}

GRAPH_TEST(passes, merge_siblings) {
    cr_assert(merges_with_kernel(g, 3));
    cr_assert_not(merges_with_kernel(g, 1));
}

static int pieces_after_joining(tern_graph *g, int first_start, int second_start) {
    tern_value *x = features(g);
    tern_value *pieces[] = {tern_slice(g, x, 1, first_start, 4, 1), tern_slice(g, x, 1, second_start, 4, 1),
                            features(g)};
    return after(g, tern_join_slices, tern_concat(g, pieces, 3, 1))->input_count;
}

GRAPH_TEST(passes, join_slices) {
    cr_assert_eq(pieces_after_joining(g, 0, 4), 2);
    cr_assert_eq(pieces_after_joining(g, 4, 0), 3);
}

/* ---- Passes for one kind of back end ---- */

static bool has_few_filters(const tern_window *window, const tern_shape *result, const void *context) {
    (void)window;
    (void)context;
    return result->dims[1] <= 16;
}

static void fuse_small_depthwise(tern_graph *g) {
    tern_fuse_depthwise(g, has_few_filters, NULL);
}

GRAPH_TEST(passes, fuse_depthwise) {
    cr_assert_eq(after(g, fuse_small_depthwise, convolve(g, depthwise(g, features(g)), 16, 1))->op,
                 TERN_OP_SEPARABLE_CONV);
    cr_assert_eq(after(g, fuse_small_depthwise, convolve(g, depthwise(g, features(g)), 24, 1))->op, TERN_OP_CONV);
    cr_assert_eq(after(g, fuse_small_depthwise, convolve(g, depthwise(g, features(g)), 16, 3))->op, TERN_OP_CONV);
}

/* `last` is the coarse position that the last fine one takes, which is 1 in a nearest upsampling. */
static tern_node *neck(tern_graph *g, int last, tern_requantization first) {
    tern_value *positions = constant_of(g, TERN_INT32, S(4, 1), LIST(0, 0, 1, last));
    tern_value *ones = REALS(S(4, 1), 1, 1, 1, 1);
    tern_value *grown =
        TERN_EMIT(g, TERN_OP_RESIZE, NULL, real_input(g, S(1, 8, 2, 2)), positions, ones, positions, ones);
    tern_value *y = convolve(g, join(g, grown, features(g)), 8, 1);
    y->producer->params.dense.epilogue.first = first;
    return after(g, tern_fold_upsampling, y);
}

GRAPH_TEST(passes, fold_upsampling) {
    cr_assert_eq(neck(g, 1, (tern_requantization){0})->params.dense.residual_shift, 1);
    cr_assert_eq(neck(g, 0, (tern_requantization){0})->params.dense.residual_shift, 0);
    cr_assert_eq(neck(g, 1, tern_requantization_to(eighths))->params.dense.residual_shift, 0);
}

static void chain_small_pools(tern_graph *g) {
    tern_chain_pools(g, 400);
}

static tern_node *pyramid(tern_graph *g, int second_side) {
    tern_params first = {.pool = {.kind = TERN_POOL_MAX, .window = square(3, 1, 1)}};
    tern_params second = {.pool = {.kind = TERN_POOL_MAX, .window = square(second_side, 1, second_side / 2)}};
    tern_value *x = features(g);
    tern_value *pooled = TERN_EMIT(g, TERN_OP_POOL, &first, x);
    tern_value *pieces[] = {x, pooled, TERN_EMIT(g, TERN_OP_POOL, &second, pooled)};
    return after(g, chain_small_pools, tern_concat(g, pieces, 3, 1));
}

GRAPH_TEST(passes, chain_pools) {
    cr_assert_eq(pyramid(g, 3)->inputs[1]->producer->params.pool.repeats, 1);
    cr_assert_eq(pyramid(g, 5)->input_count, 3);
}

static tern_op untransposed(tern_graph *g, int side) {
    tern_value *y = window_layer(g, TERN_OP_CONV_TRANSPOSE, features(g), S(8, 8, side, side), square(side, 2, 0));
    return after(g, tern_untranspose_tiles, y)->op;
}

GRAPH_TEST(passes, untranspose_tiles) {
    cr_assert_eq(untransposed(g, 2), TERN_OP_VIEW);
    cr_assert_eq(untransposed(g, 3), TERN_OP_CONV_TRANSPOSE);
}

static void band_for_small_cache(tern_graph *g) {
    tern_band_depthwise(g, 8 << 10);
}

static tern_node *separable_pair(tern_graph *g, int side) {
    return after(g, band_for_small_cache, convolve(g, depthwise(g, real_input(g, S(1, 8, side, side))), 8, 1));
}

GRAPH_TEST(passes, band_depthwise) {
    cr_assert_eq(separable_pair(g, 16)->op, TERN_OP_CONV);
    const tern_node *bands = separable_pair(g, 32);
    cr_assert(bands->op == TERN_OP_CONCAT && bands->input_count == 2);
}
