/* CenterNet and CenterTrack: the peaks of a heat map for each class, and maps of sizes and offsets to look up there. */
#include "vision/candidates.h"

#include <string.h>

enum { HEAT, SIZES, OFFSETS, DISPLACEMENTS, MAPS };

static bool is_one_of(const char *name, const char *const *names) {
    while (*names && strcasecmp(name, *names) != 0) {
        names++;
    }
    return *names;
}

/* By the names that the two projects use. */
static void find_named_maps(const tern_head_source *s, tern_value **maps) {
    static const char *const names[MAPS][4] = {
        {"hm", "heatmap"}, {"wh", "size"}, {"reg", "offset"}, {"tracking", "displacement"}};
    for (int map = 0; map < MAPS; map++) {
        for (int i = 0; i < s->output_count; i++) {
            if (is_one_of(s->names[i], names[map])) {
                maps[map] = s->outputs[i];
            }
        }
    }
}

bool tern_names_centernet(const tern_head_source *s) {
    tern_value *maps[MAPS] = {0};
    find_named_maps(s, maps);
    return maps[HEAT] && maps[SIZES];
}

/* Without names, in the order that each project exports. */
static void find_maps(const tern_head_source *s, tern_value **maps) {
    find_named_maps(s, maps);
    if (maps[HEAT] || maps[SIZES] || maps[OFFSETS] || s->output_count > MAPS) {
        return;
    }
    static const int centertrack[] = {HEAT, OFFSETS, SIZES, DISPLACEMENTS};
    for (int i = 0; i < s->output_count; i++) {
        maps[s->output_count == MAPS ? centertrack[i] : i] = s->outputs[i];
    }
}

bool tern_fits_centernet(const tern_head_source *s) {
    tern_value *maps[MAPS] = {0};
    find_maps(s, maps);
    if (!maps[HEAT] || !maps[SIZES] || tern_rank(maps[HEAT]) != 4 || !tern_elements(maps[HEAT])) {
        return false;
    }
    tern_shape shape = maps[HEAT]->shape;
    for (int map = 0; map < MAPS; map++, shape.dims[1] = 2) {
        if (maps[map] && (!tern_shape_equal(&maps[map]->shape, &shape) || !tern_is_real(maps[map]))) {
            return false;
        }
    }
    return true;
}

/* [N, C, H, W] as [N, H * W, C]. */
static tern_value *by_cell(tern_graph *g, tern_value *map) {
    return tern_merge_axes(g, tern_transpose(g, map, TERN_CHANNELS_LAST), 1, 3);
}

tern_candidates tern_decode_centernet(const tern_head_source *s) {
    tern_graph *g = s->graph;
    tern_value *maps[MAPS] = {0};
    find_maps(s, maps);
    tern_meaning meaning = tern_meaning_of(s, maps[HEAT]);
    tern_value *heat = meaning == TERN_MEANS_RAW ? tern_unary(g, TERN_FN_SIGMOID, maps[HEAT]) : maps[HEAT];
    tern_params around = {.pool = {.window = {{3, 3}, {1, 1}, {1, 1}, {1, 1}, {1, 1}}}};
    tern_value *peaks =
        tern_where(g, tern_less(g, heat, TERN_EMIT(g, TERN_OP_POOL, &around, heat)), tern_real(g, 0), heat);

    tern_candidates c = {.class_count = tern_dim(heat, 1)};
    double classes = (double)tern_dim(heat, 1);
    double columns = (double)tern_dim(heat, 3);
    bool are_scores = meaning == TERN_MEANS_RAW || meaning == TERN_MEANS_SCORE;
    tern_value *positions = tern_choose_candidates(s, tern_merge_axes(g, by_cell(g, peaks), 1, 3), are_scores, &c);
    tern_value *cells = tern_with(g, TERN_FN_DIV, positions, classes);
    tern_value *cell = tern_unsqueeze(g, cells, 2);
    c.classes = tern_cast(g, tern_unsqueeze(g, tern_with(g, TERN_FN_MOD, positions, classes), 2), TERN_FLOAT32);
    tern_value *centres = tern_cast(
        g, tern_join_columns(g, tern_with(g, TERN_FN_MOD, cell, columns), tern_with(g, TERN_FN_DIV, cell, columns)),
        TERN_FLOAT32);
    for (int map = SIZES; map < MAPS; map++) {
        if (maps[map]) {
            maps[map] = tern_rows_at(g, by_cell(g, maps[map]), cells);
        }
    }

    float *strides;
    tern_value *stride = tern_new_table(g, TERN_SHAPE(2), &strides);
    strides[0] = (float)s->width / (float)columns;
    strides[1] = (float)s->height / (float)tern_dim(heat, 2);
    centres = tern_add(g, centres, maps[OFFSETS] ? maps[OFFSETS] : tern_real(g, 0.5));
    c.boxes = tern_corners_around(g, tern_mul(g, centres, stride),
                                  tern_mul(g, tern_with(g, TERN_FN_MAX, maps[SIZES], 0), stride));
    if (maps[DISPLACEMENTS]) {
        c.displacements = tern_mul(g, maps[DISPLACEMENTS], stride);
    }
    return c;
}
