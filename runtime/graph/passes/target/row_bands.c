/* A depthwise layer does little with each value, so on a large map it waits for memory. With the layers on either side,
 * it is computed a band of rows at a time, and the tensors between them never leave the cache. */
#include "graph/passes/match.h"

enum { LEAST_ROWS = 16 }; /* Of the depthwise layer's input. The layer before computes a band's edge rows twice. */

/* Only its first input varies, and perhaps a residual. One image's rows are then views that every method accepts. */
static bool can_band(const tern_node *node) {
    if (!node || node->op != TERN_OP_CONV || tern_dim(node->outputs[0], 0) != 1) {
        return false;
    }
    const tern_window *w = &node->params.dense.window;
    return !node->inputs[TERN_IN]->constant && node->inputs[TERN_WEIGHTS]->constant &&
           tern_max(w->pad_begin[0], w->pad_end[0]) < tern_window_extent(w, 0); /* So every row reads some input. */
}

static tern_node *layer_before(const tern_node *node) {
    const tern_value *x = node->inputs[TERN_IN];
    return x->uses == 1 && can_band(x->producer) ? x->producer : NULL;
}

static bool is_depthwise(const tern_node *node) {
    return node->params.dense.groups > 1 && tern_dim(node->inputs[TERN_WEIGHTS], 1) == 1;
}

/* Rows `begin` to `end - 1` of a layer's output, through `depth` layers. */
static tern_value *rows_of(tern_graph *g, tern_value *value, int depth, int64_t begin, int64_t end) {
    if (!depth) {
        return tern_slice(g, value, 2, begin, end - begin, 1);
    }
    const tern_node *node = value->producer;
    tern_params params = node->params;
    tern_window *w = &params.dense.window;
    int64_t top = begin * w->stride[0] - w->pad_begin[0];
    int64_t height = tern_dim(node->inputs[TERN_IN], 2);
    int64_t bottom = top + (end - begin - 1) * w->stride[0] + tern_window_extent(w, 0);
    w->pad_begin[0] = (int)tern_max(-top, 0);
    w->pad_end[0] = (int)tern_max(bottom - height, 0);
    tern_value *x = rows_of(g, node->inputs[TERN_IN], depth - 1, tern_max(top, 0), tern_min(bottom, height));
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
    int64_t wanted = tern_elements(x) * (int64_t)sizeof(float) / cache_bytes;
    return (int)tern_min(tern_min(wanted, MOST_BANDS),
                         tern_min(tern_dim(x, 2) / LEAST_ROWS, tern_dim(last->outputs[0], 2)));
}

/* Whether to band the layer before a depthwise one, which must then compute the rows where bands meet twice. */
static bool is_cheap_to_repeat(const tern_node *first, const tern_node *depthwise, int bands) {
    enum { MOST_PRODUCTS = 12 }; /* For each element, about what its trip to memory and back would cost. */
    const tern_window *w = &depthwise->params.dense.window;
    const tern_value *weights = first->inputs[TERN_WEIGHTS];
    int64_t repeated_rows = (bands - 1) * (tern_window_extent(w, 0) - w->stride[0]);
    int64_t depth = tern_elements(weights) / tern_dim(weights, 0);
    return repeated_rows * depth <= MOST_PRODUCTS * tern_dim(first->outputs[0], 2);
}

void tern_band_depthwise(tern_graph *graph, int64_t cache_bytes) {
    tern_graph banded = *graph;
    banded.nodes = NULL;
    banded.node_count = 0;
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
        int depth = takes_first ? 3 : 2;
        tern_value *output = node->outputs[0];
        tern_value **bands = TERN_NEW(graph->job, tern_value *, count);
        int64_t height = tern_dim(output, 2);
        int64_t rows = tern_divide_up(height, count);
        for (count = 0; count * rows < height; count++) {
            bands[count] = rows_of(&banded, output, depth, count * rows, tern_min((count + 1) * rows, height));
        }
        tern_concat(&banded, bands, count, 2)->producer->outputs[0] = output;
        ends_chain[output->id] = true;
    }
    *graph = banded;
    for (int i = 0; i < graph->node_count; i++) {
        graph->nodes[i]->outputs[0]->producer = graph->nodes[i];
    }
    tern_drop_dead_nodes(graph);
}
