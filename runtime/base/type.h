/* Element types, and moving single elements between them. Addresses need no alignment. */
#ifndef TERN_BASE_TYPE_H
#define TERN_BASE_TYPE_H

#include "tern/tern.h"

bool tern_type_is_real(tern_type type);

/* What a device holds in place of `type`. */
static inline tern_type tern_device_type(tern_type type) {
    return tern_type_is_real(type) ? TERN_FLOAT32 : TERN_INT32;
}

/* What constants of `type` are computed in. */
static inline tern_type tern_folding_type(tern_type type) {
    if (type == TERN_FLOAT64) {
        return TERN_FLOAT64;
    }
    return tern_type_is_real(type) ? TERN_FLOAT32 : TERN_INT64;
}

/* The range of an integer type. That of uint64 is cut to int64's. */
int64_t tern_type_lowest(tern_type type);
int64_t tern_type_highest(tern_type type);

double tern_load_real(tern_type type, const void *data, int64_t index);
void tern_store_real(tern_type type, void *data, int64_t index, double value);

/* For integer types only. Storing wraps. */
int64_t tern_load_integer(tern_type type, const void *data, int64_t index);
void tern_store_integer(tern_type type, void *data, int64_t index, int64_t value);

#endif
