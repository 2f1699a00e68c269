/* Recognises DFL (distribution focal loss) box decoding, and replaces it with one decode_boxes node.
 *
 * YOLOv8 and its kin predict, for each anchor, the distances to the four sides of a box. Each distance is the
 * expected value of a softmax over some bins. A dozen slices, sums and scalings then turn the distances into
 * coordinates:
 *
 *     logits -> softmax -> 1x1 conv -> reshape -> slice, add, sub, mul, div, concat ... -> boxes
 *               [N, bins, 4, A]        [N, 4, A]                                           [N, 4, A]
 *
 * Exporters write this last stretch in many ways, so it is not matched as a pattern. It is evaluated symbolically
 * instead: every row of every tensor in it is an affine function of the anchor's four distances. For an anchor at x:
 *
 *                                   left   top   right  bottom  constant
 *     left                            1     0      0      0       0
 *     x1 = x - left                  -1     0      0      0       x
 *     x2 = x + right                  0     0      1      0       x
 *     centre = (x1 + x2) / 2        -0.5    0     0.5     0       x
 *
 * The pass carries these coefficients forward from node to node. Any tensor of four such rows becomes a
 * decode_boxes, with the coefficients as its table. Where there are several in a row, only the last is read, and the
 * others are dropped as dead nodes. */
#include "graph/passes/rewrite.h"

#include <math.h>
#include <string.h>

/* The axes of the distances, and of every tensor that is computed from them: [N, rows, anchors]. */
enum { ROW_AXIS = 1, ANCHOR_AXIS = 2, FORM_RANK = 3 };

/* The axes of the 1x1 convolution's input: [N, bins, 4, anchors]. */
enum { CONV_BIN_AXIS = 1, CONV_SIDE_AXIS = 2, CONV_ANCHOR_AXIS = 3 };

/* Terms 0 to 3 multiply the four distances, and this one is added. */
enum { CONSTANT_TERM = TERN_BOX_SIDES };

/* A tensor [N, rows, anchors], written as an affine function of the distances. */
typedef struct affine_form {
    tern_value *logits;     /* [N, 4, bins, anchors]. Forms can be combined only if they share these. */
    tern_value *bin_values; /* [bins]: the distance that each bin stands for. */
    int64_t rows;
    int64_t anchors;
    /* [rows, TERN_BOX_TERMS, anchors]. With four rows, this is the table of decode_boxes:
     *     row 0: left[a0 a1 ...] top[a0 a1 ...] right[...] bottom[...] constant[...]
     *     row 1: left[a0 a1 ...] ... */
    float *coefficients;
} affine_form;

/* These bound the memory that coefficients take. */
enum { MOST_ANCHORS = 1 << 17, MOST_FORMS = 32 };

typedef struct analysis {
    affine_form **forms; /* By value id; NULL for a value that has no form. */
    int value_count;     /* The length of `forms`, which does not cover the values that this pass makes. */
    int form_count;
} analysis;

static const affine_form *form_of(const analysis *known, const tern_value *value) {
    return value->id < known->value_count ? known->forms[value->id] : NULL;
}

/* Returns the coefficients of one term of one row, for all anchors. */
static float *coefficients_of(const affine_form *form, int64_t row, int term) {
    return form->coefficients + (row * TERN_BOX_TERMS + term) * form->anchors;
}

/* Returns a form with the logits, bins and anchors of `like`, whose coefficients are all 0. */
static affine_form *new_form(tern_graph *g, affine_form like, int64_t rows) {
    affine_form *form = TERN_NEW(g->job, affine_form, 1);
    *form = like;
    form->rows = rows;
    form->coefficients = TERN_NEW(g->job, float, rows * TERN_BOX_TERMS * form->anchors);
    return form;
}

static void copy_row(affine_form *to, int64_t to_row, const affine_form *from, int64_t from_row) {
    memcpy(coefficients_of(to, to_row, 0), coefficients_of(from, from_row, 0),
           (size_t)(TERN_BOX_TERMS * to->anchors) * sizeof(float));
}

/* The logits as [N, bins, 4, anchors], if `x` is their softmax over the bins, perhaps transposed afterwards. */
static tern_value *match_logits(tern_graph *g, const tern_value *x) {
    const tern_node *view = tern_sole_producer(x, TERN_OP_VIEW);
    const tern_node *softmax = tern_sole_producer(view ? view->inputs[0] : x, TERN_OP_SOFTMAX);
    if (!softmax || softmax->params.softmax.logarithm) {
        return NULL;
    }
    int axis = softmax->params.softmax.axis;
    if (!view) {
        return axis == CONV_BIN_AXIS ? softmax->inputs[0] : NULL;
    }
    bool keeps_bins = view->params.view.source[CONV_BIN_AXIS] == axis &&
                      tern_dim(x, CONV_BIN_AXIS) == tern_dim(softmax->inputs[0], axis);
    return keeps_bins ? TERN_EMIT(g, TERN_OP_VIEW, &view->params, softmax->inputs[0]) : NULL;
}

/* Matches the softmax, the 1x1 convolution that takes its expected value, and this reshape. The reshape's
 * rows are the distances themselves, so its form is the identity. Returns NULL if there is no match. */
static affine_form *form_of_distances(tern_graph *g, const tern_node *reshape) {
    const tern_node *conv = reshape->inputs[0]->producer;
    if (!tern_is_pointwise_conv(conv) || conv->inputs[TERN_BIAS] || conv->inputs[TERN_RESIDUAL] ||
        tern_has_activation(&conv->params.dense.epilogue)) {
        return NULL;
    }
    const tern_value *x = conv->inputs[TERN_IN];
    int64_t bins = tern_dim(x, CONV_BIN_AXIS);
    int64_t anchors = tern_dim(x, CONV_ANCHOR_AXIS);
    tern_shape distances = TERN_SHAPE(tern_dim(x, TERN_BATCH_AXIS), TERN_BOX_SIDES, anchors);
    bool fits = tern_dim(x, CONV_SIDE_AXIS) == TERN_BOX_SIDES && bins <= TERN_MOST_BINS && anchors <= MOST_ANCHORS &&
                tern_shape_equal(&reshape->outputs[0]->shape, &distances);
    tern_value *logits = fits ? match_logits(g, x) : NULL;
    if (!logits) {
        return NULL;
    }
    affine_form like = {.logits = tern_swap_axes(g, logits, CONV_BIN_AXIS, CONV_SIDE_AXIS),
                        .bin_values = tern_reshape(g, conv->inputs[TERN_WEIGHTS], TERN_SHAPE(bins)),
                        .anchors = anchors};
    affine_form *form = new_form(g, like, TERN_BOX_SIDES);
    for (int side = 0; side < TERN_BOX_SIDES; side++) {
        for (int64_t anchor = 0; anchor < anchors; anchor++) {
            coefficients_of(form, side, side)[anchor] = 1;
        }
    }
    return form;
}

static affine_form *form_of_slice(tern_graph *g, const tern_node *node, const affine_form *x) {
    affine_form *form = new_form(g, *x, tern_dim(node->outputs[0], ROW_AXIS));
    for (int64_t row = 0; row < form->rows; row++) {
        copy_row(form, row, x, node->params.view.start[ROW_AXIS] + row);
    }
    return form;
}

static affine_form *form_of_concat(tern_graph *g, const analysis *known, const tern_node *node,
                                   const affine_form *first) {
    for (int i = 0; i < node->input_count; i++) {
        const affine_form *piece = form_of(known, node->inputs[i]);
        if (!piece || piece->logits != first->logits) {
            return NULL;
        }
    }
    affine_form *form = new_form(g, *first, tern_dim(node->outputs[0], ROW_AXIS));
    int64_t next_row = 0;
    for (int i = 0; i < node->input_count; i++) {
        const affine_form *piece = form_of(known, node->inputs[i]);
        for (int64_t row = 0; row < tern_dim(node->inputs[i], ROW_AXIS); row++) {
            copy_row(form, next_row, piece, row);
            next_row++;
        }
    }
    return form;
}

/* The form of a constant [1, rows, anchors], either of which may be 1. It has only a constant term. */
static const affine_form *form_of_constant(tern_graph *g, const affine_form *like, const tern_value *value) {
    affine_form *form = new_form(g, *like, tern_dim(value, ROW_AXIS));
    tern_shape shape = TERN_SHAPE(1, form->rows, form->anchors);
    tern_array terms = {.type = TERN_FLOAT32,
                        .data = coefficients_of(form, 0, CONSTANT_TERM),
                        .view = {shape, {0, TERN_BOX_TERMS * form->anchors, 1}, 0}};
    tern_array constant = *value->constant;
    constant.view = tern_view_broadcast(&constant.view, &shape);
    if (constant.scales && constant.scale_axis == ANCHOR_AXIS && tern_dim(value, ANCHOR_AXIS) == 1) {
        constant.scale_stride = 0;
    }
    tern_array_copy(&terms, &constant);
    return form;
}

/* As coefficients_of(), for a form that may have one row to broadcast. */
static const float *broadcast_coefficients(const affine_form *form, int64_t row, int term) {
    return coefficients_of(form, form->rows == 1 ? 0 : row, term);
}

/* Fills one term of one row of x + y, x - y, x * y or x / y. Returns whether all of it is finite. */
static bool combine(float *to, tern_function function, const float *x, const float *y, int64_t anchors) {
    bool is_finite = true;
    for (int64_t anchor = 0; anchor < anchors; anchor++) {
        if (function == TERN_FN_ADD) {
            to[anchor] = x[anchor] + y[anchor];
        } else if (function == TERN_FN_SUB) {
            to[anchor] = x[anchor] - y[anchor];
        } else if (function == TERN_FN_MUL) {
            to[anchor] = x[anchor] * y[anchor];
        } else {
            to[anchor] = x[anchor] / y[anchor];
        }
        is_finite &= isfinite(to[anchor]) != 0;
    }
    return is_finite;
}

/* Returns the form of x + y, x - y, x * y or x / y; or NULL if that is not affine. Two forms can only be added or
 * subtracted. A form and a constant can also be multiplied, or the form divided by the constant. */
static affine_form *form_of_map(tern_graph *g, const analysis *known, const tern_node *node) {
    tern_function function = tern_function_of(node);
    bool adds = function == TERN_FN_ADD || function == TERN_FN_SUB;
    if (!adds && function != TERN_FN_MUL && function != TERN_FN_DIV) {
        return NULL;
    }
    /* Multiplication commutes, so a constant factor is always taken as y. */
    bool is_swapped = function == TERN_FN_MUL && node->inputs[0]->constant;
    const tern_value *x = node->inputs[is_swapped ? 1 : 0];
    const tern_value *y = node->inputs[is_swapped ? 0 : 1];
    const affine_form *x_form = form_of(known, x);
    const affine_form *y_form = form_of(known, y);
    const affine_form *either = x_form ? x_form : y_form;
    if (!either) {
        return NULL;
    }
    bool is_affine;
    if (x_form && y_form) {
        is_affine = adds && x_form->logits == y_form->logits;
    } else {
        const tern_value *other = x_form ? y : x;
        is_affine = (adds || x_form) && other->constant && tern_dim(other, TERN_BATCH_AXIS) == 1;
    }
    if (!is_affine || tern_dim(node->outputs[0], ANCHOR_AXIS) != either->anchors) {
        return NULL;
    }

    x_form = x_form ? x_form : form_of_constant(g, either, x);
    y_form = y_form ? y_form : form_of_constant(g, either, y);
    affine_form *form = new_form(g, *either, tern_dim(node->outputs[0], ROW_AXIS));
    for (int64_t row = 0; row < form->rows; row++) {
        for (int term = 0; term < TERN_BOX_TERMS; term++) {
            /* A sum pairs the terms off. A factor or a divisor is a constant, which scales them all. */
            const float *x_terms = broadcast_coefficients(x_form, row, term);
            const float *y_terms = broadcast_coefficients(y_form, row, adds ? term : CONSTANT_TERM);
            if (!combine(coefficients_of(form, row, term), function, x_terms, y_terms, form->anchors)) {
                return NULL;
            }
        }
    }
    return form;
}

static affine_form *form_of_node(tern_graph *g, const analysis *known, const tern_node *node) {
    const affine_form *first = form_of(known, node->inputs[0]);
    if (node->op == TERN_OP_RESHAPE) {
        return form_of_distances(g, node);
    }
    if (node->op == TERN_OP_MAP) {
        return form_of_map(g, known, node);
    }
    if (first && tern_slices_only(node, ROW_AXIS)) {
        return form_of_slice(g, node, first);
    }
    if (first && node->op == TERN_OP_CONCAT && node->params.concat.axis == ROW_AXIS) {
        return form_of_concat(g, known, node, first);
    }
    return NULL;
}

/* The rewrite rule. It records the form of each node's result, and replaces the node if that form has four rows. */
static tern_value *replace_with_decode_boxes(tern_graph *g, const tern_node *node, void *context) {
    analysis *known = context;
    const tern_value *result = node->outputs[0];
    if (tern_rank(result) != FORM_RANK || tern_dim(result, ROW_AXIS) > TERN_BOX_SIDES ||
        known->form_count == MOST_FORMS) {
        return NULL;
    }
    affine_form *form = form_of_node(g, known, node);
    known->forms[result->id] = form;
    if (!form) {
        return NULL;
    }
    known->form_count++;
    if (form->rows < TERN_BOX_SIDES) {
        return NULL;
    }
    tern_shape shape = TERN_SHAPE(TERN_BOX_SIDES, TERN_BOX_TERMS, form->anchors);
    tern_value *table =
        tern_graph_constant(g, TERN_FLOAT32, tern_array_dense(TERN_FLOAT32, form->coefficients, &shape));
    return TERN_EMIT(g, TERN_OP_DECODE_BOXES, NULL, form->logits, form->bin_values, table);
}

void tern_recognise_boxes(tern_graph *graph) {
    analysis known = {.forms = TERN_NEW(graph->job, affine_form *, graph->value_count),
                      .value_count = graph->value_count};
    tern_rewrite(graph, replace_with_decode_boxes, &known);
}
