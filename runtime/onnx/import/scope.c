#include "onnx/import/scope.h"

#include "base/model_limits.h"
#include <string.h>

/* The nodes that a scope needs, and then once each, those of the functions that they call. */
static const onnx_node **with_function_bodies(const onnx_scope *scope, int *count) {
    tern_job *job = scope->importer->job;
    const onnx_node **nodes = NULL;
    tern_table called = {0};
    *count = 0;
    for (int i = 0; i < scope->needed_count; i++) {
        TERN_PUSH(job, nodes, *count) = scope->order[i];
    }
    for (int i = 0; i < *count && scope->depth == 0; i++) {
        const onnx_node *node = nodes[i];
        if (!node->function ||
            tern_table_add(job, &called, &node->function, sizeof node->function, (void *)node) != node) {
            continue;
        }
        const onnx_graph *body = &node->function->body;
        for (int j = 0; j < body->node_count; j++) {
            TERN_PUSH(job, nodes, *count) = &body->nodes[j];
        }
    }
    return nodes;
}

void tern_onnx_refuse_unknown_operators(const onnx_scope *scope) {
    tern_job *job = scope->importer->job;
    char list[sizeof job->error->message - 700] = "";
    char places[300] = "";
    tern_table seen = {0};
    int unlisted = 0;
    int count;
    const onnx_node **nodes = with_function_bodies(scope, &count);
    for (int i = 0; i < count; i++) {
        const onnx_node *node = nodes[i];
        if (node->function || tern_onnx_find_operator(node)) {
            continue;
        }
        const char *plugin = strcmp(node->op_type, "Plugin") == 0 ? tern_onnx_node_text(node, "name", "") : "";
        char *name = tern_format(job, "%.60s%s%.60s%s%.60s", node->domain, *node->domain ? "::" : "", node->op_type,
                                 *plugin ? " " : "", plugin);
        if (tern_table_add(job, &seen, name, strlen(name), name) != name) {
            continue;
        }
        if (strlen(places) + strlen(node->name) + 4 < sizeof places) {
            tern_append(places, sizeof places, "%s'%s'", *places ? ", " : "", node->name);
        }
        if (strlen(list) + strlen(name) + 2 < sizeof list) {
            tern_append(list, sizeof list, "%s%s", *list ? ", " : "", name);
        } else {
            unlisted++;
        }
    }
    if (unlisted) {
        tern_refuse(job, "unsupported operators: %s, and %d more", list, unlisted);
    }
    if (seen.count) {
        tern_refuse(job,
                    "unsupported operator%s: %s (first at %s). Export the model without %s, supply %s as an ONNX "
                    "function, or end "
                    "the model earlier by naming inner tensors as the outputs",
                    seen.count > 1 ? "s" : "", list, places, seen.count > 1 ? "them" : "it",
                    seen.count > 1 ? "each" : "it");
    }
}

/* NULL for an input that a function was not given. */
static tern_value *value_of(const onnx_scope *scope, const char *name) {
    tern_job *job = scope->importer->job;
    const onnx_symbol *symbol = tern_onnx_symbol(scope->source, name);
    if (!symbol && scope->outer) {
        return value_of(scope->outer, name);
    }
    if (!symbol) {
        tern_refuse(job, "it reads '%s', which nothing in the model produces; export it again", name);
    }
    tern_value **value = &scope->values[symbol->id];
    if (!*value && symbol->weight) {
        *value = tern_onnx_constant(scope->importer->graph, symbol->weight);
    }
    if (!*value && symbol->producer) {
        tern_refuse(job,
                    "tern does not compute the optional output '%s' of node '%s' (%s); export the model without it",
                    name, symbol->producer->name, symbol->producer->op_type);
    }
    return *value;
}

/* Levels of four bits are widened to eight, which only a reader of them may see. */
static tern_value *input_of(const onnx_scope *scope, const onnx_node *node, const char *name) {
    const onnx_symbol *symbol = NULL;
    for (const onnx_scope *s = scope; s && !symbol; s = s->outer) {
        symbol = tern_onnx_symbol(s->source, name);
    }
    bool reads_nibbles =
        symbol && symbol->weight && symbol->weight->has_nibbles && strcmp(node->op_type, "DequantizeLinear") == 0;
    if (reads_nibbles) {
        return tern_graph_constant(scope->importer->graph, symbol->weight->type, symbol->weight->array);
    }
    return *name ? value_of(scope, name) : NULL;
}

/* A node of a function as one call has it: under the caller's name, and with its attributes. */
static const onnx_node *as_called(tern_job *job, const onnx_node *node, const onnx_node *caller) {
    const onnx_node defaults = {.attributes = caller->function->defaults,
                                .attribute_count = caller->function->default_count};
    onnx_node *copy = memcpy(TERN_NEW(job, onnx_node, 1), node, sizeof *node);
    copy->name = tern_format(job, "%.100s/%.100s", caller->name, node->name);
    copy->attributes = TERN_NEW(job, onnx_attribute, node->attribute_count);
    copy->attribute_count = 0;
    for (const onnx_attribute *own = node->attributes; own < node->attributes + node->attribute_count; own++) {
        const onnx_attribute *given = *own->reference ? tern_onnx_attribute(caller, own->reference) : own;
        if (!given) {
            given = tern_onnx_attribute(&defaults, own->reference);
        }
        if (!given) {
            continue;
        }
        if (given != own && given->graph) {
            tern_refuse(job, "a function cannot take a graph as attribute '%s'", given->name);
        }
        copy->attributes[copy->attribute_count] = *given;
        copy->attributes[copy->attribute_count++].name = own->name;
    }
    return copy;
}

static void label(const tern_graph *graph, const onnx_node *node, int output, tern_value *value) {
    if (!value->name) {
        value->name = node->outputs[output];
    }
    for (int i = 0; i < graph->precise_node_count; i++) {
        value->is_precise |= strcmp(graph->precise_nodes[i], node->name) == 0;
    }
}

static void import_node(const onnx_scope *scope, const onnx_node *node) {
    const struct tern_importer *in = scope->importer;
    if (scope->caller) {
        node = as_called(in->job, node, scope->caller);
    }
    const onnx_operator *op = node->function ? &tern_onnx_function_call : tern_onnx_find_operator(node);
    in->job->subject = tern_format(in->job, "node '%.200s' (%.60s)%s", node->name, node->op_type,
                                   in->circumstance ? in->circumstance : "");
    in->graph->origin = node->name;
    onnx_call call = {.graph = in->graph,
                      .job = in->job,
                      .scope = scope,
                      .node = node,
                      .opset = scope->caller ? scope->caller->function->opset : in->model->opset,
                      .producer = in->model->producer,
                      .variant = op->variant,
                      .row_capacity = in->options->row_capacity ? in->options->row_capacity : TERN_MAX_ELEMENTS,
                      .in = TERN_NEW(in->job, tern_value *, tern_max(node->input_count, ONNX_SLOTS)),
                      .out = TERN_NEW(in->job, tern_value *, tern_max(node->output_count, ONNX_SLOTS))};
    for (int i = 0; i < node->input_count; i++) {
        call.in[i] = input_of(scope, node, node->inputs[i]);
    }
    tern_onnx_check_sequences(&call, op);
    for (int i = 0; i < (op->required == ONNX_ALL_INPUTS ? tern_max(node->input_count, 1) : op->required); i++) {
        tern_onnx_required(&call, i);
    }

    call.out[0] = tern_onnx_lower_quantized_movement(&call, op);
    for (int i = 0; i < node->output_count; i++) {
        if (!*node->outputs[i]) {
            continue;
        }
        scope->values[tern_onnx_symbol(scope->source, node->outputs[i])->id] = call.out[i];
        if (call.out[i] && scope == in->top) {
            label(in->graph, node, i, call.out[i]);
        }
    }
}

static void give_inputs(const onnx_scope *scope, tern_value *const *inputs, int count) {
    for (int i = 0; i < count; i++) {
        scope->values[tern_onnx_symbol(scope->source, scope->source->inputs[i])->id] = inputs[i];
    }
}

static void take_results(const onnx_scope *scope, tern_value **results) {
    for (int i = 0; i < scope->wanted_count; i++) {
        if (scope->wanted[i]) {
            results[i] = value_of(scope, scope->wanted[i]);
        }
    }
}

void tern_onnx_run_scope(const onnx_scope *scope, tern_value *const *inputs, int input_count, tern_value **results) {
    tern_job *job = scope->importer->job;
    const char *subject = job->subject;
    give_inputs(scope, inputs, input_count);
    for (int i = 0; i < scope->needed_count; i++) {
        import_node(scope, scope->order[i]);
    }
    job->subject = subject;
    take_results(scope, results);
}

/* ---- Finding every cause of a refusal ---- */

typedef struct survey {
    const onnx_scope *scope;
    const onnx_node *node;
    bool *is_lost; /* By node: refused, or dependent on one that is. */
    char causes[sizeof((tern_error *)0)->message];
    int cause_count;
} survey;

static void try_operators(void *context) {
    tern_onnx_refuse_unknown_operators(((survey *)context)->scope);
}
static void try_node(void *context) {
    import_node(((survey *)context)->scope, ((survey *)context)->node);
}

static bool passes(survey *s, void (*work)(void *context)) {
    tern_error refusal;
    if (tern_try(s->scope->importer->job, work, s, &refusal)) {
        return true;
    }
    s->scope->importer->circumstance = NULL;
    tern_append(s->causes, sizeof s->causes, "%s%s", s->cause_count++ ? ". Also, " : "", refusal.message);
    return false;
}

static bool reads_lost_tensor(const survey *s) {
    for (int i = 0; i < s->node->read_count && s->cause_count; i++) {
        const onnx_symbol *symbol = tern_onnx_symbol(s->scope->source, s->node->inputs[i]);
        if (symbol && symbol->producer && s->is_lost[symbol->producer - s->scope->source->nodes]) {
            return true;
        }
    }
    return false;
}

/* Past a limit on the whole model, every later node would only say so again. */
static bool can_go_on(const survey *s) {
    enum { MOST_CAUSES = 6 };
    const struct tern_importer *in = s->scope->importer;
    return s->cause_count == 0 || (s->cause_count < MOST_CAUSES && in->job->room > 0 && in->graph->folding_steps > 0 &&
                                   in->node_count <= TERN_MAX_NODES && in->graph->node_count < TERN_MAX_OPERATIONS);
}

void tern_onnx_run_model(const onnx_scope *scope, tern_value *const *inputs, tern_value **results) {
    tern_job *job = scope->importer->job;
    survey s = {.scope = scope, .is_lost = TERN_NEW(job, bool, scope->source->node_count)};
    bool has_operators = passes(&s, try_operators);
    give_inputs(scope, inputs, scope->source->input_count);
    for (int i = 0; i < scope->needed_count && can_go_on(&s); i++) {
        s.node = scope->order[i];
        bool may_be_unknown = !has_operators && (s.node->function || !tern_onnx_find_operator(s.node));
        s.is_lost[s.node - scope->source->nodes] = may_be_unknown || reads_lost_tensor(&s) || !passes(&s, try_node);
    }
    if (s.cause_count) {
        tern_refuse(job, "%s", s.causes);
    }
    take_results(scope, results);
}
