/* Digests by XXH3. Each part is hashed by itself, and then together with the digest so far. */
#include "base/digest.h"

#include <stdlib.h>

#define XXH_INLINE_ALL
#define XXH_NO_STREAM
#define XXH_NO_INLINE_HINTS 0
#include <xxhash.h>

enum { LEAST_REMEMBERED_BYTES = 4096 };

static __attribute__((noinline)) tern_digest hash(const void *data, size_t size) {
    XXH128_hash_t result = XXH3_128bits(data, size);
    return (tern_digest){result.low64, result.high64};
}

static void append(tern_digest *digest, tern_digest part) {
    tern_digest both[] = {*digest, part};
    *digest = hash(both, sizeof both);
}

void tern_digest_bytes(tern_digest *digest, const void *data, size_t size) {
    append(digest, hash(data, size));
}

void tern_digest_number(tern_digest *digest, int64_t number) {
    append(digest, (tern_digest){.low = (uint64_t)number});
}

void tern_digest_view(tern_digest *digest, const tern_view *view) {
    int64_t axes[TERN_MAX_RANK][2] = {0};
    for (int axis = 0; axis < view->shape.rank; axis++) {
        int64_t length = view->shape.dims[axis];
        axes[axis][0] = length;
        axes[axis][1] = length > 1 ? view->strides[axis] : 0;
    }
    tern_digest_bytes(digest, axes, (size_t)view->shape.rank * sizeof axes[0]);
}

/* Returns whether the bytes had to be read. */
static bool add_span(tern_digester *digester, tern_digest *digest, tern_bytes span) {
    typedef struct known_span {
        tern_bytes span;
        tern_digest digest;
    } known_span;

    if (span.size < LEAST_REMEMBERED_BYTES) {
        tern_digest_bytes(digest, span.data, span.size);
        return false;
    }
    known_span *known = tern_table_get(&digester->known, &span, sizeof span);
    bool is_new = known == NULL;
    if (is_new) {
        known = TERN_NEW(digester->job, known_span, 1);
        *known = (known_span){span, hash(span.data, span.size)};
        tern_table_add(digester->job, &digester->known, &known->span, sizeof known->span, known);
    }
    append(digest, known->digest);
    return is_new;
}

static int axis_with_widest_stride(const tern_view *view) {
    int widest = -1;
    for (int axis = 0; axis < view->shape.rank; axis++) {
        bool is_wider = widest < 0 || llabs(view->strides[axis]) > llabs(view->strides[widest]);
        if (view->shape.dims[axis] > 1 && is_wider) {
            widest = axis;
        }
    }
    return widest;
}

/* Adds all the bytes from a view's lowest element to its highest. A view that skips most of those is taken apart first,
 * so that the work stays in proportion to its elements. Returns whether a large span was read. */
static bool add_elements(tern_digester *digester, tern_digest *digest, const void *data, tern_type type,
                         const tern_view *view) {
    enum { MOST_SPANNED_PER_ELEMENT = 8 };
    int64_t elements = tern_shape_elements(&view->shape);
    if (elements == 0) {
        return false;
    }
    int64_t begin;
    int64_t end;
    tern_view_span(view, &begin, &end);
    if (end - begin <= MOST_SPANNED_PER_ELEMENT * elements) {
        int64_t size = (int64_t)tern_type_size(type);
        tern_bytes span = {(const uint8_t *)data + begin * size, (size_t)((end - begin) * size)};
        return add_span(digester, digest, span);
    }
    int axis = axis_with_widest_stride(view);
    for (int64_t i = 0; i < view->shape.dims[axis]; i++) {
        tern_view slice = tern_view_slice(view, axis, i, 1);
        add_elements(digester, digest, data, type, &slice);
    }
    return true;
}

/* Adds an array's scales or its zero points, which may be NULL. */
static void add_list(tern_digester *digester, tern_digest *digest, const tern_array *array, const float *list) {
    tern_digest_number(digest, list != NULL);
    if (!list) {
        return;
    }
    int64_t count = array->scale_axis < 0 ? 1 : array->view.shape.dims[array->scale_axis];
    tern_view view = {TERN_SHAPE(count), {array->scale_stride}, 0};
    tern_digest_number(digest, array->scale_axis);
    tern_digest_view(digest, &view);
    add_elements(digester, digest, list, TERN_FLOAT32, &view);
}

void tern_digest_array(tern_digester *digester, tern_digest *digest, const tern_array *array) {
    tern_digest_number(digest, array->type);
    tern_digest_view(digest, &array->view);
    if (add_elements(digester, digest, array->data, array->type, &array->view)) {
        tern_file_forget(array->mapped); /* Otherwise the whole file would be in memory beside its packed form. */
    }
    add_list(digester, digest, array, array->scales);
    add_list(digester, digest, array, array->zeros);
}
