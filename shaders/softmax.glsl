// A running softmax, which meets its scores a block at a time. Weights are relative to the highest score so far.

// With `hides`, a vast positive element of the mask stands for its negative, which replaces the score.
float masked(float score, float element) {
    return p.hides != 0 && element >= REAL(uint(TERN_HIDING_BITS)) ? -element : score + element;
}

// Until a score is above -infinity, every weight is 0.
float reference_of(float peak) {
    return peak == -INFINITY ? 0.0F : peak;
}

float averaged(float sum, float total) {
    bool is_undefined = total == 0.0F || is_nan(total);
    return is_undefined ? (p.zeroes_nan != 0 ? 0.0F : NAN) : sum * rough_divide(1.0F, total);
}
