/* Resize and Upsample, as separable filters: nearest, linear, or Keys's cubic convolution, with optional antialiasing.
 * All of ONNX's rules for coordinates and weights are worked out here, into a table of indices and a table of weights
 * for each axis, so the `resize` primitive only takes weighted sums. */
#include "onnx/import/operator.h"

#include <math.h>
#include <string.h>

/* The choices of coordinate_transformation_mode, nearest_mode and keep_aspect_ratio_policy. */
enum { HALF_PIXEL, HALF_PIXEL_SYMMETRIC, PYTORCH_HALF_PIXEL, ALIGN_CORNERS, ASYMMETRIC, HALF_PIXEL_FOR_NEAREST, CROP };
enum { PREFER_FLOOR, PREFER_CEIL, FLOOR, CEIL };
enum { STRETCH, NOT_LARGER, NOT_SMALLER };

/* How one axis is resized. */
typedef struct axis_map {
    int64_t from; /* The input's size. */
    int64_t to;   /* The output's size. */
    float scale;
    float exact_to;   /* The output's size before rounding. */
    float crop_start; /* The region of interest, in fractions of the input. */
    float crop_end;
} axis_map;

typedef struct resizing {
    const onnx_call *call;
    tern_interpolation interpolation;
    int coordinates; /* HALF_PIXEL to CROP. */
    int rounding;    /* PREFER_FLOOR to CEIL. */
    bool antialias;
    bool exclude_outside; /* Taps outside the input get no weight, instead of repeating its edge. */
    float cubic_a;        /* The free coefficient of the cubic kernel. */
    axis_map axes[TERN_MAX_RANK];
} resizing;

/* Maps an output position to a fractional coordinate in the input. */
static float source_coordinate(const resizing *r, const axis_map *axis, int64_t position) {
    float x = (float)position;
    float from = (float)axis->from;
    float centred = (x + 0.5F) / axis->scale - 0.5F;
    switch (r->coordinates) {
    case HALF_PIXEL_SYMMETRIC:
        return from / 2 * (1 - (float)axis->to / axis->exact_to) + centred;
    case PYTORCH_HALF_PIXEL:
        return axis->to > 1 ? centred : 0;
    case ALIGN_CORNERS:
        return axis->to > 1 ? x * (from - 1) / (axis->exact_to - 1) : 0;
    case ASYMMETRIC:
        return x / axis->scale;
    case HALF_PIXEL_FOR_NEAREST:
        return (x + 0.5F) / axis->scale;
    case CROP:
        if (axis->to == 1) {
            return (axis->crop_start + axis->crop_end) / 2 * (from - 1);
        }
        return axis->crop_start * (from - 1) +
               x * (axis->crop_end - axis->crop_start) * (from - 1) / (axis->exact_to - 1);
    default:
        return centred;
    }
}

/* The input position that nearest-neighbour resizing takes for a coordinate. */
static float nearest_index(const resizing *r, const axis_map *axis, float coordinate) {
    /* Before opset 11 there is no `nearest_mode`, and the standard does not say how to round. This is what ONNX Runtime
     * does, and so what such models were checked with. */
    if (r->call->opset < 11) {
        return axis->scale < 1 ? ceilf(coordinate) : floorf(coordinate);
    }
    if (r->rounding >= FLOOR) {
        return r->rounding == FLOOR ? floorf(coordinate) : ceilf(coordinate);
    }
    /* A scale such as 2.4 is not exact, so a coordinate that should be half-way may miss by a rounding error. The
     * width is absolute, so from 16 on, where floats are further apart than that, only exact ties count. */
    const float tie_width = 1e-6F;
    bool is_tie = fabsf(coordinate - floorf(coordinate) - 0.5F) <= tie_width;
    if (!is_tie) {
        return roundf(coordinate);
    }
    return floorf(coordinate) + (r->rounding == PREFER_CEIL ? 1.0F : 0.0F);
}

/* The triangle filter, or Keys's cubic, at a distance from its centre. */
static float filter_weight(const resizing *r, float distance) {
    float t = fabsf(distance);
    float a = r->cubic_a;
    if (r->interpolation == TERN_LINEAR) {
        return fmaxf(1 - t, 0);
    }
    if (t <= 1) {
        return ((a + 2) * t - (a + 3)) * t * t + 1;
    }
    return t < 2 ? ((a * t - 5 * a) * t + 8 * a) * t - 4 * a : 0;
}

static bool is_unchanged(const resizing *r, const axis_map *axis) {
    return axis->from == axis->to && axis->scale == 1 &&
           (r->coordinates != CROP || (axis->crop_start == 0 && axis->crop_end == 1));
}

/* Stores the table of indices in tables[0], and that of weights in tables[1]. Both are [output positions, taps]:
 *     indices[p] = first, first + 1, ...    clamped to the input
 *     weights[p] = w0,    w1, ...           normalised to a sum of 1 */
static void make_tables(const resizing *r, const axis_map *axis, tern_value **tables) {
    const onnx_call *c = r->call;
    bool unchanged = is_unchanged(r, axis);
    bool has_one_tap = unchanged || r->interpolation == TERN_NEAREST;
    /* Antialiasing widens the filter by as much as the axis shrinks. */
    float filter_scale = r->antialias ? fminf(axis->scale, 1) : 1;
    float unscaled_radius = r->interpolation == TERN_CUBIC ? 2.0F : 1.0F;
    float radius = fminf(ceilf(unscaled_radius / filter_scale), 2 * (float)axis->from + 2);
    tern_shape shape = TERN_SHAPE(axis->to, has_one_tap ? 1 : 2 * (int64_t)radius);
    if (!tern_shape_fits(&shape)) {
        tern_refuse(c->job, "an axis of %lld cannot be resized to %lld", (long long)axis->from, (long long)axis->to);
    }
    int32_t *indices = tern_constant_memory(c->graph, tern_shape_elements(&shape), TERN_INT32);
    float *weights = tern_constant_memory(c->graph, tern_shape_elements(&shape), TERN_FLOAT32);
    tables[0] = tern_graph_constant(c->graph, TERN_INT32, tern_array_dense(TERN_INT32, indices, &shape));
    tables[1] = tern_graph_constant(c->graph, TERN_FLOAT32, tern_array_dense(TERN_FLOAT32, weights, &shape));

    int64_t taps = shape.dims[1];
    for (int64_t position = 0; position < axis->to; position++) {
        float coordinate = source_coordinate(r, axis, position);
        float sum = 0;
        float first = has_one_tap ? nearest_index(r, axis, coordinate) : floorf(coordinate) + 1 - radius;
        for (int64_t tap = 0; tap < taps; tap++) {
            double index = unchanged ? (double)position : (double)first + (double)tap;
            bool outside = index < 0 || index >= (double)axis->from;
            indices[tap] = (int32_t)fmin(fmax(index, 0), (double)axis->from - 1);
            if (has_one_tap) {
                weights[tap] = 1;
            } else if (outside && r->exclude_outside) {
                weights[tap] = 0;
            } else {
                weights[tap] = filter_weight(r, ((float)index - coordinate) * filter_scale);
            }
            sum += weights[tap];
        }
        for (int64_t tap = 0; tap < taps && sum != 0; tap++) {
            weights[tap] /= sum;
        }
        indices += taps;
        weights += taps;
    }
}

static tern_value *resize_image(const resizing *r, tern_value *x, const axis_map *rows, const axis_map *columns) {
    tern_value *inputs[5] = {x};
    make_tables(r, rows, &inputs[TERN_RESIZE_ROWS]);
    make_tables(r, columns, &inputs[TERN_RESIZE_COLUMNS]);
    return tern_graph_add(r->call->graph, TERN_OP_RESIZE, NULL, inputs, TERN_COUNT(inputs))->outputs[0];
}

/* Resizes any one axis, as the rows of an image whose channels are the axes after it. The primitive takes only reals,
 * so integers are gathered instead. */
static tern_value *resize_axis(const resizing *r, tern_value *x, int axis) {
    tern_graph *g = r->call->graph;
    if (!tern_is_real(x) && r->interpolation == TERN_NEAREST) {
        tern_value *tables[2];
        make_tables(r, &r->axes[axis], tables);
        return tern_take(g, x, tern_pick(g, tables[0], 1, 0), axis);
    }
    tern_shape shape = x->shape;
    int64_t outer = tern_shape_product(&shape, 0, axis);
    int64_t inner = tern_shape_product(&shape, axis + 1, shape.rank);
    axis_map one_column = {.from = 1, .to = 1, .scale = 1, .exact_to = 1, .crop_end = 1};
    x = tern_reshape(g, x, TERN_SHAPE(outer, shape.dims[axis], inner, 1));
    x = resize_image(r, tern_swap_axes(g, x, 1, 2), &r->axes[axis], &one_column);
    shape.dims[axis] = r->axes[axis].to;
    return tern_reshape(g, tern_swap_axes(g, x, 1, 2), shape);
}

/* For tf_crop_and_resize: puts extrapolation_value at the positions whose source is outside the input. */
static tern_value *extrapolate(const resizing *r, tern_value *x, int axis) {
    const onnx_call *c = r->call;
    const axis_map *map = &r->axes[axis];
    int64_t *outside = tern_constant_memory(c->graph, map->to, TERN_INT64);
    for (int64_t i = 0; i < map->to; i++) {
        float coordinate = source_coordinate(r, map, i);
        bool is_outside = coordinate < 0 || coordinate > (float)(map->from - 1);
        outside[i] = is_outside ? 1 : 0;
    }
    tern_value *mask = tern_along(c->graph, tern_integers(c->graph, outside, (int)map->to), axis, tern_rank(x));
    tern_value *filler = tern_scalar(c->graph, x->type, tern_onnx_real(c, "extrapolation_value", 0));
    return tern_where(c->graph, mask, filler, x);
}

/* Reads `count` reals from the attribute named `what`, or else from a constant input. */
static const float *fixed_reals(const onnx_call *c, int input, int count, const char *what) {
    const onnx_attribute *attribute = tern_onnx_attribute(c->node, what);
    int64_t given = 0;
    if (attribute) {
        given = attribute->real_count;
    } else if (c->in[input]) {
        given = tern_elements(c->in[input]);
    }
    if (given != count) {
        tern_refuse(c->job, "%s must have %d values, not %lld", what, count, (long long)given);
    }
    return attribute ? attribute->reals : tern_constant_reals(c->graph, tern_onnx_fixed(c, input));
}

/* Fills `r->axes` from the node's scales, or from its sizes and keep_aspect_ratio_policy. */
static void read_sizes(resizing *r) {
    const onnx_call *c = r->call;
    int rank = tern_rank(c->in[0]);
    onnx_list axes = tern_onnx_list(c, "axes", -1);
    onnx_list sizes = tern_onnx_list(c, NULL, 3);
    int count = axes.count ? axes.count : rank;
    int policy = tern_onnx_choice(c, "keep_aspect_ratio_policy", "stretch not_larger not_smaller");
    if (count > rank || (sizes.count && sizes.count != count)) {
        tern_refuse(c->job, "sizes must have one value for each resized axis");
    }
    const float *scales = sizes.count ? NULL : fixed_reals(c, c->opset < 11 ? 1 : 2, count, "scales");
    const float *crop = r->coordinates == CROP ? fixed_reals(c, 1, 2 * count, "roi") : NULL;

    for (int axis = 0; axis < rank; axis++) {
        int64_t size = tern_dim(c->in[0], axis);
        r->axes[axis] = (axis_map){.from = size, .to = size, .scale = 1, .exact_to = (float)size, .crop_end = 1};
    }
    axis_map *listed[TERN_MAX_RANK];
    float common_scale = policy == NOT_LARGER ? INFINITY : 0;
    for (int i = 0; i < count; i++) {
        axis_map *axis = &r->axes[tern_onnx_check_axis(c, axes.count ? axes.at[i] : i, rank)];
        listed[i] = axis;
        if (scales) {
            axis->scale = scales[i];
        } else {
            axis->scale = axis->from ? (float)sizes.at[i] / (float)axis->from : 1;
        }
        common_scale = policy == NOT_LARGER ? fminf(common_scale, axis->scale) : fmaxf(common_scale, axis->scale);
    }
    for (int i = 0; i < count; i++) {
        axis_map *axis = listed[i];
        if (!scales && policy != STRETCH) {
            axis->scale = common_scale;
        }
        if (crop) {
            axis->crop_start = crop[i];
            axis->crop_end = crop[count + i];
        }
        axis->exact_to = (float)axis->from * axis->scale;
        if (!(axis->scale > 0 && axis->exact_to < (float)TERN_MAX_ELEMENTS)) {
            tern_refuse(c->job, "cannot resize by %g", axis->scale);
        }
        if (scales) {
            axis->to = (int64_t)axis->exact_to;
        } else if (policy != STRETCH) {
            axis->to = (int64_t)roundf(axis->exact_to);
        } else {
            axis->to = sizes.at[i];
        }
        /* ONNX aligns corners to the unrounded size, but PyTorch trained the model with the rounded one. */
        bool from_pytorch = r->coordinates == ALIGN_CORNERS && strcmp(c->producer, "pytorch") == 0;
        if (from_pytorch || (!scales && policy == STRETCH)) {
            axis->exact_to = (float)axis->to;
        }
        if (axis->to && !axis->from) {
            tern_refuse(c->job, "an empty axis cannot be resized");
        }
    }
}

static int read_coordinate_mode(const onnx_call *c) {
    if (c->opset < 11) {
        return ASYMMETRIC;
    }
    return tern_onnx_choice(c, "coordinate_transformation_mode",
                            "half_pixel half_pixel_symmetric pytorch_half_pixel align_corners "
                            "asymmetric tf_half_pixel_for_nn tf_crop_and_resize");
}

tern_value *tern_onnx_resize(onnx_call *c) {
    enum { BILINEAR = 3 }; /* An old name for linear. The other modes are in the order of tern_interpolation. */
    int mode = tern_onnx_choice(c, "mode", "nearest linear cubic bilinear");
    resizing r = {.call = c,
                  .interpolation = mode == BILINEAR ? TERN_LINEAR : (tern_interpolation)mode,
                  .coordinates = read_coordinate_mode(c),
                  .rounding = tern_onnx_choice(c, "nearest_mode", "round_prefer_floor round_prefer_ceil floor ceil"),
                  .antialias = tern_onnx_int(c, "antialias", 0),
                  .exclude_outside = tern_onnx_int(c, "exclude_outside", 0),
                  .cubic_a = tern_onnx_real(c, "cubic_coeff_a", -0.75F)};
    read_sizes(&r);
    tern_value *x = c->in[0];
    bool is_image =
        tern_rank(x) == 4 && tern_is_real(x) && !(is_unchanged(&r, &r.axes[2]) && is_unchanged(&r, &r.axes[3]));
    if (is_image) {
        x = resize_image(&r, x, &r.axes[2], &r.axes[3]);
    }
    for (int axis = 0; axis < tern_rank(x); axis++) {
        if (is_unchanged(&r, &r.axes[axis])) {
            continue;
        }
        if (!is_image || axis < 2) {
            x = resize_axis(&r, x, axis);
        }
        if (r.coordinates == CROP) {
            x = extrapolate(&r, x, axis);
        }
    }
    return x;
}
