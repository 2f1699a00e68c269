/* A hash table with open addressing and linear probing, hashed with 64-bit FNV-1a. It grows fourfold when it is half
 * full, and its capacity is always a power of two. */
#include "base/table.h"

#include <string.h>

#define FNV_PRIME 0x100000001b3U

enum { FIRST_CAPACITY = 64 };

struct tern_entry {
    const void *key; /* NULL in an empty entry. */
    size_t size;
    void *value;
};

uint64_t tern_hash(uint64_t hash, const void *data, size_t size) {
    for (size_t i = 0; i < size; i++) {
        hash = (hash ^ ((const uint8_t *)data)[i]) * FNV_PRIME;
    }
    return hash;
}

/* The entry that holds the key, or else the empty one where it would go. */
static struct tern_entry *locate(const tern_table *table, const void *key, size_t size) {
    uint64_t hash = tern_hash(TERN_HASH_START, key, size);
    hash ^= hash >> 32; /* Only the low bits choose an entry, and they are the less well mixed. */
    for (uint64_t probe = hash;; probe++) {
        struct tern_entry *entry = &table->entries[probe & (table->capacity - 1)];
        if (!entry->key || (entry->size == size && memcmp(entry->key, key, size) == 0)) {
            return entry;
        }
    }
}

void *tern_table_get(const tern_table *table, const void *key, size_t size) {
    return table->count ? locate(table, key, size)->value : NULL;
}

void *tern_table_add(tern_job *job, tern_table *table, const void *key, size_t size, void *value) {
    if (2 * table->count >= table->capacity) {
        tern_table old = *table;
        table->capacity = old.capacity ? 4 * old.capacity : FIRST_CAPACITY;
        table->entries = TERN_NEW(job, struct tern_entry, (int64_t)table->capacity);
        for (size_t i = 0; i < old.capacity; i++) {
            if (old.entries[i].key) {
                *locate(table, old.entries[i].key, old.entries[i].size) = old.entries[i];
            }
        }
    }
    struct tern_entry *entry = locate(table, key, size);
    if (!entry->key) {
        *entry = (struct tern_entry){key, size, value};
        table->count++;
    }
    return entry->value;
}
