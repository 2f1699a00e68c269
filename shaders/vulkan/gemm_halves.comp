// Convolution as a direct GEMM in FP16 arithmetic, which a mobile GPU does twice as fast; see direct.glsl. Both factors
// are FP16, and halves.glsl has the microkernel.
//
// It uses blocked summation. A partial sum takes at most BLOCK_OCTETS octets of one tap's channels, and then joins a
// total. Totals are FP16 too, so that they fit the registers; kernel_rules.c limits how many blocks they take.
#define sums_to_fp32(sums, bias_index) vec4(sums)

#define SUMS f16vec4
#define ADJACENT_QUADS
#include "direct.glsl"
#undef SUMS
#undef sums_to_fp32

#include "halves.glsl"

CONSTANT BLOCK_OCTETS = TERN_HALF_BLOCK_TERMS / OCTET;

// Adds this lane's share of one tap's channels.
void add_tap(int tap, int channel_lane, int channel_lanes) {
    int octets = p.channels.value / OCTET;
    // Padding is loaded from a safe place like any pixel, and its block is then dropped. There are no registers to keep
    // the windows in, so each tap finds them again.
    int zero = tap & launch.groups >> 31; // The compiler cannot see that, and so does not hoist the windows.
    int pixels_at[THREAD_ROWS];
    int rows_inside = 0; // A bit for each.
    UNROLLED_FOR (r, THREAD_ROWS) {
        Element pixel = element_at_depth(group_tile, window_of(group_tile, own_row(r) + zero), tap * p.channels.value);
        bool is_inside = pixel.present || p.pointwise != 0;
        pixels_at[r] = octet_of(image, is_inside ? pixel.at : 0);
        rows_inside |= is_inside ? 1 << r : 0;
    }
    int column = min(group_tile.column + own_column(0), p.columns - OCTET);
    int tap_at = octet_of(weights, group_tile.group * p.weights_group_stride +
                                       tap * p.channels.value * p.weights.line_stride + column);

    for (int block = channel_lane; block < octets; block += BLOCK_OCTETS * channel_lanes) {
        clear_block_sums();
        int end = min(block + BLOCK_OCTETS * channel_lanes, octets);
        [[dont_unroll]] for (int octet = block; octet < end; octet += channel_lanes) {
            add_octet(pixels_at, octet, tap_at + octet * p.weights.line_stride);
        }
        UNROLLED_FOR (i, THREAD_ROWS * 2) {
            bool is_inside = (rows_inside & 1 << i / 2) != 0;
            accumulators[i] += mix(f16vec4(0.0F), block_sums[i], bvec4(is_inside));
        }
    }
}

void run() {
    begin_sums();
    int taps = p.window.kernel[ROW] * p.window.kernel[COLUMN];
    int tap_lanes = 1 << p.tile.tap_lane_bits;
    // The low bits of a lane's number choose its taps, and the high bits its channels.
    [[dont_unroll]] for (int tap = own_lane() & (tap_lanes - 1); tap < taps; tap += tap_lanes) {
        add_tap(tap, own_lane() >> p.tile.tap_lane_bits, 1 << p.tile.channel_lane_bits);
    }
    finish_sums();
}
