/* Completes the caller's options from the model's description and metadata: open shapes, constants and states. */
#include "engine/described.h"

#include "onnx/file/model.h"
#include "onnx/import/import.h"
#include "vision/size_inputs.h"
#include <math.h>
#include <stdio.h>
#include <string.h>

/* The lists are copies of the caller's, with room for one more entry for each input. */
typedef struct completion {
    tern_job *job;
    const tern_model *model;
    const tern_description *description;
    tern_engine_options *options;
    tern_input_shape *shapes;
    tern_constant_input *constants;
    tern_state *states;
} completion;

static void *copy_with_room(const completion *c, const void *items, int count, size_t size) {
    void *copy = tern_allocate(c->job, (int64_t)count + c->model->input_count, size);
    return count ? memcpy(copy, items, (size_t)count * size) : copy;
}

static bool is_named(const tern_tensor_info *input, const char *name) {
    return name && strcmp(input->name, name) == 0;
}

static const tern_shape *given_shape(const completion *c, const tern_tensor_info *input) {
    for (int i = 0; i < c->options->shape_count; i++) {
        if (is_named(input, c->shapes[i].name)) {
            return &c->shapes[i].shape;
        }
    }
    return NULL;
}

static const tern_frame_input *frames_of(const completion *c, const tern_tensor_info *input) {
    const tern_vision *vision = c->options->vision;
    for (int i = 0; vision && i < vision->frame_count; i++) {
        const char *name = vision->frames[i].name;
        bool feeds_input = name ? is_named(input, name) : input == &c->model->inputs[0];
        if (feeds_input) {
            return &vision->frames[i];
        }
    }
    return NULL;
}

static bool is_constant(const completion *c, const tern_tensor_info *input) {
    for (int i = 0; i < c->options->constant_count; i++) {
        if (is_named(input, c->constants[i].name)) {
            return true;
        }
    }
    return false;
}

static const tern_state *state_of(const completion *c, const tern_tensor_info *input) {
    for (int i = 0; i < c->options->state_count; i++) {
        if (is_named(input, c->states[i].input)) {
            return &c->states[i];
        }
    }
    return NULL;
}

static void add_shape(const completion *c, const tern_tensor_info *input, tern_shape shape) {
    c->shapes[c->options->shape_count++] = (tern_input_shape){input->name, shape};
}

/* ---- Shapes ---- */

enum { WIDTH, HEIGHT };

/* Finds the size of the model's pictures, or zeros. The caller's comes first, then the description's, and then the one
 * that an Ultralytics model says it was trained at. */
static void find_size(const completion *c, const tern_frame_input *frames, int *size) {
    const char *trained = c->options->vision ? tern_model_metadata(c->model, "imgsz") : NULL;
    if (frames && (frames->model_width || frames->model_height)) {
        size[WIDTH] = frames->model_width;
        size[HEIGHT] = frames->model_height;
    } else if (c->description->is_present) {
        size[WIDTH] = c->description->width;
        size[HEIGHT] = c->description->height;
    } else if (!trained || sscanf(trained, " [ %5d , %5d", &size[HEIGHT], &size[WIDTH]) != 2) {
        size[WIDTH] = 0;
        size[HEIGHT] = 0;
    }
}

/* Gives the rows of the batch to every axis that stands for it. A picture's other open axes are settled later. */
static void apply_batch(const completion *c) {
    int rows = c->options->most_batch;
    bool has_batch_axis = false;
    for (int i = 0; i < c->options->shape_count; i++) {
        tern_shape *shape = &c->shapes[i].shape;
        for (int axis = 0; axis < shape->rank && axis < TERN_MAX_RANK; axis++) {
            if (shape->dims[axis] == TERN_OPEN) {
                shape->dims[axis] = rows;
                has_batch_axis = true;
            }
        }
    }
    for (int i = 0; i < c->model->input_count; i++) {
        const tern_tensor_info *input = &c->model->inputs[i];
        tern_shape shape = input->shape;
        if (shape.rank < 1 || shape.dims[0] != TERN_OPEN || given_shape(c, input) || is_constant(c, input)) {
            continue;
        }
        has_batch_axis = true;
        shape.dims[0] = rows;
        if (tern_shape_fits(&shape) && !frames_of(c, input)) {
            add_shape(c, input, shape);
        }
    }
    if (!has_batch_axis) {
        tern_stop(c->job, TERN_INVALID_ARGUMENT,
                  "no input has an open axis for a batch of up to %d; export the model with one, and leave it open in "
                  "any shape that you give",
                  rows);
    }
}

static bool is_channel_count(int64_t size) {
    return size == 1 || size == 3;
}

static void complete_picture_shape(const completion *c, const tern_tensor_info *input) {
    const tern_frame_input *frames = frames_of(c, input);
    tern_shape shape = input->shape;
    if (shape.rank != 4 || given_shape(c, input) || is_constant(c, input)) {
        return;
    }
    int size[2];
    find_size(c, frames, size);
    bool has_channels_last = is_channel_count(shape.dims[3]) && !is_channel_count(shape.dims[1]);
    int64_t batch = frames ? tern_max(frames->layout_count, 1) : 1;
    if (c->options->most_batch) {
        batch = c->options->most_batch;
    }
    tern_shape wanted = has_channels_last ? TERN_SHAPE(batch, size[HEIGHT], size[WIDTH], 3)
                                          : TERN_SHAPE(batch, 3, size[HEIGHT], size[WIDTH]);
    bool is_asked_for = frames && (frames->model_width || frames->model_height);
    int channel_axis = has_channels_last ? 3 : 1;
    for (int axis = 0; axis < 4; axis++) {
        bool is_side = axis != 0 && axis != channel_axis;
        if (shape.dims[axis] == TERN_OPEN || (is_side && is_asked_for)) {
            shape.dims[axis] = wanted.dims[axis];
        }
    }
    if (tern_shape_fits(&shape) && tern_shape_elements(&shape) > 0 && (frames || size[WIDTH])) {
        add_shape(c, input, shape);
    } else if (frames) {
        tern_stop(c->job, TERN_INVALID_ARGUMENT,
                  "input '%s' has an open shape (%s); give the size that the model was trained at, with --shape "
                  "NAME=DIMS, the option `size`, or tern_frame_input.model_width and model_height. `tern describe` can "
                  "write it into the file",
                  input->name, tern_shape_text(&input->shape).text);
    }
}

/* Completes an open shape from the picture's. A state that the picture feeds takes its whole shape. Any other state,
 * and a size input, takes just its batch. */
static void complete_other_shape(const completion *c, const tern_tensor_info *input) {
    const tern_shape *picture = given_shape(c, c->model->inputs);
    const tern_state *state = state_of(c, input);
    if (!picture || picture->rank < 1 || tern_shape_fits(&input->shape) || given_shape(c, input) ||
        is_constant(c, input)) {
        return;
    }
    if (state && is_named(c->model->inputs, state->source)) {
        add_shape(c, input, *picture);
    } else if ((state || tern_feeds_size(c->options, input)) && input->shape.rank > 1) {
        tern_shape shape = input->shape;
        if (shape.dims[0] == TERN_OPEN) {
            shape.dims[0] = picture->dims[0];
        }
        if (tern_shape_fits(&shape)) {
            add_shape(c, input, shape);
        }
    }
}

bool tern_feeds_size(const tern_engine_options *options, const tern_tensor_info *input) {
    return options->vision && options->vision->head.family && tern_is_size_input(input);
}

/* ---- The description's other inputs ---- */

static _Noreturn void refuse_input(const completion *c, const tern_described_input *described, const char *problem) {
    tern_refuse(c->job, "the file's description does not fit the model: [inputs] %d %s; describe the original again",
                described->input, problem);
}

static void add_constant(const completion *c, const tern_described_input *described, const tern_tensor_info *input) {
    tern_shape shape;
    if (!tern_shape_for_list(&input->shape, described->number_count, &shape) ||
        tern_shape_elements(&shape) != described->number_count) {
        refuse_input(c, described, "has too many numbers, or too few");
    }
    tern_type type = tern_type_is_real(input->type) ? TERN_FLOAT64 : TERN_INT64;
    void *data = tern_allocate(c->job, described->number_count, tern_type_size(type));
    for (int i = 0; i < described->number_count; i++) {
        double number = described->numbers[i];
        bool is_exact_integer = number == floor(number) && fabs(number) <= 0x1p53;
        if (type == TERN_INT64 && !is_exact_integer) {
            refuse_input(c, described, "must be whole numbers");
        }
        tern_store_real(type, data, i, number);
    }
    c->constants[c->options->constant_count++] = (tern_constant_input){input->name, type, shape, data};
}

static void add_described_input(const completion *c, const tern_described_input *described) {
    const tern_model *model = c->model;
    bool is_from_input = described->feed == TERN_FEED_FROM_INPUT;
    int sources = is_from_input ? model->input_count : model->output_count;
    if (described->input >= model->input_count ||
        (described->feed != TERN_FEED_NUMBERS && described->source >= sources)) {
        refuse_input(c, described, "names an input or an output that is not there");
    }
    const tern_tensor_info *input = &model->inputs[described->input];
    if (is_constant(c, input) || state_of(c, input) || frames_of(c, input)) {
        return;
    }
    if (described->feed == TERN_FEED_NUMBERS) {
        add_constant(c, described, input);
        return;
    }
    const char *source = is_from_input ? model->inputs[described->source].name : model->outputs[described->source];
    c->states[c->options->state_count++] = (tern_state){input->name, source};
}

const tern_engine_options *tern_complete_options(tern_job *job, const tern_model *model,
                                                 const tern_description *description,
                                                 const tern_engine_options *given) {
    completion c = {job, model, description, .options = TERN_NEW(job, tern_engine_options, 1)};
    c.shapes = copy_with_room(&c, given->shapes, given->shape_count, sizeof *c.shapes);
    c.constants = copy_with_room(&c, given->constants, given->constant_count, sizeof *c.constants);
    c.states = copy_with_room(&c, given->states, given->state_count, sizeof *c.states);
    *c.options = *given;
    c.options->shapes = c.shapes;
    c.options->constants = c.constants;
    c.options->states = c.states;

    for (int i = 0; i < description->input_count && given->vision; i++) {
        add_described_input(&c, &description->inputs[i]);
    }
    if (given->most_batch) {
        apply_batch(&c);
    }
    for (int i = 0; i < model->input_count; i++) {
        const tern_tensor_info *input = &model->inputs[i];
        if (i == 0 || frames_of(&c, input)) {
            complete_picture_shape(&c, input);
        } else if (given->vision) {
            complete_other_shape(&c, input);
        }
    }
    return c.options;
}
