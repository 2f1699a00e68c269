/* Products with 4-bit weights, which are unpacked in registers. */
#include "arch/block_panels.h"

#include <math.h>
#include <string.h>

SPECIALISED vec level_of(uvec word, int position) {
    return __builtin_convertvector((ivec)((word >> (4 * position)) & TERN_HIGHEST_LEVEL), vec);
}

static void widen(float *to, const tern_block_panel *panel) {
    for (int64_t word = 0; word < panel->chunks * CHUNK_WORDS; word++) {
        ROLLED_FOR (int64_t i = 0; i < FILTER_VECTORS; i++) {
            vec scales = scales_at(panel, word / CHUNK_WORDS, i);
            vec zeros = zeros_at(panel, word / CHUNK_WORDS, i);
            uvec levels = levels_at(panel, word, i);
            UNROLLED_FOR (int position = 0; position < TERN_WORD_LEVELS; position++) {
                int64_t k = word * TERN_WORD_LEVELS + position;
                vec_store(to + k * TERN_PANEL + i * VEC_LANES, (level_of(levels, position) - zeros) * scales);
            }
        }
    }
}

static void multiply_row(float *sums, const tern_block_panel *panel, const float *row) {
    vec totals[FILTER_VECTORS] = {0};
    for (int64_t chunk = 0; chunk < panel->chunks; chunk++) {
        vec zeros[FILTER_VECTORS];
        vec products[FILTER_VECTORS][2] = {0}; /* Two sets, so that no multiply-add waits for the one before. */
        prefetch_after(panel, chunk);
        UNROLLED_FOR (int64_t i = 0; i < FILTER_VECTORS; i++) {
            zeros[i] = zeros_at(panel, chunk, i);
        }
        ROLLED_FOR (int64_t word = chunk * CHUNK_WORDS; word < (chunk + 1) * CHUNK_WORDS; word++) {
            UNROLLED_FOR (int position = 0; position < TERN_WORD_LEVELS; position++) {
                vec factor = vec_splat(row[word * TERN_WORD_LEVELS + position]);
                UNROLLED_FOR (int64_t i = 0; i < FILTER_VECTORS; i++) {
                    vec weights = level_of(levels_at(panel, word, i), position) - zeros[i];
                    products[i][position % 2] = vec_fma(weights, factor, products[i][position % 2]);
                }
            }
        }
        UNROLLED_FOR (int64_t i = 0; i < FILTER_VECTORS; i++) {
            totals[i] = vec_fma(products[i][0] + products[i][1], scales_at(panel, chunk, i), totals[i]);
        }
    }
    UNROLLED_FOR (int64_t i = 0; i < FILTER_VECTORS; i++) {
        vec_store(sums + i * VEC_LANES, totals[i]);
    }
}

/* The largest magnitude in a chunk, or a NaN if it has one. As integers, magnitudes keep their order, and NaNs come
 * last. */
static float peak_of(const float *chunk) {
    int32_t peak = 0;
    for (int i = 0; i < TERN_CHUNK_LEVELS; i++) {
        int32_t bits;
        memcpy(&bits, &chunk[i], sizeof bits);
        bits &= INT32_MAX;
        peak = bits > peak ? bits : peak;
    }
    float magnitude;
    memcpy(&magnitude, &peak, sizeof magnitude);
    return magnitude;
}

/* A chunk that is not finite gets a scale of NaN, which reaches every sum. */
static void round_chunk(tern_rounded_chunk *to, const float *from) {
    const float peak = peak_of(from);
    const float least_peak = 0x1p-120F; /* Below this, the scale's reciprocal would overflow. */
    if (!(peak >= least_peak && peak < INFINITY)) {
        *to = (tern_rounded_chunk){.scale = peak < least_peak ? 0 : NAN};
        return;
    }
    int32_t integers[TERN_CHUNK_LEVELS];
    vec totals = vec_splat(0);
    UNROLLED_FOR (int at = 0; at < TERN_CHUNK_LEVELS; at += VEC_LANES) {
        vec rounded = vec_round(vec_load(from + at) * (INT8_MAX / peak));
        totals += rounded;
        vec_store((float *)integers + at, (vec) __builtin_convertvector(rounded, ivec));
    }
    for (int i = 0; i < TERN_CHUNK_LEVELS; i += TERN_WORD_LEVELS) {
        UNROLLED_FOR (int j = 0; j < TERN_WORD_LEVELS; j++) {
            to->integers[i + j % 2 * 4 + j / 2] = (int8_t)integers[i + j];
        }
    }
    to->scale = peak / INT8_MAX;
    to->total = to->scale * vec_total(totals);
}

static void round_row(tern_rounded_chunk *to, const float *row, int64_t chunks) {
    for (int64_t chunk = 0; chunk < chunks; chunk++) {
        round_chunk(&to[chunk], row + chunk * TERN_CHUNK_LEVELS);
    }
}

#ifdef VEC_HAS_BYTE_PAIRS
/* A chunk's sums fit 16 bits: each of those gets 16 products of at most 15 * 127. */
SPECIALISED vec multiply_add(vec sum, vec levels, vec_quad factors, int lane) {
    return vec_add_byte_pairs(sum, levels, vec_splat(factors[lane]));
}

SPECIALISED vec integer_sums(vec sum) {
    return __builtin_convertvector((ivec)vec_join_pairs(sum), vec);
}

#define ROUNDED_KERNEL FOR_ISA(tern_multiply_rounded)
#include "arch/rounded_tiles.h"
#else
#define ROUNDED_KERNEL NULL
#endif

const tern_block_kernels FOR_ISA(tern_blocks) = {widen, multiply_row, round_row, ROUNDED_KERNEL};
