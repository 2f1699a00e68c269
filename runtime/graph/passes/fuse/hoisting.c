/* Hoists an activation or a residual sum above the reshapes and transposes that exporters often put between it and a
 * dense layer, so that it can join the layer's epilogue. */
#include "graph/passes/rewrite.h"

enum { LONGEST_CHAIN = 4 };

/* Whether a view or a reshape leaves the elements in their row-major order. */
static bool keeps_order(const tern_node *node) {
    if (node->op == TERN_OP_RESHAPE) {
        return true;
    }
    tern_view all = tern_view_dense(&node->inputs[0]->shape);
    tern_view selected = tern_view_select(&all, &node->params.view);
    return tern_view_is_dense(&selected, TERN_ROW_MAJOR);
}

/* The output of the dense layer that `value` rearranges whole, if nothing else reads any of them; or NULL. */
static tern_value *dense_source(tern_value *value, bool must_keep_order) {
    int64_t elements = tern_elements(value);
    for (int length = 0; value->uses == 1 && value->producer && tern_elements(value) == elements; length++) {
        const tern_node *node = value->producer;
        if (tern_op_is_dense(node->op)) {
            return length > 0 ? value : NULL;
        }
        if (length == LONGEST_CHAIN || !tern_is_rearrangement(node) || (must_keep_order && !keeps_order(node))) {
            break;
        }
        value = node->inputs[0];
    }
    return NULL;
}

static tern_value *hoist_activation(tern_graph *g, const tern_node *node) {
    tern_value *source = dense_source(node->inputs[0], false);
    tern_value *arguments[2] = {NULL};
    for (int i = 1; i < node->input_count; i++) {
        double number;
        if (!tern_is_scalar(node->inputs[i], &number)) {
            return NULL;
        }
        arguments[i - 1] = tern_real(g, number);
    }
    if (!source || tern_has_activation(&source->producer->params.dense.epilogue)) {
        return NULL;
    }
    tern_value *result = tern_apply(g, tern_function_of(node), source, arguments[0], arguments[1]);
    return tern_rearrange_alike(g, node->inputs[0], source, result);
}

/* Hoists a sum only above a matmul whose rows keep their length and order, so that the residual needs no copy. */
static tern_value *hoist_residual(tern_graph *g, const tern_node *node, int side) {
    tern_value *value = node->inputs[side];
    tern_value *residual = node->inputs[1 - side];
    tern_value *source = dense_source(value, true);
    if (!source || !tern_op_is_matmul(source->producer->op) || residual->constant ||
        !tern_shape_equal(&value->shape, &residual->shape) ||
        tern_dim(source, tern_rank(source) - 1) != tern_dim(value, tern_rank(value) - 1)) {
        return NULL;
    }
    return tern_rearrange_alike(g, value, source, tern_add(g, source, tern_reshape(g, residual, source->shape)));
}

static tern_value *hoist(tern_graph *g, const tern_node *node, void *context) {
    (void)context;
    if (tern_is_activation(tern_function_of(node))) {
        return hoist_activation(g, node);
    }
    if (tern_function_of(node) != TERN_FN_ADD || tern_rank(node->outputs[0]) == 0) {
        return NULL;
    }
    tern_value *result = hoist_residual(g, node, 0);
    return result ? result : hoist_residual(g, node, 1);
}

void tern_hoist_maps(tern_graph *graph) {
    tern_rewrite(graph, hoist, NULL);
}
