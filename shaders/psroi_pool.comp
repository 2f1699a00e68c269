// A team shares the samples of one bin, for one channel.
#include "regions.glsl"

// Halves go away from zero.
float rounded(float x) {
    float whole = trunc(x);
    return abs(x - whole) >= 0.5F ? whole + (x < 0.0F ? -1.0F : 1.0F) : whole;
}

vec2 rounded_corner(Place here, int field) {
    vec2 point = box_corner(here, field);
    return vec2(rounded(point.x), rounded(point.y));
}

// The original operator finds a bin's part in FP32, so this does too.
vec2 bin_shift(Place here) {
    precise vec2 share = divide_both(vec2(output_pixel(here)), bin_counts()) * float(p.shift_parts);
    ivec2 part = min(ivec2(share), ivec2(p.shift_parts - 1));
    int at = offset_of(shifts, here) + quotient(here.at[0], p.class_channels) * 2 * p.shifts.line_stride +
             part[ROW] * p.shift_strides[ROW] + part[COLUMN] * p.shift_strides[COLUMN];
    return p.shift_scale * vec2(load_real(shifts, at + p.shifts.line_stride), load_real(shifts, at));
}

void run() {
    Team us = own_team();
    Place here = locate(us.line, 4);
    int samples = p.regions.samples;
    ivec2 cell = output_pixel(here) * p.cells / p.space.sizes[1].value;
    float image_index = load_real(boxes, offset_of(boxes, here));
    precise vec2 low = rounded_corner(here, 1) * p.regions.scale - 0.5F;
    precise vec2 size = at_least((rounded_corner(here, 3) + 1.0F) * p.regions.scale - 0.5F - low, 0.1F);
    precise vec2 bin = divide_both(size, bin_counts()), gap = divide_both(bin, vec2(float(samples)));
    precise vec2 shift = is_present(shifts) ? bin_shift(here) : vec2(0.0F);
    precise vec2 first = (vec2(output_pixel(here)) * bin + low) + shift * size;

    float sum = 0.0F, kept = 0.0F;
    bool has_image = is_finite(image_index) && image_index > -1.0F && image_index < float(p.regions.images);
    if (us.has_work && has_image && is_usable(first) && is_usable(gap)) {
        int channel = (here.at[0] * p.cells + cell[ROW]) * p.cells + cell[COLUMN];
        int start = int(image_index) * p.regions.image_stride + channel * p.image.line_stride;
        for (int i = us.lane; i < samples * samples; i += us.lanes) {
            precise vec2 point = first + vec2(ivec2(i / samples, i % samples)) * gap;
            if (!is_near_image(point, 0.5F)) {
                continue;
            }
            sum += bilinear(start, kept_inside(point), 1).x;
            kept += 1.0F;
        }
    }
    sum = join_reals(us, TERN_REDUCE_SUM, sum);
    kept = join_reals(us, TERN_REDUCE_SUM, kept);
    if (us.has_work && us.lane == 0) {
        store(result, offset_of(result, here), BITS(sum / max(kept, 1.0F)));
    }
}
