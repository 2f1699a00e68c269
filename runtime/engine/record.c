/* What an engine keeps of each graph: its ports, its state, and the texts that describe its steps. */
#include "engine/record.h"

#include "engine/warnings.h"
#include "plan/describe.h"
#include <string.h>

/* The states are the graph's last outputs, and the plan's buffers for them follow its ports. */
static tern_tensor_info describe_state(const tern_graph *graph, const tern_plan *plan, int state) {
    const tern_port *port = &graph->outputs[graph->output_count - graph->state_count + state];
    return (tern_tensor_info){.name = port->name,
                              .type = port->stored->type,
                              .shape = port->stored->shape,
                              .bound_bytes = plan->buffers[plan->port_count + state].bytes};
}

static void require_same_state(tern_job *job, const tern_engine *engine, const tern_graph *graph,
                               const tern_plan *plan) {
    if (graph->state_count != engine->state_count) {
        tern_stop(job, TERN_INVALID_ARGUMENT, "it would have %d states, but an engine's plans share the same %d",
                  graph->state_count, engine->state_count);
    }
    for (int i = 0; i < engine->state_count; i++) {
        const tern_tensor_info *known = &engine->states[i];
        tern_tensor_info own = describe_state(graph, plan, i);
        bool is_same = strcmp(own.name, known->name) == 0 && own.type == known->type &&
                       tern_shape_equal(&own.shape, &known->shape) && own.bound_bytes == known->bound_bytes;
        if (!is_same) {
            tern_stop(job, TERN_INVALID_ARGUMENT,
                      "state '%s' would be %s %s, but an engine's plans share their state, and it has '%s', %s %s; "
                      "create another engine that shares the weights",
                      own.name, tern_type_name(own.type), tern_shape_text(&own.shape).text, known->name,
                      tern_type_name(known->type), tern_shape_text(&known->shape).text);
        }
    }
}

void tern_record_state(tern_job *job, tern_engine *engine, const tern_graph *graph, const tern_plan *plan) {
    if (engine->states) {
        require_same_state(job, engine, graph, plan);
        return;
    }
    engine->states = TERN_NEW(job, tern_tensor_info, graph->state_count);
    engine->state_count = graph->state_count;
    engine->state_bytes = plan->state_bytes;
    for (int i = 0; i < graph->state_count; i++) {
        tern_tensor_info state = describe_state(graph, plan, i);
        state.name = tern_copy_text(job, state.name, strlen(state.name));
        engine->states[i] = state;
    }
}

void tern_record_ports(tern_job *job, const tern_graph *graph, const tern_plan *plan, tern_engine_plan *kept) {
    kept->input_count = graph->input_count - graph->own_input_count;
    kept->first_output = graph->input_count;
    kept->output_count = graph->visible_output_count;
    kept->input_bytes = plan->input_bytes;
    kept->output_bytes = plan->output_bytes;
    kept->head = graph->head;
    kept->ports = TERN_NEW(job, tern_engine_port, plan->port_count);
    kept->port_count = plan->port_count;
    for (int i = 0; i < plan->port_count; i++) {
        const tern_port *port = tern_graph_port(graph, i);
        kept->ports[i] = (tern_engine_port){.info.name = tern_copy_text(job, port->name, strlen(port->name)),
                                            .offset = plan->buffers[i].offset,
                                            .most_bytes = plan->buffers[i].bytes,
                                            .role = port->role};
    }
}

static bool is_same_head(const tern_head_info *a, const tern_head_info *b) {
    return a->family == b->family && a->task == b->task && a->class_count == b->class_count && a->units == b->units &&
           strcmp(a->fields, b->fields) == 0;
}

void tern_record_shapes(tern_job *job, const tern_graph *graph, const tern_plan *plan, const tern_engine_plan *kept,
                        tern_engine_batch *batch) {
    if (!is_same_head(&graph->head, &kept->head)) {
        tern_refuse(job, "the head is not read as it is in the largest batch; describe the model");
    }
    batch->shapes = TERN_NEW(job, tern_port_shape, kept->port_count);
    batch->port_bytes = TERN_NEW(job, size_t, kept->port_count);
    for (int i = 0; i < plan->port_count; i++) {
        const tern_port *port = tern_graph_port(graph, i);
        int number = plan->buffers[i].port;
        size_t elements = (size_t)tern_elements(port->value);
        tern_type bound_type = tern_device_type(port->type);
        bool counted = port->count_port >= 0;
        tern_tensor_info info = {.name = kept->ports[number].info.name,
                                 .type = port->type,
                                 .shape = port->value->shape,
                                 .bytes = elements * tern_type_size(port->type),
                                 .bound_type = bound_type,
                                 .bound_bytes = elements * tern_type_size(bound_type),
                                 .variable_axis = counted ? port->count_axis : -1};
        int count_port = counted ? plan->buffers[graph->input_count + port->count_port].port : -1;
        batch->shapes[number] = (tern_port_shape){info, count_port, .is_present = true};
        batch->port_bytes[number] = plan->buffers[i].bytes;
    }
}

static const char **copy_texts(tern_job *job, const char *const *texts, int count) {
    const char **copies = TERN_NEW(job, const char *, count);
    for (int i = 0; i < count; i++) {
        copies[i] = tern_format(job, "%s", texts[i]);
    }
    return copies;
}

static void record_inner_tensors(tern_job *job, const tern_plan *plan, tern_engine_batch *batch) {
    batch->inner = TERN_NEW(job, tern_engine_inner_tensor, plan->tensor_count);
    batch->inner_count = plan->tensor_count;
    for (int i = 0; i < plan->tensor_count; i++) {
        const tern_named_tensor *tensor = &plan->tensors[i];
        const tern_plan_buffer *buffer = &plan->buffers[tensor->operand.buffer];
        tern_inner_info info = {tern_format(job, "%s", tensor->name), tensor->operand.type, tensor->operand.view.shape,
                                tensor->step};
        batch->inner[i] = (tern_engine_inner_tensor){info, tensor->operand, buffer->offset, buffer->bytes};
    }
}

static bool is_quantised(const tern_graph *graph) {
    for (int i = 0; i < graph->node_count; i++) {
        const tern_node *node = graph->nodes[i];
        bool quantises = tern_op_is_dense(node->op) && node->params.dense.epilogue.last.scale != 0;
        for (int j = 0; node->op == TERN_OP_MAP && j < node->params.map.length; j++) {
            quantises = quantises || node->params.map.code[j].function == TERN_FN_QUANTIZE;
        }
        if (quantises) {
            return true;
        }
    }
    return false;
}

/* The list has room for one more, which is about the cache. */
static void record_warnings(tern_job *job, const tern_engine *engine, const tern_graph *graph, tern_engine_info *info) {
    enum { OTHER_WARNINGS = 2 }; /* That one, and one about fallbacks. */
    const char **warnings = TERN_NEW(job, const char *, engine->warning_count + OTHER_WARNINGS + graph->warning_count);
    int count = 0;
    for (int i = 0; i < engine->warning_count; i++) {
        warnings[count++] = engine->warnings[i];
    }
    const char *fell_back = tern_warn_of_fallbacks(job, engine->runner, info);
    if (fell_back) {
        warnings[count++] = fell_back;
    }
    for (int i = 0; i < graph->warning_count; i++) {
        warnings[count++] = tern_format(job, "%s", graph->warnings[i]);
    }
    warnings[count] = engine->cache_warning;
    info->warnings = warnings;
    info->warning_count = count;
}

void tern_record_batch(tern_job *job, const tern_engine *engine, const tern_graph *graph, const tern_loading *loading,
                       tern_engine_batch *batch) {
    const tern_plan *plan = tern_verified(loading->plan);
    batch->guard_messages = copy_texts(job, graph->guard_messages, graph->guarded_count);
    batch->guarded_count = graph->guarded_count;
    batch->steps = TERN_NEW(job, tern_step_info, plan->step_count);
    for (int i = 0; i < plan->step_count; i++) {
        batch->steps[i] = tern_describe_step(job, &plan->steps[i]);
        if (loading->step_kernels[i]) {
            batch->steps[i].kernel = loading->step_kernels[i];
        }
    }
    record_inner_tensors(job, plan, batch);

    tern_engine_info *info = &batch->info;
    info->device = plan->target.device;
    info->precision = plan->target.precision;
    info->threads = plan->target.threads;
    info->is_quantised = is_quantised(graph);
    info->table_bytes += loading->workspace_bytes;
    info->fallback_count = loading->fallback_count;
    info->details = tern_format(job, "%s%s", engine->runner ? engine->runner->details : "", loading->details);
    record_warnings(job, engine, graph, info);
}
