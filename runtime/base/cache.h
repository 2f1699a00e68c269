/* The one cache: blobs under 64-bit keys, as bytes that may live in a file. Nothing here can fail, since whatever is
 * missing, damaged or unwritable is simply worked out again.
 *
 * The bytes are "terncach", then entries, newest first: key, size and checksum (64 bits each), then the blob. */
#ifndef TERN_BASE_CACHE_H
#define TERN_BASE_CACHE_H

#include "base/file.h"

/* A blob that starts with this mark is a list of records of the mark's size. Saving joins two lists that have one key,
 * where any other blob replaces the file's. */
#define TERN_CACHE_LIST_MARK "a list, by tern"
enum { TERN_CACHE_RECORD = sizeof TERN_CACHE_LIST_MARK };

/* Zero is an empty cache. */
typedef struct tern_cache {
    uint8_t *data; /* Only whole, sound entries. */
    size_t size;
    bool changed;     /* Whether anything has been stored since it was read. */
    int stored_count; /* How many entries that made or replaced. They come first. */
} tern_cache;

/* These fill the cache from bytes or from a file, keeping the entries that come before any damage. */
void tern_cache_read(tern_cache *cache, tern_bytes bytes);
void tern_cache_load(tern_cache *cache, const char *path);

/* The blob under a key, which is valid until the cache changes. It is empty if there is none. */
tern_bytes tern_cache_find(const tern_cache *cache, uint64_t key);
void tern_cache_store(tern_cache *cache, uint64_t key, tern_bytes blob);

/* Whether the file is absent, empty or a cache. Any other must be kept, since a path given by mistake may be a
 * model. */
bool tern_cache_may_replace(const char *path);

/* Adds the cache to the file atomically, if the cache has changed and the file may be replaced. Returns 0, or an errno.
 */
int tern_cache_save(const tern_cache *cache, const char *path);

void tern_cache_free(tern_cache *cache);

#endif
