/* A model's graph, with the frames before it, the head after it, and its state around it. */
#ifndef TERN_ENGINE_ASSEMBLE_H
#define TERN_ENGINE_ASSEMBLE_H

#include "graph/graph.h"
#include "onnx/import/import.h"

/* A tern_graph_source, whose source is a tern_model. */
void tern_assemble(tern_graph *graph, const void *source, const tern_engine_options *options);

/* The same, but if nothing shows how the model takes its pictures, the basis is left as TERN_BASIS_NONE and the model
 * is not refused. */
void tern_assemble_to_inspect(tern_graph *graph, const tern_model *model, const tern_engine_options *options);

/* Fills in the values of the model's inputs that the options fix. */
void tern_add_constant_inputs(tern_graph *graph, const tern_model *model, const tern_engine_options *options,
                              const tern_importer *importer, tern_value **inputs);

#endif
