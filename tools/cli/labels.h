/* The names that a command prints for classes. */
#ifndef TERN_CLI_LABELS_H
#define TERN_CLI_LABELS_H

#include "common/loaded.h"

/* From --labels, which must have `class_count` names unless that is 0; or else the model's own. */
const tern_labels *choose_labels(const arguments *args, const loaded *l, int class_count);

/* "class 7" if it has no name. That lasts until the next call. */
const char *label_of(const tern_labels *labels, int class_index);

#endif
