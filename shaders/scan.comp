// An inclusive prefix scan, such as a cumulative sum, by reduce-then-scan. Each lane of a team has a run of adjacent
// elements of a part. It totals its run, learns the total of the runs before, and then goes through its run again to
// write the running totals. `carries` has the totals of earlier parts.
#include "space.glsl"
#include "teams.glsl"

uint add(uint a, uint b) {
    return join(p.kind, holds_integers(source), a, b);
}

// The total of the lanes before this one, by Hillis and Steele's scan.
uint scan_lanes(Team team, uint total) {
    int own = team.first_value + team.lane;
    for (int gap = 1; gap < team.lanes; gap *= 2) {
        team_values[own].x = total;
        barrier();
        if (team.lane >= gap) {
            total = add(team_values[own - gap].x, total);
        }
        barrier();
    }
    team_values[own].x = total;
    barrier();
    return team.lane > 0 ? team_values[own - 1].x : identity(p.kind, holds_integers(source));
}

void run() {
    Team team = own_team();
    Place here = locate(team.line, TERN_GPU_AXES);
    int first = team.part * p.lines.part_size;
    int size = team.has_work ? min(p.lines.part_size, p.lines.size - first) : 0;
    int run_length = (p.lines.part_size + team.lanes - 1) >> p.lines.lane_bits;
    int begin = first + team.lane * run_length;
    int count = min(run_length, size - team.lane * run_length);
    int source_at = offset_of(source, here);
    int result_at = offset_of(result, here);

    uint total = identity(p.kind, holds_integers(source));
    if (team.lanes > 1) {
        for (int i = 0; i < count; i++) {
            total = add(total, load(source, source_at + (begin + i) * p.source.line_stride));
        }
        total = scan_lanes(team, total);
    }
    if (team.part > 0) {
        total = add(load(carries, offset_of(carries, here) + (team.part - 1) * p.carries.line_stride), total);
    }
    for (int i = 0; i < count; i++) {
        total = add(total, load(source, source_at + (begin + i) * p.source.line_stride));
        store(result, result_at + (begin + i) * p.result.line_stride, total);
    }
}
