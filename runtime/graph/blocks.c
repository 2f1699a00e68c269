/* Packs 4-bit weights into panels; blocks.h draws them. */
#include "graph/blocks.h"

#include <string.h>

tern_block_sizes tern_sizes_of_blocks(const tern_shape *shape, int block_size, bool has_zeros) {
    const int64_t depth = 2 * shape->dims[1];
    tern_block_sizes sizes = {.panels = tern_divide_up(shape->dims[0], TERN_BLOCK_PANEL),
                              .words = depth / TERN_WORD_LEVELS,
                              .blocks = tern_divide_up(depth, block_size)};
    const int64_t filters = sizes.panels * TERN_BLOCK_PANEL;
    sizes.level_bytes = filters * sizes.words * (int64_t)sizeof(uint32_t);
    sizes.scale_bytes = filters * sizes.blocks * (int64_t)sizeof(float);
    sizes.zero_bytes = has_zeros ? filters * sizes.blocks : 0;
    return sizes;
}

/* Where a filter's first entry goes, if each filter has `length` entries. */
static int64_t first_entry(int64_t filter, int64_t length) {
    return filter / TERN_BLOCK_PANEL * length * TERN_BLOCK_PANEL + filter % TERN_BLOCK_PANEL;
}

void tern_pack_block_levels(const tern_array *levels, void *memory) {
    const int64_t words = levels->view.shape.dims[1] / (int64_t)sizeof(uint32_t);
    for (int64_t filter = 0; filter < levels->view.shape.dims[0]; filter++) {
        const char *from = (const char *)levels->data + tern_view_offset(&levels->view, (int64_t[]){filter, 0});
        uint32_t *to = (uint32_t *)memory + first_entry(filter, words);
        for (int64_t word = 0; word < words; word++) {
            memcpy(&to[word * TERN_BLOCK_PANEL], from + word * (int64_t)sizeof *to, sizeof *to);
        }
    }
}

static void pack_numbers(const tern_array *numbers, tern_type type, void *memory) {
    const int64_t filters = numbers->view.shape.dims[0];
    const int64_t blocks = numbers->view.shape.dims[1];
    for (int64_t first = 0; first < filters; first += TERN_BLOCK_PANEL) {
        tern_array from = tern_array_slice(numbers, 0, first, tern_min(TERN_BLOCK_PANEL, filters - first), 1);
        tern_view panel = {from.view.shape, {1, TERN_BLOCK_PANEL}, first_entry(first, blocks)};
        tern_array_copy(&(tern_array){.type = type, .data = memory, .view = panel}, &from);
    }
}

void tern_pack_block_scales(const tern_array *scales, void *memory) {
    pack_numbers(scales, TERN_FLOAT32, memory);
}

void tern_pack_block_zeros(const tern_array *zeros, void *memory) {
    pack_numbers(zeros, TERN_UINT8, memory);
}
