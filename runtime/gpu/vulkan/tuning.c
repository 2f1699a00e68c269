/* Autotunes among the variants that the lowering offers. A pipeline is built for one layer anyway, so whole runs are
 * timed, each with the same variant for every step. The variants give the same bits, from the same packed weights.
 * The winner must then agree with the plain kernel. */
#include "base/table.h"
#include "gpu/tuner.h"
#include "gpu/vulkan/runner.h"

#include <math.h>

static void require(tern_job *job, VkResult result) {
    if (result != VK_SUCCESS) {
        tern_stop(job, TERN_BACKEND_UNAVAILABLE, "%s while tuning the kernels", tern_vulkan_result_text(result));
    }
}

typedef struct timing {
    tern_job *job;
    tern_vulkan_runner *runner;
    const tern_loading *loading;
    const tern_gpu_program *program;
    int step_count;
    const double *least_ms; /* From time_variants(), once any step has needed it. */
    tern_vulkan_checker checker;
} timing;

static void build_candidates(const timing *t) {
    tern_vulkan_runner *r = t->runner;
    tern_error error;
    int64_t state_bytes = (int64_t)tern_verified(t->loading->plan)->state_bytes;
    if (state_bytes > 0) {
        tern_require(t->job,
                     tern_vulkan_create_buffer(&r->device, state_bytes, TERN_VULKAN_DEVICE_ONLY, "tuning",
                                               &r->trial_state, &error),
                     &error);
    }
    int *variants = TERN_NEW(t->job, int, t->step_count);
    for (int variant = 0; variant < TERN_MOST_VARIANTS; variant++) {
        for (int i = 0; i < t->step_count; i++) {
            variants[i] = variant;
        }
        const tern_gpu_program *program = tern_gpu_lower(t->job, t->loading->plan, variants);
        tern_require(t->job,
                     tern_vulkan_build(r, t->loading, program, &r->trial_state, &r->candidates[variant], &error),
                     &error);
    }
}

/* Returns each step's least time, as [variants, steps]. The variants take turns, for long enough that the GPU's clock
 * has risen. */
static const double *time_variants(const timing *t) {
    enum { ENOUGH_MS = 300, LEAST_ROUNDS = 3, MOST_ROUNDS = 200 };
    tern_job *job = t->job;
    tern_vulkan_runner *r = t->runner;
    double *least = TERN_NEW(job, double, (int64_t)TERN_MOST_VARIANTS * t->step_count);
    double *step_ms = TERN_NEW(job, double, t->step_count);
    double total = 0;
    build_candidates(t);
    for (int round = 0; round < LEAST_ROUNDS || (round < MOST_ROUNDS && total < ENOUGH_MS); round++) {
        for (int variant = 0; variant < TERN_MOST_VARIANTS; variant++) {
            const tern_vulkan_recording *timed = &r->candidates[variant].commands.timed;
            require(job, tern_vulkan_submit(&r->device, timed->parts, timed->part_count));
            require(job, tern_vulkan_finish(&r->device));
            require(job, tern_vulkan_read_timestamps(&r->device, &r->candidates[variant], step_ms));
            for (int i = 0; i < t->step_count; i++) {
                double *own = &least[variant * t->step_count + i];
                *own = round ? fmin(*own, step_ms[i]) : step_ms[i];
                total += step_ms[i];
            }
        }
    }
    for (int variant = 0; variant < TERN_MOST_VARIANTS; variant++) {
        tern_vulkan_destroy(&r->device, &r->candidates[variant]);
    }
    return least;
}

static int fastest_variant(timing *t, int step) {
    if (!t->least_ms) {
        t->least_ms = time_variants(t);
    }
    int step_count = t->step_count;
    int best = 0;
    for (int variant = 1; variant < t->program->steps[step].variant_count; variant++) {
        if (t->least_ms[variant * step_count + step] < t->least_ms[best * step_count + step]) {
            best = variant;
        }
    }
    return best;
}

static tern_gpu_measurement measure_step(void *context, int step) {
    timing *t = context;
    const bool can_time = t->loading->settings->tuning == TERN_TUNING_TIMED && t->runner->device.timestamp_bits > 0;
    const int variant = can_time && t->program->steps[step].variant_count > 1 ? fastest_variant(t, step) : 0;
    const bool agrees = tern_vulkan_variant_agrees(&t->checker, step, variant);
    return (tern_gpu_measurement){.variant = agrees ? variant : TERN_VARIANT_PLAIN, .is_repeatable = true};
}

/* A software driver's times say nothing, and tern's own tests check its kernels, so it is spared the compiling. */
const int *tern_vulkan_tune(tern_job *job, tern_vulkan_runner *r, const tern_loading *loading,
                            const tern_gpu_program *program) {
    const tern_plan *plan = tern_verified(loading->plan);
    const tern_settings *settings = loading->settings;
    if (r->base.software_gpu) {
        return NULL;
    }
    timing context = {.job = job,
                      .runner = r,
                      .loading = loading,
                      .program = program,
                      .step_count = plan->step_count,
                      .checker = {.job = job, .runner = r, .loading = loading, .program = program}};
    tern_vulkan_begin_checks(&context.checker);
    const int choices[] = {(int)settings->precision, (int)settings->tuning};
    tern_gpu_tuner tuner = {.cache = settings->cache,
                            .cache_key = tern_hash(tern_vulkan_cache_key(&r->device), choices, sizeof choices),
                            .measure = measure_step,
                            .context = &context};
    return tern_gpu_tune(job, plan, program, &tuner);
}
