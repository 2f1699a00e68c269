#version 450
#extension GL_GOOGLE_include_directive : require
// Slot 0: frames, as words. 1: the byte at which this one starts, up to LIMIT. 3: the result.
// KIND is 1 for YUV. REALS are the two steps, the black level and the luma's gain.
#include "common.glsl"

#define FOUR(name) ivec4(name##0, name##1, name##2, name##3)

float component(int start, ivec4 c, ivec2 pixel) {
    int at = start + c.x + (pixel.x >> (c.w >> 1)) * c.y + (pixel.y >> (c.w & 1)) * c.z;
    return float(load0(at >> 2) >> (at & 3) * 8 & 0xffu);
}

vec3 colour(int start, ivec2 pixel) {
    pixel = min(pixel, IMAGE - 1);
    vec3 x = vec3(component(start, FOUR(COMPONENT0), pixel), component(start, FOUR(COMPONENT1), pixel), component(start, FOUR(COMPONENT2), pixel));
    if (KIND == 0) return x;
    float luma = max(x.x - intBitsToFloat(REALS2), 0.0) * intBitsToFloat(REALS3);
    return clamp(luma + (x.y - 128.0) * intBitsToFloat(ivec3(CHROMA0, CHROMA2, CHROMA4)) + (x.z - 128.0) * intBitsToFloat(ivec3(CHROMA1, CHROMA3, CHROMA5)), 0.0, 255.0);
}

void main() {
    int item = own_item();
    if (item < 0) return;
    Place p = locate(item);
    ivec2 within = ivec2(p.at[2], p.at[1]) - CORNER;
    vec4 value = intBitsToFloat(FOUR(FILL));
    if (all(lessThan(uvec2(within), uvec2(SCALED)))) {
        int start = clamp(int(load1(0)), 0, LIMIT);
        precise vec2 exact = (vec2(within) + 0.5) * intBitsToFloat(ivec2(REALS0, REALS1)) - 0.5;
        vec2 point = clamp(exact, vec2(0), vec2(IMAGE - 1)), share = fract(point);
        ivec2 low = ivec2(point);
        vec4 levels = vec4(mix(mix(colour(start, low), colour(start, low + ivec2(0, 1)), share.y),
                               mix(colour(start, low + ivec2(1, 0)), colour(start, low + 1), share.y), share.x), 1);
        value.xyz = vec3(dot(levels, intBitsToFloat(FOUR(MIX0))), dot(levels, intBitsToFloat(FOUR(MIX1))), dot(levels, intBitsToFloat(FOUR(MIX2))));
    }
    write3(p.offset[3], BITS(value), p.count);
}
