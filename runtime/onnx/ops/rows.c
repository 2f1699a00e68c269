/* Reductions, softmax and cumulative sums and products. The primitives work along one axis, so neighbouring axes are
 * merged first. A set of axes is a bit mask. Rows past a count are filled with the reduction's identity. */
#include "onnx/import/operator.h"

#include <float.h>
#include <math.h>

static unsigned reduced_axes(const onnx_call *c) {
    onnx_list axes = tern_onnx_list(c, "axes", 1);
    if (axes.count || tern_onnx_int(c, "noop_with_empty_axes", 0)) {
        return tern_onnx_axis_set(c, axes, tern_rank(c->in[0]));
    }
    return (1U << tern_rank(c->in[0])) - 1;
}

tern_value *tern_onnx_fill_for(const onnx_call *c, tern_value *x, tern_reduction kind) {
    double filler = kind == TERN_REDUCE_PRODUCT ? 1 : 0;
    /* Devices hold 64-bit integers in 32 bits, so their extremes are those of int32. */
    bool has_64_bits = x->type == TERN_INT64 || x->type == TERN_UINT64;
    if (kind == TERN_REDUCE_MAX || kind == TERN_REDUCE_ARG_MAX) {
        filler = tern_is_real(x) ? -INFINITY : (double)tern_max(tern_type_lowest(x->type), INT32_MIN);
    }
    if (kind == TERN_REDUCE_MIN || kind == TERN_REDUCE_ARG_MIN) {
        if (tern_is_real(x)) {
            filler = INFINITY;
        } else {
            filler = has_64_bits ? INT32_MAX : (double)tern_type_highest(x->type);
        }
    }
    return tern_fill_unused_rows(c->graph, x, filler);
}

/* Reduces a set of axes, and keeps them with a size of 1. Each run of neighbouring axes is one reduction. A mean over
 * counted rows divides by the count, not by the capacity. */
static tern_value *reduce_axes(const onnx_call *c, tern_value *x, tern_reduction kind, unsigned axes) {
    if (x->count && axes >> x->count_axis & 1) {
        tern_value *rows = tern_cast(c->graph, tern_pick(c->graph, x->count, 0, 0), TERN_FLOAT32);
        int axis = x->count_axis;
        x = tern_onnx_fill_for(c, x, kind);
        if (kind == TERN_REDUCE_MEAN) {
            x = tern_div(c->graph, tern_reduce(c->graph, x, TERN_REDUCE_SUM, axis), rows);
        }
    }
    for (int begin = 0; begin < tern_rank(x); begin++) {
        tern_shape ones = {0};
        while (axes >> (begin + ones.rank) & 1) {
            ones.dims[ones.rank++] = 1;
        }
        if (!ones.rank) {
            continue;
        }
        x = tern_reduce(c->graph, tern_merge_axes(c->graph, x, begin, begin + ones.rank), kind, begin);
        if (kind == TERN_REDUCE_SUM || kind == TERN_REDUCE_PRODUCT) {
            x = tern_wrap(c->graph, x);
        }
        x = tern_split_axis(c->graph, x, begin, ones);
        begin += ones.rank;
    }
    return x;
}

static tern_value *reduce_over(const onnx_call *c, tern_value *x, tern_reduction kind) {
    return reduce_axes(c, x, kind, reduced_axes(c));
}

/* Removes the reduced axes, unless keepdims is set. */
static tern_value *drop_axes(const onnx_call *c, tern_value *x, unsigned axes) {
    for (int axis = tern_rank(x) - 1; axis >= 0 && !tern_onnx_int(c, "keepdims", 1); axis--) {
        if (axes >> axis & 1) {
            x = tern_pick(c->graph, x, axis, 0);
        }
    }
    return x;
}

static tern_value *cast_and_drop_axes(const onnx_call *c, tern_value *x) {
    return drop_axes(c, tern_cast_exactly(c->graph, x, c->in[0]->type), reduced_axes(c));
}

static tern_value *as_real(const onnx_call *c) {
    return tern_is_real(c->in[0]) ? c->in[0] : tern_cast(c->graph, c->in[0], TERN_FLOAT32);
}

/* Models mask values out of a minimum with Where(condition, x, INT64_MAX), and likewise out of a maximum. Devices hold
 * integers in 32 bits, so the sentinel is replaced by the extreme of int32, which masks as well. If every value is
 * masked, the result is pushed one past that extreme, so that the run reports an integer overflow. Returns NULL if the
 * input is not of this form. */
static tern_value *reduce_with_int64_sentinel(const onnx_call *c) {
    tern_graph *g = c->graph;
    const tern_node *where = c->in[0]->producer;
    int sign = 0; /* Of a sentinel. Other reductions have none. */
    if (c->variant == TERN_REDUCE_MIN) {
        sign = 1;
    } else if (c->variant == TERN_REDUCE_MAX) {
        sign = -1;
    }
    if (c->in[0]->type != TERN_INT64 || !where || where->op != TERN_OP_MAP ||
        where->params.map.code[0].function != TERN_FN_SELECT) {
        return NULL;
    }
    for (int branch = 1; branch <= 2; branch++) {
        double sentinel;
        if (!tern_is_scalar(where->inputs[branch], &sentinel) || sentinel * sign <= -(double)INT32_MIN) {
            continue;
        }
        tern_value *operands[] = {NULL, where->inputs[1], where->inputs[2]};
        operands[branch] = tern_integer(g, sign > 0 ? INT32_MAX : INT32_MIN);
        tern_value *x = tern_where(g, where->inputs[0], operands[1], operands[2]);
        tern_value *masked_if_true = tern_integer(g, branch == 1 ? 1 : 0);
        tern_value *masked_if_false = tern_integer(g, branch == 2 ? 1 : 0);
        tern_value *masked = tern_where(g, where->inputs[0], masked_if_true, masked_if_false);
        tern_value *all_masked = reduce_over(c, tern_broadcast(g, masked, x->shape), TERN_REDUCE_MIN);
        return tern_wrap(g, tern_add(g, reduce_over(c, x, c->variant), tern_with(g, TERN_FN_MUL, all_masked, sign)));
    }
    return NULL;
}

/* Returns how many elements each result is reduced from. */
static tern_value *count_terms(const onnx_call *c, const tern_value *x) {
    tern_graph *g = c->graph;
    unsigned axes = reduced_axes(c);
    tern_value *terms = tern_integer(g, 1);
    for (int axis = 0; axis < tern_rank(x); axis++) {
        if (axes >> axis & 1) {
            terms = tern_mul(g, terms, tern_pick(g, tern_length(g, x, axis), 0, 0));
        }
    }
    return terms;
}

/* Returns the exact mean of integers, rounded towards zero. Their sum may overflow 32 bits, so what is summed is each
 * term's distance from an estimate made in reals. */
static tern_value *integer_mean(const onnx_call *c) {
    const double largest_estimate = 0x1p31 - 128; /* The last FP32 number that fits. */
    tern_graph *g = c->graph;
    tern_value *x = tern_cast(g, c->in[0], TERN_INT64);
    tern_value *terms = count_terms(c, x);
    tern_value *real_mean = reduce_over(c, as_real(c), TERN_REDUCE_MEAN);
    tern_value *estimate = tern_cast(g, tern_clip(g, real_mean, -largest_estimate, largest_estimate), TERN_INT64);
    tern_value *excess = reduce_over(c, tern_wrap(g, tern_sub(g, x, estimate)), TERN_REDUCE_SUM);
    tern_value *whole = tern_add(g, estimate, tern_div(g, excess, terms));

    /* If what is left over has the other sign, the true mean is nearer to zero than `whole`. */
    tern_value *sign_of_rest = tern_clip(g, tern_binary(g, TERN_FN_FMOD, excess, terms), -1, 1);
    tern_value *is_too_far = tern_with(g, TERN_FN_LESS, tern_mul(g, tern_clip(g, whole, -1, 1), sign_of_rest), 0);
    return tern_where(g, is_too_far, tern_add(g, whole, sign_of_rest), whole);
}

static tern_value *reduce(onnx_call *c) {
    if (c->variant == TERN_REDUCE_MEAN && !tern_is_real(c->in[0]) && tern_elements(c->in[0]) > 0) {
        return cast_and_drop_axes(c, integer_mean(c));
    }
    tern_value *extreme = reduce_with_int64_sentinel(c);
    if (extreme) {
        return cast_and_drop_axes(c, extreme);
    }
    tern_value *x = c->variant == TERN_REDUCE_MEAN ? as_real(c) : c->in[0];
    tern_value *result = reduce_over(c, x, c->variant);
    if (!tern_is_real(x) && tern_elements(x) == 0 && tern_type_size(x->type) < 8) { /* The identity is that of int64. */
        result = tern_clip(c->graph, result, (double)tern_type_lowest(x->type), (double)tern_type_highest(x->type));
    }
    return cast_and_drop_axes(c, result);
}

static tern_value *sum_of_squares(const onnx_call *c, tern_value *x) {
    return reduce_over(c, tern_wrap(c->graph, tern_mul(c->graph, x, x)), TERN_REDUCE_SUM);
}

static tern_value *reduce_sum_square(onnx_call *c) {
    return cast_and_drop_axes(c, sum_of_squares(c, c->in[0]));
}

static tern_value *reduce_l1(onnx_call *c) {
    tern_value *magnitudes = tern_wrap(c->graph, tern_unary(c->graph, TERN_FN_ABS, c->in[0]));
    return cast_and_drop_axes(c, reduce_over(c, magnitudes, TERN_REDUCE_SUM));
}

static tern_value *reduce_l2(onnx_call *c) {
    return cast_and_drop_axes(c, tern_unary(c->graph, TERN_FN_SQRT, sum_of_squares(c, as_real(c))));
}

static tern_value *reduce_log_sum(onnx_call *c) {
    return cast_and_drop_axes(c, tern_unary(c->graph, TERN_FN_LOG, reduce_over(c, as_real(c), TERN_REDUCE_SUM)));
}

/* The log-sum-exp trick: subtracting the maximum keeps exp from overflowing. The maximum is clipped so that an infinite
 * one does not give inf - inf. */
static tern_value *reduce_log_sum_exp(onnx_call *c) {
    tern_graph *g = c->graph;
    tern_value *x = as_real(c);
    tern_value *peak = tern_clip(g, reduce_over(c, x, TERN_REDUCE_MAX), -FLT_MAX, FLT_MAX);
    tern_value *sum = reduce_over(c, tern_unary(g, TERN_FN_EXP, tern_sub(g, x, peak)), TERN_REDUCE_SUM);
    return cast_and_drop_axes(c, tern_add(g, tern_unary(g, TERN_FN_LOG, sum), peak));
}

/* MeanVarianceNormalization: (x - mean) / (standard deviation + 1e-9). */
static tern_value *standardise(onnx_call *c) {
    tern_graph *g = c->graph;
    static const int64_t all_but_channels[] = {0, 2, 3};
    onnx_list list = tern_onnx_list(c, "axes", -1);
    if (!list.count) {
        list = (onnx_list){TERN_COUNT(all_but_channels), all_but_channels};
    }
    unsigned axes = tern_onnx_axis_set(c, list, tern_rank(c->in[0]));
    tern_value *centred = tern_sub(g, c->in[0], reduce_axes(c, c->in[0], TERN_REDUCE_MEAN, axes));
    tern_value *variance = reduce_axes(c, tern_mul(g, centred, centred), TERN_REDUCE_MEAN, axes);
    return tern_div(g, centred, tern_with(g, TERN_FN_ADD, tern_unary(g, TERN_FN_SQRT, variance), 1e-9));
}

/* ArgMax and ArgMin. The primitive takes the first of equal values, so select_last_index reverses the axis. */
static tern_value *arg_extreme(onnx_call *c) {
    tern_graph *g = c->graph;
    int axis = tern_onnx_axis(c, 0);
    bool last = tern_onnx_int(c, "select_last_index", 0);
    bool is_counted = c->in[0]->count && c->in[0]->count_axis == axis && !last;
    tern_value *x = is_counted ? tern_onnx_fill_for(c, c->in[0], c->variant) : c->in[0];
    tern_value *position = tern_reduce(g, last ? tern_reverse(g, x, axis) : x, c->variant, axis);
    if (last) {
        position = tern_sub(g, tern_integer(g, tern_dim(c->in[0], axis) - 1), position);
    }
    return drop_axes(c, position, 1U << axis);
}

enum { SOFTMAX, LOG_SOFTMAX, HARDMAX };

/* Softmax, LogSoftmax and Hardmax. Before opset 13, they work on all the axes from `axis` on, as one. */
static tern_value *softmax(onnx_call *c) {
    tern_graph *g = c->graph;
    int axis = tern_onnx_axis(c, c->opset < 13 ? 1 : -1);
    tern_value *x = c->opset < 13 ? tern_merge_axes(g, c->in[0], axis, tern_rank(c->in[0])) : c->in[0];
    tern_value *count = x->count && x->count_axis == axis ? x->count : NULL;
    if (count) {
        x = tern_onnx_fill_for(c, x, TERN_REDUCE_MAX);
    }
    if (c->variant == HARDMAX) {
        tern_value *best = tern_reduce(g, x, TERN_REDUCE_ARG_MAX, axis);
        tern_value *position = tern_iota(g, tern_dim(x, axis), axis, tern_rank(x));
        x = tern_cast(g, tern_binary(g, TERN_FN_EQUAL, best, position), x->type);
    } else {
        x = TERN_EMIT(g, TERN_OP_SOFTMAX, (&(tern_params){.softmax = {axis, c->variant == LOG_SOFTMAX}}), x);
    }
    return tern_reshape(g, count ? tern_recount(g, x, count, axis) : x, c->in[0]->shape);
}

/* CumSum and CumProd. An exclusive scan is an inclusive one of the input shifted by one, with the identity in front. */
static tern_value *cumulative(onnx_call *c) {
    tern_graph *g = c->graph;
    int axis = tern_onnx_check_axis(c, tern_onnx_fixed_integer(c, 1), tern_rank(c->in[0]));
    bool reverse = tern_onnx_int(c, "reverse", 0);
    tern_value *x = reverse ? tern_reverse(g, c->in[0], axis) : c->in[0];
    tern_value *count = x->count && x->count_axis == axis ? x->count : NULL;
    if (count) {
        x = tern_onnx_fill_for(c, x, c->variant);
    }
    if (tern_onnx_int(c, "exclusive", 0) && tern_elements(x)) {
        tern_pad_params shift = {0};
        shift.before[axis] = 1;
        double identity = c->variant == TERN_REDUCE_PRODUCT ? 1 : 0;
        x = tern_onnx_pad_with(c, tern_slice(g, x, axis, 0, tern_dim(x, axis) - 1, 1), shift, identity);
    }
    x = tern_wrap(g, TERN_EMIT(g, TERN_OP_SCAN, (&(tern_params){.scan = {axis, c->variant}}), x));
    if (count) {
        x = tern_recount(g, x, count, axis);
    }
    return reverse ? tern_reverse(g, x, axis) : x;
}

const onnx_operator tern_onnx_rows[] = {
    {"ArgMax", 1, arg_extreme, TERN_REDUCE_ARG_MAX, NULL},
    {"ArgMin", 1, arg_extreme, TERN_REDUCE_ARG_MIN, NULL},
    {"CumProd", 2, cumulative, TERN_REDUCE_PRODUCT, NULL},
    {"CumSum", 2, cumulative, TERN_REDUCE_SUM, NULL},
    {"Hardmax", 1, softmax, HARDMAX, NULL},
    {"LogSoftmax", 1, softmax, LOG_SOFTMAX, NULL},
    {"MeanVarianceNormalization", 1, standardise, 0, NULL},
    {"ReduceL1", 1, reduce_l1, 0, NULL},
    {"ReduceL2", 1, reduce_l2, 0, NULL},
    {"ReduceLogSum", 1, reduce_log_sum, 0, NULL},
    {"ReduceLogSumExp", 1, reduce_log_sum_exp, 0, NULL},
    {"ReduceMax", 1, reduce, TERN_REDUCE_MAX, NULL},
    {"ReduceMean", 1, reduce, TERN_REDUCE_MEAN, NULL},
    {"ReduceMin", 1, reduce, TERN_REDUCE_MIN, NULL},
    {"ReduceProd", 1, reduce, TERN_REDUCE_PRODUCT, NULL},
    {"ReduceSum", 1, reduce, TERN_REDUCE_SUM, NULL},
    {"ReduceSumSquare", 1, reduce_sum_square, 0, NULL},
    {"Softmax", 1, softmax, SOFTMAX, NULL},
    {0},
};
