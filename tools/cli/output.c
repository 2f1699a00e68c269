#include "output.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <wchar.h>
#include <wctype.h>

void quit(int exit_status, const char *format, ...) {
    char message[4096] = "";
    va_list arguments;
    va_start(arguments, format);
    tern_append_list(message, sizeof message, format, arguments);
    va_end(arguments);
    fprintf(stderr, "tern: %s\n", message);
    exit(exit_status);
}

void check(tern_status status, const tern_error *error) {
    switch (status) {
    case TERN_OK: return;
    case TERN_INVALID_ARGUMENT: quit(EXIT_BAD_USAGE, "%s", error->message);
    case TERN_MODEL_REFUSED: quit(EXIT_MODEL_REFUSED, "model refused: %s", error->message);
    case TERN_BACKEND_UNAVAILABLE: quit(EXIT_BACKEND_UNAVAILABLE, "back end unavailable: %s", error->message);
    default: quit(EXIT_FAILED, "%s", error->message);
    }
}

void *allocate(size_t count, size_t size) {
    void *memory = calloc(count ? count : 1, size);
    if (!memory) quit(EXIT_FAILED, "out of memory");
    return memory;
}

char *format_text(const char *format, ...) {
    char *text;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    if (length < 0) quit(EXIT_FAILED, "out of memory");
    return text;
}

static int print_characters(FILE *file, const char *text, bool as_json) {
    int count = 0;
    for (size_t length; *text; text += length, count++) {
        wchar_t character;
        length = mbrtowc(&character, text, MB_CUR_MAX, &(mbstate_t){0});
        if (length > MB_CUR_MAX || character > 0x10ffff) {
            fputs(as_json ? "\\ufffd" : "?", file);
            length = 1;
        } else if (iswcntrl((wint_t)character)) {
            fprintf(file, as_json ? "\\u%04x" : "?", (unsigned)character);
        } else {
            fprintf(file, "%s%.*s", as_json && strchr("\"\\", *text) ? "\\" : "", (int)length, text);
        }
    }
    return count;
}

int print_text(FILE *file, const char *text) { return print_characters(file, text, false); }

void print_json_text(FILE *file, const char *text) {
    fputc('"', file);
    print_characters(file, text, true);
    fputc('"', file);
}

void print_json_shape(FILE *file, const tern_shape *shape) {
    fputc('[', file);
    for (int axis = 0; axis < shape->rank; axis++)
        fprintf(file, "%s%lld", axis ? ", " : "", (long long)shape->dims[axis]);
    fputc(']', file);
}

void make_folders(const char *path) {
    char *folder = format_text("%s/", path);
    for (char *slash = folder; (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        if (mkdir(folder, 0777) != 0 && errno != EEXIST)
            quit(EXIT_FAILED, "cannot make the folder '%s': %s", folder, strerror(errno));
    }
    free(folder);
}

new_file begin_file(const char *path) {
    new_file file = {.path = path, .temporary_path = format_text("%s.%d.partial", path, (int)getpid())};
    file.stream = fopen(file.temporary_path, "wb");
    if (!file.stream) quit(EXIT_FAILED, "cannot write '%s': %s", path, strerror(errno));
    return file;
}

void finish_file(new_file file) {
    bool failed = ferror(file.stream);
    if (fclose(file.stream) == 0 && !failed && rename(file.temporary_path, file.path) == 0) return;
    int cause = errno;
    unlink(file.temporary_path);
    quit(EXIT_FAILED, "cannot write '%s': %s", file.path, strerror(cause));
}
