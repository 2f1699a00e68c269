#version 450
#extension GL_GOOGLE_include_directive : require
// Writes out ranked positions and their values.
// Slot 0: the values. 1: the positions, which are -1 where NMS kept no more. 2 and 3: the results.
#define WRITES_2
#include "common.glsl"

void main() {
    int item = own_item();
    if (item < 0) return;
    Place p = locate(item);
    int position = int(load1(p.offset[1]));
    store2(p.offset[2], position < 0 ? BITS(-INFINITY) : load0(p.offset[0] + position * ALONG0));
    store3(p.offset[3], uint(position));
}
