/* SPPF pools a map three times in a row, and SPP takes windows of 5, 9 and 13, which give the same. Where such pools
 * lie side by side in a concat, one pool with `repeats` gives them all. */
#include "graph/passes/rewrite.h"

enum { MOST_REACH = 16, MOST_REPEATS = 7 };

/* How far a centred maximum with no stride reaches each way, or 0 if the value is not from one. */
static int reach_of(const tern_value *value) {
    const tern_node *node = value->producer;
    if (!node || node->op != TERN_OP_POOL || node->params.pool.kind != TERN_POOL_MAX || node->params.pool.repeats) {
        return 0;
    }
    const tern_window *w = &node->params.pool.window;
    int reach = w->pad_begin[0];
    for (int axis = 0; axis < 2; axis++) {
        if (w->kernel[axis] != 2L * reach + 1 || w->stride[axis] != 1 || w->dilation[axis] != 1 ||
            w->pad_begin[axis] != reach || w->pad_end[axis] != reach) {
            return 0;
        }
    }
    return reach;
}

/* How many of the pieces after `first` each pool the one before again. */
static int count_repeats(tern_value *const *first, int piece_count) {
    int reach = reach_of(*first);
    int repeats = 0;
    while (reach && reach <= MOST_REACH && repeats < MOST_REPEATS && repeats + 1 < piece_count &&
           reach_of(first[repeats + 1])) {
        const tern_value *next = first[repeats + 1];
        const tern_value *source = next->producer->inputs[0];
        bool is_chained = source == first[repeats] && reach_of(next) == reach;
        bool is_wider = source == (*first)->producer->inputs[0] && reach_of(next) == (repeats + 2L) * reach;
        if (!is_chained && !is_wider) {
            break;
        }
        repeats++;
    }
    return repeats;
}

static tern_value *chain(tern_graph *g, const tern_node *node, void *most_pixels) {
    const tern_value *result = node->outputs[0];
    if (node->op != TERN_OP_CONCAT || node->params.concat.axis != 1 || tern_rank(result) != 4 ||
        tern_dim(result, 2) * tern_dim(result, 3) > *(int *)most_pixels) {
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
    return count < node->input_count ? tern_concat(g, pieces, count, 1) : NULL;
}

void tern_chain_pools(tern_graph *graph, int most_pixels) {
    tern_rewrite(graph, chain, &most_pixels);
}
