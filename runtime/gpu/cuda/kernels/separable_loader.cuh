/* The loader of a separable layer's left operand, which fuses the depthwise layer into the GEMM. A thread runs the
 * depthwise window for its chunk of channels, in FP32, and the result goes to shared memory as if it had been
 * loaded. This is included in the body of tiled_gemm. */

typedef vector<float, CHUNK> chunk_reals;

static chunk_reals chunk_to_fp32(uvec4 chunk) {
    if constexpr (CHUNK == 4) {
        return REAL(chunk);
    } else {
        return make_octet(half4_to_float(chunk.x, chunk.y), half4_to_float(chunk.z, chunk.w));
    }
}

static uvec4 fp32_to_chunk(chunk_reals x) {
    if constexpr (CHUNK == 4) {
        return BITS(x);
    } else {
        return uvec4(float_to_half2(x[0], x[1]), float_to_half2(x[2], x[3]), float_to_half2(x[4], x[5]),
                     float_to_half2(x[6], x[7]));
    }
}

static chunk_reals read_tap_weights(address at) {
    vec4 first = REAL(read_only((const uvec4 *)at));
    if constexpr (CHUNK == 4) {
        return first;
    } else {
        return make_octet(first, REAL(read_only((const uvec4 *)at + 1)));
    }
}

/* A few taps of one row are loaded before any is used, so that their waits overlap. */
CONSTANT TAPS_AT_ONCE = 3;

/* Adds up to TAPS_AT_ONCE taps of one row of the window, for the chunk of channels that starts at k. */
void add_taps(chunk_reals *sums, int k, int row, int first_column) const {
    uvec4 pixels[TAPS_AT_ONCE][LEFT_LOADS];
    UNROLLED_FOR (j, TAPS_AT_ONCE) {
        int column = first_column + j;
        int offset = k + row * p.window.dilation[ROW] * p.pixels.strides[ROW] +
                     column * p.window.dilation[COLUMN] * p.pixels.strides[COLUMN];
        /* These are the bits of a tern_tap. A column past the window gets all of them, so that nothing is read for
         * it. */
        uint bits = 1U << row | 1U << ((p.window.kernel[ROW] + column) & 31);
        tern_tap tap = {offset * int(sizeof(element)), column < p.window.kernel[COLUMN] ? bits : ~0U};
        UNROLLED_FOR (i, LEFT_LOADS) {
            pixels[j][i] = is_in_image(i, tap) ? read_only((const uvec4 *)tap_address(i, tap)) : uvec4(0U);
        }
    }
    UNROLLED_FOR (j, TAPS_AT_ONCE) {
        if (first_column + j >= p.window.kernel[COLUMN]) {
            break;
        }
        chunk_reals weight =
            read_tap_weights(BOUND(taps).word_at((row * p.window.kernel[COLUMN] + first_column + j) * p.depth + k));
        UNROLLED_FOR (i, LEFT_LOADS) {
            sums[i] = fma(chunk_to_fp32(pixels[j][i]), weight, sums[i]);
        }
    }
}

/* Fills next_left with the depthwise layer's results, for the chunk of channels that starts at k. */
void compute_depthwise(int k) {
    UNROLLED_FOR (i, LEFT_LOADS) {
        next_left[i] = 0U;
    }
    if (k >= p.depth) {
        return;
    }
    int tap_count = p.window.kernel[ROW] * p.window.kernel[COLUMN];
    chunk_reals sums[LEFT_LOADS];
    chunk_reals bias = 0.0F;
    if (p.taps_have_bias != 0) {
        bias = read_tap_weights(BOUND(taps).word_at(tap_count * p.depth + k));
    }
    UNROLLED_FOR (i, LEFT_LOADS) {
        sums[i] = bias;
    }
    COMPACT_FOR (row, p.window.kernel[ROW]) {
#pragma nounroll
        for (int column = 0; column < p.window.kernel[COLUMN]; column += TAPS_AT_ONCE) {
            add_taps(sums, k, row, column);
        }
    }
    UNROLLED_FOR (i, LEFT_LOADS) {
        next_left[i] = fp32_to_chunk(requantize_vector(p.inner.last, activate_vector(p.inner, sums[i])));
    }
}
