/* Cases for quantised layers. Every scale is a power of two, so all of the arithmetic is exact, and a back end must
 * requantise each sum to the same int8 value as the reference does. */
#include "cases.h"

#include "graph/quantization.h"
#include <math.h>

static double any_int8(trial *t) {
    return draw(t, INT8_MIN, INT8_MAX);
}
static double half_or_whole(trial *t) {
    return draw(t, 1, 2) / 2.0;
}
static double coarse_bias(trial *t) {
    return draw(t, -64, 64) / 128.0;
}

/* Adds a Quantize/Dequantize pair, with a random zero point. */
static tern_value *with_qdq(trial *t, tern_value *x, float inverse_scale) {
    return tern_quantize(t->graph, x, (tern_encoding){1 / inverse_scale, (float)draw(t, 90, 160)});
}

/* Int8 weights with a scale for the tensor or for each filter, which keeps the sums within about `magnitude`. */
static tern_value *int8_weights(trial *t, tern_shape shape, int filter_axis, double magnitude) {
    double terms = (double)tern_shape_elements(&shape) / (double)shape.dims[filter_axis];
    tern_value *scales =
        trial_constant(t, TERN_FLOAT32, S(chance(t, 0.7) ? shape.dims[filter_axis] : 1), half_or_whole);
    scales = tern_with(t->graph, TERN_FN_MUL, scales, magnitude * exp2(-7 - floor(log2(terms) / 2)));
    return tern_scale_constant(t->graph, trial_constant(t, TERN_INT8, shape, any_int8), scales, NULL, filter_axis);
}

static tern_value *convolve(trial *t, tern_value *x, int64_t filters, int side, int groups, double magnitude) {
    int stride = side > 1 && chance(t, 0.3) ? 2 : 1;
    int pad = side / 2;
    tern_params params = {.dense = {.window = {{side, side}, {stride, stride}, {1, 1}, {pad, pad}, {pad, pad}},
                                    .groups = groups,
                                    .exact = true}};
    tern_value *weights = int8_weights(t, S(filters, tern_dim(x, 1) / groups, side, side), 0, magnitude);
    tern_value *bias = chance(t, 0.7) ? trial_constant(t, TERN_FLOAT32, S(filters), coarse_bias) : NULL;
    return TERN_EMIT(t->graph, TERN_OP_CONV, &params, x, weights, bias);
}

/* Any mix of an activation and a residual, with the Quantize/Dequantize pairs that a quantiser puts between them. */
static tern_value *end_layer(trial *t, tern_value *y, tern_value *x) {
    tern_graph *g = t->graph;
    bool has_residual = tern_shape_equal(&y->shape, &x->shape) && chance(t, 0.7);
    bool adds_first = chance(t, 0.5);
    if (has_residual && adds_first) {
        y = tern_add(g, chance(t, 0.7) ? with_qdq(t, y, 64) : y, x);
    }
    if (chance(t, 0.4)) {
        y = tern_clip(g, y, 0, 1.5);
    } else if (chance(t, 0.6)) {
        y = tern_with(g, TERN_FN_LEAKY_RELU, has_residual ? y : with_qdq(t, y, 64), 0.25);
    }
    if (has_residual && !adds_first) {
        y = tern_add(g, chance(t, 0.7) ? with_qdq(t, y, 64) : y, x);
    }
    return with_qdq(t, y, 32);
}

/* The last layer has small weights, so that an input which FP16 leaves off by one int8 value stays within the
 * tolerance. */
static void end_network(trial *t, tern_value *x) {
    trial_output(t, convolve(t, x, draw(t, 1, 9), 1, 1, 0x1p-4));
}

void case_quantized_conv(trial *t) {
    static const int channel_units[] = {16, 4, 16, 1};
    int groups = t->seed % 8 == 5 ? 2 : 1;
    int channels = groups * channel_units[t->seed % TERN_COUNT(channel_units)] * draw(t, 1, 3);
    int filters = chance(t, 0.5) ? channels : groups * draw(t, 1, 70);
    tern_value *x = trial_input(t, TERN_FLOAT32, S(draw(t, 1, 2), channels, draw(t, 1, 9), draw(t, 1, 12)), ordinary);
    x = with_qdq(t, x, 64);
    end_network(t, end_layer(t, convolve(t, x, filters, chance(t, 0.6) ? 3 : 1, groups, 1), x));
}

void case_quantized_block(trial *t) {
    tern_graph *g = t->graph;
    int channels = t->seed % 4 == 3 ? draw(t, 2, 21) : 8 * draw(t, 1, 4);
    tern_value *image =
        with_qdq(t, trial_input(t, TERN_FLOAT32, S(1, 3, draw(t, 3, 12), draw(t, 3, 16)), ordinary), 64);
    tern_value *x = end_layer(t, convolve(t, image, channels, 3, 1, 1), image);
    x = end_layer(t, convolve(t, x, channels, t->seed % 2 ? 3 : 5, channels, 1), x);
    int reach = draw(t, 1, 2);
    int side = 2 * reach + 1;
    tern_params pool = {.pool = {.window = {{side, side}, {1, 1}, {1, 1}, {reach, reach}, {reach, reach}}}};
    tern_value *pooled = TERN_EMIT(g, TERN_OP_POOL, &pool, x);
    tern_value *all = tern_concat(g, (tern_value *[]){x, pooled, TERN_EMIT(g, TERN_OP_POOL, &pool, pooled)}, 3, 1);
    end_network(t, chance(t, 0.5) ? all : with_qdq(t, all, 16));
}

/* Wide enough for blocks of pixels that are clear of both edges. */
void case_quantized_depthwise(trial *t) {
    int channels = t->seed % 3 == 2 ? draw(t, 9, 37) : 8 * draw(t, 1, 5);
    tern_value *x = trial_input(t, TERN_FLOAT32, S(draw(t, 1, 2), channels, draw(t, 1, 7), draw(t, 1, 34)), ordinary);
    x = with_qdq(t, x, 64);
    tern_value *y = convolve(t, x, channels, 3, channels, 1);
    end_network(t, t->seed % 2 ? with_qdq(t, tern_clip(t->graph, y, -0.75, 1.5), 64) : end_layer(t, y, x));
}

static int draw_matmul_depth(trial *t) {
    if (t->seed % 4 == 1) {
        return 16 * draw(t, 33, 50); /* This is deep enough for a GPU to use split-K. */
    }
    return t->seed % 4 == 3 ? draw(t, 1, 50) : 4 * draw(t, 1, 30);
}

void case_quantized_matmul(trial *t) {
    tern_graph *g = t->graph;
    int depth = draw_matmul_depth(t);
    int columns = chance(t, 0.3) ? (int)tern_min(depth, 64) : draw(t, 1, 40);
    tern_value *x = with_qdq(t, trial_input(t, TERN_FLOAT32, S(draw(t, 1, 30), depth), ordinary), 64);
    x = end_layer(t, tern_matmul(g, x, int8_weights(t, S(depth, columns), 1, 1)), x);
    trial_output(t, tern_matmul(g, x, int8_weights(t, S(columns, 5), 1, 0x1p-4)));
}
