#version 450
#extension GL_GOOGLE_include_directive : require
// Sorts each part of each line, by a bitonic network in shared memory. PART is a power of two, up to BATCH.
// Slot 0: the values. 1: optionally, a floor that candidates must pass. 3: the best LIMIT candidates of each part.
#include "common.glsl"

const int BATCH = 1024;
shared uvec2 candidates[BATCH];

// The part that an element of the batch belongs to, counting through all lines; or -1.
int part_of(int element) {
    uint part = uint(group_index()) * (BATCH / PART) + uint(element / PART);
    return part < uint(COUNT * PARTS) ? int(part) : -1;
}

uvec2 read_candidate(int part, int within) {
    int position = part % PARTS * PART + within;
    if (part < 0 || position >= LENGTH) return NO_CANDIDATE;
    uint x = load0(locate(part / PARTS).offset[0] + position * ALONG0);
    if (BIT(OPTIONAL, 1) && (is_nan(REAL(x)) || sort_key(x) <= sort_key(load1(0)))) return NO_CANDIDATE;
    return uvec2(KIND == ARG_MAX ? sort_key(x) : ~sort_key(x), position);
}

void main() {
    for (int i = local_index(); i < BATCH; i += THREADS) candidates[i] = read_candidate(part_of(i), i % PART);
    for (int size = 2; size <= PART; size *= 2) {
        for (int reach = size / 2; reach > 0; reach /= 2) {
            barrier();
            for (int pair = local_index(); pair < BATCH / 2; pair += THREADS) {
                int low = 2 * pair - (pair & reach - 1), high = low ^ (reach == size / 2 ? size - 1 : reach);
                uvec2 a = candidates[low], b = candidates[high];
                if (precedes(b, a)) {
                    candidates[low] = b;
                    candidates[high] = a;
                }
            }
        }
    }
    barrier();
    for (int i = local_index(); i < BATCH; i += THREADS) {
        if (part_of(i) < 0 || i % PART >= LIMIT) continue;
        store3(2 * (part_of(i) * LIMIT + i % PART), candidates[i].x);
        store3(2 * (part_of(i) * LIMIT + i % PART) + 1, candidates[i].y);
    }
}
