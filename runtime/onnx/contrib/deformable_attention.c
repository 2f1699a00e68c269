/* Multi-scale deformable attention (Deformable DETR), as NVIDIA TAO and mmdeploy export it for TensorRT. Each query
 * samples a few locations in each level of a feature pyramid bilinearly, and takes a weighted sum of what it finds. It
 * is decomposed into one `grid_sample` for each level. */
#include "onnx/import/operator.h"

#include <string.h>

/* The inputs, for a batch of B and a pyramid of L levels. */
enum {
    VALUES,       /* [B, pixels of all levels, heads, depth] */
    LEVEL_SIZES,  /* [L, 2]: each level's height and width. */
    LEVEL_STARTS, /* [L]: each level's first pixel. */
    LOCATIONS,    /* [B, queries, heads, L, points, 2], from 0 to 1 with x first. */
    WEIGHTS,      /* [B, queries, heads, L, points] */
};
enum { LEVEL_AXIS = 3 }; /* Of the locations and the weights. */

static void check_shapes(const onnx_call *c) {
    const tern_value *values = c->in[VALUES];
    const tern_value *locations = c->in[LOCATIONS];
    bool fits = tern_rank(values) == 4 && tern_rank(locations) == 6 && tern_dim(locations, 5) == 2;
    if (fits) {
        int64_t levels = tern_dim(locations, LEVEL_AXIS);
        tern_shape weights = TERN_SHAPE(tern_dim(values, 0), tern_dim(locations, 1), tern_dim(values, 2), levels,
                                        tern_dim(locations, 4));
        fits = levels > 0 && tern_shape_equal(&c->in[WEIGHTS]->shape, &weights) &&
               tern_elements(locations) == 2 * tern_shape_elements(&weights) &&
               tern_shape_equal(&c->in[LEVEL_SIZES]->shape, &TERN_SHAPE(levels, 2)) &&
               tern_shape_equal(&c->in[LEVEL_STARTS]->shape, &TERN_SHAPE(levels));
    }
    if (!fits) {
        tern_refuse(c->job,
                    "the values (%s) must be BxSxHxD, the places (%s) BxQxHxLxPx2 and their weights BxQxHxLxP, with a "
                    "size and a start for each of the L levels",
                    TERN_SHAPE_OF(values), TERN_SHAPE_OF(locations));
    }
}

/* Returns one level of the values, as images [B * heads, depth, height, width]. */
static tern_value *level_images(const onnx_call *c, int64_t level) {
    tern_graph *g = c->graph;
    const tern_array *sizes = tern_onnx_fixed(c, LEVEL_SIZES)->constant;
    int64_t height = tern_array_integer(sizes, (int64_t[]){level, 0});
    int64_t width = tern_array_integer(sizes, (int64_t[]){level, 1});
    int64_t start = tern_array_integer(tern_onnx_fixed(c, LEVEL_STARTS)->constant, &level);
    int64_t pixels = tern_dim(c->in[VALUES], 1);
    if (height < 1 || width < 1 || start < 0 || start >= pixels || height > (pixels - start) / width) {
        tern_refuse(c->job, "level %lld does not lie within the %lld pixels of the values", (long long)level,
                    (long long)pixels);
    }
    tern_value *level_values = tern_slice(g, c->in[VALUES], 1, start, height * width, 1);
    tern_value *planes = tern_merge_axes(g, tern_transpose(g, level_values, (tern_order){{0, 2, 3, 1}}), 0, 2);
    return tern_split_axis(g, planes, 2, TERN_SHAPE(height, width));
}

/* Returns one level of the locations or of the weights, as [B * heads, queries, points, ...]. */
static tern_value *by_head(tern_graph *g, tern_value *x, int64_t level) {
    return tern_merge_axes(g, tern_swap_axes(g, tern_pick(g, x, LEVEL_AXIS, level), 1, 2), 0, 2);
}

/* Samples one level, and returns the weighted sum over each query's points, as [B * heads, depth, queries]. */
static tern_value *sum_over_level(const onnx_call *c, tern_value *grids, int64_t level) {
    tern_graph *g = c->graph;
    tern_params params = {.grid_sample = {.interpolation = TERN_LINEAR, .border = TERN_PAD_CONSTANT}};
    tern_value *samples = TERN_EMIT(g, TERN_OP_GRID_SAMPLE, &params, level_images(c, level), by_head(g, grids, level));
    tern_value *weights = tern_unsqueeze(g, by_head(g, c->in[WEIGHTS], level), 1);
    return tern_pick(g, tern_reduce(g, tern_mul(g, samples, weights), TERN_REDUCE_SUM, 3), 3, 0);
}

/* NVIDIA's result is [B, queries, heads, depth]. mmdeploy's has the last two axes merged. */
tern_value *tern_onnx_deformable_attention(onnx_call *c) {
    tern_graph *g = c->graph;
    tern_onnx_refuse_counts(c);
    check_shapes(c);
    /* `grid_sample` takes coordinates from -1 to 1. */
    tern_value *grids = tern_with(g, TERN_FN_SUB, tern_with(g, TERN_FN_MUL, c->in[LOCATIONS], 2), 1);
    tern_value *sums = sum_over_level(c, grids, 0);
    for (int64_t level = 1; level < tern_dim(grids, LEVEL_AXIS); level++) {
        sums = tern_add(g, sums, sum_over_level(c, grids, level));
    }
    tern_shape images_and_heads = TERN_SHAPE(tern_dim(c->in[VALUES], 0), tern_dim(c->in[VALUES], 2));
    tern_value *result = tern_transpose(g, tern_split_axis(g, sums, 0, images_and_heads), (tern_order){{0, 3, 1, 2}});
    bool is_mmdeploy = strcmp(c->node->op_type, "MMCVMultiScaleDeformableAttention") == 0;
    return is_mmdeploy ? tern_merge_axes(g, result, 2, 4) : result;
}
