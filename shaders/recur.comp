// A group runs one sequence, with a thread for each unit. The hidden state goes from step to step in shared memory, and
// from launch to launch in the result.
#include "activations.glsl"
#include "space.glsl"

SHARED float all_hidden[THREADS];

// The direction that goes forwards is the first, or with `backwards`, the second.
int time_of(int moment, int direction) {
    return direction == p.backwards ? moment : p.steps - 1 - moment;
}

// The hidden state's share of a unit's gates.
vec4 recall(int direction, int unit) {
    vec4 sums = read_packed(weights, p.bias_at + 4 * (direction * p.units + unit));
    for (int k = 0; k < p.units; k++) {
        vec4 filters = read_packed(weights, 4 * ((direction * p.units + k) * p.units + unit));
        sums = fma(vec4(all_hidden[k]), filters, sums);
    }
    return sums;
}

// A unit's state is its hidden value, and then an LSTM's cell.
vec2 advance(vec2 state, vec4 given, vec4 recalled) {
    vec4 gates = given + recalled;
    if (p.cell == TERN_CELL_RNN) {
        return vec2(hyperbolic_tangent(gates.x), 0.0F);
    }
    if (p.cell == TERN_CELL_GRU) {
        float candidate = hyperbolic_tangent(fma(sigmoid(gates.y), recalled.z, given.z));
        return vec2(fma(sigmoid(gates.x), state.x - candidate, candidate), 0.0F);
    }
    float cell = fma(sigmoid(gates.z), state.y, sigmoid(gates.x) * hyperbolic_tangent(gates.w));
    return vec2(sigmoid(gates.y) * hyperbolic_tangent(cell), cell);
}

void run() {
    Place here = locate(group_index(), 2);
    int direction = here.at[1], unit = thread_index();
    bool has_unit = unit < p.units, has_cell = has_unit && p.cell == TERN_CELL_LSTM;
    int given_at = offset_of(given, here) + unit, state_at = offset_of(first_state, here) + unit;
    int result_at = offset_of(result, here) + unit, cell_at = result_at + p.steps * p.result.line_stride;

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
    for (int moment = launch.first; moment < min(launch.first + p.steps_per_launch, p.steps); moment++) {
        all_hidden[unit] = state.x;
        barrier();
        if (has_unit) {
            int time = time_of(moment, direction);
            vec4 gates = REAL(read(given, given_at + time * p.given.line_stride, int(p.cell)));
            state = advance(state, gates, recall(direction, unit));
            store(result, result_at + time * p.result.line_stride, BITS(state.x));
        }
        barrier();
    }
    if (has_cell) {
        store(result, cell_at, BITS(state.y));
    }
}
