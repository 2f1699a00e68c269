/* Chooses between the labels of --labels and the model's own, and names a class that has none. */
#include "labels.h"

#include "common/output.h"

const tern_labels *choose_labels(const arguments *args, const loaded *l, int class_count) {
    tern_labels *labels = l->labels;
    tern_error error;
    if (args->labels) {
        check(tern_labels_load(NULL, args->labels, class_count, &labels, &error), &error);
    }
    return labels;
}

const char *label_of(const tern_labels *labels, int class_index) {
    static char unnamed[24];
    const char *name = tern_labels_name(labels, class_index);
    snprintf(unnamed, sizeof unnamed, "class %d", class_index);
    return name ? name : unnamed;
}
