// Tree reductions in shared memory. A long line is cut into parts, and a *team* of threads, its *lanes*, shares each
// part. Threads that have no part must still reach every barrier.
//
//     thread_index() = [ team | lane ] if p.lines.lanes_adjacent, or else [ lane | team ]
#include "join.glsl"

SHARED uvec2 team_values[THREADS];

struct Team {
    int lanes;       // How many threads it has.
    int lane;        // Which of them this is.
    int first_value; // Where its values start in `team_values`.
    bool has_work;
    int line; // Its item of the index space, or 0 if it has no work.
    int part; // Its part of that line, likewise.
};

// Neighbouring threads should read neighbouring memory, which may be along a line or across lines.
Team own_team() {
    int team_bits = findMSB(THREADS) - p.lines.lane_bits;
    int teams = 1 << team_bits;
    bool adjacent = p.lines.lanes_adjacent != 0;
    int index = adjacent ? thread_index() >> p.lines.lane_bits : thread_index() & (teams - 1);
    int item = group_index() * teams + index;
    Team team;
    team.lanes = 1 << p.lines.lane_bits;
    team.lane = adjacent ? thread_index() & (team.lanes - 1) : thread_index() >> team_bits;
    team.first_value = index * team.lanes;
    team.has_work = item < p.space.items * p.lines.parts;
    if (!team.has_work) {
        item = 0;
    }
    team.line = p.lines.parts == 1 ? item : item / p.lines.parts;
    team.part = item - team.line * p.lines.parts;
    return team;
}

// The levels of the tree that are in shared memory. They leave `values_left` values at the start of the team's own.
void join_in_shared_memory(Team team, int kind, bool integers, uvec2 value, int values_left) {
    int own = team.first_value + team.lane;
    barrier();
    team_values[own] = value;
    for (int gap = team.lanes >> 1; gap >= values_left; gap >>= 1) {
        barrier();
        if (team.lane < gap) {
            team_values[own] = join_pairs(kind, integers, team_values[own], team_values[own + gap]);
        }
    }
    barrier();
}

// Gives every lane the team's total.
#ifdef SUBGROUP_SHUFFLES
// The lanes are adjacent, so a team is a part of one subgroup or is several whole ones. The tree's last levels are then
// shuffles, which each subgroup does for itself. The order of the joins is the same as without them.
uvec2 join_lanes(Team team, int kind, bool integers, uvec2 value) {
    int shuffled_lanes = min(team.lanes, int(gl_SubgroupSize));
    int shuffled_lane = team.lane & (shuffled_lanes - 1);
    if (team.lanes > shuffled_lanes) {
        join_in_shared_memory(team, kind, integers, value, shuffled_lanes);
        value = team_values[team.first_value + shuffled_lane];
    }
    for (int gap = shuffled_lanes >> 1; gap > 0; gap >>= 1) {
        value = join_pairs(kind, integers, value, subgroupShuffleXor(value, uint(gap)));
    }
    return subgroupShuffleXor(value, uint(shuffled_lane)); // The first lane's, so that all have the same bits.
}
#else
uvec2 join_lanes(Team team, int kind, bool integers, uvec2 value) {
    if (team.lanes == 1) {
        return value;
    }
    join_in_shared_memory(team, kind, integers, value, 1);
    return team_values[team.first_value];
}
#endif

float join_reals(Team team, int kind, float value) {
    return REAL(join_lanes(team, kind, false, uvec2(BITS(value), 0U)).x);
}
