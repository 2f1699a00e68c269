/* A cache's rows past its end hold junk, which may be NaN, so even a weight of 0 would not hide them. This makes sure
 * that no node reads them. Attention is given ends, if it has none, which also spares it their time. Any other reader
 * gets a copy with zeros there. */
#include "graph/passes/rewrite.h"

enum { KEY_AXIS = 2 };

/* The updated cache that an operand is a view of; or NULL. */
static tern_value *cache_under(tern_value *operand) {
    tern_value *updated = operand ? tern_source_of(operand) : NULL;
    const tern_node *update = updated ? updated->producer : NULL;
    if (!update || update->op != TERN_OP_UPDATE) {
        return NULL;
    }
    int result = updated == update->outputs[0] ? 0 : 1;
    return tern_source_of(update->inputs[tern_target_of_update(result)])->cache ? updated : NULL;
}

/* Whether an operand of attention has a key for each row of a cache, in order. */
static bool has_rows_as_keys(tern_value *operand) {
    const tern_value *cache = cache_under(operand);
    tern_view view;
    if (!cache || !tern_find_view_in(cache, operand, &view)) {
        return false;
    }
    const int axis = cache->producer->params.update.axis;
    return view.offset == 0 && tern_dim(operand, KEY_AXIS) == tern_dim(cache, axis) &&
           view.strides[KEY_AXIS] == tern_view_dense(&cache->shape).strides[axis];
}

static tern_value *without_junk(tern_graph *g, tern_value *operand, tern_value *cache) {
    const int axis = cache->producer->params.update.axis;
    tern_value *rows = tern_iota(g, tern_dim(cache, axis), axis, tern_rank(cache));
    tern_value *is_in_use = tern_less(g, rows, tern_cast(g, g->cache_end, TERN_INT64));
    return tern_rearrange_alike(g, operand, cache, tern_where(g, is_in_use, cache, tern_scalar(g, cache->type, 0)));
}

/* Whether attention's mask, or its ends, may differ from one query to the next. */
static bool varies_by_query(tern_value *operand, int query_axis) {
    tern_view view;
    return operand && (!tern_find_view_in(tern_source_of(operand), operand, &view) || view.strides[query_axis] != 0);
}

/* If every query sees the same keys, a chunk's real tokens would see its padding. */
static void require_causal(const tern_graph *g, const tern_node *node) {
    tern_value *const *in = node->inputs;
    if (g->has_padded_tokens && !varies_by_query(in[TERN_SCORE_MASK], 2) && !varies_by_query(in[TERN_KEY_ENDS], 1)) {
        tern_refuse(g->job,
                    "the attention of node '%.200s' is not causal, so tokens cannot go in chunks; set the chunk to 1",
                    node->name);
    }
}

static void confine(tern_graph *g, tern_node *node) {
    tern_value **in = node->inputs;
    bool stops_at_end =
        node->op == TERN_OP_ATTENTION && has_rows_as_keys(in[TERN_KEYS]) && has_rows_as_keys(in[TERN_VALUES]);
    if (stops_at_end) {
        require_causal(g, node);
    }
    if (stops_at_end && !in[TERN_KEY_ENDS]) {
        const int64_t *dims = in[TERN_QUERIES]->shape.dims;
        in[TERN_KEY_ENDS] = tern_broadcast(g, g->cache_end, TERN_SHAPE(dims[0], dims[2]));
        node->input_count = TERN_ATTENTION_OPERANDS;
    }
    for (int i = 0; i < node->input_count; i++) {
        tern_value *cache = cache_under(in[i]);
        if (cache && !(stops_at_end && (i == TERN_KEYS || i == TERN_VALUES))) {
            in[i] = without_junk(g, in[i], cache);
        }
    }
}

/* Before its update, a cache has junk from an earlier row on, and no exporter reads it there. */
static void refuse_early_reader(const tern_graph *g, const tern_node *node) {
    for (int i = 0; i < node->input_count; i++) {
        bool is_target = node->op == TERN_OP_UPDATE && (i == TERN_TARGET || i == TERN_SECOND_TARGET);
        if (node->inputs[i] && !is_target && tern_source_of(node->inputs[i])->cache) {
            tern_refuse(g->job, "node '%.200s' reads a cache before its new rows are written", node->name);
        }
    }
}

void tern_confine_to_caches(tern_graph *graph) {
    if (!graph->cache_end) {
        return;
    }
    tern_node **nodes = graph->nodes;
    const int count = graph->node_count;
    graph->nodes = NULL;
    graph->node_count = 0;
    for (int i = 0; i < count; i++) {
        graph->origin = nodes[i]->name;
        if (!tern_is_rearrangement(nodes[i])) {
            refuse_early_reader(graph, nodes[i]);
            confine(graph, nodes[i]);
        }
        TERN_PUSH(graph->job, graph->nodes, graph->node_count) = nodes[i];
    }
    tern_drop_dead_nodes(graph);
}
