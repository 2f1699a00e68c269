/* Common subexpression elimination, by value numbering: nodes are visited in order, and looked up in a hash table by
 * their op, parameters and inputs. */
#include "base/table.h"
#include "graph/passes/passes.h"

#include <string.h>

enum { SMALL_CONSTANT = 16 }; /* Larger constants are equal only if they are the same view of the same memory. */

typedef struct merger {
    tern_job *job;
    tern_table nodes;
    tern_table constants;
    tern_table large_constants;
    tern_value **replacements; /* By value id: the first value that equals it, or NULL if none is known yet. */
} merger;

/* Looks a small constant up by its contents. The key has 64-bit words:
 *     [ type | rank | dims ... | elements ... ] */
static tern_value *first_equal_constant(merger *m, tern_value *value) {
    int64_t *key = TERN_NEW(m->job, int64_t, 2 + tern_rank(value) + tern_elements(value));
    size_t length = 0;
    key[length++] = value->type == TERN_UINT32 ? TERN_UINT32 : tern_device_type(value->type);
    key[length++] = tern_rank(value);
    for (int axis = 0; axis < tern_rank(value); axis++) {
        key[length++] = tern_dim(value, axis);
    }
    TERN_EACH_INDEX (index, &value->shape) {
        if (tern_is_real(value)) {
            tern_store_real(TERN_FLOAT64, key, (int64_t)length, tern_array_real(value->constant, index.at));
            length++;
        } else {
            key[length++] = tern_array_integer(value->constant, index.at);
        }
    }
    return tern_table_add(m->job, &m->constants, key, length * sizeof *key, value);
}

/* Looks a large constant up by where its elements are. Each layer may have taken its own slice or transpose of one
 * tensor. */
static tern_value *first_equal_view(merger *m, tern_value *value) {
    const tern_array *array = value->constant;
    const int64_t terms[] = {value->type,
                             array->type,
                             (int64_t)(intptr_t)array->data,
                             array->view.offset,
                             (int64_t)(intptr_t)array->scales,
                             (int64_t)(intptr_t)array->zeros,
                             array->scale_axis,
                             array->scale_stride};
    int64_t *key = TERN_NEW(m->job, int64_t, TERN_COUNT(terms) + 2L * tern_rank(value));
    memcpy(key, terms, sizeof terms);
    size_t length = TERN_COUNT(terms);
    for (int axis = 0; axis < tern_rank(value); axis++) {
        key[length++] = tern_dim(value, axis);
        key[length++] = array->view.strides[axis];
    }
    return tern_table_add(m->job, &m->large_constants, key, length * sizeof *key, value);
}

/* Returns the value that readers of `value` should read from now on. */
static tern_value *resolve(merger *m, tern_value *value) {
    tern_value **replacement = &m->replacements[value->id];
    if (!*replacement && value->constant) {
        bool is_small = tern_elements(value) <= SMALL_CONSTANT;
        *replacement = is_small ? first_equal_constant(m, value) : first_equal_view(m, value);
    }
    return *replacement ? *replacement : value;
}

/* Looks a node up by what it computes. The key has 32-bit words:
 *     [ op | input count | id of each input, or -1 ... | tern_params_key() ... ] */
static tern_node *first_equal_node(merger *m, tern_node *node) {
    int fields = 2 + node->input_count;
    int *key = TERN_NEW(m->job, int, fields + (int)(sizeof(tern_params) / sizeof(int)));
    key[0] = (int)node->op;
    key[1] = node->input_count;
    for (int i = 0; i < node->input_count; i++) {
        key[2 + i] = node->inputs[i] ? node->inputs[i]->id : -1;
    }
    size_t size = (size_t)fields * sizeof *key + tern_params_key(node->op, &node->params, key + fields);
    return tern_table_add(m->job, &m->nodes, key, size, node);
}

static bool is_identity_view(const tern_node *node) {
    if (node->op != TERN_OP_VIEW) {
        return false;
    }
    tern_view all = tern_view_dense(&node->inputs[0]->shape);
    tern_view selected = tern_view_select(&all, &node->params.view);
    return tern_view_equal(&all, &selected);
}

void tern_merge_duplicates(tern_graph *graph) {
    merger m = {.job = graph->job, .replacements = TERN_NEW(graph->job, tern_value *, graph->value_count)};
    for (int i = 0; i < graph->node_count; i++) {
        tern_node *node = graph->nodes[i];
        for (int j = 0; j < node->input_count; j++) {
            if (node->inputs[j]) {
                node->inputs[j] = resolve(&m, node->inputs[j]);
            }
        }
        tern_value *const *results = is_identity_view(node) ? node->inputs : first_equal_node(&m, node)->outputs;
        for (int j = 0; j < node->output_count; j++) {
            m.replacements[node->outputs[j]->id] = results[j];
        }
    }
    for (int i = 0; i < graph->output_count; i++) {
        graph->outputs[i].value = resolve(&m, graph->outputs[i].value);
    }
    tern_drop_dead_nodes(graph);
}
