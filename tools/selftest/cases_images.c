/* Cases for pooling and sampling; and whole random graphs, for the passes and the planner. */
#include "cases.h"
#include "vision/frames.h"

#include <math.h>

static tern_value *some_image(trial *t, int batch, int channels) {
    int height = draw(t, 1, 12);
    int width = draw(t, 1, 12);
    return trial_input(t, TERN_FLOAT32, S(batch, channels, height, width), ordinary);
}

void case_pool(trial *t) {
    int batch = draw_size(t, 2);
    tern_value *x = some_image(t, batch, draw_size(t, 45));
    tern_params params = {.pool = {.kind = (tern_pool_kind)(t->seed % 3), .ceil_mode = chance(t, 0.4)}};
    tern_window *window = &params.pool.window;
    for (int axis = 0; axis < 2; axis++) {
        window->stride[axis] = draw(t, 1, 3);
        window->dilation[axis] = chance(t, 0.7) ? 1 : 2;
        window->pad_begin[axis] = draw(t, 0, 2);
        window->pad_end[axis] = draw(t, 0, 2);
        int room = (int)tern_dim(x, 2 + axis) + window->pad_begin[axis] + window->pad_end[axis];
        window->kernel[axis] = draw(t, 1, (room - 1) / window->dilation[axis] + 1);
    }
    if (t->seed % 6 == 0) { /* The commonest pool of all has a kernel of its own. */
        int pad = tern_min(tern_dim(x, 2), tern_dim(x, 3)) < 2 || chance(t, 0.3) ? 1 : 0;
        *window = (tern_window){{2, 2}, {2, 2}, {1, 1}, {pad, pad}, {pad, pad}};
    }
    trial_output(t, TERN_EMIT(t->graph, TERN_OP_POOL, &params, x));
}

static double table_index(trial *t) {
    return draw(t, 0, 1000);
}

void case_resize(trial *t) {
    int batch = draw_size(t, 2);
    /* The image, and then for each axis a table of indices and one of weights. */
    tern_value *in[5] = {some_image(t, batch, draw_size(t, 45))};
    for (int axis = 0; axis < 2; axis++) {
        int size = draw_size(t, 14);
        int taps = draw(t, 1, t->seed % 5 ? 2 : 7);
        in[1 + 2 * axis] = tern_with(t->graph, TERN_FN_MOD, trial_constant(t, TERN_INT32, S(size, taps), table_index),
                                     (double)tern_dim(in[0], 2 + axis));
        in[2 + 2 * axis] = trial_constant(t, TERN_FLOAT32, S(size, taps), ordinary);
    }
    trial_output(t, tern_graph_add(t->graph, TERN_OP_RESIZE, NULL, in, TERN_COUNT(in))->outputs[0]);
}

static double non_finite(trial *t) {
    return chance(t, 0.5) ? NAN : INFINITY;
}

/* Multiples of 1/64 are exact, so nearest-neighbour ties fall the same way on every device. */
static double grid_point(trial *t) {
    return chance(t, 0.01) ? non_finite(t) : draw(t, -160, 160) / 64.0;
}

void case_grid_sample(trial *t) {
    int batch = draw_size(t, 2);
    int height = draw_size(t, 9);
    int width = draw(t, 1, 9);
    tern_value *x = some_image(t, batch, draw(t, 1, 21));
    tern_params params = {
        .grid_sample = {(tern_interpolation)(t->seed % 3), (tern_pad_mode)(t->seed / 3 % 3), t->seed / 9 % 2}};
    trial_output(t, TERN_EMIT(t->graph, TERN_OP_GRID_SAMPLE, &params, x,
                              trial_input(t, TERN_FLOAT32, S(batch, height, width, 2), grid_point)));
}

static double box_corner(trial *t) {
    return chance(t, 0.01) ? NAN : draw_real(t, -6, 26);
}
static double image_index(trial *t) {
    return draw(t, -1, 2);
}

void case_roi_align(trial *t) {
    int boxes = draw_size(t, 6);
    int height = draw(t, 1, 4);
    int width = draw(t, 1, 4);
    tern_value *x = some_image(t, 2, draw(t, 1, 21));
    tern_value *corners = trial_input(t, TERN_FLOAT32, S(boxes, 4), box_corner);
    tern_params params = {.roi_align = {height, width, t->seed % 3, 0.5F, t->seed / 3 % 2, t->seed / 6 % 2}};
    trial_output(t, TERN_EMIT(t->graph, TERN_OP_ROI_ALIGN, &params, x, corners,
                              trial_input(t, TERN_INT64, S(boxes), image_index)));
}

void case_deform_psroi_pool(trial *t) {
    int boxes = draw_size(t, 6);
    int classes = draw(t, 1, 2);
    int channels = classes * draw(t, 1, 9);
    int groups = draw(t, 1, 3);
    int size = draw(t, 1, 4);
    int parts = draw(t, 1, 4);
    int samples = draw(t, 1, 3);
    tern_value *x = some_image(t, 2, channels * groups * groups);
    tern_value *fields[2];
    fields[0] = trial_input(t, TERN_FLOAT32, S(boxes, 1), image_index);
    fields[1] = trial_input(t, TERN_FLOAT32, S(boxes, 4), box_corner);
    tern_value *shifts =
        t->seed % 3 ? trial_input(t, TERN_FLOAT32, S(boxes, 2L * classes, parts, parts), ordinary) : NULL;
    /* An odd scale keeps samples off the image's edge, where rounding decides whether they count. */
    tern_params params = {.psroi = {size, channels, groups, parts, samples, 0.4937F, 0.1F}};
    /* Corners that are nearer to 0 than 1 become 1. */
    fields[1] =
        tern_where(t->graph, tern_less(t->graph, tern_unary(t->graph, TERN_FN_ABS, fields[1]), tern_real(t->graph, 1)),
                   tern_real(t->graph, 1), fields[1]);
    trial_output(
        t, TERN_EMIT(t->graph, TERN_OP_DEFORM_PSROI_POOL, &params, x, tern_concat(t->graph, fields, 2, 1), shifts));
}

static double any_word(trial *t) {
    return draw_real(t, INT32_MIN, INT32_MAX);
}

void case_image(trial *t) {
    tern_frame_layout layout = {.format = (tern_pixel_format)((t->seed + TERN_PIXELS_GREY) % 10),
                                .colour_space = (tern_colour_space)(t->seed / 10 % 6)};
    layout.width = draw(t, 1, 70);
    layout.height = draw(t, 1, 30);
    if (chance(t, 0.5)) {
        layout.strides[0] = 4 * (size_t)layout.width + (size_t)draw(t, 0, 5);
    }
    layout.offsets[0] = (size_t)draw(t, 0, 6);
    tern_preparation preparation = {
        .padding = 114, .scale = 0.004F, .mean = {0.4F, 0.5F, 0.6F}, .deviation = {1, 2, 3}};
    preparation.fit = (tern_fit)draw(t, 0, TERN_FIT_CROP);
    preparation.crop_share = (float)draw_real(t, 0.5, 1);
    if (layout.format == TERN_PIXELS_GREY16) {
        preparation.scale /= 256;
    }
    preparation.bgr = chance(t, 0.5);
    preparation.shrinking = t->seed % 3 == 1 ? TERN_SHRINK_ANTIALIASED : TERN_SHRINK_BILINEAR;
    int size[3] = {chance(t, 0.8) ? 3 : 1};
    for (int axis = 1; axis < 3; axis++) {
        size[axis] = draw(t, 1, t->seed % 5 ? 40 : 150);
    }
    tern_params params = {.image = tern_image_params_for(t->graph->job, &layout, &preparation, size)};
    tern_value *words = trial_input(t, TERN_INT32, S(params.image.bytes / 4 + 2), any_word);
    trial_output(t,
                 TERN_EMIT(t->graph, TERN_OP_IMAGE, &params, words, trial_input(t, TERN_INT32, S(1), small_integer)));
}

static double small_weight(trial *t) {
    return ordinary(t) / 4;
}

/* Applies a random operation to `x`, perhaps with `other`. It keeps the batch and the image's size, so any two
 * results can be joined. */
static tern_value *random_layer(trial *t, tern_value *x, tern_value *other) {
    tern_graph *g = t->graph;
    int64_t channels = tern_dim(x, 1);
    int kernel = chance(t, 0.5) ? 1 : 3;
    int pad = kernel / 2;
    int filters = draw(t, 1, 8);
    int start = draw(t, 0, (int)channels - 1);
    tern_window window = {{kernel, kernel}, {1, 1}, {1, 1}, {pad, pad}, {pad, pad}};
    switch (draw(t, 0, 11)) {
    case 0:
        return tern_mul(g, x, tern_unary(g, TERN_FN_SIGMOID, x));
    case 1:
        return tern_clip(g, x, 0, INFINITY);
    case 2:
        return tern_binary(g, chance(t, 0.5) ? TERN_FN_MUL : TERN_FN_SUB, x,
                           trial_constant(t, TERN_FLOAT32, S(channels, 1, 1), ordinary));
    case 3:
        return tern_add(g, x, tern_dim(other, 1) == channels ? other : tern_slice(g, other, 1, 0, 1, 1));
    case 4:
    case 5:
        return channels > 16 ? x : tern_concat(g, (tern_value *[]){x, other, x}, draw(t, 2, 3), 1);
    case 6:
        return tern_slice(g, x, 1, start, draw(t, 1, (int)channels - start), 1);
    case 7:
        return chance(t, 0.5) ? tern_swap_axes(g, x, 2, 3) : tern_reshape(g, tern_swap_axes(g, x, 1, 3), x->shape);
    case 8:
        return TERN_EMIT(g, TERN_OP_SOFTMAX, (&(tern_params){.softmax = {draw(t, 0, 3), 0}}), x);
    case 9:
        return TERN_EMIT(g, TERN_OP_POOL, (&(tern_params){.pool = {.window = window}}), x);
    default:
        return TERN_EMIT(g, TERN_OP_CONV, (&(tern_params){.dense = {.window = window, .groups = 1}}), x,
                         trial_constant(t, TERN_FLOAT32, S(filters, channels, kernel, kernel), small_weight));
    }
}

void case_random_networks(trial *t) {
    int batch = draw(t, 1, 2);
    int side = draw(t, 1, 5);
    int count = 1;
    tern_value *values[24] = {trial_input(t, TERN_FLOAT32, S(batch, 3, side, side), ordinary)};
    for (; count < TERN_COUNT(values); count++) {
        tern_value *x = values[count - 1 - (chance(t, 0.8) ? 0 : draw(t, 0, count - 1))];
        values[count] = random_layer(t, x, values[draw(t, 0, count - 1)]);
        if (chance(t, 0.08)) {
            trial_output(t, values[count]);
        }
    }
    t->tolerance = 1e-4;
    trial_output(t, values[count - 1]);
}

/* Windows of tens of thousands of taps. */
void case_large_windows(trial *t) {
    tern_params params = {.pool = {(tern_pool_kind)t->seed, {{270, 260}, {9, 9}, {1, 1}, {3, 0}, {0, 2}}, 1, 0}};
    tern_value *x = trial_input(t, TERN_FLOAT32, S(1, 1, 271, 263), ordinary);
    trial_output(t, TERN_EMIT(t->graph, TERN_OP_POOL, &params, x));
    if (t->seed == 0) { /* One bin that is larger than the image. */
        trial_output(t, TERN_EMIT(t->graph, TERN_OP_ROI_ALIGN, (&(tern_params){.roi_align = {1, 1, 0, 1, 1, 0}}),
                                  tern_with(t->graph, TERN_FN_ADD, x, 1),
                                  constant_of(t->graph, TERN_FLOAT32, S(1, 4), LIST(-20.3, -30.2, 300.4, 280.1)),
                                  constant_of(t->graph, TERN_INT64, S(1), LIST(0))));
    }
}
