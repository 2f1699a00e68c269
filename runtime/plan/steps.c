/* The forward sweep, which turns nodes into steps whose operands have the layouts that the back end needs. */
#include "graph/quantization.h"
#include "plan/layout.h"

#include <string.h>

static tern_operand operand_for(const tern_value *value) {
    return (tern_operand){.type = tern_device_type(value->type),
                          .buffer = TERN_NO_BUFFER,
                          .view = tern_view_dense(&value->shape),
                          .constant = value->constant,
                          .encoding = value->encoding};
}

static void put(const tern_planner *p, tern_operand *operand, tern_place place) {
    operand->type = place.type;
    operand->buffer = place.buffer;
    operand->view = place.view;
    operand->is_port = place.buffer < p->plan->port_count;
}

static tern_step blank_step(const tern_planner *p, tern_op op) {
    tern_step step = {.op = op, .name = p->step_name, .scratch = TERN_NO_BUFFER, .weights_owner = -1};
    for (int i = 0; i < TERN_MAX_INPUTS; i++) {
        step.inputs[i].buffer = TERN_NO_BUFFER;
    }
    for (int i = 0; i < TERN_MAX_OUTPUTS; i++) {
        step.outputs[i].buffer = TERN_NO_BUFFER;
    }
    return step;
}

static void add_step(tern_planner *p, tern_step *step) {
    tern_plan *plan = p->plan;
    if (step->needs.scratch_bytes) {
        step->scratch = plan->buffer_count;
        TERN_PUSH(p->job, plan->buffers, plan->buffer_count) = (tern_plan_buffer){
            .region = TERN_REGION_ARENA, .device = plan->target.device, .bytes = step->needs.scratch_bytes};
    }
    if (step->needs.overread) {
        size_t *padding = &plan->buffers[step->inputs[0].buffer].padding;
        if (*padding < step->needs.overread) {
            *padding = step->needs.overread;
        }
    }
    if (p->is_dry_run) {
        plan->step_count++;
        return;
    }
    if (plan->step_count == p->step_room) {
        p->step_room += p->step_room / 2 + 1;
        plan->steps =
            memcpy(TERN_NEW(p->job, tern_step, p->step_room), plan->steps, (size_t)plan->step_count * sizeof *step);
    }
    plan->steps[plan->step_count++] = *step;
}

static tern_order order_for(tern_layout layout, tern_order free_choice, int rank) {
    if (layout == TERN_LAYOUT_PIXELS || layout == TERN_LAYOUT_PIXELS_OR_LINES) {
        return TERN_CHANNELS_LAST;
    }
    bool is_free = layout == TERN_LAYOUT_ANY || layout == TERN_LAYOUT_GAPLESS ||
                   (layout == TERN_LAYOUT_LINES && free_choice.axes[rank - 1] == rank - 1);
    return is_free ? free_choice : TERN_ROW_MAJOR;
}

static tern_place place_constant(tern_planner *p, const tern_value *value, tern_layout layout, tern_order order) {
    tern_place *place = &p->copies[value->id];
    if (place->type && tern_layout_accepts(layout, &place->view, order)) {
        return *place;
    }
    tern_array source = *value->constant;
    int free_axes = layout == TERN_LAYOUT_ANY     ? tern_rank(value)
                    : layout == TERN_LAYOUT_LINES ? tern_rank(value) - 1
                                                  : 0;
    for (int axis = 0; axis < free_axes; axis++) { /* Repeats need no room. */
        if (source.view.strides[axis] == 0 && !(source.scales && source.scale_axis == axis)) {
            source.view.shape.dims[axis] = 1;
        }
    }
    int64_t overflowing;
    if (!tern_fits_device(value->type, &source, &overflowing)) {
        tern_refuse(p->job,
                    "node '%s' computes with the constant %lld at run time, but devices hold integers in 32 bits",
                    p->step_name, (long long)overflowing);
    }

    tern_plan_buffer buffer = {.region = TERN_REGION_CONSTANT,
                               .device = p->plan->target.device,
                               .source = source,
                               .type = tern_device_type(value->type),
                               .view =
                                   tern_view_ordered(&source.view.shape, order_for(layout, order, tern_rank(value)))};
    buffer.bytes = (size_t)tern_shape_elements(&buffer.view.shape) * tern_type_size(buffer.type);
    TERN_PUSH(p->job, p->plan->buffers, p->plan->buffer_count) = buffer;
    return *place =
               (tern_place){buffer.type, p->plan->buffer_count - 1, tern_view_broadcast(&buffer.view, &value->shape)};
}

/* Makes sure that a value is at `to`. */
static tern_place copy_to(tern_planner *p, const tern_value *value, tern_place to) {
    tern_place from =
        value->constant ? place_constant(p, value, TERN_LAYOUT_ANY, tern_view_order(&to.view)) : p->places[value->id];
    if (from.buffer == to.buffer && tern_view_equal(&from.view, &to.view)) {
        return to;
    }
    tern_step step = blank_step(p, TERN_OP_COPY);
    step.inputs[0] = step.outputs[0] = operand_for(value);
    step.needs = p->plan->target.needs(&step, &p->plan->target);
    put(p, &step.inputs[0], from);
    put(p, &step.outputs[0], to);
    add_step(p, &step);
    return to;
}

/* What a step asks of one input. */
typedef struct demand {
    tern_layout layout;
    bool padded, takes_low_precision;
} demand;

static bool can_read(const tern_planner *p, const tern_value *value, const tern_place *place, demand d) {
    return place->type && tern_layout_accepts(d.layout, &place->view, tern_view_order(&place->view)) &&
           !(d.padded && place->buffer < p->plan->port_count) &&
           (d.takes_low_precision || place->type == tern_device_type(value->type));
}

static tern_place place_input(tern_planner *p, const tern_value *value, demand d) {
    tern_place *place = &p->places[value->id];
    tern_place *copy = &p->copies[value->id];
    tern_type type = d.takes_low_precision ? place->type : tern_device_type(value->type);
    if (can_read(p, value, place, d)) {
        return *place;
    }
    if (copy->type != type || !can_read(p, value, copy, d)) {
        tern_order order = order_for(d.layout, tern_view_order(&place->view), tern_rank(value));
        *copy = copy_to(p, value, tern_new_place_as(p, value, order, type));
    }
    return *copy;
}

/* Of the inputs that are computed, the one whose order of axes the output should follow: the largest, and of equals
 * one that is not row-major, since that came from a convolution and is likely going to another. */
static tern_order leading_order(const tern_planner *p, const tern_node *node) {
    tern_order order = TERN_ROW_MAJOR;
    int64_t best = -1;
    int candidates = node->op == TERN_OP_ATTENTION ? 1 : node->input_count; /* Its result is like its queries. */
    for (int i = 0; i < candidates; i++) {
        const tern_value *input = node->inputs[i];
        if (!input || input->constant || tern_rank(input) != tern_rank(node->outputs[0])) {
            continue;
        }
        const tern_view *view = &p->places[input->id].view;
        int64_t places = 1;
        for (int axis = 0; axis < view->shape.rank; axis++) {
            places *= view->strides[axis] ? view->shape.dims[axis] : 1;
        }
        int64_t score = 2 * places + (tern_view_innermost(view) != view->shape.rank - 1);
        if (score > best) {
            best = score;
            order = tern_view_order(view);
        }
    }
    return order;
}

static tern_place place_output(tern_planner *p, const tern_value *value, tern_layout layout, tern_order order) {
    const tern_place *destination = &p->destinations[value->id];
    tern_view natural = tern_view_ordered(&value->shape, order_for(layout, order, tern_rank(value)));
    bool suits = destination->type && tern_layout_accepts(layout, &destination->view, order);
    if (layout == TERN_LAYOUT_ANY && !tern_can_transpose(value)) {
        suits = tern_destination_suits(destination, &natural);
    }
    return p->places[value->id] =
               suits ? *destination : tern_new_place(p, value, order_for(layout, order, tern_rank(value)));
}

static bool same_geometry(const tern_operand *a, const tern_operand *b) {
    tern_view moved = a->view;
    moved.offset = b->view.offset;
    return a->type == b->type && tern_view_equal(&moved, &b->view);
}

/* Unrolled recurrent layers apply the same weights at every step, and must not pack them each time. */
static int find_weights_owner(tern_planner *p, const tern_node *node, const tern_step *step) {
    if (p->is_dry_run || !tern_op_is_dense(step->op) || step->needs.inputs[TERN_WEIGHTS] != TERN_LAYOUT_PREPACKED) {
        return -1;
    }
    if (step->op == TERN_OP_SEPARABLE_CONV) {
        return -1; /* How it packs depends on more of its operands. */
    }
    int *latest = &p->packed_by[node->inputs[TERN_WEIGHTS]->id];
    const tern_step *other = *latest ? &p->plan->steps[*latest - 1] : NULL;
    bool same = other && other->op == step->op && other->needs.packing == step->needs.packing &&
                tern_params_equal(step->op, &other->params, &step->params) &&
                other->inputs[TERN_BIAS].constant == step->inputs[TERN_BIAS].constant &&
                other->inputs[TERN_RESIDUAL].type == step->inputs[TERN_RESIDUAL].type &&
                same_geometry(&other->inputs[TERN_IN], &step->inputs[TERN_IN]) &&
                same_geometry(other->outputs, step->outputs) &&
                tern_same_encoding(other->inputs[TERN_IN].encoding, step->inputs[TERN_IN].encoding);
    if (same) {
        return *latest - 1;
    }
    *latest = p->plan->step_count + 1;
    return -1;
}

/* Copies a result from FP32 into its own type. */
static void narrow_result(tern_planner *p, const tern_value *value, tern_order order) {
    const tern_place *destination = &p->destinations[value->id];
    bool suits = tern_destination_suits(destination, &p->places[value->id].view);
    p->places[value->id] = copy_to(p, value, suits ? *destination : tern_new_place(p, value, order));
}

static void place_primitive(tern_planner *p, const tern_node *node) {
    tern_step step = blank_step(p, node->op);
    step.params = node->params;
    if (tern_op_is_dense(node->op)) {
        step.params.dense.has_precise_weights = p->types[node->inputs[TERN_WEIGHTS]->id] == TERN_FLOAT32;
    }
    for (int i = 0; i < node->input_count; i++) {
        if (node->inputs[i]) {
            step.inputs[i] = operand_for(node->inputs[i]);
        }
    }
    for (int i = 0; i < node->input_count; i++) {
        if (node->inputs[i] && !node->inputs[i]->constant) {
            step.inputs[i].type = p->places[node->inputs[i]->id].type;
        }
    }
    for (int i = 0; i < node->output_count; i++) {
        step.outputs[i] = operand_for(node->outputs[i]);
    }
    step.outputs[0].type = tern_stored_type(p, node->outputs[0]);
    const tern_needs *needs = &step.needs;
    step.needs = p->plan->target.needs(&step, &p->plan->target);

    for (int i = 0; i < node->input_count; i++) {
        demand d = {needs->inputs[i], i == 0 && needs->overread, needs->narrow >> i & 1};
        if (node->inputs[i] && !node->inputs[i]->constant) {
            put(p, &step.inputs[i], place_input(p, node->inputs[i], d));
        }
    }
    tern_order order =
        needs->inputs[0] == TERN_LAYOUT_GAPLESS ? tern_view_order(&step.inputs[0].view) : leading_order(p, node);
    for (int i = 0; i < node->input_count; i++) {
        const tern_value *input = node->inputs[i];
        if (input && input->constant && needs->inputs[i] != TERN_LAYOUT_PREPACKED) {
            put(p, &step.inputs[i],
                place_constant(p, input, needs->inputs[i],
                               tern_rank(input) == tern_rank(node->outputs[0]) ? order : TERN_ROW_MAJOR));
        }
        if (node->op == TERN_OP_MAP) {
            step.inputs[i].view = tern_view_broadcast(&step.inputs[i].view, &node->outputs[0]->shape);
        }
    }
    const tern_value *result = node->outputs[0];
    bool narrows_later = p->types[result->id] && !(needs->narrow & TERN_LOW_PRECISION_RESULT);
    for (int i = narrows_later; i < node->output_count; i++) {
        put(p, &step.outputs[i], place_output(p, node->outputs[i], needs->outputs[i], order));
    }
    if (narrows_later) {
        order = order_for(needs->outputs[0], order, tern_rank(result));
        p->places[result->id] = tern_new_place_as(p, result, order, TERN_FLOAT32);
        put(p, step.outputs, p->places[result->id]);
    }
    step.needs = p->plan->target.needs(&step, &p->plan->target);
    step.weights_owner = find_weights_owner(p, node, &step);
    add_step(p, &step);
    if (narrows_later) {
        narrow_result(p, result, order);
    }
}

static tern_place place_reshape(tern_planner *p, const tern_value *input, const tern_value *output) {
    tern_place place = p->places[input->id];
    tern_place destination = p->destinations[output->id];
    if (!input->constant && tern_view_reshape(&place.view, &output->shape, &place.view)) {
        return place;
    }
    place = destination;
    if (!place.type || !tern_view_reshape(&place.view, &input->shape, &destination.view)) {
        place = destination = tern_new_place(p, output, TERN_ROW_MAJOR);
        destination.view = tern_view_dense(&input->shape);
    }
    copy_to(p, input, destination);
    return place;
}

static tern_place place_concat(tern_planner *p, const tern_node *node) {
    const tern_value *output = node->outputs[0];
    tern_place whole = p->destinations[output->id].type ? p->destinations[output->id]
                                                        : tern_new_place(p, output, leading_order(p, node));
    int axis = node->params.concat.axis;
    int64_t start = 0;
    for (int i = 0; i < node->input_count; start += tern_dim(node->inputs[i++], axis)) {
        copy_to(p, node->inputs[i],
                (tern_place){whole.type, whole.buffer,
                             tern_view_slice(&whole.view, axis, start, tern_dim(node->inputs[i], axis))});
    }
    return whole;
}

static void name_outputs(tern_planner *p, const tern_node *node) {
    for (int i = 0; i < node->output_count; i++) {
        const tern_value *value = node->outputs[i];
        tern_place place = p->places[value->id];
        tern_region region = p->plan->buffers[place.buffer].region;
        if (!value->name || (region != TERN_REGION_ARENA && region != TERN_REGION_OUTPUT)) {
            continue;
        }
        tern_named_tensor tensor = {value->name, p->plan->step_count - 1, operand_for(value)};
        put(p, &tensor.operand, place);
        TERN_PUSH(p->job, p->plan->tensors, p->plan->tensor_count) = tensor;
    }
}

static void sweep(tern_planner *p) {
    for (int i = 0; i < p->graph->node_count; i++) {
        const tern_node *node = p->graph->nodes[i];
        tern_place *place = &p->places[node->outputs[0]->id];
        p->step_name = node->name;
        if (node->op == TERN_OP_VIEW) {
            *place = p->places[node->inputs[0]->id];
            place->view = tern_view_select(&place->view, &node->params.view);
        } else if (node->op == TERN_OP_RESHAPE) {
            *place = place_reshape(p, node->inputs[0], node->outputs[0]);
        } else if (node->op == TERN_OP_CONCAT) {
            *place = place_concat(p, node);
        } else {
            place_primitive(p, node);
        }
        if (p->plan->target.keeps_tensors && !p->is_dry_run) {
            name_outputs(p, node);
        }
    }
    for (int i = 0; i < p->graph->output_count; i++) {
        const tern_port *output = &p->graph->outputs[i];
        p->step_name = output->name;
        if (tern_elements(output->value)) {
            copy_to(p, output->value, tern_output_place(p->graph, i));
        }
    }
}

static tern_planner start(const tern_graph *graph, const tern_target *target) {
    tern_job *job = graph->job;
    tern_planner p = {.graph = graph,
                      .job = job,
                      .types = tern_choose_types(graph, target),
                      .plan = TERN_NEW(job, tern_plan, 1),
                      .places = TERN_NEW(job, tern_place, graph->value_count),
                      .destinations = TERN_NEW(job, tern_place, graph->value_count),
                      .copies = TERN_NEW(job, tern_place, graph->value_count),
                      .packed_by = TERN_NEW(job, int, graph->value_count)};
    p.plan->target = *target;
    p.plan->port_count = graph->input_count + graph->output_count - graph->state_count;
    for (int i = 0; i < graph->input_count + graph->output_count; i++) {
        bool is_input = i < graph->input_count;
        const tern_port *port = is_input ? &graph->inputs[i] : &graph->outputs[i - graph->input_count];
        tern_place place = tern_new_place(&p, port->value, TERN_ROW_MAJOR);
        p.plan->buffers[i].region = is_input       ? TERN_REGION_INPUT
                                    : port->stored ? TERN_REGION_STATE
                                                   : TERN_REGION_OUTPUT;
        p.plan->buffers[i].lent = port->role.kind == TERN_PORT_FRAMES;
        if (is_input || port->stored) {
            p.places[(is_input ? port->value : port->stored)->id] = place;
        }
    }
    return p;
}

tern_plan *tern_plan_steps(const tern_graph *graph, const tern_target *target) {
    tern_planner rehearsal = start(graph, target);
    tern_planner final = start(graph, target);
    rehearsal.is_dry_run = true;
    sweep(&rehearsal);
    tern_propagate_destinations(&final, rehearsal.places);
    final.step_room = rehearsal.plan->step_count;
    final.plan->steps = TERN_NEW(graph->job, tern_step, final.step_room);
    sweep(&final);
    return final.plan;
}
