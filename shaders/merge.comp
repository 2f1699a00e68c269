#version 450
#extension GL_GOOGLE_include_directive : require
// Merges sorted parts in pairs. Each thread finds one candidate of the result by bisection.
// Slot 0: for each line, PARTS parts of PART candidates. 3: half as many parts, of LIMIT.
#include "common.glsl"

uvec2 candidate(int line, int part, int rank) {
    if (part >= PARTS || rank >= PART) return NO_CANDIDATE;
    int at = 2 * ((line * PARTS + part) * PART + rank);
    return uvec2(load0(at), load0(at + 1));
}

void main() {
    int item = own_item();
    if (item < 0) return;
    const int PAIRS = (PARTS + 1) / 2;
    int rank = item % LIMIT, left = item / LIMIT % PAIRS * 2, line = item / LIMIT / PAIRS;
    int low = max(rank - PART, 0), high = min(rank, PART); // How many of the better candidates are from the left.
    while (low < high) {
        int middle = (low + high) / 2;
        if (precedes(candidate(line, left, middle), candidate(line, left + 1, rank - middle - 1)))
            low = middle + 1;
        else
            high = middle;
    }
    uvec2 a = candidate(line, left, low), b = candidate(line, left + 1, rank - low), best = precedes(a, b) ? a : b;
    store3(2 * item, best.x);
    store3(2 * item + 1, best.y);
}
