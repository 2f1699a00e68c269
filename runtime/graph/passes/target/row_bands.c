/* Depth-first scheduling (overlapped tiling) of the layers around a depthwise convolution.
 *
 * A depthwise layer does little with each value, so on a large feature map it waits for memory. With the layers on
 * either side, it is computed one "band" of neighbouring rows at a time, and the tensors between them never leave
 * the cache:
 *
 *     slice of rows -> conv -> depthwise -> conv --+
 *     slice of rows -> conv -> depthwise -> conv --+-> concat */
#include "graph/passes/match.h"

/* The fewest rows of the depthwise layer's input in a band, since the layer before computes the halo rows twice. */
enum { LEAST_ROWS = 16 };

/* Whether a node is a convolution of one image, with constant weights. A band of its rows is then a view that every
 * method accepts. */
static bool can_band(const tern_node *node) {
    if (!node || node->op != TERN_OP_CONV || tern_dim(node->outputs[0], TERN_BATCH_AXIS) != 1) {
        return false;
    }
    const tern_window *w = &node->params.dense.window;
    return !node->inputs[TERN_IN]->constant && node->inputs[TERN_WEIGHTS]->constant &&
           tern_max(w->pad_begin[0], w->pad_end[0]) < tern_window_extent(w, 0); /* So every row reads some input. */
}

/* The convolution that only this node reads, if it can be cut into bands; otherwise NULL. */
static tern_node *layer_before(const tern_node *node) {
    const tern_value *x = node->inputs[TERN_IN];
    return x->uses == 1 && can_band(x->producer) ? x->producer : NULL;
}

static bool is_depthwise(const tern_node *node) {
    return tern_is_depthwise(&node->params.dense, &node->inputs[TERN_WEIGHTS]->shape);
}

/* Emits rows `begin` to `end - 1` of a value, by computing just the rows that they need of the last `layers` layers. */
static tern_value *rows_of(tern_graph *g, tern_value *value, int layers, int64_t begin, int64_t end) {
    if (!layers) {
        return tern_slice(g, value, TERN_HEIGHT_AXIS, begin, end - begin, 1);
    }
    const tern_node *node = value->producer;
    tern_params params = node->params;
    tern_window *w = &params.dense.window;
    /* The input rows `top` to `bottom - 1` lie under these windows. Those outside the image become padding. */
    int64_t top = begin * w->stride[0] - w->pad_begin[0];
    int64_t height = tern_dim(node->inputs[TERN_IN], TERN_HEIGHT_AXIS);
    int64_t bottom = top + (end - begin - 1) * w->stride[0] + tern_window_extent(w, 0);
    w->pad_begin[0] = (int)tern_max(-top, 0);
    w->pad_end[0] = (int)tern_max(bottom - height, 0);
    tern_value *x = rows_of(g, node->inputs[TERN_IN], layers - 1, tern_max(top, 0), tern_min(bottom, height));
    tern_value *residual = node->inputs[TERN_RESIDUAL];
    g->origin = node->name;
    return TERN_EMIT(g, TERN_OP_CONV, &params, x, node->inputs[TERN_WEIGHTS], node->inputs[TERN_BIAS],
                     residual ? rows_of(g, residual, 0, begin, end) : NULL);
}

/* How many bands a chain that ends in `last` should take. */
static int band_count(const tern_node *last, int64_t cache_bytes) {
    enum { MOST_BANDS = 256 };
    const tern_node *depthwise = can_band(last) && !is_depthwise(last) ? layer_before(last) : NULL;
    if (!depthwise || !is_depthwise(depthwise) || tern_dim(last->inputs[TERN_WEIGHTS], 2) != 1) {
        return 1;
    }
    const tern_value *x = depthwise->inputs[TERN_IN];
    int64_t for_cache = tern_elements(x) * (int64_t)sizeof(float) / cache_bytes;
    int64_t for_height =
        tern_min(tern_dim(x, TERN_HEIGHT_AXIS) / LEAST_ROWS, tern_dim(last->outputs[0], TERN_HEIGHT_AXIS));
    return (int)tern_min(tern_min(for_cache, MOST_BANDS), for_height);
}

/* Whether to band the layer before a depthwise one, which must then compute the rows where bands meet twice. */
static bool is_cheap_to_repeat(const tern_node *first, const tern_node *depthwise, int bands) {
    /* Extra multiply-adds for each element: about what its trip to memory and back would cost. */
    enum { MOST_MULTIPLY_ADDS = 12 };
    const tern_window *w = &depthwise->params.dense.window;
    const tern_value *weights = first->inputs[TERN_WEIGHTS];
    int64_t halo_rows = (bands - 1) * (tern_window_extent(w, 0) - w->stride[0]);
    int64_t weights_per_filter = tern_elements(weights) / tern_dim(weights, 0);
    /* Both sides are for one column of one channel: the work that is repeated, and the elements that it spares. */
    return halo_rows * weights_per_filter <= MOST_MULTIPLY_ADDS * tern_dim(first->outputs[0], TERN_HEIGHT_AXIS);
}

void tern_band_depthwise(tern_graph *graph, int64_t cache_bytes) {
    tern_graph banded = *graph;
    banded.nodes = NULL;
    banded.node_count = 0;
    /* By value id: whether it is now a concat of bands, so that its layer cannot also start the next chain. */
    bool *ends_chain = TERN_NEW(graph->job, bool, graph->value_count);
    for (int i = 0; i < graph->node_count; i++) {
        tern_node *node = graph->nodes[i];
        int count = band_count(node, cache_bytes);
        if (count < 2) {
            TERN_PUSH(graph->job, banded.nodes, banded.node_count) = node;
            continue;
        }
        const tern_node *depthwise = layer_before(node);
        const tern_node *first = layer_before(depthwise);
        bool takes_first = first && !ends_chain[first->outputs[0]->id] && is_cheap_to_repeat(first, depthwise, count);
        int layers = takes_first ? 3 : 2;
        tern_value *output = node->outputs[0];
        tern_value **bands = TERN_NEW(graph->job, tern_value *, count);
        int64_t height = tern_dim(output, TERN_HEIGHT_AXIS);
        int64_t rows = tern_divide_up(height, count);
        int emitted = 0; /* Rounding `rows` up may leave fewer bands than `count`. */
        for (int64_t begin = 0; begin < height; begin += rows) {
            bands[emitted] = rows_of(&banded, output, layers, begin, tern_min(begin + rows, height));
            emitted++;
        }
        /* The concat takes over the old output, so that its readers need not change. */
        tern_value *joined = tern_concat(&banded, bands, emitted, TERN_HEIGHT_AXIS);
        joined->producer->outputs[0] = output;
        ends_chain[output->id] = true;
    }
    *graph = banded;
    for (int i = 0; i < graph->node_count; i++) {
        graph->nodes[i]->outputs[0]->producer = graph->nodes[i];
    }
    tern_drop_dead_nodes(graph);
}
