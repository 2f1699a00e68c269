/* A transposed convolution whose windows just tile the output is a 1x1 layer with a filter for each place in a tile. */
#include "graph/passes/rewrite.h"

static bool tiles_output(const tern_node *node) {
    if (node->op != TERN_OP_CONV_TRANSPOSE || node->params.dense.groups > 1 || node->inputs[TERN_RESIDUAL]) {
        return false;
    }
    const tern_window *w = &node->params.dense.window;
    bool tiles = true;
    for (int axis = 0; axis < 2; axis++) {
        tiles = tiles && w->kernel[axis] == w->stride[axis] && w->dilation[axis] == 1 && !w->pad_begin[axis] &&
                !w->pad_end[axis];
    }
    return tiles;
}

static tern_value *as_subpixels(tern_graph *g, const tern_node *node, void *context) {
    (void)context;
    if (!tiles_output(node)) {
        return NULL;
    }
    tern_value *x = node->inputs[TERN_IN];
    tern_value *bias = node->inputs[TERN_BIAS];
    const int64_t *dims = node->inputs[TERN_WEIGHTS]->shape.dims;
    int64_t filters = dims[0] * dims[2] * dims[3];
    tern_array from = tern_array_permute(node->inputs[TERN_WEIGHTS]->constant, (tern_order){{2, 3, 0, 1}});
    tern_array to;
    tern_value *weights = tern_new_weights(g, TERN_SHAPE(filters, dims[1], 1, 1), &to);
    to.view = tern_view_dense(&from.view.shape);
    tern_array_copy(&to, &from);
    if (bias) {
        bias = tern_reshape(g, tern_broadcast(g, bias, TERN_SHAPE(dims[2] * dims[3], dims[0])), TERN_SHAPE(filters));
    }

    tern_params params = node->params;
    params.dense.window = TERN_POINTWISE_WINDOW;
    tern_value *y = tern_split_axis(g, TERN_EMIT(g, TERN_OP_CONV, &params, x, weights, bias), 1,
                                    TERN_SHAPE(dims[2], dims[3], dims[0]));
    const int64_t *result = node->outputs[0]->shape.dims;
    y = tern_reshape(g, tern_transpose(g, y, (tern_order){{0, 4, 1, 5, 2, 3}}),
                     TERN_SHAPE(result[0], result[2], result[3], result[1]));
    return tern_transpose(g, y, (tern_order){{0, 3, 1, 2}});
}

void tern_untranspose_tiles(tern_graph *graph) {
    tern_rewrite(graph, as_subpixels, NULL);
}
