/* Names statuses, and formats messages into fixed buffers, replacing control characters so that a name from a file
 * cannot send escape sequences to a terminal. */
#include "base/error.h"

#include <stdio.h>
#include <string.h>

const char *tern_status_name(tern_status status) {
    switch (status) {
    case TERN_OK:
        return "ok";
    case TERN_STILL_RUNNING:
        return "still running";
    case TERN_INVALID_ARGUMENT:
        return "invalid argument";
    case TERN_FILE_ERROR:
        return "file error";
    case TERN_MODEL_REFUSED:
        return "model refused";
    case TERN_BACKEND_UNAVAILABLE:
        return "back end unavailable";
    case TERN_OUT_OF_MEMORY:
        return "out of memory";
    case TERN_RECREATE_ENGINE:
        return "recreate the engine";
    case TERN_RESTART_PROCESS:
        return "restart the process";
    case TERN_INTERNAL_ERROR:
        return "internal error";
    case TERN_WRONG_RESULT:
        return "wrong result";
    case TERN_OUT_OF_RANGE:
        return "integer out of range";
    }
    return "unknown status";
}

void tern_append_list(char *text, size_t capacity, const char *format, va_list arguments) {
    size_t used = strlen(text);
    (void)vsnprintf(text + used, capacity - used, format, arguments);
    for (unsigned char *c = (unsigned char *)text + used; *c; c++) {
        /* In UTF-8, the C1 controls U+0080 to U+009F take two bytes. */
        bool is_c1_control = c[0] == 0xc2 && c[1] >= 0x80 && c[1] < 0xa0;
        if (is_c1_control) {
            c[1] = '?';
        }
        if (is_c1_control || *c < ' ' || *c == 0x7f) {
            *c = '?';
        }
    }
}

void tern_append(char *text, size_t capacity, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    tern_append_list(text, capacity, format, arguments);
    va_end(arguments);
}

void tern_set_error(tern_error *error, tern_status status, const char *format, ...) {
    if (!error) {
        return;
    }
    error->status = status;
    error->message[0] = '\0';
    va_list arguments;
    va_start(arguments, format);
    tern_append_list(error->message, sizeof error->message, format, arguments);
    va_end(arguments);
}
