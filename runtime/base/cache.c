/* A small cache of blobs, searched linearly. Its bytes are the same in memory and in its file:
 *
 *     | "terncach" | key | size | checksum | blob | key | size | checksum | blob | ...
 *                  '------- newest entry --------'
 *
 * Storing rebuilds it, with the new entry first, and drops the oldest past a limit. Saving writes a temporary file and
 * renames it, so that no reader sees half a cache. */
#include "base/cache.h"

#include "base/table.h"
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static const char magic[] = "terncach";
enum { MAGIC_BYTES = sizeof magic - 1 };
enum { MAX_ENTRIES = 8 }; /* So that entries for old drivers drop out. */

typedef struct header {
    uint64_t key;
    uint64_t size; /* Of the blob, in bytes. */
    uint64_t checksum;
} header;

static uint64_t checksum(uint64_t key, tern_bytes blob) {
    return tern_hash(key, blob.data, blob.size);
}

/* Moves `*offset` past the next entry. Fails at the end, or at an entry that is cut short. */
static bool next_entry(tern_bytes all, size_t *offset, header *head, tern_bytes *blob) {
    if (all.size < *offset + sizeof *head) {
        return false;
    }
    memcpy(head, all.data + *offset, sizeof *head);
    if (head->size > all.size - *offset - sizeof *head) {
        return false;
    }
    *blob = (tern_bytes){all.data + *offset + sizeof *head, head->size};
    *offset += sizeof *head + blob->size;
    return true;
}

static void append(tern_cache *cache, const void *data, size_t size) {
    memcpy(cache->data + cache->size, data, size);
    cache->size += size;
}

/* Replaces the cache with `first`, if not NULL, and then the sound entries of `old` that have other keys. */
static void rebuild(tern_cache *cache, tern_bytes old, const header *first, tern_bytes first_blob) {
    tern_cache fresh = {.data = malloc(MAGIC_BYTES + sizeof *first + first_blob.size + old.size),
                        .changed = first != NULL};
    if (!fresh.data) {
        return;
    }
    append(&fresh, magic, MAGIC_BYTES);
    if (first) {
        append(&fresh, first, sizeof *first);
        append(&fresh, first_blob.data, first_blob.size);
    }
    header head;
    tern_bytes blob;
    size_t offset = MAGIC_BYTES;
    int kept = first ? 1 : 0;
    while (kept < MAX_ENTRIES && next_entry(old, &offset, &head, &blob)) {
        if (head.checksum != checksum(head.key, blob)) {
            break; /* Its size may be wrong too, so nothing after it can be trusted. */
        }
        if (first && head.key == first->key) {
            continue;
        }
        append(&fresh, blob.data - sizeof head, sizeof head + blob.size);
        kept++;
    }
    free(cache->data);
    *cache = fresh;
}

void tern_cache_read(tern_cache *cache, tern_bytes bytes) {
    if (bytes.size >= MAGIC_BYTES && memcmp(bytes.data, magic, MAGIC_BYTES) == 0) {
        rebuild(cache, bytes, NULL, (tern_bytes){0});
    }
}

void tern_cache_load(tern_cache *cache, const char *path) {
    tern_bytes file;
    if (tern_file_map(path, &file, NULL) != TERN_OK) {
        return;
    }
    tern_cache_read(cache, file);
    tern_file_unmap(file);
}

tern_bytes tern_cache_find(const tern_cache *cache, uint64_t key) {
    header head;
    tern_bytes blob;
    for (size_t offset = MAGIC_BYTES; next_entry((tern_bytes){cache->data, cache->size}, &offset, &head, &blob);) {
        if (head.key == key) {
            return blob;
        }
    }
    return (tern_bytes){0};
}

void tern_cache_store(tern_cache *cache, uint64_t key, tern_bytes blob) {
    header head = {.key = key, .size = blob.size, .checksum = checksum(key, blob)};
    rebuild(cache, (tern_bytes){cache->data, cache->size}, &head, blob);
}

bool tern_cache_may_replace(const char *path) {
    struct stat about;
    char start[MAGIC_BYTES];
    if (stat(path, &about) != 0) {
        return true;
    }
    if (!S_ISREG(about.st_mode)) {
        return false;
    }
    size_t size = (size_t)tern_min(about.st_size, MAGIC_BYTES);
    return tern_file_read(path, start, size) == size && memcmp(start, magic, size) == 0;
}

/* Returns 0 or an errno. A write that stops short sets none, and means that the disk is full. */
static int write_whole(int file, const tern_cache *cache) {
    ssize_t written = write(file, cache->data, cache->size);
    if (written >= 0 && written < (ssize_t)cache->size) {
        return ENOSPC;
    }
    if (written < 0 || fchmod(file, 0644) != 0 || fsync(file) != 0) {
        return errno;
    }
    return 0;
}

int tern_cache_save(const tern_cache *cache, const char *path) {
    if (!cache->changed || !tern_cache_may_replace(path)) {
        return 0;
    }
    char *temporary;
    if (asprintf(&temporary, "%s.XXXXXX", path) < 0) {
        return ENOMEM;
    }
    int file = mkostemp(temporary, O_CLOEXEC);
    int failure = file < 0 ? errno : write_whole(file, cache);
    if (file >= 0 && close(file) != 0 && !failure) {
        failure = errno;
    }
    if (!failure && rename(temporary, path) != 0) {
        failure = errno;
    }
    if (failure && file >= 0) {
        unlink(temporary);
    }
    free(temporary);
    return failure;
}

void tern_cache_free(tern_cache *cache) {
    free(cache->data);
    *cache = (tern_cache){0};
}
