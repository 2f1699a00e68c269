// Reads an image four channels at a time, at a pixel or by bilinear interpolation. A pixel has whole coordinates and
// a point has real ones; both are indexed by ROW and COLUMN.
#include "space.glsl"

// The usual index space is quads of channels, columns, rows, then images.
CONSTANT CHANNEL_AXIS = 0;
CONSTANT COLUMN_AXIS = 1;
CONSTANT ROW_AXIS = 2;
CONSTANT IMAGE_RANK = 4;

ivec2 image_size() {
    return PAIR(p.pixels.size);
}

ivec2 output_pixel(Place here) {
    return ivec2(here.at[ROW_AXIS], here.at[COLUMN_AXIS]);
}

// As unsigned, a negative coordinate is too large, so one comparison checks both edges.
bool is_in_image(ivec2 pixel) {
    return uint(pixel[ROW]) < uint(p.pixels.size[ROW]) && uint(pixel[COLUMN]) < uint(p.pixels.size[COLUMN]);
}

int offset_of_pixel(int start, ivec2 pixel) {
    int row_at = start + pixel[ROW] * p.pixels.strides[ROW];
    return row_at + pixel[COLUMN] * p.pixels.strides[COLUMN];
}

// `start` is the offset of the channels in the image's first pixel. Outside the image is zero.
vec4 pixel_at(int start, ivec2 pixel, int count) {
    if (!is_in_image(pixel)) {
        return vec4(0.0F);
    }
    return REAL(read(image, offset_of_pixel(start, pixel), count));
}

bool is_finite_point(vec2 point) {
    return is_finite(point[ROW]) && is_finite(point[COLUMN]);
}

vec2 clamped_to_image(vec2 point) {
    return clamp(point, vec2(0.0F), vec2(image_size() - 1));
}

// One of the four terms of bilinear interpolation. Bit 1 of `which` picks the lower row, and bit 0 the right column.
vec4 bilinear_term(int start, vec2 point, int which, int count) {
    ivec2 side = ivec2(which >> 1, which & 1);
    vec2 low = floor(point);
    vec2 fraction = point - low;
    float row_weight = side[ROW] != 0 ? fraction[ROW] : 1.0F - fraction[ROW];
    float column_weight = side[COLUMN] != 0 ? fraction[COLUMN] : 1.0F - fraction[COLUMN];
    float weight = row_weight * column_weight;
    // The clamp keeps the conversion to integers in range, and leaves a far point's four pixels outside the image.
    return weight * pixel_at(start, ivec2(clamp(low, vec2(-2.0F), vec2(image_size()))) + side, count);
}

vec4 bilinear(int start, vec2 point, int count) {
    vec4 sum = vec4(0.0F);
    if (!is_finite_point(point)) {
        return sum;
    }
    UNROLLED_FOR (which, 4) {
        sum += bilinear_term(start, point, which, count);
    }
    return sum;
}
