/* GridSample in a volume, as gathers of the corners around each point. */
#include "onnx/import/operator.h"

enum { AXES = 3 };

/* Along one axis, the two neighbours of each point: their offsets in the flattened volume, and their shares. */
typedef struct neighbours {
    tern_value *offsets[2], *shares[2];
} neighbours;

static tern_value *place_along(tern_graph *g, const tern_grid_sample_params *params, tern_value *unit, double size) {
    double margin = params->align_corners ? 0 : 0.5;
    double span = size - 1 + 2 * margin;
    tern_value *place = tern_with(g, TERN_FN_MUL, tern_with(g, TERN_FN_ADD, unit, 1), span / 2);
    if (params->border == TERN_PAD_REFLECT && span > 0) {
        tern_value *phase = tern_with(g, TERN_FN_FMOD, tern_unary(g, TERN_FN_ABS, place), 2 * span);
        place = tern_binary(g, TERN_FN_MIN, phase, tern_sub(g, tern_real(g, 2 * span), phase));
    }
    place = tern_with(g, TERN_FN_SUB, place, margin);
    return params->border == TERN_PAD_CONSTANT ? tern_clip(g, place, -2, size + 1) : tern_clip(g, place, 0, size - 1);
}

static neighbours around(tern_graph *g, const tern_grid_sample_params *params, tern_value *unit, double size,
                         double stride) {
    tern_value *place = place_along(g, params, unit, size);
    bool is_nearest = params->interpolation == TERN_NEAREST;
    tern_value *first = tern_unary(g, is_nearest ? TERN_FN_ROUND : TERN_FN_FLOOR, place);
    tern_value *past = is_nearest ? tern_real(g, 0) : tern_sub(g, place, first);
    neighbours n;
    for (int side = 0; side < 2; side++) {
        tern_value *index = tern_with(g, TERN_FN_ADD, first, side);
        tern_value *inside = tern_clip(g, index, 0, size - 1);
        n.offsets[side] = tern_with(g, TERN_FN_MUL, tern_cast(g, inside, TERN_INT32), stride);
        n.shares[side] = tern_where(g, tern_binary(g, TERN_FN_EQUAL, index, inside),
                                    side ? past : tern_sub(g, tern_real(g, 1), past), tern_real(g, 0));
    }
    return n;
}

tern_value *tern_onnx_sample_volume(const onnx_call *c, const tern_grid_sample_params *params) {
    tern_graph *g = c->graph;
    const tern_shape *volume = &c->in[0]->shape;
    const tern_shape *grid = &c->in[1]->shape;
    tern_onnx_refuse_counts(c);
    if (grid->rank != 5 || grid->dims[0] != volume->dims[0] || grid->dims[4] != AXES || !tern_is_real(c->in[0]) ||
        !tern_is_real(c->in[1]) || params->interpolation == TERN_CUBIC) {
        tern_refuse(c->job, "a volume %s takes a grid of NxDxHxWx3, not %s, and is sampled by nearest or linear",
                    TERN_SHAPE_OF(c->in[0]), TERN_SHAPE_OF(c->in[1]));
    }
    tern_value *points = tern_unsqueeze(g, tern_merge_axes(g, c->in[1], 1, 4), 1);
    tern_value *voxels = tern_merge_axes(g, c->in[0], 2, 5);
    tern_value *sum = NULL;
    neighbours sides[AXES];
    for (int i = 0; i < AXES; i++) { /* The grid lists x first. */
        sides[i] = around(g, params, tern_pick(g, points, 3, i), (double)volume->dims[4 - i],
                          (double)tern_shape_product(volume, 5 - i, 5));
    }

    tern_shape shape = TERN_SHAPE(volume->dims[0], volume->dims[1], tern_dim(points, 2));
    for (int corner = 0; corner < (params->interpolation == TERN_NEAREST ? 1 : 1 << AXES); corner++) {
        tern_value *offset = sides[0].offsets[corner & 1];
        tern_value *share = sides[0].shares[corner & 1];
        for (int i = 1; i < AXES; i++) {
            offset = tern_add(g, offset, sides[i].offsets[corner >> i & 1]);
            share = tern_mul(g, share, sides[i].shares[corner >> i & 1]);
        }
        tern_value *term =
            TERN_EMIT(g, TERN_OP_GATHER, &(tern_params){.gather = {2}}, voxels, tern_broadcast(g, offset, shape));
        sum = sum ? tern_add(g, sum, tern_mul(g, term, share)) : tern_mul(g, term, share);
    }
    return tern_split_axis(g, sum, 2, TERN_SHAPE(grid->dims[1], grid->dims[2], grid->dims[3]));
}
