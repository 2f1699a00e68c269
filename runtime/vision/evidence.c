/* Reads a detector's fields from its graph, by tracing each column (see provenance.h). The box is found first, by its
 * geometry. Every other column with a value for each box must then turn out to be a score, a class, or something that
 * is known to be safe to ignore. A function here that returns text gives NULL for success, and otherwise its doubt. */
#include "vision/evidence.h"

enum { BOX_COLUMNS = 4, MOST_COLUMNS_BEFORE_A_BOX = 3, MOST_SCORE_RUNS = 8 };

/* Neighbouring columns of scores, and what the first is. */
typedef struct score_run {
    tern_columns columns;
    tern_origin origin;
    int64_t last_channel; /* Of the layer that gives them. */
    bool is_objectness;
} score_run;

/* What has been found so far. */
typedef struct reading {
    const tern_head_source *source;
    tern_fields *fields;
    tern_extras stated_extras;

    int box_output;
    int64_t box_column;
    tern_box_table boxes;
    tern_geometry geometry;
    tern_layer_element box_source; /* The layer's element that the box's first x comes from. */

    score_run runs[MOST_SCORE_RUNS];
    int run_count;
    int class_columns;            /* How many could be the class. */
    bool is_single_class;         /* Whether a class was found that is always 0. */
    tern_columns logits;          /* A whole output of raw results. */
    bool has_unexplained_columns; /* Whether any column was ignored that might have been the class. */
} reading;

static tern_origin trace(const reading *state, const tern_box_table *table, int64_t column) {
    return tern_trace_column(state->source->tracer, table, column);
}

static const char *about_column(const tern_head_source *source, int output, int64_t column, const char *text) {
    return tern_format(source->graph->job, "column %lld of '%.100s' %s", (long long)column, source->names[output],
                       text);
}

static tern_geometry geometry_at(const tern_head_source *source, const tern_box_table *table, int64_t column) {
    return tern_find_geometry(source->tracer, table, column, (int64_t[]){source->width, source->height});
}

/* ---- The box ---- */

static bool is_channel_of_conv(const tern_origin *origin, int64_t channel, int64_t channels) {
    const tern_node *layer = origin->source.layer;
    return layer && layer->op == TERN_OP_CONV && origin->source.channel == channel &&
           tern_dim(layer->outputs[0], 1) == channels;
}

/* YOLOX leaves its boxes undecoded. It has one layer for the box and another for the objectness, in each cell. */
static bool has_yolox_cells(const reading *state, const tern_box_table *table) {
    if (table->columns <= BOX_COLUMNS + 1 || !tern_coarsest_stride(state->source, table->rows)) {
        return false;
    }
    for (int column = 0; column < BOX_COLUMNS; column++) {
        tern_origin origin = trace(state, table, column);
        if (origin.meaning != TERN_MEANS_RAW || !is_channel_of_conv(&origin, column, BOX_COLUMNS)) {
            return false;
        }
    }
    tern_origin objectness = trace(state, table, BOX_COLUMNS);
    return objectness.meaning == TERN_MEANS_SCORE && is_channel_of_conv(&objectness, 0, 1);
}

/* Gives the first column of a box in the table, or -1. */
static int64_t find_box_in(const reading *state, const tern_box_table *table, tern_geometry *geometry) {
    int64_t last_start = tern_min(table->columns - BOX_COLUMNS, MOST_COLUMNS_BEFORE_A_BOX);
    for (int64_t column = 0; column <= last_start; column++) {
        if (!trace(state, table, column).source.layer) {
            continue;
        }
        *geometry = geometry_at(state->source, table, column);
        if (column == 0 && geometry->finding == TERN_BOX_UNDECODED && has_yolox_cells(state, table)) {
            *geometry = (tern_geometry){
                .finding = TERN_BOX_FOUND,
                .columns = {TERN_FIELD_CENTRE_X, TERN_FIELD_CENTRE_Y, TERN_FIELD_WIDTH, TERN_FIELD_HEIGHT},
                .units = TERN_UNITS_CELLS};
        }
        if (geometry->finding == TERN_BOX_FOUND) {
            return column;
        }
    }
    return -1;
}

/* Finds the one output that has the boxes. Those that the model has selected win over those that it has not, since
 * TensorFlow gives its boxes both before and after NMS. */
static const char *find_box(reading *state) {
    const tern_head_source *source = state->source;
    int best_count = 0; /* How many outputs are as good as the one that is chosen. */
    for (int output = 0; output < tern_min(source->output_count, TERN_MOST_TABLES); output++) {
        for (int row_axis = 0; row_axis < tern_rank(source->outputs[output]); row_axis++) {
            tern_box_table table = tern_table_along(source->outputs[output], source->batch, row_axis);
            tern_geometry geometry;
            int64_t column = table.value ? find_box_in(state, &table, &geometry) : -1;
            if (column < 0) {
                continue;
            }
            if (best_count == 0 || (geometry.is_selected && !state->geometry.is_selected)) {
                best_count = 1;
                state->box_output = output;
                state->box_column = column;
                state->boxes = table;
                state->geometry = geometry;
            } else if (geometry.is_selected == state->geometry.is_selected) {
                best_count++;
            }
            break;
        }
    }
    if (best_count == 0) {
        return "no four columns are boxes on a grid of anchors, in pixels or from 0 to 1";
    }
    return best_count > 1 ? "several outputs have boxes" : NULL;
}

static void place_box(reading *state) {
    tern_fields *fields = state->fields;
    *fields = (tern_fields){.units = state->geometry.units,
                            .has_columns_first = tern_has_columns_first(&state->boxes),
                            .needs_nms = !state->geometry.is_selected};
    for (int i = 0; i < BOX_COLUMNS; i++) {
        tern_place_field(fields, state->geometry.columns[i], state->box_output, state->box_column + i, 1);
    }
    fields->widths[state->box_output] = (int)state->boxes.columns;
    state->box_source = trace(state, &state->boxes, tern_box_start(fields).first).source;
}

/* ---- What follows the classes ---- */

/* Whether the columns from `first` on are items of an x and a y that follow the box, and perhaps a score. */
static bool are_key_points(const reading *state, int64_t first, int64_t columns_each) {
    bool is_in_pixels = state->fields->units == TERN_UNITS_PIXELS;
    double extents[] = {is_in_pixels ? (double)state->source->width : 1,
                        is_in_pixels ? (double)state->source->height : 1};
    tern_field x = tern_has_field(state->fields, TERN_FIELD_X1) ? TERN_FIELD_X1 : TERN_FIELD_CENTRE_X;
    if ((state->boxes.columns - first) % columns_each != 0 || state->fields->units == TERN_UNITS_CELLS) {
        return false;
    }
    for (int64_t column = first; column < state->boxes.columns; column++) {
        enum { X, Y, SCORE };
        int64_t part = (column - first) % columns_each;
        bool fits;
        if (part == SCORE) {
            fits = trace(state, &state->boxes, column).meaning == TERN_MEANS_SCORE;
        } else {
            int box_column = state->fields->of[x + part].first;
            fits = tern_follows_boxes(state->source->tracer, &state->boxes, column, box_column, extents[part]);
        }
        if (!fits) {
            return false;
        }
    }
    return true;
}

/* A rotated box's centre is its anchor plus an offset that has been turned by the angle. */
static bool is_angle(const reading *state, int64_t column) {
    if (column + 1 != state->boxes.columns || !tern_has_field(state->fields, TERN_FIELD_CENTRE_X)) {
        return false;
    }
    tern_layer_element angle = trace(state, &state->boxes, column).source;
    /* Tracing the centre leaves a trail, in which the angle must be. */
    tern_trace_cell(state->source->tracer, &state->boxes, tern_box_start(state->fields).first);
    return angle.layer && angle.layer != state->box_source.layer &&
           tern_trail_has(&state->source->tracer->trail, angle);
}

/* Places the columns of the box's table from `first` on, which is neither a score nor a class. */
static const char *read_extras(const reading *state, int64_t first) {
    int64_t count = state->boxes.columns - first;
    const tern_value *prototypes = tern_find_prototypes(state->source);
    tern_field field;
    if (state->stated_extras.columns == count) {
        field = state->stated_extras.field;
    } else if (prototypes && tern_dim(prototypes, 1) == count) {
        field = TERN_FIELD_MASK;
    } else if (is_angle(state, first)) {
        field = TERN_FIELD_ANGLE;
    } else if (are_key_points(state, first, 3)) {
        field = TERN_FIELD_SCORED_POINTS;
    } else if (are_key_points(state, first, 2)) {
        field = TERN_FIELD_POINTS;
    } else if (state->source->head->class_count && count > 1) {
        return NULL; /* The caller asks for these to be ignored. A single one might be an angle. */
    } else {
        return about_column(state->source, state->box_output, first,
                            "is not a score, a class, a key point or an angle");
    }
    if (field == TERN_FIELD_ANGLE && !tern_has_field(state->fields, TERN_FIELD_CENTRE_X)) {
        return "its boxes have an angle, but are not a centre and a size";
    }
    tern_place_field(state->fields, field, state->box_output, first, count);
    return NULL;
}

/* ---- Scores and classes ---- */

/* Places a field, and records the width of its output. */
static void use_columns(const reading *state, tern_field field, tern_columns columns) {
    tern_table_size size = {.batch = state->source->batch,
                            .rows = state->boxes.rows,
                            .prefers_columns_first = state->fields->has_columns_first};
    state->fields->of[field] = columns;
    state->fields->widths[columns.output] = (int)tern_find_table(state->source->outputs[columns.output], size).columns;
}

/* A YOLO with anchors predicts the objectness in the channel after the box's four. YOLOX has a layer for it. */
static bool is_objectness(const reading *state, const tern_origin *score, const tern_origin *next) {
    const tern_layer_element *source = &score->source;
    if (score->is_product || !source->layer) {
        return false;
    }
    if (source->layer == state->box_source.layer) {
        return source->channel == state->box_source.channel + BOX_COLUMNS;
    }
    return next->meaning == TERN_MEANS_SCORE && next->source.layer != source->layer && is_channel_of_conv(score, 0, 1);
}

/* Adds a column of scores to the last run, or starts a new run with it. */
static const char *note_score(reading *state, const tern_box_table *table, int output, int64_t column,
                              tern_origin origin) {
    score_run *last = state->run_count ? &state->runs[state->run_count - 1] : NULL;
    bool continues = last && !last->is_objectness && last->columns.output == output &&
                     last->columns.first + last->columns.count == column;
    if (continues && origin.is_best == last->origin.is_best && origin.is_product == last->origin.is_product) {
        /* One layer gives all of the classes, in order. Anything else among them may be an objectness. */
        if (origin.source.layer != last->origin.source.layer || origin.source.channel < last->last_channel) {
            return about_column(state->source, output, column, "is a score, but not of the kind before it");
        }
        last->last_channel = origin.source.channel;
        last->columns.count++;
        return NULL;
    }
    if (state->run_count == MOST_SCORE_RUNS) {
        return "it has too many kinds of scores";
    }
    tern_origin next = column + 1 < table->columns ? trace(state, table, column + 1) : (tern_origin){0};
    state->runs[state->run_count] = (score_run){.columns = {output, (int)column, 1},
                                                .origin = origin,
                                                .last_channel = origin.source.channel,
                                                .is_objectness = is_objectness(state, &origin, &next)};
    state->run_count++;
    return NULL;
}

/* A column of whole numbers may be the class, or the image of the batch. `origin->value` is the largest seen. */
static void note_whole_number(reading *state, const tern_box_table *table, int output, int64_t column,
                              const tern_origin *origin) {
    tern_columns columns = {output, (int)column, 1};
    bool is_category = origin->meaning == TERN_MEANS_CATEGORY || origin->meaning == TERN_MEANS_CONSTANT;
    if (origin->value == 0) {
        state->is_single_class |= is_category;
    } else if (is_category) {
        state->class_columns++;
        use_columns(state, TERN_FIELD_CLASS, columns);
    } else if (table->images == 1 && origin->value == (double)(state->source->batch - 1)) {
        use_columns(state, TERN_FIELD_IMAGE, columns);
    } else {
        state->has_unexplained_columns = true;
    }
}

/* An output that is neither scores nor classes may be embeddings or landmarks. But a single column may be an angle or
 * an objectness, and the boxes would be wrong without it. */
static const char *note_other_output(reading *state, const tern_box_table *table, int output,
                                     const tern_origin *origin) {
    state->has_unexplained_columns = true;
    bool are_logits = origin->meaning == TERN_MEANS_RAW && tern_op_is_matmul(origin->source.layer->op);
    if (are_logits && state->logits.count == 0) {
        state->logits = (tern_columns){output, 0, (int)table->columns};
        return NULL;
    }
    return table->columns == 1 ? about_column(state->source, output, 0, "is neither a score nor a class") : NULL;
}

static const char *read_table(reading *state, const tern_box_table *table, int output) {
    for (int64_t column = 0; column < table->columns; column++) {
        bool is_box_column = column >= state->box_column && column < state->box_column + BOX_COLUMNS;
        if (output == state->box_output && is_box_column) {
            continue;
        }
        tern_origin origin = trace(state, table, column);
        bool is_fixed_label = origin.meaning == TERN_MEANS_CONSTANT && !tern_is_real(table->value);
        if (tern_is_whole_number(origin.meaning) || is_fixed_label) {
            note_whole_number(state, table, output, column, &origin);
        } else if (origin.meaning == TERN_MEANS_SCORE) {
            const char *doubt = note_score(state, table, output, column, origin);
            if (doubt) {
                return doubt;
            }
        } else if (origin.meaning != TERN_MEANS_CONSTANT && origin.meaning != TERN_MEANS_TRUTH) {
            if (output != state->box_output) {
                return note_other_output(state, table, output, &origin);
            }
            return column > state->box_column ? read_extras(state, column)
                                              : about_column(state->source, output, column, "is unknown");
        }
    }
    return NULL;
}

/* A softmax that is given whole has a column for the background. Only an exporter's habit tells which. */
static const char *place_class_scores(const reading *state, const score_run *list) {
    const tern_head_source *source = state->source;
    tern_columns columns = list->columns;
    if (list->origin.softmax_length == columns.count && !list->origin.is_product) {
        bool is_first = source->head->family == TERN_HEAD_SSD || tern_is_pytorch_ssd(source);
        if (!is_first && source->head->family != TERN_HEAD_DETR) {
            return "its scores come from a softmax, and the background may be the first of them or the last";
        }
        columns.count--;
        columns.first += is_first ? 1 : 0;
        int background = is_first ? columns.first - 1 : columns.first + columns.count;
        use_columns(state, TERN_FIELD_BACKGROUND, (tern_columns){columns.output, background, 1});
    }
    use_columns(state, TERN_FIELD_CLASS_SCORES, columns);
    return NULL;
}

/* Beside a class's number there is one score. Any lists in other outputs are what it was the best of. */
static const char *place_score_of_class(const reading *state) {
    int singles = 0;
    for (const score_run *run = state->runs; run < state->runs + state->run_count; run++) {
        if (run->columns.count == 1 || run->columns.output == state->box_output) {
            singles += run->columns.count;
            use_columns(state, TERN_FIELD_SCORE, run->columns);
        }
    }
    return singles == 1 ? NULL : "it does not have just one score for each box";
}

/* Once every column has been traced, decides what each run of scores is. */
static const char *place_scores(const reading *state) {
    const score_run *first = &state->runs[0];
    const score_run *second = &state->runs[1];
    if (state->class_columns > 1) {
        return "several columns may be the class";
    }
    if (state->run_count == 0) {
        /* The DETRs that start from anchors all score each class by itself. */
        bool has_queries = state->geometry.is_selected && tern_op_is_matmul(state->box_source.layer->op);
        if (!has_queries || state->logits.count == 0 || state->class_columns > 0 || state->source->output_count > 2) {
            return "no column comes from a sigmoid or a softmax, as a score does";
        }
        use_columns(state, TERN_FIELD_LOGITS, state->logits);
        return NULL;
    }
    if (state->class_columns == 1 || state->is_single_class) {
        return place_score_of_class(state);
    }
    if (state->run_count == 1 && first->columns.count == 1) {
        bool lacks_classes = first->is_objectness && state->boxes.columns > first->columns.first + 1;
        if (state->has_unexplained_columns || lacks_classes) {
            return "it has a score for each box, but no column is known to be the class";
        }
    }
    if (state->run_count == 1) {
        return place_class_scores(state, first);
    }
    if (state->run_count > 2 || first->columns.count > 1 || second->origin.is_best) {
        return "it has several kinds of scores";
    }
    /* One score precedes a list. It multiplies the list, unless it is just the list's best or is in it already. */
    bool is_redundant = first->origin.is_best || second->origin.is_product;
    if (!is_redundant) {
        use_columns(state, TERN_FIELD_SCORE, first->columns);
    }
    return place_class_scores(state, second);
}

const char *tern_read_fields(const tern_head_source *source, tern_extras extras, tern_fields *fields) {
    reading state = {.source = source, .fields = fields, .stated_extras = extras};
    const char *doubt = find_box(&state);
    if (doubt) {
        return doubt;
    }
    place_box(&state);
    tern_table_size size = {
        .batch = source->batch, .rows = state.boxes.rows, .prefers_columns_first = fields->has_columns_first};
    for (int output = 0; output < tern_min(source->output_count, TERN_MOST_TABLES) && !doubt; output++) {
        tern_box_table table =
            output == state.box_output ? state.boxes : tern_find_table(source->outputs[output], size);
        if (table.value && table.images == state.boxes.images) {
            doubt = read_table(&state, &table, output);
        }
    }
    return doubt ? doubt : place_scores(&state);
}

/* ---- Checking fields that were taken on trust ---- */

tern_origin tern_origin_of(const tern_head_source *source, const tern_fields *fields, tern_columns columns) {
    tern_box_table table = tern_table_of(source, fields, columns.output);
    return tern_trace_column(source->tracer, &table, columns.first);
}

/* Whether a column gives back `number` as its class, when that is the tracer's choice. */
static bool gives_class(const tern_head_source *source, const tern_box_table *table, int column, int64_t number) {
    source->tracer->choice = number;
    tern_origin origin = tern_trace_cell(source->tracer, table, column);
    return origin.meaning == TERN_MEANS_CATEGORY && origin.value == (double)number;
}

/* An arg-max over the classes, or an index modulo their count, gives back the tracer's choice just while that is below
 * the count. So the count is found by bisection. */
int64_t tern_count_categories(const tern_head_source *source, const tern_fields *fields) {
    tern_columns classes = fields->of[TERN_FIELD_CLASS];
    tern_box_table table = tern_table_of(source, fields, classes.output);
    int64_t given = 1;
    int64_t not_given = TERN_MOST_COLUMNS;
    if (!gives_class(source, &table, classes.first, 0) || !gives_class(source, &table, classes.first, given) ||
        gives_class(source, &table, classes.first, not_given)) {
        return 0;
    }
    while (not_given - given > 1) {
        int64_t middle = (given + not_given) / 2;
        if (gives_class(source, &table, classes.first, middle)) {
            given = middle;
        } else {
            not_given = middle;
        }
    }
    return not_given;
}

/* Returns -1 unless the box's four columns lie side by side in one output. */
static int64_t first_box_column(const tern_fields *fields) {
    tern_columns start = tern_box_start(fields);
    int64_t first = start.first;
    int64_t last = start.first;
    for (tern_field field = TERN_FIELD_X1; field <= TERN_FIELD_HEIGHT; field++) {
        tern_columns columns = fields->of[field];
        if (columns.count == 0) {
            continue;
        }
        if (columns.output != start.output) {
            return -1;
        }
        first = tern_min(first, columns.first);
        last = tern_max(last, columns.first);
    }
    return last - first == BOX_COLUMNS - 1 ? first : -1;
}

tern_geometry tern_geometry_of(const tern_head_source *source, const tern_fields *fields) {
    tern_box_table table = tern_table_of(source, fields, tern_box_start(fields).output);
    int64_t first = first_box_column(fields);
    return first < 0 ? (tern_geometry){.finding = TERN_BOX_UNTRACED} : geometry_at(source, &table, first);
}

static const char *contradict_box(const tern_head_source *source, const tern_fields *fields) {
    tern_geometry geometry = tern_geometry_of(source, fields);
    tern_origin x = tern_origin_of(source, fields, tern_box_start(fields));
    bool is_raw = x.meaning == TERN_MEANS_RAW && x.value == 0;
    switch (geometry.finding) {
    case TERN_BOX_FOUND:
        for (int i = 0; i < BOX_COLUMNS; i++) {
            tern_columns claimed = fields->of[geometry.columns[i]];
            if (claimed.count == 0 || claimed.first != first_box_column(fields) + i) {
                return "its boxes have another form or order";
            }
        }
        return geometry.units == fields->units ? NULL : "its boxes have other units";
    case TERN_BOX_STRANGE:
        return "those four columns are not boxes in pixels or from 0 to 1";
    case TERN_BOX_UNDECODED:
        return fields->units == TERN_UNITS_CELLS && is_raw ? NULL : "its boxes have not been placed on their anchors";
    case TERN_BOX_OF_QUERY:
        if (is_raw) {
            return "its boxes come straight from a layer";
        }
        break;
    case TERN_BOX_UNTRACED:
        break;
    }
    if (fields->units == TERN_UNITS_CELLS) {
        tern_origin_of(source, fields, fields->of[TERN_FIELD_WIDTH]); /* For its trail. */
        if (source->tracer->trail.has_exp) {
            return "its boxes have been decoded already";
        }
    }
    if (tern_is_whole_number(x.meaning)) {
        return "an index is where its boxes would be";
    }
    bool is_share = x.meaning == TERN_MEANS_SCORE;
    return is_share && fields->units != TERN_UNITS_SHARES ? "its boxes would be from 0 to 1" : NULL;
}

/* Whether a column with this origin cannot be the field. */
static bool contradicts(tern_field field, const tern_origin *origin) {
    bool is_learned = origin->source.layer != NULL;
    switch (field) {
    case TERN_FIELD_SCORE:
    case TERN_FIELD_CLASS_SCORES:
        /* A percentage shows as 50 when every learned result is 0. */
        if (origin->meaning == TERN_MEANS_COMPUTED && origin->value > 2) {
            return true;
        }
        return origin->meaning == TERN_MEANS_RAW || tern_is_whole_number(origin->meaning);
    case TERN_FIELD_LOGITS:
        return origin->meaning == TERN_MEANS_SCORE || tern_is_whole_number(origin->meaning);
    case TERN_FIELD_CLASS:
    case TERN_FIELD_IMAGE:
        return is_learned && origin->meaning != TERN_MEANS_TRUTH;
    default:
        return false;
    }
}

const char *tern_contradiction(const tern_head_source *source, const tern_fields *fields) {
    const char *problem = contradict_box(source, fields);
    for (tern_field field = TERN_FIELD_SCORE; field <= TERN_FIELD_LOGITS && !problem; field++) {
        tern_columns columns = fields->of[field];
        tern_box_table table = tern_table_of(source, fields, columns.output);
        for (int column = columns.first; column < columns.first + columns.count && !problem; column++) {
            tern_origin origin = tern_trace_column(source->tracer, &table, column);
            if (contradicts(field, &origin)) {
                const char *text = tern_format(source->graph->job, "cannot be the field '%s'", tern_field_name(field));
                problem = about_column(source, columns.output, column, text);
            }
        }
    }
    return problem;
}
