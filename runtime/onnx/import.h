/* Rewrites an ONNX model as a graph of primitives. */
#ifndef TERN_ONNX_IMPORT_H
#define TERN_ONNX_IMPORT_H

#include "graph/graph.h"

/* Fills and finishes an empty graph, going by the options' shapes, outputs and row capacity.
 * The graph's constants and names point into the model. */
void tern_onnx_import(tern_graph *graph, const tern_model *model, const tern_engine_options *options);

#endif
