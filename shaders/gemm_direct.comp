// The direct product. It goes through the taps, and within each through the channels: in fours, and then any that are
// left over. On CUDA it is the kernel for first layers, and for products of a few rows.
#include "direct_reals.glsl"

void add_tap(int tap, int lane, int lanes) {
    int channels = p.channels.value, k = tap * channels;
    Element pixels[THREAD_ROWS];
    UNROLLED_FOR (r, THREAD_ROWS) {
        pixels[r] = element_at_depth(own, windows[r], k);
    }
    for (int c = 4 * lane; c < (channels & ~3); c += 4 * lanes) {
        UNROLLED_FOR (r, THREAD_ROWS) {
            left[r] = pixels[r].present ? REAL(read(image, pixels[r].at + c * p.image.quad_stride, 4)) : vec4(0.0F);
        }
        UNROLLED_FOR (i, 4) {
            add_products(k + c + i);
        }
    }
    if ((channels & 3) == 0) {
        return;
    }
    for (int c = (channels & ~3) + lane; c < channels; c += lanes) {
        UNROLLED_FOR (r, THREAD_ROWS) {
            left[r].x = pixels[r].present ? load_real(image, pixels[r].at + c * p.image.quad_stride) : 0.0F;
        }
        add_products(k + c);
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
