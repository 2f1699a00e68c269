/* The element's life cycle, and what it does with each buffer. */
#include "element.h"

#define PACKAGE "tern"
#define FAIL(self, ...) GST_ELEMENT_ERROR(self, LIBRARY, FAILED, (__VA_ARGS__), (NULL))

typedef struct GstTernDetectClass {
    GstBaseTransformClass parent;
} GstTernDetectClass;

GType gst_tern_detect_get_type(void);
G_DEFINE_TYPE(GstTernDetect, gst_tern_detect, GST_TYPE_BASE_TRANSFORM) /* NOLINT(performance-no-int-to-ptr) */

static void finalize(GObject *object) {
    tern_gst_clear_settings(&((GstTernDetect *)object)->settings);
    G_OBJECT_CLASS(gst_tern_detect_parent_class)->finalize(object);
}

/* A new engine mostly has the warnings of the last one, which need not be posted again. */
static void post_warnings(GstTernDetect *self) {
    const tern_engine_info *info = tern_engine_describe(self->detector->engine);
    GString *all = g_string_new("");
    for (int i = 0; i < info->warning_count; i++) {
        g_string_append(all, info->warnings[i]);
        if (!self->last_warnings || !g_strrstr(self->last_warnings, info->warnings[i])) {
            GST_ELEMENT_WARNING(self, LIBRARY, SETTINGS, ("%s", info->warnings[i]), (NULL));
        }
    }
    g_free(self->last_warnings);
    self->last_warnings = g_string_free(all, FALSE);
}

/* The base class posts a message for each late frame that it drops, and those would pile up like the element's own. */
static gboolean post_message(GstElement *element, GstMessage *message) {
    if (GST_MESSAGE_TYPE(message) == GST_MESSAGE_QOS && tern_gst_is_unheard((GstTernDetect *)element)) {
        gst_message_unref(message);
        return TRUE;
    }
    return GST_ELEMENT_CLASS(gst_tern_detect_parent_class)->post_message(element, message);
}

/* ---- Latency ---- */

/* A live sink drops frames that come later than the pipeline's latency, so the element's must cover a slow run. It only
 * grows, and with room to spare, since each change makes the pipeline work its latency out again. */
static void note_duration(GstTernDetect *self, GstClockTime duration) {
    GST_OBJECT_LOCK(self);
    bool is_slower = duration > self->latency;
    if (is_slower) {
        self->latency = 2 * duration;
    }
    GST_OBJECT_UNLOCK(self);
    if (is_slower) {
        gst_element_post_message(GST_ELEMENT(self), gst_message_new_latency(GST_OBJECT(self)));
    }
}

/* Times a run on a black frame, so that the latency is known when the pipeline first asks. The first run is not timed,
 * since it pages the engine in. */
static void rehearse(GstTernDetect *self) {
    tern_engine *engine = self->detector->engine;
    tern_engine_run(engine, NULL);
    GstClockTime start = gst_util_get_timestamp();
    tern_engine_run(engine, NULL);
    note_duration(self, gst_util_get_timestamp() - start);
}

static gboolean query(GstBaseTransform *base, GstPadDirection direction, GstQuery *question) {
    if (!GST_BASE_TRANSFORM_CLASS(gst_tern_detect_parent_class)->query(base, direction, question)) {
        return FALSE;
    }
    if (GST_QUERY_TYPE(question) == GST_QUERY_LATENCY) {
        GST_OBJECT_LOCK(base);
        GstClockTime own = ((GstTernDetect *)base)->latency;
        GST_OBJECT_UNLOCK(base);
        gboolean is_live;
        GstClockTime least;
        GstClockTime most;
        gst_query_parse_latency(question, &is_live, &least, &most);
        gst_query_set_latency(question, is_live, least + own, GST_CLOCK_TIME_IS_VALID(most) ? most + own : most);
    }
    return TRUE;
}

/* ---- Starting and stopping ---- */

static gboolean stop(GstBaseTransform *base) {
    GstTernDetect *self = (GstTernDetect *)base;
    g_clear_pointer(&self->detector, tern_gst_close);
    g_clear_pointer(&self->last_warnings, g_free);
    GST_OBJECT_LOCK(self);
    self->latency = 0;
    GST_OBJECT_UNLOCK(self);
    return TRUE;
}

/* Also when a setting has changed while playing. The old model goes first, since a board may lack room for both. */
static gboolean start(GstBaseTransform *base) {
    GstTernDetect *self = (GstTernDetect *)base;
    stop(base);
    tern_error error;
    self->detector = tern_gst_open(tern_gst_take_settings(self), &error);
    if (!self->detector) {
        FAIL(self, "%s", error.message);
        return FALSE;
    }
    post_warnings(self);
    rehearse(self);
    return TRUE;
}

static gboolean set_caps(GstBaseTransform *base, GstCaps *in, GstCaps *out G_GNUC_UNUSED) {
    return gst_video_info_from_caps(&((GstTernDetect *)base)->video, in);
}

/* ---- Buffers ---- */

static tern_status run_on(tern_gst_detector *detector, GstBuffer *buffer, tern_error *error) {
    GstMapInfo bytes;
    if (!gst_buffer_map(buffer, &bytes, GST_MAP_READ)) {
        return tern_gst_fail(error, "a buffer cannot be mapped");
    }
    tern_status status = tern_gst_give_frame(detector, &bytes, error);
    if (status == TERN_OK) {
        status = tern_engine_run(detector->engine, error);
    }
    gst_buffer_unmap(buffer, &bytes);
    return status;
}

static tern_status prepare_for(GstTernDetect *self, GstBuffer *buffer, tern_rectangle *visible, tern_error *error) {
    tern_gst_detector *detector = self->detector;
    tern_gst_frame frame;
    if (tern_gst_read_layout(&self->video, buffer, &frame, visible, error) != TERN_OK ||
        tern_gst_suit(detector, &frame, error) != TERN_OK) {
        return error->status;
    }
    if (tern_engine_describe(detector->engine)->warning_count > 0) {
        post_warnings(self);
    }
    return frame.is_cropped ? tern_engine_set_crop(detector->engine, 0, 0, visible, error) : TERN_OK;
}

/* The properties that may change without loading the model again, as they stand for one frame. */
typedef struct controls {
    float score;
    bool draws;
    int interval;
} controls;

static double seconds_of(const GstBuffer *buffer) {
    GstClockTime time = GST_BUFFER_PTS_IS_VALID(buffer) ? GST_BUFFER_PTS(buffer) : gst_util_get_timestamp();
    return (double)time / GST_SECOND;
}

static tern_status find_objects(tern_gst_detector *detector, GstBuffer *buffer, float score, tern_error *error) {
    float least_score = detector->tracker ? MIN(score, TERN_WEAKEST_TRACKED_SCORE) : score;
    if (tern_engine_set_thresholds(detector->engine, least_score, -1, error) != TERN_OK ||
        run_on(detector, buffer, error) != TERN_OK) {
        return error->status;
    }
    return tern_gst_read_objects(detector, score, seconds_of(buffer), error);
}

/* Nothing can be predicted across a jump in time. */
static bool skips(tern_gst_detector *detector, const GstBuffer *buffer, int interval) {
    const double longest_gap = 1;
    double gap = seconds_of(buffer) - detector->seconds;
    bool has_jumped = detector->tracker && (gap <= 0 || gap > longest_gap);
    bool is_skipped = detector->frames_to_skip > 0 && interval > 0 && !has_jumped;
    detector->frames_to_skip = is_skipped ? MIN(detector->frames_to_skip, interval) - 1 : interval;
    return is_skipped;
}

static tern_status detect(GstTernDetect *self, GstBuffer *buffer, controls now, tern_error *error) {
    tern_rectangle visible;
    if (prepare_for(self, buffer, &visible, error) != TERN_OK) {
        return error->status;
    }
    GstClockTime start_time = gst_util_get_timestamp();
    tern_gst_detector *detector = self->detector;
    bool is_skipped = skips(detector, buffer, now.interval);
    if (is_skipped && !detector->tracker) {
        return TERN_OK;
    }
    if (is_skipped) {
        tern_gst_predict_objects(detector, seconds_of(buffer));
    } else if (find_objects(detector, buffer, now.score, error) != TERN_OK) {
        return error->status;
    }
    if (now.draws && !tern_gst_draw(self, buffer)) {
        return tern_gst_fail(error, "a buffer cannot be mapped for drawing");
    }
    tern_gst_publish(self, buffer, &visible);
    note_duration(self, gst_util_get_timestamp() - start_time);
    return TERN_OK;
}

static GstFlowReturn transform_in_place(GstBaseTransform *base, GstBuffer *buffer) {
    GstTernDetect *self = (GstTernDetect *)base;
    GST_OBJECT_LOCK(self);
    controls now = {self->score, self->draws, self->interval};
    bool has_new_settings = self->has_new_settings;
    GST_OBJECT_UNLOCK(self);

    if ((has_new_settings || !self->detector) && !start(base)) {
        return GST_FLOW_ERROR;
    }
    tern_error error;
    if (detect(self, buffer, now, &error) != TERN_OK) {
        FAIL(self, "%s", error.message);
        return GST_FLOW_ERROR;
    }
    return GST_FLOW_OK;
}

static void gst_tern_detect_class_init(GstTernDetectClass *type) {
    static GstStaticPadTemplate pads[] = {
        GST_STATIC_PAD_TEMPLATE("sink", GST_PAD_SINK, GST_PAD_ALWAYS,
                                GST_STATIC_CAPS(GST_VIDEO_CAPS_MAKE(TERN_GST_FORMATS))),
        GST_STATIC_PAD_TEMPLATE("src", GST_PAD_SRC, GST_PAD_ALWAYS,
                                GST_STATIC_CAPS(GST_VIDEO_CAPS_MAKE(TERN_GST_FORMATS)))};
    GObjectClass *object = G_OBJECT_CLASS(type);
    GstElementClass *element = GST_ELEMENT_CLASS(type);
    object->finalize = finalize;
    tern_gst_install_properties(object);
    for (gsize i = 0; i < G_N_ELEMENTS(pads); i++) {
        gst_element_class_add_static_pad_template(element, &pads[i]);
    }
    gst_element_class_set_static_metadata(element, "tern object detector", "Filter/Analyzer/Video",
                                          "Finds objects with an ONNX model", "tern");
    element->post_message = post_message;
    type->parent.start = start;
    type->parent.stop = stop;
    type->parent.query = query;
    type->parent.set_caps = set_caps;
    type->parent.transform_ip = transform_in_place;
}

static void gst_tern_detect_init(GstTernDetect *self) {
    gst_base_transform_set_in_place(&self->parent, TRUE);
    /* If the model is slower than the camera, frames that a live sink would drop anyway are dropped before it runs. */
    gst_base_transform_set_qos_enabled(&self->parent, TRUE);
}

static gboolean register_elements(GstPlugin *plugin) {
    return gst_element_register(plugin, "terndetect", GST_RANK_NONE, gst_tern_detect_get_type());
}

/* GStreamer refuses a plugin that names a newer version than its own, so this names the oldest that has all it uses. */
GST_PLUGIN_DEFINE(1, 14, tern, "Runs ONNX models on video", register_elements, TERN_VERSION, "MIT/X11", PACKAGE,
                  "Unknown package origin")
