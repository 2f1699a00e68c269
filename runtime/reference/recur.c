#include "reference/primitives.h"

#include <math.h>

static double sigmoid(double x) {
    return 1 / (1 + exp(-x));
}

/* One unit's next hidden state, from the input's share of its gates and the hidden state's. */
static double advance(tern_cell kind, const double *given, const double *recalled, double hidden, double *cell) {
    if (kind == TERN_CELL_RNN) {
        return tanh(given[0] + recalled[0]);
    }
    if (kind == TERN_CELL_GRU) {
        double update = sigmoid(given[0] + recalled[0]);
        double reset = sigmoid(given[1] + recalled[1]);
        return update * hidden + (1 - update) * tanh(given[2] + reset * recalled[2]);
    }
    double write = sigmoid(given[0] + recalled[0]);
    double show = sigmoid(given[1] + recalled[1]);
    double keep = sigmoid(given[2] + recalled[2]);
    *cell = keep * *cell + write * tanh(given[3] + recalled[3]);
    return show * tanh(*cell);
}

static double recall(const tern_array *const *in, int64_t direction, int64_t gate, int64_t unit, const double *hidden) {
    double sum = tern_array_real(in[TERN_BIAS], AT(direction, gate, unit));
    for (int64_t k = 0; k < dim(in[TERN_WEIGHTS], 2); k++) {
        sum += hidden[k] * tern_array_real(in[TERN_WEIGHTS], AT(direction, gate, unit, k));
    }
    return sum;
}

static void run_sequence(tern_recur_params params, const tern_array *const *in, const tern_array *out,
                         int64_t direction, int64_t row) {
    const int64_t steps = dim(in[TERN_IN], 0);
    const int64_t units = dim(out, 3);
    double state[2][TERN_MOST_UNITS] = {0};
    double next[TERN_MOST_UNITS];
    double *hidden = state[0];
    double *cells = state[1];
    for (int64_t i = 0; i < dim(in[TERN_FIRST_STATE], 0); i++) {
        for (int64_t unit = 0; unit < units; unit++) {
            state[i][unit] = tern_array_real(in[TERN_FIRST_STATE], AT(i, direction, row, unit));
        }
    }

    for (int64_t step = 0; step < steps; step++) {
        bool goes_forwards = direction == (params.backwards ? 1 : 0);
        int64_t time = goes_forwards ? step : steps - 1 - step;
        for (int64_t unit = 0; unit < units; unit++) {
            double given[TERN_CELL_LSTM] = {0};
            double recalled[TERN_CELL_LSTM] = {0};
            for (int64_t gate = 0; gate < params.cell; gate++) {
                given[gate] = tern_array_real(in[TERN_IN], AT(time, direction, row, gate * units + unit));
                recalled[gate] = recall(in, direction, gate, unit, hidden);
            }
            next[unit] = advance(params.cell, given, recalled, hidden[unit], &cells[unit]);
            tern_array_set_real(out, AT(time, direction, row, unit), next[unit]);
        }
        for (int64_t unit = 0; unit < units; unit++) {
            hidden[unit] = next[unit];
        }
    }
    for (int64_t unit = 0; unit < units && params.cell == TERN_CELL_LSTM; unit++) {
        tern_array_set_real(out, AT(steps, direction, row, unit), cells[unit]);
    }
}

void tern_reference_recur(const tern_params *params, const tern_array *const *in, const tern_array *out) {
    for (int64_t direction = 0; direction < dim(out, 1); direction++) {
        for (int64_t row = 0; row < dim(out, 2); row++) {
            run_sequence(params->recur, in, out, direction, row);
        }
    }
}
