/* From camera frames to boxes, on the engine's own device.
 *
 * Give tern_engine_options.vision, and preparing the frames and choosing the boxes become part of each run. The rules
 * at the top of tern.h hold here too. */
#ifndef TERN_VISION_H
#define TERN_VISION_H

#include "tern/tern.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Frames ---- */

/* All have 8 bits. Where chroma is halved, an odd size is rounded up. Alpha is ignored. */
typedef enum tern_pixel_format {
    TERN_PIXELS_RGB = 0,
    TERN_PIXELS_BGR,
    TERN_PIXELS_RGBA,
    TERN_PIXELS_BGRA,
    TERN_PIXELS_GREY,
    TERN_PIXELS_NV12, /* Two planes: Y, then U and V in pairs. */
    TERN_PIXELS_I420, /* Three planes: Y, U, V. */
    TERN_PIXELS_YUYV,
    TERN_PIXELS_UYVY
} tern_pixel_format;

/* For the YUV formats. The first two have the limited range, in which Y is from 16 to 235. */
typedef enum tern_colour_space { TERN_BT601 = 0, TERN_BT709, TERN_BT601_FULL, TERN_BT709_FULL } tern_colour_space;

#define TERN_MAX_FRAME_SIDE 16384

typedef struct tern_frame_layout {
    tern_pixel_format format;
    int width, height;
    tern_colour_space colour_space;
    /* By plane, in bytes. A stride of 0 leaves no gap between rows, or follows from the first plane's if that is given.
     * An offset of 0 puts a later plane straight after the one before. */
    size_t strides[3], offsets[3];
    size_t size; /* The bytes that a frame's buffer must have, if that is more than its planes take. */
} tern_frame_layout;

typedef enum tern_fit {
    TERN_FIT_STRETCH = 0,
    TERN_FIT_LETTERBOX,        /* The whole frame, centred, with padding on two sides. */
    TERN_FIT_LETTERBOX_CORNER, /* The same, at the top left. */
    TERN_FIT_CROP              /* The middle of the frame. */
} tern_fit;

/* The frame is converted to RGB, then scaled bilinearly, as OpenCV does. The model gets (level * scale - mean) /
 * deviation, where a level is from 0 to 255. A model with one channel gets the luma. */
typedef struct tern_preparation {
    tern_fit fit;
    float crop_share;            /* How much TERN_FIT_CROP keeps of the side that fits. 0 is 1. */
    float padding;               /* The level of a letterbox's border. */
    bool bgr;                    /* Whether the model takes blue first. */
    float scale;                 /* 0 is 1. */
    float mean[3], deviation[3]; /* In the model's order of channels. A deviation of 0 is 1. */
} tern_preparation;

/* An input of the model that is fed from frames. It must be [N, C, H, W] or [N, H, W, C], with 1 or 3 channels. It is
 * not among the engine's inputs. If it has an integer type, values are rounded, and are usually plain levels. */
typedef struct tern_frame_input {
    const char *name;                    /* NULL is the model's first input. */
    const tern_frame_layout *layouts;    /* One for each row of the batch, or one that serves all. */
    int layout_count;                    /* 0 is 1. */
    const tern_preparation *preparation; /* NULL is the usual one for the head. */
    int buffer_count;                    /* For each row, up to 32. 0 is 2. */
} tern_frame_input;

/* ---- Heads ---- */

/* docs/vision.md gives the outputs that each takes. */
typedef enum tern_head_family {
    TERN_HEAD_NONE = 0,
    TERN_HEAD_YOLOV5, /* Also YOLOv4 and v7. */
    TERN_HEAD_YOLOV8, /* Also YOLO11. */
    TERN_HEAD_YOLOX,
    TERN_HEAD_CENTERNET, /* Also CenterTrack. */
    TERN_HEAD_DECODED    /* For models that choose their own boxes. */
} tern_head_family;

/* The engine's one output is then "detections", [N, max_detections, 8], whose rows are as tern_detection is, but with
 * the class as a real. Unused rows are zero. */
typedef struct tern_head {
    tern_head_family family;
    bool class_agnostic; /* Whether boxes suppress those of other classes too. */
    int class_count;     /* For YOLO models with masks or key points after the classes. 0 takes all as classes. */
    /* Only the best `max_candidates` go on to NMS; if more pass the threshold, tern_engine_overflowed() says so. */
    int max_candidates; /* 0 is 1024. */
    int max_detections; /* 0 is 300. */
} tern_head;

/* What models of that family are trained with. With no head: stretched, RGB, from 0 to 1. */
tern_preparation tern_usual_preparation(tern_head_family family);

typedef struct tern_vision {
    const tern_frame_input *frames;
    int frame_count;
    tern_head head;
} tern_vision;

/* ---- Running ---- */

/* One of the buffers that the engine lends for a row of `frames[frame]`, aligned to 4096 bytes; or NULL if there is no
 * such. It lasts as long as the engine. Any thread, or a camera, may fill it while no run uses it. */
void *tern_engine_frame_buffer(const tern_engine *engine, int frame, int row, int buffer, size_t *size);

/* Has later runs read that buffer, in place. At first they read buffer 0. */
tern_status tern_engine_use_frame(tern_engine *engine, int frame, int row, int buffer, tern_error *error);

/* A box is kept if it scores above `score`, and overlaps no better box by more than `overlap`. Both are from 0 to 1,
 * and one that is negative stays as it is. They start as 0.25 and 0.45; the last two heads start with an overlap of 1.
 */
tern_status tern_engine_set_thresholds(tern_engine *engine, float score, float overlap, tern_error *error);

typedef struct tern_detection {
    float box[4]; /* Left, top, right, bottom: in the pixels of the first frame input, or else of the model's. */
    float score;
    int class_index;
    float displacement[2]; /* From CenterTrack: to where the object was in the previous frame. Otherwise 0. */
} tern_detection;

/* Copies out the best boxes that the last run found in a row of the batch: `*count` of them, up to `capacity`. */
tern_status tern_engine_detections(const tern_engine *engine, int row, tern_detection *detections, int capacity,
                                   int *count, tern_error *error);

#ifdef __cplusplus
}
#endif

#endif
