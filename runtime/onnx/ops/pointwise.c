/* Arithmetic, comparisons, casts and activations. Each becomes one or a few `map` nodes, which a pass later fuses.
 * Where operators share a lowering, the variant is the tern_function to apply. */
#include "onnx/import/operator.h"

#include <math.h>

static tern_value *identity(onnx_call *c) {
    return c->in[0];
}

static tern_value *unary(onnx_call *c) {
    return tern_unary(c->graph, c->variant, c->in[0]);
}

/* The magnitude of a type's lowest integer overflows, so the result is wrapped. */
static tern_value *absolute(onnx_call *c) {
    return tern_wrap(c->graph, unary(c));
}

static tern_value *round_to_integer(onnx_call *c) {
    return tern_is_real(c->in[0]) ? unary(c) : c->in[0];
}

/* Returns the size of a fixed axis, longer than 1, that broadcasting pairs with the counted axis of `counted`; or 0 if
 * no input has one. */
static int64_t fixed_size_opposite(const onnx_call *c, const tern_value *counted) {
    for (int i = 0; i < c->node->input_count; i++) {
        const tern_value *other = c->in[i];
        int axis = other ? counted->count_axis + tern_rank(other) - tern_rank(counted) : -1;
        if (axis >= 0 && tern_dim(other, axis) > 1 && !(other->count && other->count_axis == axis)) {
            return tern_dim(other, axis);
        }
    }
    return 0;
}

/* Rows whose number depends on the data can meet a fixed number of rows only if there are as many, or just one, which
 * is then repeated. This gives such inputs the fixed number, whatever their capacity. */
static void fit_counted_inputs(onnx_call *c) {
    tern_graph *g = c->graph;
    for (int i = 0; i < c->node->input_count; i++) {
        tern_value *x = c->in[i];
        int64_t size = x && x->count ? fixed_size_opposite(c, x) : 0;
        if (size == 0) {
            continue;
        }
        tern_value *is_single = tern_with(g, TERN_FN_EQUAL, x->count, 1);
        tern_value *rows = tern_where(g, is_single, tern_integer(g, 0), tern_iota(g, size, 0, 1));
        tern_value *has_too_many = tern_less(g, tern_integer(g, size), x->count);
        rows = tern_where(g, has_too_many, x->count, rows);
        c->in[i] = tern_take(g, x, tern_checked_rows(g, rows, x), x->count_axis);
    }
}

static tern_value *binary(onnx_call *c) {
    fit_counted_inputs(c);
    return tern_binary(c->graph, c->variant, c->in[0], c->in[1]);
}

/* There is no function for "greater", so a > b is b < a. */
static tern_value *swapped_binary(onnx_call *c) {
    fit_counted_inputs(c);
    return tern_binary(c->graph, c->variant, c->in[1], c->in[0]);
}

/* A binary function whose integer result may overflow its type. */
static tern_value *arithmetic(onnx_call *c) {
    return tern_wrap(c->graph, binary(c));
}

static tern_value *variadic(onnx_call *c) {
    fit_counted_inputs(c);
    tern_value *result = c->in[0];
    for (int i = 1; i < c->node->input_count; i++) {
        result = tern_binary(c->graph, c->variant, result, c->in[i]);
    }
    return result;
}

static tern_value *mean(onnx_call *c) {
    return tern_with(c->graph, TERN_FN_DIV, variadic(c), c->node->input_count);
}

static tern_value *modulo(onnx_call *c) {
    fit_counted_inputs(c);
    return tern_binary(c->graph, tern_onnx_int(c, "fmod", 0) ? TERN_FN_FMOD : TERN_FN_MOD, c->in[0], c->in[1]);
}

static tern_value *power(onnx_call *c) {
    fit_counted_inputs(c);
    tern_graph *g = c->graph;
    tern_value *x = c->in[0];
    tern_value *y = c->in[1];
    double exponent;
    if (tern_is_scalar(y, &exponent) && (exponent == 2 || exponent == 3)) {
        x = tern_raise_rank(g, x, tern_rank(y));
        tern_value *square = tern_wrap(g, tern_mul(g, x, x));
        return exponent == 2 ? square : tern_wrap(g, tern_mul(g, square, x));
    }
    if (!tern_is_real(x) && !tern_is_real(y)) {
        return tern_wrap(g, tern_binary(g, TERN_FN_POW, x, y));
    }
    tern_type type = x->type == TERN_FLOAT64 || y->type == TERN_FLOAT64 ? TERN_FLOAT64 : TERN_FLOAT32;
    return tern_cast_exactly(g, tern_binary(g, TERN_FN_POW, tern_cast(g, x, type), tern_cast(g, y, type)), x->type);
}

static tern_value *negate(onnx_call *c) {
    return tern_wrap(c->graph, tern_with(c->graph, TERN_FN_MUL, c->in[0], -1));
}

static tern_value *reciprocal(onnx_call *c) {
    return tern_div(c->graph, tern_scalar(c->graph, c->in[0]->type, 1), c->in[0]);
}

static tern_value *sign(onnx_call *c) {
    tern_graph *g = c->graph;
    tern_value *x = c->in[0];
    tern_value *zero = tern_scalar(g, x->type, 0);
    tern_value *not_positive = tern_where(g, tern_less(g, x, zero), tern_scalar(g, x->type, -1), x);
    return tern_where(g, tern_less(g, zero, x), tern_scalar(g, x->type, 1), not_positive);
}

static tern_value *logical_not(onnx_call *c) {
    return tern_with(c->graph, TERN_FN_EQUAL, c->in[0], 0);
}

static tern_value *bitwise_not(onnx_call *c) {
    return tern_wrap(c->graph, tern_with(c->graph, TERN_FN_XOR, c->in[0], -1));
}

static tern_value *bit_shift(onnx_call *c) {
    c->variant = tern_onnx_choice(c, "direction", "LEFT RIGHT") ? TERN_FN_SHIFT_RIGHT : TERN_FN_SHIFT_LEFT;
    return arithmetic(c);
}

static tern_value *is_nan(onnx_call *c) {
    return tern_with(c->graph, TERN_FN_EQUAL, tern_binary(c->graph, TERN_FN_EQUAL, c->in[0], c->in[0]), 0);
}

/* Nothing equals NaN, so comparing with it switches off the sign that is not wanted. */
static tern_value *is_infinite(onnx_call *c) {
    tern_graph *g = c->graph;
    tern_value *x = tern_cast(g, c->in[0], TERN_FLOAT32);
    return tern_binary(g, TERN_FN_OR,
                       tern_with(g, TERN_FN_EQUAL, x, tern_onnx_int(c, "detect_positive", 1) ? INFINITY : NAN),
                       tern_with(g, TERN_FN_EQUAL, x, tern_onnx_int(c, "detect_negative", 1) ? -INFINITY : NAN));
}

/* PyTorch writes expand() as Where(Equal(shape, -1), 1, shape). A shape that holds a count must come through that
 * with its elements still traceable, so both operators look at such short lists one element at a time. */
static bool may_be_shape(const tern_value *list) {
    return !list->constant && !list->count && !tern_is_real(list) && tern_rank(list) == 1 &&
           tern_elements(list) <= TERN_MAX_RANK;
}

/* Whether `list` is a constant of integers with the shape of `like`. */
static bool is_fixed_list(const tern_value *list, const tern_value *like) {
    return list->constant && !list->count && !tern_is_real(list) && tern_shape_equal(&list->shape, &like->shape);
}

static tern_value *equal(onnx_call *c) {
    const tern_value *list = c->in[0];
    if (!may_be_shape(list) || !is_fixed_list(c->in[1], list)) {
        return binary(c);
    }
    int64_t answers[TERN_MAX_RANK];
    for (int64_t i = 0; i < tern_elements(list); i++) {
        tern_index index = tern_index_at(&list->shape, i);
        const tern_value *source = tern_trace_element(list, &index);
        int64_t other = tern_array_integer(c->in[1]->constant, &i);
        bool is_known_unequal = source->capacity && other < 0; /* No count is negative. */
        if (!source->constant && !is_known_unequal) {
            return binary(c);
        }
        answers[i] = source->constant && tern_array_integer(source->constant, index.at) == other;
    }
    return tern_retype(c->graph, tern_integers(c->graph, answers, (int)tern_elements(list)), TERN_BOOL);
}

static tern_value *where(onnx_call *c) {
    fit_counted_inputs(c);
    tern_value *list = c->in[2];
    tern_value *elements[TERN_MAX_RANK];
    if (!may_be_shape(list) || !is_fixed_list(c->in[0], list) || !is_fixed_list(c->in[1], list)) {
        return tern_where(c->graph, c->in[0], c->in[1], list);
    }
    for (int64_t i = 0; i < tern_elements(list); i++) {
        tern_value *chosen = tern_array_integer(c->in[0]->constant, &i) ? c->in[1] : list;
        elements[i] = tern_slice(c->graph, chosen, 0, i, 1, 1);
    }
    return tern_concat(c->graph, elements, (int)tern_elements(list), 0);
}

static tern_value *cast(onnx_call *c) {
    return tern_cast(c->graph, c->in[0], tern_onnx_type(c, "to", TERN_TYPE_UNKNOWN));
}

static tern_value *cast_like(onnx_call *c) {
    return tern_cast(c->graph, c->in[0], c->in[1]->type);
}

/* At inference, Dropout is the identity, and its mask is all ones. A training_mode that is not known at load is taken
 * to be true. */
static tern_value *dropout(onnx_call *c) {
    double training = 0;
    double ratio = 0.5;
    if (c->in[2] && !tern_is_scalar(c->in[2], &training)) {
        training = 1;
    }
    if (c->in[1]) {
        tern_is_scalar(c->in[1], &ratio);
    }
    if (training != 0 && ratio != 0) {
        tern_onnx_refuse_training(c);
    }
    c->out[1] =
        tern_broadcast(c->graph, tern_scalar(c->graph, c->opset < 10 ? c->in[0]->type : TERN_BOOL, 1), c->in[0]->shape);
    return c->in[0];
}

/* Exporters write "no bound" as the ends of int64, which devices cannot hold. `bound` may be NULL. */
static tern_value *bound_within_int32(tern_graph *g, tern_value *bound) {
    bool is_constant_integer = bound && bound->constant && !tern_is_real(bound);
    return is_constant_integer ? tern_clip(g, bound, INT32_MIN, INT32_MAX) : bound;
}

static tern_value *clip(onnx_call *c) {
    tern_graph *g = c->graph;
    tern_value *x = c->in[0];
    tern_value *low = c->in[1];
    tern_value *high = c->in[2];
    if (tern_is_real(x) && !low) {
        low = tern_real(g, tern_onnx_real(c, "min", -INFINITY));
    }
    if (tern_is_real(x) && !high) {
        high = tern_real(g, tern_onnx_real(c, "max", INFINITY));
    }
    if (!tern_is_real(x) && !x->constant) {
        low = bound_within_int32(g, low);
        high = bound_within_int32(g, high);
    }
    if (low && high) {
        return tern_apply(g, TERN_FN_CLAMP, x, low, high);
    }
    if (low) {
        return tern_binary(g, TERN_FN_MAX, x, low);
    }
    return high ? tern_binary(g, TERN_FN_MIN, x, high) : x;
}

static tern_value *relu(onnx_call *c) {
    return tern_is_real(c->in[0]) ? tern_clip(c->graph, c->in[0], 0, INFINITY)
                                  : tern_with(c->graph, TERN_FN_MAX, c->in[0], 0);
}

static tern_value *leaky_relu(onnx_call *c) {
    return tern_with(c->graph, TERN_FN_LEAKY_RELU, c->in[0], tern_onnx_real(c, "alpha", 0.01F));
}

static tern_value *thresholded_relu(onnx_call *c) {
    tern_graph *g = c->graph;
    return tern_where(g, tern_less(g, tern_real(g, tern_onnx_real(c, "alpha", 1)), c->in[0]), c->in[0],
                      tern_real(g, 0));
}

static tern_value *shrink(onnx_call *c) {
    tern_graph *g = c->graph;
    tern_value *x = tern_cast(g, c->in[0], TERN_FLOAT32);
    float bias = tern_onnx_real(c, "bias", 0);
    float threshold = tern_onnx_real(c, "lambd", 0.5F);
    tern_value *above =
        tern_where(g, tern_less(g, tern_real(g, threshold), x), tern_with(g, TERN_FN_SUB, x, bias), tern_real(g, 0));
    tern_value *is_below = tern_with(g, TERN_FN_LESS, x, -threshold);
    tern_value *below = tern_with(g, TERN_FN_ADD, x, bias);
    return tern_cast_exactly(g, tern_where(g, is_below, below, above), c->in[0]->type);
}

static tern_value *hard_sigmoid(onnx_call *c) {
    tern_graph *g = c->graph;
    tern_value *scaled = tern_with(g, TERN_FN_MUL, c->in[0], tern_onnx_real(c, "alpha", 0.2F));
    return tern_clip(g, tern_with(g, TERN_FN_ADD, scaled, tern_onnx_real(c, "beta", 0.5F)), 0, 1);
}

/* Returns x where it is not negative, and alpha * (exp(exponent) - 1) elsewhere. */
static tern_value *exponential_unit(tern_graph *g, tern_value *x, tern_value *exponent, float alpha) {
    tern_value *curve =
        tern_with(g, TERN_FN_MUL, tern_with(g, TERN_FN_SUB, tern_unary(g, TERN_FN_EXP, exponent), 1), alpha);
    return tern_where(g, tern_with(g, TERN_FN_LESS, x, 0), curve, x);
}

static tern_value *elu(onnx_call *c) {
    return exponential_unit(c->graph, c->in[0], c->in[0], tern_onnx_real(c, "alpha", 1));
}

static tern_value *celu(onnx_call *c) {
    float alpha = tern_onnx_real(c, "alpha", 1);
    return exponential_unit(c->graph, c->in[0], tern_with(c->graph, TERN_FN_DIV, c->in[0], alpha), alpha);
}

static tern_value *selu(onnx_call *c) {
    tern_value *unit = exponential_unit(c->graph, c->in[0], c->in[0], tern_onnx_real(c, "alpha", 1.6732632F));
    return tern_with(c->graph, TERN_FN_MUL, unit, tern_onnx_real(c, "gamma", 1.050701F));
}

static tern_value *softsign(onnx_call *c) {
    return tern_div(c->graph, c->in[0],
                    tern_with(c->graph, TERN_FN_ADD, tern_unary(c->graph, TERN_FN_ABS, c->in[0]), 1));
}

static tern_value *swish(onnx_call *c) {
    tern_graph *g = c->graph;
    tern_value *x = c->in[0];
    float alpha = tern_onnx_real(c, "alpha", 1);
    return tern_mul(g, x, tern_unary(g, TERN_FN_SIGMOID, alpha == 1 ? x : tern_with(g, TERN_FN_MUL, x, alpha)));
}

static tern_value *gelu(onnx_call *c) {
    bool is_by_tanh = tern_onnx_choice(c, "approximate", "none tanh") == 1;
    return tern_unary(c->graph, is_by_tanh ? TERN_FN_GELU_TANH : TERN_FN_GELU, c->in[0]);
}

const onnx_operator tern_onnx_pointwise[] = {
    {"Abs", 1, absolute, TERN_FN_ABS, NULL},
    {"Add", 2, arithmetic, TERN_FN_ADD, NULL},
    {"And", 2, binary, TERN_FN_AND, NULL},
    {"BitShift", 2, bit_shift, 0, NULL},
    {"BitwiseAnd", 2, binary, TERN_FN_AND, NULL},
    {"BitwiseNot", 1, bitwise_not, 0, NULL},
    {"BitwiseOr", 2, binary, TERN_FN_OR, NULL},
    {"BitwiseXor", 2, binary, TERN_FN_XOR, NULL},
    {"Cast", 1, cast, 0, NULL},
    {"CastLike", 2, cast_like, 0, NULL},
    {"Ceil", 1, round_to_integer, TERN_FN_CEIL, NULL},
    {"Celu", 1, celu, 0, NULL},
    {"Clip", 1, clip, 0, NULL},
    {"Div", 2, arithmetic, TERN_FN_DIV, "Integer division by 0 gives 0"},
    {"Dropout", 1, dropout, 0, "Not in training mode"},
    {"Elu", 1, elu, 0, NULL},
    {"Equal", 2, equal, TERN_FN_EQUAL, NULL},
    {"Erf", 1, unary, TERN_FN_ERF, NULL},
    {"Exp", 1, unary, TERN_FN_EXP, NULL},
    {"Floor", 1, round_to_integer, TERN_FN_FLOOR, NULL},
    {"Gelu", 1, gelu, 0, NULL},
    {"Greater", 2, swapped_binary, TERN_FN_LESS, NULL},
    {"GreaterOrEqual", 2, swapped_binary, TERN_FN_LESS_EQUAL, NULL},
    {"HardSigmoid", 1, hard_sigmoid, 0, NULL},
    {"HardSwish", 1, unary, TERN_FN_HARD_SWISH, NULL},
    {"Identity", 1, identity, 0, NULL},
    {"IsInf", 1, is_infinite, 0, NULL},
    {"IsNaN", 1, is_nan, 0, NULL},
    {"LeakyRelu", 1, leaky_relu, 0, NULL},
    {"Less", 2, binary, TERN_FN_LESS, NULL},
    {"LessOrEqual", 2, binary, TERN_FN_LESS_EQUAL, NULL},
    {"Log", 1, unary, TERN_FN_LOG, NULL},
    {"Max", ONNX_ALL_INPUTS, variadic, TERN_FN_MAX, NULL},
    {"Mean", ONNX_ALL_INPUTS, mean, TERN_FN_ADD, NULL},
    {"Min", ONNX_ALL_INPUTS, variadic, TERN_FN_MIN, NULL},
    {"Mish", 1, unary, TERN_FN_MISH, NULL},
    {"Mod", 2, modulo, 0, "Integer division by 0 gives 0"},
    {"Mul", 2, arithmetic, TERN_FN_MUL, NULL},
    {"Neg", 1, negate, 0, NULL},
    {"Not", 1, logical_not, 0, NULL},
    {"Or", 2, binary, TERN_FN_OR, NULL},
    {"Pow", 2, power, 0, NULL},
    {"PRelu", 2, binary, TERN_FN_LEAKY_RELU, NULL},
    {"Reciprocal", 1, reciprocal, 0, NULL},
    {"Relu", 1, relu, 0, NULL},
    {"Round", 1, round_to_integer, TERN_FN_ROUND, NULL},
    {"Selu", 1, selu, 0, NULL},
    {"Shrink", 1, shrink, 0, "Integers pass through FP32"},
    {"Sigmoid", 1, unary, TERN_FN_SIGMOID, NULL},
    {"Sign", 1, sign, 0, NULL},
    {"Softplus", 1, unary, TERN_FN_SOFTPLUS, NULL},
    {"Softsign", 1, softsign, 0, NULL},
    {"Sqrt", 1, unary, TERN_FN_SQRT, NULL},
    {"Sub", 2, arithmetic, TERN_FN_SUB, NULL},
    {"Sum", ONNX_ALL_INPUTS, variadic, TERN_FN_ADD, NULL},
    {"Swish", 1, swish, 0, NULL},
    {"Tanh", 1, unary, TERN_FN_TANH, NULL},
    {"ThresholdedRelu", 1, thresholded_relu, 0, NULL},
    {"Where", 3, where, 0, NULL},
    {"Xor", 2, binary, TERN_FN_XOR, NULL},
    {0},
};
