/* Models that choose their own boxes, and give them as one table or as an output for each field. */
#include "vision/families.h"

typedef struct fields {
    tern_value *boxes, *scores, *classes;
} fields;

static int64_t last_dim(const tern_value *value) { return tern_dim(value, tern_rank(value) - 1); }

static bool is_table(const tern_value *value, int least, int most) {
    return tern_is_real(value) && tern_rank(value) >= 2 && tern_rank(value) <= 3 && tern_elements(value) &&
           last_dim(value) >= least && last_dim(value) <= most;
}

/* Of the outputs that have a value for each box, the scores are the first that is real, and the classes another. */
static fields find_fields(const tern_head_source *s) {
    fields f = {0};
    for (int i = 0; i < s->output_count && !f.boxes; i++)
        if (is_table(s->outputs[i], 4, 4)) f.boxes = s->outputs[i];
    for (int i = 0; i < s->output_count && f.boxes; i++) {
        tern_value *output = s->outputs[i];
        if (tern_elements(output) * 4 != tern_elements(f.boxes)) continue;
        *(tern_is_real(output) && !f.scores ? &f.scores : &f.classes) = output;
    }
    return f;
}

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
        f = (fields){table, as_rows(g, f.scores, images, boxes),
                     f.classes ? as_rows(g, f.classes, images, boxes) : NULL};
    } else if (last_dim(lead) == 7 && !s->extra_fields) { /* YOLOv7's: the image, the box, the class, the score. */
        tern_value *own = tern_binary(g, TERN_FN_EQUAL, tern_fields(g, table, 0, 1),
                                      tern_cast(g, tern_iota(g, s->batch, 0, 3), TERN_FLOAT32));
        f = (fields){tern_fields(g, table, 1, 4), tern_where(g, own, tern_fields(g, table, 6, 1), tern_real(g, 0)),
                     tern_fields(g, table, 5, 1)};
    } else {
        f = (fields){tern_fields(g, table, 0, 4), tern_fields(g, table, 4, 1),
                     last_dim(lead) >= PLAIN_FIELDS ? tern_fields(g, table, 5, 1) : NULL};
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
