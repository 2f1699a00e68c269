/* From GStreamer's buffers to tern's frames. */
#include "element.h"

#include <string.h>

static tern_pixel_format format_of(GstVideoFormat format) {
    switch (format) {
    case GST_VIDEO_FORMAT_NV12:
        return TERN_PIXELS_NV12;
    case GST_VIDEO_FORMAT_I420:
        return TERN_PIXELS_I420;
    case GST_VIDEO_FORMAT_YUY2:
        return TERN_PIXELS_YUYV;
    case GST_VIDEO_FORMAT_UYVY:
        return TERN_PIXELS_UYVY;
    case GST_VIDEO_FORMAT_RGB:
        return TERN_PIXELS_RGB;
    case GST_VIDEO_FORMAT_BGR:
        return TERN_PIXELS_BGR;
    case GST_VIDEO_FORMAT_RGBA:
    case GST_VIDEO_FORMAT_RGBx:
        return TERN_PIXELS_RGBA;
    case GST_VIDEO_FORMAT_BGRA:
    case GST_VIDEO_FORMAT_BGRx:
        return TERN_PIXELS_BGRA;
    default:
        return TERN_PIXELS_GREY;
    }
}

static tern_status read_colour_space(const GstVideoInfo *video, tern_colour_space *space, tern_error *error) {
    bool is_full = video->colorimetry.range == GST_VIDEO_COLOR_RANGE_0_255;
    GstVideoColorMatrix matrix =
        GST_VIDEO_INFO_IS_YUV(video) ? video->colorimetry.matrix : GST_VIDEO_COLOR_MATRIX_BT601;
    switch (matrix) {
    case GST_VIDEO_COLOR_MATRIX_UNKNOWN:
    case GST_VIDEO_COLOR_MATRIX_BT601:
        *space = is_full ? TERN_BT601_FULL : TERN_BT601;
        return TERN_OK;
    case GST_VIDEO_COLOR_MATRIX_BT709:
        *space = is_full ? TERN_BT709_FULL : TERN_BT709;
        return TERN_OK;
    case GST_VIDEO_COLOR_MATRIX_BT2020:
        *space = is_full ? TERN_BT2020_FULL : TERN_BT2020;
        return TERN_OK;
    default:
        return tern_gst_fail(error, "the stream's colours are not BT.601, BT.709 or BT.2020; convert it to RGB first");
    }
}

tern_status tern_gst_read_layout(const GstVideoInfo *video, GstBuffer *buffer, tern_gst_frame *frame,
                                 tern_rectangle *visible, tern_error *error) {
    const GstVideoMeta *meta = gst_buffer_get_video_meta(buffer);
    const GstVideoCropMeta *crop = gst_buffer_get_video_crop_meta(buffer);
    memset(frame, 0, sizeof *frame);
    tern_frame_layout *layout = &frame->layout;
    layout->format = format_of(GST_VIDEO_INFO_FORMAT(video));
    for (unsigned plane = 0; plane < GST_VIDEO_INFO_N_PLANES(video); plane++) {
        layout->strides[plane] = (size_t)(meta ? meta->stride : video->stride)[plane];
        layout->offsets[plane] = (meta ? meta->offset : video->offset)[plane];
    }
    /* With crop metadata, the caps have the size of the visible part, and only the video metadata that of the whole. */
    layout->width = crop && meta ? (int)meta->width : video->width;
    layout->height = crop && meta ? (int)meta->height : video->height;
    *visible = (tern_rectangle){0, 0, layout->width, layout->height};
    if (crop) {
        *visible = (tern_rectangle){(int)crop->x, (int)crop->y, (int)crop->width, (int)crop->height};
        frame->is_cropped = true;
    }
    return read_colour_space(video, &layout->colour_space, error);
}

/* Pools reuse a few buffers, so each is imported once. Only the CPU allows memory that may be freed before the engine
 * is. Returns the buffer's number, or 0 if it must be copied. */
static int in_place(tern_gst_detector *detector, const GstMapInfo *bytes) {
    for (int i = 0; i < detector->import_count; i++) {
        if (detector->imported[i] == bytes->data) {
            return 1 + i;
        }
    }
    int buffer;
    tern_buffer memory = {.address = bytes->data, .size = bytes->size};
    if (tern_engine_describe(detector->engine)->device.kind != TERN_DEVICE_CPU ||
        tern_engine_import_frame(detector->engine, 0, 0, &memory, &buffer, NULL) != TERN_OK) {
        return 0;
    }
    detector->imported[detector->import_count++] = bytes->data;
    return buffer;
}

tern_status tern_gst_give_frame(tern_gst_detector *detector, const GstMapInfo *bytes, tern_error *error) {
    size_t size;
    void *lent = tern_engine_frame_buffer(detector->engine, 0, 0, 0, &size);
    if (bytes->size < size) {
        return tern_gst_fail(error, "a buffer has %zu bytes, but a frame takes %zu", bytes->size, size);
    }
    int buffer = in_place(detector, bytes);
    if (buffer == 0) {
        memcpy(lent, bytes->data, size);
    }
    return tern_engine_use_frame(detector->engine, 0, 0, buffer, error);
}
