/* Control flow, which is decomposed at load, so that the graph of primitives has none. Function calls are inlined, and
 * Loop and Scan are unrolled. An If with a constant condition is replaced by one branch. Any other is if-converted:
 * both branches are computed, and a Where selects between their results. */
#include "onnx/import/scope.h"

#include "base/model_limits.h"

/* Imports `inner.source` as a nested scope, and stores its first `count` outputs in `results`. If `names` is not
 * NULL, the outputs whose names are empty there are skipped. */
static void inline_graph(const onnx_call *c, onnx_scope inner, tern_value *const *inputs, int input_count,
                         const char *const *names, int count, tern_value **results) {
    const onnx_graph *source = inner.source;
    if (input_count > source->input_count || count > source->output_count) {
        tern_refuse(c->job, "it has %d inputs and %d outputs, but its body has %d and %d", input_count, count,
                    source->input_count, source->output_count);
    }
    const char **wanted = TERN_NEW(c->job, const char *, count);
    for (int i = 0; i < count; i++) {
        bool is_wanted = !names || *names[i];
        wanted[i] = is_wanted ? source->outputs[i] : NULL;
    }
    inner.importer = c->scope->importer;
    inner.wanted = wanted;
    inner.wanted_count = count;
    inner.depth = c->scope->depth + 1;
    tern_onnx_open_scope(&inner);
    tern_onnx_refuse_unknown_operators(&inner);
    tern_onnx_run_scope(&inner, inputs, input_count, results);
}

static tern_value *lower_call(onnx_call *c) {
    enum { BYTES_PER_FOLDING_STEP = 2 };
    const onnx_node *node = c->node;
    /* Every call looks up the function's names again, which counts against the limit on work at load. */
    tern_spend(c->graph, (double)node->function->text_bytes / BYTES_PER_FOLDING_STEP);
    inline_graph(c, (onnx_scope){.source = &node->function->body, .caller = node}, c->in, node->input_count,
                 node->outputs, node->output_count, c->out);
    return c->out[0];
}

/* A scope, not yet opened, for the graph in the node's attribute `name`. */
static onnx_scope inner_scope(const onnx_call *c, const char *name) {
    const onnx_attribute *attribute = tern_onnx_attribute(c->node, name);
    if (!attribute || !attribute->graph) {
        tern_refuse(c->job, "attribute '%s' must be a graph", name);
    }
    return (onnx_scope){.source = attribute->graph, .outer = c->scope, .caller = c->scope->caller};
}

/* Checks that a condition has one element, and returns it as a boolean scalar. */
static tern_value *read_condition(const onnx_call *c, tern_value *condition) {
    if (!condition || tern_onnx_is_sequence(condition) || tern_elements(condition) != 1 || condition->count) {
        tern_refuse(c->job, "the condition must have one element");
    }
    return tern_reshape(c->graph, tern_cast(c->graph, condition, TERN_BOOL), (tern_shape){0});
}

/* ---- Branches ---- */

/* The one axis along which two results may differ in length, or -1. */
static int varying_axis(const onnx_call *c, const tern_value *a, const tern_value *b) {
    int axis = -1;
    if (a->count) {
        axis = a->count_axis;
    } else if (b->count) {
        axis = b->count_axis;
    }
    bool fits = a->type == b->type && !tern_onnx_is_sequence(a) && tern_rank(a) == tern_rank(b) &&
                (!b->count || b->count_axis == axis);
    for (int i = 0; i < tern_rank(a) && fits; i++) {
        if (tern_dim(a, i) != tern_dim(b, i) && axis < 0) {
            axis = i;
        }
        fits = tern_dim(a, i) == tern_dim(b, i) || i == axis;
    }
    if (!fits) {
        tern_refuse(c->job,
                    "the data chooses between %s %s and %s %s, but those must be tensors that differ at most in the "
                    "length of one axis%s",
                    tern_type_name(a->type), TERN_SHAPE_OF(a), tern_type_name(b->type), TERN_SHAPE_OF(b),
                    c->scope->importer->circumstance ? c->scope->importer->circumstance : "");
    }
    return axis;
}

/* Pads `x` with zeros to `length` along `axis`, and drops its count. */
static tern_value *pad_to_length(const onnx_call *c, tern_value *x, int axis, int64_t length) {
    tern_pad_params pad = {0};
    pad.after[axis] = (int)(length - tern_dim(x, axis));
    return tern_onnx_pad_with(c, tern_recount(c->graph, x, NULL, 0), pad, 0);
}

/* Selects `a` or `b` at run time. If their lengths differ, the result has room for the longer, and a count of the
 * rows that are in use. */
static tern_value *select_value(const onnx_call *c, tern_value *condition, tern_value *a, tern_value *b) {
    tern_graph *g = c->graph;
    if (a == b) {
        return a;
    }
    int axis = varying_axis(c, a, b);
    if (axis < 0 || (a->count && a->count == b->count)) {
        return tern_where(g, condition, a, b);
    }
    int64_t length = tern_max(tern_dim(a, axis), tern_dim(b, axis));
    tern_value *length_of_a = tern_length(g, a, axis);
    tern_value *length_of_b = tern_length(g, b, axis);
    tern_value *count = tern_where(g, condition, length_of_a, length_of_b);
    if (!tern_dim(a, axis) || !tern_dim(b, axis)) {
        return tern_recount(g, tern_dim(a, axis) ? a : b, count, axis);
    }
    tern_value *padded_a = pad_to_length(c, a, axis, length);
    tern_value *padded_b = pad_to_length(c, b, axis, length);
    return tern_recount(g, tern_where(g, condition, padded_a, padded_b), count, axis);
}

/* Merges the overflow flag of a branch or a trip into `earlier_overflow`, the graph's flag from before it. Every
 * branch and trip is computed, but the rows that one drops matter only when `is_taken`. */
static void note_overflow_only_if(tern_graph *g, tern_value *is_taken, tern_value *earlier_overflow) {
    tern_value *own = g->overflow;
    g->overflow = earlier_overflow;
    if (own) {
        tern_note_overflow(g, tern_where(g, is_taken, own, tern_scalar(g, own->type, 0)));
    }
}

static void inline_branch(const onnx_call *c, bool is_then, tern_value **results) {
    onnx_scope inner = inner_scope(c, is_then ? "then_branch" : "else_branch");
    inner.choice = c->node;
    inline_graph(c, inner, NULL, 0, c->node->outputs, c->node->output_count, results);
}

static tern_value *lower_if(onnx_call *c) {
    tern_graph *g = c->graph;
    tern_value *condition = read_condition(c, c->in[0]);
    double known;
    if (tern_is_scalar(condition, &known)) {
        inline_branch(c, known != 0, c->out);
        return c->out[0];
    }
    struct tern_importer *in = c->scope->importer;
    const char *outer_circumstance = in->circumstance;
    if (!outer_circumstance) {
        in->circumstance =
            tern_format(c->job, " [both sides of '%.100s' are computed, since '%.100s' is known only at run time; %s]",
                        c->node->name, c->node->inputs[0], tern_onnx_remedy(c, condition));
    }
    enum { ELSE, THEN }; /* Each is also the condition's value for that side. */
    tern_value **results[2];
    for (int side = ELSE; side <= THEN; side++) {
        tern_value *earlier_overflow = g->overflow;
        g->overflow = NULL;
        results[side] = TERN_NEW(c->job, tern_value *, c->node->output_count);
        inline_branch(c, side == THEN, results[side]);
        g->origin = c->node->name;
        note_overflow_only_if(g, tern_with(g, TERN_FN_EQUAL, condition, side), earlier_overflow);
    }
    for (int i = 0; i < c->node->output_count; i++) {
        if (results[ELSE][i] && results[THEN][i]) {
            c->out[i] = select_value(c, condition, results[THEN][i], results[ELSE][i]);
        }
    }
    in->circumstance = outer_circumstance;
    return c->out[0];
}

/* ---- Loops ---- */

static void check_trips(const onnx_call *c, int64_t trips) {
    if (trips > TERN_MAX_TIME_STEPS) {
        tern_refuse(c->job, "it makes more than the limit of %d trips; export fewer, and carry the state between runs",
                    TERN_MAX_TIME_STEPS);
    }
}

/* The trips of a loop that have been unrolled so far. */
typedef struct trips {
    tern_value ***results; /* By trip, and then by output of the body. */
    int count;
} trips;

/* Inlines the body once more, and returns that trip's outputs. */
static tern_value **unroll_trip(const onnx_call *c, trips *unrolled, tern_value *const *inputs, int input_count) {
    onnx_scope body = inner_scope(c, "body");
    tern_value **results = TERN_NEW(c->job, tern_value *, body.source->output_count);
    check_trips(c, unrolled->count + 1);
    if (input_count != body.source->input_count || body.source->output_count < c->node->output_count) {
        tern_refuse(c->job, "its body's %d inputs and %d outputs do not match its own", body.source->input_count,
                    body.source->output_count);
    }
    inline_graph(c, body, inputs, input_count, NULL, body.source->output_count, results);
    c->graph->origin = c->node->name;
    TERN_PUSH(c->job, unrolled->results, unrolled->count) = results;
    return results;
}

/* Stacks one of the body's outputs, from every trip, along a new axis. */
static tern_value *stack_trips(const onnx_call *c, const trips *unrolled, int output, int64_t axis, bool backwards) {
    if (!unrolled->count) {
        tern_refuse(c->job, "it makes no trips, so the shapes of its outputs are unknown");
    }
    tern_value **slices = TERN_NEW(c->job, tern_value *, unrolled->count);
    int along = 0;
    for (int i = 0; i < unrolled->count; i++) {
        int trip = backwards ? unrolled->count - 1 - i : i;
        tern_value *x = unrolled->results[trip][output];
        if (!x || tern_onnx_is_sequence(x)) {
            tern_refuse(c->job, "only tensors can be stacked");
        }
        along = tern_onnx_check_axis(c, axis, tern_rank(x) + 1);
        slices[i] = tern_unsqueeze(c->graph, x, along);
    }
    return tern_concat(c->graph, slices, unrolled->count, along);
}

static bool is_known_to_be(const tern_value *condition, bool truth) {
    double known;
    return tern_is_scalar(condition, &known) && (known != 0) == truth;
}

/* If the data may end a loop early, every trip is still computed, and those past the end leave the state unchanged. */
static tern_value *lower_loop(onnx_call *c) {
    /* The node's inputs. The body's are the same, with the trip's number in place of MAX_TRIPS. */
    enum { MAX_TRIPS, CONDITION, FIRST_CARRIED };
    /* The body's outputs: whether to go on, and then one for each of the node's outputs. */
    enum { NEXT_CONDITION, FIRST_RESULT };
    tern_graph *g = c->graph;
    const int carried = (int)tern_max(c->node->input_count - FIRST_CARRIED, 0);
    int64_t max_trips = c->in[MAX_TRIPS] ? tern_onnx_fixed_integer(c, MAX_TRIPS) : INT64_MAX;
    tern_value *is_running = c->in[CONDITION] ? read_condition(c, c->in[CONDITION]) : tern_scalar(g, TERN_BOOL, 1);
    tern_value *trips_run = tern_integers(g, (int64_t[]){0}, 1);
    tern_value **state = c->in + FIRST_CARRIED;
    bool heeds_condition = c->in[CONDITION] != NULL;
    trips unrolled = {0};
    if (inner_scope(c, "body").source->output_count < FIRST_RESULT + tern_max(carried, c->node->output_count)) {
        tern_refuse(c->job, "its body has too few outputs");
    }
    for (int i = 0; i < carried; i++) {
        tern_onnx_required(c, FIRST_CARRIED + i);
    }
    while (unrolled.count < max_trips && !is_known_to_be(is_running, false)) {
        if (!is_running->constant && max_trips > TERN_MAX_TIME_STEPS) {
            tern_refuse(c->job,
                        "only the data says when it ends; give it a trip count of at most %d, or loop in your program",
                        TERN_MAX_TIME_STEPS);
        }
        tern_value *earlier_overflow = g->overflow;
        g->overflow = NULL;
        c->in[MAX_TRIPS] = tern_integer(g, unrolled.count);
        c->in[CONDITION] = tern_scalar(g, TERN_BOOL, 1);
        tern_value **results = unroll_trip(c, &unrolled, c->in, FIRST_CARRIED + carried);
        note_overflow_only_if(g, is_running, earlier_overflow);
        for (int i = 0; i < carried; i++) {
            tern_value *next = results[FIRST_RESULT + i];
            state[i] = is_running->constant ? next : select_value(c, is_running, next, state[i]);
        }
        trips_run = tern_add(g, trips_run, tern_cast(g, is_running, TERN_INT64));
        if (heeds_condition) {
            is_running = tern_binary(g, TERN_FN_AND, is_running, read_condition(c, results[NEXT_CONDITION]));
        }
    }
    for (int i = 0; i < c->node->output_count; i++) {
        if (!tern_onnx_wants(c, i)) {
            continue;
        }
        c->out[i] = i < carried ? state[i] : stack_trips(c, &unrolled, FIRST_RESULT + i, 0, false);
        if (i < carried || trips_run->constant) {
            continue;
        }
        if (c->out[i]->count) {
            tern_refuse(c->job, "both the trips and the rows of output '%s' depend on the data", c->node->outputs[i]);
        }
        c->out[i] = tern_recount(g, c->out[i], trips_run, 0);
    }
    return c->out[0];
}

/* An entry of a list attribute, or 0 if the list is absent or too short. */
static int64_t list_entry(const onnx_call *c, const char *name, int position) {
    onnx_list list = tern_onnx_list(c, name, -1);
    return position < list.count ? list.at[position] : 0;
}

/* A Scan's inputs and outputs both start with the carried state. The other inputs are sliced, one slice for each
 * trip, and the other outputs are stacked. */
static tern_value *lower_scan(onnx_call *c) {
    int count = c->node->input_count;
    int scanned = tern_onnx_int(c, "num_scan_inputs", 0);
    int carried = count - scanned;
    if (c->opset < 9 || scanned < 1 || carried < 0 || inner_scope(c, "body").source->output_count < carried) {
        tern_refuse(c->job, "it needs opset 9 or later, and from 1 to %d inputs to scan", count);
    }
    for (int i = 0; i < count; i++) {
        tern_onnx_required(c, i);
    }
    tern_onnx_refuse_counts(c);
    tern_value **inputs = TERN_NEW(c->job, tern_value *, count);
    int64_t length = 0;
    for (int i = 0; i < count; i++) {
        inputs[i] = c->in[i];
        if (i < carried) {
            continue;
        }
        /* The scanned axis moves to the front, and the others keep their order. */
        int axis = tern_onnx_check_axis(c, list_entry(c, "scan_input_axes", i - carried), tern_rank(c->in[i]));
        for (; axis > 0; axis--) {
            c->in[i] = tern_swap_axes(c->graph, c->in[i], axis - 1, axis);
        }
        if (list_entry(c, "scan_input_directions", i - carried)) {
            c->in[i] = tern_reverse(c->graph, c->in[i], 0);
        }
        if (i > carried && tern_dim(c->in[i], 0) != length) {
            tern_refuse(c->job, "the scanned inputs differ in length");
        }
        length = tern_dim(c->in[i], 0);
    }
    check_trips(c, length);
    trips unrolled = {0};
    while (unrolled.count < length) {
        for (int i = carried; i < count; i++) {
            inputs[i] = tern_pick(c->graph, c->in[i], 0, unrolled.count);
        }
        tern_value **results = unroll_trip(c, &unrolled, inputs, count);
        for (int i = 0; i < carried; i++) {
            inputs[i] = results[i];
        }
    }
    for (int i = 0; i < c->node->output_count; i++) {
        c->out[i] = i < carried ? inputs[i]
                                : stack_trips(c, &unrolled, i, list_entry(c, "scan_output_axes", i - carried),
                                              list_entry(c, "scan_output_directions", i - carried));
    }
    return c->out[0];
}

const onnx_operator tern_onnx_function_call = {"", 0, lower_call, 0, NULL};

const onnx_operator tern_onnx_control[] = {
    {"If", 1, lower_if, 0,
     "If the data decides, both sides are computed, and their results may differ only in the length of one axis"},
    {"Loop", 0, lower_loop, 0, "Unrolled, so the most trips must follow from constants and the input shapes"},
    {"Scan", 0, lower_scan, 0, "Unrolled. Opset 9 or later"},
    {0},
};
