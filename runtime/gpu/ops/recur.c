/* Lowers a whole RNN, GRU or LSTM layer. A thread group takes one sequence through its time steps, with a thread for
 * each unit. That is one launch, unless the sequence is long. */
#include "gpu/lowering.h"

_Static_assert((int)TERN_MOST_UNITS <= (int)TERN_GPU_THREADS, "each unit needs a thread");

enum { QUAD = 4 };

/* Reduces a view of [time, directions, batch, units] to its sequences, [directions, batch]. */
static void keep_sequences(tern_view *view) {
    *view = (tern_view){TERN_SHAPE(view->shape.dims[1], view->shape.dims[2]), {view->strides[1], view->strides[2]}, 0};
}

/* A unit's gates (g) are packed as one quad, with zeros for any that the cell lacks. So one load gives a thread all
 * the weights by which one element of the hidden state (h) feeds its unit (u). For each direction:
 *
 *     h0: u0[g0 g1 g2 g3] u1[g0 g1 g2 g3] ...
 *     h1: u0[g0 g1 g2 g3] u1[g0 g1 g2 g3] ...
 *
 * The bias follows the weights, with one such line for each direction. */
static void lower_recur(gpu_lowering *l, const gpu_piece *p) {
    const tern_array *weights = &p->in[TERN_WEIGHTS].contents;
    const tern_array *bias = &p->in[TERN_BIAS].contents;
    const int64_t directions = gpu_dims(p->out)[1];
    const int64_t units = gpu_dims(p->out)[3];
    const int64_t line = QUAD * units; /* A quad of gates for each unit. */
    gpu_tensor packed = tern_gpu_begin_packing(l, TERN_FLOAT32);
    tern_gpu_pack_array(l, &packed, *weights, TERN_FLOAT32,
                        (tern_view){weights->view.shape, {units * line, 1, QUAD, line}, 0}, directions * units * line);
    int64_t bias_at = tern_gpu_pack_array(l, &packed, *bias, TERN_FLOAT32,
                                          (tern_view){bias->view.shape, {line, 1, QUAD}, 0}, directions * line);

    tern_recur_parameters *k = TERN_GPU_BEGIN(l, recur);
    tern_gpu_read(l, &k->given, &p->in[TERN_IN]);
    tern_gpu_read(l, &k->weights, &packed);
    tern_gpu_read(l, &k->first_state, &p->in[TERN_FIRST_STATE]);
    tern_gpu_write(l, &k->result, p->out);
    tern_gpu_set_lines(l, 0);
    keep_sequences(tern_gpu_view(l, &k->given));
    keep_sequences(tern_gpu_view(l, &k->first_state));
    keep_sequences(tern_gpu_view(l, &k->result));
    tern_gpu_index(l, &k->space, &tern_gpu_view(l, &k->result)->shape, TERN_ROW_MAJOR, TERN_ITEM_ELEMENT);
    k->given.quad_stride = (int)units;
    k->cell = p->params.recur.cell;
    k->backwards = p->params.recur.backwards;
    k->units = (int)units;
    k->bias_at = (int)bias_at;
    k->steps = (int)gpu_dims(&p->in[TERN_IN])[0];
    k->steps_per_launch = TERN_GPU_MOST_ITERATIONS / (k->units + QUAD);
    for (int first = 0; first < k->steps; first += k->steps_per_launch) {
        l->launch.arguments.first = first;
        tern_gpu_launch_groups(l, k->space.items);
    }
}

static void recur_needs(const tern_step *step, tern_needs *needs) {
    (void)step;
    needs->inputs[TERN_IN] = needs->inputs[TERN_FIRST_STATE] = needs->outputs[0] = TERN_LAYOUT_LINES;
    needs->inputs[TERN_WEIGHTS] = needs->inputs[TERN_BIAS] = TERN_LAYOUT_PREPACKED;
}

const tern_gpu_primitive tern_gpu_recur = {lower_recur, recur_needs};
