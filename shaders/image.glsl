// Reading the image in slot 0, four channels at a time. Points are (y, x).

bool inside(ivec2 pixel) { return all(lessThan(uvec2(pixel), uvec2(IMAGE))); }

// `start` is the offset of the channels in the image's first pixel. Outside the image is zero.
vec4 pixel_at(int start, ivec2 pixel, int count) {
    return inside(pixel) ? REAL(read0(start + pixel.x * IMAGE_STRIDES0 + pixel.y * IMAGE_STRIDES1, count)) : vec4(0);
}

bool is_usable(vec2 point) { return is_finite(point.x) && is_finite(point.y); }

// One of the four terms of bilinear interpolation.
vec4 corner(int start, vec2 point, ivec2 which, int count) {
    vec2 low = floor(point), weights = mix(1.0 - (point - low), point - low, bvec2(which));
    return weights.x * weights.y * pixel_at(start, ivec2(clamp(low, vec2(-2), vec2(IMAGE))) + which, count);
}

vec4 bilinear(int start, vec2 point, int count) {
    if (!is_usable(point)) return vec4(0);
    return corner(start, point, ivec2(0, 0), count) + corner(start, point, ivec2(0, 1), count) +
           corner(start, point, ivec2(1, 0), count) + corner(start, point, ivec2(1, 1), count);
}

vec2 clamped(vec2 point) { return clamp(point, vec2(0), vec2(IMAGE - 1)); }

// Image kernels walk channels, columns, rows, then images.
ivec2 output_pixel(Place p) { return ivec2(p.at[2], p.at[1]); }
