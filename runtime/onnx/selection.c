/* Operators that choose some rows by their values. */
#include "onnx/operator.h"

#include <float.h>
#include <math.h>

static tern_value *topk(onnx_call *c) {
    int k = c->opset < 10 ? tern_onnx_int(c, "k", -1) : tern_onnx_narrow(c, tern_onnx_fixed_integer(c, 1), "k");
    tern_best best = tern_topk(c->graph, c->in[0], tern_onnx_axis(c, -1), k, tern_onnx_int(c, "largest", 1));
    c->out[1] = best.positions;
    return best.values;
}

/* The index along `axis` of row-major positions in `shape`. */
static tern_value *coordinate(tern_graph *g, tern_value *positions, const tern_shape *shape, int axis) {
    int64_t inner = tern_shape_product(shape, axis + 1, shape->rank);
    if (inner > 1) positions = tern_with(g, TERN_FN_DIV, positions, (double)inner);
    return axis > 0 ? tern_with(g, TERN_FN_MOD, positions, (double)shape->dims[axis]) : positions;
}

static tern_value *flat_mask(tern_graph *g, tern_value *x) {
    x = tern_fill_unused_rows(g, tern_cast(g, x, TERN_BOOL), 0);
    return tern_merge_axes(g, x, 0, tern_rank(x));
}

static tern_value *non_zero(onnx_call *c) {
    tern_graph *g = c->graph;
    tern_value *x = tern_raise_rank(g, c->in[0], 1), *rows[TERN_MAX_RANK];
    tern_value *positions = tern_compact(g, flat_mask(g, x), c->row_capacity);
    for (int axis = 0; axis < tern_rank(x); axis++)
        rows[axis] = tern_unsqueeze(g, coordinate(g, positions, &x->shape, axis), 0);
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

/* Half of each box: its first corner or centre, or its second corner or size. */
static tern_value *half(tern_graph *g, tern_value *boxes, int which) {
    return tern_slice(g, boxes, tern_rank(boxes) - 1, which ? 2 : 0, 2, 1);
}

static tern_value *corners(tern_graph *g, tern_value *centres, tern_value *sizes) {
    tern_value *reach = tern_with(g, TERN_FN_MUL, sizes, 0.5);
    return tern_concat(g, (tern_value *[]){tern_sub(g, centres, reach), tern_add(g, centres, reach)}, 2,
                       tern_rank(centres) - 1);
}

/* Boxes are [B, 1 or C, N, 4] and scores [B, C, N]. */
static tern_value *const *suppress(tern_graph *g, tern_value *boxes, tern_value *scores, tern_value *overlap,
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
    tern_value *boxes = c->in[0], *scores = c->in[1];
    if (tern_rank(boxes) != 3 || tern_rank(scores) != 3 || tern_dim(boxes, 2) != 4 ||
        tern_dim(boxes, 1) != tern_dim(scores, 2) || !tern_is_real(scores))
        tern_refuse(c->job, "boxes must be BxNx4 and scores BxCxN, not %s and %s", TERN_SHAPE_OF(boxes),
                    TERN_SHAPE_OF(scores));
    scores = tern_fill_unused_rows(g, scores, -INFINITY);
    boxes = tern_unsqueeze(g, tern_recount(g, boxes, NULL, 0), 1);
    if (tern_onnx_int(c, "center_point_box", 0)) boxes = corners(g, half(g, boxes, 0), half(g, boxes, 1));

    int64_t limit =
        tern_min(c->in[2] ? tern_onnx_fixed_integer(c, 2) : 0, c->row_capacity + 1); /* One more shows overflow. */
    tern_value *const *kept = suppress(g, boxes, scores, c->in[3] ? c->in[3] : tern_real(g, 0),
                                       c->in[4] ? c->in[4] : tern_real(g, -INFINITY), limit);
    tern_value *indices = tern_merge_axes(g, kept[0], 0, 3);
    tern_value *mask = tern_less(g, tern_integer(g, -1), indices);
    if (c->row_capacity < tern_elements(mask))
        mask = keep_best(g, mask, tern_merge_axes(g, kept[1], 0, 3), c->row_capacity);
    tern_value *rows = tern_unsqueeze(g, tern_compact(g, mask, c->row_capacity), 1);
    tern_value *columns[] = {coordinate(g, rows, &kept[0]->shape, 0), coordinate(g, rows, &kept[0]->shape, 1),
                             tern_take(g, indices, rows, 0)};
    return tern_concat(g, columns, 3, 1);
}

/* EfficientNMS's boxes, with any anchors applied, as corners [B, N, 1 or C, 4]. */
static tern_value *decode_boxes(const onnx_call *c) {
    tern_graph *g = c->graph;
    tern_value *boxes = tern_rank(c->in[0]) == 3 ? tern_unsqueeze(g, c->in[0], 2) : c->in[0];
    tern_value *anchors = c->in[2];
    if (tern_rank(boxes) != 4 || tern_dim(boxes, 3) != 4 ||
        (anchors && (tern_rank(anchors) != 3 || tern_dim(anchors, 2) != 4)))
        tern_refuse(c->job, "boxes must be BxNx4 or BxNxCx4, and any anchors BxNx4; the boxes are %s",
                    TERN_SHAPE_OF(c->in[0]));
    if (anchors) anchors = tern_unsqueeze(g, anchors, 2);
    if (!tern_onnx_int(c, "box_coding", 0)) return anchors ? tern_add(g, boxes, anchors) : boxes;
    if (!anchors) return corners(g, half(g, boxes, 0), half(g, boxes, 1));
    return corners(g, tern_add(g, tern_mul(g, half(g, boxes, 0), half(g, anchors, 1)), half(g, anchors, 0)),
                   tern_mul(g, tern_unary(g, TERN_FN_EXP, half(g, boxes, 1)), half(g, anchors, 1)));
}

static tern_value *gather_rows(tern_graph *g, tern_value *data, tern_value *rows) {
    return TERN_EMIT(g, TERN_OP_GATHER, &(tern_params){.gather = {1}}, data, rows);
}

/* Zeroes the rows that hold no detection, and fills up to `rows`. */
static tern_value *detection_field(const onnx_call *c, tern_value *valid, tern_value *field, int rows) {
    tern_pad_params pad = {.after = {0, rows - (int)tern_dim(field, 1)}};
    return tern_onnx_pad_with(c, tern_where(c->graph, valid, field, tern_scalar(c->graph, field->type, 0)), pad, 0);
}

tern_value *tern_onnx_efficient_nms(onnx_call *c) {
    tern_graph *g = c->graph;
    tern_value *boxes = decode_boxes(c), *scores = c->in[1];
    if (tern_rank(scores) == 4 && tern_dim(scores, 3) == 1) scores = tern_pick(g, scores, 3, 0);
    int rows = tern_onnx_int(c, "max_output_boxes", 0);
    int background = tern_onnx_int(c, "background_class", -1);
    if (tern_rank(scores) != 3 || !tern_is_real(scores) || rows < 1)
        tern_refuse(c->job, "scores must be BxNxC (they are %s), and max_output_boxes positive", TERN_SHAPE_OF(scores));
    int64_t images = tern_dim(scores, 0);
    int64_t candidates = tern_dim(scores, 1);
    int64_t classes = tern_dim(scores, 2);
    if (tern_onnx_int(c, "score_activation", 0)) scores = tern_unary(g, TERN_FN_SIGMOID, scores);
    if (background >= 0)
        scores = tern_where(g, tern_with(g, TERN_FN_EQUAL, tern_iota(g, classes, 2, 3), background),
                            tern_scalar(g, scores->type, -INFINITY), scores);

    /* Class-agnostic suppression treats every pair of box and class as a candidate of one class. */
    bool agnostic = tern_onnx_int(c, "class_agnostic", 0);
    if (agnostic) {
        boxes = tern_unsqueeze(
            g, tern_merge_axes(g, tern_broadcast(g, boxes, TERN_SHAPE(images, candidates, classes, 4)), 1, 3), 2);
        scores = tern_unsqueeze(g, tern_merge_axes(g, scores, 1, 3), 2);
    }
    /* The plugin keeps a score that equals the threshold. Devices may flush a subnormal number to zero. */
    float floor = tern_onnx_real(c, "score_threshold", 0);
    floor = floor == 0 ? -FLT_MIN : nextafterf(floor, -INFINITY);
    tern_value *const *kept =
        suppress(g, tern_swap_axes(g, boxes, 1, 2), tern_swap_axes(g, scores, 1, 2),
                 tern_real(g, tern_onnx_real(c, "iou_threshold", 0.5F)), tern_real(g, floor), rows);
    tern_value *all_scores = tern_merge_axes(g, kept[1], 1, 3);
    tern_best best = tern_topk(g, all_scores, 1, tern_min(rows, tern_dim(all_scores, 1)), true);

    tern_value *box = gather_rows(g, tern_merge_axes(g, kept[0], 1, 3), best.positions);
    tern_value *valid = tern_less(g, tern_integer(g, -1), box);
    tern_value *label = agnostic ? tern_with(g, TERN_FN_MOD, box, (double)classes)
                                 : tern_with(g, TERN_FN_DIV, best.positions, (double)tern_dim(kept[0], 2));
    if (tern_dim(boxes, 2) > 1) box = tern_add(g, tern_with(g, TERN_FN_MUL, box, (double)classes), label);
    box = tern_broadcast(g, tern_unsqueeze(g, box, 2), TERN_SHAPE(images, tern_dim(box, 1), 4));

    c->out[1] =
        detection_field(c, tern_unsqueeze(g, valid, 2), gather_rows(g, tern_merge_axes(g, boxes, 1, 3), box), rows);
    c->out[2] = detection_field(c, valid, best.values, rows);
    c->out[3] = detection_field(c, valid, tern_retype(g, label, TERN_INT32), rows);
    return tern_reduce(g, tern_cast(g, valid, TERN_INT32), TERN_REDUCE_SUM, 1);
}

const onnx_operator tern_onnx_selection[] = {
    {"Compress", 2, compress, 0, "The size of the result depends on the data"},
    {"NonMaxSuppression", 2, non_max_suppression, 0, "The size of the result depends on the data"},
    {"NonZero", 1, non_zero, 0, "The size of the result depends on the data"},
    {"TopK", 1, topk, 0, NULL},
    {0},
};
