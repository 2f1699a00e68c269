/* What all detection heads share: the thresholds, non-maximum suppression (NMS), and the way back to the frame's
 * pixels. The output "detections" has a row for each box, and zeros in the rows that are left over:
 *
 *     left  top  right  bottom  score  class  dx  dy          The last two are CenterTrack's displacement. */
#include "vision/candidates.h"

#include <math.h>

/* Batched NMS by coordinate offsets: each class's boxes move to a square of their own, so that one pass serves all. The
 * squares lie in a grid, which keeps the coordinates small and so precise. */
static tern_value *offset_by_class(const tern_head_source *source, const tern_candidates *candidates) {
    enum { SQUARES_ACROSS = 16, LEAST_MARGIN = 1024 }; /* A YOLO's box may reach nearly that far past a small input. */
    tern_graph *g = source->graph;
    double side = (double)tern_max(source->height, source->width);
    double margin = fmax(side, LEAST_MARGIN);
    tern_value *row =
        tern_unary(g, TERN_FN_FLOOR, tern_with(g, TERN_FN_MUL, candidates->classes, 1.0 / SQUARES_ACROSS));
    tern_value *column = tern_sub(g, candidates->classes, tern_with(g, TERN_FN_MUL, row, SQUARES_ACROSS));
    tern_value *square = tern_join_columns(g, column, row);
    tern_value *clipped = tern_clip(g, candidates->boxes, -margin, side + margin);
    tern_value *shifts = tern_with(g, TERN_FN_MUL, tern_join_columns(g, square, square), 2 * (side + margin));
    return tern_add(g, clipped, shifts);
}

/* Makes a run report an overflow if more boxes of any image pass the threshold than there are candidates. */
static void watch_for_overflow(tern_graph *g, const tern_candidates *candidates, tern_value *threshold) {
    if (tern_dim(candidates->all_scores, 1) == tern_dim(candidates->scores, 1)) {
        return;
    }
    tern_value *passing = tern_cast(g, tern_less(g, threshold, candidates->all_scores), TERN_FLOAT32);
    tern_value *most = tern_reduce(g, tern_reduce(g, passing, TERN_REDUCE_SUM, 1), TERN_REDUCE_MAX, 0);
    tern_value *room = tern_real(g, (double)tern_dim(candidates->scores, 1));
    tern_note_overflow(g, tern_less(g, room, tern_reshape(g, most, TERN_SHAPE(1))));
}

/* A box with a NaN for a corner gets a score that no threshold passes. */
static tern_value *scores_of_valid_boxes(tern_graph *g, const tern_candidates *candidates) {
    tern_value *corner = tern_pick(g, tern_reduce(g, candidates->boxes, TERN_REDUCE_MAX, 2), 2, 0);
    return tern_where(g, tern_binary(g, TERN_FN_EQUAL, corner, corner), candidates->scores, tern_real(g, -INFINITY));
}

/* Runs NMS. Returns the positions of the boxes that it keeps among the candidates, [N, limit], filled up with -1. */
static tern_value *suppress(const tern_head_source *source, tern_candidates candidates, int64_t limit) {
    tern_graph *g = source->graph;
    const float usual_score = 0.25F;
    const float usual_overlap = source->info.needs_nms ? 0.45F : 1; /* A threshold of 1 suppresses nothing. */
    tern_port_role role = {.kind = TERN_PORT_THRESHOLDS, .initial = {usual_score, usual_overlap}};
    tern_value *thresholds = tern_graph_own_input(g, role, TERN_FLOAT32, 2);
    tern_value *least_score = tern_slice(g, thresholds, 0, 0, 1, 1);
    tern_value *overlap = tern_slice(g, thresholds, 0, 1, 1, 1);
    watch_for_overflow(g, &candidates, least_score);
    if (source->info.task == TERN_TASK_ROTATED_BOXES) {
        /* The NMS primitive knows only upright boxes, so here it just applies the score's threshold and the limit. */
        candidates.scores = tern_suppress_rotated(source, &candidates, overlap);
        overlap = tern_reshape(g, tern_real(g, 1), TERN_SHAPE(1));
    }
    tern_value *boxes =
        tern_unsqueeze(g, source->head->class_agnostic ? candidates.boxes : offset_by_class(source, &candidates), 1);
    tern_value *scores = tern_unsqueeze(g, scores_of_valid_boxes(g, &candidates), 1);
    tern_value *inputs[] = {boxes, scores, overlap, least_score};
    int64_t count = tern_min(limit, tern_dim(candidates.scores, 1));
    const tern_node *nms =
        tern_graph_add(g, TERN_OP_NMS, &(tern_params){.nms = {(int)count}}, inputs, TERN_COUNT(inputs));
    tern_value *kept = tern_pick(g, nms->outputs[0], 1, 0);
    if (count == limit) {
        return kept;
    }
    tern_value *none = tern_broadcast(g, tern_integer(g, -1), TERN_SHAPE(source->batch, limit - count));
    return tern_concat(g, (tern_value *[]){kept, none}, 2, 1);
}

/* As suppress(), but it seeks one box more than the limit, so that a run can report that there were too many. */
static tern_value *keep_boxes(const tern_head_source *source, const tern_candidates *candidates, int64_t limit) {
    tern_graph *g = source->graph;
    if (limit >= tern_dim(candidates->scores, 1)) {
        return suppress(source, *candidates, limit);
    }
    tern_value *kept = suppress(source, *candidates, limit + 1);
    tern_value *no_box = tern_integer(g, -1);
    tern_value *extra_box = tern_reduce(g, tern_pick(g, kept, 1, limit), TERN_REDUCE_MAX, 0);
    tern_note_overflow(g, tern_less(g, no_box, extra_box));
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

static void add_detections(const tern_head_source *source, const tern_candidates *candidates, tern_value *kept) {
    tern_graph *g = source->graph;
    tern_mapping mapping = tern_mapping_of(source);
    tern_value *boxes = tern_rows_at(g, candidates->boxes, kept);
    tern_value *rotated = NULL;
    tern_value *corners;
    tern_value *extras = candidates->extras ? tern_rows_at(g, candidates->extras, kept) : NULL;
    if (source->info.task == TERN_TASK_ROTATED_BOXES) {
        rotated = tern_place_rotated(g, &mapping, boxes, extras, &boxes);
        corners = corners_of(g, boxes);
    } else {
        corners = tern_to_frame(g, &mapping, corners_of(g, boxes));
    }
    tern_value *boxes_in_frame = tern_reshape(g, tern_into_frame(g, &mapping, corners), boxes->shape);
    tern_value *scores_and_classes =
        tern_join_columns(g, tern_unsqueeze(g, candidates->scores, 2), candidates->classes);
    scores_and_classes = tern_rows_at(g, scores_and_classes, kept);
    tern_value *displacements;
    if (candidates->displacements) {
        displacements = tern_mul(g, tern_rows_at(g, candidates->displacements, kept), mapping.scale);
    } else {
        displacements = tern_broadcast(g, tern_real(g, 0), TERN_SHAPE(source->batch, tern_dim(kept, 1), 2));
    }
    tern_value *columns[] = {boxes_in_frame, scores_and_classes, displacements};
    tern_graph_output(g, "detections", zero_unless_kept(g, kept, tern_concat(g, columns, TERN_COUNT(columns), 2)));
    if (rotated) {
        tern_graph_output(g, "rotated_boxes", zero_unless_kept(g, kept, rotated));
    }
    if (source->info.task == TERN_TASK_MASKS) {
        tern_graph_output(g, "masks", tern_mix_masks(source, zero_unless_kept(g, kept, extras)));
    }
    if (source->info.task == TERN_TASK_KEY_POINTS) {
        tern_graph_output(g, "key_points", zero_unless_kept(g, kept, tern_place_key_points(source, &mapping, extras)));
    }
}

void tern_add_head(tern_head_source *source) {
    enum { USUAL_BOXES = 300, USUAL_MASKS = 64 }; /* Masks are costly, so fewer are made. */
    tern_graph *g = source->graph;
    tern_head_info *info = &source->info;
    g->origin = TERN_HEAD_STEP;
    if (info->task == TERN_TASK_CLASS_MAP || info->task == TERN_TASK_DEPTH) {
        tern_graph_output(g, "map", tern_decode_map(source, &info->class_count));
        return;
    }
    tern_candidates candidates =
        info->family == TERN_HEAD_CENTERNET ? tern_decode_centernet(source) : tern_decode_tables(source);
    if (tern_dim(candidates.scores, 0) != source->batch) {
        tern_refuse(g->job, "the model takes %lld images, but gives boxes for %lld", (long long)source->batch,
                    (long long)tern_dim(candidates.scores, 0));
    }
    candidates.boxes = tern_cast(g, candidates.boxes, TERN_FLOAT32);
    candidates.scores = tern_cast(g, candidates.scores, TERN_FLOAT32);
    int usual = info->task == TERN_TASK_MASKS ? USUAL_MASKS : USUAL_BOXES;
    info->class_count = (int)candidates.class_count;
    info->max_detections = source->head->max_detections ? source->head->max_detections : usual;
    add_detections(source, &candidates, keep_boxes(source, &candidates, info->max_detections));
}
