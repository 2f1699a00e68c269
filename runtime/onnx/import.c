#include "onnx/import.h"

#include "onnx/operator.h"
#include <string.h>

typedef struct tern_importer {
    tern_graph *graph;
    tern_job *job;
    const tern_model *model;
    const tern_engine_options *options;
    tern_value **values;     /* By symbol. */
    const onnx_node **order; /* The nodes that the outputs need, producers first. */
    int needed_count;
    const char *const *wanted;
    int wanted_count;
} importer;

enum { UNSEEN, WANTED, OPEN, PLACED };

static const onnx_symbol *symbol_for(const importer *in, const onnx_node *reader, const char *name) {
    const onnx_symbol *symbol = tern_onnx_symbol(in->model, name);
    if (!symbol)
        tern_refuse(in->job, "node '%s' reads '%s', which nothing in the model produces; export it again", reader->name,
                    name);
    return symbol;
}

static const onnx_node *producer_of(const importer *in, const onnx_node *reader, int input) {
    return *reader->inputs[input] ? symbol_for(in, reader, reader->inputs[input])->producer : NULL;
}

/* Marks the nodes that the outputs depend on. */
static void mark_needed(const importer *in, const char *const *outputs, int count, char *states) {
    const onnx_node *nodes = in->model->nodes, **pending = NULL;
    int listed = 0;
    for (int i = 0; i < count; i++) {
        const onnx_symbol *symbol = outputs[i] ? tern_onnx_symbol(in->model, outputs[i]) : NULL;
        if (!symbol)
            tern_stop(in->job,
                      in->options->output_count || in->options->state_count ? TERN_INVALID_ARGUMENT
                                                                            : TERN_MODEL_REFUSED,
                      "the model has no tensor '%s' to give as an output", outputs[i] ? outputs[i] : "");
        TERN_PUSH(in->job, pending, listed) = symbol->producer;
    }
    for (int next = 0; next < listed; next++) {
        const onnx_node *node = pending[next];
        if (!node || states[node - nodes] == WANTED) continue;
        states[node - nodes] = WANTED;
        for (int i = 0; i < node->input_count; i++) TERN_PUSH(in->job, pending, listed) = producer_of(in, node, i);
    }
}

/* Keeps the file's order where it is valid. The stack is explicit because graphs can be very deep. */
static void sort_needed(importer *in, char *states) {
    const onnx_node *nodes = in->model->nodes;
    struct frame {
        const onnx_node *node;
        int next_input;
    } *stack = TERN_NEW(in->job, struct frame, in->model->node_count);
    in->order = TERN_NEW(in->job, const onnx_node *, in->model->node_count);
    for (int root = 0; root < in->model->node_count; root++) {
        if (states[root] != WANTED) continue;
        stack[0] = (struct frame){&nodes[root], 0};
        for (int depth = 1; depth > 0;) {
            struct frame *top = &stack[depth - 1];
            bool done = top->next_input == top->node->input_count;
            states[top->node - nodes] = done ? PLACED : OPEN;
            if (done) {
                in->order[in->needed_count++] = stack[--depth].node;
                continue;
            }
            const onnx_node *producer = producer_of(in, top->node, top->next_input++);
            if (!producer || states[producer - nodes] == PLACED) continue;
            if (states[producer - nodes] == OPEN)
                tern_refuse(in->job, "node '%s' depends on its own output", producer->name);
            stack[depth++] = (struct frame){producer, 0};
        }
    }
}

static void refuse_unknown_operators(const importer *in) {
    char list[sizeof in->job->error->message - 400] = "";
    tern_table seen = {0};
    int unlisted = 0;
    for (int i = 0; i < in->needed_count; i++) {
        const onnx_node *node = in->order[i];
        if (tern_onnx_find_operator(node)) continue;
        const char *plugin = strcmp(node->op_type, "Plugin") == 0 ? tern_onnx_node_text(node, "name", "") : "";
        char *name = tern_format(in->job, "%.60s%s%.60s%s%.60s", node->domain, *node->domain ? "::" : "", node->op_type,
                                 *plugin ? " " : "", plugin);
        if (tern_table_add(in->job, &seen, name, strlen(name), name) != name) continue;
        if (strlen(list) + strlen(name) + 2 < sizeof list)
            tern_append(list, sizeof list, "%s%s", *list ? ", " : "", name);
        else
            unlisted++;
    }
    if (unlisted) tern_refuse(in->job, "unsupported operators: %s, and %d more", list, unlisted);
    if (seen.count)
        tern_refuse(in->job,
                    "unsupported operator%s: %s. Export the model without %s, or end it earlier by naming inner "
                    "tensors as the outputs",
                    seen.count > 1 ? "s" : "", list, seen.count > 1 ? "them" : "it");
}

tern_shape tern_onnx_input_shape(const importer *in, int index) {
    const tern_tensor_info *input = &in->model->inputs[index];
    if (!tern_type_size(input->type))
        tern_refuse(in->job, "input '%s' is not a tensor of numbers that tern reads (ONNX type %d)", input->name,
                    (int)input->type);
    const tern_shape *declared = &input->shape, *given = NULL;
    for (int i = 0; i < in->options->shape_count; i++)
        if (strcmp(in->options->shapes[i].name, input->name) == 0) given = &in->options->shapes[i].shape;
    bool open = declared->rank == TERN_OPEN, agrees = given && (open || given->rank == declared->rank);
    for (int axis = 0; axis < declared->rank; axis++) {
        open = open || declared->dims[axis] == TERN_OPEN;
        agrees = agrees && (declared->dims[axis] == TERN_OPEN || declared->dims[axis] == given->dims[axis]);
    }
    if (open && !given)
        tern_stop(in->job, TERN_INVALID_ARGUMENT,
                  "input '%s' has an open shape (%s), so memory cannot be planned; give it one with --shape "
                  "NAME=1x3x640x640 or tern_engine_options.shapes",
                  input->name, tern_shape_text(declared).text);
    if (given && !agrees)
        tern_stop(in->job, TERN_INVALID_ARGUMENT, "input '%s' is %s in the model, so it cannot be %s", input->name,
                  tern_shape_text(declared).text, tern_shape_text(given).text);
    if (given && !tern_shape_fits(given))
        tern_stop(in->job, TERN_INVALID_ARGUMENT, "input '%s' cannot be %s: sizes must be from 0 to %d elements",
                  input->name, tern_shape_text(given).text, TERN_MAX_ELEMENTS);
    return given ? *given : *declared;
}

int tern_onnx_find_input(tern_job *job, const tern_model *model, const char *name) {
    char names[1024] = "";
    for (int i = 0; i < model->input_count; i++) {
        if (name && strcmp(name, model->inputs[i].name) == 0) return i;
        tern_append(names, sizeof names, "%s'%s'", i ? ", " : "", model->inputs[i].name);
    }
    tern_stop(job, TERN_INVALID_ARGUMENT, "the model has no input '%s'; it has %s", name ? name : "",
              *names ? names : "none");
}

static tern_value *value_of(const importer *in, const char *name) {
    const onnx_symbol *symbol = tern_onnx_symbol(in->model, name);
    tern_value **value = &in->values[symbol->id];
    if (!*value && symbol->weight) *value = tern_onnx_constant(in->graph, symbol->weight);
    if (!*value)
        tern_refuse(in->job,
                    "tern does not compute the optional output '%s' of node '%s' (%s); export the model without it",
                    name, symbol->producer->name, symbol->producer->op_type);
    return *value;
}

static void import_node(const importer *in, const onnx_node *node) {
    const onnx_operator *op = tern_onnx_find_operator(node);
    in->job->subject = tern_format(in->job, "node '%.200s' (%s)", node->name, node->op_type);
    in->graph->origin = node->name;
    onnx_call call = {.graph = in->graph,
                      .job = in->job,
                      .node = node,
                      .opset = in->model->opset,
                      .producer = in->model->producer,
                      .variant = op->variant,
                      .row_capacity = in->options->row_capacity ? in->options->row_capacity : TERN_MAX_ELEMENTS,
                      .in = TERN_NEW(in->job, tern_value *, tern_max(node->input_count, ONNX_SLOTS)),
                      .out = TERN_NEW(in->job, tern_value *, tern_max(node->output_count, ONNX_SLOTS))};
    for (int i = 0; i < node->input_count; i++) call.in[i] = *node->inputs[i] ? value_of(in, node->inputs[i]) : NULL;
    for (int i = 0; i < (op->required == ONNX_ALL_INPUTS ? tern_max(node->input_count, 1) : op->required); i++)
        tern_onnx_required(&call, i);

    call.out[0] = op->lower(&call);
    for (int i = 0; i < node->output_count; i++)
        if (*node->outputs[i]) in->values[tern_onnx_symbol(in->model, node->outputs[i])->id] = call.out[i];
    in->job->subject = NULL;
}

importer *tern_onnx_begin(tern_graph *graph, const tern_model *model, const tern_engine_options *options,
                          const char *const *wanted, int count) {
    importer *in = TERN_NEW(graph->job, importer, 1);
    *in = (importer){.graph = graph,
                     .job = graph->job,
                     .model = model,
                     .options = options,
                     .values = TERN_NEW(graph->job, tern_value *, model->symbol_count),
                     .wanted = wanted,
                     .wanted_count = count};
    char *states = TERN_NEW(in->job, char, model->node_count);
    mark_needed(in, wanted, count, states);
    sort_needed(in, states);
    refuse_unknown_operators(in);
    for (int i = 0; i < options->shape_count; i++) tern_onnx_find_input(in->job, model, options->shapes[i].name);
    return in;
}

void tern_onnx_import(const importer *in, tern_value *const *inputs, tern_value **results) {
    for (int i = 0; i < in->model->input_count; i++)
        in->values[tern_onnx_symbol(in->model, in->model->inputs[i].name)->id] = inputs[i];
    for (int i = 0; i < in->needed_count; i++) import_node(in, in->order[i]);
    for (int i = 0; i < in->wanted_count; i++) results[i] = value_of(in, in->wanted[i]);
}
