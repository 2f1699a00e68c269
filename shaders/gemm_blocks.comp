// One row times one panel of 4-bit weights, as in decoding a token. Each thread has a quad of filters and every 32nd
// word of their depth, so that the group reads the panel in order. A tree in shared memory then adds up the lanes.
#include "blocks.glsl"
#include "epilogue.glsl"

CONSTANT PANEL_QUADS = TERN_BLOCK_PANEL / 4;
CONSTANT LANES = THREADS / PANEL_QUADS;
CONSTANT TURN_WORDS = 3;   // So many words are on their way from memory at once.
CONSTANT FIRST_JOINED = 4; // The tree's first level joins so many lanes.

SHARED vec4 lane_sums[THREADS];

// The sum of (level - zero) * x is the sum of level * x, less the zero point times the sum of x.
vec4 multiply_word(uvec4 levels, uint zero_bytes, vec4 low, vec4 high) {
    vec4 both = low + high;
    float total = (both.x + both.y) + (both.z + both.w);
    vec4 sums;
    UNROLLED_FOR (i, 4) {
        sums[i] = -total * level_at(zero_bytes, 2 * i);
        UNROLLED_FOR (k, 4) {
            sums[i] = fma(level_at(levels[i], k), low[k], sums[i]);
            sums[i] = fma(level_at(levels[i], 4 + k), high[k], sums[i]);
        }
    }
    return sums;
}

vec4 add_turn(vec4 sums, int row_at, int first_filter, int first_word) {
    uvec4 levels[TURN_WORDS];
    vec4 scales[TURN_WORDS];
    uint zero_bytes[TURN_WORDS];
    int at[2 * TURN_WORDS];
    vec4 factors[2 * TURN_WORDS];
    UNROLLED_FOR (i, TURN_WORDS) {
        int word = min(first_word + i * LANES, p.packing.words - 1);
        levels[i] = read_packed_words(weights, levels_at(first_filter, word));
        scales[i] = read_packed(weights, p.packing.scales_at + block_of(first_filter, word));
        zero_bytes[i] = zero_bytes_at(block_of(first_filter, word));
        at[2 * i] = row_at + word * TERN_WORD_LEVELS;
        at[2 * i + 1] = at[2 * i] + 4;
    }
    read_quads(image, 2 * TURN_WORDS, at, factors);
    UNROLLED_FOR (i, TURN_WORDS) {
        if (first_word + i * LANES < p.packing.words) {
            sums = fma(multiply_word(levels[i], zero_bytes[i], factors[2 * i], factors[2 * i + 1]), scales[i], sums);
        }
    }
    return sums;
}

void run() {
    int panel = quotient(group_index(), p.rows);
    int row = group_index() - panel * p.rows.value;
    int first_filter = panel * TERN_BLOCK_PANEL + 4 * (thread_index() % PANEL_QUADS);
    vec4 sums = vec4(0.0F);
    for (int word = thread_index() / PANEL_QUADS; word < p.packing.words; word += TURN_WORDS * LANES) {
        sums = add_turn(sums, row * p.image.line_stride, first_filter, word);
    }

    lane_sums[thread_index()] = sums;
    barrier();
    if (thread_index() < THREADS / FIRST_JOINED) {
        UNROLLED_FOR (i, FIRST_JOINED - 1) {
            sums += lane_sums[thread_index() + (i + 1) * (THREADS / FIRST_JOINED)];
        }
        lane_sums[thread_index()] = sums;
    }
    barrier();
    if (thread_index() >= PANEL_QUADS || first_filter >= p.packing.filters) {
        return;
    }
    UNROLLED_FOR (i, LANES / FIRST_JOINED - 1) {
        sums += lane_sums[thread_index() + (i + 1) * PANEL_QUADS];
    }
    finish(sums, first_filter, row * p.residual.line_stride + first_filter, row * p.result.line_stride + first_filter,
           min(4, p.packing.filters - first_filter));
}
