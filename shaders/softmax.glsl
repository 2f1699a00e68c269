// The pieces of an online softmax, which the attention kernels use. It meets its scores a block at a time. Weights
// are relative to the highest score so far, and earlier sums are rescaled whenever that rises.

#include "space.glsl"

// The index space of those kernels.
CONSTANT COLUMN_BLOCK_AXIS = 0;
CONSTANT QUERY_BLOCK_AXIS = 1;
CONSTANT ATTENTION_RANK = 5;

// The keys that a query sees: the first, and one past the last.
ivec2 keys_seen_by(Place here, int query) {
    if (!is_present(ends)) {
        return ivec2(0, p.key_count);
    }
    int at = offset_of(ends, here) + min(query, p.query_count - 1) * p.ends.line_stride;
    int end = max(load_integer(ends, at), 0);
    return ivec2(p.window > 0 ? max(end - p.window, 0) : 0, min(end, p.key_count));
}

// The same for all the queries of this group's block, which has so many.
ivec2 keys_seen_by_block(Place here, int queries) {
    int first = here.at[QUERY_BLOCK_AXIS] * queries;
    return ivec2(keys_seen_by(here, first).x, keys_seen_by(here, first + queries - 1).y);
}

bool is_among(int key, ivec2 seen) {
    return key >= seen.x && key < seen.y;
}

// A mask's element is added to the score, unless it hides it; see `hides` in graph/primitive.h.
float masked(float score, float element) {
    float filler = p.hidden_score != 0.0F ? p.hidden_score : -element;
    return p.hides != 0 && element >= REAL(uint(TERN_HIDING_BITS)) ? filler : score + element;
}

// What is subtracted from the scores before exp(). While the maximum is -infinity this is 0, so that the weights are
// 0 and not NaN.
float reference_of(float maximum) {
    return maximum == -INFINITY ? 0.0F : maximum;
}

// Divides a weighted sum by the total of its weights. That is undefined if every key was masked, or a score was NaN.
float averaged(float sum, float total) {
    if (is_nan(total)) {
        return p.zeroes_nan != 0 ? 0.0F : NAN;
    }
    if (total == 0.0F) {
        return p.zeroes_nan != 0 || p.zeroes_blind != 0 ? 0.0F : NAN;
    }
    return sum * rough_divide(1.0F, total);
}
