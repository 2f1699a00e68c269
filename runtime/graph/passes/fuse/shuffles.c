/* Strides cannot express a channel shuffle, so it would be a copy. A convolution after one reads the channels where
 * they were instead, with its weights shuffled the other way. */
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
        if (!keeps_planes(value->producer, tern_dim(x, 2) * tern_dim(x, 3))) {
            return NULL;
        }
        value = value->producer->inputs[0];
    }
    bool is_alike = tern_rank(value) == 4 && tern_dim(value, 0) == 1 && tern_dim(value, 2) == tern_dim(x, 2) &&
                    tern_dim(value, 3) == tern_dim(x, 3);
    return is_alike && !tern_is_rearrangement(value->producer) ? value : NULL;
}

/* Not tern_trace_element(), which would go on through a concat. */
static int64_t source_channel(const tern_value *x, int64_t channel) {
    int64_t plane = tern_dim(x, 2) * tern_dim(x, 3);
    int64_t position = channel * plane;
    for (const tern_node *node; tern_is_rearrangement(node = x->producer); x = node->inputs[0]) {
        if (node->op == TERN_OP_RESHAPE) {
            continue;
        }
        tern_view all = tern_view_dense(&node->inputs[0]->shape);
        tern_view selected = tern_view_select(&all, &node->params.view);
        position = tern_view_offset(&selected, tern_index_at(&x->shape, position).at);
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
    const tern_array *old = node->inputs[TERN_WEIGHTS]->constant;
    int64_t channels = tern_dim(x, 1);
    /* The layer must read every channel. A weight of 0 for one that it skips would let that channel's NaNs in. */
    if (!image || image == x || tern_dim(x, 0) > 1 || tern_dim(image, 1) != channels ||
        tern_elements(node->inputs[TERN_WEIGHTS]) > MOST_WEIGHTS) {
        return NULL;
    }
    int64_t *sources = TERN_NEW(g->job, int64_t, channels);
    bool *is_read = TERN_NEW(g->job, bool, tern_dim(image, 1));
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

    tern_shape shape = old->view.shape;
    shape.dims[1] = tern_dim(image, 1);
    tern_array shuffled;
    tern_value *weights = tern_new_weights(g, shape, &shuffled);
    for (int64_t i = 0; i < channels; i++) {
        tern_array to = tern_array_slice(&shuffled, 1, sources[i], 1, 1);
        tern_array from = tern_array_slice(old, 1, i, 1, 1);
        tern_array_copy(&to, &from);
    }
    return tern_dense_like(g, node, &node->params, image, weights);
}

/* The half of a shuffle that skips the next block is sliced before the reshape, which then copies only that half, and
 * straight into the next concat. */
static tern_value *slice_before_reshaping(tern_graph *g, const tern_node *node, void *context) {
    (void)context;
    const tern_node *reshape = node->op == TERN_OP_VIEW ? tern_sole_producer(node->inputs[0], TERN_OP_RESHAPE) : NULL;
    if (!reshape || tern_rank(reshape->inputs[0]) != 5 || !tern_slices_only(node, 1)) {
        return NULL;
    }
    tern_value *x = reshape->inputs[0];
    tern_shape merged = TERN_SHAPE(tern_dim(x, 0), tern_dim(x, 1) * tern_dim(x, 2), tern_dim(x, 3), tern_dim(x, 4));
    int64_t groups = tern_dim(x, 2);
    int64_t start = node->params.view.start[1];
    int64_t length = tern_dim(node->outputs[0], 1);
    if (!tern_shape_equal(&merged, &reshape->outputs[0]->shape) || start % groups || length % groups) {
        return NULL;
    }
    return tern_reshape(g, tern_slice(g, x, 1, start / groups, length / groups, 1), node->outputs[0]->shape);
}

void tern_fold_shuffles(tern_graph *graph) {
    tern_rewrite(graph, fold_shuffle, NULL);
    tern_rewrite(graph, slice_before_reshaping, NULL);
}
