// For kernels in which a team of threads shares each part of a line. Threads that have no part must still reach every
// barrier.
#include "join.glsl"

SHARED uvec2 team_values[THREADS];

struct Team {
    int lanes, lane;
    int first_value; // Where its values start in `team_values`.
    bool has_work;
    int line, part; // Both are 0 if it has none.
};

// Neighbouring threads should read neighbouring memory, which may be along a line or across lines.
Team own_team() {
    int team_bits = findMSB(THREADS) - p.lines.lane_bits, teams = 1 << team_bits;
    bool adjacent = p.lines.lanes_adjacent != 0;
    int index = adjacent ? thread_index() >> p.lines.lane_bits : thread_index() & (teams - 1);
    int item = group_index() * teams + index;
    Team us;
    us.lanes = 1 << p.lines.lane_bits;
    us.lane = adjacent ? thread_index() & (us.lanes - 1) : thread_index() >> team_bits;
    us.first_value = index * us.lanes;
    us.has_work = item < p.space.items * p.lines.parts;
    if (!us.has_work) {
        item = 0;
    }
    us.line = p.lines.parts == 1 ? item : item / p.lines.parts;
    us.part = item - us.line * p.lines.parts;
    return us;
}

// Gives every lane the team's total, by a tree in shared memory.
uvec2 join_lanes(Team us, int kind, bool integers, uvec2 value) {
    if (us.lanes == 1) {
        return value;
    }
    int own = us.first_value + us.lane;
    barrier();
    team_values[own] = value;
    for (int reach = us.lanes >> 1; reach > 0; reach >>= 1) {
        barrier();
        if (us.lane < reach) {
            team_values[own] = join_pairs(kind, integers, team_values[own], team_values[own + reach]);
        }
    }
    barrier();
    return team_values[us.first_value];
}

float join_reals(Team us, int kind, float value) {
    return REAL(join_lanes(us, kind, false, uvec2(BITS(value), 0U)).x);
}
