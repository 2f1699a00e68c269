/* Cases for the map primitive: each pointwise function, its extreme arguments, and fused programs. */
#include "cases.h"

#include <math.h>

/* Covers many magnitudes, the ties of rounding, infinities and NaN. */
static double any_real(trial *t) {
    static const double special[] = {0, -0.0, 1, -1, 0.5, -0.5, 1.5, 2.5, INFINITY, -INFINITY, NAN};
    if (chance(t, 0.1)) {
        return special[draw(t, 0, TERN_COUNT(special) - 1)];
    }
    return ordinary(t) * pow(10, draw(t, -3, 2));
}

static double finite_real(trial *t) {
    return chance(t, 0.1) ? draw(t, -4, 4) / 2.0 : ordinary(t) * pow(10, draw(t, -3, 2));
}

/* A shape that broadcasts to the given one. */
static tern_shape broadcast_from(trial *t, tern_shape shape) {
    for (int axis = 0; axis < shape.rank; axis++) {
        if (chance(t, 0.25)) {
            shape.dims[axis] = 1;
        }
    }
    return shape;
}

/* These have no agreed value at infinity, or at a NaN in a later argument. */
static bool needs_finite(tern_function function) {
    return (function >= TERN_FN_CLAMP && function <= TERN_FN_HARD_SWISH) || function == TERN_FN_TO_INTEGER;
}

static void build_function(trial *t, bool integers) {
    tern_function function = (tern_function)(t->seed % TERN_FUNCTION_COUNT);
    while (!tern_function_accepts(function, integers)) {
        function = (tern_function)draw(t, 0, TERN_FUNCTION_COUNT - 1);
    }
    tern_shape shape = draw_shape(t, t->seed % 7 ? 600 : 40000);
    tern_value *arguments[3] = {0};
    for (int i = 0; i < tern_function_arguments(function); i++) {
        bool is_integer = integers || (function == TERN_FN_SELECT && i == 0);
        generator *make_real = needs_finite(function) ? finite_real : any_real;
        generator *make = is_integer ? small_integer : make_real;
        tern_type type = is_integer ? TERN_INT32 : TERN_FLOAT32;
        bool is_constant = i > 0 && chance(t, 0.3);
        tern_shape own_shape = i > 0 ? broadcast_from(t, shape) : shape;
        arguments[i] = is_constant ? trial_constant(t, type, own_shape, make) : trial_input(t, type, own_shape, make);
    }
    t->tolerance = 2e-6;
    trial_output(t, tern_apply(t->graph, function, arguments[0], arguments[1], arguments[2]));
}

void case_functions_on_reals(trial *t) {
    build_function(t, false);
}

void case_functions_on_integers(trial *t) {
    build_function(t, true);
}

/* Small results must have a small relative error too. Dividing by the argument makes that visible to the tolerance. */
void case_functions_near_zero(trial *t) {
    static const tern_function functions[] = {TERN_FN_TANH, TERN_FN_ERF, TERN_FN_SILU, TERN_FN_GELU};
    tern_value *x = tern_with(t->graph, TERN_FN_MUL, trial_input(t, TERN_FLOAT32, S(500), finite_real), 0.01);
    t->tolerance = 3e-6;
    trial_output(t, tern_div(t->graph, tern_unary(t->graph, functions[t->seed], x), x));
}

static double enormous_real(trial *t) {
    return ordinary(t) * pow(10, draw(t, 3, 37));
}
static double subnormal_real(trial *t) {
    return draw_real(t, 0.1, 1) * pow(10, draw(t, -43, -37));
}
static double small_count(trial *t) {
    return draw(t, 1, 7);
}

/* Angles after a long uptime, the logarithms of the smallest numbers, and powers that become integers. */
void case_functions_at_their_ends(trial *t) {
    tern_graph *g = t->graph;
    t->tolerance = 2e-6;
    if (t->seed < 2) {
        trial_output(
            t, tern_unary(g, t->seed ? TERN_FN_COS : TERN_FN_SIN, trial_input(t, TERN_FLOAT32, S(500), enormous_real)));
    } else if (t->seed == 2) {
        trial_output(t, tern_unary(g, TERN_FN_LOG, trial_input(t, TERN_FLOAT32, S(500), subnormal_real)));
    } else {
        tern_value *base = trial_input(t, TERN_FLOAT32, S(500), small_integer);
        tern_value *power = tern_binary(g, TERN_FN_POW, base, trial_input(t, TERN_FLOAT32, S(500), small_count));
        trial_output(t, tern_unary(g, TERN_FN_TO_INTEGER, power));
    }
}

static double extreme_integer(trial *t) {
    static const double extremes[] = {INT32_MIN, INT32_MAX, -1, 0, 1};
    return extremes[draw(t, 0, TERN_COUNT(extremes) - 1)];
}

void case_integers_wrap_and_never_trap(trial *t) {
    static const tern_function functions[] = {TERN_FN_ADD, TERN_FN_SUB, TERN_FN_MUL,
                                              TERN_FN_DIV, TERN_FN_MOD, TERN_FN_FMOD};
    tern_value *a = trial_input(t, TERN_INT32, S(200), extreme_integer);
    tern_value *b = trial_input(t, TERN_INT32, S(200), extreme_integer);
    trial_output(t, tern_wrap(t->graph, tern_binary(t->graph, functions[t->seed], a, b)));
}

static double real_past_int32(trial *t) {
    return any_real(t) * pow(10, draw(t, 0, 12));
}

void case_conversion_to_integers_saturates(trial *t) {
    tern_value *x = tern_unary(t->graph, TERN_FN_TO_INTEGER, trial_input(t, TERN_FLOAT32, S(300), real_past_int32));
    trial_output(t, tern_clip(t->graph, x, INT32_MIN, INT32_MAX)); /* The reference's integers have 64 bits. */
}

/* Long expressions with shared terms, which the passes cut into programs. */
void case_fused_programs(trial *t) {
    static const tern_function functions[] = {TERN_FN_ADD, TERN_FN_SUB,  TERN_FN_MUL,     TERN_FN_MIN,
                                              TERN_FN_MAX, TERN_FN_TANH, TERN_FN_SIGMOID, TERN_FN_ABS};
    tern_shape shape = draw_shape(t, 2000);
    tern_value *values[40] = {0};
    int count = 0;
    int inputs = draw(t, 1, 5);
    int total = draw(t, inputs + 1, TERN_COUNT(values));
    for (; count < inputs; count++) {
        values[count] = trial_input(t, TERN_FLOAT32, count ? broadcast_from(t, shape) : shape, ordinary);
    }
    for (; count < total; count++) {
        tern_function function = functions[draw(t, 0, TERN_COUNT(functions) - 1)];
        tern_value *a = values[draw(t, (int)tern_max(count - 3, 0), count - 1)];
        tern_value *b = chance(t, 0.3) ? tern_real(t->graph, ordinary(t)) : values[draw(t, 0, count - 1)];
        values[count] = tern_binary(t->graph, function, a, tern_function_arguments(function) == 2 ? b : NULL);
    }
    trial_output(t, values[count - 1]);
    if (chance(t, 0.3)) {
        trial_output(t, values[count / 2]);
    }
}
