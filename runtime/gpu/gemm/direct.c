/* The tiles of the direct product; see shaders/direct.glsl. */
#include "gpu/gemm/gemm.h"

enum { THREAD_BITS = 7, MOST_LANE_DEPTH = 8192 };
_Static_assert(1 << THREAD_BITS == TERN_GPU_THREADS, "lanes are counted in bits");

bool tern_gpu_can_go_direct(const gpu_gemm *p) {
    return gpu_depth(p) <= (int64_t)MOST_LANE_DEPTH << THREAD_BITS;
}

static int floor_log2(int64_t x) {
    return 63 - __builtin_clzll((uint64_t)tern_max(x, 1));
}

/* As many lanes as keep the device busy, while each has enough to do; or as keep their loops short enough. */
static int choose_lane_bits(const tern_gpu_limits *limits, const gpu_gemm *p) {
    enum { USUAL_ROWS = 4, USUAL_COLUMNS = 8, MOST_USEFUL_LANES = 32, LEAST_LANE_DEPTH = 32 };
    int64_t threads =
        gpu_groups(p) * tern_divide_up(gpu_rows(p), USUAL_ROWS) * tern_divide_up(gpu_columns(p), USUAL_COLUMNS);
    int64_t wanted = p->may_split ? (int64_t)limits->busy_groups * TERN_GPU_THREADS / threads : 1;
    int bits = floor_log2(tern_min(tern_min(wanted, MOST_USEFUL_LANES), gpu_depth(p) / LEAST_LANE_DEPTH));
    while (gpu_depth(p) > (int64_t)MOST_LANE_DEPTH << bits) {
        bits++;
    }
    return bits;
}

static int64_t count_tiles(const gpu_gemm *p, const gpu_tiling *t) {
    return tern_divide_up(gpu_rows(p), t->rows) * tern_divide_up(gpu_columns(p), t->columns);
}

static gpu_tiling with_column_threads(tern_gemm_tile tile, int column_threads) {
    int lane_threads = TERN_GPU_THREADS >> (tile.tap_lane_bits + tile.channel_lane_bits);
    tile.column_threads = (int)tern_min(column_threads, lane_threads);
    return (gpu_tiling){.rows = lane_threads / tile.column_threads * tile.thread_rows,
                        .columns = 4 * tile.column_threads * tile.thread_quads,
                        .tile = tile};
}

gpu_tiling tern_gpu_direct_tiling(const tern_gpu_limits *limits, const gpu_gemm *p, int thread_rows, int thread_quads) {
    static const int widths[] = {8, 4, 16, 2, 32, 1, 64, 128}; /* Those that share the most loads come first. */
    const double worthwhile = 0.9;
    int lane_bits = choose_lane_bits(limits, p);
    int64_t channels = gpu_dims(&p->image)[GEMM_CHANNEL];
    int channel_bits = (int)tern_min(lane_bits, floor_log2(channels / 4));
    tern_gemm_tile tile = {.thread_rows = thread_rows,
                           .thread_quads = thread_quads,
                           .tap_lane_bits = lane_bits - channel_bits,
                           .channel_lane_bits = channel_bits};
    bool is_one_wide = gpu_present(&p->taps) || (limits->multiprocessors && thread_quads > 1);
    gpu_tiling best = with_column_threads(tile, is_one_wide ? 1 : widths[0]);
    for (int i = 1; i < TERN_COUNT(widths) && !is_one_wide; i++) {
        gpu_tiling other = with_column_threads(tile, widths[i]);
        if ((double)count_tiles(p, &other) < worthwhile * (double)count_tiles(p, &best)) {
            best = other;
        }
    }
    best.part_depth = gpu_depth(p);
    best.parts = 1;
    return best;
}
