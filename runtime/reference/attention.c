/* Primitives that take a mean weighted by a softmax: scaled dot-product attention, and the decoding of boxes from
 * distribution focal loss (DFL) logits. Each makes one pass to find the largest logit, and subtracts it in a second,
 * so that exp() cannot overflow. The rotation of attention's queries and keys is here too. */
#include "reference/primitives.h"

#include <math.h>

enum { AXIS_HEAD = 1, AXIS_TOKEN, AXIS_FEATURE }; /* Of queries, keys and values, after the batch. */

/* The head of keys and values that output `at` uses. */
static int64_t key_head(const tern_array *const *in, const int64_t *at) {
    int64_t sharers = dim(in[TERN_QUERIES], AXIS_HEAD) / dim(in[TERN_KEYS], AXIS_HEAD);
    return at[AXIS_HEAD] / sharers;
}

/* The scaled and masked dot product of a key with the query of output `at`, rounded to FP32. */
static double score(const tern_params *params, const tern_array *const *in, const int64_t *at, int64_t key) {
    int64_t head = key_head(in, at);
    double sum = 0;
    for (int64_t i = 0; i < dim(in[TERN_KEYS], AXIS_FEATURE); i++) {
        sum += tern_array_real(in[TERN_QUERIES], AT(at[AXIS_N], at[AXIS_HEAD], at[AXIS_TOKEN], i)) *
               tern_array_real(in[TERN_KEYS], AT(at[AXIS_N], head, key, i));
    }
    double mask = 0;
    if (in[TERN_SCORE_MASK]) {
        mask = tern_array_real(in[TERN_SCORE_MASK], AT(at[AXIS_N], at[AXIS_HEAD], at[AXIS_TOKEN], key));
    }
    return (float)tern_masked_score(&params->attention, sum * params->attention.scale, mask);
}

static double attend(const tern_params *params, const tern_array *const *in, const int64_t *at) {
    const tern_attention_params *own = &params->attention;
    int64_t keys = dim(in[TERN_KEYS], AXIS_TOKEN);
    int64_t end = in[TERN_KEY_ENDS] ? tern_array_integer(in[TERN_KEY_ENDS], AT(at[AXIS_N], at[AXIS_TOKEN])) : keys;
    tern_key_range visible = tern_visible_keys(own, end, keys);
    double peak = -INFINITY;
    bool is_blind = true;
    for (int64_t key = visible.begin; key < visible.end; key++) {
        double own_score = score(params, in, at, key);
        peak = fmax(peak, own_score);
        is_blind = is_blind && own_score == -INFINITY;
    }
    if (is_blind) {
        return own->zeroes_blind || own->zeroes_nan ? 0 : NAN;
    }
    double total_weight = 0;
    double sum = 0;
    for (int64_t key = visible.begin; key < visible.end; key++) {
        double weight = exp(score(params, in, at, key) - peak);
        total_weight += weight;
        sum += weight * tern_array_real(in[TERN_VALUES], AT(at[AXIS_N], key_head(in, at), key, at[AXIS_FEATURE]));
    }
    return own->zeroes_nan && isnan(total_weight) ? 0 : sum / total_weight;
}

void tern_reference_attention(const tern_params *params, const tern_array *const *in, const tern_array *out) {
    TERN_EACH_INDEX (index, &out->view.shape) {
        tern_array_set_real(out, index.at, attend(params, in, index.at));
    }
}

void tern_reference_rotate(const tern_params *params, const tern_array *const *in, const tern_array *out) {
    const int axis = params->rotate.axis;
    TERN_EACH_INDEX (index, &out->view.shape) {
        tern_index partner = index;
        tern_index in_cosines = index;
        tern_index in_sines = index;
        partner.at[axis] = 1 - index.at[axis];
        for (int i = 0; i < out->view.shape.rank; i++) {
            in_cosines.at[i] %= dim(in[TERN_COSINES], i);
            in_sines.at[i] %= dim(in[TERN_SINES], i);
        }
        float kept = (float)(tern_array_real(in[0], index.at) * tern_array_real(in[TERN_COSINES], in_cosines.at));
        float turned = (float)(tern_array_real(in[0], partner.at) * tern_array_real(in[TERN_SINES], in_sines.at));
        tern_array_set_real(out, index.at, index.at[axis] == 0 ? kept - turned : kept + turned);
    }
}

/* DFL: the distance from an anchor to one side of its box is the mean of the bins' values, weighted by the softmax
 * of their logits. */
static double expected_distance(const tern_array *const *in, int64_t n, int64_t side, int64_t anchor) {
    const tern_array *logits = in[TERN_BOX_LOGITS];
    double peak = -INFINITY;
    double total_weight = 0;
    double sum = 0;
    for (int64_t bin = 0; bin < dim(logits, 2); bin++) {
        peak = fmax(peak, tern_array_real(logits, AT(n, side, bin, anchor)));
    }
    for (int64_t bin = 0; bin < dim(logits, 2); bin++) {
        double weight = exp(tern_array_real(logits, AT(n, side, bin, anchor)) - peak);
        total_weight += weight;
        sum += weight * tern_array_real(in[TERN_BIN_VALUES], &bin);
    }
    return sum / total_weight;
}

void tern_reference_decode_boxes(const tern_params *params, const tern_array *const *in, const tern_array *out) {
    (void)params;
    TERN_EACH_INDEX (index, &out->view.shape) {
        const int64_t *at = index.at;
        int64_t coordinate = at[1];
        int64_t anchor = at[2];
        /* The table has a factor for each side's distance, and then a constant term. */
        double sum = tern_array_real(in[TERN_BOX_TABLE], AT(coordinate, TERN_BOX_SIDES, anchor));
        for (int64_t side = 0; side < TERN_BOX_SIDES; side++) {
            double factor = tern_array_real(in[TERN_BOX_TABLE], AT(coordinate, side, anchor));
            if (factor != 0) {
                sum += factor * expected_distance(in, at[AXIS_N], side, anchor);
            }
        }
        tern_array_set_real(out, at, sum);
    }
}
