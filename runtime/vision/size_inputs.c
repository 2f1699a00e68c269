/* Recognises, by name, the inputs that tell a detector its picture's size, and fills them. Whether the width or the
 * height comes first is found by doubling each in a trace, and seeing which one doubles an x coordinate. */
#include "vision/size_inputs.h"

#include "graph/build.h"
#include <math.h>
#include <string.h>

typedef enum pair_kind { WIDTH_FIRST, HEIGHT_FIRST, SCALES } pair_kind;

static const struct size_name {
    const char *name;
    pair_kind kind; /* As its usual exporter has it. */
} size_names[] = {
    {"orig_target_sizes", WIDTH_FIRST}, /* RT-DETR, D-FINE and DEIM. */
    {"im_shape", HEIGHT_FIRST},         /* PaddleDetection, like the next. */
    {"scale_factor", SCALES},
    {"image_shape", HEIGHT_FIRST}, /* Keras's YOLOv3. */
};

static const struct size_name *find_name(const char *name) {
    for (int i = 0; i < TERN_COUNT(size_names); i++) {
        if (strcmp(size_names[i].name, name) == 0) {
            return &size_names[i];
        }
    }
    return NULL;
}

bool tern_is_size_input(const tern_tensor_info *input) {
    const tern_shape *shape = &input->shape;
    return find_name(input->name) && (shape->rank == 1 || shape->rank == 2) && shape->dims[shape->rank - 1] == 2;
}

void tern_check_fixed_size(tern_job *job, const tern_tensor_info *input, const tern_array *constant,
                           const int64_t *size) {
    bool are_scales = find_name(input->name)->kind == SCALES;
    TERN_EACH_INDEX (index, &constant->view.shape) {
        double number = tern_array_real(constant, index.at);
        bool is_a_side = number == (double)size[0] || number == (double)size[1];
        bool is_right = are_scales ? number == 1 : is_a_side;
        if (!is_right) {
            tern_stop(job, TERN_INVALID_ARGUMENT,
                      "input '%s' is fixed to %g, but tern scales the boxes to each picture itself; leave that "
                      "constant out",
                      input->name, number);
        }
    }
}

/* Sets a pair both for the tracer and for the engine, which fills the input from its role. */
static void set_pair(tern_graph *graph, tern_size_inputs *inputs, int which, double first, double second) {
    inputs->pairs[which].numbers[0] = first;
    inputs->pairs[which].numbers[1] = second;
    tern_port_role *role = &graph->inputs[inputs->ports[which]].role;
    role->initial[0] = (float)first;
    role->initial[1] = (float)second;
}

/* The pair is an input that the engine fills, and not a constant, since its order is known only after the import. */
tern_value *tern_add_size_input(tern_graph *graph, tern_size_inputs *inputs, const tern_tensor_info *input,
                                const tern_shape *shape, const int64_t *size) {
    pair_kind kind = find_name(input->name)->kind;
    int which = inputs->count;
    inputs->count++;
    inputs->has_rtdetr_name |= kind == WIDTH_FIRST;
    inputs->has_paddle_name |= kind == SCALES;
    inputs->ports[which] = graph->input_count;
    tern_value *pair = tern_graph_own_input(graph, (tern_port_role){.kind = TERN_PORT_SIZE}, TERN_FLOAT32, 2);
    inputs->pairs[which].value = pair;
    if (kind == SCALES) {
        set_pair(graph, inputs, which, 1, 1);
    } else {
        int first = kind == WIDTH_FIRST ? 0 : 1;
        set_pair(graph, inputs, which, (double)size[first], (double)size[1 - first]);
    }
    graph->origin = TERN_FRAME_STEP;
    tern_value *typed = tern_cast(graph, pair, input->type);
    typed->guard = TERN_GUARD_NONE; /* A picture's side fits 32 bits. */
    return tern_broadcast(graph, typed, *shape);
}

void tern_swap_size_inputs(tern_graph *graph, tern_size_inputs *inputs) {
    for (int which = 0; which < inputs->count; which++) {
        const double *numbers = inputs->pairs[which].numbers;
        set_pair(graph, inputs, which, numbers[1], numbers[0]);
    }
}

/* Whether doubling `*number`, which is one of the tracer's known pairs, doubles a column in any of a few rows. */
static bool scales_column(tern_tracer *tracer, double *number, const tern_box_table *table, int64_t column) {
    enum { PROBES = 4 };
    bool scales = false;
    tracer->stand_in = 0;
    for (int i = 1; i <= PROBES && !scales; i++) {
        tracer->choice = tern_sample_choice(i);
        double before = tern_trace_cell(tracer, table, column).value;
        *number *= 2;
        double after = tern_trace_cell(tracer, table, column).value;
        *number /= 2;
        scales = before != 0 && fabs(after / before - 2) < 0.1;
    }
    return scales;
}

void tern_order_size_inputs(tern_tracer *tracer, tern_size_inputs *inputs, const tern_box_table *table,
                            int64_t x_column, const int64_t *size) {
    for (int which = 0; which < inputs->count; which++) {
        double *numbers = inputs->pairs[which].numbers;
        if (numbers[0] == numbers[1]) {
            continue;
        }
        bool first_scales = scales_column(tracer, &numbers[0], table, x_column);
        bool second_scales = scales_column(tracer, &numbers[1], table, x_column);
        if (first_scales != second_scales) {
            int first = first_scales ? 0 : 1;
            set_pair(tracer->graph, inputs, which, (double)size[first], (double)size[1 - first]);
        }
    }
}
