/* Reads a panel of 4-bit weights, a vector of filters at a time. */
#ifndef TERN_ARCH_BLOCK_PANELS_H
#define TERN_ARCH_BLOCK_PANELS_H

#include "arch/vector.h"

enum { FILTER_VECTORS = TERN_PANEL / VEC_LANES, CHUNK_WORDS = TERN_CHUNK_LEVELS / TERN_WORD_LEVELS };

SPECIALISED uvec levels_at(const tern_block_panel *panel, int64_t word, int64_t vector) {
    return (uvec)vec_load((const float *)panel->levels + word * TERN_PANEL + vector * VEC_LANES);
}

SPECIALISED vec scales_at(const tern_block_panel *panel, int64_t chunk, int64_t vector) {
    return vec_load(panel->scales + (chunk >> panel->block_shift) * TERN_PANEL + vector * VEC_LANES);
}

SPECIALISED vec zeros_at(const tern_block_panel *panel, int64_t chunk, int64_t vector) {
    if (!panel->zeros) {
        return vec_splat(TERN_MIDDLE_LEVEL);
    }
    return vec_load_int8(panel->zeros + (chunk >> panel->block_shift) * TERN_PANEL + vector * VEC_LANES);
}

/* A token reads each weight once, straight from DRAM. The panels lie one after another, so this runs on into the next.
 */
SPECIALISED void prefetch_after(const tern_block_panel *panel, int64_t chunk) {
    enum { CHUNKS_AHEAD = 12 };
    UNROLLED_FOR (int64_t word = 0; word < CHUNK_WORDS; word++) {
        __builtin_prefetch(panel->levels + ((chunk + CHUNKS_AHEAD) * CHUNK_WORDS + word) * TERN_PANEL);
    }
    __builtin_prefetch(panel->scales + ((chunk + CHUNKS_AHEAD) >> panel->block_shift) * TERN_PANEL);
}

#endif
