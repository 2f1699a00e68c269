/* The autotuners' memory: a list of keys and choices, which is kept as one entry of the cache. */
#include "base/tuning_results.h"

#include "base/util.h"
#include <string.h>

enum { MOST_REMEMBERED = 2048 };

tern_tuning_results tern_tuning_results_read(tern_job *job, tern_cache *cache, uint64_t cache_key) {
    tern_tuning_results results = {.job = job, .cache = cache, .cache_key = cache_key};
    tern_bytes known = cache ? tern_cache_find(cache, cache_key) : (tern_bytes){0};
    for (size_t at = TERN_CACHE_RECORD; at + sizeof *results.list <= known.size; at += sizeof *results.list) {
        memcpy(&TERN_PUSH(job, results.list, results.count), known.data + at, sizeof *results.list);
    }
    return results;
}

int tern_tuning_result_for(const tern_tuning_results *results, uint64_t key) {
    for (int i = results->count - 1; i >= 0; i--) {
        if (results->list[i].key == key) {
            return (int)results->list[i].choice;
        }
    }
    return TERN_UNDECIDED;
}

void tern_tuning_results_add(tern_tuning_results *results, uint64_t key, int choice) {
    TERN_PUSH(results->job, results->list, results->count) = (struct tern_tuning_result){key, choice};
    results->changed = true;
}

void tern_tuning_results_store(const tern_tuning_results *results) {
    int kept = (int)tern_min(results->count, MOST_REMEMBERED);
    if (!results->cache || !results->changed) {
        return;
    }
    _Static_assert(sizeof *results->list == TERN_CACHE_RECORD, "a result is a record");
    const size_t bytes = (size_t)kept * TERN_CACHE_RECORD;
    uint8_t *blob = TERN_NEW(results->job, uint8_t, (int64_t)(TERN_CACHE_RECORD + bytes));
    memcpy(blob, TERN_CACHE_LIST_MARK, TERN_CACHE_RECORD);
    memcpy(blob + TERN_CACHE_RECORD, &results->list[results->count - kept], bytes);
    tern_cache_store(results->cache, results->cache_key, (tern_bytes){blob, TERN_CACHE_RECORD + bytes});
}
