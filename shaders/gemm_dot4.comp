// The direct product of 8-bit levels, with exact sums. A word of the weights holds four channels of one filter, and the
// weights' line is those words. On CUDA it takes products of a few rows, and judges the tensor cores.

// The padding holds the image's zero like any other pixel, so each sum is off by that times the filter's total.
vec4 reals_of(ivec4 sums, int index) {
    ivec4 filter_totals = ivec4(read(weights, p.bias.totals_at + index, 4));
    return vec4(sums - p.image.zero * filter_totals) * (read_packed(weights, p.bias.scales_at + index) * p.image.scale);
}

#define SUMS ivec4
#include "direct.glsl"
#undef SUMS

void add_tap(int tap, int lane, int lanes) {
    int k = tap * p.channels.value;
    uint padding = uint(p.image.zero & 0xff) * 0x01010101U;
    Element pixels[THREAD_ROWS];
    UNROLLED_FOR (r, THREAD_ROWS) {
        pixels[r] = element_at_depth(own, windows[r], k);
    }
    for (int c = 4 * lane; c < p.channels.value; c += 4 * lanes) {
        uint left[THREAD_ROWS];
        UNROLLED_FOR (r, THREAD_ROWS) {
            left[r] = pixels[r].present ? read_int8x4(image, pixels[r].at + c) : padding;
        }
        UNROLLED_FOR (q, THREAD_QUADS) {
            uvec4 right = read(weights, weights_at[q] + ((k + c) >> 2) * p.weights.line_stride, 4);
            UNROLLED_FOR (r, THREAD_ROWS) {
                UNROLLED_FOR (i, 4) {
                    totals[r * THREAD_QUADS + q][i] =
                        add_dot_product(totals[r * THREAD_QUADS + q][i], left[r], right[i]);
                }
            }
        }
    }
}

void run() {
    begin_sums();
    int taps = p.window.kernel[ROW] * p.window.kernel[COLUMN], tap_lanes = 1 << p.tile.tap_lane_bits;
    for (int tap = own_lane() & (tap_lanes - 1); tap < taps; tap += tap_lanes) {
        add_tap(tap, own_lane() >> p.tile.tap_lane_bits, 1 << p.tile.channel_lane_bits);
    }
    finish_sums();
}
