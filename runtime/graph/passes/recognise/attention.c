/* Recognises scaled dot-product attention, softmax(scale * Q x K' + mask) x V, which exporters decompose into two
 * matmuls with a softmax between them.
 *
 * The scale may be on the queries, the keys or the scores; a mask is added or selected; and the second matmul may be
 * transposed. The match goes backwards from that matmul. */
#include "graph/passes/rewrite.h"

#include <math.h>

enum { MOST_PEELS = 4, MOST_MASKING_NODES = 6 }; /* How many nodes of scaling, and of masking, a match looks through. */
enum { ATTENTION_RANK = 4 };                     /* [batch, heads, rows, columns] */

/* What a match has gathered so far. */
typedef struct pattern {
    tern_graph *graph;
    tern_attention_params params;
    tern_value *mask;  /* What is added to the scores, or takes their place. NULL until one is found. */
    tern_value *signs; /* -1 where the mask takes a score's place, and 1 elsewhere. NULL if it never does. */
} pattern;

static tern_value *transpose(tern_graph *g, tern_value *x) {
    return tern_swap_axes(g, x, tern_rank(x) - 2, tern_rank(x) - 1);
}

/* The value of which this is just the transpose, or NULL. */
static tern_value *untransposed(const tern_value *value) {
    const tern_node *node = tern_sole_producer(value, TERN_OP_VIEW);
    int rank = tern_rank(value);
    if (!node || tern_rank(node->inputs[0]) != rank) {
        return NULL;
    }
    for (int axis = 0; axis < rank; axis++) {
        int source = axis;
        if (axis == rank - 2) {
            source = rank - 1;
        } else if (axis == rank - 1) {
            source = rank - 2;
        }
        if (node->params.view.source[axis] != source || node->params.view.step[axis] != 1 ||
            tern_dim(value, axis) != tern_dim(node->inputs[0], source)) {
            return NULL;
        }
    }
    return node->inputs[0];
}

/* Returns a value without the scalars that multiply or divide it, which go into the pattern's scale. It looks
 * through views and reshapes, and emits those again on the unscaled value. */
static tern_value *peel_scales(pattern *p, tern_value *value, int peels) {
    const tern_node *node = value->producer;
    tern_function function = tern_function_of(node);
    if (!node || value->uses > 1 || peels == 0) {
        return value;
    }
    if (tern_is_rearrangement(node)) {
        tern_value *inner = peel_scales(p, node->inputs[0], peels - 1);
        return inner == node->inputs[0] ? value : TERN_EMIT(p->graph, node->op, &node->params, inner);
    }
    if (function != TERN_FN_MUL && function != TERN_FN_DIV) {
        return value;
    }
    int sides = function == TERN_FN_MUL ? 2 : 1; /* Of a quotient, only the divisor can be a scale. */
    for (int side = 0; side < sides; side++) {
        double number;
        if (!tern_is_scalar(node->inputs[1 - side], &number) || !isnormal((float)number)) {
            continue;
        }
        p->params.scale *= (float)(function == TERN_FN_DIV ? 1 / number : number);
        return peel_scales(p, node->inputs[side], peels - 1);
    }
    return value;
}

/* Returns the Q x K' matmul that some scaled scores come from. If there is none, it returns NULL and leaves the
 * pattern as it was. */
static const tern_node *match_scores(pattern *p, tern_value *scores) {
    pattern tentative = *p;
    const tern_node *matmul = tern_sole_producer(peel_scales(&tentative, scores, MOST_PEELS), TERN_OP_MATMUL);
    if (!matmul || matmul->inputs[TERN_BIAS] || matmul->inputs[TERN_RESIDUAL] ||
        tern_has_activation(&matmul->params.dense.epilogue) ||
        tern_rank(matmul->inputs[TERN_WEIGHTS]) != tern_rank(scores)) {
        return NULL;
    }
    *p = tentative;
    return matmul;
}

/* Whether a value is a scalar so low, such as -infinity, that adding it to a score gives the same scalar. */
static bool absorbs_any_score(const tern_value *value) {
    double number;
    return tern_is_scalar(value, &number) && number <= -TERN_HIDING_MASK;
}

/* Puts the filler in the place of the scores where the condition is `hides_if`. */
static void hide_scores(pattern *p, tern_value *condition, bool hides_if, tern_value *filler) {
    tern_graph *g = p->graph;
    tern_value *earlier_mask = p->mask ? p->mask : tern_real(g, 0);
    tern_value *earlier_signs = p->signs ? p->signs : tern_real(g, 1);
    if (hides_if) {
        p->mask = tern_where(g, condition, filler, earlier_mask);
        p->signs = tern_where(g, condition, tern_real(g, -1), earlier_signs);
    } else {
        p->mask = tern_where(g, condition, earlier_mask, filler);
        p->signs = tern_where(g, condition, earlier_signs, tern_real(g, -1));
    }
}

static const tern_node *match_masked_scores(pattern *p, tern_value *scores, int peels);

/* Swin reshapes the scores to add a mask for each window, and then reshapes them back. The masks so far follow. */
static const tern_node *match_reshaped_scores(pattern *p, tern_value *scores, int peels) {
    tern_graph *g = p->graph;
    tern_value *inner = scores->producer->inputs[0];
    const tern_node *matmul = peels > 0 && scores->uses == 1 ? match_masked_scores(p, inner, peels - 1) : NULL;
    if (matmul && p->mask) {
        p->mask = tern_reshape(g, tern_broadcast(g, p->mask, inner->shape), scores->shape);
    }
    if (matmul && p->signs) {
        p->signs = tern_reshape(g, tern_broadcast(g, p->signs, inner->shape), scores->shape);
    }
    return matmul;
}

/* Like match_scores(), but first looks through masks, which it gathers in the pattern. A mask is an Add, or a Where
 * that chooses between the scores and a very low number. */
static const tern_node *match_masked_scores(pattern *p, tern_value *scores, int peels) {
    tern_graph *g = p->graph;
    const tern_node *node = scores->producer;
    tern_function function = tern_function_of(node);
    if (node && node->op == TERN_OP_RESHAPE) {
        return match_reshaped_scores(p, scores, peels);
    }
    if (!node || (function != TERN_FN_ADD && function != TERN_FN_SELECT)) {
        return match_scores(p, scores);
    }
    /* The scores and the mask, in either order. A select has its condition before them. */
    tern_value *const *pair = function == TERN_FN_SELECT ? &node->inputs[1] : &node->inputs[0];
    for (int side = 0; side < 2 && peels > 0 && scores->uses == 1; side++) {
        tern_value *mask = pair[1 - side];
        if (!tern_shape_equal(&pair[side]->shape, &scores->shape)) {
            continue;
        }
        if (function == TERN_FN_SELECT && !absorbs_any_score(mask)) {
            continue;
        }
        const tern_node *matmul = match_masked_scores(p, pair[side], peels - 1);
        if (!matmul) {
            continue;
        }
        if (function == TERN_FN_SELECT) {
            hide_scores(p, node->inputs[0], side == 1, mask);
        } else {
            p->mask = p->mask ? tern_add(g, p->mask, mask) : mask;
        }
        return matmul;
    }
    return NULL;
}

/* A Where may also fill with a moderate number, such as -1e4 or -1e9. That would not absorb a later mask, and the
 * primitive has room for just one, so it must be the last mask and the only Where. */
static const tern_node *match_filled_scores(pattern *p, tern_value *scores) {
    tern_graph *g = p->graph;
    const tern_node *select = scores->uses == 1 ? tern_match(scores, TERN_FN_SELECT) : NULL;
    for (int side = 0; side < 2 && select; side++) {
        tern_value *kept = select->inputs[1 + side];
        double filler;
        if (!tern_is_scalar(select->inputs[2 - side], &filler) || !isnormal((float)filler) ||
            !tern_shape_equal(&kept->shape, &scores->shape)) {
            continue;
        }
        pattern tentative = *p;
        const tern_node *matmul = match_masked_scores(&tentative, kept, MOST_MASKING_NODES);
        if (!matmul || tentative.signs) {
            continue;
        }
        *p = tentative;
        tern_value *added = p->mask ? p->mask : tern_real(g, 0);
        tern_value *hiding = tern_real(g, TERN_HIDING_MASK);
        p->mask = tern_where(g, select->inputs[0], side == 0 ? added : hiding, side == 0 ? hiding : added);
        p->params.hides = true;
        p->params.hidden_score = (float)filler;
        return matmul;
    }
    return NULL;
}

/* Whether `test` is IsNaN(x), which the importer writes as (x == x) == 0. */
static bool is_nan_test(const tern_value *test, const tern_value *x) {
    const tern_node *negation = test->producer;
    double zero;
    if (!negation || negation->op != TERN_OP_MAP || negation->params.map.code[0].function != TERN_FN_EQUAL ||
        !tern_is_scalar(negation->inputs[1], &zero) || zero != 0) {
        return false;
    }
    const tern_node *equal = tern_match(negation->inputs[0], TERN_FN_EQUAL);
    return equal && equal->inputs[0] == x && equal->inputs[1] == x;
}

/* Emits an attention node for weights x values, if the weights are a softmax of scores. Otherwise returns NULL. */
static tern_value *match_attention(tern_graph *g, tern_value *weights, tern_value *values) {
    pattern p = {.graph = g, .params.scale = 1};
    int rank = tern_rank(weights);

    /* Some rows of weights may be set to zero: those that are NaN, or those that a condition names. */
    const tern_node *select = weights->uses == 1 ? tern_match(weights, TERN_FN_SELECT) : NULL;
    tern_value *zeroed_rows = NULL;
    double filler;
    if (select && tern_is_scalar(select->inputs[1], &filler) && filler == 0 &&
        tern_shape_equal(&select->inputs[2]->shape, &weights->shape)) {
        weights = select->inputs[2];
        p.params.zeroes_nan = is_nan_test(select->inputs[0], weights);
        if (!p.params.zeroes_nan) {
            zeroed_rows = select->inputs[0];
        }
        if (zeroed_rows && tern_dim(zeroed_rows, rank - 1) > 1) {
            return NULL;
        }
    }
    const tern_node *softmax = weights->producer;
    int uses = p.params.zeroes_nan ? 3 : 1; /* The test for NaN reads the weights twice, and the select once. */
    if (!softmax || softmax->op != TERN_OP_SOFTMAX || weights->uses != uses || softmax->params.softmax.logarithm ||
        softmax->params.softmax.axis != rank - 1) {
        return NULL;
    }
    const tern_node *matmul = match_masked_scores(&p, softmax->inputs[0], MOST_MASKING_NODES);
    if (!matmul) {
        matmul = match_filled_scores(&p, softmax->inputs[0]);
    }
    if (!matmul || !tern_shape_equal(&matmul->outputs[0]->shape, &weights->shape)) {
        return NULL;
    }

    tern_value *queries = peel_scales(&p, matmul->inputs[TERN_IN], MOST_PEELS);
    tern_value *keys = transpose(g, peel_scales(&p, matmul->inputs[TERN_WEIGHTS], MOST_PEELS));
    if (p.signs) {
        /* The primitive takes a replacement for a score as its negative; see `hides` in graph/primitive.h. */
        p.mask = tern_mul(g, p.mask, p.signs);
        p.params.hides = true;
    }
    tern_value *mask = p.mask ? tern_raise_rank(g, tern_broadcast(g, p.mask, weights->shape), ATTENTION_RANK) : NULL;
    if (!isnormal(p.params.scale)) {
        return NULL;
    }
    tern_value *result = TERN_EMIT(
        g, TERN_OP_ATTENTION, &(tern_params){.attention = p.params}, tern_raise_rank(g, queries, ATTENTION_RANK),
        tern_raise_rank(g, keys, ATTENTION_RANK), tern_raise_rank(g, values, ATTENTION_RANK), mask);
    while (tern_rank(result) > rank) {
        result = tern_pick(g, result, 0, 0);
    }
    return zeroed_rows ? tern_where(g, zeroed_rows, tern_real(g, 0), result) : result;
}

static tern_value *recognise(tern_graph *g, const tern_node *node, void *context) {
    (void)context;
    if (node->op != TERN_OP_MATMUL || node->inputs[TERN_BIAS] || node->inputs[TERN_RESIDUAL] ||
        tern_has_activation(&node->params.dense.epilogue)) {
        return NULL;
    }
    tern_value *left = node->inputs[TERN_IN];
    tern_value *right = node->inputs[TERN_WEIGHTS];
    if (tern_rank(left) > ATTENTION_RANK || tern_rank(right) != tern_rank(left)) {
        return NULL;
    }
    tern_value *result = match_attention(g, left, right);
    if (result || !untransposed(right)) {
        return result;
    }
    /* V' x W' is the transpose of W x V. */
    result = match_attention(g, untransposed(right), transpose(g, left));
    return result ? transpose(g, result) : NULL;
}

void tern_recognise_attention(tern_graph *graph) {
    tern_rewrite(graph, recognise, NULL);
}
