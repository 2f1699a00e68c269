/* Key-value caches of a fixed capacity. A write is a selection: each row of the result takes either its old contents,
 * or the row of the update that falls there. */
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

tern_value *tern_onnx_write_rows(const onnx_call *c, tern_value *cache, tern_value *update, tern_value *starts,
                                 int axis, bool is_ring) {
    tern_graph *g = c->graph;
    check_update(c, cache, update, starts, axis);
    const int rank = tern_rank(cache);
    const int64_t capacity = tern_dim(cache, axis);
    const int64_t tokens = tern_dim(update, axis);
    if (tern_elements(update) == 0) {
        return cache;
    }
    starts = tern_onnx_checked_position(c, starts, is_ring ? INT32_MAX : capacity - tokens);
    starts = tern_along(g, tern_cast(g, starts, TERN_INT64), 0, rank);

    /* For each row of the cache, the row of the update that would fall there. */
    tern_value *sources = tern_sub(g, tern_iota(g, capacity, axis, rank), starts);
    if (is_ring) {
        sources = tern_with(g, TERN_FN_MOD, sources, (double)capacity);
    }
    tern_value *nearest = tern_clip(g, sources, 0, (double)(tokens - 1));
    tern_value *rows = update;
    if (tokens > 1) {
        tern_value *indices = tern_broadcast(g, nearest, cache->shape);
        rows = TERN_EMIT(g, TERN_OP_GATHER, &(tern_params){.gather = {axis}}, update, indices);
    }
    return tern_where(g, tern_binary(g, TERN_FN_EQUAL, sources, nearest), rows, cache);
}

tern_value *tern_onnx_tensor_scatter(onnx_call *c) {
    enum { CACHE, UPDATE, STARTS };
    tern_onnx_refuse_counts(c);
    int axis = tern_onnx_axis(c, -2);
    tern_value *starts = c->in[STARTS];
    if (!starts) {
        starts = tern_broadcast(c->graph, tern_integer(c->graph, 0), TERN_SHAPE(tern_dim(c->in[CACHE], 0)));
    }
    bool is_ring = tern_onnx_choice(c, "mode", "linear circular") == 1;
    return tern_onnx_write_rows(c, c->in[CACHE], c->in[UPDATE], starts, axis, is_ring);
}
