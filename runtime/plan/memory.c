/* Packs the arena, by the greedy-by-size algorithm with first fit: each block in turn goes in the lowest gap among the
 * blocks that are live with it. Which order of blocks packs best depends on the network, so a few are tried.
 *
 *     offset
 *       ^         [--- C ---]          A and D are never live together,
 *       |    [--- B ---]               so they share their bytes.
 *       | [-- A --]     [--- D ---]
 *       +---------------------------> step */
#include "plan/plan.h"

#include <stdlib.h>

/* A block that starts among more live ones than this gets room of its own, which keeps the search linear. */
enum { MOST_LIVE_BLOCKS = 512 };

enum { UNPLACED = -1 };

/* One buffer, or a chain of them of which each overwrites the last. */
typedef struct block {
    tern_lifetime life;
    int64_t bytes;
    int64_t offset;      /* In this round of packing; or UNPLACED. */
    int64_t best_offset; /* In the best round so far. */
    int64_t priority;    /* The highest is placed first. */
    bool crowded;        /* Whether it starts among more than MOST_LIVE_BLOCKS. */
} block;

typedef struct packer {
    block *blocks; /* Sorted by their first step. */
    int count;
    /* An interval tree, so that a search skips blocks that are long dead. Node 1 is the root, node n has the children
     * 2n and 2n + 1, and block i is node `leaves + i`. Each has the last step of any block under it. */
    int *latest_end;
    int leaves;         /* A power of two. */
    block **queue;      /* By priority. */
    block **neighbours; /* The placed blocks that are live with the one that is being placed. */
    int neighbour_count;
} packer;

enum { ROOT_NODE = 1 };

/* Adds to `p->neighbours` the placed blocks that are live during `life`, of the `width` from `begin` under a node. */
static void find_neighbours(packer *p, tern_lifetime life, int node, int begin, int width) {
    if (begin >= p->count) {
        return;
    }
    bool all_end_before = p->latest_end[node] < life.first;
    bool all_start_after = p->blocks[begin].life.first > life.last;
    if (all_end_before || all_start_after) {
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
    if (a == b) {
        return 0;
    }
    return a < b ? -1 : 1;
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

/* The lowest offset at which a block overlaps no placed one that is live with it. */
static int64_t first_fit(packer *p, const block *next) {
    p->neighbour_count = 0;
    find_neighbours(p, next->life, ROOT_NODE, 0, p->leaves);
    qsort(p->neighbours, (size_t)p->neighbour_count, sizeof(block *), by_offset);
    int64_t offset = 0;
    for (int i = 0; i < p->neighbour_count; i++) {
        const block *neighbour = p->neighbours[i];
        bool fits_below = offset + next->bytes <= neighbour->offset;
        if (fits_below) {
            break;
        }
        offset = tern_max(offset, neighbour->offset + neighbour->bytes);
    }
    return offset;
}

/* One round: places all but the crowded blocks, by priority. Returns the bytes that they span. */
static int64_t pack(packer *p) {
    int64_t total = 0;
    for (int i = 0; i < p->count; i++) {
        p->blocks[i].offset = UNPLACED;
        p->queue[i] = &p->blocks[i];
    }
    qsort(p->queue, (size_t)p->count, sizeof(block *), by_priority);
    for (int i = 0; i < p->count; i++) {
        block *next = p->queue[i];
        if (next->crowded) {
            continue;
        }
        next->offset = first_fit(p, next);
        total = tern_max(total, next->offset + next->bytes);
    }
    return total;
}

/* Starts with the largest first. Each further round doubles the priority of the blocks that ended above `good_enough`,
 * short of integer overflow. Returns the bytes of the best round. */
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

/* Gives each crowded block room of its own above `top`. Returns the new top of the arena. */
static int64_t stack_crowded(packer *p, int64_t top) {
    for (block *b = p->blocks; b < p->blocks + p->count; b++) {
        if (b->crowded) {
            b->best_offset = top;
            top += b->bytes;
        }
    }
    return top;
}

static void mark_crowded_blocks(tern_job *job, packer *p, int step_count) {
    int *ending = TERN_NEW(job, int, step_count + 1); /* By step, how many of the blocks so far end there. */
    int live = 0;
    int step = 0;
    for (block *b = p->blocks; b < p->blocks + p->count; b++) {
        while (step < b->life.first) {
            live -= ending[step];
            step++;
        }
        live++;
        b->crowded = live > MOST_LIVE_BLOCKS;
        ending[b->life.last]++;
    }
}

static void build_interval_tree(tern_job *job, packer *p) {
    p->leaves = 1;
    while (p->leaves < p->count) {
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

static block *add_block(packer *p, int first_step) {
    block *added = &p->blocks[p->count];
    added->life.first = first_step;
    p->count++;
    return added;
}

/* Returns each buffer's block. It also sets `peak_live_bytes`, the most that are live at once, counting a concat's
 * pieces only once they are written, and an overwritten input not at all. */
static block **make_blocks(tern_job *job, tern_plan *plan, packer *p) {
    const tern_lifetime *lifetimes = tern_plan_lifetimes(job, plan);
    block **block_of = TERN_NEW(job, block *, plan->buffer_count);
    size_t *dying = TERN_NEW(job, size_t, plan->step_count + 1); /* By step, the bytes that are free after it. */
    size_t live = 0;
    p->blocks = TERN_NEW(job, block, plan->buffer_count);
    for (int i = 0; i < plan->step_count; i++) {
        const tern_step *step = &plan->steps[i];
        int taken = overwritten_by(plan, i, lifetimes);
        if (taken != TERN_NO_BUFFER) {
            block_of[step->outputs[0].buffer] = block_of[taken];
        }
        /* A step writes its outputs, and then its scratch memory. */
        for (int j = 0; j <= TERN_MAX_OUTPUTS; j++) {
            bool is_output = j < TERN_MAX_OUTPUTS;
            int buffer = is_output ? step->outputs[j].buffer : step->scratch;
            if (buffer == TERN_NO_BUFFER || !tern_is_in_arena(plan, buffer)) {
                continue;
            }
            if (!block_of[buffer]) {
                block_of[buffer] = add_block(p, i);
            }
            block_of[buffer]->life.last = lifetimes[buffer].last;
            int64_t footprint = (int64_t)tern_buffer_footprint(plan, &plan->buffers[buffer]);
            block_of[buffer]->bytes = tern_max(block_of[buffer]->bytes, footprint);
            size_t written = is_output ? tern_operand_bytes(&step->outputs[j]) : plan->buffers[buffer].bytes;
            if (step->op == TERN_OP_UPDATE) {
                written = 0; /* Its results were live already, as its targets. */
            }
            live += written;
            dying[lifetimes[buffer].last] += written;
        }
        size_t needed = live - (taken == TERN_NO_BUFFER ? 0 : tern_operand_bytes(&step->outputs[0]));
        if (needed > plan->peak_live_bytes) {
            plan->peak_live_bytes = needed;
        }
        live -= dying[i];
    }
    return block_of;
}

/* Puts a buffer after the others of its region. */
static void append(const tern_plan *plan, tern_plan_buffer *buffer, size_t *region_bytes) {
    buffer->offset = *region_bytes;
    *region_bytes += tern_buffer_footprint(plan, buffer);
}

void tern_plan_memory(tern_job *job, tern_plan *plan) {
    packer p = {0};
    block **block_of = make_blocks(job, plan, &p);
    build_interval_tree(job, &p);
    mark_crowded_blocks(job, &p, plan->step_count);
    size_t good_enough = plan->peak_live_bytes + plan->peak_live_bytes / 50; /* Within 2% of the peak. */
    int64_t packed = pack_best(&p, (int64_t)good_enough);
    plan->arena_bytes = (size_t)stack_crowded(&p, packed);
    for (int i = 0; i < plan->buffer_count; i++) {
        tern_plan_buffer *buffer = &plan->buffers[i];
        if (block_of[i]) {
            buffer->offset = (size_t)block_of[i]->best_offset;
        } else if (buffer->region == TERN_REGION_STATE) {
            append(plan, buffer, &plan->state_bytes);
        } else if (buffer->region == TERN_REGION_INPUT) {
            append(plan, buffer, &plan->input_bytes);
        } else if (buffer->region == TERN_REGION_OUTPUT && !tern_is_in_arena(plan, i)) {
            append(plan, buffer, &plan->output_bytes);
        }
    }
}
