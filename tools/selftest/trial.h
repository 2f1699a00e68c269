/* Randomised differential testing. A trial compares a back end with the reference, on a graph that is built from a
 * seed.
 *
 * The graph is built twice, from the same random draws. With constants for inputs, constant folding evaluates all of
 * it through the reference; with real inputs, an engine runs it. Inputs arrive through random transposes and slices,
 * and outputs may leave through a concat, to vary the strides. */
#ifndef TERN_SELFTEST_TRIAL_H
#define TERN_SELFTEST_TRIAL_H

#include "graph/build.h"

typedef struct trial {
    tern_graph *graph;
    int seed;
    double tolerance; /* Relative, or absolute where the expected value is below 1. A case may change it. */

    unsigned short state[3]; /* For erand48(). */
    bool folding;            /* Whether this is the reference's build, whose inputs are constants. */
    tern_array *inputs;      /* The data that the folding build drew, to be written to the engine. */
    int input_count;
} trial;

/* A random integer from `low` to `high`, both included. */
int draw(trial *t, int low, int high);
bool chance(trial *t, double probability);
double draw_real(trial *t, double low, double high);

/* A size that is usually from 1 to `most`, and now and then 0. */
int draw_size(trial *t, int most);
tern_shape draw_shape(trial *t, int most_elements);

/* Makes the value of each element of a tensor. */
typedef double generator(trial *t);
double ordinary(trial *t);      /* From -1 to 1. */
double small_integer(trial *t); /* From -9 to 9, so with many ties. */

tern_value *trial_input(trial *t, tern_type type, tern_shape shape, generator *make);
tern_value *trial_constant(trial *t, tern_type type, tern_shape shape, generator *make);
void trial_output(trial *t, tern_value *value);

/* Random filters, scaled by 1 / sqrt(fan-in) to keep a layer's results about as large as its inputs. */
tern_value *trial_weights(trial *t, tern_shape shape);

/* Constants with the values listed, which `count` must match. */
tern_value *constant_of(tern_graph *g, tern_type type, tern_shape shape, const double *values, int count);
#define LIST(...) (const double[]){__VA_ARGS__}, TERN_COUNT(((const double[]){__VA_ARGS__}))
#define REALS(shape, ...) constant_of(g, TERN_FLOAT32, shape, LIST(__VA_ARGS__))
#define INTEGERS(shape, ...) constant_of(g, TERN_INT64, shape, LIST(__VA_ARGS__))

#define S TERN_SHAPE

typedef struct trial_case {
    const char *name;
    void (*build)(trial *t);
    tern_op primitive;
} trial_case;

/* Counts of the steps that have run, by which a test knows that it reached the kernels it is about. */
typedef struct trial_totals {
    int steps;
    int wanted_steps; /* Those of the case's primitive. */
    int cudnn_steps;
    int half_steps; /* Those on CUDA's FP16 kernels. */
    int int8_steps; /* Those whose input is 8-bit. */
} trial_totals;

/* Gives TERN_WRONG_RESULT if the engine and the reference differ. Adds to `totals`. If it succeeds and `kept` is not
 * NULL, the engine goes there, with its inputs written. */
tern_status run_trial(const trial_case *what, int seed, const tern_engine_options *options, trial_totals *totals,
                      tern_engine **kept, tern_error *error);

#endif
