// Greedy non-maximum suppression of sorted candidates, a block at a time. A line is one class of one image. For each
// block there are two launches: one group settles the block for each line, and then a thread for each later
// candidate checks it against the boxes that were just kept.
//
//     candidates:  [line][rank][key, position]     A key of 0 means that it is gone.
//     kept:        [line][p.limit positions, then the counts before and after the last block]
#include "space.glsl"

SHARED int survivors[TERN_NMS_BLOCK]; // The block's candidates' positions, or one of these.
CONSTANT GONE = -1;
CONSTANT PAST_THE_LAST = -2;

// The offset of the boxes of a line's image.
int first_box(int line) {
    Place here = locate(line, 3);
    return offset_of(boxes, here);
}

// A box's two corners, with the lower coordinates first.
vec4 box_at(int first, int position) {
    vec4 c = REAL(read(boxes, first + position * p.boxes.line_stride, 4));
    return vec4(min(c.x, c.z), min(c.y, c.w), max(c.x, c.z), max(c.y, c.w));
}

// Whether the intersection over union (IoU) is above the threshold.
bool overlaps(vec4 a, vec4 b) {
    precise vec2 sides = max(min(vec2(a.zw), vec2(b.zw)) - max(vec2(a.xy), vec2(b.xy)), vec2(0.0F));
    precise float intersection = sides.x * sides.y;
    precise float union_area = (a.z - a.x) * (a.w - a.y) + (b.z - b.x) * (b.w - b.y) - intersection;
    float iou = intersection > 0.0F ? divide(intersection, union_area) : 0.0F;
    return iou > load_real(threshold, 0);
}

// Takes the block's candidates in order. Each survivor is kept, and the threads share the work of striking out the
// later ones that overlap it.
void settle(int line) {
    int boxes_at = first_box(line);
    int kept_at = line * (p.limit + TERN_KEPT_COUNTS);
    int counts_at = kept_at + p.limit;
    int before = launch.first > 0 ? load_integer(kept, counts_at + TERN_KEPT_AFTER) : 0;
    int count = before;
    int size = before < p.limit ? min(TERN_NMS_BLOCK, p.line_size - launch.first) : 0;
    // Nothing has suppressed the first block, so all that is missing from it failed the threshold, and comes last.
    int missing = launch.first == 0 ? PAST_THE_LAST : GONE;
    for (int i = thread_index(); i < size; i += THREADS) {
        int at = 2 * (line * p.line_size + launch.first + i);
        survivors[i] = load(candidates, at) != 0U ? load_integer(candidates, at + 1) : missing;
    }
    barrier();
    for (int i = 0; i < size && count < p.limit; i++) {
        int position = survivors[i]; // No thread writes at or before the candidate that it is on, so all agree.
        if (position == PAST_THE_LAST) {
            break;
        }
        if (position == GONE) {
            continue;
        }
        if (thread_index() == 0) {
            store(kept, kept_at + count, uint(position));
        }
        count++;
        vec4 box = box_at(boxes_at, position);
        for (int j = i + 1 + thread_index(); j < size && survivors[j] != PAST_THE_LAST; j += THREADS) {
            if (survivors[j] >= 0 && overlaps(box, box_at(boxes_at, survivors[j]))) {
                survivors[j] = GONE;
            }
        }
        barrier();
    }
    if (thread_index() != 0) {
        return;
    }
    store(kept, counts_at + TERN_KEPT_BEFORE, uint(before));
    store(kept, counts_at + TERN_KEPT_AFTER, uint(count));
}

// Strikes out one later candidate if it overlaps a box that the last block kept.
void suppress(int line, int rank) {
    int kept_at = line * (p.limit + TERN_KEPT_COUNTS);
    int counts_at = kept_at + p.limit;
    int at = 2 * (line * p.line_size + rank);
    int end = load_integer(kept, counts_at + TERN_KEPT_AFTER);
    if (end == p.limit || load(candidates, at) == 0U) {
        return;
    }
    int boxes_at = first_box(line);
    vec4 box = box_at(boxes_at, load_integer(candidates, at + 1));
    for (int i = load_integer(kept, counts_at + TERN_KEPT_BEFORE); i < end; i++) {
        if (!overlaps(box_at(boxes_at, load_integer(kept, kept_at + i)), box)) {
            continue;
        }
        store(candidates, at, 0U);
        return;
    }
}

void run() {
    if (p.stage == TERN_NMS_SETTLE) {
        settle(group_index());
        return;
    }
    int groups_per_line = launch.groups / p.space.items;
    int rank = launch.first + group_index() % groups_per_line * THREADS + thread_index();
    if (rank < p.line_size) {
        suppress(group_index() / groups_per_line, rank);
    }
}
