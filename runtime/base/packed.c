#include "base/packed.h"

#include "base/table.h"
#include <string.h>

enum { TRAILER = 8 }; /* The checksum and the size. */

/* stb's, built by cmake/dependencies.cmake. Returns the size. */
int tern_inflate(char *to, int room, const char *from, int size);

tern_bytes tern_unpack(tern_job *job, const tern_packed *packed) {
    int32_t size;
    memcpy(&size, packed->end - sizeof size, sizeof size);
    char *data = TERN_NEW(job, char, size + 1L);
    if (tern_inflate(data, size, (const char *)packed->begin, (int)(packed->end - packed->begin)) != size)
        tern_stop(job, TERN_INTERNAL_ERROR, "the GPU code in this program is damaged");
    return (tern_bytes){(const uint8_t *)data, (size_t)size};
}

uint64_t tern_hash_packed(uint64_t hash, const tern_packed *packed) {
    return packed->begin ? tern_hash(hash, packed->end - TRAILER, TRAILER) : hash;
}
