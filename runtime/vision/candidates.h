/* From a model's outputs to its best boxes, and from those to what the engine gives. */
#ifndef TERN_VISION_CANDIDATES_H
#define TERN_VISION_CANDIDATES_H

#include "vision/families.h"

/* The K best boxes of each image, before NMS. All are reals. */
typedef struct tern_candidates {
    tern_value *boxes;         /* [N, K, 4]: corners, in the pixels of the model's input. */
    tern_value *scores;        /* [N, K]. */
    tern_value *classes;       /* [N, K, 1]. */
    tern_value *displacements; /* [N, K, 2], or NULL. */
    tern_value *extras;        /* [N, K, columns], or NULL. */
    tern_value *all_scores;    /* [N, boxes], that those were the best of. */
    int64_t class_count;       /* 0 if it is not known. */
} tern_candidates;

/* From the tables that `source->fields` describes. */
tern_candidates tern_decode_tables(const tern_head_source *source);

/* Fills in the scores. Returns the positions of the best, [N, K]. Unless the graph proves the scores to be from 0 to 1,
 * each run checks that. */
tern_value *tern_choose_candidates(const tern_head_source *source, tern_value *all_scores, bool are_proven,
                                   tern_candidates *candidates);

/* Gathers rows: from [N, rows, fields], or [1, rows, fields], to [N, K, fields]. */
tern_value *tern_rows_at(tern_graph *graph, tern_value *table, tern_value *positions);

static inline tern_value *tern_columns_of(tern_graph *graph, tern_value *table, int64_t first, int64_t count) {
    return tern_slice(graph, table, 2, first, count, 1);
}

static inline tern_value *tern_join_columns(tern_graph *graph, tern_value *a, tern_value *b) {
    return tern_concat(graph, (tern_value *[]){a, b}, 2, 2);
}

tern_value *tern_corners_around(tern_graph *graph, tern_value *centres, tern_value *sizes);

/* A constant of zeros, to be filled in through `*numbers`. */
tern_value *tern_new_table(tern_graph *graph, tern_shape shape, float **numbers);

/* ---- centernet.c ---- */

/* Whether the outputs have the shapes of CenterNet's maps, and whether they also have its names. */
bool tern_fits_centernet(const tern_head_source *source);
bool tern_names_centernet(const tern_head_source *source);
tern_candidates tern_decode_centernet(const tern_head_source *source);

/* ---- tasks.c ---- */

/* How each image's points go back to its frame. Each is [N, 1, 2], with x first. */
typedef struct tern_mapping {
    tern_value *origin; /* Where the part of the frame that was prepared starts. */
    tern_value *extent; /* That part's size. */
    tern_value *corner; /* Where it starts in the model's input. */
    tern_value *scale;  /* The frame's pixels for each of the input's. */
} tern_mapping;

tern_mapping tern_mapping_of(const tern_head_source *source);

/* Both take points [N, P, 2]. The first moves them from the model's input to the frame. The second clamps points of
 * the frame to the part that was prepared. */
tern_value *tern_to_frame(tern_graph *graph, const tern_mapping *mapping, tern_value *points);
tern_value *tern_into_frame(tern_graph *graph, const tern_mapping *mapping, tern_value *points);

/* These take the extra columns of the boxes that are kept. */
tern_value *tern_mix_masks(const tern_head_source *source, tern_value *coefficients);
tern_value *tern_place_key_points(const tern_head_source *source, const tern_mapping *mapping, tern_value *columns);

/* ---- rotated.c ---- */

/* The candidates' scores, with -infinity for each that a better one overlaps by more than `overlap`. */
tern_value *tern_suppress_rotated(const tern_head_source *source, const tern_candidates *candidates,
                                  tern_value *overlap);

/* From upright corners and angles to [N, K, 5], in the frame. `*around` gets the corners of the box around each. */
tern_value *tern_place_rotated(tern_graph *graph, const tern_mapping *mapping, tern_value *boxes, tern_value *angles,
                               tern_value **around);

/* ---- maps.c ---- */

/* For TERN_HEAD_CLASS_MAP or TERN_HEAD_DEPTH. */
bool tern_fits_map(const tern_head_source *source, tern_head_family family);

/* [N, H, W]. `*class_count` is 0 if the model has no score for each class. */
tern_value *tern_decode_map(const tern_head_source *source, int *class_count);

#endif
