/* Autotunes tern's own kernels. Each variant that the lowering offers for a step is checked against the plain kernel,
 * and the fastest is chosen. */
#include "base/table.h"
#include "gpu/cuda/tuning.h"
#include "gpu/tuner.h"

_Static_assert((int)TERN_MOST_VARIANTS <= (int)TERN_MOST_CANDIDATES, "the tuner has room for every variant");

/* If one tuned kernel fails, its siblings are not trusted either. One that did not start may start another time, so
 * that choice is not kept. */
static tern_gpu_measurement measure_step(void *tuner, int index) {
    tern_cuda_tuner *t = tuner;
    tern_report_progress(t->settings, "tuning kernels", index, t->plan->step_count);
    int count = t->settings->tuning == TERN_TUNING_TIMED ? t->program->steps[index].variant_count : 1;
    tern_cuda_begin_comparison(t, index, tern_gpu_revealing_epilogue(&t->plan->steps[index]), TERN_VARIANT_PLAIN);
    tern_cuda_outcome outcome = TERN_AGREES;
    for (int variant = 0; variant < count && outcome == TERN_AGREES; variant++) {
        bool uploads_weights = variant == 0; /* The tuned variants share their packed weights. */
        outcome = tern_cuda_try(t, tern_cuda_candidate_for(t, variant, uploads_weights));
    }
    int choice = outcome == TERN_AGREES ? tern_cuda_fastest(t) : TERN_VARIANT_PLAIN;
    return (tern_gpu_measurement){.variant = choice, .is_repeatable = outcome != TERN_DOES_NOT_START};
}

const char *tern_cuda_tune_kernels(tern_cuda_tuner *t, tern_cuda_choices *choices) {
    const tern_settings *settings = t->settings;
    uint64_t cache_key = tern_hash(t->schedule->shared->kernels.key,
                                   (int[]){(int)settings->precision, (int)settings->tuning}, sizeof(int[2]));
    tern_gpu_tuner tuner = {.cache = settings->cache, .cache_key = cache_key, .measure = measure_step, .context = t};
    choices->variants = tern_gpu_tune(t->job, t->plan, t->program, &tuner);

    int tuned = 0;
    for (int index = 0; index < t->plan->step_count; index++) {
        if (t->program->steps[index].variant_count > 0) {
            tuned++;
        }
    }
    const int failed = tern_gpu_count_fallbacks(t->plan, choices->variants);
    choices->fallback_count = failed;
    if (failed) {
        return tern_format(t->job, "tuned kernels failed their check in %d of %d layers, which run on the plain kernel",
                           failed, tuned);
    }
    return tern_format(t->job, "tuned kernels in %d layers", tuned);
}
