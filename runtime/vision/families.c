/* Matches a model's outputs, by their shapes and names, to the columns that a family of detectors usually has. Each
 * place_...() function that returns a bool tries one such layout, and says whether the outputs fit it. */
#include "vision/families.h"

#include <string.h>

enum { BOX_COLUMNS = 4 };

const char *tern_family_takes(tern_head_family family) {
    static const char *const texts[] = {
        [TERN_HEAD_YOLOV5] = "N x boxes x (5 + classes), with the boxes in pixels",
        [TERN_HEAD_YOLOV8] = "N x (4 + classes) x boxes",
        [TERN_HEAD_YOLOX] = "N x cells x (5 + classes), with a row for each cell at strides 8, 16 and 32",
        [TERN_HEAD_CENTERNET] = "a heat map N x classes x H x W, then two or three maps N x 2 x H x W",
        [TERN_HEAD_DECODED] = "a table of 5 to 7 columns, or outputs of boxes (4 columns), scores and classes",
        [TERN_HEAD_RTDETR] = "centres and sizes from 0 to 1, and a score for each class",
        [TERN_HEAD_DETR] = "centres and sizes from 0 to 1, and logits that end with no object",
        [TERN_HEAD_SSD] = "corners from 0 to 1, and scores that start with the background",
        [TERN_HEAD_CLASS_MAP] = "scores N x classes x H x W, or integers N x H x W",
        [TERN_HEAD_DEPTH] = "a map N x H x W, or N x 1 x H x W"};
    return texts[family];
}

int tern_coarsest_stride(const tern_head_source *source, int64_t cells) {
    for (int stride = 8; stride <= 128 && cells > 0; stride *= 2) {
        cells -= tern_divide_up(source->height, stride) * tern_divide_up(source->width, stride);
        if (cells == 0) {
            return stride;
        }
    }
    return 0;
}

bool tern_output_is_named(const tern_head_source *source, int output, const char *part) {
    return strcasestr(source->names[output], part) != NULL;
}

bool tern_has_output_named(const tern_head_source *source, const char *part) {
    for (int output = 0; output < source->output_count; output++) {
        if (tern_output_is_named(source, output, part)) {
            return true;
        }
    }
    return false;
}

bool tern_is_pytorch_ssd(const tern_head_source *source) {
    return source->output_count == 2 && strcmp(source->names[0], "scores") == 0 &&
           strcmp(source->names[1], "boxes") == 0;
}

tern_meaning tern_meaning_of(const tern_head_source *source, const tern_value *value) {
    source->tracer->choice = 0;
    return tern_trace(source->tracer, value, (tern_index){0}).meaning;
}

tern_value *tern_find_prototypes(const tern_head_source *source) {
    if (source->output_count != 2 || tern_rank(source->outputs[0]) != 3) {
        return NULL;
    }
    tern_value *maps = source->outputs[1];
    if (tern_rank(maps) != 4 || !tern_is_real(maps) || maps->count || tern_elements(maps) == 0) {
        return NULL;
    }
    bool has_proportions = tern_dim(maps, 2) * source->width == tern_dim(maps, 3) * source->height;
    return tern_dim(maps, 0) == source->batch && has_proportions ? maps : NULL;
}

tern_box_table tern_table_of(const tern_head_source *source, const tern_fields *fields, int output) {
    if (output >= source->output_count) {
        return (tern_box_table){0};
    }
    tern_table_size size = {
        .batch = source->batch, .columns = fields->widths[output], .prefers_columns_first = fields->has_columns_first};
    int box_output = tern_box_start(fields).output;
    if (output != box_output) {
        size.rows = tern_table_of(source, fields, box_output).rows;
    }
    return tern_find_table(source->outputs[output], size);
}

/* ---- One table with a score for each class ---- */

static int table_count(const tern_head_source *source) {
    return (int)tern_min(source->output_count, TERN_MOST_TABLES);
}

static int64_t last_dim(const tern_value *value) {
    return tern_dim(value, tern_rank(value) - 1);
}

/* Whether it is reals [N, rows, columns] or [N, columns, rows], of a fixed size. */
static bool is_batch_of_tables(const tern_value *value) {
    return tern_rank(value) == 3 && tern_is_real(value) && !value->count && tern_elements(value) > 0;
}

/* Boxes outnumber columns, except on tiny inputs. There the rows must be the grid's cells, or YOLOv5's three anchors in
 * each. */
static bool may_be_boxes(const tern_head_source *source, int64_t rows, int64_t columns) {
    return rows > columns || tern_coarsest_stride(source, rows) ||
           (rows % 3 == 0 && tern_coarsest_stride(source, rows / 3));
}

/* One table, whose row is:  cx  cy  w  h  [objectness]  classes...  [extras...] */
static bool place_yolo_row(const tern_head_source *source, bool has_objectness, tern_extras extras,
                           tern_fields *fields) {
    const tern_value *table = source->outputs[0];
    if (!is_batch_of_tables(table)) {
        return false;
    }
    int64_t columns = tern_dim(table, fields->has_columns_first ? 1 : 2);
    int64_t rows = tern_dim(table, fields->has_columns_first ? 2 : 1);
    int64_t first_class = has_objectness ? BOX_COLUMNS + 1 : BOX_COLUMNS;
    int64_t first_extra = columns - extras.columns;
    if (first_extra <= first_class || columns > TERN_MOST_COLUMNS || !may_be_boxes(source, rows, columns)) {
        return false;
    }
    fields->widths[0] = (int)columns;
    tern_place_box(fields, TERN_FIELD_CENTRE_X, 0, 0);
    tern_place_field(fields, TERN_FIELD_SCORE, 0, BOX_COLUMNS, first_class - BOX_COLUMNS);
    tern_place_field(fields, TERN_FIELD_CLASS_SCORES, 0, first_class, first_extra - first_class);
    if (extras.columns) {
        tern_place_field(fields, extras.field, 0, first_extra, extras.columns);
    }
    return true;
}

/* A common export of YOLOv4: corners from 0 to 1, [N, boxes, 1, 4], and then scores, [N, boxes, classes]. */
static bool place_yolov4_pair(const tern_head_source *source, tern_fields *fields) {
    if (source->output_count != 2 || !is_batch_of_tables(source->outputs[1])) {
        return false;
    }
    const tern_value *scores = source->outputs[1];
    tern_shape box_shape = TERN_SHAPE(tern_dim(scores, 0), tern_dim(scores, 1), 1, BOX_COLUMNS);
    if (!tern_shape_equal(&source->outputs[0]->shape, &box_shape)) {
        return false;
    }
    fields->units = TERN_UNITS_SHARES;
    fields->widths[0] = BOX_COLUMNS;
    fields->widths[1] = (int)last_dim(scores);
    tern_place_box(fields, TERN_FIELD_X1, 0, 0);
    tern_place_field(fields, TERN_FIELD_CLASS_SCORES, 1, 0, last_dim(scores));
    return true;
}

/* ---- Models that choose their own boxes ---- */

static bool is_table_of(const tern_value *value, int64_t least_columns, int64_t most_columns) {
    bool is_table = tern_is_real(value) && tern_rank(value) >= 2 && tern_rank(value) <= 3 && tern_elements(value) > 0;
    return is_table && last_dim(value) >= least_columns && last_dim(value) <= most_columns;
}

static bool has_a_value_for_each_row(const tern_value *output, const tern_value *table) {
    return tern_elements(output) * last_dim(table) == tern_elements(table);
}

/* How strongly an output that has a value for each box claims to be the scores. */
typedef enum claim { NO_CLAIM, NAMED_AS_CLASSES, IS_REAL, NAMED_AS_SCORES } claim;

static claim claim_of(const tern_head_source *source, int output) {
    if (!tern_is_real(source->outputs[output])) {
        return NO_CLAIM;
    }
    if (tern_output_is_named(source, output, "score") || tern_output_is_named(source, output, "conf")) {
        return NAMED_AS_SCORES;
    }
    bool is_named_as_classes =
        tern_output_is_named(source, output, "class") || tern_output_is_named(source, output, "label");
    return is_named_as_classes ? NAMED_AS_CLASSES : IS_REAL;
}

static void place_whole_output(tern_fields *fields, tern_field field, int output) {
    fields->widths[output] = 1;
    tern_place_field(fields, field, output, 0, 1);
}

/* The classes are the last output with a value for each row that is no other field yet. */
static void place_classes_apart(const tern_head_source *source, const tern_value *table, tern_fields *fields) {
    for (int output = table_count(source) - 1; output >= 0; output--) {
        if (fields->widths[output] == 0 && has_a_value_for_each_row(source->outputs[output], table)) {
            place_whole_output(fields, TERN_FIELD_CLASS, output);
            return;
        }
    }
}

/* The scores are the first output with the strongest claim. */
static bool place_separate_outputs(const tern_head_source *source, tern_fields *fields) {
    int boxes = 0;
    while (boxes < table_count(source) && !is_table_of(source->outputs[boxes], BOX_COLUMNS, BOX_COLUMNS)) {
        boxes++;
    }
    int scores = -1;
    claim strongest = NO_CLAIM;
    for (int output = 0; output < table_count(source) && boxes < table_count(source); output++) {
        bool fits = has_a_value_for_each_row(source->outputs[output], source->outputs[boxes]);
        if (fits && claim_of(source, output) > strongest) {
            strongest = claim_of(source, output);
            scores = output;
        }
    }
    if (scores < 0) {
        return false;
    }
    fields->widths[boxes] = BOX_COLUMNS;
    tern_place_box(fields, TERN_FIELD_X1, boxes, 0);
    place_whole_output(fields, TERN_FIELD_SCORE, scores);
    place_classes_apart(source, source->outputs[boxes], fields);
    return true;
}

/* Separate outputs of boxes, scores and classes; or one table, whose row is one of:
 *
 *     x1  y1  x2  y2  score                         Any classes are another output.
 *     x1  y1  x2  y2  score  class  [extras...]     With an angle, the box is cx, cy, w, h.
 *     image  x1  y1  x2  y2  class  score           YOLOv7's. */
static bool place_decoded(const tern_head_source *source, tern_extras extras, tern_fields *fields) {
    enum { SCORE = BOX_COLUMNS, CLASS };
    enum { CLASSLESS_COLUMNS = 5, PLAIN_COLUMNS = 6, YOLOV7_COLUMNS = 7 };
    if (extras.columns == 0 && place_separate_outputs(source, fields)) {
        return true;
    }
    const tern_value *table = source->outputs[0];
    int64_t with_extras = PLAIN_COLUMNS + extras.columns;
    int64_t least_columns = extras.columns ? with_extras : CLASSLESS_COLUMNS;
    int64_t most_columns = extras.columns ? with_extras : YOLOV7_COLUMNS;
    if (!is_table_of(table, least_columns, most_columns)) {
        return false;
    }
    fields->widths[0] = (int)last_dim(table);
    if (extras.columns == 0 && last_dim(table) == YOLOV7_COLUMNS) {
        tern_place_field(fields, TERN_FIELD_IMAGE, 0, 0, 1);
        tern_place_box(fields, TERN_FIELD_X1, 0, 1);
        tern_place_field(fields, TERN_FIELD_CLASS, 0, 1 + BOX_COLUMNS, 1);
        tern_place_field(fields, TERN_FIELD_SCORE, 0, 2 + BOX_COLUMNS, 1);
        return true;
    }
    bool is_rotated = extras.columns && extras.field == TERN_FIELD_ANGLE;
    tern_place_box(fields, is_rotated ? TERN_FIELD_CENTRE_X : TERN_FIELD_X1, 0, 0);
    tern_place_field(fields, TERN_FIELD_SCORE, 0, SCORE, 1);
    if (last_dim(table) > CLASSLESS_COLUMNS) {
        tern_place_field(fields, TERN_FIELD_CLASS, 0, CLASS, 1);
    } else {
        place_classes_apart(source, table, fields); /* As mmdeploy gives them. */
    }
    if (extras.columns) {
        tern_place_field(fields, extras.field, 0, PLAIN_COLUMNS, extras.columns);
    }
    return true;
}

/* ---- The DETRs and SSD ---- */

/* Whether two outputs are boxes and their scores. Among more than two outputs, or with four classes, only the names can
 * tell. */
static bool are_pair(const tern_head_source *source, int boxes, int scores) {
    const tern_value *list = source->outputs[scores];
    if (boxes == scores || !is_batch_of_tables(source->outputs[boxes]) || !is_batch_of_tables(list)) {
        return false;
    }
    tern_shape box_shape = TERN_SHAPE(tern_dim(list, 0), tern_dim(list, 1), BOX_COLUMNS);
    if (!tern_shape_equal(&source->outputs[boxes]->shape, &box_shape)) {
        return false;
    }
    bool has_scores_name =
        tern_output_is_named(source, scores, "logit") || tern_output_is_named(source, scores, "score");
    bool are_named = tern_output_is_named(source, boxes, "box") && has_scores_name;
    return are_named || (source->output_count == 2 && last_dim(list) != BOX_COLUMNS);
}

static bool are_logits(const tern_head_source *source, int output) {
    tern_meaning meaning = tern_meaning_of(source, source->outputs[output]);
    return meaning == TERN_MEANS_RAW || (meaning != TERN_MEANS_SCORE && !tern_output_is_named(source, output, "score"));
}

/* SSD has its background before the classes, DETR has it after them, and RT-DETR has none. */
static bool place_pair_of(const tern_head_source *source, tern_head_family family, int boxes, int scores,
                          tern_fields *fields) {
    int64_t columns = last_dim(source->outputs[scores]);
    int64_t classes = family == TERN_HEAD_RTDETR ? columns : columns - 1;
    fields->units = TERN_UNITS_SHARES;
    fields->widths[boxes] = BOX_COLUMNS;
    fields->widths[scores] = (int)columns;
    tern_place_box(fields, family == TERN_HEAD_SSD ? TERN_FIELD_X1 : TERN_FIELD_CENTRE_X, boxes, 0);
    tern_field list = are_logits(source, scores) ? TERN_FIELD_LOGITS : TERN_FIELD_CLASS_SCORES;
    bool has_background_first = family == TERN_HEAD_SSD;
    tern_place_field(fields, list, scores, has_background_first ? 1 : 0, classes);
    tern_place_field(fields, TERN_FIELD_BACKGROUND, scores, has_background_first ? 0 : classes, columns - classes);
    return classes > 0 && columns <= TERN_MOST_COLUMNS;
}

static bool place_pair(const tern_head_source *source, tern_head_family family, tern_fields *fields) {
    for (int boxes = 0; boxes < table_count(source); boxes++) {
        for (int scores = 0; scores < table_count(source); scores++) {
            if (are_pair(source, boxes, scores)) {
                return place_pair_of(source, family, boxes, scores, fields);
            }
        }
    }
    return false;
}

/* Ultralytics gives one table, in which the box is followed by a score for each class, or by a score and the class. */
static bool place_query_table(const tern_head_source *source, tern_fields *fields) {
    tern_value *output = source->outputs[0];
    if (source->output_count != 1 || !is_batch_of_tables(output) || last_dim(output) <= BOX_COLUMNS ||
        tern_coarsest_stride(source, last_dim(output))) {
        return false;
    }
    tern_box_table table = tern_table_along(output, source->batch, 1);
    if (!table.value) {
        return false;
    }
    fields->units = TERN_UNITS_SHARES;
    fields->widths[0] = (int)table.columns;
    tern_place_box(fields, TERN_FIELD_CENTRE_X, 0, 0);
    bool ends_with_score = tern_trace_column(source->tracer, &table, table.columns - 1).meaning == TERN_MEANS_SCORE;
    if (table.columns == BOX_COLUMNS + 2 && !ends_with_score) {
        tern_place_field(fields, TERN_FIELD_SCORE, 0, BOX_COLUMNS, 1);
        tern_place_field(fields, TERN_FIELD_CLASS, 0, BOX_COLUMNS + 1, 1);
    } else {
        tern_place_field(fields, TERN_FIELD_CLASS_SCORES, 0, BOX_COLUMNS, table.columns - BOX_COLUMNS);
    }
    return true;
}

bool tern_usual_fields(const tern_head_source *source, tern_head_family family, tern_extras extras,
                       tern_fields *fields) {
    bool chooses_boxes = family == TERN_HEAD_DECODED || family == TERN_HEAD_RTDETR || family == TERN_HEAD_DETR;
    *fields = (tern_fields){.units = family == TERN_HEAD_YOLOX ? TERN_UNITS_CELLS : TERN_UNITS_PIXELS,
                            .has_columns_first = family == TERN_HEAD_YOLOV8,
                            .needs_nms = !chooses_boxes};
    switch (family) {
    case TERN_HEAD_YOLOV5:
        return place_yolov4_pair(source, fields) || place_yolo_row(source, true, extras, fields);
    case TERN_HEAD_YOLOV8:
        return place_yolo_row(source, false, extras, fields);
    case TERN_HEAD_YOLOX:
        return place_yolo_row(source, true, extras, fields) &&
               tern_coarsest_stride(source, tern_dim(source->outputs[0], 1));
    case TERN_HEAD_DECODED:
        return place_decoded(source, extras, fields);
    case TERN_HEAD_RTDETR:
        return place_pair(source, family, fields) || place_query_table(source, fields);
    case TERN_HEAD_DETR:
    case TERN_HEAD_SSD:
        return place_pair(source, family, fields);
    default:
        return false;
    }
}
