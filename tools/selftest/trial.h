/* Compares a back end with the reference, on a graph that is built from a seed.
 *
 * The graph is built twice. With constants for inputs, the reference folds it whole; with real inputs, an engine runs
 * it. Inputs arrive through random transposes and slices, and outputs leave through a concat, to vary the strides. */
#ifndef TERN_SELFTEST_TRIAL_H
#define TERN_SELFTEST_TRIAL_H

#include "graph/build.h"

typedef struct trial {
    tern_graph *graph;
    int seed;
    double tolerance; /* Of each value, relative to it or, if it is smaller, to 1. */

    unsigned short state[3];
    bool folding;
    tern_array *inputs; /* From the folding pass, for the engine. */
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

/* Filters that keep a layer's results about as large as its inputs. */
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

/* Steps that have run: all, those of the case's primitive, those on cuDNN, those on CUDA's FP16 kernels, and
 * those that read 8-bit levels. */
typedef struct trial_totals {
    int steps, wanted_steps, cudnn_steps, half_steps, int8_steps;
} trial_totals;

/* Gives TERN_WRONG_RESULT if the engine and the reference differ. Adds to `totals`. If it succeeds and `kept` is not
 * NULL, the engine goes there, with its inputs written. */
tern_status run_trial(const trial_case *what, int seed, const tern_engine_options *options, trial_totals *totals,
                      tern_engine **kept, tern_error *error);

#endif
