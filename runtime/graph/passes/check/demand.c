/* A backward dataflow analysis, like liveness, but of single elements and at run time: it emits nodes that compute
 * masks.
 *
 * A value's "demand" is a mask of the elements that can reach an output. Each node turns the demand for its result
 * into one for each input (the through_ functions), and a value's demand is the union of those of its readers. */
#include "graph/passes/check/demand.h"

#include "graph/build.h"

/* The arrays are by value id, and cover the values that existed before any mask was emitted. */
typedef struct demands {
    tern_graph *graph;
    const bool *is_wanted; /* Whether the caller asks for its mask. */
    bool *is_computed;     /* Whether its node is still in the graph. */
    bool *follows_wanted;  /* Whether it is wanted, or computed from one that is. Only these need masks. */
    bool *is_read;         /* Whether a reader has been met yet. Until then its mask means nothing. */
    tern_value **masks;    /* NULL means that every element matters, here and in the functions below. */
} demands;

static tern_value *intersect(tern_graph *g, tern_value *a, tern_value *b) {
    return a ? tern_binary(g, TERN_FN_AND, a, b) : b;
}

static tern_value *without_count(tern_graph *g, tern_value *value) {
    return tern_recount(g, value, NULL, 0);
}

static tern_value *where_equal_to_zero(tern_graph *g, tern_value *value) {
    return tern_with(g, TERN_FN_EQUAL, without_count(g, value), 0);
}

static tern_value *where_not_zero(tern_graph *g, tern_value *value) {
    return tern_cast(g, without_count(g, value), TERN_BOOL);
}

/* All of an input matters if any of the result does. */
static tern_value *if_any(tern_graph *g, tern_value *mask, const tern_value *input) {
    if (!mask) {
        return NULL;
    }
    tern_value *any = tern_reshape(g, mask, TERN_SHAPE(tern_elements(mask)));
    if (tern_elements(mask) > 1) {
        any = tern_reduce(g, any, TERN_REDUCE_MAX, 0);
    }
    return tern_raise_rank(g, tern_pick(g, any, 0, 0), tern_rank(input));
}

/* The demand for one input of a map. A select needs each branch only where it is chosen, and a logical AND needs its
 * second operand only where the first is true. */
static tern_value *through_map(tern_graph *g, const tern_node *node, int position, tern_value *mask) {
    tern_function function = node->params.map.code[0].function;
    tern_value *first = node->inputs[0];
    bool is_conjunction = function == TERN_FN_AND && node->outputs[0]->type == TERN_BOOL;
    if ((function == TERN_FN_SELECT || is_conjunction) && position == 1) {
        mask = intersect(g, mask, where_not_zero(g, first));
    } else if (function == TERN_FN_SELECT && position == 2) {
        mask = intersect(g, mask, where_equal_to_zero(g, first));
    }
    for (int axis = 0; mask && axis < tern_rank(mask); axis++) {
        bool is_broadcast = tern_dim(node->inputs[position], axis) < tern_dim(mask, axis);
        if (is_broadcast) {
            mask = tern_reduce(g, mask, TERN_REDUCE_MAX, axis);
        }
    }
    return mask;
}

/* The demand for a view's input. The view is inverted along the axes that it takes whole. Along the others, every
 * position matters if any does. */
static tern_value *through_view(tern_graph *g, const tern_node *node, tern_value *mask) {
    const tern_selection *view = &node->params.view;
    const tern_value *input = node->inputs[0];
    tern_selection inverse = {.shape.rank = tern_rank(input)};
    for (int axis = 0; axis < tern_rank(input); axis++) {
        inverse.shape.dims[axis] = 1;
        inverse.source[axis] = -1;
    }
    for (int axis = 0; axis < view->shape.rank; axis++) {
        if (tern_dim(mask, axis) == 1) {
            continue;
        }
        int source = view->source[axis];
        bool is_whole = source >= 0 && view->step[axis] == 1 && view->shape.dims[axis] == tern_dim(input, source) &&
                        inverse.source[source] < 0;
        if (!is_whole) {
            mask = tern_reduce(g, mask, TERN_REDUCE_MAX, axis);
            continue;
        }
        inverse.shape.dims[source] = tern_dim(input, source);
        inverse.source[source] = axis;
        inverse.step[source] = 1;
    }
    return TERN_EMIT(g, TERN_OP_VIEW, &(tern_params){.view = inverse}, mask);
}

/* The demand for one piece of a concat. `start` is where that piece begins along the concat's axis. */
static tern_value *through_concat(tern_graph *g, const tern_node *node, int position, int64_t start, tern_value *mask) {
    int axis = node->params.concat.axis;
    if (tern_dim(mask, axis) == 1) {
        return mask;
    }
    return tern_slice(g, mask, axis, start, tern_dim(node->inputs[position], axis), 1);
}

static tern_value *through_node(tern_graph *g, const tern_node *node, int position, int64_t start, tern_value *mask) {
    const tern_value *input = node->inputs[position];
    if (node->op == TERN_OP_MAP) {
        return through_map(g, node, position, mask);
    }
    if (!mask || tern_elements(mask) == 1) {
        return if_any(g, mask, input);
    }
    switch (node->op) {
    case TERN_OP_VIEW:
        return through_view(g, node, mask);
    case TERN_OP_RESHAPE:
        return tern_reshape(g, tern_broadcast(g, mask, node->outputs[0]->shape), input->shape);
    case TERN_OP_CONCAT:
        return through_concat(g, node, position, start, mask);
    case TERN_OP_GATHER:
        return position == 1 ? mask : if_any(g, mask, input);
    case TERN_OP_REDUCE:
        return mask;
    default:
        return if_any(g, mask, input);
    }
}

/* Joins one reader's demand to the value's. */
static void add_reader(demands *d, const tern_value *value, tern_value *mask) {
    tern_value **known = &d->masks[value->id];
    if (!d->is_read[value->id]) {
        *known = mask;
    } else if (*known) {
        *known = mask ? tern_binary(d->graph, TERN_FN_OR, *known, mask) : NULL;
    }
    d->is_read[value->id] = true;
}

/* Removes the rows past a value's count from its demand. */
static void leave_out_unused_rows(demands *d, const tern_value *value) {
    tern_graph *g = d->graph;
    tern_value *count = value->count;
    if (!count || (count->producer && !d->is_computed[count->id])) {
        return;
    }
    tern_value *rows = tern_iota(g, tern_dim(value, value->count_axis), value->count_axis, tern_rank(value));
    d->masks[value->id] = intersect(g, d->masks[value->id], tern_less(g, rows, count));
}

/* The demand for the result of a top-k, an NMS or a compaction, as one flag, since each of its outputs depends on
 * all of its inputs. */
static tern_value *if_any_output(const demands *d, const tern_node *node) {
    tern_value *any = NULL;
    for (int i = 0; i < node->output_count; i++) {
        int id = node->outputs[i]->id;
        if (!d->is_read[id]) {
            continue;
        }
        if (!d->masks[id]) {
            return NULL;
        }
        tern_value *own = if_any(d->graph, d->masks[id], node->outputs[0]);
        any = any ? tern_binary(d->graph, TERN_FN_OR, any, own) : own;
    }
    return any;
}

/* Turns the demand for a node's outputs into demands for its inputs. */
static void pass_back(demands *d, const tern_node *node) {
    const tern_value *result = node->outputs[0];
    if (!d->follows_wanted[result->id]) {
        return;
    }
    d->graph->origin = node->name;
    tern_value *mask;
    if (node->output_count > 1) {
        mask = if_any_output(d, node);
    } else {
        /* A count follows its rows, so it need only be applied where it begins, and to what is wanted. */
        bool begins_count = node->op == TERN_OP_VIEW && !node->inputs[0]->count;
        if (begins_count || d->is_wanted[result->id]) {
            leave_out_unused_rows(d, result);
        }
        mask = d->masks[result->id];
    }
    int64_t start = 0;
    for (int i = 0; i < node->input_count; i++) {
        const tern_value *input = node->inputs[i];
        if (input && d->follows_wanted[input->id]) {
            add_reader(d, input, through_node(d->graph, node, i, start, mask));
        }
        if (input && node->op == TERN_OP_CONCAT) {
            start += tern_dim(input, node->params.concat.axis);
        }
    }
}

/* Fills in `follows_wanted` and `is_computed`, in one forward sweep. */
static void mark_followers(demands *d) {
    for (int i = 0; i < d->graph->node_count; i++) {
        const tern_node *node = d->graph->nodes[i];
        bool follows = d->is_wanted[node->outputs[0]->id];
        for (int j = 0; j < node->input_count; j++) {
            follows = follows || (node->inputs[j] && d->follows_wanted[node->inputs[j]->id]);
        }
        for (int j = 0; j < node->output_count; j++) {
            d->follows_wanted[node->outputs[j]->id] = follows;
            d->is_computed[node->outputs[j]->id] = true;
        }
    }
}

tern_value **tern_find_demands(tern_graph *graph, const bool *is_wanted) {
    demands d = {.graph = graph,
                 .is_wanted = is_wanted,
                 .is_computed = TERN_NEW(graph->job, bool, graph->value_count),
                 .follows_wanted = TERN_NEW(graph->job, bool, graph->value_count),
                 .is_read = TERN_NEW(graph->job, bool, graph->value_count),
                 .masks = TERN_NEW(graph->job, tern_value *, graph->value_count)};
    mark_followers(&d);
    for (int i = 0; i < graph->output_count; i++) {
        add_reader(&d, graph->outputs[i].value, NULL);
    }
    for (int i = graph->node_count - 1; i >= 0; i--) {
        pass_back(&d, graph->nodes[i]);
    }
    return d.masks;
}
