/* Reads the window attributes that convolutions and pooling share: the kernel's size, strides, dilations and pads.
 * It turns auto_pad, output_shape and output_padding into explicit pads. */
#include "onnx/import/operator.h"

/* The values of auto_pad. */
enum { NOT_SET, VALID, SAME_UPPER, SAME_LOWER };

enum { FIRST_SPATIAL_AXIS = 2 }; /* After the batch and the channels. */

static int spatial_axes(const onnx_call *c, const tern_value *value) {
    if (tern_rank(value) != 3 && tern_rank(value) != 4) {
        tern_refuse(c->job, "windows have one or two spatial axes, so an operand cannot be %s", TERN_SHAPE_OF(value));
    }
    return tern_rank(value) - FIRST_SPATIAL_AXIS;
}

tern_value *tern_onnx_as_image(const onnx_call *c, tern_value *value) {
    return spatial_axes(c, value) == 1 ? tern_unsqueeze(c->graph, value, FIRST_SPATIAL_AXIS) : value;
}

tern_value *tern_onnx_from_image(const onnx_call *c, tern_value *value) {
    return tern_rank(c->in[0]) == 3 ? tern_pick(c->graph, value, FIRST_SPATIAL_AXIS, 0) : value;
}

/* A list attribute's entry for `axis` of the image. The list is `parts` runs, each with a value for every spatial
 * axis, and this reads run `part`. Only pads has two: all the beginnings, and then all the ends. */
static int axis_attribute(const onnx_call *c, const char *name, const tern_shape *image, int axis, int part, int parts,
                          int absent) {
    int axes = image->rank - FIRST_SPATIAL_AXIS;
    onnx_list list = tern_onnx_list(c, name, -1);
    if (list.count && list.count != axes * parts) {
        tern_refuse(c->job, "%s must have %d values, not %d", name, axes * parts, list.count);
    }
    return list.count ? tern_onnx_to_int32(c, list.at[part * axes + axis - FIRST_SPATIAL_AXIS], name) : absent;
}

/* Splits a total between the two ends of the window's first axis. An odd pixel goes at the end for SAME_UPPER, and
 * otherwise at the beginning. A negative total all goes at the end. */
static void split_padding(const onnx_call *c, tern_window *window, int64_t total, int auto_pad) {
    int amount = tern_onnx_to_int32(c, total, "the padding");
    if (amount <= 0) {
        window->pad_begin[0] = 0;
    } else if (auto_pad == SAME_UPPER) {
        window->pad_begin[0] = amount / 2;
    } else {
        window->pad_begin[0] = amount - amount / 2;
    }
    window->pad_end[0] = amount - window->pad_begin[0];
}

tern_window tern_onnx_window_along(const onnx_call *c, const tern_shape *image, int axis, int kernel, bool transposed) {
    int auto_pad = tern_onnx_choice(c, "auto_pad", "NOTSET VALID SAME_UPPER SAME_LOWER");
    tern_window window = {.kernel = {axis_attribute(c, "kernel_shape", image, axis, 0, 1, kernel), 1},
                          .stride = {axis_attribute(c, "strides", image, axis, 0, 1, 1), 1},
                          .dilation = {axis_attribute(c, "dilations", image, axis, 0, 1, 1), 1},
                          .pad_begin = {auto_pad == NOT_SET ? axis_attribute(c, "pads", image, axis, 0, 2, 0) : 0},
                          .pad_end = {auto_pad == NOT_SET ? axis_attribute(c, "pads", image, axis, 1, 2, 0) : 0}};
    if (window.kernel[0] < 1 || window.stride[0] < 1 || window.dilation[0] < 1) {
        tern_refuse(c->job, "kernel sizes, strides and dilations must be positive");
    }

    bool pads_to_same = auto_pad >= SAME_UPPER;
    int64_t size = image->dims[axis];
    int64_t stride = window.stride[0];
    int64_t extent = tern_onnx_to_int32(c, tern_window_extent(&window, 0), "the window");
    if (transposed) {
        onnx_list shape = tern_onnx_list(c, "output_shape", -1);
        int64_t output_padding = axis_attribute(c, "output_padding", image, axis, 0, 1, 0);
        int64_t wanted = size * stride;
        /* Some exporters list the batch and channels too, so the list is indexed from its end. */
        bool has_shape = shape.count >= image->rank - FIRST_SPATIAL_AXIS;
        if (has_shape) {
            wanted = tern_onnx_to_int32(c, shape.at[shape.count - image->rank + axis], "output_shape");
        }
        if (has_shape || pads_to_same) {
            int64_t uncropped = (size - 1) * stride + extent + output_padding;
            split_padding(c, &window, uncropped - wanted, auto_pad);
        }
        window.pad_end[0] = tern_onnx_to_int32(c, window.pad_end[0] - output_padding, "output_padding");
    } else if (pads_to_same) {
        int64_t outputs = tern_divide_up(size, stride);
        int64_t covered = (outputs - 1) * stride + extent;
        split_padding(c, &window, tern_max(covered - size, 0), auto_pad);
    }
    return window;
}

tern_window tern_onnx_window(const onnx_call *c, const tern_value *weights, bool transposed) {
    int axes = tern_rank(c->in[0]) == 5 ? 3 : spatial_axes(c, c->in[0]);
    tern_window window = {.kernel = {1, 1}, .stride = {1, 1}, .dilation = {1, 1}};
    int first_axis = axes == 1 ? 1 : 0; /* A lone spatial axis is the width. */
    for (int axis = first_axis; axis < 2; axis++) {
        int kernel = weights ? (int)tern_dim(weights, tern_rank(weights) - 2 + axis) : 0;
        tern_window line = tern_onnx_window_along(c, &c->in[0]->shape, axes + axis, kernel, transposed);
        window.kernel[axis] = line.kernel[0];
        window.stride[axis] = line.stride[0];
        window.dilation[axis] = line.dilation[0];
        window.pad_begin[axis] = line.pad_begin[0];
        window.pad_end[axis] = line.pad_end[0];
    }
    return window;
}
