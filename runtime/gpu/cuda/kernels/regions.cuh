/* roi_align and psroi_pool, in which a team shares the samples of a bin. */
#include "image.cuh"
#include "lanes.cuh"

enum { SAMPLES, HALF_PIXEL, CELLS = HALF_PIXEL, SHIFT_PARTS }; /* Of SWITCHES. */

/* A box has x first. */
DEVICE float2 box_corner(const launch *l, const place *here, int field) {
    float2 point;
    EACH_AXIS(point, load_real(l, 1, here->offset[1] + (field + !axis) * l->p->ALONG[1]));
    return point;
}

DEVICE bool is_near_image(const tern_cuda_arguments *p, float2 point, float margin) {
    float2 end = as_point(BOTH(p->IMAGE) - 1) + margin;
    return point[ROW] >= -margin && point[COLUMN] >= -margin && point[ROW] <= end[ROW] && point[COLUMN] <= end[COLUMN];
}

KERNEL(roi_align) {
    OWN_TEAM;
    const place here = locate(p, us.item, 4);
    int image = (int)load_word(l, 2, here.offset[2]), fixed = p->SWITCHES[SAMPLES];
    float scale = real_parameter(p->REALS[0]), shift = p->SWITCHES[HALF_PIXEL] ? 0.5F : 0;
    float2 low = box_corner(l, &here, 0) * scale - shift, size = box_corner(l, &here, 2) * scale - shift - low;
    if (!p->SWITCHES[HALF_PIXEL]) EACH_AXIS(size, at_least(size[axis], 1));
    float2 bin = size / as_point((int2){p->SIZES[2], p->SIZES[1]}), first = low + as_point(output_pixel(&here)) * bin;
    int2 samples, begin = 0, end = 0;
    EACH_AXIS(samples, fixed ? fixed : (int)bounded(__builtin_ceilf(bin[axis]), 0, TERN_MAX_BIN_SAMPLES));
    bool wanted = us.has_item && (unsigned)image < (unsigned)p->IMAGES && samples[ROW] && samples[COLUMN];
    if (wanted && is_usable(first) && is_usable(bin)) end = samples;

    /* Samples far outside count as zero, so a huge box costs no more than the image has pixels. */
    if (!fixed && end[ROW]) {
        float2 most = as_point(samples), before = (-1 - first) * (most / bin) - 2,
               after = (as_point(BOTH(p->IMAGE)) - first) * (most / bin) + 2;
        EACH_AXIS(begin, (int)bounded(before[axis], 0, most[axis]));
        EACH_AXIS(end,
                  within((int)bounded(after[axis], 0, most[axis]), begin[axis], begin[axis] + p->IMAGE[axis] + 16));
    }
    int2 span = end - begin;
    bool maximum = p->KIND == TERN_REDUCE_MAX;
    float4 total = maximum && span[ROW] == samples[ROW] && span[COLUMN] == samples[COLUMN] ? -UNBOUNDED : 0;
    for (int i = us.lane; i < span[ROW] * span[COLUMN]; i += us.lanes) {
        int2 sample = begin + (int2){i / span[COLUMN], i % span[COLUMN]};
        float2 point = first + (as_point(sample) + 0.5F) * bin / as_point(samples);
#pragma nounroll
        for (int which = 0; which < 4; which++) {
            float4 term = 0;
            if (is_near_image(p, point, 1))
                term = corner(l, here.offset[0] + image * p->IMAGE_GAP, kept_inside(p, point), which, here.count);
            EACH_LANE(total, maximum ? at_least(total[lane], term[lane]) : total[lane] + term[lane]);
        }
    }
#pragma nounroll
    for (int i = 0; i < 4; i++) total = (float4)turned((uint4)total, bits(join_reals(&us, p->KIND, total.x)));
    if (!maximum) total /= (float)larger(samples[ROW] * samples[COLUMN], 1);
    if (us.has_item && us.lane == 0) write(l, here.offset[3], wanted ? (uint4)total : (uint4)0, here.count);
}

DEVICE float2 rounded_away(float2 point) {
    float2 whole;
    EACH_AXIS(whole, __builtin_truncf(point[axis]));
    EACH_AXIS(whole,
              whole[axis] + (magnitude(point[axis] - whole[axis]) >= 0.5F ? __builtin_copysignf(1, point[axis]) : 0));
    return whole;
}

/* CHANNELS is how many share a class of shifts, whose strides are GROUP_STRIDES. */
DEVICE float2 bin_shift(const launch *l, const place *here) {
    const tern_cuda_arguments *p = l->p;
    int parts = p->SWITCHES[SHIFT_PARTS];
    int at = here->offset[2] + quotient(here->at[0], p->by_channels) * 2 * p->GROUP_STRIDES[0];
    float2 share = as_point(output_pixel(here)) / (float)p->SIZES[1] * (float)parts, shift;
#pragma unroll
    for (int axis = 0; axis < 2; axis++) at += smaller((int)share[axis], parts - 1) * p->GROUP_STRIDES[1 + axis];
    EACH_AXIS(shift, real_parameter(p->REALS[1]) * load_real(l, 2, at + !axis * p->GROUP_STRIDES[0]));
    return shift;
}

KERNEL(psroi_pool) {
    OWN_TEAM;
    const place here = locate(p, us.item, 4);
    int samples = p->SWITCHES[SAMPLES], cells = p->SWITCHES[CELLS], bins = p->SIZES[1];
    int2 cell = output_pixel(&here) * cells / bins;
    float image = load_real(l, 1, here.offset[1]), scale = real_parameter(p->REALS[0]), sum = 0, kept = 0;
    float2 low = rounded_away(box_corner(l, &here, 1)) * scale - 0.5F;
    float2 size = (rounded_away(box_corner(l, &here, 3)) + 1) * scale - 0.5F - low;
    EACH_AXIS(size, at_least(size[axis], 0.1F));
    float2 bin = size / (float)bins, gap = bin / (float)samples;
    float2 first = as_point(output_pixel(&here)) * bin + low + (has(l, 2) ? bin_shift(l, &here) : (float2)0) * size;

    if (us.has_item && image > -1 && image < (float)p->IMAGES && is_usable(first) && is_usable(gap)) {
        int start = (int)image * p->IMAGE_GAP + ((here.at[0] * cells + cell[ROW]) * cells + cell[COLUMN]) * p->ALONG[0];
        for (int i = us.lane; i < samples * samples; i += us.lanes) {
            float2 point = first + as_point((int2){i / samples, i % samples}) * gap;
            if (!is_near_image(p, point, 0.5F)) continue;
            sum += bilinear(l, start, kept_inside(p, point), 1).x;
            kept++;
        }
    }
    sum = join_reals(&us, TERN_REDUCE_SUM, sum);
    kept = join_reals(&us, TERN_REDUCE_SUM, kept);
    if (us.has_item && us.lane == 0) store(l, 3, here.offset[3], bits(sum / at_least(kept, 1)));
}
