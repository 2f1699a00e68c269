/* YOLOv8 and its kin give each side of a box as a softmax over some bins, which a 1x1 convolution averages. A dozen
 * slices, sums and scalings then turn those four distances into coordinates.
 *
 * However they are spelled, each coordinate is an affine function of its anchor's four distances. This follows that
 * function's coefficients forward through the graph, and wherever there are four rows, decode_boxes can give them. */
#include "graph/passes/rewrite.h"

#include <math.h>
#include <string.h>

/* It stands for a value [N, rows, anchors]. */
typedef struct affine_form {
    tern_value *logits, *bin_values;
    int64_t rows, anchors;
    float *coefficients; /* [rows, TERN_BOX_TERMS, anchors], where the last term is the constant one. */
} affine_form;

enum { MOST_ANCHORS = 1 << 17, MOST_FORMS = 32 };

typedef struct analysis {
    affine_form **forms; /* By value, for those that were there at the start. */
    int value_count, form_count;
} analysis;

static const affine_form *form_of(const analysis *a, const tern_value *value) {
    return value->id < a->value_count ? a->forms[value->id] : NULL;
}

static float *term(const affine_form *f, int64_t row, int which) {
    return f->coefficients + (row * TERN_BOX_TERMS + which) * f->anchors;
}

static affine_form *new_form(tern_graph *g, affine_form like, int64_t rows) {
    affine_form *f = TERN_NEW(g->job, affine_form, 1);
    *f = like;
    f->rows = rows;
    f->coefficients = TERN_NEW(g->job, float, rows * TERN_BOX_TERMS * f->anchors);
    return f;
}

static void copy_row(affine_form *to, int64_t to_row, const affine_form *from, int64_t from_row) {
    memcpy(term(to, to_row, 0), term(from, from_row, 0), (size_t)(TERN_BOX_TERMS * to->anchors) * sizeof(float));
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
        return axis == 1 ? softmax->inputs[0] : NULL;
    }
    bool keeps_bins = view->params.view.source[1] == axis && tern_dim(x, 1) == tern_dim(softmax->inputs[0], axis);
    return keeps_bins ? TERN_EMIT(g, TERN_OP_VIEW, &view->params, softmax->inputs[0]) : NULL;
}

/* The reshape after the averaging convolution gives the distances themselves. */
static affine_form *form_of_distances(tern_graph *g, const tern_node *reshape) {
    const tern_node *conv = reshape->inputs[0]->producer;
    if (!tern_is_pointwise_conv(conv) || conv->inputs[TERN_BIAS] || conv->inputs[TERN_RESIDUAL] ||
        conv->params.dense.epilogue.activation != TERN_FN_MOVE) {
        return NULL;
    }
    const tern_value *x = conv->inputs[TERN_IN];
    int64_t bins = tern_dim(x, 1);
    int64_t anchors = tern_dim(x, 3);
    tern_shape distances = TERN_SHAPE(tern_dim(x, 0), TERN_BOX_SIDES, anchors);
    bool fits = tern_dim(x, 2) == TERN_BOX_SIDES && bins <= TERN_MOST_BINS && anchors <= MOST_ANCHORS &&
                tern_shape_equal(&reshape->outputs[0]->shape, &distances);
    tern_value *logits = fits ? match_logits(g, x) : NULL;
    if (!logits) {
        return NULL;
    }
    affine_form like = {.logits = tern_swap_axes(g, logits, 1, 2),
                        .bin_values = tern_reshape(g, conv->inputs[TERN_WEIGHTS], TERN_SHAPE(bins)),
                        .anchors = anchors};
    affine_form *f = new_form(g, like, TERN_BOX_SIDES);
    for (int side = 0; side < TERN_BOX_SIDES; side++) {
        for (int64_t anchor = 0; anchor < anchors; anchor++) {
            term(f, side, side)[anchor] = 1;
        }
    }
    return f;
}

static affine_form *form_of_slice(tern_graph *g, const tern_node *node, const affine_form *x) {
    affine_form *f = new_form(g, *x, tern_dim(node->outputs[0], 1));
    for (int64_t row = 0; row < f->rows; row++) {
        copy_row(f, row, x, node->params.view.start[1] + row);
    }
    return f;
}

static affine_form *form_of_concat(tern_graph *g, const analysis *a, const tern_node *node, const affine_form *first) {
    for (int i = 0; i < node->input_count; i++) {
        if (!form_of(a, node->inputs[i]) || form_of(a, node->inputs[i])->logits != first->logits) {
            return NULL;
        }
    }
    affine_form *f = new_form(g, *first, tern_dim(node->outputs[0], 1));
    int64_t next = 0;
    for (int i = 0; i < node->input_count; i++) {
        for (int64_t row = 0; row < tern_dim(node->inputs[i], 1); row++) {
            copy_row(f, next++, form_of(a, node->inputs[i]), row);
        }
    }
    return f;
}

/* A coefficient of an operand, which is a form or a constant. */
static double coefficient(const affine_form *f, const tern_value *value, int64_t row, int which, int64_t anchor) {
    if (tern_dim(value, 1) == 1) {
        row = 0;
    }
    if (f) {
        return term(f, row, which)[anchor];
    }
    int64_t at[] = {0, row, tern_dim(value, 2) == 1 ? 0 : anchor};
    return which == TERN_BOX_SIDES ? tern_array_real(value->constant, at) : 0;
}

static affine_form *form_of_map(tern_graph *g, const analysis *a, const tern_node *node) {
    tern_function function = tern_function_of(node);
    bool adds = function == TERN_FN_ADD || function == TERN_FN_SUB;
    if (!adds && function != TERN_FN_MUL && function != TERN_FN_DIV) {
        return NULL;
    }
    bool is_swapped = function == TERN_FN_MUL && node->inputs[0]->constant;
    const tern_value *x = node->inputs[is_swapped];
    const tern_value *y = node->inputs[!is_swapped];
    const affine_form *of_x = form_of(a, x);
    const affine_form *of_y = form_of(a, y);
    const affine_form *either = of_x ? of_x : of_y;
    const tern_value *other = of_x ? y : x;
    bool fits = of_x && of_y ? adds && of_x->logits == of_y->logits
                             : either && (adds || of_x) && other->constant && tern_dim(other, 0) == 1;
    if (!fits || tern_dim(node->outputs[0], 2) != either->anchors) {
        return NULL;
    }

    affine_form *f = new_form(g, *either, tern_dim(node->outputs[0], 1));
    for (int64_t row = 0; row < f->rows; row++) {
        for (int64_t anchor = 0; anchor < f->anchors; anchor++) {
            double factor = adds ? 1 : coefficient(NULL, y, row, TERN_BOX_SIDES, anchor);
            if (function == TERN_FN_DIV) {
                factor = 1 / factor;
            }
            for (int which = 0; which < TERN_BOX_TERMS; which++) {
                double addend = adds ? coefficient(of_y, y, row, which, anchor) : 0;
                if (function == TERN_FN_SUB) {
                    addend = -addend;
                }
                float result = (float)(coefficient(of_x, x, row, which, anchor) * factor + addend);
                if (!isfinite(result)) {
                    return NULL;
                }
                term(f, row, which)[anchor] = result;
            }
        }
    }
    return f;
}

static affine_form *form_of_node(tern_graph *g, const analysis *a, const tern_node *node) {
    const affine_form *first = form_of(a, node->inputs[0]);
    if (node->op == TERN_OP_RESHAPE) {
        return form_of_distances(g, node);
    }
    if (node->op == TERN_OP_MAP) {
        return form_of_map(g, a, node);
    }
    if (first && tern_slices_only(node, 1)) {
        return form_of_slice(g, node, first);
    }
    if (first && node->op == TERN_OP_CONCAT && node->params.concat.axis == 1) {
        return form_of_concat(g, a, node, first);
    }
    return NULL;
}

static tern_value *decode(tern_graph *g, const tern_node *node, void *context) {
    analysis *a = context;
    const tern_value *result = node->outputs[0];
    if (tern_rank(result) != 3 || tern_dim(result, 1) > TERN_BOX_SIDES || a->form_count == MOST_FORMS) {
        return NULL;
    }
    const affine_form *f = a->forms[result->id] = form_of_node(g, a, node);
    a->form_count += f != NULL;
    if (!f || f->rows < TERN_BOX_SIDES) {
        return NULL;
    }
    tern_shape shape = TERN_SHAPE(TERN_BOX_SIDES, TERN_BOX_TERMS, f->anchors);
    tern_value *table = tern_graph_constant(g, TERN_FLOAT32, tern_array_dense(TERN_FLOAT32, f->coefficients, &shape));
    return TERN_EMIT(g, TERN_OP_DECODE_BOXES, NULL, f->logits, f->bin_values, table);
}

void tern_recognise_boxes(tern_graph *graph) {
    analysis a = {TERN_NEW(graph->job, affine_form *, graph->value_count), graph->value_count, 0};
    tern_rewrite(graph, decode, &a);
}
