#version 450
#extension GL_GOOGLE_include_directive : require
// Samples every tap of a deformable convolution, for gemm to multiply.
// Slot 0: the image. 1: the offsets. 2: optionally, the mask. 3: the samples. The rows start at launch.first.
// The walk is channels, offset groups, taps, columns, rows.
#include "common.glsl"
#include "image.glsl"

void main() {
    int item = own_item();
    if (item < 0) return;
    Place p = locate(item);
    ivec2 tap = ivec2(p.at[2] / KERNEL1, p.at[2] % KERNEL1), pixel = ivec2(launch.first + p.at[4], p.at[3]) * STRIDE - PAD + tap * DILATION;
    vec4 value = bilinear(p.offset[0], vec2(pixel) + REAL(uvec2(load1(p.offset[1]), load1(p.offset[1] + ALONG1))), p.count);
    write3(p.offset[3], BITS(BIT(OPTIONAL, 2) ? value * REAL(load2(p.offset[2])) : value), p.count);
}
