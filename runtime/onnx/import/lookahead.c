/* Looking ahead in a graph, at what will read a tensor. Detectors let NMS keep every box and then slice off the best
 * few, and suppressing the rest could cost more than their whole network. */
#include "onnx/import/scope.h"

#include <string.h>

enum { ALL_ROWS = TERN_MAX_ELEMENTS, UNKNOWN = -1 };

/* An attribute or an input that the file gives as one integer that is not negative; or else UNKNOWN. */
static int64_t stated(const onnx_scope *scope, const onnx_node *node, const char *name, int input, int64_t absent) {
    const onnx_attribute *attribute = tern_onnx_attribute(node, name);
    if (attribute) {
        return attribute->integer_count == 1 ? tern_max(attribute->integers[0], UNKNOWN) : UNKNOWN;
    }
    if (input < 0 || input >= node->input_count || !*node->inputs[input]) {
        return absent;
    }
    const onnx_symbol *symbol = NULL;
    for (; scope && !symbol; scope = scope->outer) {
        symbol = tern_onnx_symbol(scope->source, node->inputs[input]);
    }
    const onnx_tensor *tensor = symbol ? symbol->weight : NULL;
    const onnx_node *maker = symbol ? symbol->producer : NULL;
    if (maker && strcmp(maker->op_type, "Constant") == 0 && maker->attribute_count) {
        tensor = maker->attributes->tensor;
    }
    if (!tensor || tensor->problem || tern_type_is_real(tensor->type) ||
        tern_shape_elements(&tensor->array.view.shape) != 1) {
        return UNKNOWN;
    }
    return tern_max(tern_array_integer(&tensor->array, (tern_index){0}.at), UNKNOWN);
}

static int64_t rows_read(const onnx_scope *scope, const char *name, int *budget);

static int64_t rows_read_by(const onnx_scope *scope, const onnx_node *node, int *budget) {
    const char *op = *node->domain || node->function || node->output_count != 1 ? "" : node->op_type;
    if (strcmp(op, "Slice") == 0) {
        int64_t end = stated(scope, node, "ends", 2, UNKNOWN);
        bool takes_first = stated(scope, node, "axes", 3, 0) == 0 && stated(scope, node, "starts", 1, UNKNOWN) >= 0 &&
                           stated(scope, node, "steps", 4, 1) > 0 && end > 0;
        return takes_first ? end : ALL_ROWS;
    }
    bool keeps_rows = strcmp(op, "Cast") == 0 || strcmp(op, "Identity") == 0 ||
                      (strcmp(op, "Gather") == 0 && stated(scope, node, "axis", -1, 0) > 0) ||
                      (strcmp(op, "Squeeze") == 0 && stated(scope, node, "axes", 1, 0) > 0);
    return keeps_rows ? rows_read(scope, node->outputs[0], budget) : ALL_ROWS;
}

static int64_t rows_read(const onnx_scope *scope, const char *name, int *budget) {
    int64_t rows = 0;
    if (--*budget < 0) {
        return ALL_ROWS;
    }
    tern_spend(scope->importer->graph, scope->needed_count);
    for (int i = 0; i < scope->wanted_count; i++) {
        if (!scope->wanted[i] || strcmp(scope->wanted[i], name) != 0) {
            continue;
        }
        rows = tern_max(rows, scope->choice ? rows_read(scope->outer, scope->choice->outputs[i], budget) : ALL_ROWS);
    }
    for (int i = 0; i < scope->needed_count; i++) {
        const onnx_node *node = scope->order[i];
        for (int j = 0; j < node->read_count; j++) {
            if (strcmp(node->inputs[j], name) == 0) {
                rows = tern_max(rows, j == 0 ? rows_read_by(scope, node, budget) : ALL_ROWS);
            }
        }
    }
    return rows;
}

int64_t tern_onnx_rows_read(const onnx_scope *scope, const char *name) {
    int budget = 8;
    return rows_read(scope, name, &budget);
}
