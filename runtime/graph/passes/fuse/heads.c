/* Grouped-query attention, as exporters write it, repeats each head of the keys and of the values:
 *
 *     [B, G, K, D] -> broadcast [B, G, R, K, D] -> reshape [B, G * R, K, D]
 *
 * That reshape is a copy. The primitive shares heads by itself, so this gives it the tensor from before the broadcast.
 * Transposes may come anywhere on the way. */
#include "graph/passes/rewrite.h"

enum { BATCH_AXIS, HEAD_AXIS, TOKEN_AXIS, DEPTH_AXIS, RANK };
enum { LONGEST_CHAIN = 8 };

typedef struct repetition {
    tern_value *broadcast; /* The result of the view that repeats. */
    int axis;              /* The axis of that along which it does. */
    tern_order order;      /* Of the operand's axes, from the outermost in `broadcast`. */
} repetition;

/* The axis along which a view repeats its input, or -1. */
static int repeated_axis(const tern_node *node) {
    const tern_selection *selection = &node->params.view;
    for (int axis = 0; node->op == TERN_OP_VIEW && axis < selection->shape.rank; axis++) {
        if (selection->source[axis] < 0 && selection->shape.dims[axis] > 1) {
            return axis;
        }
    }
    return -1;
}

/* Whether the operand has all of the broadcast's elements, with the repeats as neighbouring heads. */
static bool repeats_heads(const tern_value *operand, repetition *r) {
    const int64_t repeats = tern_dim(r->broadcast, r->axis);
    const int64_t *dims = operand->shape.dims;
    tern_view view;
    if (!tern_find_view_in(r->broadcast, operand, &view) || dims[HEAD_AXIS] % repeats != 0 ||
        tern_elements(operand) != tern_elements(r->broadcast) || view.offset != 0) {
        return false;
    }
    r->order = tern_view_order(&view);
    int64_t repeat_stride = tern_view_dense(&r->broadcast->shape).strides[r->axis];
    return tern_view_is_dense(&view, r->order) && view.strides[HEAD_AXIS] == repeat_stride;
}

static bool find_repetition(tern_value *operand, repetition *r) {
    tern_value *value = operand;
    for (int i = 0; i < LONGEST_CHAIN && tern_is_rearrangement(value->producer); i++) {
        *r = (repetition){.broadcast = value, .axis = repeated_axis(value->producer)};
        if (r->axis >= 0) {
            return repeats_heads(operand, r);
        }
        value = value->producer->inputs[0];
    }
    return false;
}

static tern_value *without_repeats(tern_graph *g, const tern_value *operand, const repetition *r) {
    tern_shape shape = operand->shape;
    shape.dims[HEAD_AXIS] /= tern_dim(r->broadcast, r->axis);
    tern_shape in_memory = shape;
    tern_order back = TERN_ROW_MAJOR;
    for (int i = 0; i < RANK; i++) {
        in_memory.dims[i] = shape.dims[r->order.axes[i]];
        back.axes[r->order.axes[i]] = i;
    }
    return tern_transpose(g, tern_reshape(g, tern_pick(g, r->broadcast, r->axis, 0), in_memory), back);
}

static tern_value *share(tern_graph *g, const tern_node *node, void *context) {
    (void)context;
    tern_value *const *in = node->inputs;
    repetition keys;
    repetition values;
    if (node->op != TERN_OP_ATTENTION || !find_repetition(in[TERN_KEYS], &keys) ||
        !find_repetition(in[TERN_VALUES], &values) ||
        tern_dim(keys.broadcast, keys.axis) != tern_dim(values.broadcast, values.axis)) {
        return NULL;
    }
    return TERN_EMIT(g, TERN_OP_ATTENTION, &node->params, in[TERN_QUERIES], without_repeats(g, in[TERN_KEYS], &keys),
                     without_repeats(g, in[TERN_VALUES], &values), in[TERN_SCORE_MASK], in[TERN_KEY_ENDS]);
}

void tern_share_heads(tern_graph *graph) {
    tern_rewrite(graph, share, NULL);
}
