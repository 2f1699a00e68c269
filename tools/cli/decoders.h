/* Decoding picture files. Any damage quits, since half a picture would be classified as if it were whole. */
#ifndef TERN_CLI_DECODERS_H
#define TERN_CLI_DECODERS_H

#include "base/file.h"
#include "picture.h"

typedef struct decoded {
    picture picture; /* As stored, before any turning. */
    tern_bytes exif; /* A copy, which is empty if there is none. */
} decoded;

/* The path is for messages. */
decoded decode_jpeg(const char *path, tern_bytes file);
decoded decode_png(const char *path, tern_bytes file);

#endif
