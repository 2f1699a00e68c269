/* The element's properties. */
#include "element.h"

/* Those before SCORE are settings. Those before HEAD are texts. */
enum {
    MODEL = 1,
    LABELS,
    BACKEND,
    CACHE,
    CORES,
    SIZE,
    THEN,
    THEN_LABELS,
    REIDENTIFY,
    HEAD,
    PRECISION,
    THREADS,
    MAX_BOXES,
    THEN_BOXES,
    TRACK,
    SCORE,
    DRAW,
    INTERVAL
};

static char **text_setting(tern_gst_settings *settings, guint id) {
    char **texts[] = {[MODEL] = &settings->model_path,
                      [LABELS] = &settings->labels_path,
                      [BACKEND] = &settings->backend,
                      [CACHE] = &settings->cache_path,
                      [CORES] = &settings->cores,
                      [SIZE] = &settings->size,
                      [THEN] = &settings->then_path,
                      [THEN_LABELS] = &settings->then_labels_path,
                      [REIDENTIFY] = &settings->reidentify_path};
    return texts[id];
}

tern_gst_settings tern_gst_take_settings(GstTernDetect *self) {
    GST_OBJECT_LOCK(self);
    tern_gst_settings copy = self->settings;
    for (guint id = MODEL; id < HEAD; id++) {
        *text_setting(&copy, id) = g_strdup(*text_setting(&copy, id));
    }
    self->has_new_settings = false;
    GST_OBJECT_UNLOCK(self);
    return copy;
}

void tern_gst_clear_settings(tern_gst_settings *settings) {
    for (guint id = MODEL; id < HEAD; id++) {
        g_free(*text_setting(settings, id));
    }
    *settings = (tern_gst_settings){0};
}

static void set_property(GObject *object, guint id, const GValue *value, GParamSpec *spec G_GNUC_UNUSED) {
    GstTernDetect *self = (GstTernDetect *)object;
    tern_gst_settings *settings = &self->settings;
    GST_OBJECT_LOCK(self);
    switch (id) {
    case HEAD:
        settings->head = g_value_get_enum(value);
        break;
    case PRECISION:
        settings->precision = g_value_get_enum(value);
        break;
    case THREADS:
        settings->threads = g_value_get_int(value);
        break;
    case MAX_BOXES:
        settings->max_boxes = g_value_get_int(value);
        break;
    case THEN_BOXES:
        settings->then_boxes = g_value_get_int(value);
        break;
    case TRACK:
        settings->tracks = g_value_get_boolean(value);
        break;
    case INTERVAL:
        self->interval = g_value_get_int(value);
        break;
    case SCORE:
        self->score = g_value_get_float(value);
        break;
    case DRAW:
        self->draws = g_value_get_boolean(value);
        break;
    default:
        g_free(*text_setting(settings, id));
        *text_setting(settings, id) = g_value_dup_string(value);
    }
    if (id < SCORE) {
        self->has_new_settings = true;
    }
    GST_OBJECT_UNLOCK(self);
}

static void get_property(GObject *object, guint id, GValue *value, GParamSpec *spec G_GNUC_UNUSED) {
    GstTernDetect *self = (GstTernDetect *)object;
    tern_gst_settings *settings = &self->settings;
    GST_OBJECT_LOCK(self);
    switch (id) {
    case HEAD:
        g_value_set_enum(value, settings->head);
        break;
    case PRECISION:
        g_value_set_enum(value, settings->precision);
        break;
    case THREADS:
        g_value_set_int(value, settings->threads);
        break;
    case MAX_BOXES:
        g_value_set_int(value, settings->max_boxes);
        break;
    case THEN_BOXES:
        g_value_set_int(value, settings->then_boxes);
        break;
    case TRACK:
        g_value_set_boolean(value, settings->tracks);
        break;
    case INTERVAL:
        g_value_set_int(value, self->interval);
        break;
    case SCORE:
        g_value_set_float(value, self->score);
        break;
    case DRAW:
        g_value_set_boolean(value, self->draws);
        break;
    default:
        g_value_set_string(value, *text_setting(settings, id));
    }
    GST_OBJECT_UNLOCK(self);
}

static GType register_heads(void) {
    static const GEnumValue heads[] = {{TERN_HEAD_AUTO, "From the model", "auto"},
                                       {TERN_HEAD_YOLOV5, "YOLOv4, v5 and v7", "yolov5"},
                                       {TERN_HEAD_YOLOV8, "YOLOv8 and 11", "yolov8"},
                                       {TERN_HEAD_YOLOX, "YOLOX", "yolox"},
                                       {TERN_HEAD_CENTERNET, "CenterNet", "centernet"},
                                       {TERN_HEAD_DECODED, "Chooses its own boxes", "decoded"},
                                       {TERN_HEAD_RTDETR, "RT-DETR", "rtdetr"},
                                       {TERN_HEAD_DETR, "DETR", "detr"},
                                       {TERN_HEAD_SSD, "SSD", "ssd"},
                                       {0}};
    return g_enum_register_static("GstTernHead", heads);
}

static GType register_precisions(void) {
    static const GEnumValue precisions[] = {
        {TERN_PRECISION_FP32, "Single", "fp32"}, {TERN_PRECISION_FP16, "Half, where the device has it", "fp16"}, {0}};
    return g_enum_register_static("GstTernPrecision", precisions);
}

void tern_gst_install_properties(GObjectClass *object) {
    enum { MOST_THREADS = 256 };
    const GParamFlags flags =
        G_PARAM_READWRITE | G_PARAM_CONSTRUCT | G_PARAM_STATIC_STRINGS | GST_PARAM_MUTABLE_PLAYING;
    GParamSpec *specs[] = {
        [MODEL] = g_param_spec_string("model", "Model", "An ONNX file", NULL, flags),
        [LABELS] = g_param_spec_string("labels", "Labels",
                                       "A file with a class on each line, in place of the model's own", NULL, flags),
        [BACKEND] = g_param_spec_string("backend", "Back end", "auto, cpu, cuda or vulkan", "auto", flags),
        [CACHE] = g_param_spec_string("cache", "Cache", "A file that keeps compiled GPU code", NULL, flags),
        [CORES] = g_param_spec_string("cores", "Cores", "For the engine's threads, as in 0,3-5", NULL, flags),
        [SIZE] = g_param_spec_string("size", "Size", "WIDTHxHEIGHT, for a model that leaves it open", NULL, flags),
        [HEAD] = g_param_spec_enum("head", "Head", "The family of detector", register_heads(), TERN_HEAD_AUTO, flags),
        [PRECISION] = g_param_spec_enum("precision", "Precision", "Of storage and products", register_precisions(),
                                        TERN_PRECISION_FP32, flags),
        [THREADS] = g_param_spec_int("threads", "Threads", "That share a run on the CPU; 0 takes one for each core", 0,
                                     MOST_THREADS, 0, flags),
        [MAX_BOXES] = g_param_spec_int("max-boxes", "Most boxes", "In one frame; 0 takes the head's usual number", 0,
                                       G_MAXINT, 0, flags),
        [THEN] = g_param_spec_string("then", "Classifier", "An ONNX file, for a crop of each of the best boxes", NULL,
                                     flags),
        [THEN_LABELS] = g_param_spec_string("then-labels", "Classifier's labels", "In place of its own", NULL, flags),
        [REIDENTIFY] = g_param_spec_string("reidentify", "Re-identifier",
                                           "An ONNX file, whose embeddings help the tracker", NULL, flags),
        [THEN_BOXES] = g_param_spec_int("then-boxes", "Most crops", "In one frame", 1, TERN_MAX_CROPS, 8, flags),
        [TRACK] = g_param_spec_boolean("track", "Track", "Give each object an id", FALSE, flags),
        [INTERVAL] = g_param_spec_int("interval", "Interval", "Frames to skip after each run", 0, G_MAXINT, 0, flags),
        [SCORE] = g_param_spec_float("score", "Score", "What a box must score above", 0, 1, 0.25F, flags),
        [DRAW] = g_param_spec_boolean("draw", "Draw", "Draw the boxes on the frames", FALSE, flags)};
    object->set_property = set_property;
    object->get_property = get_property;
    g_object_class_install_properties(object, G_N_ELEMENTS(specs), specs);
}
