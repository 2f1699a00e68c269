/* Decodes a ModelProto into graphs, nodes, attributes and functions, by recursive descent, and builds each graph's
 * symbol table. The enums are the field numbers of onnx.proto, each prefixed with its message. */
#include "onnx/file/model.h"

#include "base/model_limits.h"
#include "onnx/file/wire.h"
#include <string.h>

enum { MODEL_PRODUCER = 2, MODEL_DOMAIN = 4, MODEL_VERSION, MODEL_DESCRIPTION, MODEL_GRAPH, MODEL_OPSETS };
enum { MODEL_METADATA = 14, MODEL_FUNCTIONS = 25 };
enum { OPSET_DOMAIN = 1, OPSET_VERSION };
enum { FUNCTION_NAME = 1, FUNCTION_INPUTS = 4, FUNCTION_OUTPUTS, FUNCTION_NODES = 7, FUNCTION_OPSETS = 9 };
enum { FUNCTION_DOMAIN = 10, FUNCTION_DEFAULTS, FUNCTION_OVERLOAD = 13 };
enum { GRAPH_NODES = 1, GRAPH_NAME, GRAPH_WEIGHTS = 5, GRAPH_DESCRIPTION = 10, GRAPH_INPUTS, GRAPH_OUTPUTS };
enum { GRAPH_SPARSE_WEIGHTS = 15 };
enum { NODE_INPUTS = 1, NODE_OUTPUTS, NODE_NAME, NODE_OP_TYPE, NODE_ATTRIBUTES, NODE_DOMAIN = 7, NODE_OVERLOAD };
enum { ATTRIBUTE_NAME = 1, ATTRIBUTE_REAL, ATTRIBUTE_INTEGER, ATTRIBUTE_TEXT, ATTRIBUTE_TENSOR, ATTRIBUTE_GRAPH };
enum { ATTRIBUTE_REALS = 7, ATTRIBUTE_INTEGERS, ATTRIBUTE_TEXTS, ATTRIBUTE_KIND = 20, ATTRIBUTE_REFERENCE };
enum { INFO_NAME = 1, INFO_TYPE };
enum { TYPE_TENSOR = 1 };
enum { TENSOR_ELEMENT = 1, TENSOR_SHAPE };
enum { SHAPE_DIMS = 1 };
enum { DIM_VALUE = 1, DIM_NAME };

enum { KIND_REAL = 1, KIND_INTEGER }; /* Values of ATTRIBUTE_KIND. */
enum { OLDEST_OPSET = 7, NEWEST_OPSET = 27 };

static bool has_text_at(tern_bytes file, size_t offset, const char *text) {
    return file.size >= offset + strlen(text) && memcmp(file.data + offset, text, strlen(text)) == 0;
}

/* Refuses a file that is not whole protobuf. It recognises, by their magic numbers, the formats that people most
 * often pass by mistake, so that the message can say what to do. */
static void check_format(tern_job *job, tern_bytes file) {
    if (file.size == 0) {
        tern_refuse(job, "the file is empty; export or download it again");
    }
    if (has_text_at(file, 0, "version https://git-lfs")) {
        tern_refuse(
            job, "this is a Git LFS pointer, not the model; run 'git lfs install && git lfs pull' where you cloned it");
    }
    bool is_zip = has_text_at(file, 0, "PK\3\4");
    bool is_pickle = has_text_at(file, 0, "\x80\x02\x8a");
    if (is_zip || is_pickle) {
        tern_refuse(job,
                    "this is an archive, such as a TorchScript file or PyTorch checkpoint; load it in PyTorch, call "
                    "eval(), and write an ONNX file with torch.onnx.export()");
    }
    if (has_text_at(file, 4, "TFL3")) {
        tern_refuse(job, "this is a TensorFlow Lite file; convert it to ONNX with tf2onnx");
    }
    if (has_text_at(file, 4, "ORTM")) {
        tern_refuse(job, "this is in ONNX Runtime's own format; use the ONNX file that it was made from");
    }
    if (has_text_at(file, 0, "<")) {
        tern_refuse(job, "this is a web page or XML, not an ONNX model; download the raw file");
    }
    if (file.size > TERN_MAX_FILE_BYTES) {
        tern_refuse(job, "the file has %zu bytes, and the limit is %d; save the weights as external data", file.size,
                    TERN_MAX_FILE_BYTES);
    }
    if (tern_wire_is_whole(file)) {
        return;
    }
    if (!has_text_at(file, 0, "\x08")) { /* The tag of ir_version, which a model starts with. */
        tern_refuse(job, "this is not an ONNX model");
    }
    tern_refuse(job,
                "the file is truncated or damaged: it ends after %zu bytes, in mid-field; copy or download it again",
                file.size);
}

/* The standard domain has two spellings, and this gives "" for both. */
static const char *read_domain(tern_job *job, tern_bytes message, uint32_t number) {
    const char *domain = tern_wire_text(job, message, number);
    return strcmp(domain, "ai.onnx") == 0 ? "" : domain;
}

/* The version of the standard domain that a model or a function imports. */
static int read_opset(tern_job *job, tern_bytes message, uint32_t number, int absent) {
    int count;
    tern_bytes *opsets = tern_wire_messages(job, message, number, &count);
    for (int i = 0; i < count; i++) {
        if (*read_domain(job, opsets[i], OPSET_DOMAIN)) {
            continue;
        }
        int64_t version = tern_wire_integer(job, opsets[i], OPSET_VERSION, 0);
        if (version < OLDEST_OPSET || version > NEWEST_OPSET) {
            tern_refuse(job,
                        "the model uses opset %lld, and tern reads %d to %d; export it again with opset 17, or use "
                        "onnx.version_converter",
                        (long long)version, OLDEST_OPSET, NEWEST_OPSET);
        }
        return (int)version;
    }
    return absent; /* It has only custom operators. */
}

static void read_graph(tern_job *job, tern_model *model, tern_bytes message, int depth, onnx_graph *graph);

static onnx_attribute read_attribute(tern_job *job, tern_model *model, tern_bytes message, int depth) {
    onnx_attribute result = {.name = tern_wire_text(job, message, ATTRIBUTE_NAME),
                             .reference = tern_wire_text(job, message, ATTRIBUTE_REFERENCE)};
    if (*result.reference) {
        return result;
    }
    result.integers = tern_wire_integers(job, message, ATTRIBUTE_INTEGER, &result.integer_count);
    if (!result.integers) {
        result.integers = tern_wire_integers(job, message, ATTRIBUTE_INTEGERS, &result.integer_count);
    }
    result.texts = tern_wire_texts(job, message, ATTRIBUTE_TEXT, &result.text_count);
    if (!result.texts) {
        result.texts = tern_wire_texts(job, message, ATTRIBUTE_TEXTS, &result.text_count);
    }
    tern_bytes reals = tern_wire_fixed(job, message, ATTRIBUTE_REAL);
    tern_bytes tensor = tern_wire_bytes(job, message, ATTRIBUTE_TENSOR);
    if (!reals.size) {
        reals = tern_wire_fixed(job, message, ATTRIBUTE_REALS);
    }
    if (tensor.data) {
        result.tensor = tern_onnx_decode_tensor(job, model, tensor);
    }
    tern_bytes branch = tern_wire_bytes(job, message, ATTRIBUTE_GRAPH);
    if (branch.data) {
        onnx_graph *graph = TERN_NEW(job, onnx_graph, 1);
        read_graph(job, model, branch, depth + 1, graph);
        result.graph = graph;
    }

    /* Writers that follow proto3 leave out a single value of zero. */
    int64_t kind = tern_wire_integer(job, message, ATTRIBUTE_KIND, 0);
    if (kind == KIND_INTEGER && !result.integers) {
        TERN_PUSH(job, result.integers, result.integer_count) = 0;
    }
    if (kind == KIND_REAL && !reals.size) {
        TERN_PUSH(job, result.reals, result.real_count) = 0;
    }

    for (int64_t i = 0; i < (int64_t)(reals.size / sizeof(float)); i++) {
        TERN_PUSH(job, result.reals, result.real_count) = (float)tern_load_real(TERN_FLOAT32, reals.data, i);
    }
    for (int i = 0; i < result.integer_count; i++) {
        TERN_PUSH(job, result.reals, result.real_count) = (float)result.integers[i];
    }
    return result;
}

static onnx_attribute *read_attributes(tern_job *job, tern_model *model, tern_bytes message, uint32_t number, int depth,
                                       int *count) {
    if (tern_wire_count(job, message, number, TERN_MAX_ATTRIBUTES) > TERN_MAX_ATTRIBUTES) {
        tern_refuse(job, "a node or function has more than the limit of %d attributes", TERN_MAX_ATTRIBUTES);
    }
    tern_bytes *list = tern_wire_messages(job, message, number, count);
    onnx_attribute *attributes = TERN_NEW(job, onnx_attribute, *count);
    for (int i = 0; i < *count; i++) {
        attributes[i] = read_attribute(job, model, list[i], depth);
    }
    return attributes;
}

/* Appends to a node's inputs those `names` that its branch does not define, and so takes from an enclosing graph. */
static void add_outer_reads(tern_job *job, onnx_node *node, const onnx_graph *branch, const char **names, int count) {
    for (int i = 0; i < count; i++) {
        if (*names[i] && !tern_onnx_symbol(branch, names[i])) {
            TERN_PUSH(job, node->inputs, node->read_count) = names[i];
        }
    }
}

/* Makes a node depend on the outer tensors that its branch reads, so that their producers are sorted before it. */
static void add_branch_reads(tern_job *job, onnx_node *node, const onnx_graph *branch) {
    for (int i = 0; i < branch->node_count; i++) {
        add_outer_reads(job, node, branch, branch->nodes[i].inputs, branch->nodes[i].read_count);
    }
    add_outer_reads(job, node, branch, branch->outputs, branch->output_count);
}

/* A function's key in the model's table: "domain\0name\0overload\0". */
static tern_bytes function_key(tern_job *job, const char *domain, const char *name, const char *overload) {
    size_t size = strlen(domain) + strlen(name) + strlen(overload) + 3;
    char *key = TERN_NEW(job, char, (int64_t)size);
    char *next = stpcpy(key, domain) + 1;
    next = stpcpy(next, name) + 1;
    stpcpy(next, overload);
    return (tern_bytes){(const uint8_t *)key, size};
}

static onnx_node read_node(tern_job *job, tern_model *model, tern_bytes message, int depth) {
    onnx_node node = {.name = tern_wire_text(job, message, NODE_NAME),
                      .domain = read_domain(job, message, NODE_DOMAIN),
                      .op_type = tern_wire_text(job, message, NODE_OP_TYPE)};
    node.inputs = tern_wire_texts(job, message, NODE_INPUTS, &node.input_count);
    node.outputs = tern_wire_texts(job, message, NODE_OUTPUTS, &node.output_count);
    for (int i = 0; i < node.output_count && !*node.name; i++) {
        node.name = node.outputs[i];
    }
    node.attributes = read_attributes(job, model, message, NODE_ATTRIBUTES, depth, &node.attribute_count);
    node.read_count = node.input_count;
    for (int i = 0; i < node.attribute_count; i++) {
        if (node.attributes[i].graph) {
            add_branch_reads(job, &node, node.attributes[i].graph);
        }
    }
    if (model->functions.count) {
        tern_bytes key = function_key(job, node.domain, node.op_type, tern_wire_text(job, message, NODE_OVERLOAD));
        node.function = tern_table_get(&model->functions, key.data, key.size);
    }
    return node;
}

/* Reads an input's or an output's type and shape. A symbolic dimension is TERN_OPEN, and so is the rank if there is no
 * shape. Past TERN_MAX_RANK, it gives only the rank. */
static tern_tensor_info read_declared(tern_job *job, const char *name, tern_bytes message, onnx_axis_names *axes) {
    tern_bytes tensor = tern_wire_bytes(job, tern_wire_bytes(job, message, INFO_TYPE), TYPE_TENSOR);
    tern_bytes shape = tern_wire_bytes(job, tensor, TENSOR_SHAPE);
    tern_tensor_info info = {
        .name = name, .type = (tern_type)tern_wire_integer(job, tensor, TENSOR_ELEMENT, 0), .variable_axis = -1};
    tern_bytes *dims = tern_wire_messages(job, shape, SHAPE_DIMS, &info.shape.rank);
    for (int axis = 0; axis < info.shape.rank && info.shape.rank <= TERN_MAX_RANK; axis++) {
        info.shape.dims[axis] = tern_max(tern_wire_integer(job, dims[axis], DIM_VALUE, TERN_OPEN), TERN_OPEN);
        const char *axis_name = tern_wire_text(job, dims[axis], DIM_NAME);
        axes->names[axis] = *axis_name ? axis_name : NULL;
    }
    if (!shape.data) {
        info.shape.rank = TERN_OPEN;
    }
    return info;
}

static void add_model_input(tern_job *job, tern_model *model, const char *name, tern_bytes message) {
    int index = model->input_count;
    model->input_axes = tern_grow(job, model->input_axes, index, sizeof *model->input_axes);
    tern_tensor_info info = read_declared(job, name, message, &model->input_axes[index]);
    if (info.shape.rank > TERN_MAX_RANK) {
        tern_refuse(job, "input '%s' has %d axes; the limit is %d", name, info.shape.rank, TERN_MAX_RANK);
    }
    TERN_PUSH(job, model->inputs, model->input_count) = info;
}

/* An output with too many axes is not refused here, since the caller may ask for other tensors. */
static void read_model_outputs(tern_job *job, tern_model *model, tern_bytes graph) {
    const tern_bytes *list = tern_wire_messages(job, graph, GRAPH_OUTPUTS, &model->output_count);
    model->outputs = model->graph.outputs;
    model->declared_outputs = TERN_NEW(job, tern_tensor_info, model->output_count);
    model->output_axes = TERN_NEW(job, onnx_axis_names, model->output_count);
    for (int i = 0; i < model->output_count; i++) {
        tern_tensor_info *info = &model->declared_outputs[i];
        *info = read_declared(job, model->outputs[i], list[i], &model->output_axes[i]);
        if (info->shape.rank > TERN_MAX_RANK) {
            info->shape.rank = TERN_OPEN;
        }
    }
}

static onnx_symbol *define_symbol(tern_job *job, onnx_graph *graph, const char *name, const onnx_tensor *weight,
                                  const onnx_node *producer) {
    onnx_symbol *symbol = TERN_NEW(job, onnx_symbol, 1);
    *symbol = (onnx_symbol){.id = (int)graph->symbols.count, .weight = weight, .producer = producer};
    if (tern_table_add(job, &graph->symbols, name, strlen(name), symbol) != symbol) {
        tern_refuse(job, "tensor '%s' is defined twice; export the model again", name);
    }
    return symbol;
}

const onnx_symbol *tern_onnx_symbol(const onnx_graph *graph, const char *name) {
    return tern_table_get(&graph->symbols, name, strlen(name));
}

static void read_metadata(tern_job *job, tern_model *model, tern_bytes file) {
    enum { KEY = 1, VALUE };
    int count;
    tern_bytes *entries = tern_wire_messages(job, file, MODEL_METADATA, &count);
    const char **keys = TERN_NEW(job, const char *, count);
    model->info.metadata_keys = keys;
    model->info.metadata_count = count;
    for (int i = 0; i < count; i++) {
        const char *key = tern_wire_text(job, entries[i], KEY);
        keys[i] = key;
        tern_table_add(job, &model->metadata, key, strlen(key), (void *)tern_wire_text(job, entries[i], VALUE));
    }
}

static void read_nodes(tern_job *job, tern_model *model, tern_bytes message, uint32_t number, int depth,
                       onnx_graph *graph) {
    model->node_count += tern_wire_count(job, message, number, TERN_MAX_NODES);
    if (model->node_count > TERN_MAX_NODES) {
        tern_refuse(job, "the model has more than the limit of %d nodes; split it into smaller models", TERN_MAX_NODES);
    }
    tern_bytes *list = tern_wire_messages(job, message, number, &graph->node_count);
    graph->nodes = TERN_NEW(job, onnx_node, graph->node_count);
    for (int i = 0; i < graph->node_count; i++) {
        onnx_node *node = &graph->nodes[i];
        *node = read_node(job, model, list[i], depth);
        for (int j = 0; j < node->output_count; j++) {
            if (*node->outputs[j]) {
                define_symbol(job, graph, node->outputs[j], NULL, node);
            }
        }
    }
}

/* `depth` is 0 for the model's own graph, and one more for each level of subgraph. */
static void read_graph(tern_job *job, tern_model *model, tern_bytes message, int depth, onnx_graph *graph) {
    if (depth > TERN_MAX_NESTING) {
        tern_refuse(job, "branches are nested past the limit of %d deep", TERN_MAX_NESTING);
    }
    read_nodes(job, model, message, GRAPH_NODES, depth, graph);

    int count;
    tern_bytes *list = tern_wire_messages(job, message, GRAPH_WEIGHTS, &count);
    for (int i = 0; i < count; i++) {
        const onnx_tensor *weight = tern_onnx_decode_tensor(job, model, list[i]);
        define_symbol(job, graph, weight->name, weight, NULL);
    }

    list = tern_wire_messages(job, message, GRAPH_SPARSE_WEIGHTS, &count);
    for (int i = 0; i < count; i++) {
        const onnx_tensor *weight = tern_onnx_decode_sparse_tensor(job, model, list[i]);
        define_symbol(job, graph, weight->name, weight, NULL);
    }

    list = tern_wire_messages(job, message, GRAPH_INPUTS, &count);
    for (int i = 0; i < count; i++) {
        const char *name = tern_wire_text(job, list[i], INFO_NAME);
        const onnx_symbol *known = tern_onnx_symbol(graph, name);
        if (known && known->weight) { /* Older files list their weights as inputs too. */
            continue;
        }
        onnx_symbol *symbol = define_symbol(job, graph, name, NULL, NULL);
        symbol->input_number = graph->input_count + 1;
        TERN_PUSH(job, graph->inputs, graph->input_count) = name;
        if (depth == 0) {
            add_model_input(job, model, name, list[i]);
        }
    }

    list = tern_wire_messages(job, message, GRAPH_OUTPUTS, &count);
    for (int i = 0; i < count; i++) {
        TERN_PUSH(job, graph->outputs, graph->output_count) = tern_wire_text(job, list[i], INFO_NAME);
    }
}

static void read_function(tern_job *job, tern_model *model, tern_bytes message, onnx_function *function) {
    onnx_graph *body = &function->body;
    int64_t weights_before = model->weight_bytes - model->external_bytes;
    function->opset = read_opset(job, message, FUNCTION_OPSETS, model->opset);
    function->defaults = read_attributes(job, model, message, FUNCTION_DEFAULTS, 0, &function->default_count);
    read_nodes(job, model, message, FUNCTION_NODES, 0, body);
    body->inputs = tern_wire_texts(job, message, FUNCTION_INPUTS, &body->input_count);
    body->outputs = tern_wire_texts(job, message, FUNCTION_OUTPUTS, &body->output_count);
    for (int i = 0; i < body->input_count; i++) {
        define_symbol(job, body, body->inputs[i], NULL, NULL);
    }
    int64_t own_weight_bytes = model->weight_bytes - model->external_bytes - weights_before;
    function->text_bytes = tern_max((int64_t)message.size - own_weight_bytes, 0);
}

/* Every function is entered in the table before any body is read, since they may call each other. */
static void read_functions(tern_job *job, tern_model *model, tern_bytes file) {
    int count;
    tern_bytes *list = tern_wire_messages(job, file, MODEL_FUNCTIONS, &count);
    onnx_function *functions = TERN_NEW(job, onnx_function, count);
    for (int i = 0; i < count; i++) {
        const char *name = tern_wire_text(job, list[i], FUNCTION_NAME);
        tern_bytes key = function_key(job, read_domain(job, list[i], FUNCTION_DOMAIN), name,
                                      tern_wire_text(job, list[i], FUNCTION_OVERLOAD));
        if (tern_table_add(job, &model->functions, key.data, key.size, &functions[i]) != &functions[i]) {
            tern_refuse(job, "function '%s' is defined twice; export the model again", name);
        }
    }
    for (int i = 0; i < count; i++) {
        read_function(job, model, list[i], &functions[i]);
    }
}

void tern_onnx_decode(tern_job *job, tern_model *model, tern_bytes file) {
    job->room = TERN_DECODING_BYTES;
    check_format(job, file);
    tern_bytes graph = tern_wire_bytes(job, file, MODEL_GRAPH);
    if (!graph.data || !tern_wire_bytes(job, file, MODEL_OPSETS).data) {
        tern_refuse(job, "the file has no graph or no opset, so it is truncated or is not an ONNX model");
    }
    model->opset = read_opset(job, file, MODEL_OPSETS, NEWEST_OPSET);
    model->info = (tern_model_info){.producer = tern_wire_text(job, file, MODEL_PRODUCER),
                                    .domain = tern_wire_text(job, file, MODEL_DOMAIN),
                                    .description = tern_wire_text(job, file, MODEL_DESCRIPTION),
                                    .graph_name = tern_wire_text(job, graph, GRAPH_NAME),
                                    .graph_description = tern_wire_text(job, graph, GRAPH_DESCRIPTION),
                                    .version = tern_wire_integer(job, file, MODEL_VERSION, 0)};
    read_metadata(job, model, file);
    read_functions(job, model, file);
    read_graph(job, model, graph, 0, &model->graph);
    read_model_outputs(job, model, graph);
}
