/* Layout assignment: the forward sweep, which turns nodes into steps whose operands have the layouts that the back end
 * needs. It is greedy, in the graph's order, and adds a copy where an operand does not suit. layout.h describes all
 * three sweeps. */
#include "graph/quantization.h"
#include "plan/halves.h"
#include "plan/layout.h"

#include <string.h>

/* An operand with a value's shape and type, but no place yet. */
static tern_operand operand_for(const tern_value *value) {
    return (tern_operand){.type = tern_device_type(value->type),
                          .buffer = TERN_NO_BUFFER,
                          .view = tern_view_dense(&value->shape),
                          .constant = value->constant,
                          .encoding = value->encoding};
}

static void set_place(const tern_planner *p, tern_operand *operand, tern_place place) {
    operand->type = place.type;
    operand->buffer = place.buffer;
    operand->view = place.view;
    operand->is_port = place.buffer < p->plan->port_count;
}

static tern_step blank_step(const tern_planner *p, tern_op op, const tern_value *result) {
    tern_step step = {.op = op, .name = p->step_name, .scratch = TERN_NO_BUFFER, .crop = p->crops[result->id]};
    for (int i = 0; i < TERN_MAX_INPUTS; i++) {
        step.inputs[i].buffer = TERN_NO_BUFFER;
    }
    for (int i = 0; i < TERN_MAX_OUTPUTS; i++) {
        step.outputs[i].buffer = TERN_NO_BUFFER;
    }
    return step;
}

/* Appends a step to the plan, and reserves the scratch memory and the padding that it needs. */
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
        tern_step *larger = TERN_NEW(p->job, tern_step, p->step_room);
        memcpy(larger, plan->steps, (size_t)plan->step_count * sizeof *step);
        plan->steps = larger;
    }
    plan->steps[plan->step_count++] = *step;
}

/* An order of axes that satisfies a layout. It is `free_choice` wherever the layout allows that. */
static tern_order order_for(tern_layout layout, tern_order free_choice, int rank) {
    if (layout == TERN_LAYOUT_PIXELS || layout == TERN_LAYOUT_PIXELS_OR_LINES) {
        return TERN_CHANNELS_LAST;
    }
    bool is_free = layout == TERN_LAYOUT_ANY || layout == TERN_LAYOUT_GAPLESS ||
                   (layout == TERN_LAYOUT_LINES && free_choice.axes[rank - 1] == rank - 1);
    return is_free ? free_choice : TERN_ROW_MAJOR;
}

/* How many of the first axes may have any stride, even 0. */
static int axes_with_free_strides(tern_layout layout, int rank) {
    switch (layout) {
    case TERN_LAYOUT_ANY:
        return rank;
    case TERN_LAYOUT_LINES:
        return rank - 1;
    default:
        return 0;
    }
}

/* Gives a constant a buffer with the type and the layout, unless its latest one has those already. */
static tern_place place_constant(tern_planner *p, const tern_value *value, tern_type type, tern_layout layout,
                                 tern_order order) {
    tern_place *place = &p->copies[value->id];
    if (place->type == type && tern_layout_accepts(layout, &place->view, order)) {
        return *place;
    }
    /* A broadcast axis is stored once, unless it has a pending scale for each position. */
    tern_array source = *value->constant;
    int free_axes = axes_with_free_strides(layout, tern_rank(value));
    for (int axis = 0; axis < free_axes; axis++) {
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

    tern_order stored_order = order_for(layout, order, tern_rank(value));
    tern_plan_buffer buffer = {.region = TERN_REGION_CONSTANT,
                               .device = p->plan->target.device,
                               .source = source,
                               .type = type,
                               .view = tern_view_ordered(&source.view.shape, stored_order)};
    buffer.bytes = (size_t)tern_shape_elements(&buffer.view.shape) * tern_type_size(buffer.type);
    TERN_PUSH(p->job, p->plan->buffers, p->plan->buffer_count) = buffer;
    *place = (tern_place){buffer.type, p->plan->buffer_count - 1, tern_view_broadcast(&buffer.view, &value->shape)};
    return *place;
}

/* Adds a step that copies a value to `to`, unless it is there already. Returns `to`. */
static tern_place copy_to(tern_planner *p, const tern_value *value, tern_place to) {
    tern_place from = value->constant ? place_constant(p, value, tern_device_type(value->type), TERN_LAYOUT_ANY,
                                                       tern_view_order(&to.view))
                                      : p->places[value->id];
    if (from.buffer == to.buffer && tern_view_equal(&from.view, &to.view)) {
        return to;
    }
    tern_step step = blank_step(p, TERN_OP_COPY, value);
    step.outputs[0] = operand_for(value);
    step.inputs[0] = step.outputs[0];
    step.needs = p->plan->target.needs(&step, &p->plan->target);
    set_place(p, &step.inputs[0], from);
    set_place(p, &step.outputs[0], to);
    add_step(p, &step);
    return to;
}

/* What a step asks of one input. */
typedef struct demand {
    tern_layout layout;
    bool reads_past_end;      /* Then the buffer needs padding, which a port cannot have. */
    bool takes_low_precision; /* Whether FP16 or int8 will do. */
} demand;

static bool can_read(const tern_planner *p, const tern_value *value, const tern_place *place, demand wanted) {
    if (!place->type || !tern_layout_accepts(wanted.layout, &place->view, tern_view_order(&place->view))) {
        return false;
    }
    bool is_port = place->buffer < p->plan->port_count;
    if (wanted.reads_past_end && is_port) {
        return false;
    }
    return wanted.takes_low_precision || place->type == tern_device_type(value->type);
}

/* Where a step should read a computed value: in its own place, in its latest copy, or else in a new copy. */
static tern_place place_input(tern_planner *p, const tern_value *value, demand wanted) {
    tern_place *place = &p->places[value->id];
    tern_place *copy = &p->copies[value->id];
    tern_type type = wanted.takes_low_precision ? place->type : tern_device_type(value->type);
    if (can_read(p, value, place, wanted)) {
        return *place;
    }
    if (copy->type != type || !can_read(p, value, copy, wanted)) {
        tern_order order = order_for(wanted.layout, tern_view_order(&place->view), tern_rank(value));
        *copy = copy_to(p, value, tern_new_place_as(p, value, order, type));
    }
    return *copy;
}

/* Of the inputs that are computed, the one whose order of axes the output should follow: the largest, and of equals
 * one that is not row-major, since that came from a convolution and is likely going to another. */
static tern_order leading_order(const tern_planner *p, const tern_node *node) {
    tern_order order = TERN_ROW_MAJOR;
    int64_t best = -1;
    bool follows_first_input = node->op == TERN_OP_ATTENTION || node->op == TERN_OP_ROTATE;
    int candidates = follows_first_input ? 1 : node->input_count;
    for (int i = 0; i < candidates; i++) {
        const tern_value *input = node->inputs[i];
        if (!input || input->constant || tern_rank(input) != tern_rank(node->outputs[0])) {
            continue;
        }
        const tern_view *view = &p->places[input->id].view;
        int64_t stored_elements = 1;
        for (int axis = 0; axis < view->shape.rank; axis++) {
            stored_elements *= view->strides[axis] ? view->shape.dims[axis] : 1;
        }
        bool is_row_major = tern_view_innermost(view) == view->shape.rank - 1;
        int64_t score = 2 * stored_elements + (is_row_major ? 0 : 1); /* The order only breaks ties. */
        if (score > best) {
            best = score;
            order = tern_view_order(view);
        }
    }
    return order;
}

/* Where a step should write a value: at its destination if that suits, and otherwise in a new buffer. */
static tern_place place_output(tern_planner *p, const tern_value *value, tern_layout layout, tern_order order) {
    const tern_place *destination = &p->destinations[value->id];
    tern_view natural = tern_view_ordered(&value->shape, order_for(layout, order, tern_rank(value)));
    bool suits = destination->type && tern_layout_accepts(layout, &destination->view, order);
    if (layout == TERN_LAYOUT_ANY && !tern_can_transpose(value)) {
        suits = tern_destination_suits(destination, &natural);
    }
    tern_place place = suits ? *destination : tern_new_place(p, value, order_for(layout, order, tern_rank(value)));
    p->places[value->id] = place;
    return place;
}

/* Copies a result from FP32 into the low-precision type that it is stored in. */
static void convert_result(tern_planner *p, const tern_value *value, tern_order order) {
    const tern_place *destination = &p->destinations[value->id];
    bool suits = tern_destination_suits(destination, &p->places[value->id].view);
    p->places[value->id] = copy_to(p, value, suits ? *destination : tern_new_place(p, value, order));
}

/* A node's step, whose operands have shapes and stored types but no places. */
static tern_step unplaced_step(const tern_planner *p, const tern_node *node) {
    tern_step step = blank_step(p, node->op, node->outputs[0]);
    step.params = node->params;
    if (tern_op_is_dense(node->op) || node->op == TERN_OP_LOOKUP) {
        step.params.dense.has_precise_weights = p->types[node->inputs[TERN_WEIGHTS]->id] == TERN_FLOAT32;
        step.params.dense.has_steep_weights =
            p->types[node->outputs[0]->id] == TERN_FLOAT16 && tern_has_steep_weights(node);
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
    return step;
}

static void place_computed_inputs(tern_planner *p, const tern_node *node, tern_step *step) {
    const tern_needs *needs = &step->needs;
    for (int i = 0; i < node->input_count; i++) {
        demand wanted = {.layout = needs->inputs[i],
                         .reads_past_end = i == 0 && needs->overread,
                         .takes_low_precision = (needs->low_precision >> i & 1) != 0};
        if (node->inputs[i] && !node->inputs[i]->constant) {
            set_place(p, &step->inputs[i], place_input(p, node->inputs[i], wanted));
        }
    }
}

/* A table whose rows are rounded to FP16 as they are gathered might as well be stored so. */
static tern_type constant_type(const tern_planner *p, const tern_node *node, int input) {
    bool is_table = node->op == TERN_OP_GATHER && input == 0 && p->plan->target.reads_fp16_anywhere;
    bool is_rounded = p->types[node->outputs[0]->id] == TERN_FLOAT16;
    return is_table && is_rounded ? TERN_FLOAT16 : tern_device_type(node->inputs[input]->type);
}

/* Asks the back end what it needs, places the operands to suit, and adds the step. The computed inputs go first, since
 * the constants and the outputs follow their order of axes. */
static void place_primitive(tern_planner *p, const tern_node *node) {
    const tern_value *result = node->outputs[0];
    tern_step step = unplaced_step(p, node);
    step.needs = p->plan->target.needs(&step, &p->plan->target);
    const tern_needs *needs = &step.needs;

    place_computed_inputs(p, node, &step);
    tern_order order =
        needs->inputs[0] == TERN_LAYOUT_GAPLESS ? tern_view_order(&step.inputs[0].view) : leading_order(p, node);
    for (int i = 0; i < node->input_count; i++) {
        const tern_value *input = node->inputs[i];
        if (input && input->constant && needs->inputs[i] != TERN_LAYOUT_PREPACKED) {
            tern_order constant_order = tern_rank(input) == tern_rank(result) ? order : TERN_ROW_MAJOR;
            set_place(p, &step.inputs[i],
                      place_constant(p, input, constant_type(p, node, i), needs->inputs[i], constant_order));
        }
        if (node->op == TERN_OP_MAP || node->op == TERN_OP_ROTATE) {
            step.inputs[i].view = tern_view_broadcast(&step.inputs[i].view, &result->shape);
        }
    }

    /* A kernel that cannot write the result's low-precision type writes FP32, and a copy converts that. */
    bool converts_later = p->types[result->id] && !(needs->low_precision & TERN_LOW_PRECISION_RESULT);
    for (int i = converts_later ? 1 : 0; i < node->output_count; i++) {
        set_place(p, &step.outputs[i], place_output(p, node->outputs[i], needs->outputs[i], order));
    }
    if (converts_later) {
        order = order_for(needs->outputs[0], order, tern_rank(result));
        p->places[result->id] = tern_new_place_as(p, result, order, TERN_FLOAT32);
        set_place(p, step.outputs, p->places[result->id]);
    }
    if (p->plan->target.choose_method && !p->is_dry_run) {
        step.method = p->plan->target.choose_method(&step, &p->plan->target);
    }
    step.needs = p->plan->target.needs(&step, &p->plan->target);
    add_step(p, &step);
    if (converts_later) {
        convert_result(p, result, order);
    }
}

/* ---- Updates in place ---- */

static int *find_sources(const tern_graph *graph) {
    int *sources = TERN_NEW(graph->job, int, graph->value_count);
    for (int id = 0; id < graph->value_count; id++) {
        sources[id] = id;
    }
    for (int i = 0; i < graph->node_count; i++) {
        const tern_node *node = graph->nodes[i];
        if (node->op == TERN_OP_VIEW || node->op == TERN_OP_RESHAPE) {
            sources[node->outputs[0]->id] = sources[node->inputs[0]->id];
        }
    }
    return sources;
}

static const tern_node **find_last_readers(const tern_graph *graph, const int *sources) {
    const tern_node **readers = TERN_NEW(graph->job, const tern_node *, graph->value_count);
    for (int i = 0; i < graph->node_count; i++) {
        const tern_node *node = graph->nodes[i];
        for (int j = 0; j < node->input_count; j++) {
            if (node->inputs[j]) {
                readers[sources[node->inputs[j]->id]] = node;
            }
        }
    }
    for (int i = 0; i < graph->output_count; i++) {
        readers[sources[graph->outputs[i].value->id]] = NULL;
    }
    return readers;
}

/* Whether an update is the last to need its target's elements, and needs them only as that target. */
static bool is_last_use(const tern_planner *p, const tern_node *update, int input) {
    const int source = p->sources[update->inputs[input]->id];
    for (int i = 0; i < update->input_count; i++) {
        if (i != input && update->inputs[i] && p->sources[update->inputs[i]->id] == source) {
            return false;
        }
    }
    return p->last_readers[source] == update;
}

/* Where an update's result goes: in its target's place if that may be changed, and otherwise in a copy. */
static tern_place place_target(tern_planner *p, const tern_node *update, int result) {
    const int input = tern_target_of_update(result);
    const tern_value *target = update->inputs[input];
    const tern_value *output = update->outputs[result];
    const tern_place own = p->places[target->id];
    const tern_place *destination = &p->destinations[output->id];
    if (target->constant) {
        return copy_to(p, target, destination->type ? *destination : tern_new_place(p, output, TERN_ROW_MAJOR));
    }
    if (p->plan->buffers[own.buffer].is_cache) {
        if (!is_last_use(p, update, input)) {
            tern_refuse(p->job, "node '%.200s' updates a cache whose old rows are read afterwards", update->name);
        }
        return own;
    }
    bool is_earlier_update = target->producer && target->producer->op == TERN_OP_UPDATE && !target->name;
    bool is_private = is_earlier_update && !p->destinations[target->id].type && is_last_use(p, update, input);
    if (is_private && !destination->type && own.type == tern_stored_type(p, output)) {
        return own;
    }
    return copy_to(p, target, destination->type ? *destination : tern_new_place(p, output, tern_view_order(&own.view)));
}

static void place_update(tern_planner *p, const tern_node *node) {
    tern_step step = unplaced_step(p, node);
    step.needs = p->plan->target.needs(&step, &p->plan->target);
    for (int i = 0; i < node->input_count; i++) {
        const tern_value *input = node->inputs[i];
        if (!input || i == TERN_TARGET || i == TERN_SECOND_TARGET) {
            continue;
        }
        demand wanted = {.takes_low_precision = (step.needs.low_precision >> i & 1) != 0};
        tern_place place =
            input->constant ? place_constant(p, input, tern_device_type(input->type), TERN_LAYOUT_ANY, TERN_ROW_MAJOR)
                            : place_input(p, input, wanted);
        set_place(p, &step.inputs[i], place);
    }
    for (int i = 0; i < node->output_count; i++) {
        tern_place place = place_target(p, node, i);
        p->places[node->outputs[i]->id] = place;
        set_place(p, &step.inputs[tern_target_of_update(i)], place);
        set_place(p, &step.outputs[i], place);
    }
    step.needs = p->plan->target.needs(&step, &p->plan->target);
    add_step(p, &step);
}

/* ---- Rearranging ---- */

/* A reshape is free if strides can express it. Otherwise its input is copied into the output's place. */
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

/* Copies into a concat whichever pieces their producers did not write there. */
static tern_place place_concat(tern_planner *p, const tern_node *node) {
    const tern_value *output = node->outputs[0];
    tern_place whole = p->destinations[output->id].type ? p->destinations[output->id]
                                                        : tern_new_place(p, output, leading_order(p, node));
    int axis = node->params.concat.axis;
    int64_t start = 0;
    for (int i = 0; i < node->input_count; i++) {
        int64_t length = tern_dim(node->inputs[i], axis);
        tern_place piece = {whole.type, whole.buffer, tern_view_slice(&whole.view, axis, start, length)};
        copy_to(p, node->inputs[i], piece);
        start += length;
    }
    return whole;
}

/* Notes where a node's named results lie, so that the caller can read them after a run. */
static void record_named_tensors(tern_planner *p, const tern_node *node) {
    for (int i = 0; i < node->output_count; i++) {
        const tern_value *value = node->outputs[i];
        tern_place place = p->places[value->id];
        tern_region region = p->plan->buffers[place.buffer].region;
        if (!value->name || (region != TERN_REGION_ARENA && region != TERN_REGION_OUTPUT)) {
            continue;
        }
        tern_named_tensor tensor = {value->name, p->plan->step_count - 1, operand_for(value)};
        set_place(p, &tensor.operand, place);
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
        } else if (node->op == TERN_OP_UPDATE) {
            place_update(p, node);
        } else {
            place_primitive(p, node);
        }
        if (p->plan->target.keeps_tensors && !p->is_dry_run) {
            record_named_tensors(p, node);
        }
    }
    for (int i = 0; i < p->graph->output_count; i++) {
        const tern_port *output = &p->graph->outputs[i];
        p->step_name = output->name;
        if (tern_is_cache_port(output) && p->places[output->value->id].buffer != p->graph->input_count + i) {
            tern_refuse(p->job, "the cache '%.200s' cannot be updated in place", output->name);
        }
        if (tern_elements(output->value) && !tern_is_cache_port(output)) {
            copy_to(p, output->value, tern_output_place(p->graph, i));
        }
    }
}

static tern_region region_of_port(const tern_port *port, bool is_input) {
    if (is_input) {
        return TERN_REGION_INPUT;
    }
    return port->stored ? TERN_REGION_STATE : TERN_REGION_OUTPUT;
}

/* A planner whose plan has no steps yet, and a buffer for each of the graph's inputs and outputs. */
static tern_planner new_planner(const tern_graph *graph, const tern_target *target) {
    tern_job *job = graph->job;
    tern_planner p = {.graph = graph,
                      .job = job,
                      .types = tern_choose_types(graph, target),
                      .crops = tern_find_crops(graph),
                      .plan = TERN_NEW(job, tern_plan, 1),
                      .places = TERN_NEW(job, tern_place, graph->value_count),
                      .destinations = TERN_NEW(job, tern_place, graph->value_count),
                      .copies = TERN_NEW(job, tern_place, graph->value_count)};
    p.sources = find_sources(graph);
    p.last_readers = find_last_readers(graph, p.sources);
    p.plan->target = *target;
    p.plan->port_count = graph->input_count + graph->output_count - graph->state_count;
    for (int i = 0; i < graph->input_count + graph->output_count; i++) {
        bool is_input = i < graph->input_count;
        const tern_port *port = tern_graph_port(graph, i);
        const tern_value *laid_out = tern_is_cache_port(port) ? port->stored : port->value;
        tern_place place = tern_new_place_as(&p, laid_out, TERN_ROW_MAJOR, tern_stored_type(&p, port->value));
        p.plan->buffers[i].is_cache = tern_is_cache_port(port);
        p.plan->buffers[i].region = region_of_port(port, is_input);
        p.plan->buffers[i].port = i;
        p.plan->buffers[i].lent = port->role.kind == TERN_PORT_FRAMES;
        if (is_input || port->stored) {
            const tern_value *initial_value = is_input ? port->value : port->stored;
            p.places[initial_value->id] = place;
        }
    }
    return p;
}

tern_plan *tern_plan_steps(const tern_graph *graph, const tern_target *target) {
    tern_planner dry_run = new_planner(graph, target);
    tern_planner final = new_planner(graph, target);
    dry_run.is_dry_run = true;
    sweep(&dry_run);
    tern_propagate_destinations(&final, dry_run.places);
    final.step_room = dry_run.plan->step_count;
    final.plan->steps = TERN_NEW(graph->job, tern_step, final.step_room);
    sweep(&final);
    return final.plan;
}
