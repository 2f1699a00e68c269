/* Runs a grid: one block at a time, and within it each warp from one barrier to the next. */
#include "machine.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void ptx_abort(const char *kernel, int line, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fprintf(stderr, "CUDA simulator: %s, line %d: ", kernel, line);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    abort();
}

static uint32_t true_lanes(const uint32_t *predicate) {
    uint32_t mask = 0;
#pragma clang loop vectorize(enable) unroll(disable)
    EACH_LANE (lane) {
        mask |= predicate[lane] & 1U << lane;
    }
    return mask;
}

static inline uint32_t lanes_that_pass(const warp *w, const instruction *in) {
    if (in->guard == NONE) {
        return ALL_LANES;
    }
    return true_lanes(w->registers[in->guard]) ^ (in->negated ? ALL_LANES : 0);
}

static void run_in_part_of_warp(warp *w, const instruction *in, uint32_t mask) {
    row before[MOST_RESULTS][2];
    int results = in->operation.results;
    if (in->operation.whole_warp) {
        FAULT(w, in, "only part of a warp executes %s", in->operation.name);
    }
    for (int i = 0; i < results; i++) {
        memcpy(before[i], operand(w, in, i), sizeof before[i]);
    }
    in->run(w, in);
    for (int i = 0; i < results; i++) {
        for (int part = 0; part <= in->wide[i]; part++) {
            uint32_t *result = w->registers[in->operands[i] + part];
            EACH_LANE (lane) {
                result[lane] = mask >> lane & 1 ? result[lane] : before[i][part][lane];
            }
        }
    }
}

static void run_basic_block(warp *w, basic_block *block, uint32_t mask) {
    const instruction *code = w->grid->kernel->code;
    int64_t conflicts = w->grid->counts->conflicts;
    bool is_timed = w->grid->launch->counts_traffic;
    int entry_time = w->clock.now;
    for (const instruction *in = &code[block->first], *end = &code[block->end]; in < end; in++) {
        w->mask = in->run ? mask & lanes_that_pass(w, in) : 0; /* The caller follows a branch or a barrier. */
        if (w->mask == ALL_LANES) {
            in->run(w, in);
        } else if (w->mask) {
            run_in_part_of_warp(w, in, w->mask);
        }
        if (is_timed) {
            advance_clock(w, in, entry_time);
        }
    }
    block->runs++;
    block->conflicts += w->grid->counts->conflicts - conflicts;
}

/* The lanes of a warp, by the basic block that they will run next. */
typedef struct paths {
    struct path {
        int block;
        uint32_t mask;
    } list[LANES];
    int count;
} paths;

static void send_lanes(paths *p, int block, uint32_t mask) {
    if (!mask) {
        return;
    }
    int i = 0;
    while (i < p->count && p->list[i].block != block) {
        i++;
    }
    if (i == p->count) {
        p->list[p->count++] = (struct path){block, 0};
    }
    p->list[i].mask |= mask;
}

/* The earliest path goes first, so lanes that parted meet again as soon as they can. Those that need the whole warp
 * wait for as long as any other can move. */
static struct path take_path(const ptx_kernel *k, paths *p) {
    int chosen = 0;
    for (int i = 1; i < p->count; i++) {
        const basic_block *block = &k->blocks[p->list[i].block];
        const basic_block *best = &k->blocks[p->list[chosen].block];
        if (block->whole_warp == best->whole_warp ? block->rank < best->rank : best->whole_warp) {
            chosen = i;
        }
    }
    struct path path = p->list[chosen];
    p->list[chosen] = p->list[--p->count];
    return path;
}

/* Returns the basic block after the barrier that the warp stops at, or NONE once it has ended. */
static int run_to_barrier(warp *w, int start) {
    const ptx_kernel *k = w->grid->kernel;
    paths p;
    p.count = 0;
    send_lanes(&p, start, ALL_LANES);
    while (p.count) {
        struct path path = take_path(k, &p);
        basic_block *block = &k->blocks[path.block];
        const instruction *last = &k->code[block->end - 1];
        run_basic_block(w, block, path.mask);
        uint32_t leaving = last->operation.flow == FLOW_ON ? 0 : path.mask & lanes_that_pass(w, last);
        if (last->operation.flow == FLOW_BARRIER && leaving) {
            if (leaving != ALL_LANES) {
                FAULT(w, last, "threads of one warp are at different barriers, or have ended");
            }
            return path.block + 1;
        }
        if (last->operation.flow == FLOW_BRANCH) {
            send_lanes(&p, block->taken, leaving);
        }
        send_lanes(&p, path.block + 1, path.mask & ~leaving);
    }
    return NONE;
}

static void start_warp(grid *g, warp *w, int index) {
    w->registers = &g->kernel->registers[(size_t)index * (size_t)g->kernel->row_count];
    w->first_thread = index * LANES;
    w->grid = g;
    w->copy_count = w->committed_groups = 0;
    if (g->launch->counts_traffic) {
        start_clock(w);
    }
    EACH_LANE (lane) {
        w->registers[THREAD_INDEX][lane] = (uint32_t)(w->first_thread + lane);
        w->registers[LANE_INDEX][lane] = (uint32_t)lane;
        w->registers[BLOCK_INDEX][lane] = (uint32_t)g->block;
        w->registers[BLOCK_COUNT][lane] = (uint32_t)g->launch->blocks;
    }
}

static void run_block(grid *g) {
    static warp warps[WARPS];
    const ptx_kernel *k = g->kernel;
    memset(g->shared->writers, 0, (size_t)g->shared_bytes);
    memset(g->shared->readers, 0, (size_t)g->shared_bytes);
    g->shared->phase = 1;
    g->handover = (handover){0};
    if (g->launch->counts_traffic) {
        begin_block_in_caches(g);
    }
    for (int i = 0; i < WARPS; i++) {
        start_warp(g, &warps[i], i);
    }
    for (int start = 0; start != NONE; g->shared->phase++) {
        int stop = NONE;
        for (int i = 0; i < WARPS; i++) {
            int own = run_to_barrier(&warps[g->block % 2 ? WARPS - 1 - i : i], start);
            if (i > 0 && own != stop) {
                FAULT(warps, &k->code[k->blocks[tern_max(own, stop)].first - 1],
                      "threads of one block are at different barriers, or have ended");
            }
            stop = own;
        }
        start = stop;
        pass_barrier(&g->handover);
        synchronise_clocks(warps);
    }
    g->counts->block_cycles += warps->clock.now;
    g->counts->longest_block = tern_max(g->counts->longest_block, warps->clock.now);
}

static void collect_counts(ptx_kernel *k, ptx_counts *counts) {
    for (basic_block *block = k->blocks; block < k->blocks + k->block_count; block++) {
        for (int i = block->first; i < block->end && block->runs; i++) {
            counts->instructions[k->code[i].operation.kind] += block->runs;
        }
        if (block->in_main_loop) {
            counts->main_loop_conflicts += block->conflicts;
        }
        block->runs = block->conflicts = 0;
    }
}

/* A GPU promises no order, so blocks go backwards, and warps go either way. */
static bool run_grid(grid *g) {
    if (setjmp(g->on_illegal_address)) {
        return false;
    }
    for (g->block = g->launch->blocks - 1; g->block >= 0; g->block--) {
        run_block(g);
    }
    return true;
}

bool ptx_run(ptx_kernel *kernel, const ptx_launch *launch, ptx_counts *counts) {
    static shared_memory shared;
    grid g = {.kernel = kernel, .launch = launch, .counts = counts, .shared = &shared};
    g.shared_bytes = kernel->signature.shared_bytes + launch->dynamic_shared_bytes;
    *counts = (ptx_counts){0};
    if (launch->counts_traffic) {
        begin_launch_in_caches(&g);
    }
    bool finished = run_grid(&g);
    collect_counts(kernel, counts);
    return finished;
}
