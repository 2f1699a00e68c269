#ifndef TERN_CLI_LABELS_H
#define TERN_CLI_LABELS_H

typedef struct labels {
    const char **names;
    int count;
} labels;

/* Reads a file with one name on each line, and quits unless there are `count`. With 0, any number will do. */
labels read_labels(const char *path, int count);

/* From a model's metadata: a list, or a dictionary by class, as Python or JSON writes them. NULL has none. */
labels labels_in(const char *given);

/* "class 7" if it has no name. That lasts until the next call. */
const char *label_of(const labels *l, int class_index);

#endif
