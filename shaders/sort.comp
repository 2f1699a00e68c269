// Sorts each part of each line by a bitonic network in shared memory, and keeps its best candidates for merge.comp.
// A group takes a batch of values, which may be several parts.
//
//     sorted:  [line][part][rank: p.kept][key, position]
#include "join.glsl"
#include "space.glsl"

SHARED uvec2 candidates[TERN_SORT_BATCH];

// The part that an element of this group's batch is in. Parts are counted through all the lines.
int part_of(int element) {
    return group_index() * (TERN_SORT_BATCH >> p.part_bits) + (element >> p.part_bits);
}

int rank_of(int element) {
    return element & ((1 << p.part_bits) - 1);
}

uvec2 read_candidate(int part, int rank) {
    int line = part / p.parts;
    int position = ((part - line * p.parts) << p.part_bits) + rank;
    if (line >= p.space.items || position >= p.line_size) {
        return NO_CANDIDATE;
    }
    Place here = locate(line, TERN_GPU_AXES);
    uint x = load(source, offset_of(source, here) + position * p.source.line_stride);
    bool fails_threshold =
        is_present(threshold) && (is_nan(REAL(x)) || sort_key(x, false) <= sort_key(load(threshold, 0), false));
    if (fails_threshold) {
        return NO_CANDIDATE;
    }
    return candidate_for(p.kind, holds_integers(source), x, position);
}

void run() {
    for (int i = thread_index(); i < TERN_SORT_BATCH; i += THREADS) {
        candidates[i] = read_candidate(part_of(i), rank_of(i));
    }

    // Each turn merges sorted runs into runs of `size`. Its first round compares each run with its neighbour
    // mirrored, and the later ones compare elements `gap` apart, so the better candidate always goes to the lower
    // place.
    for (int size = 2; size <= 1 << p.part_bits; size *= 2) {
        for (int gap = size >> 1; gap > 0; gap >>= 1) {
            barrier();
            UNROLLED_FOR (i, TERN_SORT_BATCH / 2 / THREADS) {
                // `low` is the pair's number, with a 0 inserted at the bit of `gap`.
                int pair = i * THREADS + thread_index();
                int low = 2 * pair - (pair & (gap - 1));
                int high = low ^ (gap == size >> 1 ? size - 1 : gap);
                uvec2 a = candidates[low];
                uvec2 b = candidates[high];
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
