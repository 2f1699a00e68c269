/* Shapes, and iterating over their indices. */
#ifndef TERN_BASE_SHAPE_H
#define TERN_BASE_SHAPE_H

#include "base/util.h"
#include "tern/tern.h"

/* GPU kernels index with 32 bits. */
#define TERN_MAX_ELEMENTS INT32_MAX

#define TERN_SHAPE(...) ((tern_shape){TERN_COUNT(((int64_t[]){__VA_ARGS__})), {__VA_ARGS__}})

bool tern_shape_equal(const tern_shape *a, const tern_shape *b);

/* Whether the rank is valid, no dimension is negative and their product, without zeros, is within the limit. */
bool tern_shape_fits(const tern_shape *shape);

/* The product of dimensions `begin` to `end - 1`. */
int64_t tern_shape_product(const tern_shape *shape, int begin, int end);

/* The axis of `to` that is `axis` of `from`, when the same elements are reshaped; or -1 if it is split or merged. */
int tern_shape_kept_axis(const tern_shape *from, int axis, const tern_shape *to);

/* The shape in which a list of numbers fills a declared one. The last open axis takes what the others leave, and any
 * other is 1. One number fits any shape, and stands for all. Fails if the count does not fit. */
bool tern_shape_for_list(const tern_shape *declared, int64_t count, tern_shape *shape);

/* As in "1x3x?x?", for messages: pass `tern_shape_text(shape).text` straight to the printing call. */
typedef struct tern_shape_string {
    char text[TERN_MAX_RANK * 21];
} tern_shape_string;
tern_shape_string tern_shape_text(const tern_shape *shape);

typedef struct tern_index {
    int64_t at[TERN_MAX_RANK];
    bool valid;
} tern_index;

/* The index at a row-major position; not valid past the end. */
tern_index tern_index_at(const tern_shape *shape, int64_t position);

/* Advances like an odometer, with the last axis fastest. */
static inline void tern_index_next(tern_index *index, const tern_shape *shape) {
    for (int axis = shape->rank - 1; axis >= 0; axis--) {
        index->at[axis]++;
        if (index->at[axis] < shape->dims[axis]) {
            return;
        }
        index->at[axis] = 0;
    }
    index->valid = false;
}

/* Loops over every index of a shape, in row-major order. */
/* NOLINTBEGIN(bugprone-macro-parentheses): `index` is a declaration. */
#define TERN_EACH_INDEX(index, shape) \
    for (tern_index index = tern_index_at(shape, 0); index.valid; tern_index_next(&index, shape))
/* NOLINTEND(bugprone-macro-parentheses) */

#endif
