/* Calls and branches, which are spelled out at load. */
#include "onnx/scope.h"

static tern_value *spell_out(onnx_call *c, onnx_scope inner, int input_count) {
    const onnx_graph *source = inner.source;
    if (input_count > source->input_count || c->node->output_count > source->output_count)
        tern_refuse(c->job, "it has %d inputs and %d outputs, but its body has %d and %d", input_count,
                    c->node->output_count, source->input_count, source->output_count);
    const char **wanted = TERN_NEW(c->job, const char *, c->node->output_count);
    for (int i = 0; i < c->node->output_count; i++) wanted[i] = tern_onnx_wants(c, i) ? source->outputs[i] : NULL;
    inner.importer = c->scope->importer;
    inner.wanted = wanted;
    inner.wanted_count = c->node->output_count;
    inner.depth = c->scope->depth + 1;
    tern_onnx_open_scope(&inner);
    tern_onnx_refuse_unknown_operators(&inner);
    tern_onnx_run_scope(&inner, c->in, input_count, c->out);
    return c->out[0];
}

static tern_value *call(onnx_call *c) {
    enum { BYTES_IN_A_STEP = 2 };
    const onnx_function *function = c->node->function;
    tern_spend(c->graph, (double)function->text_bytes / BYTES_IN_A_STEP); /* Its names are looked up for every call. */
    return spell_out(c, (onnx_scope){.source = &function->body, .caller = c->node}, c->node->input_count);
}

static tern_value *branch(onnx_call *c) {
    double condition;
    if (!c->in[0]->constant || c->in[0]->count)
        tern_refuse(c->job,
                    "the condition '%s' is known only at run time; it must follow from constants and the input shapes, "
                    "so compute both sides and choose with Where",
                    c->node->inputs[0]);
    if (!tern_is_scalar(c->in[0], &condition))
        tern_refuse(c->job, "the condition must have one element, not %s", TERN_SHAPE_OF(c->in[0]));
    const char *name = condition != 0 ? "then_branch" : "else_branch";
    const onnx_attribute *taken = tern_onnx_attribute(c->node, name);
    if (!taken || !taken->graph) tern_refuse(c->job, "attribute '%s' must be a graph", name);
    return spell_out(c, (onnx_scope){.source = taken->graph, .outer = c->scope, .caller = c->scope->caller}, 0);
}

const onnx_operator tern_onnx_function_call = {"", 0, call, 0, NULL};

const onnx_operator tern_onnx_control[] = {
    {"If", 1, branch, 0, "The condition must follow from constants and the input shapes"},
    {0},
};
