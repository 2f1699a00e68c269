/* GridSample of a volume, by trilinear or nearest interpolation. The primitive takes only images, so this gathers the
 * eight voxels around each point, or the nearest one, and takes their weighted sum. */
#include "onnx/import/operator.h"

enum { AXES = 3 };

/* The two voxels on either side of each point, along one axis. */
typedef struct neighbours {
    tern_value *offsets[2]; /* In the flattened volume, and clamped to it. */
    tern_value *weights[2]; /* 0 for a voxel outside the volume. */
} neighbours;

/* Converts the grid's coordinates, which run from -1 to 1, to voxels, and applies the padding mode. With zero padding,
 * they are clipped only so far that both neighbours of a distant point are still outside. */
static tern_value *voxel_coordinate(tern_graph *g, const tern_grid_sample_params *params, tern_value *normalised,
                                    double size) {
    double margin = params->align_corners ? 0 : 0.5;
    double span = size - 1 + 2 * margin;
    tern_value *coordinate = tern_with(g, TERN_FN_MUL, tern_with(g, TERN_FN_ADD, normalised, 1), span / 2);
    if (params->border == TERN_PAD_REFLECT && span > 0) {
        tern_value *phase = tern_with(g, TERN_FN_FMOD, tern_unary(g, TERN_FN_ABS, coordinate), 2 * span);
        coordinate = tern_binary(g, TERN_FN_MIN, phase, tern_sub(g, tern_real(g, 2 * span), phase));
    }
    coordinate = tern_with(g, TERN_FN_SUB, coordinate, margin);
    return params->border == TERN_PAD_CONSTANT ? tern_clip(g, coordinate, -2, size + 1)
                                               : tern_clip(g, coordinate, 0, size - 1);
}

static neighbours find_neighbours(tern_graph *g, const tern_grid_sample_params *params, tern_value *normalised,
                                  double size, double stride) {
    tern_value *coordinate = voxel_coordinate(g, params, normalised, size);
    bool is_nearest = params->interpolation == TERN_NEAREST;
    tern_value *first = tern_unary(g, is_nearest ? TERN_FN_ROUND : TERN_FN_FLOOR, coordinate);
    tern_value *fraction = is_nearest ? tern_real(g, 0) : tern_sub(g, coordinate, first);
    neighbours n;
    for (int side = 0; side < 2; side++) {
        tern_value *index = tern_with(g, TERN_FN_ADD, first, side);
        tern_value *clamped = tern_clip(g, index, 0, size - 1);
        n.offsets[side] = tern_with(g, TERN_FN_MUL, tern_cast(g, clamped, TERN_INT32), stride);
        tern_value *is_inside = tern_binary(g, TERN_FN_EQUAL, index, clamped);
        tern_value *weight = side ? fraction : tern_sub(g, tern_real(g, 1), fraction);
        n.weights[side] = tern_where(g, is_inside, weight, tern_real(g, 0));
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
        int axis = volume->rank - 1 - i;
        double stride = (double)tern_shape_product(volume, axis + 1, volume->rank);
        sides[i] = find_neighbours(g, params, tern_pick(g, points, 3, i), (double)volume->dims[axis], stride);
    }

    tern_shape shape = TERN_SHAPE(volume->dims[0], volume->dims[1], tern_dim(points, 2));
    int corners = params->interpolation == TERN_NEAREST ? 1 : 1 << AXES;
    for (int corner = 0; corner < corners; corner++) { /* Bit i of `corner` chooses the side along axis i. */
        tern_value *offset = sides[0].offsets[corner & 1];
        tern_value *weight = sides[0].weights[corner & 1];
        for (int i = 1; i < AXES; i++) {
            offset = tern_add(g, offset, sides[i].offsets[corner >> i & 1]);
            weight = tern_mul(g, weight, sides[i].weights[corner >> i & 1]);
        }
        tern_value *term =
            TERN_EMIT(g, TERN_OP_GATHER, &(tern_params){.gather = {2}}, voxels, tern_broadcast(g, offset, shape));
        term = tern_mul(g, term, weight);
        sum = sum ? tern_add(g, sum, term) : term;
    }
    return tern_split_axis(g, sum, 2, TERN_SHAPE(grid->dims[1], grid->dims[2], grid->dims[3]));
}
