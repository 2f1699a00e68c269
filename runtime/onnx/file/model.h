/* An ONNX file, decoded but not yet interpreted. Weights stay where they are in the file. */
#ifndef TERN_ONNX_FILE_MODEL_H
#define TERN_ONNX_FILE_MODEL_H

#include "base/array.h"
#include "base/file.h"
#include "base/table.h"

typedef struct onnx_tensor {
    const char *name;
    tern_type type; /* May be a number that tern has no name for. */
    tern_array array;
    const char *problem; /* Why it cannot be used, which matters only if something needs it; or NULL. */
    bool has_nibbles;    /* Whether the file has it in four bits, which have been widened to eight. */
} onnx_tensor;

typedef struct onnx_graph onnx_graph;
typedef struct onnx_function onnx_function;

/* A single value is held as a list of one. Integers are also listed as reals. */
typedef struct onnx_attribute {
    const char *name;
    int64_t *integers;
    float *reals;
    const char **texts;
    int integer_count;
    int real_count;
    int text_count;
    onnx_tensor *tensor;
    const onnx_graph *graph;
    const char *reference; /* In a function, the caller's attribute that it stands for; otherwise "". */
} onnx_attribute;

typedef struct onnx_node {
    const char *name;   /* If the file gives none, that of its first named output. */
    const char *domain; /* The standard domain is "". */
    const char *op_type;
    const char **inputs;  /* "" where an optional one is left out. */
    const char **outputs; /* Likewise. */
    onnx_attribute *attributes;
    int input_count;
    int output_count;
    int attribute_count;
    /* The whole length of `inputs`, which after `input_count` lists the outer tensors that its subgraphs read. */
    int read_count;
    const onnx_function *function; /* The function that it calls, or NULL. */
} onnx_node;

/* What a name stands for: a weight, an input, or the output of a node. */
typedef struct onnx_symbol {
    int id; /* Its index among its graph's symbols. */
    const onnx_tensor *weight;
    const onnx_node *producer;
    int input_number; /* Among its graph's inputs, counting from 1; or 0. */
} onnx_symbol;

/* The model's own graph, a branch, or the body of a function. */
struct onnx_graph {
    onnx_node *nodes;
    const char **inputs; /* Without the weights that older files list among the inputs. */
    const char **outputs;
    int node_count;
    int input_count;
    int output_count;
    tern_table symbols; /* From a name to its onnx_symbol. */
};

struct onnx_function {
    onnx_graph body;
    int opset;
    onnx_attribute *defaults; /* For the attributes that a caller leaves out. */
    int default_count;
    int64_t text_bytes; /* Its size in the file, without weights. */
};

typedef struct onnx_mapping {
    const char *path;
    tern_bytes bytes;
} onnx_mapping;

/* The names of a tensor's axes. Each is NULL unless the file has one. */
typedef struct onnx_axis_names {
    const char *names[TERN_MAX_RANK];
} onnx_axis_names;

struct tern_model {
    tern_pool pool;
    onnx_mapping *mappings; /* The file itself, and then its external data. */
    int mapping_count;
    tern_table mapped_paths; /* From a path to its onnx_mapping. */
    bool has_copies;         /* Whether the files were read with tern_file_copy() rather than mapped. */
    const char *path;        /* NULL for a model in memory. */
    int64_t weight_bytes;    /* In the file and in its external data. */
    int64_t external_bytes;  /* The second part of that. */

    int opset;
    tern_model_info info;
    tern_table metadata; /* From a key to its text. */
    onnx_graph graph;
    tern_table functions; /* From a domain, name and overload to an onnx_function. */
    int node_count;       /* In all graphs. */

    tern_tensor_info *inputs; /* Those of `graph`, like the outputs. */
    const char **outputs;
    int input_count;
    int output_count;
    tern_tensor_info *declared_outputs;
    onnx_axis_names *input_axes;
    onnx_axis_names *output_axes;
};

/* Fills a model from a file's bytes. */
void tern_onnx_decode(tern_job *job, tern_model *model, tern_bytes file);

/* These decode a TensorProto, and a SparseTensorProto, which they make dense. */
onnx_tensor *tern_onnx_decode_tensor(tern_job *job, tern_model *model, tern_bytes message);
onnx_tensor *tern_onnx_decode_sparse_tensor(tern_job *job, tern_model *model, tern_bytes message);

/* The data of a tensor that is kept in another file. It takes `size` bytes, unless the tensor's message gives a
 * length. */
tern_bytes tern_onnx_external_data(tern_job *job, tern_model *model, tern_bytes message, const char *name, size_t size);

/* Maps a file once, for as long as the model lives. */
tern_status tern_onnx_map(tern_job *job, tern_model *model, const char *path, tern_bytes *file, tern_error *error);

/* What a name stands for in this graph, or NULL. It does not search enclosing graphs. */
const onnx_symbol *tern_onnx_symbol(const onnx_graph *graph, const char *name);

#endif
