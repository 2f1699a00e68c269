/* The way back to the frame's pixels, and the masks and key points of the boxes that are kept. */
#include "vision/candidates.h"

/* The words of one image's tern_image_window, as reals. They are constants, unless the caller may crop the frame: then
 * they are an input, after the word that says where the frame starts. */
static tern_value *window_of(const tern_head_source *source, int row) {
    tern_graph *g = source->graph;
    const tern_node *image = source->frames ? source->frames->rows[row].image->producer : NULL;
    if (image && source->frames->input->crops) {
        return tern_cast(g, tern_slice(g, image->inputs[1], 0, 1, TERN_WINDOW_WORDS, 1), TERN_FLOAT32);
    }
    tern_image_window whole = {.extent = {(int)source->height, (int)source->width},
                               .scaled = {(int)source->height, (int)source->width}};
    const int *words = (const int *)(image ? &image->params.image.window : &whole);
    float *numbers;
    tern_value *window = tern_new_table(g, TERN_SHAPE(TERN_WINDOW_WORDS), &numbers);
    for (int i = 0; i < TERN_WINDOW_WORDS; i++) {
        numbers[i] = (float)words[i];
    }
    return window;
}

tern_mapping tern_mapping_of(const tern_head_source *source) {
    enum { ORIGIN, EXTENT, CORNER, SCALED, PAIRS };
    tern_graph *g = source->graph;
    tern_value **windows = TERN_NEW(g->job, tern_value *, source->batch);
    tern_value *pairs[PAIRS];
    for (int row = 0; row < source->batch; row++) {
        windows[row] = window_of(source, row);
    }
    tern_value *all =
        tern_reshape(g, tern_concat(g, windows, (int)source->batch, 0), TERN_SHAPE(source->batch, PAIRS, 2));
    /* A window's pairs have y first, and a mapping's have x first. */
    for (int i = 0; i < PAIRS; i++) {
        pairs[i] = tern_reverse(g, tern_slice(g, all, 1, i, 1, 1), 2);
    }
    return (tern_mapping){pairs[ORIGIN], pairs[EXTENT], pairs[CORNER], tern_div(g, pairs[EXTENT], pairs[SCALED])};
}

tern_value *tern_to_frame(tern_graph *g, const tern_mapping *mapping, tern_value *points) {
    tern_value *in_window = tern_sub(g, points, mapping->corner);
    return tern_add(g, tern_mul(g, in_window, mapping->scale), mapping->origin);
}

tern_value *tern_into_frame(tern_graph *g, const tern_mapping *mapping, tern_value *points) {
    return tern_apply(g, TERN_FN_CLAMP, points, mapping->origin, tern_add(g, mapping->origin, mapping->extent));
}

/* As in YOLACT, a box's mask is a weighted sum of the prototypes. The result is logits, [N, boxes, H, W]. */
tern_value *tern_mix_masks(const tern_head_source *source, tern_value *coefficients) {
    tern_graph *g = source->graph;
    tern_value *prototypes = tern_cast(g, tern_find_prototypes(source), TERN_FLOAT32);
    tern_value *logits = tern_matmul(g, coefficients, tern_merge_axes(g, prototypes, 2, 4));
    return tern_split_axis(g, logits, 2, TERN_SHAPE(tern_dim(prototypes, 2), tern_dim(prototypes, 3)));
}

/* The result is [N, boxes, points, 3]: x, y and a score, which is 1 if the model gives none. */
tern_value *tern_place_key_points(const tern_head_source *source, const tern_mapping *mapping, tern_value *columns) {
    tern_graph *g = source->graph;
    int64_t boxes = tern_dim(columns, 1);
    int64_t count = source->info.key_point_count;
    int64_t columns_per_point = tern_dim(columns, 2) / count;
    tern_value *points = tern_reshape(g, columns, TERN_SHAPE(source->batch, boxes * count, columns_per_point));
    tern_value *scores = columns_per_point > 2
                             ? tern_columns_of(g, points, 2, 1)
                             : tern_broadcast(g, tern_real(g, 1), TERN_SHAPE(source->batch, boxes * count, 1));
    tern_value *places = tern_into_frame(g, mapping, tern_to_frame(g, mapping, tern_columns_of(g, points, 0, 2)));
    return tern_split_axis(g, tern_join_columns(g, places, scores), 1, TERN_SHAPE(boxes, count));
}
