// GridSample, by nearest, bilinear or bicubic interpolation. Each thread samples four channels at one point of the
// grid. A point that is not finite gives 0.
#include "image.glsl"

// Moves a point that is outside the image to where the border mode says. Constant padding leaves it outside.
vec2 bordered(vec2 point) {
    if (p.border == TERN_PAD_REFLECT) {
        float margin = p.align_corners != 0 ? 0.0F : 0.5F;
        vec2 period = max(2.0F * (vec2(image_size() - 1) + 2.0F * margin), vec2(1.0F));
        vec2 unfolded = abs(point + margin);
        vec2 phase = fma(-period, floor(unfolded / period), unfolded);
        point = min(phase, period - phase) - margin;
    }
    return p.border == TERN_PAD_CONSTANT ? point : clamped_to_image(point);
}

vec4 nearest_pixel(int start, vec2 point, int count) {
    return pixel_at(start, ivec2(roundEven(clamp(bordered(point), vec2(-1.0F), vec2(image_size())))), count);
}

// Keys's cubic convolution kernel, with a = -3/4.
float cubic_weight(float offset) {
    float d = abs(offset);
    return d <= 1.0F ? fma(fma(1.25F, d, -2.25F) * d, d, 1.0F) : -0.75F * (d - 1.0F) * (2.0F - d) * (2.0F - d);
}

vec4 bicubic(int start, vec2 point, int count) {
    vec4 sum = vec4(0.0F);
    for (int tap = 0; tap < 16; tap++) {
        vec2 along = vec2(ivec2(tap >> 2, tap & 3) - 1);
        vec2 offset = point - floor(point) - along;
        sum += cubic_weight(offset[ROW]) * cubic_weight(offset[COLUMN]) *
               nearest_pixel(start, floor(point) + along, count);
    }
    return sum;
}

void run() {
    if (own_item() >= p.space.items) {
        return;
    }
    Place here = locate(own_item(), IMAGE_RANK);
    int grid_at = offset_of(grid, here);
    int start = offset_of(image, here);
    vec2 size = vec2(image_size());
    // The grid has x before y, each from -1 to 1. `unit` has the row first, from 0 to 2.
    precise vec2 unit = vec2(load_real(grid, grid_at + p.grid.line_stride), load_real(grid, grid_at)) + 1.0F;
    precise vec2 point = p.align_corners != 0 ? unit * 0.5F * (size - 1.0F) : (unit * size - 1.0F) * 0.5F;
    vec4 value = vec4(0.0F);
    if (is_finite_point(unit) && is_finite_point(point)) {
        if (p.interpolation == TERN_NEAREST) {
            value = nearest_pixel(start, point, here.count);
        }
        if (p.interpolation == TERN_LINEAR) {
            value = bilinear(start, bordered(point), here.count);
        }
        if (p.interpolation == TERN_CUBIC) {
            value = bicubic(start, point, here.count);
        }
    }
    write(result, offset_of(result, here), BITS(value), here.count);
}
