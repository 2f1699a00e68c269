/* Printing, writing files and giving up. The commands end at their first failure, and leave their memory to exit(). */
#ifndef TERN_COMMON_OUTPUT_H
#define TERN_COMMON_OUTPUT_H

#include "base/error.h"
#include <stdio.h>

enum { EXIT_FAILED = 1, EXIT_BAD_USAGE, EXIT_MODEL_REFUSED, EXIT_BACKEND_UNAVAILABLE };

_Noreturn void quit(int exit_status, const char *format, ...) TERN_PRINTF(2);

/* Quits with the error's message unless the status is TERN_OK. */
void check(tern_status status, const tern_error *error);

/* Zeroed, and never NULL. */
void *allocate(size_t count, size_t size);
char *format_text(const char *format, ...) TERN_PRINTF(1);

/* For names and labels, which may hold anything. Returns the characters printed. */
int print_text(FILE *file, const char *text);
void print_json_text(FILE *file, const char *text);
void print_json_shape(FILE *file, const tern_shape *shape);

static inline double mebibytes(size_t bytes) {
    return (double)bytes / (1 << 20);
}

/* No output will replace this file, under any of its names. The path may be NULL, or name nothing. */
void protect_input(const char *path);

/* Quits if writing here would replace an input. begin_file() checks too, so this serves to fail before long work. */
void check_output_path(const char *path);

/* A file that takes its name only once it is whole. A link is followed, and a pipe or a device is written in place. */
typedef struct new_file {
    FILE *stream;
    const char *path;
    char *target, *temporary_path; /* NULL if it is written in place. */
} new_file;

void make_folders(const char *path);
new_file begin_file(const char *path);
void finish_file(new_file file);

/* Removes a file's contents, but not a link to it. */
void withdraw_file(const char *path);

#endif
