/* The backward sweep, which lets producers write straight into concats and outputs. */
#include "plan/layout.h"

tern_place tern_new_place_as(tern_planner *p, const tern_value *value, tern_order order, tern_type type) {
    size_t bytes = (size_t)tern_elements(value) * tern_type_size(type);
    TERN_PUSH(p->job, p->plan->buffers, p->plan->buffer_count) =
        (tern_plan_buffer){.region = TERN_REGION_ARENA, .device = p->plan->target.device, .bytes = bytes};
    return (tern_place){type, p->plan->buffer_count - 1, tern_view_ordered(&value->shape, order)};
}

tern_place tern_new_place(tern_planner *p, const tern_value *value, tern_order order) {
    return tern_new_place_as(p, value, order, tern_stored_type(p, value));
}

tern_place tern_output_place(const tern_graph *graph, int output) {
    const tern_value *value = graph->outputs[output].value;
    return (tern_place){tern_device_type(value->type), graph->input_count + output, tern_view_dense(&value->shape)};
}

bool tern_destination_suits(const tern_place *destination, const tern_view *natural) {
    return destination->type && tern_view_innermost(&destination->view) == tern_view_innermost(natural);
}

/* Gives a computed value a destination, if the types agree. The first offer wins, and any later one costs a copy. */
static void offer(tern_planner *p, const tern_value *value, tern_place destination) {
    if (value->producer && destination.type == tern_stored_type(p, value) && !p->destinations[value->id].type) {
        p->destinations[value->id] = destination;
    }
}

/* Works out where a view's input must lie for its output to be at `*destination`. Fails if it drops or repeats
 * elements. */
static bool undo_view(const tern_node *node, tern_place *destination) {
    const tern_selection *selection = &node->params.view;
    tern_view input = {.shape = node->inputs[0]->shape, .offset = destination->view.offset};
    if (tern_elements(node->inputs[0]) != tern_elements(node->outputs[0])) {
        return false;
    }
    for (int axis = 0; axis < selection->shape.rank; axis++) {
        if (selection->shape.dims[axis] == 1) {
            continue;
        }
        if (selection->source[axis] < 0 || selection->step[axis] != 1) {
            return false;
        }
        input.strides[selection->source[axis]] = destination->view.strides[axis];
    }
    destination->view = input;
    return true;
}

/* Whether assembling a concat in any order of axes costs at most one copy, as reordering it afterwards would. */
static bool is_free_to_reorder(const tern_node *concat) {
    int copies = 0;
    for (int i = 0; i < concat->input_count; i++) {
        if (!tern_can_transpose(concat->inputs[i])) {
            copies++;
        }
    }
    return concat->outputs[0]->uses == 1 && copies <= 1;
}

/* Settles where a concat lies, and offers each of its inputs its slice of that. */
static void offer_pieces(tern_planner *p, const tern_node *concat, const tern_view *natural) {
    tern_place *whole = &p->destinations[concat->outputs[0]->id];
    bool keeps_destination = tern_destination_suits(whole, natural) || (whole->type && is_free_to_reorder(concat));
    if (!keeps_destination) {
        *whole = tern_new_place(p, concat->outputs[0], tern_view_order(natural));
    }
    int axis = concat->params.concat.axis;
    int64_t start = 0;
    for (int i = 0; i < concat->input_count; i++) {
        int64_t length = tern_dim(concat->inputs[i], axis);
        tern_place piece = {whole->type, whole->buffer, tern_view_slice(&whole->view, axis, start, length)};
        offer(p, concat->inputs[i], piece);
        start += length;
    }
}

/* Turns the destination of a view's or a reshape's output into that of its input. Fails if strides cannot express
 * that, and for any other node. */
static bool carry_to_input(const tern_node *node, tern_place *destination) {
    switch (node->op) {
    case TERN_OP_VIEW:
        return undo_view(node, destination);
    case TERN_OP_RESHAPE:
        return tern_view_reshape(&destination->view, &node->inputs[0]->shape, &destination->view);
    default:
        return false;
    }
}

void tern_propagate_destinations(tern_planner *p, const tern_place *natural) {
    const tern_graph *graph = p->graph;
    /* State is copied at the end, since it is still read before that. */
    for (int i = 0; i < graph->output_count - graph->state_count; i++) {
        offer(p, graph->outputs[i].value, tern_output_place(graph, i));
    }
    for (int i = graph->node_count - 1; i >= 0; i--) {
        const tern_node *node = graph->nodes[i];
        tern_place destination = p->destinations[node->outputs[0]->id];
        if (node->op == TERN_OP_CONCAT) {
            offer_pieces(p, node, &natural[node->outputs[0]->id].view);
        }
        if (destination.type && carry_to_input(node, &destination)) {
            offer(p, node->inputs[0], destination);
        }
    }
}
