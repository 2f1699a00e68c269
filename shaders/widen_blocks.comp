// Dequantises filters of 4-bit weights: those that a lookup names, or a band of them for a GEMM of many rows. Each
// thread has one word.
#include "blocks.glsl"
#include "space.glsl"

void run() {
    if (own_item() >= p.space.items) {
        return;
    }
    Place here = locate(own_item(), 2);
    int word = here.at[0];
    int filter_index = launch.first + here.at[1];
    if (is_present(indices)) {
        filter_index = load_integer(indices, offset_of(indices, here));
        filter_index =
            clamp(filter_index < 0 ? filter_index + p.packing.filters : filter_index, 0, p.packing.filters - 1);
    }
    uint levels = load(weights, levels_at(filter_index, word));
    int block = block_of(filter_index, word);
    float scale = load_real(weights, p.packing.scales_at + block);
    float zero = float((zero_bytes_at(block) >> (8 * (block % 4))) & 0xffU);
    UNROLLED_FOR (quad, 2) {
        vec4 x;
        UNROLLED_FOR (k, 4) {
            x[k] = (level_at(levels, 4 * quad + k) - zero) * scale;
        }
        write(result, offset_of(result, here) + 4 * quad * p.result.quad_stride, BITS(x), 4);
    }
}
