/* Counts a launch's traffic behind the GPU's two levels of cache: an L1 for each multiprocessor, and one L2.
 *
 * Both are set-associative with LRU replacement. A line has four sectors, which are fetched one by one. Writes go past
 * the L1, and stay in the L2 until their line is displaced. Each launch starts with empty L1 caches.
 *
 * The simulator runs blocks one after another, where a GPU runs a *wave* of them at once. Blocks of one wave go through
 * their operands in step, so they share each fetch from DRAM, and all of them wait for it. */
#include "machine.h"

#include <stdlib.h>
#include <string.h>

enum { LINE_SECTORS = 4, LINE_BYTES = LINE_SECTORS * SECTOR_BYTES, WAYS = 16, WAVE_BLOCKS_PER_MULTIPROCESSOR = 3 };

typedef struct cache_line {
    uint64_t tag;
    uint64_t last_use;
    int wave;      /* The one that last fetched a sector of it. */
    int arrival;   /* The cycle at which that sector came. */
    uint8_t valid; /* A bit for each sector. */
    uint8_t dirty;
} cache_line;

typedef struct cache {
    cache_line *lines;
    int line_count;
} cache;

static cache_line *all_l1_lines;
static cache l1; /* That of the multiprocessor which has the running block. */
static cache l2;
static uint64_t use_count;
static int first_wave; /* Of this launch. Waves are numbered through all launches. */
static int wave;

void begin_launch_in_caches(const grid *g) {
    const ptx_memory *memory = &g->launch->memory;
    l1.line_count = (memory->l1_kib << 10) / LINE_BYTES;
    size_t all_l1_count = (size_t)memory->multiprocessors * (size_t)l1.line_count;
    if (!l2.lines) {
        l2.line_count = (memory->l2_kib << 10) / LINE_BYTES;
        l2.lines = calloc((size_t)l2.line_count, sizeof(cache_line));
        all_l1_lines = malloc(all_l1_count * sizeof(cache_line));
    }
    memset(all_l1_lines, 0, all_l1_count * sizeof(cache_line));
    first_wave = wave + 1;
}

void begin_block_in_caches(const grid *g) {
    int multiprocessors = g->launch->memory.multiprocessors;
    int blocks_before = g->launch->blocks - 1 - g->block; /* Blocks run backwards. */
    wave = first_wave + blocks_before / (WAVE_BLOCKS_PER_MULTIPROCESSOR * multiprocessors);
    l1.lines = all_l1_lines + (ptrdiff_t)(g->block % multiprocessors) * l1.line_count;
}

/* Gives the line for a sector. If there is none, it displaces the least recently used of its set, whose dirty sectors
 * are then written back. */
static cache_line *line_for(const cache *c, uint64_t sector, ptx_counts *counts) {
    const uint64_t golden_ratio = 0x9e3779b97f4a7c15U; /* Fibonacci hashing spreads strided accesses over the sets. */
    uint64_t tag = sector / LINE_SECTORS;
    uint64_t set_index = (tag * golden_ratio >> 40) % (uint64_t)(c->line_count / WAYS);
    cache_line *set = &c->lines[set_index * WAYS];
    cache_line *found = set;
    for (int way = 0; way < WAYS && found->tag != tag; way++) {
        if (set[way].tag == tag || set[way].last_use < found->last_use) {
            found = &set[way];
        }
    }
    if (found->tag != tag) {
        counts->dram_sectors += __builtin_popcount(found->dirty);
        *found = (cache_line){.tag = tag};
    }
    use_count++;
    found->last_use = use_count;
    return found;
}

/* Records that this wave reads a sector, and says whether it had already. */
static bool wave_has_read(uint64_t sector) {
    enum { TABLE_BITS = 20 };
    static struct reading {
        uint32_t sector;
        int wave;
    } latest[1 << TABLE_BITS];
    const uint32_t golden_ratio = 0x9e3779b1U;
    struct reading *entry = &latest[(sector + (sector >> TABLE_BITS) * golden_ratio) % TERN_COUNT(latest)];
    bool has_read = entry->sector == (uint32_t)sector && entry->wave == wave;
    *entry = (struct reading){(uint32_t)sector, wave};
    return has_read;
}

/* The cycles until a cache has a sector, which it then keeps. A hit on what this wave fetched waits for its arrival. */
static int wait_in(cache_line *line, int sector_bit, int now, int hit_cycles, int miss_cycles) {
    if ((line->valid & sector_bit) == 0) {
        line->valid |= sector_bit;
        line->wave = wave;
        line->arrival = now + miss_cycles;
        return miss_cycles;
    }
    if (line->wave != wave) {
        return hit_cycles;
    }
    return (int)tern_clamp(line->arrival - now, hit_cycles, miss_cycles);
}

static int use_in_l2(const grid *g, uint64_t sector, sector_use use, int now) {
    const ptx_memory *memory = &g->launch->memory;
    int sector_bit = 1 << (sector % LINE_SECTORS);
    cache_line *line = line_for(&l2, sector, g->counts);
    g->counts->l2_sectors++;
    if (use == WRITE_SECTOR) {
        line->valid |= sector_bit;
        line->dirty |= sector_bit;
    } else if (!wave_has_read(sector) && (line->valid & sector_bit) == 0) {
        g->counts->dram_sectors++;
    }
    return wait_in(line, sector_bit, now, memory->l2_cycles, memory->dram_cycles);
}

int use_sector(const grid *g, uint64_t sector, sector_use use, int now) {
    if (use != READ_THROUGH_L1) {
        return use_in_l2(g, sector, use, now);
    }
    const ptx_memory *memory = &g->launch->memory;
    int sector_bit = 1 << (sector % LINE_SECTORS);
    cache_line *line = line_for(&l1, sector, g->counts);
    int miss_cycles = memory->dram_cycles;
    if ((line->valid & sector_bit) == 0) {
        miss_cycles = use_in_l2(g, sector, use, now);
    }
    return wait_in(line, sector_bit, now, memory->l1_cycles, miss_cycles);
}
