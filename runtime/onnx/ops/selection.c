/* Operators that choose rows by their values: TopK, NonZero, Compress and non-maximum suppression (NMS). Where the
 * number of rows depends on the data, stream compaction packs them at the front of a tensor of fixed capacity, which
 * carries their count. */
#include "onnx/ops/selection.h"

#include "onnx/import/scope.h"
#include <math.h>

/* TopK's k may be a constant, a count, or the lesser of the two. The primitive selects the most that k can be, and the
 * true k becomes the result's count. */
static tern_value *topk(onnx_call *c) {
    tern_graph *g = c->graph;
    tern_value *x = c->in[0];
    int axis = tern_onnx_axis(c, -1);
    bool largest = tern_onnx_int(c, "largest", 1);
    bool has_counted_rows = x->count && x->count_axis == axis;
    int64_t max_k = c->opset < 10 ? tern_onnx_int(c, "k", -1) : tern_upper_bound(tern_onnx_required(c, 1));
    bool has_counted_k =
        c->opset >= 10 && !c->in[1]->constant && max_k != TERN_UNBOUNDED && (has_counted_rows || !x->count);
    if (c->opset >= 10 && !has_counted_k) {
        max_k = tern_onnx_to_int32(c, tern_onnx_fixed_integer(c, 1), "k");
    }
    tern_value *count = NULL;
    if (has_counted_rows || has_counted_k) {
        max_k = tern_min(max_k, tern_dim(x, axis));
        count = has_counted_k ? tern_reshape(g, c->in[1], TERN_SHAPE(1)) : tern_integers(g, &max_k, 1);
        count = tern_apply(g, TERN_FN_CLAMP, count, tern_integer(g, 0), tern_length(g, x, axis));
        /* The rows past the count must sort last. */
        if (!largest && tern_is_real(x)) {
            x = tern_fill_unused_rows(g, x, NAN);
        } else {
            x = tern_onnx_fill_for(c, x, largest ? TERN_REDUCE_MAX : TERN_REDUCE_MIN);
        }
    }
    tern_best best = tern_topk(g, x, axis, max_k, largest);
    c->out[1] = count ? tern_recount(g, best.positions, count, axis) : best.positions;
    return count ? tern_recount(g, best.values, count, axis) : best.values;
}

/* Returns the index along `axis` of each row-major position in `shape`. */
static tern_value *coordinate(tern_graph *g, tern_value *positions, const tern_shape *shape, int axis) {
    int64_t inner = tern_shape_product(shape, axis + 1, shape->rank);
    if (inner > 1) {
        positions = tern_with(g, TERN_FN_DIV, positions, (double)inner);
    }
    return axis > 0 ? tern_with(g, TERN_FN_MOD, positions, (double)shape->dims[axis]) : positions;
}

/* Flattens `x` to a list of truth values, which are false in any rows past its count. */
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
    tern_value *half_sizes = tern_with(g, TERN_FN_MUL, sizes, 0.5);
    return tern_concat(g, (tern_value *[]){tern_sub(g, centres, half_sizes), tern_add(g, centres, half_sizes)}, 2,
                       tern_rank(centres) - 1);
}

tern_value *const *tern_onnx_suppress(tern_graph *g, tern_value *boxes, tern_value *scores, tern_value *iou_threshold,
                                      tern_value *score_threshold, int64_t limit) {
    tern_shape boxes_by_class = TERN_SHAPE(tern_dim(scores, 0), tern_dim(scores, 1), tern_dim(scores, 2), 4);
    tern_value *inputs[] = {tern_broadcast(g, boxes, boxes_by_class), scores,
                            tern_reshape(g, iou_threshold, TERN_SHAPE(1)),
                            tern_reshape(g, score_threshold, TERN_SHAPE(1))};
    tern_params params = {.nms = {(int)tern_clamp(limit, 0, tern_dim(scores, 2))}};
    return tern_graph_add(g, TERN_OP_NMS, &params, inputs, TERN_COUNT(inputs))->outputs;
}

/* Limits a mask to its `capacity` highest scores, and raises the overflow flag if that drops any. */
static tern_value *keep_best(tern_graph *g, tern_value *mask, tern_value *scores, int64_t capacity) {
    tern_value *found = tern_reduce(g, tern_cast(g, mask, TERN_INT64), TERN_REDUCE_SUM, 0);
    tern_note_overflow(g, tern_less(g, tern_integer(g, capacity), found));
    tern_value *best = tern_topk(g, scores, 0, capacity, true).positions;
    tern_value *nothing = tern_broadcast(g, tern_scalar(g, TERN_BOOL, 0), mask->shape);
    return TERN_EMIT(g, TERN_OP_SCATTER, (&(tern_params){.scatter = {0, TERN_REDUCE_NONE}}), nothing, best,
                     tern_take(g, mask, best, 0));
}

/* The result has a row of (image, class, box) for each box that is kept. */
static tern_value *non_max_suppression(onnx_call *c) {
    enum { BOXES, SCORES, MAX_PER_CLASS, IOU_THRESHOLD, SCORE_THRESHOLD };
    tern_graph *g = c->graph;
    tern_value *boxes = c->in[BOXES];
    tern_value *scores = c->in[SCORES];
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

    int64_t limit = c->in[MAX_PER_CLASS] ? tern_onnx_fixed_integer(c, MAX_PER_CLASS) : 0;
    limit = tern_min(limit, c->row_capacity + 1); /* One box more than fits is enough to show an overflow. */
    limit = tern_min(limit, tern_onnx_rows_read(c->scope, c->node->outputs[0]));
    tern_value *iou_threshold = c->in[IOU_THRESHOLD] ? c->in[IOU_THRESHOLD] : tern_real(g, 0);
    tern_value *score_threshold = c->in[SCORE_THRESHOLD] ? c->in[SCORE_THRESHOLD] : tern_real(g, -INFINITY);
    tern_value *const *kept = tern_onnx_suppress(g, boxes, scores, iou_threshold, score_threshold, limit);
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
