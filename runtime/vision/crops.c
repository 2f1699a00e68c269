/* A crop is one more `image` node on the detector's own frame. Its window, which the host writes for
 * tern_engine_set_crop(), is here worked out from a box by ordinary primitives. */
#include "vision/crops.h"

#include "vision/candidates.h"

enum { LEFT, TOP, RIGHT, BOTTOM, SCORE, CLASS };

static tern_value *is_among(tern_graph *g, tern_value *classes, const int *wanted, int count) {
    tern_array list = tern_array_dense(TERN_FLOAT32, TERN_NEW(g->job, float, count), &TERN_SHAPE(count));
    for (int i = 0; i < count; i++) {
        tern_store_real(TERN_FLOAT32, (void *)list.data, i, wanted[i]);
    }
    tern_value *differences = tern_sub(g, tern_unsqueeze(g, classes, 2), tern_graph_constant(g, TERN_FLOAT32, list));
    tern_value *least = tern_reduce(g, tern_unary(g, TERN_FN_ABS, differences), TERN_REDUCE_MIN, 2);
    return tern_less(g, tern_pick(g, least, 2, 0), tern_real(g, 0.5));
}

tern_crop_slots tern_choose_crops(tern_graph *graph, tern_value *detections, const tern_second_stage *stage) {
    tern_value *scores = tern_pick(graph, detections, 2, SCORE);
    if (stage->class_count > 0) {
        tern_value *classes = tern_pick(graph, detections, 2, CLASS);
        tern_value *is_wanted = is_among(graph, classes, stage->classes, stage->class_count);
        scores = tern_where(graph, is_wanted, scores, tern_real(graph, 0));
    }
    tern_best best = tern_topk(graph, scores, 1, stage->most_boxes, true);
    tern_crop_slots slots = {.is_filled = tern_less(graph, tern_real(graph, 0), best.values)};
    tern_value *positions = tern_where(graph, slots.is_filled, best.positions, tern_integer(graph, -1));
    slots.positions = tern_retype(graph, positions, TERN_INT32);
    slots.boxes = tern_rows_at(graph, tern_slice(graph, detections, 2, LEFT, 4, 1), best.positions);
    return slots;
}

/* ---- Windows. Each of these values has a row for each slot, with a height and then a width. ---- */

static tern_value *pair(tern_graph *g, int height, int width) {
    return tern_cast(g, tern_integers(g, (int64_t[]){height, width}, 2), TERN_FLOAT32);
}

static tern_value *at_least(tern_graph *g, tern_value *value, double least) {
    return tern_with(g, TERN_FN_MAX, value, least);
}

/* As tern_fit_window() works it out. */
static tern_value *scaled_size(tern_graph *g, const tern_preparation *preparation, tern_value *size,
                               tern_value *extent) {
    if (preparation->fit == TERN_FIT_STRETCH) {
        return tern_broadcast(g, size, extent->shape);
    }
    bool covers = preparation->fit == TERN_FIT_CROP;
    tern_value *ratio = tern_reduce(g, tern_div(g, size, extent), covers ? TERN_REDUCE_MAX : TERN_REDUCE_MIN, 1);
    if (covers && preparation->crop_share != 0) {
        ratio = tern_with(g, TERN_FN_DIV, ratio, preparation->crop_share);
    }
    return tern_clip(g, tern_unary(g, TERN_FN_ROUND, tern_mul(g, extent, ratio)), 1, 1 << 30);
}

/* Casting this to integers rounds it towards zero, as tern_fit_window() does. */
static tern_value *corner_of(tern_graph *g, const tern_preparation *preparation, tern_value *size, tern_value *scaled) {
    if (preparation->fit == TERN_FIT_LETTERBOX_CORNER) {
        return tern_broadcast(g, tern_real(g, 0), scaled->shape);
    }
    return tern_with(g, TERN_FN_MUL, tern_sub(g, size, scaled), 0.5);
}

/* Each box's edges are rounded to whole pixels. A crop keeps at least one pixel, and lies within the frame. */
static tern_value *windows_for(tern_graph *g, tern_value *boxes, const tern_preparation *preparation,
                               const tern_image_params *image) {
    tern_value *edges = at_least(g, tern_unary(g, TERN_FN_ROUND, boxes), 0);
    tern_value *near = tern_slice(g, edges, 1, TOP, 2, -1);
    tern_value *far = tern_slice(g, edges, 1, BOTTOM, 2, -1);
    tern_value *origin = tern_binary(g, TERN_FN_MIN, near, pair(g, image->size[0] - 1, image->size[1] - 1));
    tern_value *end = tern_binary(g, TERN_FN_MIN, far, pair(g, image->size[0], image->size[1]));
    tern_value *extent = at_least(g, tern_sub(g, end, origin), 1);
    tern_value *size = pair(g, image->result_size[0], image->result_size[1]);
    tern_value *scaled = scaled_size(g, preparation, size, extent);
    tern_value *pairs[] = {origin, extent, corner_of(g, preparation, size, scaled), scaled};
    return tern_cast(g, tern_concat(g, pairs, TERN_COUNT(pairs), 1), TERN_INT32);
}

tern_value **tern_cut_crops(tern_graph *graph, const tern_crop_slots *slots, const tern_frames *frames, int row,
                            const tern_preparation *preparation, const int *size) {
    const tern_node *whole = frames->rows[row].image->producer;
    const int64_t most = tern_dim(slots->boxes, 1);
    tern_params params = {.image =
                              tern_image_params_for(graph->job, tern_layout_of(frames->input, row), preparation, size)};

    graph->origin = TERN_HEAD_STEP;
    tern_value *start = tern_broadcast(graph, tern_slice(graph, whole->inputs[1], 0, 0, 1, 1), TERN_SHAPE(most, 1));
    tern_value *windows = windows_for(graph, tern_pick(graph, slots->boxes, 0, row), preparation, &params.image);
    tern_value *is_wanted = tern_unsqueeze(graph, tern_pick(graph, slots->is_filled, 0, row), 1);
    tern_value *columns[] = {start, windows, tern_cast(graph, is_wanted, TERN_INT32)};
    tern_value *placements = tern_concat(graph, columns, TERN_COUNT(columns), 1);

    graph->origin = TERN_FRAME_STEP;
    tern_value **crops = TERN_NEW(graph->job, tern_value *, most);
    for (int64_t slot = 0; slot < most; slot++) {
        crops[slot] = TERN_EMIT(graph, TERN_OP_IMAGE, &params, whole->inputs[0], tern_pick(graph, placements, 0, slot));
    }
    return crops;
}
