// Depthwise convolution, plain or transposed, by the direct method and for any window. Each thread goes through the
// window of one output pixel, for four channels.
#include "epilogue.glsl"
#include "image.glsl"

vec4 add_tap(vec4 sum, Place here, ivec2 tap, ivec2 pixel) {
    int weights_at =
        (tap[ROW] * p.window.kernel[COLUMN] + tap[COLUMN]) * p.weights.line_stride + 4 * here.at[CHANNEL_AXIS];
    return fma(pixel_at(offset_of(image, here), pixel, here.count), REAL(read(weights, weights_at, 4)), sum);
}

vec4 convolve(Place here) {
    ivec2 origin = output_pixel(here) * PAIR(p.window.stride) - PAIR(p.window.pad_begin);
    vec4 sum = vec4(0.0F);
    for (int i = 0; i < p.window.kernel[ROW]; i++) {
        for (int j = 0; j < p.window.kernel[COLUMN]; j++) {
            sum = add_tap(sum, here, ivec2(i, j), origin + ivec2(i, j) * PAIR(p.window.dilation));
        }
    }
    return sum;
}

// A tap meets an input pixel where (output + padding - tap * dilation) is that pixel times the stride. Without
// dilation only every stride-th tap can, so the others are skipped.
vec4 convolve_transposed(Place here) {
    ivec2 stride = PAIR(p.window.stride);
    ivec2 padded = output_pixel(here) + PAIR(p.window.pad_begin);
    ivec2 tap_stride = ivec2(1);
    UNROLLED_FOR (axis, 2) {
        if (p.window.dilation[axis] == 1) {
            tap_stride[axis] = stride[axis];
        }
    }
    ivec2 first = max(padded, ivec2(0)) % tap_stride;
    vec4 sum = vec4(0.0F);
    for (int i = first[ROW]; i < p.window.kernel[ROW]; i += tap_stride[ROW]) {
        for (int j = first[COLUMN]; j < p.window.kernel[COLUMN]; j += tap_stride[COLUMN]) {
            ivec2 upsampled = padded - ivec2(i, j) * PAIR(p.window.dilation);
            ivec2 pixel = max(upsampled, ivec2(0)) / stride;
            ivec2 remainder = pixel * stride - upsampled;
            if (remainder[ROW] == 0 && remainder[COLUMN] == 0) {
                sum = add_tap(sum, here, ivec2(i, j), pixel);
            }
        }
    }
    return sum;
}

void run() {
    if (own_item() >= p.space.items) {
        return;
    }
    Place here = locate(own_item(), IMAGE_RANK);
    vec4 sum = p.transposed != 0 ? convolve_transposed(here) : convolve(here);
    finish(sum, 4 * here.at[CHANNEL_AXIS], offset_of(residual, here), offset_of(result, here), here.count);
}
