/* Rewrites a transposed convolution as a sub-pixel convolution. If its windows tile the output without overlapping,
 * it equals a 1x1 layer with a filter for each place in a tile, and then a depth-to-space (pixel shuffle). */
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
    int64_t out_channels = dims[0];
    int64_t in_channels = dims[1];
    int64_t tile_height = dims[2];
    int64_t tile_width = dims[3];
    int64_t filters = out_channels * tile_height * tile_width;

    /* The weights [M, C, kH, kW] are stored as [kH, kW, M, C], and read as [kH * kW * M, C, 1, 1]. */
    tern_array from = tern_array_permute(node->inputs[TERN_WEIGHTS]->constant, (tern_order){{2, 3, 0, 1}});
    tern_array to;
    tern_value *weights = tern_new_weights(g, TERN_SHAPE(filters, in_channels, 1, 1), &to);
    to.view = tern_view_dense(&from.view.shape);
    tern_array_copy(&to, &from);
    if (bias) {
        bias = tern_broadcast(g, bias, TERN_SHAPE(tile_height * tile_width, out_channels));
        bias = tern_reshape(g, bias, TERN_SHAPE(filters));
    }

    tern_params params = node->params;
    params.dense.window = TERN_POINTWISE_WINDOW;
    tern_value *y = TERN_EMIT(g, TERN_OP_CONV, &params, x, weights, bias);

    /* The depth-to-space. Its one copy is the reshape, which is channels-last so that whole pixels move. */
    const int64_t *result = node->outputs[0]->shape.dims;
    y = tern_split_axis(g, y, TERN_CHANNEL_AXIS, TERN_SHAPE(tile_height, tile_width, out_channels));
    y = tern_transpose(g, y, (tern_order){{0, 4, 1, 5, 2, 3}}); /* [N, kH, kW, M, H, W] to [N, H, kH, W, kW, M] */
    y = tern_reshape(g, y, TERN_SHAPE(result[0], result[2], result[3], result[1])); /* [N, H * kH, W * kW, M] */
    return tern_transpose(g, y, (tern_order){{0, 3, 1, 2}});                        /* [N, M, H * kH, W * kW] */
}

void tern_untranspose_tiles(tern_graph *graph) {
    tern_rewrite(graph, as_subpixels, NULL);
}
