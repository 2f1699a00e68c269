#include "labels.h"

#include "base/file.h"
#include "output.h"
#include <string.h>

enum { MAX_LABEL_BYTES = 16 << 20 };

const char **read_labels(const char *path, int count) {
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

    /* Blank lines are skipped. If one stood for a class, the count shows it. */
    const char **labels = allocate((size_t)count, sizeof *labels);
    int found = 0;
    for (char *line = strtok_r(text, "\r\n", &rest); line; line = strtok_r(NULL, "\r\n", &rest)) {
        line += strspn(line, " \t");
        for (size_t length = strlen(line); length && strchr(" \t", line[length - 1]);) line[--length] = '\0';
        if (*line && found++ < count) labels[found - 1] = line;
    }
    if (found != count)
        quit(EXIT_FAILED,
             "'%s' has %d labels, but the model has %d classes; it needs one name on each line, and no heading", path,
             found, count);
    return labels;
}
