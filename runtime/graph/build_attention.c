/* Attention as two matmuls and a softmax, for the cases that the primitive, or a back end's kernels, do not cover;
 * and the update of its keys and values. */
#include "graph/build.h"

#include <math.h>

enum { BATCH_AXIS, HEAD_AXIS, ROW_AXIS, COLUMN_AXIS, RANK };

void tern_update(tern_graph *graph, tern_value **targets, tern_value *const *rows, int count, tern_value *positions,
                 int axis) {
    if (count == 2 && !tern_shape_equal(&targets[0]->shape, &targets[1]->shape)) {
        tern_update(graph, targets, rows, 1, positions, axis);
        tern_update(graph, targets + 1, rows + 1, 1, positions, axis);
        return;
    }
    tern_value *in[TERN_UPDATE_OPERANDS] = {[TERN_POSITIONS] = tern_broadcast(graph, positions, rows[0]->shape)};
    for (int i = 0; i < count; i++) {
        in[tern_target_of_update(i)] = targets[i];
        in[tern_rows_of_update(i)] = rows[i];
    }
    const tern_node *node = tern_graph_add(graph, TERN_OP_UPDATE, &(tern_params){.update = {axis}}, in, TERN_COUNT(in));
    for (int i = 0; i < count; i++) {
        targets[i] = node->outputs[i];
    }
}

/* The heads of `a` that share a head of `b` are stacked as more rows, so that `b` is not repeated. */
tern_value *tern_grouped_matmul(tern_graph *graph, tern_value *a, tern_value *b) {
    int64_t batch = tern_dim(a, BATCH_AXIS);
    int64_t heads = tern_dim(a, HEAD_AXIS);
    int64_t rows = tern_dim(a, ROW_AXIS);
    int64_t groups = tern_dim(b, HEAD_AXIS);
    if (groups == 0 || heads % groups || tern_dim(b, BATCH_AXIS) != batch) {
        tern_refuse(graph->job, "the batches and heads of %s and %s do not agree", TERN_SHAPE_OF(a), TERN_SHAPE_OF(b));
    }
    a = tern_reshape(graph, a, TERN_SHAPE(batch, groups, heads / groups * rows, tern_dim(a, COLUMN_AXIS)));
    return tern_reshape(graph, tern_matmul(graph, a, b), TERN_SHAPE(batch, heads, rows, tern_dim(b, COLUMN_AXIS)));
}

tern_value *tern_cap_scores(tern_graph *graph, tern_value *scores, float cap) {
    if (!(cap > 0)) {
        return scores;
    }
    tern_value *squashed = tern_unary(graph, TERN_FN_TANH, tern_with(graph, TERN_FN_DIV, scores, cap));
    return tern_with(graph, TERN_FN_MUL, squashed, cap);
}

static tern_value *apply_mask(tern_graph *g, const tern_attention_params *params, tern_value *scores,
                              tern_value *mask) {
    scores = tern_add(g, scores, mask);
    if (!params->hides) {
        return scores;
    }
    tern_value *is_hidden = tern_binary(g, TERN_FN_LESS_EQUAL, tern_real(g, TERN_HIDING_MASK), mask);
    tern_value *filler =
        params->hidden_score != 0 ? tern_real(g, params->hidden_score) : tern_with(g, TERN_FN_MUL, mask, -1);
    return tern_where(g, is_hidden, filler, scores);
}

/* `ends` is [batch, 1, queries, 1]. */
static tern_value *hide_unseen_keys(tern_graph *g, tern_value *scores, tern_value *ends, int window) {
    tern_value *key = tern_iota(g, tern_dim(scores, COLUMN_AXIS), COLUMN_AXIS, RANK);
    tern_value *is_seen = tern_less(g, key, ends);
    if (window > 0) {
        tern_value *begins = tern_with(g, TERN_FN_SUB, tern_with(g, TERN_FN_MAX, ends, 0), window);
        is_seen = tern_binary(g, TERN_FN_AND, is_seen, tern_binary(g, TERN_FN_LESS_EQUAL, begins, key));
    }
    return tern_where(g, is_seen, scores, tern_real(g, -INFINITY));
}

/* A weight of 0 would not hide a NaN among the values that no query sees. */
static tern_value *clear_unseen_values(tern_graph *g, tern_value *values, tern_value *ends) {
    tern_value *last_end = tern_slice(g, ends, ROW_AXIS, tern_dim(ends, ROW_AXIS) - 1, 1, 1);
    tern_value *is_seen = tern_less(g, tern_iota(g, tern_dim(values, ROW_AXIS), ROW_AXIS, RANK), last_end);
    return tern_where(g, is_seen, values, tern_scalar(g, values->type, 0));
}

tern_value *tern_attention_in_parts(tern_graph *graph, const tern_attention_params *params, tern_value *const *in,
                                    float cap) {
    tern_graph *g = graph;
    tern_value *values = in[TERN_VALUES];
    tern_value *scores =
        tern_grouped_matmul(g, in[TERN_QUERIES], tern_swap_axes(g, in[TERN_KEYS], ROW_AXIS, COLUMN_AXIS));
    scores = tern_cap_scores(g, tern_with(g, TERN_FN_MUL, scores, params->scale), cap);
    if (in[TERN_SCORE_MASK]) {
        scores = apply_mask(g, params, scores, in[TERN_SCORE_MASK]);
    }
    if (in[TERN_KEY_ENDS]) {
        tern_value *ends = tern_unsqueeze(g, tern_unsqueeze(g, in[TERN_KEY_ENDS], HEAD_AXIS), COLUMN_AXIS);
        scores = hide_unseen_keys(g, scores, ends, params->window);
        values = clear_unseen_values(g, values, ends);
    }
    tern_value *weights = TERN_EMIT(g, TERN_OP_SOFTMAX, &(tern_params){.softmax = {.axis = COLUMN_AXIS}}, scores);
    if (params->zeroes_nan) {
        weights = tern_where(g, tern_binary(g, TERN_FN_EQUAL, weights, weights), weights, tern_real(g, 0));
    } else if (params->zeroes_blind) {
        tern_value *peak = tern_reduce(g, scores, TERN_REDUCE_MAX, COLUMN_AXIS);
        weights = tern_where(g, tern_with(g, TERN_FN_EQUAL, peak, -INFINITY), tern_real(g, 0), weights);
    }
    return tern_grouped_matmul(g, weights, values);
}
