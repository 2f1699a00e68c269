/* Heads for semantic segmentation and for depth, whose models give a class or a depth for each pixel. */
#include "vision/candidates.h"

/* The first output as [N, C, H, W], or NULL. Its channels may be first or last. */
static tern_value *as_planes(const tern_head_source *source) {
    tern_value *map = source->outputs[0];
    bool has_fixed_size = !map->count && tern_elements(map);
    if (!has_fixed_size || tern_rank(map) < 3 || tern_rank(map) > 4 || tern_dim(map, 0) != source->batch) {
        return NULL;
    }
    if (tern_rank(map) == 3) {
        map = tern_unsqueeze(source->graph, map, 1);
    }
    /* The first attempt takes the channels to be first, and the second takes them to be last. */
    for (int attempt = 0; attempt < 2; attempt++) {
        /* A map has the input's proportions, give or take a pixel. */
        int64_t mismatch = tern_dim(map, 2) * source->width - tern_dim(map, 3) * source->height;
        if (tern_max(mismatch, -mismatch) <= tern_max(source->width, source->height)) {
            return map;
        }
        map = tern_transpose(source->graph, map, (tern_order){{0, 3, 1, 2}});
    }
    return NULL;
}

bool tern_fits_map(const tern_head_source *source, tern_head_family family) {
    const tern_value *map = as_planes(source);
    if (!map) {
        return false;
    }
    bool has_one_channel = tern_dim(map, 1) == 1;
    if (family == TERN_HEAD_DEPTH) {
        return tern_is_real(map) && has_one_channel;
    }
    /* A class map is a real score for each class, or one integer that is the class. */
    return tern_is_real(map) ? !has_one_channel : has_one_channel;
}

tern_value *tern_decode_map(const tern_head_source *source, int *class_count) {
    tern_value *map = as_planes(source);
    *class_count = tern_dim(map, 1) > 1 ? (int)tern_dim(map, 1) : 0;
    if (*class_count) {
        map = tern_reduce(source->graph, map, TERN_REDUCE_ARG_MAX, 1);
    }
    return tern_cast(source->graph, tern_pick(source->graph, map, 1, 0), TERN_FLOAT32);
}
