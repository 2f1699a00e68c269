/* Chooses the tiles of a patch kernel, by trying the likely ones on a roofline estimate of their cycles.
 *
 * A tiling is a kernel, which fixes each warp's rows; how the four warps share rows and filters; the rectangle of
 * pixels that the rows cover; the depth of a slab; and the split-K slices. The estimate needs only to rank them. On a
 * device, the autotuner times the best few. */
#include "gpu/cuda/patch/patch.h"

#include <math.h>
#include <stdlib.h>

enum { ROW, COLUMN };
enum { CHUNK_BYTES = 16, BANK_ROW_BYTES = 128, TABLE_ENTRY_BYTES = 8, CELL_BYTES = 4, THREADS = TERN_GPU_THREADS };

typedef struct patch_kernel {
    tern_gpu_kernel kernel;
    int fragments;
    int quads;
    bool is_picture;
} patch_kernel;

#define PATCH_ROW(name, fragments, quads) {TERN_KERNEL_##name, fragments, quads, false},
#define PICTURE_ROW(name, fragments, quads) {TERN_KERNEL_##name, fragments, quads, true},
static const patch_kernel fp16_kernels[] = {TERN_PATCH_KERNELS(PATCH_ROW, PICTURE_ROW, mma)};
static const patch_kernel fp32_kernels[] = {TERN_PATCH_KERNELS(PATCH_ROW, PICTURE_ROW, split)};
static const patch_kernel int8_kernels[] = {TERN_PATCH_KERNELS(PATCH_ROW, PICTURE_ROW, int8)};
static const patch_kernel *const kernels_of[] = {
    [TERN_MATH_MMA] = fp16_kernels, [TERN_MATH_SPLIT] = fp32_kernels, [TERN_MATH_INT8] = int8_kernels};
enum { KERNEL_COUNT = TERN_COUNT(fp16_kernels) };

static int group_rows(const patch_tiling *t) {
    return (TERN_PATCH_WARPS >> (t->filter_warp_bits + t->depth_warp_bits)) * t->fragments * TERN_FRAGMENT_ROWS;
}

static int patch_pixels(const patch_tiling *t) {
    return t->patch_size[ROW] * t->patch_size[COLUMN];
}

static int64_t warp_sum_bytes(const patch_tiling *t) {
    return (int64_t)t->fragments * TERN_FRAGMENT_ROWS * TERN_WARP_FILTERS * (int64_t)sizeof(float);
}

/* ---- Shared memory ---- */

/* Fails if the patch is far too large. */
static bool measure_patch(const patch_layer *layer, patch_tiling *t) {
    enum { MOST_SIDE = 2048 };
    const tern_window *window = &layer->gemm.window;
    for (int axis = 0; axis < 2; axis++) {
        int64_t window_reach = llabs((int64_t)(window->kernel[axis] - 1) * window->dilation[axis]);
        int64_t side = (int64_t)(t->tile_size[axis] - 1) * window->stride[axis] + window_reach + 1;
        if (side > MOST_SIDE || window->stride[axis] > MOST_SIDE) {
            return false;
        }
        t->patch_size[axis] = (int)side;
        t->phase_size[axis] = (int)tern_divide_up(side, window->stride[axis]);
    }
    return patch_pixels(t) * CELL_BYTES <= TERN_MOST_DYNAMIC_SHARED_BYTES;
}

/* A fragment may run on from one row of the tile into the next. So a row of the patch is padded until the next starts
 * in the bank that follows the tile's last pixel. */
static int64_t lay_out_stages(const patch_layer *layer, patch_tiling *t) {
    const int *stride = layer->gemm.window.stride;
    int pixel_pitch = patch_slab_pixel_bytes(layer, t) + CHUNK_BYTES;
    int row_bytes = stride[COLUMN] * t->phase_size[COLUMN] * pixel_pitch;
    int overhang = (row_bytes - t->tile_size[COLUMN] * pixel_pitch) % BANK_ROW_BYTES;
    t->pitches[COLUMN] = pixel_pitch;
    t->pitches[ROW] = row_bytes + (BANK_ROW_BYTES - overhang) % BANK_ROW_BYTES;
    int table_entries = layer->is_run ? 1 : patch_pixels(t); /* Split-K borrows the first. */
    t->pixel_table_at = group_rows(t) * TABLE_ENTRY_BYTES;
    t->stages_at = (int)tern_round_up(t->pixel_table_at + table_entries * TABLE_ENTRY_BYTES, BANK_ROW_BYTES);

    int64_t stage_bytes = (int64_t)stride[ROW] * t->phase_size[ROW] * t->pitches[ROW];
    int stages = t->slab_steps < t->slice_steps ? 2 : 1;
    t->stage_bytes = (int)tern_min(stage_bytes, INT32_MAX);
    int64_t handed_over_bytes = t->depth_warp_bits * warp_sum_bytes(t) * TERN_PATCH_WARPS / 2;
    return t->stages_at + tern_max(stages * stage_bytes, handed_over_bytes);
}

/* A first layer's patch is dense. Its slab is all of its planes of cells, or else one. */
static int64_t lay_out_cells(const patch_layer *layer, patch_tiling *t) {
    const int *stride = layer->gemm.window.stride;
    int channels = (int)gpu_dims(&layer->gemm.image)[GEMM_CHANNEL];
    t->slab_channels = t->slab_steps == layer->channel_steps ? channels : 1;
    t->pitches[COLUMN] = stride[COLUMN] * CELL_BYTES;
    t->pitches[ROW] = stride[ROW] * t->patch_size[COLUMN] * CELL_BYTES;
    t->stages_at = group_rows(t) * TABLE_ENTRY_BYTES + CHUNK_BYTES; /* With room for the cell of 0. */
    int planes = layer->math == TERN_MATH_INT8 ? 1 : t->slab_channels;
    t->stage_bytes = planes * patch_pixels(t) * CELL_BYTES;
    return t->stages_at + t->stage_bytes;
}

/* ---- The estimate ---- */

/* Round figures for Orin, in cycles and bytes of one multiprocessor. */
enum { MMA_CYCLES = 2, SHARED_BYTES_PER_CYCLE = 128, L2_BYTES_PER_CYCLE = 27, DRAM_BYTES_PER_CYCLE = 11 };
enum { DRAM_LATENCY = 650, L2_LATENCY = 200, SHARED_CAPACITY = 164 << 10, RESERVED_SHARED_BYTES = 1024 };

/* What one thread group does. Instructions are those of each of its warps, and are counted from the kernels' code. */
typedef struct group_work {
    double mmas;
    double shared_accesses;
    double other_instructions;
    double shared_bytes; /* Through shared memory and the L1 cache. */
    double l2_bytes;
    double partial_sum_bytes;
    double waiting_cycles;
} group_work;

static void add_main_loop(group_work *work, const patch_layer *layer, const patch_tiling *t) {
    enum { LOOP_INSTRUCTIONS = 22, SPLITTING_INSTRUCTIONS = 48, STEPS_AHEAD_BYTES = 4 * TERN_PLANE_BYTES };
    bool is_split = layer->math == TERN_MATH_SPLIT;
    double steps = (double)t->slice_steps * layer->taps;
    double fragment_steps = steps * t->fragments;
    double left_bytes = fragment_steps * TERN_FRAGMENT_ROWS * patch_step_bytes(layer);
    double width = t->quads / 2.0; /* As a share of the usual. */
    double weight_bytes = width * steps * patch_weight_bytes(layer);
    work->mmas += width * fragment_steps * (is_split ? 12 : 4);
    work->other_instructions += steps * LOOP_INSTRUCTIONS;
    if (layer->is_picture) {
        work->shared_accesses += left_bytes / BANK_ROW_BYTES;
        work->other_instructions += fragment_steps * (is_split ? 16 : 4);
    } else {
        work->shared_accesses += fragment_steps * (is_split ? 2 : 1);
        work->other_instructions += fragment_steps * (is_split ? SPLITTING_INSTRUCTIONS : 1);
    }
    work->shared_bytes += TERN_PATCH_WARPS * (left_bytes + weight_bytes);
    work->l2_bytes += (1 << (t->filter_warp_bits + t->depth_warp_bits)) *
                      weight_bytes; /* Warps with the same filters meet in the L1 cache. */

    /* A warp cannot go faster than its weights arrive. */
    double busy_cycles = 4 * MMA_CYCLES * work->mmas + 4 * work->shared_accesses + work->other_instructions;
    double bytes_ahead = width * (layer->is_picture ? patch_weight_bytes(layer) : STEPS_AHEAD_BYTES);
    double latency = t->tile_counts[ROW] * t->tile_counts[COLUMN] > 32 ? L2_LATENCY : DRAM_LATENCY;
    work->waiting_cycles += fmax(0, weight_bytes / bytes_ahead * latency - busy_cycles);

    /* Nor than its slabs do. */
    double slabs = (double)tern_divide_up(t->slice_steps, t->slab_steps);
    work->waiting_cycles += fmax(0, (slabs - 1) * (2 * L2_LATENCY - busy_cycles / slabs));
}

/* A first layer's threads load their pixels, and make cells of them. */
static void add_cell_staging(group_work *work, const patch_layer *layer, const patch_tiling *t) {
    enum { INSTRUCTIONS_PER_PIXEL = 20, INSTRUCTIONS_PER_CELL = 14 };
    int cells_per_pixel = t->stage_bytes / CELL_BYTES / patch_pixels(t);
    int slabs = layer->channel_steps / t->slab_steps;
    int at_once = TERN_STAGED_LOADS_AT_ONCE / t->slab_channels; /* Pixels. */
    double turns = slabs * (double)tern_divide_up(patch_pixels(t), (int64_t)at_once * THREADS);
    work->other_instructions += turns * at_once * (INSTRUCTIONS_PER_PIXEL + cells_per_pixel * INSTRUCTIONS_PER_CELL);
    work->waiting_cycles += turns * DRAM_LATENCY;
    work->shared_bytes += 2.0 * slabs * t->stage_bytes;
    work->l2_bytes += (double)slabs * t->stage_bytes * (1 + 8.0 / t->patch_size[COLUMN]); /* Rows end in mid-sector. */
}

static void add_slab_copies(group_work *work, const patch_layer *layer, const patch_tiling *t) {
    enum { INSTRUCTIONS_PER_PIXEL = 45, INSTRUCTIONS_PER_SLAB = 40, CYCLES_PER_SLAB = 120 };
    double slabs = (double)tern_divide_up(t->slice_steps, t->slab_steps);
    int slab_bytes = patch_pixels(t) * patch_slab_pixel_bytes(layer, t);
    double copies = slabs * (double)tern_divide_up(slab_bytes / CHUNK_BYTES, THREADS);
    if (layer->is_run) {
        work->other_instructions += 4 * copies;
        work->shared_accesses += copies;
    } else {
        work->other_instructions +=
            INSTRUCTIONS_PER_PIXEL * (double)tern_divide_up(patch_pixels(t), THREADS) + 7 * copies;
        work->shared_accesses += 2 * copies;
        work->waiting_cycles += 8 * copies;
    }
    work->other_instructions += slabs * INSTRUCTIONS_PER_SLAB;
    work->waiting_cycles += DRAM_LATENCY + slabs * CYCLES_PER_SLAB;
    bool has_bank_conflicts = patch_slab_pixel_bytes(layer, t) < BANK_ROW_BYTES;
    work->shared_bytes += slabs * slab_bytes * (has_bank_conflicts ? 3 : 2);
    work->l2_bytes += (double)patch_pixels(t) * (t->slice_steps << t->depth_warp_bits) * patch_step_bytes(layer);
}

static void add_staging(group_work *work, const patch_layer *layer, const patch_tiling *t) {
    enum { START_INSTRUCTIONS = 200, INSTRUCTIONS_PER_ROW = 35 };
    work->other_instructions +=
        START_INSTRUCTIONS + INSTRUCTIONS_PER_ROW * (double)tern_divide_up(group_rows(t), THREADS);
    if (layer->is_picture) {
        add_cell_staging(work, layer, t);
    } else {
        add_slab_copies(work, layer, t);
    }
}

static void add_epilogue(group_work *work, const patch_layer *layer, const patch_tiling *t) {
    enum { TURN_INSTRUCTIONS = 110, REQUANTIZING_INSTRUCTIONS = 110, TURN_CYCLES = 100 };
    const gpu_gemm *gemm = &layer->gemm;
    double results =
        (double)t->tile_size[ROW] * t->tile_size[COLUMN] * (double)gpu_columns(gemm) / (double)t->filter_tiles;
    double result_bytes = results * (double)tern_type_size(gemm->result.type) * (gpu_present(&gemm->residual) ? 2 : 1);
    double instructions = TURN_INSTRUCTIONS + (layer->math == TERN_MATH_INT8 ? REQUANTIZING_INSTRUCTIONS : 0);
    double turns = t->fragments * t->quads / 2.0;
    double share = 1.0 / t->slices; /* Only one of a tile's groups finishes it. */
    work->other_instructions += share * turns * instructions;
    work->waiting_cycles += share * turns * TURN_CYCLES;
    work->l2_bytes += share * result_bytes;
    if (t->depth_warp_bits > 0) {
        work->shared_bytes += (double)(TERN_PATCH_WARPS * warp_sum_bytes(t));
        work->waiting_cycles += TURN_CYCLES + 32 * turns;
    }
    if (t->slices > 1) {
        double sum_bytes = (double)(TERN_PATCH_WARPS * warp_sum_bytes(t));
        work->partial_sum_bytes = sum_bytes;
        work->l2_bytes += 2 * sum_bytes;
        work->shared_accesses += 8 * t->fragments;
        work->waiting_cycles += 4 * L2_LATENCY;
    }
}

/* The weights come from DRAM, and as they stream through the L2 cache they push split-K's partial sums out to it. */
static double dram_cycles(const tern_gpu_limits *limits, const patch_layer *layer, const patch_tiling *t,
                          const group_work *work) {
    const gpu_gemm *gemm = &layer->gemm;
    const double share_pushed_out = 0.7;
    double weights = (double)gpu_groups(gemm) * (double)gpu_columns(gemm) * (double)gpu_depth(gemm);
    double bytes = weights * (double)tern_type_size(gemm->image.type) +
                   share_pushed_out * (double)t->tiles * t->slices * work->partial_sum_bytes;
    return bytes / DRAM_BYTES_PER_CYCLE / limits->multiprocessors;
}

static double cube(double x) {
    return x * x * x;
}

/* Each resource would take some time alone, and the launch takes a little more than the longest of those. */
static double estimate_cycles(const tern_gpu_limits *limits, const patch_layer *layer, const patch_tiling *t) {
    const double cycles_per_instruction = 1.25;
    group_work work = {0};
    add_main_loop(&work, layer, t);
    add_staging(&work, layer, t);
    add_epilogue(&work, layer, t);

    int64_t groups = tern_divide_up(t->tiles * t->slices, limits->multiprocessors);
    int64_t resident = tern_min(TERN_RESIDENT_PATCH_GROUPS(t->fragments, t->quads),
                                SHARED_CAPACITY / (t->shared_bytes + RESERVED_SHARED_BYTES));
    double tensor = TERN_PATCH_WARPS * MMA_CYCLES * work.mmas;
    double issue = cycles_per_instruction * (work.mmas + work.shared_accesses + work.other_instructions);
    double alone = tensor + 4 * work.shared_accesses + work.other_instructions + work.waiting_cycles;
    double throughput = cube(tensor) + cube(issue) + cube(work.shared_bytes / SHARED_BYTES_PER_CYCLE) +
                        cube(work.l2_bytes / L2_BYTES_PER_CYCLE);
    double latency = (double)tern_divide_up(groups, resident) * alone;
    return cbrt(cube((double)groups) * throughput + cube(latency) + cube(dram_cycles(limits, layer, t, &work)));
}

/* ---- The search ---- */

/* The best tilings so far, in order, with at most one for each kernel and arrangement of warps. */
typedef struct search {
    const tern_gpu_limits *limits;
    const patch_layer *layer;
    patch_tiling best[TERN_MOST_VARIANTS + 1]; /* The spare takes the one that an insertion pushes off the end. */
    int count;
} search;

static void insert(search *s, const patch_tiling *t) {
    int place = s->count;
    while (place > 0 && s->best[place - 1].cycles > t->cycles) {
        s->best[place] = s->best[place - 1];
        place--;
    }
    s->best[place] = *t;
    s->count = (int)tern_min(s->count + 1, TERN_MOST_VARIANTS);
}

/* Replaces `best` with the tiling, at its best depth of slab, if that fits and is faster. */
static void try_slabs(const search *s, patch_tiling t, patch_tiling *best) {
    enum { MOST_SLAB_BYTES = 256 };
    const patch_layer *layer = s->layer;
    int slab_steps[8];
    int count = 0;
    if (layer->is_picture) {
        const int *kernel = layer->gemm.window.kernel;
        slab_steps[count++] = layer->channel_steps;
        if (layer->gemm.image.type == TERN_FLOAT32 && kernel[ROW] * kernel[COLUMN] % 16 == 0) {
            slab_steps[count++] = kernel[ROW] * kernel[COLUMN] / 16;
        }
    } else {
        for (int steps = 1;
             steps < 2 * t.slice_steps && (steps << t.depth_warp_bits) * patch_step_bytes(layer) <= MOST_SLAB_BYTES;
             steps *= 2) {
            slab_steps[count++] = steps;
        }
    }
    for (int i = 0; i < count; i++) {
        t.slab_steps = slab_steps[i];
        int64_t shared_bytes = layer->is_picture ? lay_out_cells(layer, &t) : lay_out_stages(layer, &t);
        if (shared_bytes > TERN_MOST_DYNAMIC_SHARED_BYTES) {
            continue;
        }
        t.shared_bytes = (int)shared_bytes;
        t.cycles = estimate_cycles(s->limits, layer, &t);
        if (t.cycles < best->cycles) {
            *best = t;
        }
    }
}

/* Tries tiles of about one width, made as even as the result allows. */
static void try_width(const search *s, patch_tiling t, int64_t widest, patch_tiling *best) {
    const gpu_gemm *gemm = &s->layer->gemm;
    const int64_t *size = gpu_dims(&gemm->result) + GEMM_ROW;
    t.tile_counts[COLUMN] = tern_divide_up(size[COLUMN], widest);
    t.tile_size[COLUMN] = (int)tern_divide_up(size[COLUMN], t.tile_counts[COLUMN]);
    t.tile_counts[ROW] = tern_divide_up(size[ROW], group_rows(&t) / t.tile_size[COLUMN]);
    t.tile_size[ROW] = (int)tern_divide_up(size[ROW], t.tile_counts[ROW]);
    t.filter_tiles = tern_divide_up(gpu_columns(gemm), (int64_t)TERN_WARP_FILTERS << t.filter_warp_bits);
    t.tiles = gpu_groups(gemm) * gpu_dims(&gemm->result)[GEMM_IMAGE] * t.tile_counts[ROW] * t.tile_counts[COLUMN] *
              t.filter_tiles;
    bool has_enough_counters = t.slices == 1 || t.tiles <= GPU_COUNTERS;
    if (has_enough_counters && measure_patch(s->layer, &t)) {
        try_slabs(s, t, best);
    }
}

static void try_rectangles(search *s, patch_tiling t) {
    static const int widths[] = {8, 14, 16, 20, 28, 32, 40, 64};
    const int64_t *size = gpu_dims(&s->layer->gemm.result) + GEMM_ROW;
    patch_tiling best = {.cycles = INFINITY};
    int64_t widest = tern_min(size[COLUMN], group_rows(&t));
    try_width(s, t, widest, &best);
    for (int i = 0; i < TERN_COUNT(widths) && widths[i] < widest && size[ROW] > 1; i++) {
        try_width(s, t, widths[i], &best);
    }
    if (isfinite(best.cycles)) {
        insert(s, &best);
    }
}

/* The depth is split between groups, or within each, but not both. */
static search search_with_split(const tern_gpu_limits *limits, const patch_layer *layer, int64_t wanted_slices,
                                int depth_warp_bits) {
    search s = {.limits = limits, .layer = layer};
    patch_tiling t = {.slice_steps = (int)tern_divide_up(layer->channel_steps, wanted_slices << depth_warp_bits),
                      .depth_warp_bits = depth_warp_bits};
    t.slices = (int)tern_divide_up(layer->channel_steps, t.slice_steps << depth_warp_bits);
    for (const patch_kernel *k = kernels_of[layer->image]; k < kernels_of[layer->image] + KERNEL_COUNT; k++) {
        /* A narrow kernel has only 16 filters, and cannot split the depth. */
        bool is_split = t.slice_steps < layer->channel_steps;
        bool has_width = k->quads == 2 || (patch_is_narrow(layer) && !is_split);
        if (k->is_picture != layer->is_picture || !has_width) {
            continue;
        }
        t.kernel = k->kernel;
        t.fragments = k->fragments;
        t.quads = k->quads;
        int64_t filter_blocks = tern_divide_up(gpu_columns(&layer->gemm), TERN_WARP_FILTERS);
        for (int bits = 0; 1 << bits <= TERN_PATCH_WARPS >> depth_warp_bits; bits++) {
            bool idles_half_of_the_warps = 1 << bits >= 2 * filter_blocks;
            if (idles_half_of_the_warps) {
                break;
            }
            t.filter_warp_bits = bits;
            try_rectangles(&s, t);
        }
    }
    return s;
}

static void keep_faster(search *chosen, search other) {
    if (other.count > 0 && other.best[0].cycles < chosen->best[0].cycles) {
        *chosen = other;
    }
}

/* Split-K changes the order of a sum, so it is settled here, and timing then cannot change a result. */
int tern_cuda_rank_patch_tilings(const tern_gpu_limits *limits, const patch_layer *layer, patch_tiling *best) {
    static const int slice_counts[] = {2, 3, 4, 6, 8, 16};
    const double slowest_worth_timing = 1.3; /* As a multiple of the best estimate. */
    enum { BUSY_GROUPS_PER_MULTIPROCESSOR = 4, LEAST_SLICE_STEPS = 8 };
    search chosen = search_with_split(limits, layer, 1, 0);
    bool may_split = layer->gemm.may_split && !layer->is_picture && chosen.count > 0 &&
                     chosen.best[0].tiles < (int64_t)BUSY_GROUPS_PER_MULTIPROCESSOR * limits->multiprocessors;
    int most_slices = layer->channel_steps * layer->taps / LEAST_SLICE_STEPS;
    if (may_split && layer->channel_steps % 2 == 0) {
        keep_faster(&chosen, search_with_split(limits, layer, 1, 1));
    }
    for (int i = 0; may_split && i < TERN_COUNT(slice_counts) && slice_counts[i] <= most_slices; i++) {
        keep_faster(&chosen, search_with_split(limits, layer, slice_counts[i], 0));
    }
    int count = 0;
    while (count < chosen.count && chosen.best[count].cycles <= slowest_worth_timing * chosen.best[0].cycles) {
        best[count] = chosen.best[count];
        count++;
    }
    return count;
}
