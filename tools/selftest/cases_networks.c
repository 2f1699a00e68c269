/* Small whole networks of the kinds that robots run. They are decomposed as an exporter would leave them, for the
 * passes to fuse. */
#include "cases.h"

#include <math.h>

static tern_window square_window(int kernel, int stride) {
    int pad = kernel / 2;
    return (tern_window){{kernel, kernel}, {stride, stride}, {1, 1}, {pad, pad}, {pad, pad}};
}

static tern_value *conv(trial *t, tern_value *x, int filters, int kernel, int stride, int groups) {
    tern_value *weights = trial_weights(t, S(filters, tern_dim(x, 1) / groups, kernel, kernel));
    return TERN_EMIT(t->graph, TERN_OP_CONV,
                     (&(tern_params){.dense = {.window = square_window(kernel, stride), .groups = groups}}), x,
                     weights);
}

static double variance(trial *t) {
    return draw_real(t, 0.1, 0.5);
}

static tern_value *batch_norm(trial *t, tern_value *x) {
    tern_graph *g = t->graph;
    tern_shape channels = S(tern_dim(x, 1), 1, 1);
    x = tern_sub(g, x, trial_constant(t, TERN_FLOAT32, channels, variance));
    x = tern_mul(g, x, tern_with(g, TERN_FN_POW, trial_constant(t, TERN_FLOAT32, channels, variance), -0.5));
    return tern_add(g, x, trial_constant(t, TERN_FLOAT32, channels, ordinary));
}

static tern_value *relu(trial *t, tern_value *x) {
    return tern_clip(t->graph, x, 0, INFINITY);
}

static tern_value *conv_silu(trial *t, tern_value *x, int filters, int kernel, int stride) {
    x = batch_norm(t, conv(t, x, filters, kernel, stride, 1));
    return tern_mul(t->graph, x, tern_unary(t->graph, TERN_FN_SIGMOID, x));
}

static tern_value *concat_pair(trial *t, tern_value *a, tern_value *b, int axis) {
    return tern_concat(t->graph, (tern_value *[]){a, b}, 2, axis);
}

static tern_value *upsample_twice(trial *t, tern_value *x) {
    tern_graph *g = t->graph;
    int64_t side = 2 * tern_dim(x, 2);
    tern_value *sources = tern_with(g, TERN_FN_DIV, tern_iota(g, side, 0, 2), 2);
    tern_value *weights = tern_broadcast(g, tern_real(g, 1), S(side, 1));
    return TERN_EMIT(g, TERN_OP_RESIZE, NULL, x, sources, weights, sources, weights);
}

/* A backbone with a bottleneck, pooling and an upsampled skip; then boxes, and NMS for each of three classes. */
void case_detector(trial *t) {
    enum { CLASSES = 3, CELLS = 64, KEPT = 4 };
    tern_graph *g = t->graph;
    tern_value *x = conv_silu(t, trial_input(t, TERN_FLOAT32, S(1, 3, 32, 32), ordinary), 8, 3, 2);
    tern_value *fine = conv_silu(t, x, 16, 3, 2);
    fine = tern_add(g, fine, conv_silu(t, conv_silu(t, fine, 8, 1, 1), 16, 3, 1));
    x = conv_silu(t, fine, 16, 3, 2);
    tern_value *pooled = TERN_EMIT(g, TERN_OP_POOL, (&(tern_params){.pool = {.window = square_window(5, 1)}}), x);
    x = conv_silu(t, concat_pair(t, x, pooled, 1), 16, 1, 1);
    x = conv(t, concat_pair(t, upsample_twice(t, x), fine, 1), 4 + CLASSES, 1, 1, 1);
    x = tern_reshape(g, tern_unary(g, TERN_FN_SIGMOID, x), S(1, 4 + CLASSES, CELLS));

    tern_value *rows = tern_swap_axes(g, x, 1, 2);
    tern_value *corner = tern_slice(g, rows, 2, 0, 2, 1);
    tern_value *boxes = concat_pair(t, corner, tern_add(g, corner, tern_slice(g, rows, 2, 2, 2, 1)), 2);
    tern_value *inputs[] = {tern_broadcast(g, boxes, S(1, CLASSES, CELLS, 4)), tern_slice(g, x, 1, 4, CLASSES, 1),
                            REALS(S(1), 0.6), REALS(S(1), 0)};
    tern_node *nms = tern_graph_add(g, TERN_OP_NMS, &(tern_params){.nms = {KEPT}}, inputs, TERN_COUNT(inputs));
    t->tolerance = 1e-4;
    trial_output(t, boxes);
    for (int i = 0; i < nms->output_count; i++) {
        trial_output(t, nms->outputs[i]);
    }
}

/* Batch norm that is not yet folded, a residual block, a depthwise layer, a linear layer and softmax. */
void case_classifier(trial *t) {
    tern_graph *g = t->graph;
    tern_value *x = batch_norm(t, trial_input(t, TERN_FLOAT32, S(2, 3, 16, 16), ordinary));
    x = relu(t, batch_norm(t, conv(t, x, 16, 3, 2, 1)));
    x = relu(t, tern_add(g, x, batch_norm(t, conv(t, x, 16, 3, 1, 1))));
    x = relu(t, batch_norm(t, conv(t, x, 16, 3, 2, 16)));
    x = tern_reshape(g, tern_reduce(g, tern_merge_axes(g, x, 2, 4), TERN_REDUCE_MEAN, 2), S(2, 16));
    x = tern_matmul(g, x, trial_weights(t, S(16, 10)));
    trial_output(t, TERN_EMIT(g, TERN_OP_SOFTMAX, (&(tern_params){.softmax = {1, 0}}), x));
}

/* One convolution predicts the offsets and the mask of the next. */
void case_dcn_block(trial *t) {
    tern_graph *g = t->graph;
    tern_value *x = relu(t, conv(t, trial_input(t, TERN_FLOAT32, S(1, 8, 12, 12), ordinary), 16, 3, 1, 1));
    tern_value *guide = conv(t, x, 27, 3, 1, 1);
    tern_value *weights = trial_weights(t, S(16, 16, 3, 3));
    tern_params params = {.dense = {.window = square_window(3, 1), .groups = 1, .offset_groups = 1}};
    x = TERN_EMIT(g, TERN_OP_DEFORM_CONV, &params, x, weights, NULL, NULL, tern_slice(g, guide, 1, 0, 18, 1),
                  tern_unary(g, TERN_FN_SIGMOID, tern_slice(g, guide, 1, 18, 9, 1)));
    trial_output(t, relu(t, batch_norm(t, x)));
}
