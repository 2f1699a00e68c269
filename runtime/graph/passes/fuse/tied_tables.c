/* A language model's embedding is often the transpose of its head's weights. A gather from such a table becomes a
 * lookup in those weights, so that a back end keeps them once. */
#include "graph/passes/rewrite.h"

/* Whether a matmul's weights are the transpose of a table, in the same memory. */
static bool is_tied(const tern_array *weights, const tern_array *table) {
    tern_view transposed = tern_view_permute(&table->view, (tern_order){{1, 0}});
    return weights->type == table->type && !weights->scales && !table->scales &&
           tern_view_equal(&weights->view, &transposed);
}

/* If a gather takes whole rows, returns one index for each; otherwise NULL. */
static tern_value *row_indices(tern_graph *g, const tern_node *gather) {
    tern_value *indices = gather->inputs[1];
    tern_view view;
    bool takes_rows = gather->params.gather.axis == 0 && tern_dim(indices, 1) == tern_dim(gather->inputs[0], 1) &&
                      tern_find_view_in(tern_source_of(indices), indices, &view) && view.strides[1] == 0;
    return takes_rows ? tern_pick(g, indices, 1, 0) : NULL;
}

static void make_lookup(tern_graph *g, tern_node *gather, const tern_table *weights_by_address) {
    const tern_array *table = gather->inputs[0]->constant;
    tern_value *weights = tern_table_get(weights_by_address, (const void *)&table->data, sizeof table->data);
    tern_value *indices = weights && is_tied(weights->constant, table) ? row_indices(g, gather) : NULL;
    if (indices) {
        gather->op = TERN_OP_LOOKUP;
        gather->params = (tern_params){0};
        gather->inputs[TERN_IN] = indices;
        gather->inputs[TERN_WEIGHTS] = weights;
    }
}

/* tern_rewrite() would pass over a gather from a constant, so this lists the nodes again by itself. */
void tern_tie_tables(tern_graph *graph) {
    tern_node **nodes = graph->nodes;
    const int count = graph->node_count;
    tern_table weights_by_address = {0};
    for (int i = 0; i < count; i++) {
        tern_value *weights = nodes[i]->op == TERN_OP_MATMUL ? nodes[i]->inputs[TERN_WEIGHTS] : NULL;
        if (weights && weights->constant && tern_rank(weights) == 2 && !nodes[i]->inputs[TERN_BIAS]) {
            tern_table_add(graph->job, &weights_by_address, (const void *)&weights->constant->data, sizeof(void *),
                           weights);
        }
    }
    graph->nodes = NULL;
    graph->node_count = 0;
    for (int i = 0; i < count; i++) {
        const tern_value *data = nodes[i]->inputs[0];
        if (nodes[i]->op == TERN_OP_GATHER && data->constant && tern_rank(data) == 2) {
            graph->origin = nodes[i]->name;
            make_lookup(graph, nodes[i], &weights_by_address);
        }
        TERN_PUSH(graph->job, graph->nodes, graph->node_count) = nodes[i];
    }
    tern_drop_dead_nodes(graph);
}
