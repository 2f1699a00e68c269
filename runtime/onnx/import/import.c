/* The importer's entry points. They check the engine's options against the model, settle the shapes of its inputs
 * and set the limits on work at load. order.c and scope.c then do the importing. */
#include "onnx/import/import.h"

#include "base/model_limits.h"
#include "onnx/import/scope.h"
#include <string.h>

typedef struct tern_importer importer;

tern_shape tern_onnx_input_shape(const importer *in, int index) {
    const tern_tensor_info *input = &in->model->inputs[index];
    if (!tern_type_size(input->type)) {
        tern_refuse(in->job, "input '%s' is not a tensor of numbers that tern reads (ONNX type %d)", input->name,
                    (int)input->type);
    }
    const tern_shape *declared = &input->shape;
    const tern_shape *given = in->given_shapes[index];
    bool is_open = declared->rank == TERN_OPEN;
    bool agrees = given && (is_open || given->rank == declared->rank);
    for (int axis = 0; axis < declared->rank; axis++) {
        is_open = is_open || declared->dims[axis] == TERN_OPEN;
        agrees = agrees && (declared->dims[axis] == TERN_OPEN || declared->dims[axis] == given->dims[axis]);
    }
    if (is_open && !given) {
        tern_stop(in->job, TERN_INVALID_ARGUMENT,
                  "input '%s' has an open shape (%s), so memory cannot be planned; give every size, with --shape "
                  "NAME=DIMS or tern_engine_options.shapes",
                  input->name, tern_shape_text(declared).text);
    }
    if (given && !agrees) {
        tern_stop(in->job, TERN_INVALID_ARGUMENT, "input '%s' is %s in the model, so it cannot be %s", input->name,
                  tern_shape_text(declared).text, tern_shape_text(given).text);
    }
    if (given && !tern_shape_fits(given)) {
        tern_stop(in->job, TERN_INVALID_ARGUMENT, "input '%s' cannot be %s: sizes must be from 0 to %d elements",
                  input->name, tern_shape_text(given).text, TERN_MAX_ELEMENTS);
    }
    return given ? *given : *declared;
}

int tern_onnx_find_input(tern_job *job, const tern_model *model, const char *name) {
    const onnx_symbol *symbol = name ? tern_onnx_symbol(&model->graph, name) : NULL;
    if (symbol && symbol->input_number) {
        return symbol->input_number - 1;
    }
    char names[1024] = "";
    for (int i = 0; i < model->input_count; i++) {
        tern_append(names, sizeof names, "%s'%s'", i ? ", " : "", model->inputs[i].name);
    }
    tern_stop(job, TERN_INVALID_ARGUMENT, "the model has no input '%s'; it has %s", name ? name : "",
              *names ? names : "none");
}

/* Refuses an output that does not exist. Plans and refusals name nodes, so users often give a node's name in place
 * of its tensor's, and the message then suggests the tensor. */
static _Noreturn void refuse_output(tern_job *job, const onnx_graph *graph, const char *name, tern_status status) {
    for (const onnx_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++) {
        if (node->output_count && strcmp(node->name, name) == 0) {
            tern_stop(job, status, "the model has no tensor '%s'; the node of that name makes '%s'", name,
                      node->outputs[0]);
        }
    }
    tern_stop(job, status, "the model has no tensor '%s' to give as an output", name);
}

bool tern_onnx_has_node(const tern_model *model, const char *name) {
    const onnx_graph *graph = &model->graph;
    for (const onnx_node *node = graph->nodes; name && node < graph->nodes + graph->node_count; node++) {
        if (strcmp(node->name, name) == 0) {
            return true;
        }
    }
    return false;
}

static void require_node(tern_job *job, const tern_model *model, const char *name) {
    if (!tern_onnx_has_node(model, name)) {
        tern_stop(job, TERN_INVALID_ARGUMENT,
                  "the model has no node '%s' to keep in FP32; `tern plan` lists their names", name ? name : "");
    }
}

importer *tern_onnx_begin(tern_graph *graph, const tern_model *model, const tern_engine_options *options,
                          const char *const *wanted, int count) {
    tern_job *job = graph->job;
    for (int i = 0; i < count; i++) {
        if (!wanted[i] || !tern_onnx_symbol(&model->graph, wanted[i])) {
            /* The caller names tensors as outputs or as states. Otherwise the file itself is at fault. */
            bool named_by_options = options->output_count || options->state_count;
            refuse_output(job, &model->graph, wanted[i] ? wanted[i] : "",
                          named_by_options ? TERN_INVALID_ARGUMENT : TERN_MODEL_REFUSED);
        }
    }
    for (int i = 0; i < options->fp32_node_count; i++) {
        require_node(job, model, options->fp32_nodes[i]);
    }
    graph->precise_nodes = options->fp32_nodes;
    graph->precise_node_count = options->fp32_node_count;

    /* A model with larger weights is allowed more constant folding, and memory for the results. Storing an element
     * costs TERN_STEPS_TO_STORE of that budget and takes at most 8 bytes, which is 2 bytes for each step. */
    int64_t folding_for_weights = model->weight_bytes * TERN_FOLDING_STEPS_PER_WEIGHT_BYTE;
    graph->folding_steps += folding_for_weights;
    job->room = TERN_IMPORTING_BYTES + 2 * folding_for_weights;

    importer *in = TERN_NEW(job, importer, 1);
    *in =
        (importer){.graph = graph, .job = job, .model = model, .options = options, .top = TERN_NEW(job, onnx_scope, 1)};
    *in->top = (onnx_scope){.importer = in, .source = &model->graph, .wanted = wanted, .wanted_count = count};
    tern_onnx_open_scope(in->top);
    in->given_shapes = TERN_NEW(job, const tern_shape *, model->input_count);
    for (int i = 0; i < options->shape_count; i++) {
        in->given_shapes[tern_onnx_find_input(job, model, options->shapes[i].name)] = &options->shapes[i].shape;
    }
    for (int i = 0; i < options->constant_count; i++) {
        in->given_shapes[tern_onnx_find_input(job, model, options->constants[i].name)] = &options->constants[i].shape;
    }
    return in;
}

void tern_onnx_check_operators(tern_graph *graph, const tern_model *model, const tern_engine_options *options) {
    const char *const *wanted = options->output_count ? options->outputs : model->outputs;
    int count = options->output_count ? options->output_count : model->output_count;
    tern_onnx_refuse_unknown_operators(tern_onnx_begin(graph, model, options, wanted, count)->top);
}

void tern_onnx_import(const importer *in, tern_value *const *inputs, tern_value **results) {
    tern_onnx_run_model(in->top, inputs, results);
    for (int i = 0; i < in->top->wanted_count; i++) {
        if (tern_onnx_is_sequence(results[i])) {
            tern_refuse(
                in->job,
                "output '%s' is a sequence; end the model with ConcatFromSequence, or name its tensors as the outputs",
                in->top->wanted[i]);
        }
    }
    /* The passes and the planner allocate in proportion to the graph, which is now within its limits. */
    in->job->room = TERN_AMPLE_ROOM;
}
