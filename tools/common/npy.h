/* NumPy's .npy files. */
#ifndef TERN_COMMON_NPY_H
#define TERN_COMMON_NPY_H

#include "base/array.h"
#include "base/file.h"

/* The array points into the file. A failure's message is a predicate, such as "is truncated", to follow the file's
 * name. */
tern_status parse_npy(tern_bytes file, tern_array *array, tern_error *error);

/* Quits on a failure. The file stays mapped, and the array points into it. */
tern_array read_npy(const char *path);

/* `data` is dense and row-major. NumPy has no bfloat16, so that is written as float32. */
void write_npy(const char *path, tern_type type, const tern_shape *shape, const void *data);

#endif
