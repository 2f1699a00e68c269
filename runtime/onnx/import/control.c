/* Calls, branches and loops, which are spelled out at load. */
#include "onnx/import/scope.h"

#include "base/model_limits.h"

/* Gives the first `count` outputs of a graph, or those of them that are not NULL in `names`. */
static void decompose(const onnx_call *c, onnx_scope inner, tern_value *const *inputs, int input_count,
                      const char *const *names, int count, tern_value **results) {
    const onnx_graph *source = inner.source;
    if (input_count > source->input_count || count > source->output_count) {
        tern_refuse(c->job, "it has %d inputs and %d outputs, but its body has %d and %d", input_count, count,
                    source->input_count, source->output_count);
    }
    const char **wanted = TERN_NEW(c->job, const char *, count);
    for (int i = 0; i < count; i++) {
        wanted[i] = !names || *names[i] ? source->outputs[i] : NULL;
    }
    inner.importer = c->scope->importer;
    inner.wanted = wanted;
    inner.wanted_count = count;
    inner.depth = c->scope->depth + 1;
    tern_onnx_open_scope(&inner);
    tern_onnx_refuse_unknown_operators(&inner);
    tern_onnx_run_scope(&inner, inputs, input_count, results);
}

static tern_value *call(onnx_call *c) {
    enum { BYTES_IN_A_STEP = 2 };
    const onnx_node *node = c->node;
    tern_spend(c->graph,
               (double)node->function->text_bytes / BYTES_IN_A_STEP); /* Its names are looked up for every call. */
    decompose(c, (onnx_scope){.source = &node->function->body, .caller = node}, c->in, node->input_count, node->outputs,
              node->output_count, c->out);
    return c->out[0];
}

static onnx_scope inner_scope(const onnx_call *c, const char *name) {
    const onnx_attribute *attribute = tern_onnx_attribute(c->node, name);
    if (!attribute || !attribute->graph) {
        tern_refuse(c->job, "attribute '%s' must be a graph", name);
    }
    return (onnx_scope){.source = attribute->graph, .outer = c->scope, .caller = c->scope->caller};
}

static tern_value *read_condition(const onnx_call *c, tern_value *condition) {
    if (!condition || tern_onnx_is_sequence(condition) || tern_elements(condition) != 1 || condition->count) {
        tern_refuse(c->job, "the condition must have one element");
    }
    return tern_reshape(c->graph, tern_cast(c->graph, condition, TERN_BOOL), (tern_shape){0});
}

/* ---- Choosing by the data ---- */

/* The one axis along which two results may differ in length, or -1. */
static int varying_axis(const onnx_call *c, const tern_value *a, const tern_value *b) {
    int axis = a->count ? a->count_axis : b->count ? b->count_axis : -1;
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

static tern_value *lengthened(const onnx_call *c, tern_value *x, int axis, int64_t length) {
    tern_pad_params pad = {0};
    pad.after[axis] = (int)(length - tern_dim(x, axis));
    return tern_onnx_pad_with(c, tern_recount(c->graph, x, NULL, 0), pad, 0);
}

static tern_value *choose(const onnx_call *c, tern_value *condition, tern_value *a, tern_value *b) {
    tern_graph *g = c->graph;
    if (a == b) {
        return a;
    }
    int axis = varying_axis(c, a, b);
    if (axis < 0 || (a->count && a->count == b->count)) {
        return tern_where(g, condition, a, b);
    }
    int64_t length = tern_max(tern_dim(a, axis), tern_dim(b, axis));
    tern_value *count = tern_where(g, condition, tern_length(g, a, axis), tern_length(g, b, axis));
    if (!tern_dim(a, axis) || !tern_dim(b, axis)) {
        return tern_recount(g, tern_dim(a, axis) ? a : b, count, axis);
    }
    return tern_recount(g, tern_where(g, condition, lengthened(c, a, axis, length), lengthened(c, b, axis, length)),
                        count, axis);
}

/* Rows that a part of the graph drops do not matter unless that part counts. `earlier` is the flag from before it. */
static void count_overflow_only_if(tern_graph *g, tern_value *counts, tern_value *earlier) {
    tern_value *own = g->overflow;
    g->overflow = earlier;
    if (own) {
        tern_note_overflow(g, tern_where(g, counts, own, tern_scalar(g, own->type, 0)));
    }
}

static void take_branch(const onnx_call *c, bool which, tern_value **results) {
    onnx_scope inner = inner_scope(c, which ? "then_branch" : "else_branch");
    inner.choice = c->node;
    decompose(c, inner, NULL, 0, c->node->outputs, c->node->output_count, results);
}

static tern_value *branch(onnx_call *c) {
    tern_graph *g = c->graph;
    tern_value *condition = read_condition(c, c->in[0]);
    double known;
    if (tern_is_scalar(condition, &known)) {
        take_branch(c, known != 0, c->out);
        return c->out[0];
    }
    struct tern_importer *in = c->scope->importer;
    const char *outer = in->circumstance;
    if (!outer) {
        in->circumstance =
            tern_format(c->job, " [both sides of '%.100s' are computed, since '%.100s' is known only at run time; %s]",
                        c->node->name, c->node->inputs[0], tern_onnx_remedy(c, condition));
    }
    tern_value **results[2];
    for (int side = 0; side < 2; side++) {
        tern_value *earlier = g->overflow;
        g->overflow = NULL;
        results[side] = TERN_NEW(c->job, tern_value *, c->node->output_count);
        take_branch(c, side, results[side]);
        g->origin = c->node->name;
        count_overflow_only_if(g, tern_with(g, TERN_FN_EQUAL, condition, side), earlier);
    }
    for (int i = 0; i < c->node->output_count; i++) {
        if (results[0][i] && results[1][i]) {
            c->out[i] = choose(c, condition, results[1][i], results[0][i]);
        }
    }
    in->circumstance = outer;
    return c->out[0];
}

/* ---- Loops ---- */

static void check_trips(const onnx_call *c, int64_t trips) {
    if (trips > TERN_MAX_TIME_STEPS) {
        tern_refuse(c->job, "it makes more than the limit of %d trips; export fewer, and carry the state between runs",
                    TERN_MAX_TIME_STEPS);
    }
}

/* By trip, all outputs of the body. */
typedef struct trips {
    tern_value ***results;
    int count;
} trips;

static tern_value **make_trip(const onnx_call *c, trips *made, tern_value *const *inputs, int input_count) {
    onnx_scope body = inner_scope(c, "body");
    tern_value **results = TERN_NEW(c->job, tern_value *, body.source->output_count);
    check_trips(c, made->count + 1);
    if (input_count != body.source->input_count || body.source->output_count < c->node->output_count) {
        tern_refuse(c->job, "its body's %d inputs and %d outputs do not match its own", body.source->input_count,
                    body.source->output_count);
    }
    decompose(c, body, inputs, input_count, NULL, body.source->output_count, results);
    c->graph->origin = c->node->name;
    return TERN_PUSH(c->job, made->results, made->count) = results;
}

static tern_value *stack_trips(const onnx_call *c, const trips *made, int output, int64_t axis, bool backwards) {
    if (!made->count) {
        tern_refuse(c->job, "it makes no trips, so the shapes of its outputs are unknown");
    }
    tern_value **slices = TERN_NEW(c->job, tern_value *, made->count);
    int along = 0;
    for (int i = 0; i < made->count; i++) {
        tern_value *x = made->results[backwards ? made->count - 1 - i : i][output];
        if (!x || tern_onnx_is_sequence(x)) {
            tern_refuse(c->job, "only tensors can be stacked");
        }
        along = tern_onnx_check_axis(c, axis, tern_rank(x) + 1);
        slices[i] = tern_unsqueeze(c->graph, x, along);
    }
    return tern_concat(c->graph, slices, made->count, along);
}

static bool is_surely(const tern_value *condition, bool truth) {
    double known;
    return tern_is_scalar(condition, &known) && (known != 0) == truth;
}

/* If the data may end it early, it still makes every trip, and those past the end change nothing. */
static tern_value *loop(onnx_call *c) {
    enum { MOST_TRIPS, GOING, CARRIED };
    tern_graph *g = c->graph;
    const int carried = (int)tern_max(c->node->input_count - CARRIED, 0);
    int64_t most = c->in[MOST_TRIPS] ? tern_onnx_fixed_integer(c, MOST_TRIPS) : INT64_MAX;
    tern_value *going = c->in[GOING] ? read_condition(c, c->in[GOING]) : tern_scalar(g, TERN_BOOL, 1);
    tern_value *count = tern_integers(g, (int64_t[]){0}, 1);
    tern_value **state = c->in + CARRIED;
    bool heeds_condition = c->in[GOING] != NULL;
    trips made = {0};
    if (inner_scope(c, "body").source->output_count < 1 + tern_max(carried, c->node->output_count)) {
        tern_refuse(c->job, "its body has too few outputs");
    }
    for (int i = 0; i < carried; i++) {
        tern_onnx_required(c, CARRIED + i);
    }
    while (made.count < most && !is_surely(going, false)) {
        if (!going->constant && most > TERN_MAX_TIME_STEPS) {
            tern_refuse(c->job,
                        "only the data says when it ends; give it a trip count of at most %d, or loop in your program",
                        TERN_MAX_TIME_STEPS);
        }
        tern_value *earlier = g->overflow;
        g->overflow = NULL;
        c->in[MOST_TRIPS] = tern_integer(g, made.count);
        c->in[GOING] = tern_scalar(g, TERN_BOOL, 1);
        tern_value **results = make_trip(c, &made, c->in, CARRIED + carried);
        count_overflow_only_if(g, going, earlier);
        for (int i = 0; i < carried; i++) {
            state[i] = going->constant ? results[1 + i] : choose(c, going, results[1 + i], state[i]);
        }
        count = tern_add(g, count, tern_cast(g, going, TERN_INT64));
        if (heeds_condition) {
            going = tern_binary(g, TERN_FN_AND, going, read_condition(c, results[0]));
        }
    }
    for (int i = 0; i < c->node->output_count; i++) {
        if (!tern_onnx_wants(c, i)) {
            continue;
        }
        c->out[i] = i < carried ? state[i] : stack_trips(c, &made, 1 + i, 0, false);
        if (i < carried || count->constant) {
            continue;
        }
        if (c->out[i]->count) {
            tern_refuse(c->job, "both the trips and the rows of output '%s' depend on the data", c->node->outputs[i]);
        }
        c->out[i] = tern_recount(g, c->out[i], count, 0);
    }
    return c->out[0];
}

static int64_t listed(const onnx_call *c, const char *name, int position) {
    onnx_list list = tern_onnx_list(c, name, -1);
    return position < list.count ? list.at[position] : 0;
}

static tern_value *scan(onnx_call *c) {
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
        int axis = tern_onnx_check_axis(c, listed(c, "scan_input_axes", i - carried), tern_rank(c->in[i]));
        for (; axis > 0; axis--) {
            c->in[i] = tern_swap_axes(c->graph, c->in[i], axis - 1, axis);
        }
        if (listed(c, "scan_input_directions", i - carried)) {
            c->in[i] = tern_reverse(c->graph, c->in[i], 0);
        }
        if (i > carried && tern_dim(c->in[i], 0) != length) {
            tern_refuse(c->job, "the scanned inputs differ in length");
        }
        length = tern_dim(c->in[i], 0);
    }
    check_trips(c, length);
    trips made = {0};
    while (made.count < length) {
        for (int i = carried; i < count; i++) {
            inputs[i] = tern_pick(c->graph, c->in[i], 0, made.count);
        }
        tern_value **results = make_trip(c, &made, inputs, count);
        for (int i = 0; i < carried; i++) {
            inputs[i] = results[i];
        }
    }
    for (int i = 0; i < c->node->output_count; i++) {
        c->out[i] = i < carried ? inputs[i]
                                : stack_trips(c, &made, i, listed(c, "scan_output_axes", i - carried),
                                              listed(c, "scan_output_directions", i - carried));
    }
    return c->out[0];
}

const onnx_operator tern_onnx_function_call = {"", 0, call, 0, NULL};

const onnx_operator tern_onnx_control[] = {
    {"If", 1, branch, 0,
     "If the data decides, both sides are computed, and their results may differ only in the length of one axis"},
    {"Loop", 0, loop, 0, "Unrolled, so the most trips must follow from constants and the input shapes"},
    {"Scan", 0, scan, 0, "Unrolled. Opset 9 or later"},
    {0},
};
