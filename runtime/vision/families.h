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
    tern_value *all_scores;    /* [N, boxes], that those were the best of. */
    int64_t class_count;       /* 0 if it is not known. */
} tern_candidates;

typedef struct tern_family {
    const char *name, *takes;
    bool (*fits)(const tern_head_source *source);
    tern_candidates (*decode)(const tern_head_source *source);
} tern_family;

extern const tern_family tern_yolov5, tern_yolov8, tern_yolox, tern_centernet, tern_decoded;

/* Fills in the scores. Returns the positions of the best, [N, K]. */
tern_value *tern_choose_candidates(const tern_head_source *source, tern_value *all_scores, tern_candidates *candidates);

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

/* Whether a tensor's first element comes straight from a convolution, with no activation or decoding. */
bool tern_is_raw(const tern_value *value);

#endif
