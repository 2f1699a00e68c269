// Each lane reduces every so many elements of a part, and then the team joins its totals.
#include "space.glsl"
#include "teams.glsl"

void run() {
    Team us = own_team();
    Place here = locate(us.line, TERN_GPU_AXES);
    int begin = us.part * p.lines.part_size, count = us.has_work ? min(p.lines.part_size, p.lines.size - begin) : 0;
    int source_at = offset_of(source, here), positions_at = offset_of(positions, here);
    bool integers = holds_integers(source), finds_position = p.kind >= TERN_REDUCE_ARG_MAX;
    uvec2 total = finds_position ? NO_CANDIDATE : uvec2(identity(p.kind, integers), 0U);
    for (int i = us.lane; i < count; i += us.lanes) {
        int position = begin + i;
        if (is_present(positions)) {
            position = load_integer(positions, positions_at + position * p.positions.line_stride);
        }
        uint x = load(source, source_at + position * p.source.line_stride);
        uvec2 term = finds_position ? candidate_for(p.kind, integers, x, position) : uvec2(x, 0U);
        total = join_pairs(p.kind, integers, total, term);
    }
    total = join_lanes(us, p.kind, integers, total);
    if (p.kind == TERN_REDUCE_MEAN) {
        total.x = BITS(divide(REAL(total.x), float(p.mean_count)));
    }
    if (us.has_work && us.lane == 0) {
        store(result, offset_of(result, here) + us.part * p.result.line_stride, finds_position ? total.y : total.x);
    }
}
