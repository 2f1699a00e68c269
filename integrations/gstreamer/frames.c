/* From GStreamer's buffers to tern's frames. */
#include "element.h"

#include <stdio.h>
#include <string.h>

static tern_pixel_format format_of(GstVideoFormat format) {
    switch (format) {
    case GST_VIDEO_FORMAT_NV12: return TERN_PIXELS_NV12;
    case GST_VIDEO_FORMAT_I420: return TERN_PIXELS_I420;
    case GST_VIDEO_FORMAT_YUY2: return TERN_PIXELS_YUYV;
    case GST_VIDEO_FORMAT_UYVY: return TERN_PIXELS_UYVY;
    case GST_VIDEO_FORMAT_RGB: return TERN_PIXELS_RGB;
    case GST_VIDEO_FORMAT_BGR: return TERN_PIXELS_BGR;
    case GST_VIDEO_FORMAT_RGBA:
    case GST_VIDEO_FORMAT_RGBx: return TERN_PIXELS_RGBA;
    case GST_VIDEO_FORMAT_BGRA:
    case GST_VIDEO_FORMAT_BGRx: return TERN_PIXELS_BGRA;
    default: return TERN_PIXELS_GREY;
    }
}

bool tern_gst_layout(const GstVideoInfo *video, GstBuffer *buffer, tern_frame_layout *layout) {
    const GstVideoMeta *meta = gst_buffer_get_video_meta(buffer);
    GstVideoColorMatrix matrix = video->colorimetry.matrix;
    memset(layout, 0, sizeof *layout);
    layout->format = format_of(GST_VIDEO_INFO_FORMAT(video));
    layout->width = video->width;
    layout->height = video->height;
    if (video->colorimetry.range == GST_VIDEO_COLOR_RANGE_0_255)
        layout->colour_space = matrix == GST_VIDEO_COLOR_MATRIX_BT709 ? TERN_BT709_FULL : TERN_BT601_FULL;
    else
        layout->colour_space = matrix == GST_VIDEO_COLOR_MATRIX_BT709 ? TERN_BT709 : TERN_BT601;
    for (unsigned plane = 0; plane < GST_VIDEO_INFO_N_PLANES(video); plane++) {
        layout->strides[plane] = (size_t)(meta ? meta->stride : video->stride)[plane];
        layout->offsets[plane] = (meta ? meta->offset : video->offset)[plane];
    }
    return !GST_VIDEO_INFO_IS_YUV(video) || matrix == GST_VIDEO_COLOR_MATRIX_BT709 ||
           matrix == GST_VIDEO_COLOR_MATRIX_BT601 || matrix == GST_VIDEO_COLOR_MATRIX_UNKNOWN;
}

/* Pools reuse a few buffers, so each is imported once. Only the CPU allows memory that may be freed before the engine
 * is. Returns the buffer's number, or 0 if it must be copied. */
static int in_place(GstTernDetect *self, const GstMapInfo *bytes) {
    for (int i = 0; i < self->import_count; i++)
        if (self->imported[i] == bytes->data) return 1 + i;
    int buffer;
    tern_buffer memory = {.address = bytes->data, .size = bytes->size};
    if (tern_engine_describe(self->engine)->device.kind != TERN_DEVICE_CPU ||
        tern_engine_import_frame(self->engine, 0, 0, &memory, &buffer, NULL) != TERN_OK)
        return 0;
    self->imported[self->import_count++] = bytes->data;
    return buffer;
}

tern_status tern_gst_give_frame(GstTernDetect *self, const GstMapInfo *bytes, tern_error *error) {
    size_t size;
    void *lent = tern_engine_frame_buffer(self->engine, 0, 0, 0, &size);
    if (bytes->size < size) {
        snprintf(error->message, sizeof error->message, "a buffer has %zu bytes, but a frame takes %zu", bytes->size,
                 size);
        return TERN_INVALID_ARGUMENT;
    }
    int buffer = in_place(self, bytes);
    if (buffer == 0) memcpy(lent, bytes->data, size);
    return tern_engine_use_frame(self->engine, 0, 0, buffer, error);
}
