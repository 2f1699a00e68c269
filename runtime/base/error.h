/* Statuses and their messages. */
#ifndef TERN_BASE_ERROR_H
#define TERN_BASE_ERROR_H

#include "base/util.h"
#include "tern/tern.h"
#include <stdarg.h>

/* Returns from the enclosing function if `call` fails. */
#define TERN_TRY(call)              \
    do {                            \
        tern_status tried = (call); \
        if (tried != TERN_OK)       \
            return tried;           \
    } while (0)

/* Adds to a string, cutting what does not fit. Control characters become '?', since names come from files. */
void tern_append(char *text, size_t capacity, const char *format, ...) TERN_PRINTF(3);
void tern_append_list(char *text, size_t capacity, const char *format, va_list arguments);

/* Fills `error`, which may be NULL. */
void tern_set_error(tern_error *error, tern_status status, const char *format, ...) TERN_PRINTF(3);

/* The same, as an expression whose value is `status`. */
#define tern_fail(error, status, ...) (tern_set_error(error, status, __VA_ARGS__), (status))

#endif
