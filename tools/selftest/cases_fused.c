/* Cases for the fused primitives, and for the shapes of layers that have kernels of their own. */
#include "cases.h"

#include <math.h>

/* An image that a layer computes, so that it may be stored in FP16, as an input may not. */
static tern_value *inner_image(trial *t, int64_t batch, int64_t channels, int64_t height, int64_t width) {
    return pointwise_layer(t, trial_input(t, TERN_FLOAT32, S(batch, 2, height, width), ordinary), channels);
}

static tern_window draw_window(trial *t, int side) {
    int stride = draw(t, 1, 2);
    int dilation = chance(t, 0.7) ? 1 : draw(t, 2, 3);
    int pad = side / 2 * dilation;
    int left_pad = pad > 0 && chance(t, 0.3) ? pad - 1 : pad;
    return (tern_window){{side, side}, {stride, stride}, {dilation, dilation}, {pad, left_pad}, {pad, pad + 1}};
}

/* A layer that may have a bias, or else be run twice so that its first result is its residual. */
static tern_value *dense_layer(trial *t, tern_op op, const tern_params *params, tern_value *x, tern_value *weights,
                               tern_value *taps) {
    tern_value *bias = chance(t, 0.7) ? trial_constant(t, TERN_FLOAT32, S(tern_dim(weights, 0)), ordinary) : NULL;
    tern_value *y = TERN_EMIT(t->graph, op, params, x, weights, bias, NULL, taps);
    return chance(t, 0.3) ? TERN_EMIT(t->graph, op, params, x, weights, NULL, y, taps) : y;
}

/* The concat keeps the depthwise layer from being fused into the 1x1 layer after it. */
void case_depthwise_strips(trial *t) {
    int channels = 4 * draw(t, 1, 9);
    int side = t->seed % 2 ? 3 : 5;
    tern_params params = {.dense = {draw_epilogue(t), draw_window(t, side), .groups = channels}};
    tern_value *x = inner_image(t, draw(t, 1, 2), channels, draw(t, 1, 9), draw(t, 1, 19));
    tern_value *y = dense_layer(t, TERN_OP_CONV, &params, x, trial_weights(t, S(channels, 1, side, side)), NULL);
    trial_output(t, pointwise_layer(t, tern_concat(t->graph, (tern_value *[]){y, y}, 2, 1), 4));
}

void case_first_layer(trial *t) {
    static const int sides[] = {3, 7, 6, 16};
    int side = sides[t->seed % TERN_COUNT(sides)];
    int channels = draw(t, 1, 3);
    tern_params params = {.dense = {draw_epilogue(t), draw_window(t, side), .groups = 1}};
    params.dense.window.stride[0] = side / 2;
    tern_value *x = trial_input(t, TERN_FLOAT32, S(draw(t, 1, 2), channels, draw(t, 4, 20), draw(t, 4, 14)), ordinary);
    tern_value *weights = trial_weights(t, S(draw(t, 1, 36), channels, side, side));
    trial_output(t, pointwise_layer(t, dense_layer(t, TERN_OP_CONV, &params, x, weights, NULL), 4));
}

/* Few results, each a sum of many terms, so that a GPU uses split-K. */
void case_split_sums(trial *t) {
    int side = t->seed % 2 ? 3 : 1;
    int channels = side == 1 ? 8 * draw(t, 64, 110) : 4 * draw(t, 16, 30);
    tern_params params = {.dense = {draw_epilogue(t), draw_window(t, side), .groups = 1}};
    tern_value *x = inner_image(t, 1, channels, draw(t, 2, 7), draw(t, 3, 7));
    tern_value *weights = trial_weights(t, S(draw(t, 5, 40), channels, side, side));
    trial_output(t, pointwise_layer(t, dense_layer(t, TERN_OP_CONV, &params, x, weights, NULL), 4));
}

static int draw_separable_channels(trial *t) {
    if (chance(t, 0.8)) {
        return 8 * draw(t, 1, 6);
    }
    return chance(t, 0.5) ? 4 * draw(t, 1, 5) : 200;
}

/* Every fourth seed is a gate, whose taps are an input with one factor for each channel. */
void case_separable_conv(trial *t) {
    bool is_gate = t->seed % 4 == 3;
    int channels = draw_separable_channels(t);
    int side = 1;
    if (!is_gate) {
        side = chance(t, 0.7) ? 3 : 5;
    }
    tern_params params = {
        .dense = {draw_epilogue(t), is_gate ? TERN_POINTWISE_WINDOW : draw_window(t, side), .groups = 1}};
    params.dense.inner = draw_epilogue(t);
    tern_value *x = inner_image(t, draw(t, 1, 2), channels, draw(t, 2, 9), draw(t, 3, 9));
    tern_value *taps = is_gate ? trial_input(t, TERN_FLOAT32, S(1, channels), ordinary)
                               : trial_constant(t, TERN_FLOAT32, S(side * side + draw(t, 0, 1), channels), ordinary);
    tern_value *weights = trial_weights(t, S(chance(t, 0.6) ? draw(t, 1, 32) : 8 * draw(t, 5, 17), channels, 1, 1));
    trial_output(t, pointwise_layer(t, dense_layer(t, TERN_OP_SEPARABLE_CONV, &params, x, weights, taps), 4));
}

static double additive_mask(trial *t) {
    return chance(t, 0.3) ? -INFINITY : ordinary(t);
}

/* Queries, keys or values, as [batch, heads, length, depth], from a projection or straight from an input. */
static tern_value *attention_operand(trial *t, bool is_projected, tern_shape shape) {
    if (!is_projected) {
        return trial_input(t, TERN_FLOAT32, shape, ordinary);
    }
    const int64_t *dims = shape.dims;
    tern_value *x = trial_input(t, TERN_FLOAT32, S(dims[0], dims[2], 3), ordinary);
    x = tern_matmul(t->graph, x, trial_constant(t, TERN_FLOAT32, S(3, dims[1] * dims[3]), ordinary));
    return tern_swap_axes(t->graph, tern_reshape(t->graph, x, S(dims[0], dims[2], dims[1], dims[3])), 1, 2);
}

static double hiding_mask(trial *t) {
    return chance(t, 0.3) ? INFINITY : ordinary(t);
}

static int draw_key_count(trial *t, int queries) {
    if (t->seed % 4 == 3) {
        return draw(t, 1, 2); /* With so few, some queries have all of their keys masked. */
    }
    return queries > 12 ? draw(t, 3, 20) : draw(t, 50, 140);
}

void case_attention(trial *t) {
    bool is_projected = t->seed % 3 != 2;
    int batch = draw(t, 1, 2);
    int head_count = draw(t, 1, 2);
    int queries = chance(t, 0.7) ? draw(t, 1, 12) : draw(t, 33, 70);
    int keys = draw_key_count(t, queries);
    int depth = is_projected ? 8 * draw(t, 1, 5) : draw(t, 1, 11);
    int columns = is_projected ? 8 * draw(t, 1, chance(t, 0.8) ? 2 : 9) : draw(t, 1, 11);
    tern_value *in[] = {attention_operand(t, is_projected, S(batch, head_count, queries, depth)),
                        attention_operand(t, is_projected, S(batch, head_count, keys, depth)),
                        attention_operand(t, is_projected, S(batch, head_count, keys, columns)), NULL};
    bool hides = t->seed % 4 == 1;
    if (t->seed % 2) {
        tern_value *mask =
            trial_input(t, TERN_FLOAT32, S(batch, 1, queries, keys), hides ? hiding_mask : additive_mask);
        in[TERN_SCORE_MASK] = tern_broadcast(t->graph, mask, S(batch, head_count, queries, keys));
    }
    tern_params params = {.attention = {.scale = 0.5F, .zeroes_nan = chance(t, 0.5), .hides = hides}};
    tern_value *y = tern_graph_add(t->graph, TERN_OP_ATTENTION, &params, in, TERN_COUNT(in))->outputs[0];
    trial_output(t, chance(t, 0.5) ? y : tern_matmul(t->graph, y, trial_weights(t, S(columns, 3))));
}

/* Ends that rise by one from each query to the next, from a start that may be outside the keys. */
static tern_value *rising_ends(trial *t, int batch, int queries, int keys) {
    tern_graph *g = t->graph;
    tern_value *offsets = trial_input(t, TERN_INT32, S(batch, 1), small_integer);
    tern_value *starts = tern_with(g, TERN_FN_ADD, offsets, chance(t, 0.2) ? 0 : draw(t, 0, keys));
    return tern_add(g, tern_cast(g, starts, TERN_INT64), tern_iota(g, queries, 1, 2));
}

/* Grouped heads, ends and windows. Every third seed has one query, and every eighth has deep heads. */
void case_decoder_attention(trial *t) {
    bool is_deep = t->seed % 8 == 1;
    bool is_projected = t->seed % 4 != 2;
    int batch = is_deep ? 1 : draw(t, 1, 2);
    int key_heads = is_deep ? 1 : draw(t, 1, 2);
    int heads = key_heads * draw(t, 1, 3);
    int queries = t->seed % 3 == 0 ? 1 : draw(t, 2, t->seed % 3 == 1 ? 12 : 70);
    int keys = queries == 1 ? draw(t, 1, 300) : draw(t, 20, 90);
    int depth = is_deep ? 8 * draw(t, 17, 32) : 8 * draw(t, 1, 2);
    int columns = queries == 1 ? 8 * draw(t, 1, 9) : 8;
    tern_value *in[TERN_ATTENTION_OPERANDS] = {0};
    in[TERN_QUERIES] = attention_operand(t, is_projected, S(batch, heads, queries, depth));
    in[TERN_KEYS] = attention_operand(t, is_projected, S(batch, key_heads, keys, depth));
    in[TERN_VALUES] = attention_operand(t, is_projected, S(batch, key_heads, keys, columns));
    in[TERN_KEY_ENDS] = rising_ends(t, batch, queries, keys);
    tern_attention_params params = {.scale = 1 / sqrtf((float)depth), .zeroes_blind = chance(t, 0.7)};
    params.window = chance(t, 0.4) ? draw(t, 1, 80) : 0;
    if (chance(t, 0.3)) {
        tern_value *mask = trial_input(t, TERN_FLOAT32, S(batch, 1, queries, keys), hiding_mask);
        in[TERN_SCORE_MASK] = tern_broadcast(t->graph, mask, S(batch, heads, queries, keys));
        params.hides = true;
        params.hidden_score = -2;
    }
    trial_output(t, tern_graph_add(t->graph, TERN_OP_ATTENTION, &(tern_params){.attention = params}, in, TERN_COUNT(in))
                        ->outputs[0]);
}

/* SwiGLU or GeGLU between two projections, for one token or for many. */
void case_gated_unit(trial *t) {
    tern_graph *g = t->graph;
    int rows = t->seed % 4 == 3 ? 1 : draw(t, 9, 40);
    int width = 8 * draw(t, 1, 4);
    int inner = 8 * draw(t, 2, 9);
    tern_value *x = tern_matmul(g, trial_input(t, TERN_FLOAT32, S(rows, 3), ordinary), trial_weights(t, S(3, width)));
    tern_value *gate = tern_matmul(g, x, trial_weights(t, S(width, inner)));
    tern_value *up = tern_matmul(g, x, trial_weights(t, S(width, inner)));
    tern_value *gated = tern_mul(g, tern_unary(g, t->seed % 2 ? TERN_FN_SILU : TERN_FN_GELU_TANH, gate), up);
    trial_output(t, tern_matmul(g, gated, trial_weights(t, S(inner, width))));
}

/* RoPE as an exporter would spell it: on all of x for an odd seed, and otherwise on each half. */
static tern_value *spelled_rotation(trial *t, tern_value *x, tern_value *cosines, tern_value *sines) {
    tern_graph *g = t->graph;
    int64_t half = tern_dim(x, 3) / 2;
    tern_value *a = tern_slice(g, x, 3, 0, half, 1);
    tern_value *b = tern_slice(g, x, 3, half, half, 1);
    if (t->seed % 2) {
        tern_value *turned = tern_concat(g, (tern_value *[]){tern_with(g, TERN_FN_MUL, b, -1), a}, 2, 3);
        return tern_add(g, tern_mul(g, x, cosines), tern_mul(g, turned, sines));
    }
    tern_value *first = tern_sub(g, tern_mul(g, a, cosines), tern_mul(g, b, sines));
    tern_value *second = tern_add(g, tern_mul(g, b, cosines), tern_mul(g, a, sines));
    return tern_concat(g, (tern_value *[]){first, second}, 2, 3);
}

/* Queries and keys from one projection, which the passes must recognise and then join. */
static void rotate_queries_and_keys(trial *t) {
    tern_graph *g = t->graph;
    int batch = draw(t, 1, 2);
    int tokens = draw(t, 1, 5);
    int64_t size = 2L * draw(t, 2, 9);
    int heads[] = {draw(t, 1, 3), draw(t, 1, 2)};
    bool has_heads_first = chance(t, 0.5);
    int64_t width = t->seed % 2 ? size : size / 2;
    tern_shape table = has_heads_first ? S(1, 1, tokens, width) : S(1, tokens, 1, width);
    tern_value *cosines = trial_input(t, TERN_FLOAT32, table, ordinary);
    tern_value *sines = trial_constant(t, TERN_FLOAT32, table, ordinary);
    tern_value *x = trial_input(t, TERN_FLOAT32, S(batch, tokens, 3), ordinary);
    tern_value *projection = tern_matmul(g, x, trial_weights(t, S(3, (heads[0] + heads[1] + 1) * size)));
    for (int i = 0; i < 2; i++) {
        tern_value *own = tern_slice(g, projection, 2, i * size * heads[0], heads[i] * size, 1);
        own = tern_split_axis(g, own, 2, S(heads[i], size));
        trial_output(t, spelled_rotation(t, has_heads_first ? tern_swap_axes(g, own, 1, 2) : own, cosines, sines));
    }
}

void case_rotate(trial *t) {
    if (t->seed % 3) {
        rotate_queries_and_keys(t);
        return;
    }
    int axis = draw(t, 0, 2);
    tern_shape shape = S(draw(t, 1, 4), draw(t, 1, 9), draw(t, 1, 20));
    shape.dims[axis] = 2;
    tern_shape table = shape;
    table.dims[draw(t, 0, 2)] = 1;
    tern_value *x = trial_input(t, TERN_FLOAT32, shape, ordinary);
    tern_value *cosines = trial_input(t, TERN_FLOAT32, table, ordinary);
    tern_value *sines = trial_constant(t, TERN_FLOAT32, shape, ordinary);
    trial_output(t, TERN_EMIT(t->graph, TERN_OP_ROTATE, &(tern_params){.rotate = {axis}}, x, cosines, sines));
}

static double bin_logit(trial *t) {
    return 50 + 6 * ordinary(t);
}

void case_decode_boxes(trial *t) {
    int bins = t->seed % 2 ? 16 : draw(t, 1, TERN_MOST_BINS);
    int anchors = draw(t, 1, 200);
    tern_value *logits = trial_input(t, TERN_FLOAT32, S(draw(t, 1, 2), TERN_BOX_SIDES, bins, anchors), bin_logit);
    tern_value *values = trial_constant(t, TERN_FLOAT32, S(bins), ordinary);
    tern_value *table = trial_constant(t, TERN_FLOAT32, S(TERN_BOX_SIDES, TERN_BOX_TERMS, anchors), ordinary);
    trial_output(t, TERN_EMIT(t->graph, TERN_OP_DECODE_BOXES, NULL, logits, values, table));
}

static tern_value *recurrence(trial *t, tern_cell cell, int time_steps, int directions, int rows, int units) {
    tern_value *given = trial_input(t, TERN_FLOAT32, S(time_steps, directions, rows, (int64_t)cell * units), ordinary);
    tern_value *weights = trial_weights(t, S((int64_t)directions * cell * units, units));
    tern_value *bias = trial_constant(t, TERN_FLOAT32, S(directions, cell, units), ordinary);
    tern_value *state =
        trial_input(t, TERN_FLOAT32, S(cell == TERN_CELL_LSTM ? 2 : 1, directions, rows, units), ordinary);
    tern_params params = {.recur = {cell, chance(t, 0.5)}};
    weights = tern_reshape(t->graph, weights, S(directions, cell, units, units));
    return TERN_EMIT(t->graph, TERN_OP_RECUR, &params, given, weights, bias, state);
}

void case_recur(trial *t) {
    static const tern_cell cells[] = {TERN_CELL_LSTM, TERN_CELL_GRU, TERN_CELL_RNN};
    int time_steps = draw(t, 1, 7);
    int directions = draw(t, 1, 2);
    int rows = draw(t, 1, 3);
    int units = chance(t, 0.7) ? draw(t, 1, 40) : draw(t, 41, TERN_MOST_UNITS);
    tern_value *y = recurrence(t, cells[t->seed % TERN_COUNT(cells)], time_steps, directions, rows, units);
    trial_output(t, chance(t, 0.5) ? y : tern_matmul(t->graph, y, trial_weights(t, S(units, 3))));
}

/* This has so many time steps that a GPU takes several launches for it. */
void case_long_recurrence(trial *t) {
    trial_output(t, recurrence(t, TERN_CELL_LSTM, 1400, 2, 1, 20));
}

static tern_value *upsample_nearest(trial *t, tern_value *x, int times) {
    tern_graph *g = t->graph;
    tern_value *tables[4];
    for (int64_t axis = 0; axis < 2; axis++) {
        int64_t size = times * tern_dim(x, 2 + (int)axis);
        tables[2 * axis] = tern_with(g, TERN_FN_DIV, tern_iota(g, size, 0, 2), times);
        tables[2 * axis + 1] = tern_broadcast(g, tern_real(g, 1), S(size, 1));
    }
    return TERN_EMIT(g, TERN_OP_RESIZE, NULL, x, tables[0], tables[1], tables[2], tables[3]);
}

/* Chained pools as in SPPF, and an upsampled coarse map that joins a fine one as in an FPN. A GPU's own passes fuse
 * both. */
void case_pyramid(trial *t) {
    tern_graph *g = t->graph;
    int reach = draw(t, 1, 2);
    int side = 2 * reach + 1;
    int times = t->seed % 3 ? 2 : 4;
    tern_params pool = {.pool = {.window = {{side, side}, {1, 1}, {1, 1}, {reach, reach}, {reach, reach}}}};
    tern_value *levels[4] = {
        inner_image(t, draw(t, 1, 2), draw(t, 1, 16), draw(t, 1, 30 / times), draw(t, 1, 28 / times))};
    for (int i = 1; i < TERN_COUNT(levels); i++) {
        levels[i] = TERN_EMIT(g, TERN_OP_POOL, &pool, levels[i - 1]);
    }
    tern_value *coarse =
        upsample_nearest(t, pointwise_layer(t, tern_concat(g, levels, TERN_COUNT(levels), 1), 8), times);
    tern_value *fine = inner_image(t, tern_dim(coarse, 0), 8, tern_dim(coarse, 2), tern_dim(coarse, 3));
    tern_value *y = t->seed % 2 ? tern_add(g, pointwise_layer(t, fine, 8), coarse)
                                : pointwise_layer(t, tern_concat(g, (tern_value *[]){coarse, fine}, 2, 1), 8);
    trial_output(t, pointwise_layer(t, y, 3));
}
