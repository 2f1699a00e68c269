// The direct product, where each quad of the depth is first made by a depthwise window or a gate.
#include "direct_reals.glsl"

void filter_channels(int c) {
    int tap_count = p.window.kernel[ROW] * p.window.kernel[COLUMN];
    UNROLLED_FOR (r, THREAD_ROWS) {
        left[r] = vec4(0.0F);
    }
    for (int tap = 0; tap < tap_count; tap++) {
        vec4 weight = REAL(read(taps, tap * p.depth + c, 4));
        UNROLLED_FOR (r, THREAD_ROWS) {
            Element pixel = element_at_depth(own, windows[r], tap * p.depth + c);
            if (pixel.present) {
                left[r] = fma(REAL(read(image, pixel.at, 4)), weight, left[r]);
            }
        }
    }
    vec4 bias = p.taps_have_bias != 0 ? REAL(read(taps, tap_count * p.depth + c, 4)) : vec4(0.0F);
    UNROLLED_FOR (r, THREAD_ROWS) {
        left[r] = round_quad(p.inner.last, activate_quad(p.inner.activation, left[r] + bias, p.inner.arguments[0],
                                                         p.inner.arguments[1]));
    }
}

void run() {
    begin_sums();
    own.end = p.depth * p.window.kernel[ROW] * p.window.kernel[COLUMN]; // As the windows count it.
    for (int c = 4 * own_lane(); c < p.depth; c += 4 << lane_bits()) {
        filter_channels(c);
        UNROLLED_FOR (i, 4) {
            add_products(c + i);
        }
    }
    finish_sums();
}
