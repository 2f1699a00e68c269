/* Builds a graph: its values, its ports and its nodes. tern_graph_add() takes each new node through the stages of
 * graph/rules.h, so shapes and constants are known as soon as the node is added. */
#include "graph/graph.h"

#include "base/model_limits.h"
#include "graph/quantization.h"
#include "graph/rules.h"

tern_graph *tern_graph_create(tern_job *job, tern_evaluator *evaluate) {
    tern_graph *graph = TERN_NEW(job, tern_graph, 1);
    *graph = (tern_graph){.job = job, .evaluate = evaluate, .origin = "", .folding_steps = TERN_FOLDING_STEPS};
    return graph;
}

tern_value *tern_graph_value(tern_graph *graph, tern_type type, const tern_shape *shape) {
    if (!tern_shape_fits(shape)) {
        tern_refuse(graph->job, "a tensor would be %s, but sizes must be from 0 to %d elements",
                    tern_shape_text(shape).text, TERN_MAX_ELEMENTS);
    }
    tern_value *value = TERN_NEW(graph->job, tern_value, 1);
    *value = (tern_value){.id = graph->value_count++, .type = type, .shape = *shape};
    if (tern_elements(value) == 0) {
        tern_array *nothing = TERN_NEW(graph->job, tern_array, 1);
        *nothing = tern_array_dense(tern_device_type(type), "", shape);
        value->constant = nothing;
    }
    return value;
}

tern_value *tern_graph_constant(tern_graph *graph, tern_type type, tern_array array) {
    tern_value *value = tern_graph_value(graph, type, &array.view.shape);
    tern_array *copy = TERN_NEW(graph->job, tern_array, 1);
    *copy = array;
    value->constant = copy;
    return value;
}

void tern_warn(tern_graph *graph, const char *text) {
    TERN_PUSH(graph->job, graph->warnings, graph->warning_count) = text;
}

static tern_port port_for(const char *name, tern_value *value) {
    return (tern_port){name, value, value->type, .count_port = -1, .count_axis = -1};
}

tern_value *tern_graph_input(tern_graph *graph, const char *name, tern_type type, const tern_shape *shape) {
    tern_value *value = tern_graph_value(graph, type, shape);
    TERN_PUSH(graph->job, graph->inputs, graph->input_count) = port_for(name, value);
    return value;
}

tern_value *tern_graph_own_input(tern_graph *graph, tern_port_role role, tern_type type, int64_t length) {
    tern_value *value = tern_graph_input(graph, "", type, &TERN_SHAPE(length));
    graph->inputs[graph->input_count - 1].role = role;
    graph->own_input_count++;
    return value;
}

void tern_graph_output(tern_graph *graph, const char *name, tern_value *value) {
    TERN_PUSH(graph->job, graph->outputs, graph->output_count) = port_for(name, value);
}

void tern_graph_own_output(tern_graph *graph, tern_port_kind kind, const char *name, tern_value *value) {
    tern_graph_output(graph, name, value);
    graph->outputs[graph->output_count - 1].role.kind = kind;
}

void tern_graph_finish(tern_graph *graph) {
    graph->visible_output_count = graph->output_count;
    for (int i = 0; i < graph->visible_output_count; i++) {
        tern_value *value = graph->outputs[i].value;
        if (!value->count) {
            continue;
        }
        graph->outputs[i].count_port = graph->output_count;
        graph->outputs[i].count_axis = value->count_axis;
        tern_graph_output(graph, "row count", value->count);
    }
    if (graph->overflow) {
        tern_graph_own_output(graph, TERN_PORT_ROWS_DROPPED, "overflow", graph->overflow);
    }
    if (graph->bad_scores) {
        tern_graph_own_output(graph, TERN_PORT_BAD_SCORES, "scores out of range", graph->bad_scores);
    }
}

void tern_graph_carry(tern_graph *graph, const char *name, tern_value *value, tern_value *stored) {
    tern_graph_output(graph, name, value);
    graph->outputs[graph->output_count - 1].stored = stored;
    graph->state_count++;
}

tern_node *tern_graph_add(tern_graph *graph, tern_op op, const tern_params *params, tern_value *const *inputs,
                          int input_count) {
    tern_node *node = TERN_NEW(graph->job, tern_node, 1);
    *node = (tern_node){.op = op, .name = graph->origin, .input_count = input_count};
    if (params) {
        node->params = *params;
    }
    node->inputs = TERN_NEW(graph->job, tern_value *, tern_max(input_count, TERN_MAX_INPUTS));
    for (int i = 0; i < input_count; i++) {
        node->inputs[i] = inputs[i];
    }
    if (tern_op_is_dense(op)) {
        node->input_count = TERN_MAX_INPUTS; /* Passes fill in the optional ones. */
    }

    tern_infer_outputs(graph, node);
    tern_follow_counts(graph, node);
    if (tern_fold(graph, node)) {
        return node;
    }

    for (int i = 0; i < input_count; i++) {
        if (inputs[i] && tern_elements(inputs[i]) == 0) {
            tern_refuse(graph->job, "%s cannot work from an empty tensor (%s)", tern_op_name(op),
                        TERN_SHAPE_OF(inputs[i]));
        }
    }
    if (graph->node_count == TERN_MAX_OPERATIONS) {
        tern_refuse(graph->job, "the model unrolls to more than %d operations; export fewer time steps",
                    TERN_MAX_OPERATIONS);
    }
    for (int i = 0; i < node->output_count; i++) {
        node->outputs[i]->producer = node;
    }
    tern_note_encoding(node);
    TERN_PUSH(graph->job, graph->nodes, graph->node_count) = node;
    return node;
}
