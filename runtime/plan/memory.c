/* Packs the arena: each block goes in the lowest gap among the blocks that are live with it. Which order of blocks
 * packs best depends on the network, so a few are tried. */
#include "plan/plan.h"

#include <stdlib.h>

/* A block that starts among more live ones than this gets room of its own, which keeps the search linear. */
enum { CROWD = 512 };

/* One buffer, or a chain of them of which each overwrites the last. */
typedef struct block {
    tern_lifetime life;
    int64_t bytes, offset, best_offset;
    int64_t priority;
    bool crowded;
} block;

typedef struct packer {
    block *blocks; /* By their first step. */
    int count;
    int *latest_end; /* A binary tree over the blocks, so that a search skips those that are long dead. */
    int leaves;
    block **queue, **neighbours;
    int neighbour_count;
} packer;

static void find_neighbours(packer *p, tern_lifetime life, int node, int begin, int width) {
    if (begin >= p->count || p->latest_end[node] < life.first || p->blocks[begin].life.first > life.last) {
        return;
    }
    if (width > 1) {
        find_neighbours(p, life, 2 * node, begin, width / 2);
        find_neighbours(p, life, 2 * node + 1, begin + width / 2, width / 2);
    } else if (p->blocks[begin].offset >= 0) {
        p->neighbours[p->neighbour_count++] = &p->blocks[begin];
    }
}

static int compare(int64_t a, int64_t b) {
    return (a > b) - (a < b);
}

static int by_offset(const void *a, const void *b) {
    return compare((*(block *const *)a)->offset, (*(block *const *)b)->offset);
}

/* Ties are broken, so that every C library gives the same plan. */
static int by_priority(const void *a, const void *b) {
    const block *x = *(block *const *)a;
    const block *y = *(block *const *)b;
    return x->priority != y->priority ? compare(y->priority, x->priority) : compare(x - y, 0);
}

static int64_t pack(packer *p) {
    int64_t total = 0;
    for (int i = 0; i < p->count; i++) {
        (p->queue[i] = &p->blocks[i])->offset = -1;
    }
    qsort(p->queue, (size_t)p->count, sizeof(block *), by_priority);
    for (int i = 0; i < p->count; i++) {
        block *next = p->queue[i];
        if (next->crowded) {
            continue;
        }
        p->neighbour_count = 0;
        find_neighbours(p, next->life, 1, 0, p->leaves);
        qsort(p->neighbours, (size_t)p->neighbour_count, sizeof(block *), by_offset);
        int64_t offset = 0;
        for (int j = 0; j < p->neighbour_count && p->neighbours[j]->offset < offset + next->bytes; j++) {
            offset = tern_max(offset, p->neighbours[j]->offset + p->neighbours[j]->bytes);
        }
        next->offset = offset;
        total = tern_max(total, offset + next->bytes);
    }
    return total;
}

/* Starts with the largest first. Each further round brings forward the blocks that ended up highest. */
static int64_t pack_best(packer *p, int64_t good_enough) {
    enum { ROUNDS = 16 };
    int64_t best = INT64_MAX;
    for (int i = 0; i < p->count; i++) {
        p->blocks[i].priority = p->blocks[i].bytes;
    }
    for (int round = 0; round < ROUNDS && best > good_enough; round++) {
        int64_t total = pack(p);
        for (block *b = p->blocks; b < p->blocks + p->count; b++) {
            if (total < best) {
                b->best_offset = b->offset;
            }
            if (b->offset + b->bytes > good_enough) {
                b->priority += tern_min(b->priority, INT64_MAX / 2 - b->priority);
            }
        }
        best = tern_min(best, total);
    }
    return best;
}

/* Returns the new top of the arena. */
static int64_t stack_crowded(packer *p, int64_t top) {
    for (block *b = p->blocks; b < p->blocks + p->count; b++) {
        if (b->crowded) {
            b->best_offset = top;
            top += b->bytes;
        }
    }
    return top;
}

static void find_crowds(tern_job *job, packer *p, int step_count) {
    int *ending = TERN_NEW(job, int, step_count + 1);
    int live = 0;
    int step = 0;
    for (block *b = p->blocks; b < p->blocks + p->count; b++) {
        while (step < b->life.first) {
            live -= ending[step++];
        }
        b->crowded = ++live > CROWD;
        ending[b->life.last]++;
    }
}

static void index_blocks(tern_job *job, packer *p) {
    for (p->leaves = 1; p->leaves < p->count;) {
        p->leaves *= 2;
    }
    p->latest_end = TERN_NEW(job, int, 2 * (int64_t)p->leaves);
    for (int i = 0; i < p->count; i++) {
        for (int node = p->leaves + i; node > 0; node /= 2) {
            p->latest_end[node] = (int)tern_max(p->latest_end[node], p->blocks[i].life.last);
        }
    }
    p->queue = TERN_NEW(job, block *, p->count);
    p->neighbours = TERN_NEW(job, block *, p->count);
}

static int64_t footprint(const tern_plan *plan, const tern_plan_buffer *buffer) {
    return tern_round_up((int64_t)(buffer->bytes + buffer->padding), (int64_t)plan->target.alignment);
}

/* The buffer that a step's first output should take over, or TERN_NO_BUFFER. */
static int overwritten_by(const tern_plan *plan, int step, const tern_lifetime *lifetimes) {
    const tern_step *s = &plan->steps[step];
    for (int i = 0; i < TERN_MAX_INPUTS; i++) {
        if (tern_step_may_overwrite(plan, step, i, lifetimes) &&
            plan->buffers[s->inputs[i].buffer].bytes == plan->buffers[s->outputs[0].buffer].bytes) {
            return s->inputs[i].buffer;
        }
    }
    return TERN_NO_BUFFER;
}

/* Returns each buffer's block. Stores the most bytes that are live at once, counting a concat's pieces only once they
 * are written, and an overwritten input not at all. */
static block **make_blocks(tern_job *job, tern_plan *plan, packer *p) {
    const tern_lifetime *lifetimes = tern_plan_lifetimes(job, plan);
    block **block_of = TERN_NEW(job, block *, plan->buffer_count);
    size_t *dying = TERN_NEW(job, size_t, plan->step_count + 1);
    size_t live = 0;
    p->blocks = TERN_NEW(job, block, plan->buffer_count);
    for (int i = 0; i < plan->step_count; live -= dying[i++]) {
        const tern_step *step = &plan->steps[i];
        int taken = overwritten_by(plan, i, lifetimes);
        if (taken != TERN_NO_BUFFER) {
            block_of[step->outputs[0].buffer] = block_of[taken];
        }
        for (int j = 0; j <= TERN_MAX_OUTPUTS; j++) {
            int buffer = j < TERN_MAX_OUTPUTS ? step->outputs[j].buffer : step->scratch;
            if (buffer == TERN_NO_BUFFER || !tern_is_in_arena(plan, buffer)) {
                continue;
            }
            if (!block_of[buffer]) {
                (block_of[buffer] = &p->blocks[p->count++])->life.first = i;
            }
            block_of[buffer]->life.last = lifetimes[buffer].last;
            block_of[buffer]->bytes = tern_max(block_of[buffer]->bytes, footprint(plan, &plan->buffers[buffer]));
            size_t written = j < TERN_MAX_OUTPUTS ? tern_operand_bytes(&step->outputs[j]) : plan->buffers[buffer].bytes;
            live += written;
            dying[lifetimes[buffer].last] += written;
        }
        size_t needed = live - (taken == TERN_NO_BUFFER ? 0 : tern_operand_bytes(&step->outputs[0]));
        if (needed > plan->peak_live_bytes) {
            plan->peak_live_bytes = needed;
        }
    }
    return block_of;
}

void tern_plan_memory(tern_job *job, tern_plan *plan) {
    packer p = {0};
    block **block_of = make_blocks(job, plan, &p);
    index_blocks(job, &p);
    find_crowds(job, &p, plan->step_count);
    int64_t packed = pack_best(&p, (int64_t)(plan->peak_live_bytes + plan->peak_live_bytes / 50));
    plan->arena_bytes = (size_t)stack_crowded(&p, packed);
    for (int i = 0; i < plan->buffer_count; i++) {
        tern_plan_buffer *buffer = &plan->buffers[i];
        if (block_of[i]) {
            buffer->offset = (size_t)block_of[i]->best_offset;
        }
        if (buffer->region != TERN_REGION_CONSTANT && buffer->region != TERN_REGION_STATE) {
            continue;
        }
        /* Nothing writes the first bytes, so a GPU can bind them where a kernel has no operand. */
        if (buffer->region == TERN_REGION_STATE && !plan->constant_bytes) {
            plan->constant_bytes = plan->target.alignment;
        }
        buffer->offset = plan->constant_bytes;
        plan->constant_bytes += (size_t)footprint(plan, buffer);
    }
}
