// Reduces each part of each line: to a sum, mean, product, maximum or minimum, or to the position of an extreme.
// Each lane of a team takes every so many elements, and a tree reduction then joins the lanes.
#include "space.glsl"
#include "teams.glsl"

void run() {
    Team team = own_team();
    Place here = locate(team.line, TERN_GPU_AXES);
    int begin = team.part * p.lines.part_size;
    int count = team.has_work ? min(p.lines.part_size, p.lines.size - begin) : 0;
    int source_at = offset_of(source, here);
    int positions_at = offset_of(positions, here);
    bool integers = holds_integers(source);
    bool finds_position = p.kind >= TERN_REDUCE_ARG_MAX;
    uvec2 total = finds_position ? NO_CANDIDATE : uvec2(identity(p.kind, integers), 0U);
    for (int i = team.lane; i < count; i += team.lanes) {
        int position = begin + i;
        if (is_present(positions)) {
            position = load_integer(positions, positions_at + position * p.positions.line_stride);
        }
        uint x = load(source, source_at + position * p.source.line_stride);
        uvec2 term = finds_position ? candidate_for(p.kind, integers, x, position) : uvec2(x, 0U);
        total = join_pairs(p.kind, integers, total, term);
    }
    total = join_lanes(team, p.kind, integers, total);
    if (p.kind == TERN_REDUCE_MEAN) {
        total.x = BITS(divide(REAL(total.x), float(p.mean_count)));
    }
    if (team.has_work && team.lane == 0) {
        store(result, offset_of(result, here) + team.part * p.result.line_stride, finds_position ? total.y : total.x);
    }
}
