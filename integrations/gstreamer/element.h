/* The element `terndetect`. It keeps to the API of GStreamer 1.14. */
#ifndef TERN_GSTREAMER_ELEMENT_H
#define TERN_GSTREAMER_ELEMENT_H

#include <gst/base/gstbasetransform.h>
#include <gst/video/video.h>
#include <tern/track.h>

#define TERN_GST_FORMATS "{ NV12, I420, YUY2, UYVY, RGB, BGR, RGBA, BGRA, RGBx, BGRx, GRAY8 }"

enum { TERN_GST_IMPORTS = 32 };

/* The properties from which an engine is made. It owns its texts. */
typedef struct tern_gst_settings {
    char *model_path, *labels_path, *backend, *cache_path, *cores, *size;
    char *then_path, *then_labels_path, *reidentify_path;
    int head, precision, threads, max_boxes, then_boxes;
    gboolean tracks;
} tern_gst_settings;

typedef struct tern_gst_object {
    tern_detection detection;
    int number; /* Among the last run's detections; or -1 if its place is only predicted. */
    int64_t id; /* 0 without a tracker. */
    float velocity[2];
    int then_class; /* -1 if no classifier saw it. */
    float then_score;
} tern_gst_object;

/* What a plan is made for. Its padding is zero, so that two compare as bytes. */
typedef struct tern_gst_frame {
    tern_frame_layout layout;
    bool is_cropped;
} tern_gst_frame;

/* A model and its engine. Only the streaming thread uses one, or while that is stopped, the one that changes state. */
typedef struct tern_gst_detector {
    tern_gst_settings settings;
    tern_model *model;
    tern_labels *labels;
    tern_engine *engine;
    tern_gst_frame frame;
    tern_model *second_model; /* These three may be NULL. */
    tern_labels *then_labels;
    tern_tracker *tracker;

    /* Each of the three lists has room for the head's most boxes. */
    tern_detection *boxes;
    const float **embeddings;
    tern_gst_object *objects;
    int object_count;
    double seconds;         /* The time of the frame that they are for. */
    double tracker_seconds; /* Of its last update. */
    int frames_to_skip;     /* Before the next run. */

    const void *imported[TERN_GST_IMPORTS];
    int import_count;
} tern_gst_detector;

typedef struct GstTernDetect {
    GstBaseTransform parent;

    /* Under the object's lock. */
    tern_gst_settings settings;
    bool has_new_settings;
    float score;
    gboolean draws;
    int interval;
    GstClockTime latency;

    tern_gst_detector *detector;
    GstVideoInfo video;
    char *last_warnings;
    gint unread_weight; /* Of the messages that nobody has freed yet. It is atomic. */
    guint64 skipped;    /* Frames since the last message. */
} GstTernDetect;

/* ---- properties.c ---- */

void tern_gst_install_properties(GObjectClass *object);

/* A copy for the caller to clear. The element's settings no longer count as new. */
tern_gst_settings tern_gst_take_settings(GstTernDetect *self);
void tern_gst_clear_settings(tern_gst_settings *settings);

/* ---- detector.c ---- */

/* Takes over the settings, and makes an engine for a usual frame, so that what can fail does so now. NULL on failure.
 */
tern_gst_detector *tern_gst_open(tern_gst_settings settings, tern_error *error);
void tern_gst_close(tern_gst_detector *detector);

/* Gives the engine another plan, unless the one that it has is for such frames. */
tern_status tern_gst_suit(tern_gst_detector *detector, const tern_gst_frame *frame, tern_error *error);

/* Sets the message, and gives TERN_INVALID_ARGUMENT. */
tern_status tern_gst_fail(tern_error *error, const char *format, ...) G_GNUC_PRINTF(2, 3);

/* ---- frames.c ---- */

/* `visible` is the part of the buffer's picture that the stream shows, which is all of it unless it has crop metadata.
 */
tern_status tern_gst_read_layout(const GstVideoInfo *video, GstBuffer *buffer, tern_gst_frame *frame,
                                 tern_rectangle *visible, tern_error *error);

/* Has the next run read these bytes. */
tern_status tern_gst_give_frame(tern_gst_detector *detector, const GstMapInfo *bytes, tern_error *error);

/* ---- objects.c ---- */

/* Lists the objects of the last run, whose frame has this time. A box must reach `score` to start a track. */
tern_status tern_gst_read_objects(tern_gst_detector *detector, float score, double seconds, tern_error *error);

/* Moves them on at their velocities, to a later frame that is not run. */
void tern_gst_predict_objects(tern_gst_detector *detector, double seconds);

/* ---- results.c ----
 * Boxes are in the pixels of the buffer's whole picture. */

/* Attaches a region for each, and posts one message. Both are in the pixels of the visible part. */
void tern_gst_publish(GstTernDetect *self, GstBuffer *buffer, const tern_rectangle *visible);

/* Whether so many of the element's messages are unread that it should post no more. */
bool tern_gst_is_unheard(GstTernDetect *self);

bool tern_gst_draw(GstTernDetect *self, GstBuffer *buffer);

/* ---- scores.c ---- */

/* Gives regions their `detection` structures again when a later element copies the regions without them. It copies the
 * array, whose structures are those of the regions from `first_id` on. */
void tern_gst_keep_scores(GstBuffer *buffer, const GValue *detections, int first_id);

#endif
