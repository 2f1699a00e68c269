/* Primitives that average under the weights of a softmax. */
#include "reference/primitives.h"

#include <math.h>

static double score(const tern_params *params, const tern_array *const *in, const int64_t *at, int64_t key) {
    double sum = 0;
    for (int64_t i = 0; i < dim(in[TERN_KEYS], 3); i++) {
        sum += tern_array_real(in[TERN_QUERIES], AT(at[0], at[1], at[2], i)) *
               tern_array_real(in[TERN_KEYS], AT(at[0], at[1], key, i));
    }
    double mask = in[TERN_SCORE_MASK] ? tern_array_real(in[TERN_SCORE_MASK], AT(at[0], at[1], at[2], key)) : 0;
    return (float)tern_masked_score(&params->attention, sum * params->attention.scale, mask);
}

void tern_reference_attention(const tern_params *params, const tern_array *const *in, const tern_array *out) {
    int64_t keys = dim(in[TERN_KEYS], 2);
    TERN_EACH_INDEX (index, &out->view.shape) {
        const int64_t *at = index.at;
        double peak = -INFINITY;
        double total = 0;
        double sum = 0;
        for (int64_t key = 0; key < keys; key++) {
            peak = fmax(peak, score(params, in, at, key));
        }
        for (int64_t key = 0; key < keys; key++) {
            double weight = exp(score(params, in, at, key) - peak);
            total += weight;
            sum += weight * tern_array_real(in[TERN_VALUES], AT(at[0], at[1], key, at[3]));
        }
        tern_array_set_real(out, at, params->attention.zeroes_nan && isnan(total) ? 0 : sum / total);
    }
}

static double expected_distance(const tern_array *const *in, int64_t n, int64_t side, int64_t anchor) {
    const tern_array *logits = in[TERN_BOX_LOGITS];
    double peak = -INFINITY;
    double total = 0;
    double sum = 0;
    for (int64_t bin = 0; bin < dim(logits, 2); bin++) {
        peak = fmax(peak, tern_array_real(logits, AT(n, side, bin, anchor)));
    }
    for (int64_t bin = 0; bin < dim(logits, 2); bin++) {
        double weight = exp(tern_array_real(logits, AT(n, side, bin, anchor)) - peak);
        total += weight;
        sum += weight * tern_array_real(in[TERN_BIN_VALUES], &bin);
    }
    return sum / total;
}

void tern_reference_decode_boxes(const tern_params *params, const tern_array *const *in, const tern_array *out) {
    (void)params;
    TERN_EACH_INDEX (index, &out->view.shape) {
        const int64_t *at = index.at;
        double sum = tern_array_real(in[TERN_BOX_TABLE], AT(at[1], TERN_BOX_SIDES, at[2]));
        for (int64_t side = 0; side < TERN_BOX_SIDES; side++) {
            double factor = tern_array_real(in[TERN_BOX_TABLE], AT(at[1], side, at[2]));
            if (factor != 0) {
                sum += factor * expected_distance(in, at[0], side, at[2]);
            }
        }
        tern_array_set_real(out, at, sum);
    }
}
