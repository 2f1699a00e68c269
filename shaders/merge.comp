// Merges sorted parts in pairs. Each thread finds one candidate of the result by bisection.
#include "join.glsl"

uvec2 candidate(int line, int part, int rank) {
    if (part >= p.parts || rank >= p.part_size) {
        return NO_CANDIDATE;
    }
    int at = 2 * ((line * p.parts + part) * p.part_size + rank);
    return uvec2(load(sorted, at), load(sorted, at + 1));
}

void run() {
    int item = own_item(), pairs = (p.parts + 1) / 2;
    int rank = item % p.kept, left = item / p.kept % pairs * 2, line = item / p.kept / pairs;
    if (line >= p.lines) {
        return;
    }
    // Between these lies how many of the better candidates are from the left.
    int low = max(rank - p.part_size, 0), high = min(rank, p.part_size);
    while (low < high) {
        int middle = (low + high) >> 1;
        if (precedes(candidate(line, left, middle), candidate(line, left + 1, rank - middle - 1))) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    uvec2 a = candidate(line, left, low), b = candidate(line, left + 1, rank - low), best = precedes(a, b) ? a : b;
    store(merged, 2 * item, best.x);
    store(merged, 2 * item + 1, best.y);
}
