// Convolution as a direct GEMM in FP32; see direct.glsl. It goes through the taps, and within each through the
// channels: in quads, and then any that are left over. On CUDA it is the kernel for first layers, and for GEMMs of a
// few rows.
#include "direct_reals.glsl"

// Adds this lane's share of one tap's channels.
void add_tap(int tap, int channel_lane, int channel_lanes) {
    int channels = p.channels.value;
    int k = tap * channels;
    Element pixels[THREAD_ROWS];
    UNROLLED_FOR (r, THREAD_ROWS) {
        pixels[r] = element_at_depth(group_tile, windows[r], k);
    }
    for (int c = 4 * channel_lane; c < (channels & ~3); c += 4 * channel_lanes) {
        UNROLLED_FOR (r, THREAD_ROWS) {
            left[r] = REAL(read_or_zero(image, pixels[r].present, pixels[r].at + c * p.image.quad_stride));
        }
        UNROLLED_FOR (i, 4) {
            add_outer_product(k + c + i);
        }
    }
    if ((channels & 3) == 0) {
        return;
    }
    for (int c = (channels & ~3) + channel_lane; c < channels; c += channel_lanes) {
        UNROLLED_FOR (r, THREAD_ROWS) {
            left[r].x = pixels[r].present ? load_real(image, pixels[r].at + c * p.image.quad_stride) : 0.0F;
        }
        add_outer_product(k + c);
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
