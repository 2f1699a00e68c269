/* Importing one graph: the model's own, a branch, one trip of a loop, or a function for one call. */
#ifndef TERN_ONNX_IMPORT_SCOPE_H
#define TERN_ONNX_IMPORT_SCOPE_H

#include "onnx/import/operator.h"

struct tern_importer {
    tern_graph *graph;
    tern_job *job;
    const tern_model *model;
    const tern_engine_options *options;
    const tern_shape **given_shapes; /* By input; NULL where the options have none. */
    onnx_scope *top;
    int node_count;           /* In every scope so far. */
    const char *circumstance; /* To add to a refusal's subject, within a branch that the data chooses; or NULL. */
    tern_value *random_key;   /* NULL until something draws from it. */
    int draws;
    tern_table fourier_bases; /* By transform, since one may take 16 MiB. */
};

struct onnx_scope {
    struct tern_importer *importer;
    const onnx_graph *source;
    const onnx_scope *outer;   /* Whose tensors a branch may read. */
    const onnx_node *caller;   /* Of the function that this is, or is in; or NULL. */
    const onnx_node *choice;   /* The If that this is a branch of; or NULL. */
    const char *const *wanted; /* NULL where an output is not. */
    int wanted_count, depth;

    tern_value **values;     /* By symbol. */
    const onnx_node **order; /* The nodes that the wanted tensors need, producers first. */
    int needed_count;
};

/* Fills in the last three fields. */
void tern_onnx_open_scope(onnx_scope *scope);

/* Adds its nodes to the graph, and gives the wanted tensors. An input that a function is not given is NULL. */
void tern_onnx_run_scope(const onnx_scope *scope, tern_value *const *inputs, int input_count, tern_value **results);

/* The same for the model's own graph. It goes on past a node that is refused, to all that do not depend on that. */
void tern_onnx_run_model(const onnx_scope *scope, tern_value *const *inputs, tern_value **results);

/* Lists them all at once, with those in the functions that it calls. */
void tern_onnx_refuse_unknown_operators(const onnx_scope *scope);

/* How many of a tensor's first rows are ever read, or more. */
int64_t tern_onnx_rows_read(const onnx_scope *scope, const char *name);

/* The lowering of every node that calls a function. */
extern const onnx_operator tern_onnx_function_call;

#endif
