/* Executes PTX on the host, a warp at a time. A kernel that a GPU would reject, or might run wrongly without a word,
 * aborts the process with the reason and the line. Nothing here may be called by two threads at once. */
#ifndef TERN_TESTS_PTX_H
#define TERN_TESTS_PTX_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { PTX_BLOCK_THREADS = 128, PTX_MOST_PARAMETERS = 4, PTX_PARAMETER_BYTES = 4096 };

/* How instructions are counted. */
#define PTX_KINDS(X) X(mma) X(fma) X(arithmetic) X(move) X(global) X(shared) X(control)

typedef enum ptx_kind {
#define ENUMERATE(name) PTX_##name,
    PTX_KINDS(ENUMERATE)
#undef ENUMERATE
        PTX_KIND_COUNT
} ptx_kind;

typedef struct ptx_counts {
    int64_t instructions[PTX_KIND_COUNT]; /* Each counts once for a warp, however many of its lanes take part. */
    int64_t sectors;                      /* Of 32 bytes of global memory, summed over the accesses. */
    int64_t conflicts;                    /* Extra passes over shared memory, because lanes wanted one bank. */
    int64_t main_loop_conflicts;          /* Those in the first loop that has a barrier. */
    int64_t shared_passes;                /* All passes over shared memory. */
    int64_t l2_sectors;                   /* The sectors that the L1 caches could not serve. */
    int64_t dram_sectors;                 /* Those that the L2 cache fetched or wrote back. */
    int64_t block_cycles;                 /* The cycles that each block would take alone, summed over the blocks. */
    int64_t longest_block;                /* The most of those. */
} ptx_counts;

/* The caches that traffic is counted behind, and the cycles that a load from each level takes. The sizes must be the
 * same for every launch of a process. */
typedef struct ptx_memory {
    int multiprocessors;
    int l1_kib, l2_kib;
    int l1_cycles, l2_cycles, dram_cycles;
} ptx_memory;

typedef struct ptx_kernel ptx_kernel;

typedef struct ptx_signature {
    const char *name;
    int parameter_count, shared_bytes;
    struct {
        int offset, size;
    } parameters[PTX_MOST_PARAMETERS];
    int parameter_bytes;
} ptx_signature;

/* From a module's directives: its GPU as in 87, and its language as in 63. They are 0 if it is not PTX. */
int ptx_target(const char *module);
int ptx_version(const char *module);

/* Decodes the entry of that name, which `module` must have. The result lasts as long as the process. */
ptx_kernel *ptx_decode(const char *module, const char *name);
const ptx_signature *ptx_signature_of(const ptx_kernel *kernel);

/* An allocation that kernels may touch. */
typedef struct ptx_region {
    uint64_t start, size;
    char *bytes;      /* Where the host keeps them. */
    uint16_t *stamps; /* One for each two bytes, which says how the latest launch used them. They start as 0. */
} ptx_region;

typedef struct ptx_launch {
    int blocks;
    int dynamic_shared_bytes;
    const void *parameters;
    /* Gives the allocation at an address; or NULL. */
    const ptx_region *(*find_region)(uint64_t address);
    uint16_t stamp;      /* Even, above 0, and unlike that of any earlier launch which the regions remember. */
    bool counts_traffic; /* Sectors, conflicts and cycles are slow to count. */
    ptx_memory memory;   /* Read only if they are counted. */
    float mma_error;     /* Added to every sum of a tensor core, as a faulty one might. */
} ptx_launch;

/* Fails if the kernel touches memory that is in no region, which a GPU reports and survives. */
bool ptx_run(ptx_kernel *kernel, const ptx_launch *launch, ptx_counts *counts);

#endif
