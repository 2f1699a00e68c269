/* From tern's boxes to metadata, messages and drawings. */
#include "element.h"

#include <math.h>

/* A message weighs 1, and 1 more for each of its boxes. So much takes about 10 MB. */
enum { MOST_UNREAD_WEIGHT = 16384 };

static char *label_of(const tern_labels *labels, int class_index) {
    const char *label = tern_labels_name(labels, class_index);
    return label ? g_strdup(label) : g_strdup_printf("class %d", class_index);
}

static GstVideoRectangle rectangle_of(const tern_detection *d) {
    int left = (int)lroundf(d->box[0]);
    int top = (int)lroundf(d->box[1]);
    return (GstVideoRectangle){left, top, MAX((int)lroundf(d->box[2]) - left, 0),
                               MAX((int)lroundf(d->box[3]) - top, 0)};
}

static int weight_of(const GValue *detections) {
    return 1 + (int)gst_value_array_get_size(detections);
}

/* The message is still whole here, and it holds a reference to the element. */
static void note_freed(gpointer element, GstMiniObject *message) {
    const GValue *detections = gst_structure_get_value(gst_message_get_structure((GstMessage *)message), "objects");
    g_atomic_int_add(&((GstTernDetect *)element)->unread_weight, -weight_of(detections));
}

bool tern_gst_is_unheard(GstTernDetect *self) {
    return g_atomic_int_get(&self->unread_weight) >= MOST_UNREAD_WEIGHT;
}

/* A bus keeps every message until it is read. So while many are unread, frames get none, and the next says so. */
static void post_detections(GstTernDetect *self, GstClockTime timestamp, const GValue *detections) {
    if (tern_gst_is_unheard(self)) {
        self->skipped++;
        return;
    }
    gboolean overflowed = tern_engine_overflowed(self->detector->engine);
    GstStructure *contents =
        gst_structure_new("tern-detections", "timestamp", G_TYPE_UINT64, timestamp, "overflowed", G_TYPE_BOOLEAN,
                          overflowed, "skipped", G_TYPE_UINT64, self->skipped, NULL);
    gst_structure_set_value(contents, "objects", detections);
    self->skipped = 0;
    GstMessage *message = gst_message_new_element(GST_OBJECT(self), contents);
    g_atomic_int_add(&self->unread_weight, weight_of(detections));
    gst_mini_object_weak_ref(GST_MINI_OBJECT(message), note_freed, self);
    gst_element_post_message(GST_ELEMENT(self), message);
}

/* One more than those of the regions that earlier elements attached. */
static int first_free_id(GstBuffer *buffer) {
    int id = 0;
    gpointer place = NULL;
    GstMeta *region;
    while ((region = gst_buffer_iterate_meta_filtered(buffer, &place, GST_VIDEO_REGION_OF_INTEREST_META_API_TYPE))) {
        id = MAX(id, ((GstVideoRegionOfInterestMeta *)region)->id + 1);
    }
    return id;
}

static void append_number(GValue *list, double number) {
    GValue value = G_VALUE_INIT;
    g_value_init(&value, G_TYPE_DOUBLE);
    g_value_set_double(&value, number);
    gst_value_array_append_and_take_value(list, &value);
}

/* They are given as shares of the region, so that they stay right when a later element scales that. */
static void add_key_points(const tern_engine *engine, int number, GstVideoRectangle region, GstStructure *detection) {
    int count = tern_engine_head(engine)->key_point_count;
    tern_key_point *points = g_new(tern_key_point, count);
    if (number < 0 || count == 0 || tern_engine_key_points(engine, 0, number, points, count, NULL) != TERN_OK) {
        g_free(points);
        return;
    }
    GValue list = G_VALUE_INIT;
    g_value_init(&list, GST_TYPE_ARRAY);
    for (const tern_key_point *point = points; point < points + count; point++) {
        append_number(&list, ((double)point->x - region.x) / MAX(region.w, 1));
        append_number(&list, ((double)point->y - region.y) / MAX(region.h, 1));
        append_number(&list, point->score);
    }
    gst_structure_take_value(detection, "keypoints", &list);
    g_free(points);
}

static void add_id_and_kind(const tern_gst_detector *detector, const tern_gst_object *object, GstStructure *detection) {
    if (object->id != 0) {
        gboolean is_predicted = object->number < 0;
        gst_structure_set(detection, "id", G_TYPE_INT64, (gint64)object->id, "predicted", G_TYPE_BOOLEAN, is_predicted,
                          NULL);
    }
    if (object->then_class >= 0) {
        g_autofree char *label = label_of(detector->then_labels, object->then_class);
        gst_structure_set(detection, "then_label", G_TYPE_STRING, label, "then_class", G_TYPE_INT, object->then_class,
                          "then_score", G_TYPE_DOUBLE, (double)object->then_score, NULL);
    }
}

/* The region owns the structure. */
static const GstStructure *add_region(const tern_gst_detector *detector, GstBuffer *buffer,
                                      const tern_rectangle *visible, const tern_gst_object *object, int id) {
    const tern_detection *box = &object->detection;
    tern_detection shown = *box;
    for (int corner = 0; corner < 4; corner += 2) {
        shown.box[corner] = CLAMP(box->box[corner] - (float)visible->left, 0, (float)visible->width);
        shown.box[corner + 1] = CLAMP(box->box[corner + 1] - (float)visible->top, 0, (float)visible->height);
    }
    GstVideoRectangle r = rectangle_of(&shown);
    g_autofree char *label = label_of(detector->labels, box->class_index);
    GstStructure *detection =
        gst_structure_new("detection", "label", G_TYPE_STRING, label, "class", G_TYPE_INT, box->class_index, "score",
                          G_TYPE_DOUBLE, (double)box->score, "x", G_TYPE_INT, r.x, "y", G_TYPE_INT, r.y, "width",
                          G_TYPE_INT, r.w, "height", G_TYPE_INT, r.h, NULL);
    GstVideoRectangle in_whole_picture = {r.x + visible->left, r.y + visible->top, r.w, r.h};
    add_id_and_kind(detector, object, detection);
    add_key_points(detector->engine, object->number, in_whole_picture, detection);
    GstVideoRegionOfInterestMeta *region =
        gst_buffer_add_video_region_of_interest_meta(buffer, label, (guint)r.x, (guint)r.y, (guint)r.w, (guint)r.h);
    region->id = id;
    gst_video_region_of_interest_meta_add_param(region, detection);
    return detection;
}

void tern_gst_publish(GstTernDetect *self, GstBuffer *buffer, const tern_rectangle *visible) {
    const tern_gst_detector *detector = self->detector;
    const int count = detector->object_count;
    const int first_id = first_free_id(buffer);
    GValue detections = G_VALUE_INIT;
    g_value_init(&detections, GST_TYPE_ARRAY);
    for (int i = 0; i < count; i++) {
        GValue detection = G_VALUE_INIT;
        g_value_init(&detection, GST_TYPE_STRUCTURE);
        gst_value_set_structure(&detection, add_region(detector, buffer, visible, &detector->objects[i], first_id + i));
        gst_value_array_append_and_take_value(&detections, &detection);
    }
    if (count > 0) {
        tern_gst_keep_scores(buffer, &detections, first_id);
    }
    post_detections(self, GST_BUFFER_PTS(buffer), &detections);
    g_value_unset(&detections);
}

/* In green. */
static void fill(GstVideoFrame *frame, int left, int top, int right, int bottom) {
    static const guint8 rgb[] = {0, 255, 0};
    static const guint8 yuv[] = {145, 54, 34};
    const GstVideoFormatInfo *format = frame->info.finfo;
    const guint8 *colour = GST_VIDEO_FORMAT_INFO_IS_RGB(format) ? rgb : yuv;
    for (unsigned c = 0; c < MIN(format->n_components, 3); c++) {
        for (gsize y = (gsize)MAX(top, 0); (int)y < MIN(bottom, frame->info.height); y++) {
            guint8 *row =
                GST_VIDEO_FRAME_COMP_DATA(frame, c) + (y >> format->h_sub[c]) * GST_VIDEO_FRAME_COMP_STRIDE(frame, c);
            for (gsize x = (gsize)MAX(left, 0); (int)x < MIN(right, frame->info.width); x++) {
                row[(x >> format->w_sub[c]) * format->pixel_stride[c]] = colour[c];
            }
        }
    }
}

bool tern_gst_draw(GstTernDetect *self, GstBuffer *buffer) {
    const tern_gst_detector *detector = self->detector;
    GstVideoFrame frame;
    if (!gst_video_frame_map(&frame, &self->video, buffer, GST_MAP_READWRITE | GST_VIDEO_FRAME_MAP_FLAG_NO_REF)) {
        return false;
    }
    int line = 2 + self->video.width / 640;
    for (int i = 0; i < detector->object_count; i++) {
        GstVideoRectangle r = rectangle_of(&detector->objects[i].detection);
        fill(&frame, r.x, r.y, r.x + r.w, r.y + line);
        fill(&frame, r.x, r.y + r.h - line, r.x + r.w, r.y + r.h);
        fill(&frame, r.x, r.y, r.x + line, r.y + r.h);
        fill(&frame, r.x + r.w - line, r.y, r.x + r.w, r.y + r.h);
    }
    gst_video_frame_unmap(&frame);
    return true;
}
