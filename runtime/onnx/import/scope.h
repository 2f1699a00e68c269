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
    onnx_scope *top;                 /* The model's own graph. */
    int node_count;                  /* In every scope so far. */
    const char *circumstance;        /* A note for refusals inside a branch that is chosen at run time; or NULL. */
    tern_value *random_key;          /* NULL until something draws from it. */
    int draws;                       /* How many times random numbers have been drawn from that key. */
    tern_table token_places;  /* Where a decoder's tokens go in its caches, which every layer would work out alike. */
    tern_table fourier_bases; /* DFT matrices, kept for reuse, since one may take 16 MiB. */
};

struct onnx_scope {
    struct tern_importer *importer;
    const onnx_graph *source;
    const onnx_scope *outer;   /* The enclosing scope, whose tensors a branch or loop may read; or NULL. */
    const onnx_node *caller;   /* The node that calls the function that this scope is, or is in; or NULL. */
    const onnx_node *choice;   /* The If that this is a branch of; or NULL. */
    const char *const *wanted; /* The names of the outputs to compute. NULL where one is not wanted. */
    int wanted_count;
    int depth; /* Of nesting: 0 for the top scope. */

    /* Set by tern_onnx_open_scope(). */
    tern_value **values;     /* By symbol. */
    const onnx_node **order; /* The nodes that the wanted tensors need, producers first. */
    int needed_count;
};

/* Checks the limits on nesting and nodes, and finds the needed nodes in topological order. */
void tern_onnx_open_scope(onnx_scope *scope);

/* Adds its nodes to the graph, and gives the wanted tensors. An input that a function is not given is NULL. */
void tern_onnx_run_scope(const onnx_scope *scope, tern_value *const *inputs, int input_count, tern_value **results);

/* The same for the model's own graph. After a node is refused, it still tries those that do not depend on that one,
 * to report their refusals too. */
void tern_onnx_run_model(const onnx_scope *scope, tern_value *const *inputs, tern_value **results);

/* Refuses the model if the scope needs operators that tern lacks. The message lists them all, and for the top scope
 * includes those in the functions that it calls. */
void tern_onnx_refuse_unknown_operators(const onnx_scope *scope);

/* An upper bound on how many of a tensor's leading rows are ever read. */
int64_t tern_onnx_rows_read(const onnx_scope *scope, const char *name);

/* The lowering of every node that calls a function. */
extern const onnx_operator tern_onnx_function_call;

#endif
