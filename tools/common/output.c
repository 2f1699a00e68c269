/* Exits with a message, prints untrusted text safely, and writes files atomically, by renaming a temporary one. It
 * also keeps a command from overwriting its own inputs. */
#include "output.h"

#include <errno.h>
#include <search.h>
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
    fflush(stdout); /* Where both streams go to one log, the message must not land inside a report. */
    fprintf(stderr, "tern: %s\n", message);
    exit(exit_status);
}

void check(tern_status status, const tern_error *error) {
    switch (status) {
    case TERN_OK:
        return;
    case TERN_INVALID_ARGUMENT:
        quit(EXIT_BAD_USAGE, "%s", error->message);
    case TERN_MODEL_REFUSED:
        quit(EXIT_MODEL_REFUSED, "model refused: %s", error->message);
    case TERN_BACKEND_UNAVAILABLE:
        quit(EXIT_BACKEND_UNAVAILABLE, "back end unavailable: %s", error->message);
    default:
        quit(EXIT_FAILED, "%s", error->message);
    }
}

void *allocate(size_t count, size_t size) {
    void *memory = calloc(count ? count : 1, size);
    if (!memory) {
        quit(EXIT_FAILED, "out of memory");
    }
    return memory;
}

char *format_text(const char *format, ...) {
    char *text;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    if (length < 0) {
        quit(EXIT_FAILED, "out of memory");
    }
    return text;
}

/* Prints UTF-8, with invalid bytes and control characters replaced or escaped. Returns the number of characters. */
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

int print_text(FILE *file, const char *text) {
    return print_characters(file, text, false);
}

void print_json_text(FILE *file, const char *text) {
    fputc('"', file);
    print_characters(file, text, true);
    fputc('"', file);
}

void print_json_shape(FILE *file, const tern_shape *shape) {
    fputc('[', file);
    for (int axis = 0; axis < shape->rank; axis++) {
        fprintf(file, "%s%lld", axis ? ", " : "", (long long)shape->dims[axis]);
    }
    fputc(']', file);
}

void make_folders(const char *path) {
    char *folder = format_text("%s/", path);
    for (char *slash = folder; (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        if (mkdir(folder, 0777) != 0 && errno != EEXIST) {
            quit(EXIT_FAILED, "cannot make the folder '%s': %s", folder, strerror(errno));
        }
    }
    free(folder);
}

typedef struct file_identity {
    dev_t device;
    ino_t inode;
} file_identity;

static int compare_identities(const void *first, const void *second) {
    const file_identity *a = first;
    const file_identity *b = second;
    if (a->device != b->device) {
        return a->device < b->device ? -1 : 1;
    }
    if (a->inode != b->inode) {
        return a->inode < b->inode ? -1 : 1;
    }
    return 0;
}

/* This is a tree for tsearch(), not a list, since there may be as many pictures as a shell can list. */
static void *protected_files;

void protect_input(const char *path) {
    struct stat info;
    if (path && stat(path, &info) == 0 && S_ISREG(info.st_mode)) {
        file_identity *identity = allocate(1, sizeof *identity);
        *identity = (file_identity){info.st_dev, info.st_ino};
        if (!tsearch(identity, &protected_files, compare_identities)) {
            quit(EXIT_FAILED, "out of memory");
        }
    }
}

void check_output_path(const char *path) {
    struct stat info;
    if (stat(path, &info) == 0 &&
        tfind(&(file_identity){info.st_dev, info.st_ino}, &protected_files, compare_identities)) {
        quit(EXIT_BAD_USAGE, "'%s' is one of this command's inputs, and would be replaced; write to another name",
             path);
    }
}

new_file begin_file(const char *path) {
    check_output_path(path);
    new_file file = {.path = path};
    struct stat info;
    bool exists = lstat(path, &info) == 0;
    if (!exists) {
        file.target = format_text("%s", path);
    } else if (stat(path, &info) == 0 && S_ISREG(info.st_mode)) {
        file.target = realpath(path, NULL);
    }
    if (file.target) {
        file.temporary_path = format_text("%s.%d.partial", file.target, (int)getpid());
    }
    file.stream = fopen(file.target ? file.temporary_path : path, "wb");
    if (!file.stream) {
        quit(EXIT_FAILED, "cannot write '%s': %s", path, strerror(errno));
    }
    if (exists && file.target) {
        fchmod(fileno(file.stream), info.st_mode & 0777);
    }
    return file;
}

void finish_file(new_file file) {
    bool is_whole = !ferror(file.stream);
    is_whole = fclose(file.stream) == 0 && is_whole;
    if (is_whole && (!file.target || rename(file.temporary_path, file.target) == 0)) {
        free(file.target);
        free(file.temporary_path);
        return;
    }
    int cause = errno;
    if (file.target) {
        unlink(file.temporary_path);
    }
    quit(EXIT_FAILED, "cannot write '%s': %s", file.path, strerror(cause));
}

void withdraw_file(const char *path) {
    struct stat info;
    char *target = stat(path, &info) == 0 && S_ISREG(info.st_mode) ? realpath(path, NULL) : NULL;
    if (target) {
        unlink(target);
    }
    free(target);
}
