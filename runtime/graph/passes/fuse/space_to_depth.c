/* A Focus stem, or any space-to-depth, deals each block of pixels out to the channels. A convolution of that is a
 * convolution of the image itself, with a window and a stride that are larger by the side of a block. */
#include "graph/passes/rewrite.h"

enum { MOST_CHANNELS = 64, MOST_SIDE = 4, LONGEST_CHAIN = 8 };

/* Where one of the convolution's channels lies in the image. */
typedef struct source {
    int64_t channel, row, column;
} source;

/* Follows rearrangements back from a value for as long as strides describe it. The view is within the dense value that
 * this returns. */
static tern_value *strided_source(tern_value *value, int depth, tern_view *view) {
    const tern_node *node = value->producer;
    *view = tern_view_dense(&value->shape);
    if (!tern_is_rearrangement(node) || depth == 0) {
        return value;
    }
    tern_view inner;
    tern_value *root = strided_source(node->inputs[0], depth - 1, &inner);
    if (node->op == TERN_OP_VIEW) {
        *view = tern_view_select(&inner, &node->params.view);
        return root;
    }
    return tern_view_reshape(&inner, &value->shape, view) ? root : value;
}

typedef struct stem {
    tern_value *image;
    int64_t side;
    source sources[MOST_CHANNELS];
    int count;
} stem;

/* A stem that takes one pixel twice skips another, whose NaNs a weight of 0 would let in. */
static bool is_taken(const stem *s, source wanted) {
    for (int i = 0; i < s->count; i++) {
        const source *taken = &s->sources[i];
        if (taken->channel == wanted.channel && taken->row == wanted.row && taken->column == wanted.column) {
            return true;
        }
    }
    return false;
}

/* Adds the channels of a value whose first axis is the batch, whose last two are rows and columns, and whose others
 * are channels. Fails unless each takes one pixel from every block of the same image. */
static bool add_channels(stem *s, tern_value *value, const tern_shape *result) {
    tern_view view;
    tern_value *image = strided_source(value, LONGEST_CHAIN, &view);
    int last = view.shape.rank - 1;
    if (last < 3 || tern_rank(image) != 4 || (s->image && s->image != image)) {
        return false;
    }
    tern_view dense = tern_view_dense(&image->shape);
    s->image = image;
    s->side = view.strides[last];
    bool fits = s->side > 1 && s->side <= MOST_SIDE && view.strides[last - 1] == s->side * dense.strides[2] &&
                view.shape.dims[0] == result->dims[0] && tern_dim(image, 0) == result->dims[0] &&
                (result->dims[0] == 1 || view.strides[0] == dense.strides[0]);
    for (int axis = 2; axis < 4; axis++) {
        fits = fits && view.shape.dims[last - 3 + axis] == result->dims[axis] &&
               tern_dim(image, axis) == s->side * result->dims[axis];
    }

    tern_shape channels = view.shape;
    channels.dims[0] = channels.dims[last - 1] = channels.dims[last] = 1;
    TERN_EACH_INDEX (index, &channels) {
        tern_index at = tern_index_at(&image->shape, tern_view_offset(&view, index.at));
        if (!fits || at.at[0] != 0 || at.at[2] >= s->side || at.at[3] >= s->side) {
            return false;
        }
        source next = {at.at[1], at.at[2], at.at[3]};
        if (is_taken(s, next)) {
            return false;
        }
        s->sources[s->count++] = next;
    }
    return true;
}

static bool find_stem(stem *s, tern_value *x) {
    const tern_node *node = x->producer;
    if (!node || x->uses > 1 || tern_dim(x, 1) > MOST_CHANNELS) {
        return false;
    }
    bool fits = node->op == TERN_OP_RESHAPE || (node->op == TERN_OP_CONCAT && node->params.concat.axis == 1);
    for (int i = 0; i < node->input_count && fits; i++) {
        fits = add_channels(s, node->inputs[i], &x->shape);
    }
    return fits && s->image && s->count == tern_dim(s->image, 1) * s->side * s->side;
}

static tern_value *fold_stem(tern_graph *g, const tern_node *node, void *context) {
    (void)context;
    stem s = {0};
    tern_params params = node->params;
    tern_window *window = &params.dense.window;
    if (node->op != TERN_OP_CONV || params.dense.groups > 1 || params.dense.is_quantized_gemm ||
        window->dilation[0] > 1 || window->dilation[1] > 1 || !find_stem(&s, node->inputs[TERN_IN])) {
        return NULL;
    }
    for (int axis = 0; axis < 2; axis++) {
        if (tern_max(window->stride[axis], tern_max(window->pad_begin[axis], window->pad_end[axis])) > MOST_CHANNELS) {
            return NULL; /* Or they might overflow. */
        }
        window->kernel[axis] *= (int)s.side;
        window->stride[axis] *= (int)s.side;
        window->pad_begin[axis] *= (int)s.side;
        window->pad_end[axis] *= (int)s.side;
    }
    const tern_array *old = node->inputs[TERN_WEIGHTS]->constant;
    tern_array spread;
    tern_value *weights = tern_new_weights(
        g, TERN_SHAPE(old->view.shape.dims[0], tern_dim(s.image, 1), window->kernel[0], window->kernel[1]), &spread);
    TERN_EACH_INDEX (index, &old->view.shape) {
        const source *from = &s.sources[index.at[1]];
        int64_t at[] = {index.at[0], from->channel, index.at[2] * s.side + from->row,
                        index.at[3] * s.side + from->column};
        tern_array_set_real(&spread, at, tern_array_real(old, index.at));
    }
    return tern_dense_like(g, node, &params, s.image, weights);
}

void tern_fold_focus(tern_graph *graph) {
    tern_rewrite(graph, fold_stem, NULL);
}
