/* Reads the protobuf wire format. A message is a run of fields, each a tag and a payload:
 *
 *     tag (number << 3 | type)     varint                      an integer
 *                                  4 or 8 bytes                a float or a double
 *                                  varint length, then bytes   a string, a message or a packed list
 *
 * Nothing is indexed: each look-up scans the message from its start, skipping the fields that have other numbers. */
#include "onnx/file/wire.h"

#include <pb_decode.h>
#include <string.h>

typedef struct field {
    uint32_t number;
    pb_wire_type_t type;
    tern_bytes payload; /* For a lone varint, its own bytes, so that it reads as a packed list of one. */
} field;

/* For a stream over a buffer, nanopb keeps the address of the next byte in `state`. */
static const uint8_t *position(const pb_istream_t *stream) {
    return stream->state;
}

/* Reads the next field, whatever its number. Fails if it is malformed or cut short. */
static bool read_field(pb_istream_t *stream, field *result) {
    bool end;
    if (!pb_decode_tag(stream, &result->type, &result->number, &end) || result->number == 0) {
        return false;
    }
    uint64_t length = 0;
    if (result->type == PB_WT_STRING && (!pb_decode_varint(stream, &length) || length > stream->bytes_left)) {
        return false;
    }
    const uint8_t *start = position(stream);
    bool skipped = result->type == PB_WT_STRING ? pb_read(stream, NULL, length) : pb_skip_field(stream, result->type);
    if (!skipped) {
        return false;
    }
    result->payload = (tern_bytes){start, (size_t)(position(stream) - start)};
    return true;
}

static pb_istream_t open_stream(tern_bytes bytes) {
    return pb_istream_from_buffer(bytes.data, bytes.size);
}

bool tern_wire_is_whole(tern_bytes message) {
    field ignored;
    for (pb_istream_t stream = open_stream(message); stream.bytes_left;) {
        if (!read_field(&stream, &ignored)) {
            return false;
        }
    }
    return true;
}

static _Noreturn void refuse_damaged(tern_job *job) {
    tern_refuse(job, "the file is damaged: part of it is not valid ONNX; export or copy it again, in binary mode");
}

/* Advances past the next field with this number. At the end of the message, it returns false and leaves `payload`
 * alone. */
static bool next_field(tern_job *job, pb_istream_t *stream, uint32_t number, tern_bytes *payload) {
    while (stream->bytes_left) {
        field found;
        if (!read_field(stream, &found)) {
            refuse_damaged(job);
        }
        if (found.number != number) {
            continue;
        }
        *payload = found.payload;
        return true;
    }
    return false;
}

/* If the field is repeated, the last occurrence wins. */
tern_bytes tern_wire_bytes(tern_job *job, tern_bytes message, uint32_t number) {
    tern_bytes last = {0};
    for (pb_istream_t stream = open_stream(message); next_field(job, &stream, number, &last);) {
        continue;
    }
    return last;
}

static const char *copy_text(tern_job *job, tern_bytes text) {
    return text.size ? tern_copy_text(job, (const char *)text.data, text.size) : "";
}

const char *tern_wire_text(tern_job *job, tern_bytes message, uint32_t number) {
    return copy_text(job, tern_wire_bytes(job, message, number));
}

static int64_t read_integer(tern_job *job, pb_istream_t *stream) {
    uint64_t value;
    if (!pb_decode_varint(stream, &value)) {
        refuse_damaged(job);
    }
    return (int64_t)value;
}

int64_t tern_wire_integer(tern_job *job, tern_bytes message, uint32_t number, int64_t absent) {
    pb_istream_t stream = open_stream(tern_wire_bytes(job, message, number));
    return stream.bytes_left ? read_integer(job, &stream) : absent;
}

int tern_wire_count(tern_job *job, tern_bytes message, uint32_t number, int most) {
    int count = 0;
    tern_bytes payload;
    for (pb_istream_t stream = open_stream(message); count <= most && next_field(job, &stream, number, &payload);) {
        count++;
    }
    return count;
}

tern_bytes *tern_wire_messages(tern_job *job, tern_bytes message, uint32_t number, int *count) {
    tern_bytes *list = NULL;
    tern_bytes payload;
    *count = 0;
    for (pb_istream_t stream = open_stream(message); next_field(job, &stream, number, &payload);) {
        TERN_PUSH(job, list, *count) = payload;
    }
    return list;
}

const char **tern_wire_texts(tern_job *job, tern_bytes message, uint32_t number, int *count) {
    const char **list = NULL;
    tern_bytes payload;
    *count = 0;
    for (pb_istream_t stream = open_stream(message); next_field(job, &stream, number, &payload);) {
        TERN_PUSH(job, list, *count) = copy_text(job, payload);
    }
    return list;
}

int64_t *tern_wire_integers(tern_job *job, tern_bytes message, uint32_t number, int *count) {
    int64_t *list = NULL;
    tern_bytes payload;
    *count = 0;
    for (pb_istream_t stream = open_stream(message); next_field(job, &stream, number, &payload);) {
        for (pb_istream_t packed = open_stream(payload); packed.bytes_left;) {
            TERN_PUSH(job, list, *count) = read_integer(job, &packed);
        }
    }
    return list;
}

tern_bytes tern_wire_fixed(tern_job *job, tern_bytes message, uint32_t number) {
    tern_bytes payload = {0};
    size_t total = 0;
    for (pb_istream_t stream = open_stream(message); next_field(job, &stream, number, &payload);) {
        total += payload.size;
    }
    if (total == payload.size) { /* It is all in one field, so it needs no copy. */
        return payload;
    }
    uint8_t *joined = TERN_NEW(job, uint8_t, (int64_t)total);
    uint8_t *next = joined;
    for (pb_istream_t stream = open_stream(message); next_field(job, &stream, number, &payload); next += payload.size) {
        memcpy(next, payload.data, payload.size);
    }
    return (tern_bytes){joined, total};
}
