/* Operators that interpolate. */
#include "onnx/operator.h"

static tern_value *grid_sample(onnx_call *c) {
    static const tern_interpolation modes[] = {TERN_LINEAR, TERN_LINEAR, TERN_NEAREST, TERN_CUBIC, TERN_CUBIC};
    tern_params params = {
        .grid_sample = {.interpolation = modes[tern_onnx_choice(c, "mode", "linear bilinear nearest cubic bicubic")],
                        .border = tern_onnx_choice(c, "padding_mode", "zeros border reflection"),
                        .align_corners = tern_onnx_int(c, "align_corners", 0) != 0}};
    return TERN_EMIT(c->graph, TERN_OP_GRID_SAMPLE, &params, c->in[0], c->in[1]);
}

static tern_value *roi_align(onnx_call *c) {
    tern_params params = {
        .roi_align = {.height = tern_onnx_int(c, "output_height", 1),
                      .width = tern_onnx_int(c, "output_width", 1),
                      .samples = (int)tern_max(tern_onnx_int(c, "sampling_ratio", 0), 0),
                      .scale = tern_onnx_real(c, "spatial_scale", 1),
                      .half_pixel = c->opset >= 16 && !tern_onnx_choice(c, "coordinate_transformation_mode",
                                                                        "half_pixel output_half_pixel"),
                      .maximum = tern_onnx_choice(c, "mode", "avg max")}};
    return TERN_EMIT(c->graph, TERN_OP_ROI_ALIGN, &params, c->in[0], c->in[1], c->in[2]);
}

const onnx_operator tern_onnx_sampling[] = {
    {"GridSample", 2, grid_sample, 0},
    {"Resize", 1, tern_onnx_resize, 0},
    {"RoiAlign", 3, roi_align, 0},
    {"Upsample", 1, tern_onnx_resize, 0},
    {0},
};
