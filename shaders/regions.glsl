// Box and bin geometry, which roi_align.comp and psroi_pool.comp share.
#include "image.glsl"
#include "teams.glsl"

// The point in fields `field` and `field` + 1 of a box. A box has x first, but a point has its row first.
vec2 box_corner(Place here, int field) {
    int at = offset_of(boxes, here) + field * p.boxes.line_stride;
    return vec2(load_real(boxes, at + p.boxes.line_stride), load_real(boxes, at));
}

vec2 divide_both(vec2 a, vec2 b) {
    return vec2(divide(a.x, b.x), divide(a.y, b.y));
}

// max(x, low), except that a NaN gives `low` too.
vec2 at_least(vec2 x, float low) {
    return vec2(is_nan(x.x) ? low : max(x.x, low), is_nan(x.y) ? low : max(x.y, low));
}

// How many bins a box has, down and across.
vec2 bin_counts() {
    return vec2(ivec2(p.space.sizes[ROW_AXIS].value, p.space.sizes[COLUMN_AXIS].value));
}

bool is_near_image(vec2 point, float margin) {
    vec2 end = vec2(image_size() - 1) + margin;
    return point[ROW] >= -margin && point[COLUMN] >= -margin && point[ROW] <= end[ROW] && point[COLUMN] <= end[COLUMN];
}
