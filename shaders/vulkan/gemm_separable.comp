// A separable convolution as a direct GEMM; see direct.glsl. Each quad of the left operand is computed as it is
// needed, by a depthwise window or a gate, so that layer is never written to memory.
#include "direct_reals.glsl"

// Fills `left` with the depthwise layer's results for channels c to c + 3.
void compute_depthwise(int c) {
    int tap_count = p.window.kernel[ROW] * p.window.kernel[COLUMN];
    UNROLLED_FOR (r, THREAD_ROWS) {
        left[r] = vec4(0.0F);
    }
    for (int tap = 0; tap < tap_count; tap++) {
        vec4 weight = REAL(read(taps, tap * p.depth + c, 4));
        UNROLLED_FOR (r, THREAD_ROWS) {
            Element pixel = element_at_depth(group_tile, windows[r], tap * p.depth + c);
            if (pixel.present) {
                left[r] = fma(REAL(read(image, pixel.at, 4)), weight, left[r]);
            }
        }
    }
    vec4 bias = p.taps_have_bias != 0 ? REAL(read(taps, tap_count * p.depth + c, 4)) : vec4(0.0F);
    UNROLLED_FOR (r, THREAD_ROWS) {
        left[r] = requantize_quad(p.inner.last, activate_quad(p.inner.activation, left[r] + bias, p.inner.arguments[0],
                                                              p.inner.arguments[1]));
    }
}

void run() {
    begin_sums();
    // Here p.depth is only the channels, but element_at_depth() counts through the taps as well.
    group_tile.end = p.depth * p.window.kernel[ROW] * p.window.kernel[COLUMN];
    for (int c = 4 * own_lane(); c < p.depth; c += 4 << lane_bits()) {
        compute_depthwise(c);
        UNROLLED_FOR (i, 4) {
            add_outer_product(c + i);
        }
    }
    finish_sums();
}
