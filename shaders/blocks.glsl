// Finds 4-bit weights in their panels; graph/blocks.h draws them. Offsets count words.

int levels_at(int filter_index, int word) {
    int panel = filter_index / TERN_BLOCK_PANEL;
    return (panel * p.packing.words + word) * TERN_BLOCK_PANEL + filter_index % TERN_BLOCK_PANEL;
}

// The place of a word's block, among the scales and among the bytes of the zero points.
int block_of(int filter_index, int word) {
    int panel = filter_index / TERN_BLOCK_PANEL;
    return (panel * p.packing.blocks + (word >> p.packing.block_shift)) * TERN_BLOCK_PANEL +
           filter_index % TERN_BLOCK_PANEL;
}

// The zero points of the quad of filters that a block's place is in, as the bytes of one word.
uint zero_bytes_at(int block) {
    return p.packing.zeros_at == 0 ? uint(TERN_MIDDLE_LEVEL) * 0x01010101U
                                   : load(weights, p.packing.zeros_at + block / 4);
}
