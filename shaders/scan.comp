// Each lane has a run of a part. It totals its run, learns the total of the runs before, and then goes through its run
// again to write the running totals.
#include "space.glsl"
#include "teams.glsl"

uint add(uint a, uint b) {
    return join(p.kind, holds_integers(source), a, b);
}

// The total of the lanes before this one, by Hillis and Steele's scan.
uint scan_lanes(Team us, uint total) {
    int own = us.first_value + us.lane;
    for (int reach = 1; reach < us.lanes; reach *= 2) {
        team_values[own].x = total;
        barrier();
        if (us.lane >= reach) {
            total = add(team_values[own - reach].x, total);
        }
        barrier();
    }
    team_values[own].x = total;
    barrier();
    return us.lane > 0 ? team_values[own - 1].x : identity(p.kind, holds_integers(source));
}

void run() {
    Team us = own_team();
    Place here = locate(us.line, TERN_GPU_AXES);
    int first = us.part * p.lines.part_size, size = us.has_work ? min(p.lines.part_size, p.lines.size - first) : 0;
    int share = (p.lines.part_size + us.lanes - 1) >> p.lines.lane_bits;
    int begin = first + us.lane * share, count = min(share, size - us.lane * share);
    int source_at = offset_of(source, here), result_at = offset_of(result, here);

    uint total = identity(p.kind, holds_integers(source));
    if (us.lanes > 1) {
        for (int i = 0; i < count; i++) {
            total = add(total, load(source, source_at + (begin + i) * p.source.line_stride));
        }
        total = scan_lanes(us, total);
    }
    if (us.part > 0) {
        total = add(load(carries, offset_of(carries, here) + (us.part - 1) * p.carries.line_stride), total);
    }
    for (int i = 0; i < count; i++) {
        total = add(total, load(source, source_at + (begin + i) * p.source.line_stride));
        store(result, result_at + (begin + i) * p.result.line_stride, total);
    }
}
