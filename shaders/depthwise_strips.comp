// A depthwise layer with a small window. Each thread has four channels of a strip of results, which share their loads.
#include "epilogue.glsl"
#include "image.glsl"

CONSTANT SIDE = p_window_kernel_1, STRIDE = p_window_stride_1;
CONSTANT REACH = (TERN_STRIP_PIXELS - 1) * STRIDE + SIDE;

void run() {
    if (own_item() >= p.space.items) {
        return;
    }
    Place here = locate(own_item(), 4);
    int start = offset_of(image, here), spacing = p.spacing.value;
    here.at[1] += quotient(here.at[1], p.spacing) * spacing * (TERN_STRIP_PIXELS - 1);
    ivec2 origin = output_pixel(here) * PAIR(p.window.stride) - PAIR(p.window.pad_begin);

    vec4 sums[TERN_STRIP_PIXELS];
    UNROLLED_FOR (i, TERN_STRIP_PIXELS) {
        sums[i] = vec4(0.0F);
    }
    for (int row = 0; row < p.window.kernel[ROW]; row++) {
        vec4 pixels[REACH];
        UNROLLED_FOR (i, REACH) {
            pixels[i] = pixel_at(start, origin + ivec2(row, i) * PAIR(p.window.dilation), 4);
        }
        UNROLLED_FOR (tap, SIDE) {
            vec4 weight = REAL(read(weights, (row * SIDE + tap) * p.weights.line_stride + 4 * here.at[0], 4));
            UNROLLED_FOR (i, TERN_STRIP_PIXELS) {
                sums[i] = fma(pixels[i * STRIDE + tap], weight, sums[i]);
            }
        }
    }

    ivec2 at = ivec2(offset_of(result, here), offset_of(residual, here));
    COMPACT_FOR (i, TERN_STRIP_PIXELS) {
        if (here.at[1] + i * spacing < p.result_width) {
            finish(sums[0], 4 * here.at[0], at.y, at.x, 4);
        }
        at += spacing * ivec2(p.result.strides[1], p.residual.strides[1]);
        UNROLLED_FOR (j, TERN_STRIP_PIXELS - 1) {
            sums[j] = sums[j + 1];
        }
    }
}
