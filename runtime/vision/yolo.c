/* The YOLO families. Each has a row for every box; they differ in its fields, and in who decodes it. */
#include "vision/families.h"

enum { FINEST_STRIDE = 8 };

/* The fields that come before the classes. */
enum { BOX_ALONE = 4, BOX_AND_OBJECTNESS = 5 };

/* The first output, if it has at least one class after `fields`, along `axis`. Boxes outnumber fields, but on tiny
 * inputs. */
static bool has_rows(const tern_head_source *s, int axis, int fields) {
    const tern_value *x = s->outputs[0];
    if (tern_rank(x) != 3 || !tern_is_real(x) || x->count || !tern_elements(x)) return false;
    int64_t boxes = tern_dim(x, 3 - axis);
    return tern_dim(x, axis) >= fields + tern_max(s->head->class_count, 1) + s->extra_fields &&
           (boxes > tern_dim(x, axis) || tern_coarsest_stride(s, boxes) ||
            (boxes % 3 == 0 && tern_coarsest_stride(s, boxes / 3)));
}

/* Only the best rows are decoded. Returns their boxes' four fields, and their positions. */
static tern_value *best_rows(const tern_head_source *s, tern_value *rows, int first_class, tern_candidates *c,
                             tern_value **positions) {
    tern_graph *g = s->graph;
    tern_value *objectness = first_class == BOX_AND_OBJECTNESS ? tern_fields(g, rows, BOX_ALONE, 1) : NULL;
    *positions = tern_choose_rows(s, rows, first_class, objectness, c);
    return tern_rows_at(g, tern_fields(g, rows, 0, 4), *positions);
}

static tern_candidates decode_centred(const tern_head_source *s, tern_value *rows, int first_class) {
    tern_candidates c = {0};
    tern_value *positions, *best = best_rows(s, rows, first_class, &c, &positions);
    c.boxes = tern_corners_around(s->graph, tern_fields(s->graph, best, 0, 2), tern_fields(s->graph, best, 2, 2));
    return c;
}

/* A common export of YOLOv4: corners from 0 to 1, [N, boxes, 1, 4], and then scores, [N, boxes, classes]. */
static bool has_boxes_apart(const tern_head_source *s) {
    if (s->output_count != 2) return false;
    const tern_value *boxes = s->outputs[0], *scores = s->outputs[1];
    return tern_rank(scores) == 3 && tern_is_real(boxes) && tern_is_real(scores) && tern_elements(scores) &&
           tern_dim(scores, 2) >= s->head->class_count &&
           tern_shape_equal(&boxes->shape, &TERN_SHAPE(tern_dim(scores, 0), tern_dim(scores, 1), 1, 4));
}

static bool fits_yolov5(const tern_head_source *s) {
    return has_boxes_apart(s) || (has_rows(s, 2, BOX_AND_OBJECTNESS) && !tern_is_raw(s->outputs[0]));
}

static tern_candidates decode_yolov5(const tern_head_source *s) {
    tern_graph *g = s->graph;
    if (!has_boxes_apart(s)) return decode_centred(s, s->outputs[0], BOX_AND_OBJECTNESS);
    tern_candidates c = {0};
    tern_value *positions = tern_choose_rows(s, s->outputs[1], 0, NULL, &c);
    c.boxes = tern_in_pixels(s, tern_rows_at(g, tern_pick(g, s->outputs[0], 2, 0), positions));
    return c;
}

static bool fits_yolov8(const tern_head_source *s) { return has_rows(s, 1, BOX_ALONE); }

static tern_candidates decode_yolov8(const tern_head_source *s) {
    return decode_centred(s, tern_swap_axes(s->graph, s->outputs[0], 1, 2), BOX_ALONE);
}

static bool fits_yolox(const tern_head_source *s) {
    return has_rows(s, 2, BOX_AND_OBJECTNESS) && tern_coarsest_stride(s, tern_dim(s->outputs[0], 1));
}

/* For each box: its cell's column and row, and the stride. */
static tern_value *grid_table(const tern_head_source *s, int64_t boxes) {
    float *next;
    tern_value *table = tern_new_table(s->graph, TERN_SHAPE(1, boxes, 3), &next);
    for (int stride = FINEST_STRIDE; stride <= tern_coarsest_stride(s, boxes); stride *= 2) {
        TERN_EACH_INDEX (cell, &TERN_SHAPE(tern_divide_up(s->height, stride), tern_divide_up(s->width, stride))) {
            *next++ = (float)cell.at[1];
            *next++ = (float)cell.at[0];
            *next++ = (float)stride;
        }
    }
    return table;
}

static tern_candidates decode_yolox(const tern_head_source *s) {
    tern_graph *g = s->graph;
    tern_candidates c = {0};
    tern_value *positions, *best = best_rows(s, s->outputs[0], BOX_AND_OBJECTNESS, &c, &positions);
    tern_value *cells = tern_rows_at(g, grid_table(s, tern_dim(s->outputs[0], 1)), positions);
    tern_value *stride = tern_fields(g, cells, 2, 1);
    c.boxes = tern_corners_around(
        g, tern_mul(g, tern_add(g, tern_fields(g, best, 0, 2), tern_fields(g, cells, 0, 2)), stride),
        tern_mul(g, tern_unary(g, TERN_FN_EXP, tern_fields(g, best, 2, 2)), stride));
    return c;
}

const tern_family tern_yolov5 = {"yolov5", "N x boxes x (5 + classes), with the boxes in pixels", fits_yolov5,
                                 decode_yolov5, true};
const tern_family tern_yolov8 = {"yolov8", "N x (4 + classes) x boxes", fits_yolov8, decode_yolov8, true};
const tern_family tern_yolox = {"yolox", "N x cells x (5 + classes), with a row for each cell at strides 8, 16 and 32",
                                fits_yolox, decode_yolox, true};
