// For kernels in which LANES threads share an item. Threads that have none must still reach every barrier.

const int TEAMS = THREADS / LANES;
shared uvec2 team_values[THREADS];

// Neighbouring threads should read neighbouring memory, which may be along a line or across lines.
int lane() { return LANES_ADJACENT != 0 ? local_index() % LANES : local_index() / TEAMS; }
int team() { return LANES_ADJACENT != 0 ? local_index() / LANES : local_index() % TEAMS; }

// -1 if there is none. Each of the COUNT lines is PARTS items.
int team_item() {
    uint item = uint(group_index()) * TEAMS + uint(team());
    return item < uint(COUNT * PARTS) ? int(item) : -1;
}

// A value is in x, but for arg-max and arg-min, which keep a candidate.
uvec2 join_pairs(int kind, uvec2 a, uvec2 b) {
    if (kind >= ARG_MAX) return precedes(a, b) ? a : b;
    return uvec2(join(kind, a.x, b.x), 0);
}

// Gives every lane the team's total.
uvec2 join_lanes(int kind, uvec2 value) {
    if (LANES == 1) return value;
    int first = team() * LANES, own = first + lane();
    barrier();
    team_values[own] = value;
    for (int reach = LANES / 2; reach > 0; reach /= 2) {
        barrier();
        if (lane() < reach) team_values[own] = join_pairs(kind, team_values[own], team_values[own + reach]);
    }
    barrier();
    return team_values[first];
}

float join_reals(int kind, float value) { return REAL(join_lanes(kind, uvec2(BITS(value), 0)).x); }
