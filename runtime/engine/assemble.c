#include "engine/assemble.h"

#include "onnx/import.h"
#include "onnx/model.h"
#include "vision/frames.h"
#include "vision/heads.h"
#include <stdio.h>
#include <string.h>

#define REQUIRE(condition, ...) ((condition) ? (void)0 : tern_stop(a->graph->job, TERN_INVALID_ARGUMENT, __VA_ARGS__))

typedef struct assembly {
    tern_graph *graph;
    const tern_model *model;
    const tern_engine_options *options;
    const tern_vision *vision;
    tern_importer *importer;
    tern_value **inputs; /* By the model's input. */
    tern_value **stored; /* By state. */
    tern_frames *frames; /* By frame input. */
    tern_head_source head;
} assembly;

static int input_named(const assembly *a, const char *name) {
    return name ? tern_onnx_find_input(a->graph->job, a->model, name) : 0;
}

static bool is_frame(const assembly *a, const char *name) {
    for (int i = 0; i < a->vision->frame_count; i++)
        if (strcmp(a->model->inputs[input_named(a, a->vision->frames[i].name)].name, name) == 0) return true;
    return false;
}

static tern_value *fixed_input(const assembly *a, const tern_constant_input *given, tern_type type) {
    tern_array from = tern_array_dense(given->type, given->data, &given->shape);
    REQUIRE(tern_type_is_real(given->type) == tern_type_is_real(type), "input '%s' is %s, so its constant cannot be %s",
            given->name, tern_type_name(type), tern_type_name(given->type));
    TERN_EACH_INDEX (index, &given->shape) {
        int64_t number = tern_type_is_real(type) ? 0 : tern_array_integer(&from, index.at);
        REQUIRE(tern_type_is_real(type) || (number >= tern_type_lowest(type) && number <= tern_type_highest(type)),
                "input '%s' is %s, but its constant holds %lld", given->name, tern_type_name(type), (long long)number);
    }
    void *data = tern_allocate(a->graph->job, tern_shape_elements(&given->shape), tern_type_size(type));
    tern_array to = tern_array_dense(type, data, &given->shape);
    tern_array_copy(&to, &from);
    return tern_graph_constant(a->graph, type, to);
}

/* The caller's inputs come first among the graph's. */
static void add_tensor_inputs(assembly *a) {
    const tern_model *model = a->model;
    int *feeds = TERN_NEW(a->graph->job, int, model->input_count);
    REQUIRE(model->input_count || !a->vision->frame_count, "the model has no input to feed frames to");
    for (int i = 0; i < a->vision->frame_count; i++) feeds[input_named(a, a->vision->frames[i].name)]++;
    for (int i = 0; i < a->options->state_count; i++) feeds[input_named(a, a->options->states[i].input)]++;
    for (int i = 0; i < a->options->constant_count; i++) feeds[input_named(a, a->options->constants[i].name)]++;
    for (int i = 0; i < model->input_count; i++) {
        REQUIRE(feeds[i] < 2, "input '%s' is named twice among the frames, states and constants",
                model->inputs[i].name);
        tern_shape shape = tern_onnx_input_shape(a->importer, i);
        if (!feeds[i]) a->inputs[i] = tern_graph_input(a->graph, model->inputs[i].name, model->inputs[i].type, &shape);
    }
    for (int i = 0; i < a->options->constant_count; i++) {
        int input = input_named(a, a->options->constants[i].name);
        a->inputs[input] = fixed_input(a, &a->options->constants[i], model->inputs[input].type);
    }
}

/* Boxes are in the pixels of the first image. */
static void note_image(assembly *a, const tern_shape *shape, const tern_frames *frames) {
    int axis = tern_channel_axis(shape);
    if (a->head.batch || !axis) return;
    a->head.batch = shape->dims[0];
    a->head.height = shape->dims[axis == 1 ? 2 : 1];
    a->head.width = shape->dims[axis == 1 ? 3 : 2];
    a->head.frames = frames;
}

static void add_frame_inputs(assembly *a) {
    tern_job *job = a->graph->job;
    for (int frame = 0; frame < a->vision->frame_count; frame++) {
        int i = input_named(a, a->vision->frames[frame].name);
        tern_shape shape = tern_onnx_input_shape(a->importer, i);
        job->subject = tern_format(job, "input '%.200s'", a->model->inputs[i].name);
        a->frames[frame] = tern_add_frames(a->graph, a->vision, frame, a->model->inputs[i].type, &shape);
        a->inputs[i] = a->frames[frame].value;
        job->subject = NULL;
        note_image(a, &shape, &a->frames[frame]);
    }
}

/* A flag chooses between what the last run left and the starting value, so a reset need not touch the device. */
static void add_state_inputs(assembly *a) {
    tern_graph *g = a->graph;
    if (!a->options->state_count) return;
    tern_value *carries = tern_graph_own_input(g, (tern_port_role){.kind = TERN_PORT_CARRIES}, TERN_INT32, 1);
    g->origin = "state";
    for (int state = 0; state < a->options->state_count; state++) {
        const tern_state *link = &a->options->states[state];
        int i = input_named(a, link->input);
        tern_type type = a->model->inputs[i].type;
        tern_shape shape = tern_onnx_input_shape(a->importer, i);
        tern_value *start = is_frame(a, link->source) ? a->inputs[input_named(a, link->source)] : NULL;
        if (!start || start->type != type || !tern_shape_equal(&start->shape, &shape)) start = tern_scalar(g, type, 0);
        a->stored[state] = tern_graph_value(g, type, &shape);
        a->inputs[i] = tern_where(g, tern_pick(g, carries, 0, 0), a->stored[state], start);
    }
}

static void add_state_outputs(const assembly *a, tern_value *const *sources) {
    for (int state = 0; state < a->options->state_count; state++) {
        const tern_state *link = &a->options->states[state];
        const tern_value *from = sources[state], *to = a->stored[state];
        REQUIRE(from->type == to->type && tern_shape_equal(&from->shape, &to->shape) && !from->count,
                "'%s' is %s %s%s, so it cannot feed input '%s', which is %s %s", link->source,
                tern_type_name(from->type), TERN_SHAPE_OF(from), from->count ? " at most" : "", link->input,
                tern_type_name(to->type), TERN_SHAPE_OF(to));
        tern_graph_carry(a->graph, sources[state], a->stored[state]);
    }
}

/* Returns how frames are usually prepared for it. The metadata tells only of the model's own outputs. */
static tern_preparation identify_head(assembly *a) {
    if (!a->vision->head.family) return tern_usual_preparation(TERN_HEAD_NONE);
    for (int i = 0; i < a->model->input_count; i++) note_image(a, &a->inputs[i]->shape, NULL);
    REQUIRE(a->head.batch, "a head needs a model that takes images, with 1 or 3 channels");
    if (!a->options->output_count)
        a->head.metadata = (tern_head_metadata){.task = tern_model_metadata(a->model, "task"),
                                                .head = tern_model_metadata(a->model, "head"),
                                                .description = tern_model_metadata(a->model, "description"),
                                                .key_point_shape = tern_model_metadata(a->model, "kpt_shape")};
    tern_identify_head(&a->head);
    return a->head.info.preparation;
}

/* An Ultralytics model with an open size says which it was trained at. */
static const tern_engine_options *with_trained_size(tern_job *job, const tern_model *model,
                                                    const tern_engine_options *options) {
    const char *size = tern_model_metadata(model, "imgsz");
    int height, width;
    if (!options->vision || !size || sscanf(size, " [ %5d , %5d", &height, &width) != 2 || model->input_count != 1 ||
        options->shape_count || model->inputs->shape.rank != 4)
        return options;
    tern_input_shape *given = TERN_NEW(job, tern_input_shape, 1);
    *given = (tern_input_shape){model->inputs->name, model->inputs->shape};
    const int64_t trained[] = {1, 3, height, width};
    for (int axis = 0; axis < 4; axis++)
        if (given->shape.dims[axis] == TERN_OPEN) given->shape.dims[axis] = trained[axis];
    tern_engine_options *sized = TERN_NEW(job, tern_engine_options, 1);
    *sized = *options;
    sized->shapes = given;
    sized->shape_count = 1;
    return sized;
}

void tern_assemble(tern_graph *graph, const void *source, const tern_engine_options *options) {
    static const tern_vision no_vision;
    const tern_model *model = source;
    tern_job *job = graph->job;
    options = with_trained_size(job, model, options);
    int count = options->output_count ? options->output_count : model->output_count;
    int states = options->state_count;
    if (count == 0) tern_refuse(job, "the model has no outputs");
    const char **names = TERN_NEW(job, const char *, count + states);
    tern_value **values = TERN_NEW(job, tern_value *, count + states);
    memcpy(names, options->output_count ? options->outputs : model->outputs, (size_t)count * sizeof *names);
    for (int i = 0; i < states; i++) names[count + i] = options->states[i].source;

    assembly *a = &(assembly){graph,
                              model,
                              options,
                              options->vision ? options->vision : &no_vision,
                              .importer = tern_onnx_begin(graph, model, options, names, count + states),
                              .inputs = TERN_NEW(job, tern_value *, model->input_count),
                              .stored = TERN_NEW(job, tern_value *, states)};
    a->frames = TERN_NEW(job, tern_frames, a->vision->frame_count);
    a->head = (tern_head_source){graph, &a->vision->head, values, names, .output_count = count};
    add_tensor_inputs(a);
    add_frame_inputs(a);
    add_state_inputs(a);
    tern_onnx_import(a->importer, a->inputs, values);
    tern_preparation usual = identify_head(a);
    for (int i = 0; i < a->vision->frame_count; i++) tern_prepare_as_usual(graph, &a->frames[i], usual);
    const tern_head *head = &a->vision->head;
    if (head->family) tern_add_head(&a->head);
    for (int i = 0; i < count && (!head->family || head->keeps_outputs); i++)
        tern_graph_output(graph, names[i], values[i]);
    tern_graph_finish(graph);
    add_state_outputs(a, values + count);
}
