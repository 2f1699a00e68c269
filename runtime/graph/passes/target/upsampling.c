/* Folds a nearest-neighbour upsampling into the 1x1 convolution after it. The two commute, so
 *
 *     conv(concat(upsample(coarse), fine))  =  conv(fine) + upsample(conv(coarse))
 *
 * with the weights split between the two layers on the right. The coarse channels are multiplied at their own size.
 * Their sums are the residual of the fine layer, whose kernel repeats each pixel as it reads it (`residual_shift`). */
#include "graph/passes/rewrite.h"

enum { MOST_SHIFT = 2 };

/* Whether a resize just repeats each row (axis 0) or each column (axis 1) 2^shift times. */
static bool repeats_by(const tern_node *resize, int axis, int shift) {
    const tern_array *indices = resize->inputs[axis == 1 ? TERN_RESIZE_COLUMNS : TERN_RESIZE_ROWS]->constant;
    const tern_array *weights =
        resize->inputs[axis == 1 ? TERN_RESIZE_COLUMN_WEIGHTS : TERN_RESIZE_ROW_WEIGHTS]->constant;
    int64_t upsampled_size = tern_dim(resize->inputs[0], TERN_HEIGHT_AXIS + axis) << shift;
    if (!tern_shape_equal(&indices->view.shape, &TERN_SHAPE(upsampled_size, 1))) {
        return false;
    }
    TERN_EACH_INDEX (index, &indices->view.shape) {
        if (tern_array_integer(indices, index.at) != index.at[0] >> shift || tern_array_real(weights, index.at) != 1) {
            return false;
        }
    }
    return true;
}

/* If a value repeats each pixel of another 2^shift times each way, this gives the shift; otherwise 0. */
static int upsampling_shift(const tern_value *value) {
    const tern_node *resize = value ? tern_sole_producer(value, TERN_OP_RESIZE) : NULL;
    for (int shift = 1; shift <= MOST_SHIFT && resize && !resize->inputs[0]->constant; shift++) {
        if (repeats_by(resize, 0, shift) && repeats_by(resize, 1, shift)) {
            return shift;
        }
    }
    return 0;
}

static tern_value *with_coarse_residual(tern_graph *g, const tern_node *conv, tern_value *x, tern_value *weights,
                                        tern_value *residual, int shift) {
    tern_params params = conv->params;
    params.dense.residual_shift = shift;
    return TERN_EMIT(g, TERN_OP_CONV, &params, x, weights, conv->inputs[TERN_BIAS], residual);
}

/* Splits a convolution of a concat whose first piece, or else its last, is upsampled. Returns NULL if that piece is
 * not. */
static tern_value *split_conv(tern_graph *g, const tern_node *conv, const tern_node *concat, bool is_first) {
    int others = concat->input_count - 1;
    const tern_value *piece = concat->inputs[is_first ? 0 : others];
    int shift = upsampling_shift(piece);
    if (!shift) {
        return NULL;
    }
    tern_value *weights = conv->inputs[TERN_WEIGHTS];
    int64_t coarse_channels = tern_dim(piece, TERN_CHANNEL_AXIS);
    int64_t fine_channels = tern_dim(weights, 1) - coarse_channels;
    tern_value *coarse_weights = tern_slice(g, weights, 1, is_first ? 0 : fine_channels, coarse_channels, 1);
    tern_value *fine_weights = tern_slice(g, weights, 1, is_first ? coarse_channels : 0, fine_channels, 1);
    tern_params bare = {.dense = {.window = conv->params.dense.window, .groups = 1}};
    tern_value *sums = TERN_EMIT(g, TERN_OP_CONV, &bare, piece->producer->inputs[0], coarse_weights);
    tern_value *const *fine_pieces = is_first ? &concat->inputs[1] : &concat->inputs[0];
    tern_value *fine = tern_concat(g, fine_pieces, others, TERN_CHANNEL_AXIS);
    return with_coarse_residual(g, conv, fine, fine_weights, sums, shift);
}

static tern_value *fold_upsampling(tern_graph *g, const tern_node *node, void *context) {
    (void)context;
    if (!tern_is_pointwise_conv(node) || node->params.dense.is_quantized_gemm) {
        return NULL;
    }
    tern_value *const *in = node->inputs;
    int shift = upsampling_shift(in[TERN_RESIDUAL]);
    if (shift) {
        return with_coarse_residual(g, node, in[TERN_IN], in[TERN_WEIGHTS], in[TERN_RESIDUAL]->producer->inputs[0],
                                    shift);
    }

    const tern_node *concat = tern_sole_producer(in[TERN_IN], TERN_OP_CONCAT);
    if (!concat || concat->params.concat.axis != TERN_CHANNEL_AXIS || in[TERN_RESIDUAL]) {
        return NULL;
    }
    /* An epilogue's first requantisation comes before its residual, so it would see only the fine half of each sum. */
    if (node->params.dense.epilogue.first.scale != 0) {
        return NULL;
    }
    tern_value *result = split_conv(g, node, concat, true);
    return result ? result : split_conv(g, node, concat, false);
}

void tern_fold_upsampling(tern_graph *graph) {
    tern_rewrite(graph, fold_upsampling, NULL);
}
