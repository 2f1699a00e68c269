/* Cases for the primitives that work along an axis, move data or select from it. */
#include "cases.h"

#include <math.h>

/* Every fifth trial is large enough to be shared among threads. */
static tern_shape some_shape(trial *t) {
    return draw_shape(t, t->seed % 5 ? 1500 : 60000);
}

static tern_value *some_input(trial *t, bool integers) {
    return trial_input(t, integers ? TERN_INT32 : TERN_FLOAT32, some_shape(t), integers ? small_integer : ordinary);
}

static int some_axis(trial *t, const tern_value *x) {
    return draw(t, 0, tern_rank(x) - 1);
}

static double near_one(trial *t) {
    return 1 + ordinary(t) / 100;
}
/* A factor for long integer products, which grow only slowly. */
static double sign_or_two(trial *t) {
    if (chance(t, 0.001)) {
        return 2;
    }
    return chance(t, 0.5) ? 1 : -1;
}
static double tied_or_nan(trial *t) {
    if (chance(t, 0.002)) {
        return NAN;
    }
    return chance(t, 0.1) ? -0.0 : small_integer(t);
}

/* Products get factors that keep them in range, and reductions that compare get ties and NaNs. */
static generator *generator_for(tern_reduction kind, bool integers) {
    if (kind == TERN_REDUCE_PRODUCT) {
        return integers ? sign_or_two : near_one;
    }
    if (integers) {
        return small_integer;
    }
    return kind == TERN_REDUCE_SUM || kind == TERN_REDUCE_MEAN ? ordinary : tied_or_nan;
}

static tern_value *input_for(trial *t, tern_reduction kind, bool integers) {
    t->tolerance = 1e-4;
    tern_shape shape = kind == TERN_REDUCE_PRODUCT ? draw_shape(t, 1500) : some_shape(t);
    return trial_input(t, integers ? TERN_INT32 : TERN_FLOAT32, shape, generator_for(kind, integers));
}

void case_reduce(trial *t) {
    tern_reduction kind = (tern_reduction)(t->seed % TERN_REDUCE_NONE);
    tern_value *x = input_for(t, kind, kind != TERN_REDUCE_MEAN && chance(t, 0.3));
    int axis = some_axis(t, x);
    /* An empty axis gives the reduction's identity, and that of an integer maximum or minimum needs 64 bits. */
    bool is_empty_integer_axis = !tern_is_real(x) && tern_dim(x, axis) == 0;
    trial_output(t, tern_reduce(t->graph, x, is_empty_integer_axis ? TERN_REDUCE_SUM : kind, axis));
}

void case_scan(trial *t) {
    tern_reduction kind = t->seed % 2 ? TERN_REDUCE_SUM : TERN_REDUCE_PRODUCT;
    tern_value *x = input_for(t, kind, chance(t, 0.4));
    t->tolerance = 3e-4; /* A running sum in FP32 carries its rounding along. */
    trial_output(t, TERN_EMIT(t->graph, TERN_OP_SCAN, (&(tern_params){.scan = {some_axis(t, x), kind}}), x));
}

static double logit(trial *t) {
    return chance(t, 0.02) ? -1000 : 100 + 8 * ordinary(t);
}

void case_softmax(trial *t) {
    tern_value *x = trial_input(t, TERN_FLOAT32, some_shape(t), logit);
    trial_output(t,
                 TERN_EMIT(t->graph, TERN_OP_SOFTMAX, (&(tern_params){.softmax = {some_axis(t, x), t->seed % 2}}), x));
}

static double far_from_zero(trial *t) {
    return 20 + ordinary(t);
}

void case_normalize(trial *t) {
    tern_value *x = trial_input(t, TERN_FLOAT32, some_shape(t), far_from_zero);
    t->tolerance = 1e-4; /* The mean of values near 20 is rounded to 2e-6, and epsilon lets that grow 30 times. */
    int axis = some_axis(t, x);
    tern_value *scale = chance(t, 0.5) ? trial_constant(t, TERN_FLOAT32, S(tern_dim(x, axis)), ordinary) : NULL;
    tern_value *shift = chance(t, 0.5) ? trial_constant(t, TERN_FLOAT32, S(tern_dim(x, axis)), ordinary) : NULL;
    tern_params params = {.normalize = {axis, t->seed % 2, 1e-3F}};
    trial_output(t, TERN_EMIT(t->graph, TERN_OP_NORMALIZE, &params, x, scale, shift));
}

void case_topk(trial *t) {
    tern_value *x = input_for(t, TERN_REDUCE_MAX, chance(t, 0.3));
    int axis = some_axis(t, x);
    int most = (int)tern_min(tern_dim(x, axis), tern_elements(x) > 2000 ? 5 : 60);
    tern_params params = {.topk = {axis, most ? draw_size(t, most) : 0, t->seed % 2}};
    tern_node *node = tern_graph_add(t->graph, TERN_OP_TOPK, &params, &x, 1);
    trial_output(t, node->outputs[0]);
    trial_output(t, node->outputs[1]);
}

void case_copy(trial *t) {
    t->tolerance = 0;
    tern_value *x = some_input(t, chance(t, 0.3));
    trial_output(t, chance(t, 0.5) ? x : tern_merge_axes(t->graph, x, some_axis(t, x), tern_rank(x)));
}

void case_pad(trial *t) {
    tern_value *x = trial_input(t, chance(t, 0.3) ? TERN_INT32 : TERN_FLOAT32, draw_shape(t, 500), small_integer);
    tern_params params = {.pad = {.mode = tern_elements(x) ? (tern_pad_mode)(t->seed % 4) : TERN_PAD_CONSTANT}};
    for (int axis = 0; axis < tern_rank(x); axis++) {
        params.pad.before[axis] = chance(t, 0.4) ? draw(t, 1, 5) : 0;
        params.pad.after[axis] = chance(t, 0.4) ? draw(t, 1, 5) : 0;
    }
    bool filler_is_input = tern_elements(x) && chance(t, 0.5);
    tern_value *filler = filler_is_input ? trial_input(t, x->type, S(1), small_integer)
                                         : trial_constant(t, x->type, S(1), small_integer);
    trial_output(t, TERN_EMIT(t->graph, TERN_OP_PAD, &params, x, params.pad.mode == TERN_PAD_CONSTANT ? filler : NULL));
}

static double wild_index(trial *t) {
    if (chance(t, 0.02)) {
        return chance(t, 0.5) ? INT32_MIN : INT32_MAX;
    }
    return small_integer(t);
}

static tern_value *non_empty_input(trial *t, bool integers) {
    tern_shape shape = some_shape(t);
    for (int axis = 0; axis < shape.rank; axis++) {
        shape.dims[axis] = tern_max(shape.dims[axis], 1);
    }
    return trial_input(t, integers ? TERN_INT32 : TERN_FLOAT32, shape, small_integer);
}

static tern_value *indices_into(trial *t, const tern_value *data, int along, int least) {
    tern_shape shape = data->shape;
    for (int axis = 0; axis < shape.rank; axis++) {
        shape.dims[axis] =
            axis == along ? draw(t, least, 7) : draw(t, (int)(shape.dims[axis] + 1) / 2, (int)shape.dims[axis]);
    }
    return trial_input(t, TERN_INT64, shape, wild_index);
}

void case_gather(trial *t) {
    tern_value *data = non_empty_input(t, chance(t, 0.3));
    int axis = some_axis(t, data);
    if (t->seed % 2) {
        trial_output(t, TERN_EMIT(t->graph, TERN_OP_GATHER, &(tern_params){.gather = {axis}}, data,
                                  indices_into(t, data, axis, 0)));
    } else {
        tern_value *indices = trial_input(t, TERN_INT64, S(5), wild_index);
        indices = tern_clip(t->graph, indices, -1, (double)tern_dim(data, axis) - 1);
        trial_output(t, tern_take(t->graph, data, indices, axis));
    }
}

void case_scatter(trial *t) {
    static const tern_reduction kinds[] = {TERN_REDUCE_NONE, TERN_REDUCE_SUM, TERN_REDUCE_PRODUCT, TERN_REDUCE_MAX,
                                           TERN_REDUCE_MIN};
    tern_value *data = non_empty_input(t, chance(t, 0.3));
    tern_params params = {.scatter = {some_axis(t, data), kinds[draw(t, 0, 4)]}};
    tern_value *indices = indices_into(t, data, params.scatter.axis, 1);
    trial_output(t, TERN_EMIT(t->graph, TERN_OP_SCATTER, &params, data, indices,
                              trial_input(t, data->type, indices->shape, small_integer)));
}

/* By the seed, none, a third, two thirds or all of these are non-zero. */
static double mask_value(trial *t) {
    return chance(t, t->seed % 4 / 3.0) ? draw(t, 1, 3) : 0;
}

void case_compact(trial *t) {
    tern_value *mask = trial_input(t, TERN_INT32, S(draw_size(t, t->seed % 3 ? 100 : 30000)), mask_value);
    tern_params params = {.compact = {tern_elements(mask) ? draw(t, 1, (int)tern_elements(mask)) : 0}};
    tern_node *node = tern_graph_add(t->graph, TERN_OP_COMPACT, &params, &mask, 1);
    for (int i = 0; i < node->output_count; i++) {
        trial_output(t, node->outputs[i]);
    }
}

static double whole_pixel(trial *t) {
    return draw(t, 0, 40);
}
static double tied_score(trial *t) {
    return chance(t, 0.01) ? NAN : draw(t, -10, 90) / 100.0;
}

void case_nms(trial *t) {
    tern_graph *g = t->graph;
    int images = draw(t, 1, 2);
    int classes = draw(t, 1, 3);
    int count = draw_size(t, t->seed % 10 ? 90 : 700);
    tern_value *boxes = trial_input(t, TERN_FLOAT32, S(images, chance(t, 0.5) ? 1 : classes, count, 4), whole_pixel);
    tern_value *scores = trial_input(t, TERN_FLOAT32, S(images, classes, count), tied_score);
    /* No two whole-pixel boxes this small have exactly this IoU, so rounding cannot decide a suppression. */
    tern_value *overlap = REALS(S(1), t->seed % 3 * 0.25 + 0.00003);
    tern_value *least_score = trial_input(t, TERN_FLOAT32, S(1), tied_score);
    tern_value *inputs[] = {tern_broadcast(g, boxes, S(images, classes, count, 4)), scores, overlap, least_score};
    tern_node *node = tern_graph_add(g, TERN_OP_NMS, &(tern_params){.nms = {count ? draw(t, 1, count) : 0}}, inputs, 4);
    trial_output(t, node->outputs[0]);
    trial_output(t, node->outputs[1]);
}

/* Rows that are longer than a GPU's workgroup takes at once, and than some drivers let one thread loop. */
void case_long_lines(trial *t) {
    tern_graph *g = t->graph;
    tern_value *x = trial_input(t, TERN_FLOAT32, S(2, 70001), ordinary);
    tern_value *counts = trial_input(t, TERN_INT32, S(2, 70001), small_integer);
    trial_output(t, tern_reduce(g, x, t->seed ? TERN_REDUCE_ARG_MIN : TERN_REDUCE_MEAN, 1));
    trial_output(
        t, tern_with(g, TERN_FN_MUL, TERN_EMIT(g, TERN_OP_SOFTMAX, (&(tern_params){.softmax = {1, t->seed}}), x), 1e5));
    trial_output(t, TERN_EMIT(g, TERN_OP_NORMALIZE, (&(tern_params){.normalize = {1, t->seed, 0.1F}}), x));
    trial_output(t, TERN_EMIT(g, TERN_OP_SCAN, (&(tern_params){.scan = {1, TERN_REDUCE_SUM}}), counts));
    trial_output(t, TERN_EMIT(g, TERN_OP_TOPK, (&(tern_params){.topk = {1, 4, t->seed}}), x));
    trial_output(t, TERN_EMIT(g, TERN_OP_SCATTER,
                              (&(tern_params){.scatter = {1, t->seed ? TERN_REDUCE_SUM : TERN_REDUCE_NONE}}),
                              tern_slice(g, counts, 1, 0, 9, 1), counts, counts));
    t->tolerance = 1e-4;
}
