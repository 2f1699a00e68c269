/* The rules that choose a product's kernel and its tiles, from shapes alone. */
#include "gpu/gemm/gemm.h"

#include <stdlib.h>

/* A longer sum is split, so that no thread loops for too long. */
enum { MOST_DEPTH = 8192, MOST_PARTS = 16, PART_UNIT = 32 };

/* A product of so few rows waits for memory, and tiles gain nothing. */
enum { FEW_ROWS = 8 };

static int64_t count_tiles(const gpu_gemm *p, int64_t rows, int64_t columns) {
    return gpu_groups(p) * tern_divide_up(gpu_rows(p), rows) * tern_divide_up(gpu_columns(p), columns);
}

static bool has_int8(const gpu_gemm *p) {
    return p->image.type == TERN_INT8 || p->residual.type == TERN_INT8 || p->result.type == TERN_INT8;
}

/* Splits the depth into as many parts as are `wanted`, but none shorter than `least`. */
static void split_k(gpu_tiling *t, const gpu_gemm *p, int64_t wanted, int64_t least) {
    int64_t depth = gpu_depth(p);
    int64_t parts = p->may_split ? tern_clamp(tern_min(wanted, depth / least), 1, MOST_PARTS) : 1;
    int64_t unit = p->image.type == TERN_INT8 ? TERN_STEP_BYTES : PART_UNIT;
    t->part_depth = tern_clamp(tern_round_up(tern_divide_up(depth, parts), unit), unit, MOST_DEPTH);
    t->parts = tern_max(tern_divide_up(depth, t->part_depth), 1);
}

/* ---- The plain kernel ---- */

/* Tiles are 64x64 with 32 sums in each thread. They narrow for few columns, and shorten for few rows. */
static tern_gemm_tile fitted_tile(int64_t rows, int64_t columns) {
    tern_gemm_tile tile = {.column_threads = 16, .thread_rows = 8};
    if (columns <= 32 || (columns < 128 && (columns - 1) % 64 < 32)) {
        tile.column_threads = 8;
    }
    if (columns <= 16) {
        tile = (tern_gemm_tile){.column_threads = 4, .thread_rows = 4};
    }
    while (tile.thread_rows > 1 && rows <= TERN_GPU_THREADS / tile.column_threads * tile.thread_rows / 2) {
        tile.thread_rows /= 2;
    }
    return tile;
}

static gpu_tiling plain_tiling(const tern_gpu_limits *limits, const gpu_gemm *p, bool may_split) {
    enum { LEAST_MATRIX_SIDE = 16, MATRIX_TILE = 64, LEAST_PART = 128 };
    int64_t rows = gpu_rows(p);
    int64_t columns = gpu_columns(p);
    gpu_tiling t = {.kernel = TERN_KERNEL_gemm, .tile = fitted_tile(rows, columns)};
    if (limits->multiprocessors) {
        t.tile = (tern_gemm_tile){.column_threads = TERN_PLAIN_COLUMN_THREADS, .thread_rows = TERN_PLAIN_THREAD_ROWS};
    }
    t.rows = TERN_GPU_THREADS / t.tile.column_threads * t.tile.thread_rows;
    t.columns = 4 * t.tile.column_threads;
    bool are_halves = p->image.type == TERN_FLOAT16 && p->filters.tensor.type == TERN_FLOAT16 && !has_int8(p);
    if (limits->matrix.rows && are_halves && tern_min(tern_min(rows, columns), gpu_depth(p)) >= LEAST_MATRIX_SIDE) {
        t = (gpu_tiling){.kernel = TERN_KERNEL_gemm_matrix,
                         .rows = MATRIX_TILE,
                         .columns = MATRIX_TILE,
                         .tile = {.subgroups = limits->matrix.subgroups,
                                  .matrix_rows = limits->matrix.rows,
                                  .matrix_columns = limits->matrix.columns,
                                  .matrix_depth = limits->matrix.depth}};
    }
    split_k(&t, p, may_split ? limits->busy_groups / count_tiles(p, t.rows, t.columns) : 1, LEAST_PART);
    return t;
}

/* ---- Vulkan's variants ---- */

static gpu_tiling vulkan_direct_tiling(const tern_gpu_limits *limits, const gpu_gemm *p, int rows, int quads) {
    gpu_tiling t = tern_gpu_direct_tiling(limits, p, (int)tern_min(rows, gpu_rows(p)),
                                          (int)tern_min(quads, tern_divide_up(gpu_columns(p), 4)));
    t.kernel = gpu_present(&p->taps) ? TERN_KERNEL_gemm_separable : TERN_KERNEL_gemm_direct;
    return t;
}

/* Tiles in shared memory sum in the same order as a direct kernel with one lane. Matrix units have an order of their
 * own, so rules alone choose them: wherever tiles keep enough of the device busy. */
static gpu_tiling vulkan_tiling(gpu_lowering *l, const gpu_gemm *p) {
    enum { MOST_QUADS = 8, MOST_MATRIX_LANE_BITS = 2 };
    if (gpu_present(&p->taps)) {
        l->variant_count = TERN_MOST_VARIANTS;
        return vulkan_direct_tiling(l->limits, p, (int[]){2, 1, 4}[l->variant], MOST_QUADS);
    }
    gpu_tiling usual = vulkan_direct_tiling(l->limits, p, 4, 2);
    gpu_tiling shared = plain_tiling(l->limits, p, false);
    int lane_bits = usual.tile.tap_lane_bits + usual.tile.channel_lane_bits;
    if (shared.kernel == TERN_KERNEL_gemm_matrix && lane_bits <= MOST_MATRIX_LANE_BITS) {
        return shared;
    }
    l->variant_count = TERN_MOST_VARIANTS;
    if (l->variant == 0) {
        return usual;
    }
    if (l->variant == 1) {
        return vulkan_direct_tiling(l->limits, p, 4, 1);
    }
    return lane_bits == 0 ? shared : vulkan_direct_tiling(l->limits, p, 8, 2);
}

/* ---- CUDA's tuned kernels ---- */

typedef struct tuned_kernel {
    tern_gpu_kernel kernel;
    int rows, columns;
    tern_gemm_loader loader;
} tuned_kernel;

#define ROW_OF(name, rows, columns, loader) {TERN_KERNEL_##name, rows, columns, loader},
static const tuned_kernel fp32_kernels[] = {TERN_FP32_TILES(ROW_OF)};
static const tuned_kernel half2_kernels[] = {TERN_HALF2_TILES(ROW_OF)};
static const tuned_kernel mma_kernels[] = {TERN_MMA_TILES(ROW_OF)};
static const tuned_kernel int8_kernels[] = {TERN_INT8_TILES(ROW_OF)};

static const struct family {
    const tuned_kernel *kernels;
    int count;
    tern_type type;
    int rate; /* The multiply-adds that a multiprocessor does in a cycle. */
} families[] = {[TERN_MATH_FP32] = {fp32_kernels, TERN_COUNT(fp32_kernels), TERN_FLOAT32, 128},
                [TERN_MATH_HALF2] = {half2_kernels, TERN_COUNT(half2_kernels), TERN_FLOAT16, 256},
                [TERN_MATH_MMA] = {mma_kernels, TERN_COUNT(mma_kernels), TERN_FLOAT16, 1024},
                [TERN_MATH_INT8] = {int8_kernels, TERN_COUNT(int8_kernels), TERN_INT8, 2048}};

/* A table of taps has a bit for each row and column of the window, and holds offsets in 32 bits. */
static bool fits_tap_table(const gpu_gemm *p) {
    const double most_bytes = INT32_MAX;
    double elements = (double)(gpu_dims(&p->image)[GEMM_CHANNEL] * llabs(p->image.view.strides[GEMM_CHANNEL]));
    for (int axis = 0; axis < 2; axis++) {
        int64_t reach = llabs((int64_t)p->window.kernel[axis] * p->window.dilation[axis]) +
                        abs(p->window.pad_begin[axis]) + gpu_dims(&p->result)[GEMM_ROW + axis] * p->window.stride[axis];
        if (p->window.kernel[axis] > 1 || p->window.pad_begin[axis]) {
            elements += (double)reach * (double)llabs(p->image.view.strides[GEMM_ROW + axis]);
        }
    }
    return p->window.kernel[0] + p->window.kernel[1] <= TERN_PAST_DEPTH_BIT &&
           elements * (double)tern_type_size(p->image.type) < most_bytes;
}

/* Under a large window each pixel is read so often that tiles in shared memory cost less. */
bool tern_gpu_is_first_layer(const gpu_lowering *l, const gpu_gemm *p) {
    enum { MOST_TERMS = 64 };
    if (gpu_depth(p) > MOST_TERMS && fits_tap_table(p) && !has_int8(p)) {
        return false;
    }
    return l->limits->multiprocessors && gpu_is_tuned(l) && p->is_convolution && p->image.type != TERN_FLOAT16 &&
           gpu_dims(&p->image)[GEMM_CHANNEL] < 4 && gpu_depth(p) > 0 && !gpu_present(&p->residual) &&
           tern_gpu_can_go_direct(p);
}

/* A factor that is stored in FP32 may not fit FP16, so it is never rounded. And `half2` has FP16 partial sums, which
 * only a result in FP16 permits. */
tern_gpu_math tern_gpu_choose_math(const gpu_lowering *l, const gpu_gemm *p, tern_type right_type) {
    tern_gpu_math best = l->limits->best_math;
    bool suits_tiles = best != TERN_MATH_PLAIN && gpu_is_tuned(l) && gpu_rows(p) > FEW_ROWS && gpu_depth(p) > 0 &&
                       fits_tap_table(p) && !tern_gpu_is_first_layer(l, p);
    if (p->is_quantized_gemm && p->image.type == TERN_INT8 && tern_gpu_has_runs(&p->image, GEMM_CHANNEL, 4)) {
        return suits_tiles ? TERN_MATH_INT8 : TERN_MATH_DOT_PRODUCTS;
    }
    if (!suits_tiles || has_int8(p)) {
        return TERN_MATH_PLAIN;
    }
    if (p->image.type != TERN_FLOAT16 || right_type != TERN_FLOAT16) {
        return TERN_MATH_FP32;
    }
    return best == TERN_MATH_HALF2 && p->result.type != TERN_FLOAT16 ? TERN_MATH_FP32 : best;
}

bool tern_gpu_has_aligned_channels(const gpu_gemm *p, tern_type type) {
    return p->image.type == type && tern_gpu_has_runs(&p->image, GEMM_CHANNEL, 16 / (int)tern_type_size(type));
}

bool tern_gpu_fuses_taps(const gpu_lowering *l, const gpu_gemm *p) {
    enum { MOST_VULKAN_COLUMNS = 32, MOST_TERMS = 1 << 15 };
    int64_t terms = gpu_depth(p) * p->window.kernel[0] * p->window.kernel[1];
    if (!gpu_is_tuned(l) || !tern_gpu_has_runs(&p->taps, 1, 4)) {
        return false;
    }
    if (!l->limits->multiprocessors) {
        return l->limits->slots > TERN_GPU_LEAST_SLOTS && terms <= MOST_TERMS &&
               (gpu_columns(p) <= MOST_VULKAN_COLUMNS || tern_window_is_pointwise(&p->window));
    }
    tern_gpu_math math = tern_gpu_choose_math(l, p, l->weight_type);
    return math != TERN_MATH_PLAIN && tern_gpu_has_aligned_channels(p, families[math].type);
}

/* Estimates are in a multiprocessor's cycles. Half a group's time is added for the start and the end of a launch, when
 * there is no other group to hide its waiting. */
static double launch_cycles(const tern_gpu_limits *limits, int64_t groups, double group_cycles) {
    return ((double)tern_divide_up(groups, limits->multiprocessors) + 0.5) * group_cycles;
}

static double estimate(const tern_gpu_limits *limits, const gpu_gemm *p, const struct family *family,
                       const tuned_kernel *k, const gpu_tiling *split) {
    const double start_cycles = 400;
    const double cycles_per_sum = 0.125;
    const double cycles_per_loaded_line = 2;
    const double cycles_per_filtered_line = 1;
    int64_t step = TERN_STEP_BYTES / (int64_t)tern_type_size(family->type);
    double sums = k->rows * k->columns;
    double steps = (double)tern_divide_up(tern_min(split->part_depth, gpu_depth(p)), step);
    double step_cycles = sums * (double)step / family->rate + cycles_per_loaded_line * (k->rows + k->columns);
    if (gpu_present(&p->taps)) {
        step_cycles += cycles_per_filtered_line * k->rows * p->window.kernel[0] * p->window.kernel[1];
    }
    return launch_cycles(limits, count_tiles(p, k->rows, k->columns) * split->parts,
                         start_cycles + steps * step_cycles + sums * cycles_per_sum);
}

typedef struct ranking {
    gpu_tiling tilings[TERN_MOST_VARIANTS + 1];
    double cycles[TERN_MOST_VARIANTS + 1];
    int count;
} ranking;

static void insert(ranking *r, gpu_tiling tiling, double cycles) {
    int at = r->count;
    for (; at > 0 && r->cycles[at - 1] > cycles; at--) {
        r->tilings[at] = r->tilings[at - 1];
        r->cycles[at] = r->cycles[at - 1];
    }
    r->tilings[at] = tiling;
    r->cycles[at] = cycles;
    if (r->count < TERN_MOST_VARIANTS) {
        r->count++;
    }
}

/* The split is the same for every tile, so that timing cannot change the order of a sum. */
static gpu_tiling tuned_split(const tern_gpu_limits *limits, const gpu_gemm *p) {
    enum { NOMINAL_SIDE = 64, GROUPS_PER_MULTIPROCESSOR = 2, LEAST_PART = 256, LEAST_FILTERED_PART = 96 };
    gpu_tiling t = {0};
    int64_t busy_groups = (int64_t)GROUPS_PER_MULTIPROCESSOR * limits->multiprocessors;
    split_k(&t, p, busy_groups / count_tiles(p, NOMINAL_SIDE, NOMINAL_SIDE),
            gpu_present(&p->taps) ? LEAST_FILTERED_PART : LEAST_PART);
    return t;
}

bool tern_gpu_uses_split_k(const gpu_lowering *l, const gpu_gemm *p) {
    return tuned_split(l->limits, p).parts > 1;
}

static ranking rank_tilings(const tern_gpu_limits *limits, const gpu_gemm *p, tern_gpu_math math, bool packed) {
    const double worth_timing = 1.5;
    const struct family *family = &families[math];
    tern_gemm_loader loader =
        packed && tern_gpu_has_aligned_channels(p, family->type) ? TERN_LOADER_ALIGNED : TERN_LOADER_GATHERED;
    if (gpu_present(&p->taps)) {
        loader = TERN_LOADER_SEPARABLE;
    }
    gpu_tiling t = tuned_split(limits, p);
    ranking r = {0};
    for (const tuned_kernel *k = family->kernels; k < family->kernels + family->count; k++) {
        t.kernel = k->kernel;
        t.rows = k->rows;
        t.columns = k->columns;
        if (k->loader == loader) {
            insert(&r, t, estimate(limits, p, family, k, &t));
        }
    }
    while (r.count > 1 && r.cycles[r.count - 1] > worth_timing * r.cycles[0]) {
        r.count--;
    }
    return r;
}

static gpu_tiling cuda_direct_tiling(gpu_lowering *l, const gpu_gemm *p) {
    bool is_first = p->filters.packed && tern_gpu_is_first_layer(l, p);
    if (!is_first && gpu_rows(p) > FEW_ROWS) {
        return plain_tiling(l->limits, p, true);
    }
    gpu_tiling t = tern_gpu_direct_tiling(l->limits, p, is_first ? TERN_FIRST_LAYER_ROWS : 1,
                                          is_first ? TERN_FIRST_LAYER_QUADS : 1);
    t.kernel = is_first ? TERN_KERNEL_gemm_first_layer : TERN_KERNEL_gemm_few_rows;
    l->variant_count = (int)tern_max(l->variant_count, 1);
    return t;
}

static gpu_tiling dot_product_tiling(gpu_lowering *l, const gpu_gemm *p) {
    static const int rows[TERN_MOST_VARIANTS] = {4, 4, 8};
    static const int quads[TERN_MOST_VARIANTS] = {2, 1, 2};
    int variant = (int)tern_max(l->variant, 0);
    gpu_tiling t = l->limits->multiprocessors
                       ? tern_gpu_direct_tiling(l->limits, p, TERN_INT8_DIRECT_ROWS, TERN_INT8_DIRECT_QUADS)
                       : vulkan_direct_tiling(l->limits, p, rows[variant], quads[variant]);
    t.kernel = TERN_KERNEL_gemm_dot4;
    if (!l->limits->multiprocessors && gpu_is_tuned(l)) {
        l->variant_count = TERN_MOST_VARIANTS;
    }
    return t;
}

gpu_tiling tern_gpu_choose_tiling(gpu_lowering *l, const gpu_gemm *p) {
    if (p->filters.math == TERN_MATH_DOT_PRODUCTS) {
        return dot_product_tiling(l, p);
    }
    if (p->filters.math == TERN_MATH_PLAIN) {
        if (!gpu_is_tuned(l) || !tern_gpu_can_go_direct(p)) {
            return plain_tiling(l->limits, p, true);
        }
        return l->limits->multiprocessors ? cuda_direct_tiling(l, p) : vulkan_tiling(l, p);
    }
    ranking r = rank_tilings(l->limits, p, p->filters.math, p->filters.packed);
    l->variant_count = (int)tern_max(l->variant_count, r.count);
    gpu_tiling chosen = r.tilings[l->variant < r.count ? l->variant : 0];
    for (const gpu_tiling *t = r.tilings; t < r.tilings + r.count; t++) {
        chosen.padded_results =
            tern_max(chosen.padded_results, count_tiles(p, t->rows, t->columns) * t->rows * t->columns);
    }
    return chosen;
}

bool tern_gpu_prefers_winograd(const gpu_lowering *l, const gpu_gemm *p) {
    const double fixed_cycles = 900;
    const double step_cycles = 850;
    const int64_t *dims = gpu_dims(&p->result);
    bool suits =
        !p->exact && !gpu_present(&p->taps) && gpu_groups(p) == 1 && tern_gpu_has_aligned_channels(p, TERN_FLOAT16);
    for (int axis = 0; axis < 2; axis++) {
        suits = suits && p->window.kernel[axis] == 3 && p->window.stride[axis] == 1 && p->window.dilation[axis] == 1;
    }
    if (!suits) {
        return false;
    }
    int64_t tiles = dims[GEMM_IMAGE] * tern_divide_up(dims[GEMM_ROW], 2) * tern_divide_up(dims[GEMM_COLUMN], 2);
    int64_t groups = tern_divide_up(tiles, TERN_WINOGRAD_TILES) * tern_divide_up(gpu_columns(p), TERN_WINOGRAD_FILTERS);
    double steps = (double)tern_divide_up(gpu_dims(&p->image)[GEMM_CHANNEL], TERN_WINOGRAD_STEP);
    return launch_cycles(l->limits, groups, fixed_cycles + steps * step_cycles) <
           rank_tilings(l->limits, p, TERN_MATH_HALF2, true).cycles[0];
}
