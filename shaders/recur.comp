// A whole RNN, GRU or LSTM layer. A group runs one sequence in one direction, with a thread for each unit. The
// input's share of the gates is `given`, already multiplied. The hidden state passes between time steps in shared
// memory, and between launches in the result.
//
//     result, along its line:  | hidden, time 0 | hidden, time 1 | ... | an LSTM's last cell |
#include "activations.glsl"
#include "space.glsl"

CONSTANT DIRECTION_AXIS = 1;
CONSTANT RANK = 2;

SHARED float all_hidden[THREADS];

// The time that a direction reaches after `elapsed` time steps. The direction that goes forwards is the first, or
// with `backwards`, the second.
int time_of(int elapsed, int direction) {
    return direction == p.backwards ? elapsed : p.steps - 1 - elapsed;
}

// The hidden state's share of a unit's gates.
vec4 recurrent_terms(int direction, int unit) {
    vec4 sums = read_packed(weights, p.bias_at + 4 * (direction * p.units + unit));
    for (int k = 0; k < p.units; k++) {
        vec4 filters = read_packed(weights, 4 * ((direction * p.units + k) * p.units + unit));
        sums = fma(vec4(all_hidden[k]), filters, sums);
    }
    return sums;
}

// One time step of a unit. Its state is its hidden value (x), and an LSTM's cell (y). The gates are in ONNX's order:
//
//            x        y        z           w
//     GRU    update   reset    candidate
//     LSTM   input    output   forget      candidate
vec2 advance(vec2 state, vec4 given, vec4 recurrent) {
    vec4 gates = given + recurrent;
    if (p.cell == TERN_CELL_RNN) {
        return vec2(hyperbolic_tangent(gates.x), 0.0F);
    }
    if (p.cell == TERN_CELL_GRU) {
        float candidate = hyperbolic_tangent(fma(sigmoid(gates.y), recurrent.z, given.z));
        return vec2(fma(sigmoid(gates.x), state.x - candidate, candidate), 0.0F);
    }
    float cell = fma(sigmoid(gates.z), state.y, sigmoid(gates.x) * hyperbolic_tangent(gates.w));
    return vec2(sigmoid(gates.y) * hyperbolic_tangent(cell), cell);
}

void run() {
    Place here = locate(group_index(), RANK);
    int direction = here.at[DIRECTION_AXIS];
    int unit = thread_index();
    bool has_unit = unit < p.units;
    bool has_cell = has_unit && p.cell == TERN_CELL_LSTM;
    int given_at = offset_of(given, here) + unit;
    int state_at = offset_of(first_state, here) + unit;
    int result_at = offset_of(result, here) + unit;
    int cell_at = result_at + p.steps * p.result.line_stride;

    vec2 state = vec2(0.0F, 0.0F);
    if (launch.first == 0) {
        if (has_unit) {
            state.x = load_real(first_state, state_at);
        }
        if (has_cell) {
            state.y = load_real(first_state, state_at + p.first_state.line_stride);
        }
    } else {
        if (has_unit) {
            state.x = load_real(result, result_at + time_of(launch.first - 1, direction) * p.result.line_stride);
        }
        if (has_cell) {
            state.y = load_real(result, cell_at);
        }
    }
    for (int elapsed = launch.first; elapsed < min(launch.first + p.steps_per_launch, p.steps); elapsed++) {
        all_hidden[unit] = state.x;
        barrier();
        if (has_unit) {
            int time = time_of(elapsed, direction);
            // A tern_cell's value is its number of gates.
            vec4 gates = REAL(read(given, given_at + time * p.given.line_stride, int(p.cell)));
            state = advance(state, gates, recurrent_terms(direction, unit));
            store(result, result_at + time * p.result.line_stride, BITS(state.x));
        }
        barrier();
    }
    if (has_cell) {
        store(result, cell_at, BITS(state.y));
    }
}
