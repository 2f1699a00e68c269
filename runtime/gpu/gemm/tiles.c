/* What every back end's rules share in cutting a GEMM into tiles: counting tiles, and split-K. */
#include "gpu/gemm/gemm.h"

/* A longer sum is always split, so that no thread loops for too long. */
enum { MOST_SPLIT_DEPTH = 8192 };

/* How many splits may be made just to keep the device busy, and what the depth of each is a multiple of. */
enum { MOST_OPTIONAL_SPLITS = 16, FLOAT_SPLIT_UNIT = 32 };

int64_t tern_gpu_count_tiles(const gpu_gemm *gemm, int64_t tile_rows, int64_t tile_columns) {
    int64_t tiles_down = tern_divide_up(gpu_rows(gemm), tile_rows);
    int64_t tiles_across = tern_divide_up(gpu_columns(gemm), tile_columns);
    return gpu_groups(gemm) * tiles_down * tiles_across;
}

void tern_gpu_split_k(gpu_tiling *tiling, const gpu_gemm *gemm, int64_t wanted_splits, int64_t least_depth) {
    int64_t depth = gpu_depth(gemm);
    int64_t splits = 1;
    if (gemm->may_split) {
        splits = tern_clamp(tern_min(wanted_splits, depth / least_depth), 1, MOST_OPTIONAL_SPLITS);
    }
    int64_t unit = gemm->image.type == TERN_INT8 ? TERN_STEP_BYTES : FLOAT_SPLIT_UNIT;
    int64_t even_depth = tern_round_up(tern_divide_up(depth, splits), unit);
    tiling->part_depth = tern_clamp(even_depth, unit, MOST_SPLIT_DEPTH);
    tiling->parts = tern_max(tern_divide_up(depth, tiling->part_depth), 1);
}

gpu_tiling tern_gpu_plain_tiles(tern_gemm_tile tile) {
    int row_threads = TERN_GPU_THREADS / tile.column_threads;
    return (gpu_tiling){.kernel = TERN_KERNEL_gemm,
                        .rows = row_threads * tile.thread_rows,
                        .columns = 4 * tile.column_threads,
                        .tile = tile};
}

void tern_gpu_split_k_until_busy(gpu_tiling *tiling, const tern_gpu_limits *limits, const gpu_gemm *gemm) {
    enum { LEAST_SPLIT_DEPTH = 128 };
    int64_t tiles = tern_gpu_count_tiles(gemm, tiling->rows, tiling->columns);
    tern_gpu_split_k(tiling, gemm, limits->busy_groups / tiles, LEAST_SPLIT_DEPTH);
}

bool tern_gpu_has_int8_operand(const gpu_gemm *gemm) {
    return gemm->image.type == TERN_INT8 || gemm->residual.type == TERN_INT8 || gemm->result.type == TERN_INT8;
}

bool tern_gpu_can_multiply_in_int8(const gpu_gemm *gemm) {
    return gemm->is_quantized_gemm && gemm->image.type == TERN_INT8 && tern_gpu_has_runs(&gemm->image, GEMM_CHANNEL, 4);
}

bool tern_gpu_has_aligned_channels(const gpu_gemm *gemm, tern_type type) {
    enum { CHUNK_BYTES = 16 };
    if (gemm->image.type != type) {
        return false;
    }
    return tern_gpu_has_runs(&gemm->image, GEMM_CHANNEL, CHUNK_BYTES / (int)tern_type_size(type));
}
