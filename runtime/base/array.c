/* Reads, writes and copies strided host arrays, converting types and applying any pending scale and zero point on
 * the way. A copy goes a line at a time along the last axis that is longer than 1, or is one memmove() if both
 * arrays are dense and alike. */
#include "base/array.h"

#include <string.h>

tern_array tern_array_dense(tern_type type, const void *data, const tern_shape *shape) {
    return (tern_array){.type = type, .data = (void *)data, .view = tern_view_dense(shape)};
}

static int64_t scale_index(const tern_array *array, const int64_t *at) {
    return array->scale_axis < 0 ? 0 : at[array->scale_axis] * array->scale_stride;
}

double tern_array_real(const tern_array *array, const int64_t *at) {
    double stored = tern_load_real(array->type, array->data, tern_view_offset(&array->view, at));
    if (!array->scales) {
        return stored;
    }
    int64_t which = scale_index(array, at);
    return (float)(stored - (array->zeros ? array->zeros[which] : 0)) * array->scales[which];
}

int64_t tern_array_integer(const tern_array *array, const int64_t *at) {
    return tern_load_integer(array->type, array->data, tern_view_offset(&array->view, at));
}

void tern_array_set_real(const tern_array *array, const int64_t *at, double value) {
    tern_store_real(array->type, array->data, tern_view_offset(&array->view, at), value);
}

void tern_array_set_integer(const tern_array *array, const int64_t *at, int64_t value) {
    tern_store_integer(array->type, array->data, tern_view_offset(&array->view, at), value);
}

void tern_array_move(const tern_array *to, const int64_t *to_at, const tern_array *from, const int64_t *from_at) {
    if (tern_array_is_real(from)) {
        tern_array_set_real(to, to_at, tern_array_real(from, from_at));
    } else {
        tern_array_set_integer(to, to_at, tern_array_integer(from, from_at));
    }
}

/* Strides count elements. The addresses may be unaligned, so elements move by memcpy(). */
static inline void scale_floats(char *to, int64_t to_stride, const char *from, int64_t from_stride, const float *scales,
                                int64_t scale_stride, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        float value;
        memcpy(&value, from + i * from_stride * 4, 4);
        value *= scales[i * scale_stride];
        memcpy(to + i * to_stride * 4, &value, 4);
    }
}

/* Copies along `axis` from `at`. Weights and frames take this path, so their types have loops of their own. */
static void copy_line(const tern_array *to, const tern_array *from, tern_index at, int axis) {
    int64_t length = to->view.shape.dims[axis];
    int64_t to_stride = to->view.strides[axis];
    int64_t from_stride = from->view.strides[axis];
    int64_t to_offset = tern_view_offset(&to->view, at.at);
    int64_t from_offset = tern_view_offset(&from->view, at.at);
    if (from->zeros) {
        for (; at.at[axis] < length; at.at[axis]++) {
            tern_array_move(to, at.at, from, at.at);
        }
        return;
    }
    const float no_scale = 1;
    const float *scales = from->scales ? from->scales + scale_index(from, at.at) : &no_scale;
    int64_t scale_stride = from->scales && from->scale_axis == axis ? from->scale_stride : 0;
    if (to->type == TERN_FLOAT32 && from->type == TERN_FLOAT32) {
        char *target = (char *)to->data + to_offset * 4;
        const char *source = (const char *)from->data + from_offset * 4;
        if (to_stride == 1 && from_stride == 1 && !scale_stride) { /* Constant strides let it be vectorised. */
            scale_floats(target, 1, source, 1, &(float){*scales}, 0, length);
        } else {
            scale_floats(target, to_stride, source, from_stride, scales, scale_stride, length);
        }
    } else if (to->type == TERN_FLOAT32 && from->type == TERN_INT8) {
        float *target = (float *)to->data + to_offset;
        const int8_t *source = (const int8_t *)from->data + from_offset;
        for (int64_t i = 0; i < length; i++) {
            target[i * to_stride] = (float)source[i * from_stride] * scales[i * scale_stride];
        }
    } else if (to->type == TERN_INT8 && from->type == TERN_INT8) {
        int8_t *target = (int8_t *)to->data + to_offset;
        const int8_t *source = (const int8_t *)from->data + from_offset;
        for (int64_t i = 0; i < length; i++) {
            target[i * to_stride] = source[i * from_stride];
        }
    } else if (tern_array_is_real(from)) {
        for (int64_t i = 0; i < length; i++) {
            tern_store_real(to->type, to->data, to_offset + i * to_stride,
                            tern_load_real(from->type, from->data, from_offset + i * from_stride) *
                                scales[i * scale_stride]);
        }
    } else {
        for (int64_t i = 0; i < length; i++) {
            tern_store_integer(to->type, to->data, to_offset + i * to_stride,
                               tern_load_integer(from->type, from->data, from_offset + i * from_stride));
        }
    }
}

void tern_array_copy(const tern_array *to, const tern_array *from) {
    tern_shape lines = to->view.shape;
    int64_t elements = tern_shape_elements(&lines);
    int64_t size = (int64_t)tern_type_size(to->type);
    if (elements == 0) {
        return;
    }
    bool needs_no_conversion = to->type == from->type && !from->scales;
    if (needs_no_conversion && tern_view_is_dense(&to->view, TERN_ROW_MAJOR) &&
        tern_view_is_dense(&from->view, TERN_ROW_MAJOR)) {
        memmove((char *)to->data + to->view.offset * size, (char *)from->data + from->view.offset * size,
                (size_t)(elements * size));
    } else if (elements == 1) {
        tern_array_move(to, (tern_index){0}.at, from, (tern_index){0}.at);
    } else {
        int axis = lines.rank - 1;
        while (lines.dims[axis] == 1) {
            axis--;
        }
        lines.dims[axis] = 1;
        TERN_EACH_INDEX (line, &lines) {
            copy_line(to, from, line, axis);
        }
    }
}

tern_array tern_array_permute(const tern_array *array, tern_order order) {
    tern_array result = *array;
    result.view = tern_view_permute(&array->view, order);
    for (int axis = 0; axis < array->view.shape.rank; axis++) {
        if (order.axes[axis] == array->scale_axis) {
            result.scale_axis = axis;
        }
    }
    return result;
}

tern_array tern_array_slice(const tern_array *array, int axis, int64_t start, int64_t length, int64_t step) {
    tern_array result = *array;
    result.view = tern_view_slice(&array->view, axis, start, length);
    result.view.strides[axis] *= step;
    if (array->scales && array->scale_axis == axis) {
        result.scales += start * array->scale_stride;
        if (array->zeros) {
            result.zeros += start * array->scale_stride;
        }
        result.scale_stride *= step;
    }
    return result;
}

bool tern_array_fits_device(const tern_array *array, int64_t *overflowing) {
    if (tern_array_is_real(array) || tern_type_highest(array->type) <= INT32_MAX) {
        return true;
    }
    TERN_EACH_INDEX (index, &array->view.shape) {
        *overflowing = tern_array_integer(array, index.at);
        if (*overflowing < INT32_MIN || *overflowing > INT32_MAX) {
            return false;
        }
    }
    return true;
}
