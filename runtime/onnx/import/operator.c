/* Finds an ONNX operator in the families' tables, and has the checked accessors through which every lowering reads
 * its inputs and attributes. */
#include "onnx/import/operator.h"

#include <string.h>

const onnx_family tern_onnx_families[] = {
    {"Dense", tern_onnx_dense},
    {"Attention", tern_onnx_attention},
    {"Recurrent", tern_onnx_recurrent},
    {"Pooling", tern_onnx_pooling},
    {"Patches", tern_onnx_window_indices},
    {"Norms", tern_onnx_norms},
    {"Pointwise", tern_onnx_pointwise},
    {"Trigonometry", tern_onnx_trigonometry},
    {"Quantised", tern_onnx_quantized},
    {"Rows", tern_onnx_rows},
    {"Shapes", tern_onnx_shapes},
    {"Movement", tern_onnx_movement},
    {"Indexing", tern_onnx_indexing},
    {"Sampling", tern_onnx_sampling},
    {"Selection", tern_onnx_selection},
    {"Signals", tern_onnx_signals},
    {"Random", tern_onnx_random},
    {"Control", tern_onnx_control},
    {"Sequences", tern_onnx_sequences},
    {0},
};

static const onnx_operator *find_in(const onnx_operator *table, const char *name) {
    for (; table->name; table++) {
        if (strcmp(table->name, name) == 0) {
            return table;
        }
    }
    return NULL;
}

const onnx_operator *tern_onnx_find_operator(const onnx_node *node) {
    const onnx_operator *found = NULL;
    for (const onnx_family *family = tern_onnx_families; family->name && !found && !*node->domain; family++) {
        found = find_in(family->operators, node->op_type);
    }
    bool is_microsoft_domain = strcmp(node->domain, "com.microsoft") == 0;
    if (is_microsoft_domain) {
        found = find_in(tern_onnx_operator_form, node->op_type);
    }
    if (!found && (is_microsoft_domain || strcmp(node->op_type, "SimplifiedLayerNormalization") == 0)) {
        found = find_in(tern_onnx_fused, node->op_type);
    }
    /* A Plugin node names its operator in an attribute, and tern has only DCNv2 in that form. */
    if (strcmp(node->op_type, "Plugin") == 0 && strcmp(tern_onnx_node_text(node, "name", ""), "DCNv2") != 0) {
        return NULL;
    }
    return found ? found : find_in(tern_onnx_custom, node->op_type);
}

tern_value *tern_onnx_constant(tern_graph *graph, const onnx_tensor *tensor) {
    if (tensor->problem) {
        tern_refuse(graph->job, "tensor '%s' %s", tensor->name, tensor->problem);
    }
    if (tensor->has_nibbles) {
        tern_refuse(graph->job,
                    "tensor '%s' has 4 bits, which only DequantizeLinear may read; quantise only the weights to 4 bits",
                    tensor->name);
    }
    return tern_graph_constant(graph, tensor->type, tensor->array);
}

tern_value *tern_onnx_required(const onnx_call *c, int input) {
    if (!c->in[input]) {
        tern_refuse(c->job, "input %d is missing", input);
    }
    return c->in[input];
}

/* Returns a flag for each value of the graph: whether `value`, or its count, is computed from it. */
static const bool *find_sources(const tern_graph *g, const tern_value *value) {
    bool *is_source = TERN_NEW(g->job, bool, g->value_count);
    is_source[value->id] = true;
    if (value->count) {
        is_source[value->count->id] = true;
    }
    for (int i = g->node_count - 1; i >= 0; i--) {
        const tern_node *node = g->nodes[i];
        bool is_upstream = false;
        for (int j = 0; j < node->output_count; j++) {
            is_upstream = is_upstream || is_source[node->outputs[j]->id];
        }
        for (int j = 0; j < node->input_count && is_upstream; j++) {
            if (node->inputs[j]) {
                is_source[node->inputs[j]->id] = true;
            }
        }
    }
    return is_source;
}

/* An input of a few elements is taken to be a setting, which the user could fix at load. A larger one is data. */
const char *tern_onnx_remedy(const onnx_call *c, const tern_value *value) {
    enum { FEW_VALUES = 8 };
    static const char general_advice[] = "export it as a constant, or end the model before this node";
    tern_spend(c->graph, c->graph->node_count);
    const bool *is_source = find_sources(c->graph, value);
    char options[400] = "";
    for (const tern_port *input = c->graph->inputs; input < c->graph->inputs + c->graph->input_count; input++) {
        if (!is_source[input->value->id]) {
            continue;
        }
        if (!*input->name || tern_elements(input->value) > FEW_VALUES) {
            return general_advice;
        }
        tern_append(options, sizeof options, "--constant %.100s=VALUE ", input->name);
    }
    return *options ? tern_format(c->job, "fix it at load, with %sor tern_engine_options.constants", options)
                    : general_advice;
}

tern_value *tern_onnx_fixed(const onnx_call *c, int input) {
    tern_value *value = tern_onnx_required(c, input);
    if (!value->constant || value->count) {
        tern_refuse(c->job,
                    "input '%s' is known only at run time, but it decides a shape, and tern fixes shapes at load; %s",
                    c->node->inputs[input], tern_onnx_remedy(c, value));
    }
    return value;
}

int64_t tern_onnx_fixed_integer(const onnx_call *c, int input) {
    onnx_list list = tern_onnx_list(c, NULL, input);
    if (list.count != 1) {
        tern_refuse(c->job, "input %d must hold one integer, not %d", input, list.count);
    }
    return list.at[0];
}

void tern_onnx_refuse_counts(const onnx_call *c) {
    for (int i = 0; i < c->node->input_count; i++) {
        if (c->in[i] && c->in[i]->count) {
            tern_refuse(c->job,
                        "the size of input '%s' depends on the data, as after NMS or NonZero; end the model before "
                        "this node, and do the rest in your program",
                        c->node->inputs[i]);
        }
    }
}

bool tern_onnx_wants(const onnx_call *c, int output) {
    return output < c->node->output_count && *c->node->outputs[output];
}

const onnx_attribute *tern_onnx_attribute(const onnx_node *node, const char *name) {
    for (int i = 0; i < node->attribute_count; i++) {
        if (strcmp(node->attributes[i].name, name) == 0) {
            return &node->attributes[i];
        }
    }
    return NULL;
}

const char *tern_onnx_node_text(const onnx_node *node, const char *name, const char *absent) {
    const onnx_attribute *attribute = tern_onnx_attribute(node, name);
    return attribute && attribute->text_count && *attribute->texts[0] ? attribute->texts[0] : absent;
}

float tern_onnx_real(const onnx_call *c, const char *name, float absent) {
    const onnx_attribute *attribute = tern_onnx_attribute(c->node, name);
    if (attribute && attribute->real_count != 1) {
        tern_refuse(c->job, "attribute '%s' must be one number", name);
    }
    return attribute ? attribute->reals[0] : absent;
}

int tern_onnx_to_int32(const onnx_call *c, int64_t value, const char *what) {
    if (value < -INT32_MAX || value > INT32_MAX) {
        tern_refuse(c->job, "%s is too large: %lld", what, (long long)value);
    }
    return (int)value;
}

int tern_onnx_int(const onnx_call *c, const char *name, int absent) {
    const onnx_attribute *attribute = tern_onnx_attribute(c->node, name);
    if (attribute && attribute->integer_count != 1) {
        tern_refuse(c->job, "attribute '%s' must be one integer", name);
    }
    return attribute ? tern_onnx_to_int32(c, attribute->integers[0], name) : absent;
}

int tern_onnx_choice(const onnx_call *c, const char *name, const char *choices) {
    const char *text = tern_onnx_node_text(c->node, name, NULL);
    int position = 0;
    for (const char *choice = choices; text; position++) {
        size_t length = strcspn(choice, " ");
        if (strlen(text) == length && strncasecmp(choice, text, length) == 0) {
            break;
        }
        if (!choice[length]) {
            tern_refuse(c->job, "%s is '%s', and must be one of: %s", name, text, choices);
        }
        choice += length + 1;
    }
    return position;
}

onnx_list tern_onnx_list(const onnx_call *c, const char *name, int input) {
    const onnx_attribute *attribute = name ? tern_onnx_attribute(c->node, name) : NULL;
    if (attribute && attribute->real_count != attribute->integer_count) {
        tern_refuse(c->job, "attribute '%s' must hold integers", name);
    }
    if (attribute) {
        return (onnx_list){attribute->integer_count, attribute->integers};
    }
    if (input < 0 || !c->in[input]) {
        return (onnx_list){0};
    }

    const tern_value *value = tern_onnx_fixed(c, input);
    if (tern_is_real(value)) {
        tern_refuse(c->job, "input %d must hold integers, not %s", input, tern_type_name(value->type));
    }
    int64_t *numbers = tern_constant_memory(c->graph, tern_elements(value), TERN_INT64);
    tern_array list = tern_array_dense(TERN_INT64, numbers, &value->shape);
    tern_array_copy(&list, value->constant);
    return (onnx_list){(int)tern_elements(value), numbers};
}

tern_type tern_onnx_type(const onnx_call *c, const char *name, tern_type absent) {
    int number = tern_onnx_int(c, name, 0);
    tern_type type = number ? (tern_type)number : absent;
    if (!tern_type_size(type)) {
        tern_refuse(c->job, "%s is ONNX type %d, which tern does not compute with", name, number);
    }
    return type;
}

int tern_onnx_check_axis(const onnx_call *c, int64_t axis, int rank) {
    if (axis < -rank || axis >= rank) {
        tern_refuse(c->job, "there is no axis %lld among %d", (long long)axis, rank);
    }
    return (int)(axis < 0 ? axis + rank : axis);
}

int tern_onnx_axis(const onnx_call *c, int absent) {
    return tern_onnx_check_axis(c, tern_onnx_int(c, "axis", absent), tern_rank(c->in[0]));
}

unsigned tern_onnx_axis_set(const onnx_call *c, onnx_list axes, int rank) {
    unsigned set = 0;
    for (int i = 0; i < axes.count; i++) {
        set |= 1U << tern_onnx_check_axis(c, axes.at[i], rank);
    }
    return set;
}

tern_shape tern_onnx_shape(const onnx_call *c, onnx_list dims) {
    if (dims.count > TERN_MAX_RANK) {
        tern_refuse(c->job, "a shape has %d axes; the limit is %d", dims.count, TERN_MAX_RANK);
    }
    tern_shape shape = {.rank = dims.count};
    for (int axis = 0; axis < dims.count; axis++) {
        shape.dims[axis] = tern_onnx_to_int32(c, dims.at[axis], "a dimension");
    }
    return shape;
}

void tern_onnx_refuse_training(const onnx_call *c) {
    tern_refuse(c->job, "the model was exported in training mode; call model.eval() and export it again");
}

tern_value *tern_onnx_run_as(const onnx_call *c, const char *op_type, tern_value *const *inputs, int count) {
    onnx_node node = *c->node;
    node.op_type = op_type;
    node.domain = "";
    node.input_count = count;
    const onnx_operator *op = tern_onnx_find_operator(&node);
    onnx_call delegate = *c;
    delegate.node = &node;
    delegate.variant = op->variant;
    delegate.in = TERN_NEW(c->job, tern_value *, tern_max(count, ONNX_SLOTS));
    memcpy(delegate.in, inputs, (size_t)count * sizeof(void *));
    delegate.opset = tern_onnx_int(c, "opset", c->opset);
    return op->lower(&delegate);
}
