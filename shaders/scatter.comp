#version 450
#extension GL_GOOGLE_include_directive : require
// Replacing takes two stages, so that the last update wins however threads are scheduled. Combining goes through each
// line in order, PART updates in each launch, so that sums round the same way every time.
#include "common.glsl"

const int CLAIM = 0;   // Slot 1: the indices. 3: for each place, the last update that names it. The walk's axis 0 is along.
const int REPLACE = 1; // Slot 0: the data. 1: those claims. 2: the updates. 3: the result.
const int COMBINE = 2; // Slot 1: the indices. 2: the updates. 3: the result, which starts as the data.

// -1 if it is out of range.
int target(int at) {
    int position = int(load1(at));
    if (position < 0) position += LENGTH;
    return uint(position) < uint(LENGTH) ? position : -1;
}

void main() {
    int item = own_item();
    if (item < 0) return;
    Place p = locate(item);
    if (STAGE == CLAIM) {
        int position = target(p.offset[1]);
        if (position >= 0) atomicMax(words3[launch.base[3] + p.offset[3] + position * ALONG3], uint(p.at[0] + 1));
    } else if (STAGE == REPLACE) {
        int claim = int(load1(p.offset[1]));
        store3(p.offset[3], claim > 0 ? load2(p.offset[2] + (claim - 1) * ALONG2) : load0(p.offset[0]));
    } else {
        for (int i = launch.first; i < launch.first + min(PART, LIMIT - launch.first); i++) {
            int position = target(p.offset[1] + i * ALONG1), to = p.offset[3] + position * ALONG3;
            if (position >= 0) store3(to, join(KIND, load3(to), load2(p.offset[2] + i * ALONG2)));
        }
    }
}
