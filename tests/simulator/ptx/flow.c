/* A kernel's flow of control. */
#include "machine.h"

#include <stdlib.h>

static const instruction *last_of(const ptx_kernel *k, int block) {
    return &k->code[k->blocks[block].end - 1];
}

static void split_into_blocks(ptx_kernel *k) {
    bool *starts = calloc((size_t)k->code_count + 1, sizeof *starts);
    int *block_at = calloc((size_t)k->code_count + 1, sizeof *block_at);
    k->blocks = calloc((size_t)k->code_count + 1, sizeof *k->blocks);
    for (int i = 0; i < k->code_count; i++) {
        if (k->code[i].operation.flow != FLOW_ON) {
            starts[i + 1] = true;
        }
        if (k->code[i].operation.flow == FLOW_BRANCH) {
            starts[k->code[i].target] = true;
        }
    }
    for (int i = 0; i < k->code_count; i++) {
        if (i == 0 || starts[i]) {
            k->blocks[k->block_count++] = (basic_block){.first = i, .taken = NONE, .rank = NONE};
        }
        block_at[i] = k->block_count - 1;
        k->blocks[block_at[i]].end = i + 1;
        k->blocks[block_at[i]].whole_warp |= k->code[i].operation.whole_warp;
    }
    for (int i = 0; i < k->block_count; i++) {
        if (last_of(k, i)->operation.flow == FLOW_BRANCH) {
            k->blocks[i].taken = block_at[last_of(k, i)->target];
        }
    }
    free(starts);
    free(block_at);
}

/* The block that follows in the text, if it can be reached from this one; or NONE. */
static int next_of(const ptx_kernel *k, int block) {
    const instruction *last = last_of(k, block);
    bool leaves = last->guard == NONE && (last->operation.flow == FLOW_BRANCH || last->operation.flow == FLOW_EXIT);
    if (!leaves && block + 1 == k->block_count) {
        ptx_abort(k->signature.name, last->line, "the kernel has no end");
    }
    return leaves ? NONE : block + 1;
}

/* Ranks in reverse postorder. The later of two successors is visited first, which puts a loop's exit after its body. */
static void rank_from(ptx_kernel *k, int block, int *ranks_left) {
    if (block == NONE || k->blocks[block].rank != NONE) {
        return;
    }
    int next = next_of(k, block);
    int taken = k->blocks[block].taken;
    k->blocks[block].rank = 0;
    rank_from(k, (int)tern_max(next, taken), ranks_left);
    rank_from(k, (int)tern_min(next, taken), ranks_left);
    k->blocks[block].rank = --*ranks_left;
}

static void mark_reached(const ptx_kernel *k, int block, bool *reached) {
    int successors[] = {next_of(k, block), k->blocks[block].taken};
    for (int i = 0; i < TERN_COUNT(successors); i++) {
        if (successors[i] == NONE || reached[successors[i]]) {
            continue;
        }
        reached[successors[i]] = true;
        mark_reached(k, successors[i], reached);
    }
}

static bool reaches(const ptx_kernel *k, int from, int to) {
    bool *reached = calloc((size_t)k->block_count, sizeof *reached);
    mark_reached(k, from, reached);
    bool found = reached[to];
    free(reached);
    return found;
}

/* The main loop is everything on a cycle through the first barrier that is on one. */
static void find_main_loop(ptx_kernel *k) {
    int first = NONE;
    for (int i = 0; i < k->block_count; i++) {
        if (last_of(k, i)->operation.flow == FLOW_BARRIER && reaches(k, i, i) &&
            (first == NONE || k->blocks[i].rank < k->blocks[first].rank)) {
            first = i;
        }
    }
    for (int i = 0; i < k->block_count && first != NONE; i++) {
        k->blocks[i].in_main_loop = reaches(k, first, i) && reaches(k, i, first);
    }
}

void find_basic_blocks(ptx_kernel *kernel) {
    split_into_blocks(kernel);
    int ranks_left = kernel->block_count;
    rank_from(kernel, 0, &ranks_left);
    find_main_loop(kernel);
}
