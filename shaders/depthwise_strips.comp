// Depthwise convolution with a small window, by register blocking. Each thread has four channels of a *strip* of
// usually four results along a row, which share their loads. With a window of 3 and a stride of 1, six loads serve
// twelve taps:
//
//     pixels     0  1  2  3  4  5
//     result 0   x  x  x
//     result 1      x  x  x
//     result 2         x  x  x
//     result 3            x  x  x
//
// Under dilation, the results of a strip are p.spacing columns apart, and that many strips interleave.
#include "epilogue.glsl"
#include "image.glsl"

// The window's width, and its stride along a row.
CONSTANT WINDOW_WIDTH = p_window_kernel_1;
CONSTANT STRIDE = p_window_stride_1;
CONSTANT STRIP_PIXELS = p_strip_pixels;
CONSTANT STRIP_INPUTS = (STRIP_PIXELS - 1) * STRIDE + WINDOW_WIDTH;

// As pixel_at() for a whole quad, but with no branch on Vulkan.
vec4 whole_pixel_at(int start, ivec2 pixel) {
    bool is_inside = is_in_image(pixel);
    int at = offset_of_pixel(start, pixel);
    return REAL(read_or_zero(image, is_inside, at));
}

void run() {
    if (own_item() >= p.space.items) {
        return;
    }
    Place here = locate(own_item(), IMAGE_RANK);
    int start = offset_of(image, here);
    int spacing = p.spacing.value;
    // Turn the strip's number into the column of its first result.
    here.at[COLUMN_AXIS] += quotient(here.at[COLUMN_AXIS], p.spacing) * spacing * (STRIP_PIXELS - 1);
    ivec2 origin = output_pixel(here) * PAIR(p.window.stride) - PAIR(p.window.pad_begin);

    vec4 sums[STRIP_PIXELS];
    UNROLLED_FOR (i, STRIP_PIXELS) {
        sums[i] = vec4(0.0F);
    }
    for (int row = 0; row < p.window.kernel[ROW]; row++) {
        vec4 pixels[STRIP_INPUTS];
        UNROLLED_FOR (i, STRIP_INPUTS) {
            pixels[i] = whole_pixel_at(start, origin + ivec2(row, i) * PAIR(p.window.dilation));
        }
        UNROLLED_FOR (tap, WINDOW_WIDTH) {
            vec4 weight =
                REAL(read(weights, (row * WINDOW_WIDTH + tap) * p.weights.line_stride + 4 * here.at[CHANNEL_AXIS], 4));
            UNROLLED_FOR (i, STRIP_PIXELS) {
                sums[i] = fma(pixels[i * STRIDE + tap], weight, sums[i]);
            }
        }
    }

    ivec2 at = ivec2(offset_of(result, here), offset_of(residual, here));
    // The sums are a queue, since this loop cannot index registers.
    COMPACT_FOR (i, STRIP_PIXELS) {
        if (here.at[COLUMN_AXIS] + i * spacing < p.result_width) {
            finish(sums[0], 4 * here.at[CHANNEL_AXIS], at.y, at.x, 4);
        }
        at += spacing * ivec2(p.result.strides[COLUMN_AXIS], p.residual.strides[COLUMN_AXIS]);
        UNROLLED_FOR (j, STRIP_PIXELS - 1) {
            sums[j] = sums[j + 1];
        }
    }
}
