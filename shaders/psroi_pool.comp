#version 450
#extension GL_GOOGLE_include_directive : require
// Slot 0: the images. 1: the boxes. 2: optionally, the shifts, whose strides are GROUP_STRIDES (class, row, column).
// 3: the result. The walk takes one channel at a time, and LANES threads share a bin's samples.
#include "common.glsl"
#include "image.glsl"
#include "lanes.glsl"

const int SAMPLES = SWITCHES0, CELLS = SWITCHES1, SHIFT_PARTS = SWITCHES2, PER_CLASS = CHANNELS, BINS = SIZES1;

// Halves go away from zero.
vec2 box_corner(Place p, int field) {
    vec2 x = REAL(uvec2(load1(p.offset[1] + (field + 1) * ALONG1), load1(p.offset[1] + field * ALONG1)));
    return mix(trunc(x), trunc(x) + sign(x), greaterThanEqual(abs(x - trunc(x)), vec2(0.5)));
}

void main() {
    int item = team_item();
    Place p = locate(max(item, 0));
    ivec2 bin = output_pixel(p), cell = bin * CELLS / BINS;
    float image = REAL(load1(p.offset[1])), scale = intBitsToFloat(REALS0);
    precise vec2 low = box_corner(p, 1) * scale - 0.5, size = (box_corner(p, 3) + 1.0) * scale - 0.5 - low, shift = vec2(0);
    size = vec2(is_nan(size.x) ? 0.1 : max(size.x, 0.1), is_nan(size.y) ? 0.1 : max(size.y, 0.1));
    if (BIT(OPTIONAL, 2)) {
        precise vec2 share = vec2(bin) / float(BINS) * float(SHIFT_PARTS);
        // FP32 and integers agree up to 21 bins, and a GPU's division may be a unit off.
        ivec2 part = max(BINS, SHIFT_PARTS) <= 21 ? bin * SHIFT_PARTS / BINS : min(ivec2(share), SHIFT_PARTS - 1);
        int at = p.offset[2] + p.at[0] / PER_CLASS * 2 * GROUP_STRIDES0 + part.x * GROUP_STRIDES1 + part.y * GROUP_STRIDES2;
        shift = intBitsToFloat(REALS1) * REAL(uvec2(load2(at + GROUP_STRIDES0), load2(at)));
    }
    precise vec2 bin_size = size / float(BINS), first = (vec2(bin) * bin_size + low) + shift * size, gap = bin_size / float(SAMPLES);

    bool wanted = item >= 0 && is_finite(image) && image > -1.0 && image < float(IMAGES) && is_usable(first) && is_usable(gap);
    int start = (wanted ? int(image) : 0) * IMAGE_GAP + ((p.at[0] * CELLS + cell.x) * CELLS + cell.y) * ALONG0;
    float sum = 0.0, kept = 0.0;
    for (int i = lane(); i < (wanted ? SAMPLES * SAMPLES : 0); i += LANES) {
        precise vec2 point = first + vec2(i / SAMPLES, i % SAMPLES) * gap;
        if (any(lessThan(point, vec2(-0.5))) || any(greaterThan(point, vec2(IMAGE) - 0.5))) continue;
        sum += bilinear(start, clamped(point), 1).x;
        kept++;
    }
    float mean = join_reals(SUM, sum) / max(join_reals(SUM, kept), 1.0);
    if (item >= 0 && lane() == 0) store3(p.offset[3], BITS(mean));
}
