/* From camera frames to boxes, masks and key points, on the engine's own device.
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

/* All but the last have 8 bits. Where chroma is halved, an odd size is rounded up. Alpha is ignored. */
typedef enum tern_pixel_format {
    TERN_PIXELS_RGB = 0,
    TERN_PIXELS_BGR,
    TERN_PIXELS_RGBA,
    TERN_PIXELS_BGRA,
    TERN_PIXELS_GREY,
    TERN_PIXELS_NV12, /* Two planes: Y, then U and V in pairs. */
    TERN_PIXELS_I420, /* Three planes: Y, U, V. */
    TERN_PIXELS_YUYV,
    TERN_PIXELS_UYVY,
    TERN_PIXELS_GREY16 /* Little-endian, as depth cameras give it. Its levels are from 0 to 65,535. */
} tern_pixel_format;

/* For the YUV formats. Unless it is full, the range of Y is from 16 to 235. Webcams and SD video mostly have BT.601,
 * HD video has BT.709, and UHD video may have BT.2020. Only the matrix is applied, and no transfer function. */
typedef enum tern_colour_space {
    TERN_BT601 = 0,
    TERN_BT709,
    TERN_BT601_FULL,
    TERN_BT709_FULL,
    TERN_BT2020,
    TERN_BT2020_FULL
} tern_colour_space;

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

/* How a frame is made smaller. Both enlarge one bilinearly. */
typedef enum tern_shrinking {
    /* Antialiased for TERN_FIT_CROP, and for crops that go to a model with no head; but never for 16-bit frames. */
    TERN_SHRINK_USUAL = 0,
    TERN_SHRINK_BILINEAR,   /* From four pixels, as OpenCV does, and as most detectors are trained. */
    TERN_SHRINK_ANTIALIASED /* From all pixels, as Pillow's bilinear filter does, and as classifiers are trained. */
} tern_shrinking;

/* The frame is converted to RGB, then scaled. The model gets (level * scale - mean) / deviation, where a level is from
 * 0 to 255. A model with one channel gets the luma. */
typedef struct tern_preparation {
    tern_fit fit;
    float crop_share;            /* How much TERN_FIT_CROP keeps of the side that fits. 0 is 1. */
    float padding;               /* The level of a letterbox's border. */
    bool bgr;                    /* Whether the model takes blue first. */
    float scale;                 /* 0 is 1. */
    float mean[3], deviation[3]; /* In the model's order of channels. A deviation of 0 is 1. */
    tern_shrinking shrinking;
} tern_preparation;

/* An input of the model that is fed from frames. It must be [N, C, H, W] or [N, H, W, C], with 1 or 3 channels. It is
 * not among the engine's inputs. If it has an integer type, values are rounded, and are usually plain levels. */
typedef struct tern_frame_input {
    const char *name;                    /* NULL is the model's first input. */
    const tern_frame_layout *layouts;    /* One for each row of the batch, or one that serves all. */
    int layout_count;                    /* 0 is 1. */
    const tern_preparation *preparation; /* NULL takes what the model shows; see tern_head_info. */
    int buffer_count;                    /* That the engine lends for each row, up to 32. 0 is 2. */
    int import_count;                    /* How many of the caller's own each row may import, up to 32. */
    bool crops;                          /* Whether tern_engine_set_crop() will be called. */
    /* For a model that leaves its size open, unless the options have its shape. 0 takes it from the model's description
     * or metadata. An open batch has a row for each layout. */
    int model_width, model_height;
} tern_frame_input;

/* ---- Heads ---- */

/* docs/vision.md gives the outputs that each takes. */
typedef enum tern_head_family {
    TERN_HEAD_NONE = 0,
    TERN_HEAD_YOLOV5, /* Also YOLOv4 and v7. */
    TERN_HEAD_YOLOV8, /* Also YOLO11. */
    TERN_HEAD_YOLOX,
    TERN_HEAD_CENTERNET, /* Also CenterTrack. */
    TERN_HEAD_DECODED,   /* For models that choose their own boxes, such as YOLO26. */
    TERN_HEAD_RTDETR,    /* Also D-FINE, and other DETRs that score each class by itself. */
    TERN_HEAD_DETR,
    TERN_HEAD_SSD,
    TERN_HEAD_CLASS_MAP, /* For semantic segmenters. */
    TERN_HEAD_DEPTH,
    TERN_HEAD_AUTO /* From the model's description, graph or metadata. If those leave a doubt, it is refused. */
} tern_head_family;

typedef enum tern_box_units {
    TERN_UNITS_USUAL = 0, /* As the graph shows. */
    TERN_UNITS_PIXELS,    /* Of the model's input. */
    TERN_UNITS_SHARES,    /* Of its width and height, from 0 to 1. */
    TERN_UNITS_CELLS      /* As YOLOX leaves them: an offset from each cell, and the logarithm of a size in cells. */
} tern_box_units;

/* The engine's first output is then "detections", [N, max_detections, 8], whose rows are as tern_detection is, but with
 * the class as a real. Unused rows are zero. A task other than boxes adds a second: "masks", "key_points" or
 * "rotated_boxes". A class map or a depth map has only "map". A family that the model contradicts is corrected, with a
 * warning, or refused. An input that takes the picture's size, such as RT-DETR's `orig_target_sizes`, is fed by the
 * engine, and is not among its inputs. A run that meets a score outside 0 to 1 gives TERN_WRONG_RESULT. */
typedef struct tern_head {
    tern_head_family family;
    bool class_agnostic; /* Whether boxes suppress those of other classes too. */
    int class_count;     /* If not 0, the head reads so many classes, and no masks or key points. */
    /* If either of these two drops a box that passed the threshold, tern_engine_overflowed() says so. */
    int max_candidates; /* That go on to NMS. 0 is 1024, or max_detections if that is more. */
    int max_detections; /* 0 is 300, or with masks 64. */
    bool keeps_outputs; /* Whether the model's own outputs follow the head's. */
    /* For outputs that nothing else explains: their columns, as in "x1,y1,x2,y2,score/class", and the boxes' units.
     * docs/descriptions.md has the words. May be NULL. */
    const char *fields;
    tern_box_units units;
} tern_head;

/* What models of that family are trained with. With no head: stretched, RGB, from 0 to 1. TERN_HEAD_DECODED gives
 * Ultralytics' preparation, though such files come from every framework. */
tern_preparation tern_usual_preparation(tern_head_family family);

typedef enum tern_task {
    TERN_TASK_NONE = 0,
    TERN_TASK_BOXES,
    TERN_TASK_MASKS,
    TERN_TASK_KEY_POINTS,
    TERN_TASK_ROTATED_BOXES,
    TERN_TASK_CLASS_MAP,
    TERN_TASK_DEPTH
} tern_task;

/* What settled a head or a preparation. */
typedef enum tern_basis {
    TERN_BASIS_NONE = 0,
    TERN_BASIS_CALLER,
    TERN_BASIS_DESCRIPTION, /* That `tern describe` wrote into the file. */
    TERN_BASIS_METADATA,    /* That Ultralytics wrote. */
    TERN_BASIS_GRAPH,       /* The network's own arithmetic, or its exporter's names. */
    TERN_BASIS_USUAL        /* For the family that the caller named, or for a model with no head. */
} tern_basis;

/* A classifier or a re-identifier that runs on a crop of each of the head's best boxes, in the same run. The device
 * cuts the crops from the first frame input, at its full resolution, with each edge rounded to a whole pixel. The CPU
 * works only for the boxes that there are; a GPU always works for `most_boxes`.
 *
 * It adds outputs after all others. "second_stage.boxes" is int32 [N, most_boxes]: places among the detections, and
 * then -1. Each of the model's outputs follows as "second_stage.outputs.NAME", [N, most_boxes, values], with zeros for
 * -1. */
typedef struct tern_second_stage {
    const tern_model *model; /* Its one input is a picture, with a batch of 1 or an open one. */
    int most_boxes;          /* In each frame. 0 is 8. */
    const int *classes;      /* Only boxes of these classes get a crop; or with none, any do. */
    int class_count;
    /* NULL takes the model's description or metadata; or else stretches the whole box, with ImageNet's levels. */
    const tern_preparation *preparation;
    int model_width, model_height; /* As in tern_frame_input. */
} tern_second_stage;

/* The most boxes of all the rows of a batch together. */
#define TERN_MAX_CROPS 256

typedef struct tern_second_stage_info {
    int most_boxes;   /* 0 if there is no second stage. */
    int first_output; /* Which of the engine's outputs is "second_stage.boxes". */
    int value_count;  /* Of the model's first output, for one crop. */
    int width, height;
    tern_preparation preparation;
    tern_basis preparation_basis;
    bool gives_probabilities;
    bool has_classes; /* Whether that output is a list of two or more values, which may be read as classes. */
} tern_second_stage_info;

/* What a model was found to be. */
typedef struct tern_head_info {
    tern_head_family family; /* Never TERN_HEAD_AUTO. */
    tern_task task;
    int class_count; /* 0 if it cannot be known. */
    int key_point_count, max_detections;
    int width, height;            /* Of the model's input. */
    tern_preparation preparation; /* That the first frame input gets; or without one, that 8-bit frames would. */
    tern_basis head_basis, preparation_basis;

    /* How tables of boxes are read, as in tern_head. The text is empty for a head that reads maps. */
    char fields[256];
    tern_box_units units;
    bool has_columns_first; /* As in [N, columns, boxes]. */
    bool needs_nms;

    bool gives_probabilities; /* With no head: whether the first output comes from a sigmoid or a softmax. */

    tern_second_stage_info second_stage;
} tern_head_info;

typedef struct tern_vision {
    const tern_frame_input *frames;
    int frame_count;
    tern_head head;
    const tern_second_stage *second_stage; /* May be NULL. */
} tern_vision;

/* Finds what the head of `options->vision` is for this model, without creating an engine. A preparation
 * that nothing settles has TERN_BASIS_NONE here, and makes tern_engine_create() refuse frames that bring none. */
tern_status tern_model_head(const tern_model *model, const tern_engine_options *options, tern_head_info *head,
                            tern_error *error);

/* The engine owns the result. Without a head, its family and task are 0; and without frames too, all of it is. */
const tern_head_info *tern_engine_head(const tern_engine *engine);

/* ---- The names of classes ---- */

/* It is read-only, so threads may share it, and it keeps nothing of its model or file. */
typedef struct tern_labels tern_labels;

/* From a UTF-8 file with a name on each line; or if `path` is NULL, from the model's metadata `names`, which is a list
 * or a dictionary as Python or JSON writes it. A model without one, like a NULL model, names no class. A file must have
 * `class_count` names, unless that is 0. On failure *labels is NULL. */
tern_status tern_labels_load(const tern_model *model, const char *path, int class_count, tern_labels **labels,
                             tern_error *error);

/* NULL is allowed. */
void tern_labels_destroy(tern_labels *labels);

/* One more than the highest class that has a name. */
int tern_labels_count(const tern_labels *labels);

/* UTF-8 text that the labels own, or NULL if the class has no name. */
const char *tern_labels_name(const tern_labels *labels, int class_index);

/* ---- Giving frames ---- */

/* One of the buffers that the engine lends for a row of `frames[frame]`, aligned to 4096 bytes; or NULL if there is no
 * such. It lasts as long as its plan. Any thread, or a camera, may fill it while no run uses it. */
void *tern_engine_frame_buffer(const tern_engine *engine, int frame, int row, int buffer, size_t *size);

/* Makes the caller's memory one more of a row's buffers, and stores its number in `*buffer`. It is host memory, a CUDA
 * address, or as a TERN_BUFFER_HANDLE a dma-buf's descriptor, which is duplicated and needs no `device`. Memory that
 * the engine's device cannot read is refused. It is never written to. It must last until it is released, or as long
 * as its plan; but on the CPU, host memory need only be there for the runs that read it. */
tern_status tern_engine_import_frame(tern_engine *engine, int frame, int row, const tern_buffer *memory, int *buffer,
                                     tern_error *error);

/* Lets go of an imported buffer, whose number a later import may take. If runs were reading it, they are refused until
 * tern_engine_use_frame() chooses another. */
tern_status tern_engine_release_frame(tern_engine *engine, int frame, int row, int buffer, tern_error *error);

/* Has later runs read that buffer. At first they read buffer 0. It allocates nothing. */
tern_status tern_engine_use_frame(tern_engine *engine, int frame, int row, int buffer, tern_error *error);

typedef struct tern_rectangle {
    int left, top, width, height;
} tern_rectangle;

/* Has later runs prepare only this part of a frame, or with NULL all of it. It must lie within the frame. Results stay
 * in the whole frame's pixels. The last run's outputs can no longer be read. */
tern_status tern_engine_set_crop(tern_engine *engine, int frame, int row, const tern_rectangle *crop,
                                 tern_error *error);

/* A point of the model's input is at `point * scale + offset` in the frame. Pairs are x, then y. */
typedef struct tern_frame_mapping {
    float scale[2], offset[2];
    int width, height; /* Of the frame. */
} tern_frame_mapping;

tern_status tern_engine_frame_mapping(const tern_engine *engine, int frame, int row, tern_frame_mapping *mapping,
                                      tern_error *error);

/* ---- Results ----
 * They are in the pixels of the first frame input, or else of the model's input. */

/* A box is kept if it scores above `score`, and overlaps no better box by more than `overlap`. Both are from 0 to 1,
 * and one that is negative stays as it is. They start as 0.25 and 0.45, or for a head that needs no NMS, 0.25 and 1. */
tern_status tern_engine_set_thresholds(tern_engine *engine, float score, float overlap, tern_error *error);

typedef struct tern_detection {
    float box[4]; /* Left, top, right, bottom. For a rotated box, of the upright one around it. */
    float score;
    int class_index;
    float displacement[2]; /* From CenterTrack: to where the object was in the previous frame. Otherwise 0. */
} tern_detection;

/* Copies out the best boxes that the last run found in a row of the batch: `*count` of them, up to `capacity`. If that
 * leaves any out, tern_engine_overflowed() says so afterwards. The head's max_detections is always enough. */
tern_status tern_engine_detections(const tern_engine *engine, int row, tern_detection *detections, int capacity,
                                   int *count, tern_error *error);

/* In the next four, `detection` is a place in that list, and the engine must have a second stage, or that task. */

typedef struct tern_second_result {
    /* The second model's first output for this box, which the engine owns until its next run, or a change of its plans.
     * NULL if the box had no crop, since it is of another class or not among the best. */
    const float *values;
    int count;
    int class_index; /* Of the largest value; or -1, with no crop or no `has_classes`. */
    float score;     /* That class's probability, after a softmax if the model has none. */
} tern_second_result;

/* Values that are not finite give TERN_WRONG_RESULT. */
tern_status tern_engine_second_result(const tern_engine *engine, int row, int detection, tern_second_result *result,
                                      tern_error *error);

typedef struct tern_key_point {
    float x, y, score; /* The score is 1 if the model gives none. */
} tern_key_point;

/* `capacity` is at least the head's key_point_count. */
tern_status tern_engine_key_points(const tern_engine *engine, int row, int detection, tern_key_point *points,
                                   int capacity, tern_error *error);

typedef struct tern_rotated_box {
    float x, y, width, height; /* Its centre and size. */
    float angle;               /* In radians, from the x axis towards the y axis. */
} tern_rotated_box;

tern_status tern_engine_rotated_box(const tern_engine *engine, int row, int detection, tern_rotated_box *box,
                                    tern_error *error);

/* Stores 1 or 0 for each pixel of the frame, in rows with no gaps, and in `*area` how many are 1. Either place may be
 * NULL. The device makes a mask at the model's own resolution, and this call enlarges it. */
tern_status tern_engine_mask(const tern_engine *engine, int row, int detection, uint8_t *pixels, size_t size,
                             size_t *area, tern_error *error);

/* Stores the class or the depth of each pixel of the frame, likewise. Pixels that the model did not see get -1. */
tern_status tern_engine_pixel_map(const tern_engine *engine, int row, float *values, size_t count, tern_error *error);

#ifdef __cplusplus
}
#endif

#endif
