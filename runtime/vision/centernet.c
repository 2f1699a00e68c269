/* CenterNet and CenterTrack: the peaks of a heat map for each class, and maps of sizes and offsets to look up there. */
#include "vision/candidates.h"

#include <string.h>

enum { HEAT, SIZES, OFFSETS, DISPLACEMENTS, MAPS };

static bool is_one_of(const char *name, const char *const *names) {
    for (; *names; names++) {
        if (strcasecmp(name, *names) == 0) {
            return true;
        }
    }
    return false;
}

/* Fills in those of the maps that have a name that CenterNet or CenterTrack uses. */
static void find_named_maps(const tern_head_source *source, tern_value **maps) {
    static const char *const names[MAPS][4] = {
        {"hm", "heatmap"}, {"wh", "size"}, {"reg", "offset"}, {"tracking", "displacement"}};
    for (int map = 0; map < MAPS; map++) {
        for (int i = 0; i < source->output_count; i++) {
            if (is_one_of(source->names[i], names[map])) {
                maps[map] = source->outputs[i];
            }
        }
    }
}

bool tern_names_centernet(const tern_head_source *source) {
    tern_value *maps[MAPS] = {0};
    find_named_maps(source, maps);
    return maps[HEAT] && maps[SIZES];
}

/* If the names do not tell, this goes by the order of export: CenterTrack's for four outputs, and else CenterNet's. */
static void find_maps(const tern_head_source *source, tern_value **maps) {
    find_named_maps(source, maps);
    if (maps[HEAT] || maps[SIZES] || maps[OFFSETS] || source->output_count > MAPS) {
        return;
    }
    static const int centertrack[] = {HEAT, OFFSETS, SIZES, DISPLACEMENTS};
    for (int i = 0; i < source->output_count; i++) {
        maps[source->output_count == MAPS ? centertrack[i] : i] = source->outputs[i];
    }
}

bool tern_fits_centernet(const tern_head_source *source) {
    tern_value *maps[MAPS] = {0};
    find_maps(source, maps);
    if (!maps[HEAT] || !maps[SIZES] || tern_rank(maps[HEAT]) != 4 || !tern_elements(maps[HEAT])) {
        return false;
    }
    tern_shape shape = maps[HEAT]->shape;
    for (int map = 0; map < MAPS; map++) {
        if (maps[map] && (!tern_shape_equal(&maps[map]->shape, &shape) || !tern_is_real(maps[map]))) {
            return false;
        }
        shape.dims[1] = 2; /* Every map after the heat map has an x and a y. */
    }
    return true;
}

/* [N, C, H, W] as [N, H * W, C]. */
static tern_value *by_cell(tern_graph *g, tern_value *map) {
    return tern_merge_axes(g, tern_transpose(g, map, TERN_CHANNELS_LAST), 1, 3);
}

/* CenterNet's stand-in for NMS: it zeroes each cell that is not the largest of the 3x3 around it. */
static tern_value *keep_peaks(tern_graph *g, tern_value *heat) {
    tern_window around = {
        .kernel = {3, 3}, .stride = {1, 1}, .dilation = {1, 1}, .pad_begin = {1, 1}, .pad_end = {1, 1}};
    tern_params max_pool = {.pool = {.window = around}};
    tern_value *has_larger_neighbour = tern_less(g, heat, TERN_EMIT(g, TERN_OP_POOL, &max_pool, heat));
    return tern_where(g, has_larger_neighbour, tern_real(g, 0), heat);
}

tern_candidates tern_decode_centernet(const tern_head_source *source) {
    tern_graph *g = source->graph;
    tern_value *maps[MAPS] = {0};
    find_maps(source, maps);
    tern_meaning meaning = tern_meaning_of(source, maps[HEAT]);
    tern_value *heat = meaning == TERN_MEANS_RAW ? tern_unary(g, TERN_FN_SIGMOID, maps[HEAT]) : maps[HEAT];
    tern_value *peaks = keep_peaks(g, heat);

    tern_candidates candidates = {.class_count = tern_dim(heat, 1)};
    double classes = (double)tern_dim(heat, 1);
    double columns = (double)tern_dim(heat, 3);
    bool are_scores = meaning == TERN_MEANS_RAW || meaning == TERN_MEANS_SCORE;
    tern_value *positions =
        tern_choose_candidates(source, tern_merge_axes(g, by_cell(g, peaks), 1, 3), are_scores, &candidates);

    /* A position is (row * columns + column) * classes + class. */
    tern_value *cells = tern_with(g, TERN_FN_DIV, positions, classes);
    tern_value *cell = tern_unsqueeze(g, cells, 2);
    candidates.classes =
        tern_cast(g, tern_unsqueeze(g, tern_with(g, TERN_FN_MOD, positions, classes), 2), TERN_FLOAT32);
    tern_value *cell_column = tern_with(g, TERN_FN_MOD, cell, columns);
    tern_value *cell_row = tern_with(g, TERN_FN_DIV, cell, columns);
    tern_value *centres = tern_cast(g, tern_join_columns(g, cell_column, cell_row), TERN_FLOAT32);
    for (int map = SIZES; map < MAPS; map++) {
        if (maps[map]) {
            maps[map] = tern_rows_at(g, by_cell(g, maps[map]), cells);
        }
    }

    /* From cells to the input's pixels. Without offsets, a centre is the middle of its cell. */
    float *strides;
    tern_value *stride = tern_new_table(g, TERN_SHAPE(2), &strides);
    strides[0] = (float)source->width / (float)columns;
    strides[1] = (float)source->height / (float)tern_dim(heat, 2);
    centres = tern_add(g, centres, maps[OFFSETS] ? maps[OFFSETS] : tern_real(g, 0.5));
    centres = tern_mul(g, centres, stride);
    tern_value *sizes = tern_mul(g, tern_with(g, TERN_FN_MAX, maps[SIZES], 0), stride);
    candidates.boxes = tern_corners_around(g, centres, sizes);
    if (maps[DISPLACEMENTS]) {
        candidates.displacements = tern_mul(g, maps[DISPLACEMENTS], stride);
    }
    return candidates;
}
