/* Removes the copies of a split that is concatenated again. If slices lie side by side in one tensor, that tensor
 * takes their place in the concat, and its producer can write straight into it. */
#include "graph/passes/rewrite.h"

/* Some positions of a tensor along the concat's axis, and all of its other axes. */
typedef struct slice {
    tern_value *whole;
    int64_t start;
    int64_t length;
} slice;

/* Describes a value as a slice of the earliest tensor that it was cut from, which may be itself. */
static slice slice_of(tern_value *value, int axis) {
    slice s = {value, 0, tern_dim(value, axis)};
    while (tern_slices_only(s.whole->producer, axis)) {
        s.start += s.whole->producer->params.view.start[axis];
        s.whole = s.whole->producer->inputs[0];
    }
    return s;
}

typedef struct joining {
    const tern_node **readers; /* From tern_sole_readers(). */
    bool *is_placed;           /* By value id: whether a concat already has all of it. */
} joining;

/* If the last piece is the start of a layer's output, the concat can be the start of a longer one that has all of that
 * output. Only a convolution is sure to read such a slice where it lies. */
static bool can_lengthen(const joining *state, const tern_node *concat, const slice *last) {
    const tern_node *reader = state->readers[concat->outputs[0]->id];
    const tern_node *producer = last->whole->producer;
    bool is_between_convs = concat->params.concat.axis == TERN_CHANNEL_AXIS && reader && reader->op == TERN_OP_CONV &&
                            producer && producer->op == TERN_OP_CONV;
    return is_between_convs && last->start == 0 && last->length < tern_dim(last->whole, TERN_CHANNEL_AXIS) &&
           !state->is_placed[last->whole->id];
}

static tern_value *join_slices(tern_graph *g, const tern_node *node, void *context) {
    joining *state = context;
    if (node->op != TERN_OP_CONCAT) {
        return NULL;
    }
    int axis = node->params.concat.axis;
    slice *slices = TERN_NEW(g->job, slice, node->input_count);
    int count = 0;
    for (int i = 0; i < node->input_count; i++) {
        slice next = slice_of(node->inputs[i], axis);
        slice *last = count ? &slices[count - 1] : NULL;
        if (last && last->whole == next.whole && last->start + last->length == next.start) {
            last->length += next.length;
        } else {
            slices[count++] = next;
        }
    }
    bool lengthens = can_lengthen(state, node, &slices[count - 1]);
    if (lengthens) {
        slices[count - 1].length = tern_dim(slices[count - 1].whole, axis);
    }
    for (int i = 0; i < count; i++) {
        state->is_placed[slices[i].whole->id] |= slices[i].length == tern_dim(slices[i].whole, axis);
    }
    if (count == node->input_count && !lengthens) {
        return NULL;
    }

    tern_value **pieces = TERN_NEW(g->job, tern_value *, count);
    for (int i = 0; i < count; i++) {
        pieces[i] = tern_slice(g, slices[i].whole, axis, slices[i].start, slices[i].length, 1);
    }
    tern_value *joined = tern_concat(g, pieces, count, axis);
    return tern_slice(g, joined, axis, 0, tern_dim(node->outputs[0], axis), 1);
}

void tern_join_slices(tern_graph *graph) {
    /* The rule may follow a slice back to a value that it has made, so the table has room for those. */
    int most_values = graph->value_count;
    for (int i = 0; i < graph->node_count; i++) {
        if (graph->nodes[i]->op == TERN_OP_CONCAT) {
            most_values += graph->nodes[i]->input_count + 2;
        }
    }
    joining state = {tern_sole_readers(graph), TERN_NEW(graph->job, bool, most_values)};
    tern_rewrite(graph, join_slices, &state);
}
