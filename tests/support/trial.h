/* Compares a back end with the reference, on a graph that is built from a seed.
 *
 * The graph is built twice. With constants for inputs, the reference folds it whole; with real inputs, an engine runs
 * it. Inputs arrive through random transposes and slices, and outputs leave through a concat, to vary the strides. */
#ifndef TERN_TESTS_TRIAL_H
#define TERN_TESTS_TRIAL_H

#include "support/graphs.h"
#include <criterion/parameterized.h>

enum { MOST_TRIAL_INPUTS = 8 };

typedef struct trial {
    tern_graph *graph;
    int seed;
    double tolerance; /* Of each value, relative to it or, if it is smaller, to 1. */

    unsigned short state[3];
    bool folding;
    tern_array inputs[MOST_TRIAL_INPUTS]; /* From the folding pass, for the engine. */
    int input_count;
} trial;

/* From `low` to `high`, both included. */
int draw(trial *t, int low, int high);
bool chance(trial *t, double probability);
double draw_real(trial *t, double low, double high);

/* Usually from 1 to `most`, and now and then 0. */
int draw_size(trial *t, int most);
tern_shape draw_shape(trial *t, int most_elements);

/* Makes the value of each element of a tensor. */
typedef double generator(trial *t);
double ordinary(trial *t);      /* From -1 to 1. */
double small_integer(trial *t); /* From -9 to 9, so with many ties. */

tern_value *trial_input(trial *t, tern_type type, tern_shape shape, generator *make);
tern_value *trial_constant(trial *t, tern_type type, tern_shape shape, generator *make);
void trial_output(trial *t, tern_value *value);

/* A new back end adds its rows here, and in trial.c. */
enum { CPU, CPU_THREADED, CPU_BASELINE, VULKAN, VULKAN_AT_ITS_LEAST, VULKAN_FP16, CONFIGURATION_COUNT };

/* Requires that at least half as many steps as seeds were of `primitive`. */
void run_trials(int configuration, void (*build)(trial *t), tern_op primitive, int seeds);

struct criterion_test_params configurations_for(tern_op primitive);

/* A test for every back end. The body builds a graph in `t->graph`. */
#define BACKEND_TEST(suite, name, primitive, seeds)                                    \
    static void suite##_##name##_build(trial *t);                                      \
    ParameterizedTestParameters(suite, name) { return configurations_for(primitive); } \
    ParameterizedTest(const int *configuration, suite, name) {                         \
        run_trials(*configuration, suite##_##name##_build, primitive, seeds);          \
    }                                                                                  \
    static void suite##_##name##_build(trial *t)

#endif
