/* The DETRs and SSD: boxes from 0 to 1, and a score for each class, usually as a pair of outputs. */
#include "vision/families.h"

static bool is_table(const tern_value *x) {
    return tern_rank(x) == 3 && tern_is_real(x) && !x->count && tern_elements(x);
}

/* Among more than two outputs, or with four classes, only the names can tell. */
tern_output_pair tern_find_pair(const tern_head_source *s) {
    for (int boxes = 0; boxes < s->output_count; boxes++) {
        for (int scores = 0; scores < s->output_count; scores++) {
            const tern_value *b = s->outputs[boxes], *c = s->outputs[scores];
            if (boxes == scores || !is_table(b) || !is_table(c) ||
                !tern_shape_equal(&b->shape, &TERN_SHAPE(tern_dim(c, 0), tern_dim(c, 1), 4)))
                continue;
            bool are_named = tern_output_is_named(s, boxes, "box") &&
                             (tern_output_is_named(s, scores, "logit") || tern_output_is_named(s, scores, "score"));
            if (are_named || (s->output_count == 2 && tern_dim(c, 2) != 4)) return (tern_output_pair){boxes, scores};
        }
    }
    return (tern_output_pair){-1, -1};
}

static bool has_classes(const tern_head_source *s, int least) {
    tern_output_pair pair = tern_find_pair(s);
    return pair.boxes >= 0 && tern_dim(s->outputs[pair.scores], 2) >= least + tern_max(s->head->class_count - 1, 0) &&
           !tern_is_raw(s->outputs[pair.boxes]);
}

static tern_value *centred_boxes(const tern_head_source *s, tern_value *table, tern_value *positions) {
    tern_graph *g = s->graph;
    tern_value *best = tern_rows_at(g, tern_fields(g, table, 0, 4), positions);
    return tern_in_pixels(s, tern_corners_around(g, tern_fields(g, best, 0, 2), tern_fields(g, best, 2, 2)));
}

static bool are_logits(const tern_head_source *s, int output) {
    return !tern_squashing_of(s->outputs[output], 2, 0) && !tern_output_is_named(s, output, "score");
}

static bool fits_rtdetr(const tern_head_source *s) {
    const tern_value *x = s->outputs[0];
    return has_classes(s, 1) ||
           (s->output_count == 1 && is_table(x) && tern_dim(x, 2) >= 4 + tern_max(s->head->class_count, 1) &&
            !tern_coarsest_stride(s, tern_dim(x, 2)) && !tern_is_raw(x));
}

/* Ultralytics gives one table, in which the box is followed by a score for each class, or by a score and the class. */
static tern_candidates decode_rtdetr(const tern_head_source *s) {
    tern_graph *g = s->graph;
    tern_output_pair pair = tern_find_pair(s);
    tern_value *table = s->outputs[tern_max(pair.boxes, 0)], *positions;
    tern_candidates c = {0};
    if (pair.boxes >= 0) {
        tern_value *scores = s->outputs[pair.scores];
        if (are_logits(s, pair.scores)) scores = tern_unary(g, TERN_FN_SIGMOID, scores);
        positions = tern_choose_rows(s, scores, 0, NULL, &c);
    } else if (tern_dim(table, 2) == 6 && !tern_squashing_of(table, 2, 5)) {
        positions = tern_choose_candidates(s, tern_pick(g, table, 2, 4), &c);
        c.classes = tern_rows_at(g, tern_fields(g, table, 5, 1), positions);
    } else {
        positions = tern_choose_rows(s, table, 4, NULL, &c);
    }
    c.boxes = centred_boxes(s, table, positions);
    return c;
}

static bool has_background(const tern_head_source *s) { return has_classes(s, 2); }

/* The last class is that of no object. */
static tern_candidates decode_detr(const tern_head_source *s) {
    tern_graph *g = s->graph;
    tern_output_pair pair = tern_find_pair(s);
    tern_value *scores = s->outputs[pair.scores];
    if (are_logits(s, pair.scores)) scores = TERN_EMIT(g, TERN_OP_SOFTMAX, &(tern_params){.softmax.axis = 2}, scores);
    tern_candidates c = {0};
    tern_value *positions = tern_choose_rows(s, tern_fields(g, scores, 0, tern_dim(scores, 2) - 1), 0, NULL, &c);
    c.boxes = centred_boxes(s, s->outputs[pair.boxes], positions);
    return c;
}

/* The first class is the background. It keeps its number, as it does in these models' files of labels. */
static tern_candidates decode_ssd(const tern_head_source *s) {
    tern_graph *g = s->graph;
    tern_output_pair pair = tern_find_pair(s);
    tern_candidates c = {0};
    tern_value *positions = tern_choose_rows(s, s->outputs[pair.scores], 1, NULL, &c);
    c.class_count++;
    c.classes = tern_with(g, TERN_FN_ADD, c.classes, 1);
    c.boxes = tern_in_pixels(s, tern_rows_at(g, s->outputs[pair.boxes], positions));
    return c;
}

const tern_family tern_rtdetr = {"rtdetr", "centres and sizes from 0 to 1, and a score for each class", fits_rtdetr,
                                 decode_rtdetr, false};
const tern_family tern_detr = {"detr", "centres and sizes from 0 to 1, and logits that end with no object",
                               has_background, decode_detr, false};
const tern_family tern_ssd = {"ssd", "corners from 0 to 1, and scores that start with the background", has_background,
                              decode_ssd, true};
