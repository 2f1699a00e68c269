#ifndef TERN_CLI_LABELS_H
#define TERN_CLI_LABELS_H

/* Reads a text file that must name exactly `count` classes, one on each line. */
const char **read_labels(const char *path, int count);

#endif
