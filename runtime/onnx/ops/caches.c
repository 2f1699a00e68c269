/* Key-value caches of a fixed capacity, whose rows are replaced at positions that a run checks. */
#include "onnx/ops/attention.h"

tern_value *tern_onnx_checked_position(const onnx_call *c, tern_value *position, int64_t last) {
    tern_graph *g = c->graph;
    if (tern_is_real(position)) {
        tern_refuse(c->job, "a position must be an integer, not %s", tern_type_name(position->type));
    }
    if (last < 0) {
        tern_refuse(c->job, "its cache or its table has too little room for these tokens");
    }
    if (!position->constant) {
        tern_value *checked = tern_apply(g, TERN_FN_CLAMP, position, tern_scalar(g, position->type, 0),
                                         tern_scalar(g, position->type, (double)last));
        checked->guard = TERN_GUARD_POSITION;
        return checked;
    }
    TERN_EACH_INDEX (index, &position->shape) {
        int64_t number = tern_array_integer(position->constant, index.at);
        if (number < 0 || number > last) {
            tern_refuse(c->job, "a position is %lld, but its cache or its table allows only 0 to %lld",
                        (long long)number, (long long)last);
        }
    }
    return position;
}

static void check_update(const onnx_call *c, const tern_value *cache, const tern_value *update,
                         const tern_value *starts, int axis) {
    tern_shape expected = cache->shape;
    expected.dims[axis] = tern_rank(update) == tern_rank(cache) ? tern_dim(update, axis) : 0;
    bool fits = tern_shape_equal(&update->shape, &expected) && tern_dim(update, axis) <= tern_dim(cache, axis);
    if (axis == 0 || !fits || update->type != cache->type || tern_elements(starts) != tern_dim(cache, 0)) {
        tern_refuse(c->job,
                    "an update (%s) must be like its cache (%s) but for fewer tokens, with a start for each row",
                    TERN_SHAPE_OF(update), TERN_SHAPE_OF(cache));
    }
}

tern_value *tern_onnx_tensor_scatter(onnx_call *c) {
    enum { CACHE, UPDATE, STARTS };
    tern_graph *g = c->graph;
    tern_onnx_refuse_counts(c);
    const int axis = tern_onnx_axis(c, -2);
    const bool is_ring = tern_onnx_choice(c, "mode", "linear circular") == 1;
    tern_value *cache = c->in[CACHE];
    tern_value *starts = c->in[STARTS];
    if (!starts) {
        starts = tern_broadcast(g, tern_integer(g, 0), TERN_SHAPE(tern_dim(cache, 0)));
    }
    check_update(c, cache, c->in[UPDATE], starts, axis);
    if (tern_elements(c->in[UPDATE]) == 0) {
        return cache;
    }
    const int rank = tern_rank(cache);
    const int64_t capacity = tern_dim(cache, axis);
    const int64_t tokens = tern_dim(c->in[UPDATE], axis);
    starts = tern_onnx_checked_position(c, starts, (is_ring ? INT32_MAX : capacity) - tokens);
    starts = tern_along(g, tern_cast(g, starts, TERN_INT64), 0, rank);
    tern_value *positions = tern_add(g, starts, tern_iota(g, tokens, axis, rank));
    if (is_ring) {
        positions = tern_with(g, TERN_FN_MOD, positions, (double)capacity);
    }
    tern_update(g, &cache, &c->in[UPDATE], 1, positions, axis);
    return cache;
}
