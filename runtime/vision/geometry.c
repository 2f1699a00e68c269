/* Infers a box's form, order and units from a sample of its anchors. An anchor is a row of the table, traced with 0 for
 * every learned result. The tests are in order: that the anchors lie on a grid, whether the last two columns are a
 * corner or a size, which axis is x, and whether the grid spans the picture in pixels or from 0 to 1. */
#include "vision/geometry.h"

#include <math.h>

enum { SAMPLES = 64, LEAST_SAMPLES = 16 };

/* A small stand-in for the layers' results, which gives a size to an anchor that has none by itself. */
static const double small_offset = 1.0 / 64;

/* Two fields that run along different axes, then two more in the same order. */
typedef struct box {
    double fields[4];
    tern_layer_element source; /* Of the first field. */
    bool is_traced;            /* Whether every field is finite, and comes from a learned layer. */
    bool is_selected;          /* Whether its row was chosen by the data. */
} box;

/* The sample of anchors from four columns of a table. */
typedef struct survey {
    tern_tracer *tracer;
    const tern_box_table *table;
    int64_t first_column;

    int64_t choices[SAMPLES]; /* The tracer's, for each anchor. */
    box anchors[SAMPLES];
    int count;
    bool has_corners; /* Rather than a place and a size. */
} survey;

static box trace_box(const survey *s, int64_t choice, double stand_in) {
    box result = {.is_traced = true};
    s->tracer->choice = choice;
    s->tracer->stand_in = stand_in;
    for (int i = 3; i >= 0 && result.is_traced; i--) {
        tern_origin origin = tern_trace_cell(s->tracer, s->table, s->first_column + i);
        result.fields[i] = origin.value;
        result.source = origin.source;
        result.is_selected = origin.is_selected;
        result.is_traced = origin.source.layer && isfinite(origin.value);
    }
    return result;
}

/* Rows that are only filler are left out. */
static void sample_anchors(survey *s) {
    for (int i = 0; i < SAMPLES; i++) {
        int64_t choice = tern_sample_choice(i);
        box anchor = trace_box(s, choice, 0);
        if (anchor.is_traced) {
            s->choices[s->count] = choice;
            s->anchors[s->count] = anchor;
            s->count++;
        }
    }
}

/* A box's position along the axis of its first or its second field. */
static double place_of(const survey *s, const box *b, int axis) {
    return s->has_corners ? (b->fields[axis] + b->fields[axis + 2]) / 2 : b->fields[axis];
}

static double farthest_place(const survey *s, int axis) {
    double farthest = 0;
    for (int i = 0; i < s->count; i++) {
        farthest = fmax(farthest, place_of(s, &s->anchors[i], axis));
    }
    return farthest;
}

/* Anchors of several sizes give a few values, but a grid gives many. */
static bool follows_a_grid(const survey *s) {
    enum { LEAST_PLACES = 4 };
    int places = 0;
    for (int i = 0; i < s->count; i++) {
        bool is_new = true;
        for (int earlier = 0; earlier < i && is_new; earlier++) {
            is_new = s->anchors[earlier].fields[0] != s->anchors[i].fields[0];
        }
        places += is_new ? 1 : 0;
    }
    return places >= LEAST_PLACES;
}

/* A far corner is always past the near one. A size would be smaller than the place of some anchor near the far edge. */
static bool are_corners(const survey *s) {
    for (int i = 0; i < s->count; i++) {
        box b = trace_box(s, s->choices[i], small_offset);
        if (!(b.fields[2] > b.fields[0] && b.fields[3] > b.fields[1])) {
            return false;
        }
    }
    return true;
}

/* Kendall's rank correlation between two fields, from -1 to 1. */
static double correlation(const survey *s, int one, int other) {
    double agreements = 0;
    for (int i = 0; i < s->count; i++) {
        for (int j = 0; j < i; j++) {
            const double *a = s->anchors[i].fields;
            const double *b = s->anchors[j].fields;
            double product = (a[one] - b[one]) * (a[other] - b[other]);
            agreements += product == 0 ? 0 : copysign(1, product);
        }
    }
    return agreements / (s->count * (s->count - 1) / 2.0);
}

/* Sizes do not depend on where a box lies. */
static bool are_sizes(const survey *s) {
    for (int size = 2; size < 4; size++) {
        if (fabs(correlation(s, size, 0)) > 0.5 || fabs(correlation(s, size, 1)) > 0.5) {
            return false;
        }
    }
    return true;
}

/* Grows the boxes along one axis, through just the layers' results that their size depends on. A centre then stays,
 * and a near corner moves back by half of the growth. Returns that share for most boxes: 0, 0.5, or NaN for neither. */
static double retreat_on_growing(const survey *s, int axis) {
    enum { PROBES = 8 };
    int centres = 0;
    int corners = 0;
    for (int i = 0; i < PROBES; i++) {
        s->tracer->choice = s->choices[i];
        tern_trace_cell(s->tracer, s->table, s->first_column + 2 + axis);
        tern_trail size_sources = s->tracer->trail;
        s->tracer->only = &size_sources;
        box grown = trace_box(s, s->choices[i], small_offset);
        s->tracer->only = NULL;

        const box *anchor = &s->anchors[i];
        double growth = grown.fields[2 + axis] - anchor->fields[2 + axis];
        double share = (anchor->fields[axis] - grown.fields[axis]) / growth;
        centres += growth > 0 && fabs(share) < 0.1 ? 1 : 0;
        corners += growth > 0 && fabs(share - 0.5) < 0.1 ? 1 : 0;
    }
    if (2 * centres > PROBES) {
        return 0;
    }
    return 2 * corners > PROBES ? 0.5 : NAN;
}

/* Goes down the rows from an anchor, by doubling distances, until the box moves. Cells are listed along x first, unless
 * the convolution shows otherwise. Returns which of the first two fields is x, or -1 if the move does not tell. */
static int x_by_next_cell(const survey *s, int sample, const double *extents) {
    enum { MOST_ROWS_AHEAD = 4096 }; /* A cell may have a row for each anchor and class. */
    const box *anchor = &s->anchors[sample];
    for (int64_t rows_ahead = 1; rows_ahead <= MOST_ROWS_AHEAD; rows_ahead *= 2) {
        box next = trace_box(s, s->choices[sample] + rows_ahead, 0);
        bool moves[2];
        for (int axis = 0; axis < 2; axis++) {
            moves[axis] = fabs(place_of(s, &next, axis) - place_of(s, anchor, axis)) > 1e-3 * extents[axis];
        }
        if (!next.is_traced || (moves[0] && moves[1])) {
            return -1;
        }
        if (moves[0] || moves[1]) {
            const tern_layer_element *from = &anchor->source;
            bool went_down = next.source.layer == from->layer && next.source.row == from->row + 1 &&
                             next.source.column == from->column && next.source.channel == from->channel;
            int moved = moves[0] ? 0 : 1;
            return went_down ? 1 - moved : moved;
        }
    }
    return -1;
}

/* Which of the first two fields is x, or -1 if the votes are not clear. */
static int find_x(const survey *s, const double *extents) {
    enum { LEAST_VOTES = 6, MAJORITY = 3 };
    int votes[2] = {0, 0};
    for (int i = 0; i < s->count; i++) {
        int x = x_by_next_cell(s, i, extents);
        if (x >= 0) {
            votes[x]++;
        }
    }
    int winner = votes[1] > votes[0] ? 1 : 0;
    bool is_clear = votes[winner] >= LEAST_VOTES && votes[winner] >= MAJORITY * votes[1 - winner];
    return is_clear ? winner : -1;
}

/* The last anchor is half a cell or a whole one short of the edge. */
static bool reaches(double farthest, double edge) {
    return farthest > 0.7 * edge && farthest < 1.05 * edge;
}

/* Returns TERN_UNITS_USUAL if the anchors span the picture neither in pixels nor from 0 to 1. */
static tern_box_units find_units(const double *extents, int x, const int64_t *size) {
    if (reaches(extents[x], (double)size[0]) && reaches(extents[1 - x], (double)size[1])) {
        return TERN_UNITS_PIXELS;
    }
    return reaches(extents[0], 1) && reaches(extents[1], 1) ? TERN_UNITS_SHARES : TERN_UNITS_USUAL;
}

/* Gives the x fields of the box's two pairs. Fails if the pairs are of no known form. */
static bool find_form(const survey *s, tern_field *pairs) {
    if (s->has_corners) {
        pairs[0] = TERN_FIELD_X1;
        pairs[1] = TERN_FIELD_X2;
        return true;
    }
    double retreat = retreat_on_growing(s, 0);
    pairs[0] = retreat == 0 ? TERN_FIELD_CENTRE_X : TERN_FIELD_X1;
    pairs[1] = TERN_FIELD_WIDTH;
    return are_sizes(s) && retreat == retreat_on_growing(s, 1);
}

tern_geometry tern_find_geometry(tern_tracer *tracer, const tern_box_table *table, int64_t first_column,
                                 const int64_t *size) {
    survey *s = TERN_NEW(tracer->graph->job, survey, 1);
    *s = (survey){.tracer = tracer, .table = table, .first_column = first_column};
    sample_anchors(s);
    if (s->count < LEAST_SAMPLES) {
        return (tern_geometry){.finding = TERN_BOX_UNTRACED};
    }
    if (!follows_a_grid(s)) {
        bool is_query = tern_op_is_matmul(s->anchors[0].source.layer->op);
        return (tern_geometry){.finding = is_query ? TERN_BOX_OF_QUERY : TERN_BOX_UNDECODED};
    }

    const tern_geometry strange = {.finding = TERN_BOX_STRANGE};
    s->has_corners = are_corners(s);
    tern_field pairs[2];
    if (!find_form(s, pairs)) {
        return strange;
    }
    double extents[] = {farthest_place(s, 0), farthest_place(s, 1)};
    int x = find_x(s, extents);
    tern_box_units units = x < 0 ? TERN_UNITS_USUAL : find_units(extents, x, size);
    if (units == TERN_UNITS_USUAL) {
        return strange;
    }

    tern_geometry found = {.finding = TERN_BOX_FOUND, .units = units, .is_selected = s->anchors[0].is_selected};
    for (int i = 0; i < 4; i++) {
        bool is_y = i % 2 != x;
        tern_field x_field = pairs[i / 2];
        found.columns[i] = is_y ? (tern_field)(x_field + 1) : x_field;
    }
    return found;
}

bool tern_follows_boxes(tern_tracer *tracer, const tern_box_table *table, int64_t column, int64_t along,
                        double extent) {
    enum { PROBES = 16 };
    int traced = 0;
    int close = 0;
    tracer->stand_in = 0;
    for (int i = 0; i < PROBES; i++) {
        tracer->choice = tern_sample_choice(i);
        tern_origin own = tern_trace_cell(tracer, table, column);
        tern_origin boxes = tern_trace_cell(tracer, table, along);
        if (own.source.layer) {
            traced++;
            close += fabs(own.value - boxes.value) < 0.15 * extent ? 1 : 0;
        }
    }
    return traced > 0 && 4 * close >= 3 * traced; /* Three quarters of them. */
}
