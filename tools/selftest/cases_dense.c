/* Cases for convolutions of every kind, and for matmul. */
#include "cases.h"

#include <math.h>

tern_epilogue draw_epilogue(trial *t) {
    static const tern_epilogue epilogues[] = {{.activation = TERN_FN_MOVE},
                                              {.activation = TERN_FN_CLAMP, .arguments = {0, INFINITY}},
                                              {.activation = TERN_FN_CLAMP, .arguments = {-0.5F, 0.5F}},
                                              {.activation = TERN_FN_CLAMP, .arguments = {1, -1}},
                                              {.activation = TERN_FN_LEAKY_RELU, .arguments = {0.1F}},
                                              {.activation = TERN_FN_SILU},
                                              {.activation = TERN_FN_MISH},
                                              {.activation = TERN_FN_GELU},
                                              {.activation = TERN_FN_GELU_TANH},
                                              {.activation = TERN_FN_HARD_SWISH},
                                              {.activation = TERN_FN_SIGMOID},
                                              {.activation = TERN_FN_TANH}};
    tern_epilogue epilogue = epilogues[draw(t, 0, TERN_COUNT(epilogues) - 1)];
    epilogue.residual_last = chance(t, 0.5);
    return epilogue;
}

/* An offset for a deformable convolution: now and then NaN or huge, and often exactly on a pixel. */
static double far_offset(trial *t) {
    if (chance(t, 0.01)) {
        return chance(t, 0.5) ? NAN : 1e30;
    }
    return chance(t, 0.2) ? draw(t, -3, 3) : draw_real(t, -3, 3);
}

typedef enum conv_style { DENSE, DEPTHWISE, GROUPED, POINTWISE } conv_style;

static int draw_groups(trial *t, conv_style style) {
    if (style == DEPTHWISE) {
        return draw(t, 2, 21);
    }
    return style == GROUPED ? draw(t, 2, 3) : 1;
}

/* The four styles come up about equally. `per_group` and `filters` are each group's inputs and outputs. */
static void build_conv(trial *t, tern_op op) {
    const bool is_transposed = op == TERN_OP_CONV_TRANSPOSE;
    conv_style style = (conv_style)draw(t, DENSE, POINTWISE);
    int groups = draw_groups(t, style);
    int per_group = style == DEPTHWISE ? 1 : draw(t, 1, style == POINTWISE ? 40 : 9);
    int filters = style == DEPTHWISE ? 1 : draw(t, 1, style == GROUPED ? 9 : 37);
    tern_params params = {.dense = {.epilogue = draw_epilogue(t), .groups = groups}};
    tern_window *window = &params.dense.window;
    tern_shape input = S(draw_size(t, 2), (int64_t)groups * per_group, 0, 0);
    tern_shape output = S(input.dims[0], (int64_t)groups * filters, 0, 0);
    for (int axis = 0; axis < 2; axis++) {
        window->kernel[axis] = style == POINTWISE ? 1 : draw(t, 1, style == DEPTHWISE ? 7 : 4);
        int stride = style == POINTWISE || chance(t, 0.4) ? 1 : draw(t, 1, 3);
        window->stride[axis] = stride;
        window->dilation[axis] = chance(t, 0.75) ? 1 : draw(t, 2, 3);
        int extent = (int)tern_window_extent(window, axis);
        int before = style == POINTWISE ? 0 : draw(t, 0, 2);
        int after = style == POINTWISE ? 0 : draw(t, is_transposed ? 1 - stride : 0, 2);
        window->pad_begin[axis] = before;
        window->pad_end[axis] = after;
        /* A larger window needs a larger input; so does more padding, if the layer is transposed. */
        int shortfall = is_transposed ? before + after + 1 - extent : extent - before - after - 1;
        int size = draw(t, 1, 7) + (int)tern_max(shortfall, 0);
        input.dims[2 + axis] = size;
        output.dims[2 + axis] = is_transposed ? (size - 1) * stride + extent - before - after
                                              : (size + before + after - extent) / stride + 1;
    }
    tern_value *in[TERN_MAX_INPUTS] = {trial_input(t, TERN_FLOAT32, input, ordinary)};
    in[TERN_WEIGHTS] = trial_constant(t, chance(t, 0.8) ? TERN_FLOAT32 : TERN_FLOAT16,
                                      S(output.dims[1], per_group, window->kernel[0], window->kernel[1]), ordinary);
    if (chance(t, 0.7)) {
        in[TERN_BIAS] = trial_constant(t, TERN_FLOAT32, S(output.dims[1]), ordinary);
    }
    if (chance(t, 0.4)) {
        in[TERN_RESIDUAL] = trial_input(t, TERN_FLOAT32, output, ordinary);
    }
    if (op == TERN_OP_DEFORM_CONV) {
        int offset_groups = draw(t, 1, 4);
        while (input.dims[1] % offset_groups) {
            offset_groups--;
        }
        params.dense.offset_groups = offset_groups;
        output.dims[1] = (int64_t)offset_groups * window->kernel[0] * window->kernel[1];
        if (chance(t, 0.7)) {
            in[TERN_MASK] = trial_input(t, TERN_FLOAT32, output, ordinary);
        }
        output.dims[1] *= 2;
        in[TERN_OFFSETS] = trial_input(t, TERN_FLOAT32, output, far_offset);
    }
    trial_output(t, tern_graph_add(t->graph, op, &params, in, TERN_MAX_INPUTS)->outputs[0]);
}

void case_conv(trial *t) {
    build_conv(t, TERN_OP_CONV);
}

/* A chain of layers, since only those between other layers may be FP16 or go to cuDNN. Their widths reach every size
 * of GEMM tile. */
void case_conv_chain(trial *t) {
    static const int widths[] = {8, 16, 24, 32, 64, 72, 5};
    int batch = draw(t, 1, 2);
    int height = draw(t, 1, 11);
    int width = draw(t, 1, 11);
    tern_value *x = trial_input(t, TERN_FLOAT32, S(batch, 8, height, width), ordinary);
    for (int layer = 0; layer < 4; layer++) {
        int kernel = chance(t, 0.5) ? 1 : 3;
        int stride = chance(t, 0.8) ? 1 : 2;
        int pad = kernel / 2;
        int filters = widths[draw(t, 0, TERN_COUNT(widths) - 1)];
        if (tern_dim(x, 1) > 8 && chance(t, 0.3)) {
            x = tern_slice(t->graph, x, 1, 8, tern_dim(x, 1) - 8, 1);
        }
        int groups = tern_dim(x, 1) % 2 == 0 && filters % 2 == 0 && chance(t, 0.2) ? 2 : 1;
        tern_params params = {.dense = {draw_epilogue(t),
                                        {{kernel, kernel}, {stride, stride}, {1, 1}, {pad, pad}, {pad, pad}},
                                        .groups = groups}};
        tern_value *weights = trial_weights(t, S(filters, tern_dim(x, 1) / groups, kernel, kernel));
        tern_value *bias = chance(t, 0.7) ? trial_constant(t, TERN_FLOAT32, S(filters), ordinary) : NULL;
        tern_value *y = TERN_EMIT(t->graph, TERN_OP_CONV, &params, x, weights, bias);
        if (chance(t, 0.4)) {
            y = TERN_EMIT(t->graph, TERN_OP_CONV, &params, x, weights, NULL,
                          chance(t, 0.7) ? y : trial_constant(t, TERN_FLOAT32, y->shape, ordinary));
        }
        x = stride == 1 && chance(t, 0.3) ? tern_concat(t->graph, (tern_value *[]){y, x}, 2, 1) : y;
    }
    trial_output(t, x);
}

tern_value *pointwise_layer(trial *t, tern_value *x, int64_t filters) {
    tern_params params = {.dense = {.window = {{1, 1}, {1, 1}, {1, 1}, {0}, {0}}, .groups = 1}};
    return TERN_EMIT(t->graph, TERN_OP_CONV, &params, x, trial_weights(t, S(filters, tern_dim(x, 1), 1, 1)));
}

/* Any kind of layer between two 1x1 ones, so that on a GPU both its input and its result may be FP16. Every third
 * seed suits Winograd's method. */
void case_inner_layer(trial *t) {
    static const int widths[] = {8, 16, 24, 32, 40, 64, 12, 7};
    bool suits_winograd = t->seed % 3 == 0;
    bool transposed = !suits_winograd && chance(t, 0.25);
    int groups = suits_winograd || chance(t, 0.7) ? 1 : 2;
    int channels = groups * widths[draw(t, suits_winograd ? 1 : 0, suits_winograd ? 5 : 7)];
    int filters = suits_winograd ? draw(t, 25, 70) : groups * widths[draw(t, 0, 7)];
    tern_params params = {.dense = {.epilogue = draw_epilogue(t), .groups = groups}};
    tern_window *window = &params.dense.window;
    for (int axis = 0; axis < 2; axis++) {
        window->kernel[axis] = suits_winograd ? 3 : draw(t, 1, 3);
        window->stride[axis] = suits_winograd ? 1 : draw(t, 1, 2);
        window->dilation[axis] = suits_winograd ? 1 : draw(t, 1, 2);
        window->pad_begin[axis] = draw(t, 0, 2);
        window->pad_end[axis] = draw(t, 0, 2);
    }
    tern_value *x = trial_input(t, TERN_FLOAT32, S(draw(t, 1, 2), 2, draw(t, 5, 12), draw(t, 5, 12)), ordinary);
    x = tern_slice(t->graph, pointwise_layer(t, x, channels + 8), 1, 8, channels, 1);
    tern_value *weights = trial_weights(t, S(filters, channels / groups, window->kernel[0], window->kernel[1]));
    tern_value *bias = chance(t, 0.7) ? trial_constant(t, TERN_FLOAT32, S(filters), ordinary) : NULL;
    tern_op op = transposed ? TERN_OP_CONV_TRANSPOSE : TERN_OP_CONV;
    tern_value *y = TERN_EMIT(t->graph, op, &params, x, weights, bias);
    if (chance(t, 0.5)) {
        y = TERN_EMIT(t->graph, op, &params, x, weights, NULL, y);
    }
    trial_output(t, pointwise_layer(t, y, 4));
}

/* 3x3 layers with enough channels and pixels for each of the CPU's Winograd schemes, and for several bands. */
void case_wide_conv(trial *t) {
    bool deep = t->seed % 4 == 3;
    int stride = t->seed % 3 == 2 ? 2 : 1;
    int channels = deep ? draw(t, 65, 80) : draw(t, 33, 48);
    int side = deep ? 6 : 12;
    tern_params params = {.dense = {draw_epilogue(t), {{3, 3}, {stride, stride}, {1, 1}, {0}, {0}}, .groups = 1}};
    tern_window *window = &params.dense.window;
    tern_shape input = S(t->seed > 2 ? draw_size(t, 2) : 1, channels, 0, 0);
    tern_shape output = S(input.dims[0], draw(t, 33, 50), 0, 0);
    for (int axis = 0; axis < 2; axis++) {
        output.dims[2 + axis] =
            side * (axis && t->seed > 2 ? draw(t, 1, 3) : 1) + (t->seed % 3 ? 2 : 0) - draw(t, 0, 1);
        window->pad_begin[axis] = draw(t, 0, 2);
        window->pad_end[axis] = draw(t, 0, 2);
        input.dims[2 + axis] =
            (output.dims[2 + axis] - 1) * stride + 3 - window->pad_begin[axis] - window->pad_end[axis];
    }
    tern_value *in[TERN_MAX_INPUTS] = {trial_input(t, TERN_FLOAT32, input, ordinary),
                                       trial_weights(t, S(output.dims[1], channels, 3, 3))};
    if (chance(t, 0.7)) {
        in[TERN_BIAS] = trial_constant(t, TERN_FLOAT32, S(output.dims[1]), ordinary);
    }
    if (chance(t, 0.4)) {
        in[TERN_RESIDUAL] = trial_input(t, TERN_FLOAT32, output, ordinary);
    }
    trial_output(t, tern_graph_add(t->graph, TERN_OP_CONV, &params, in, TERN_MAX_INPUTS)->outputs[0]);
}

/* 3x3 layers whose groups share a panel, fill one, or need several. */
void case_grouped_conv(trial *t) {
    static const int widths[] = {24, 4, 8, 16, 4, 40};
    int filters = widths[t->seed % TERN_COUNT(widths)];
    int channels = chance(t, 0.6) ? filters : draw(t, 2, 19);
    int groups = filters < 16 ? 4 * draw(t, 1, 3) : draw(t, 2, 3);
    int stride = t->seed % 5 == 4 ? 2 : 1;
    tern_params params = {
        .dense = {draw_epilogue(t), {{3, 3}, {stride, stride}, {1, 1}, {1, 1}, {1, 1}}, .groups = groups}};
    tern_shape input = S(draw(t, 1, 2), 2, (int64_t)stride * draw(t, 7, 12), (int64_t)stride * draw(t, 11, 18));
    tern_value *x = pointwise_layer(t, trial_input(t, TERN_FLOAT32, input, ordinary), (int64_t)groups * channels);
    tern_value *weights = trial_weights(t, S((int64_t)groups * filters, channels, 3, 3));
    tern_value *bias = trial_constant(t, TERN_FLOAT32, S(tern_dim(weights, 0)), ordinary);
    trial_output(t, pointwise_layer(t, TERN_EMIT(t->graph, TERN_OP_CONV, &params, x, weights, bias), 4));
}

void case_conv_transpose(trial *t) {
    build_conv(t, TERN_OP_CONV_TRANSPOSE);
}

void case_deform_conv(trial *t) {
    build_conv(t, TERN_OP_DEFORM_CONV);
}

void case_deform_conv_in_several_bands(trial *t) {
    tern_params params = {
        .dense = {.window = {{3, 3}, {1, 1}, {1, 1}, {1, 1}, {1, 1}}, .groups = 1, .offset_groups = 1}};
    tern_value *x = trial_input(t, TERN_FLOAT32, S(1, 96, 13, 11 + t->seed), ordinary);
    tern_value *offsets = trial_input(t, TERN_FLOAT32, S(1, 18, 13, 11 + t->seed), far_offset);
    t->tolerance = 1e-4;
    trial_output(t, TERN_EMIT(t->graph, TERN_OP_DEFORM_CONV, &params, x,
                              trial_constant(t, TERN_FLOAT32, S(2, 96, 3, 3), ordinary), NULL, NULL, offsets));
}

void case_matmul(trial *t) {
    int rows = draw_size(t, 30);
    int depth = draw(t, 1, 40);
    int columns = draw_size(t, chance(t, 0.9) ? 40 : 300);
    int batch_rank = draw(t, 0, 2);
    tern_shape a = {.rank = batch_rank + 2};
    for (int axis = 0; axis < batch_rank; axis++) {
        a.dims[axis] = draw(t, 1, 2);
    }
    tern_shape b = a;
    tern_shape product = a;
    const int row_axis = batch_rank;
    const int column_axis = batch_rank + 1;
    a.dims[row_axis] = rows;
    a.dims[column_axis] = depth;
    b.dims[row_axis] = depth;
    b.dims[column_axis] = columns;
    product.dims[row_axis] = rows;
    product.dims[column_axis] = columns;
    if (chance(t, 0.5)) {
        b = S(depth, columns);
    }

    tern_params params = {.dense = {.epilogue = draw_epilogue(t)}};
    tern_value *in[TERN_MAX_INPUTS] = {trial_input(t, TERN_FLOAT32, a, ordinary)};
    in[TERN_WEIGHTS] =
        chance(t, 0.5) ? trial_constant(t, TERN_FLOAT32, b, ordinary) : trial_input(t, TERN_FLOAT32, b, ordinary);
    if (chance(t, 0.5)) {
        in[TERN_BIAS] = trial_constant(t, TERN_FLOAT32, S(columns), ordinary);
    }
    if (chance(t, 0.4)) {
        in[TERN_RESIDUAL] = trial_input(t, TERN_FLOAT32, product, ordinary);
        params.dense.epilogue.residual_multiplies = params.dense.epilogue.residual_last && t->seed % 2;
    }
    trial_output(t, tern_graph_add(t->graph, TERN_OP_MATMUL, &params, in, TERN_MAX_INPUTS)->outputs[0]);
}

void case_weights_shared_between_steps(trial *t) {
    tern_value *weights = trial_constant(t, TERN_FLOAT32, S(9, 9), ordinary);
    tern_value *state = trial_input(t, TERN_FLOAT32, S(2, 9), ordinary);
    for (int time_step = 0; time_step < 5; time_step++) {
        state = tern_unary(t->graph, TERN_FN_TANH, tern_matmul(t->graph, state, weights));
    }
    trial_output(t, state);
}

void case_deep_product(trial *t) {
    t->tolerance = 1e-4;
    tern_value *x = tern_with(t->graph, TERN_FN_MUL, trial_input(t, TERN_FLOAT32, S(2, 70000), ordinary), 0.01);
    trial_output(t, tern_matmul(t->graph, x, trial_constant(t, TERN_FLOAT32, S(70000, 3), ordinary)));
}
