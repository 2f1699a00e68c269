/* A decoded kernel, and the state that its instructions work on. */
#ifndef TERN_TESTS_PTX_MACHINE_H
#define TERN_TESTS_PTX_MACHINE_H

#include "base/util.h"
#include "ptx.h"
#include <setjmp.h>

enum { LANES = 32, WARPS = PTX_BLOCK_THREADS / LANES, MOST_OPERANDS = 20, MOST_RESULTS = 8, NONE = -1 };
enum { SECTOR_BYTES = 32, STATIC_SHARED_BYTES = 48 << 10, SHARED_BYTES = 164 << 10, MOST_PENDING_COPIES = 64 };
#define ALL_LANES 0xffffffffU
#define EACH_LANE(lane) for (int lane = 0; lane < LANES; lane++) /* NOLINT(bugprone-macro-parentheses) */
#define EACH_ACTIVE_LANE(lane, mask)                             /* NOLINTNEXTLINE(bugprone-macro-parentheses) */ \
    for (uint32_t left = (mask), lane; left && (lane = (uint32_t)__builtin_ctz(left), true); left &= left - 1)

/* One register of every lane. A 64-bit register is two rows, with the low words first. A true predicate is all ones. */
typedef uint32_t row[LANES];

typedef struct warp warp;
typedef struct instruction instruction;
typedef void handler(warp *w, const instruction *in);

typedef enum flow { FLOW_ON, FLOW_BRANCH, FLOW_BARRIER, FLOW_EXIT } flow;

/* What an instruction has to do with waiting, beyond its arguments and results. */
typedef enum waiting { NO_WAITING, ARRIVES_LATER, WAITS_FOR_COPIES, WAITS_FOR_L2 } waiting;

/* What a mnemonic means. */
typedef struct operation {
    const char *name; /* With underscores for its dots. */
    handler *run;
    ptx_kind kind;
    int results;     /* So many of the first operands are written. */
    int sm, version; /* The oldest GPU and PTX that have it. */
    bool whole_warp; /* Whether all lanes must execute it together. */
    bool skips_l1;   /* Of a global load. */
    flow flow;
    waiting waiting;
} operation;

struct instruction {
    handler *run; /* It may ignore the mask, since the results of idle lanes are put back afterwards. */
    int guard;    /* The row of its predicate, or NONE. */
    bool negated;
    int operands[MOST_OPERANDS]; /* Rows, in the order written. Constants have rows too. */
    int offsets[2];              /* Those of its addresses. */
    int element_bytes, elements; /* Of a load or a store. */
    bool is_signed;
    bool wide[MOST_RESULTS]; /* Whether a result has two rows. */
    int operand_count, line;
    int target; /* The instruction that a branch goes to. */
    operation operation;
};

/* A run of instructions that is entered only at its start. */
typedef struct basic_block {
    int first, end;
    int taken; /* The basic block that its last instruction may branch to, or NONE. */
    int rank;  /* In an order that puts a meeting of paths after those paths. */
    bool whole_warp, in_main_loop;
    int64_t runs, conflicts;
} basic_block;

typedef enum special { THREAD_INDEX, LANE_INDEX, BLOCK_INDEX, BLOCK_COUNT, SPECIAL_COUNT } special;

struct ptx_kernel {
    ptx_signature signature;
    instruction *code;
    basic_block *blocks;
    int code_count, block_count;
    row *registers; /* For each warp, `row_count` rows, of which the special registers are first. */
    int row_count;
};

/* For each word of shared memory, a tag of the last thread to write it and to read it. */
typedef struct shared_memory {
    _Alignas(16) char bytes[SHARED_BYTES];
    uint32_t writers[SHARED_BYTES / 4 + 3], readers[SHARED_BYTES / 4 + 3]; /* Tags are read four at a time. */
    uint32_t phase;                                                        /* How many barriers have passed. */
} shared_memory;

/* How far a block is through handing its global writes to other blocks, or taking theirs. */
typedef struct handover {
    uint32_t writers[WARPS];  /* The lanes that have written since the last barrier. */
    uint32_t unfenced[WARPS]; /* Those of them that have had no fence since. */
    bool has_older_unfenced;  /* Whether that was so of any lane at a barrier, and no thread has had a fence since. */
    bool has_unfenced_atomic; /* Whether no fence has followed the last atomic increment. */
} handover;

typedef struct grid {
    const ptx_kernel *kernel;
    const ptx_launch *launch;
    ptx_counts *counts;
    int block;
    shared_memory *shared;
    int shared_bytes; /* How much of it a block has: the kernel's own, and then the launch's. */
    handover handover;
    const ptx_region *region; /* The last one that was used. */
    jmp_buf on_illegal_address;
} grid;

/* A `cp.async` that has not been waited for. */
typedef struct pending_copy {
    row addresses;
    uint32_t mask;
    int bytes, group;
} pending_copy;

/* A warp's own time, in cycles since its block began; see clocks.c. */
enum { TIMED_COPY_GROUPS = 8 };

typedef struct warp_clock {
    int now;
    int memory_wait;                     /* For the slowest sector of the instruction that has just run. */
    int *rows_ready;                     /* When each row of registers gets its latest value. */
    int copies_ready[TIMED_COPY_GROUPS]; /* When each of the latest groups of asynchronous copies has arrived. */
} warp_clock;

struct warp {
    row *registers;
    uint32_t mask; /* The lanes that execute this instruction. */
    int first_thread;
    grid *grid;
    pending_copy copies[MOST_PENDING_COPIES];
    int copy_count, committed_groups;
    warp_clock clock;
};

static inline uint32_t *operand(const warp *w, const instruction *in, int index) {
    return w->registers[in->operands[index]];
}

_Noreturn void ptx_abort(const char *kernel, int line, const char *format, ...) TERN_PRINTF(3);
#define FAULT(w, in, ...) ptx_abort((w)->grid->kernel->signature.name, (in)->line, __VA_ARGS__)

/* Each list ends with an empty row. */
extern const operation arithmetic_operations[], memory_operations[], warp_operations[];

/* Call when a block's threads have all reached a barrier. */
void pass_barrier(handover *h);

/* ---- Costs, which are counted only if the launch asks for them ---- */

typedef enum sector_use { READ_THROUGH_L1, READ_PAST_L1, WRITE_SECTOR } sector_use;

void begin_launch_in_caches(const grid *g);
void begin_block_in_caches(const grid *g);

/* Counts the traffic of one access to a sector. Returns the cycles until its bytes arrive, if they are asked for `now`.
 */
int use_sector(const grid *g, uint64_t sector, sector_use use, int now);

void start_clock(warp *w);

/* Call after the instruction has run. `earliest` is when the warp entered its basic block. */
void advance_clock(warp *w, const instruction *in, int earliest);

/* At a barrier, and at a block's end, every warp waits for the slowest. */
void synchronise_clocks(warp *warps);

/* Finds the basic blocks, their order and the main loop. */
void find_basic_blocks(ptx_kernel *kernel);

/* Checks and records one access by each lane, of 16 bytes, for the instructions that move whole matrices. */
void read_shared_for_warp(warp *w, const instruction *in, const uint32_t *addresses, uint32_t mask);
void write_shared_for_warp(warp *w, const instruction *in, const uint32_t *addresses);

/* FP16, in the vectors that a host converts at once. */
typedef __fp16 halves __attribute__((vector_size(16), aligned(2)));
typedef float floats __attribute__((vector_size(32), aligned(4)));

#endif
