/* Follows one element of a tensor back through an imported graph, to learn what made it.
 *
 * The trace ends at learned layers, whose results it replaces with a number of its own, and it replaces each choice
 * that depends on the data (top-k, NMS, arg-max) with a position of its own. On the way back it redoes the arithmetic.
 * So it tells a score from a class or a coordinate, and it shows where a box would lie if the network said nothing. */
#ifndef TERN_VISION_PROVENANCE_H
#define TERN_VISION_PROVENANCE_H

#include "graph/graph.h"

typedef enum tern_meaning {
    TERN_MEANS_UNKNOWN,
    TERN_MEANS_CONSTANT,
    TERN_MEANS_PIXEL,    /* A pixel of the model's input, at most scaled and shifted. */
    TERN_MEANS_RAW,      /* A learned layer's result, at most scaled and shifted: a logit, or an offset. */
    TERN_MEANS_SCORE,    /* From a sigmoid or a softmax, or a product of such. It is from 0 to 1. */
    TERN_MEANS_COMPUTED, /* Any other arithmetic on learned results. */
    TERN_MEANS_TRUTH,    /* The result of a comparison. */
    TERN_MEANS_POSITION, /* Which row a top-k, an NMS or a mask chose. */
    TERN_MEANS_SLOT,     /* A position in a list that has a stretch of rows for each class. */
    TERN_MEANS_CATEGORY  /* A whole number that tells classes apart: an arg-max, or a position modulo their count. */
} tern_meaning;

/* One element of a learned layer's result. The row and the column are 0 unless the layer is a convolution. */
typedef struct tern_layer_element {
    const tern_node *layer; /* NULL if there is none. */
    int64_t channel, row, column;
} tern_layer_element;

typedef struct tern_origin {
    tern_meaning meaning;
    double value;              /* With the tracer's numbers in place of the data. */
    tern_layer_element source; /* The first that it depends on. Of a pixel, only the channel is set. */
    bool is_selected;          /* Whether its row was chosen by the data. */
    bool is_best;              /* Whether it is the largest of several. */
    bool is_product;           /* Whether two scores were multiplied. */
    int64_t softmax_length;    /* Of the softmax that it came through, or 0. */
    double quantization_step;  /* The coarsest scale that a score has been quantised with, or 0. */
} tern_origin;

enum { TERN_MOST_TRACED_SOURCES = 32 };

/* Everything that a trace met, and not only what ended in its tern_origin. */
typedef struct tern_trail {
    tern_layer_element sources[TERN_MOST_TRACED_SOURCES];
    int source_count;
    bool has_sigmoid, has_exp;
} tern_trail;

/* An input that tells a detector the size of its picture. See vision/size_inputs.h. */
typedef struct tern_known_pair {
    const tern_value *value;
    double numbers[2];
} tern_known_pair;

/* The caller may change the settings between traces. */
typedef struct tern_tracer {
    tern_graph *graph;

    int64_t choice;         /* A choice among n things takes this one, modulo n. */
    double stand_in;        /* For pixels, and for the results of learned layers. */
    const tern_trail *only; /* If not NULL, only its sources get `stand_in`, and all others get 0. */
    tern_known_pair *pairs; /* Inputs that count as constants. */
    int pair_count;

    tern_trail trail; /* Of the last trace. */

    struct tern_traced *cache;
    int generation;  /* Counts the traces. */
    int visits_left; /* In this trace. */
    int depth;       /* Of the recursion. */
} tern_tracer;

tern_tracer *tern_tracer_create(tern_graph *graph);

/* It needs a graph that no pass has changed. A path that is very long ends in TERN_MEANS_UNKNOWN. */
tern_origin tern_trace(tern_tracer *tracer, const tern_value *value, tern_index index);

bool tern_trail_has(const tern_trail *trail, tern_layer_element element);

/* Whether it is a position, a slot or a category. */
bool tern_is_whole_number(tern_meaning meaning);

#endif
