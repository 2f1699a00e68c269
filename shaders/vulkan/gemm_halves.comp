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

// There are no registers to keep whole windows in. Each of the thread's rows keeps where its window's corner is, in
// octets. One word has a bit for each row and each column of every window, which says whether it is inside the image:
//
//     lowest bits first:  | window 0: its rows, its columns | window 1: its rows, its columns | ...
int corners_at[THREAD_ROWS];
int inside_bits;

int bits_per_window() {
    return p.window.kernel[ROW] + p.window.kernel[COLUMN];
}

int first_bit_of(int axis) {
    return axis == ROW ? 0 : p.window.kernel[ROW];
}

// An axis of one pixel may have any stride, which need not be whole octets. Only its padding would use that.
int octets_to(ivec2 pixel) {
    ivec2 moved = mix(ivec2(0), pixel, greaterThan(PAIR(p.pixels.size), ivec2(1)));
    return pixel_offset(moved) >> findMSB(OCTET);
}

void place_windows() {
    // The compiler cannot see that this is 0, so it does not keep the pixels' coordinates for the epilogue.
    int zero = launch.groups >> 31;
    inside_bits = 0;
    UNROLLED_FOR (r, THREAD_ROWS) {
        Window window = window_of(group_tile, own_row(r) + zero);
        corners_at[r] = octet_of(image, window.start) + (p.pointwise != 0 ? 0 : octets_to(window.corner));
        UNROLLED_FOR (axis, 2) {
            UNROLLED_FOR (i, p.window.kernel[axis]) {
                int position = window.corner[axis] + i * p.window.dilation[axis];
                int bit = r * bits_per_window() + first_bit_of(axis) + i;
                inside_bits += uint(position) < uint(p.pixels.size[axis]) ? 1 << bit : 0;
            }
        }
    }
}

// `place` is a tap's row and column in the window of the thread's row r.
bool is_tap_inside(int r, ivec2 place) {
    int both = (inside_bits >> place[ROW]) & (inside_bits >> (first_bit_of(COLUMN) + place[COLUMN]));
    return p.pointwise != 0 || (both & (1 << (r * bits_per_window()))) != 0;
}

// Adds this lane's share of one tap's channels. Padding is loaded like any pixel, whatever lies there, and its block is
// then dropped.
void add_tap(int tap, int channel_lane, int channel_lanes) {
    int octets = p.channels.value / OCTET;
    int tap_row = quotient(tap, p.kernel_width);
    ivec2 place = ivec2(tap_row, tap - tap_row * p.kernel_width.value);
    int tap_offset = octets_to(place * PAIR(p.window.dilation));
    int column = min(group_tile.column + own_column(0), p.columns - OCTET);
    int tap_at = octet_of(weights, group_tile.group * p.weights_group_stride +
                                       tap * p.channels.value * p.weights.line_stride + column);

    // One counter serves both loops, which spares a register.
    bool is_one_block = octets <= BLOCK_OCTETS * channel_lanes;
    int octet = channel_lane;
    do {
        clear_block_sums();
        int end = is_one_block ? octets : min(octet + BLOCK_OCTETS * channel_lanes, octets);
        [[dont_unroll]] for (; octet < end; octet += channel_lanes) {
            add_octet(corners_at, tap_offset + octet, p.pointwise == 0, tap_at + octet * p.weights.line_stride);
        }
        UNROLLED_FOR (i, THREAD_ROWS * 2) {
            accumulators[i] += mix(f16vec4(0.0F), block_sums[i], bvec4(is_tap_inside(i / 2, place)));
        }
    } while (!is_one_block && octet < octets);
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
