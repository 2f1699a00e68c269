/* A model, its labels, and an engine with a plan for the frames that come now. */
#include "element.h"

#include <stdlib.h>
#include <string.h>

tern_status tern_gst_fail(tern_error *error, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    g_vsnprintf(error->message, sizeof error->message, format, arguments);
    va_end(arguments);
    error->status = TERN_INVALID_ARGUMENT;
    return error->status;
}

/* "640x384", or "640" for a square. */
static tern_status read_size(const char *text, tern_frame_input *frame, tern_error *error) {
    char *end;
    long width = strtol(text, &end, 10);
    long height = g_ascii_tolower(*end) == 'x' ? strtol(end + 1, &end, 10) : width;
    if (*end || MIN(width, height) < 1 || MAX(width, height) > TERN_MAX_FRAME_SIDE) {
        return tern_gst_fail(error, "size is '%s', but must be WIDTHxHEIGHT, as in 640x384", text);
    }
    frame->model_width = (int)width;
    frame->model_height = (int)height;
    return TERN_OK;
}

/* The new plan uses the weights, the kernels and the tuning of the old one, and then takes its place. */
static tern_status replace_plan(tern_gst_detector *detector, const tern_engine_options *options, tern_error *error) {
    tern_engine *engine = detector->engine;
    int old_plan = tern_engine_describe(engine)->plan;
    int plan;
    if (tern_engine_add_plan(engine, detector->model, options, &plan, error) != TERN_OK ||
        tern_engine_use_plan(engine, plan, error) != TERN_OK ||
        tern_engine_remove_plan(engine, old_plan, error) != TERN_OK) {
        return error->status;
    }
    detector->import_count = 0;
    detector->frames_to_skip = 0;
    tern_tracker_reset(detector->tracker); /* Its places are in the pixels of the old frames. */
    return tern_engine_reset_state(engine, error);
}

tern_status tern_gst_suit(tern_gst_detector *detector, const tern_gst_frame *frame, tern_error *error) {
    /* NOLINTNEXTLINE(bugprone-suspicious-memory-comparison): the padding is zero. */
    if (detector->engine && memcmp(frame, &detector->frame, sizeof *frame) == 0) {
        return TERN_OK;
    }
    const tern_gst_settings *settings = &detector->settings;
    tern_frame_input input = {
        .layouts = &frame->layout, .buffer_count = 1, .import_count = TERN_GST_IMPORTS, .crops = frame->is_cropped};
    if (settings->size && read_size(settings->size, &input, error) != TERN_OK) {
        return error->status;
    }
    tern_vision vision = {.frames = &input,
                          .frame_count = 1,
                          .head = {.family = (tern_head_family)settings->head, .max_detections = settings->max_boxes}};
    tern_second_stage second_stage = {.model = detector->second_model, .most_boxes = settings->then_boxes};
    vision.second_stage = detector->second_model ? &second_stage : NULL;
    tern_engine_options options = {.backend = settings->backend,
                                   .precision = (tern_precision)settings->precision,
                                   .threads = settings->threads,
                                   .cores = settings->cores,
                                   .cache_path = settings->cache_path,
                                   .vision = &vision};
    if (!settings->cache_path) {
        options.cache_data = ""; /* The engine then keeps its compiled and tuned kernels in memory. */
    }
    tern_status status = detector->engine ? replace_plan(detector, &options, error)
                                          : tern_engine_create(detector->model, &options, &detector->engine, error);
    if (status == TERN_OK) {
        memcpy(&detector->frame, frame, sizeof *frame);
    }
    return status;
}

static tern_status load_second_model(tern_gst_detector *detector, tern_error *error) {
    const tern_gst_settings *settings = &detector->settings;
    if (settings->then_path && settings->reidentify_path) {
        return tern_gst_fail(error, "there may be only one second stage; give then or reidentify");
    }
    if (settings->reidentify_path && !settings->tracks) {
        return tern_gst_fail(error, "reidentify serves only the tracker; add track=true");
    }
    const char *path = settings->then_path ? settings->then_path : settings->reidentify_path;
    return path ? tern_model_read_file(path, &detector->second_model, error) : TERN_OK;
}

static tern_status start_tracker(tern_gst_detector *detector, const tern_head_info *head, tern_error *error) {
    enum { LEAST_CAPACITY = 512 };
    tern_tracker_options options = {.capacity = (int)CLAMP(2L * head->max_detections, LEAST_CAPACITY, TERN_MAX_TRACKS)};
    options.embedding_size = detector->settings.reidentify_path ? head->second_stage.value_count : 0;
    return tern_tracker_create(&options, &detector->tracker, error);
}

static tern_status load(tern_gst_detector *detector, tern_error *error) {
    static const tern_gst_frame usual = {.layout = {.format = TERN_PIXELS_RGB, .width = 640, .height = 480}};
    const tern_gst_settings *settings = &detector->settings;
    if (!settings->model_path) {
        return tern_gst_fail(error, "give the element a model, as in model=yolov8n.onnx");
    }
    /* The model is copied, not mapped, since a change of caps needs it long after its file may have been overwritten.
     */
    if (tern_model_read_file(settings->model_path, &detector->model, error) != TERN_OK ||
        load_second_model(detector, error) != TERN_OK || tern_gst_suit(detector, &usual, error) != TERN_OK) {
        return error->status;
    }
    const tern_head_info *head = tern_engine_head(detector->engine);
    if (head->task == TERN_TASK_CLASS_MAP || head->task == TERN_TASK_DEPTH) {
        return tern_gst_fail(error, "the model gives a map of classes or depths, but this element needs boxes");
    }
    detector->boxes = g_new(tern_detection, head->max_detections);
    detector->embeddings = g_new(const float *, head->max_detections);
    detector->objects = g_new(tern_gst_object, head->max_detections);
    if (settings->tracks && start_tracker(detector, head, error) != TERN_OK) {
        return error->status;
    }
    if (settings->then_path && !head->second_stage.has_classes) {
        return tern_gst_fail(error, "the second stage's first output is not a list of two or more scores");
    }
    if (settings->then_path && tern_labels_load(detector->second_model, settings->then_labels_path,
                                                head->second_stage.value_count, &detector->then_labels, error)) {
        return error->status;
    }
    return tern_labels_load(detector->model, settings->labels_path, head->class_count, &detector->labels, error);
}

tern_gst_detector *tern_gst_open(tern_gst_settings settings, tern_error *error) {
    tern_gst_detector *detector = g_new0(tern_gst_detector, 1);
    detector->settings = settings;
    if (load(detector, error) != TERN_OK) {
        tern_gst_close(detector);
        return NULL;
    }
    return detector;
}

void tern_gst_close(tern_gst_detector *detector) {
    tern_engine_destroy(detector->engine);
    tern_labels_destroy(detector->labels);
    tern_labels_destroy(detector->then_labels);
    tern_model_destroy(detector->model);
    tern_model_destroy(detector->second_model);
    tern_tracker_destroy(detector->tracker);
    tern_gst_clear_settings(&detector->settings);
    g_free(detector->boxes);
    g_free((void *)detector->embeddings);
    g_free(detector->objects);
    g_free(detector);
}
