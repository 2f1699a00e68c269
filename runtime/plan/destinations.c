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

/* Whether putting a concat together in any order takes no more than the one copy that reordering it afterwards would.
 */
static bool is_free_to_reorder(const tern_node *concat) {
    int copies = 0;
    for (int i = 0; i < concat->input_count; i++) {
        copies += !tern_can_transpose(concat->inputs[i]);
    }
    return concat->outputs[0]->uses == 1 && copies <= 1;
}

static void offer_pieces(tern_planner *p, const tern_node *concat, const tern_view *natural) {
    tern_place *whole = &p->destinations[concat->outputs[0]->id];
    if (!tern_destination_suits(whole, natural) && !(whole->type && is_free_to_reorder(concat))) {
        *whole = tern_new_place(p, concat->outputs[0], tern_view_order(natural));
    }
    int axis = concat->params.concat.axis;
    int64_t start = 0;
    for (int i = 0; i < concat->input_count; start += tern_dim(concat->inputs[i++], axis)) {
        offer(p, concat->inputs[i],
              (tern_place){whole->type, whole->buffer,
                           tern_view_slice(&whole->view, axis, start, tern_dim(concat->inputs[i], axis))});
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
        bool passes_through =
            destination.type && ((node->op == TERN_OP_VIEW && undo_view(node, &destination)) ||
                                 (node->op == TERN_OP_RESHAPE &&
                                  tern_view_reshape(&destination.view, &node->inputs[0]->shape, &destination.view)));
        if (passes_through) {
            offer(p, node->inputs[0], destination);
        }
    }
}
