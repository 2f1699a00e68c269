/* Primitives whose results have a length that depends on the data: greedy non-maximum suppression (NMS), and stream
 * compaction. */
#include "reference/primitives.h"

#include <math.h>

/* `group` is an image and a class. A box is two opposite corners, in either order. */
static float intersection_over_union(const tern_array *boxes, const int64_t *group, int64_t a, int64_t b) {
    float area_a = 1;
    float area_b = 1;
    float intersection = 1;
    for (int axis = 0; axis < 2; axis++) {
        float a0 = (float)tern_array_real(boxes, AT(group[0], group[1], a, axis));
        float a1 = (float)tern_array_real(boxes, AT(group[0], group[1], a, axis + 2));
        float b0 = (float)tern_array_real(boxes, AT(group[0], group[1], b, axis));
        float b1 = (float)tern_array_real(boxes, AT(group[0], group[1], b, axis + 2));
        area_a *= fabsf(a1 - a0);
        area_b *= fabsf(b1 - b0);
        float low = fmaxf(fminf(a0, a1), fminf(b0, b1));
        float high = fminf(fmaxf(a0, a1), fmaxf(b0, b1));
        intersection *= fmaxf(high - low, 0);
    }
    return intersection > 0 ? intersection / (area_a + area_b - intersection) : 0;
}

/* The best box that ranks after `previous`, or the best of all if that is -1; -1 if none is left. */
static int64_t next_candidate(const tern_array *const *in, const int64_t *group, int64_t previous) {
    const tern_array *scores = in[TERN_NMS_SCORES];
    double ceiling = previous < 0 ? INFINITY : tern_array_real(scores, AT(group[0], group[1], previous));
    double best_score = tern_array_real(in[TERN_NMS_FLOOR], AT(0));
    int64_t best = -1;
    for (int64_t i = 0; i < dim(scores, 2); i++) {
        double score = tern_array_real(scores, AT(group[0], group[1], i));
        bool ranks_after_previous = score < ceiling || (score == ceiling && i > previous);
        if (ranks_after_previous && score > best_score) {
            best = i;
            best_score = score;
        }
    }
    return best;
}

void tern_reference_nms(const tern_params *params, const tern_array *const *in, const tern_array *out) {
    enum { KEPT_INDICES, KEPT_SCORES };
    tern_shape groups = TERN_SHAPE(dim(out, 0), dim(out, 1));
    double threshold = tern_array_real(in[TERN_NMS_OVERLAP], AT(0));
    TERN_EACH_INDEX (group, &groups) {
        int64_t n = group.at[0];
        int64_t c = group.at[1];
        int64_t kept = 0;
        for (int64_t box = next_candidate(in, group.at, -1); box >= 0 && kept < params->nms.limit;
             box = next_candidate(in, group.at, box)) {
            bool suppressed = false;
            for (int64_t k = 0; k < kept && !suppressed; k++) {
                int64_t better_box = tern_array_integer(&out[KEPT_INDICES], AT(n, c, k));
                suppressed = intersection_over_union(in[TERN_NMS_BOXES], group.at, box, better_box) > threshold;
            }
            if (suppressed) {
                continue;
            }
            tern_array_set_integer(&out[KEPT_INDICES], AT(n, c, kept), box);
            tern_array_move(&out[KEPT_SCORES], AT(n, c, kept), in[TERN_NMS_SCORES], AT(n, c, box));
            kept++;
        }
        for (; kept < params->nms.limit; kept++) {
            tern_array_set_integer(&out[KEPT_INDICES], AT(n, c, kept), -1);
            tern_array_set_real(&out[KEPT_SCORES], AT(n, c, kept), -INFINITY);
        }
    }
}

void tern_reference_compact(const tern_params *params, const tern_array *const *in, const tern_array *out) {
    enum { POSITIONS, USED_COUNT, DROPPED_COUNT };
    int64_t found = 0;
    int64_t limit = params->compact.limit;
    for (int64_t i = 0; i < limit; i++) {
        tern_array_set_integer(&out[POSITIONS], &i, 0);
    }
    for (int64_t i = 0; i < dim(in[0], 0); i++) {
        if (!tern_array_integer(in[0], &i)) {
            continue;
        }
        if (found < limit) {
            tern_array_set_integer(&out[POSITIONS], &found, i);
        }
        found++;
    }
    tern_array_set_integer(&out[USED_COUNT], AT(0), tern_min(found, limit));
    tern_array_set_integer(&out[DROPPED_COUNT], AT(0), tern_max(found - limit, 0));
}
