/* Chooses the tile of a direct GEMM, in which each thread loads its own operands; see shaders/direct.glsl.
 *
 * A group's threads are shared out three ways: lanes x rows x columns. The lanes of a sum each take a share of its
 * depth, and add up their shares at the end. That is split-K within one group. */
#include "gpu/gemm/gemm.h"

enum { THREAD_BITS = 7, MOST_LANE_DEPTH = 8192 };
_Static_assert(1 << THREAD_BITS == TERN_GPU_THREADS, "lanes are counted in bits");

bool tern_gpu_can_go_direct(const gpu_gemm *gemm) {
    return gpu_depth(gemm) <= (int64_t)MOST_LANE_DEPTH << THREAD_BITS;
}

static int floor_log2(int64_t x) {
    return 63 - __builtin_clzll((uint64_t)tern_max(x, 1));
}

/* Returns log2 of the lanes to a sum. There are as many as keep the device busy while each has enough to do, and more
 * if their loops would still be too long. */
static int choose_lane_bits(const tern_gpu_limits *limits, const gpu_gemm *gemm) {
    enum { USUAL_ROWS = 4, USUAL_COLUMNS = 8, MOST_USEFUL_LANES = 32, LEAST_LANE_DEPTH = 32 };
    int64_t lanes = 1;
    if (gemm->may_split) {
        int64_t busy_threads = (int64_t)limits->busy_groups * TERN_GPU_THREADS;
        lanes = busy_threads / tern_gpu_count_tiles(gemm, USUAL_ROWS, USUAL_COLUMNS);
    }
    lanes = tern_min(lanes, MOST_USEFUL_LANES);
    lanes = tern_min(lanes, gpu_depth(gemm) / LEAST_LANE_DEPTH);

    int bits = floor_log2(lanes);
    while (gpu_depth(gemm) > (int64_t)MOST_LANE_DEPTH << bits) {
        bits++;
    }
    return bits;
}

static int64_t tiles_per_matrix(const gpu_gemm *gemm, const gpu_tiling *tiling) {
    return tern_divide_up(gpu_rows(gemm), tiling->rows) * tern_divide_up(gpu_columns(gemm), tiling->columns);
}

/* Shares the threads of one lane between columns and rows. */
static gpu_tiling with_column_threads(tern_gemm_tile tile, int column_threads) {
    int lane_threads = TERN_GPU_THREADS >> (tile.tap_lane_bits + tile.channel_lane_bits);
    tile.column_threads = (int)tern_min(column_threads, lane_threads);
    int row_threads = lane_threads / tile.column_threads;
    return (gpu_tiling){
        .rows = row_threads * tile.thread_rows, .columns = 4 * tile.column_threads * tile.thread_quads, .tile = tile};
}

/* A width is a number of column threads. This takes the first that is not clearly beaten by a later one, in the number
 * of tiles that cover the result. */
static gpu_tiling with_best_width(const gpu_gemm *gemm, tern_gemm_tile tile) {
    static const int widths[] = {8, 4, 16, 2, 32, 1, 64, 128}; /* Those that share the most loads come first. */
    const double clearly_fewer = 0.9;
    gpu_tiling best = with_column_threads(tile, widths[0]);
    for (int i = 1; i < TERN_COUNT(widths); i++) {
        gpu_tiling other = with_column_threads(tile, widths[i]);
        if ((double)tiles_per_matrix(gemm, &other) < clearly_fewer * (double)tiles_per_matrix(gemm, &best)) {
            best = other;
        }
    }
    return best;
}

gpu_tiling tern_gpu_direct_tiling(const tern_gpu_limits *limits, const gpu_gemm *gemm, gpu_direct_tile wanted) {
    /* Lanes share out the quads of channels first, and the taps of the window if any lanes are left. */
    int lane_bits = choose_lane_bits(limits, gemm);
    int64_t channel_quads = gpu_dims(&gemm->image)[GEMM_CHANNEL] / 4;
    int channel_bits = (int)tern_min(lane_bits, floor_log2(channel_quads));
    tern_gemm_tile tile = {.thread_rows = wanted.thread_rows,
                           .thread_quads = wanted.thread_quads,
                           .tap_lane_bits = lane_bits - channel_bits,
                           .channel_lane_bits = channel_bits};

    gpu_tiling tiling = wanted.is_one_thread_wide ? with_column_threads(tile, 1) : with_best_width(gemm, tile);
    tiling.part_depth = gpu_depth(gemm);
    tiling.parts = 1;
    return tiling;
}
