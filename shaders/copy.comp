#version 450
#extension GL_GOOGLE_include_directive : require
// Slot 0: the source, or if there is none, the word in REALS0. 3: the result.
#include "common.glsl"

void main() {
    int item = own_item();
    if (item < 0) return;
    Place p = locate(item);
    write3(p.offset[3], BIT(OPTIONAL, 0) ? read0(p.offset[0], p.count) : uvec4(REALS0), p.count);
}
