/* Autotunes tern's own kernels. Each variant that the lowering offers for a step is checked against the plain kernel,
 * and the fastest is chosen. */
#include "base/table.h"
#include "gpu/cuda/tuning.h"
#include "gpu/tuning_results.h"

_Static_assert((int)TERN_MOST_VARIANTS <= (int)TERN_MOST_CANDIDATES, "the tuner has room for every variant");

/* A tight clamp would hide errors in the sums, so it is tried with limits that let most of them through. */
static tern_epilogue revealing_epilogue(const tern_step *step) {
    tern_epilogue epilogue = step->params.dense.epilogue;
    if (epilogue.activation == TERN_FN_CLAMP) {
        epilogue.arguments[0] = -1;
        epilogue.arguments[1] = 2;
    }
    return epilogue;
}

/* If one tuned kernel fails, its siblings are not trusted either. One that did not start may start another time, so
 * that choice is not kept. */
static int tune_step(tern_cuda_tuner *t, int index, tern_tuning_results *results, uint64_t key) {
    int count = t->settings->tuning == TERN_TUNING_TIMED ? t->program->steps[index].variant_count : 1;
    tern_cuda_begin_comparison(t, index, revealing_epilogue(&t->plan->steps[index]), TERN_VARIANT_PLAIN);
    tern_cuda_outcome outcome = TERN_AGREES;
    for (int variant = 0; variant < count && outcome == TERN_AGREES; variant++) {
        bool uploads_weights = variant == 0; /* The tuned variants share their packed weights. */
        outcome = tern_cuda_try(t, tern_cuda_candidate_for(t, variant, uploads_weights));
    }
    int choice = outcome == TERN_AGREES ? tern_cuda_fastest(t) : TERN_VARIANT_PLAIN;
    if (outcome != TERN_DOES_NOT_START) {
        tern_tuning_results_add(results, key, choice);
    }
    return choice;
}

/* If one of the steps that share packed weights needs the plain kernel, they all do. */
static void share_fallbacks(const tern_cuda_tuner *t, int *variants) {
    const tern_step *steps = t->plan->steps;
    for (int i = 0; i < t->plan->step_count; i++) {
        if (steps[i].weights_owner >= 0 && variants[i] == TERN_VARIANT_PLAIN) {
            variants[steps[i].weights_owner] = TERN_VARIANT_PLAIN;
        }
    }
    for (int i = 0; i < t->plan->step_count; i++) {
        if (steps[i].weights_owner >= 0 && variants[steps[i].weights_owner] == TERN_VARIANT_PLAIN) {
            variants[i] = TERN_VARIANT_PLAIN;
        }
    }
}

const char *tern_cuda_tune_kernels(tern_cuda_tuner *t, tern_cuda_choices *choices) {
    const tern_settings *settings = t->settings;
    uint64_t cache_key =
        tern_hash(t->schedule->kernels.key, (int[]){(int)settings->precision, (int)settings->tuning}, sizeof(int[2]));
    tern_tuning_results results = tern_tuning_results_read(t->job, settings->cache, cache_key);
    const uint64_t *keys = tern_gpu_step_keys(t->job, t->plan, t->program);
    for (int index = 0; index < t->plan->step_count; index++) {
        if (!t->program->steps[index].variant_count) {
            continue;
        }
        choices->variants[index] = tern_tuning_result_for(&results, keys[index]);
        if (choices->variants[index] != TERN_UNDECIDED) {
            continue;
        }
        tern_report_progress(settings, "tuning kernels", index, t->plan->step_count);
        choices->variants[index] = tune_step(t, index, &results, keys[index]);
    }
    tern_tuning_results_store(&results);
    share_fallbacks(t, choices->variants);

    int tuned = 0;
    int failed = 0;
    for (int index = 0; index < t->plan->step_count; index++) {
        if (t->program->steps[index].variant_count > 0) {
            tuned++;
        }
        if (choices->variants[index] == TERN_VARIANT_PLAIN) {
            failed++;
        }
    }
    choices->fallback_count = failed;
    if (failed) {
        return tern_format(t->job, "tuned kernels failed their check in %d of %d layers, which run on the plain kernel",
                           failed, tuned);
    }
    return tern_format(t->job, "tuned kernels in %d layers", tuned);
}
