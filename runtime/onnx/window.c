/* The window attributes that convolutions and pooling share. */
#include "onnx/operator.h"

enum { NOT_SET, VALID, SAME_UPPER, SAME_LOWER };

static int spatial_axes(const onnx_call *c, const tern_value *value) {
    if (tern_rank(value) != 3 && tern_rank(value) != 4)
        tern_refuse(c->job, "windows have one or two spatial axes, so an operand cannot be %s", TERN_SHAPE_OF(value));
    return tern_rank(value) - 2;
}

tern_value *tern_onnx_as_image(const onnx_call *c, tern_value *value) {
    return spatial_axes(c, value) == 1 ? tern_unsqueeze(c->graph, value, 2) : value;
}

tern_value *tern_onnx_from_image(const onnx_call *c, tern_value *value) {
    return tern_rank(c->in[0]) == 3 ? tern_pick(c->graph, value, 2, 0) : value;
}

/* The entry of a list attribute for `axis` (0 is the height), in the `part`th of its `parts`. */
static int entry(const onnx_call *c, const char *name, int axis, int part, int parts, int absent) {
    int axes = spatial_axes(c, c->in[0]), position = axis - (2 - axes);
    onnx_list list = tern_onnx_list(c, name, -1);
    if (list.count && list.count != axes * parts)
        tern_refuse(c->job, "%s must have %d values, not %d", name, axes * parts, list.count);
    return list.count && position >= 0 ? tern_onnx_narrow(c, list.at[part * axes + position], name) : absent;
}

static void share_padding(const onnx_call *c, tern_window *window, int axis, int64_t total, int auto_pad) {
    int amount = tern_onnx_narrow(c, total, "the padding");
    window->pad_begin[axis] = amount <= 0 ? 0 : auto_pad == SAME_UPPER ? amount / 2 : amount - amount / 2;
    window->pad_end[axis] = amount - window->pad_begin[axis];
}

tern_window tern_onnx_window(const onnx_call *c, const tern_value *weights, bool transposed) {
    int auto_pad = tern_onnx_choice(c, "auto_pad", "NOTSET VALID SAME_UPPER SAME_LOWER"),
        axes = spatial_axes(c, c->in[0]);
    onnx_list output_shape = tern_onnx_list(c, "output_shape", -1);
    tern_window window = {.kernel = {1, 1}, .stride = {1, 1}, .dilation = {1, 1}};
    for (int axis = 2 - axes; axis < 2; axis++) {
        window.kernel[axis] = entry(c, "kernel_shape", axis, 0, 1, weights ? (int)tern_dim(weights, 2 + axis) : 0);
        window.stride[axis] = entry(c, "strides", axis, 0, 1, 1);
        window.dilation[axis] = entry(c, "dilations", axis, 0, 1, 1);
        if (window.kernel[axis] < 1 || window.stride[axis] < 1 || window.dilation[axis] < 1)
            tern_refuse(c->job, "kernel sizes, strides and dilations must be positive");
        window.pad_begin[axis] = auto_pad == NOT_SET ? entry(c, "pads", axis, 0, 2, 0) : 0;
        window.pad_end[axis] = auto_pad == NOT_SET ? entry(c, "pads", axis, 1, 2, 0) : 0;

        int64_t size = tern_dim(c->in[0], axes + axis), stride = window.stride[axis];
        int64_t extent = tern_onnx_narrow(c, tern_window_extent(&window, axis), "the window");
        if (transposed) {
            int64_t extra = entry(c, "output_padding", axis, 0, 1, 0), wanted = size * stride;
            bool has_shape = output_shape.count >= axes; /* Some exporters list the batch and channels too. */
            if (has_shape) wanted = tern_onnx_narrow(c, output_shape.at[output_shape.count - 2 + axis], "output_shape");
            if (has_shape || auto_pad >= SAME_UPPER)
                share_padding(c, &window, axis, (size - 1) * stride + extent + extra - wanted, auto_pad);
            window.pad_end[axis] = tern_onnx_narrow(c, window.pad_end[axis] - extra, "output_padding");
        } else if (auto_pad >= SAME_UPPER) {
            share_padding(c, &window, axis, tern_max((tern_divide_up(size, stride) - 1) * stride + extent - size, 0),
                          auto_pad);
        }
    }
    return window;
}
