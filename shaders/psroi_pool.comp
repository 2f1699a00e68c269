// Deformable position-sensitive ROI pooling. A team of threads shares the samples of one bin, for one channel. Each
// cell of a box has input channels of its own, and each bin may have a learnt shift.
//
//     a box:  | image | x1 | y1 | x2 | y2 |
#include "regions.glsl"

CONSTANT FIRST_CORNER_FIELD = 1;
CONSTANT SECOND_CORNER_FIELD = 3;

// Rounds as C's round() does, with halves away from zero.
float rounded(float x) {
    float whole = trunc(x);
    if (abs(x - whole) >= 0.5F) {
        whole += x < 0.0F ? -1.0F : 1.0F;
    }
    return whole;
}

vec2 rounded_corner(Place here, int field) {
    vec2 point = box_corner(here, field);
    return vec2(rounded(point.x), rounded(point.y));
}

// A bin's shift, as a fraction of the box's size. The box is divided into p.shift_parts each way, which have a shift
// each. The original operator finds a bin's part in FP32, so this does too.
vec2 bin_shift(Place here) {
    precise vec2 share = divide_both(vec2(output_pixel(here)), bin_counts()) * float(p.shift_parts);
    ivec2 part = min(ivec2(share), ivec2(p.shift_parts - 1));
    int at = offset_of(shifts, here) + quotient(here.at[CHANNEL_AXIS], p.class_channels) * 2 * p.shifts.line_stride +
             part[ROW] * p.shift_strides[ROW] + part[COLUMN] * p.shift_strides[COLUMN];
    return p.shift_scale * vec2(load_real(shifts, at + p.shifts.line_stride), load_real(shifts, at));
}

void run() {
    Team team = own_team();
    Place here = locate(team.line, IMAGE_RANK);
    int samples = p.regions.samples;
    ivec2 cell = output_pixel(here) * p.cells / p.space.sizes[COLUMN_AXIS].value;
    float image_index = load_real(boxes, offset_of(boxes, here));
    precise vec2 low = rounded_corner(here, FIRST_CORNER_FIELD) * p.regions.scale - 0.5F;
    precise vec2 size =
        at_least((rounded_corner(here, SECOND_CORNER_FIELD) + 1.0F) * p.regions.scale - 0.5F - low, 0.1F);
    precise vec2 bin = divide_both(size, bin_counts());
    precise vec2 gap = divide_both(bin, vec2(float(samples)));
    precise vec2 shift = is_present(shifts) ? bin_shift(here) : vec2(0.0F);
    precise vec2 first = (vec2(output_pixel(here)) * bin + low) + shift * size;

    float sum = 0.0F;
    float sample_count = 0.0F;
    bool has_image = is_finite(image_index) && image_index > -1.0F && image_index < float(p.regions.images);
    if (team.has_work && has_image && is_finite_point(first) && is_finite_point(gap)) {
        int channel = (here.at[CHANNEL_AXIS] * p.cells + cell[ROW]) * p.cells + cell[COLUMN];
        int start = int(image_index) * p.regions.image_stride + channel * p.image.line_stride;
        for (int i = team.lane; i < samples * samples; i += team.lanes) {
            precise vec2 point = first + vec2(ivec2(i / samples, i % samples)) * gap;
            if (!is_near_image(point, 0.5F)) {
                continue;
            }
            sum += bilinear(start, clamped_to_image(point), 1).x;
            sample_count += 1.0F;
        }
    }
    sum = join_reals(team, TERN_REDUCE_SUM, sum);
    sample_count = join_reals(team, TERN_REDUCE_SUM, sample_count);
    if (team.has_work && team.lane == 0) {
        store(result, offset_of(result, here), BITS(sum / max(sample_count, 1.0F)));
    }
}
