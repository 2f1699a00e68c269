/* Changes one field of a protobuf message and mends the lengths around it, so that most mutants get past decoding. */
#include "fuzz.h"
#include <pb_decode.h>
#include <stdlib.h>
#include <string.h>

enum { VARINT_BYTES = 10, MOST_FIELDS = 256, MOST_DEPTH = 12 };

/* Offsets in its message: the tag, then any length, then the payload. */
typedef struct field {
    size_t begin, tag_end, payload, end;
    pb_wire_type_t type;
} field;

static size_t below(unsigned *seed, size_t bound) {
    return (size_t)rand_r(seed) % bound;
}

/* Returns 0 unless the bytes are a whole message. */
static size_t list_fields(const uint8_t *data, size_t size, field *fields) {
    size_t count = 0;
    for (pb_istream_t stream = pb_istream_from_buffer(data, size); stream.bytes_left && count < MOST_FIELDS; count++) {
        field *f = &fields[count];
        uint32_t number;
        uint32_t length;
        bool ended;
        f->begin = size - stream.bytes_left;
        if (!pb_decode_tag(&stream, &f->type, &number, &ended) || !number) {
            return 0;
        }
        f->tag_end = size - stream.bytes_left;
        if (f->type == PB_WT_STRING && !pb_decode_varint32(&stream, &length)) {
            return 0;
        }
        f->payload = size - stream.bytes_left;
        if (!(f->type == PB_WT_STRING ? pb_read(&stream, NULL, length) : pb_skip_field(&stream, f->type))) {
            return 0;
        }
        f->end = size - stream.bytes_left;
    }
    return count;
}

static size_t write_varint(uint8_t *to, uint64_t number) {
    size_t size = 0;
    for (; number > 127; number >>= 7) {
        to[size++] = (uint8_t)(number | 128);
    }
    to[size] = (uint8_t)number;
    return size + 1;
}

/* Small, or beside a power of two. */
static uint64_t awkward_number(unsigned *seed) {
    static const int powers[] = {7, 10, 15, 16, 20, 24, 30, 31, 31, 32, 62, 63};
    if (below(seed, 3)) {
        return below(seed, 2) ? below(seed, 4) : below(seed, 32) - 4;
    }
    uint64_t number = (1ULL << powers[below(seed, TERN_COUNT(powers))]) + below(seed, 3) - 1;
    return below(seed, 4) ? number : -number;
}

static size_t mutate(uint8_t *data, size_t size, size_t room, int depth, unsigned *seed);

/* Writes what follows the field's tag in the mutant. */
static size_t mutate_value(uint8_t *to, size_t room, const uint8_t *data, field f, int depth, unsigned *seed) {
    if (f.type == PB_WT_VARINT) {
        return write_varint(to, awkward_number(seed));
    }
    size_t size = f.end - f.payload;
    uint8_t *payload = memcpy(to + VARINT_BYTES, data + f.payload, size);
    if (f.type == PB_WT_STRING) {
        size = mutate(payload, size, room - VARINT_BYTES, depth + 1, seed);
    } else {
        LLVMFuzzerMutate(payload, size, size);
    }
    size_t prefix = f.type == PB_WT_STRING ? write_varint(to, size) : 0;
    memmove(to + prefix, payload, size);
    return prefix + size;
}

static size_t mutate_bytes(uint8_t *data, size_t size, size_t room, unsigned *seed) {
    uint64_t number = awkward_number(seed);
    if (size == 0 || size % sizeof number || below(seed, 2)) {
        return LLVMFuzzerMutate(data, size, room);
    }
    memcpy(data + below(seed, size / sizeof number) * sizeof number, &number, sizeof number);
    return size;
}

static size_t mutate(uint8_t *data, size_t size, size_t room, int depth, unsigned *seed) {
    field fields[MOST_FIELDS];
    size_t count = depth < MOST_DEPTH && below(seed, 50) ? list_fields(data, size, fields) : 0;
    if (!count || room - size <= 2 * (size_t)VARINT_BYTES) {
        return mutate_bytes(data, size, room, seed);
    }
    field f = fields[below(seed, count)];
    field other = fields[below(seed, count)];
    if (other.end - other.begin > f.end - f.begin) {
        f = other; /* Larger fields have more to change. */
    }

    size_t choice = below(seed, 16);
    size_t length = 0;
    size_t rest = size - (f.end - f.begin);
    uint8_t *mutant = malloc(room);
    if (choice > 0) { /* Else it is dropped. */
        length = f.tag_end - f.begin;
        memcpy(mutant, data + f.begin, length);
        length += mutate_value(mutant + length, room - rest - length, data, f, depth, seed);
    }
    if (choice == 1 && size + length <= room) { /* The original stays too. */
        f.begin = f.end;
        rest = size;
    }
    memmove(data + f.begin + length, data + f.end, size - f.end);
    memcpy(data + f.begin, mutant, length);
    free(mutant);
    return rest + length;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed) {
    return mutate(data, size, room, 0, &seed);
}
