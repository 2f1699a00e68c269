// The frame of a direct GEMM: one that reads its operands straight from global memory into registers, with no tile in
// shared memory and no barrier in its main loop. A kernel calls begin_sums(), adds its terms to `accumulators`, and
// calls finish_sums(). Before it includes this file, it defines:
//
//     SUMS                           the type of four accumulators: vec4, or ivec4 for int8
//     sums_to_fp32(sums, index)      their value in FP32, given the index of the first one's bias
//
// Where there are too few results to keep the GPU busy, the group does a split-K of its own. Its threads are divided
// into equal *lanes* (not a warp's), each of which computes the whole tile over its share of the depth. All the counts
// are powers of two, so a thread's index is three bit fields:
//
//     thread_index() = [ lane | y, below row_threads() | x, below p.tile.column_threads ]
//
// Thread (y, x) has THREAD_ROWS rows and THREAD_QUADS quads of columns. They are interleaved with the other threads',
// so that neighbouring threads touch neighbouring memory. With 2 x 2 threads, each of which has 2 rows and 2 quads:
//
//                columns 0-3   4-7      8-11     12-15
//     row 0          (0, 0)   (0, 1)   (0, 0)   (0, 1)     r = 0
//     row 1          (1, 0)   (1, 1)   (1, 0)   (1, 1)     r = 0
//     row 2          (0, 0)   (0, 1)   (0, 0)   (0, 1)     r = 1
//     row 3          (1, 0)   (1, 1)   (1, 0)   (1, 1)     r = 1
//                    q = 0    q = 0    q = 1    q = 1
#include "gemm.glsl"

CONSTANT THREAD_ROWS = p_tile_thread_rows;
CONSTANT THREAD_QUADS = p_tile_thread_quads;

SHARED SUMS lane_sums[THREADS]; // One quad from each thread, for reduce_lanes().

// Each thread has its own copy of these.
Tile group_tile;
Window windows[THREAD_ROWS];                   // The input window of row r.
SUMS accumulators[THREAD_ROWS * THREAD_QUADS]; // Quad q of row r is at r * THREAD_QUADS + q.
int weights_at[THREAD_QUADS];                  // The offset of quad q's weights, at depth 0.

// ---- Which results this thread has ----

// The base-2 logarithm of the number of lanes. Lanes may divide both the taps and the channels.
int lane_bits() {
    return p.tile.tap_lane_bits + p.tile.channel_lane_bits;
}

int threads_per_lane() {
    return THREADS >> lane_bits();
}

// How many threads lie down the tile. Shifting by findMSB(n) divides by n, which is a power of two.
int row_threads() {
    return threads_per_lane() >> findMSB(p.tile.column_threads);
}

int own_lane() {
    return thread_index() >> (findMSB(THREADS) - lane_bits());
}

// The thread's row r, counted from the tile's first.
int own_row(int r) {
    int index_in_lane = thread_index() & (threads_per_lane() - 1);
    int y = index_in_lane >> findMSB(p.tile.column_threads);
    return y + r * row_threads();
}

// The first column of the thread's quad q, counted from the tile's first.
int own_column(int q) {
    int x = thread_index() & (p.tile.column_threads - 1);
#ifdef ADJACENT_QUADS // For a kernel that loads a thread's quads at once.
    return 4 * (x * THREAD_QUADS + q);
#else
    return 4 * (x + q * p.tile.column_threads);
#endif
}

// The same column, counted from the matrix's first. A quad past the end becomes the last quad, so that the main loop
// needs no test; its sums are never stored.
int column_to_read(int q) {
    int column = group_tile.column + own_column(q);
    int last_quad = (p.columns - 1) & ~3;
    return min(column, last_quad);
}

// ---- Before and after the main loop ----

void begin_sums() {
    int tile_rows = row_threads() * THREAD_ROWS;
    int tile_columns = 4 * p.tile.column_threads * THREAD_QUADS;
    group_tile = own_tile(tile_rows, tile_columns);
    UNROLLED_FOR (r, THREAD_ROWS) {
        windows[r] = window_of(group_tile, own_row(r));
    }
    UNROLLED_FOR (q, THREAD_QUADS) {
        weights_at[q] = group_tile.group * p.weights_group_stride + column_to_read(q) * p.weights.quad_stride;
    }
    UNROLLED_FOR (i, THREAD_ROWS * THREAD_QUADS) {
        accumulators[i] = SUMS(0);
    }
}

// Adds up one quad across the lanes, always in the same order. Only lane 0 gets the total, but every thread must call
// this, because of the barriers.
SUMS reduce_lanes(SUMS sum) {
    if (lane_bits() == 0) {
        return sum;
    }
    barrier(); // Lane 0 may still be reading the previous quad.
    lane_sums[thread_index()] = sum;
    barrier();
    if (own_lane() > 0) {
        return sum;
    }
    // The threads that have the same results in the other lanes are threads_per_lane() apart.
    for (int peer = thread_index() + threads_per_lane(); peer < THREADS; peer += threads_per_lane()) {
        sum += lane_sums[peer];
    }
    return sum;
}

// Reduces each quad across the lanes. Lane 0 then applies the epilogue and stores it.
void finish_sums() {
    UNROLLED_FOR (r, THREAD_ROWS) {
        ivec2 offsets = result_offsets(group_tile, own_row(r));
        // On CUDA this stays a loop, so that the long epilogue is not repeated, and q cannot index registers. So the
        // row's accumulators are a queue: each turn takes the first, and moves the others up.
        COMPACT_FOR (q, THREAD_QUADS) {
            SUMS sum = reduce_lanes(accumulators[r * THREAD_QUADS]);
            if (own_lane() == 0 && group_tile.row + own_row(r) < p.rows) {
                finish_quad(group_tile, offsets, own_column(q),
                            sums_to_fp32(sum, group_tile.group * p.bias.group_stride + column_to_read(q)));
            }
            UNROLLED_FOR (i, THREAD_QUADS - 1) {
                accumulators[r * THREAD_QUADS + i] = accumulators[r * THREAD_QUADS + i + 1];
            }
        }
    }
}
