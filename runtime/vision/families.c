#include "vision/families.h"

#include "graph/levels.h"
#include "graph/passes/match.h"
#include <math.h>
#include <string.h>

const tern_family *tern_family_of(tern_head_family family) {
    static const tern_family *const families[] = {
        [TERN_HEAD_YOLOV5] = &tern_yolov5,       [TERN_HEAD_YOLOV8] = &tern_yolov8,
        [TERN_HEAD_YOLOX] = &tern_yolox,         [TERN_HEAD_CENTERNET] = &tern_centernet,
        [TERN_HEAD_DECODED] = &tern_decoded,     [TERN_HEAD_RTDETR] = &tern_rtdetr,
        [TERN_HEAD_DETR] = &tern_detr,           [TERN_HEAD_SSD] = &tern_ssd,
        [TERN_HEAD_CLASS_MAP] = &tern_class_map, [TERN_HEAD_DEPTH] = &tern_depth};
    return (unsigned)family < TERN_COUNT(families) ? families[family] : NULL;
}

const char *tern_head_name(tern_head_family family) {
    return tern_family_of(family) ? tern_family_of(family)->name : NULL;
}

tern_value *tern_choose_candidates(const tern_head_source *s, tern_value *all_scores, tern_candidates *candidates) {
    tern_graph *g = s->graph;
    int most = s->head->max_candidates ? s->head->max_candidates : 1024;
    /* NaN would rank as the best, and crowd out good boxes. */
    all_scores =
        tern_where(g, tern_binary(g, TERN_FN_EQUAL, all_scores, all_scores), all_scores, tern_real(g, -INFINITY));
    tern_best best = tern_topk(g, all_scores, 1, tern_min(most, tern_dim(all_scores, 1)), true);
    candidates->all_scores = all_scores;
    candidates->scores = best.values;
    return best.positions;
}

tern_value *tern_choose_rows(const tern_head_source *s, tern_value *rows, int first_class, tern_value *objectness,
                             tern_candidates *c) {
    tern_graph *g = s->graph;
    int64_t first_extra = tern_dim(rows, 2) - s->extra_fields;
    c->class_count = s->head->class_count ? s->head->class_count : first_extra - first_class;
    tern_value *all = tern_fields(g, rows, first_class, c->class_count);
    tern_value *scores = tern_reduce(g, all, TERN_REDUCE_MAX, 2);
    if (objectness) scores = tern_mul(g, scores, objectness);
    tern_value *positions = tern_choose_candidates(s, tern_pick(g, scores, 2, 0), c);
    c->classes = tern_cast(g, tern_reduce(g, tern_rows_at(g, all, positions), TERN_REDUCE_ARG_MAX, 2), TERN_FLOAT32);
    if (s->extra_fields) c->extras = tern_rows_at(g, tern_fields(g, rows, first_extra, s->extra_fields), positions);
    return positions;
}

tern_value *tern_rows_at(tern_graph *g, tern_value *table, tern_value *positions) {
    int64_t images = tern_dim(positions, 0), fields = tern_dim(table, 2);
    return TERN_EMIT(
        g, TERN_OP_GATHER, &(tern_params){.gather = {1}},
        tern_broadcast(g, table, TERN_SHAPE(images, tern_dim(table, 1), fields)),
        tern_broadcast(g, tern_unsqueeze(g, positions, 2), TERN_SHAPE(images, tern_dim(positions, 1), fields)));
}

tern_value *tern_corners_around(tern_graph *g, tern_value *centres, tern_value *sizes) {
    tern_value *reach = tern_with(g, TERN_FN_MUL, sizes, 0.5);
    return tern_join_fields(g, tern_sub(g, centres, reach), tern_add(g, centres, reach));
}

tern_value *tern_new_table(tern_graph *g, tern_shape shape, float **numbers) {
    *numbers = TERN_NEW(g->job, float, tern_shape_elements(&shape));
    return tern_graph_constant(g, TERN_FLOAT32, tern_array_dense(TERN_FLOAT32, *numbers, &shape));
}

tern_value *tern_in_pixels(const tern_head_source *s, tern_value *corners) {
    float *sides;
    tern_value *size = tern_new_table(s->graph, TERN_SHAPE(4), &sides);
    for (int i = 0; i < 4; i++) sides[i] = (float)(i % 2 ? s->height : s->width);
    return tern_mul(s->graph, corners, size);
}

int tern_coarsest_stride(const tern_head_source *s, int64_t cells) {
    for (int stride = 8; stride <= 128 && cells > 0; stride *= 2) {
        cells -= tern_divide_up(s->height, stride) * tern_divide_up(s->width, stride);
        if (cells == 0) return stride;
    }
    return 0;
}

/* Whether each result is one of the first input's elements, give or take rounding. */
static bool only_selects(const tern_node *node, const tern_value *result) {
    return tern_is_quantizer(node) || node->op == TERN_OP_GATHER ||
           (node->op == TERN_OP_TOPK && result == node->outputs[0]) ||
           (node->op == TERN_OP_REDUCE && node->params.reduce.kind == TERN_REDUCE_MAX);
}

tern_squashing tern_squashing_of(const tern_value *table, int axis, int64_t field) {
    tern_index index = {0};
    index.at[axis] = field;
    for (const tern_value *x = table; tern_elements(x);) {
        x = tern_trace_element(x, &index);
        const tern_node *node = x->producer;
        if (!node) break;
        if (node->op == TERN_OP_SOFTMAX && !node->params.softmax.logarithm) return TERN_BY_SOFTMAX;
        if (node->op == TERN_OP_MAP && node->params.map.code[0].function == TERN_FN_SIGMOID) return TERN_BY_SIGMOID;
        if (!only_selects(node, x)) break;
        x = node->inputs[0];
        for (int i = 0; i < tern_rank(x); i++) index.at[i] = tern_min(index.at[i], tern_dim(x, i) - 1);
    }
    return TERN_NOT_SQUASHED;
}

/* The node that makes one element, not counting copies and roundings. */
static const tern_node *maker_of(const tern_value *value, tern_index index) {
    const tern_node *node = tern_trace_element(value, &index)->producer;
    while (tern_is_quantizer(node)) node = tern_trace_element(node->inputs[0], &index)->producer;
    return node;
}

bool tern_is_raw(const tern_value *value) {
    const tern_node *node = maker_of(value, (tern_index){0});
    if (tern_function_of(node) == TERN_FN_ADD && node->inputs[1]->constant) /* A bias that has not been fused yet. */
        node = maker_of(node->inputs[0], (tern_index){0});
    return node && node->op == TERN_OP_CONV;
}

bool tern_has_exponential_sizes(const tern_value *rows) {
    const tern_node *node = maker_of(rows, (tern_index){.at = {0, 0, 2}});
    if (tern_function_of(node) != TERN_FN_MUL) return false;
    return tern_function_of(maker_of(node->inputs[0], (tern_index){0})) == TERN_FN_EXP ||
           tern_function_of(maker_of(node->inputs[1], (tern_index){0})) == TERN_FN_EXP;
}

bool tern_output_is_named(const tern_head_source *s, int output, const char *part) {
    return strcasestr(s->names[output], part);
}
