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

/* From [N, K, 1] to [N, K, K]. */
static tern_value *pairwise(tern_graph *g, tern_function function, tern_value *x) {
    return tern_binary(g, function, x, tern_swap_axes(g, x, 1, 2));
}

static tern_value *centres_of(tern_graph *g, tern_value *boxes) {
    return times(g, tern_add(g, tern_columns_of(g, boxes, 0, 2), tern_columns_of(g, boxes, 2, 2)), 0.5);
}

static tern_value *sizes_of(tern_graph *g, tern_value *boxes) {
    return tern_sub(g, tern_columns_of(g, boxes, 2, 2), tern_columns_of(g, boxes, 0, 2));
}

static tern_value *distances(tern_graph *g, tern_value *boxes, tern_value *angles) {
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
    tern_value *apart = tern_sub(g, tern_add(g, tern_mul(g, xx, squared(g, dy)), tern_mul(g, yy, squared(g, dx))),
                                 times(g, tern_mul(g, xy, tern_mul(g, dx, dy)), 2));
    tern_value *spreads =
        pairwise(g, TERN_FN_MUL, times(g, tern_unary(g, TERN_FN_SQRT, tern_mul(g, along, across)), 2));
    tern_value *unlike = tern_unary(g, TERN_FN_LOG, tern_div(g, determinant, spreads));
    return tern_with(g, TERN_FN_MAX,
                     tern_add(g, times(g, tern_div(g, apart, determinant), 0.25), times(g, unlike, 0.5)), 0);
}

/* All pairs are judged at once, so a box that is itself suppressed still suppresses worse ones. */
tern_value *tern_suppress_rotated(const tern_head_source *s, const tern_candidates *c, tern_value *overlap) {
    tern_graph *g = s->graph;
    int64_t count = tern_dim(c->scores, 1);
    /* An overlap is 1 - sqrt(1 - exp(-distance)). */
    tern_value *rest = tern_sub(g, tern_real(g, 1), squared(g, tern_sub(g, tern_real(g, 1), overlap)));
    tern_value *least_distance = times(g, tern_unary(g, TERN_FN_LOG, rest), -1);
    tern_value *clashes = tern_less(g, distances(g, c->boxes, c->extras), least_distance);
    if (!s->head->class_agnostic) {
        clashes = tern_binary(g, TERN_FN_AND, clashes, pairwise(g, TERN_FN_EQUAL, c->classes));
    }
    tern_value *is_better = tern_less(g, tern_iota(g, count, 2, 3), tern_iota(g, count, 1, 3));
    tern_value *losses = tern_cast(g, tern_binary(g, TERN_FN_AND, clashes, is_better), TERN_FLOAT32);
    tern_value *has_lost =
        tern_less(g, tern_real(g, 0), tern_pick(g, tern_reduce(g, losses, TERN_REDUCE_MAX, 2), 2, 0));
    return tern_where(g, has_lost, tern_real(g, -INFINITY), c->scores);
}

static tern_value *length_of(tern_graph *g, tern_value *vectors) {
    return tern_unary(g, TERN_FN_SQRT, tern_reduce(g, squared(g, vectors), TERN_REDUCE_SUM, 2));
}

/* A stretch changes a box's sides and its angle. */
tern_value *tern_place_rotated(tern_graph *g, const tern_mapping *m, tern_value *boxes, tern_value *angles,
                               tern_value **around) {
    tern_value *cos = tern_unary(g, TERN_FN_COS, angles);
    tern_value *sin = tern_unary(g, TERN_FN_SIN, angles);
    tern_value *heading = tern_join_columns(g, cos, sin);
    tern_value *sizes = sizes_of(g, boxes);
    tern_value *stretched = tern_mul(g, heading, m->step);
    tern_value *along = tern_mul(g, stretched, tern_columns_of(g, sizes, 0, 1));
    tern_value *across =
        tern_mul(g, tern_mul(g, tern_join_columns(g, sin, cos), m->step), tern_columns_of(g, sizes, 1, 1));
    tern_value *cross = tern_sub(g, tern_mul(g, cos, tern_columns_of(g, stretched, 1, 1)),
                                 tern_mul(g, sin, tern_columns_of(g, stretched, 0, 1)));
    tern_value *dot = tern_reduce(g, tern_mul(g, heading, stretched), TERN_REDUCE_SUM, 2);
    tern_value *centres = tern_to_frame(g, m, centres_of(g, boxes));
    *around = tern_corners_around(g, centres,
                                  tern_add(g, tern_unary(g, TERN_FN_ABS, along), tern_unary(g, TERN_FN_ABS, across)));
    tern_value *fields[] = {centres, length_of(g, along), length_of(g, across),
                            tern_add(g, angles, tern_unary(g, TERN_FN_ATAN, tern_div(g, cross, dot)))};
    return tern_concat(g, fields, TERN_COUNT(fields), 2);
}
