/* Copying an ONNX file with other metadata. Failures quit. */
#ifndef TERN_CLI_METADATA_H
#define TERN_CLI_METADATA_H

#include "tern/tern.h"

typedef struct metadata_entry {
    const char *key;
    const char *value;
} metadata_entry;

/* The entries replace any of the same keys. All other bytes stay as they are. */
void write_with_metadata(const tern_model *model, const metadata_entry *entries, int count, const char *path);

#endif
