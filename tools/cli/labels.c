#include "labels.h"

#include "base/file.h"
#include "output.h"
#include <stdlib.h>
#include <string.h>
#include <wchar.h>

enum { MAX_LABEL_BYTES = 16 << 20 };

static bool starts_with(const char *text, const char *start) { return strncmp(text, start, strlen(start)) == 0; }

static bool ends_with(const char *text, const char *ending) {
    return strlen(text) >= strlen(ending) && strcasecmp(text + strlen(text) - strlen(ending), ending) == 0;
}

static bool has_line_starting(const char *text, const char *start) {
    for (const char *line = text; *line; line += strcspn(line, "\r\n"), line += strspn(line, "\r\n"))
        if (starts_with(line, start)) return true;
    return false;
}

/* These are often given by mistake, and might happen to have a line for each class. Returns NULL for a plain list. */
static const char *other_kind_of(const char *path, const char *text) {
    text += strspn(text, " \t\r\n");
    if (starts_with(text, "version https://git-lfs")) return "a Git LFS pointer, so run 'git lfs pull'";
    if (ends_with(path, ".yaml") || ends_with(path, ".yml") || has_line_starting(text, "names:")) return "YAML";
    if (ends_with(path, ".json") || *text == '{' || starts_with(text, "[\"") || strspn(text, "[\r\n") > 1)
        return "JSON";
    if (strncasecmp(text, "<!doctype", 9) == 0 || starts_with(text, "<html") || starts_with(text, "<?xml"))
        return "a web page or XML";
    return has_line_starting(text, "item {") ? "a TensorFlow label map" : NULL;
}

labels read_labels(const char *path, int count) {
    tern_bytes file;
    tern_error error;
    check(tern_file_map(path, &file, &error), &error);
    if (file.size > MAX_LABEL_BYTES)
        quit(EXIT_FAILED, "'%s' is too large for a list of labels: the limit is %d MiB", path, MAX_LABEL_BYTES >> 20);
    if (memchr(file.data, 0, file.size))
        quit(EXIT_FAILED, "'%s' is not UTF-8 text; if it is UTF-16, save it again as UTF-8", path);
    char *text = format_text("%.*s", (int)file.size, (const char *)file.data), *rest;
    tern_file_unmap(file);
    if (strncmp(text, "\xef\xbb\xbf", 3) == 0) text += 3;
    if (mbstowcs(NULL, text, 0) == (size_t)-1)
        quit(EXIT_FAILED, "'%s' is not UTF-8 text; it may be Latin-1 or another code page, so save it as UTF-8", path);
    const char *kind = other_kind_of(path, text);
    if (kind) quit(EXIT_FAILED, "'%s' is %s; labels must be plain text, with one name on each line", path, kind);

    /* Blank lines are skipped. If one stood for a class, the count shows it. */
    labels l = {allocate(strlen(text) / 2 + 1, sizeof *l.names), 0};
    for (char *line = strtok_r(text, "\r\n", &rest); line; line = strtok_r(NULL, "\r\n", &rest)) {
        line += strspn(line, " \t");
        for (size_t length = strlen(line); length && strchr(" \t", line[length - 1]);) line[--length] = '\0';
        if (*line) l.names[l.count++] = line;
    }
    if (count && l.count != count)
        quit(EXIT_FAILED,
             "'%s' has %d labels, but the model has %d classes; it needs one name on each line, and no heading", path,
             l.count, count);
    return l;
}

/* Undoes the escapes of a quoted string in place, which never makes it longer. Returns what follows it. */
static char *unquote(char *quote) {
    char *from = quote + 1, *to = quote, closing = *quote;
    while (*from && *from != closing) {
        if (*from == '\\' && from[1] == 'u' && strspn(from + 2, "0123456789abcdefABCDEF") >= 4) {
            size_t length =
                wcrtomb(to, (wchar_t)strtol((char[]){from[2], from[3], from[4], from[5], 0}, NULL, 16), NULL);
            if (length == (size_t)-1) {
                *to = '?';
                length = 1;
            }
            to += length;
            from += sizeof "\\u0000" - 1;
        } else {
            from += *from == '\\' && from[1];
            *to++ = *from++;
        }
    }
    char *next = from + (*from != '\0');
    *to = '\0';
    return next;
}

labels labels_in(const char *given) {
    char *text = format_text("%s", given ? given : "");
    int room = (int)tern_min((int64_t)strlen(text), MAX_LABEL_BYTES);
    int index = 0;
    labels l = {allocate((size_t)room, sizeof *l.names), 0};
    while (*(text += strcspn(text, "'\"0123456789"))) {
        char *item = text;
        if (strchr("'\"", *text))
            text = unquote(item);
        else
            text += strspn(text, "0123456789");
        if (text[strspn(text, " \t\r\n")] == ':') {
            index = (int)tern_clamp(strtol(item, NULL, 10), 0, room);
        } else if (index < room && strlen(item) < (size_t)(text - item)) { /* Not a bare number. */
            l.names[index++] = item;
            l.count = (int)tern_max(l.count, index);
        }
    }
    return l;
}

const char *label_of(const labels *l, int class_index) {
    static char unnamed[24];
    if (class_index >= 0 && class_index < l->count && l->names[class_index]) return l->names[class_index];
    snprintf(unnamed, sizeof unnamed, "class %d", class_index);
    return unnamed;
}
