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

// There are no registers to keep whole windows in. Each row keeps where its window's corner is, in octets. Along each
// axis it has a byte, with a bit for each line of its window that is inside the image. So there are at most four rows.
int corners_at[THREAD_ROWS];
ivec2 lines_inside;

// An axis of one pixel may have any stride, which need not be whole octets. Only its padding would use that.
int octets_to(ivec2 pixel) {
    ivec2 moved = mix(ivec2(0), pixel, greaterThan(PAIR(p.pixels.size), ivec2(1)));
    return pixel_offset(moved) >> findMSB(OCTET);
}

void place_windows() {
    // The compiler cannot see that this is 0, so it does not keep the pixels' coordinates for the epilogue.
    int zero = launch.groups >> 31;
    lines_inside = ivec2(0);
    UNROLLED_FOR (r, THREAD_ROWS) {
        Window window = window_of(group_tile, own_row(r) + zero);
        corners_at[r] = octet_of(image, window.start) + (p.pointwise != 0 ? 0 : octets_to(window.corner));
        UNROLLED_FOR (axis, 2) {
            UNROLLED_FOR (line, TERN_HALF_MOST_LINES) {
                int position = window.corner[axis] + line * p.window.dilation[axis];
                bool is_inside = line < p.window.kernel[axis] && uint(position) < uint(p.pixels.size[axis]);
                lines_inside[axis] += is_inside ? 1 << (r * TERN_HALF_MOST_LINES + line) : 0;
            }
        }
    }
}

bool has_row(int rows, int r) {
    return (rows & (1 << (r * TERN_HALF_MOST_LINES))) != 0;
}

// Adds this lane's share of one tap's channels. Padding is loaded like any pixel, whatever lies there, and its block is
// then dropped.
void add_tap(int tap, int channel_lane, int channel_lanes) {
    int octets = p.channels.value / OCTET;
    int tap_row = quotient(tap, p.kernel_width);
    ivec2 line = ivec2(tap_row, tap - tap_row * p.kernel_width.value);
    int tap_offset = octets_to(line * PAIR(p.window.dilation));
    int rows_inside = p.pointwise != 0 ? -1 : (lines_inside[ROW] >> line[ROW]) & (lines_inside[COLUMN] >> line[COLUMN]);
    int column = min(group_tile.column + own_column(0), p.columns - OCTET);
    int tap_at = octet_of(weights, group_tile.group * p.weights_group_stride +
                                       tap * p.channels.value * p.weights.line_stride + column);

    for (int block = channel_lane; block < octets; block += BLOCK_OCTETS * channel_lanes) {
        clear_block_sums();
        int end = min(block + BLOCK_OCTETS * channel_lanes, octets);
        [[dont_unroll]] for (int octet = block; octet < end; octet += channel_lanes) {
            add_octet(corners_at, tap_offset + octet, p.pointwise == 0, tap_at + octet * p.weights.line_stride);
        }
        UNROLLED_FOR (i, THREAD_ROWS * 2) {
            accumulators[i] += mix(f16vec4(0.0F), block_sums[i], bvec4(has_row(rows_inside, i / 2)));
        }
    }
}

void run() {
    begin_sums();
    place_windows();
    int taps = p.window.kernel[ROW] * p.window.kernel[COLUMN];
    int tap_lanes = 1 << p.tile.tap_lane_bits;
    int channel_lanes = 1 << p.tile.channel_lane_bits;
    // The low bits of a lane's number choose its taps, and the high bits its channels.
    [[dont_unroll]] for (int tap = own_lane() & (tap_lanes - 1); tap < taps; tap += tap_lanes) {
        int channel_lane = (own_lane() >> p.tile.tap_lane_bits) & (channel_lanes - 1);
        add_tap(tap, channel_lane, channel_lanes);
    }
    finish_sums();
}
