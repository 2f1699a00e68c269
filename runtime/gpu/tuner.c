/* Autotuning by memoised measurement: steps that launch the same kernels on the same shapes share one result. */
#include "gpu/tuner.h"

#include "base/table.h"
#include "base/tuning_results.h"

uint64_t *tern_gpu_step_keys(tern_job *job, const tern_plan *plan, const tern_gpu_program *program) {
    uint64_t *keys = TERN_NEW(job, uint64_t, plan->step_count);
    for (int i = 0; i < program->launch_count; i++) {
        const tern_gpu_launch *launch = &program->launches[i];
        uint64_t key = tern_hash(keys[launch->step] + TERN_HASH_START, &launch->kernel, sizeof launch->kernel);
        keys[launch->step] = tern_hash(key, launch->parameters, (size_t)launch->parameter_bytes);
    }
    /* An exact layer may launch the same kernels as another, but it rules out some of the choices. */
    for (int i = 0; i < plan->step_count; i++) {
        if (tern_op_is_dense(plan->steps[i].op)) {
            keys[i] += (uint64_t)plan->steps[i].params.dense.exact;
        }
    }
    return keys;
}

int *tern_gpu_tune(tern_job *job, const tern_plan *plan, const tern_gpu_program *program, const tern_gpu_tuner *tuner) {
    tern_tuning_results results = tern_tuning_results_read(job, tuner->cache, tuner->cache_key);
    const uint64_t *keys = tern_gpu_step_keys(job, plan, program);
    int *variants = TERN_NEW(job, int, plan->step_count);
    for (int step = 0; step < plan->step_count; step++) {
        if (program->steps[step].variant_count == 0) {
            continue;
        }
        variants[step] = tern_tuning_result_for(&results, keys[step]);
        if (variants[step] != TERN_UNDECIDED) {
            continue;
        }
        tern_gpu_measurement measured = tuner->measure(tuner->context, step);
        variants[step] = measured.variant;
        if (measured.is_repeatable) {
            tern_tuning_results_add(&results, keys[step], measured.variant);
        }
    }
    tern_tuning_results_store(&results);
    return variants;
}

int tern_gpu_count_fallbacks(const tern_plan *plan, const int *variants) {
    int count = 0;
    for (int step = 0; step < plan->step_count; step++) {
        if (variants[step] == TERN_VARIANT_PLAIN) {
            count++;
        }
    }
    return count;
}
