/* Files that the build compresses and links in: GPU code, which would otherwise be most of the library. */
#ifndef TERN_BASE_PACKED_H
#define TERN_BASE_PACKED_H

#include "base/file.h"
#include "base/job.h"

/* An LZMA file, and then a line with a 1 and the nine digits of the size that it unpacks to. */
typedef struct tern_packed {
    const uint8_t *begin, *end;
} tern_packed;

/* Links in the file at `path`. Use it at file scope; TERN_PACKED(name) then initialises a tern_packed. */
#define TERN_EMBED(name, path)                                                                     \
    __asm__(".pushsection .rodata\n" #name ": .incbin \"" path "\"\n" #name "_end:\n.popsection"); \
    extern const uint8_t name[] __attribute__((visibility("hidden"))),                             \
        name##_end[] __attribute__((visibility("hidden")))
#define TERN_PACKED(name) {name, name##_end}

/* The contents, in the job's pool: aligned, and followed by a zero. */
tern_bytes tern_unpack(tern_job *job, const tern_packed *packed);

/* Continues a hash with the compressed bytes, which identify the contents without unpacking them. */
uint64_t tern_hash_packed(uint64_t hash, const tern_packed *packed);

#endif
