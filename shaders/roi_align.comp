// RoiAlign: each bin of a box is the mean or the maximum of a grid of bilinear samples. A team of threads shares the
// samples of one bin, for four channels.
//
//     a box:  | x1 | y1 | x2 | y2 |
#include "regions.glsl"

CONSTANT FIRST_CORNER_FIELD = 0;
CONSTANT SECOND_CORNER_FIELD = 2;

void run() {
    Team team = own_team();
    Place here = locate(team.line, IMAGE_RANK);
    int image_index = load_integer(image_indices, offset_of(image_indices, here));
    float shift = p.half_pixel != 0 ? 0.5F : 0.0F;
    precise vec2 low = box_corner(here, FIRST_CORNER_FIELD) * p.regions.scale - shift;
    precise vec2 size = box_corner(here, SECOND_CORNER_FIELD) * p.regions.scale - shift - low;
    if (p.half_pixel == 0) {
        size = at_least(size, 1.0F);
    }
    precise vec2 bin = divide_both(size, bin_counts());
    precise vec2 first = low + vec2(output_pixel(here)) * bin;
    ivec2 samples = ivec2(p.regions.samples);
    if (p.regions.samples == 0) {
        samples = ivec2(min(ceil(at_least(bin, 0.0F)), vec2(float(TERN_MAX_BIN_SAMPLES))));
    }
    bool wanted =
        team.has_work && uint(image_index) < uint(p.regions.images) && samples[ROW] > 0 && samples[COLUMN] > 0;

    // Samples far outside the image count as zero, so only those from `begin` to `end` are taken. A huge box then
    // costs no more than the image has pixels.
    ivec2 begin = ivec2(0);
    ivec2 end = wanted && is_finite_point(first) && is_finite_point(bin) ? samples : ivec2(0);
    if (p.regions.samples == 0 && end[ROW] > 0) {
        vec2 most = vec2(samples);
        vec2 per_pixel = most / bin;
        begin = ivec2(clamp((-1.0F - first) * per_pixel - 2.0F, vec2(0.0F), most));
        end = ivec2(clamp((vec2(image_size()) - first) * per_pixel + 2.0F, vec2(begin), most));
        end = min(end, begin + image_size() + 16);
    }
    ivec2 span = end - begin;
    bool all_sampled = span[ROW] == samples[ROW] && span[COLUMN] == samples[COLUMN];
    // If any samples were skipped, their zeros take part in the maximum.
    vec4 total = vec4(p.maximum != 0 && all_sampled ? -INFINITY : 0.0F);
    for (int i = team.lane; i < span[ROW] * span[COLUMN]; i += team.lanes) {
        precise vec2 sample_centre = vec2(begin + ivec2(i / span[COLUMN], i % span[COLUMN])) + 0.5F;
        precise vec2 point = first + divide_both(sample_centre * bin, vec2(samples));
        int start = offset_of(image, here) + image_index * p.regions.image_stride;
        // As ONNX defines it, the maximum is over the four weighted terms of each sample, not over their sum.
        COMPACT_FOR (which, 4) {
            vec4 term = is_near_image(point, 1.0F) ? bilinear_term(start, clamped_to_image(point), which, here.count)
                                                   : vec4(0.0F);
            total = p.maximum != 0 ? max(total, term) : total + term;
        }
    }
    int kind = p.maximum != 0 ? TERN_REDUCE_MAX : TERN_REDUCE_SUM;
    COMPACT_FOR (i, 4) {
        total = REAL(rotated(BITS(total), BITS(join_reals(team, kind, total.x))));
    }
    if (p.maximum == 0) {
        total /= float(max(samples[ROW] * samples[COLUMN], 1));
    }
    if (team.has_work && team.lane == 0) {
        write(result, offset_of(result, here), BITS(wanted ? total : vec4(0.0F)), here.count);
    }
}
