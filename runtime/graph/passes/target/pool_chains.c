/* Joins the max-pools of spatial pyramid pooling. SPPF applies a 5x5 pool three times in a row, and SPP takes
 * windows of 5, 9 and 13, which give the same. Where such pools lie side by side in a concat, one pool with
 * `repeats` gives them all. */
#include "graph/passes/rewrite.h"

enum { MOST_RADIUS = 16, MOST_REPEATS = 7 };

/* The radius of the centred, square max-pool of stride 1 that makes a value; or 0 if it is made otherwise. */
static int radius_of(const tern_value *value) {
    const tern_node *node = value->producer;
    if (!node || node->op != TERN_OP_POOL || node->params.pool.kind != TERN_POOL_MAX || node->params.pool.repeats) {
        return 0;
    }
    const tern_window *w = &node->params.pool.window;
    int radius = w->pad_begin[0];
    for (int axis = 0; axis < 2; axis++) {
        if (w->kernel[axis] != 2L * radius + 1 || w->stride[axis] != 1 || w->dilation[axis] != 1 ||
            w->pad_begin[axis] != radius || w->pad_end[axis] != radius) {
            return 0;
        }
    }
    return radius;
}

/* How many of the pieces after `first` each pool the one before again. */
static int count_repeats(tern_value *const *first, int piece_count) {
    int radius = radius_of(*first);
    int repeats = 0;
    if (radius == 0 || radius > MOST_RADIUS) {
        return 0;
    }
    while (repeats < MOST_REPEATS && repeats + 1 < piece_count && radius_of(first[repeats + 1]) != 0) {
        const tern_value *next = first[repeats + 1];
        const tern_value *source = next->producer->inputs[0];
        /* SPPF pools the piece before with the same window. SPP pools the first input with a wider one. */
        bool is_chained = source == first[repeats] && radius_of(next) == radius;
        bool is_wider = source == (*first)->producer->inputs[0] && radius_of(next) == (repeats + 2L) * radius;
        if (!is_chained && !is_wider) {
            break;
        }
        repeats++;
    }
    return repeats;
}

static tern_value *chain_pools(tern_graph *g, const tern_node *node, void *most_pixels) {
    const tern_value *result = node->outputs[0];
    if (node->op != TERN_OP_CONCAT || node->params.concat.axis != TERN_CHANNEL_AXIS || tern_rank(result) != 4 ||
        tern_dim(result, TERN_HEIGHT_AXIS) * tern_dim(result, TERN_WIDTH_AXIS) > *(int *)most_pixels) {
        return NULL;
    }
    tern_value **pieces = TERN_NEW(g->job, tern_value *, node->input_count);
    int count = 0;
    for (int i = 0; i < node->input_count; i++) {
        tern_value *piece = node->inputs[i];
        int repeats = count_repeats(node->inputs + i, node->input_count - i);
        if (repeats && !piece->producer->inputs[0]->constant) {
            tern_params params = piece->producer->params;
            params.pool.repeats = repeats;
            g->origin = piece->producer->name;
            piece = TERN_EMIT(g, TERN_OP_POOL, &params, piece->producer->inputs[0]);
            i += repeats;
        }
        pieces[count++] = piece;
    }
    g->origin = node->name;
    return count < node->input_count ? tern_concat(g, pieces, count, TERN_CHANNEL_AXIS) : NULL;
}

void tern_chain_pools(tern_graph *graph, int most_pixels) {
    tern_rewrite(graph, chain_pools, &most_pixels);
}
