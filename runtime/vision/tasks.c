/* The way back to the frame's pixels, and the masks and key points of the boxes that are kept. */
#include "vision/candidates.h"

/* A tern_image_window, which is known at load unless the frame is cropped. */
static tern_value *window_of(const tern_head_source *s, int row) {
    tern_graph *g = s->graph;
    const tern_node *image = s->frames ? s->frames->rows[row].image->producer : NULL;
    if (image && s->frames->input->crops) {
        return tern_cast(g, tern_slice(g, image->inputs[1], 0, 1, TERN_WINDOW_WORDS, 1), TERN_FLOAT32);
    }
    tern_image_window whole = {.extent = {(int)s->height, (int)s->width}, .scaled = {(int)s->height, (int)s->width}};
    const int *words = (const int *)(image ? &image->params.image.window : &whole);
    float *numbers;
    tern_value *window = tern_new_table(g, TERN_SHAPE(TERN_WINDOW_WORDS), &numbers);
    for (int i = 0; i < TERN_WINDOW_WORDS; i++) {
        numbers[i] = (float)words[i];
    }
    return window;
}

tern_mapping tern_mapping_of(const tern_head_source *s) {
    enum { ORIGIN, EXTENT, CORNER, SCALED, PAIRS };
    tern_graph *g = s->graph;
    tern_value **windows = TERN_NEW(g->job, tern_value *, s->batch);
    tern_value *pairs[PAIRS];
    for (int row = 0; row < s->batch; row++) {
        windows[row] = window_of(s, row);
    }
    tern_value *all = tern_reshape(g, tern_concat(g, windows, (int)s->batch, 0), TERN_SHAPE(s->batch, PAIRS, 2));
    for (int i = 0; i < PAIRS; i++) {
        pairs[i] = tern_reverse(g, tern_slice(g, all, 1, i, 1, 1), 2);
    }
    return (tern_mapping){pairs[ORIGIN], pairs[EXTENT], pairs[CORNER], tern_div(g, pairs[EXTENT], pairs[SCALED])};
}

tern_value *tern_to_frame(tern_graph *g, const tern_mapping *m, tern_value *points) {
    return tern_add(g, tern_mul(g, tern_sub(g, points, m->corner), m->step), m->origin);
}

tern_value *tern_into_frame(tern_graph *g, const tern_mapping *m, tern_value *points) {
    return tern_apply(g, TERN_FN_CLAMP, points, m->origin, tern_add(g, m->origin, m->extent));
}

tern_value *tern_mix_masks(const tern_head_source *s, tern_value *coefficients) {
    tern_graph *g = s->graph;
    tern_value *prototypes = tern_cast(g, tern_find_prototypes(s), TERN_FLOAT32);
    tern_value *logits = tern_matmul(g, coefficients, tern_merge_axes(g, prototypes, 2, 4));
    return tern_split_axis(g, logits, 2, TERN_SHAPE(tern_dim(prototypes, 2), tern_dim(prototypes, 3)));
}

tern_value *tern_place_key_points(const tern_head_source *s, const tern_mapping *m, tern_value *columns) {
    tern_graph *g = s->graph;
    int64_t boxes = tern_dim(columns, 1);
    int64_t count = s->info.key_point_count;
    int64_t each = tern_dim(columns, 2) / count;
    tern_value *points = tern_reshape(g, columns, TERN_SHAPE(s->batch, boxes * count, each));
    tern_value *scores = each > 2 ? tern_columns_of(g, points, 2, 1)
                                  : tern_broadcast(g, tern_real(g, 1), TERN_SHAPE(s->batch, boxes * count, 1));
    tern_value *places = tern_into_frame(g, m, tern_to_frame(g, m, tern_columns_of(g, points, 0, 2)));
    return tern_split_axis(g, tern_join_columns(g, places, scores), 1, TERN_SHAPE(boxes, count));
}
