#include "gpu/tuning_results.h"

#include "base/table.h"
#include <string.h>

enum { MOST_REMEMBERED = 2048 };

uint64_t *tern_gpu_step_keys(tern_job *job, const tern_plan *plan, const tern_gpu_program *program) {
    uint64_t *keys = TERN_NEW(job, uint64_t, plan->step_count);
    for (int i = 0; i < program->launch_count; i++) {
        const tern_gpu_launch *l = &program->launches[i];
        uint64_t key = tern_hash(keys[l->step] + TERN_HASH_START, &l->kernel, sizeof l->kernel);
        keys[l->step] = tern_hash(key, l->parameters, (size_t)l->parameter_bytes);
    }
    for (int i = 0; i < plan->step_count; i++) {
        if (plan->steps[i].op == TERN_OP_CONV) {
            keys[i] += (uint64_t)plan->steps[i].params.dense.exact;
        }
    }
    return keys;
}

tern_tuning_results tern_tuning_results_read(tern_job *job, tern_cache *cache, uint64_t cache_key) {
    tern_tuning_results v = {.job = job, .cache = cache, .cache_key = cache_key};
    tern_bytes known = cache ? tern_cache_find(cache, cache_key) : (tern_bytes){0};
    for (size_t at = 0; at + sizeof *v.list <= known.size; at += sizeof *v.list) {
        memcpy(&TERN_PUSH(job, v.list, v.count), known.data + at, sizeof *v.list);
    }
    return v;
}

int tern_tuning_result_for(const tern_tuning_results *v, uint64_t key) {
    for (int i = v->count - 1; i >= 0; i--) {
        if (v->list[i].key == key) {
            return (int)v->list[i].choice;
        }
    }
    return TERN_UNDECIDED;
}

void tern_tuning_results_add(tern_tuning_results *v, uint64_t key, int choice) {
    TERN_PUSH(v->job, v->list, v->count) = (struct tern_tuning_result){key, choice};
    v->changed = true;
}

void tern_tuning_results_store(const tern_tuning_results *v) {
    int kept = (int)tern_min(v->count, MOST_REMEMBERED);
    if (v->cache && v->changed) {
        tern_cache_store(v->cache, v->cache_key,
                         (tern_bytes){(uint8_t *)&v->list[v->count - kept], kept * sizeof *v->list});
    }
}
