/* Counts the cycles that a block would take if it had a multiprocessor to itself, with a scoreboard for each warp.
 *
 * Instructions issue in order, each once its arguments are ready. But a result's latency counts from when its arguments
 * were ready, or from the start of its basic block, since ptxas moves loads and long operations up as far as that.
 * The cycles below are judgement, from microbenchmarks of desktop GPUs. */
#include "machine.h"

#include <stdlib.h>
#include <string.h>

/* How long an instruction holds up its warp. */
enum { ARITHMETIC_ISSUE = 1, ACCESS_ISSUE = 4, MMA_ISSUE = 8, BRANCH_ISSUE = 6, BARRIER_ISSUE = 20 };

/* How long its result takes. */
enum { ARITHMETIC_LATENCY = 5, SHARED_LATENCY = 28, MMA_LATENCY = 25 };

static int later(int a, int b) {
    return a > b ? a : b;
}

void start_clock(warp *w) {
    size_t bytes = (size_t)w->grid->kernel->row_count * sizeof(int);
    free(w->clock.rows_ready);
    w->clock = (warp_clock){.rows_ready = calloc(1, bytes)};
}

void synchronise_clocks(warp *warps) {
    int latest = 0;
    for (int i = 0; i < WARPS; i++) {
        latest = later(latest, warps[i].clock.now);
    }
    for (int i = 0; i < WARPS; i++) {
        warps[i].clock.now = latest;
    }
}

static int arguments_ready(const warp_clock *clock, const instruction *in, int earliest) {
    int ready = earliest;
    if (in->guard != NONE) {
        ready = later(ready, clock->rows_ready[in->guard]);
    }
    for (int i = in->operation.results; i < in->operand_count; i++) {
        ready = later(ready, clock->rows_ready[in->operands[i]]);
    }
    return ready;
}

static void time_control(warp *w, const instruction *in, int ready) {
    warp_clock *clock = &w->clock;
    clock->now = later(clock->now, ready) + (in->operation.flow == FLOW_BARRIER ? BARRIER_ISSUE : BRANCH_ISSUE);
    if (in->operation.waiting == WAITS_FOR_L2) {
        clock->now += w->grid->launch->memory.l2_cycles;
    }
    if (in->operation.waiting == WAITS_FOR_COPIES) {
        int still_pending = in->operand_count > 0 ? (int)operand(w, in, 0)[0] : 0;
        int last_awaited = w->committed_groups - still_pending - 1;
        if (last_awaited >= 0) {
            clock->now = later(clock->now, clock->copies_ready[last_awaited % TIMED_COPY_GROUPS]);
        }
    }
}

void advance_clock(warp *w, const instruction *in, int earliest) {
    warp_clock *clock = &w->clock;
    int ready = arguments_ready(clock, in, earliest);
    int latency = ARITHMETIC_LATENCY;
    switch (in->operation.kind) {
    case PTX_move: /* ptxas folds nearly all of them away. */
        latency = 0;
        break;
    case PTX_mma:
        clock->now = later(clock->now + MMA_ISSUE, ready);
        latency = MMA_LATENCY;
        break;
    case PTX_shared:
        clock->now = later(clock->now + ACCESS_ISSUE, ready);
        latency = SHARED_LATENCY;
        break;
    case PTX_global:
        clock->now = later(clock->now + ACCESS_ISSUE, ready);
        latency = clock->memory_wait;
        break;
    case PTX_control:
        time_control(w, in, ready);
        break;
    default:
        clock->now = later(clock->now + ARITHMETIC_ISSUE, ready);
    }
    if (in->operation.waiting == ARRIVES_LATER) {
        int *group = &clock->copies_ready[w->committed_groups % TIMED_COPY_GROUPS];
        *group = later(*group, clock->now + latency);
    }
    for (int i = 0; i < in->operation.results; i++) {
        clock->rows_ready[in->operands[i]] = ready + latency;
    }
    clock->memory_wait = 0;
}
