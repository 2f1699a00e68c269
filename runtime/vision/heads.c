/* What all heads share: the thresholds, NMS, and the way back to the frame's pixels. */
#include "vision/candidates.h"

#include <math.h>

/* Each class moves to a square of its own, so that one pass of NMS serves all. The squares lie in a grid, which keeps
 * the coordinates small and so precise. */
static tern_value *apart_by_class(const tern_head_source *s, const tern_candidates *c) {
    enum { SQUARES_ACROSS = 16, LEAST_MARGIN = 1024 }; /* A YOLO's box may reach nearly that far past a small input. */
    tern_graph *g = s->graph;
    double side = (double)tern_max(s->height, s->width);
    double margin = fmax(side, LEAST_MARGIN);
    tern_value *row = tern_unary(g, TERN_FN_FLOOR, tern_with(g, TERN_FN_MUL, c->classes, 1.0 / SQUARES_ACROSS));
    tern_value *square =
        tern_join_columns(g, tern_sub(g, c->classes, tern_with(g, TERN_FN_MUL, row, SQUARES_ACROSS)), row);
    return tern_add(g, tern_clip(g, c->boxes, -margin, side + margin),
                    tern_with(g, TERN_FN_MUL, tern_join_columns(g, square, square), 2 * (side + margin)));
}

static void watch_for_overflow(tern_graph *g, const tern_candidates *c, tern_value *threshold) {
    if (tern_dim(c->all_scores, 1) == tern_dim(c->scores, 1)) {
        return;
    }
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

/* The positions among the candidates, [N, limit], filled up with -1. */
static tern_value *suppress(const tern_head_source *s, tern_candidates c, int64_t limit) {
    tern_graph *g = s->graph;
    tern_port_role role = {.kind = TERN_PORT_THRESHOLDS, .initial = {0.25F, s->info.needs_nms ? 0.45F : 1}};
    tern_value *thresholds = tern_graph_own_input(g, role, TERN_FLOAT32, 2);
    tern_value *least_score = tern_slice(g, thresholds, 0, 0, 1, 1);
    tern_value *overlap = tern_slice(g, thresholds, 0, 1, 1, 1);
    watch_for_overflow(g, &c, least_score);
    if (s->info.task == TERN_TASK_ROTATED_BOXES) {
        c.scores = tern_suppress_rotated(s, &c, overlap);
        overlap = tern_reshape(g, tern_real(g, 1), TERN_SHAPE(1));
    }
    tern_value *inputs[] = {tern_unsqueeze(g, s->head->class_agnostic ? c.boxes : apart_by_class(s, &c), 1),
                            tern_unsqueeze(g, scores_of_sound_boxes(g, &c), 1), overlap, least_score};
    int64_t count = tern_min(limit, tern_dim(c.scores, 1));
    const tern_node *nms =
        tern_graph_add(g, TERN_OP_NMS, &(tern_params){.nms = {(int)count}}, inputs, TERN_COUNT(inputs));
    tern_value *kept = tern_pick(g, nms->outputs[0], 1, 0);
    if (count == limit) {
        return kept;
    }
    tern_value *none = tern_broadcast(g, tern_integer(g, -1), TERN_SHAPE(s->batch, limit - count));
    return tern_concat(g, (tern_value *[]){kept, none}, 2, 1);
}

/* One box more is sought, to tell if there were too many. */
static tern_value *keep_boxes(const tern_head_source *s, const tern_candidates *c, int64_t limit) {
    tern_graph *g = s->graph;
    if (limit >= tern_dim(c->scores, 1)) {
        return suppress(s, *c, limit);
    }
    tern_value *kept = suppress(s, *c, limit + 1);
    tern_note_overflow(
        g, tern_less(g, tern_integer(g, -1), tern_reduce(g, tern_pick(g, kept, 1, limit), TERN_REDUCE_MAX, 0)));
    return tern_slice(g, kept, 1, 0, limit, 1);
}

static tern_value *zero_unless_kept(tern_graph *g, tern_value *kept, tern_value *rows) {
    tern_value *is_unused = tern_less(g, kept, tern_integer(g, 0));
    while (tern_rank(is_unused) < tern_rank(rows)) {
        is_unused = tern_unsqueeze(g, is_unused, 2);
    }
    return tern_where(g, is_unused, tern_real(g, 0), rows);
}

/* Boxes [N, K, 4] as points [N, 2K, 2]. */
static tern_value *corners_of(tern_graph *g, tern_value *boxes) {
    return tern_reshape(g, boxes, TERN_SHAPE(tern_dim(boxes, 0), 2 * tern_dim(boxes, 1), 2));
}

static void add_detections(const tern_head_source *s, const tern_candidates *c, tern_value *kept) {
    tern_graph *g = s->graph;
    tern_mapping mapping = tern_mapping_of(s);
    tern_value *boxes = tern_rows_at(g, c->boxes, kept);
    tern_value *rotated = NULL;
    tern_value *corners;
    tern_value *extras = c->extras ? tern_rows_at(g, c->extras, kept) : NULL;
    if (s->info.task == TERN_TASK_ROTATED_BOXES) {
        rotated = tern_place_rotated(g, &mapping, boxes, extras, &boxes);
        corners = corners_of(g, boxes);
    } else {
        corners = tern_to_frame(g, &mapping, corners_of(g, boxes));
    }
    tern_value *columns[] = {tern_reshape(g, tern_into_frame(g, &mapping, corners), boxes->shape),
                             tern_rows_at(g, tern_join_columns(g, tern_unsqueeze(g, c->scores, 2), c->classes), kept),
                             c->displacements
                                 ? tern_mul(g, tern_rows_at(g, c->displacements, kept), mapping.step)
                                 : tern_broadcast(g, tern_real(g, 0), TERN_SHAPE(s->batch, tern_dim(kept, 1), 2))};
    tern_graph_output(g, "detections", zero_unless_kept(g, kept, tern_concat(g, columns, TERN_COUNT(columns), 2)));
    if (rotated) {
        tern_graph_output(g, "rotated_boxes", zero_unless_kept(g, kept, rotated));
    }
    if (s->info.task == TERN_TASK_MASKS) {
        tern_graph_output(g, "masks", tern_mix_masks(s, zero_unless_kept(g, kept, extras)));
    }
    if (s->info.task == TERN_TASK_KEY_POINTS) {
        tern_graph_output(g, "key_points", zero_unless_kept(g, kept, tern_place_key_points(s, &mapping, extras)));
    }
}

void tern_add_head(tern_head_source *s) {
    enum { USUAL_BOXES = 300, USUAL_MASKS = 64 }; /* Masks are costly, so fewer are made. */
    tern_graph *g = s->graph;
    tern_head_info *info = &s->info;
    g->origin = TERN_HEAD_STEP;
    if (info->task == TERN_TASK_CLASS_MAP || info->task == TERN_TASK_DEPTH) {
        tern_graph_output(g, "map", tern_decode_map(s, &info->class_count));
        return;
    }
    tern_candidates c = info->family == TERN_HEAD_CENTERNET ? tern_decode_centernet(s) : tern_decode_tables(s);
    if (tern_dim(c.scores, 0) != s->batch) {
        tern_refuse(g->job, "the model takes %lld images, but gives boxes for %lld", (long long)s->batch,
                    (long long)tern_dim(c.scores, 0));
    }
    c.boxes = tern_cast(g, c.boxes, TERN_FLOAT32);
    c.scores = tern_cast(g, c.scores, TERN_FLOAT32);
    int usual = info->task == TERN_TASK_MASKS ? USUAL_MASKS : USUAL_BOXES;
    info->class_count = (int)c.class_count;
    info->max_detections = s->head->max_detections ? s->head->max_detections : usual;
    add_detections(s, &c, keep_boxes(s, &c, info->max_detections));
}
