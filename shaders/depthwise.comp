#version 450
#extension GL_GOOGLE_include_directive : require
// Slot 1: for each tap a row of channels, padded to four. KIND is 1 for a transposed convolution.
#include "common.glsl"
#include "epilogue.glsl"
#include "image.glsl"

void main() {
    int item = own_item();
    if (item < 0) return;
    Place p = locate(item);
    ivec2 spread = output_pixel(p) + PAD;
    // Without dilation, only every stride-th tap of a transposed window meets an input.
    ivec2 skip = KIND == 1 ? mix(ivec2(1), STRIDE, equal(DILATION, ivec2(1))) : ivec2(1);
    ivec2 first = KIND == 1 ? ivec2(uvec2(max(spread, 0)) % uvec2(skip)) : ivec2(0), taps = (KERNEL + skip - 1) / skip;
    vec4 sum = vec4(0);
    for (int i = 0; i < taps.x; i++) {
        for (int j = 0; j < taps.y; j++) {
            ivec2 tap = first + ivec2(i, j) * skip, pixel = output_pixel(p) * STRIDE - PAD + tap * DILATION;
            if (KIND == 1) {
                ivec2 reach = spread - tap * DILATION;
                pixel = max(reach, 0) / STRIDE;
                if (pixel * STRIDE != reach || any(greaterThanEqual(tap, KERNEL))) continue;
            }
            vec4 weights = REAL(read1((tap.x * KERNEL1 + tap.y) * ALONG1 + 4 * p.at[0], 4));
            sum = fma(pixel_at(p.offset[0], pixel, p.count), weights, sum);
        }
    }
    finish(sum, 4 * p.at[0], p.offset[2], p.offset[3], p.count);
}
