/* Picks the best rows of a detector's tables by their scores (top-k), and decodes only those. */
#include "vision/candidates.h"

#include "vision/evidence.h"
#include <math.h>

enum { USUAL_CANDIDATES = 1024, FINEST_STRIDE = 8 };

/* Makes each run check that the scores are from 0 to 1. There is slack, since an int8 score may be rounded up past 1.
 */
static void check_scores(tern_graph *g, tern_value *scores) {
    const double slack = 0.02;
    tern_value *distance = tern_unary(g, TERN_FN_ABS, tern_with(g, TERN_FN_SUB, scores, 0.5));
    tern_value *is_outside = tern_less(g, tern_real(g, 0.5 + slack), distance);
    tern_value *list = tern_reshape(g, is_outside, TERN_SHAPE(tern_elements(is_outside)));
    g->bad_scores = tern_reduce(g, list, TERN_REDUCE_MAX, 0);
}

tern_value *tern_choose_candidates(const tern_head_source *source, tern_value *all_scores, bool are_proven,
                                   tern_candidates *candidates) {
    tern_graph *g = source->graph;
    if (!are_proven) {
        check_scores(g, all_scores);
    }
    int64_t most = source->head->max_candidates;
    if (most == 0) {
        most = tern_max(USUAL_CANDIDATES, source->head->max_detections);
    }
    /* NaN would rank as the best, and crowd out good boxes. */
    tern_value *is_number = tern_binary(g, TERN_FN_EQUAL, all_scores, all_scores);
    all_scores = tern_where(g, is_number, all_scores, tern_real(g, -INFINITY));
    tern_best best = tern_topk(g, all_scores, 1, tern_min(most, tern_dim(all_scores, 1)), true);
    candidates->all_scores = all_scores;
    candidates->scores = best.values;
    return best.positions;
}

tern_value *tern_rows_at(tern_graph *g, tern_value *table, tern_value *positions) {
    int64_t images = tern_dim(positions, 0);
    int64_t columns = tern_dim(table, 2);
    tern_value *data = tern_broadcast(g, table, TERN_SHAPE(images, tern_dim(table, 1), columns));
    tern_value *indices =
        tern_broadcast(g, tern_unsqueeze(g, positions, 2), TERN_SHAPE(images, tern_dim(positions, 1), columns));
    return TERN_EMIT(g, TERN_OP_GATHER, &(tern_params){.gather = {1}}, data, indices);
}

tern_value *tern_corners_around(tern_graph *g, tern_value *centres, tern_value *sizes) {
    tern_value *half_sizes = tern_with(g, TERN_FN_MUL, sizes, 0.5);
    return tern_join_columns(g, tern_sub(g, centres, half_sizes), tern_add(g, centres, half_sizes));
}

tern_value *tern_new_table(tern_graph *g, tern_shape shape, float **numbers) {
    *numbers = TERN_NEW(g->job, float, tern_shape_elements(&shape));
    return tern_graph_constant(g, TERN_FLOAT32, tern_array_dense(TERN_FLOAT32, *numbers, &shape));
}

/* ---- Tables ---- */

typedef struct decoding {
    const tern_head_source *source;
    tern_graph *graph;
    const tern_fields *fields;
    tern_value *tables[TERN_MOST_TABLES]; /* By output, as [images, rows, columns]. */
    tern_value *positions;                /* Of the best rows. */
} decoding;

static tern_value *all_rows(const decoding *d, tern_columns columns) {
    return tern_columns_of(d->graph, d->tables[columns.output], columns.first, columns.count);
}

static tern_value *best_rows(const decoding *d, tern_columns columns) {
    return tern_rows_at(d->graph, all_rows(d, columns), d->positions);
}

static bool follows_directly(tern_columns first, tern_columns second) {
    return second.output == first.output && second.first == first.first + first.count;
}

/* A score for each class, without the background's. */
static tern_value *class_scores(const decoding *d) {
    tern_graph *g = d->graph;
    tern_columns list = tern_class_columns(d->fields);
    tern_columns background = d->fields->of[TERN_FIELD_BACKGROUND];
    int wanted = d->source->head->class_count;
    int kept = wanted > 0 && wanted < list.count ? wanted : list.count;
    if (!tern_has_field(d->fields, TERN_FIELD_LOGITS)) {
        return all_rows(d, (tern_columns){list.output, list.first, kept});
    }
    if (background.count == 0) {
        return tern_unary(g, TERN_FN_SIGMOID, all_rows(d, (tern_columns){list.output, list.first, kept}));
    }
    tern_columns both = {list.output, (int)tern_min(list.first, background.first), list.count + 1};
    tern_value *probabilities = TERN_EMIT(g, TERN_OP_SOFTMAX, &(tern_params){.softmax.axis = 2}, all_rows(d, both));
    return tern_columns_of(g, probabilities, list.first - both.first, kept);
}

static bool is_proven_score(const decoding *d, tern_field field) {
    tern_columns columns = d->fields->of[field];
    tern_box_table table = tern_table_of(d->source, d->fields, columns.output);
    for (int column = columns.first; column < columns.first + columns.count; column++) {
        if (tern_trace_column(d->source->tracer, &table, column).meaning != TERN_MEANS_SCORE) {
            return false;
        }
    }
    return true;
}

/* Scores every row, picks the best, and finds their classes. A box has only its likeliest class. */
static void choose_rows(decoding *d, tern_candidates *candidates) {
    tern_graph *g = d->graph;
    const tern_fields *fields = d->fields;
    tern_value *list = tern_class_columns(fields).count ? class_scores(d) : NULL;
    tern_value *scores = list ? tern_reduce(g, list, TERN_REDUCE_MAX, 2) : NULL;
    if (tern_has_field(fields, TERN_FIELD_SCORE)) {
        tern_value *own = all_rows(d, fields->of[TERN_FIELD_SCORE]);
        scores = scores ? tern_mul(g, scores, own) : own;
    }
    if (!scores) {
        tern_stop(g->job, TERN_INTERNAL_ERROR, "the head's fields have no score");
    }
    if (tern_has_field(fields, TERN_FIELD_IMAGE)) {
        /* One table has the boxes of the whole batch, so each image scores the others' boxes as 0. */
        tern_value *images = tern_cast(g, tern_iota(g, d->source->batch, 0, 3), TERN_FLOAT32);
        tern_value *is_own = tern_binary(g, TERN_FN_EQUAL, all_rows(d, fields->of[TERN_FIELD_IMAGE]), images);
        scores = tern_where(g, is_own, scores, tern_real(g, 0));
    }
    bool are_proven = is_proven_score(d, TERN_FIELD_SCORE) && is_proven_score(d, TERN_FIELD_CLASS_SCORES);
    d->positions = tern_choose_candidates(d->source, tern_pick(g, scores, 2, 0), are_proven, candidates);

    if (tern_has_field(fields, TERN_FIELD_CLASS)) {
        candidates->classes = best_rows(d, fields->of[TERN_FIELD_CLASS]);
        candidates->class_count = tern_count_categories(d->source, fields);
    } else if (list) {
        tern_value *likeliest = tern_reduce(g, tern_rows_at(g, list, d->positions), TERN_REDUCE_ARG_MAX, 2);
        candidates->classes = tern_cast(g, likeliest, TERN_FLOAT32);
        candidates->class_count = tern_dim(list, 2);
    } else {
        candidates->classes =
            tern_broadcast(g, tern_real(g, 0), TERN_SHAPE(tern_dim(scores, 0), tern_dim(d->positions, 1), 1));
    }
    /* A background that comes first keeps its number, as it does in these models' files of labels. */
    tern_columns background = fields->of[TERN_FIELD_BACKGROUND];
    if (background.count && follows_directly(background, tern_class_columns(fields))) {
        candidates->classes = tern_with(g, TERN_FN_ADD, candidates->classes, 1);
        candidates->class_count++;
    }
}

/* The box's four columns of the best rows: its place and then its far corner or its size, each with x first. Columns
 * that already lie in that order take one gather. */
static tern_value *best_boxes(const decoding *d) {
    const tern_fields *fields = d->fields;
    tern_field place = tern_has_field(fields, TERN_FIELD_X1) ? TERN_FIELD_X1 : TERN_FIELD_CENTRE_X;
    tern_field rest = tern_has_field(fields, TERN_FIELD_X2) ? TERN_FIELD_X2 : TERN_FIELD_WIDTH;
    const tern_columns wanted[] = {fields->of[place], fields->of[place + 1], fields->of[rest], fields->of[rest + 1]};
    tern_value *pieces[TERN_COUNT(wanted)];
    int count = 0;
    int next = 0;
    while (next < TERN_COUNT(wanted)) {
        tern_columns run = wanted[next];
        next++;
        while (next < TERN_COUNT(wanted) && follows_directly(run, wanted[next])) {
            run.count++;
            next++;
        }
        pieces[count] = best_rows(d, run);
        count++;
    }
    return tern_concat(d->graph, pieces, count, 2);
}

/* YOLOX's grid, as a constant with a row for each box: its cell's column and row, and the stride. */
static tern_value *grid_table(const tern_head_source *source, int64_t boxes) {
    float *next;
    tern_value *table = tern_new_table(source->graph, TERN_SHAPE(1, boxes, 3), &next);
    for (int stride = FINEST_STRIDE; stride <= tern_coarsest_stride(source, boxes); stride *= 2) {
        TERN_EACH_INDEX (cell,
                         &TERN_SHAPE(tern_divide_up(source->height, stride), tern_divide_up(source->width, stride))) {
            *next++ = (float)cell.at[1];
            *next++ = (float)cell.at[0];
            *next++ = (float)stride;
        }
    }
    return table;
}

/* Scales coordinates from shares of the input to its pixels. A row is a list of items, each an x, a y, and if
 * `item_columns` is 3, a score that stays as it is. */
static tern_value *in_pixels(const tern_head_source *source, tern_value *items, int item_columns) {
    const float sides[] = {(float)source->width, (float)source->height, 1};
    float *factors;
    tern_value *table = tern_new_table(source->graph, TERN_SHAPE(tern_dim(items, 2)), &factors);
    for (int64_t i = 0; i < tern_dim(items, 2); i++) {
        factors[i] = sides[i % item_columns];
    }
    return tern_mul(source->graph, items, table);
}

static tern_value *decode_corners(const decoding *d) {
    tern_graph *g = d->graph;
    tern_value *boxes = best_boxes(d);
    if (d->fields->units == TERN_UNITS_SHARES) {
        boxes = in_pixels(d->source, boxes, 2);
    }
    if (tern_has_field(d->fields, TERN_FIELD_X2)) {
        return boxes;
    }
    tern_value *places = tern_columns_of(g, boxes, 0, 2);
    tern_value *sizes = tern_columns_of(g, boxes, 2, 2);
    if (d->fields->units == TERN_UNITS_CELLS) {
        /* YOLOX's centre is (offset + cell) * stride, and its size is exp(size) * stride. */
        int64_t rows = tern_dim(d->tables[tern_box_start(d->fields).output], 1);
        tern_value *cells = tern_rows_at(g, grid_table(d->source, rows), d->positions);
        tern_value *stride = tern_columns_of(g, cells, 2, 1);
        places = tern_mul(g, tern_add(g, places, tern_columns_of(g, cells, 0, 2)), stride);
        sizes = tern_mul(g, tern_unary(g, TERN_FN_EXP, sizes), stride);
    }
    if (tern_has_field(d->fields, TERN_FIELD_X1)) {
        return tern_join_columns(g, places, tern_add(g, places, sizes));
    }
    return tern_corners_around(g, places, sizes);
}

tern_candidates tern_decode_tables(const tern_head_source *source) {
    const tern_fields *fields = &source->fields;
    decoding d = {.source = source, .graph = source->graph, .fields = fields};
    for (int output = 0; output < TERN_MOST_TABLES; output++) {
        if (fields->widths[output]) {
            tern_box_table table = tern_table_of(source, fields, output);
            d.tables[output] = tern_table_as_rows(d.graph, &table);
        }
    }
    tern_candidates candidates = {0};
    choose_rows(&d, &candidates);
    candidates.boxes = decode_corners(&d);
    if (tern_extra_columns(fields).count) {
        candidates.extras = best_rows(&d, tern_extra_columns(fields));
    }
    if (tern_key_point_count(fields) && fields->units == TERN_UNITS_SHARES) {
        candidates.extras = in_pixels(source, candidates.extras, tern_has_field(fields, TERN_FIELD_POINTS) ? 2 : 3);
    }
    return candidates;
}
