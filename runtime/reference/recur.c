/* The `recur` primitive: an RNN, GRU or LSTM layer, one time step after another. Each gate combines the input's
 * share, which has been computed beforehand, with the hidden state's. Gates are in ONNX's order. */
#include "reference/primitives.h"

#include <math.h>

enum { GRU_UPDATE, GRU_RESET, GRU_CANDIDATE };
enum { LSTM_INPUT, LSTM_OUTPUT, LSTM_FORGET, LSTM_CANDIDATE, MAX_GATES };

static double sigmoid(double x) {
    return 1 / (1 + exp(-x));
}

/* One unit's next hidden state, from the two shares of each of its gates. An LSTM also updates `cell`. */
static double next_hidden(tern_cell kind, const double *from_input, const double *from_hidden, double hidden,
                          double *cell) {
    if (kind == TERN_CELL_RNN) {
        return tanh(from_input[0] + from_hidden[0]);
    }
    if (kind == TERN_CELL_GRU) {
        double update = sigmoid(from_input[GRU_UPDATE] + from_hidden[GRU_UPDATE]);
        double reset = sigmoid(from_input[GRU_RESET] + from_hidden[GRU_RESET]);
        return update * hidden + (1 - update) * tanh(from_input[GRU_CANDIDATE] + reset * from_hidden[GRU_CANDIDATE]);
    }
    double input_gate = sigmoid(from_input[LSTM_INPUT] + from_hidden[LSTM_INPUT]);
    double output_gate = sigmoid(from_input[LSTM_OUTPUT] + from_hidden[LSTM_OUTPUT]);
    double forget_gate = sigmoid(from_input[LSTM_FORGET] + from_hidden[LSTM_FORGET]);
    *cell = forget_gate * *cell + input_gate * tanh(from_input[LSTM_CANDIDATE] + from_hidden[LSTM_CANDIDATE]);
    return output_gate * tanh(*cell);
}

/* The hidden state's share of one gate of one unit: the bias, plus a dot product with the recurrent weights. */
static double hidden_share(const tern_array *const *in, int64_t direction, int64_t gate, int64_t unit,
                           const double *hidden) {
    double sum = tern_array_real(in[TERN_BIAS], AT(direction, gate, unit));
    for (int64_t k = 0; k < dim(in[TERN_WEIGHTS], 2); k++) {
        sum += hidden[k] * tern_array_real(in[TERN_WEIGHTS], AT(direction, gate, unit, k));
    }
    return sum;
}

/* Runs one row of the batch through every time step, in one direction. */
static void run_sequence(tern_recur_params params, const tern_array *const *in, const tern_array *out,
                         int64_t direction, int64_t row) {
    const int64_t time_steps = dim(in[TERN_IN], 0);
    const int64_t units = dim(out, 3);
    const int64_t gates = params.cell; /* A cell's value is its number of gates. */
    double state[2][TERN_MOST_UNITS] = {0};
    double next[TERN_MOST_UNITS];
    double *hidden = state[0];
    double *cells = state[1];
    for (int64_t i = 0; i < dim(in[TERN_FIRST_STATE], 0); i++) {
        for (int64_t unit = 0; unit < units; unit++) {
            state[i][unit] = tern_array_real(in[TERN_FIRST_STATE], AT(i, direction, row, unit));
        }
    }

    for (int64_t elapsed = 0; elapsed < time_steps; elapsed++) {
        bool goes_forwards = direction == (params.backwards ? 1 : 0);
        int64_t time = goes_forwards ? elapsed : time_steps - 1 - elapsed;
        for (int64_t unit = 0; unit < units; unit++) {
            double from_input[MAX_GATES] = {0};
            double from_hidden[MAX_GATES] = {0};
            for (int64_t gate = 0; gate < gates; gate++) {
                from_input[gate] = tern_array_real(in[TERN_IN], AT(time, direction, row, gate * units + unit));
                from_hidden[gate] = hidden_share(in, direction, gate, unit, hidden);
            }
            next[unit] = next_hidden(params.cell, from_input, from_hidden, hidden[unit], &cells[unit]);
            tern_array_set_real(out, AT(time, direction, row, unit), next[unit]);
        }
        for (int64_t unit = 0; unit < units; unit++) {
            hidden[unit] = next[unit];
        }
    }
    /* An LSTM's result ends with its last cell state. */
    for (int64_t unit = 0; unit < units && params.cell == TERN_CELL_LSTM; unit++) {
        tern_array_set_real(out, AT(time_steps, direction, row, unit), cells[unit]);
    }
}

void tern_reference_recur(const tern_params *params, const tern_array *const *in, const tern_array *out) {
    for (int64_t direction = 0; direction < dim(out, 1); direction++) {
        for (int64_t row = 0; row < dim(out, 2); row++) {
            run_sequence(params->recur, in, out, direction, row);
        }
    }
}
