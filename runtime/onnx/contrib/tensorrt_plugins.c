/* TensorRT's plugins: the batched forms of non-maximum suppression (NMS), a gather, and the scatter of PointPillars.
 * Each NMS is greedy suppression within a class, then a top-k over the classes, padded to a fixed number of rows. */
#include "onnx/ops/selection.h"

#include <float.h>
#include <math.h>
#include <string.h>

/* Returns EfficientNMS's boxes as corners, [B, N, 1 or C, 4], with any anchors applied. box_coding is 0 for corners,
 * and otherwise for centres and sizes. */
static tern_value *decode_boxes(const onnx_call *c) {
    tern_graph *g = c->graph;
    tern_value *boxes = tern_rank(c->in[0]) == 3 ? tern_unsqueeze(g, c->in[0], 2) : c->in[0];
    tern_value *anchors = c->in[2];
    if (tern_rank(boxes) != 4 || tern_dim(boxes, 3) != 4 ||
        (anchors && (tern_rank(anchors) != 3 || tern_dim(anchors, 2) != 4))) {
        tern_refuse(c->job, "boxes must be BxNx4 or BxNxCx4, and any anchors BxNx4; the boxes are %s",
                    TERN_SHAPE_OF(c->in[0]));
    }
    if (anchors) {
        anchors = tern_unsqueeze(g, anchors, 2);
    }
    if (!tern_onnx_int(c, "box_coding", 0)) {
        return anchors ? tern_add(g, boxes, anchors) : boxes;
    }
    if (!anchors) {
        return tern_onnx_corners(g, tern_onnx_box_half(g, boxes, 0), tern_onnx_box_half(g, boxes, 1));
    }
    /* A box's centre is an offset in units of its anchor's size, and its size is the logarithm of a ratio to that. */
    tern_value *offsets = tern_mul(g, tern_onnx_box_half(g, boxes, 0), tern_onnx_box_half(g, anchors, 1));
    tern_value *centres = tern_add(g, offsets, tern_onnx_box_half(g, anchors, 0));
    tern_value *ratios = tern_unary(g, TERN_FN_EXP, tern_onnx_box_half(g, boxes, 1));
    tern_value *sizes = tern_mul(g, ratios, tern_onnx_box_half(g, anchors, 1));
    return tern_onnx_corners(g, centres, sizes);
}

static tern_value *gather_rows(tern_graph *g, tern_value *data, tern_value *rows) {
    return TERN_EMIT(g, TERN_OP_GATHER, &(tern_params){.gather = {1}}, data, rows);
}

/* The best detections of each image. Each tensor is [B, at most `rows`]. */
typedef struct detections {
    tern_value *valid; /* Whether a row holds a detection. */
    tern_value *scores;
    tern_value *labels;
    tern_value *candidates; /* The index that NMS gave each, or -1. */
    tern_value *boxes;      /* These have a last axis of 4 as well. */
    int rows;               /* How many rows the plugin's outputs have. */
} detections;

typedef struct suppression {
    float score_threshold; /* A score must be above it. */
    float iou_threshold;
    int rows;       /* The most detections to keep for an image. */
    int background; /* A class to leave out, or negative for none. */
    bool agnostic;  /* Whether boxes of different classes suppress each other. */
    float margin;   /* What is added to a box's width and height, for its IoUs. */
} suppression;

/* Runs NMS, and keeps each image's best detections, whatever their classes. Boxes are [B, N, 1 or C, 4] and scores are
 * [B, N, C]. */
static detections detect(const onnx_call *c, tern_value *boxes, tern_value *scores, suppression settings) {
    tern_graph *g = c->graph;
    int64_t images = tern_dim(scores, 0);
    int64_t candidates = tern_dim(scores, 1);
    int64_t classes = tern_dim(scores, 2);
    if (settings.background >= 0) {
        scores = tern_where(g, tern_with(g, TERN_FN_EQUAL, tern_iota(g, classes, 2, 3), settings.background),
                            tern_scalar(g, scores->type, -INFINITY), scores);
    }

    /* Class-agnostic suppression treats every pair of box and class as a candidate of one class. */
    if (settings.agnostic) {
        boxes = tern_broadcast(g, boxes, TERN_SHAPE(images, candidates, classes, 4));
        boxes = tern_unsqueeze(g, tern_merge_axes(g, boxes, 1, 3), 2);
        scores = tern_unsqueeze(g, tern_merge_axes(g, scores, 1, 3), 2);
    }
    tern_value *widened = boxes;
    if (settings.margin != 0) {
        tern_value *is_first_corner = tern_with(g, TERN_FN_LESS, tern_iota(g, 4, 0, 1), 2);
        widened = tern_add(g, boxes, tern_where(g, is_first_corner, tern_real(g, 0), tern_real(g, settings.margin)));
    }
    tern_value *const *kept =
        tern_onnx_suppress(g, tern_swap_axes(g, widened, 1, 2), tern_swap_axes(g, scores, 1, 2),
                           tern_real(g, settings.iou_threshold), tern_real(g, settings.score_threshold), settings.rows);
    tern_value *all_scores = tern_merge_axes(g, kept[1], 1, 3);
    tern_best best = tern_topk(g, all_scores, 1, tern_min(settings.rows, tern_dim(all_scores, 1)), true);

    detections d = {.scores = best.values,
                    .candidates = gather_rows(g, tern_merge_axes(g, kept[0], 1, 3), best.positions),
                    .rows = settings.rows};
    d.valid = tern_less(g, tern_integer(g, -1), d.candidates);
    d.labels = settings.agnostic ? tern_with(g, TERN_FN_MOD, d.candidates, (double)classes)
                                 : tern_with(g, TERN_FN_DIV, best.positions, (double)tern_dim(kept[0], 2));
    tern_value *box = d.candidates;
    if (tern_dim(boxes, 2) > 1) {
        box = tern_add(g, tern_with(g, TERN_FN_MUL, box, (double)classes), d.labels);
    }
    box = tern_broadcast(g, tern_unsqueeze(g, box, 2), TERN_SHAPE(images, tern_dim(box, 1), 4));
    d.boxes = gather_rows(g, tern_merge_axes(g, boxes, 1, 3), box);
    return d;
}

/* Makes an output of one field of the detections: casts it, puts `filler` in the rows that hold no detection, and pads
 * it to `d->rows`. */
static tern_value *padded_output(const onnx_call *c, const detections *d, tern_value *field, tern_type type,
                                 double filler) {
    tern_graph *g = c->graph;
    tern_value *valid = tern_rank(field) == 3 ? tern_unsqueeze(g, d->valid, 2) : d->valid;
    field = tern_where(g, valid, tern_cast(g, field, type), tern_scalar(g, type, filler));
    return tern_onnx_pad_with(c, field, (tern_pad_params){.after = {0, d->rows - (int)tern_dim(field, 1)}}, filler);
}

static tern_value *count_detections(tern_graph *g, const detections *d) {
    return tern_reduce(g, tern_cast(g, d->valid, TERN_INT32), TERN_REDUCE_SUM, 1);
}

/* Returns the scores as [B, N, C], and checks that the attribute named `limit` is positive. */
static tern_value *read_scores(const onnx_call *c, const char *limit) {
    tern_value *scores = c->in[1];
    if (tern_rank(scores) == 4 && tern_dim(scores, 3) == 1) {
        scores = tern_pick(c->graph, scores, 3, 0);
    }
    if (tern_rank(scores) != 3 || !tern_is_real(scores) || tern_onnx_int(c, limit, 0) < 1) {
        tern_refuse(c->job, "scores must be BxNxC (they are %s), and %s positive", TERN_SHAPE_OF(scores), limit);
    }
    return scores;
}

tern_value *tern_onnx_efficient_nms(onnx_call *c) {
    tern_graph *g = c->graph;
    tern_value *boxes = decode_boxes(c);
    tern_value *scores = read_scores(c, "max_output_boxes");
    if (tern_onnx_int(c, "score_activation", 0)) {
        scores = tern_unary(g, TERN_FN_SIGMOID, scores);
    }
    /* The plugin keeps a score that equals the threshold and the primitive does not, so the threshold is lowered to the
     * next float. For 0 that would be subnormal, which devices may flush to zero. */
    float threshold = tern_onnx_real(c, "score_threshold", 0);
    detections d = detect(c, boxes, scores,
                          (suppression){.score_threshold = threshold == 0 ? -FLT_MIN : nextafterf(threshold, -INFINITY),
                                        .iou_threshold = tern_onnx_real(c, "iou_threshold", 0.5F),
                                        .rows = tern_onnx_int(c, "max_output_boxes", 0),
                                        .background = tern_onnx_int(c, "background_class", -1),
                                        .agnostic = tern_onnx_int(c, "class_agnostic", 0)});
    c->out[1] = padded_output(c, &d, d.boxes, boxes->type, 0);
    c->out[2] = padded_output(c, &d, d.scores, scores->type, 0);
    c->out[3] = padded_output(c, &d, d.labels, TERN_INT32, 0);
    return count_detections(g, &d);
}

/* Sets all but the `most` highest scores of each class to -inf, so that only those take part in NMS. */
static tern_value *keep_top_candidates(tern_graph *g, tern_value *scores, int64_t most) {
    if (most < 1 || most >= tern_dim(scores, 1)) {
        return scores;
    }
    tern_best best = tern_topk(g, scores, 1, most, true);
    tern_value *none = tern_broadcast(g, tern_scalar(g, scores->type, -INFINITY), scores->shape);
    return TERN_EMIT(g, TERN_OP_SCATTER, (&(tern_params){.scatter = {1, TERN_REDUCE_NONE}}), none, best.positions,
                     best.values);
}

/* NVIDIA's BatchedNMS, and mmdeploy's. The second names its attributes differently, has other outputs, and never adds a
 * pixel to a box's size. */
tern_value *tern_onnx_batched_nms(onnx_call *c) {
    enum { ROWS, CANDIDATES, SCORE_THRESHOLD, IOU_THRESHOLD, BACKGROUND, CLIPS, NAME_COUNT };
    static const char *const spellings[][NAME_COUNT] = {
        {"keepTopK", "topK", "scoreThreshold", "iouThreshold", "backgroundLabelId", "clipBoxes"},
        {"keep_topk", "topk", "score_threshold", "iou_threshold", "background_label_id", "clip_boxes"}};
    tern_graph *g = c->graph;
    bool is_mmdeploy = strcmp(c->node->op_type, "TRTBatchedNMS") == 0;
    const char *const *names = spellings[is_mmdeploy ? 1 : 0];
    tern_value *boxes = c->in[0];
    tern_value *scores = read_scores(c, names[ROWS]);
    if (tern_rank(boxes) != 4 || tern_dim(boxes, 3) != 4) {
        tern_refuse(c->job, "boxes must be BxNx1x4 or BxNxCx4, not %s", TERN_SHAPE_OF(boxes));
    }
    bool counts_pixels = !is_mmdeploy && !tern_onnx_int(c, "isNormalized", 1) && tern_onnx_int(c, "caffeSemantics", 1);
    detections d = detect(c, boxes, keep_top_candidates(g, scores, tern_onnx_int(c, names[CANDIDATES], 0)),
                          (suppression){.score_threshold = tern_onnx_real(c, names[SCORE_THRESHOLD], 0),
                                        .iou_threshold = tern_onnx_real(c, names[IOU_THRESHOLD], 0.5F),
                                        .rows = tern_onnx_int(c, names[ROWS], 0),
                                        .background = tern_onnx_int(c, names[BACKGROUND], -1),
                                        .margin = counts_pixels ? 1 : 0});
    if (tern_onnx_int(c, names[CLIPS], is_mmdeploy ? 0 : 1)) {
        d.boxes = tern_clip(g, d.boxes, 0, 1);
    }
    boxes = padded_output(c, &d, d.boxes, boxes->type, 0);
    scores = padded_output(c, &d, d.scores, scores->type, 0);
    if (is_mmdeploy) {
        c->out[1] = padded_output(c, &d, d.labels, TERN_INT32, -1);
        c->out[2] = padded_output(c, &d, d.candidates, TERN_INT32, -1);
        return tern_concat(g, (tern_value *[]){boxes, tern_unsqueeze(g, scores, 2)}, 2, 2);
    }
    c->out[1] = boxes;
    c->out[2] = scores;
    c->out[3] = padded_output(c, &d, d.labels, scores->type, -1);
    return count_detections(g, &d);
}

/* The last axis of the indices picks slices of the data. The axes before it are a batch, which the two share. */
tern_value *tern_onnx_gather_topk(onnx_call *c) {
    tern_graph *g = c->graph;
    tern_value *data = c->in[0];
    tern_value *indices = c->in[1];
    int axis = tern_rank(indices) - 1;
    tern_onnx_refuse_counts(c);
    if (axis < 0 || axis >= tern_rank(data) || tern_is_real(indices)) {
        tern_refuse(c->job, "indices %s do not fit data %s", TERN_SHAPE_OF(indices), TERN_SHAPE_OF(data));
    }
    tern_shape shape = data->shape;
    shape.dims[axis] = tern_dim(indices, axis);
    while (tern_rank(indices) < shape.rank) {
        indices = tern_unsqueeze(g, indices, tern_rank(indices));
    }
    return TERN_EMIT(g, TERN_OP_GATHER, &(tern_params){.gather = {axis}}, data, tern_broadcast(g, indices, shape));
}

/* A pillar's coordinates are its image, z, y and x. CUDA-PointPillars gives one image's pillars with no batch axis. */
tern_value *tern_onnx_scatter_pillars(onnx_call *c) {
    enum { Y = 2, X, COORDINATES };
    tern_graph *g = c->graph;
    tern_value *features = tern_rank(c->in[0]) == 2 ? tern_unsqueeze(g, c->in[0], 0) : c->in[0];
    tern_shape grid = tern_onnx_shape(c, tern_onnx_list(c, "dense_shape", -1));
    if (tern_rank(features) != 3 || grid.rank != 2 || !tern_shape_fits(&grid) ||
        tern_elements(c->in[2]) != tern_dim(features, 0)) {
        tern_refuse(
            c->job,
            "the pillars (%s) must be PxC or BxPxC, with a count for each image, and dense_shape a height and a width",
            TERN_SHAPE_OF(features));
    }
    const int64_t *dims = features->shape.dims;
    tern_value *cells = tern_reshape(g, tern_cast(g, c->in[1], TERN_INT32), TERN_SHAPE(dims[0], dims[1], COORDINATES));
    tern_value *y = tern_slice(g, cells, 2, Y, 1, 1);
    tern_value *x = tern_slice(g, cells, 2, X, 1, 1);
    tern_value *y_is_inside = tern_binary(g, TERN_FN_EQUAL, y, tern_clip(g, y, 0, (double)grid.dims[0] - 1));
    tern_value *x_is_inside = tern_binary(g, TERN_FN_EQUAL, x, tern_clip(g, x, 0, (double)grid.dims[1] - 1));
    tern_value *inside = tern_binary(g, TERN_FN_AND, y_is_inside, x_is_inside);
    tern_value *is_used =
        tern_less(g, tern_iota(g, dims[1], 1, 3), tern_along(g, tern_cast(g, c->in[2], TERN_INT32), 0, 3));
    /* An unused pillar, or one outside the grid, is given a position out of range, which the scatter skips. */
    tern_value *positions = tern_where(g, tern_binary(g, TERN_FN_AND, is_used, inside),
                                       tern_add(g, tern_with(g, TERN_FN_MUL, y, (double)grid.dims[1]), x),
                                       tern_scalar(g, TERN_INT32, TERN_MAX_ELEMENTS));
    tern_value *canvas =
        tern_broadcast(g, tern_scalar(g, features->type, 0), TERN_SHAPE(dims[0], tern_shape_elements(&grid), dims[2]));
    canvas = TERN_EMIT(g, TERN_OP_SCATTER, (&(tern_params){.scatter = {1, TERN_REDUCE_NONE}}), canvas,
                       tern_broadcast(g, positions, features->shape), features);
    return tern_transpose(g, tern_split_axis(g, canvas, 1, grid), (tern_order){{0, 3, 1, 2}});
}
