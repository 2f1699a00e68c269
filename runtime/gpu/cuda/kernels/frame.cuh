/* Preparing a camera's frame. */
#include "image.cuh"

DEVICE float component(const launch *l, int start, const int *c, int2 pixel) {
    int at = start + c[0] + (pixel[ROW] >> (c[3] >> 1)) * c[1] + (pixel[COLUMN] >> (c[3] & 1)) * c[2];
    return (float)(load_word(l, 0, at >> 2) >> (at & 3) * 8 & 0xff);
}

DEVICE float4 colour_at(const launch *l, int start, int2 pixel) {
    const tern_cuda_arguments *p = l->p;
    EACH_AXIS(pixel, smaller(pixel[axis], p->IMAGE[axis] - 1));
    float4 x = {component(l, start, p->COMPONENT0, pixel), component(l, start, p->COMPONENT1, pixel),
                component(l, start, p->COMPONENT2, pixel), 0},
           levels;
    if (!p->KIND) return x;
    float luma = at_least(x.x - real_parameter(p->REALS[2]), 0) * real_parameter(p->REALS[3]);
    EACH_LANE(levels, bounded(fused(x.z - 128, real_parameter(p->CHROMA[2 * lane + 1]),
                                    fused(x.y - 128, real_parameter(p->CHROMA[2 * lane]), luma)),
                              0, 255));
    return levels;
}

DEVICE unsigned mixed(const int *mix, float4 levels) {
    float sum = real_parameter(mix[3]);
#pragma unroll
    for (int i = 0; i < 3; i++) sum = fused(levels[i], real_parameter(mix[i]), sum);
    return bits(sum);
}

KERNEL(frame) {
    OWN_PLACE(3);
    int2 inner = output_pixel(&here) - BOTH(p->CORNER);
    uint4 value = (uint4)(int4){p->FILL[0], p->FILL[1], p->FILL[2], 0};
    if ((unsigned)inner[ROW] < (unsigned)p->SCALED[ROW] && (unsigned)inner[COLUMN] < (unsigned)p->SCALED[COLUMN]) {
        int start = within((int)load_word(l, 1, 0), 0, p->LIMIT);
        float2 point = kept_inside(p, (as_point(inner) + 0.5F) * (float2)BOTH(p->REALS) - 0.5F);
        int2 low = __builtin_convertvector(point, int2);
        float2 share = point - as_point(low);
        float4 levels = 0;
#pragma unroll
        for (int tap = 0; tap < 4; tap++) {
            float weight = (tap / 2 ? share[ROW] : 1 - share[ROW]) * (tap % 2 ? share[COLUMN] : 1 - share[COLUMN]);
            levels = add_products(levels, weight, colour_at(l, start, low + (int2){tap / 2, tap % 2}));
        }
        value = (uint4){mixed(p->MIX0, levels), mixed(p->MIX1, levels), mixed(p->MIX2, levels), 0};
    }
    write(l, here.offset[3], value, here.count);
}
