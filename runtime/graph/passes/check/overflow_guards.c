/* Adds run-time checks for integer overflow.
 *
 * Devices hold integers in 32 bits, so a model's 64-bit arithmetic could wrap unnoticed. Interval analysis bounds
 * every integer, which proves most index arithmetic safe. The rest is computed a second time in FP32, where nothing
 * wraps, and the two results are compared. A wrapped result is off by a multiple of 2^32, which is far more than
 * FP32's rounding.
 *
 * The other kinds of tern_guard are checked here too. No guard fails for an element that the model throws away; see
 * demand.h. */
#include "graph/passes/check/demand.h"
#include "graph/passes/match.h"

#include <math.h>
#include <string.h>

typedef struct interval {
    double low;
    double high;
} interval;

static const interval any_int32 = {INT32_MIN, INT32_MAX};
static const interval unbounded = {-INFINITY, INFINITY};

typedef struct analysis {
    interval *ranges; /* By value id: the range of the exact result, before any wrapping. */
    bool *is_known;   /* By value id: whether that range has been worked out. */
} analysis;

/* The smallest interval that contains both. */
static interval hull(interval a, interval b) {
    return (interval){fmin(a.low, b.low), fmax(a.high, b.high)};
}
static double magnitude(interval a) {
    return fmax(fabs(a.low), fabs(a.high));
}
static bool is_within(interval a, interval bounds) {
    return a.low >= bounds.low && a.high <= bounds.high;
}

static interval range_of_constant(const tern_array *array) {
    tern_shape distinct = array->view.shape; /* Without the repeats of a broadcast. */
    for (int axis = 0; axis < distinct.rank; axis++) {
        if (array->view.strides[axis] == 0) {
            distinct.dims[axis] = tern_min(distinct.dims[axis], 1);
        }
    }
    interval range = {INFINITY, -INFINITY};
    TERN_EACH_INDEX (index, &distinct) {
        double number = tern_array_real(array, index.at);
        range = hull(range, (interval){number, number});
    }
    return range;
}

/* The range of a value as the device holds it. One that may have wrapped can be any int32. */
static interval range_of(const analysis *a, const tern_value *value) {
    if (!value || tern_is_real(value)) {
        return unbounded;
    }
    interval *range = &a->ranges[value->id];
    if (!a->is_known[value->id]) {
        *range = (interval){(double)tern_type_lowest(value->type), (double)tern_type_highest(value->type)};
        if (value->constant) {
            *range = range_of_constant(value->constant);
        }
        a->is_known[value->id] = true;
    }
    return is_within(*range, any_int32) ? *range : any_int32;
}

static interval range_of_product(interval x, interval y) {
    double ends[] = {x.low * y.low, x.low * y.high, x.high * y.low, x.high * y.high};
    return hull((interval){fmin(ends[0], ends[1]), fmax(ends[0], ends[1])},
                (interval){fmin(ends[2], ends[3]), fmax(ends[2], ends[3])});
}

static interval range_of_map(const analysis *a, const tern_node *node) {
    tern_function function = node->params.map.code[0].function;
    interval x = range_of(a, node->inputs[0]);
    interval y = range_of(a, node->inputs[1]);
    interval z = range_of(a, node->inputs[2]);
    bool are_non_negative = x.low >= 0 && y.low >= 0;
    if (tern_function_compares(function)) {
        return (interval){0, 1};
    }
    switch (function) {
    case TERN_FN_ADD:
        return (interval){x.low + y.low, x.high + y.high};
    case TERN_FN_SUB:
        return (interval){x.low - y.high, x.high - y.low};
    case TERN_FN_MUL:
        return range_of_product(x, y);
    case TERN_FN_DIV:
        return y.low >= 0 ? hull(x, (interval){0, 0}) : (interval){-magnitude(x), magnitude(x)};
    case TERN_FN_MOD:
        return hull(y, (interval){0, 0});
    case TERN_FN_FMOD:
        return (interval){x.low >= 0 ? 0 : -magnitude(y), magnitude(y)};
    case TERN_FN_ABS:
        return (interval){0, magnitude(x)};
    case TERN_FN_MIN:
        return (interval){fmin(x.low, y.low), fmin(x.high, y.high)};
    case TERN_FN_MAX:
        return (interval){fmax(x.low, y.low), fmax(x.high, y.high)};
    case TERN_FN_CLAMP:
        return (interval){fmin(fmax(x.low, y.low), z.low), fmin(fmax(x.high, y.high), z.high)};
    case TERN_FN_SELECT:
        return hull(y, z);
    case TERN_FN_SHIFT_RIGHT:
        return hull(x, (interval){0, 0});
    case TERN_FN_AND:
        return y.low >= 0 ? (interval){0, y.high} : any_int32;
    case TERN_FN_OR:
    case TERN_FN_XOR:
        return are_non_negative ? (interval){0, fmin(x.high + y.high, INT32_MAX)} : any_int32;
    default:
        return unbounded;
    }
}

/* The range of a reduction of up to `count` elements, each of which is within `each`. */
static interval range_of_reduction(tern_reduction kind, interval each, double count) {
    if (kind == TERN_REDUCE_SUM) {
        return hull(each, range_of_product(each, (interval){count, count}));
    }
    if (kind == TERN_REDUCE_PRODUCT) {
        return is_within(each, (interval){0, 1}) ? (interval){0, 1} : unbounded;
    }
    return kind == TERN_REDUCE_ARG_MAX || kind == TERN_REDUCE_ARG_MIN ? (interval){0, count} : each;
}

/* The range of a node's exact result, before any wrapping. */
static interval range_of_output(const analysis *a, const tern_node *node, int output) {
    const tern_value *x = node->inputs[0];
    interval range = range_of(a, x);
    int axis = tern_op_axis(node->op, &node->params);
    switch (node->op) {
    case TERN_OP_MAP:
        return range_of_map(a, node);
    case TERN_OP_REDUCE:
    case TERN_OP_SCAN:
        return range_of_reduction(node->params.reduce.kind, range, (double)tern_dim(x, axis));
    case TERN_OP_SCATTER:
        return range_of_reduction(node->params.scatter.kind, hull(range, range_of(a, node->inputs[2])),
                                  (double)tern_dim(node->inputs[1], axis) + 1);
    case TERN_OP_UPDATE:
        return hull(range_of(a, node->inputs[tern_target_of_update(output)]),
                    range_of(a, node->inputs[tern_rows_of_update(output)]));
    case TERN_OP_TOPK:
        return output == 0 ? range : (interval){0, (double)tern_dim(x, axis)};
    case TERN_OP_NMS:
        return (interval){-1, (double)tern_dim(x, 2)};
    case TERN_OP_COMPACT:
        return (interval){0, (double)tern_elements(x)};
    case TERN_OP_PAD:
    case TERN_OP_CONCAT:
        for (int i = 1; i < node->input_count; i++) {
            if (node->inputs[i]) {
                range = hull(range, range_of(a, node->inputs[i]));
            }
        }
        return range;
    default:
        return range;
    }
}

static tern_value *as_real(tern_graph *g, tern_value *x) {
    return x ? tern_cast(g, x, TERN_FLOAT32) : NULL;
}

/* Emits the node's arithmetic again in FP32, where it does not wrap. Returns NULL if the node cannot wrap. */
static tern_value *recompute_in_reals(tern_graph *g, const tern_node *node) {
    tern_value *const *in = node->inputs;
    tern_function function = node->params.map.code[0].function;
    if (node->op == TERN_OP_VIEW) {
        return as_real(g, in[0]);
    }
    if (node->op == TERN_OP_SCATTER) {
        return TERN_EMIT(g, node->op, &node->params, as_real(g, in[0]), in[1], as_real(g, in[2]));
    }
    if (node->op != TERN_OP_MAP) {
        return TERN_EMIT(g, node->op, &node->params, as_real(g, in[0]));
    }
    tern_value *a = as_real(g, in[0]);
    tern_value *b = as_real(g, in[1]);
    switch (function) {
    case TERN_FN_SHIFT_LEFT:
        return tern_mul(g, a, tern_binary(g, TERN_FN_POW, tern_real(g, 2), b));
    case TERN_FN_DIV:
        return tern_where(g, in[1], tern_div(g, a, b), tern_real(g, 0));
    case TERN_FN_ADD:
    case TERN_FN_SUB:
    case TERN_FN_MUL:
    case TERN_FN_POW:
    case TERN_FN_ABS:
        return tern_apply(g, function, a, b, NULL);
    default:
        return NULL;
    }
}

/* Emits a mask of the elements of the node's result that overflow a device's int32. */
static tern_value *find_wrapped(tern_graph *g, const tern_node *node) {
    tern_value *result = node->outputs[0];
    tern_value *overflows = tern_scalar(g, TERN_BOOL, 0);
    if (tern_function_of(node) == TERN_FN_TO_INTEGER) {
        tern_value *x = node->inputs[0];
        overflows = tern_binary(g, TERN_FN_OR, tern_with(g, TERN_FN_LESS, x, -0x1p31),
                                tern_binary(g, TERN_FN_LESS_EQUAL, tern_real(g, 0x1p31), x));
    } else {
        tern_value *exact = recompute_in_reals(g, node);
        if (exact) {
            tern_value *error = tern_unary(g, TERN_FN_ABS, tern_sub(g, exact, as_real(g, result)));
            overflows = tern_less(g, tern_real(g, 0x1p31), error);
        }
    }
    if (result->type == TERN_UINT64) {
        overflows = tern_binary(g, TERN_FN_OR, overflows, tern_with(g, TERN_FN_LESS, result, 0));
    }
    return overflows;
}

/* Whether a saturated integer lies on the same side of this constant as the true one would. A constant at either end
 * of int32's range could equal the saturated one. */
static bool is_strictly_inside_int32(const tern_array *constant) {
    return is_within(range_of_constant(constant), (interval){INT32_MIN + 1.0, INT32_MAX - 1.0});
}

/* A limit that is past 32 bits in the model has been saturated too, and so lets a saturated value through. */
static bool has_int32_limits(const tern_node *clamp) {
    for (int i = 1; i <= 2; i++) {
        const tern_array *limit = clamp->inputs[i]->constant;
        if (limit && !is_strictly_inside_int32(limit)) {
            return false;
        }
    }
    return true;
}

/* Returns, by value id, whether some reader needs the value's true magnitude. Casting too large a real to an integer
 * saturates, which is harmless if the result is only clamped or compared with a constant. */
static bool *find_exact_uses(const tern_graph *graph) {
    bool *must_be_exact = TERN_NEW(graph->job, bool, graph->value_count);
    for (int i = 0; i < graph->output_count; i++) {
        must_be_exact[graph->outputs[i].value->id] = true;
    }
    for (int i = graph->node_count - 1; i >= 0; i--) {
        const tern_node *node = graph->nodes[i];
        tern_function function = node->op == TERN_OP_MAP ? node->params.map.code[0].function : TERN_FN_MOVE;
        bool only_moves = node->op >= TERN_OP_VIEW && node->outputs[0]->guard == TERN_GUARD_NONE &&
                          node->outputs[0]->type == node->inputs[0]->type;
        for (int j = 0; j < node->input_count; j++) {
            if (!node->inputs[j]) {
                continue;
            }
            const tern_value *compared_with = tern_function_compares(function) ? node->inputs[1 - j] : NULL;
            bool is_bounded = j == 0 && function == TERN_FN_CLAMP && has_int32_limits(node);
            bool is_compared =
                compared_with && compared_with->constant && is_strictly_inside_int32(compared_with->constant);
            if (is_bounded || is_compared) {
                continue;
            }
            /* A node that only moves elements needs what its own readers need. */
            must_be_exact[node->inputs[j]->id] |= !only_moves || must_be_exact[node->outputs[0]->id];
        }
    }
    return must_be_exact;
}

/* Adds the output that reports a failed guard. It goes before the state, which must stay last among the outputs. */
static void add_overflow_port(tern_graph *graph, tern_value *first_failure) {
    tern_graph_own_output(graph, TERN_PORT_FAILED_GUARD, "integer out of range", first_failure);
    tern_port *place = &graph->outputs[graph->output_count - 1 - graph->state_count];
    tern_port port = graph->outputs[graph->output_count - 1];
    memmove(place + 1, place, (size_t)graph->state_count * sizeof *place);
    *place = port;
}

/* Emits a mask of the elements that were past 2^24 before their conversion, and so may have been rounded in FP32. */
static tern_value *find_rounded(tern_graph *g, const tern_node *conversion) {
    tern_value *size = tern_unary(g, TERN_FN_ABS, conversion->inputs[0]);
    return tern_less(g, tern_real(g, 0x1p24), size);
}

/* Emits a mask of the indices that the clamp of tern_checked_rows() had to change. */
static tern_value *find_missing_rows(tern_graph *g, const tern_node *clamp) {
    tern_value *index = clamp->inputs[0];
    tern_value *last = clamp->inputs[2];
    return tern_binary(g, TERN_FN_OR, tern_with(g, TERN_FN_LESS, index, 0), tern_less(g, last, index));
}

static const struct {
    tern_value *(*find_faults)(tern_graph *g, const tern_node *node);
    const char *fault;
    const char *remedy;
} guards[] = {
    [TERN_GUARD_WIDTH] = {find_wrapped, "gave a 64-bit integer that does not fit the 32 bits that devices hold",
                          "keep its values smaller, or do that arithmetic in your program"},
    [TERN_GUARD_ROUNDING] = {find_rounded, "gave an integer past 2^24, which it works out in FP32 and so may round",
                             "keep its values smaller, or do that arithmetic in your program"},
    [TERN_GUARD_ROW] = {find_missing_rows, "needs a row that this data did not give, as when NMS keeps no box",
                        "end the model before this node, or put it in an If on the number of rows"},
    [TERN_GUARD_POSITION] = {find_missing_rows, "has a position outside its cache, or its table of positions",
                             "start the sequence again, or make that larger"},
};

/* Emits the check of one node. Its result is 0 if every element that matters is right, and otherwise 1 more than the
 * index of the node's message in `guard_messages`. */
static tern_value *guard(tern_graph *g, const tern_node *node, tern_value *demand) {
    tern_guard kind = node->outputs[0]->guard;
    g->origin = node->name;
    tern_value *faults = tern_recount(g, guards[kind].find_faults(g, node), NULL, 0);
    if (demand) {
        faults = tern_binary(g, TERN_FN_AND, faults, demand);
    }
    tern_value *any = tern_reduce(g, tern_reshape(g, faults, TERN_SHAPE(tern_elements(faults))), TERN_REDUCE_MAX, 0);
    const char *message = tern_format(g->job, "node '%.200s' %s, so this run has no outputs; %s", node->name,
                                      guards[kind].fault, guards[kind].remedy);
    TERN_PUSH(g->job, g->guard_messages, g->guarded_count) = message;
    return tern_where(g, any, tern_integer(g, g->guarded_count), tern_integer(g, 0));
}

static bool may_wrap(const analysis *a, const tern_node *node, const bool *must_be_exact) {
    const tern_value *result = node->outputs[0];
    if (tern_function_of(node) == TERN_FN_TO_INTEGER && !must_be_exact[result->id]) {
        return false;
    }
    bool widens_uint32 = node->op == TERN_OP_VIEW && node->inputs[0]->type == TERN_UINT32;
    bool is_unsigned = result->type == TERN_UINT64 || widens_uint32;
    interval representable = {is_unsigned ? 0 : INT32_MIN, INT32_MAX};
    return !is_within(a->ranges[result->id], representable);
}

/* Runs the interval analysis, and returns, by value id, whether a run must check the value. */
static bool *find_values_to_check(const tern_graph *graph) {
    analysis a = {TERN_NEW(graph->job, interval, graph->value_count), TERN_NEW(graph->job, bool, graph->value_count)};
    const bool *must_be_exact = find_exact_uses(graph);
    bool *needs_check = TERN_NEW(graph->job, bool, graph->value_count);
    for (int i = 0; i < graph->node_count; i++) {
        const tern_node *node = graph->nodes[i];
        for (int j = 0; j < node->output_count; j++) {
            if (!tern_is_real(node->outputs[j])) {
                a.ranges[node->outputs[j]->id] = range_of_output(&a, node, j);
                a.is_known[node->outputs[j]->id] = true;
            }
        }
        const tern_value *result = node->outputs[0];
        needs_check[result->id] =
            result->guard == TERN_GUARD_WIDTH ? may_wrap(&a, node, must_be_exact) : result->guard != TERN_GUARD_NONE;
    }
    return needs_check;
}

void tern_guard_integers(tern_graph *graph) {
    const int model_node_count = graph->node_count;
    const bool *needs_check = find_values_to_check(graph);
    tern_value *const *demands = tern_find_demands(graph, needs_check);
    tern_value *first_failure = NULL;
    for (int i = 0; i < model_node_count; i++) {
        const tern_node *node = graph->nodes[i];
        int id = node->outputs[0]->id;
        if (!needs_check[id]) {
            continue;
        }
        tern_value *failure = guard(graph, node, demands[id]);
        /* The earliest failure is the one to report, since it may be the cause of the others. */
        first_failure = first_failure ? tern_where(graph, first_failure, first_failure, failure) : failure;
    }
    if (first_failure) {
        add_overflow_port(graph, first_failure);
    }
    tern_drop_dead_nodes(graph);
}
