/* Models that give a class or a depth for each pixel. */
#include "vision/candidates.h"

/* The first output as [N, C, H, W], or NULL. Its channels may be first or last. */
static tern_value *as_planes(const tern_head_source *s) {
    tern_value *x = s->outputs[0];
    if (x->count || !tern_elements(x) || tern_rank(x) < 3 || tern_rank(x) > 4 || tern_dim(x, 0) != s->batch) {
        return NULL;
    }
    if (tern_rank(x) == 3) {
        x = tern_unsqueeze(s->graph, x, 1);
    }
    for (int turn = 0; turn < 2; turn++) {
        /* A map has the input's proportions, give or take a pixel. */
        int64_t mismatch = tern_dim(x, 2) * s->width - tern_dim(x, 3) * s->height;
        if (tern_max(mismatch, -mismatch) <= tern_max(s->width, s->height)) {
            return x;
        }
        x = tern_transpose(s->graph, x, (tern_order){{0, 3, 1, 2}});
    }
    return NULL;
}

bool tern_fits_map(const tern_head_source *s, tern_head_family family) {
    const tern_value *x = as_planes(s);
    if (!x) {
        return false;
    }
    bool has_one_channel = tern_dim(x, 1) == 1;
    return family == TERN_HEAD_DEPTH ? tern_is_real(x) && has_one_channel : tern_is_real(x) != has_one_channel;
}

tern_value *tern_decode_map(const tern_head_source *s, int *class_count) {
    tern_value *x = as_planes(s);
    *class_count = tern_dim(x, 1) > 1 ? (int)tern_dim(x, 1) : 0;
    if (*class_count) {
        x = tern_reduce(s->graph, x, TERN_REDUCE_ARG_MAX, 1);
    }
    return tern_cast(s->graph, tern_pick(s->graph, x, 1, 0), TERN_FLOAT32);
}
