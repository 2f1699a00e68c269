/* Each step of a flow or diffusion policy attends to the same prefix of keys and values, and to its own new ones:
 *
 *     step 0   | prefix | new 0 |     two concats
 *     step 1   | prefix | new 1 |     one update of step 0's, which leaves the prefix where it is */
#include "graph/passes/rewrite.h"

#include <string.h>

enum { PREFIX, NEW_PIECE, PIECES };
enum { KEYS_AND_VALUES = 2 };

/* The concat of two pieces that an operand is a view of, if it has no other use; or NULL. */
static const tern_node *concat_under(tern_value *operand) {
    const tern_node *concat = tern_sole_producer(tern_source_of(operand), TERN_OP_CONCAT);
    return concat && concat->input_count == PIECES ? concat : NULL;
}

/* Gives where the latest keys and values with these prefixes are kept. Both are NULL if there have been none. */
static tern_value **latest_with(tern_graph *g, tern_table *latest, const tern_node *const *concats) {
    const int axis = concats[0]->params.concat.axis;
    const int64_t terms[] = {concats[0]->inputs[PREFIX]->id, concats[1]->inputs[PREFIX]->id, axis,
                             tern_dim(concats[0]->outputs[0], axis)};
    void *key = memcpy(tern_allocate(g->job, 1, sizeof terms), terms, sizeof terms);
    return tern_table_add(g->job, latest, key, sizeof terms, TERN_NEW(g->job, tern_value *, KEYS_AND_VALUES));
}

static bool are_alike(const tern_node *a, const tern_node *b) {
    return a->params.concat.axis == b->params.concat.axis &&
           tern_shape_equal(&a->inputs[PREFIX]->shape, &b->inputs[PREFIX]->shape) &&
           tern_shape_equal(&a->inputs[NEW_PIECE]->shape, &b->inputs[NEW_PIECE]->shape);
}

static tern_value *reuse(tern_graph *g, const tern_node *node, void *latest) {
    tern_value *const *in = node->inputs;
    if (node->op != TERN_OP_ATTENTION) {
        return NULL;
    }
    const tern_node *concats[] = {concat_under(in[TERN_KEYS]), concat_under(in[TERN_VALUES])};
    if (!concats[0] || !concats[1] || !are_alike(concats[0], concats[1])) {
        return NULL;
    }
    tern_value **whole = latest_with(g, latest, concats);
    if (!whole[0]) {
        whole[0] = concats[0]->outputs[0];
        whole[1] = concats[1]->outputs[0];
        return NULL;
    }
    const int axis = concats[0]->params.concat.axis;
    tern_value *rows[] = {concats[0]->inputs[NEW_PIECE], concats[1]->inputs[NEW_PIECE]};
    tern_value *offsets = tern_iota(g, tern_dim(rows[0], axis), axis, tern_rank(rows[0]));
    tern_value *positions = tern_with(g, TERN_FN_ADD, offsets, (double)tern_dim(concats[0]->inputs[PREFIX], axis));
    tern_update(g, whole, rows, KEYS_AND_VALUES, positions, axis);
    tern_value *keys = tern_rearrange_alike(g, in[TERN_KEYS], concats[0]->outputs[0], whole[0]);
    tern_value *values = tern_rearrange_alike(g, in[TERN_VALUES], concats[1]->outputs[0], whole[1]);
    return TERN_EMIT(g, TERN_OP_ATTENTION, &node->params, in[TERN_QUERIES], keys, values, in[TERN_SCORE_MASK],
                     in[TERN_KEY_ENDS]);
}

void tern_reuse_prefixes(tern_graph *graph) {
    tern_rewrite(graph, reuse, &(tern_table){0});
}
