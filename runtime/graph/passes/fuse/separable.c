/* Makes separable_conv nodes. A 1x1 convolution takes over the depthwise layer, or the squeeze-and-excite gate,
 * before it, so the tensor between them is never stored. */
#include "graph/passes/rewrite.h"

enum { ALIGNED_CHANNELS = 8 };

/* Whether a node is a 1x1 convolution that could compute its own input. */
static bool can_take_over(const tern_node *node) {
    return tern_is_pointwise_conv(node) && !node->params.dense.residual_shift &&
           !node->params.dense.is_quantized_gemm && node->inputs[TERN_IN]->uses == 1 &&
           tern_dim(node->inputs[TERN_IN], TERN_CHANNEL_AXIS) % ALIGNED_CHANNELS == 0;
}

static tern_value *emit_separable_conv(tern_graph *g, const tern_node *pointwise, const tern_params *params,
                                       tern_value *x, tern_value *taps) {
    tern_value *const *in = pointwise->inputs;
    return TERN_EMIT(g, TERN_OP_SEPARABLE_CONV, params, x, in[TERN_WEIGHTS], in[TERN_BIAS], in[TERN_RESIDUAL], taps);
}

/* Multiplying by a gate [1, C, 1, 1] is a depthwise layer with a window of 1x1, whose one row of taps is the gate. */
static tern_value *fuse_gate(tern_graph *g, const tern_node *node, void *context) {
    (void)context;
    const tern_node *multiply = can_take_over(node) ? tern_match(node->inputs[TERN_IN], TERN_FN_MUL) : NULL;
    for (int side = 0; side < 2 && multiply; side++) {
        tern_value *x = multiply->inputs[side];
        tern_value *gate = multiply->inputs[1 - side];
        int64_t channels = tern_dim(x, TERN_CHANNEL_AXIS);
        if (tern_shape_equal(&gate->shape, &TERN_SHAPE(1, channels, 1, 1)) && tern_elements(x) > channels &&
            channels == tern_dim(node->inputs[TERN_IN], TERN_CHANNEL_AXIS)) {
            return emit_separable_conv(g, node, &node->params, x, tern_reshape(g, gate, TERN_SHAPE(1, channels)));
        }
    }
    return NULL;
}

void tern_fuse_gates(tern_graph *graph) {
    tern_rewrite(graph, fuse_gate, NULL);
}

/* Packs a depthwise layer's weights and bias as [kH * kW + 1, C]:
 *     tap 0:  c0 c1 c2 ...
 *     tap 1:  c0 c1 c2 ...      The taps go along each row of the window in turn.
 *     bias:   c0 c1 c2 ...      Zeros, if the layer has none. */
static tern_value *pack_taps(tern_graph *g, const tern_node *depthwise) {
    tern_array weights = tern_array_permute(depthwise->inputs[TERN_WEIGHTS]->constant, (tern_order){{1, 2, 3, 0}});
    int64_t channels = weights.view.shape.dims[3];
    int64_t rows = tern_shape_elements(&weights.view.shape) / channels;
    tern_array all;
    tern_value *taps = tern_new_weights(g, TERN_SHAPE(rows + 1, channels), &all);
    tern_array window = tern_array_dense(TERN_FLOAT32, all.data, &weights.view.shape);
    tern_array bias = tern_array_dense(TERN_FLOAT32, (float *)all.data + rows * channels, &TERN_SHAPE(channels));
    tern_array_copy(&window, &weights);
    if (depthwise->inputs[TERN_BIAS]) {
        tern_array_copy(&bias, depthwise->inputs[TERN_BIAS]->constant);
    }
    return taps;
}

typedef struct depthwise_test {
    tern_separable_test *is_worthwhile;
    const void *context;
} depthwise_test;

static tern_value *fuse_depthwise(tern_graph *g, const tern_node *node, void *context) {
    const depthwise_test *test = context;
    const tern_node *depthwise = can_take_over(node) ? tern_sole_producer(node->inputs[TERN_IN], TERN_OP_CONV) : NULL;
    if (!depthwise || depthwise->inputs[TERN_RESIDUAL] || depthwise->params.dense.epilogue.first.scale != 0 ||
        depthwise->inputs[TERN_IN]->constant) {
        return NULL;
    }
    int groups = depthwise->params.dense.groups;
    tern_params params = node->params;
    params.dense.window = depthwise->params.dense.window;
    params.dense.inner = depthwise->params.dense.epilogue;
    bool is_depthwise = groups == tern_dim(depthwise->inputs[TERN_IN], TERN_CHANNEL_AXIS) &&
                        groups == tern_dim(depthwise->outputs[0], TERN_CHANNEL_AXIS);
    if (!is_depthwise || !test->is_worthwhile(&params.dense.window, &node->outputs[0]->shape, test->context)) {
        return NULL;
    }
    return emit_separable_conv(g, node, &params, depthwise->inputs[TERN_IN], pack_taps(g, depthwise));
}

void tern_fuse_depthwise(tern_graph *graph, tern_separable_test *is_worthwhile, const void *context) {
    tern_rewrite(graph, fuse_depthwise, &(depthwise_test){is_worthwhile, context});
}
