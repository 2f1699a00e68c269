/* Primitives that work along one axis: reductions, scans, softmax, normalisation, top-k, gather and scatter. A line
 * is the elements that differ only along that axis. Softmax subtracts the line's maximum, the variance takes two
 * passes, and top-k is a selection sort. */
#include "reference/primitives.h"

#include <math.h>

/* The starts of all lines along an axis. */
static tern_shape lines_of(const tern_array *array, int axis) {
    tern_shape lines = array->view.shape;
    lines.dims[axis] = 1;
    return lines;
}

static tern_index with_position(tern_index index, int axis, int64_t position) {
    index.at[axis] = position;
    return index;
}

static double real_at(const tern_array *array, tern_index line, int axis, int64_t position) {
    return tern_array_real(array, with_position(line, axis, position).at);
}

/* An element, or a running result. The member that matches the array's kind is the one that counts. */
typedef struct number {
    double real;
    int64_t integer;
} number;

static number load(const tern_array *array, tern_index index) {
    return tern_array_is_real(array) ? (number){.real = tern_array_real(array, index.at)}
                                     : (number){.integer = tern_array_integer(array, index.at)};
}

static void store(const tern_array *array, tern_index index, number value) {
    if (tern_array_is_real(array)) {
        tern_array_set_real(array, index.at, value.real);
    } else {
        tern_array_set_integer(array, index.at, value.integer);
    }
}

/* Works on both members, so that it need not know the kind. Integers wrap, and a NaN wins a maximum or a minimum. */
static number combine(tern_reduction kind, number a, number b) {
    uint64_t x = (uint64_t)a.integer;
    uint64_t y = (uint64_t)b.integer;
    switch (kind) {
    case TERN_REDUCE_PRODUCT:
        return (number){a.real * b.real, (int64_t)(x * y)};
    case TERN_REDUCE_MAX:
        return (number){a.real > b.real || isnan(a.real) ? a.real : b.real, tern_max(a.integer, b.integer)};
    case TERN_REDUCE_MIN:
        return (number){a.real < b.real || isnan(a.real) ? a.real : b.real, tern_min(a.integer, b.integer)};
    case TERN_REDUCE_NONE:
        return b;
    default:
        return (number){a.real + b.real, (int64_t)(x + y)};
    }
}

static number identity(tern_reduction kind) {
    if (kind == TERN_REDUCE_MAX) {
        return (number){-INFINITY, INT64_MIN};
    }
    if (kind == TERN_REDUCE_MIN) {
        return (number){INFINITY, INT64_MAX};
    }
    return kind == TERN_REDUCE_PRODUCT ? (number){1, 1} : (number){0, 0};
}

/* NaN counts as the largest. The unused members are both 0, so they decide nothing. */
static bool exceeds(number a, number b) {
    return a.real > b.real || (isnan(a.real) && !isnan(b.real)) || a.integer > b.integer;
}

/* Whether position `a` of a line ranks before position `b`. Of equal elements, the earlier ranks first. */
static bool precedes(const tern_array *x, tern_index line, int axis, bool largest, int64_t a, int64_t b) {
    number first = load(x, with_position(line, axis, a));
    number second = load(x, with_position(line, axis, b));
    if (exceeds(first, second)) {
        return largest;
    }
    return exceeds(second, first) ? !largest : a < b;
}

/* The best position that ranks after `previous`, or the best of all if that is -1. */
static int64_t next_in_rank(const tern_array *x, tern_index line, int axis, bool largest, int64_t previous) {
    int64_t best = -1;
    for (int64_t i = 0; i < dim(x, axis); i++) {
        bool is_remaining = previous < 0 || precedes(x, line, axis, largest, previous, i);
        if (is_remaining && (best < 0 || precedes(x, line, axis, largest, i, best))) {
            best = i;
        }
    }
    return best;
}

void tern_reference_reduce(const tern_params *params, const tern_array *const *in, const tern_array *out) {
    tern_reduction kind = params->reduce.kind;
    int axis = params->reduce.axis;
    TERN_EACH_INDEX (line, &out->view.shape) {
        number result = identity(kind);
        if (kind == TERN_REDUCE_ARG_MAX || kind == TERN_REDUCE_ARG_MIN) {
            result.integer = next_in_rank(in[0], line, axis, kind == TERN_REDUCE_ARG_MAX, -1);
        } else {
            for (int64_t i = 0; i < dim(in[0], axis); i++) {
                result = combine(kind, result, load(in[0], with_position(line, axis, i)));
            }
        }
        if (kind == TERN_REDUCE_MEAN) {
            result.real /= (double)dim(in[0], axis);
        }
        store(out, line, result);
    }
}

void tern_reference_scan(const tern_params *params, const tern_array *const *in, const tern_array *out) {
    int axis = params->scan.axis;
    tern_shape lines = lines_of(out, axis);
    TERN_EACH_INDEX (line, &lines) {
        number running = identity(params->scan.kind);
        for (int64_t i = 0; i < dim(out, axis); i++) {
            running = combine(params->scan.kind, running, load(in[0], with_position(line, axis, i)));
            store(out, with_position(line, axis, i), running);
        }
    }
}

void tern_reference_softmax(const tern_params *params, const tern_array *const *in, const tern_array *out) {
    int axis = params->softmax.axis;
    tern_shape lines = lines_of(out, axis);
    TERN_EACH_INDEX (line, &lines) {
        double peak = -INFINITY;
        double sum = 0;
        for (int64_t i = 0; i < dim(out, axis); i++) {
            peak = fmax(peak, real_at(in[0], line, axis, i));
        }
        for (int64_t i = 0; i < dim(out, axis); i++) {
            sum += exp(real_at(in[0], line, axis, i) - peak);
        }
        for (int64_t i = 0; i < dim(out, axis); i++) {
            double logarithm = real_at(in[0], line, axis, i) - peak - log(sum);
            tern_array_set_real(out, with_position(line, axis, i).at,
                                params->softmax.logarithm ? logarithm : exp(logarithm));
        }
    }
}

void tern_reference_normalize(const tern_params *params, const tern_array *const *in, const tern_array *out) {
    int axis = params->normalize.axis;
    int64_t length = dim(out, axis);
    tern_shape lines = lines_of(out, axis);
    TERN_EACH_INDEX (line, &lines) {
        double mean = 0;
        double variance = 0;
        for (int64_t i = 0; i < length && params->normalize.centred; i++) {
            mean += real_at(in[0], line, axis, i) / (double)length;
        }
        for (int64_t i = 0; i < length; i++) {
            variance += pow(real_at(in[0], line, axis, i) - mean, 2) / (double)length;
        }
        for (int64_t i = 0; i < length; i++) {
            double x = (real_at(in[0], line, axis, i) - mean) / sqrt(variance + params->normalize.epsilon);
            if (in[TERN_NORM_SCALE]) {
                x *= tern_array_real(in[TERN_NORM_SCALE], &i);
            }
            if (in[TERN_NORM_SHIFT]) {
                x += tern_array_real(in[TERN_NORM_SHIFT], &i);
            }
            tern_array_set_real(out, with_position(line, axis, i).at, x);
        }
    }
}

void tern_reference_topk(const tern_params *params, const tern_array *const *in, const tern_array *out) {
    int axis = params->topk.axis;
    tern_shape lines = lines_of(out, axis);
    TERN_EACH_INDEX (line, &lines) {
        int64_t best = -1;
        for (int64_t rank = 0; rank < params->topk.k; rank++) {
            best = next_in_rank(in[0], line, axis, params->topk.largest, best);
            store(&out[0], with_position(line, axis, rank), load(in[0], with_position(line, axis, best)));
            tern_array_set_integer(&out[1], with_position(line, axis, rank).at, best);
        }
    }
}

/* Where an index points along `axis` of `data`, which may be out of range. */
static int64_t indexed_position(const tern_array *data, const tern_array *indices, tern_index index, int axis) {
    int64_t position = tern_array_integer(indices, index.at);
    return position < 0 ? position + dim(data, axis) : position;
}

void tern_reference_gather(const tern_params *params, const tern_array *const *in, const tern_array *out) {
    int axis = params->gather.axis;
    TERN_EACH_INDEX (index, &out->view.shape) {
        int64_t position = tern_clamp(indexed_position(in[0], in[1], index, axis), 0, dim(in[0], axis) - 1);
        store(out, index, load(in[0], with_position(index, axis, position)));
    }
}

void tern_reference_scatter(const tern_params *params, const tern_array *const *in, const tern_array *out) {
    int axis = params->scatter.axis;
    tern_array_copy(out, in[0]);
    TERN_EACH_INDEX (index, &in[1]->view.shape) {
        tern_index target = with_position(index, axis, indexed_position(in[0], in[1], index, axis));
        if (target.at[axis] >= 0 && target.at[axis] < dim(out, axis)) {
            store(out, target, combine(params->scatter.kind, load(out, target), load(in[2], index)));
        }
    }
}

void tern_reference_update(const tern_params *params, const tern_array *const *in, const tern_array *out) {
    const int axis = params->update.axis;
    const int64_t size = dim(out, axis);
    for (int result = 0; result < (in[TERN_SECOND_TARGET] ? 2 : 1); result++) {
        tern_array_copy(&out[result], in[tern_target_of_update(result)]);
        TERN_EACH_INDEX (index, &in[TERN_POSITIONS]->view.shape) {
            int64_t position = tern_array_integer(in[TERN_POSITIONS], index.at);
            tern_index to = index;
            to.at[axis] = position < 0 ? position + size : position;
            if (to.at[axis] >= 0 && to.at[axis] < size) {
                tern_array_move(&out[result], to.at, in[tern_rows_of_update(result)], index.at);
            }
        }
    }
}
