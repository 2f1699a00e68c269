/* How the CUDA back end chooses the kernel and tile of a GEMM, from its shapes alone.
 *
 * The tuned kernels come in a family for each kind of arithmetic, and in a few tile sizes within each. An estimate of
 * cycles ranks the tiles, and the best few become the step's variants, which the autotuner may then time. GEMMs that
 * tiles do not suit go to a direct kernel or to the plain one. */
#include "gpu/cuda/kernel_rules.h"

#include "gpu/cuda/patch/patch.h"
#include "gpu/cuda/stream/stream.h"
#include <stdlib.h>

/* A GEMM of so few rows waits for memory, and tiles gain nothing. */
enum { FEW_ROWS = 8 };

/* ---- The table of tuned kernels ---- */

typedef struct tuned_kernel {
    tern_gpu_kernel kernel;
    int rows;
    int columns;
    tern_gemm_loader loader;
    bool is_only_voltas;
} tuned_kernel;

#define ROW_OF(name, rows, columns, loader) {TERN_KERNEL_##name, rows, columns, loader, false},
#define VOLTA_ROW_OF(name, rows, columns, loader) {TERN_KERNEL_##name, rows, columns, loader, true},
static const tuned_kernel fp32_kernels[] = {TERN_FP32_TILES(ROW_OF)};
static const tuned_kernel half2_kernels[] = {TERN_HALF2_TILES(ROW_OF)};
static const tuned_kernel mma_kernels[] = {TERN_MMA_TILES(ROW_OF) TERN_VOLTA_TILES(VOLTA_ROW_OF, mma)};
static const tuned_kernel int8_kernels[] = {TERN_VOLTA_TILES(VOLTA_ROW_OF, int8) TERN_INT8_TILES(ROW_OF)};

typedef struct kernel_family {
    const tuned_kernel *kernels;
    int count;
    tern_type type;              /* Of both factors. */
    int multiply_adds_per_cycle; /* On one multiprocessor. */
} kernel_family;

static const kernel_family families[] = {
    [TERN_MATH_FP32] = {fp32_kernels, TERN_COUNT(fp32_kernels), TERN_FLOAT32, 128},
    [TERN_MATH_HALF2] = {half2_kernels, TERN_COUNT(half2_kernels), TERN_FLOAT16, 256},
    [TERN_MATH_MMA] = {mma_kernels, TERN_COUNT(mma_kernels), TERN_FLOAT16, 1024},
    [TERN_MATH_INT8] = {int8_kernels, TERN_COUNT(int8_kernels), TERN_INT8, 2048}};

/* ---- Choosing a family ---- */

/* A table of taps (see tern_tap) has a bit for each row and column of the window, and holds offsets in 32 bits. */
static bool fits_tap_table(const gpu_gemm *gemm) {
    const double most_bytes = INT32_MAX;
    const tern_window *window = &gemm->window;
    const int64_t *strides = gemm->image.view.strides;
    double farthest_element = (double)(gpu_dims(&gemm->image)[GEMM_CHANNEL] * llabs(strides[GEMM_CHANNEL]));
    for (int axis = 0; axis < 2; axis++) {
        int64_t window_extent = llabs((int64_t)window->kernel[axis] * window->dilation[axis]);
        int64_t last_corner = gpu_dims(&gemm->result)[GEMM_ROW + axis] * window->stride[axis];
        int64_t reach = window_extent + abs(window->pad_begin[axis]) + last_corner;
        bool taps_move_along_axis = window->kernel[axis] > 1 || window->pad_begin[axis] != 0;
        if (taps_move_along_axis) {
            farthest_element += (double)reach * (double)llabs(strides[GEMM_ROW + axis]);
        }
    }
    bool has_enough_bits = window->kernel[0] + window->kernel[1] <= TERN_PAST_DEPTH_BIT;
    return has_enough_bits && farthest_element * (double)tern_type_size(gemm->image.type) < most_bytes;
}

/* A network's first layer has too few channels to fill a tile's loads, so it has a direct kernel of its own. */
static bool is_first_layer(const gpu_lowering *l, const gpu_gemm *gemm) {
    enum { MOST_TERMS = 64 };
    /* Under a large window each pixel is read so often that tiles in shared memory cost less. */
    if (gpu_depth(gemm) > MOST_TERMS && fits_tap_table(gemm) && !tern_gpu_has_int8_operand(gemm)) {
        return false;
    }
    bool reads_a_picture =
        gemm->is_convolution && gemm->image.type != TERN_FLOAT16 && gpu_dims(&gemm->image)[GEMM_CHANNEL] < 4;
    return gpu_is_tuned(l) && reads_a_picture && gpu_depth(gemm) > 0 && !gpu_present(&gemm->residual) &&
           tern_gpu_can_go_direct(gemm);
}

static bool suits_tuned_tiles(const gpu_lowering *l, const gpu_gemm *gemm) {
    bool is_large_enough = gpu_rows(gemm) > FEW_ROWS && gpu_depth(gemm) > 0;
    return gpu_is_tuned(l) && is_large_enough && fits_tap_table(gemm) && !is_first_layer(l, gemm);
}

static tern_gpu_math choose_math(const gpu_lowering *l, const gpu_gemm *gemm, tern_type right_type) {
    bool suits_tiles = suits_tuned_tiles(l, gemm);
    if (tern_gpu_can_multiply_in_int8(gemm)) {
        return suits_tiles ? TERN_MATH_INT8 : TERN_MATH_DOT_PRODUCTS;
    }
    if (!suits_tiles || tern_gpu_has_int8_operand(gemm)) {
        return TERN_MATH_PLAIN;
    }
    /* A factor that is stored in FP32 may not fit FP16, so it is never rounded. */
    if (gemm->image.type != TERN_FLOAT16 || right_type != TERN_FLOAT16) {
        return TERN_MATH_FP32;
    }
    /* half2 keeps partial sums in FP16, which only a result in FP16 permits. */
    if (l->limits->best_math == TERN_MATH_HALF2 && gemm->result.type != TERN_FLOAT16) {
        return TERN_MATH_FP32;
    }
    return l->limits->best_math;
}

static bool fuses_taps(const gpu_lowering *l, const gpu_gemm *gemm) {
    tern_gpu_math math = choose_math(l, gemm, l->weight_type);
    return math != TERN_MATH_PLAIN && tern_gpu_has_aligned_channels(gemm, families[math].type);
}

/* ---- Ranking a family's tiles ---- */

/* Estimates are in a multiprocessor's cycles. Half a group's time is added for the start and the end of a launch, when
 * there is no other group to hide its waiting. */
static double launch_cycles(const tern_gpu_limits *limits, int64_t groups, double group_cycles) {
    int64_t groups_in_turn = tern_divide_up(groups, limits->multiprocessors);
    return ((double)groups_in_turn + 0.5) * group_cycles;
}

/* A group starts, then loads and multiplies one slab of the depth at a time, and at last stores its sums. */
static double estimate_cycles(const tern_gpu_limits *limits, const gpu_gemm *gemm, const kernel_family *family,
                              const gpu_tiling *tiling) {
    const double start_cycles = 400;
    const double cycles_per_stored_sum = 0.125;
    const double cycles_per_loaded_line = 2;
    const double cycles_per_depthwise_tap = 1;

    int64_t slab_depth = TERN_STEP_BYTES / (int64_t)tern_type_size(family->type);
    double slabs = (double)tern_divide_up(tern_min(tiling->part_depth, gpu_depth(gemm)), slab_depth);
    double sums = tiling->rows * tiling->columns;
    double multiply_cycles = sums * (double)slab_depth / family->multiply_adds_per_cycle;
    double slab_cycles = multiply_cycles + cycles_per_loaded_line * (tiling->rows + tiling->columns);
    if (gpu_present(&gemm->taps)) {
        slab_cycles += cycles_per_depthwise_tap * tiling->rows * gemm->window.kernel[0] * gemm->window.kernel[1];
    }
    int64_t groups = tern_gpu_count_tiles(gemm, tiling->rows, tiling->columns) * tiling->parts;
    return launch_cycles(limits, groups, start_cycles + slabs * slab_cycles + sums * cycles_per_stored_sum);
}

/* The fastest few tilings, in order. The spare place takes the one that an insertion pushes off the end. */
typedef struct ranking {
    gpu_tiling tilings[TERN_MOST_VARIANTS + 1];
    double cycles[TERN_MOST_VARIANTS + 1];
    int count;
} ranking;

/* One round of an insertion sort. */
static void insert(ranking *ranked, gpu_tiling tiling, double cycles) {
    int place = ranked->count;
    while (place > 0 && ranked->cycles[place - 1] > cycles) {
        ranked->tilings[place] = ranked->tilings[place - 1];
        ranked->cycles[place] = ranked->cycles[place - 1];
        place--;
    }
    ranked->tilings[place] = tiling;
    ranked->cycles[place] = cycles;
    if (ranked->count < TERN_MOST_VARIANTS) {
        ranked->count++;
    }
}

/* Split-K is worked out for a nominal tile and used for all, so that timing cannot change the order of a sum. */
static gpu_tiling tuned_split_k(const tern_gpu_limits *limits, const gpu_gemm *gemm) {
    enum { NOMINAL_SIDE = 64, GROUPS_PER_MULTIPROCESSOR = 2, LEAST_DEPTH = 256, LEAST_SEPARABLE_DEPTH = 96 };
    int64_t busy_groups = (int64_t)GROUPS_PER_MULTIPROCESSOR * limits->multiprocessors;
    int64_t wanted_splits = busy_groups / tern_gpu_count_tiles(gemm, NOMINAL_SIDE, NOMINAL_SIDE);
    int64_t least_depth = gpu_present(&gemm->taps) ? LEAST_SEPARABLE_DEPTH : LEAST_DEPTH;
    gpu_tiling tiling = {0};
    tern_gpu_split_k(&tiling, gemm, wanted_splits, least_depth);
    return tiling;
}

static bool uses_split_k(const gpu_lowering *l, const gpu_gemm *gemm) {
    return tuned_split_k(l->limits, gemm).parts > 1;
}

static tern_gemm_loader choose_loader(const gpu_gemm *gemm, tern_type type, bool has_packed_weights) {
    if (gpu_present(&gemm->taps)) {
        return TERN_LOADER_SEPARABLE;
    }
    if (has_packed_weights && tern_gpu_has_aligned_channels(gemm, type)) {
        return TERN_LOADER_ALIGNED;
    }
    return TERN_LOADER_GATHERED;
}

static ranking rank_tilings(const tern_gpu_limits *limits, const gpu_gemm *gemm, tern_gpu_math math,
                            bool has_packed_weights) {
    const double slowest_worth_timing = 1.5; /* As a multiple of the best estimate. */
    const kernel_family *family = &families[math];
    tern_gemm_loader loader = choose_loader(gemm, family->type, has_packed_weights);
    gpu_tiling tiling = tuned_split_k(limits, gemm);
    ranking ranked = {0};
    for (int i = 0; i < family->count; i++) {
        const tuned_kernel *candidate = &family->kernels[i];
        if (candidate->loader != loader || (candidate->is_only_voltas && limits->has_patch_kernels)) {
            continue;
        }
        tiling.kernel = candidate->kernel;
        tiling.rows = candidate->rows;
        tiling.columns = candidate->columns;
        insert(&ranked, tiling, estimate_cycles(limits, gemm, family, &tiling));
    }
    while (ranked.count > 1 && ranked.cycles[ranked.count - 1] > slowest_worth_timing * ranked.cycles[0]) {
        ranked.count--;
    }
    return ranked;
}

static gpu_tiling tuned_variant(gpu_lowering *l, const gpu_gemm *gemm) {
    ranking ranked = rank_tilings(l->limits, gemm, gemm->filters.math, gemm->filters.packed);
    l->variant_count = (int)tern_max(l->variant_count, ranked.count);
    gpu_tiling chosen = ranked.tilings[l->variant < ranked.count ? l->variant : 0];

    /* Scratch memory is planned before the variant is known, so it must suit them all. */
    for (int i = 0; i < ranked.count; i++) {
        const gpu_tiling *tiling = &ranked.tilings[i];
        int64_t covered = tern_gpu_count_tiles(gemm, tiling->rows, tiling->columns) * tiling->rows * tiling->columns;
        chosen.padded_results = tern_max(chosen.padded_results, covered);
    }
    return chosen;
}

/* ---- The plain and direct kernels, each of which is compiled in one size ---- */

static gpu_tiling plain_tiling(const tern_gpu_limits *limits, const gpu_gemm *gemm) {
    tern_gemm_tile tile = {.column_threads = TERN_PLAIN_COLUMN_THREADS, .thread_rows = TERN_PLAIN_THREAD_ROWS};
    gpu_tiling tiling = tern_gpu_plain_tiles(tile);
    tern_gpu_split_k_until_busy(&tiling, limits, gemm);
    return tiling;
}

static gpu_tiling direct_tiling(const gpu_lowering *l, const gpu_gemm *gemm, tern_gpu_kernel kernel, int rows,
                                int quads) {
    gpu_direct_tile wanted = {
        .thread_rows = rows, .thread_quads = quads, .is_one_thread_wide = gpu_present(&gemm->taps) || quads > 1};
    gpu_tiling tiling = tern_gpu_direct_tiling(l->limits, gemm, wanted);
    tiling.kernel = kernel;
    return tiling;
}

static gpu_tiling choose_tiling(gpu_lowering *l, const gpu_gemm *gemm) {
    if (gemm->filters.math == TERN_MATH_DOT_PRODUCTS) {
        return direct_tiling(l, gemm, TERN_KERNEL_gemm_dot4, TERN_INT8_DIRECT_ROWS, TERN_INT8_DIRECT_QUADS);
    }
    if (gemm->filters.math != TERN_MATH_PLAIN) {
        return tuned_variant(l, gemm);
    }
    if (!gpu_is_tuned(l) || !tern_gpu_can_go_direct(gemm)) {
        return plain_tiling(l->limits, gemm);
    }
    bool is_first = gemm->filters.packed && is_first_layer(l, gemm);
    if (!is_first && gpu_rows(gemm) > FEW_ROWS) {
        return plain_tiling(l->limits, gemm);
    }
    l->variant_count = (int)tern_max(l->variant_count, 1);
    if (is_first) {
        return direct_tiling(l, gemm, TERN_KERNEL_gemm_first_layer, TERN_FIRST_LAYER_ROWS, TERN_FIRST_LAYER_QUADS);
    }
    return direct_tiling(l, gemm, TERN_KERNEL_gemm_few_rows, 1, 1);
}

/* ---- Winograd's F(2x2, 3x3), and depthwise layers ---- */

static bool suits_winograd(const gpu_gemm *gemm) {
    const tern_window *window = &gemm->window;
    for (int axis = 0; axis < 2; axis++) {
        if (window->kernel[axis] != 3 || window->stride[axis] != 1 || window->dilation[axis] != 1) {
            return false;
        }
    }
    bool is_ordinary = !gpu_present(&gemm->taps) && gpu_groups(gemm) == 1;
    return is_ordinary && !gemm->exact && tern_gpu_has_aligned_channels(gemm, TERN_FLOAT16);
}

static bool prefers_winograd(const gpu_lowering *l, const gpu_gemm *gemm) {
    const double fixed_cycles = 900;
    const double slab_cycles = 850;
    if (!suits_winograd(gemm)) {
        return false;
    }
    const int64_t *dims = gpu_dims(&gemm->result);
    int64_t tiles = dims[GEMM_IMAGE] * tern_divide_up(dims[GEMM_ROW], 2) * tern_divide_up(dims[GEMM_COLUMN], 2);
    int64_t groups =
        tern_divide_up(tiles, TERN_WINOGRAD_TILES) * tern_divide_up(gpu_columns(gemm), TERN_WINOGRAD_FILTERS);
    double slabs = (double)tern_divide_up(gpu_dims(&gemm->image)[GEMM_CHANNEL], TERN_WINOGRAD_STEP);
    double winograd_cycles = launch_cycles(l->limits, groups, fixed_cycles + slabs * slab_cycles);
    return winograd_cycles < rank_tilings(l->limits, gemm, TERN_MATH_HALF2, true).cycles[0];
}

/* On Orin a fused layer waits for each depthwise window in turn, and two launches are faster. */
static int most_separable_filters(const tern_gpu_limits *limits) {
    enum { WIDEST_SEPARABLE_TILE = 128 };
    return limits->has_patch_kernels ? 0 : WIDEST_SEPARABLE_TILE;
}

static tern_gpu_kernel depthwise_strip_kernel(const tern_window *window) {
    bool is_strided = window->stride[1] != 1;
    if (window->kernel[1] == 7) {
        return TERN_KERNEL_depthwise_7x7;
    }
    if (window->kernel[1] == 3) {
        return is_strided ? TERN_KERNEL_depthwise_3x3_strided : TERN_KERNEL_depthwise_3x3;
    }
    return is_strided ? TERN_KERNEL_depthwise_5x5_strided : TERN_KERNEL_depthwise_5x5;
}

/* ---- Kernels with lowerings of their own ---- */

static tern_gpu_kernel attention_kernel(const tern_gpu_limits *limits, int64_t depth) {
    bool fits_registers = limits->has_patch_kernels && depth <= TERN_ATTENTION_SMALL_DEPTH;
    return fits_registers ? TERN_KERNEL_attention_mma_64 : TERN_KERNEL_attention_mma;
}

static bool takes_layer(gpu_lowering *l, const gpu_gemm *gemm, const tern_array *weights, const gpu_tensor *bias) {
    return tern_cuda_streams_layer(l, gemm, weights, bias) || tern_cuda_takes_patch_layer(l, gemm, weights, bias);
}

const tern_gpu_kernel_rules tern_cuda_kernel_rules = {.most_separable_filters = most_separable_filters,
                                                      .takes_piece = tern_cuda_streams_piece,
                                                      .takes_layer = takes_layer,
                                                      .attention_kernel = attention_kernel,
                                                      .choose_math = choose_math,
                                                      .choose_tiling = choose_tiling,
                                                      .fuses_taps = fuses_taps,
                                                      .depthwise_strip_kernel = depthwise_strip_kernel,
                                                      .is_first_layer = is_first_layer,
                                                      .uses_split_k = uses_split_k,
                                                      .prefers_winograd = prefers_winograd};
