/* Operators that choose some rows by their values. */
#include "onnx/ops/selection.h"

#include "onnx/import/scope.h"
#include <math.h>

/* Its k may be a count, or the lesser of a count and a cap. */
static tern_value *topk(onnx_call *c) {
    tern_graph *g = c->graph;
    tern_value *x = c->in[0];
    int axis = tern_onnx_axis(c, -1);
    bool largest = tern_onnx_int(c, "largest", 1);
    bool has_counted_rows = x->count && x->count_axis == axis;
    int64_t most = c->opset < 10 ? tern_onnx_int(c, "k", -1) : tern_upper_bound(tern_onnx_required(c, 1));
    bool has_counted_k =
        c->opset >= 10 && !c->in[1]->constant && most != TERN_UNBOUNDED && (has_counted_rows || !x->count);
    if (c->opset >= 10 && !has_counted_k) {
        most = tern_onnx_narrow(c, tern_onnx_fixed_integer(c, 1), "k");
    }
    tern_value *count = NULL;
    if (has_counted_rows || has_counted_k) {
        most = tern_min(most, tern_dim(x, axis));
        count = has_counted_k ? tern_reshape(g, c->in[1], TERN_SHAPE(1)) : tern_integers(g, &most, 1);
        count = tern_apply(g, TERN_FN_CLAMP, count, tern_integer(g, 0), tern_length(g, x, axis));
        x = !largest && tern_is_real(x) ? tern_fill_unused_rows(g, x, NAN)
                                        : tern_onnx_fill_for(c, x, largest ? TERN_REDUCE_MAX : TERN_REDUCE_MIN);
    }
    tern_best best = tern_topk(g, x, axis, most, largest);
    c->out[1] = count ? tern_recount(g, best.positions, count, axis) : best.positions;
    return count ? tern_recount(g, best.values, count, axis) : best.values;
}

/* The index along `axis` of row-major positions in `shape`. */
static tern_value *coordinate(tern_graph *g, tern_value *positions, const tern_shape *shape, int axis) {
    int64_t inner = tern_shape_product(shape, axis + 1, shape->rank);
    if (inner > 1) {
        positions = tern_with(g, TERN_FN_DIV, positions, (double)inner);
    }
    return axis > 0 ? tern_with(g, TERN_FN_MOD, positions, (double)shape->dims[axis]) : positions;
}

static tern_value *flat_mask(tern_graph *g, tern_value *x) {
    x = tern_fill_unused_rows(g, tern_cast(g, x, TERN_BOOL), 0);
    return tern_merge_axes(g, x, 0, tern_rank(x));
}

static tern_value *non_zero(onnx_call *c) {
    tern_graph *g = c->graph;
    tern_value *x = tern_raise_rank(g, c->in[0], 1);
    tern_value *rows[TERN_MAX_RANK];
    tern_value *positions = tern_compact(g, flat_mask(g, x), c->row_capacity);
    for (int axis = 0; axis < tern_rank(x); axis++) {
        rows[axis] = tern_unsqueeze(g, coordinate(g, positions, &x->shape, axis), 0);
    }
    return tern_concat(g, rows, tern_rank(x), 0);
}

static tern_value *compress(onnx_call *c) {
    tern_graph *g = c->graph;
    bool has_axis = tern_onnx_attribute(c->node, "axis");
    int axis = has_axis ? tern_onnx_axis(c, 0) : 0;
    tern_value *x = has_axis ? c->in[0] : tern_merge_axes(g, c->in[0], 0, tern_rank(c->in[0]));
    tern_value *mask = flat_mask(g, c->in[1]);
    mask = tern_slice(g, mask, 0, 0, tern_min(tern_dim(mask, 0), tern_dim(x, axis)), 1);
    return tern_take(g, x, tern_compact(g, mask, c->row_capacity), axis);
}

tern_value *tern_onnx_box_half(tern_graph *g, tern_value *boxes, int which) {
    return tern_slice(g, boxes, tern_rank(boxes) - 1, which ? 2 : 0, 2, 1);
}

tern_value *tern_onnx_corners(tern_graph *g, tern_value *centres, tern_value *sizes) {
    tern_value *reach = tern_with(g, TERN_FN_MUL, sizes, 0.5);
    return tern_concat(g, (tern_value *[]){tern_sub(g, centres, reach), tern_add(g, centres, reach)}, 2,
                       tern_rank(centres) - 1);
}

tern_value *const *tern_onnx_suppress(tern_graph *g, tern_value *boxes, tern_value *scores, tern_value *overlap,
                                      tern_value *floor, int64_t limit) {
    tern_value *inputs[] = {
        tern_broadcast(g, boxes, TERN_SHAPE(tern_dim(scores, 0), tern_dim(scores, 1), tern_dim(scores, 2), 4)), scores,
        tern_reshape(g, overlap, TERN_SHAPE(1)), tern_reshape(g, floor, TERN_SHAPE(1))};
    tern_params params = {.nms = {(int)tern_clamp(limit, 0, tern_dim(scores, 2))}};
    return tern_graph_add(g, TERN_OP_NMS, &params, inputs, TERN_COUNT(inputs))->outputs;
}

/* Narrows a mask to its `capacity` highest scores, and raises the overflow flag if that drops any. */
static tern_value *keep_best(tern_graph *g, tern_value *mask, tern_value *scores, int64_t capacity) {
    tern_value *found = tern_reduce(g, tern_cast(g, mask, TERN_INT64), TERN_REDUCE_SUM, 0);
    tern_note_overflow(g, tern_less(g, tern_integer(g, capacity), found));
    tern_value *best = tern_topk(g, scores, 0, capacity, true).positions;
    tern_value *nothing = tern_broadcast(g, tern_scalar(g, TERN_BOOL, 0), mask->shape);
    return TERN_EMIT(g, TERN_OP_SCATTER, (&(tern_params){.scatter = {0, TERN_REDUCE_NONE}}), nothing, best,
                     tern_take(g, mask, best, 0));
}

static tern_value *non_max_suppression(onnx_call *c) {
    tern_graph *g = c->graph;
    tern_value *boxes = c->in[0];
    tern_value *scores = c->in[1];
    if (tern_rank(boxes) != 3 || tern_rank(scores) != 3 || tern_dim(boxes, 2) != 4 ||
        tern_dim(boxes, 1) != tern_dim(scores, 2) || !tern_is_real(scores)) {
        tern_refuse(c->job, "boxes must be BxNx4 and scores BxCxN, not %s and %s", TERN_SHAPE_OF(boxes),
                    TERN_SHAPE_OF(scores));
    }
    scores = tern_fill_unused_rows(g, scores, -INFINITY);
    boxes = tern_unsqueeze(g, tern_recount(g, boxes, NULL, 0), 1);
    if (tern_onnx_int(c, "center_point_box", 0)) {
        boxes = tern_onnx_corners(g, tern_onnx_box_half(g, boxes, 0), tern_onnx_box_half(g, boxes, 1));
    }

    int64_t limit =
        tern_min(c->in[2] ? tern_onnx_fixed_integer(c, 2) : 0, c->row_capacity + 1); /* One more shows overflow. */
    limit = tern_min(limit, tern_onnx_rows_read(c->scope, c->node->outputs[0]));
    tern_value *const *kept = tern_onnx_suppress(g, boxes, scores, c->in[3] ? c->in[3] : tern_real(g, 0),
                                                 c->in[4] ? c->in[4] : tern_real(g, -INFINITY), limit);
    tern_value *indices = tern_merge_axes(g, kept[0], 0, 3);
    tern_value *mask = tern_less(g, tern_integer(g, -1), indices);
    if (c->row_capacity < tern_elements(mask)) {
        mask = keep_best(g, mask, tern_merge_axes(g, kept[1], 0, 3), c->row_capacity);
    }
    tern_value *rows = tern_unsqueeze(g, tern_compact(g, mask, c->row_capacity), 1);
    tern_value *columns[] = {coordinate(g, rows, &kept[0]->shape, 0), coordinate(g, rows, &kept[0]->shape, 1),
                             tern_take(g, indices, rows, 0)};
    return tern_concat(g, columns, 3, 1);
}

const onnx_operator tern_onnx_selection[] = {
    {"Compress", 2, compress, 0, "The size of the result depends on the data"},
    {"NonMaxSuppression", 2, non_max_suppression, 0, "The size of the result depends on the data"},
    {"NonZero", 1, non_zero, 0, "The size of the result depends on the data"},
    {"TopK", 1, topk, 0, "k is a constant, a count of rows, or the lesser of the two"},
    {0},
};
