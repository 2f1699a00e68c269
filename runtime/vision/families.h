/* How each family of detector says where its boxes are. */
#ifndef TERN_VISION_FAMILIES_H
#define TERN_VISION_FAMILIES_H

#include "vision/heads.h"

/* The K best boxes of each image, before NMS. All are reals. */
typedef struct tern_candidates {
    tern_value *boxes;         /* [N, K, 4]: corners, in the pixels of the model's input. */
    tern_value *scores;        /* [N, K]. */
    tern_value *classes;       /* [N, K, 1]. */
    tern_value *displacements; /* [N, K, 2], or NULL. */
    tern_value *extras;        /* [N, K, extra_fields], or NULL. */
    tern_value *all_scores;    /* [N, boxes], that those were the best of. */
    int64_t class_count;       /* 0 if it is not known. */
} tern_candidates;

typedef struct tern_family {
    const char *name, *takes;
    bool (*fits)(const tern_head_source *source);
    tern_candidates (*decode)(const tern_head_source *source); /* NULL for a map. */
    bool needs_nms;
} tern_family;

extern const tern_family tern_yolov5, tern_yolov8, tern_yolox, tern_centernet, tern_decoded, tern_rtdetr, tern_detr,
    tern_ssd, tern_class_map, tern_depth;

const tern_family *tern_family_of(tern_head_family family);

/* Fills in the scores. Returns the positions of the best, [N, K]. */
tern_value *tern_choose_candidates(const tern_head_source *source, tern_value *all_scores, tern_candidates *candidates);

/* Chooses the candidates from rows [N, boxes, fields] that have a score for each class from `first_class` on, and
 * perhaps an objectness before those. A box has its likeliest class. Returns their positions. */
tern_value *tern_choose_rows(const tern_head_source *source, tern_value *rows, int first_class, tern_value *objectness,
                             tern_candidates *candidates);

/* From [N, rows, fields], or [1, rows, fields], to [N, K, fields]. */
tern_value *tern_rows_at(tern_graph *graph, tern_value *table, tern_value *positions);

static inline tern_value *tern_fields(tern_graph *graph, tern_value *table, int64_t first, int64_t count) {
    return tern_slice(graph, table, 2, first, count, 1);
}

static inline tern_value *tern_join_fields(tern_graph *graph, tern_value *a, tern_value *b) {
    return tern_concat(graph, (tern_value *[]){a, b}, 2, 2);
}

tern_value *tern_corners_around(tern_graph *graph, tern_value *centres, tern_value *sizes);

/* A constant of zeros, to be filled in through `*numbers`. */
tern_value *tern_new_table(tern_graph *graph, tern_shape shape, float **numbers);

/* For corners from 0 to 1. */
tern_value *tern_in_pixels(const tern_head_source *source, tern_value *corners);

/* The coarsest stride, if the grids from stride 8 on have this many cells in all; or 0. */
int tern_coarsest_stride(const tern_head_source *source, int64_t cells);

/* Whether a tensor's first element comes straight from a convolution, with no activation or decoding. */
bool tern_is_raw(const tern_value *value);

/* Whether the boxes of [N, boxes, fields] have widths of exp(x) * stride, as YOLOX's do once they are decoded. */
bool tern_has_exponential_sizes(const tern_value *rows);

bool tern_output_is_named(const tern_head_source *s, int output, const char *part);

/* Whether a decoded model has two outputs that might each be its scores. */
bool tern_has_doubtful_scores(const tern_head_source *s);

typedef enum tern_squashing { TERN_NOT_SQUASHED, TERN_BY_SIGMOID, TERN_BY_SOFTMAX } tern_squashing;

/* How a field of the first box is brought between 0 and 1, as far as the graph shows. */
tern_squashing tern_squashing_of(const tern_value *table, int axis, int64_t field);

/* ---- pairs.c ---- */

/* Outputs of boxes [N, B, 4] and of scores [N, B, classes], by their numbers; or -1 for both. */
typedef struct tern_output_pair {
    int boxes, scores;
} tern_output_pair;

tern_output_pair tern_find_pair(const tern_head_source *source);

/* ---- tasks.c ---- */

/* The output that a segmenter's masks are mixed from, [N, C, H, W]; or NULL. */
tern_value *tern_find_prototypes(const tern_head_source *source);

/* How each image's points go back to its frame. Each is [N, 1, 2], with x first. */
typedef struct tern_mapping {
    tern_value *origin, *extent, *corner, *step;
} tern_mapping;

tern_mapping tern_mapping_of(const tern_head_source *source);

/* For points [N, P, 2]. The second keeps them within the frame. */
tern_value *tern_to_frame(tern_graph *graph, const tern_mapping *mapping, tern_value *points);
tern_value *tern_into_frame(tern_graph *graph, const tern_mapping *mapping, tern_value *points);

/* These take the extra fields of the boxes that are kept. */
tern_value *tern_mix_masks(const tern_head_source *source, tern_value *coefficients);
tern_value *tern_place_key_points(const tern_head_source *source, const tern_mapping *mapping, tern_value *fields);

/* ---- rotated.c ---- */

/* The candidates' scores, with -infinity for each that a better one overlaps by more than `overlap`. */
tern_value *tern_suppress_rotated(const tern_head_source *source, const tern_candidates *candidates,
                                  tern_value *overlap);

/* From upright corners and angles to [N, K, 5], in the frame. `*around` gets the corners of the box around each. */
tern_value *tern_place_rotated(tern_graph *graph, const tern_mapping *mapping, tern_value *boxes, tern_value *angles,
                               tern_value **around);

/* ---- maps.c ---- */

/* [N, H, W]. `*class_count` is 0 if the model has no score for each class. */
tern_value *tern_decode_map(const tern_head_source *source, int *class_count);

#endif
