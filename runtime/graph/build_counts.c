/* Builders for tensors whose number of rows depends on the data (see `count` in tern_value): masking, stream
 * compaction, concatenation, and upper bounds on integers that follow from counts. */
#include "graph/build.h"

tern_value *tern_fill_unused_rows(tern_graph *graph, tern_value *value, double filler) {
    if (!value->count) {
        return value;
    }
    tern_value *rows = tern_iota(graph, tern_dim(value, value->count_axis), value->count_axis, tern_rank(value));
    return tern_where(graph, tern_less(graph, rows, value->count), tern_recount(graph, value, NULL, 0),
                      tern_scalar(graph, value->type, filler));
}

tern_value *tern_checked_rows(tern_graph *graph, tern_value *indices, const tern_value *data) {
    tern_value *count = tern_pick(graph, data->count, 0, 0);
    tern_value *is_negative = tern_with(graph, TERN_FN_LESS, indices, 0);
    tern_value *from_start = tern_where(graph, is_negative, tern_add(graph, indices, count), indices);
    tern_value *last = tern_with(graph, TERN_FN_SUB, count, 1);
    tern_value *rows = tern_apply(graph, TERN_FN_CLAMP, from_start, tern_scalar(graph, indices->type, 0), last);
    rows->guard = TERN_GUARD_ROW;
    return rows;
}

void tern_note_overflow(tern_graph *graph, tern_value *flag) {
    graph->overflow = graph->overflow ? tern_binary(graph, TERN_FN_OR, graph->overflow, flag) : flag;
}

tern_value *tern_compact(tern_graph *graph, tern_value *mask, int64_t capacity) {
    mask = tern_fill_unused_rows(graph, mask, 0);
    int64_t limit = mask->constant ? tern_elements(mask) : tern_min(capacity, tern_elements(mask));
    tern_node *node = tern_graph_add(graph, TERN_OP_COMPACT, &(tern_params){.compact = {(int)limit}}, &mask, 1);
    tern_value *positions = node->outputs[0];
    tern_value *found = node->outputs[1];
    tern_value *dropped = node->outputs[2];
    if (limit < tern_elements(mask)) {
        tern_note_overflow(graph, dropped);
    }
    return tern_recount(graph, positions, found, 0);
}

/* An upper bound on the integer at a row-major position, or TERN_UNBOUNDED. Each call spends 1 of the budget. */
static int64_t bound_of_element(const tern_value *value, int64_t position, int *budget);

static int64_t bound_of_map(const tern_node *node, int *budget) {
    tern_function function = node->params.map.code[0].function;
    if (function != TERN_FN_MIN && function != TERN_FN_MAX && function != TERN_FN_ADD && function != TERN_FN_SELECT) {
        return TERN_UNBOUNDED;
    }
    int first = function == TERN_FN_SELECT ? 1 : 0; /* A select's condition has no part in the bound. */
    int64_t a = bound_of_element(node->inputs[first], 0, budget);
    int64_t b = bound_of_element(node->inputs[first + 1], 0, budget);
    if (function == TERN_FN_ADD) {
        return tern_max(a, b) > TERN_MAX_ELEMENTS ? TERN_UNBOUNDED : a + b;
    }
    return function == TERN_FN_MIN ? tern_min(a, b) : tern_max(a, b);
}

static int64_t bound_of_element(const tern_value *value, int64_t position, int *budget) {
    tern_index index = tern_index_at(&value->shape, position);
    *budget -= 1;
    if (*budget < 0 || tern_is_real(value) || value->count) {
        return TERN_UNBOUNDED;
    }
    value = tern_trace_element(value, &index);
    if (value->constant) {
        return tern_max(tern_array_integer(value->constant, index.at), -TERN_MAX_ELEMENTS);
    }
    if (value->capacity) {
        return value->capacity;
    }
    const tern_node *node = value->producer;
    if (!node || tern_elements(value) != 1) {
        return TERN_UNBOUNDED;
    }
    if (node->op == TERN_OP_MAP) {
        return bound_of_map(node, budget);
    }
    int64_t least = TERN_UNBOUNDED;
    bool takes_least = node->op == TERN_OP_REDUCE && node->params.reduce.kind == TERN_REDUCE_MIN;
    for (int64_t i = 0; takes_least && i < tern_elements(node->inputs[0]) && *budget > 0; i++) {
        least = tern_min(least, bound_of_element(node->inputs[0], i, budget));
    }
    return least;
}

int64_t tern_upper_bound(const tern_value *value) {
    int budget = 64;
    return tern_elements(value) == 1 ? bound_of_element(value, 0, &budget) : TERN_UNBOUNDED;
}

tern_value *tern_length(tern_graph *graph, const tern_value *value, int axis) {
    return value->count && value->count_axis == axis ? value->count : tern_integers(graph, &value->shape.dims[axis], 1);
}

/* The positions of the valid rows, once the pieces are joined at their full sizes. Concats with the same counts and
 * sizes share the result, so that their own counts are one value. */
static tern_value *valid_rows(tern_graph *graph, tern_value *const *values, int count, int axis) {
    struct piece {
        const tern_value *count;
        int64_t size;
    } *key = TERN_NEW(graph->job, struct piece, count);
    for (int i = 0; i < count; i++) {
        key[i] = (struct piece){values[i]->count_axis == axis ? values[i]->count : NULL, tern_dim(values[i], axis)};
    }
    tern_value *rows = tern_table_get(&graph->joined_rows, key, (size_t)count * sizeof *key);
    if (rows) {
        return rows;
    }
    tern_value **masks = TERN_NEW(graph->job, tern_value *, count);
    for (int i = 0; i < count; i++) {
        masks[i] = tern_less(graph, tern_iota(graph, key[i].size, 0, 1), tern_length(graph, values[i], axis));
    }
    rows = tern_compact(graph, tern_concat(graph, masks, count, 0), TERN_MAX_ELEMENTS);
    return tern_table_add(graph->job, &graph->joined_rows, key, (size_t)count * sizeof *key, rows);
}

tern_value *tern_join_rows(tern_graph *graph, tern_value *const *values, int count, int axis) {
    tern_value **whole = TERN_NEW(graph->job, tern_value *, count);
    bool any_is_counted = false;
    for (int i = 0; i < count; i++) {
        bool is_counted = count > 1 && values[i]->count && values[i]->count_axis == axis;
        whole[i] = is_counted ? tern_recount(graph, values[i], NULL, 0) : values[i];
        any_is_counted = any_is_counted || is_counted;
    }
    tern_value *joined = tern_concat(graph, whole, count, axis);
    return any_is_counted ? tern_take(graph, joined, valid_rows(graph, values, count, axis), axis) : joined;
}
