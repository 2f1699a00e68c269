/* Operators that interpolate: GridSample, AffineGrid and RoiAlign. Resize is in resize.c, and GridSample of a volume in
 * volume_sampling.c. */
#include "onnx/import/operator.h"

static tern_value *grid_sample(onnx_call *c) {
    static const tern_interpolation modes[] = {TERN_LINEAR, TERN_LINEAR, TERN_NEAREST, TERN_CUBIC, TERN_CUBIC};
    tern_params params = {
        .grid_sample = {.interpolation = modes[tern_onnx_choice(c, "mode", "linear bilinear nearest cubic bicubic")],
                        .border = tern_onnx_choice(c, "padding_mode", "zeros border reflection"),
                        .align_corners = tern_onnx_int(c, "align_corners", 0) != 0}};
    if (tern_rank(c->in[0]) == 5) {
        return tern_onnx_sample_volume(c, &params.grid_sample);
    }
    return TERN_EMIT(c->graph, TERN_OP_GRID_SAMPLE, &params, c->in[0], c->in[1]);
}

/* Returns the centres of `count` pixels along one axis, in GridSample's coordinates, which run from -1 to 1. */
static tern_value *pixel_centres(const onnx_call *c, int64_t count, int axis, int rank) {
    tern_graph *g = c->graph;
    double inset = tern_onnx_int(c, "align_corners", 0) ? 0 : 0.5;
    double span = (double)count - 1 + 2 * inset;
    tern_value *centres = tern_with(g, TERN_FN_ADD, tern_cast(g, tern_iota(g, count, axis, rank), TERN_FLOAT32), inset);
    return tern_with(g, TERN_FN_SUB, tern_with(g, TERN_FN_MUL, centres, span > 0 ? 2 / span : 0), 1);
}

/* Multiplies each pixel's (x, y, [z,] 1) by the matrix, as a sum of the matrix's columns. The last column is the
 * translation, and the first goes with x, which is the image's last axis. */
static tern_value *affine_grid(onnx_call *c) {
    tern_graph *g = c->graph;
    tern_shape size = tern_onnx_shape(c, tern_onnx_list(c, NULL, 1));
    int axes = size.rank - 2;
    if ((axes != 2 && axes != 3) || !tern_shape_fits(&size) ||
        !tern_shape_equal(&c->in[0]->shape, &TERN_SHAPE(size.dims[0], axes, axes + 1))) {
        tern_refuse(c->job, "matrices %s do not fit images %s", TERN_SHAPE_OF(c->in[0]), tern_shape_text(&size).text);
    }
    tern_value *matrices = c->in[0]; /* Each of their columns broadcasts to the grid, [N, ..., axes]. */
    for (int i = 0; i < axes; i++) {
        matrices = tern_unsqueeze(g, matrices, 1);
    }
    tern_value *grid = tern_pick(g, matrices, size.rank, axes);
    for (int axis = 1; axis <= axes; axis++) {
        tern_value *centres = pixel_centres(c, size.dims[axis + 1], axis, size.rank);
        grid = tern_add(g, grid, tern_mul(g, tern_pick(g, matrices, size.rank, axes - axis), centres));
    }
    return grid;
}

/* Before opset 16, RoiAlign has no such attribute, and does not shift its boxes by half a pixel. */
static bool is_half_pixel(const onnx_call *c) {
    return c->opset >= 16 && tern_onnx_choice(c, "coordinate_transformation_mode", "half_pixel output_half_pixel") == 0;
}

static tern_value *roi_align(onnx_call *c) {
    tern_params params = {.roi_align = {.height = tern_onnx_int(c, "output_height", 1),
                                        .width = tern_onnx_int(c, "output_width", 1),
                                        .samples = (int)tern_max(tern_onnx_int(c, "sampling_ratio", 0), 0),
                                        .scale = tern_onnx_real(c, "spatial_scale", 1),
                                        .half_pixel = is_half_pixel(c),
                                        .maximum = tern_onnx_choice(c, "mode", "avg max")}};
    return TERN_EMIT(c->graph, TERN_OP_ROI_ALIGN, &params, c->in[0], c->in[1], c->in[2]);
}

const onnx_operator tern_onnx_sampling[] = {
    {"AffineGrid", 2, affine_grid, 0, NULL},
    {"GridSample", 2, grid_sample, 0, "Two spatial axes, or three unless cubic"},
    {"Resize", 1, tern_onnx_resize, 0, "Integers only by nearest"},
    {"RoiAlign", 3, roi_align, 0, "At most 1,024 samples along a bin"},
    {"Upsample", 1, tern_onnx_resize, 0, "Integers only by nearest"},
    {0},
};
