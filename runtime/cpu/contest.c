/* Lets the board decide between tern's own FP32 convolutions and XNNPACK's, which were tuned on real Arm cores.
 *
 * With a cache, a first load runs both on noise, on one of the engine's cores, and keeps the faster if they agree.
 * Without one, XNNPACK gets the layers of in-order cores, whose 128-bit loads stall tern's kernels. Its kernels for
 * those should be about 1.4 times as fast, which is less than Winograd's method saves, so such layers stay. */
#include "base/clock.h"
#include "base/table.h"
#include "base/tuning_results.h"
#include "cpu/dense/dense.h"
#include "cpu/dense/winograd_tiling.h"
#include "cpu/processor.h"
#include "cpu/runner.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <xnnpack.h>

#ifdef __aarch64__
enum { TIMES_BY_DEFAULT = true };
#else
enum { TIMES_BY_DEFAULT = false };
#endif

enum { OWN, XNNPACK, CONTESTANTS };

typedef struct tern_cpu_timing {
    tern_tuning_results results;
    cpu_set_t core;
} tern_cpu_timing;

tern_cpu_timing *tern_cpu_begin_timing(tern_job *job, const tern_settings *settings) {
    bool is_wanted = settings->times_convolutions || TIMES_BY_DEFAULT;
    if (!is_wanted || !settings->cache || settings->tuning != TERN_TUNING_TIMED || settings->xnnpack_only) {
        return NULL;
    }
    tern_cpu_timing *timing = TERN_NEW(job, tern_cpu_timing, 1);
    int core = CPU_SETSIZE - 1;
    while (core > 0 && !CPU_ISSET((size_t)core, &settings->cores)) {
        core--;
    }
    CPU_SET((size_t)core, &timing->core);
    const char *name = tern_format(job, "%s convolutions of %s on %x", tern_best_kernels()->name, TERN_VERSION,
                                   (unsigned)tern_core_identity("", core));
    timing->results = tern_tuning_results_read(job, settings->cache, tern_hash(TERN_HASH_START, name, strlen(name)));
    return timing;
}

/* XNNPACK takes only FP32, and would need a first layer's picture copied to put its channels last. */
bool tern_cpu_is_contested(const tern_step *step, const tern_cpu_options *options) {
    enum { FEW_CHANNELS = 4 };
    if (step->op != TERN_OP_CONV || !(options->timing || options->is_in_order)) {
        return false;
    }
    const tern_type residual = step->inputs[TERN_RESIDUAL].type;
    bool is_fp32 = step->inputs[TERN_IN].type == TERN_FLOAT32 && step->outputs->type == TERN_FLOAT32 &&
                   (residual == TERN_FLOAT32 || residual == TERN_TYPE_UNKNOWN);
    return is_fp32 && step->inputs[TERN_IN].view.shape.dims[1] > FEW_CHANNELS &&
           !tern_cpu_method_for(step, options)->xnnpack;
}

/* ---- One contest ---- */

typedef struct contest {
    const tern_step *step;
    tern_target target;
    tern_cpu_task tasks[CONTESTANTS];
    tern_store_entry xnnpack_weights;
    bool xnnpack_wins;
} contest;

static float *allocate_aligned(tern_job *job, int64_t bytes) {
    char *memory = tern_allocate(job, bytes + XNN_EXTRA_BYTES + TERN_CPU_ALIGNMENT, 1);
    return (float *)(memory + -(uintptr_t)memory % TERN_CPU_ALIGNMENT);
}

/* Memory for an operand, with noise from -1 to 1 that is the same at each call. */
static float *noise_for(tern_job *job, tern_operand *operand) {
    int64_t begin;
    int64_t end;
    operand->view.offset = 0;
    tern_view_span(&operand->view, &begin, &end);
    float *memory = allocate_aligned(job, (end - begin) * (int64_t)sizeof(float));
    uint32_t state = 1;
    for (int64_t i = 0; i < end - begin; i++) {
        state = state * 1664525U + 1013904223U;
        memory[i] = (float)(int32_t)state * 0x1p-31F;
    }
    return memory - begin;
}

static void enter(tern_job *job, contest *c, int contestant) {
    const tern_cpu_options *options = tern_cpu_options_of(&c->target);
    tern_cpu_task *task = &c->tasks[contestant];
    *task = (tern_cpu_task){.step = *c->step,
                            .kernels = options->kernels,
                            .options = options,
                            .threads = 1,
                            .xnnpack_weights = &c->xnnpack_weights};
    tern_step *step = &task->step;
    step->method = contestant == XNNPACK ? TERN_CPU_BY_XNNPACK : TERN_CPU_CHEAPEST;
    task->method = tern_cpu_method_for(step, options);
    step->needs = task->method->needs(step, &c->target);
    task->in[TERN_IN] = noise_for(job, &step->inputs[TERN_IN]);
    if (step->inputs[TERN_RESIDUAL].type != TERN_TYPE_UNKNOWN) {
        task->in[TERN_RESIDUAL] = noise_for(job, &step->inputs[TERN_RESIDUAL]);
    }
    task->out[0] = noise_for(job, step->outputs);
    task->scratch = allocate_aligned(job, (int64_t)step->needs.scratch_bytes);
    task->packed = contestant == OWN ? allocate_aligned(job, (int64_t)step->needs.packed_bytes) : NULL;

    const tern_cpu_layer layer = tern_cpu_layer_of(step);
    const int64_t filters = tern_max(layer.groups * layer.filters, 2L * TERN_PANEL);
    float *staging = allocate_aligned(job, filters * (layer.depth + 1) * (int64_t)sizeof(float));
    tern_error error;
    tern_require(job, task->method->prepare(task, staging, &error), &error);
}

/* The gaps in the two results hold the same noise. */
static bool results_agree(const contest *c) {
    const float tolerance = 1e-3F;
    int64_t begin;
    int64_t end;
    tern_view_span(out_view(&c->tasks[OWN], 0), &begin, &end);
    double difference = 0;
    double size = 0;
    for (int64_t i = begin; i < end; i++) {
        const double own = c->tasks[OWN].out[0][i];
        const double other = c->tasks[XNNPACK].out[0][i];
        difference += (own - other) * (own - other);
        size += own * own;
    }
    return isfinite(size) && difference <= tolerance * tolerance * size;
}

/* They take turns, and each has its best time. A tie goes to tern's own, which needs no table of pointers. */
static void hold_contest(tern_job *job, void *context) {
    enum { LEAST_ROUNDS = 3, MOST_ROUNDS = 50, ENOUGH_MS = 10 };
    const double clearly_faster = 0.97;
    contest *c = context;
    double least_ms[CONTESTANTS] = {INFINITY, INFINITY};
    enter(job, c, OWN);
    enter(job, c, XNNPACK);
    const uint64_t callers_mode = tern_cpu_flush_denormals();
    const double until_ms = tern_clock_ms() + ENOUGH_MS;
    for (int round = 0; round < LEAST_ROUNDS || (round < MOST_ROUNDS && tern_clock_ms() < until_ms); round++) {
        for (int i = 0; i < CONTESTANTS; i++) {
            const double start_ms = tern_clock_ms();
            c->tasks[i].method->run(&c->tasks[i]);
            least_ms[i] = fmin(least_ms[i], tern_clock_ms() - start_ms);
        }
    }
    tern_cpu_set_float_mode(callers_mode);
    c->xnnpack_wins = least_ms[XNNPACK] < clearly_faster * least_ms[OWN] && results_agree(c);
}

/* Returns the winner, or TERN_UNDECIDED if memory ran out. */
static int time_both(const tern_step *step, const tern_target *target, const cpu_set_t *core) {
    contest c = {.step = step, .target = *target};
    c.target.threads = 1;
    cpu_set_t callers_cores;
    bool has_moved = sched_getaffinity(0, sizeof callers_cores, &callers_cores) == 0 &&
                     sched_setaffinity(0, sizeof *core, core) == 0;
    tern_pool pool = {0};
    tern_status status = tern_attempt(&pool, hold_contest, &c, NULL);
    if (has_moved) {
        sched_setaffinity(0, sizeof callers_cores, &callers_cores);
    }
    tern_cpu_free_xnnpack_layer(c.tasks[XNNPACK].layer);
    free(c.xnnpack_weights.library_memory);
    tern_pool_free(&pool);
    if (status != TERN_OK) {
        return TERN_UNDECIDED;
    }
    return c.xnnpack_wins ? XNNPACK : OWN;
}

/* Layers of the same sizes and parameters share a result. */
static uint64_t key_of(const tern_step *step) {
    tern_params params;
    const size_t params_bytes = tern_params_key(step->op, &step->params, &params);
    uint64_t key = tern_hash(TERN_HASH_START, &params, params_bytes);
    for (int i = TERN_IN; i <= TERN_RESIDUAL; i++) {
        const tern_shape *shape = &step->inputs[i].view.shape;
        key = tern_hash(key + 1, shape->dims, (size_t)shape->rank * sizeof *shape->dims);
    }
    return key;
}

bool tern_cpu_xnnpack_wins(const tern_step *step, const tern_target *target) {
    const tern_cpu_options *options = tern_cpu_options_of(target);
    tern_cpu_timing *timing = options->timing;
    if (!timing) {
        return tern_cpu_method_for(step, options) != &tern_cpu_winograd;
    }
    int winner = tern_tuning_result_for(&timing->results, key_of(step));
    if (winner != TERN_UNDECIDED) {
        return winner == XNNPACK;
    }
    winner = time_both(step, target, &timing->core);
    if (winner != TERN_UNDECIDED) {
        tern_tuning_results_add(&timing->results, key_of(step), winner);
        tern_tuning_results_store(&timing->results);
    }
    return winner == XNNPACK;
}
