/* The autotuner that every GPU back end uses. It decides which steps need measuring, and remembers the results in the
 * cache. A back end supplies only the measuring. */
#ifndef TERN_GPU_TUNER_H
#define TERN_GPU_TUNER_H

#include "base/cache.h"
#include "gpu/program.h"

typedef struct tern_gpu_measurement {
    int variant;        /* The best one, or TERN_VARIANT_PLAIN if the tuned kernels cannot be trusted. */
    bool is_repeatable; /* Whether another load would find the same, so that it may be cached. */
} tern_gpu_measurement;

typedef struct tern_gpu_tuner {
    tern_cache *cache;  /* May be NULL. */
    uint64_t cache_key; /* Covers the device, its kernels, and any setting that changes the results. */
    /* Called for the steps that have tuned variants, in order, and once for all those that behave alike. It may stop
     * the job. */
    tern_gpu_measurement (*measure)(void *context, int step);
    void *context;
} tern_gpu_tuner;

/* Returns a variant for each step, in the job's pool. `program` is the plan lowered with each step's first variant. */
int *tern_gpu_tune(tern_job *job, const tern_plan *plan, const tern_gpu_program *program, const tern_gpu_tuner *tuner);

/* How many of a plan's steps have left their tuned kernels for the plain one. */
int tern_gpu_count_fallbacks(const tern_plan *plan, const int *variants);

/* For each step, a hash of what it launches, which is equal for steps that behave alike. */
uint64_t *tern_gpu_step_keys(tern_job *job, const tern_plan *plan, const tern_gpu_program *program);

#endif
