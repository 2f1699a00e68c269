// For products that read their operands straight from memory, with no tile in shared memory and no barrier in the loop.
// Each thread has THREAD_ROWS x THREAD_QUADS quads of sums. Where there are few results, several lanes each take a
// share of the depth, and the first adds up their sums in order.
//
// The file that includes this defines SUMS, the type of four sums, and reals_of(), which says what those are worth.
#include "gemm.glsl"

CONSTANT THREAD_ROWS = p_tile_thread_rows, THREAD_QUADS = p_tile_thread_quads;

SHARED SUMS lane_sums[THREADS];

Tile own;
Window windows[THREAD_ROWS];
SUMS totals[THREAD_ROWS * THREAD_QUADS];
int weights_at[THREAD_QUADS];

// Threads are numbered by columns, then rows, then lanes.
int lane_bits() {
    return p.tile.tap_lane_bits + p.tile.channel_lane_bits;
}
int lane_threads() {
    return THREADS >> lane_bits();
}
int row_threads() {
    return lane_threads() >> findMSB(p.tile.column_threads);
}
int own_lane() {
    return thread_index() >> (findMSB(THREADS) - lane_bits());
}

int own_row(int r) {
    return ((thread_index() & (lane_threads() - 1)) >> findMSB(p.tile.column_threads)) + r * row_threads();
}

int own_column(int q) {
    return 4 * ((thread_index() & (p.tile.column_threads - 1)) + q * p.tile.column_threads);
}

// Columns past the end repeat the last quad.
int column_to_read(int q) {
    return min(own.column + own_column(q), (p.columns - 1) & ~3);
}

void begin_sums() {
    own = own_tile(row_threads() * THREAD_ROWS, 4 * p.tile.column_threads * THREAD_QUADS);
    UNROLLED_FOR (r, THREAD_ROWS) {
        windows[r] = window_of(own, own_row(r));
    }
    UNROLLED_FOR (q, THREAD_QUADS) {
        weights_at[q] = own.group * p.weights_group_stride + column_to_read(q) * p.weights.quad_stride;
    }
    UNROLLED_FOR (i, THREAD_ROWS * THREAD_QUADS) {
        totals[i] = SUMS(0);
    }
}

SUMS join_lanes(SUMS sum) {
    if (lane_bits() == 0) {
        return sum;
    }
    barrier();
    lane_sums[thread_index()] = sum;
    barrier();
    if (own_lane() > 0) {
        return sum;
    }
    for (int at = thread_index() + lane_threads(); at < THREADS; at += lane_threads()) {
        sum += lane_sums[at];
    }
    return sum;
}

void finish_sums() {
    UNROLLED_FOR (r, THREAD_ROWS) {
        ivec2 offsets = result_offsets(own, own_row(r));
        COMPACT_FOR (q, THREAD_QUADS) {
            SUMS sum = join_lanes(totals[r * THREAD_QUADS]);
            if (own_lane() == 0 && own.row + own_row(r) < p.rows) {
                finish_quad(own, offsets, own_column(q),
                            reals_of(sum, own.group * p.bias.group_stride + column_to_read(q)));
            }
            UNROLLED_FOR (i, THREAD_QUADS - 1) {
                totals[r * THREAD_QUADS + i] = totals[r * THREAD_QUADS + i + 1];
            }
        }
    }
}
