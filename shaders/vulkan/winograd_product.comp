// The second launch of Winograd's method in FP16: a GEMM for each point, of tiles x channels by channels x filters.
// The output transform magnifies the rounding of these sums, so their blocks are shorter than those of gemm_halves.
#include "space.glsl"

CONSTANT THREAD_ROWS = TERN_WINOGRAD_THREAD_TILES;
CONSTANT PRODUCT_RANK = 4;

#include "halves.glsl"

uvec2 as_words(f16vec4 halves) {
    return uvec2(packFloat2x16(halves.xy), packFloat2x16(halves.zw));
}

void run() {
    if (own_item() >= p.space.items) {
        return;
    }
    Place here = locate(own_item(), PRODUCT_RANK);
    int weights_at = octet_of(weights, offset_of(weights, here));
    int sums_at = octet_of(sums, offset_of(sums, here));
    int rows_at[THREAD_ROWS];
    f16vec4 totals[THREAD_ROWS * 2];
    UNROLLED_FOR (r, THREAD_ROWS) {
        rows_at[r] = octet_of(image, offset_of(image, here)) + r * (p.image.line_stride / OCTET);
        totals[2 * r] = f16vec4(0.0F);
        totals[2 * r + 1] = f16vec4(0.0F);
    }

    [[dont_unroll]] for (int block = 0; block < p.channels / OCTET; block += p.block_octets) {
        clear_block_sums();
        UNROLLED_FOR (i, p_block_octets) {
            add_octet(rows_at, block + i, false, weights_at + (block + i) * p.weights.line_stride);
        }
        UNROLLED_FOR (i, THREAD_ROWS * 2) {
            totals[i] += block_sums[i];
        }
    }

    UNROLLED_FOR (r, THREAD_ROWS) {
        uvec4 octet = uvec4(as_words(totals[2 * r]), as_words(totals[2 * r + 1]));
        write_octet(sums, sums_at + r * (p.sums.line_stride / OCTET), octet);
    }
}
