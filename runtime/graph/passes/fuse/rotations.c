/* Joins the rotations of a layer's queries and keys, where one projection has left their heads side by side:
 *
 *     a token's row   | queries' heads | keys' heads | values' heads |
 *                     |       one rotation           | */
#include "graph/passes/rewrite.h"

enum { BATCH_AXIS, TOKEN_AXIS, HEAD_AXIS, RANK = 5 }; /* The last two axes are a head's pairs. */

/* A rotation of some neighbouring heads in the rows of a projection. */
typedef struct heads {
    const tern_node *node;
    tern_value *projection;
    int64_t first_column;
    tern_shape shape;      /* With the tokens before the heads. */
    bool has_heads_first;  /* Whether the node has those two axes the other way. */
    struct heads *partner; /* The other rotation, if there is one to join. */
    tern_value *joined;    /* Their result, once it has been emitted. */
} heads;

static tern_view with_tokens_first(const tern_view *view, const heads *h) {
    return h->has_heads_first ? tern_view_permute(view, (tern_order){{BATCH_AXIS, HEAD_AXIS, TOKEN_AXIS, 3, 4}})
                              : *view;
}

static int64_t columns_of(const heads *h) {
    return tern_shape_product(&h->shape, HEAD_AXIS, RANK);
}

static bool lies_in_rows(heads *h, const tern_view *in_projection) {
    const tern_view view = with_tokens_first(in_projection, h);
    const int64_t row_length = tern_dim(h->projection, tern_rank(h->projection) - 1);
    h->shape = view.shape;
    h->first_column = view.offset;
    tern_view expected = tern_view_dense(&view.shape);
    expected.offset = view.offset;
    expected.strides[TOKEN_AXIS] = row_length;
    expected.strides[BATCH_AXIS] = row_length * view.shape.dims[TOKEN_AXIS];
    bool has_every_row = expected.strides[BATCH_AXIS] * view.shape.dims[BATCH_AXIS] == tern_elements(h->projection);
    int head_axis = h->has_heads_first ? TOKEN_AXIS : HEAD_AXIS;
    bool shares_tables = tern_dim(h->node->inputs[TERN_COSINES], head_axis) == 1 &&
                         tern_dim(h->node->inputs[TERN_SINES], head_axis) == 1;
    return has_every_row && shares_tables && view.offset + columns_of(h) <= row_length &&
           tern_view_equal(&view, &expected);
}

static bool describe_heads(const tern_node *node, heads *h) {
    tern_value *x = node->inputs[0];
    *h = (heads){.node = node, .projection = tern_source_of(x)};
    tern_view view;
    if (tern_rank(x) != RANK || node->params.rotate.axis <= HEAD_AXIS || !h->projection->producer ||
        !tern_find_view_in(h->projection, x, &view)) {
        return false;
    }
    if (lies_in_rows(h, &view)) {
        return true;
    }
    h->has_heads_first = true;
    return lies_in_rows(h, &view);
}

/* Two constants are each their own source, so those are told apart by where their elements are. */
static bool have_same_table(const heads *a, const heads *b, int table) {
    tern_value *of_a = a->node->inputs[table];
    tern_value *of_b = b->node->inputs[table];
    tern_value *source = tern_source_of(of_a);
    tern_view views[2];
    if (of_a->constant && of_b->constant) {
        if (of_a->constant->data != of_b->constant->data || of_a->constant->scales || of_b->constant->scales) {
            return false;
        }
        views[0] = of_a->constant->view;
        views[1] = of_b->constant->view;
    } else if (!tern_find_view_in(source, of_a, &views[0]) || !tern_find_view_in(source, of_b, &views[1])) {
        return false;
    }
    views[0] = with_tokens_first(&views[0], a);
    views[1] = with_tokens_first(&views[1], b);
    return tern_view_equal(&views[0], &views[1]);
}

static bool can_join(const heads *a, const heads *b) {
    tern_shape like_b = a->shape;
    like_b.dims[HEAD_AXIS] = b->shape.dims[HEAD_AXIS];
    bool are_neighbours =
        a->first_column + columns_of(a) == b->first_column || b->first_column + columns_of(b) == a->first_column;
    return are_neighbours && tern_shape_equal(&like_b, &b->shape) &&
           a->node->params.rotate.axis == b->node->params.rotate.axis && have_same_table(a, b, TERN_COSINES) &&
           have_same_table(a, b, TERN_SINES);
}

/* Goes between the node's order of axes and that with the tokens first. */
static tern_value *swap_if_needed(tern_graph *g, const heads *h, tern_value *value) {
    return h->has_heads_first ? tern_swap_axes(g, value, TOKEN_AXIS, HEAD_AXIS) : value;
}

static tern_value *emit_joined(tern_graph *g, const heads *h, int64_t first_column) {
    tern_shape shape = h->shape;
    shape.dims[HEAD_AXIS] += h->partner->shape.dims[HEAD_AXIS];
    int64_t columns = columns_of(h) + columns_of(h->partner);
    tern_value *both = tern_slice(g, h->projection, tern_rank(h->projection) - 1, first_column, columns, 1);
    tern_value *cosines = swap_if_needed(g, h, h->node->inputs[TERN_COSINES]);
    tern_value *sines = swap_if_needed(g, h, h->node->inputs[TERN_SINES]);
    return TERN_EMIT(g, TERN_OP_ROTATE, &h->node->params, tern_reshape(g, both, shape), cosines, sines);
}

/* The rewrite rule. The first of a pair that it meets emits the joined rotation. */
static tern_value *take_heads(tern_graph *g, const tern_node *node, void *context) {
    heads **by_result = context;
    heads *h = by_result[node->outputs[0]->id];
    if (!h || !h->partner) {
        return NULL;
    }
    bool is_second = h->partner->first_column < h->first_column;
    if (!h->joined) {
        h->joined = emit_joined(g, h, is_second ? h->partner->first_column : h->first_column);
        h->partner->joined = h->joined;
    }
    int64_t first_head = is_second ? h->partner->shape.dims[HEAD_AXIS] : 0;
    return swap_if_needed(g, h, tern_slice(g, h->joined, HEAD_AXIS, first_head, h->shape.dims[HEAD_AXIS], 1));
}

void tern_join_rotations(tern_graph *graph) {
    heads **by_result = TERN_NEW(graph->job, heads *, graph->value_count);
    heads **by_projection = TERN_NEW(graph->job, heads *, graph->value_count); /* The latest rotation of each. */
    for (int i = 0; i < graph->node_count; i++) {
        const tern_node *node = graph->nodes[i];
        heads *own = node->op == TERN_OP_ROTATE ? TERN_NEW(graph->job, heads, 1) : NULL;
        if (!own || !describe_heads(node, own)) {
            continue;
        }
        heads *earlier = by_projection[own->projection->id];
        if (earlier && !earlier->partner && can_join(earlier, own)) {
            earlier->partner = own;
            own->partner = earlier;
        }
        by_result[node->outputs[0]->id] = own;
        by_projection[own->projection->id] = own;
    }
    tern_rewrite(graph, take_heads, by_result);
}
