/* Rewrites an ONNX model as a graph of primitives. */
#ifndef TERN_ONNX_IMPORT_IMPORT_H
#define TERN_ONNX_IMPORT_IMPORT_H

#include "graph/graph.h"

typedef struct tern_importer tern_importer;

/* Starts an import, but lowers no node yet. It checks the names in the options, sets the budgets for folding and for
 * memory, notes the input shapes that the caller gives, and finds the nodes that the `wanted` tensors need. */
tern_importer *tern_onnx_begin(tern_graph *graph, const tern_model *model, const tern_engine_options *options,
                               const char *const *wanted, int count);

/* Refuses the model if tern lacks an operator that its outputs need. */
void tern_onnx_check_operators(tern_graph *graph, const tern_model *model, const tern_engine_options *options);

/* A NULL name is that of no node. */
bool tern_onnx_has_node(const tern_model *model, const char *name);

/* The index of the model's input of that name. Stops the job if there is none. */
int tern_onnx_find_input(tern_job *job, const tern_model *model, const char *name);

/* The shape of an input, with any open dimensions taken from the options. */
tern_shape tern_onnx_input_shape(const tern_importer *in, int index);

/* Adds the nodes, given a value for each of the model's inputs, and gives the wanted tensors. The graph's constants and
 * names point into the model. A refusal lists every cause that it can find. */
void tern_onnx_import(const tern_importer *in, tern_value *const *inputs, tern_value **results);

#endif
