/* Choosing among the variants that the lowering offers for a step. */
#include "base/table.h"
#include "gpu/cuda/tuning.h"
#include "gpu/cuda/verdicts.h"

_Static_assert((int)TERN_MOST_VARIANTS <= (int)TERN_MOST_CANDIDATES, "a trial has room for every variant");

/* If one tuned kernel fails, its siblings are not trusted either. One that did not start may start another time, so
 * that verdict is not kept. */
static int tune_step(tern_cuda_trials *t, int index, tern_verdicts *verdicts, uint64_t key) {
    int count = t->settings->tuning == TERN_TUNING_TIMED ? t->program->steps[index].variant_count : 1;
    tern_cuda_begin_trial(t, index, t->plan->steps[index].params.dense.epilogue, TERN_VARIANT_PLAIN);
    tern_cuda_outcome outcome = TERN_AGREES;
    for (int variant = 0; variant < count && outcome == TERN_AGREES; variant++)
        outcome = tern_cuda_try(t, tern_cuda_candidate_for(t, variant, variant == 0));
    int verdict = outcome == TERN_AGREES ? tern_cuda_fastest(t) : TERN_VARIANT_PLAIN;
    if (outcome != TERN_DOES_NOT_START) tern_verdicts_add(verdicts, key, verdict);
    return verdict;
}

const char *tern_cuda_tune_kernels(tern_cuda_trials *t, tern_cuda_choices *choices) {
    const tern_settings *settings = t->settings;
    uint64_t cache_key =
        tern_hash(t->schedule->kernels.key, (int[]){(int)settings->precision, (int)settings->tuning}, sizeof(int[2]));
    tern_verdicts verdicts = tern_verdicts_read(t->job, settings->cache, cache_key);
    const uint64_t *keys = tern_cuda_step_keys(t);
    int tuned = 0, failed = 0;
    for (int index = 0; index < t->plan->step_count; index++) {
        int twin = t->plan->steps[index].twin, *variant = &choices->variants[index];
        if (!t->program->steps[index].variant_count) continue;
        /* Twins share their packed weights, so they must use the same kind of kernel. */
        bool follows_twin = twin >= 0 && t->program->steps[twin].weights_at >= 0;
        *variant = follows_twin ? choices->variants[twin] : tern_verdict_on(&verdicts, keys[index]);
        if (*variant == TERN_UNDECIDED) {
            tern_report_progress(settings, "tuning kernels", index, t->plan->step_count);
            *variant = tune_step(t, index, &verdicts, keys[index]);
        }
        tuned++;
        failed += *variant == TERN_VARIANT_PLAIN;
    }
    tern_verdicts_store(&verdicts);
    choices->fallback_count = failed;
    if (failed)
        return tern_format(t->job, "tuned kernels failed their check in %d of %d layers, which run on the plain kernel",
                           failed, tuned);
    return tern_format(t->job, "tuned kernels in %d layers", tuned);
}
