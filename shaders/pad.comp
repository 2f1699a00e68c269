#version 450
#extension GL_GOOGLE_include_directive : require
// Slot 0: the data, which has the strides of the walk but not its sizes. 1: the constant. 3: the result.
#include "common.glsl"

int source(int position, int size) {
    if (KIND == PAD_CONSTANT) return position;
    if (KIND == PAD_EDGE || size == 1) return clamp(position, 0, size - 1);
    if (KIND == PAD_WRAP) return position >= 0 ? position % size : size - 1 - (-position - 1) % size;
    int phase = abs(position) % (2 * size - 2);
    return min(phase, 2 * size - 2 - phase);
}

#define PAD_AXIS(k)                                            \
    position = source(p.at[k] - BEFORE##k, INNER_SIZES##k);    \
    inside = inside && uint(position) < uint(INNER_SIZES##k);  \
    from += position * STRIDES0##k;

void main() {
    int item = own_item();
    if (item < 0) return;
    Place p = locate(item);
    int from = 0, position;
    bool inside = true;
    PAD_AXIS(0) PAD_AXIS(1) PAD_AXIS(2) PAD_AXIS(3) PAD_AXIS(4) PAD_AXIS(5) PAD_AXIS(6) PAD_AXIS(7)
    store3(p.offset[3], inside ? load0(from) : load1(0));
}
