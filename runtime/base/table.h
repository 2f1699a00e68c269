/* A hash table from byte strings to pointers, in pool memory. */
#ifndef TERN_BASE_TABLE_H
#define TERN_BASE_TABLE_H

#include "base/job.h"

#define TERN_HASH_START 0xcbf29ce484222325U

/* FNV-1a, continuing from `hash`. */
uint64_t tern_hash(uint64_t hash, const void *data, size_t size);

/* Zero is an empty table. */
typedef struct tern_table {
    struct tern_entry *entries;
    size_t capacity, count;
} tern_table;

/* NULL if the key is absent. */
void *tern_table_get(const tern_table *table, const void *key, size_t size);

/* Adds the key, which must outlive the table, unless it is there. Returns the value that the table then holds. */
void *tern_table_add(tern_job *job, tern_table *table, const void *key, size_t size, void *value);

#endif
