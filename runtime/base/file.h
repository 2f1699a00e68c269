/* Read-only mappings of whole files. */
#ifndef TERN_BASE_FILE_H
#define TERN_BASE_FILE_H

#include "base/error.h"

typedef struct tern_bytes {
    const uint8_t *data;
    size_t size;
} tern_bytes;

tern_status tern_file_map(const char *path, tern_bytes *file, tern_error *error);
void tern_file_unmap(tern_bytes file);

/* As tern_file_map(), into memory that the caller frees. */
tern_status tern_file_copy(const char *path, tern_bytes *file, tern_error *error);

/* Takes part of a mapping out of the process's memory, until it is next read. */
void tern_file_forget(tern_bytes part);

/* Reads the start of a file, such as one of the kernel's, which cannot be mapped. Returns how many bytes, or 0. */
size_t tern_file_read(const char *path, void *buffer, size_t room);

#endif
