// Sorts each part of each line by a bitonic network in shared memory, and keeps its best candidates. A group takes a
// batch of values, which may be several parts.
#include "join.glsl"
#include "space.glsl"

SHARED uvec2 candidates[TERN_SORT_BATCH];

// Parts are counted through all the lines.
int part_of(int element) {
    return group_index() * (TERN_SORT_BATCH >> p.part_bits) + (element >> p.part_bits);
}
int rank_of(int element) {
    return element & ((1 << p.part_bits) - 1);
}

uvec2 read_candidate(int part, int rank) {
    int line = part / p.parts, position = ((part - line * p.parts) << p.part_bits) + rank;
    if (line >= p.space.items || position >= p.line_size) {
        return NO_CANDIDATE;
    }
    Place here = locate(line, TERN_GPU_AXES);
    uint x = load(source, offset_of(source, here) + position * p.source.line_stride);
    if (is_present(threshold) && (is_nan(REAL(x)) || sort_key(x, false) <= sort_key(load(threshold, 0), false))) {
        return NO_CANDIDATE;
    }
    return candidate_for(p.kind, holds_integers(source), x, position);
}

void run() {
    for (int i = thread_index(); i < TERN_SORT_BATCH; i += THREADS) {
        candidates[i] = read_candidate(part_of(i), rank_of(i));
    }
    for (int size = 2; size <= 1 << p.part_bits; size *= 2) {
        for (int reach = size >> 1; reach > 0; reach >>= 1) {
            barrier();
            UNROLLED_FOR (i, TERN_SORT_BATCH / 2 / THREADS) {
                int pair = i * THREADS + thread_index(), low = 2 * pair - (pair & (reach - 1));
                int high = low ^ (reach == size >> 1 ? size - 1 : reach);
                uvec2 a = candidates[low], b = candidates[high];
                if (precedes(b, a)) {
                    candidates[low] = b;
                    candidates[high] = a;
                }
            }
        }
    }
    barrier();
    for (int i = thread_index(); i < TERN_SORT_BATCH; i += THREADS) {
        if (part_of(i) >= p.space.items * p.parts || rank_of(i) >= p.kept) {
            continue;
        }
        int at = 2 * (part_of(i) * p.kept + rank_of(i));
        store(sorted, at, candidates[i].x);
        store(sorted, at + 1, candidates[i].y);
    }
}
