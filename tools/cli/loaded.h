/* An engine made from the command line, with host memory for its inputs and outputs. */
#ifndef TERN_CLI_LOADED_H
#define TERN_CLI_LOADED_H

#include "arguments.h"
#include "base/array.h"

typedef struct loaded {
    tern_engine *engine;
    const tern_engine_info *info;
    double load_ms;
    tern_array *files;            /* From --input, for each input; `data` is NULL if there is none. */
    tern_array *inputs, *outputs; /* From make_host_tensors(). */
} loaded;

/* Adds the shapes of the files, one for each input, and a batch of 1 where nothing else is open. */
void complete_shapes(tern_engine_options *options, const tern_model *model, const tern_array *files);

/* With `needs_files`, every input must have one. The model is gone by the time this returns. */
loaded load(const arguments *args, bool needs_files);

/* The inputs hold their files' values, or zeros. */
void make_host_tensors(loaded *l);

/* Gives seeded values from 0 to 1 to the real inputs that have no file. Integers stay 0, which is a valid index. */
void fill_with_noise(const loaded *l);

/* Writes the inputs, runs, and reads the outputs, which take their true shapes. Returns the milliseconds taken. */
double infer(const loaded *l);

#endif
