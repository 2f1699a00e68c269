/* Reading the image in slot 0, four channels at a time. Pixels and points are indexed by ROW and COLUMN. */
#ifndef TERN_KERNELS_IMAGE_CUH
#define TERN_KERNELS_IMAGE_CUH

#include "common.cuh"

enum { ROW, COLUMN };

#define BOTH(parameter) ((int2){(parameter)[ROW], (parameter)[COLUMN]})

DEVICE float2 as_point(int2 pixel) { return __builtin_convertvector(pixel, float2); }
DEVICE bool is_usable(float2 point) { return is_finite(point[ROW]) && is_finite(point[COLUMN]); }

/* An expression of `axis`, for both. */
#define EACH_AXIS(result, expression) \
    _Pragma("unroll") for (int axis = 0; axis < 2; axis++)(result)[axis] = (expression)

/* Image kernels walk channels, columns, rows, then images. */
DEVICE int2 output_pixel(const place *here) { return (int2){here->at[2], here->at[1]}; }

/* `start` is the offset of the channels in the image's first pixel. Outside the image is zero. */
DEVICE float4 pixel_at(const launch *l, int start, int2 pixel, int count) {
    const tern_cuda_arguments *p = l->p;
    if ((unsigned)pixel[ROW] >= (unsigned)p->IMAGE[ROW] || (unsigned)pixel[COLUMN] >= (unsigned)p->IMAGE[COLUMN])
        return 0;
    return read_reals(l, 0, start + pixel[ROW] * p->IMAGE_STRIDES[ROW] + pixel[COLUMN] * p->IMAGE_STRIDES[COLUMN],
                      count);
}

/* One of the four terms of bilinear interpolation. */
DEVICE float4 corner(const launch *l, int start, float2 point, int which, int count) {
    int2 side = {which / 2, which % 2}, pixel;
    float2 low, weights;
    EACH_AXIS(low, floor_of(point[axis]));
    EACH_AXIS(weights, side[axis] ? point[axis] - low[axis] : 1 - (point[axis] - low[axis]));
    EACH_AXIS(pixel, (int)bounded(low[axis], -2, (float)l->p->IMAGE[axis]) + side[axis]);
    return weights[ROW] * weights[COLUMN] * pixel_at(l, start, pixel, count);
}

DEVICE float4 bilinear(const launch *l, int start, float2 point, int count) {
    float4 sum = 0;
    if (!is_usable(point)) return sum;
#pragma unroll
    for (int which = 0; which < 4; which++) sum += corner(l, start, point, which, count);
    return sum;
}

DEVICE float2 kept_inside(const tern_cuda_arguments *p, float2 point) {
    EACH_AXIS(point, bounded(point[axis], 0, (float)(p->IMAGE[axis] - 1)));
    return point;
}

#endif
