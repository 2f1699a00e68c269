/* The names that a command prints for classes. */
#ifndef TERN_CLI_LABELS_H
#define TERN_CLI_LABELS_H

#include "common/loaded.h"

/* From --labels, which must have `class_count` names unless that is 0; or else the model's own. */
const tern_labels *choose_labels(const arguments *args, const loaded *l, int class_count);

/* Gives text like "class 7" for a class with no name, which lasts only until the next call. */
const char *label_of(const tern_labels *labels, int class_index);

#endif
