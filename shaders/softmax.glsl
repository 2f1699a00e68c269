// The pieces of an online softmax, which both attention kernels use. It meets its scores a block at a time. Weights
// are relative to the highest score so far, and earlier sums are rescaled whenever that rises.

// The index space of both kernels.
CONSTANT COLUMN_BLOCK_AXIS = 0;
CONSTANT QUERY_BLOCK_AXIS = 1;
CONSTANT ATTENTION_RANK = 4;

// A mask's element is added to the score. But with `hides`, an element m of at least TERN_HIDING_MASK means that -m
// replaces the score.
float masked(float score, float element) {
    return p.hides != 0 && element >= REAL(uint(TERN_HIDING_BITS)) ? -element : score + element;
}

// What is subtracted from the scores before exp(). While the maximum is -infinity this is 0, so that the weights are
// 0 and not NaN.
float reference_of(float maximum) {
    return maximum == -INFINITY ? 0.0F : maximum;
}

// Divides a weighted sum by the total of its weights. That is undefined if every key was masked, or a score was NaN.
float averaged(float sum, float total) {
    bool is_undefined = total == 0.0F || is_nan(total);
    if (is_undefined) {
        return p.zeroes_nan != 0 ? 0.0F : NAN;
    }
    return sum * rough_divide(1.0F, total);
}
