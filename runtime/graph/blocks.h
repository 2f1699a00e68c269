/* 4-bit weights in blocks, and the one layout in which every back end keeps them.
 *
 * A *level* is a weight's four bits, and a *word* holds eight levels, the first in its lowest bits. A *chunk* is four
 * words of one filter; a block is a whole number of chunks. Filters are packed 16 to a *panel*, padded with zeros:
 *
 *     levels   panel 0: k0-7[f0 .. f15]  k8-15[f0 .. f15] ...     panel 1 ...       a word for each
 *     scales   panel 0: block 0[f0 .. f15]  block 1[f0 .. f15] ...                  FP32
 *     zeros    the same as the scales, if there are any                             a byte for each
 *
 * So one vector, or one load of a GPU's thread, has the same eight depths of several filters. */
#ifndef TERN_GRAPH_BLOCKS_H
#define TERN_GRAPH_BLOCKS_H

#include "base/array.h"
#include "graph/kinds.h"

static inline bool tern_can_keep_blocks(int64_t depth, int64_t block_size) {
    bool is_power_of_two = (block_size & (block_size - 1)) == 0;
    return depth > 0 && depth % TERN_CHUNK_LEVELS == 0 && block_size >= TERN_CHUNK_LEVELS && is_power_of_two;
}

/* The bytes of each part, for `shape` [N, K / 2]. */
typedef struct tern_block_sizes {
    int64_t panels, words, blocks; /* The last two are of one filter. */
    int64_t level_bytes, scale_bytes, zero_bytes;
} tern_block_sizes;

tern_block_sizes tern_sizes_of_blocks(const tern_shape *shape, int block_size, bool has_zeros);

/* Each lays out one operand of a block_matmul, in memory that is zero. */
void tern_pack_block_levels(const tern_array *levels, void *memory);
void tern_pack_block_scales(const tern_array *scales, void *memory);
void tern_pack_block_zeros(const tern_array *zeros, void *memory);

#endif
