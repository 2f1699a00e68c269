/* Recognises activations of the form x * gate(x):
 *     SiLU         x * sigmoid(x)
 *     Mish         x * tanh(softplus(x))
 *     GELU         x * (0.5 * erf(x / sqrt(2)) + 0.5)
 *     GELU by tanh x * (0.5 * tanh(sqrt(2 / pi) * (x + 0.044715 x^3)) + 0.5)
 *     hard-swish   x * clamp(x / 6 + 0.5, 0, 1)
 * Exporters scatter the constants in many ways, so the match looks through ("peels") scales and shifts wherever they
 * are, and checks only their combined effect. */
#include "graph/passes/match.h"

#include <math.h>

enum { MAX_PEELS = 4 };

/* A value, written as scale * inner + shift. */
typedef struct affine {
    tern_value *inner;
    double scale;
    double shift;
} affine;

static bool close_to(double x, double target) {
    return fabs(x - target) <= 1e-5 * fabs(target);
}

/* If `inner` is itself arithmetic with a scalar, moves that arithmetic into the scale or the shift. Returns whether
 * it was. */
static bool peel(affine *form) {
    const tern_node *node = form->inner->producer;
    tern_function function = tern_function_of(node);
    bool commutes = function == TERN_FN_ADD || function == TERN_FN_MUL;
    if (!commutes && function != TERN_FN_SUB && function != TERN_FN_DIV) {
        return false;
    }
    double number;
    if (tern_is_scalar(node->inputs[1], &number)) {
        form->inner = node->inputs[0];
    } else if (commutes && tern_is_scalar(node->inputs[0], &number)) {
        form->inner = node->inputs[1];
    } else {
        return false;
    }
    if (function == TERN_FN_ADD) {
        form->shift += form->scale * number;
    }
    if (function == TERN_FN_SUB) {
        form->shift -= form->scale * number;
    }
    if (function == TERN_FN_MUL) {
        form->scale *= number;
    }
    if (function == TERN_FN_DIV) {
        form->scale /= number;
    }
    return true;
}

/* Peels a value as far as it can, but stops early at `goal`, which may be NULL. */
static affine peel_to(tern_value *value, const tern_value *goal) {
    affine form = {value, 1, 0};
    for (int i = 0; i < MAX_PEELS && form.inner != goal; i++) {
        if (!peel(&form)) {
            break;
        }
    }
    return form;
}

/* Whether `value` is scale * x + shift, to within rounding. */
static bool is_affine(tern_value *value, const tern_value *x, double scale, double shift) {
    affine form = peel_to(value, x);
    return form.inner == x && close_to(form.scale, scale) && close_to(form.shift, shift);
}

enum { CUBIC_TERMS = 4, DEEPEST_CUBIC = 6 };

/* The coefficients of 1, x, x^2 and x^3. */
typedef struct cubic {
    double of[CUBIC_TERMS];
} cubic;

/* Fails if the product has a higher degree. */
static bool multiply_cubics(cubic a, cubic b, cubic *product) {
    *product = (cubic){0};
    for (int i = 0; i < CUBIC_TERMS; i++) {
        for (int j = 0; j < CUBIC_TERMS; j++) {
            double term = a.of[i] * b.of[j];
            if (i + j < CUBIC_TERMS) {
                product->of[i + j] += term;
            } else if (term != 0) {
                return false;
            }
        }
    }
    return true;
}

/* Whether `value` is a cubic in x, made by sums, products and powers that are nested at most `depth` deep. */
static bool expand_cubic(const tern_value *value, const tern_value *x, int depth, cubic *result) {
    *result = (cubic){0};
    if (value == x) {
        result->of[1] = 1;
        return true;
    }
    if (tern_is_scalar(value, &result->of[0])) {
        return true;
    }
    tern_function function = tern_function_of(value->producer);
    cubic a;
    cubic b;
    if ((function != TERN_FN_ADD && function != TERN_FN_MUL && function != TERN_FN_POW) || depth == 0 ||
        !expand_cubic(value->producer->inputs[0], x, depth - 1, &a) ||
        !expand_cubic(value->producer->inputs[1], x, depth - 1, &b)) {
        return false;
    }
    if (function == TERN_FN_POW) {
        cubic square;
        bool is_cube = value->producer->inputs[1]->constant && b.of[0] == 3;
        return is_cube && multiply_cubics(a, a, &square) && multiply_cubics(square, a, result);
    }
    if (function == TERN_FN_MUL) {
        return multiply_cubics(a, b, result);
    }
    for (int i = 0; i < CUBIC_TERMS; i++) {
        result->of[i] = a.of[i] + b.of[i];
    }
    return true;
}

/* Whether `value` is sqrt(2 / pi) * (x + 0.044715 x^3). */
static bool is_gelu_cubic(const tern_value *value, const tern_value *x) {
    const double slope = sqrt(2 / M_PI);
    cubic found;
    return expand_cubic(value, x, DEEPEST_CUBIC, &found) && found.of[0] == 0 && close_to(found.of[1], slope) &&
           found.of[2] == 0 && close_to(found.of[3], slope * 0.044715);
}

/* The activation that equals factor * x * gate, or TERN_FN_MOVE. */
static tern_function identify_activation(double factor, const tern_value *x, tern_value *gate) {
    affine outer = peel_to(gate, NULL);
    const tern_node *core = outer.inner->producer;
    double scale = factor * outer.scale;
    double shift = factor * outer.shift;
    double low;
    double high;
    bool is_unscaled = close_to(scale, 1) && shift == 0;
    switch (tern_function_of(core)) {
    case TERN_FN_SIGMOID:
        return is_unscaled && core->inputs[0] == x ? TERN_FN_SILU : TERN_FN_MOVE;
    case TERN_FN_TANH:
        if (close_to(scale, 0.5) && close_to(shift, 0.5) && is_gelu_cubic(core->inputs[0], x)) {
            return TERN_FN_GELU_TANH;
        }
        core = tern_match(core->inputs[0], TERN_FN_SOFTPLUS);
        return is_unscaled && core && core->inputs[0] == x ? TERN_FN_MISH : TERN_FN_MOVE;
    case TERN_FN_ERF:
        return close_to(scale, 0.5) && close_to(shift, 0.5) && is_affine(core->inputs[0], x, M_SQRT1_2, 0)
                   ? TERN_FN_GELU
                   : TERN_FN_MOVE;
    case TERN_FN_CLAMP:
        if (!tern_is_scalar(core->inputs[1], &low) || !tern_is_scalar(core->inputs[2], &high)) {
            return TERN_FN_MOVE;
        }
        bool is_ramp = low == 0 && high > 0 && is_affine(core->inputs[0], x, high / 6, high / 2);
        return is_ramp && close_to(scale * high, 1) && shift == 0 ? TERN_FN_HARD_SWISH : TERN_FN_MOVE;
    default:
        return TERN_FN_MOVE;
    }
}

/* Turns a node into one activation, if it computes x * gate(x). Either operand may be x, and x may itself be scaled. */
static void recognise(tern_node *node) {
    affine whole = peel_to(node->outputs[0], NULL);
    const tern_node *product = tern_match(whole.inner, TERN_FN_MUL);
    for (int side = 0; side < 2 && product && whole.shift == 0; side++) {
        affine x = {product->inputs[side], 1, 0};
        for (int peels = 0; peels < MAX_PEELS && x.shift == 0; peels++) {
            tern_function found = identify_activation(whole.scale * x.scale, x.inner, product->inputs[1 - side]);
            if (found != TERN_FN_MOVE) {
                node->params.map.code[0] = (tern_instruction){.function = found, .sources = {TERN_SOURCE_INPUT}};
                node->inputs[0] = x.inner;
                node->input_count = 1;
                return;
            }
            if (!peel(&x)) {
                break;
            }
        }
    }
}

void tern_recognise_activations(tern_graph *graph) {
    for (int i = 0; i < graph->node_count; i++) {
        recognise(graph->nodes[i]);
    }
    tern_drop_dead_nodes(graph);
}
