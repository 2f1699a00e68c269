/* Builds an engine's whole graph around the imported model:
 *
 *     frames -> image --+                +--> head -> detections, masks, ... -> a second stage
 *     tensors, sizes ---+--> the model --+--> the model's own outputs
 *     last run's state -+                +--> next run's state
 */
#include "engine/assemble.h"

#include "engine/described.h"
#include "engine/second_stage.h"
#include "onnx/file/model.h"
#include "onnx/import/import.h"
#include "vision/frames.h"
#include "vision/preparation.h"
#include <string.h>

#define REQUIRE(condition, ...) ((condition) ? (void)0 : tern_stop(a->graph->job, TERN_INVALID_ARGUMENT, __VA_ARGS__))

typedef struct assembly {
    tern_graph *graph;
    const tern_model *model;
    const tern_engine_options *options;
    const tern_vision *vision;
    tern_importer *importer;
    tern_value **inputs; /* By the model's input. */
    bool *is_size;       /* Likewise; see vision/size_inputs.h. */
    tern_value **stored; /* By state. */
    tern_frames *frames; /* By frame input. */
    tern_head_source head;
} assembly;

/* A NULL name means the model's first input. */
static int input_named(const assembly *a, const char *name) {
    return name ? tern_onnx_find_input(a->graph->job, a->model, name) : 0;
}

static bool is_frame(const assembly *a, const char *name) {
    for (int i = 0; i < a->vision->frame_count; i++) {
        if (strcmp(a->model->inputs[input_named(a, a->vision->frames[i].name)].name, name) == 0) {
            return true;
        }
    }
    return false;
}

static tern_value *constant_input(const assembly *a, const tern_constant_input *given, tern_type type) {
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

void tern_add_constant_inputs(tern_graph *graph, const tern_model *model, const tern_engine_options *options,
                              const tern_importer *importer, tern_value **inputs) {
    const assembly *a = &(assembly){.graph = graph, .model = model};
    for (int i = 0; i < options->constant_count; i++) {
        int input = input_named(a, options->constants[i].name);
        tern_onnx_input_shape(importer, input); /* This refuses a shape that the model does not allow. */
        inputs[input] = constant_input(a, &options->constants[i], model->inputs[input].type);
    }
}

/* Adds the inputs that the caller writes, which come first among the graph's, and the constants. */
static void add_tensor_inputs(assembly *a) {
    const tern_model *model = a->model;
    int *suppliers =
        TERN_NEW(a->graph->job, int, model->input_count); /* How many frames, states and constants name each. */
    REQUIRE(model->input_count || !a->vision->frame_count, "the model has no input to feed frames to");
    for (int i = 0; i < a->vision->frame_count; i++) {
        suppliers[input_named(a, a->vision->frames[i].name)]++;
    }
    for (int i = 0; i < a->options->state_count; i++) {
        suppliers[input_named(a, a->options->states[i].input)]++;
    }
    for (int i = 0; i < a->options->constant_count; i++) {
        suppliers[input_named(a, a->options->constants[i].name)]++;
    }
    for (int i = 0; i < model->input_count; i++) {
        REQUIRE(suppliers[i] < 2, "input '%s' is named twice among the frames, states and constants",
                model->inputs[i].name);
        tern_shape shape = tern_onnx_input_shape(a->importer, i);
        a->is_size[i] = !suppliers[i] && tern_feeds_size(a->options, &model->inputs[i]);
        if (!suppliers[i] && !a->is_size[i]) {
            a->inputs[i] = tern_graph_input(a->graph, model->inputs[i].name, model->inputs[i].type, &shape);
        }
    }
    tern_add_constant_inputs(a->graph, model, a->options, a->importer, a->inputs);
}

/* Tells the head about the first input that is an image, since boxes are in its pixels. */
static void note_first_image(assembly *a, const tern_value *image, const tern_frames *frames) {
    const tern_shape *shape = &image->shape;
    int axis = tern_channel_axis(shape);
    if (a->head.batch || !axis) {
        return;
    }
    a->head.batch = shape->dims[0];
    int row_axis = axis == 1 ? 2 : 1; /* NCHW or NHWC. */
    a->head.height = shape->dims[row_axis];
    a->head.width = shape->dims[row_axis + 1];
    a->head.input_type = image->type;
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
        note_first_image(a, a->inputs[i], &a->frames[frame]);
    }
}

/* Some detectors take the picture's size as an input. The engine supplies that, or checks the caller's constant. */
static void add_size_inputs(assembly *a) {
    for (int i = 0; i < a->model->input_count; i++) {
        if (a->inputs[i]) {
            note_first_image(a, a->inputs[i], NULL);
        }
    }
    REQUIRE(a->head.batch || !a->vision->head.family, "a head needs a model that takes images, with 1 or 3 channels");
    for (int i = 0; i < a->model->input_count; i++) {
        const int64_t size[] = {a->head.width, a->head.height};
        if (a->inputs[i] && a->inputs[i]->constant && tern_feeds_size(a->options, &a->model->inputs[i])) {
            tern_check_fixed_size(a->graph->job, &a->model->inputs[i], a->inputs[i]->constant, size);
        }
        if (a->is_size[i]) {
            tern_shape shape = tern_onnx_input_shape(a->importer, i);
            a->inputs[i] = tern_add_size_input(a->graph, &a->head.sizes, &a->model->inputs[i], &shape, size);
        }
    }
}

/* A flag chooses between what the last run left and the starting value, so a reset need not touch the device. */
static void add_state_inputs(assembly *a) {
    tern_graph *g = a->graph;
    if (!a->options->state_count) {
        return;
    }
    tern_value *carries = tern_graph_own_input(g, (tern_port_role){.kind = TERN_PORT_CARRIES}, TERN_INT32, 1);
    g->origin = "state";
    for (int state = 0; state < a->options->state_count; state++) {
        const tern_state *link = &a->options->states[state];
        int i = input_named(a, link->input);
        tern_type type = a->model->inputs[i].type;
        tern_shape shape = tern_onnx_input_shape(a->importer, i);
        /* State that is the previous frame starts as the current one. Any other starts as zeros. */
        tern_value *start = is_frame(a, link->source) ? a->inputs[input_named(a, link->source)] : NULL;
        if (!start || start->type != type || !tern_shape_equal(&start->shape, &shape)) {
            start = tern_scalar(g, type, 0);
        }
        a->stored[state] = tern_graph_value(g, type, &shape);
        tern_value *has_last_run = tern_pick(g, carries, 0, 0);
        a->inputs[i] = tern_where(g, has_last_run, a->stored[state], start);
    }
}

static void add_state_outputs(const assembly *a, tern_value *const *sources) {
    for (int state = 0; state < a->options->state_count; state++) {
        const tern_state *link = &a->options->states[state];
        const tern_value *from = sources[state];
        const tern_value *to = a->stored[state];
        REQUIRE(from->type == to->type && tern_shape_equal(&from->shape, &to->shape) && !from->count,
                "'%s' is %s %s%s, so it cannot feed input '%s', which is %s %s", link->source,
                tern_type_name(from->type), TERN_SHAPE_OF(from), from->count ? " at most" : "", link->input,
                tern_type_name(to->type), TERN_SHAPE_OF(to));
        tern_graph_carry(a->graph, link->input, sources[state], a->stored[state]);
    }
}

static void identify_head(assembly *a) {
    a->head.has_own_outputs = a->options->output_count == 0;
    a->head.metadata = (tern_head_metadata){.task = tern_model_metadata(a->model, "task"),
                                            .head = tern_model_metadata(a->model, "head"),
                                            .description = tern_model_metadata(a->model, "description"),
                                            .key_point_shape = tern_model_metadata(a->model, "kpt_shape"),
                                            .size = tern_model_metadata(a->model, "imgsz")};
    tern_identify_head(&a->head);
}

/* Classifiers are trained on antialiased crops, and detectors mostly on what OpenCV's bilinear scaling gives. Depths
 * are not averaged, since a hole in them is a 0. */
static tern_shrinking usual_shrinking(const assembly *a, const tern_frame_input *input, int row, tern_fit fit) {
    bool is_crop = fit == TERN_FIT_CROP || (input->crops && !a->vision->head.family);
    bool is_depth = tern_layout_of(input, row)->format == TERN_PIXELS_GREY16;
    return is_crop && !is_depth ? TERN_SHRINK_ANTIALIASED : TERN_SHRINK_BILINEAR;
}

static tern_preparation preparation_of(const assembly *a, const tern_frames *frames, int row) {
    const tern_frame_input *input = frames->input;
    tern_preparation preparation =
        input->preparation ? *input->preparation
                           : tern_preparation_in(&a->head, tern_layout_of(input, row)->format, frames->value->type);
    if (preparation.shrinking == TERN_SHRINK_USUAL) {
        preparation.shrinking = usual_shrinking(a, input, row, preparation.fit);
    }
    return preparation;
}

static _Noreturn void refuse_preparation(const assembly *a) {
    char presets[256] = "";
    for (const tern_preset *preset = tern_presets; preset->name; preset++) {
        tern_append(presets, sizeof presets, "%s%s", *presets ? ", " : "", preset->name);
    }
    tern_refuse(a->graph->job,
                "the model's outputs can be read, but nothing shows how it takes its pictures, and a wrong guess would "
                "only lower its scores. Say how it was trained: with --prepare (%s); or with at least one of --scale, "
                "--mean and --std, and "
                "any of --fit and --order; or in C with tern_frame_input.preparation. `tern describe` takes the same "
                "options, and writes them into the file for every program",
                presets);
}

/* Settles how each frame is preprocessed. The head's info then reports what the first frame really gets. */
static void prepare_frames(assembly *a, bool may_stay_unsettled) {
    tern_head_info *info = &a->head.info;
    for (int frame = 0; frame < a->vision->frame_count; frame++) {
        const tern_frames *frames = &a->frames[frame];
        if (!frames->input->preparation && info->preparation_basis == TERN_BASIS_NONE && !may_stay_unsettled) {
            refuse_preparation(a);
        }
        for (int row = 0; row < frames->row_count; row++) {
            tern_prepare_row(a->graph, frames, row, preparation_of(a, frames, row));
        }
    }
    if (a->vision->frame_count) {
        info->preparation = preparation_of(a, a->frames, 0);
        info->preparation_basis = a->frames->input->preparation ? TERN_BASIS_CALLER : info->preparation_basis;
    }
}

static void assemble(tern_graph *graph, const tern_model *model, const tern_engine_options *options,
                     bool may_stay_unsettled) {
    static const tern_vision no_vision;
    tern_job *job = graph->job;
    const tern_description *description = tern_read_description(job, tern_model_metadata(model, TERN_DESCRIPTION_KEY));
    options = tern_complete_options(job, model, description, options);
    int count = options->output_count ? options->output_count : model->output_count;
    int states = options->state_count;
    if (count == 0) {
        tern_refuse(job, "the model has no outputs");
    }
    const char **names = TERN_NEW(job, const char *, count + states);
    tern_value **values = TERN_NEW(job, tern_value *, count + states);
    memcpy(names, options->output_count ? options->outputs : model->outputs, (size_t)count * sizeof *names);
    for (int i = 0; i < states; i++) {
        names[count + i] = options->states[i].source;
    }

    const tern_engine_options *own_options = tern_options_for_first_stage(job, model, options);
    assembly *a = &(assembly){graph,
                              model,
                              options,
                              options->vision ? options->vision : &no_vision,
                              .importer = tern_onnx_begin(graph, model, own_options, names, count + states),
                              .inputs = TERN_NEW(job, tern_value *, model->input_count),
                              .is_size = TERN_NEW(job, bool, model->input_count),
                              .stored = TERN_NEW(job, tern_value *, states)};
    a->frames = TERN_NEW(job, tern_frames, a->vision->frame_count);
    a->head =
        (tern_head_source){graph, &a->vision->head, values, names, .output_count = count, .description = description};
    add_tensor_inputs(a);
    add_frame_inputs(a);
    add_size_inputs(a);
    add_state_inputs(a);
    tern_onnx_import(a->importer, a->inputs, values);
    if (a->vision->head.family || a->vision->frame_count) {
        identify_head(a);
        prepare_frames(a, may_stay_unsettled);
    }
    const tern_head *head = &a->vision->head;
    if (head->family) {
        tern_add_head(&a->head);
    }
    for (int i = 0; i < count && (!head->family || head->keeps_outputs); i++) {
        tern_graph_output(graph, names[i], values[i]);
    }
    if (a->vision->second_stage) {
        tern_add_second_stage(&a->head, options);
    }
    graph->head = a->head.info;
    tern_graph_finish(graph);
    add_state_outputs(a, values + count);
}

void tern_assemble(tern_graph *graph, const void *source, const tern_engine_options *options) {
    assemble(graph, source, options, false);
}

void tern_assemble_to_inspect(tern_graph *graph, const tern_model *model, const tern_engine_options *options) {
    assemble(graph, model, options, true);
}
