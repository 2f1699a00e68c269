// The microkernel of the products in FP16 arithmetic. A thread has THREAD_ROWS rows, and one *octet* of columns: eight
// FP16 numbers, which one load of 16 bytes brings. The kernel defines THREAD_ROWS, and has `image` and `weights`.

CONSTANT OCTET = 8;

f16vec4 block_sums[THREAD_ROWS * 2];

f16vec4 as_halves(uvec2 words) {
    return f16vec4(unpackFloat2x16(words.x), unpackFloat2x16(words.y));
}

void clear_block_sums() {
    UNROLLED_FOR (i, THREAD_ROWS * 2) {
        block_sums[i] = f16vec4(0.0F);
    }
}

// Adds eight depths: one octet of each row's channels, times eight rows of the weights. Addresses count octets. If a
// row `may_stray` outside the image's binding, it is loaded from the last octet there.
void add_octet(int rows_at[THREAD_ROWS], int octet, bool may_stray, int weights_at) {
    uvec4 left[THREAD_ROWS];
    UNROLLED_FOR (r, THREAD_ROWS) {
        int at = rows_at[r] + octet;
        left[r] = read_octet(image, may_stray ? int(min(uint(at), uint(count_octets(image) - 1))) : at);
    }
    UNROLLED_FOR (i, OCTET) {
        uvec4 right = read_octet(weights, weights_at + i * (p.weights.line_stride / OCTET));
        UNROLLED_FOR (r, THREAD_ROWS) {
            f16vec4 factor = f16vec4(unpackFloat2x16(left[r][i / 2])[i % 2]);
            block_sums[2 * r] = fma(factor, as_halves(right.xy), block_sums[2 * r]);
            block_sums[2 * r + 1] = fma(factor, as_halves(right.zw), block_sums[2 * r + 1]);
        }
    }
}
