#include "vision/families.h"

#include <math.h>

tern_value *tern_choose_candidates(const tern_head_source *s, tern_value *all_scores, tern_candidates *candidates) {
    tern_graph *g = s->graph;
    int most = s->head->max_candidates ? s->head->max_candidates : 1024;
    /* NaN would rank as the best, and crowd out good boxes. */
    all_scores =
        tern_where(g, tern_binary(g, TERN_FN_EQUAL, all_scores, all_scores), all_scores, tern_real(g, -INFINITY));
    tern_best best = tern_topk(g, all_scores, 1, tern_min(most, tern_dim(all_scores, 1)), true);
    candidates->all_scores = all_scores;
    candidates->scores = best.values;
    return best.positions;
}

tern_value *tern_rows_at(tern_graph *g, tern_value *table, tern_value *positions) {
    int64_t images = tern_dim(positions, 0), fields = tern_dim(table, 2);
    return TERN_EMIT(
        g, TERN_OP_GATHER, &(tern_params){.gather = {1}},
        tern_broadcast(g, table, TERN_SHAPE(images, tern_dim(table, 1), fields)),
        tern_broadcast(g, tern_unsqueeze(g, positions, 2), TERN_SHAPE(images, tern_dim(positions, 1), fields)));
}

tern_value *tern_corners_around(tern_graph *g, tern_value *centres, tern_value *sizes) {
    tern_value *reach = tern_with(g, TERN_FN_MUL, sizes, 0.5);
    return tern_join_fields(g, tern_sub(g, centres, reach), tern_add(g, centres, reach));
}

tern_value *tern_new_table(tern_graph *g, tern_shape shape, float **numbers) {
    *numbers = TERN_NEW(g->job, float, tern_shape_elements(&shape));
    return tern_graph_constant(g, TERN_FLOAT32, tern_array_dense(TERN_FLOAT32, *numbers, &shape));
}

bool tern_is_raw(const tern_value *value) {
    const tern_node *producer = tern_trace_element(value, &(tern_index){0})->producer;
    if (producer && producer->op == TERN_OP_MAP && producer->params.map.code[0].function == TERN_FN_ADD &&
        producer->inputs[1] && producer->inputs[1]->constant) /* A bias that has not been fused yet. */
        producer = producer->inputs[0]->producer;
    return producer && producer->op == TERN_OP_CONV;
}
