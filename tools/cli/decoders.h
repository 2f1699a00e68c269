/* Decoding picture files. Any damage fails, since half a picture would be classified as if it were whole. */
#ifndef TERN_CLI_DECODERS_H
#define TERN_CLI_DECODERS_H

#include "base/file.h"
#include "picture.h"
#include <setjmp.h>

/* The state of one decoding, which must start zeroed. The caller frees the picture and the EXIF data, even after a
 * failure. */
typedef struct decoded {
    picture picture; /* As stored, before its EXIF orientation is applied. */
    tern_bytes exif; /* A copy, which is empty if there is none. */
    char problem[256];

    tern_bytes file;
    jmp_buf escape; /* Both libraries report an error by a call that must not return. */
} decoded;

bool decode_jpeg(tern_bytes file, decoded *d);
bool decode_png(tern_bytes file, decoded *d);

#endif
