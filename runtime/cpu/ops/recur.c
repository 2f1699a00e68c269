/* A whole recurrent layer as one step. Each direction of each row of the batch is a sequence, which one thread runs
 * from end to end, so threads never wait for each other within it. */
#include "cpu/task.h"

#include <string.h>

/* Each gate is padded to whole panels. A direction's packed form is its bias, and then the panels. */
static int64_t gate_pitch(const tern_step *step) {
    return tern_round_up(step->outputs->view.shape.dims[3], TERN_PANEL);
}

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
                            (size_t)(step->outputs->view.shape.dims[1] * direction_floats(step)) * sizeof(float)};
}

static tern_status prepare(tern_cpu_task *task, float *staging, tern_error *error) {
    const tern_step *step = &task->step;
    const int64_t units = out_dims(task)[3];
    const int64_t pitch = gate_pitch(step);
    const int64_t apart = direction_floats(step);
    const tern_array *bias = step->inputs[TERN_BIAS].constant;
    tern_array lists = {.type = TERN_FLOAT32, .data = task->packed, .view = {bias->view.shape, {apart, pitch, 1}, 0}};
    tern_array_copy(&lists, bias);
    for (int64_t first = 0; first < units; first += TERN_PANEL) {
        int64_t count = tern_min(TERN_PANEL, units - first);
        tern_array filters = tern_array_slice(step->inputs[TERN_WEIGHTS].constant, 2, first, count, 1);
        tern_array panels = {.type = TERN_FLOAT32,
                             .data = task->packed + padded_gates(step) + first * units,
                             .view = {filters.view.shape, {apart, pitch * units, 1, TERN_PANEL}, 0}};
        tern_array_copy(&panels, &filters);
    }
    (void)staging, (void)error;
    return TERN_OK;
}

typedef struct sequence {
    _Alignas(64) float gates[TERN_CELL_LSTM * TERN_MOST_UNITS]; /* They start as the hidden state's share. */
    float hidden[TERN_MOST_UNITS], cell[TERN_MOST_UNITS];
    const tern_kernels *kernels;
    int64_t units, pitch;
} sequence;

/* x = function(x, y), for each unit. */
static void apply(const sequence *s, tern_function function, float *x, float *y) {
    tern_block arguments[] = {{x, 0, 1}, {y, 0, 1}};
    s->kernels->on_reals(function, arguments[0], arguments, (tern_extent){1, s->units});
}

/* Adds the input's share to the first `count` gates. */
static void add_given(sequence *s, float *given, int count) {
    tern_block terms[] = {{s->gates, s->pitch, 1}, {given, s->units, 1}};
    s->kernels->on_reals(TERN_FN_ADD, terms[0], terms, (tern_extent){count, s->units});
}

static void squash(const sequence *s, tern_function function, float *to, float *from, int count) {
    s->kernels->on_reals(function, (tern_block){to, s->pitch, 1}, &(tern_block){from, s->pitch, 1},
                         (tern_extent){count, s->units});
}

static void advance_rnn(sequence *s, float *given) {
    add_given(s, given, 1);
    squash(s, TERN_FN_TANH, s->hidden, s->gates, 1);
}

static void advance_gru(sequence *s, float *given) {
    float *update = s->gates;
    float *reset = update + s->pitch;
    float *candidate = reset + s->pitch;
    add_given(s, given, 2);
    squash(s, TERN_FN_SIGMOID, s->gates, s->gates, 2);
    apply(s, TERN_FN_MUL, candidate, reset);
    apply(s, TERN_FN_ADD, candidate, given + 2 * s->units);
    squash(s, TERN_FN_TANH, candidate, candidate, 1);
    apply(s, TERN_FN_SUB, s->hidden, candidate);
    apply(s, TERN_FN_MUL, s->hidden, update);
    apply(s, TERN_FN_ADD, s->hidden, candidate);
}

static void advance_lstm(sequence *s, float *given) {
    float *write = s->gates;
    float *show = write + s->pitch;
    float *keep = show + s->pitch;
    float *candidate = keep + s->pitch;
    add_given(s, given, 4);
    squash(s, TERN_FN_SIGMOID, s->gates, s->gates, 3);
    squash(s, TERN_FN_TANH, candidate, candidate, 1);
    apply(s, TERN_FN_MUL, candidate, write);
    apply(s, TERN_FN_MUL, s->cell, keep);
    apply(s, TERN_FN_ADD, s->cell, candidate);
    squash(s, TERN_FN_TANH, s->hidden, s->cell, 1);
    apply(s, TERN_FN_MUL, s->hidden, show);
}

/* Every other step takes the panels in reverse, and so starts with those that are still in the nearest cache. */
static void multiply_hidden(const tern_cpu_task *task, sequence *s, const float *packed, bool in_reverse) {
    const int64_t gates = padded_gates(&task->step);
    const int64_t width = (int64_t)s->kernels->panels * TERN_PANEL;
    const int64_t spans = tern_divide_up(gates, width);
    tern_panel_gemm product = {.left = (const char *)s->hidden,
                               .rows = 1,
                               .runs = {.counts = {1, 1}, .length = s->units},
                               .panel_stride = s->units * TERN_PANEL,
                               .ahead = s->hidden};
    for (int64_t i = 0; i < spans; i++) {
        int64_t first = (in_reverse ? spans - 1 - i : i) * width;
        product.start = packed + first;
        product.panel = packed + gates + first * s->units;
        product.panels = tern_min(width, gates - first) / TERN_PANEL;
        product.result = s->gates + first;
        s->kernels->multiply_panel(&product);
    }
}

static float *line_of(float *data, const tern_view *view, int64_t time, const tern_index *which) {
    return data + tern_view_offset(view, (int64_t[]){time, which->at[0], which->at[1], 0});
}

/* `which` is a direction and a row. */
static void run_sequence(const tern_cpu_task *task, const tern_index *which) {
    const tern_recur_params params = task->step.params.recur;
    const tern_view *state = in_view(task, TERN_FIRST_STATE);
    const float *packed = task->packed + which->at[0] * direction_floats(&task->step);
    const int64_t steps = in_dims(task, TERN_IN)[0];
    const bool goes_forwards = which->at[0] == (params.backwards ? 1 : 0);
    sequence s = {.kernels = task->kernels, .units = out_dims(task)[3], .pitch = gate_pitch(&task->step)};
    const size_t bytes = (size_t)s.units * sizeof(float);
    memcpy(s.hidden, line_of(task->in[TERN_FIRST_STATE], state, 0, which), bytes);
    if (params.cell == TERN_CELL_LSTM) {
        memcpy(s.cell, line_of(task->in[TERN_FIRST_STATE], state, 1, which), bytes);
    }

    for (int64_t step = 0; step < steps; step++) {
        int64_t time = goes_forwards ? step : steps - 1 - step;
        float *given = line_of(task->in[TERN_IN], in_view(task, TERN_IN), time, which);
        multiply_hidden(task, &s, packed, step % 2);
        switch (params.cell) {
        case TERN_CELL_RNN:
            advance_rnn(&s, given);
            break;
        case TERN_CELL_GRU:
            advance_gru(&s, given);
            break;
        case TERN_CELL_LSTM:
            advance_lstm(&s, given);
            break;
        }
        memcpy(line_of(task->out[0], out_view(task, 0), time, which), s.hidden, bytes);
    }
    if (params.cell == TERN_CELL_LSTM) {
        memcpy(line_of(task->out[0], out_view(task, 0), steps, which), s.cell, bytes);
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
