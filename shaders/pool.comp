#version 450
#extension GL_GOOGLE_include_directive : require
// Slot 0: the image. 3: the result.
#include "common.glsl"
#include "image.glsl"

const int POOL_MAX = 0, POOL_AVERAGE = 1;

// The taps of a window that fall before `limit`, when its first is at `origin`.
ivec2 taps_before(ivec2 origin, ivec2 limit) { return min((max(limit - origin, 0) + DILATION - 1) / DILATION, KERNEL); }

void main() {
    int item = own_item();
    if (item < 0) return;
    Place p = locate(item);
    ivec2 origin = output_pixel(p) * STRIDE - PAD, first = taps_before(origin, ivec2(0)), end = taps_before(origin, IMAGE);
    ivec2 cells = max(KIND == POOL_AVERAGE ? end - first : taps_before(origin, IMAGE + PAD_END), 1);
    vec4 total = vec4(KIND == POOL_MAX ? -INFINITY : 0.0);
    for (int i = first.x; i < end.x; i++) {
        for (int j = first.y; j < end.y; j++) {
            vec4 x = pixel_at(p.offset[0], origin + ivec2(i, j) * DILATION, p.count);
            total = KIND == POOL_MAX ? vec4(greater(total.x, x.x), greater(total.y, x.y), greater(total.z, x.z), greater(total.w, x.w)) : total + x;
        }
    }
    write3(p.offset[3], BITS(KIND == POOL_MAX ? total : total / float(cells.x * cells.y)), p.count);
}
