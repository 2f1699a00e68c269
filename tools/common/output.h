/* Printing, writing files and giving up. The commands end at their first failure, and leave their memory to exit(). */
#ifndef TERN_COMMON_OUTPUT_H
#define TERN_COMMON_OUTPUT_H

#include "base/error.h"
#include <stdio.h>

enum { EXIT_FAILED = 1, EXIT_BAD_USAGE, EXIT_MODEL_REFUSED, EXIT_BACKEND_UNAVAILABLE };

_Noreturn void quit(int exit_status, const char *format, ...) TERN_PRINTF(2);

/* Quits with the error's message unless the status is TERN_OK. */
void check(tern_status status, const tern_error *error);

/* These two quit if memory runs out, so they never give NULL. allocate() zeroes its memory. */
void *allocate(size_t count, size_t size);
char *format_text(const char *format, ...) TERN_PRINTF(1);

/* Prints a name or a label, which may hold any bytes, with control characters replaced. Returns the characters
 * printed. */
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
    char *target;         /* The path with links resolved, or NULL if the file is written in place. */
    char *temporary_path; /* What is renamed to `target` at the end. */
} new_file;

void make_folders(const char *path);
new_file begin_file(const char *path);
void finish_file(new_file file);

/* Deletes the regular file that a path leads to. A symbolic link to it stays, so that the next write follows it. */
void withdraw_file(const char *path);

#endif
