#version 450
#extension GL_GOOGLE_include_directive : require
// Slot 0: the images. 1: the boxes. 2: their image indices. 3: the result. LANES threads share a bin's samples.
#include "common.glsl"
#include "image.glsl"
#include "lanes.glsl"

const int SAMPLES = SWITCHES0, HALF_PIXEL = SWITCHES1, MOST_SAMPLES = 1024;

vec2 box_corner(Place p, int field) {
    precise vec2 scaled = REAL(uvec2(load1(p.offset[1] + (field + 1) * ALONG1), load1(p.offset[1] + field * ALONG1))) * intBitsToFloat(REALS0);
    return scaled - (HALF_PIXEL != 0 ? 0.5 : 0.0);
}

vec2 without_nan(vec2 x, float instead) { return vec2(is_nan(x.x) ? instead : x.x, is_nan(x.y) ? instead : x.y); }

void main() {
    int item = team_item();
    Place p = locate(max(item, 0));
    int image = int(load2(p.offset[2]));
    precise vec2 low = box_corner(p, 0), size = box_corner(p, 2) - low;
    if (HALF_PIXEL == 0) size = max(without_nan(size, 1.0), 1.0);
    precise vec2 bin = vec2(divide(size.x, float(SIZES2)), divide(size.y, float(SIZES1))), first = low + vec2(output_pixel(p)) * bin;
    ivec2 samples = SAMPLES > 0 ? ivec2(SAMPLES) : ivec2(clamp(ceil(without_nan(bin, 0.0)), 0.0, float(MOST_SAMPLES)));
    bool wanted = item >= 0 && uint(image) < uint(IMAGES) && samples.x > 0 && samples.y > 0;

    // Samples far outside count as zero, so a huge box costs no more than the image has pixels.
    ivec2 begin = ivec2(0), end = wanted && is_usable(first) && is_usable(bin) ? samples : ivec2(0);
    if (SAMPLES == 0 && end.x > 0) {
        vec2 per_pixel = vec2(samples) / bin;
        begin = ivec2(clamp((-1.0 - first) * per_pixel - 2.0, vec2(0), vec2(samples)));
        end = min(ivec2(clamp((vec2(IMAGE) - first) * per_pixel + 2.0, vec2(begin), vec2(samples))), begin + IMAGE + 16);
    }
    ivec2 span = end - begin;
    vec4 total = vec4(KIND == MAXIMUM && span == samples ? -INFINITY : 0.0);
    for (int i = lane(); i < span.x * span.y; i += LANES) {
        precise vec2 point = first + (vec2(begin + ivec2(i / span.y, i % span.y)) + 0.5) * bin / vec2(samples);
        bool near = all(greaterThanEqual(point, vec2(-1))) && all(lessThanEqual(point, vec2(IMAGE)));
        [[unroll]] for (int which = 0; which < 4; which++) {
            vec4 term = near ? corner(p.offset[0] + image * IMAGE_GAP, clamped(point), ivec2(which / 2, which % 2), p.count) : vec4(0);
            total = KIND == MAXIMUM ? max(total, term) : total + term;
        }
    }
    [[unroll]] for (int i = 0; i < 4; i++) total[i] = join_reals(KIND, total[i]);
    if (KIND != MAXIMUM) total /= float(max(samples.x * samples.y, 1));
    if (item >= 0 && lane() == 0) write3(p.offset[3], BITS(wanted ? total : vec4(0)), p.count);
}
