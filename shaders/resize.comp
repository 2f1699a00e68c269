#version 450
#extension GL_GOOGLE_include_directive : require
// Slot 0: the image, from row PAD0 on. 1: the four tables, at PLACES. 3: the result. KERNEL is the number of taps.
#include "common.glsl"
#include "image.glsl"

void main() {
    int item = own_item();
    if (item < 0) return;
    Place p = locate(item);
    ivec2 first = output_pixel(p) * KERNEL;
    vec4 sum = vec4(0);
    for (int i = 0; i < KERNEL0; i++) {
        for (int j = 0; j < KERNEL1; j++) {
            ivec2 pixel = ivec2(load1(PLACES0 + first.x + i), load1(PLACES2 + first.y + j)) - PAD;
            sum += REAL(load1(PLACES1 + first.x + i)) * REAL(load1(PLACES3 + first.y + j)) * pixel_at(p.offset[0], pixel, p.count);
        }
    }
    write3(p.offset[3], BITS(sum), p.count);
}
