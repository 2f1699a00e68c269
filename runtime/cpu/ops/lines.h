/* Gapless tensors as lines along one axis: [outer, length, inner], where a line's elements are `inner` apart. */
#ifndef TERN_CPU_OPS_LINES_H
#define TERN_CPU_OPS_LINES_H

#include "cpu/task.h"

typedef struct tern_lines {
    int64_t outer;
    int64_t length;
    int64_t inner;
} tern_lines;

/* The lines of the first input, along the step's axis. The outputs have the same `outer` and `inner`. */
static inline tern_lines tern_cpu_lines(const tern_cpu_task *task) {
    const tern_view *view = in_view(task, 0);
    int axis = tern_op_axis(task->step.op, &task->step.params);
    int64_t length = view->shape.dims[axis];
    int64_t inner = length > 1 ? view->strides[axis] : 1;
    return (tern_lines){tern_shape_elements(&view->shape) / length / inner, length, inner};
}

/* Where a line starts, in a tensor whose lines have `length` elements. */
static inline int64_t tern_line_start(const tern_lines *lines, int64_t line, int64_t length) {
    int64_t outer = line / lines->inner;
    int64_t inner = line % lines->inner;
    return outer * length * lines->inner + inner;
}

/* An unsigned integer that sorts as the value does. NaN is the largest, and the two zeros are equal. */
static inline uint32_t tern_sort_key(const float *value, bool is_integer) {
    uint32_t bits = (uint32_t)*tern_cpu_integers(value);
    const uint32_t sign = 1U << 31;
    const uint32_t infinity = 0x7f800000U;
    uint32_t magnitude = bits & ~sign;
    if (is_integer) {
        return bits ^ sign;
    }
    if (magnitude > infinity) {
        return UINT32_MAX;
    }
    return bits & sign ? sign - magnitude : sign + magnitude;
}

#endif
