/* An engine made from the command line, with host memory for its inputs and outputs. */
#ifndef TERN_COMMON_LOADED_H
#define TERN_COMMON_LOADED_H

#include "arguments.h"
#include "base/array.h"

typedef struct loaded {
    tern_engine *engine;
    tern_decoder *decoder; /* Only from load_decoder(). It owns the engine. */
    const tern_engine_info *info;
    tern_head_info head; /* The engine's, except that a command may set its preparation_basis. */
    bool has_state;
    double load_ms;
    tern_labels *labels; /* The model's own. */
    tern_array *files;   /* From --input, for each input; `data` is NULL if there is none. */
    tern_array *inputs;  /* From make_host_tensors(). */
    tern_array *outputs; /* Likewise. */
} loaded;

/* Adds the inputs that --constant fixes. Their names point into the model. */
void add_constants(tern_engine_options *options, const arguments *args, const tern_model *model);
bool is_fixed(const tern_engine_options *options, const char *name);

/* Returns the input that an argument like NAME=FILE is for, and sets `*path` to the part after the name. */
int input_named_by(const tern_model *model, const char *option, const char *argument, const char **path);

tern_model *load_model(const arguments *args);

/* Finds the model's head, as the arguments settle it, without creating an engine. */
tern_status find_head(const arguments *args, const tern_model *model, tern_head_info *head, tern_error *error);

/* Creates the engine, and destroys the model. With `needs_files`, every input of the engine must have a file. */
loaded load_engine(const arguments *args, tern_model *model, bool needs_files);

/* Creates a decoder, and destroys the model. */
loaded load_decoder(const arguments *args, tern_model *model);

static inline loaded load(const arguments *args, bool needs_files) {
    return load_engine(args, load_model(args), needs_files);
}

/* The first of the engine's inputs that has no file, or NULL. */
const tern_tensor_info *find_unfed_input(const loaded *l);

/* Allocates `inputs` and `outputs`. The inputs hold their files' values, or zeros. */
void make_host_tensors(loaded *l);

/* Gives seeded values from 0 to 1 to the real inputs that have no file. Integers stay 0, which is a valid index. */
void fill_with_noise(const loaded *l);

void write_inputs(const loaded *l);

/* Reads the outputs, and gives each the shape that it had in the last run. */
void read_outputs(const loaded *l);

/* Warns, once in a process, if the last run gave an infinity or a NaN. Returns whether it did not. */
bool check_finite(const loaded *l);

/* Writes, runs and reads. Returns the milliseconds taken. */
double infer(const loaded *l);

#endif
