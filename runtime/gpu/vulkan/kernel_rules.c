/* How the Vulkan back end chooses the kernel and tile of a GEMM, from its shapes alone.
 *
 * Tile sizes are specialisation constants, so any size can be had. The kernels are:
 *     gemm            tiles in shared memory; this is the plain kernel
 *     gemm_matrix     the same on cooperative matrices, in FP16
 *     gemm_direct     each thread loads its own operands, with no shared memory
 *     gemm_halves     gemm_direct in FP16 arithmetic
 *     gemm_separable  gemm_direct, after a fused depthwise window
 *     gemm_dot4       gemm_direct on int8, with packed dot products
 *
 * Some 3x3 layers go to winograd.c instead. */
#include "gpu/vulkan/kernel_rules.h"

#include "gpu/vulkan/winograd.h"

const tern_gpu_limits tern_vulkan_small_limits[2] = {
    {.rules = &tern_vulkan_kernel_rules, .range = 128 << 20, .slots = TERN_GPU_SLOTS, .busy_groups = 32},
    {.rules = &tern_vulkan_kernel_rules, .range = 128 << 20, .slots = TERN_GPU_SLOTS, .busy_groups = 32, .half = true}};

/* One thread computes all the filters of a separable layer's pixel, so that its window is summed only once. */
static int most_separable_filters(const tern_gpu_limits *limits) {
    return limits->has_few_registers ? 16 : 32;
}

/* The usual tile is 64x64, with 32 sums in each thread. It narrows for few columns, and shortens for few rows. */
static tern_gemm_tile fitted_tile(int64_t rows, int64_t columns) {
    tern_gemm_tile tile = {.column_threads = 16, .thread_rows = 8};
    bool last_tile_is_half_empty = (columns - 1) % 64 < 32;
    if (columns <= 16) {
        tile = (tern_gemm_tile){.column_threads = 4, .thread_rows = 4};
    } else if (columns < 128 && last_tile_is_half_empty) {
        tile.column_threads = 8;
    }
    int row_threads = TERN_GPU_THREADS / tile.column_threads;
    while (tile.thread_rows > 1 && rows <= row_threads * tile.thread_rows / 2) {
        tile.thread_rows /= 2;
    }
    return tile;
}

static bool suits_cooperative_matrices(const tern_gpu_limits *limits, const gpu_gemm *gemm) {
    enum { LEAST_SIDE = 16 };
    bool is_fp16 = gemm->image.type == TERN_FLOAT16 && gemm->filters.tensor.type == TERN_FLOAT16;
    int64_t shortest_side = tern_min(tern_min(gpu_rows(gemm), gpu_columns(gemm)), gpu_depth(gemm));
    return limits->matrix.rows > 0 && is_fp16 && !tern_gpu_has_int8_operand(gemm) && shortest_side >= LEAST_SIDE;
}

/* Tiles in shared memory. The caller settles their split-K. */
static gpu_tiling shared_memory_tiles(const tern_gpu_limits *limits, const gpu_gemm *gemm) {
    enum { MATRIX_TILE = 64 };
    if (!suits_cooperative_matrices(limits, gemm)) {
        return tern_gpu_plain_tiles(fitted_tile(gpu_rows(gemm), gpu_columns(gemm)));
    }
    return (gpu_tiling){.kernel = TERN_KERNEL_gemm_matrix,
                        .rows = MATRIX_TILE,
                        .columns = MATRIX_TILE,
                        .tile = {.subgroups = limits->matrix.subgroups,
                                 .matrix_rows = limits->matrix.rows,
                                 .matrix_columns = limits->matrix.columns,
                                 .matrix_depth = limits->matrix.depth}};
}

/* Each thread has up to `rows` rows of `quads` times four sums. */
static gpu_tiling direct_tiling(const tern_gpu_limits *limits, const gpu_gemm *gemm, int rows, int quads) {
    bool is_separable = gpu_present(&gemm->taps);
    gpu_direct_tile wanted = {.thread_rows = (int)tern_min(rows, gpu_rows(gemm)),
                              .thread_quads = (int)tern_min(quads, tern_divide_up(gpu_columns(gemm), 4)),
                              .is_one_thread_wide = is_separable};
    gpu_tiling tiling = tern_gpu_direct_tiling(limits, gemm, wanted);
    tiling.kernel = is_separable ? TERN_KERNEL_gemm_separable : TERN_KERNEL_gemm_direct;
    return tiling;
}

static gpu_tiling separable_variant(gpu_lowering *l, const gpu_gemm *gemm) {
    static const int rows[TERN_MOST_VARIANTS] = {2, 1, 4};
    const int quads = most_separable_filters(l->limits) / 4;
    l->variant_count = l->limits->has_few_registers ? 1 : TERN_MOST_VARIANTS;
    return direct_tiling(l->limits, gemm, l->limits->has_few_registers ? 1 : rows[l->variant], quads);
}

/* With few registers, a thread keeps at most 16 sums of 32 bits. */
static gpu_tiling small_variant(gpu_lowering *l, const gpu_gemm *gemm) {
    static const int rows[TERN_MOST_VARIANTS] = {2, 4, 2};
    static const int quads[TERN_MOST_VARIANTS] = {2, 1, 1};
    return direct_tiling(l->limits, gemm, rows[l->variant], quads[l->variant]);
}

/* FP16 sums serve only a result that is FP16 anyway. */
static bool may_sum_in_fp16(const tern_gpu_limits *limits, const gpu_gemm *gemm, tern_type right_type) {
    enum { OCTET = 8 };
    const int64_t channels = gpu_dims(&gemm->image)[GEMM_CHANNEL];
    const bool has_octets = channels > 0 && channels % OCTET == 0 &&
                            tern_gpu_has_runs(&gemm->image, GEMM_CHANNEL, OCTET) && gpu_columns(gemm) % OCTET == 0;
    const bool is_fp16 = gemm->image.type == TERN_FLOAT16 && right_type == TERN_FLOAT16 &&
                         gemm->result.type == TERN_FLOAT16 && !tern_gpu_has_int8_operand(gemm);
    return limits->multiplies_halves && has_octets && is_fp16 && !gemm->exact;
}

/* A thread of gemm_halves has one word, with a bit for each row and column of each of its windows. */
static int windows_in_a_word(const gpu_gemm *gemm) {
    enum { WORD_BITS = 32 };
    return (int)(WORD_BITS / tern_max((int64_t)gemm->window.kernel[0] + gemm->window.kernel[1], 1));
}

/* A total loses digits with each block that it takes. */
static bool suits_halves(const tern_gpu_limits *limits, const gpu_gemm *gemm) {
    enum { MOST_BLOCKS = 128 };
    if (windows_in_a_word(gemm) == 0 || !gemm->filters.packed ||
        !may_sum_in_fp16(limits, gemm, gemm->filters.tensor.type)) {
        return false;
    }
    const int64_t channels = gpu_dims(&gemm->image)[GEMM_CHANNEL];
    return gpu_depth(gemm) / channels * tern_divide_up(channels, TERN_HALF_BLOCK_TERMS) <= MOST_BLOCKS;
}

/* Mali spills with four rows, and may with three if it must loop over both taps and blocks. */
static gpu_tiling halves_variant(gpu_lowering *l, const gpu_gemm *gemm) {
    static const int usual_rows[TERN_MOST_VARIANTS] = {3, 2, 4};
    static const int crowded_rows[TERN_MOST_VARIANTS] = {2, 3, 4};
    const int64_t channels = gpu_dims(&gemm->image)[GEMM_CHANNEL];
    const bool is_crowded =
        l->limits->has_few_registers && gpu_depth(gemm) > channels && channels > TERN_HALF_BLOCK_TERMS;
    const int rows = is_crowded ? crowded_rows[l->variant] : usual_rows[l->variant];
    gpu_tiling tiling = direct_tiling(l->limits, gemm, (int)tern_min(rows, windows_in_a_word(gemm)), 2);
    tiling.kernel = TERN_KERNEL_gemm_halves;
    return tiling;
}

/* Variants must give the same bits, so they must sum in the same order. Tiles in shared memory do so only beside a
 * direct kernel that has one lane to each sum. Cooperative matrices have an order of their own, so they have no
 * variants: they are taken wherever tiles keep enough of the device busy, which is where a direct kernel would use few
 * lanes. */
static gpu_tiling float_variant(gpu_lowering *l, const gpu_gemm *gemm) {
    enum { MOST_MATRIX_LANE_BITS = 2 };
    gpu_tiling usual = direct_tiling(l->limits, gemm, 4, 2);
    int lane_bits = usual.tile.tap_lane_bits + usual.tile.channel_lane_bits;

    gpu_tiling shared = shared_memory_tiles(l->limits, gemm);
    tern_gpu_split_k(&shared, gemm, 1, 1);
    if (shared.kernel == TERN_KERNEL_gemm_matrix && lane_bits <= MOST_MATRIX_LANE_BITS) {
        l->variant_count = 1;
        return shared;
    }

    l->variant_count = TERN_MOST_VARIANTS;
    if (suits_halves(l->limits, gemm)) {
        return halves_variant(l, gemm);
    }
    if (l->limits->has_few_registers) {
        return small_variant(l, gemm);
    }
    switch (l->variant) {
    case 0:
        return usual;
    case 1:
        return direct_tiling(l->limits, gemm, 4, 1);
    default:
        return lane_bits == 0 ? shared : direct_tiling(l->limits, gemm, 8, 2);
    }
}

static gpu_tiling int8_variant(gpu_lowering *l, const gpu_gemm *gemm) {
    static const int rows[TERN_MOST_VARIANTS] = {4, 4, 8};
    static const int quads[TERN_MOST_VARIANTS] = {2, 1, 2};
    gpu_tiling tiling = l->limits->has_few_registers
                            ? small_variant(l, gemm)
                            : direct_tiling(l->limits, gemm, rows[l->variant], quads[l->variant]);
    tiling.kernel = TERN_KERNEL_gemm_dot4;
    l->variant_count = TERN_MOST_VARIANTS;
    return tiling;
}

static gpu_tiling choose_tiling(gpu_lowering *l, const gpu_gemm *gemm) {
    if (gemm->filters.math == TERN_MATH_DOT_PRODUCTS) {
        return int8_variant(l, gemm);
    }
    if (gpu_is_tuned(l) && tern_gpu_can_go_direct(gemm)) {
        return gpu_present(&gemm->taps) ? separable_variant(l, gemm) : float_variant(l, gemm);
    }
    gpu_tiling plain = tern_gpu_plain_tiles(fitted_tile(gpu_rows(gemm), gpu_columns(gemm)));
    tern_gpu_split_k_until_busy(&plain, l->limits, gemm);
    return plain;
}

/* Matrix units multiply so quickly that Winograd's transforms would not pay. */
static bool takes_layer(gpu_lowering *l, const gpu_gemm *gemm, const tern_array *weights, const gpu_tensor *bias) {
    const bool has_matrix_units = l->limits->matrix.rows > 0;
    return !has_matrix_units && may_sum_in_fp16(l->limits, gemm, l->weight_type) &&
           tern_vulkan_run_winograd(l, gemm, weights, bias);
}

/* All the float kernels share the plain one's packed weights. That one takes int8 operands as reals, so it can judge
 * the dot products too. */
static tern_gpu_math choose_math(const gpu_lowering *l, const gpu_gemm *gemm, tern_type right_type) {
    (void)right_type;
    return gpu_is_tuned(l) && tern_gpu_can_multiply_in_int8(gemm) ? TERN_MATH_DOT_PRODUCTS : TERN_MATH_PLAIN;
}

/* A gate is a window of one tap, which is cheap enough to repeat for each tile of filters. */
static bool fuses_taps(const gpu_lowering *l, const gpu_gemm *gemm) {
    enum { MOST_TERMS = 1 << 15 };
    int64_t terms = gpu_depth(gemm) * gemm->window.kernel[0] * gemm->window.kernel[1];
    bool has_a_binding_for_taps = l->limits->slots > TERN_GPU_LEAST_SLOTS;
    bool repeats_little =
        gpu_columns(gemm) <= most_separable_filters(l->limits) || tern_window_is_pointwise(&gemm->window);
    return has_a_binding_for_taps && terms <= MOST_TERMS && repeats_little;
}

static tern_gpu_kernel depthwise_strip_kernel(const tern_window *window) {
    (void)window;
    return TERN_KERNEL_depthwise_strips;
}

const tern_gpu_kernel_rules tern_vulkan_kernel_rules = {.most_separable_filters = most_separable_filters,
                                                        .takes_layer = takes_layer,
                                                        .choose_math = choose_math,
                                                        .choose_tiling = choose_tiling,
                                                        .fuses_taps = fuses_taps,
                                                        .depthwise_strip_kernel = depthwise_strip_kernel};
