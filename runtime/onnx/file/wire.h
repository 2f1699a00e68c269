/* Reading protobuf messages in place, by field number, on nanopb's stream decoder. Bad bytes stop the job. */
#ifndef TERN_ONNX_FILE_WIRE_H
#define TERN_ONNX_FILE_WIRE_H

#include "base/file.h"
#include "base/job.h"

/* Whether the message's own fields are well formed and end with it. */
bool tern_wire_is_whole(tern_bytes message);

/* A nested message or a string. Its `data` is NULL if it is absent, and it then reads as an empty message. */
tern_bytes tern_wire_bytes(tern_job *job, tern_bytes message, uint32_t number);

/* A copy of a string field, or "" if it is absent. */
const char *tern_wire_text(tern_job *job, tern_bytes message, uint32_t number);

/* A varint field, or `absent`. */
int64_t tern_wire_integer(tern_job *job, tern_bytes message, uint32_t number, int64_t absent);

/* How often a field occurs. It stops counting past `most`. */
int tern_wire_count(tern_job *job, tern_bytes message, uint32_t number, int most);

/* Repeated fields, packed or not. */
tern_bytes *tern_wire_messages(tern_job *job, tern_bytes message, uint32_t number, int *count);
const char **tern_wire_texts(tern_job *job, tern_bytes message, uint32_t number, int *count);
int64_t *tern_wire_integers(tern_job *job, tern_bytes message, uint32_t number, int *count);

/* The bytes of repeated floats or doubles, in place if they are packed. */
tern_bytes tern_wire_fixed(tern_job *job, tern_bytes message, uint32_t number);

#endif
