/* A whole RNN, GRU or LSTM layer as one step. Each direction of each row of the batch is a sequence, which one thread
 * runs from end to end, so threads never wait for each other within it.
 *
 * The input's share of the gates is already computed. Each time step adds the hidden state's share, a GEMM of one row.
 * The packed weights of one direction, where each gate's units are padded to whole panels:
 *
 *     bias     gate 0 [u0 u1 ...]  gate 1 [u0 u1 ...] ...
 *     gate 0   panel 0: h0[u0 .. u15] h1[u0 .. u15] ...   panel 1: h0[u16 .. u31] ...     h counts the hidden state.
 *     gate 1   ... */
#include "cpu/task.h"

#include <string.h>

/* The units of one gate, padded to whole panels. */
static int64_t gate_pitch(const tern_step *step) {
    return tern_round_up(step->outputs->view.shape.dims[3], TERN_PANEL);
}

/* The padded units of all gates. A kind of cell is numbered by its count of gates. */
static int64_t padded_gates(const tern_step *step) {
    return step->params.recur.cell * gate_pitch(step);
}

static int64_t direction_floats(const tern_step *step) {
    return padded_gates(step) * (1 + step->outputs->view.shape.dims[3]);
}

static tern_needs needs(const tern_step *step, const tern_target *target) {
    (void)target;
    return (tern_needs){.kernel = "panels",
                        .inputs = {TERN_LAYOUT_LINES, TERN_LAYOUT_PREPACKED, TERN_LAYOUT_PREPACKED, TERN_LAYOUT_LINES},
                        .outputs = {TERN_LAYOUT_LINES},
                        .packed_bytes =
                            (size_t)(step->outputs->view.shape.dims[1] * direction_floats(step)) * sizeof(float),
                        .packing = {"gates", {step->params.recur.cell}}};
}

static tern_status prepare(tern_cpu_task *task, float *staging, tern_error *error) {
    const tern_step *step = &task->step;
    const int64_t units = out_dims(task)[3];
    const int64_t pitch = gate_pitch(step);
    const int64_t direction_stride = direction_floats(step);
    const tern_array *bias = step->inputs[TERN_BIAS].constant;
    tern_array packed_bias = {
        .type = TERN_FLOAT32, .data = task->packed, .view = {bias->view.shape, {direction_stride, pitch, 1}, 0}};
    tern_array_copy(&packed_bias, bias);
    /* One strided copy fills the same panel of every gate and direction. */
    for (int64_t first = 0; first < units; first += TERN_PANEL) {
        int64_t count = tern_min(TERN_PANEL, units - first);
        tern_array filters = tern_array_slice(step->inputs[TERN_WEIGHTS].constant, 2, first, count, 1);
        tern_array panels = {.type = TERN_FLOAT32,
                             .data = task->packed + padded_gates(step) + first * units,
                             .view = {filters.view.shape, {direction_stride, pitch * units, 1, TERN_PANEL}, 0}};
        tern_array_copy(&panels, &filters);
    }
    (void)staging, (void)error;
    return TERN_OK;
}

typedef struct sequence {
    _Alignas(64) float gates[TERN_CELL_LSTM * TERN_MOST_UNITS]; /* They start as the hidden state's share. */
    float hidden[TERN_MOST_UNITS];
    float cell[TERN_MOST_UNITS];
    const tern_kernels *kernels;
    int64_t units;
    int64_t pitch; /* Between gates. */
} sequence;

/* x = function(x, y), for each unit. */
static void apply(const sequence *s, tern_function function, float *x, float *y) {
    tern_block arguments[] = {{x, 0, 1}, {y, 0, 1}};
    s->kernels->on_reals(function, arguments[0], arguments, (tern_extent){1, s->units});
}

/* Adds the input's share to the first `count` gates. */
static void add_input_share(sequence *s, float *input_share, int count) {
    tern_block terms[] = {{s->gates, s->pitch, 1}, {input_share, s->units, 1}};
    s->kernels->on_reals(TERN_FN_ADD, terms[0], terms, (tern_extent){count, s->units});
}

/* Applies a sigmoid or tanh to `count` gates. */
static void activate(const sequence *s, tern_function function, float *to, float *from, int count) {
    s->kernels->on_reals(function, (tern_block){to, s->pitch, 1}, &(tern_block){from, s->pitch, 1},
                         (tern_extent){count, s->units});
}

static void advance_rnn(sequence *s, float *input_share) {
    add_input_share(s, input_share, 1);
    activate(s, TERN_FN_TANH, s->hidden, s->gates, 1);
}

/* With x and h for the input's and the hidden state's shares:
 *     candidate = tanh(reset * h + x)
 *     hidden = (hidden - candidate) * update + candidate */
static void advance_gru(sequence *s, float *input_share) {
    float *update = s->gates;
    float *reset = update + s->pitch;
    float *candidate = reset + s->pitch;
    add_input_share(s, input_share, 2);
    activate(s, TERN_FN_SIGMOID, s->gates, s->gates, 2);
    apply(s, TERN_FN_MUL, candidate, reset);
    apply(s, TERN_FN_ADD, candidate, input_share + 2 * s->units);
    activate(s, TERN_FN_TANH, candidate, candidate, 1);
    apply(s, TERN_FN_SUB, s->hidden, candidate);
    apply(s, TERN_FN_MUL, s->hidden, update);
    apply(s, TERN_FN_ADD, s->hidden, candidate);
}

/* The gates are in ONNX's order.
 *     cell = cell * forget_gate + candidate * input_gate
 *     hidden = tanh(cell) * output_gate */
static void advance_lstm(sequence *s, float *input_share) {
    float *input_gate = s->gates;
    float *output_gate = input_gate + s->pitch;
    float *forget_gate = output_gate + s->pitch;
    float *candidate = forget_gate + s->pitch;
    add_input_share(s, input_share, 4);
    activate(s, TERN_FN_SIGMOID, s->gates, s->gates, 3);
    activate(s, TERN_FN_TANH, candidate, candidate, 1);
    apply(s, TERN_FN_MUL, candidate, input_gate);
    apply(s, TERN_FN_MUL, s->cell, forget_gate);
    apply(s, TERN_FN_ADD, s->cell, candidate);
    activate(s, TERN_FN_TANH, s->hidden, s->cell, 1);
    apply(s, TERN_FN_MUL, s->hidden, output_gate);
}

/* Sets the gates to bias + hidden x weights. Every other time step takes the panels in reverse, and so starts with
 * those that are still in the nearest cache. */
static void multiply_hidden(const tern_cpu_task *task, sequence *s, const float *packed, bool in_reverse) {
    const int64_t gates = padded_gates(&task->step);
    const int64_t width = (int64_t)s->kernels->panels * TERN_PANEL;
    const int64_t spans = tern_divide_up(gates, width);
    tern_panel_gemm call = {.left = (const char *)s->hidden,
                            .rows = 1,
                            .runs = {.counts = {1, 1}, .length = s->units},
                            .panel_stride = s->units * TERN_PANEL,
                            .ahead = s->hidden};
    for (int64_t i = 0; i < spans; i++) {
        int64_t first = (in_reverse ? spans - 1 - i : i) * width;
        call.start = packed + first;
        call.panel = packed + gates + first * s->units;
        call.panels = tern_min(width, gates - first) / TERN_PANEL;
        call.result = s->gates + first;
        s->kernels->multiply_panel(&call);
    }
}

/* One sequence's vector at one time, in a tensor of [time][direction][row][unit]. */
static float *line_of(float *data, const tern_view *view, int64_t time, const tern_index *which) {
    return data + tern_view_offset(view, (int64_t[]){time, which->at[0], which->at[1], 0});
}

/* `which` is a direction and a row. */
static void run_sequence(const tern_cpu_task *task, const tern_index *which) {
    const tern_recur_params params = task->step.params.recur;
    const tern_view *state = in_view(task, TERN_FIRST_STATE);
    const float *packed = task->packed + which->at[0] * direction_floats(&task->step);
    const int64_t time_steps = in_dims(task, TERN_IN)[0];
    const bool goes_forwards = which->at[0] == (params.backwards ? 1 : 0);
    sequence s = {.kernels = task->kernels, .units = out_dims(task)[3], .pitch = gate_pitch(&task->step)};
    const size_t bytes = (size_t)s.units * sizeof(float);
    memcpy(s.hidden, line_of(task->in[TERN_FIRST_STATE], state, 0, which), bytes);
    if (params.cell == TERN_CELL_LSTM) {
        memcpy(s.cell, line_of(task->in[TERN_FIRST_STATE], state, 1, which), bytes);
    }

    for (int64_t done = 0; done < time_steps; done++) {
        int64_t time = goes_forwards ? done : time_steps - 1 - done;
        float *input_share = line_of(task->in[TERN_IN], in_view(task, TERN_IN), time, which);
        multiply_hidden(task, &s, packed, done % 2 != 0);
        switch (params.cell) {
        case TERN_CELL_RNN:
            advance_rnn(&s, input_share);
            break;
        case TERN_CELL_GRU:
            advance_gru(&s, input_share);
            break;
        case TERN_CELL_LSTM:
            advance_lstm(&s, input_share);
            break;
        }
        memcpy(line_of(task->out[0], out_view(task, 0), time, which), s.hidden, bytes);
    }
    if (params.cell == TERN_CELL_LSTM) {
        memcpy(line_of(task->out[0], out_view(task, 0), time_steps, which), s.cell, bytes);
    }
}

static void run_sequences(const tern_cpu_task *task, const void *context, int64_t begin, int64_t end, int thread) {
    (void)thread;
    for (; begin < end; begin++) {
        tern_index which = tern_index_at(context, begin);
        run_sequence(task, &which);
    }
}

static void run(const tern_cpu_task *task) {
    tern_shape sequences = TERN_SHAPE(out_dims(task)[1], out_dims(task)[2]);
    tern_cpu_parallel(task, run_sequences, &sequences, tern_shape_elements(&sequences),
                      in_dims(task, TERN_IN)[0] * direction_floats(&task->step) / TERN_PANEL);
}

const tern_cpu_primitive tern_cpu_recur = {.needs = needs, .prepare = prepare, .run = run};
