// Convolution as a direct GEMM in int8, with exact int32 sums from 4-way dot products (dp4a, OpSDot); see
// direct.glsl. On CUDA it takes GEMMs of a few rows, and is the reference that the tensor cores' kernels are checked
// against.
//
// A word of the weights holds four channels (c) of one filter (f), and the weights' line_stride is between these
// rows:
//
//     row 0: f0[c0 c1 c2 c3]  f1[c0 c1 c2 c3] ...
//     row 1: f0[c4 c5 c6 c7]  f1[c4 c5 c6 c7] ...

// Dequantises four sums. The main loop does not subtract the image's zero point, and pads with it, so each sum is
// too large by the zero point times the total of the filter's weights.
vec4 sums_to_fp32(ivec4 sums, int index) {
    ivec4 filter_totals = ivec4(read(weights, p.bias.totals_at + index, 4));
    return vec4(sums - p.image.zero * filter_totals) * (read_packed(weights, p.bias.scales_at + index) * p.image.scale);
}

#define SUMS ivec4
#include "direct.glsl"
#undef SUMS

// Adds this lane's share of one tap's channels.
void add_tap(int tap, int channel_lane, int channel_lanes) {
    int k = tap * p.channels.value;
    // The zero point, in all four bytes.
    uint padding = uint(p.image.zero & 0xff) * 0x01010101U;
    Element pixels[THREAD_ROWS];
    UNROLLED_FOR (r, THREAD_ROWS) {
        pixels[r] = element_at_depth(group_tile, windows[r], k);
    }
    for (int c = 4 * channel_lane; c < p.channels.value; c += 4 * channel_lanes) {
        uint left[THREAD_ROWS];
        UNROLLED_FOR (r, THREAD_ROWS) {
            left[r] = pixels[r].present ? read_int8x4(image, pixels[r].at + c) : padding;
        }
        UNROLLED_FOR (q, THREAD_QUADS) {
            uvec4 right = read(weights, weights_at[q] + ((k + c) >> 2) * p.weights.line_stride, 4);
            UNROLLED_FOR (r, THREAD_ROWS) {
                UNROLLED_FOR (i, 4) {
                    accumulators[r * THREAD_QUADS + q][i] =
                        add_dot_product(accumulators[r * THREAD_QUADS + q][i], left[r], right[i]);
                }
            }
        }
    }
}

void run() {
    begin_sums();
    int taps = p.window.kernel[ROW] * p.window.kernel[COLUMN];
    int tap_lanes = 1 << p.tile.tap_lane_bits;
    // The low bits of a lane's number choose its taps, and the high bits its channels.
    for (int tap = own_lane() & (tap_lanes - 1); tap < taps; tap += tap_lanes) {
        int channel_lane = own_lane() >> p.tile.tap_lane_bits;
        add_tap(tap, channel_lane, 1 << p.tile.channel_lane_bits);
    }
    finish_sums();
}
