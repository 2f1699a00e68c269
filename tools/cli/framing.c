/* Creates engines that take frames: settles the preparation from the model, a preset and the options, and the layout
 * of raw frames. */
#include "framing.h"

#include "common/output.h"
#include "picture.h"
#include "then.h"
#include "vision/preparation.h"
#include <math.h>
#include <string.h>

/* ---- The preparation ---- */

static bool gives_normalisation(const arguments *args) {
    return args->scale || !isnan(args->mean[0]) || args->deviation[0];
}

static bool changes_preparation(const arguments *args) {
    return args->preset || args->fit >= 0 || args->bgr >= 0 || args->crop || args->padding >= 0 || args->shrinking ||
           gives_normalisation(args);
}

const tern_preparation *usual_for_classifiers(void) {
    static tern_preparation usual;
    const tern_preset *preset = tern_presets;
    while (strcmp(preset->name, "imagenet") != 0) {
        preset++;
    }
    usual = preset->preparation;
    usual.shrinking = TERN_SHRINK_ANTIALIASED; /* This holds even if --fit changes the fit. */
    return &usual;
}

/* Means are published both for levels from 0 to 1 and for those from 0 to 255, and mixing the two blinds a model. */
static void check_means(const tern_preparation *p, tern_pixel_format format) {
    float highest_level = format == TERN_PIXELS_GREY16 ? (float)UINT16_MAX : (float)UINT8_MAX;
    float brightest = (p->scale ? p->scale : 1) * highest_level;
    for (int channel = 0; channel < 3; channel++) {
        if (p->mean[channel] > 2 * brightest) {
            quit(EXIT_BAD_USAGE,
                 "a mean of %g is far above the brightest level, which --scale makes %g; for means "
                 "from 0 to 255, add --scale 1",
                 p->mean[channel], brightest);
        }
    }
}

static void apply_arguments(tern_preparation *p, const arguments *args) {
    if (args->fit >= 0) {
        p->fit = (tern_fit)args->fit;
    }
    if (args->fit == TERN_FIT_CROP) {
        p->shrinking = TERN_SHRINK_USUAL;
    }
    if (args->shrinking) {
        p->shrinking = args->shrinking;
    }
    if (args->bgr >= 0) {
        p->bgr = args->bgr;
    }
    if (args->crop) {
        p->crop_share = args->crop;
    }
    if (args->padding >= 0) {
        p->padding = args->padding;
    }
    if (args->scale) {
        p->scale = args->scale;
    }
    if (!isnan(args->mean[0])) {
        memcpy(p->mean, args->mean, sizeof p->mean);
    }
    if (args->deviation[0]) {
        memcpy(p->deviation, args->deviation, sizeof p->deviation);
    }
}

static const tern_tensor_info *picture_input(const tern_model *model, int input) {
    const tern_tensor_info *image = tern_model_input(model, input);
    if (!image) {
        quit(EXIT_BAD_USAGE, "the model has no input to feed frames to");
    }
    if (image->shape.rank == 4 && image->shape.dims[0] > 1) {
        quit(EXIT_BAD_USAGE, "the model takes %lld images at once; export it with a batch of 1, or use the library",
             (long long)image->shape.dims[0]);
    }
    return image;
}

tern_status find_vision(const arguments *args, const tern_model *model, int input, tern_frame_layout layout,
                        const tern_preparation *usual, tern_head_info *head, tern_error *error) {
    const tern_tensor_info *image = tern_model_input(model, input);
    tern_frame_input frame = {.name = image->name, .layouts = &layout};
    arguments with_frames = *args;
    with_frames.engine.vision = &(tern_vision){.frames = &frame, .frame_count = 1, .head = args->head};
    with_frames.engine.fp32_node_count = 0; /* They do not change the head, and may be a second stage's. */
    TERN_TRY(find_head(&with_frames, model, head, error));

    /* The preparation starts as the model's own. A preset replaces it whole. So does the command's usual one, if the
     * model has no head and the library could only guess. Single options then change single settings. */
    bool is_only_a_guess = head->family == TERN_HEAD_NONE && head->preparation_basis == TERN_BASIS_USUAL;
    const tern_preparation *start = is_only_a_guess && !args->preset ? usual : args->preset;
    if (start) {
        head->preparation = tern_preparation_for(*start, layout.format, image->type);
    }
    apply_arguments(&head->preparation, args);
    check_means(&head->preparation, layout.format);

    /* A doubt is about the scaling, so an option such as --fit does not settle it. But a model that takes integers
     * does its own scaling, and then only the order of its channels can be in doubt. */
    bool gives_order_for_integers = args->bgr >= 0 && !tern_type_is_real(image->type);
    bool settles_doubt = args->preset || gives_normalisation(args) || gives_order_for_integers;
    bool was_known = head->preparation_basis != TERN_BASIS_NONE;
    if (settles_doubt || (was_known && changes_preparation(args))) {
        head->preparation_basis = TERN_BASIS_CALLER;
    }
    return TERN_OK;
}

/* ---- Frames ---- */

/* GStreamer pads rows to four bytes, and planes to an even number of rows. */
static void pad_as_gstreamer(tern_frame_layout *layout) {
    static const int bytes_per_pixel[] = {3, 3, 4, 4, 1, 1, 1, 2, 2, 2}; /* By format, in its first plane. */
    size_t *strides = layout->strides;
    size_t *offsets = layout->offsets;
    size_t rows = (size_t)tern_round_up(layout->height, 2);
    strides[0] = (size_t)tern_round_up((int64_t)layout->width * bytes_per_pixel[layout->format], 4);
    if (layout->format != TERN_PIXELS_NV12 && layout->format != TERN_PIXELS_I420) {
        return;
    }
    offsets[1] = strides[0] * rows;
    if (layout->format == TERN_PIXELS_I420) {
        strides[1] = (size_t)tern_round_up(tern_divide_up(layout->width, 2), 4);
        strides[2] = strides[1];
    }
}

tern_frame_layout stream_layout(const arguments *args) {
    enum { SD_LINES = 576 };
    tern_frame_layout layout = args->frame;
    if (!layout.width) {
        quit(EXIT_BAD_USAGE, "raw frames need their format and size, as in --frame nv12:1280x720");
    }
    if (!args->names_colour_space && layout.height > SD_LINES) {
        layout.colour_space = TERN_BT709; /* Video players assume this for HD, too. */
    }
    if (args->gstreamer) {
        pad_as_gstreamer(&layout);
    }
    return layout;
}

static loaded load_framed(const arguments *args, tern_model *model, int input, tern_frame_layout layout,
                          const tern_preparation *usual, bool needs_files) {
    tern_frame_input frame = {.name = picture_input(model, input)->name,
                              .layouts = &layout,
                              .buffer_count = args->frame.width ? 2 : 1,
                              .crops = args->picture_count > 1};
    /* Finding the head takes an import of its own, so the engine is left to do that where it can. */
    tern_head_info head = {0};
    if (usual || changes_preparation(args)) {
        tern_error error;
        check(find_vision(args, model, input, layout, usual, &head, &error), &error);
    }
    if (head.preparation_basis) {
        frame.preparation = &head.preparation;
    }
    arguments with_frames = *args;
    with_frames.engine.vision =
        &(tern_vision){.frames = &frame, .frame_count = 1, .head = args->head, .second_stage = second_stage_of(args)};
    loaded l = load_engine(&with_frames, model, needs_files);
    if (head.preparation_basis) {
        l.head.preparation_basis = head.preparation_basis;
    }
    return l;
}

loaded load_for_frames(const arguments *args, tern_frame_layout layout, const tern_preparation *usual) {
    return load_framed(args, load_model(args), 0, layout, usual, false);
}

/* Which --input is a picture, or -1. */
static int find_picture(const arguments *args, const tern_model *model) {
    int found = -1;
    for (int i = 0; i < args->input_count; i++) {
        const char *path;
        input_named_by(model, "input", args->inputs[i], &path);
        if (!is_picture_file(path)) {
            continue;
        }
        if (found >= 0) {
            quit(EXIT_BAD_USAGE, "only one input may be a picture");
        }
        found = i;
    }
    return found;
}

/* The picture of --input number `which` becomes the only frame. */
static loaded load_with_picture(const arguments *args, tern_model *model, int which, bool needs_files) {
    const char *path;
    int input = input_named_by(model, "input", args->inputs[which], &path);
    arguments rest = *args;
    rest.inputs = allocate((size_t)args->input_count, sizeof *rest.inputs);
    rest.input_count = 0;
    for (int i = 0; i < args->input_count; i++) {
        if (i != which) {
            rest.inputs[rest.input_count++] = args->inputs[i];
        }
    }
    picture p;
    tern_error error;
    check(read_picture(path, &p, &error), &error);
    tern_preparation ultralytics = tern_usual_preparation(TERN_HEAD_YOLOV8);
    bool has_task = tern_model_metadata(model, "task") != NULL;
    tern_frame_layout layout = layout_of_picture(&p);
    loaded l = load_framed(&rest, model, input, layout, has_task ? &ultralytics : NULL, needs_files);
    copy_into_frame(&p, tern_engine_frame_buffer(l.engine, 0, 0, 0, NULL), layout.width);
    return l;
}

loaded load_as_asked(const arguments *args, bool needs_files) {
    tern_model *model = load_model(args);
    int picture_argument = args->frame.width ? -1 : find_picture(args, model);
    if (picture_argument >= 0) {
        return load_with_picture(args, model, picture_argument, needs_files);
    }
    if (!args->frame.width && !args->head.family) {
        return load_engine(args, model, needs_files);
    }
    return load_framed(args, model, 0, stream_layout(args), NULL, needs_files);
}
