#include "base/table.h"

#include <string.h>

struct tern_entry {
    const void *key;
    size_t size;
    void *value;
};

uint64_t tern_hash(uint64_t hash, const void *data, size_t size) {
    for (size_t i = 0; i < size; i++) {
        hash = (hash ^ ((const uint8_t *)data)[i]) * 0x100000001b3U;
    }
    return hash;
}

static struct tern_entry *locate(const tern_table *table, const void *key, size_t size) {
    uint64_t hash = tern_hash(TERN_HASH_START, key, size);
    for (hash ^= hash >> 32;; hash++) {
        struct tern_entry *entry = &table->entries[hash & (table->capacity - 1)];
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
        table->capacity = old.capacity ? 4 * old.capacity : 64;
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
