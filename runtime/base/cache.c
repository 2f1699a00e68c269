/* A small cache of blobs, searched linearly. Its bytes are the same in memory and in its file:
 *
 *     | "terncach" | key | size | checksum | blob | key | size | checksum | blob | ...
 *                  '------- newest entry --------'
 *
 * Storing rebuilds it, with the new entry first, and drops the oldest past a limit. Saving takes in what other engines
 * have saved meanwhile. It writes a temporary file and renames it, so that neither a reader nor a power cut finds half
 * a cache. */
#include "base/cache.h"

#include "base/table.h"
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

static const char magic[] = "terncach";
enum { MAGIC_BYTES = sizeof magic - 1 };
/* So that entries for old drivers drop out. The newest few are kept whatever their size. */
enum { MOST_ENTRIES = 128, MOST_BYTES = 64 << 20, ALWAYS_KEPT = 8 };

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
    while (kept < MOST_ENTRIES && next_entry(old, &offset, &head, &blob)) {
        if (kept >= ALWAYS_KEPT && fresh.size + blob.size > MOST_BYTES) {
            break;
        }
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

/* Whether a key has been stored since the cache was read. */
static bool was_stored(const tern_cache *cache, uint64_t key) {
    header head;
    tern_bytes blob;
    size_t offset = MAGIC_BYTES;
    const tern_bytes all = {cache->data, cache->size};
    for (int i = 0; i < cache->stored_count && next_entry(all, &offset, &head, &blob); i++) {
        if (head.key == key) {
            return true;
        }
    }
    return false;
}

void tern_cache_store(tern_cache *cache, uint64_t key, tern_bytes blob) {
    header head = {.key = key, .size = blob.size, .checksum = checksum(key, blob)};
    const int stored_count = cache->stored_count + (was_stored(cache, key) ? 0 : 1);
    rebuild(cache, (tern_bytes){cache->data, cache->size}, &head, blob);
    cache->stored_count = stored_count;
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

static bool is_list(tern_bytes blob) {
    return blob.size >= TERN_CACHE_RECORD && memcmp(blob.data, TERN_CACHE_LIST_MARK, TERN_CACHE_RECORD) == 0;
}

/* Stores our list, followed by the records of another that it lacks. */
static void merge_lists(tern_cache *cache, uint64_t key, tern_bytes ours, tern_bytes theirs) {
    tern_cache list = {.data = malloc(ours.size + theirs.size)};
    if (!list.data) {
        return;
    }
    append(&list, ours.data, ours.size);
    for (size_t at = 0; at + TERN_CACHE_RECORD <= theirs.size; at += TERN_CACHE_RECORD) {
        if (!memmem(ours.data, ours.size, theirs.data + at, TERN_CACHE_RECORD)) {
            append(&list, theirs.data + at, TERN_CACHE_RECORD);
        }
    }
    tern_cache_store(cache, key, (tern_bytes){list.data, list.size});
    free(list.data);
}

/* Adds our entries to those that the file has now. One that we only read must not undo a later one. */
static void merge_with_file(const tern_cache *ours, const char *path, tern_cache *merged) {
    tern_cache_load(merged, path);
    header head;
    tern_bytes blob;
    for (size_t offset = MAGIC_BYTES; next_entry((tern_bytes){ours->data, ours->size}, &offset, &head, &blob);) {
        tern_bytes theirs = tern_cache_find(merged, head.key);
        if (is_list(blob) && is_list(theirs)) {
            merge_lists(merged, head.key, blob, theirs);
        } else if (theirs.size == 0 || was_stored(ours, head.key)) {
            tern_cache_store(merged, head.key, blob);
        }
    }
}

/* The temporary file's name is fixed, so power cuts leave at most one. */
static int replace_file(const tern_cache *cache, const char *path, const char *temporary) {
    unlink(temporary);
    int file = open(temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (file < 0) {
        return errno;
    }
    int failure = write_whole(file, cache);
    if (close(file) != 0 && !failure) {
        failure = errno;
    }
    if (!failure && rename(temporary, path) != 0) {
        failure = errno;
    }
    if (failure) {
        unlink(temporary);
    }
    return failure;
}

/* Engines take turns, by a lock on the folder, which ends as it is closed. Its holder may be stuck, so this gives up
 * after five seconds. A file system with no locks is written all the same. */
static bool take_turn(int folder) {
    enum { MOST_TRIES = 500, PAUSE_MICROSECONDS = 10000 };
    for (int i = 0; i < MOST_TRIES; i++) {
        if (flock(folder, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) {
            return true;
        }
        usleep(PAUSE_MICROSECONDS);
    }
    return false;
}

static int save_in_folder(const tern_cache *cache, int folder, const char *path, const char *temporary) {
    if (!take_turn(folder)) {
        return EBUSY;
    }
    tern_cache merged = {0};
    merge_with_file(cache, path, &merged);
    int failure = merged.data ? replace_file(&merged, path, temporary) : ENOMEM;
    tern_cache_free(&merged);
    fsync(folder);
    return failure;
}

int tern_cache_save(const tern_cache *cache, const char *path) {
    if (!cache->changed || !tern_cache_may_replace(path)) {
        return 0;
    }
    char *temporary;
    if (asprintf(&temporary, "%s.tern-partial", path) < 0) {
        return ENOMEM;
    }
    char folder_name[PATH_MAX] = "";
    snprintf(folder_name, sizeof folder_name, "%s", path);
    int folder = open(dirname(folder_name), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    int failure = folder < 0 ? errno : save_in_folder(cache, folder, path, temporary);
    if (folder >= 0) {
        close(folder);
    }
    free(temporary);
    return failure;
}

void tern_cache_free(tern_cache *cache) {
    free(cache->data);
    *cache = (tern_cache){0};
}
