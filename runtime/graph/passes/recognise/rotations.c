/* Recognises rotary position embedding, where `a` and `b` are the halves of x along its last axis. It has two usual
 * spellings:
 *
 *     x * cosines + concat(-b, a) * sines                                  with tables as wide as x
 *     concat(a * cosines - b * sines, b * cosines + a * sines)             with tables as wide as a half */
#include "graph/passes/rewrite.h"

/* The value of which `half` is the first (0) or the second (1) half, along its last axis; or NULL. */
static tern_value *whole_of(const tern_value *half, int which) {
    const int last = tern_rank(half) - 1;
    if (last < 0 || !tern_slices_only(half->producer, last)) {
        return NULL;
    }
    tern_value *whole = half->producer->inputs[0];
    int64_t size = tern_dim(half, last);
    bool is_half = tern_dim(whole, last) == 2 * size && half->producer->params.view.start[last] == which * size;
    return is_half ? whole : NULL;
}

/* The two factors of a product that nothing else reads; or NULL. */
static tern_value *const *factors_of(const tern_value *value) {
    const tern_node *product = value->uses == 1 ? tern_match(value, TERN_FN_MUL) : NULL;
    return product ? product->inputs : NULL;
}

/* If `value` is `factor` times something, returns that; otherwise NULL. */
static tern_value *other_factor(const tern_value *value, const tern_value *factor) {
    tern_value *const *factors = factors_of(value);
    if (!factors || !tern_shape_equal(&value->shape, &factor->shape)) {
        return NULL;
    }
    if (factors[0] == factor) {
        return factors[1];
    }
    return factors[1] == factor ? factors[0] : NULL;
}

static bool joins_two_on_last_axis(const tern_node *node) {
    return node && node->op == TERN_OP_CONCAT && node->input_count == 2 &&
           node->params.concat.axis == tern_rank(node->outputs[0]) - 1;
}

/* If `value` is concat(-b, a), returns the x that those are the halves of; otherwise NULL. */
static tern_value *match_turned(const tern_value *value) {
    if (!joins_two_on_last_axis(value->producer)) {
        return NULL;
    }
    tern_value *x = whole_of(value->producer->inputs[1], 0);
    tern_value *const *negated = factors_of(value->producer->inputs[0]);
    double sign;
    bool matches = x && negated && tern_is_scalar(negated[1], &sign) && sign == -1 && whole_of(negated[0], 1) == x;
    return matches ? x : NULL;
}

/* The tables have an axis for the pairs already. */
static tern_value *emit_rotation(tern_graph *g, tern_value *x, tern_value *cosines, tern_value *sines) {
    const int last = tern_rank(x) - 1;
    tern_value *in_pairs = tern_split_axis(g, x, last, TERN_SHAPE(2, tern_dim(x, last) / 2));
    tern_value *rotated = TERN_EMIT(g, TERN_OP_ROTATE, &(tern_params){.rotate = {last}}, in_pairs, cosines, sines);
    return tern_reshape(g, rotated, x->shape);
}

static tern_value *table_in_pairs(tern_graph *g, tern_value *table) {
    const int last = tern_rank(table) - 1;
    int64_t width = tern_dim(table, last);
    return tern_split_axis(g, table, last, width == 1 ? TERN_SHAPE(1, 1) : TERN_SHAPE(2, width / 2));
}

static tern_value *match_whole_spelling(tern_graph *g, const tern_value *kept, const tern_value *turned) {
    tern_value *const *factors = factors_of(turned);
    for (int side = 0; side < 2 && factors; side++) {
        tern_value *x = match_turned(factors[side]);
        tern_value *cosines = x ? other_factor(kept, x) : NULL;
        if (cosines && tern_shape_equal(&turned->shape, &x->shape)) {
            return emit_rotation(g, x, table_in_pairs(g, cosines), table_in_pairs(g, factors[1 - side]));
        }
    }
    return NULL;
}

/* The factor of a product that is the first (0) or the second (1) half of something; or NULL. */
static tern_value *half_among_factors(const tern_value *product, int which) {
    tern_value *const *factors = factors_of(product);
    for (int side = 0; side < 2 && factors; side++) {
        if (whole_of(factors[side], which)) {
            return factors[side];
        }
    }
    return NULL;
}

static tern_value *match_halves_spelling(tern_graph *g, const tern_node *concat) {
    const tern_node *difference = concat->inputs[0]->uses == 1 ? tern_match(concat->inputs[0], TERN_FN_SUB) : NULL;
    const tern_node *sum = concat->inputs[1]->uses == 1 ? tern_match(concat->inputs[1], TERN_FN_ADD) : NULL;
    tern_value *a = difference && sum ? half_among_factors(difference->inputs[0], 0) : NULL;
    tern_value *b = a ? half_among_factors(difference->inputs[1], 1) : NULL;
    if (!b || whole_of(a, 0) != whole_of(b, 1)) {
        return NULL;
    }
    tern_value *cosines = other_factor(difference->inputs[0], a);
    tern_value *sines = other_factor(difference->inputs[1], b);
    for (int side = 0; side < 2 && cosines && sines; side++) {
        if (other_factor(sum->inputs[side], b) == cosines && other_factor(sum->inputs[1 - side], a) == sines) {
            int last = tern_rank(a) - 1;
            return emit_rotation(g, whole_of(a, 0), tern_unsqueeze(g, cosines, last), tern_unsqueeze(g, sines, last));
        }
    }
    return NULL;
}

static tern_value *recognise(tern_graph *g, const tern_node *node, void *context) {
    (void)context;
    if (tern_rank(node->outputs[0]) == TERN_MAX_RANK) {
        return NULL; /* There is no room for the axis of the pairs. */
    }
    if (joins_two_on_last_axis(node)) {
        return match_halves_spelling(g, node);
    }
    if (tern_function_of(node) != TERN_FN_ADD) {
        return NULL;
    }
    tern_value *rotated = match_whole_spelling(g, node->inputs[0], node->inputs[1]);
    return rotated ? rotated : match_whole_spelling(g, node->inputs[1], node->inputs[0]);
}

void tern_recognise_rotations(tern_graph *graph) {
    tern_rewrite(graph, recognise, NULL);
}
