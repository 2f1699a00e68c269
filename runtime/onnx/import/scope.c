/* Imports one scope: resolves each node's names to values, and calls its operator's lowering, in topological order.
 * In the model's own graph it recovers from a refused node, so that one message can list several causes. */
#include "onnx/import/scope.h"

#include "base/model_limits.h"
#include <string.h>

/* Lists the nodes that a scope needs. For the top scope it adds the body of every function that is reached, once
 * each. */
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
        if (!node->function) {
            continue;
        }
        const onnx_node *first_caller =
            tern_table_add(job, &called, &node->function, sizeof node->function, (void *)node);
        if (first_caller != node) {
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
    enum { PLACES_BYTES = 300, ADVICE_BYTES = 400 }; /* The rest of the message, which the list must leave room for. */
    char list[sizeof job->error->message - PLACES_BYTES - ADVICE_BYTES] = "";
    char places[PLACES_BYTES] = ""; /* The first node of each unknown operator. */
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
        bool several = seen.count > 1;
        tern_refuse(job,
                    "unsupported operator%s: %s (first at %s). Export the model without %s, supply %s as an ONNX "
                    "function, or end the model earlier by naming inner tensors as the outputs",
                    several ? "s" : "", list, places, several ? "them" : "it", several ? "each" : "it");
    }
}

/* Looks a name up in this scope and then in those around it. A weight becomes a constant when it is first read.
 * Returns NULL for an input that a function was not given. */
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

/* The value of a node's input, or NULL if it is left out. 4-bit weights have been widened to 8 bits, so only
 * DequantizeLinear may read them; value_of() refuses them. */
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

/* Copies a node of a function for one call. Its name gets the caller's as a prefix, and an attribute that refers to
 * one of the function's takes the caller's value, or else the default. */
static const onnx_node *bind_to_caller(tern_job *job, const onnx_node *node, const onnx_node *caller) {
    const onnx_node defaults = {.attributes = caller->function->defaults,
                                .attribute_count = caller->function->default_count};
    onnx_node *copy = TERN_NEW(job, onnx_node, 1);
    *copy = *node;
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
        copy->attributes[copy->attribute_count].name = own->name;
        copy->attribute_count++;
    }
    return copy;
}

/* Gives a value its ONNX name, and marks it if the options keep its node in FP32. */
static void label_output(const tern_graph *graph, const onnx_node *node, int output, tern_value *value) {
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
        node = bind_to_caller(in->job, node, scope->caller);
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
                      .producer = in->model->info.producer,
                      .variant = op->variant,
                      .row_capacity = in->options->row_capacity ? in->options->row_capacity : TERN_MAX_ELEMENTS,
                      .in = TERN_NEW(in->job, tern_value *, tern_max(node->input_count, ONNX_SLOTS)),
                      .out = TERN_NEW(in->job, tern_value *, tern_max(node->output_count, ONNX_SLOTS))};
    for (int i = 0; i < node->input_count; i++) {
        call.in[i] = input_of(scope, node, node->inputs[i]);
    }
    tern_onnx_check_sequences(&call, op);
    int64_t required = op->required == ONNX_ALL_INPUTS ? tern_max(node->input_count, 1) : op->required;
    for (int i = 0; i < required; i++) {
        tern_onnx_required(&call, i);
    }

    call.out[0] = tern_onnx_lower_quantized_movement(&call, op);
    for (int i = 0; i < node->output_count; i++) {
        if (!*node->outputs[i]) {
            continue;
        }
        const onnx_symbol *symbol = tern_onnx_symbol(scope->source, node->outputs[i]);
        scope->values[symbol->id] = call.out[i];
        if (call.out[i] && scope == in->top) {
            label_output(in->graph, node, i, call.out[i]);
        }
    }
}

static void bind_inputs(const onnx_scope *scope, tern_value *const *inputs, int count) {
    for (int i = 0; i < count; i++) {
        const onnx_symbol *symbol = tern_onnx_symbol(scope->source, scope->source->inputs[i]);
        scope->values[symbol->id] = inputs[i];
    }
}

static void collect_results(const onnx_scope *scope, tern_value **results) {
    for (int i = 0; i < scope->wanted_count; i++) {
        if (scope->wanted[i]) {
            results[i] = value_of(scope, scope->wanted[i]);
        }
    }
}

void tern_onnx_run_scope(const onnx_scope *scope, tern_value *const *inputs, int input_count, tern_value **results) {
    tern_job *job = scope->importer->job;
    const char *subject = job->subject;
    bind_inputs(scope, inputs, input_count);
    for (int i = 0; i < scope->needed_count; i++) {
        import_node(scope, scope->order[i]);
    }
    job->subject = subject;
    collect_results(scope, results);
}

/* ---- Finding every cause of a refusal ---- */

/* The progress of an import that carries on past refusals. */
typedef struct survey {
    const onnx_scope *scope;
    const onnx_node *node; /* The one that is being imported. */
    bool *has_failed;      /* By node: whether it was refused, or depends on one that was. */
    char causes[sizeof((tern_error *)0)->message];
    int cause_count;
} survey;

static void try_operators(void *context) {
    const survey *s = context;
    tern_onnx_refuse_unknown_operators(s->scope);
}

static void try_node(void *context) {
    const survey *s = context;
    import_node(s->scope, s->node);
}

/* Runs `work`. If that refuses the model, this records the cause and returns false. */
static bool succeeds(survey *s, void (*work)(void *context)) {
    tern_error refusal;
    if (tern_try(s->scope->importer->job, work, s, &refusal)) {
        return true;
    }
    s->scope->importer->circumstance = NULL;
    tern_append(s->causes, sizeof s->causes, "%s%s", s->cause_count ? ". Also, " : "", refusal.message);
    s->cause_count++;
    return false;
}

static bool depends_on_failure(const survey *s) {
    for (int i = 0; i < s->node->read_count && s->cause_count; i++) {
        const onnx_symbol *symbol = tern_onnx_symbol(s->scope->source, s->node->inputs[i]);
        if (symbol && symbol->producer && s->has_failed[symbol->producer - s->scope->source->nodes]) {
            return true;
        }
    }
    return false;
}

/* Whether to look for more causes. Past a limit on the whole model, every later node would only report that limit
 * again. */
static bool can_continue(const survey *s) {
    enum { MAX_CAUSES = 6 };
    const struct tern_importer *in = s->scope->importer;
    if (s->cause_count == 0) {
        return true;
    }
    bool within_limits = in->job->room > 0 && in->graph->folding_steps > 0 && in->node_count <= TERN_MAX_NODES &&
                         in->graph->node_count < TERN_MAX_OPERATIONS;
    return s->cause_count < MAX_CAUSES && within_limits;
}

void tern_onnx_run_model(const onnx_scope *scope, tern_value *const *inputs, tern_value **results) {
    tern_job *job = scope->importer->job;
    survey s = {.scope = scope, .has_failed = TERN_NEW(job, bool, scope->source->node_count)};
    bool knows_all_operators = succeeds(&s, try_operators);
    bind_inputs(scope, inputs, scope->source->input_count);
    for (int i = 0; i < scope->needed_count && can_continue(&s); i++) {
        s.node = scope->order[i];
        bool may_be_unknown = !knows_all_operators && (s.node->function || !tern_onnx_find_operator(s.node));
        s.has_failed[s.node - scope->source->nodes] =
            may_be_unknown || depends_on_failure(&s) || !succeeds(&s, try_node);
    }
    if (s.cause_count) {
        tern_refuse(job, "%s", s.causes);
    }
    collect_results(scope, results);
}
