/* Which column of which output holds each field of a detector's boxes, and how that is written as text.
 *
 * Outputs are tables with a row for each box. The text lists their columns, with a slash between two outputs:
 *
 *     cx,cy,w,h,score,classes:80          YOLOv5's one table
 *     class/x1,y1,x2,y2/score             RT-DETR's three outputs
 *     _/x1,y1,x2,y2,_:2,score             an output and two columns that are ignored */
#ifndef TERN_VISION_FIELDS_H
#define TERN_VISION_FIELDS_H

#include "graph/graph.h"

/* Each has its x ahead of its y, and the four of a box are in a row. */
typedef enum tern_field {
    TERN_FIELD_X1,
    TERN_FIELD_Y1,
    TERN_FIELD_X2,
    TERN_FIELD_Y2,
    TERN_FIELD_CENTRE_X,
    TERN_FIELD_CENTRE_Y,
    TERN_FIELD_WIDTH,
    TERN_FIELD_HEIGHT,
    TERN_FIELD_SCORE,         /* Beside a score for each class it is the objectness, and multiplies them. */
    TERN_FIELD_CLASS,         /* A class's number. */
    TERN_FIELD_IMAGE,         /* Which image of the batch, in a table that has the boxes of all. */
    TERN_FIELD_CLASS_SCORES,  /* One for each class, from 0 to 1. */
    TERN_FIELD_LOGITS,        /* One for each class, ahead of a sigmoid; or with a background, ahead of a softmax. */
    TERN_FIELD_BACKGROUND,    /* Next to either of those. If it comes first, classes are numbered from 1. */
    TERN_FIELD_ANGLE,         /* In radians. */
    TERN_FIELD_MASK,          /* The coefficients of the prototypes. */
    TERN_FIELD_POINTS,        /* x and y for each key point. */
    TERN_FIELD_SCORED_POINTS, /* x, y and a score for each. */
    TERN_FIELD_COUNT
} tern_field;

/* Neighbouring columns of one output. A field that is absent has a count of 0. */
typedef struct tern_columns {
    int output;
    int first;
    int count;
} tern_columns;

enum { TERN_MOST_TABLES = 16, TERN_MOST_COLUMNS = 1 << 16 };

typedef struct tern_fields {
    tern_columns of[TERN_FIELD_COUNT];
    int widths[TERN_MOST_TABLES]; /* The columns of each output, or 0 if it has no field. */
    tern_box_units units;
    bool has_columns_first; /* It matters only for a table with as many rows as columns. */
    bool needs_nms;
} tern_fields;

/* Whether the family reads tables of boxes, rather than maps. */
static inline bool tern_family_has_fields(tern_head_family family) {
    return family >= TERN_HEAD_YOLOV5 && family <= TERN_HEAD_SSD && family != TERN_HEAD_CENTERNET;
}

static inline bool tern_has_field(const tern_fields *fields, tern_field field) {
    return fields->of[field].count > 0;
}

static inline void tern_place_field(tern_fields *fields, tern_field field, int output, int64_t first, int64_t count) {
    fields->of[field] = (tern_columns){output, (int)first, (int)count};
}

/* Places the four fields of a box side by side. `first_field` is TERN_FIELD_X1 or TERN_FIELD_CENTRE_X. */
void tern_place_box(tern_fields *fields, tern_field first_field, int output, int64_t first_column);

/* Where the box's first x is. */
tern_columns tern_box_start(const tern_fields *fields);

/* TERN_FIELD_CLASS_SCORES or TERN_FIELD_LOGITS, whichever is there; or columns with a count of 0. */
tern_columns tern_class_columns(const tern_fields *fields);

/* A mask's coefficients, key points or an angle; or columns with a count of 0. */
tern_columns tern_extra_columns(const tern_fields *fields);

tern_task tern_task_of(const tern_fields *fields);
int tern_key_point_count(const tern_fields *fields);

const char *tern_field_name(tern_field field);

/* Fills in the columns and the widths. Returns NULL, or what is wrong with the text. */
const char *tern_parse_fields(tern_job *job, const char *text, tern_fields *fields);

void tern_write_fields(const tern_fields *fields, char *text, size_t capacity);

#endif
