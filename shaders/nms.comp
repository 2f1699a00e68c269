#version 450
#extension GL_GOOGLE_include_directive : require
// Greedy suppression of sorted candidates, a block at a time. One group settles a block for each class; then a thread
// for each later candidate checks it against the boxes that were just kept. A key of 0 marks a candidate as gone.
// Slot 0: the boxes. 1: the overlap threshold. 2: the candidates. 3: for each class, LIMIT kept positions that start
// as -1, then how many there were before and after the last block.
#define WRITES_2
#include "common.glsl"

const int SETTLE = 0, SUPPRESS = 1, BLOCK = 2048;
shared int survivors[BLOCK]; // Positions, or -1.

vec4 box_at(int first, int position) {
    vec4 corners = REAL(read0(first + position * ALONG0, 4));
    return vec4(min(corners.xy, corners.zw), max(corners.xy, corners.zw));
}

bool overlaps(vec4 a, vec4 b) {
    precise vec2 common_sides = max(min(a.zw, b.zw) - max(a.xy, b.xy), 0.0), a_sides = a.zw - a.xy, b_sides = b.zw - b.xy;
    precise float common_area = common_sides.x * common_sides.y, both = a_sides.x * a_sides.y + b_sides.x * b_sides.y - common_area;
    return (common_area > 0.0 ? divide(common_area, both) : 0.0) > REAL(load1(0));
}

void settle(int line) {
    int boxes = locate(line).offset[0], kept = line * (LIMIT + 2), first = 2 * (line * LENGTH + launch.first);
    int before = launch.first > 0 ? int(load3(kept + LIMIT + 1)) : 0, count = before;
    int size = before < LIMIT ? min(BLOCK, LENGTH - launch.first) : 0;
    for (int i = local_index(); i < size; i += THREADS) survivors[i] = load2(first + 2 * i) != 0u ? int(load2(first + 2 * i + 1)) : -1;
    barrier();
    for (int i = 0; i < size && count < LIMIT; i++) {
        int position = survivors[i]; // No thread writes at or before the candidate that it is on, so all agree.
        if (position < 0) continue;
        if (local_index() == 0) store3(kept + count, uint(position));
        count++;
        vec4 box = box_at(boxes, position);
        for (int j = i + 1 + local_index(); j < size; j += THREADS)
            if (survivors[j] >= 0 && overlaps(box, box_at(boxes, survivors[j]))) survivors[j] = -1;
        barrier();
    }
    if (local_index() == 0) {
        store3(kept + LIMIT, uint(before));
        store3(kept + LIMIT + 1, uint(count));
    }
}

void suppress(int line, int rank) {
    int kept = line * (LIMIT + 2), at = 2 * (line * LENGTH + rank), end = int(load3(kept + LIMIT + 1));
    if (end == LIMIT || load2(at) == 0u) return;
    int boxes = locate(line).offset[0];
    vec4 box = box_at(boxes, int(load2(at + 1)));
    for (int i = int(load3(kept + LIMIT)); i < end; i++) {
        if (!overlaps(box_at(boxes, int(load3(kept + i))), box)) continue;
        store2(at, 0u);
        return;
    }
}

void main() {
    int group = group_index();
    if (group >= launch.groups) return;
    if (STAGE == SETTLE) {
        settle(group);
    } else {
        int per_line = launch.groups / COUNT, rank = launch.first + group % per_line * THREADS + local_index();
        if (rank < LENGTH) suppress(group / per_line, rank);
    }
}
