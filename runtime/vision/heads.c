/* What all heads share: the thresholds, NMS, and the way back to the frame's pixels. */
#include "vision/families.h"

#include <math.h>

static const tern_family *const families[] = {[TERN_HEAD_YOLOV5] = &tern_yolov5,
                                              [TERN_HEAD_YOLOV8] = &tern_yolov8,
                                              [TERN_HEAD_YOLOX] = &tern_yolox,
                                              [TERN_HEAD_CENTERNET] = &tern_centernet,
                                              [TERN_HEAD_DECODED] = &tern_decoded};

const char *tern_head_name(tern_head_family family) {
    return family && (unsigned)family < TERN_COUNT(families) ? families[family]->name : NULL;
}

static _Noreturn void refuse_head(const tern_head_source *s) {
    char shapes[512] = "", others[128] = "";
    for (int i = 0; i < s->output_count; i++)
        tern_append(shapes, sizeof shapes, "%s%s", i ? ", " : "", TERN_SHAPE_OF(s->outputs[i]));
    for (int family = TERN_HEAD_YOLOV5; family < TERN_COUNT(families); family++)
        if (families[family]->fits(s))
            tern_append(others, sizeof others, "%s'%s'", *others ? " or " : "", families[family]->name);
    const tern_family *own = families[s->head->family];
    tern_refuse(s->graph->job, "the head '%s' takes %s, but the model gives %s%s for an input of %lldx%lld. %s%s%s",
                own->name, own->takes, shapes, tern_is_raw(s->outputs[0]) ? ", straight from its convolutions," : "",
                (long long)s->height, (long long)s->width, *others ? "The head " : "No head", others,
                *others ? " would fit"
                        : " fits; export it with its boxes decoded, or name other tensors as the outputs");
}

/* Each class moves to a square of its own, so that one pass of NMS serves all. The squares lie in a grid, which keeps
 * the coordinates small and so precise. */
static tern_value *apart_by_class(const tern_head_source *s, const tern_candidates *c) {
    enum { SQUARES_ACROSS = 16 };
    tern_graph *g = s->graph;
    double side = (double)tern_max(s->height, s->width);
    tern_value *row = tern_unary(g, TERN_FN_FLOOR, tern_with(g, TERN_FN_MUL, c->classes, 1.0 / SQUARES_ACROSS));
    tern_value *square =
        tern_join_fields(g, tern_sub(g, c->classes, tern_with(g, TERN_FN_MUL, row, SQUARES_ACROSS)), row);
    return tern_add(g, tern_clip(g, c->boxes, -side, 2 * side),
                    tern_with(g, TERN_FN_MUL, tern_join_fields(g, square, square), 4 * side));
}

/* For rows of tern_detection's fields. */
static tern_value *in_frame_pixels(const tern_head_source *s, tern_value *rows) {
    tern_graph *g = s->graph;
    tern_shape shape = TERN_SHAPE(s->batch, 1, TERN_DETECTION_FIELDS);
    float *gain, *shift, *low, *high;
    tern_value *gains = tern_new_table(g, shape, &gain);
    tern_value *shifts = tern_new_table(g, shape, &shift);
    tern_value *lows = tern_new_table(g, shape, &low);
    tern_value *highs = tern_new_table(g, shape, &high);
    const tern_image_params plain = {.size = {(int)s->height, (int)s->width}, .step = {1, 1}};
    TERN_EACH_INDEX (index, &shape) {
        const tern_image_params *image = s->rows ? &s->rows[index.at[0]] : &plain;
        int axis = index.at[2] % 2 == 0; /* Boxes have x first. */
        bool is_corner = index.at[2] < 4;
        *gain++ = is_corner || index.at[2] >= 6 ? image->step[axis] : 1;
        *shift++ = is_corner ? (float)image->corner[axis] : 0;
        *low++ = is_corner ? 0 : -INFINITY;
        *high++ = is_corner ? (float)image->size[axis] : INFINITY;
    }
    return tern_apply(g, TERN_FN_CLAMP, tern_mul(g, tern_sub(g, rows, shifts), gains), lows, highs);
}

static void watch_for_overflow(tern_graph *g, const tern_candidates *c, tern_value *threshold) {
    if (tern_dim(c->all_scores, 1) == tern_dim(c->scores, 1)) return;
    tern_value *passing = tern_cast(g, tern_less(g, threshold, c->all_scores), TERN_FLOAT32);
    tern_value *most = tern_reduce(g, tern_reduce(g, passing, TERN_REDUCE_SUM, 1), TERN_REDUCE_MAX, 0);
    tern_note_overflow(
        g, tern_less(g, tern_real(g, (double)tern_dim(c->scores, 1)), tern_reshape(g, most, TERN_SHAPE(1))));
}

/* A box with a NaN for a corner gets a score that no threshold passes. */
static tern_value *scores_of_sound_boxes(tern_graph *g, const tern_candidates *c) {
    tern_value *corner = tern_pick(g, tern_reduce(g, c->boxes, TERN_REDUCE_MAX, 2), 2, 0);
    return tern_where(g, tern_binary(g, TERN_FN_EQUAL, corner, corner), c->scores, tern_real(g, -INFINITY));
}

tern_value *tern_add_head(const tern_head_source *s) {
    tern_graph *g = s->graph;
    const tern_head *head = s->head;
    if (!tern_head_name(head->family) || head->class_count < 0 || head->max_candidates < 0 || head->max_detections < 0)
        tern_stop(g->job, TERN_INVALID_ARGUMENT,
                  "the head's family is not a tern_head_family, or one of its counts is negative");
    if (!families[head->family]->fits(s)) refuse_head(s);
    g->origin = TERN_HEAD_STEP;
    tern_candidates c = families[head->family]->decode(s);
    int64_t count = tern_dim(c.scores, 1);
    int64_t limit = head->max_detections ? head->max_detections : 300;
    if (tern_dim(c.scores, 0) != s->batch)
        tern_refuse(g->job, "the model takes %lld images, but gives boxes for %lld", (long long)s->batch,
                    (long long)tern_dim(c.scores, 0));

    tern_port_role role = {.kind = TERN_PORT_THRESHOLDS,
                           .initial = {0.25F, head->family >= TERN_HEAD_CENTERNET ? 1 : 0.45F},
                           .class_count = (int)c.class_count};
    tern_value *thresholds = tern_graph_own_input(g, role, TERN_FLOAT32, 2);
    tern_value *least_score = tern_slice(g, thresholds, 0, 0, 1, 1);
    watch_for_overflow(g, &c, least_score);
    tern_value *inputs[] = {tern_unsqueeze(g, head->class_agnostic ? c.boxes : apart_by_class(s, &c), 1),
                            tern_unsqueeze(g, scores_of_sound_boxes(g, &c), 1), tern_slice(g, thresholds, 0, 1, 1, 1),
                            least_score};
    tern_params params = {.nms = {(int)tern_min(limit, count)}};
    tern_value *kept =
        tern_pick(g, tern_graph_add(g, TERN_OP_NMS, &params, inputs, TERN_COUNT(inputs))->outputs[0], 1, 0);

    tern_value *columns[] = {c.boxes, tern_unsqueeze(g, c.scores, 2), c.classes,
                             c.displacements ? c.displacements
                                             : tern_broadcast(g, tern_real(g, 0), TERN_SHAPE(s->batch, count, 2))};
    tern_value *rows = in_frame_pixels(s, tern_rows_at(g, tern_concat(g, columns, TERN_COUNT(columns), 2), kept));
    rows = tern_where(g, tern_unsqueeze(g, tern_less(g, kept, tern_integer(g, 0)), 2), tern_real(g, 0), rows);
    if (limit <= count) return rows;
    return TERN_EMIT(g, TERN_OP_PAD, (&(tern_params){.pad = {.after = {0, (int)(limit - count)}}}), rows,
                     tern_reshape(g, tern_real(g, 0), TERN_SHAPE(1)));
}
