/* Kernels with a thread for each four channels of each output pixel. */
#include "activations.cuh"
#include "image.cuh"

/* KIND is 1 for a transposed convolution. Without dilation, only every stride-th tap of that meets an input. */
KERNEL(depthwise) {
    OWN_PLACE(4);
    int2 stride = BOTH(p->STRIDE), spread = output_pixel(&here) + BOTH(p->PAD), skip = 1, first = 0;
    int2 origin = p->KIND ? spread : output_pixel(&here) * stride - BOTH(p->PAD);
    if (p->KIND) {
        EACH_AXIS(skip, p->DILATION[axis] == 1 ? stride[axis] : 1);
        EACH_AXIS(first, larger(spread[axis], 0) % skip[axis]);
    }
    float4 sum = 0;
    for (int i = first[ROW]; i < p->KERNEL[ROW]; i += skip[ROW]) {
        for (int j = first[COLUMN]; j < p->KERNEL[COLUMN]; j += skip[COLUMN]) {
            int2 step = (int2){i, j} * BOTH(p->DILATION), pixel = origin + step;
            if (p->KIND) {
                int2 reach = origin - step;
                pixel = reach / stride;
                if (pixel[ROW] * stride[ROW] != reach[ROW] || pixel[COLUMN] * stride[COLUMN] != reach[COLUMN]) continue;
            }
            sum = add_products(sum, pixel_at(l, here.offset[0], pixel, here.count),
                               read_reals(l, 1, (i * p->KERNEL[COLUMN] + j) * p->ALONG[1] + 4 * here.at[0], 4));
        }
    }
    finish(l, sum, 4 * here.at[0], here.offset[2], here.offset[3], here.count);
}

/* The taps of a window that fall before `limit`, when its first is at `origin`. */
DEVICE int2 taps_before(const tern_cuda_arguments *p, int2 origin, int2 limit) {
    int2 taps;
    EACH_AXIS(taps, larger(limit[axis] - origin[axis], 0));
    if (p->DILATION[ROW] * p->DILATION[COLUMN] != 1) taps = (taps + BOTH(p->DILATION) - 1) / BOTH(p->DILATION);
    EACH_AXIS(taps, smaller(taps[axis], p->KERNEL[axis]));
    return taps;
}

KERNEL(pool) {
    OWN_PLACE(4);
    int2 origin = output_pixel(&here) * BOTH(p->STRIDE) - BOTH(p->PAD);
    int2 first = taps_before(p, origin, 0), end = taps_before(p, origin, BOTH(p->IMAGE));
    float4 total = p->KIND == TERN_POOL_MAX ? -UNBOUNDED : 0;
    for (int i = first[ROW]; i < end[ROW]; i++) {
        for (int j = first[COLUMN]; j < end[COLUMN]; j++) {
            float4 x = pixel_at(l, here.offset[0], origin + (int2){i, j} * BOTH(p->DILATION), here.count);
            EACH_LANE(total, p->KIND == TERN_POOL_MAX ? greater(total[lane], x[lane]) : total[lane] + x[lane]);
        }
    }
    if (p->KIND != TERN_POOL_MAX) {
        int2 cells =
            p->KIND == TERN_POOL_AVERAGE ? end - first : taps_before(p, origin, BOTH(p->IMAGE) + BOTH(p->PAD_END));
        total /= (float)(larger(cells[ROW], 1) * larger(cells[COLUMN], 1));
    }
    write(l, here.offset[3], (uint4)total, here.count);
}

KERNEL(resize) {
    OWN_PLACE(4);
    int2 first = output_pixel(&here) * BOTH(p->KERNEL);
    float4 sum = 0;
    for (int i = first[ROW]; i < first[ROW] + p->KERNEL[ROW]; i++) {
        for (int j = first[COLUMN]; j < first[COLUMN] + p->KERNEL[COLUMN]; j++) {
            int2 pixel = {(int)load_word(l, 1, p->PLACES[0] + i), (int)load_word(l, 1, p->PLACES[2] + j)};
            float weight = real(load_word(l, 1, p->PLACES[1] + i)) * real(load_word(l, 1, p->PLACES[3] + j));
            sum = add_products(sum, weight, pixel_at(l, here.offset[0], pixel - BOTH(p->PAD), here.count));
        }
    }
    write(l, here.offset[3], (uint4)sum, here.count);
}

KERNEL(deform_sample) {
    OWN_PLACE(5);
    int tap_row = quotient(here.at[2], p->by_kernel_width);
    int2 tap = {tap_row, here.at[2] - tap_row * p->KERNEL[COLUMN]}, output = {p->first + here.at[4], here.at[3]};
    float2 point = as_point(output * BOTH(p->STRIDE) - BOTH(p->PAD) + tap * BOTH(p->DILATION));
    EACH_AXIS(point, point[axis] + load_real(l, 1, here.offset[1] + axis * p->ALONG[1]));
    float4 value = bilinear(l, here.offset[0], point, here.count);
    write(l, here.offset[3], (uint4)(has(l, 2) ? value * load_real(l, 2, here.offset[2]) : value), here.count);
}

enum { BORDER, ALIGN_CORNERS }; /* Of SWITCHES. */

DEVICE float reflected(const tern_cuda_arguments *p, float x, int size) {
    float margin = p->SWITCHES[ALIGN_CORNERS] ? 0 : 0.5F, period = at_least(2 * ((float)(size - 1) + 2 * margin), 1);
    float distance = magnitude(x + margin), phase = fused(-period, floor_of(distance / period), distance);
    return at_most(phase, period - phase) - margin;
}

DEVICE float2 bordered(const tern_cuda_arguments *p, float2 point) {
    if (p->SWITCHES[BORDER] == TERN_PAD_REFLECT) EACH_AXIS(point, reflected(p, point[axis], p->IMAGE[axis]));
    return p->SWITCHES[BORDER] == TERN_PAD_CONSTANT ? point : kept_inside(p, point);
}

/* Cubic convolution with a = -3/4. */
DEVICE float cubic_weight(float distance) {
    float d = magnitude(distance);
    return d <= 1 ? fused(fused(1.25F, d, -2.25F) * d, d, 1) : -0.75F * (d - 1) * (2 - d) * (2 - d);
}

KERNEL(grid_sample) {
    OWN_PLACE(4);
    float2 unit, size = as_point(BOTH(p->IMAGE));
    EACH_AXIS(unit, load_real(l, 1, here.offset[1] + !axis * p->ALONG[1]) + 1);
    float2 point = p->SWITCHES[ALIGN_CORNERS] ? unit * 0.5F * (size - 1) : (unit * size - 1) * 0.5F;
    float4 value = 0;
    int taps = !is_usable(unit) || !is_usable(point) ? 0 : p->KIND == TERN_CUBIC ? 16 : 1;
    if (taps && p->KIND == TERN_LINEAR) {
        value = bilinear(l, here.offset[0], bordered(p, point), here.count);
        taps = 0;
    }
#pragma nounroll
    for (int tap = 0; tap < taps; tap++) {
        float2 at = point, step = as_point((int2){tap / 4, tap % 4} - 1), weights = 1;
        if (p->KIND == TERN_CUBIC) {
            EACH_AXIS(at, floor_of(point[axis]) + step[axis]);
            EACH_AXIS(weights, cubic_weight(point[axis] - floor_of(point[axis]) - step[axis]));
        }
        at = bordered(p, at);
        int2 pixel;
        EACH_AXIS(pixel, (int)nearest_whole(bounded(at[axis], -1, size[axis])));
        value += weights[ROW] * weights[COLUMN] * pixel_at(l, here.offset[0], pixel, here.count);
    }
    write(l, here.offset[3], (uint4)value, here.count);
}
