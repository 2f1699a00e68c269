/* Folds a space-to-depth, such as YOLOv5's Focus stem, into the convolution after it. It moves each block of pixels
 * into the channels of one pixel:
 *
 *     a b a b
 *     c d c d    ->    a a    b b    c c    d d
 *     a b a b          a a    b b    c c    d d
 *     c d c d
 *
 * A convolution of that is a convolution of the image itself, with a window and a stride that are larger by the side
 * of a block. */
#include "graph/passes/rewrite.h"

enum { MOST_CHANNELS = 64, MOST_SIDE = 4, LONGEST_CHAIN = 8 };

/* Where one of the convolution's input channels comes from: a channel of the image, and a place within each block. */
typedef struct source {
    int64_t channel;
    int64_t row;
    int64_t column;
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

/* A space-to-depth, as far as it has been matched. */
typedef struct stem {
    tern_value *image;
    int64_t side;                  /* Of a block, in pixels. */
    source sources[MOST_CHANNELS]; /* For each of the convolution's input channels. */
    int count;
} stem;

/* Whether a source is in the stem already. A stem that takes one pixel twice skips another, which would need a
 * weight of 0, and that would let its NaNs in. */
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
    if (view.shape.rank < 4 || tern_rank(image) != 4 || (s->image && s->image != image)) {
        return false;
    }
    int row_axis = view.shape.rank - 2;
    int column_axis = view.shape.rank - 1;
    tern_view dense = tern_view_dense(&image->shape);
    s->image = image;
    s->side = view.strides[column_axis];

    /* The view must move by one block along both rows and columns, and cover every block of every image. */
    int64_t batch = result->dims[TERN_BATCH_AXIS];
    bool moves_by_blocks =
        s->side > 1 && s->side <= MOST_SIDE && view.strides[row_axis] == s->side * dense.strides[TERN_HEIGHT_AXIS];
    bool keeps_batch = view.shape.dims[TERN_BATCH_AXIS] == batch && tern_dim(image, TERN_BATCH_AXIS) == batch &&
                       (batch == 1 || view.strides[TERN_BATCH_AXIS] == dense.strides[TERN_BATCH_AXIS]);
    bool fits = moves_by_blocks && keeps_batch;
    for (int axis = 0; axis < 2; axis++) {
        int64_t blocks = result->dims[TERN_HEIGHT_AXIS + axis];
        fits = fits && view.shape.dims[row_axis + axis] == blocks &&
               tern_dim(image, TERN_HEIGHT_AXIS + axis) == s->side * blocks;
    }

    /* Each channel's first element must lie in the first block of the first image, and gives its source. */
    tern_shape channels = view.shape;
    channels.dims[TERN_BATCH_AXIS] = 1;
    channels.dims[row_axis] = 1;
    channels.dims[column_axis] = 1;
    TERN_EACH_INDEX (index, &channels) {
        tern_index first = tern_index_at(&image->shape, tern_view_offset(&view, index.at));
        source next = {first.at[TERN_CHANNEL_AXIS], first.at[TERN_HEIGHT_AXIS], first.at[TERN_WIDTH_AXIS]};
        if (!fits || first.at[TERN_BATCH_AXIS] != 0 || next.row >= s->side || next.column >= s->side) {
            return false;
        }
        if (is_taken(s, next)) {
            return false;
        }
        s->sources[s->count++] = next;
    }
    return true;
}

/* Whether `x` is a space-to-depth that takes every pixel, written as a concat of strided slices or as a transpose
 * and a reshape. */
static bool find_stem(stem *s, tern_value *x) {
    const tern_node *node = x->producer;
    if (!node || x->uses > 1 || tern_dim(x, TERN_CHANNEL_AXIS) > MOST_CHANNELS) {
        return false;
    }
    bool fits =
        node->op == TERN_OP_RESHAPE || (node->op == TERN_OP_CONCAT && node->params.concat.axis == TERN_CHANNEL_AXIS);
    for (int i = 0; i < node->input_count && fits; i++) {
        fits = add_channels(s, node->inputs[i], &x->shape);
    }
    return fits && s->image && s->count == tern_dim(s->image, TERN_CHANNEL_AXIS) * s->side * s->side;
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
            return NULL; /* Multiplying them by the side might overflow. */
        }
        window->kernel[axis] *= (int)s.side;
        window->stride[axis] *= (int)s.side;
        window->pad_begin[axis] *= (int)s.side;
        window->pad_end[axis] *= (int)s.side;
    }
    const tern_array *old_weights = node->inputs[TERN_WEIGHTS]->constant;
    tern_array spread;
    tern_value *weights =
        tern_new_weights(g,
                         TERN_SHAPE(old_weights->view.shape.dims[0], tern_dim(s.image, TERN_CHANNEL_AXIS),
                                    window->kernel[0], window->kernel[1]),
                         &spread);
    TERN_EACH_INDEX (index, &old_weights->view.shape) {
        const source *from = &s.sources[index.at[1]];
        int64_t at[] = {index.at[0], from->channel, index.at[2] * s.side + from->row,
                        index.at[3] * s.side + from->column};
        tern_array_set_real(&spread, at, tern_array_real(old_weights, index.at));
    }
    return tern_dense_like(g, node, &params, s.image, weights);
}

void tern_fold_focus(tern_graph *graph) {
    tern_rewrite(graph, fold_stem, NULL);
}
