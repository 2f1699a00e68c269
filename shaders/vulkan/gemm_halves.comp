// Convolution as a direct GEMM in FP16 arithmetic, which a mobile GPU does twice as fast; see direct.glsl. Both factors
// are FP16, in aligned quads.
//
// It uses blocked summation. A partial sum takes at most BLOCK_QUADS quads of one tap's channels, and then joins a
// total. Totals are FP16 too, so that 32 of them fit the registers; kernel_rules.c limits how many blocks they take.
#define sums_to_fp32(sums, bias_index) vec4(sums)

#define SUMS f16vec4
#include "direct.glsl"
#undef SUMS
#undef sums_to_fp32

CONSTANT BLOCK_QUADS = TERN_HALF_BLOCK_TERMS / 4;

f16vec4 block_sums[THREAD_ROWS * THREAD_QUADS];

// Adds four depths: channels c to c + 3 of the pixels, times four rows of the weights from depth k.
void add_quad_of_channels(Element pixels[THREAD_ROWS], int c, int k) {
    f16vec4 left[THREAD_ROWS];
    UNROLLED_FOR (r, THREAD_ROWS) {
        left[r] = mix(f16vec4(0.0F), read_halves(image, pixels[r].at + c), bvec4(pixels[r].present));
    }
    UNROLLED_FOR (i, 4) {
        UNROLLED_FOR (q, THREAD_QUADS) {
            f16vec4 right = read_halves(weights, weights_at[q] + (k + i) * p.weights.line_stride);
            UNROLLED_FOR (r, THREAD_ROWS) {
                block_sums[r * THREAD_QUADS + q] = fma(f16vec4(left[r][i]), right, block_sums[r * THREAD_QUADS + q]);
            }
        }
    }
}

// Adds this lane's share of one tap's channels.
void add_tap(int tap, int channel_lane, int channel_lanes) {
    int channels = p.channels.value;
    int stride = 4 * channel_lanes;
    Element pixels[THREAD_ROWS];
    UNROLLED_FOR (r, THREAD_ROWS) {
        pixels[r] = element_at_depth(group_tile, windows[r], tap * channels);
        pixels[r].present = pixels[r].present || p.pointwise != 0;
        pixels[r].at = pixels[r].present ? pixels[r].at : 0; // Padding is loaded from a safe place, and then dropped.
    }
    for (int block = 4 * channel_lane; block < channels; block += BLOCK_QUADS * stride) {
        UNROLLED_FOR (i, THREAD_ROWS * THREAD_QUADS) {
            block_sums[i] = f16vec4(0.0F);
        }
        int end = min(block + BLOCK_QUADS * stride, channels);
        [[dont_unroll]] for (int c = block; c < end; c += stride) {
            add_quad_of_channels(pixels, c, tap * channels + c);
        }
        UNROLLED_FOR (i, THREAD_ROWS * THREAD_QUADS) {
            accumulators[i] += block_sums[i];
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
