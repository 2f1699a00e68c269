/* From tern's boxes to metadata, messages and drawings. */
#include "element.h"

#include <math.h>

static void add_lines(GPtrArray *labels, const char *text) {
    char **lines = g_strsplit_set(g_str_has_prefix(text, "\xef\xbb\xbf") ? text + 3 : text, "\r\n", -1);
    for (char **line = lines; *line; line++)
        if (*g_strstrip(*line)) g_ptr_array_add(labels, g_strdup(*line));
    g_strfreev(lines);
}

/* A list or a dictionary, as Python or JSON writes them. */
static void add_quoted(GPtrArray *labels, const char *text) {
    enum { KEY = 1, NAME = 3, MOST_CLASSES = 1 << 20 };
    GRegex *entry = g_regex_new("(?:\"?(\\d+)\"?\\s*:\\s*)?(['\"])((?:\\\\.|(?!\\2).)*)\\2", 0, 0, NULL);
    GMatchInfo *match;
    for (g_regex_match(entry, text, 0, &match); g_match_info_matches(match); g_match_info_next(match, NULL)) {
        char *key = g_match_info_fetch(match, KEY), *name = g_match_info_fetch(match, NAME);
        guint64 index = *key ? g_ascii_strtoull(key, NULL, 10) : labels->len;
        if (index < MOST_CLASSES) {
            g_ptr_array_set_size(labels, (int)MAX(labels->len, index + 1));
            g_free(labels->pdata[index]);
            labels->pdata[index] = g_strdup(name);
        }
        g_free(key);
        g_free(name);
    }
    g_match_info_free(match);
    g_regex_unref(entry);
}

GPtrArray *tern_gst_labels(const char *path, const tern_model *model, GError **error) {
    const char *names = tern_model_metadata(model, "names");
    char *text = NULL;
    gsize size = 0;
    if (path && !g_file_get_contents(path, &text, &size, error)) return NULL;
    if (text && !g_utf8_validate(text, (gssize)size, NULL)) {
        g_set_error(error, G_FILE_ERROR, G_FILE_ERROR_INVAL, "'%s' is not UTF-8 text", path);
        g_free(text);
        return NULL;
    }
    GPtrArray *labels = g_ptr_array_new_with_free_func(g_free);
    if (text)
        add_lines(labels, text);
    else if (names && g_utf8_validate(names, -1, NULL))
        add_quoted(labels, names);
    g_free(text);
    return labels;
}

static char *label_of(const GstTernDetect *self, int class_index) {
    const char *label = (guint)class_index < self->labels->len ? self->labels->pdata[class_index] : NULL;
    return label ? g_strdup(label) : g_strdup_printf("class %d", class_index);
}

static GstVideoRectangle rectangle_of(const tern_detection *d) {
    int left = (int)lroundf(d->box[0]), top = (int)lroundf(d->box[1]);
    return (GstVideoRectangle){left, top, MAX((int)lroundf(d->box[2]) - left, 0),
                               MAX((int)lroundf(d->box[3]) - top, 0)};
}

void tern_gst_publish(GstTernDetect *self, GstBuffer *buffer, const tern_detection *boxes, int count) {
    GValue objects = G_VALUE_INIT;
    g_value_init(&objects, GST_TYPE_ARRAY);
    for (const tern_detection *d = boxes; d < boxes + count; d++) {
        char *label = label_of(self, d->class_index);
        GstVideoRectangle r = rectangle_of(d);
        GstStructure *about =
            gst_structure_new("detection", "label", G_TYPE_STRING, label, "class", G_TYPE_INT, d->class_index, "score",
                              G_TYPE_DOUBLE, (double)d->score, "x", G_TYPE_INT, r.x, "y", G_TYPE_INT, r.y, "width",
                              G_TYPE_INT, r.w, "height", G_TYPE_INT, r.h, NULL);
        GValue object = G_VALUE_INIT;
        gst_value_set_structure(g_value_init(&object, GST_TYPE_STRUCTURE), about);
        gst_value_array_append_and_take_value(&objects, &object);
        gst_video_region_of_interest_meta_add_param(
            gst_buffer_add_video_region_of_interest_meta(buffer, label, (guint)r.x, (guint)r.y, (guint)r.w, (guint)r.h),
            about);
        g_free(label);
    }
    GstStructure *message = gst_structure_new("tern-detections", "timestamp", G_TYPE_UINT64, GST_BUFFER_PTS(buffer),
                                              "overflowed", G_TYPE_BOOLEAN, tern_engine_overflowed(self->engine), NULL);
    gst_structure_take_value(message, "objects", &objects);
    gst_element_post_message(GST_ELEMENT(self), gst_message_new_element(GST_OBJECT(self), message));
}

/* In green. */
static void fill(GstVideoFrame *frame, int left, int top, int right, int bottom) {
    static const guint8 rgb[] = {0, 255, 0}, yuv[] = {145, 54, 34};
    const GstVideoFormatInfo *format = frame->info.finfo;
    const guint8 *colour = GST_VIDEO_FORMAT_INFO_IS_RGB(format) ? rgb : yuv;
    for (unsigned c = 0; c < MIN(format->n_components, 3); c++) {
        for (gsize y = (gsize)MAX(top, 0); (int)y < MIN(bottom, frame->info.height); y++) {
            guint8 *row =
                GST_VIDEO_FRAME_COMP_DATA(frame, c) + (y >> format->h_sub[c]) * GST_VIDEO_FRAME_COMP_STRIDE(frame, c);
            for (gsize x = (gsize)MAX(left, 0); (int)x < MIN(right, frame->info.width); x++)
                row[(x >> format->w_sub[c]) * format->pixel_stride[c]] = colour[c];
        }
    }
}

bool tern_gst_draw(GstTernDetect *self, GstBuffer *buffer, const tern_detection *boxes, int count) {
    GstVideoFrame frame;
    if (!gst_video_frame_map(&frame, &self->video, buffer, GST_MAP_READWRITE | GST_VIDEO_FRAME_MAP_FLAG_NO_REF))
        return false;
    int line = 2 + self->video.width / 640;
    for (const tern_detection *d = boxes; d < boxes + count; d++) {
        GstVideoRectangle r = rectangle_of(d);
        fill(&frame, r.x, r.y, r.x + r.w, r.y + line);
        fill(&frame, r.x, r.y + r.h - line, r.x + r.w, r.y + r.h);
        fill(&frame, r.x, r.y, r.x + line, r.y + r.h);
        fill(&frame, r.x + r.w - line, r.y, r.x + r.w, r.y + r.h);
    }
    gst_video_frame_unmap(&frame);
    return true;
}
