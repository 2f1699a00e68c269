/* Tensors in host memory: constants, the reference's operands, and data on its way in or out. */
#ifndef TERN_BASE_ARRAY_H
#define TERN_BASE_ARRAY_H

#include "base/file.h"
#include "base/type.h"
#include "base/view.h"

typedef struct tern_array {
    tern_type type; /* As stored. */
    void *data;     /* May be unaligned and read-only, as weights in a mapped file are. */
    tern_view view;
    /* With `scales`, an element is worth (stored - zero) * scale, which is applied only when it is read.
     * Both lists run along `scale_axis`, or hold one value if that is -1. `zeros` may be NULL. */
    const float *scales;
    const float *zeros;
    int scale_axis;
    int64_t scale_stride; /* Between neighbours in those lists. */
    tern_bytes mapped;    /* The part of a mapped file that it came from, if any. */
} tern_array;

tern_array tern_array_dense(tern_type type, const void *data, const tern_shape *shape);

static inline bool tern_array_is_real(const tern_array *array) {
    return array->scales || tern_type_is_real(array->type);
}

double tern_array_real(const tern_array *array, const int64_t *at);
int64_t tern_array_integer(const tern_array *array, const int64_t *at);
void tern_array_set_real(const tern_array *array, const int64_t *at, double value);
void tern_array_set_integer(const tern_array *array, const int64_t *at, int64_t value);

/* Moves one element between arrays that are both real or both integer. */
void tern_array_move(const tern_array *to, const int64_t *to_at, const tern_array *from, const int64_t *from_at);

/* Moves every element between two such arrays of one shape. Quickest when `to` has its last axis innermost. */
void tern_array_copy(const tern_array *to, const tern_array *from);

tern_array tern_array_permute(const tern_array *array, tern_order order);

tern_array tern_array_slice(const tern_array *array, int axis, int64_t start, int64_t length, int64_t step);

/* Whether all integers fit 32 bits; if not, `overflowing` is the first that does not. */
bool tern_array_fits_device(const tern_array *array, int64_t *overflowing);

#endif
