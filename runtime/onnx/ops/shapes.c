/* Operators that make constants, or that read or change only a shape. Shapes are fixed at load, so most of these fold
 * away. The exception is an axis with a count, whose true length is known only at run time; a shape that holds one is
 * traced back to it, element by element. */
#include "onnx/import/operator.h"

#include <math.h>
#include <string.h>

static tern_value *constant(onnx_call *c) {
    const onnx_attribute *value = c->node->attribute_count ? &c->node->attributes[0] : &(onnx_attribute){.name = ""};
    if (value->tensor) {
        return tern_onnx_constant(c->graph, value->tensor);
    }
    bool integers = strncmp(value->name, "value_int", 9) == 0;
    if (!integers && strncmp(value->name, "value_float", 11) != 0) {
        tern_refuse(c->job, "only dense tensors of numbers can be constants");
    }
    tern_value *list =
        integers ? tern_integers(c->graph, value->integers, value->integer_count)
                 : tern_graph_constant(c->graph, TERN_FLOAT32,
                                       tern_array_dense(TERN_FLOAT32, value->reals, &TERN_SHAPE(value->real_count)));
    bool is_plural = value->name[strlen(value->name) - 1] == 's'; /* value_ints or value_floats */
    return is_plural ? list : tern_reshape(c->graph, list, (tern_shape){0});
}

/* A shape that is fixed, except that one axis may have a count. The shape then holds that axis's capacity. */
typedef struct wanted_shape {
    tern_shape shape;
    tern_value *count; /* NULL if every axis is fixed. */
    int count_axis;
} wanted_shape;

/* Reads a shape input. One that is not constant must trace back to constants and at most one count; otherwise
 * tern_onnx_list refuses it. */
static wanted_shape read_shape(const onnx_call *c, int input) {
    const tern_value *list = c->in[input];
    wanted_shape wanted = {.shape = {.rank = (int)tern_elements(list)}};
    bool traced = !list->constant && !list->count && !tern_is_real(list) && wanted.shape.rank <= TERN_MAX_RANK;
    for (int axis = 0; axis < wanted.shape.rank && traced; axis++) {
        tern_index index = tern_index_at(&list->shape, axis);
        const tern_value *source = tern_trace_element(list, &index);
        traced = source->constant || (source->capacity && !wanted.count);
        if (source->constant) {
            wanted.shape.dims[axis] =
                tern_onnx_to_int32(c, tern_array_integer(source->constant, index.at), "a dimension");
        } else {
            wanted.count = (tern_value *)source;
            wanted.count_axis = axis;
            wanted.shape.dims[axis] = source->capacity;
        }
    }
    return traced ? wanted : (wanted_shape){.shape = tern_onnx_shape(c, tern_onnx_list(c, NULL, input))};
}

/* Broadcasts `x`, and gives it the wanted count. The Where changes no element: its counted condition passes the count
 * on, and has it checked against any that `x` has. */
static tern_value *broadcast_with_count(tern_graph *g, tern_value *x, tern_shape shape, const wanted_shape *wanted) {
    x = tern_broadcast(g, x, shape);
    if (!wanted->count) {
        return x;
    }
    tern_value *rows = tern_broadcast(g, tern_integer(g, 1), wanted->shape);
    return tern_where(g, tern_recount(g, rows, wanted->count, wanted->count_axis), x, x);
}

static tern_value *constant_of_shape(onnx_call *c) {
    const onnx_attribute *value = tern_onnx_attribute(c->node, "value");
    tern_value *filler = value && value->tensor ? tern_onnx_constant(c->graph, value->tensor) : tern_real(c->graph, 0);
    wanted_shape wanted = read_shape(c, 0);
    return broadcast_with_count(c->graph, tern_reshape(c->graph, filler, (tern_shape){0}), wanted.shape, &wanted);
}

static tern_value *range(onnx_call *c) {
    tern_graph *g = c->graph;
    double start;
    double limit;
    double delta;
    int64_t capacity = c->in[1]->constant ? TERN_UNBOUNDED : tern_upper_bound(c->in[1]);
    bool is_up_to_count = capacity != TERN_UNBOUNDED && tern_is_scalar(c->in[0], &start) && start == 0 &&
                          tern_is_scalar(c->in[2], &delta) && delta == 1;
    if (is_up_to_count) { /* 0, 1, 2... up to the capacity, with the limit as its count. */
        tern_index index = {0};
        tern_value *count = (tern_value *)tern_trace_element(c->in[1], &index);
        if (!count->capacity) {
            count = tern_with(g, TERN_FN_MAX, tern_reshape(g, c->in[1], TERN_SHAPE(1)), 0);
        }
        return tern_recount(g, tern_retype(g, tern_iota(g, tern_max(capacity, 0), 0, 1), c->in[0]->type), count, 0);
    }
    if (!tern_is_scalar(tern_onnx_fixed(c, 0), &start) || !tern_is_scalar(tern_onnx_fixed(c, 1), &limit) ||
        !tern_is_scalar(tern_onnx_fixed(c, 2), &delta)) {
        tern_refuse(c->job, "start, limit and delta must be scalars");
    }
    double count = ceil((limit - start) / delta);
    if (!(count <= TERN_MAX_ELEMENTS)) {
        tern_refuse(c->job, "%g to %g by %g has too many elements", start, limit, delta);
    }
    tern_value *positions = tern_cast(g, tern_iota(g, (int64_t)fmax(count, 0), 0, 1), c->in[0]->type);
    return tern_add(g, tern_mul(g, positions, c->in[2]), c->in[0]);
}

static tern_value *eye_like(onnx_call *c) {
    tern_graph *g = c->graph;
    const tern_value *x = c->in[0];
    tern_onnx_refuse_counts(c);
    if (tern_rank(x) != 2) {
        tern_refuse(c->job, "the input must be a matrix, not %s", TERN_SHAPE_OF(x));
    }
    tern_value *diagonal = tern_with(g, TERN_FN_ADD, tern_iota(g, tern_dim(x, 0), 0, 2), tern_onnx_int(c, "k", 0));
    return tern_cast(g, tern_binary(g, TERN_FN_EQUAL, diagonal, tern_iota(g, tern_dim(x, 1), 1, 2)),
                     tern_onnx_type(c, "dtype", x->type));
}

static tern_value *shape(onnx_call *c) {
    int rank = tern_rank(c->in[0]);
    int count = 0;
    onnx_list bounds[] = {tern_onnx_list(c, "start", -1), tern_onnx_list(c, "end", -1)};
    int64_t limits[] = {0, rank};
    for (int i = 0; i < 2; i++) {
        if (bounds[i].count) {
            int64_t bound = bounds[i].at[0];
            limits[i] = tern_clamp(bound < 0 ? bound + rank : bound, 0, rank);
        }
    }
    tern_value *dims[TERN_MAX_RANK];
    for (int axis = (int)limits[0]; axis < limits[1]; axis++) {
        dims[count] = tern_length(c->graph, c->in[0], axis);
        count++;
    }
    return count ? tern_concat(c->graph, dims, count, 0) : tern_integers(c->graph, NULL, 0);
}

static tern_value *size(onnx_call *c) {
    tern_value *product = tern_integer(c->graph, 1);
    for (int axis = 0; axis < tern_rank(c->in[0]); axis++) {
        product = tern_mul(c->graph, product, tern_length(c->graph, c->in[0], axis));
    }
    return tern_reshape(c->graph, product, (tern_shape){0});
}

/* Replaces the -1 at `axis` with the size that keeps the input's number of elements. */
static void infer_dimension(const onnx_call *c, tern_shape *shape, int axis) {
    int64_t elements = tern_elements(c->in[0]);
    shape->dims[axis] = 1;
    bool divides = tern_shape_fits(shape) && tern_shape_elements(shape) && elements % tern_shape_elements(shape) == 0;
    shape->dims[axis] = divides ? elements / tern_shape_elements(shape) : TERN_OPEN;
    if (!divides) {
        tern_refuse(c->job, "%s cannot be reshaped to %s", TERN_SHAPE_OF(c->in[0]), tern_shape_text(shape).text);
    }
}

/* How many positions of `axis` each counted row fills if the reshape merges later axes into the rows, or else 0. */
static int64_t row_length(const tern_value *x, const tern_shape *shape, int axis) {
    int64_t rows = tern_dim(x, x->count_axis);
    bool aligned = tern_shape_product(shape, 0, axis) == tern_shape_product(&x->shape, 0, x->count_axis);
    return aligned && rows && shape->dims[axis] % rows == 0 ? shape->dims[axis] / rows : 0;
}

static tern_value *reshape(onnx_call *c) {
    tern_value *x = c->in[0];
    wanted_shape wanted = read_shape(c, 1);
    tern_shape *shape = &wanted.shape;
    int inferred = -1;
    int varying = wanted.count ? wanted.count_axis : -1; /* The axis whose size follows the data. */
    for (int axis = 0; axis < shape->rank; axis++) {
        if (shape->dims[axis] == -1 && inferred < 0) {
            inferred = axis;
        }
        /* A 0 copies the input's size, unless allowzero is set. */
        if (shape->dims[axis] != 0 || tern_onnx_int(c, "allowzero", 0) || axis >= tern_rank(x)) {
            continue;
        }
        shape->dims[axis] = tern_dim(x, axis);
        if (x->count && x->count_axis == axis) {
            varying = axis;
        }
    }
    if (inferred >= 0) {
        infer_dimension(c, shape, inferred);
    }
    int64_t length = x->count && inferred >= 0 && varying < 0 ? row_length(x, shape, inferred) : 0;
    if (length > 1) { /* The real rows still come first. */
        return tern_recount(c->graph, tern_reshape(c->graph, tern_recount(c->graph, x, NULL, 0), *shape),
                            tern_with(c->graph, TERN_FN_MUL, x->count, (double)length), inferred);
    }
    x = tern_reshape(c->graph, x, *shape);
    int expected_count_axis = varying < 0 ? inferred : varying;
    bool keeps_count = x->count ? x->count_axis == expected_count_axis : !wanted.count;
    if (!keeps_count) {
        tern_refuse(c->job,
                    "a size depends on the data, as after NMS or NonZero, and the new shape does not keep that axis; "
                    "end the model before this node, and do the rest in your program");
    }
    return x;
}

static tern_value *flatten(onnx_call *c) {
    const tern_shape *shape = &c->in[0]->shape;
    int axis = tern_onnx_int(c, "axis", 1) == shape->rank ? shape->rank : tern_onnx_axis(c, 1);
    return tern_reshape(c->graph, c->in[0],
                        TERN_SHAPE(tern_shape_product(shape, 0, axis), tern_shape_product(shape, axis, shape->rank)));
}

static tern_value *squeeze(onnx_call *c) {
    tern_value *x = c->in[0];
    unsigned axes = tern_onnx_axis_set(c, tern_onnx_list(c, "axes", 1), tern_rank(x));
    for (int axis = tern_rank(x) - 1; axis >= 0; axis--) {
        bool counted = x->count && x->count_axis == axis;
        bool is_listed = axes >> axis & 1;
        bool is_squeezed = axes ? is_listed : tern_dim(x, axis) == 1 && !counted;
        if (!is_squeezed) {
            continue;
        }
        if (tern_dim(x, axis) != 1) {
            tern_refuse(c->job, "axis %d of %s is not of size 1", axis, TERN_SHAPE_OF(c->in[0]));
        }
        x = tern_pick(c->graph, x, axis, 0);
    }
    return x;
}

static tern_value *unsqueeze(onnx_call *c) {
    tern_value *x = c->in[0];
    onnx_list list = tern_onnx_list(c, "axes", 1);
    if (list.count > TERN_MAX_RANK - tern_rank(x)) {
        tern_refuse(c->job, "the result would have more than %d axes", TERN_MAX_RANK);
    }
    unsigned axes = tern_onnx_axis_set(c, list, tern_rank(x) + list.count);
    if (__builtin_popcount(axes) != list.count) {
        tern_refuse(c->job, "an axis is listed twice");
    }
    for (int axis = 0; axis < TERN_MAX_RANK; axis++) {
        if (axes >> axis & 1) {
            x = tern_unsqueeze(c->graph, x, axis);
        }
    }
    return x;
}

static tern_value *expand(onnx_call *c) {
    wanted_shape wanted = read_shape(c, 1);
    tern_value *x = tern_raise_rank(c->graph, c->in[0], wanted.shape.rank);
    tern_shape shape = x->shape;
    for (int axis = 0; axis < wanted.shape.rank; axis++) {
        if (wanted.shape.dims[axis] != 1) {
            shape.dims[shape.rank - wanted.shape.rank + axis] = wanted.shape.dims[axis];
        }
    }
    return broadcast_with_count(c->graph, x, shape, &wanted);
}

const onnx_operator tern_onnx_shapes[] = {
    {"Constant", 0, constant, 0, "Dense tensors of numbers only"},
    {"ConstantOfShape", 1, constant_of_shape, 0, NULL},
    {"Expand", 2, expand, 0, NULL},
    {"EyeLike", 1, eye_like, 0, NULL},
    {"Flatten", 1, flatten, 0, NULL},
    {"Range", 3, range, 0, NULL},
    {"Reshape", 2, reshape, 0, NULL},
    {"Shape", 1, shape, 0, NULL},
    {"Size", 1, size, 0, NULL},
    {"Squeeze", 1, squeeze, 0, NULL},
    {"Unsqueeze", 1, unsqueeze, 0, NULL},
    {0},
};
