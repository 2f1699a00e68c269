/* Just enough protobuf to write small ONNX files in memory. */
#ifndef TERN_TESTS_ONNX_WRITER_H
#define TERN_TESTS_ONNX_WRITER_H

#include "tern/tern.h"

typedef struct message {
    uint8_t bytes[2048];
    size_t size;
} message;

/* These add to a graph. Lists of names are separated by spaces. A dimension may be TERN_OPEN. */
void onnx_input(message *graph, const char *name, tern_type type, tern_shape shape);
void onnx_weight(message *graph, const char *name, tern_type type, tern_shape shape, const void *data);
void onnx_add_node(message *graph, const char *op, const char *inputs, const char *outputs);
void onnx_output(message *graph, const char *name);

message onnx_file(const message *graph);

#endif
