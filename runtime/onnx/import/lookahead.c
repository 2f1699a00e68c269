/* Looks ahead in the ONNX graph, to bound how many of a tensor's leading rows are ever read. Detectors let NMS keep
 * every box and then slice off the best few, and suppressing the rest could cost more than their whole network. The
 * search is depth-first: it passes through operators that leave the rows in place, and ends at a Slice. */
#include "onnx/import/scope.h"

#include <string.h>

enum { ALL_ROWS = TERN_MAX_ELEMENTS, UNKNOWN = -1, NO_INPUT = -1 };
enum { SLICE_STARTS = 1, SLICE_ENDS, SLICE_AXES, SLICE_STEPS };
enum { SQUEEZE_AXES = 1 };
enum { MAX_VISITED_TENSORS = 8 };

/* Reads a setting that is the attribute `name` in old opsets and the input `input` in new ones. Returns `absent` if
 * the node has neither, and UNKNOWN unless the file gives it as one integer that is not negative. */
static int64_t constant_setting(const onnx_scope *scope, const onnx_node *node, const char *name, int input,
                                int64_t absent) {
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
    const onnx_node *producer = symbol ? symbol->producer : NULL;
    if (producer && strcmp(producer->op_type, "Constant") == 0 && producer->attribute_count) {
        tensor = producer->attributes->tensor;
    }
    if (!tensor || tensor->problem || tern_type_is_real(tensor->type) ||
        tern_shape_elements(&tensor->array.view.shape) != 1) {
        return UNKNOWN;
    }
    return tern_max(tern_array_integer(&tensor->array, (tern_index){0}.at), UNKNOWN);
}

static int64_t rows_read(const onnx_scope *scope, const char *name, int *budget);

/* How many leading rows of its first input a node needs. */
static int64_t rows_read_by(const onnx_scope *scope, const onnx_node *node, int *budget) {
    bool is_opaque = *node->domain || node->function || node->output_count != 1;
    const char *op = is_opaque ? "" : node->op_type;
    if (strcmp(op, "Slice") == 0) {
        int64_t end = constant_setting(scope, node, "ends", SLICE_ENDS, UNKNOWN);
        bool slices_rows_forwards = constant_setting(scope, node, "axes", SLICE_AXES, 0) == 0 &&
                                    constant_setting(scope, node, "starts", SLICE_STARTS, UNKNOWN) >= 0 &&
                                    constant_setting(scope, node, "steps", SLICE_STEPS, 1) > 0 && end > 0;
        return slices_rows_forwards ? end : ALL_ROWS;
    }
    bool keeps_rows = strcmp(op, "Cast") == 0 || strcmp(op, "Identity") == 0 ||
                      (strcmp(op, "Gather") == 0 && constant_setting(scope, node, "axis", NO_INPUT, 0) > 0) ||
                      (strcmp(op, "Squeeze") == 0 && constant_setting(scope, node, "axes", SQUEEZE_AXES, 0) > 0);
    return keeps_rows ? rows_read(scope, node->outputs[0], budget) : ALL_ROWS;
}

/* The most rows that any reader of a tensor needs. `budget` is how many more tensors the search may visit. */
static int64_t rows_read(const onnx_scope *scope, const char *name, int *budget) {
    int64_t rows = 0;
    *budget -= 1;
    if (*budget < 0) {
        return ALL_ROWS;
    }
    tern_spend(scope->importer->graph, scope->needed_count);
    for (int i = 0; i < scope->wanted_count; i++) {
        if (!scope->wanted[i] || strcmp(scope->wanted[i], name) != 0) {
            continue;
        }
        /* An output of a branch is read as that output of its If. Any other output is read whole. */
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
    int budget = MAX_VISITED_TENSORS;
    return rows_read(scope, name, &budget);
}
