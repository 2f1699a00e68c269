/* Arithmetic on shapes: counting elements, checking for overflow, following an axis through a reshape, and turning a
 * row-major position into an index. */
#include "base/shape.h"

#include "base/error.h"

int64_t tern_shape_product(const tern_shape *shape, int begin, int end) {
    int64_t product = 1;
    for (int axis = begin; axis < end; axis++) {
        product *= shape->dims[axis];
    }
    return product;
}

int64_t tern_shape_elements(const tern_shape *shape) {
    return shape ? tern_shape_product(shape, 0, shape->rank) : 0;
}

bool tern_shape_equal(const tern_shape *a, const tern_shape *b) {
    if (a->rank != b->rank) {
        return false;
    }
    for (int axis = 0; axis < a->rank; axis++) {
        if (a->dims[axis] != b->dims[axis]) {
            return false;
        }
    }
    return true;
}

bool tern_shape_fits(const tern_shape *shape) {
    if (shape->rank < 0 || shape->rank > TERN_MAX_RANK) {
        return false;
    }
    int64_t product = 1;
    for (int axis = 0; axis < shape->rank; axis++) {
        if (shape->dims[axis] < 0 || shape->dims[axis] > TERN_MAX_ELEMENTS / product) {
            return false;
        }
        product *= tern_max(shape->dims[axis], 1);
    }
    return true;
}

int tern_shape_kept_axis(const tern_shape *from, int axis, const tern_shape *to) {
    int64_t before = tern_shape_product(from, 0, axis);
    for (int candidate = 0; candidate < to->rank; candidate++) {
        if (to->dims[candidate] == from->dims[axis] && tern_shape_product(to, 0, candidate) == before) {
            return candidate;
        }
    }
    return -1;
}

tern_shape_string tern_shape_text(const tern_shape *shape) {
    tern_shape_string result = {""};
    if (shape->rank <= 0) {
        tern_append(result.text, sizeof result.text, shape->rank ? "unknown" : "scalar");
    }
    for (int axis = 0; axis < shape->rank && axis < TERN_MAX_RANK; axis++) {
        const char *separator = axis ? "x" : "";
        if (shape->dims[axis] == TERN_OPEN) {
            tern_append(result.text, sizeof result.text, "%s?", separator);
        } else {
            tern_append(result.text, sizeof result.text, "%s%lld", separator, (long long)shape->dims[axis]);
        }
    }
    return result;
}

tern_index tern_index_at(const tern_shape *shape, int64_t position) {
    tern_index index = {.valid = position < tern_shape_elements(shape)};
    for (int axis = shape->rank - 1; axis >= 0 && index.valid && position; axis--) {
        index.at[axis] = position % shape->dims[axis];
        position /= shape->dims[axis];
    }
    return index;
}

bool tern_shape_for_list(const tern_shape *declared, int64_t count, tern_shape *shape) {
    if (declared->rank == TERN_OPEN) {
        *shape = count == 1 ? (tern_shape){0} : TERN_SHAPE(count);
        return true;
    }
    *shape = *declared;
    int last_open = -1;
    for (int axis = 0; axis < shape->rank; axis++) {
        if (shape->dims[axis] == TERN_OPEN) {
            shape->dims[axis] = 1;
            last_open = axis;
        }
    }
    if (!tern_shape_fits(shape)) {
        return false;
    }
    int64_t fixed = tern_shape_elements(shape);
    if (last_open >= 0 && fixed > 0 && count % fixed == 0) {
        shape->dims[last_open] = count / fixed;
    }
    return count == 1 || count == tern_shape_elements(shape);
}
