/* Circular and hyperbolic functions and their inverses, decomposed by identities into the few that a map has: sin, cos,
 * atan, exp, log and sqrt. Odd hyperbolic functions use a Taylor series near 0. */
#include "onnx/import/operator.h"

#include <math.h>

static tern_value *direct(onnx_call *c) {
    return tern_unary(c->graph, c->variant, c->in[0]);
}

static tern_value *tangent(onnx_call *c) {
    return tern_div(c->graph, tern_unary(c->graph, TERN_FN_SIN, c->in[0]), tern_unary(c->graph, TERN_FN_COS, c->in[0]));
}

static tern_value *one_plus(tern_graph *g, tern_value *x) {
    return tern_with(g, TERN_FN_ADD, x, 1);
}

static tern_value *one_minus(tern_graph *g, tern_value *x) {
    return tern_sub(g, tern_scalar(g, x->type, 1), x);
}

static tern_value *square_root(tern_graph *g, tern_value *x) {
    return tern_unary(g, TERN_FN_SQRT, x);
}

/* asin(x) = atan(x / sqrt((1 - x)(1 + x))). The factors keep more digits near 1 than 1 - x^2 would. */
static tern_value *arc_sine(onnx_call *c) {
    tern_graph *g = c->graph;
    tern_value *x = c->in[0];
    return tern_unary(g, TERN_FN_ATAN, tern_div(g, x, square_root(g, tern_mul(g, one_minus(g, x), one_plus(g, x)))));
}

/* acos(x) = 2 atan(sqrt((1 - x) / (1 + x))). */
static tern_value *arc_cosine(onnx_call *c) {
    tern_graph *g = c->graph;
    tern_value *half_tangent = square_root(g, tern_div(g, one_minus(g, c->in[0]), one_plus(g, c->in[0])));
    return tern_with(g, TERN_FN_MUL, tern_unary(g, TERN_FN_ATAN, half_tangent), 2);
}

/* Returns an odd function f(x), given `of_magnitude`, which is f(|x|). Logarithms and exponentials lose its digits by
 * cancellation near 0, so for |x| < 0.1 it is the Taylor series x + cubic x^3 + quintic x^5. */
static tern_value *odd_function(tern_graph *g, tern_value *x, tern_value *of_magnitude, double cubic, double quintic) {
    tern_value *square = tern_mul(g, x, x);
    tern_value *tail =
        tern_mul(g, tern_with(g, TERN_FN_ADD, tern_with(g, TERN_FN_MUL, square, quintic), cubic), square);
    tern_value *far =
        tern_where(g, tern_with(g, TERN_FN_LESS, x, 0), tern_with(g, TERN_FN_MUL, of_magnitude, -1), of_magnitude);
    return tern_where(g, tern_with(g, TERN_FN_LESS, square, 0.01), tern_mul(g, x, one_plus(g, tail)), far);
}

/* (exp(|x|) + sign * exp(-|x|)) / 2. Halving first keeps the largest results finite. */
static tern_value *mean_of_exponentials(tern_graph *g, tern_value *x, double sign) {
    tern_value *half = tern_unary(g, TERN_FN_EXP, tern_with(g, TERN_FN_SUB, tern_unary(g, TERN_FN_ABS, x), M_LN2));
    return tern_add(g, half, tern_div(g, tern_real(g, sign / 4), half));
}

static tern_value *hyperbolic_cosine(onnx_call *c) {
    return mean_of_exponentials(c->graph, c->in[0], 1);
}

static tern_value *hyperbolic_sine(onnx_call *c) {
    return odd_function(c->graph, c->in[0], mean_of_exponentials(c->graph, c->in[0], -1), 1.0 / 6, 1.0 / 120);
}

/* Returns log(x + sqrt(square)), where `square` is x^2 + 1 or x^2 - 1. From 2^24 on, the 1 is lost and the square may
 * overflow, so this takes log(x) + log(2) instead. */
static tern_value *log_of_sum_with_root(tern_graph *g, tern_value *x, tern_value *square) {
    tern_value *large = tern_with(g, TERN_FN_ADD, tern_unary(g, TERN_FN_LOG, x), M_LN2);
    tern_value *exact = tern_unary(g, TERN_FN_LOG, tern_add(g, x, square_root(g, square)));
    return tern_where(g, tern_with(g, TERN_FN_LESS, square, 0x1p24), exact, large);
}

static tern_value *inverse_hyperbolic_sine(onnx_call *c) {
    tern_graph *g = c->graph;
    tern_value *x = c->in[0];
    return odd_function(g, x, log_of_sum_with_root(g, tern_unary(g, TERN_FN_ABS, x), one_plus(g, tern_mul(g, x, x))),
                        -1.0 / 6, 3.0 / 40);
}

static tern_value *inverse_hyperbolic_cosine(onnx_call *c) {
    tern_graph *g = c->graph;
    tern_value *x = c->in[0];
    return log_of_sum_with_root(g, x, tern_mul(g, tern_with(g, TERN_FN_SUB, x, 1), one_plus(g, x)));
}

/* atanh(x) = log((1 + x) / (1 - x)) / 2. */
static tern_value *inverse_hyperbolic_tangent(onnx_call *c) {
    tern_graph *g = c->graph;
    tern_value *magnitude = tern_unary(g, TERN_FN_ABS, c->in[0]);
    tern_value *doubled = tern_unary(g, TERN_FN_LOG, tern_div(g, one_plus(g, magnitude), one_minus(g, magnitude)));
    return odd_function(g, c->in[0], tern_with(g, TERN_FN_MUL, doubled, 0.5), 1.0 / 3, 1.0 / 5);
}

const onnx_operator tern_onnx_trigonometry[] = {
    {"Acos", 1, arc_cosine, 0, NULL},
    {"Acosh", 1, inverse_hyperbolic_cosine, 0, NULL},
    {"Asin", 1, arc_sine, 0, NULL},
    {"Asinh", 1, inverse_hyperbolic_sine, 0, NULL},
    {"Atan", 1, direct, TERN_FN_ATAN, NULL},
    {"Atanh", 1, inverse_hyperbolic_tangent, 0, NULL},
    {"Cos", 1, direct, TERN_FN_COS, NULL},
    {"Cosh", 1, hyperbolic_cosine, 0, NULL},
    {"Sin", 1, direct, TERN_FN_SIN, NULL},
    {"Sinh", 1, hyperbolic_sine, 0, NULL},
    {"Tan", 1, tangent, 0, NULL},
    {0},
};
