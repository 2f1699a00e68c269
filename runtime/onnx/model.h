/* An ONNX file, decoded but not yet interpreted. Weights stay where they are in the file. */
#ifndef TERN_ONNX_MODEL_H
#define TERN_ONNX_MODEL_H

#include "base/array.h"
#include "base/file.h"
#include "base/table.h"

typedef struct onnx_tensor {
    const char *name;
    tern_type type; /* May be a number that tern has no name for. */
    tern_array array;
    const char *problem; /* Why it cannot be used, which matters only if something needs it; or NULL. */
} onnx_tensor;

/* A single value is held as a list of one. Integers are also listed as reals. */
typedef struct onnx_attribute {
    const char *name;
    int64_t *integers;
    float *reals;
    const char **texts;
    int integer_count, real_count, text_count;
    onnx_tensor *tensor;
} onnx_attribute;

typedef struct onnx_node {
    const char *name, *domain, *op_type; /* The standard domain is "". */
    const char **inputs, **outputs;      /* "" where an optional one is left out. */
    onnx_attribute *attributes;
    int input_count, output_count, attribute_count;
} onnx_node;

/* What a name stands for: a weight, an input, or the output of a node. */
typedef struct onnx_symbol {
    int id; /* Below tern_model.symbol_count. */
    const onnx_tensor *weight;
    const onnx_node *producer;
} onnx_symbol;

struct tern_model {
    tern_pool pool;
    tern_bytes *mappings;
    int mapping_count;
    tern_table mapped_paths;
    const char *folder; /* Ends in '/' or is empty; NULL for a model in memory. */

    int opset;
    const char *producer;
    tern_table metadata;
    onnx_node *nodes;
    tern_tensor_info *inputs; /* Without the weights that older files list among them. */
    const char **outputs;
    int node_count, input_count, output_count;
    tern_table symbols;
    int symbol_count;
};

/* Fills a model from a file's bytes. */
void tern_onnx_decode(tern_job *job, tern_model *model, tern_bytes file);
onnx_tensor *tern_onnx_decode_tensor(tern_job *job, tern_model *model, tern_bytes message);

/* Maps a file once, for as long as the model lives. */
tern_status tern_onnx_map(tern_job *job, tern_model *model, const char *path, tern_bytes *file, tern_error *error);

/* NULL if there is none. */
const onnx_symbol *tern_onnx_symbol(const tern_model *model, const char *name);

#endif
