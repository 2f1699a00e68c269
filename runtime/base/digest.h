/* 128-bit digests of weights, by which equal ones are recognised wherever they lie. */
#ifndef TERN_BASE_DIGEST_H
#define TERN_BASE_DIGEST_H

#include "base/array.h"
#include "base/table.h"

/* Zero is the digest of nothing. */
typedef struct tern_digest {
    uint64_t low, high;
} tern_digest;

/* Remembers the large arrays that it has read, so that weights which many steps use are read once. Set only `job`.
 * The arrays must stay unchanged while it is used. */
typedef struct tern_digester {
    tern_job *job;
    tern_table known;
} tern_digester;

/* Each of these adds to a digest. */
void tern_digest_bytes(tern_digest *digest, const void *data, size_t size);
void tern_digest_number(tern_digest *digest, int64_t number);

/* Covers the shape and the strides, but not the offset. */
void tern_digest_view(tern_digest *digest, const tern_view *view);

/* Covers the type, the layout, the elements, and any pending scales and zero points. */
void tern_digest_array(tern_digester *digester, tern_digest *digest, const tern_array *array);

#endif
