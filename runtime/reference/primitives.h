/* What the reference's files share: a function for each primitive, and helpers for indexing. graph/primitive.h gives
 * each primitive's operands. `out` is an array, with an entry for each output. */
#ifndef TERN_REFERENCE_PRIMITIVES_H
#define TERN_REFERENCE_PRIMITIVES_H

#include "base/array.h"
#include "graph/primitive.h"

typedef void tern_reference(const tern_params *params, const tern_array *const *in, const tern_array *out);

#define TERN_DECLARE(NAME, name) tern_reference tern_reference_##name;
TERN_PRIMITIVES(TERN_DECLARE)
#undef TERN_DECLARE

/* Applies a map's function, or an activation, to reals. It ignores the arguments that the function does not take. */
double tern_reference_real_function(tern_function function, double a, double b, double c);

/* Bilinear interpolation in one plane of an image, which is 0 outside. */
double tern_reference_bilinear(const tern_array *image, int64_t n, int64_t c, float y, float x);

/* An index, as in AT(n, c, y, x). Any further axes are 0. */
#define AT(...) ((const int64_t[TERN_MAX_RANK]){__VA_ARGS__})

/* The axes of an image. In a loop over its two spatial axes, AXIS_H + axis is the height and then the width. */
enum { AXIS_N, AXIS_C, AXIS_H, AXIS_W };

static inline int64_t dim(const tern_array *array, int axis) {
    return array->view.shape.dims[axis];
}

#endif
