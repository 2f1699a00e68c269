/* Models that choose their own boxes, and give them as one table or as an output for each field. */
#include "vision/families.h"

typedef struct fields {
    tern_value *boxes, *scores, *classes;
    bool is_doubtful; /* Another output might as well be the scores. */
} fields;

static int64_t last_dim(const tern_value *value) { return tern_dim(value, tern_rank(value) - 1); }

static bool is_table(const tern_value *value, int least, int most) {
    return tern_is_real(value) && tern_rank(value) >= 2 && tern_rank(value) <= 3 && tern_elements(value) &&
           last_dim(value) >= least && last_dim(value) <= most;
}

/* How strongly an output that has a value for each box claims to be the scores. */
typedef enum claim { NO_CLAIM, SOUNDS_LIKE_CLASSES, IS_REAL, SAYS_SO } claim;

static claim claim_of(const tern_head_source *s, int output) {
    if (!tern_is_real(s->outputs[output])) return NO_CLAIM;
    if (tern_output_is_named(s, output, "score") || tern_output_is_named(s, output, "conf")) return SAYS_SO;
    if (tern_output_is_named(s, output, "class") || tern_output_is_named(s, output, "label"))
        return SOUNDS_LIKE_CLASSES;
    return IS_REAL;
}

static bool has_a_value_for_each_box(const tern_value *output, const tern_value *table) {
    return tern_elements(output) * last_dim(table) == tern_elements(table);
}

static tern_value *find_boxes(const tern_head_source *s) {
    for (int i = 0; i < s->output_count; i++)
        if (is_table(s->outputs[i], 4, 4)) return s->outputs[i];
    return NULL;
}

/* Another output than the scores, if there is one. */
static tern_value *find_classes(const tern_head_source *s, const tern_value *table, const tern_value *scores) {
    for (int i = s->output_count - 1; i >= 0; i--)
        if (s->outputs[i] != scores && has_a_value_for_each_box(s->outputs[i], table)) return s->outputs[i];
    return NULL;
}

/* The scores are the first output with the strongest claim. */
static fields find_fields(const tern_head_source *s) {
    fields f = {.boxes = find_boxes(s)};
    claim strongest = NO_CLAIM;
    for (int i = 0; i < s->output_count && f.boxes; i++) {
        if (!has_a_value_for_each_box(s->outputs[i], f.boxes)) continue;
        claim own = claim_of(s, i);
        if (own == strongest && own != NO_CLAIM) f.is_doubtful = true;
        if (own <= strongest) continue;
        strongest = own;
        f.scores = s->outputs[i];
        f.is_doubtful = false;
    }
    if (f.scores) f.classes = find_classes(s, f.boxes, f.scores);
    return f;
}

bool tern_has_doubtful_scores(const tern_head_source *s) { return find_fields(s).is_doubtful; }

enum { PLAIN_FIELDS = 6 }; /* The box, the score and the class. */

static bool fits(const tern_head_source *s) {
    int wide = PLAIN_FIELDS + (int)s->extra_fields;
    return s->extra_fields ? is_table(s->outputs[0], wide, wide)
                           : find_fields(s).scores || is_table(s->outputs[0], 5, 7);
}

/* As [N, boxes, fields], with zeros in any rows past a count. */
static tern_value *as_rows(tern_graph *g, tern_value *value, int64_t images, int64_t boxes) {
    value = tern_cast(g, tern_fill_unused_rows(g, value, 0), TERN_FLOAT32);
    return tern_reshape(g, value, TERN_SHAPE(images, boxes, tern_elements(value) / images / boxes));
}

static tern_candidates decode(const tern_head_source *s) {
    tern_graph *g = s->graph;
    fields f = s->extra_fields ? (fields){0} : find_fields(s);
    tern_value *lead = f.scores ? f.boxes : s->outputs[0];
    int64_t images = tern_rank(lead) == 3 ? tern_dim(lead, 0) : 1;
    int64_t boxes = tern_dim(lead, tern_rank(lead) - 2);
    tern_value *table = as_rows(g, lead, images, boxes);
    if (f.scores) {
        f.boxes = table;
        f.scores = as_rows(g, f.scores, images, boxes);
        if (f.classes) f.classes = as_rows(g, f.classes, images, boxes);
    } else if (last_dim(lead) == 7 && !s->extra_fields) { /* YOLOv7's: the image, the box, the class, the score. */
        tern_value *own = tern_binary(g, TERN_FN_EQUAL, tern_fields(g, table, 0, 1),
                                      tern_cast(g, tern_iota(g, s->batch, 0, 3), TERN_FLOAT32));
        f.boxes = tern_fields(g, table, 1, 4);
        f.scores = tern_where(g, own, tern_fields(g, table, 6, 1), tern_real(g, 0));
        f.classes = tern_fields(g, table, 5, 1);
    } else {
        tern_value *classes_apart = find_classes(s, lead, NULL); /* As mmdeploy gives them. */
        f.boxes = tern_fields(g, table, 0, 4);
        f.scores = tern_fields(g, table, 4, 1);
        if (last_dim(lead) >= PLAIN_FIELDS)
            f.classes = tern_fields(g, table, 5, 1);
        else if (classes_apart)
            f.classes = as_rows(g, classes_apart, images, boxes);
    }
    tern_candidates c = {0};
    tern_value *positions = tern_choose_candidates(s, tern_pick(g, f.scores, 2, 0), &c);
    c.boxes = tern_rows_at(g, f.boxes, positions);
    if (s->extra_fields) c.extras = tern_rows_at(g, tern_fields(g, table, PLAIN_FIELDS, s->extra_fields), positions);
    if (s->info.task == TERN_TASK_ROTATED_BOXES)
        c.boxes = tern_corners_around(g, tern_fields(g, c.boxes, 0, 2), tern_fields(g, c.boxes, 2, 2));
    c.classes =
        tern_rows_at(g, f.classes ? f.classes : tern_broadcast(g, tern_real(g, 0), TERN_SHAPE(1, boxes, 1)), positions);
    return c;
}

const tern_family tern_decoded = {
    "decoded", "a table of 5 to 7 columns, or outputs of boxes (4 columns), scores and classes", fits, decode, false};
