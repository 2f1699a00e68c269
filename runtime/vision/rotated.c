/* Rotated boxes. Their overlap is ProbIoU, which these detectors are trained with: each box is taken as a Gaussian, and
 * the overlap follows from the Bhattacharyya distance between two. */
#include "vision/candidates.h"

#include <math.h>

static tern_value *squared(tern_graph *g, tern_value *x) {
    return tern_mul(g, x, x);
}

static tern_value *times(tern_graph *g, tern_value *x, double factor) {
    return tern_with(g, TERN_FN_MUL, x, factor);
}

/* Applies a function to every pair of boxes: from [N, K, 1] to [N, K, K]. */
static tern_value *pairwise(tern_graph *g, tern_function function, tern_value *x) {
    return tern_binary(g, function, x, tern_swap_axes(g, x, 1, 2));
}

static tern_value *centres_of(tern_graph *g, tern_value *boxes) {
    return times(g, tern_add(g, tern_columns_of(g, boxes, 0, 2), tern_columns_of(g, boxes, 2, 2)), 0.5);
}

static tern_value *sizes_of(tern_graph *g, tern_value *boxes) {
    return tern_sub(g, tern_columns_of(g, boxes, 2, 2), tern_columns_of(g, boxes, 0, 2));
}

/* The Bhattacharyya distance between every two boxes, [N, K, K]. With covariances A and B, and centres d apart, it is
 *
 *     d' (A + B)^-1 d / 4  +  log(det(A + B) / (4 sqrt(det A det B))) / 2 */
static tern_value *bhattacharyya_distances(tern_graph *g, tern_value *boxes, tern_value *angles) {
    /* A uniform distribution over a side s has the variance s^2 / 12. */
    tern_value *variances = times(g, squared(g, sizes_of(g, boxes)), 1.0 / 12);
    tern_value *centres = centres_of(g, boxes);
    tern_value *along = tern_columns_of(g, variances, 0, 1);
    tern_value *across = tern_columns_of(g, variances, 1, 1);
    tern_value *cos = tern_unary(g, TERN_FN_COS, angles);
    tern_value *sin = tern_unary(g, TERN_FN_SIN, angles);
    tern_value *excess = tern_sub(g, along, across);

    /* The sum of two boxes' covariances. */
    tern_value *xx = pairwise(g, TERN_FN_ADD, tern_add(g, across, tern_mul(g, excess, squared(g, cos))));
    tern_value *yy = pairwise(g, TERN_FN_ADD, tern_add(g, across, tern_mul(g, excess, squared(g, sin))));
    tern_value *xy = pairwise(g, TERN_FN_ADD, tern_mul(g, excess, tern_mul(g, cos, sin)));
    tern_value *determinant = tern_sub(g, tern_mul(g, xx, yy), squared(g, xy));

    tern_value *dx = pairwise(g, TERN_FN_SUB, tern_columns_of(g, centres, 0, 1));
    tern_value *dy = pairwise(g, TERN_FN_SUB, tern_columns_of(g, centres, 1, 1));

    /* The first term's quadratic form, before it is divided by the determinant. */
    tern_value *y_term = tern_mul(g, xx, squared(g, dy));
    tern_value *x_term = tern_mul(g, yy, squared(g, dx));
    tern_value *square_terms = tern_add(g, y_term, x_term);
    tern_value *cross_term = times(g, tern_mul(g, xy, tern_mul(g, dx, dy)), 2);
    tern_value *quadratic_form = tern_sub(g, square_terms, cross_term);

    /* A box's own determinant is `along * across`, whatever its angle. */
    tern_value *own_root = tern_unary(g, TERN_FN_SQRT, tern_mul(g, along, across));
    tern_value *both_roots = pairwise(g, TERN_FN_MUL, times(g, own_root, 2));
    tern_value *log_ratio = tern_unary(g, TERN_FN_LOG, tern_div(g, determinant, both_roots));

    tern_value *of_centres = times(g, tern_div(g, quadratic_form, determinant), 0.25);
    tern_value *of_shapes = times(g, log_ratio, 0.5);
    return tern_with(g, TERN_FN_MAX, tern_add(g, of_centres, of_shapes), 0);
}

/* This is Fast NMS, as in YOLACT: all pairs are judged at once, so a box that is itself suppressed still suppresses
 * worse ones. */
tern_value *tern_suppress_rotated(const tern_head_source *source, const tern_candidates *candidates,
                                  tern_value *overlap) {
    tern_graph *g = source->graph;
    int64_t count = tern_dim(candidates->scores, 1);
    /* An overlap is 1 - sqrt(1 - exp(-distance)), so its threshold becomes one of distance. */
    tern_value *rest = tern_sub(g, tern_real(g, 1), squared(g, tern_sub(g, tern_real(g, 1), overlap)));
    tern_value *least_distance = times(g, tern_unary(g, TERN_FN_LOG, rest), -1);
    tern_value *overlaps_too_much =
        tern_less(g, bhattacharyya_distances(g, candidates->boxes, candidates->extras), least_distance);
    if (!source->head->class_agnostic) {
        overlaps_too_much =
            tern_binary(g, TERN_FN_AND, overlaps_too_much, pairwise(g, TERN_FN_EQUAL, candidates->classes));
    }
    /* The candidates are sorted by score, so box j beats box i at [i, j] if j < i. */
    tern_value *is_better = tern_less(g, tern_iota(g, count, 2, 3), tern_iota(g, count, 1, 3));
    tern_value *losses = tern_cast(g, tern_binary(g, TERN_FN_AND, overlaps_too_much, is_better), TERN_FLOAT32);
    tern_value *zero = tern_real(g, 0);
    tern_value *any_loss = tern_pick(g, tern_reduce(g, losses, TERN_REDUCE_MAX, 2), 2, 0);
    tern_value *has_lost = tern_less(g, zero, any_loss);
    return tern_where(g, has_lost, tern_real(g, -INFINITY), candidates->scores);
}

static tern_value *length_of(tern_graph *g, tern_value *vectors) {
    return tern_unary(g, TERN_FN_SQRT, tern_reduce(g, squared(g, vectors), TERN_REDUCE_SUM, 2));
}

/* The frame may be stretched more along one axis than the other, which changes a box's sides and its angle. So the
 * sides go back to the frame as vectors, `along` the box's heading and `across` it. */
tern_value *tern_place_rotated(tern_graph *g, const tern_mapping *mapping, tern_value *boxes, tern_value *angles,
                               tern_value **around) {
    tern_value *cos = tern_unary(g, TERN_FN_COS, angles);
    tern_value *sin = tern_unary(g, TERN_FN_SIN, angles);
    tern_value *heading = tern_join_columns(g, cos, sin);
    tern_value *sizes = sizes_of(g, boxes);
    tern_value *stretched = tern_mul(g, heading, mapping->scale);
    tern_value *along = tern_mul(g, stretched, tern_columns_of(g, sizes, 0, 1));
    /* Only the magnitudes of this one's components matter, so the sign of its x is left out. */
    tern_value *stretched_normal = tern_mul(g, tern_join_columns(g, sin, cos), mapping->scale);
    tern_value *across = tern_mul(g, stretched_normal, tern_columns_of(g, sizes, 1, 1));

    /* The stretch turns the heading by atan(cross / dot). */
    tern_value *cos_times_y = tern_mul(g, cos, tern_columns_of(g, stretched, 1, 1));
    tern_value *sin_times_x = tern_mul(g, sin, tern_columns_of(g, stretched, 0, 1));
    tern_value *cross = tern_sub(g, cos_times_y, sin_times_x);
    tern_value *dot = tern_reduce(g, tern_mul(g, heading, stretched), TERN_REDUCE_SUM, 2);

    tern_value *centres = tern_to_frame(g, mapping, centres_of(g, boxes));
    tern_value *span_along = tern_unary(g, TERN_FN_ABS, along);
    tern_value *span_across = tern_unary(g, TERN_FN_ABS, across);
    *around = tern_corners_around(g, centres, tern_add(g, span_along, span_across));

    tern_value *width = length_of(g, along);
    tern_value *height = length_of(g, across);
    tern_value *turn = tern_unary(g, TERN_FN_ATAN, tern_div(g, cross, dot));
    tern_value *fields[] = {centres, width, height, tern_add(g, angles, turn)};
    return tern_concat(g, fields, TERN_COUNT(fields), 2);
}
