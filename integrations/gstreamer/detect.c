/* The element's properties and life cycle. */
#include "element.h"

#include <string.h>

#define PACKAGE "tern"
#define FAIL(self, ...) GST_ELEMENT_ERROR(self, LIBRARY, FAILED, (__VA_ARGS__), (NULL))

typedef struct GstTernDetectClass {
    GstBaseTransformClass parent;
} GstTernDetectClass;

GType gst_tern_detect_get_type(void);
G_DEFINE_TYPE(GstTernDetect, gst_tern_detect, GST_TYPE_BASE_TRANSFORM) /* NOLINT(performance-no-int-to-ptr) */

enum { MODEL = 1, LABELS, BACKEND, CACHE, HEAD, PRECISION, SCORE, DRAW };

static char **text_property(GstTernDetect *self, guint id) {
    char **texts[] = {[MODEL] = &self->model_path,
                      [LABELS] = &self->labels_path,
                      [BACKEND] = &self->backend,
                      [CACHE] = &self->cache_path};
    return id < G_N_ELEMENTS(texts) ? texts[id] : NULL;
}

static void set_property(GObject *object, guint id, const GValue *value, GParamSpec *spec G_GNUC_UNUSED) {
    GstTernDetect *self = (GstTernDetect *)object;
    char **text = text_property(self, id);
    GST_OBJECT_LOCK(self);
    if (text) {
        g_free(*text);
        *text = g_value_dup_string(value);
    }
    if (id == HEAD) self->head = g_value_get_enum(value);
    if (id == PRECISION) self->precision = g_value_get_enum(value);
    if (id == SCORE) self->score = g_value_get_float(value);
    if (id == DRAW) self->draws = g_value_get_boolean(value);
    GST_OBJECT_UNLOCK(self);
}

static void get_property(GObject *object, guint id, GValue *value, GParamSpec *spec G_GNUC_UNUSED) {
    GstTernDetect *self = (GstTernDetect *)object;
    char **text = text_property(self, id);
    GST_OBJECT_LOCK(self);
    if (text) g_value_set_string(value, *text);
    if (id == HEAD) g_value_set_enum(value, self->head);
    if (id == PRECISION) g_value_set_enum(value, self->precision);
    if (id == SCORE) g_value_set_float(value, self->score);
    if (id == DRAW) g_value_set_boolean(value, self->draws);
    GST_OBJECT_UNLOCK(self);
}

static char *copy_of(GstTernDetect *self, guint id) {
    GST_OBJECT_LOCK(self);
    char *copy = g_strdup(*text_property(self, id));
    GST_OBJECT_UNLOCK(self);
    return copy;
}

static void finalize(GObject *object) {
    for (guint id = MODEL; id <= CACHE; id++) g_free(*text_property((GstTernDetect *)object, id));
    G_OBJECT_CLASS(gst_tern_detect_parent_class)->finalize(object);
}

static gboolean stop(GstBaseTransform *base) {
    GstTernDetect *self = (GstTernDetect *)base;
    g_clear_pointer(&self->engine, tern_engine_destroy);
    g_clear_pointer(&self->model, tern_model_destroy);
    g_clear_pointer(&self->labels, g_ptr_array_unref);
    return TRUE;
}

static gboolean start(GstBaseTransform *base) {
    GstTernDetect *self = (GstTernDetect *)base;
    g_autofree char *model = copy_of(self, MODEL), *labels = copy_of(self, LABELS);
    g_autoptr(GError) problem = NULL;
    tern_error error = {.message = "give the element a model, as in model=yolov8n.onnx"};
    if (model && tern_model_load_file(model, &self->model, &error) == TERN_OK)
        self->labels = tern_gst_labels(labels, self->model, &problem);
    if (self->labels) return TRUE;
    FAIL(self, "%s", problem ? problem->message : error.message);
    stop(base);
    return FALSE;
}

static gboolean set_caps(GstBaseTransform *base, GstCaps *in, GstCaps *out G_GNUC_UNUSED) {
    return gst_video_info_from_caps(&((GstTernDetect *)base)->video, in);
}

static tern_status create_engine(GstTernDetect *self, const tern_frame_layout *layout, tern_error *error) {
    g_autofree char *backend = copy_of(self, BACKEND), *cache = copy_of(self, CACHE), *labels = copy_of(self, LABELS);
    tern_frame_input frame = {.layouts = layout, .buffer_count = 1, .import_count = TERN_GST_IMPORTS};
    tern_vision vision = {.frames = &frame, .frame_count = 1, .head = {.family = (tern_head_family)self->head}};
    tern_engine_options options = {
        .backend = backend, .cache_path = cache, .precision = (tern_precision)self->precision, .vision = &vision};
    g_clear_pointer(&self->engine, tern_engine_destroy);
    self->layout = *layout;
    self->import_count = 0;
    tern_status status = tern_engine_create(self->model, &options, &self->engine, error);
    if (status != TERN_OK) return status;
    const tern_engine_info *info = tern_engine_describe(self->engine);
    for (int i = 0; i < info->warning_count; i++)
        GST_ELEMENT_WARNING(self, LIBRARY, SETTINGS, ("%s", info->warnings[i]), (NULL));
    if (!labels || !info->class_count || (guint)info->class_count == self->labels->len) return TERN_OK;
    g_snprintf(error->message, sizeof error->message, "'%s' has %u labels, but the model has %d classes", labels,
               self->labels->len, info->class_count);
    return TERN_INVALID_ARGUMENT;
}

static tern_status run(GstTernDetect *self, GstBuffer *buffer, const GstMapInfo *bytes, float score,
                       tern_error *error) {
    tern_frame_layout layout;
    tern_status status = TERN_OK;
    if (!tern_gst_layout(&self->video, buffer, &layout)) {
        g_strlcpy(error->message, "the stream's colours are neither BT.601 nor BT.709; convert it to RGB first",
                  sizeof error->message);
        return TERN_INVALID_ARGUMENT;
    }
    if (!self->engine || memcmp(&layout, &self->layout, sizeof layout) != 0)
        status = create_engine(self, &layout, error);
    if (status == TERN_OK) status = tern_engine_set_thresholds(self->engine, score, -1, error);
    if (status == TERN_OK) status = tern_gst_give_frame(self, bytes, error);
    return status == TERN_OK ? tern_engine_run(self->engine, error) : status;
}

static GstFlowReturn transform_in_place(GstBaseTransform *base, GstBuffer *buffer) {
    GstTernDetect *self = (GstTernDetect *)base;
    GST_OBJECT_LOCK(self);
    float score = self->score;
    bool draws = self->draws;
    GST_OBJECT_UNLOCK(self);

    tern_error error = {.message = "a buffer cannot be mapped"};
    tern_status status = TERN_INVALID_ARGUMENT;
    GstMapInfo bytes;
    if (gst_buffer_map(buffer, &bytes, GST_MAP_READ)) {
        status = run(self, buffer, &bytes, score, &error);
        gst_buffer_unmap(buffer, &bytes);
    }
    tern_detection boxes[TERN_GST_MOST_BOXES];
    int count = 0;
    if (status == TERN_OK) status = tern_engine_detections(self->engine, 0, boxes, TERN_GST_MOST_BOXES, &count, &error);
    if (status != TERN_OK || (draws && !tern_gst_draw(self, buffer, boxes, count))) {
        FAIL(self, "%s", error.message);
        return GST_FLOW_ERROR;
    }
    tern_gst_publish(self, buffer, boxes, count);
    return GST_FLOW_OK;
}

static void install_properties(GObjectClass *object) {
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
    static const GEnumValue precisions[] = {
        {TERN_PRECISION_FP32, "Single", "fp32"}, {TERN_PRECISION_FP16, "Half, where the device has it", "fp16"}, {0}};
    const GParamFlags live = G_PARAM_READWRITE | G_PARAM_CONSTRUCT | G_PARAM_STATIC_STRINGS;
    const GParamFlags at_start = live | GST_PARAM_MUTABLE_READY;
    GParamSpec *specs[] = {
        [MODEL] = g_param_spec_string("model", "Model", "An ONNX file", NULL, at_start),
        [LABELS] = g_param_spec_string("labels", "Labels",
                                       "A file with a class on each line, in place of the model's own", NULL, at_start),
        [BACKEND] = g_param_spec_string("backend", "Back end", "auto, cpu, cuda or vulkan", "auto", at_start),
        [CACHE] = g_param_spec_string("cache", "Cache", "A file that keeps compiled GPU code", NULL, at_start),
        [HEAD] = g_param_spec_enum("head", "Head", "The family of detector",
                                   g_enum_register_static("GstTernHead", heads), TERN_HEAD_AUTO, at_start),
        [PRECISION] =
            g_param_spec_enum("precision", "Precision", "Of storage and products",
                              g_enum_register_static("GstTernPrecision", precisions), TERN_PRECISION_FP32, at_start),
        [SCORE] = g_param_spec_float("score", "Score", "What a box must score above", 0, 1, 0.25F, live),
        [DRAW] = g_param_spec_boolean("draw", "Draw", "Draw the boxes on the frames", FALSE, live)};
    g_object_class_install_properties(object, G_N_ELEMENTS(specs), specs);
}

static void gst_tern_detect_class_init(GstTernDetectClass *type) {
    static GstStaticPadTemplate pads[] = {
        GST_STATIC_PAD_TEMPLATE("sink", GST_PAD_SINK, GST_PAD_ALWAYS,
                                GST_STATIC_CAPS(GST_VIDEO_CAPS_MAKE(TERN_GST_FORMATS))),
        GST_STATIC_PAD_TEMPLATE("src", GST_PAD_SRC, GST_PAD_ALWAYS,
                                GST_STATIC_CAPS(GST_VIDEO_CAPS_MAKE(TERN_GST_FORMATS)))};
    GObjectClass *object = G_OBJECT_CLASS(type);
    GstElementClass *element = GST_ELEMENT_CLASS(type);
    object->set_property = set_property;
    object->get_property = get_property;
    object->finalize = finalize;
    install_properties(object);
    for (gsize i = 0; i < G_N_ELEMENTS(pads); i++) gst_element_class_add_static_pad_template(element, &pads[i]);
    gst_element_class_set_static_metadata(element, "tern object detector", "Filter/Analyzer/Video",
                                          "Finds objects with an ONNX model", "tern");
    type->parent.start = start;
    type->parent.stop = stop;
    type->parent.set_caps = set_caps;
    type->parent.transform_ip = transform_in_place;
}

static void gst_tern_detect_init(GstTernDetect *self) { gst_base_transform_set_in_place(&self->parent, TRUE); }

static gboolean register_elements(GstPlugin *plugin) {
    return gst_element_register(plugin, "terndetect", GST_RANK_NONE, gst_tern_detect_get_type());
}

GST_PLUGIN_DEFINE(GST_VERSION_MAJOR, GST_VERSION_MINOR, tern, "Runs ONNX models on video", register_elements,
                  TERN_VERSION, "MIT/X11", PACKAGE, "Unknown package origin")
