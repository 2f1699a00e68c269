#include "framing.h"

#include "output.h"
#include "picture.h"
#include "vision/frames.h"
#include <math.h>
#include <string.h>

static bool changes_preparation(const arguments *args) {
    return args->fit >= 0 || args->bgr >= 0 || args->crop || args->scale || !isnan(args->mean[0]) || args->deviation[0];
}

static tern_preparation as_asked(tern_preparation p, const arguments *args) {
    if (args->fit >= 0) p.fit = (tern_fit)args->fit;
    if (args->bgr >= 0) p.bgr = args->bgr;
    if (args->crop) p.crop_share = args->crop;
    if (args->scale) p.scale = args->scale;
    if (!isnan(args->mean[0])) memcpy(p.mean, args->mean, sizeof p.mean);
    if (args->deviation[0]) memcpy(p.deviation, args->deviation, sizeof p.deviation);
    return p;
}

/* GStreamer pads rows to four bytes, and planes to an even number of rows. */
static void pad_as_gstreamer(tern_frame_layout *layout) {
    static const int bytes[] = {3, 3, 4, 4, 1, 1, 1, 2, 2, 2};
    size_t *strides = layout->strides;
    size_t *offsets = layout->offsets;
    size_t rows = (size_t)tern_round_up(layout->height, 2);
    strides[0] = (size_t)tern_round_up((int64_t)layout->width * bytes[layout->format], 4);
    if (layout->format != TERN_PIXELS_NV12 && layout->format != TERN_PIXELS_I420) return;
    offsets[1] = strides[0] * rows;
    if (layout->format == TERN_PIXELS_I420)
        strides[1] = strides[2] = (size_t)tern_round_up(tern_divide_up(layout->width, 2), 4);
}

tern_frame_layout stream_layout(const arguments *args) {
    tern_frame_layout layout = args->frame;
    if (!layout.width) quit(EXIT_BAD_USAGE, "raw frames need their format and size, as in --frame nv12:1280x720");
    if (args->gstreamer) pad_as_gstreamer(&layout);
    return layout;
}

/* Ultralytics' classifiers take the whole middle square, and levels from 0 to 1. */
static bool is_ultralytics_classifier(const tern_model *model) {
    const char *task = tern_model_metadata(model, "task");
    return task && strcmp(task, "classify") == 0 && tern_model_metadata(model, "imgsz");
}

static loaded load_framed(const arguments *args, tern_model *model, int input, tern_frame_layout layout,
                          tern_preparation usual, bool needs_files) {
    const tern_tensor_info *image = tern_model_input(model, input);
    if (!image) quit(EXIT_BAD_USAGE, "the model has no input to feed frames to");
    if (image->shape.rank == 4 && image->shape.dims[0] > 1)
        quit(EXIT_BAD_USAGE, "the model takes %lld images at once; export it with a batch of 1, or use the library",
             (long long)image->shape.dims[0]);
    tern_frame_input frame = {.name = image->name,
                              .layouts = &layout,
                              .buffer_count = args->frame.width ? 2 : 1,
                              .crops = args->picture_count > 1};
    arguments with_frames = *args;
    with_frames.engine.vision = &(tern_vision){.frames = &frame, .frame_count = 1, .head = args->head};
    if (args->head.family && changes_preparation(args)) usual = find_head(&with_frames, model).preparation;
    if (usual.fit == TERN_FIT_CROP && is_ultralytics_classifier(model))
        usual = (tern_preparation){.fit = TERN_FIT_CROP, .scale = 1.0F / 255};
    tern_preparation preparation = as_asked(tern_preparation_for(usual, layout.format, image->type), args);
    if (!args->head.family || changes_preparation(args)) frame.preparation = &preparation;
    return load_engine(&with_frames, model, needs_files);
}

loaded load_for_frames(const arguments *args, tern_frame_layout layout, tern_preparation usual) {
    return load_framed(args, load_model(args), 0, layout, usual, false);
}

/* The picture of --input number `which` becomes the only frame. */
static loaded load_with_picture(const arguments *args, int which, bool needs_files) {
    tern_model *model = load_model(args);
    const char *path;
    int input = input_named_by(model, "input", args->inputs[which], &path);
    arguments rest = *args;
    rest.inputs = allocate((size_t)args->input_count, sizeof *rest.inputs);
    rest.input_count = 0;
    for (int i = 0; i < args->input_count; i++) {
        if (i == which) continue;
        if (is_picture_name(args->inputs[i])) quit(EXIT_BAD_USAGE, "only one input may be a picture");
        rest.inputs[rest.input_count++] = args->inputs[i];
    }
    tern_preparation usual =
        tern_usual_preparation(tern_model_metadata(model, "task") ? TERN_HEAD_YOLOV8 : TERN_HEAD_NONE);
    if (is_ultralytics_classifier(model)) usual.fit = TERN_FIT_CROP;
    picture p = read_picture(path);
    loaded l =
        load_framed(&rest, model, input, (tern_frame_layout){.width = p.width, .height = p.height}, usual, needs_files);
    memcpy(tern_engine_frame_buffer(l.engine, 0, 0, 0, NULL), p.pixels, 3 * (size_t)p.width * (size_t)p.height);
    return l;
}

loaded load_as_asked(const arguments *args, bool needs_files) {
    for (int i = 0; i < args->input_count && !args->frame.width; i++)
        if (is_picture_name(args->inputs[i])) return load_with_picture(args, i, needs_files);
    if (!args->frame.width && !args->head.family) return load(args, needs_files);
    return load_framed(args, load_model(args), 0, stream_layout(args), tern_usual_preparation(TERN_HEAD_NONE),
                       needs_files);
}
