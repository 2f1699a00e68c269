/* RNN, GRU and LSTM. The input's contribution to the gates is one GEMM for all time steps. The recurrence is one
 * `recur` primitive for small layers with the usual cell, and is otherwise unrolled.
 *
 * Weights and biases hold their gates side by side, each `size` wide. A bias has two such sets:
 *     RNN    | hidden |
 *     GRU    | update | reset  | candidate |
 *     LSTM   | input  | output | forget    | candidate |
 *     bias   | the gates, for the input | the gates, for the recurrence | */
#include "onnx/ops/quantized.h"

#include "base/model_limits.h"
#include <math.h>
#include <string.h>

/* The operator's variant. Each is also the cell's number of gates. */
enum { RNN = TERN_CELL_RNN, GRU = TERN_CELL_GRU, LSTM = TERN_CELL_LSTM };
enum { INPUT, WEIGHTS, RECURRENCE, BIAS, LENGTHS, FIRST_HIDDEN, FIRST_CELL, PEEPHOLES };
enum { FORWARD, REVERSE, BOTH };
enum { LSTM_INPUT, LSTM_OUTPUT, LSTM_FORGET, LSTM_CANDIDATE };
enum { GRU_UPDATE, GRU_RESET, GRU_CANDIDATE };

/* What each of a direction's activations is applied to; ONNX calls them f, g and h. An RNN has only the first, and a
 * GRU the first two. */
enum { FOR_GATES, FOR_CANDIDATE, FOR_CELL };

typedef struct layer {
    const onnx_call *call;
    tern_graph *graph;
    int64_t time_steps;
    int64_t batch;
    int64_t size;       /* The number of hidden units. */
    bool rounds_hidden; /* Whether each time step first rounds the hidden state to 8 bits. */

    /* The rest is for unrolling. */
    int direction;                 /* Which of the weights' directions. */
    tern_value *recurrence;        /* [size, gates * size] */
    tern_value *gate_weights;      /* A GRU's recurrence for its update and reset gates. */
    tern_value *candidate_weights; /* A GRU's recurrence for its candidate. */
    tern_value *candidate_bias;    /* The bias that goes with it, or NULL. */
    tern_value *hidden;            /* The state so far, as [batch, size]. */
    tern_value *cell;
} layer;

static int activations_per_direction(const onnx_call *c) {
    return c->variant == RNN ? 1 : c->variant - 1;
}

/* ---- Unrolled ---- */

/* Takes `count` neighbouring gates from the last axis. */
static tern_value *slice_gates(const layer *l, tern_value *all, int first, int count) {
    return tern_slice(l->graph, all, tern_rank(all) - 1, first * l->size, count * l->size, 1);
}

/* Reads activation_alpha or activation_beta. These lists have entries only for the activations that take one. */
static float activation_parameter(const onnx_call *c, const char *name, int position, float absent) {
    const onnx_attribute *list = tern_onnx_attribute(c->node, name);
    return list && position < list->real_count ? list->reals[position] : absent;
}

/* Applies the current direction's activation for `role`, which is FOR_GATES, FOR_CANDIDATE or FOR_CELL. */
static tern_value *activate(const layer *l, int role, tern_value *x) {
    const onnx_call *c = l->call;
    tern_graph *g = l->graph;
    float clip = tern_onnx_real(c, "clip", INFINITY);
    if (clip < INFINITY && role != FOR_CELL) {
        x = tern_clip(g, x, -clip, clip);
    }

    const onnx_attribute *names = tern_onnx_attribute(c->node, "activations");
    int position = l->direction * activations_per_direction(c) + role;
    int alphas = 0;
    int betas = 0;
    if (!names || position >= names->text_count) {
        return tern_unary(g, role == FOR_GATES && c->variant != RNN ? TERN_FN_SIGMOID : TERN_FN_TANH, x);
    }
    for (int i = 0; i < position; i++) {
        if (strcasecmp(names->texts[i], "HardSigmoid") == 0) {
            alphas++;
            betas++;
        } else if (strcasecmp(names->texts[i], "LeakyRelu") == 0) {
            alphas++;
        }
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
        return tern_with(g, TERN_FN_LEAKY_RELU, x, activation_parameter(c, "activation_alpha", alphas, 0.01F));
    }
    if (strcasecmp(name, "HardSigmoid") != 0) {
        tern_refuse(c->job, "activation '%s' is not supported; use Sigmoid, Tanh, Relu, LeakyRelu or HardSigmoid",
                    name);
    }
    x = tern_with(g, TERN_FN_MUL, x, activation_parameter(c, "activation_alpha", alphas, 0.2F));
    return tern_clip(g, tern_with(g, TERN_FN_ADD, x, activation_parameter(c, "activation_beta", betas, 0.5F)), 0, 1);
}

/* Activates one gate, after adding its peephole connection to the cell, if it has one. */
static tern_value *lstm_gate(const layer *l, tern_value *all, int gate) {
    tern_value *x = slice_gates(l, all, gate, 1);
    tern_value *peepholes = l->call->in[PEEPHOLES];
    if (peepholes) {
        tern_value *weights = slice_gates(l, tern_pick(l->graph, peepholes, 0, l->direction), gate, 1);
        x = tern_add(l->graph, x, tern_mul(l->graph, l->cell, weights));
    }
    return activate(l, FOR_GATES, x);
}

/* Dynamic quantisation, and back to reals. */
static tern_value *rounded_to_8_bits(const onnx_call *c, tern_value *x) {
    onnx_call own = *c;
    own.in = (tern_value *[ONNX_SLOTS]){x};
    own.out = (tern_value *[ONNX_SLOTS]){NULL};
    tern_value *levels = tern_onnx_quantize_to_fit(&own);
    return tern_onnx_dequantize_operand(c, levels, (onnx_encoding){own.out[1], own.out[2], 1});
}

/* Advances the state by one time step. `input` is that time step of project_input's result. */
static void lstm_cell(layer *l, tern_value *input) {
    tern_graph *g = l->graph;
    tern_value *hidden = l->rounds_hidden ? rounded_to_8_bits(l->call, l->hidden) : l->hidden;
    tern_value *all = tern_add(g, input, tern_matmul(g, hidden, l->recurrence));
    tern_value *input_gate = lstm_gate(l, all, LSTM_INPUT);
    bool is_coupled = tern_onnx_int(l->call, "input_forget", 0);
    tern_value *forget_gate = is_coupled ? tern_sub(g, tern_real(g, 1), input_gate) : lstm_gate(l, all, LSTM_FORGET);
    tern_value *kept = tern_mul(g, forget_gate, l->cell);
    tern_value *candidate = activate(l, FOR_CANDIDATE, slice_gates(l, all, LSTM_CANDIDATE, 1));
    l->cell = tern_add(g, kept, tern_mul(g, input_gate, candidate));
    tern_value *output_gate = lstm_gate(l, all, LSTM_OUTPUT);
    l->hidden = tern_mul(g, output_gate, activate(l, FOR_CELL, l->cell));
}

/* The same for a GRU. linear_before_reset moves the reset gate from before the candidate's GEMM to after it. */
static void gru_cell(layer *l, tern_value *input) {
    tern_graph *g = l->graph;
    tern_value *gate_input = slice_gates(l, input, GRU_UPDATE, 2);
    tern_value *both = activate(l, FOR_GATES, tern_add(g, gate_input, tern_matmul(g, l->hidden, l->gate_weights)));
    tern_value *update = slice_gates(l, both, GRU_UPDATE, 1);
    tern_value *reset = slice_gates(l, both, GRU_RESET, 1);
    bool reset_last = tern_onnx_int(l->call, "linear_before_reset", 0);
    tern_value *memory = tern_matmul(g, reset_last ? l->hidden : tern_mul(g, reset, l->hidden), l->candidate_weights);
    if (l->candidate_bias) {
        memory = tern_add(g, memory, l->candidate_bias);
    }
    tern_value *candidate_input = slice_gates(l, input, GRU_CANDIDATE, 1);
    if (reset_last) {
        memory = tern_mul(g, reset, memory);
    }
    tern_value *candidate = activate(l, FOR_CANDIDATE, tern_add(g, candidate_input, memory));
    l->hidden = tern_add(g, candidate, tern_mul(g, update, tern_sub(g, l->hidden, candidate)));
}

/* Returns the input's contribution to the gates at every time step, with both biases added. The exception is a GRU's
 * recurrent bias for its candidate, which the reset gate may multiply; that is left in `candidate_bias`. */
static tern_value *project_input(layer *l) {
    const onnx_call *c = l->call;
    tern_graph *g = l->graph;
    tern_value *all =
        tern_matmul(g, c->in[INPUT], tern_swap_axes(g, tern_pick(g, c->in[WEIGHTS], 0, l->direction), 0, 1));
    if (!c->in[BIAS]) {
        return all;
    }
    tern_value *bias = tern_pick(g, c->in[BIAS], 0, l->direction);
    tern_value *recurrent_bias = slice_gates(l, bias, c->variant, c->variant);
    if (c->variant == GRU) {
        l->candidate_bias = slice_gates(l, recurrent_bias, GRU_CANDIDATE, 1);
        recurrent_bias =
            tern_onnx_pad_with(c, slice_gates(l, recurrent_bias, 0, 2), (tern_pad_params){.after = {(int)l->size}}, 0);
    }
    return tern_add(g, all, tern_add(g, slice_gates(l, bias, 0, c->variant), recurrent_bias));
}

static tern_value *first_state(const layer *l, int input) {
    if (l->call->in[input]) {
        return tern_pick(l->graph, l->call->in[input], 0, l->direction);
    }
    return tern_broadcast(l->graph, tern_scalar(l->graph, l->call->in[INPUT]->type, 0), TERN_SHAPE(l->batch, l->size));
}

/* Returns a mask of the batch's rows whose sequences have not ended by the time step `time`, or NULL if all are known
 * to be active. */
static tern_value *active_rows(const layer *l, int64_t time) {
    if (!l->call->in[LENGTHS]) {
        return NULL;
    }
    tern_value *active =
        tern_less(l->graph, tern_integer(l->graph, time), tern_along(l->graph, l->call->in[LENGTHS], 0, 2));
    double all_active = 0;
    if (active->constant) {
        tern_is_scalar(tern_reduce(l->graph, active, TERN_REDUCE_MIN, 0), &all_active);
    }
    return all_active != 0 ? NULL : active;
}

/* Unrolls one direction. Returns the hidden state of every time step, as [time steps, 1, batch, size]. A row whose
 * sequence has ended gives zeros, and keeps its state. */
static tern_value *unroll(layer *l, bool backwards) {
    const onnx_call *c = l->call;
    tern_graph *g = l->graph;
    tern_value *inputs = project_input(l);
    tern_value **results = TERN_NEW(c->job, tern_value *, l->time_steps);
    l->recurrence = tern_swap_axes(g, tern_pick(g, c->in[RECURRENCE], 0, l->direction), 0, 1);
    if (c->variant == GRU) {
        l->gate_weights = slice_gates(l, l->recurrence, GRU_UPDATE, 2);
        l->candidate_weights = slice_gates(l, l->recurrence, GRU_CANDIDATE, 1);
    }
    l->hidden = first_state(l, FIRST_HIDDEN);
    l->cell = first_state(l, FIRST_CELL);
    for (int64_t i = 0; i < l->time_steps; i++) {
        int64_t time = backwards ? l->time_steps - 1 - i : i;
        tern_value *input = tern_pick(g, inputs, 0, time);
        tern_value *previous_hidden = l->hidden;
        tern_value *previous_cell = l->cell;
        tern_value *active = active_rows(l, time);
        if (c->variant == LSTM) {
            lstm_cell(l, input);
        }
        if (c->variant == GRU) {
            gru_cell(l, input);
        }
        if (c->variant == RNN) {
            l->hidden = activate(l, FOR_GATES, tern_add(g, input, tern_matmul(g, previous_hidden, l->recurrence)));
        }
        results[time] = tern_raise_rank(g, active ? tern_where(g, active, l->hidden, tern_real(g, 0)) : l->hidden, 4);
        if (active) {
            l->hidden = tern_where(g, active, l->hidden, previous_hidden);
            l->cell = tern_where(g, active, l->cell, previous_cell);
        }
    }
    return tern_concat(g, results, (int)l->time_steps, 0);
}

/* The operator's three outputs. */
typedef struct states {
    tern_value *all;         /* [time steps, directions, batch, size] */
    tern_value *last_hidden; /* [directions, batch, size] */
    tern_value *last_cell;   /* The same shape. It has a meaning only for an LSTM. */
} states;

static states unroll_directions(layer l, int direction_mode) {
    tern_graph *g = l.graph;
    int directions = direction_mode == BOTH ? 2 : 1;
    tern_value *sequences[2];
    tern_value *hidden[2];
    tern_value *cells[2];
    for (; l.direction < directions; l.direction++) {
        sequences[l.direction] = unroll(&l, direction_mode == REVERSE || l.direction == 1);
        hidden[l.direction] = tern_unsqueeze(g, l.hidden, 0);
        cells[l.direction] = tern_unsqueeze(g, l.cell, 0);
    }
    return (states){tern_concat(g, sequences, directions, 1), tern_concat(g, hidden, directions, 0),
                    tern_concat(g, cells, directions, 0)};
}

/* ---- As one `recur` primitive ---- */

/* Whether the cell is the one that `recur` computes: the default activations, no peepholes, clipping or coupled gates,
 * and for a GRU, linear_before_reset. */
static bool has_usual_cell(const onnx_call *c) {
    const onnx_attribute *names = tern_onnx_attribute(c->node, "activations");
    int per_direction = activations_per_direction(c);
    for (int i = 0; names && i < names->text_count; i++) {
        bool is_gate = i % per_direction == FOR_GATES && c->variant != RNN;
        if (strcasecmp(names->texts[i], is_gate ? "Sigmoid" : "Tanh") != 0) {
            return false;
        }
    }
    if (c->in[PEEPHOLES] || tern_onnx_real(c, "clip", INFINITY) != INFINITY || tern_onnx_int(c, "input_forget", 0)) {
        return false;
    }
    return c->variant != GRU || tern_onnx_int(c, "linear_before_reset", 0);
}

/* `recur` takes only the usual cell, and only small layers: with more units or rows, each time step's GEMM is worth
 * sharing among all threads, and the overhead of unrolling matters little. */
static bool suits_recur(const layer *l) {
    enum { MOST_ROWS = 6 };
    tern_value *const *in = l->call->in;
    for (int i = 0; i <= PEEPHOLES; i++) {
        if (in[i] && in[i]->count) {
            return false;
        }
    }
    bool is_small = l->size > 0 && l->size <= TERN_MOST_UNITS && l->batch <= MOST_ROWS;
    bool has_fixed_weights = in[RECURRENCE]->constant && (!in[BIAS] || in[BIAS]->constant);
    return l->time_steps > 1 && !l->rounds_hidden && is_small && has_fixed_weights && !in[INPUT]->constant &&
           has_usual_cell(l->call) && !active_rows(l, l->time_steps - 1);
}

static tern_value *or_zeros(const onnx_call *c, int input, tern_shape shape) {
    return c->in[input] ? c->in[input] : tern_broadcast(c->graph, tern_scalar(c->graph, c->in[INPUT]->type, 0), shape);
}

static states recur_directions(const layer *l, int direction_mode) {
    const onnx_call *c = l->call;
    tern_graph *g = l->graph;
    int64_t directions = direction_mode == BOTH ? 2 : 1;
    int64_t width = c->variant * l->size;
    tern_shape by_gate = TERN_SHAPE(c->variant, l->size);
    tern_shape state_shape = TERN_SHAPE(directions, l->batch, l->size);
    tern_value *bias = or_zeros(c, BIAS, TERN_SHAPE(directions, 2 * width));

    tern_value *projected =
        tern_matmul(g, c->in[INPUT], tern_swap_axes(g, tern_merge_axes(g, c->in[WEIGHTS], 0, 2), 0, 1));
    projected = tern_add(g, projected, tern_merge_axes(g, slice_gates(l, bias, 0, c->variant), 0, 2));
    projected = tern_swap_axes(g, tern_split_axis(g, projected, 2, TERN_SHAPE(directions, width)), 1, 2);
    tern_value *initial_states[] = {tern_unsqueeze(g, or_zeros(c, FIRST_HIDDEN, state_shape), 0),
                                    tern_unsqueeze(g, or_zeros(c, FIRST_CELL, state_shape), 0)};
    tern_params params = {.recur = {(tern_cell)c->variant, direction_mode == REVERSE}};
    tern_value *all = TERN_EMIT(g, TERN_OP_RECUR, &params, projected, tern_split_axis(g, c->in[RECURRENCE], 1, by_gate),
                                tern_split_axis(g, slice_gates(l, bias, c->variant, c->variant), 1, by_gate),
                                tern_concat(g, initial_states, c->variant == LSTM ? 2 : 1, 0));

    tern_value *last_hidden[2];
    for (int direction = 0; direction < directions; direction++) {
        bool backwards = direction_mode == REVERSE || direction == 1;
        int64_t last = backwards ? 0 : l->time_steps - 1;
        last_hidden[direction] = tern_slice(g, tern_pick(g, all, 0, last), 0, direction, 1, 1);
    }
    /* For an LSTM, `recur` puts the last cell after the hidden states. */
    return (states){tern_slice(g, all, 0, 0, l->time_steps, 1), tern_concat(g, last_hidden, (int)directions, 0),
                    tern_pick(g, all, 0, tern_dim(all, 0) - 1)};
}

/* ---- The operator ---- */

static void expect_shape(const onnx_call *c, int input, tern_shape shape) {
    if (c->in[input] && !tern_shape_equal(&c->in[input]->shape, &shape)) {
        tern_refuse(c->job, "input '%s' must be %s, not %s", c->node->inputs[input], tern_shape_text(&shape).text,
                    TERN_SHAPE_OF(c->in[input]));
    }
}

/* Undoes ONNX's batch-first layout, by moving an input's batch to axis 1. `swapped_axis` is 1 for that layout, and
 * otherwise 0, which moves nothing. */
static void put_time_first(onnx_call *c, int input, int swapped_axis) {
    tern_value *value = c->in[input];
    if (value && tern_rank(value) == 3) {
        c->in[input] = tern_swap_axes(c->graph, value, 0, swapped_axis);
    }
}

static tern_value *lower_layer(onnx_call *c, bool rounds_hidden) {
    tern_graph *g = c->graph;
    int direction_mode = tern_onnx_choice(c, "direction", "forward reverse bidirectional");
    int directions = direction_mode == BOTH ? 2 : 1;
    int swapped_axis = tern_onnx_int(c, "layout", 0) ? 1 : 0;
    if (tern_rank(c->in[INPUT]) != 3 || tern_elements(c->in[INPUT]) == 0 || tern_rank(c->in[RECURRENCE]) != 3) {
        tern_refuse(c->job, "the input (%s) and the weights must have 3 axes, and not be empty",
                    TERN_SHAPE_OF(c->in[INPUT]));
    }
    put_time_first(c, INPUT, swapped_axis);
    put_time_first(c, FIRST_HIDDEN, swapped_axis);
    put_time_first(c, FIRST_CELL, swapped_axis);

    int64_t time_steps = tern_dim(c->in[INPUT], 0);
    int64_t batch = tern_dim(c->in[INPUT], 1);
    int64_t size = tern_dim(c->in[RECURRENCE], 2);
    if (time_steps > TERN_MAX_TIME_STEPS) {
        tern_refuse(c->job,
                    "it has %lld time steps, and the limit is %d; export fewer, and carry the state between runs",
                    (long long)time_steps, TERN_MAX_TIME_STEPS);
    }
    expect_shape(c, WEIGHTS, TERN_SHAPE(directions, c->variant * size, tern_dim(c->in[INPUT], 2)));
    expect_shape(c, RECURRENCE, TERN_SHAPE(directions, c->variant * size, size));
    expect_shape(c, BIAS, TERN_SHAPE(directions, size * c->variant * 2));
    expect_shape(c, LENGTHS, TERN_SHAPE(batch));
    expect_shape(c, FIRST_HIDDEN, TERN_SHAPE(directions, batch, size));
    expect_shape(c, FIRST_CELL, TERN_SHAPE(directions, batch, size));
    expect_shape(c, PEEPHOLES, TERN_SHAPE(directions, 3 * size));

    layer l = {
        .call = c, .graph = g, .time_steps = time_steps, .batch = batch, .size = size, .rounds_hidden = rounds_hidden};
    states result = suits_recur(&l) ? recur_directions(&l, direction_mode) : unroll_directions(l, direction_mode);
    c->out[1] = tern_swap_axes(g, result.last_hidden, 0, swapped_axis);
    c->out[2] = tern_swap_axes(g, result.last_cell, 0, swapped_axis);
    return swapped_axis ? tern_transpose(g, result.all, (tern_order){{2, 0, 1, 3}}) : result.all;
}

static tern_value *recurrent(onnx_call *c) {
    return lower_layer(c, false);
}

/* From ONNX Runtime's [directions, depth, gates * size], with a scale for each direction or each column. */
static tern_value *dequantised_weights(const onnx_call *c, int input, int scales_input) {
    tern_graph *g = c->graph;
    tern_value *levels = tern_onnx_fixed(c, input);
    if (c->node->input_count < scales_input + 2 || tern_rank(levels) != 3) {
        tern_refuse(c->job, "its weights must have 3 axes, with scales and zero points");
    }
    tern_value *encoding[2];
    for (int i = 0; i < 2; i++) {
        encoding[i] = tern_cast(g, tern_onnx_fixed(c, scales_input + i), TERN_FLOAT32);
        while (tern_rank(encoding[i]) < 3) {
            encoding[i] = tern_unsqueeze(g, encoding[i], tern_rank(encoding[i]) > 0 ? 1 : 0);
        }
    }
    tern_value *weights = tern_mul(g, tern_sub(g, tern_cast(g, levels, TERN_FLOAT32), encoding[1]), encoding[0]);
    return tern_swap_axes(g, weights, 1, 2);
}

/* ONNX Runtime's DynamicQuantizeLSTM, which rounds the whole input once, and the hidden state at each time step. */
tern_value *tern_onnx_quantized_lstm(onnx_call *c) {
    enum { WEIGHT_SCALES = PEEPHOLES + 1, RECURRENCE_SCALES = WEIGHT_SCALES + 2 };
    tern_onnx_refuse_counts(c);
    c->variant = LSTM;
    c->in[WEIGHTS] = dequantised_weights(c, WEIGHTS, WEIGHT_SCALES);
    c->in[RECURRENCE] = dequantised_weights(c, RECURRENCE, RECURRENCE_SCALES);
    c->in[INPUT] = rounded_to_8_bits(c, c->in[INPUT]);
    return lower_layer(c, true);
}

static const char limits[] = "Activations: Sigmoid, Tanh, Relu, LeakyRelu, HardSigmoid";

const onnx_operator tern_onnx_recurrent[] = {
    {"GRU", 3, recurrent, GRU, limits},
    {"LSTM", 3, recurrent, LSTM, limits},
    {"RNN", 3, recurrent, RNN, limits},
    {0},
};
