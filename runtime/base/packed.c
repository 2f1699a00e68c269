/* Decompresses embedded files, with the LZMA SDK's decoder. Each is laid out so:
 *
 *     | LZMA properties | size field | LZMA stream | '1' | unpacked size | newline |
 *           5 bytes        8 bytes                          9 digits
 *
 * The size field is not read. */
#include "base/packed.h"

#include "base/table.h"
#include <LzmaDec.h>
#include <stdlib.h>

enum { HEADER_BYTES = 13, SIZE_DIGITS = 9 };

/* The decoder's tables come from the job's pool. */
typedef struct allocator {
    ISzAlloc functions;
    tern_job *job;
} allocator;

static void *allocate(void *self, size_t size) {
    return tern_allocate(((allocator *)self)->job, (int64_t)size, 1);
}

static void leave_to_pool(void *self, void *memory) {
    (void)self;
    (void)memory;
}

tern_bytes tern_unpack(tern_job *job, const tern_packed *packed) {
    const char *size_text = (const char *)packed->end - 1 - SIZE_DIGITS;
    size_t expected = strtoul(size_text, NULL, 10);
    size_t size = expected;
    size_t packed_size = (size_t)(packed->end - packed->begin) - HEADER_BYTES;
    uint8_t *data = TERN_NEW(job, uint8_t, (int64_t)size + 1);
    allocator pool = {{allocate, leave_to_pool}, job};
    ELzmaStatus status;
    SRes result = LzmaDecode(data, &size, packed->begin + HEADER_BYTES, &packed_size, packed->begin, LZMA_PROPS_SIZE,
                             LZMA_FINISH_END, &status, &pool.functions);
    if (result != SZ_OK || size != expected) {
        tern_stop(job, TERN_INTERNAL_ERROR, "the GPU code in this program is damaged");
    }
    return (tern_bytes){data, size};
}

uint64_t tern_hash_packed(uint64_t hash, const tern_packed *packed) {
    return tern_hash(hash, packed->begin, (size_t)(packed->end - packed->begin));
}
