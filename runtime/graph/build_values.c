/* Builders for constants, pointwise functions and casts. */
#include "graph/build.h"
#include "graph/unsigned.h"

static tern_value *new_list(tern_graph *graph, int64_t count, int64_t **numbers) {
    *numbers = tern_constant_memory(graph, count, TERN_INT64);
    return tern_graph_constant(graph, TERN_INT64, tern_array_dense(TERN_INT64, *numbers, &TERN_SHAPE(count)));
}

tern_value *tern_scalar(tern_graph *graph, tern_type type, double number) {
    tern_type stored = tern_folding_type(type);
    void *data = TERN_NEW(graph->job, int64_t, 1);
    tern_store_real(stored, data, 0, number);
    return tern_graph_constant(graph, type, tern_array_dense(stored, data, &(tern_shape){0}));
}

tern_value *tern_integers(tern_graph *graph, const int64_t *numbers, int count) {
    int64_t *copy;
    tern_value *list = new_list(graph, count, &copy);
    for (int i = 0; i < count; i++) {
        copy[i] = numbers[i];
    }
    return list;
}

tern_value *tern_integer(tern_graph *graph, int64_t number) {
    int64_t *data = TERN_NEW(graph->job, int64_t, 1);
    *data = number;
    return tern_graph_constant(graph, TERN_INT64, tern_array_dense(TERN_INT64, data, &(tern_shape){0}));
}

tern_value *tern_iota(tern_graph *graph, int64_t count, int axis, int rank) {
    tern_value *list = tern_table_get(&graph->iotas, &count, sizeof count);
    if (!list) {
        int64_t *numbers;
        list = new_list(graph, count, &numbers);
        for (int64_t i = 0; i < count; i++) {
            numbers[i] = i;
        }
        tern_table_add(graph->job, &graph->iotas, list->shape.dims, sizeof count, list);
    }
    return tern_along(graph, list, axis, rank);
}

bool tern_is_scalar(const tern_value *value, double *number) {
    if (!value->constant || tern_elements(value) != 1) {
        return false;
    }
    *number = tern_array_real(value->constant, (tern_index){0}.at);
    return true;
}

float *tern_constant_reals(tern_graph *graph, const tern_value *value) {
    float *numbers = tern_constant_memory(graph, tern_elements(value), TERN_FLOAT32);
    float *next = numbers;
    TERN_EACH_INDEX (index, &value->shape) {
        *next++ = (float)tern_array_real(value->constant, index.at);
    }
    return numbers;
}

tern_value *tern_scale_constant(tern_graph *graph, tern_value *constant, tern_value *scales, tern_value *zeros,
                                int axis) {
    tern_array array = *constant->constant;
    /* An array has one list of pending scales, along one axis. If the old and the new cannot share that list, the old
     * are applied first. */
    bool had_axis = array.scales && array.scale_axis >= 0;
    bool has_axis = tern_elements(scales) != 1 || (zeros && tern_elements(zeros) != 1);
    if ((array.scales && zeros) || (had_axis && has_axis && array.scale_axis != axis)) {
        array = tern_array_dense(TERN_FLOAT32, tern_constant_reals(graph, constant), &constant->shape);
    } else if (had_axis) {
        axis = array.scale_axis;
    } else if (!has_axis) {
        axis = -1;
    }

    tern_shape list = TERN_SHAPE(axis < 0 ? 1 : tern_dim(constant, axis));
    float *new_scales = tern_constant_reals(graph, tern_broadcast(graph, tern_along(graph, scales, 0, 1), list));
    float *new_zeros = NULL;
    if (zeros) {
        new_zeros = tern_constant_reals(graph, tern_broadcast(graph, tern_along(graph, zeros, 0, 1), list));
    }
    if (array.zeros) {
        new_zeros = tern_constant_memory(graph, list.dims[0], TERN_FLOAT32);
    }
    for (int64_t i = 0; array.scales && i < list.dims[0]; i++) {
        int64_t old_index = had_axis ? i * array.scale_stride : 0;
        new_scales[i] *= array.scales[old_index];
        if (array.zeros) {
            new_zeros[i] = array.zeros[old_index];
        }
    }
    array.scales = new_scales;
    array.zeros = new_zeros;
    array.scale_axis = axis;
    array.scale_stride = 1;
    return tern_graph_constant(graph, tern_is_real(constant) ? constant->type : scales->type, array);
}

static bool all_constant(tern_value *const *values, int count) {
    for (int i = 0; i < count; i++) {
        if (!values[i]->constant) {
            return false;
        }
    }
    return true;
}

tern_value *tern_apply(tern_graph *graph, tern_function function, tern_value *a, tern_value *b, tern_value *c) {
    tern_value *arguments[] = {a, b, c};
    int count = 1;
    if (c) {
        count = 3;
    } else if (b) {
        count = 2;
    }
    int rank = 0;
    /* The first argument that is data, and not a select's condition, decides the type. */
    const tern_value *operand = function == TERN_FN_SELECT ? b : a;
    if (operand->type == TERN_UINT32 && tern_depends_on_sign(function) && !all_constant(arguments, count)) {
        return tern_apply_unsigned(graph, function, a, b, c);
    }
    if (!tern_function_accepts(function, !tern_is_real(operand))) {
        tern_refuse(graph->job, "%s is not defined on %s", tern_function_name(function), tern_type_name(operand->type));
    }

    tern_params params = {
        .map = {.length = 1, .code = {{.function = function, .on_integers = !tern_is_real(operand)}}}};
    for (int i = 0; i < count; i++) {
        bool is_condition = function == TERN_FN_SELECT && i == 0;
        bool must_be_real = tern_is_real(operand) && !is_condition;
        if (tern_is_real(arguments[i]) != must_be_real) {
            tern_refuse(graph->job, "%s cannot mix %s and %s", tern_function_name(function),
                        tern_type_name(arguments[i]->type), is_condition ? "bool" : tern_type_name(operand->type));
        }
        rank = (int)tern_max(rank, tern_rank(arguments[i]));
        params.map.code[0].sources[i] = TERN_SOURCE_INPUT + i;
    }
    for (int i = 0; i < count; i++) {
        arguments[i] = tern_raise_rank(graph, arguments[i], rank);
    }

    tern_value *result = tern_graph_add(graph, TERN_OP_MAP, &params, arguments, count)->outputs[0];
    if (tern_function_compares(function)) {
        result->type = TERN_BOOL;
    } else if (tern_is_real(result) == tern_is_real(operand)) {
        result->type = operand->type;
    }
    return result;
}

tern_value *tern_with(tern_graph *graph, tern_function function, tern_value *a, double number) {
    return tern_binary(graph, function, a, tern_scalar(graph, a->type, number));
}

tern_value *tern_clip(tern_graph *graph, tern_value *a, double low, double high) {
    return tern_apply(graph, TERN_FN_CLAMP, a, tern_scalar(graph, a->type, low), tern_scalar(graph, a->type, high));
}

tern_value *tern_wrap(tern_graph *graph, tern_value *value) {
    size_t size = tern_type_size(value->type);
    if (size == 8 && !tern_is_real(value) && !value->constant) {
        value->guard = TERN_GUARD_WIDTH;
    }
    bool device_wraps = size == 4 && !value->constant;
    if (tern_is_real(value) || value->type == TERN_BOOL || size == 8 || device_wraps) {
        return value;
    }
    /* Two's-complement wrapping is ((value - lowest) & mask) + lowest. */
    double lowest = (double)tern_type_lowest(value->type);
    double mask = (double)tern_type_highest(value->type) - lowest;
    if (lowest == 0) {
        return tern_with(graph, TERN_FN_AND, value, mask);
    }
    value = tern_with(graph, TERN_FN_AND, tern_with(graph, TERN_FN_SUB, value, lowest), mask);
    return tern_with(graph, TERN_FN_ADD, value, lowest);
}

tern_value *tern_cast_exactly(tern_graph *graph, tern_value *value, tern_type type) {
    tern_value *result = tern_cast(graph, value, type);
    bool was_converted = result->producer && result->producer->inputs[0] == value && tern_is_real(value);
    if (was_converted && !tern_is_real(result)) {
        result->guard = TERN_GUARD_ROUNDING;
    }
    return result;
}

/* To or from a double, a constant is converted at once, so that later folding has the precision that the model asks. */
static tern_value *convert_constant(tern_graph *graph, const tern_value *value, tern_type type) {
    tern_type stored = tern_folding_type(type);
    void *data = tern_constant_memory(graph, tern_elements(value), stored);
    tern_array array = tern_array_dense(stored, data, &value->shape);
    TERN_EACH_INDEX (index, &value->shape) {
        tern_array_set_real(&array, index.at, tern_array_real(value->constant, index.at));
    }
    return tern_graph_constant(graph, type, array);
}

tern_value *tern_cast(tern_graph *graph, tern_value *value, tern_type type) {
    if (value->type == type) {
        return value;
    }
    if (type == TERN_BOOL) {
        return tern_with(graph, TERN_FN_EQUAL, tern_with(graph, TERN_FN_EQUAL, value, 0), 0);
    }
    bool has_doubles = value->type == TERN_FLOAT64 || type == TERN_FLOAT64;
    if (has_doubles && tern_type_is_real(type) && value->constant && !value->count) {
        return convert_constant(graph, value, type);
    }
    if (type == TERN_UINT32 && tern_is_real(value) && !value->constant) {
        return tern_real_to_unsigned(graph, value);
    }
    if (tern_is_real(value) != tern_type_is_real(type)) {
        value = tern_unary(graph, tern_is_real(value) ? TERN_FN_TO_INTEGER : TERN_FN_TO_REAL, value);
        value->type = type;
        return tern_wrap(graph, value);
    }
    /* A device holds a uint32's bits, which may not fit where it holds a wider integer's value. */
    bool fits = tern_type_lowest(value->type) >= tern_type_lowest(type) &&
                tern_type_highest(value->type) <= tern_type_highest(type) && value->type != TERN_UINT32;
    value = tern_retype(graph, value, type);
    return fits ? value : tern_wrap(graph, value);
}
