#version 450
#extension GL_GOOGLE_include_directive : require
// Slot 0: the data. 1: the indices. 3: the result.
#include "common.glsl"

void main() {
    int item = own_item();
    if (item < 0) return;
    Place p = locate(item);
    int position = int(load1(p.offset[1]));
    position = clamp(position < 0 ? position + LENGTH : position, 0, LENGTH - 1);
    store3(p.offset[3], load0(p.offset[0] + position * ALONG0));
}
