/* RNN, GRU and LSTM. The input's share of every step is one matrix product. The rest is one `recur` for the usual
 * cells, and is otherwise unrolled. */
#include "onnx/import/operator.h"

#include "base/model_limits.h"
#include <math.h>
#include <string.h>

enum { RNN = TERN_CELL_RNN, GRU = TERN_CELL_GRU, LSTM = TERN_CELL_LSTM };
enum { INPUT, WEIGHTS, RECURRENCE, BIAS, LENGTHS, FIRST_HIDDEN, FIRST_CELL, PEEPHOLES };
enum { FORWARD, REVERSE, BOTH };

typedef struct layer {
    const onnx_call *call;
    tern_graph *graph;
    int64_t steps, batch, size;
    int direction;                                           /* Which of the weights' directions. */
    tern_value *recurrence;                                  /* [size, gates * size] */
    tern_value *gate_part, *candidate_part, *candidate_bias; /* A GRU's recurrence, in two. */
    tern_value *hidden, *cell;
} layer;

/* ---- Unrolled ---- */

static tern_value *gates(const layer *l, tern_value *all, int first, int count) {
    return tern_slice(l->graph, all, tern_rank(all) - 1, first * l->size, count * l->size, 1);
}

/* The next value of a list that only some activations draw from. */
static float draw(const onnx_call *c, const char *name, int position, float absent) {
    const onnx_attribute *list = tern_onnx_attribute(c->node, name);
    return list && position < list->real_count ? list->reals[position] : absent;
}

/* Applies the `which`th of a direction's activations. */
static tern_value *activate(const layer *l, int which, tern_value *x) {
    const onnx_call *c = l->call;
    tern_graph *g = l->graph;
    float clip = tern_onnx_real(c, "clip", INFINITY);
    if (clip < INFINITY && which < 2) {
        x = tern_clip(g, x, -clip, clip);
    }

    const onnx_attribute *names = tern_onnx_attribute(c->node, "activations");
    int position = l->direction * (c->variant == RNN ? 1 : c->variant - 1) + which;
    int alphas = 0;
    int betas = 0;
    if (!names || position >= names->text_count) {
        return tern_unary(g, which == 0 && c->variant != RNN ? TERN_FN_SIGMOID : TERN_FN_TANH, x);
    }
    for (int i = 0; i < position; i++) {
        betas += strcasecmp(names->texts[i], "HardSigmoid") == 0;
        alphas += strcasecmp(names->texts[i], "HardSigmoid") == 0 || strcasecmp(names->texts[i], "LeakyRelu") == 0;
    }
    const char *name = names->texts[position];
    if (strcasecmp(name, "Sigmoid") == 0) {
        return tern_unary(g, TERN_FN_SIGMOID, x);
    }
    if (strcasecmp(name, "Tanh") == 0) {
        return tern_unary(g, TERN_FN_TANH, x);
    }
    if (strcasecmp(name, "Relu") == 0) {
        return tern_clip(g, x, 0, INFINITY);
    }
    if (strcasecmp(name, "LeakyRelu") == 0) {
        return tern_with(g, TERN_FN_LEAKY_RELU, x, draw(c, "activation_alpha", alphas, 0.01F));
    }
    if (strcasecmp(name, "HardSigmoid") != 0) {
        tern_refuse(c->job, "activation '%s' is not supported; use Sigmoid, Tanh, Relu, LeakyRelu or HardSigmoid",
                    name);
    }
    x = tern_with(g, TERN_FN_MUL, x, draw(c, "activation_alpha", alphas, 0.2F));
    return tern_clip(g, tern_with(g, TERN_FN_ADD, x, draw(c, "activation_beta", betas, 0.5F)), 0, 1);
}

/* ONNX orders the gates input, output, forget, candidate. */
static tern_value *lstm_gate(const layer *l, tern_value *all, int gate) {
    tern_value *x = gates(l, all, gate, 1);
    tern_value *peepholes = l->call->in[PEEPHOLES];
    if (peepholes) {
        x = tern_add(l->graph, x,
                     tern_mul(l->graph, l->cell, gates(l, tern_pick(l->graph, peepholes, 0, l->direction), gate, 1)));
    }
    return activate(l, 0, x);
}

static void lstm_step(layer *l, tern_value *input) {
    tern_graph *g = l->graph;
    tern_value *all = tern_add(g, input, tern_matmul(g, l->hidden, l->recurrence));
    tern_value *write = lstm_gate(l, all, 0);
    tern_value *keep =
        tern_onnx_int(l->call, "input_forget", 0) ? tern_sub(g, tern_real(g, 1), write) : lstm_gate(l, all, 2);
    l->cell = tern_add(g, tern_mul(g, keep, l->cell), tern_mul(g, write, activate(l, 1, gates(l, all, 3, 1))));
    l->hidden = tern_mul(g, lstm_gate(l, all, 1), activate(l, 2, l->cell));
}

/* ONNX orders the gates update, reset, candidate. */
static void gru_step(layer *l, tern_value *input) {
    tern_graph *g = l->graph;
    tern_value *both = activate(l, 0, tern_add(g, gates(l, input, 0, 2), tern_matmul(g, l->hidden, l->gate_part)));
    tern_value *update = gates(l, both, 0, 1);
    tern_value *reset = gates(l, both, 1, 1);
    bool reset_last = tern_onnx_int(l->call, "linear_before_reset", 0);
    tern_value *memory = tern_matmul(g, reset_last ? l->hidden : tern_mul(g, reset, l->hidden), l->candidate_part);
    if (l->candidate_bias) {
        memory = tern_add(g, memory, l->candidate_bias);
    }
    tern_value *candidate =
        activate(l, 1, tern_add(g, gates(l, input, 2, 1), reset_last ? tern_mul(g, reset, memory) : memory));
    l->hidden = tern_add(g, candidate, tern_mul(g, update, tern_sub(g, l->hidden, candidate)));
}

/* The input's share of the gates at every step, with all the bias that can be added ahead. */
static tern_value *project_input(layer *l) {
    const onnx_call *c = l->call;
    tern_graph *g = l->graph;
    tern_value *all =
        tern_matmul(g, c->in[INPUT], tern_swap_axes(g, tern_pick(g, c->in[WEIGHTS], 0, l->direction), 0, 1));
    if (!c->in[BIAS]) {
        return all;
    }
    tern_value *bias = tern_pick(g, c->in[BIAS], 0, l->direction);
    tern_value *second = gates(l, bias, c->variant, c->variant);
    if (c->variant == GRU) {
        l->candidate_bias = gates(l, second, 2, 1);
        second = tern_onnx_pad_with(c, gates(l, second, 0, 2), (tern_pad_params){.after = {(int)l->size}}, 0);
    }
    return tern_add(g, all, tern_add(g, gates(l, bias, 0, c->variant), second));
}

static tern_value *first_state(const layer *l, int input) {
    if (l->call->in[input]) {
        return tern_pick(l->graph, l->call->in[input], 0, l->direction);
    }
    return tern_broadcast(l->graph, tern_scalar(l->graph, l->call->in[INPUT]->type, 0), TERN_SHAPE(l->batch, l->size));
}

/* Which rows of the batch are still going at a step, or NULL if all are. */
static tern_value *active_rows(const layer *l, int64_t step) {
    if (!l->call->in[LENGTHS]) {
        return NULL;
    }
    tern_value *active =
        tern_less(l->graph, tern_integer(l->graph, step), tern_along(l->graph, l->call->in[LENGTHS], 0, 2));
    double all = 0;
    if (active->constant) {
        tern_is_scalar(tern_reduce(l->graph, active, TERN_REDUCE_MIN, 0), &all);
    }
    return all != 0 ? NULL : active;
}

/* Returns the hidden state of every step, as [steps, 1, batch, size]. */
static tern_value *unroll(layer *l, bool backwards) {
    const onnx_call *c = l->call;
    tern_graph *g = l->graph;
    tern_value *inputs = project_input(l);
    tern_value **results = TERN_NEW(c->job, tern_value *, l->steps);
    l->recurrence = tern_swap_axes(g, tern_pick(g, c->in[RECURRENCE], 0, l->direction), 0, 1);
    if (c->variant == GRU) {
        l->gate_part = gates(l, l->recurrence, 0, 2);
        l->candidate_part = gates(l, l->recurrence, 2, 1);
    }
    l->hidden = first_state(l, FIRST_HIDDEN);
    l->cell = first_state(l, FIRST_CELL);
    for (int64_t i = 0; i < l->steps; i++) {
        int64_t step = backwards ? l->steps - 1 - i : i;
        tern_value *input = tern_pick(g, inputs, 0, step);
        tern_value *hidden = l->hidden;
        tern_value *cell = l->cell;
        tern_value *active = active_rows(l, step);
        if (c->variant == LSTM) {
            lstm_step(l, input);
        }
        if (c->variant == GRU) {
            gru_step(l, input);
        }
        if (c->variant == RNN) {
            l->hidden = activate(l, 0, tern_add(g, input, tern_matmul(g, hidden, l->recurrence)));
        }
        results[step] = tern_raise_rank(g, active ? tern_where(g, active, l->hidden, tern_real(g, 0)) : l->hidden, 4);
        if (active) {
            l->hidden = tern_where(g, active, l->hidden, hidden);
            l->cell = tern_where(g, active, l->cell, cell);
        }
    }
    return tern_concat(g, results, (int)l->steps, 0);
}

/* Each of these is [directions, batch, size], and the first has one for each step. Only an LSTM's cell is of use. */
typedef struct states {
    tern_value *all, *last_hidden, *last_cell;
} states;

static states unroll_directions(layer l, int travel) {
    tern_graph *g = l.graph;
    int directions = travel == BOTH ? 2 : 1;
    tern_value *sequences[2];
    tern_value *hidden[2];
    tern_value *cells[2];
    for (; l.direction < directions; l.direction++) {
        sequences[l.direction] = unroll(&l, travel == REVERSE || l.direction == 1);
        hidden[l.direction] = tern_unsqueeze(g, l.hidden, 0);
        cells[l.direction] = tern_unsqueeze(g, l.cell, 0);
    }
    return (states){tern_concat(g, sequences, directions, 1), tern_concat(g, hidden, directions, 0),
                    tern_concat(g, cells, directions, 0)};
}

/* ---- As one step ---- */

static bool has_usual_cell(const onnx_call *c) {
    const onnx_attribute *names = tern_onnx_attribute(c->node, "activations");
    int each = c->variant == RNN ? 1 : c->variant - 1;
    for (int i = 0; names && i < names->text_count; i++) {
        if (strcasecmp(names->texts[i], i % each == 0 && c->variant != RNN ? "Sigmoid" : "Tanh") != 0) {
            return false;
        }
    }
    return !c->in[PEEPHOLES] && tern_onnx_real(c, "clip", INFINITY) == INFINITY &&
           !tern_onnx_int(c, "input_forget", 0) && (c->variant != GRU || tern_onnx_int(c, "linear_before_reset", 0));
}

/* `recur` takes only the plain form, and only small layers: with more units or rows, each step's product is worth
 * sharing among all threads, and its other costs matter little. */
static bool suits_one_step(const layer *l) {
    enum { MOST_ROWS = 6 };
    tern_value *const *in = l->call->in;
    for (int i = 0; i <= PEEPHOLES; i++) {
        if (in[i] && in[i]->count) {
            return false;
        }
    }
    bool is_small = l->size > 0 && l->size <= TERN_MOST_UNITS && l->batch <= MOST_ROWS;
    bool has_fixed_weights = in[RECURRENCE]->constant && (!in[BIAS] || in[BIAS]->constant);
    return l->steps > 1 && is_small && has_fixed_weights && !in[INPUT]->constant && has_usual_cell(l->call) &&
           !active_rows(l, l->steps - 1);
}

static tern_value *or_zeros(const onnx_call *c, int input, tern_shape shape) {
    return c->in[input] ? c->in[input] : tern_broadcast(c->graph, tern_scalar(c->graph, c->in[INPUT]->type, 0), shape);
}

static states recur_directions(const layer *l, int travel) {
    const onnx_call *c = l->call;
    tern_graph *g = l->graph;
    int64_t directions = travel == BOTH ? 2 : 1;
    int64_t width = c->variant * l->size;
    tern_shape by_gate = TERN_SHAPE(c->variant, l->size);
    tern_shape state_shape = TERN_SHAPE(directions, l->batch, l->size);
    tern_value *bias = or_zeros(c, BIAS, TERN_SHAPE(directions, 2 * width));

    tern_value *given = tern_matmul(g, c->in[INPUT], tern_swap_axes(g, tern_merge_axes(g, c->in[WEIGHTS], 0, 2), 0, 1));
    given = tern_add(g, given, tern_merge_axes(g, gates(l, bias, 0, c->variant), 0, 2));
    given = tern_swap_axes(g, tern_split_axis(g, given, 2, TERN_SHAPE(directions, width)), 1, 2);
    tern_value *first[] = {tern_unsqueeze(g, or_zeros(c, FIRST_HIDDEN, state_shape), 0),
                           tern_unsqueeze(g, or_zeros(c, FIRST_CELL, state_shape), 0)};
    tern_params params = {.recur = {(tern_cell)c->variant, travel == REVERSE}};
    tern_value *all = TERN_EMIT(g, TERN_OP_RECUR, &params, given, tern_split_axis(g, c->in[RECURRENCE], 1, by_gate),
                                tern_split_axis(g, gates(l, bias, c->variant, c->variant), 1, by_gate),
                                tern_concat(g, first, c->variant == LSTM ? 2 : 1, 0));

    tern_value *ends[2];
    for (int direction = 0; direction < directions; direction++) {
        int64_t last = travel == REVERSE || direction == 1 ? 0 : l->steps - 1;
        ends[direction] = tern_slice(g, tern_pick(g, all, 0, last), 0, direction, 1, 1);
    }
    return (states){tern_slice(g, all, 0, 0, l->steps, 1), tern_concat(g, ends, (int)directions, 0),
                    tern_pick(g, all, 0, tern_dim(all, 0) - 1)};
}

/* ---- The operator ---- */

static void expect_shape(const onnx_call *c, int input, tern_shape shape) {
    if (c->in[input] && !tern_shape_equal(&c->in[input]->shape, &shape)) {
        tern_refuse(c->job, "input '%s' must be %s, not %s", c->node->inputs[input], tern_shape_text(&shape).text,
                    TERN_SHAPE_OF(c->in[input]));
    }
}

static void put_time_first(onnx_call *c, int input, int batch_axis) {
    tern_value *value = c->in[input];
    if (value && tern_rank(value) == 3) {
        c->in[input] = tern_swap_axes(c->graph, value, 0, batch_axis);
    }
}

static tern_value *recurrent(onnx_call *c) {
    tern_graph *g = c->graph;
    int travel = tern_onnx_choice(c, "direction", "forward reverse bidirectional");
    int directions = travel == BOTH ? 2 : 1;
    int batch_axis = tern_onnx_int(c, "layout", 0) ? 1 : 0;
    if (tern_rank(c->in[INPUT]) != 3 || tern_elements(c->in[INPUT]) == 0 || tern_rank(c->in[RECURRENCE]) != 3) {
        tern_refuse(c->job, "the input (%s) and the weights must have 3 axes, and not be empty",
                    TERN_SHAPE_OF(c->in[INPUT]));
    }
    put_time_first(c, INPUT, batch_axis);
    put_time_first(c, FIRST_HIDDEN, batch_axis);
    put_time_first(c, FIRST_CELL, batch_axis);

    int64_t steps = tern_dim(c->in[INPUT], 0);
    int64_t batch = tern_dim(c->in[INPUT], 1);
    int64_t size = tern_dim(c->in[RECURRENCE], 2);
    if (steps > TERN_MAX_TIME_STEPS) {
        tern_refuse(c->job,
                    "it has %lld time steps, and the limit is %d; export fewer, and carry the state between runs",
                    (long long)steps, TERN_MAX_TIME_STEPS);
    }
    expect_shape(c, WEIGHTS, TERN_SHAPE(directions, c->variant * size, tern_dim(c->in[INPUT], 2)));
    expect_shape(c, RECURRENCE, TERN_SHAPE(directions, c->variant * size, size));
    expect_shape(c, BIAS, TERN_SHAPE(directions, size * c->variant * 2));
    expect_shape(c, LENGTHS, TERN_SHAPE(batch));
    expect_shape(c, FIRST_HIDDEN, TERN_SHAPE(directions, batch, size));
    expect_shape(c, FIRST_CELL, TERN_SHAPE(directions, batch, size));
    expect_shape(c, PEEPHOLES, TERN_SHAPE(directions, 3 * size));

    layer l = {.call = c, .graph = g, .steps = steps, .batch = batch, .size = size};
    states result = suits_one_step(&l) ? recur_directions(&l, travel) : unroll_directions(l, travel);
    c->out[1] = tern_swap_axes(g, result.last_hidden, 0, batch_axis);
    c->out[2] = tern_swap_axes(g, result.last_cell, 0, batch_axis);
    return batch_axis ? tern_transpose(g, result.all, (tern_order){{2, 0, 1, 3}}) : result.all;
}

static const char limits[] = "Activations: Sigmoid, Tanh, Relu, LeakyRelu, HardSigmoid";

const onnx_operator tern_onnx_recurrent[] = {
    {"GRU", 3, recurrent, GRU, limits},
    {"LSTM", 3, recurrent, LSTM, limits},
    {"RNN", 3, recurrent, RNN, limits},
    {0},
};
