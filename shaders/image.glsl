// Reading the image, four channels at a time. Pixels and points are indexed by ROW and COLUMN.
#include "space.glsl"

ivec2 image_size() {
    return PAIR(p.pixels.size);
}

// The index space is channels, columns, rows, then images.
ivec2 output_pixel(Place here) {
    return ivec2(here.at[2], here.at[1]);
}

// `start` is the offset of the channels in the image's first pixel. Outside the image is zero.
vec4 pixel_at(int start, ivec2 pixel, int count) {
    if (uint(pixel[ROW]) >= uint(p.pixels.size[ROW]) || uint(pixel[COLUMN]) >= uint(p.pixels.size[COLUMN])) {
        return vec4(0.0F);
    }
    return REAL(
        read(image, start + pixel[ROW] * p.pixels.strides[ROW] + pixel[COLUMN] * p.pixels.strides[COLUMN], count));
}

bool is_usable(vec2 point) {
    return is_finite(point[ROW]) && is_finite(point[COLUMN]);
}
vec2 kept_inside(vec2 point) {
    return clamp(point, vec2(0.0F), vec2(image_size() - 1));
}

// One of the four terms of bilinear interpolation.
vec4 corner(int start, vec2 point, int which, int count) {
    ivec2 side = ivec2(which >> 1, which & 1);
    vec2 low = floor(point), share = point - low;
    float weight =
        (side[ROW] != 0 ? share[ROW] : 1.0F - share[ROW]) * (side[COLUMN] != 0 ? share[COLUMN] : 1.0F - share[COLUMN]);
    return weight * pixel_at(start, ivec2(clamp(low, vec2(-2.0F), vec2(image_size()))) + side, count);
}

vec4 bilinear(int start, vec2 point, int count) {
    vec4 sum = vec4(0.0F);
    if (!is_usable(point)) {
        return sum;
    }
    UNROLLED_FOR (which, 4) {
        sum += corner(start, point, which, count);
    }
    return sum;
}
