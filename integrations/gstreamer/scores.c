/* videoconvert and videoscale copy a region's place and label, but up to GStreamer 1.22 not its parameters. A meta with
 * no tags is always copied, and after the regions since it was added after them, so this one puts them back. */
#include "element.h"

typedef struct scores_meta {
    GstMeta meta;
    GValue detections;
    int first_id;
} scores_meta;

static gboolean init(GstMeta *meta, gpointer parameters G_GNUC_UNUSED, GstBuffer *buffer G_GNUC_UNUSED) {
    scores_meta *scores = (scores_meta *)meta;
    scores->detections = (GValue)G_VALUE_INIT;
    g_value_init(&scores->detections, GST_TYPE_ARRAY);
    return TRUE;
}

static void finish(GstMeta *meta, GstBuffer *buffer G_GNUC_UNUSED) {
    g_value_unset(&((scores_meta *)meta)->detections);
}

static void restore(const scores_meta *scores, GstVideoRegionOfInterestMeta *region) {
    guint position = (guint)(region->id - scores->first_id);
    if (position >= gst_value_array_get_size(&scores->detections) ||
        gst_video_region_of_interest_meta_get_param(region, "detection")) {
        return;
    }
    const GValue *kept = gst_value_array_get_value(&scores->detections, position);
    GstStructure *detection = gst_structure_copy(gst_value_get_structure(kept));
    gst_structure_set(detection, "x", G_TYPE_INT, (int)region->x, "y", G_TYPE_INT, (int)region->y, "width", G_TYPE_INT,
                      (int)region->w, "height", G_TYPE_INT, (int)region->h, NULL);
    gst_video_region_of_interest_meta_add_param(region, detection);
}

static gboolean transform(GstBuffer *to, GstMeta *meta, GstBuffer *from G_GNUC_UNUSED, GQuark kind G_GNUC_UNUSED,
                          gpointer details G_GNUC_UNUSED) {
    const scores_meta *scores = (const scores_meta *)meta;
    gpointer place = NULL;
    GstMeta *region;
    while ((region = gst_buffer_iterate_meta_filtered(to, &place, GST_VIDEO_REGION_OF_INTEREST_META_API_TYPE))) {
        restore(scores, (GstVideoRegionOfInterestMeta *)region);
    }
    tern_gst_keep_scores(to, &scores->detections, scores->first_id);
    return TRUE;
}

static gpointer register_meta(gpointer unused G_GNUC_UNUSED) {
    static const gchar *no_tags[] = {NULL};
    GType api = gst_meta_api_type_register("GstTernScoresMetaAPI", no_tags);
    return (gpointer)gst_meta_register(api, "GstTernScoresMeta", sizeof(scores_meta), init, finish, transform);
}

void tern_gst_keep_scores(GstBuffer *buffer, const GValue *detections, int first_id) {
    static GOnce registration = G_ONCE_INIT;
    const GstMetaInfo *info = g_once(&registration, register_meta, NULL);
    scores_meta *scores = (scores_meta *)gst_buffer_add_meta(buffer, info, NULL);
    g_value_copy(detections, &scores->detections);
    scores->first_id = first_id;
}
