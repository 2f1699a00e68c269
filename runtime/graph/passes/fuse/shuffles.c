/* Folds a channel shuffle, as in ShuffleNet, into the convolution after it. Strides cannot express a shuffle, so it
 * would be a copy. The layer reads the channels where they were instead, with its weights permuted to match. */
#include "graph/passes/rewrite.h"

enum { LONGEST_CHAIN = 6, MOST_WEIGHTS = 1 << 20 };

/* Whether a view leaves each plane of so many elements whole, as the last axes of its input and its output. */
static bool keeps_planes(const tern_node *node, int64_t plane) {
    if (node->op == TERN_OP_RESHAPE) {
        return true;
    }
    const tern_selection *view = &node->params.view;
    const tern_value *x = node->inputs[0];
    int64_t kept = 1;
    for (int to = view->shape.rank - 1, from = tern_rank(x) - 1; kept < plane; to--, from--) {
        if (to < 0 || from < 0 || view->source[to] != from || view->step[to] != 1 ||
            view->shape.dims[to] != tern_dim(x, from)) {
            return false;
        }
        kept *= tern_dim(x, from);
    }
    return kept == plane;
}

/* The earliest image whose channels `x` only rearranges, or NULL. */
static tern_value *unshuffled(tern_value *x) {
    tern_value *value = x;
    for (int i = 0; i < LONGEST_CHAIN && tern_is_rearrangement(value->producer); i++) {
        if (!keeps_planes(value->producer, tern_dim(x, TERN_HEIGHT_AXIS) * tern_dim(x, TERN_WIDTH_AXIS))) {
            return NULL;
        }
        value = value->producer->inputs[0];
    }
    bool is_alike = tern_rank(value) == 4 && tern_dim(value, TERN_BATCH_AXIS) == 1 &&
                    tern_dim(value, TERN_HEIGHT_AXIS) == tern_dim(x, TERN_HEIGHT_AXIS) &&
                    tern_dim(value, TERN_WIDTH_AXIS) == tern_dim(x, TERN_WIDTH_AXIS);
    return is_alike && !tern_is_rearrangement(value->producer) ? value : NULL;
}

/* Returns the channel of unshuffled(x) that a channel of `x` comes from, by following its first element back.
 * tern_trace_element() would not do, since it goes on through a concat. */
static int64_t source_channel(const tern_value *x, int64_t channel) {
    int64_t plane = tern_dim(x, TERN_HEIGHT_AXIS) * tern_dim(x, TERN_WIDTH_AXIS);
    int64_t position = channel * plane;
    while (tern_is_rearrangement(x->producer)) {
        const tern_node *node = x->producer;
        if (node->op == TERN_OP_VIEW) { /* A reshape keeps each element's row-major position. */
            tern_view all = tern_view_dense(&node->inputs[0]->shape);
            tern_view selected = tern_view_select(&all, &node->params.view);
            position = tern_view_offset(&selected, tern_index_at(&x->shape, position).at);
        }
        x = node->inputs[0];
    }
    return position / plane;
}

static tern_value *fold_shuffle(tern_graph *g, const tern_node *node, void *context) {
    (void)context;
    if (node->op != TERN_OP_CONV || node->params.dense.groups > 1 || node->params.dense.is_quantized_gemm) {
        return NULL;
    }
    tern_value *x = node->inputs[TERN_IN];
    tern_value *image = unshuffled(x);
    const tern_array *old_weights = node->inputs[TERN_WEIGHTS]->constant;
    int64_t channels = tern_dim(x, TERN_CHANNEL_AXIS);
    /* The layer must read every channel. A weight of 0 for one that it skips would let that channel's NaNs in. */
    if (!image || image == x || tern_dim(x, TERN_BATCH_AXIS) > 1 || tern_dim(image, TERN_CHANNEL_AXIS) != channels ||
        tern_elements(node->inputs[TERN_WEIGHTS]) > MOST_WEIGHTS) {
        return NULL;
    }
    int64_t *sources = TERN_NEW(g->job, int64_t, channels);
    bool *is_read = TERN_NEW(g->job, bool, tern_dim(image, TERN_CHANNEL_AXIS));
    bool is_slice = true;
    for (int64_t i = 0; i < channels; i++) {
        sources[i] = source_channel(x, i);
        if (is_read[sources[i]]) {
            return NULL;
        }
        is_read[sources[i]] = true;
        is_slice = is_slice && sources[i] == sources[0] + i;
    }
    if (is_slice) {
        return NULL;
    }

    tern_shape shape = old_weights->view.shape;
    shape.dims[1] = tern_dim(image, TERN_CHANNEL_AXIS);
    tern_array shuffled;
    tern_value *weights = tern_new_weights(g, shape, &shuffled);
    for (int64_t i = 0; i < channels; i++) {
        tern_array to = tern_array_slice(&shuffled, 1, sources[i], 1, 1);
        tern_array from = tern_array_slice(old_weights, 1, i, 1, 1);
        tern_array_copy(&to, &from);
    }
    return tern_dense_like(g, node, &node->params, image, weights);
}

/* In ShuffleNet v2, half of a shuffle's channels skip the next block. This slices that half before the shuffle's
 * last reshape, which then copies only that half, and straight into the next concat. */
static tern_value *slice_before_reshaping(tern_graph *g, const tern_node *node, void *context) {
    (void)context;
    const tern_node *reshape = node->op == TERN_OP_VIEW ? tern_sole_producer(node->inputs[0], TERN_OP_RESHAPE) : NULL;
    if (!reshape || tern_rank(reshape->inputs[0]) != 5 || !tern_slices_only(node, TERN_CHANNEL_AXIS)) {
        return NULL;
    }
    tern_value *x = reshape->inputs[0];
    /* `x` is the shuffle after its transpose, [N, C / groups, groups, H, W], and the reshape merges axes 1 and 2. */
    const int64_t *dims = x->shape.dims;
    int64_t groups = dims[2];
    tern_shape merged = TERN_SHAPE(dims[0], dims[1] * groups, dims[3], dims[4]);
    int64_t start = node->params.view.start[TERN_CHANNEL_AXIS];
    int64_t length = tern_dim(node->outputs[0], TERN_CHANNEL_AXIS);
    if (!tern_shape_equal(&merged, &reshape->outputs[0]->shape) || start % groups != 0 || length % groups != 0) {
        return NULL;
    }
    return tern_reshape(g, tern_slice(g, x, 1, start / groups, length / groups, 1), node->outputs[0]->shape);
}

void tern_fold_shuffles(tern_graph *graph) {
    tern_rewrite(graph, fold_shuffle, NULL);
    tern_rewrite(graph, slice_before_reshaping, NULL);
}
