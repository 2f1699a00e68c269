/* A concat of slices would copy them. If they lie side by side in one tensor, that tensor takes their place, and its
 * producer can write straight into the concat. */
#include "graph/passes/rewrite.h"

/* Some positions of a tensor along the concat's axis, and all of its other axes. */
typedef struct slice {
    tern_value *whole;
    int64_t start, length;
} slice;

static slice slice_of(tern_value *value, int axis) {
    slice s = {value, 0, tern_dim(value, axis)};
    while (tern_slices_only(s.whole->producer, axis)) {
        s.start += s.whole->producer->params.view.start[axis];
        s.whole = s.whole->producer->inputs[0];
    }
    return s;
}

typedef struct joining {
    const tern_node **readers;
    bool *is_placed; /* By value: whether a concat already has all of it. */
} joining;

/* If the last piece is the start of a layer's output, the concat can be the start of a longer one that has all of that
 * output. Only a convolution is sure to read such a slice where it lies. */
static bool can_lengthen(const joining *j, const tern_node *concat, const slice *last) {
    const tern_node *reader = j->readers[concat->outputs[0]->id];
    const tern_node *producer = last->whole->producer;
    return concat->params.concat.axis == 1 && reader && reader->op == TERN_OP_CONV && producer &&
           producer->op == TERN_OP_CONV && last->start == 0 && last->length < tern_dim(last->whole, 1) &&
           !j->is_placed[last->whole->id];
}

static tern_value *join_slices(tern_graph *g, const tern_node *node, void *context) {
    joining *j = context;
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
    bool lengthens = can_lengthen(j, node, &slices[count - 1]);
    if (lengthens) {
        slices[count - 1].length = tern_dim(slices[count - 1].whole, axis);
    }
    for (int i = 0; i < count; i++) {
        j->is_placed[slices[i].whole->id] |= slices[i].length == tern_dim(slices[i].whole, axis);
    }
    if (count == node->input_count && !lengthens) {
        return NULL;
    }

    tern_value **pieces = TERN_NEW(g->job, tern_value *, count);
    for (int i = 0; i < count; i++) {
        pieces[i] = tern_slice(g, slices[i].whole, axis, slices[i].start, slices[i].length, 1);
    }
    return tern_slice(g, tern_concat(g, pieces, count, axis), axis, 0, tern_dim(node->outputs[0], axis), 1);
}

void tern_join_slices(tern_graph *graph) {
    /* The rule may follow a slice back to a value that it has made, so the table has room for those. */
    int most_values = graph->value_count;
    for (int i = 0; i < graph->node_count; i++) {
        if (graph->nodes[i]->op == TERN_OP_CONCAT) {
            most_values += graph->nodes[i]->input_count + 2;
        }
    }
    joining j = {tern_sole_readers(graph), TERN_NEW(graph->job, bool, most_values)};
    tern_rewrite(graph, join_slices, &j);
}
