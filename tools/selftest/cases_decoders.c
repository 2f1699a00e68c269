/* Cases for the primitives that only language models use. */
#include "cases.h"

static double any_byte(trial *t) {
    return draw(t, 0, UINT8_MAX);
}

static double any_level(trial *t) {
    return draw(t, 0, TERN_HIGHEST_LEVEL);
}

static double block_scale(trial *t) {
    return ordinary(t) / 32;
}

/* Half of these are 1 or -1, and the rest are multiples of 1 / 127. So rounding a chunk to 8 bits loses nothing, and
 * the reference judges the 8-bit kernels as strictly as the others. */
static double exact_in_8_bits(trial *t) {
    return chance(t, 0.5) ? 2 * draw(t, 0, 1) - 1 : draw(t, -INT8_MAX, INT8_MAX) / (double)INT8_MAX;
}

/* Fills in the weights among the operands, and returns the size of their blocks. */
static int draw_blocks(trial *t, tern_value **in, int filters, int depth) {
    int block_size = TERN_CHUNK_LEVELS << draw(t, 0, 2);
    tern_shape blocks = S(filters, tern_divide_up(depth, block_size));
    in[TERN_WEIGHTS] = trial_constant(t, TERN_UINT8, S(filters, depth / 2), any_byte);
    in[TERN_BLOCK_SCALES] = trial_constant(t, TERN_FLOAT32, blocks, block_scale);
    in[TERN_BLOCK_ZEROS] = chance(t, 0.5) ? trial_constant(t, TERN_UINT8, blocks, any_level) : NULL;
    return block_size;
}

void case_block_matmul(trial *t) {
    bool is_deep = t->seed % 8 == 0;
    int rows = t->seed % 2 == 0 ? draw(t, 1, 4) : draw(t, 5, chance(t, 0.8) ? 20 : 70);
    int depth = TERN_CHUNK_LEVELS * (is_deep ? draw(t, 25, 30) : draw(t, 1, 5));
    int filters = draw(t, 1, is_deep || rows > 20 ? 20 : 80);
    tern_params params = {.dense = {.epilogue = draw_epilogue(t), .may_round_input = t->seed % 3 == 0}};
    tern_value *in[TERN_MAX_INPUTS] = {0};
    params.dense.block_size = draw_blocks(t, in, filters, depth);
    if (params.dense.may_round_input) {
        in[TERN_IN] = trial_input(t, TERN_FLOAT32, S(1, rows, depth), exact_in_8_bits);
    } else { /* An inner tensor may be FP16. */
        tern_value *x = trial_input(t, TERN_FLOAT32, S(1, rows, 3), ordinary);
        in[TERN_IN] = tern_matmul(t->graph, x, trial_weights(t, S(3, depth)));
    }
    in[TERN_BIAS] = chance(t, 0.5) ? trial_constant(t, TERN_FLOAT32, S(filters), ordinary) : NULL;
    if (chance(t, 0.5)) {
        in[TERN_RESIDUAL] = trial_input(t, TERN_FLOAT32, S(1, rows, filters), ordinary);
        params.dense.epilogue.residual_multiplies = params.dense.epilogue.residual_last && chance(t, 0.5);
    }
    trial_output(t, tern_graph_add(t->graph, TERN_OP_BLOCK_MATMUL, &params, in, TERN_MAX_INPUTS)->outputs[0]);
}

static double any_index(trial *t) {
    return draw(t, -45, 45);
}

/* The table is tied to a head, which shares its packed form. */
void case_lookup(trial *t) {
    tern_graph *g = t->graph;
    bool has_blocks = t->seed % 2 == 0;
    int filters = draw(t, 1, 40);
    int depth = has_blocks ? TERN_CHUNK_LEVELS * draw(t, 1, 5) : draw(t, 1, 50);
    tern_params params = {0};
    tern_value *in[TERN_MAX_INPUTS] = {trial_input(t, TERN_INT32, S(draw(t, 1, 6)), any_index)};
    if (has_blocks) {
        params.dense.block_size = draw_blocks(t, in, filters, depth);
    } else {
        in[TERN_WEIGHTS] = tern_swap_axes(g, trial_weights(t, S(filters, depth)), 0, 1);
    }
    in[TERN_IN] = tern_graph_add(g, TERN_OP_LOOKUP, &params, in, TERN_MAX_INPUTS)->outputs[0];
    trial_output(t, in[TERN_IN]);
    trial_output(t, tern_graph_add(g, has_blocks ? TERN_OP_BLOCK_MATMUL : TERN_OP_MATMUL, &params, in, TERN_MAX_INPUTS)
                        ->outputs[0]);
}

/* Each result is an output, and is also updated again. So that update must copy it, but a later one need not. */
void case_update(trial *t) {
    tern_graph *g = t->graph;
    tern_shape shape = S(draw(t, 1, 3), draw(t, 1, 12), draw(t, 1, 20));
    int axis = draw(t, 0, 2);
    int count = draw(t, 1, 2);
    tern_shape of_rows = shape;
    of_rows.dims[axis] = draw(t, 1, (int)shape.dims[axis]);
    tern_value *targets[] = {trial_input(t, TERN_FLOAT32, shape, ordinary),
                             trial_constant(t, TERN_FLOAT32, shape, ordinary)};
    for (int turn = 0; turn < 4; turn++) {
        tern_value *rows[] = {trial_input(t, TERN_FLOAT32, of_rows, ordinary),
                              trial_input(t, TERN_FLOAT32, of_rows, ordinary)};
        tern_value *start = tern_cast(g, trial_input(t, TERN_INT32, S(1, 1, 1), small_integer), TERN_INT64);
        tern_update(g, targets, rows, count, tern_add(g, start, tern_iota(g, of_rows.dims[axis], axis, 3)), axis);
        for (int i = 0; i < count && turn % 3 == 0; i++) {
            trial_output(t, targets[i]);
        }
    }
}
