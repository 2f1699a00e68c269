/* The element `terndetect`. It keeps to the API of GStreamer 1.14. */
#ifndef TERN_GSTREAMER_ELEMENT_H
#define TERN_GSTREAMER_ELEMENT_H

#include <gst/base/gstbasetransform.h>
#include <gst/video/video.h>
#include <tern/vision.h>

#define TERN_GST_FORMATS "{ NV12, I420, YUY2, UYVY, RGB, BGR, RGBA, BGRA, RGBx, BGRx, GRAY8 }"

enum { TERN_GST_IMPORTS = 32, TERN_GST_MOST_BOXES = 300 };

typedef struct GstTernDetect {
    GstBaseTransform parent;
    /* Properties, under the object's lock. */
    char *model_path, *labels_path, *backend, *cache_path;
    int head, precision;
    float score;
    gboolean draws;

    tern_model *model;
    GPtrArray *labels;
    GstVideoInfo video;
    tern_engine *engine; /* Made for `layout`. */
    tern_frame_layout layout;
    const void *imported[TERN_GST_IMPORTS];
    int import_count;
} GstTernDetect;

/* ---- frames.c ---- */

/* Returns false if tern does not have the stream's colours. */
bool tern_gst_layout(const GstVideoInfo *video, GstBuffer *buffer, tern_frame_layout *layout);

/* Has the next run read these bytes. */
tern_status tern_gst_give_frame(GstTernDetect *self, const GstMapInfo *bytes, tern_error *error);

/* ---- results.c ---- */

/* From a file of lines if there is one, or else from the model's metadata. */
GPtrArray *tern_gst_labels(const char *path, const tern_model *model, GError **error);

/* Attaches a region for each, and posts one message. */
void tern_gst_publish(GstTernDetect *self, GstBuffer *buffer, const tern_detection *boxes, int count);

bool tern_gst_draw(GstTernDetect *self, GstBuffer *buffer, const tern_detection *boxes, int count);

#endif
