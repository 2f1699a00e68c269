// One round of a merge sort, by merge path: merges each line's sorted parts in pairs, and keeps the best of each
// pair. Each thread finds one candidate of the result by binary search.
//
//     sorted:  [line][part][rank: p.part_size][key, position]
//     merged:  [line][pair][rank: p.kept][key, position]
#include "join.glsl"

uvec2 candidate(int line, int part, int rank) {
    if (part >= p.parts || rank >= p.part_size) {
        return NO_CANDIDATE;
    }
    int at = 2 * ((line * p.parts + part) * p.part_size + rank);
    return uvec2(load(sorted, at), load(sorted, at + 1));
}

void run() {
    int item = own_item();
    int pairs = (p.parts + 1) / 2;
    int rank = item % p.kept;
    int left = item / p.kept % pairs * 2;
    int line = item / p.kept / pairs;
    if (line >= p.lines) {
        return;
    }

    // `rank` candidates precede this thread's. The search finds how many of those are from the left part.
    int low = max(rank - p.part_size, 0);
    int high = min(rank, p.part_size);
    while (low < high) {
        int middle = (low + high) >> 1;
        if (precedes(candidate(line, left, middle), candidate(line, left + 1, rank - middle - 1))) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    uvec2 a = candidate(line, left, low);
    uvec2 b = candidate(line, left + 1, rank - low);
    uvec2 best = precedes(a, b) ? a : b;
    store(merged, 2 * item, best.x);
    store(merged, 2 * item + 1, best.y);
}
