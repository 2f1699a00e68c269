/* Tuning results: what autotuning chose, by the keys of the steps. One entry of the cache holds a list of them. */
#ifndef TERN_BASE_TUNING_RESULTS_H
#define TERN_BASE_TUNING_RESULTS_H

#include "base/cache.h"
#include "base/job.h"

enum { TERN_UNDECIDED = -100 };

typedef struct tern_tuning_results {
    tern_job *job;
    tern_cache *cache; /* May be NULL. */
    uint64_t cache_key;
    struct tern_tuning_result {
        uint64_t key;
        int64_t choice;
    } *list; /* The oldest first. */
    int count;
    bool changed;
} tern_tuning_results;

/* The result lives in the job's pool. */
tern_tuning_results tern_tuning_results_read(tern_job *job, tern_cache *cache, uint64_t cache_key);

/* Returns the newest choice for a key, or TERN_UNDECIDED if there is none. */
int tern_tuning_result_for(const tern_tuning_results *results, uint64_t key);
void tern_tuning_results_add(tern_tuning_results *results, uint64_t key, int choice);

/* Puts the newest results in the cache, if any were added. */
void tern_tuning_results_store(const tern_tuning_results *results);

#endif
