/* Quantised layers. Every scale is a power of two, so all of the arithmetic is exact, and no back end may round a sum
 * to another level than the reference does. */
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

static tern_value *quantized(trial *t, tern_value *x, float levels_in_one) {
    return tern_quantize(t->graph, x, (tern_encoding){1 / levels_in_one, (float)draw(t, 90, 160)});
}

/* With one scale or one for each filter, which keep the sums within about `size`. */
static tern_value *int8_weights(trial *t, tern_shape shape, int filter_axis, double size) {
    double terms = (double)tern_shape_elements(&shape) / (double)shape.dims[filter_axis];
    tern_value *scales =
        trial_constant(t, TERN_FLOAT32, S(chance(t, 0.7) ? shape.dims[filter_axis] : 1), half_or_whole);
    scales = tern_with(t->graph, TERN_FN_MUL, scales, size * exp2(-7 - floor(log2(terms) / 2)));
    return tern_scale_constant(t->graph, trial_constant(t, TERN_INT8, shape, any_int8), scales, NULL, filter_axis);
}

static tern_value *convolve(trial *t, tern_value *x, int64_t filters, int side, int groups, double size) {
    int stride = side > 1 && chance(t, 0.3) ? 2 : 1;
    int pad = side / 2;
    tern_params params = {.dense = {.window = {{side, side}, {stride, stride}, {1, 1}, {pad, pad}, {pad, pad}},
                                    .groups = groups,
                                    .exact = true}};
    tern_value *weights = int8_weights(t, S(filters, tern_dim(x, 1) / groups, side, side), 0, size);
    tern_value *bias = chance(t, 0.7) ? trial_constant(t, TERN_FLOAT32, S(filters), coarse_bias) : NULL;
    return TERN_EMIT(t->graph, TERN_OP_CONV, &params, x, weights, bias);
}

/* Any mix of an activation and a residual, with the roundings that a quantiser puts between them. */
static tern_value *end_layer(trial *t, tern_value *y, tern_value *x) {
    tern_graph *g = t->graph;
    bool has_residual = tern_shape_equal(&y->shape, &x->shape) && chance(t, 0.7);
    bool adds_first = chance(t, 0.5);
    if (has_residual && adds_first) {
        y = tern_add(g, chance(t, 0.7) ? quantized(t, y, 64) : y, x);
    }
    if (chance(t, 0.4)) {
        y = tern_clip(g, y, 0, 1.5);
    } else if (chance(t, 0.6)) {
        y = tern_with(g, TERN_FN_LEAKY_RELU, has_residual ? y : quantized(t, y, 64), 0.25);
    }
    if (has_residual && !adds_first) {
        y = tern_add(g, chance(t, 0.7) ? quantized(t, y, 64) : y, x);
    }
    return quantized(t, y, 32);
}

/* Its weights are small, so that FP16 can afford to miss by a level. */
static void end_network(trial *t, tern_value *x) {
    trial_output(t, convolve(t, x, draw(t, 1, 9), 1, 1, 0x1p-4));
}

void case_quantized_conv(trial *t) {
    static const int channel_units[] = {16, 4, 16, 1};
    int groups = t->seed % 8 == 5 ? 2 : 1;
    int channels = groups * channel_units[t->seed % TERN_COUNT(channel_units)] * draw(t, 1, 3);
    int filters = chance(t, 0.5) ? channels : groups * draw(t, 1, 70);
    tern_value *x = trial_input(t, TERN_FLOAT32, S(draw(t, 1, 2), channels, draw(t, 1, 9), draw(t, 1, 12)), ordinary);
    x = quantized(t, x, 64);
    end_network(t, end_layer(t, convolve(t, x, filters, chance(t, 0.6) ? 3 : 1, groups, 1), x));
}

void case_quantized_block(trial *t) {
    tern_graph *g = t->graph;
    int channels = t->seed % 4 == 3 ? draw(t, 2, 21) : 8 * draw(t, 1, 4);
    tern_value *image =
        quantized(t, trial_input(t, TERN_FLOAT32, S(1, 3, draw(t, 3, 12), draw(t, 3, 16)), ordinary), 64);
    tern_value *x = end_layer(t, convolve(t, image, channels, 3, 1, 1), image);
    x = end_layer(t, convolve(t, x, channels, t->seed % 2 ? 3 : 5, channels, 1), x);
    int reach = draw(t, 1, 2);
    int side = 2 * reach + 1;
    tern_params pool = {.pool = {.window = {{side, side}, {1, 1}, {1, 1}, {reach, reach}, {reach, reach}}}};
    tern_value *pooled = TERN_EMIT(g, TERN_OP_POOL, &pool, x);
    tern_value *all = tern_concat(g, (tern_value *[]){x, pooled, TERN_EMIT(g, TERN_OP_POOL, &pool, pooled)}, 3, 1);
    end_network(t, chance(t, 0.5) ? all : quantized(t, all, 16));
}

/* Wide enough for blocks of pixels that are clear of both edges. */
void case_quantized_depthwise(trial *t) {
    int channels = t->seed % 3 == 2 ? draw(t, 9, 37) : 8 * draw(t, 1, 5);
    tern_value *x = trial_input(t, TERN_FLOAT32, S(draw(t, 1, 2), channels, draw(t, 1, 7), draw(t, 1, 34)), ordinary);
    x = quantized(t, x, 64);
    tern_value *y = convolve(t, x, channels, 3, channels, 1);
    end_network(t, t->seed % 2 ? quantized(t, tern_clip(t->graph, y, -0.75, 1.5), 64) : end_layer(t, y, x));
}

/* Deep enough, now and then, for a GPU to split the sums. */
void case_quantized_matmul(trial *t) {
    tern_graph *g = t->graph;
    int depth = t->seed % 4 == 1 ? 16 * draw(t, 33, 50) : t->seed % 4 == 3 ? draw(t, 1, 50) : 4 * draw(t, 1, 30);
    int columns = chance(t, 0.3) ? (int)tern_min(depth, 64) : draw(t, 1, 40);
    tern_value *x = quantized(t, trial_input(t, TERN_FLOAT32, S(draw(t, 1, 30), depth), ordinary), 64);
    x = end_layer(t, tern_matmul(g, x, int8_weights(t, S(depth, columns), 1, 1)), x);
    trial_output(t, tern_matmul(g, x, int8_weights(t, S(columns, 5), 1, 0x1p-4)));
}
